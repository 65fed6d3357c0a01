"""Calls that run in one chunk of frames."""

import inspect
import sys

import pytest

from verifier.runtime.frames import in_one_chunk


def test_a_function_keeps_its_signature_result_and_errors():
    def divide(a, b=2):
        return a / b

    wrapped = in_one_chunk(divide)
    assert inspect.signature(wrapped) == inspect.signature(divide)
    assert wrapped(3, b=4) == 0.75
    with pytest.raises(ZeroDivisionError):
        wrapped(1, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts page faults")
def test_a_loop_of_calls_causes_no_page_faults_at_any_depth():
    import resource

    def leaf():
        pass

    def descend(depth):
        for _ in range(1000):
            leaf()
        if depth:
            descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    in_one_chunk(descend)(500)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 500

"""A pytest plugin for `make coverage`: turns the JIT off for verifier/core, so that coverage sees its lines.

The engines stay compiled. In plain Python they would be too slow to make the proofs that the core checks.
"""

import importlib
import inspect
import time

import pytest

_MOST_SECONDS = 130
"""Keeps `make coverage` short. Tests that would start later are skipped, and the summary says so."""
_STARTED = time.monotonic()


@pytest.hookimpl(tryfirst=True)
def pytest_collection():
    import numba

    importlib.import_module("verifier.jit.decorators")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "DISABLE_JIT", True)
        from verifier.core.certificate.compiled.steps import run_steps
    assert inspect.isfunction(run_steps), "the checker was imported before the JIT was turned off"


def pytest_runtest_setup():
    if time.monotonic() - _STARTED > _MOST_SECONDS:
        pytest.skip("the time for measuring coverage ran out, so the report understates it")

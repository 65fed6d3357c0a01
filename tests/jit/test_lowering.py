"""What is translated directly, or passed by reference, behaves as in Python and under plain `njit`."""

import sys
from itertools import product
from typing import NamedTuple

import numba
import numpy as np
import pytest

from verifier.jit.decorators import USES_PRIVATE_CLASSES, inline, kernel, routine
from verifier.jit.references import by_reference

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
private = pytest.mark.skipif(not USES_PRIVATE_CLASSES, reason="plain njit is in use")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def move(cube, flags, records, i, j, k):
    cube[i, j, k] = cube[-1, 0, k] + cube[j][i, -2] + len(cube) * cube.shape[2]
    flags[i] = not flags[np.uint8(1)]
    records[j].count = records[i].count + flags[-1]
    records[k] = records[0]


@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray])
def test_indices_reach_the_same_elements_as_in_numpy(view):
    def arrays():
        records = np.rec.fromarrays([np.arange(5, dtype=np.int8), np.arange(5)], names="tag,count")
        return view(np.arange(60.0).reshape(3, 4, 5)), np.array([True, False, True]), records

    compiled, ours, python = kernel(move), arrays(), arrays()
    for indices in product(range(-3, 3), range(-3, 3), range(-5, 5)):
        compiled(*ours, *indices)
        move(*python, *indices)
        assert [array.tolist() for array in ours] == [array.tolist() for array in python]


def loop(start, stop, step):
    digest, last, a, b = 0, 99, 1, 2
    span = range(start, stop)
    for i in span:
        before = last
        for j in span:
            if j > i:
                break
            a, b = b, a + j
        for last in range(i):
            if last == 1:
                continue
            digest = (3 * digest + last + before) % 1009
    for i in range(start, stop, step) if step else span:
        digest = (5 * digest + i) % 1009
    return digest, last, a, b


def test_loops_run_as_in_python():
    compiled = kernel(loop)
    for arguments in product(range(-3, 5), range(-3, 6), range(-2, 3)):
        assert compiled(*arguments) == loop(*arguments)


def read(values, position):
    return values[position]


def test_numbas_bounds_check_still_works(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    monkeypatch.setattr(numba.config, "reload_config", lambda: None)
    with pytest.raises(IndexError):
        kernel(read)(np.zeros(4)[:2], 2)


@routine
def _shift(value, amount):
    return value + amount


@inline
def _shift_twice(value):
    return _shift(_shift(value, 1), 2)


def shift(value):
    return _shift_twice(value)


@private
def test_a_routine_is_compiled_once_and_not_inlined_for_its_callers_sake():
    assert kernel(shift)(4) == 7
    (compiled,) = _shift.overloads.values()
    assert "alwaysinline" not in str(compiled.library._final_module)


@by_reference
class Inner(NamedTuple):
    values: np.ndarray
    factor: float


@by_reference
class Outer(NamedTuple):
    inner: Inner
    sums: np.ndarray


def accumulate(outer):
    for i in range(len(outer.inner.values)):
        outer.sums[i] = outer.sums[i - 1] + outer.inner.factor * outer.inner.values[i]


@pytest.mark.parametrize("decorator", [kernel, numba.njit])
def test_a_tuple_by_reference_is_read_anew_in_each_call_and_is_not_kept(decorator):
    compiled, values = decorator(accumulate), np.arange(4.0)
    references = sys.getrefcount(values)
    for factor in (2.0, -3.0):
        compiled(Outer(Inner(values, factor), sums := np.zeros(4)))
        assert sums.tolist() == [0, factor, 3 * factor, 6 * factor]
    assert sys.getrefcount(values) == references

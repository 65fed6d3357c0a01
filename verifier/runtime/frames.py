"""Keeps CPython from mapping and unmapping memory in every round of a hot loop.

CPython stores frames in chunks of 16 kB, and unmaps a chunk as soon as its first frame returns. A loop whose
calls happen to begin a chunk then pays two system calls and a page fault for each. The imports of a small
check met that 17,000 times.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SLOTS = 2**15
"""A frame with this many gets a chunk of twice its size. The rest holds about a thousand ordinary frames."""


def in_one_chunk(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes a function, and all that it calls, run in one large chunk. Unused pages of it cost nothing."""

    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return function(*arguments, **keywords)

    call.__code__ = call.__code__.replace(co_stacksize=_SLOTS)
    return wraps(function)(call)

"""The arrays that one compiled walk works in, and its way of asking Python."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from verifier.arrays import Flags, Floats, Indices
from verifier.kernels.jit import inline
from verifier.regions.patterns import Nodes, Patterns

TOP, BOTTOM, PREFIX, NODES, LEAVES, SEARCHING, PREPARED, CALLBACK, QUESTION, PLACE, HINT, ANSWER = range(12)
"""Entries of `Space.state`. The stack runs from `BOTTOM` to `TOP`, and `PREFIX` splits are only replayed."""

PREPARE, SIGN, FACE, CANDIDATE, POLL = range(5)
"""Questions. All are about the cell on top of the stack."""

FAILED = -1
"""The answer that ends the walk."""

SCALE, DOUBT, NORM, CONSTANT = range(4)
"""Lines of `Space.rules`. The coefficients follow the constant."""

Callback = ctypes.CFUNCTYPE(None)


class Space(NamedTuple):
    state: Indices
    cells: Floats
    """The stack of cells, each as tableau.py describes it."""
    wide: Floats
    rules: Floats
    """[lines, places]: each rule on the current cell, within `DOUBT` of the true one on the unit box."""
    terms: Floats
    """Scratch: the variables that are on, for one layer's product."""
    offsets: Indices
    known: Patterns
    """Per layer: the pattern that its rules were last computed for."""
    updates_left: Indices
    pattern: Patterns
    """One serves the whole stack: a subtree only changes bits that its waiting sibling has open."""
    path: NDArray[np.uint8]
    shifts: Floats
    """Added to the outputs."""
    central: Flags
    """Per place: the rule is exactly zero at the origin, whatever the pattern."""
    chained: Flags
    """Per layer: its rules are linear in the outputs of the layer before, with no constant and no step."""
    families: Indices
    """Per place: rules with one number are exact positive multiples, and negative ones of its negative."""
    marks: Indices
    """Scratch: one number for each score or wire."""
    levels: Indices
    nodes: Nodes
    leaves: Patterns


def call(address: int) -> None:
    """Calls a `Callback`, which takes the interpreter's lock for itself."""
    Callback(int(address))()


@type_callable(call)  # type: ignore[untyped-decorator]
def _type_call(context: Any) -> Any:
    return lambda address: types.void


@lower_builtin(call, types.int64)  # type: ignore[untyped-decorator]
def _lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.call(builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), []).as_pointer()), [])
    return context.get_dummy_value()


@inline
def ask(state: Indices, question: int, place: int, hint: int) -> int:
    state[QUESTION], state[PLACE], state[HINT], state[ANSWER] = question, place, hint, FAILED
    call(state[CALLBACK])
    return int(state[ANSWER])


@inline
def is_on(pattern: Patterns, place: int) -> bool:
    return bool(int(pattern[place >> 3]) >> (place & 7) & 1)


@inline
def switch(pattern: Patterns, place: int, on: bool) -> None:
    pattern[place >> 3] = int(pattern[place >> 3]) & ~(1 << (place & 7)) | int(on) << (place & 7)

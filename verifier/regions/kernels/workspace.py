"""The arrays that one compiled enumeration works in, and its callback into Python."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from verifier.core.network.activations import Activation
from verifier.core.network.layers import ROUNDOFF
from verifier.jit.decorators import inline
from verifier.jit.references import by_reference
from verifier.jit.simd import aligned_zeros, padded
from verifier.lp.affine_hull import Chart
from verifier.regions.kernels.packed_network import SCORES, SIZE, TINY, PackedNetwork
from verifier.regions.patterns import Nodes, Patterns
from verifier.runtime.arrays import Flags, Floats, Indices

TOP, BOTTOM, PREFIX, NODES, LEAVES, SEARCHING, PREPARED, CONIC, SECTION, SCRATCH = range(10)
"""Entries of `CellWorkspace.state`. The stack of cells runs from `BOTTOM` to `TOP`. The first `PREFIX`
splits are only replayed. `NODES` and `LEAVES` count the results. `PREPARED` says that Python has filled in
the exact facts. `CONIC` and the position `SECTION` belong to cones.py, and those from `SCRATCH` on to
argmax.py."""

COLLECTING, POINTS, CALLBACK, REQUEST, POSITION, HINT, ANSWER = range(10, 17)
"""Further entries: whether a search collects `points` and how many it has, and those of `ask_python`."""

PREPARE, SIGN, FACE, CANDIDATE, POLL = range(5)
"""Requests to Python, which compiled_enumerator.py answers. All are about the cell on top of the stack."""

FAILED = -1
"""The answer that ends the enumeration."""

SCALE, FORM_ERROR, NORM, CONSTANT = range(4)
"""Lines of `forms`: a factor that brings a pre-activation to size 1 or less, a bound on its error on the box
[-1, 1]^d, the sum of its entries' magnitudes, and its constant. Its d coefficients follow."""

TERM_ERROR, TERM_CONSTANT = range(2)
"""Columns of `terms`: the error that a unit weight passes on, and the constant. The coefficients follow."""

GROUP = 3
"""Lines of the pre-activations that one pass over the weights computes."""

Callback = ctypes.CFUNCTYPE(None)


@by_reference
class CellWorkspace(NamedTuple):
    """The arrays of one enumeration, which goes depth first on a stack of cells."""

    state: Indices
    cells: Floats
    """[stack, lines, rows]: the tableau of each cell on the stack."""
    lifted: Floats
    """A tableau with one more dimension, for `note_deep_point`."""
    forms: Floats
    """[lines, positions]: each pre-activation on the current cell, as an affine form in the coordinates."""
    terms: Floats
    """Scratch for one layer's product: the variables that are on. `offsets` locates their weights."""
    offsets: Indices
    computed_for: Patterns
    """Per layer: the pattern that its pre-activations were last computed for."""
    updates_left: Indices
    pattern: Patterns
    """One serves the whole stack: a subtree only changes neurons that are unstable in its waiting sibling."""
    path: NDArray[np.uint8]
    shifts: Floats
    """Added to the outputs."""
    zero_at_origin: Flags
    """Per position: the pre-activation is exactly zero at the origin, whatever the pattern."""
    is_homogeneous: Flags
    """Per layer: it is linear in the values of the layer before, which has no step, and it has no bias."""
    proportional: Indices
    """Per position: equal numbers mark exact positive multiples, and opposite numbers negative ones."""
    marks: Indices
    """Scratch: a number for each score of an argmax, or the truth value of each wire of a circuit."""
    levels: Indices
    """Per wire: the decision level at which it got its truth value."""
    nodes: Nodes
    leaves: Patterns
    points: Floats


def new_workspace(network: PackedNetwork, chart: Chart, wires: int = 0) -> CellWorkspace:
    """Makes a workspace that can compute pre-activations. An enumerator adds its stack of cells."""
    d, section = chart.size, network.end + len(chart.halfspaces)
    table, scratch = network.packed.table, padded(section + 1)
    positions = scratch + padded(int(table[:, SIZE].max(initial=0, where=table[:, SCORES] > 0)))
    lines = -(-(d + 1) // GROUP) * GROUP
    forms = aligned_zeros(CONSTANT + lines, positions)
    inputs, halfspaces = slice(len(chart.inputs)), slice(network.end, section)
    # Each entry is correctly rounded, so the error is one roundoff of the norm, or else an underflow.
    forms[CONSTANT : CONSTANT + d + 1, inputs] = chart.float_inputs.T
    forms[NORM, inputs] = np.abs(chart.float_inputs).sum(axis=1)
    forms[FORM_ERROR, inputs] = 2 * ROUNDOFF * forms[NORM, inputs] + [TINY * any(row) for row in chart.inputs]
    forms[CONSTANT : CONSTANT + d + 1, halfspaces] = chart.float_halfspaces.T
    forms[FORM_ERROR, halfspaces], forms[[SCALE, NORM], halfspaces] = 2 * ROUNDOFF, 1.0
    always_on = np.zeros(positions, bool)
    always_on[network.positions] = network.packed.kinds[network.positions] == Activation.IDENTITY
    always_on[network.end : section + 1] = True
    state = np.zeros(ANSWER + 1, np.int64)
    state[SECTION], state[SCRATCH] = section, scratch
    return CellWorkspace(
        state=state,
        cells=np.zeros((0, 0, 0)),
        lifted=np.zeros((0, 0)),
        forms=forms,
        terms=np.zeros((network.end, TERM_CONSTANT + lines)),
        offsets=np.zeros(network.end, np.int64),
        computed_for=np.zeros((len(network.all_layers), positions // 8), np.uint8),
        updates_left=np.zeros(len(network.all_layers), np.int64),
        pattern=np.packbits(always_on, bitorder="little"),
        path=np.zeros(0, np.uint8),
        shifts=np.zeros(padded(network.layers.output.size)),
        zero_at_origin=np.zeros(positions, bool),
        is_homogeneous=np.zeros(len(network.all_layers), bool),
        proportional=np.zeros(positions, np.int64),
        marks=np.zeros(max(2 * network.end, wires), np.int64),
        levels=np.zeros(wires, np.int64),
        nodes=np.zeros(0, np.int32),
        leaves=np.zeros((0, 0), np.uint8),
        points=np.zeros((0, d)),
    )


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
def ask_python(state: Indices, request: int, position: int, hint: int) -> int:
    """Sends a request to Python and returns the answer."""
    state[REQUEST], state[POSITION], state[HINT], state[ANSWER] = request, position, hint, FAILED
    call(state[CALLBACK])
    return int(state[ANSWER])


@inline
def is_on(pattern: Patterns, position: int) -> bool:
    return bool(int(pattern[position >> 3]) >> (position & 7) & 1)


@inline
def set_bit(pattern: Patterns, position: int, on: bool) -> None:
    pattern[position >> 3] = int(pattern[position >> 3]) & ~(1 << (position & 7)) | int(on) << (position & 7)

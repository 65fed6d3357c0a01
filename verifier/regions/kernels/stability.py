"""Decides which of a cell's neurons are stable, that is, have one sign on all of it."""

from typing import cast

import numpy as np

from verifier.core.network.activations import Activation
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, load, lowest_bit, mask_above, splat
from verifier.regions.kernels import tableau, workspace
from verifier.regions.kernels.packed_network import CHALLENGER, INCUMBENT, SIZE, START, PackedLayers
from verifier.regions.kernels.preactivations import RISES, UNCLEAR, refactor, term_signs
from verifier.regions.kernels.tableau import CONSTRAINTS, FIRST, HEADER, LABELS, ROWS, dimension
from verifier.regions.kernels.workspace import FAILED, TOP, CellWorkspace, ask_python, is_on, set_bit
from verifier.regions.patterns import Patterns, Sign
from verifier.runtime.arrays import Flags, Floats, Indices

OFF, ON, ON_INSIDE, BOTH = (cast(int, np.int64(sign)) for sign in Sign)
MAY_RISE, MAY_FALL = 4, 5
"""The row was not seen to be positive, or negative, and yet that cannot be ruled out."""

# Tuning: no verdict's soundness depends on these.
_MANY_ROWS = 4
"""With more undecided neurons than this for each dimension, it pays to bound the cell by a box first."""


@inline
def has_many_rows(cell: Floats) -> bool:
    return bool(cell[HEADER, ROWS] - cell[HEADER, CONSTRAINTS] > _MANY_ROWS * dimension(cell))


@inline
def is_strict(sign: int) -> bool:
    return (sign == OFF) | (sign == ON)


@inline
def is_undecided(sign: int) -> bool:
    return (sign == MAY_RISE) | (sign == MAY_FALL)


@inline
def likely_sign(cell: Floats, row: int) -> int:
    """Finds a row's sign by the simplex method. `OFF` and `ON` are sure and strict; `BOTH` is a guess."""
    seen_up = cell[tableau.HIGHEST, row] > tableau.SIGN_HINT
    seen_down = cell[tableau.LOWEST, row] < -tableau.SIGN_HINT
    if not seen_up and not tableau.rises(cell, row, 1.0):
        return OFF if tableau.upper_bound(cell, row, 1.0) < 0 else MAY_RISE
    if not seen_down and not tableau.rises(cell, row, -1.0):
        return ON if tableau.upper_bound(cell, row, -1.0) < 0 else MAY_FALL
    return BOTH


@inline
def note_origin(cell: Floats, at_zero: Flags) -> bool:
    """Notes every nonbasic slack, and tells whether all of them are exactly zero at the origin."""
    at_origin = dimension(cell) > 0
    for j in range(dimension(cell)):
        cell[HEADER, tableau.NOTES + j] = 1.0
        at_origin &= at_zero[int(cell[LABELS, j])]
    return bool(at_origin)


@routine
def drop_distant(cell: Floats, spare: Floats, pattern: Patterns, at_zero: Flags, kinds: Indices) -> None:
    """Drops the neurons whose hyperplanes miss a box around the cell, or meet its cone only at the origin."""
    tableau.enclose(cell, spare)
    if note_origin(cell, at_zero):
        for row in range(int(cell[HEADER, CONSTRAINTS]), int(cell[HEADER, ROWS])):
            position, sign = int(cell[LABELS, row]), -1.0 if cell[FIRST, row] > 0 else 1.0
            is_relu = kinds[position] == Activation.RELU
            if at_zero[position] and is_relu and tableau.falls_along_noted(cell, row, sign):
                cell[tableau.LOWEST, row] = cell[tableau.HIGHEST, row] = -sign
    kept, rows, stride = int(cell[HEADER, CONSTRAINTS]), int(cell[HEADER, ROWS]), cell.shape[1]
    for first in range(kept, rows, LANES):
        count, position = min(rows - first, LANES), int(cell[LABELS, first])
        on = mask_above(load(cell, tableau.LOWEST * stride + first), splat(0.0))
        off = mask_above(splat(0.0), load(cell, tableau.HIGHEST * stride + first))
        near = ~(on | off) & ((1 << count) - 1)
        if count == LANES and position & 7 == 0 and cell[LABELS, first + 7] == position + 7:
            pattern[position >> 3] = on
        else:
            for lane in range(count):
                set_bit(pattern, int(cell[LABELS, first + lane]), on >> lane & 1 == 1)
        while near:
            tableau.move_row(cell, first + lowest_bit(near), kept)
            near &= near - 1
            kept += 1
    cell[HEADER, ROWS] = kept


@routine
def drop_identities(cell: Floats, kinds: Indices) -> None:
    """Removes the rows of identity neurons from a cell, since nothing splits on them."""
    kept = int(cell[HEADER, CONSTRAINTS])
    for row in range(kept, int(cell[HEADER, ROWS])):
        if kinds[int(cell[LABELS, row])] != Activation.IDENTITY:
            tableau.move_row(cell, row, kept)
            kept += 1
    cell[HEADER, ROWS] = kept


@routine
def drop_beaten(packed: PackedLayers, work: CellWorkspace, cell: Floats) -> None:
    """Drops each comparison with a score that has lost another one: it cannot change the winner."""
    layer = int(cell[HEADER, tableau.LAYER])
    constraints, rows = int(cell[HEADER, CONSTRAINTS]), int(cell[HEADER, ROWS])
    start, beaten, pairs = packed.table[layer, START], work.marks, packed.comparisons
    for score in range(2 * packed.table[layer, SIZE]):
        beaten[score] = 0
    row = constraints
    for position in range(start, start + packed.table[layer, SIZE]):
        if row < rows and cell[LABELS, row] == position:
            row += 1
        elif pairs[position, INCUMBENT] >= 0:
            beaten[pairs[position, INCUMBENT if is_on(work.pattern, position) else CHALLENGER]] = 1
    kept = constraints
    for row in range(constraints, rows):
        position = int(cell[LABELS, row])
        incumbent = pairs[position, INCUMBENT]
        if incumbent >= 0 and beaten[incumbent] + beaten[pairs[position, CHALLENGER]]:
            set_bit(work.pattern, position, beaten[incumbent] == 1)
        else:
            tableau.move_row(cell, row, kept)
            kept += 1
    cell[HEADER, ROWS] = kept


@inline
def _note_span(packed: PackedLayers, work: CellWorkspace, cell: Floats, position: int) -> bool:
    """Notes nonbasic slacks that exactly span the pre-activation, if the layers' structure shows some.

    Without biases, all pre-activations after a layer with k neurons on are linear in those k values. Any k of
    them that are independent, as nonbasic slacks are, then span the rest. The same goes for the d
    coordinates. This argument is our own.
    """
    d, layer = dimension(cell), int(cell[HEADER, tableau.LAYER])
    while work.is_homogeneous[layer]:
        start, end = packed.table[layer - 1, START], packed.table[layer, START]
        outputs, members = 0, 0
        for neuron in range(start, end):
            outputs += is_on(work.pattern, neuron)
        for j in range(d):
            label = int(cell[LABELS, j])
            is_member = start <= label < len(packed.kinds) and (label >= end or is_on(work.pattern, label))
            cell[HEADER, tableau.NOTES + j] = is_member
            members += is_member
        if members == outputs > 0:
            return True
        layer -= 1
    return bool(work.zero_at_origin[position] and note_origin(cell, work.zero_at_origin))


@routine
def sure_sign(packed: PackedLayers, work: CellWorkspace, row: int, guess: int) -> int:
    """Returns the true `Sign` of a row that floats left open, or `FAILED`.

    It tries proportional neurons, the span, the terms' signs and a rebuilt tableau before exact arithmetic.
    """
    state = work.state
    cell, spare = work.cells[state[TOP]], work.cells[state[TOP] + 1]
    position = int(cell[LABELS, row])
    if not state[workspace.PREPARED] and ask_python(state, workspace.PREPARE, position, guess) == FAILED:
        return FAILED
    if work.proportional[position]:
        for constraint in range(int(cell[HEADER, CONSTRAINTS])):
            other = int(cell[LABELS, constraint])
            if abs(work.proportional[other]) == abs(work.proportional[position]):
                agrees = work.proportional[other] == work.proportional[position]
                return ON_INSIDE if agrees == is_on(work.pattern, other) else OFF
    for attempt in range(2):
        is_spanned = guess != BOTH and _note_span(packed, work, cell, position)
        if is_spanned and tableau.falls_along_noted(cell, row, 1.0 if guess == MAY_RISE else -1.0):
            return OFF if guess == MAY_RISE else ON_INSIDE
        if attempt == 0:
            signs = term_signs(packed, work, int(cell[HEADER, tableau.LAYER]), position)
            if signs != UNCLEAR:
                return ON_INSIDE if signs == RISES else OFF
            refactor(cell, work.forms, work.pattern)
            cell[tableau.HIGHEST, row] = cell[tableau.LOWEST, row] = np.nan
            guess = likely_sign(cell, row)
            if is_strict(guess):
                return guess
    if tableau.cut(cell, spare, work.lifted, row) >= 0:
        return BOTH
    return ask_python(state, workspace.SIGN, position, guess == MAY_FALL)


@routine
def resolve(packed: PackedLayers, work: CellWorkspace, row: int, guess: int) -> int:
    """Returns `sure_sign`. In a search, Python also covers the face where a step that is on inside is 0."""
    position = int(work.cells[work.state[TOP], LABELS, row])
    sign = sure_sign(packed, work, row, guess)
    is_step = packed.kinds[position] == Activation.STEP
    has_face = sign == ON_INSIDE and work.state[workspace.SEARCHING] and is_step
    if has_face and ask_python(work.state, workspace.FACE, position, sign) == FAILED:
        return FAILED
    return sign

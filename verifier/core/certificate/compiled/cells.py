"""Bounds an atom by a plane in a few earlier values, when only those feed the neurons in between.

The ranges of those variables are cut into pieces. On each cell the neurons are bounded and relaxed afresh,
and so is the atom less the plane. The cells cover the ranges, so the highest of these bounds lifts the plane
above the atom. That comes close to the convex hull of a policy with two or three inputs.
The proof step widens each range to one that it states, so a checker with tighter bounds has the same cells.
"""

import math

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.bounds import (
    back_substitute,
    clear_coefficients,
    last_needed,
    write_rows,
)
from verifier.core.certificate.compiled.facts import (
    BLOCK,
    CEIL,
    PRODUCT,
    RELU,
    CheckerWorkspace,
    Facts,
    StatementArrays,
)
from verifier.core.certificate.compiled.intervals import bound_value
from verifier.core.certificate.compiled.operands import ProofCursor, read_number, read_variables, read_word
from verifier.core.certificate.compiled.relaxation import relax, relax_plainly, restore_lines, save_lines
from verifier.core.certificate.compiled.rows import MAX_MAGNITUDE, rounding_bound
from verifier.core.certificate.format import RejectedError
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, load, mask_above, splat, store
from verifier.runtime.arrays import Indices

PIECES, SLOPE, START, END, SIZE = range(5)
"""The columns of `work.plane`: the range that is cut, and last the most that the value may be in size."""
_LOW, _HIGH = 6, 7
"""Where a row of `work.saved` has the bounds, after the lines."""
_ALL_LANES, _LEAST_FLOAT = 2**LANES - 1, math.ulp(0.0)


@routine
def read_cells(
    cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, atom: int
) -> tuple[int, float]:
    """Returns how many values the plane reads, and its constant. `work.neurons` and `work.plane` hold it."""
    first = arrays.inputs + read_word(cursor, arrays.first_atom - arrays.inputs)
    count, cells = read_variables(cursor, 0, first, work.neurons), 1
    for k in range(count):
        pieces = 1 + read_word(cursor, codes.MAX_CELLS // cells)
        work.plane[k, PIECES], work.plane[k, SLOPE], work.plane[k, SIZE] = pieces, read_number(cursor), 0.0
        work.plane[k, START] = min(read_number(cursor), facts.low[work.neurons[k]])
        work.plane[k, END] = max(read_number(cursor), facts.high[work.neurons[k]])
        cells *= pieces
    changed = work.neurons[: count + read_variables(cursor, first, arrays.first_atom, work.neurons[count:])]
    if cells * (len(changed) - count) > codes.MAX_CELL_NEURONS:
        raise RejectedError("a step bounds too many neurons on too many cells")
    if facts.empty[0]:
        return count, 0.0
    for k in range(count):
        if not work.plane[k, END] - work.plane[k, START] < math.inf:  # The ends of its pieces would be NaN.
            raise RejectedError("the network's values are too large to check")
    for k, i in enumerate(changed):
        save_lines(arrays, facts, i, work.saved[k])
        work.saved[k, _LOW], work.saved[k, _HIGH] = facts.low[i], facts.high[i]
    highest, is_finite = -math.inf, True
    for cell in range(cells):
        _enter_cell(arrays, facts, work, count, cell)
        if _bound_neurons(arrays, facts, work, changed, count, first):
            most = _bounds(arrays, facts, work, atom, count, first)[1]
            highest, is_finite = max(highest, most), is_finite and most < MAX_MAGNITUDE
    for k, i in enumerate(changed):
        restore_lines(arrays, facts, i, work.saved[k])
        facts.low[i], facts.high[i] = work.saved[k, _LOW], work.saved[k, _HIGH]
    if not is_finite:
        raise RejectedError("an atom is not bounded by the values of its plane")
    return count, highest if highest > -math.inf else 0.0  # If every cell is empty, any constant will do.


@inline
def _enter_cell(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, count: int, cell: int) -> None:
    """Narrows each pivot's bounds to its piece in this cell.

    The pieces cover its range: neighbours compute their common end alike, and the outer ends are exact.
    """
    for k in range(count):
        i, pieces = work.neurons[k], int(work.plane[k, PIECES])
        low, high, piece = work.plane[k, START], work.plane[k, END], cell % pieces
        facts.low[i] = min(low + (high - low) * piece / pieces, high) if piece else low
        facts.high[i] = min(low + (high - low) * (piece + 1) / pieces, high) if piece + 1 < pieces else high
        bound_value(arrays, facts, work, i)
        work.plane[k, SIZE] = max(work.plane[k, SIZE], -work.value_lows[i], work.value_highs[i])
        cell //= pieces


@inline
def _bound_neurons(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, changed: Indices, count: int, first: int
) -> bool:
    """Bounds and relaxes each in turn, so no line of another cell is read. False if the cell is empty."""
    for k in range(count, len(changed)):
        i, low, high = changed[k], work.saved[k, _LOW], work.saved[k, _HIGH]
        least, most = _bounds(arrays, facts, work, i, count, first)
        facts.low[i], facts.high[i] = low, high = least if least > low else low, most if most < high else high
        if low > high:
            return False
        relax_plainly(arrays, facts, i)
        rise = facts.upper_intercept[i] - facts.lower_intercept[i]
        if 0 < rise < MAX_MAGNITUDE * (high - low) and arrays.activation[i] not in (CEIL, PRODUCT):
            upper = lower = rise / (high - low)
            if arrays.activation[i] == RELU:
                upper = math.floor(min(upper, 1.0) * codes.UPPER_SLOPE_SCALE + 0.5) / codes.UPPER_SLOPE_SCALE
                lower = 1.0 if upper > 0.5 else 0.0
            relax(arrays, facts, i, (upper, lower, 0.0, 0.0))
    return True


@routine
def _bounds(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, i: int, count: int, first: int
) -> tuple[float, float]:
    """Bounds a pre-activation on the cell; an atom's less the plane. NaN if it depends on other values."""
    clear_coefficients(work)
    work.start_coefficients[i, 0] = 1.0
    work.start_coefficients[i, 1] = -1.0
    work.is_reached[i // BLOCK] = True
    roundings = back_substitute(arrays, facts, work, i, first, 1.0) + 2 * count + 8
    store(work.start_coefficients, i * LANES, splat(0.0))
    for k in range(count):
        j, slope = work.neurons[k], work.plane[k, SLOPE] if i >= arrays.first_atom else 0.0
        low, high = work.value_lows[j], work.value_highs[j]
        for lane in range(2):
            coefficient = work.coefficients[j, lane] + (slope if lane else -slope)
            work.constants[lane] += coefficient * (high if coefficient > 0 else low)
            work.masses[lane] += (abs(work.coefficients[j, lane]) + abs(slope)) * (abs(low) + abs(high))
        store(work.coefficients, j * LANES, splat(0.0))
    for block in range((first - 1) // BLOCK + 1):
        for j in range(block * BLOCK, min((block + 1) * BLOCK, first) if work.is_reached[block] else 0):
            if mask_above(splat(_LEAST_FLOAT), abs(load(work.coefficients, j * LANES))) != _ALL_LANES:
                return math.nan, math.nan
    most = work.constants[0] + rounding_bound(work.masses[0], roundings)
    return -(work.constants[1] + rounding_bound(work.masses[1], roundings)), most


@routine
def row_above_plane(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, count: int, constant: float
) -> None:
    """Back-substitutes the plane that `read_cells` has left, to the first row."""
    clear_coefficients(work)
    mass, last = abs(constant), 0
    for k in range(count):
        last = work.neurons[k]
        work.coefficients[last, 0], work.is_reached[last // BLOCK] = work.plane[k, SLOPE], True
        mass += abs(work.plane[k, SLOPE]) * work.plane[k, SIZE]
    terms = back_substitute(arrays, facts, work, last_needed(work, last), arrays.inputs, 1.0)
    work.constants[0] += constant
    work.masses[0] += mass
    write_rows(arrays, work, 1, terms + 10)

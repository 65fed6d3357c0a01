"""Lifts a plane in a few values above an atom, by bounding the neurons in between on each cell of a grid."""

from collections.abc import Sequence
from itertools import product

from flint import fmpq

from verifier.core.certificate import codes
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.reference.bounds import back_substitute
from verifier.core.certificate.reference.branch import ONE, ZERO, Branch
from verifier.core.certificate.reference.intervals import value_range
from verifier.core.certificate.reference.operands import Cells, Slopes
from verifier.core.certificate.reference.relaxation import relax, relax_plainly
from verifier.core.network.activations import Activation

Ranges = dict[int, tuple[fmpq, fmpq]]


def constant_of_plane(branch: Branch, atom: int, cells: Cells) -> fmpq:
    """Returns a bound on the atom's z less the plane. Each counterexample is in one of the cells."""
    bounds = []
    for pieces in product(*(range(count) for count in cells.pieces.values())):
        cell = branch.duplicate()
        for (i, count), piece in zip(cells.pieces.items(), pieces, strict=True):
            low, high = min(cells.ranges[i][0], branch.low[i]), max(cells.ranges[i][1], branch.high[i])
            cell.low[i], cell.high[i], width = low, high, (high - low) / count
            cell.tighten(i, low + piece * width, low + (piece + 1) * width)
        ranges = (
            {} if cell.is_empty else {i: value_range(cell, i, has_plain_lines=False) for i in cells.pieces}
        )
        _bound_neurons(cell, cells.neurons, cells.first, ranges)
        if cell.is_empty:
            continue
        if (most := _highest(cell, atom, ONE, cells.first, ranges, cells.slopes)) is None:
            raise RejectedError("an atom is not bounded by the values of its plane")
        bounds.append(most)
    return max(bounds, default=ZERO)


def _bound_neurons(cell: Branch, neurons: Sequence[int], first: int, ranges: Ranges) -> None:
    """Bounds each in turn, and draws its lines with the slope of its value's range over its own."""
    for i in neurons:
        if not cell.is_empty:
            below, above = (_highest(cell, i, sign, first, ranges, {}) for sign in (-ONE, ONE))
            if below is not None and above is not None:
                cell.tighten(i, -below, above)
        if cell.is_empty:
            return
        relax_plainly(cell, i)
        activation, width = cell.statement.activations[i], cell.high[i] - cell.low[i]
        rise = cell.line(i).intercept - cell.line(i, is_upper=False).intercept
        if rise > 0 and width > 0 and activation not in (Activation.CEIL, Activation.PRODUCT):
            slopes = Slopes(rise / width, rise / width)
            if activation is Activation.RELU:
                steps = (min(slopes.upper, ONE) * codes.UPPER_SLOPE_SCALE + fmpq(1, 2)).floor()
                slopes = Slopes(
                    fmpq(steps, codes.UPPER_SLOPE_SCALE), ONE * int(2 * steps > codes.UPPER_SLOPE_SCALE)
                )
            relax(cell, i, slopes)


def _highest(
    cell: Branch, i: int, sign: fmpq, first: int, ranges: Ranges, slopes: dict[int, fmpq]
) -> fmpq | None:
    """Bounds `sign * z` less the plane with these slopes. None if it needs a value that has no range."""
    coefficients, most = back_substitute(cell, {i: sign}, first=first)
    if any(c for j, c in coefficients.items() if j < first and j not in ranges):
        return None
    for j, ends in ranges.items():
        most += max((coefficients.get(j, ZERO) - slopes.get(j, ZERO)) * end for end in ends)
    return most

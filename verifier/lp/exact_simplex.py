"""Solves small linear programs in exact rationals.

A row `[b, a1, ..., ad]` is the function `b + a . u`, and as a constraint it says that this is zero or more.
Every variable also stays within `REACH` of zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flint import fmpq, fmpq_mat, fmpz, fmpz_mat

from verifier.runtime.overrun import stop_if_overrun

Row = list[fmpq]
Point = list[fmpq]

REACH = 2
"""Soundness: beyond the box [-1, 1]^d in which all cells lie, so it only serves to start the search."""

ZERO, ONE = fmpq(0), fmpq(1)

# Tuning: no verdict's soundness depends on these.
_GREEDY_PIVOTS = 60
"""After this many pivots the rule of Bland (1977) takes over, which is slower but cannot cycle."""


@dataclass(frozen=True)
class Optimum:
    """An optimal vertex and the objective's value there."""

    value: fmpq
    point: Point
    support: list[int]
    """The constraints with a positive multiplier. They are tight at every optimal point."""


def negated(row: Row) -> Row:
    return [-entry for entry in row]


def value_at(row: Row, point: Point) -> fmpq:
    return sum((a * u for a, u in zip(row[1:], point, strict=True)), row[0])


def axis_row(size: int, axis: int, gain: fmpq, offset: fmpq = ZERO) -> Row:
    """Returns the row of `offset + gain * u[axis]`."""
    row = [offset, *[ZERO] * size]
    row[1 + axis] = gain
    return row


def maximize(objective: Row, rows: Sequence[Row], start: Sequence[int] = ()) -> Optimum | None:
    """Maximises by the dual simplex method (Lemke 1954) in integers. Returns None if infeasible.

    `start` guesses which rows are tight at the optimum.
    """
    size, count = len(objective) - 1, len(rows)
    if not size:
        return Optimum(objective[0], [], []) if all(row[0] >= 0 for row in rows) else None
    signs = [-1 if gain > 0 else 1 for gain in objective[1:]]
    whole: list[list[Any]] = [fmpq_mat([row]).numer_denom()[0].entries() for row in rows]
    for side in (1, -1):
        whole += [[REACH, *[0] * i, side * sign, *[0] * (size - 1 - i)] for i, sign in enumerate(signs)]
    matrix, descent = fmpz_mat(whole), -fmpq_mat([objective]).numer_denom()[0]
    heights = [max(map(abs, row)).bit_length() for row in whole]
    columns = [fmpz_mat(size + 1, 1, [int(i == j) for i in range(size + 1)]) for j in range(size + 1)]
    for basis in (list(start), list(range(count, count + size))):
        if len(basis) == size:
            frame, scale = _frame([whole[i] for i in basis])
            if scale and min((descent * frame).entries()[1:]) >= 0:
                break
    pivots = 0
    while True:
        vertex, multipliers = frame * columns[0], (descent * frame).entries()
        slacks = enumerate((matrix * vertex).entries())
        violated = [(heights[i] - slack.bit_length(), i) for i, slack in slacks if slack < 0]
        if not violated:
            point = [fmpq(entry, scale) for entry in vertex.entries()[1:]]
            support = [i for j, i in enumerate(basis, 1) if multipliers[j] > 0 and i < count]
            return Optimum(value_at(objective, point), point, support)
        stop_if_overrun()
        pivots += 1
        _, entering = min(violated) if pivots < _GREEDY_PIVOTS else violated[0]
        rates = (fmpz_mat([whole[entering]]) * frame).entries()
        best = 0
        for j in sorted(range(1, size + 1), key=lambda j: basis[j - 1]):
            if rates[j] > 0 and (not best or multipliers[j] * rates[best] < multipliers[best] * rates[j]):
                best = j
        if not best:
            return None
        # Bareiss (1968): the frame stays the adjugate of the basis, so the division is exact.
        pivot, rates[best] = rates[best], rates[best] - scale
        frame, scale = (frame * pivot - frame * columns[best] * fmpz_mat([rates])) / scale, pivot
        basis[best - 1] = entering


def _frame(tight: list[list[Any]]) -> tuple[fmpz_mat, fmpz]:
    """Returns a vertex and its edges as columns of integers, and their denominator: 0 for no vertex."""
    basis = fmpz_mat([[1, *[0] * len(tight)], *tight])
    scale = abs(basis.det())
    return (fmpq_mat(basis).inv() * scale).numer_denom()[0] if scale else basis, scale


@dataclass(frozen=True)
class Interior:
    """A point inside a polytope, and the equalities that its constraints imply."""

    point: Point
    """In the relative interior: the centre of the largest cube that the other constraints allow."""
    tight: list[int]
    """The constraints that are zero on the whole set."""


def find_interior(size: int, rows: Sequence[Row], strict: Sequence[bool]) -> Interior | None:
    """Finds a point of the relative interior, or None if no point meets each row, strict ones strictly."""
    margins = [sum(map(abs, row[1:]), ZERO) or ONE for row in rows]
    # A row whose negative is there too is an equality. Finding those one by one takes a program each.
    given = {tuple(row) for row in rows}
    for i, row in enumerate(rows):
        if tuple(negated(row)) in given:
            if strict[i]:
                return None
            margins[i] = ZERO
    depth = axis_row(size + 1, size, ONE)
    while True:
        best = maximize(depth, [*([*row, -margin] for row, margin in zip(rows, margins, strict=True)), depth])
        if best is None:
            return None
        if best.value > 0:
            return Interior(best.point[:size], [i for i, margin in enumerate(margins) if not margin])
        # At depth zero the optimal points are the whole closed set, so the support is tight on all of it.
        for i in best.support:
            if i < len(rows):
                if strict[i]:
                    return None
                margins[i] = ZERO

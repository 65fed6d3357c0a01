"""Small linear programs in exact rationals.

A row `[b, a1, ..., ad]` is the function `b + a . u`, and as a constraint it says that this is zero or more.
Every variable also stays within `REACH` of zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from flint import fmpq, fmpq_mat

Row = list[fmpq]
Point = list[fmpq]

REACH = 2
"""Beyond the unit box in which all cells lie, so that this bound only serves to start the search."""

ZERO, ONE = fmpq(0), fmpq(1)

_GREEDY_STEPS = 60
"""After this many steps Bland's rule takes over, which is slower but cannot cycle."""


@dataclass(frozen=True)
class Optimum:
    value: fmpq
    point: Point
    support: list[int]
    """The constraints with a positive multiplier. They are tight at every optimal point."""


def negated(row: Row) -> Row:
    return [-entry for entry in row]


def value_at(row: Row, point: Point) -> fmpq:
    return sum((a * u for a, u in zip(row[1:], point, strict=True)), row[0])


def axis_row(size: int, axis: int, gain: fmpq, offset: fmpq = ZERO) -> Row:
    row = [offset, *[ZERO] * size]
    row[1 + axis] = gain
    return row


def maximize(objective: Row, rows: Sequence[Row], start: Sequence[int] = ()) -> Optimum | None:
    """The dual simplex method. None means infeasible. `start` guesses which rows are tight at the optimum."""
    size, count = len(objective) - 1, len(rows)
    if not size:
        return Optimum(objective[0], [], []) if all(row[0] >= 0 for row in rows) else None
    walls = [
        axis_row(size, i, -ONE if gain > 0 else ONE, REACH * ONE) for i, gain in enumerate(objective[1:])
    ]
    every = [*rows, *walls, *([row[0], *negated(row[1:])] for row in walls)]
    matrix, descent = fmpq_mat(every), fmpq_mat([negated(objective[1:])])
    corner = list(range(count, count + size))
    basis = list(start) if len(start) == size else corner
    step = 0
    while True:
        try:
            inverse = fmpq_mat([every[i][1:] for i in basis]).inv()
        except ZeroDivisionError:
            basis = corner
            continue
        multipliers = (descent * inverse).entries()
        if min(multipliers) < 0:
            basis = corner
            continue
        point = (inverse * fmpq_mat(size, 1, [-every[i][0] for i in basis])).entries()
        slacks = (matrix * fmpq_mat(size + 1, 1, [ONE, *point])).entries()
        worst = min(slacks)
        if worst >= 0:
            support = [i for i, weight in zip(basis, multipliers, strict=True) if weight > 0 and i < count]
            return Optimum(value_at(objective, point), point, support)
        step += 1
        entering = slacks.index(worst) if step < _GREEDY_STEPS else [s < 0 for s in slacks].index(True)
        rates = (fmpq_mat([every[entering][1:]]) * inverse).entries()
        ratios = [(multipliers[j] / rate, basis[j], j) for j, rate in enumerate(rates) if rate > 0]
        if not ratios:
            return None
        basis[min(ratios)[2]] = entering


@dataclass(frozen=True)
class Interior:
    point: Point
    """In the relative interior, and as far from the nearest wall as a cube around it allows."""
    tight: list[int]
    """The constraints that are zero on the whole set."""


def find_interior(size: int, rows: Sequence[Row], strict: Sequence[bool]) -> Interior | None:
    """None if no point meets every constraint, the strict ones strictly."""
    margins = [sum(map(abs, row[1:]), ZERO) or ONE for row in rows]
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

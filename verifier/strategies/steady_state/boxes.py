"""Turns an approximate steady state into a box that passes the core's test of existence."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from verifier.core.encodings.steady_state.existence import ExistenceTest, contains_counterexample
from verifier.core.query.query import Query
from verifier.prover.answers import Point
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget
from verifier.runtime.numerics import NOT_ZERO
from verifier.strategies.steady_state.newton import NewtonSolver

# Tuning: no verdict's soundness depends on these. Lengths are shares of each input's range.
_DIGITS = 3, 6, 12
"""Of the inputs that get one value. The fewest that serve are shown."""
_FIRST_RADIUS, _INFLATION, _INFLATIONS = 2.0**-40, 1.25, 12
_SINGULAR = 1e-6
_NEAR_SOLUTION = 1e-3
"""Short decimals are tested exactly only if they miss each equation by less."""
_AT_DECIMAL = 1e-9
"""An input that is this near to a short decimal is taken to be at it."""
_FREE_VALUE_WEIGHT = 1e-2
"""Scales the slopes along the free values, so that the updated ones are the first choice of unknowns."""


class BoxFinder:
    """Finds witnesses of a query: the centre of a box, followed by its radii."""

    def __init__(self, query: Query, solver: NewtonSolver) -> None:
        self._query, self._solver = query, solver

    def around(self, point: Floats, budget: Budget) -> Point | None:
        """Tries the point's short decimals themselves, and then boxes."""
        zeros = (Fraction(0),) * len(point)
        for centre in dict.fromkeys(self._shortened(point, digits) for digits in _DIGITS):
            residuals = self._solver.values(np.array([centre], float))[0, : self._solver.equation_count]
            is_near = (np.abs(residuals) < _NEAR_SOLUTION).all()
            if is_near and contains_counterexample(self._query, centre, zeros):
                return centre + zeros
        for varies in self._choices_of_unknowns(point):
            for digits in _DIGITS[::2]:
                if not budget.spent and (witness := self._box(point, varies, digits, budget)):
                    return witness
        return None

    def _shortened(self, point: Floats, digits: int) -> Point:
        """Rounds to so many digits of each range, within it. A discrete input gets its nearest value."""
        domain, short = self._solver.domain, []
        for i, (x, width) in enumerate(zip(point.tolist(), self._solver.widths.tolist(), strict=True)):
            value = round(Fraction(x), digits - int(np.floor(np.log10(width or 1))))
            options = domain.discrete.get(i) or (min(max(value, domain.lower[i]), domain.upper[i]),)
            ends = [
                end for end in (domain.lower[i], domain.upper[i]) if abs(end - x) <= _FIRST_RADIUS * width
            ]
            short.append(min(ends or options, key=lambda option: abs(option - x)))
        return tuple(short)

    def _choices_of_unknowns(self, point: Floats) -> Iterator[Flags]:
        """Yields sets of inputs for which the equations can be solved, while the others keep their values.

        A box cannot lie across the end of a range unless an equation rules that side out, so the inputs at
        an end come second. Third come those that are not at a short decimal, which may be on a kink.
        """
        solver = self._solver
        slopes = solver.linearised(point[None], np.arange(solver.equation_count))[1][0]
        slopes /= np.abs(slopes).max(axis=1, keepdims=True, initial=NOT_ZERO)
        room = np.minimum(point - solver.low, solver.high - point) > _SINGULAR * solver.widths
        short = np.array(self._shortened(point, _DIGITS[0]), float)
        is_long = np.abs(short - point) > _AT_DECIMAL * solver.widths
        weights = np.where(solver.is_updated, 1, _FREE_VALUE_WEIGHT)
        choices = (_pivots(slopes * weights * usable) for usable in (room, True, room & is_long))
        yield from (np.array(choice) for choice in dict.fromkeys(map(tuple, choices)) if any(choice))

    def _box(self, point: Floats, varies: Flags, digits: int, budget: Budget) -> Point | None:
        """Solves for these inputs, and widens a box around that until it holds its image (Rump, 1980)."""
        short = self._shortened(point, digits)
        solved = self._solver.solve(np.where(varies, point, np.array(short, float))[None], budget, varies)
        if not len(solved.points) or solved.scores[0] < 0:
            return None
        centre = tuple(np.where(varies, np.array(self._shortened(solved.points[0], 15)), np.array(short)))
        test = ExistenceTest.around(self._query, centre, varies)
        radii = _FIRST_RADIUS * self._solver.widths * varies
        for _ in range(_INFLATIONS):
            if test is None or (image := test.image_radii(radii)) is None:
                break
            if (image < radii)[varies].all():
                return (*centre, *map(Fraction, radii.tolist())) if test.passes(radii) else None
            radii = np.maximum(radii, _INFLATION * image)
        return None


def _pivots(matrix: Floats) -> Flags:
    """Marks as many independent columns as there are, by Gram-Schmidt with pivoting."""
    is_chosen = np.zeros(matrix.shape[1], bool)
    for _ in range(len(matrix)):
        norms = np.linalg.norm(matrix, axis=0)
        if norms[best := norms.argmax()] <= _SINGULAR * _FREE_VALUE_WEIGHT:
            break
        is_chosen[best], unit = True, matrix[:, best] / norms[best]
        matrix = matrix - np.outer(unit, unit @ matrix)
    return is_chosen

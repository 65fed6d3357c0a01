"""Finds approximate steady states by Newton's method.

Points are [points, inputs] in float64, and the policy is not rounded. No verdict rests on any of it.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.encodings.replay import robustness
from verifier.core.encodings.steady_state.existence import equations_of
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import in_halfspaces
from verifier.core.query.formula import Atom, Formula, Or, all_of, atoms, conjuncts, negate
from verifier.core.query.query import Query
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import Rewriter
from verifier.network.jacobians import Jacobians
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget

LARGEST_VALUE = 1e100
"""Stands for infinity, which is the score of a condition without comparisons."""

# Tuning: no verdict's soundness depends on these. Lengths are shares of each input's range.
_SOLVED = 1e-11
"""A point this near to meeting each condition is a candidate."""
_CLEARANCE = 1e-3
"""A step that mends an inequality goes this much further, to leave room for a box."""
_SINGULAR = 1e-13
"""A smaller eigenvalue of the scaled normal equations is taken for rounding."""
_FREE_VALUE_WEIGHT = 2.0**-18
"""How readily a step moves the free values, against the updated ones."""
_STEP_SHARES = np.array([1, 1 / 2, 1 / 8, 1 / 64])
_NEWTON_STEPS = 24
_FAST = 1 / 16
"""The Jacobian is kept while each step shrinks the residuals by this factor."""
_BOUND_PASSES = 6
"""How often a step is solved again without the inputs that it would take out of their ranges."""
_MOST_LIMITS = 4096


class Solutions(NamedTuple):
    """Points that nearly meet the conditions, each with its score."""

    points: Floats
    scores: Floats
    """How far `then` is broken; negative where it is true."""

    def best(self, count: int) -> "Solutions":
        """Keeps the highest scores, of points that differ."""
        _, distinct = np.unique(self.points.astype(np.float32), axis=0, return_index=True)
        kept = distinct[np.argsort(-self.scores[distinct], kind="stable")[:count]]
        return Solutions(self.points[kept], self.scores[kept])


class NewtonSolver:
    """Solves a query's conditions. Its rows are the equations, the other conditions, and then the limits.

    `then` is broken where some limit is positive. The highest limit is a point's score.
    """

    def __init__(self, query: Query, is_updated: Flags) -> None:
        self.domain, rest = restrict(query.domain, query.when)
        equations, others = equations_of(all_of([rest, in_halfspaces(self.domain, query.input)]))
        rewriter = Rewriter(deployed=False, into_models=False)
        conditions, limits = [*equations, *conjuncts(others)], _limits(negate(query.then), rewriter)
        self.equation_count, self.condition_count = len(equations), len(conditions)
        rows = [*conditions, *limits]
        self.limits: Indices = np.arange(len(conditions), len(rows))
        """Their rows."""
        self._columns = {a: i for i, a in enumerate(dict.fromkeys(a for row in rows for a in atoms(row)))}
        self._row_columns = np.array([self._columns[row] if isinstance(row, Atom) else 0 for row in rows])
        self._compound_rows = {i: row for i, row in enumerate(rows) if not isinstance(row, Atom)}
        sums = [_expanded(atom, rewriter) for atom in self._columns] or [Atom((), Fraction(0), False)]
        self._sums = Jacobians(values_of(sums), query.input)
        self.low, self.high = self.domain.outer_box
        self.is_updated = is_updated
        self.is_continuous = np.array(self.domain.lower) < np.array(self.domain.upper)
        self.is_continuous[[*self.domain.discrete]] = False
        self.widths = (self.high - self.low) * self.is_continuous

    def samples(self, count: int, seed: int) -> Floats:
        """Draws the middle of the ranges, random points, and random corners."""
        rng = np.random.default_rng(seed)
        shares = rng.random((count, self.domain.size))
        shares[0], shares[1::4] = 0.5, shares[1::4].round()
        points = self.low + shares * (self.high - self.low)
        for i, options in self.domain.discrete.items():
            points[:, i] = rng.choice(np.array(options, float), count)
        for limit in self.domain.halfspaces:
            # Newton's method cannot mend a limit on discrete inputs alone, such as that on failed sensors.
            weights = np.array(limit.weights, float)
            for i in (
                rng.permutation(np.flatnonzero(weights)) if not weights[self.is_continuous].any() else ()
            ):
                is_broken = points @ weights + float(limit.offset) < 0
                points[is_broken, i] = self.high[i] if weights[i] > 0 else self.low[i]
        return np.asarray(points)

    def nearest_in_ranges(self, point: Floats) -> Floats:
        """Clips a point to the ranges, and gives each discrete input its nearest value."""
        point = point.clip(self.low, self.high)
        for i, options in self.domain.discrete.items():
            values = np.array(options, float)
            point[i] = values[np.abs(values - point[i]).argmin()]
        return point

    def values(self, points: Floats) -> Floats:
        """Returns [points, rows]."""
        return self._rows_of(self._sums.values(points))[0]

    def linearised(self, points: Floats, rows: Indices) -> tuple[Floats, Floats]:
        """Returns these rows' values, and [points, rows, inputs] of their slopes along each input's range.

        `rows` is [rows], or [points, rows].
        """
        (sums, slopes_of), chosen = self._sums.linearised(points), (np.arange(len(points))[:, None], rows)
        values, columns = self._rows_of(sums)
        slopes = slopes_of(columns[chosen]) * self.widths
        return values[chosen], slopes * (np.abs(values[chosen]) < LARGEST_VALUE)[..., None]

    @np.errstate(all="ignore")
    def _rows_of(self, sums: Floats) -> tuple[Floats, Indices]:
        """Returns each row's value, and the column of the sum that it equals there."""
        values, columns = sums[:, self._row_columns], np.tile(self._row_columns, (len(sums), 1))
        for i, row in self._compound_rows.items():
            values[:, i] = robustness(row, lambda atom: sums[:, self._columns[atom]])
            own = np.array([self._columns[atom] for atom in atoms(row)] or [0])
            columns[:, i] = own[(sums[:, own] == values[:, i, None]).argmax(axis=1)]
        return np.nan_to_num(values, nan=-LARGEST_VALUE).clip(-LARGEST_VALUE, LARGEST_VALUE), columns

    def solve(self, starts: Floats, budget: Budget, varies: Flags | None = None) -> Solutions:
        """Returns the solutions that the starts lead to, if only these inputs vary."""
        points, values, is_solved = self.newton(starts, _NEWTON_STEPS, _SOLVED, budget, varies)
        return Solutions(points[is_solved], values[is_solved][:, self.limits].max(axis=1))

    def newton(
        self, starts: Floats, steps: int, tolerance: float, budget: Budget, varies: Flags | None = None
    ) -> tuple[Floats, Floats, Flags]:
        """Takes damped steps of least length, and returns the points, their values and which are solved.

        An inequality that is broken joins the equations. The free values hardly move, until a step fails.
        """
        points, values, count = starts.copy(), self.values(starts), self.condition_count
        is_equation, is_varied = np.arange(count) < self.equation_count, True if varies is None else varies
        weights = np.tile(np.where(self.is_updated, 1, _FREE_VALUE_WEIGHT), (len(points), 1))
        normals, norms = np.zeros((len(points), count, self.domain.size)), np.ones((len(points), count))
        is_active, is_stale = np.ones((2, len(points)), bool)
        is_solved = ~is_active

        def distances(values: Floats, norms: Floats) -> Floats:
            return np.where(is_equation, values[..., :count], np.minimum(values[..., :count], 0)) / norms

        for _ in range(steps):
            if budget.spent or not len(active := np.flatnonzero(is_active)):
                break
            if (is_renewed := is_active & is_stale).any():
                slopes = self.linearised(points[is_renewed], np.arange(count))[1]
                normals[is_renewed], norms[is_renewed] = _unit_rows(slopes * is_varied)
            here, off = points[active], distances(values[active], norms[active])
            is_mended = (off < 0) & ~is_equation
            used = normals[active] * (is_equation | is_mended)[..., None]
            step = self._step(here, used, _CLEARANCE * is_mended - off, weights[active])
            before = np.linalg.norm(off, axis=1)
            after = before.copy()
            for share in _STEP_SHARES:
                if not (is_tried := (after == before) & (before > tolerance * (share < 1))).any():
                    break
                tried, trials = active[is_tried], self.moved(here[is_tried], share * step[is_tried])
                new_values = self.values(trials)
                sizes = np.linalg.norm(distances(new_values, norms[tried]), axis=1)
                improves = sizes < (1 - share / 16) * before[is_tried]
                points[tried[improves]], values[tried[improves]] = trials[improves], new_values[improves]
                after[np.flatnonzero(is_tried)[improves]] = sizes[improves]
            has_failed = (after == before) & is_renewed[active]
            is_solved[active], is_stale[active] = after <= tolerance, after > _FAST * before
            is_active[active] = (after > tolerance) & ~(has_failed & (weights[active] == 1).all(axis=1))
            weights[active[has_failed]] = 1
        return points, values, is_solved

    def _step(self, points: Floats, normals: Floats, changes: Floats, weights: Floats) -> Floats:
        """Solves `normals @ step = changes` by least squares, with the least weighted length."""
        for _ in range(_BOUND_PASSES):
            directions = (normals * weights[:, None]).mT
            inverses = np.linalg.pinv(normals @ directions, rtol=_SINGULAR, hermitian=True)
            step = (directions @ (inverses @ changes[..., None]))[..., 0]
            is_blocked = (points <= self.low) & (step < 0) | (points >= self.high) & (step > 0)
            if not is_blocked.any():
                break
            weights = weights * ~is_blocked
        return np.asarray(step / np.abs(step).max(axis=1, keepdims=True, initial=1))

    def moved(self, points: Floats, steps: Floats) -> Floats:
        return np.clip(points + steps * self.widths, self.low, self.high)


def _limits(goal: Formula, rewriter: Rewriter) -> list[Formula]:
    """Divides a formula at each `or` and each lone maximum, into parts of which the highest is its value."""
    limits, waiting = list[Formula](), [goal]
    while waiting:
        part = waiting.pop()
        parts = (
            part.parts if isinstance(part, Or) else _pieces(part, rewriter) if isinstance(part, Atom) else ()
        )
        if parts and len(limits) + len(waiting) < _MOST_LIMITS:
            waiting += reversed(parts)
        else:
            limits.append(part)
    return limits


def _pieces(atom: Atom, rewriter: Rewriter) -> tuple[Formula, ...]:
    """Returns the two sums of which this one is the larger, or none."""
    weights, offset = rewriter.expand(atom.terms, atom.offset)
    kinks = [(entry, kink) for entry in weights if (kink := rewriter.pieces(*entry))]
    if len(kinks) != 1:
        return ()
    [(entry, (is_max, pieces))] = kinks
    if is_max != ((weight := weights.pop(entry)) > 0):
        return ()
    return tuple(Atom((*weights.items(), (piece, weight * f)), offset, False) for piece, f in pieces)


def _expanded(atom: Atom, rewriter: Rewriter) -> Atom:
    """Takes out terms that cancel: the change of a slow state would be lost in the rounding of its value."""
    weights, offset = rewriter.expand(atom.terms, atom.offset)
    return Atom(tuple(weights.items()), offset, False)


@np.errstate(over="ignore")
def _unit_rows(rows: Floats) -> tuple[Floats, Floats]:
    """Scales each row to the length 1, and returns the lengths too. That of a row of zeros counts as 1."""
    norms = np.linalg.norm(rows, axis=-1)
    norms = np.where(norms > 0, norms, 1)
    return rows / norms[..., None], norms

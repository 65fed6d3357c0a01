"""Finds approximate steady states by Newton's method, and moves along them towards a violation.

Points are [points, inputs] in float64, and the policy is not rounded. No verdict rests on any of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from verifier.core.encodings.replay import robustness
from verifier.core.encodings.steady_state.existence import equations_of
from verifier.core.network.evaluate import evaluate
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import in_halfspaces
from verifier.core.query.formula import Atom, Formula, all_of, atoms, conjuncts, negate
from verifier.core.query.query import Query
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import Rewriter
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget

LARGEST_VALUE = 1e100
"""Stands for infinity, which is the score of a condition without comparisons."""

# Tuning: no verdict's soundness depends on these. Lengths are shares of each input's range.
_DIFFERENCE = 2.0**-24
"""The step of the finite differences."""
_SOLVED = 1e-11
"""A point this near to meeting each condition is a candidate."""
_CLEARANCE = 1e-3
"""A step that mends an inequality goes this much further, to leave room for a box."""
_SINGULAR = 1e-7
"""A smaller singular value of the scaled Jacobian is taken for the noise of the differences."""
_STEP_SHARES = np.array([1, 1 / 2, 1 / 8, 1 / 64])
_NEWTON_STEPS, _CORRECTIONS, _ASCENT_STEPS = 24, 6, 14
_BOUND_PASSES = 6
"""How often a step is solved again without the inputs that it would take out of their ranges."""


class Candidates(NamedTuple):
    points: Floats
    scores: Floats
    """How far `then` is broken; negative where it is true."""

    def best(self, count: int) -> "Candidates":
        """Keeps the highest scores, of points that differ."""
        _, distinct = np.unique(self.points.astype(np.float32), axis=0, return_index=True)
        kept = distinct[np.argsort(-self.scores[distinct], kind="stable")[:count]]
        return Candidates(self.points[kept], self.scores[kept])


class NewtonSolver:
    """Solves a query's conditions. Its rows are the equations, the other conditions, and last the score."""

    def __init__(self, query: Query) -> None:
        self.domain, rest = restrict(query.domain, query.when)
        equations, others = equations_of(all_of([rest, in_halfspaces(self.domain, query.input)]))
        self.equation_count = len(equations)
        self._rows: list[Formula] = [*equations, *conjuncts(others), negate(query.then)]
        self._columns = {a: i for i, a in enumerate(dict.fromkeys(a for r in self._rows for a in atoms(r)))}
        expand = Rewriter(deployed=False, into_models=False).expand
        sums = (expand(atom.terms, atom.offset) for atom in self._columns)
        self._sums = values_of([Atom(tuple(weights.items()), offset, False) for weights, offset in sums])
        self.low, self.high = self.domain.outer_box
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

    @np.errstate(all="ignore")
    def values(self, points: Floats) -> Floats:
        """Returns [..., rows] for points of any shape."""
        [sums] = evaluate([self._sums], points.reshape(-1, self.domain.size))
        rows = (robustness(row, lambda atom: sums[:, self._columns[atom]]) for row in self._rows)
        values = np.column_stack([np.broadcast_to(row, len(sums)) for row in rows])
        finite: Floats = np.nan_to_num(values, nan=-LARGEST_VALUE).clip(-LARGEST_VALUE, LARGEST_VALUE)
        return finite.reshape(*points.shape[:-1], len(self._rows))

    def linearised(self, points: Floats, varies: Flags) -> tuple[Floats, Floats]:
        """Returns the values, and [points, rows, inputs] of their slopes along each input's whole range."""
        steps = np.where(points < (self.low + self.high) / 2, _DIFFERENCE, -_DIFFERENCE)[:, varies]
        moved = points[:, None] + steps[..., None] * np.diag(self.widths)[varies]
        values = self.values(np.concatenate([points[:, None], moved], axis=1))
        slopes = np.zeros((len(points), len(self._rows), self.domain.size))
        slopes[..., varies] = ((values[:, 1:] - values[:, :1]) / steps[..., None]).transpose(0, 2, 1)
        return values[:, 0], slopes

    def solve(self, starts: Floats, budget: Budget, varies: Flags | None = None) -> Candidates:
        """Returns the solutions that the starts lead to, if only these inputs vary."""
        points, is_solved = self._newton(starts, _NEWTON_STEPS, budget, varies)
        return Candidates(points[is_solved], self.values(points[is_solved])[:, -1])

    def ascend(self, found: Candidates, budget: Budget) -> Iterator[Candidates]:
        """Yields ever higher scores: a step along the solutions' tangent, then Newton's method."""
        points, scores, lengths = *found, np.full(len(found.scores), 0.5)
        for _ in range(_ASCENT_STEPS):
            if budget.spent:
                return
            _, slopes = self.linearised(points, self.is_continuous)
            directions = self._uphill(points, slopes)
            if not directions.any():
                return
            trials = self._moved(points, directions * lengths[:, None])
            trials, is_solved = self._newton(trials, _CORRECTIONS, budget, None)
            new_scores = self.values(trials)[:, -1]
            is_better = is_solved & (new_scores > scores)
            points, scores = (
                np.where(is_better[:, None], trials, points),
                np.where(is_better, new_scores, scores),
            )
            lengths = np.where(is_better, np.minimum(2 * lengths, 4), lengths / 4)
            if is_better.any():
                yield Candidates(points, scores)

    def _uphill(self, points: Floats, slopes: Floats) -> Floats:
        """Projects the score's gradient onto the tangent space of the equations, within the ranges."""
        normals, gradients = _unit_rows(slopes[:, : self.equation_count])[0], _unit_rows(slopes[:, -1])[0]
        is_free = np.ones(points.shape, bool)
        for _ in range(_BOUND_PASSES):
            free = gradients * is_free
            directions = free - _least_steps(
                normals * is_free[:, None], np.einsum("pri,pi->pr", normals, free)
            )
            if not (is_blocked := self._is_blocked(points, directions) & is_free).any():
                break
            is_free &= ~is_blocked
        sizes = np.abs(directions).max(axis=1, keepdims=True)
        return np.where(sizes > _SINGULAR, directions / np.maximum(sizes, _SINGULAR), 0)

    def _newton(
        self, starts: Floats, steps: int, budget: Budget, varies: Flags | None
    ) -> tuple[Floats, Flags]:
        """Takes damped steps of least length. An inequality that is broken joins the equations."""
        points, is_solved, active = starts.copy(), np.zeros(len(starts), bool), np.arange(len(starts))
        is_equation = np.arange(len(self._rows) - 1) < self.equation_count

        def faults(values: Floats) -> Floats:
            return np.where(is_equation, values[..., :-1], np.minimum(values[..., :-1], 0))

        for _ in range(steps):
            if budget.spent or not len(active):
                break
            here = points[active]
            values, slopes = self.linearised(here, self.is_continuous if varies is None else varies)
            normals, norms = _unit_rows(slopes[:, :-1])
            distances = faults(values) / norms
            is_mended = (distances < 0) & ~is_equation
            normals *= (is_equation | is_mended)[..., None]
            step = self._step(here, normals, _CLEARANCE * is_mended - distances)
            trials = self._moved(here[:, None], step[:, None] * _STEP_SHARES[:, None])
            after = np.linalg.norm(faults(self.values(trials)) / norms[:, None], axis=2)
            before, best = np.linalg.norm(distances, axis=1), after.argmin(axis=1)
            improves = after.min(axis=1) < 0.999 * before
            points[active[improves]] = trials[improves, best[improves]]
            is_solved[active] = np.minimum(before, after.min(axis=1)) <= _SOLVED
            active = active[improves & (before > _SOLVED)]
        return points, is_solved

    def _step(self, points: Floats, normals: Floats, changes: Floats) -> Floats:
        is_free = np.ones(points.shape, bool)
        for _ in range(_BOUND_PASSES):
            step = _least_steps(normals * is_free[:, None], changes)
            if not (is_blocked := self._is_blocked(points, step) & is_free).any():
                break
            is_free &= ~is_blocked
        return np.asarray(step / np.abs(step).max(axis=1, keepdims=True, initial=1))

    def _is_blocked(self, points: Floats, steps: Floats) -> Flags:
        return np.asarray((points <= self.low) & (steps < 0) | (points >= self.high) & (steps > 0))

    def _moved(self, points: Floats, steps: Floats) -> Floats:
        return np.clip(points + steps * self.widths, self.low, self.high)


def _unit_rows(rows: Floats) -> tuple[Floats, Floats]:
    """Scales each row to the length 1, and returns the lengths too. That of a row of zeros counts as 1."""
    norms = np.linalg.norm(rows, axis=-1)
    norms = np.where(norms > 0, norms, 1)
    return rows / norms[..., None], norms


def _least_steps(normals: Floats, changes: Floats) -> Floats:
    """Solves `normals @ step = changes` for each point, by least squares with the least length."""
    return np.asarray(np.einsum("pir,pr->pi", np.linalg.pinv(normals, rtol=_SINGULAR), changes))

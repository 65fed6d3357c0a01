"""Climbs along the steady states towards a violation, by sequential linear programming.

A step solves the linearised problem within move limits, so even an input with little effect goes to the end
of its range. Newton's method then returns to the steady states. No verdict rests on any of it.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from verifier.prover.tightening.simplex import Polytope
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.strategies.steady_state.newton import LARGEST_VALUE, NewtonSolver, Solutions

# Tuning: no verdict's soundness depends on these. Lengths are shares of each input's range.
_STARTS, _LIMITS_AT_ONCE, _ROUNDS = 4, 4, 3
_STEPS, _CORRECTIONS, _SOLVED = 20, 12, 1e-8
_LEAST_GAIN = 4e-6
"""A climb ends once a step promises less than this share of what the limit varies by."""
_TIE_BREAK = 1e-8
"""So much, in the same measure, is added to the slopes. The simplex method cycles where many are zero."""
_SAME_WORST_CASE = 0.98
"""A limit gets no climb of its own if the step for another gives it this share of its possible gain."""
_GAIN_ALLOWANCE = 4
"""A climb is given up if so many times the promised gain would not make it the best."""
_ROOM_USED = 0.9
"""The share of an inequality's slack that one step may use up, so that a box fits around the point."""


def ascend(solver: NewtonSolver, found: Solutions, budget: Budget) -> Iterator[Solutions]:
    """Yields the best points after each step that raises a score.

    Limits have their own worst cases, as the ends of different feeders do. So besides the highest limit at
    each start, it climbs those that promise most at the best point so far. One that takes the lead is climbed
    from all starts, since it may have several local maxima.
    """
    origins, (leader, [score]) = found.best(_STARTS).points, found.best(1)
    starts, limits, restarted = origins, _highest_limits(solver, origins), set[int]()
    for number in range(_ROUNDS):
        if budget.spent:
            return
        restarted.update(limits.tolist())
        others, before = np.setdiff1d(_promising_limits(solver, leader, score), limits), score
        starts, limits = np.vstack([starts, leader.repeat(len(others), 0)]), np.append(limits, others)
        for points, values in climb(solver, starts, limits, budget, to_beat=score):
            scores = values[:, solver.limits].max(axis=1)
            yield (found := Solutions(np.vstack([points, leader]), np.append(scores, score)))
            leader, [score] = found.best(1)
        [highest] = _highest_limits(solver, leader)
        if len(solver.limits) == 1 or score <= before or (number and highest in restarted):
            return
        starts = origins[:0] if highest in restarted else np.vstack([leader, origins])
        limits = np.full(len(starts), highest)


def _highest_limits(solver: NewtonSolver, points: Floats) -> Indices:
    return np.asarray(solver.limits[solver.values(points)[:, solver.limits].argmax(axis=1)])


def climb(
    solver: NewtonSolver, starts: Floats, limits: Indices, budget: Budget, to_beat: float | None = None
) -> Iterator[tuple[Floats, Floats]]:
    """Raises one of `solver.limits` from each solution, and yields the best points with all rows' values.

    An input's move limit halves when it turns back, and grows while it does not. So a step downhill is taken
    too: it shows which inputs went too far. With a score `to_beat`, only the highest limit matters.
    """
    if not len(starts):
        return
    rows = np.column_stack([np.tile(np.arange(solver.condition_count), (len(starts), 1)), limits])
    points, best, best_values = starts.copy(), starts, solver.values(starts)
    reaches, last_steps, active = np.ones(starts.shape), np.zeros(starts.shape), np.arange(len(starts))
    for number in range(_STEPS):
        if budget.spent:
            return
        values, slopes = solver.linearised(points[active], rows[active])
        optima = map(partial(_optima, solver), points[active], values, slopes, reaches[active])
        gains, steps = map(np.concatenate, zip(*optima, strict=True))
        goes_on = gains > _LEAST_GAIN * _variations(slopes[:, -1])
        if to_beat is not None and number > 1:
            leading = best_values[:, solver.limits].max(initial=to_beat)
            goes_on &= values[:, -1] + _GAIN_ALLOWANCE * gains >= leading
        active, steps = active[goes_on], steps[goes_on]
        if not len(active):
            return
        trials, values, is_solved = solver.newton(
            solver.moved(points[active], steps), _CORRECTIONS, _SOLVED, budget
        )
        turns = steps * last_steps[active] < 0
        # An input that stopped short of its move limit and its range follows the others.
        is_bound = (np.abs(steps) >= 0.99 * reaches[active]) | _is_at_end(solver, points[active], steps)
        factors = np.where(is_bound, np.where(turns, 1 / 2, 5 / 4), 1)
        shorter = np.abs(steps).max(axis=1, keepdims=True) / 4
        reaches[active] = np.where(
            is_solved[:, None], np.minimum(reaches[active] * factors, 1), np.minimum(reaches[active], shorter)
        )
        moved, trials, values = active[is_solved], trials[is_solved], values[is_solved]
        points[moved], last_steps[moved] = trials, steps[is_solved]
        is_better = values[np.arange(len(moved)), limits[moved]] > best_values[moved, limits[moved]]
        if is_better.any():
            best, best_values = best.copy(), best_values.copy()
            best[moved[is_better]], best_values[moved[is_better]] = trials[is_better], values[is_better]
            yield best, best_values


def _is_at_end(solver: NewtonSolver, points: Floats, steps: Floats) -> Flags:
    ends = solver.moved(points, 1.01 * steps)
    return (ends <= solver.low) | (ends >= solver.high)


def _promising_limits(solver: NewtonSolver, leader: Floats, score: float) -> Indices:
    """Chooses limits whose linearisations reach highest, and beyond the score, by different steps."""
    if len(solver.limits) == 1 or abs(score) >= LARGEST_VALUE:
        return solver.limits[:0]
    count = solver.condition_count
    [values], [slopes] = solver.linearised(leader, np.arange(count + len(solver.limits)))
    gains, steps = _optima(solver, leader[0], values, slopes, 1.0)
    values, slopes, chosen = values[count:], slopes[count:], list[int]()
    is_open = values + gains > score + _LEAST_GAIN * _variations(slopes)
    while is_open.any() and len(chosen) < _LIMITS_AT_ONCE:
        chosen.append(k := int(np.where(is_open, values + gains, -np.inf).argmax()))
        is_open &= slopes @ steps[k] < _SAME_WORST_CASE * gains
        is_open[k] = False
    return solver.limits[chosen]


def _optima(
    solver: NewtonSolver, point: Floats, values: Floats, slopes: Floats, reach: Floats | float
) -> tuple[Floats, Floats]:
    """Returns each linearised limit's largest gain, and its step, which keeps the linearised conditions."""
    equations, count = solver.equation_count, solver.condition_count
    widths, most = np.where(solver.is_continuous, solver.widths, 1), reach * slopes.any(axis=0)
    low, high = (np.clip((end - point) / widths, -most, most) for end in (solver.low, solver.high))
    rows = np.column_stack([slopes, np.zeros(len(slopes))])
    rows[equations:count, -1] = _ROOM_USED * np.maximum(values[equations:count], 0)
    rows[count:, :-1] += np.outer(_variations(slopes[count:]), _TIE_BREAK * np.sin(1 + np.arange(len(point))))
    steps = Polytope(low, high, np.vstack([rows[:count], -rows[:equations]])).maximise(rows[count:]).points
    return (slopes[count:] * steps).sum(axis=1), steps


def _variations(slopes: Floats) -> Floats:
    return np.asarray(np.abs(slopes).sum(axis=-1))

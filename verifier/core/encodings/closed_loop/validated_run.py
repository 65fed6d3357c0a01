"""Confirms that one trajectory of a plant with rates is a violation, by enclosing it.

The enclosure allows for any rounding of the policy within its envelope, and so for the runtime's.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from verifier.core.certificate.witness import is_witness
from verifier.core.encodings.closed_loop.reachability import ReachQueries
from verifier.core.encodings.closed_loop.trajectories import Ending, ReplayedRun, ReplayedStep
from verifier.core.encodings.replay import Point, ReplayedValue
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Domain
from verifier.core.query.formula import negate
from verifier.core.reach.query import Propagator, ReachQuery, balls_of
from verifier.core.reach.workspace import BROKEN, LEAVES, REACHES
from verifier.core.spec.spec import Variable
from verifier.runtime.arrays import Floats, Fractions

# Tuning: no verdict's soundness depends on these.
_HALVINGS = -1, 0, 3, 12
"""A fault at a sample is looked for first, and then ever briefer ones, so that the plainest is shown."""
_SLACK = 1e-9
"""Of each range. Another machine's enclosure may be off by its width and by this much."""


def validated_run(queries: ReachQueries, point: Point, steps: int, horizon: int) -> ReplayedRun | None:
    """Returns the trajectory up to its first sure fault, if it has one by step `steps`.

    The point is laid out as the inputs of an `Unrolling`. The caller makes sure that it is within their
    ranges, and begins with a start.
    """
    rows, loop = queries.rows, queries.rows.loop
    first, drawn = point[: loop.state.size], point[loop.state.size :]
    each = np.array(drawn, object).reshape(steps, rows.draws.size)
    disturbances, choices = np.split(each, [loop.disturbances.size], axis=1)
    # A disturbance acts in the period before its step, and a choice at it.
    draws = np.hstack(
        [
            np.vstack([disturbances, disturbances[-1:]]),
            np.vstack([np.array(loop.choices_at(first), object), choices]),
        ]
    )
    claim = queries.claim(steps)._replace(refutes=True, draws=balls_of(*_around(draws)))
    claim = claim._replace(steps=horizon) if claim.aim == REACHES else claim
    start = _around(np.array([first[i] for i in loop.plant.updated], object))
    for halvings in _HALVINGS:
        query = ReachQuery(
            queries.system, claim._replace(halvings=halvings), queries.start._replace(box=start)
        )
        propagator = Propagator(query, for_points=True)
        status, work = propagator.run(start), propagator.work
        last, share = propagator.step, float(work.times[1])
        if status == BROKEN and last + (share > 0) <= steps:
            break
    else:
        return None
    balls = balls_of(*np.moveaxis(work.boxes[: last + 1], -1, 0))
    times = [*range(last + 1), *[last + share] * (share > 0)]
    if share:  # The models of the states at that instant are still the table's inputs.
        balls = np.concatenate([balls, balls[-1:]])
        centres = work.table.coefficients[: rows.states, 0]
        balls[-1, : rows.states] = np.column_stack(
            [centres, work.table.sizes[: rows.states] - np.abs(centres)]
        )
    has_left = bool(work.counters[LEAVES])
    ending = Ending.NOT_REACHED if claim.aim == REACHES else Ending.BREAKS_CONDITION
    shown = _shown(queries, first, balls, times, last)
    if not has_left:
        return ReplayedRun(shown, ending, [], is_between_samples=share > 0)
    state = [Fraction(x) for x in evaluate([rows.state], balls[-1:, :, 0])[0][0].tolist()]
    anywhere = Domain(tuple(state), tuple(state))
    outside = [
        name for name, limit in loop.named_limits.items() if is_witness(anywhere, negate(limit), state, False)
    ]
    return ReplayedRun(shown, Ending.LEAVES_DOMAIN, outside)


def _around(values: Fractions) -> Floats:
    """Returns [low and high, ...] around exact values."""
    exact = tuple(values.ravel().tolist())
    return np.reshape(Domain(exact, exact).outer_box, (2, *values.shape))


def _shown(
    queries: ReachQueries, first: Point, balls: Floats, times: Sequence[float], last: int
) -> list[ReplayedStep]:
    """Gives the middles of the enclosures, and the outputs that the runtime computes at the samples."""
    rows, loop = queries.rows, queries.rows.loop
    spec, centres, radii = loop.spec, balls[..., 0], balls[..., 1]
    [states] = evaluate([rows.state], centres)
    [actions] = evaluate(
        [rows.action], centres[np.minimum(np.arange(len(times)), last)], replay=spec.deployed
    )
    state_radii = np.zeros_like(states) + _SLACK * loop.domain.max_abs
    state_radii[:, loop.plant.updated] += radii[:, : rows.states]
    action_radii = radii[:, rows.states + rows.draws.size :] + _SLACK * np.abs(actions).max(initial=0.0)
    shown, period = [], loop.plant.period or Fraction(0)
    for k, time in enumerate(times):
        state = _named(loop.shown, first if k == 0 else states[k].tolist(), state_radii[k] * (k > 0))
        disturbances = loop.plant.disturbances if k < len(times) - 1 else ()
        drawn = _named(disturbances, centres[k, rows.states :].tolist(), radii[k, rows.states :])
        instant = ReplayedValue(Fraction(time) * period, partial(float, period * (k > last)))
        shown.append(
            ReplayedStep(state, _named(spec.outputs, actions[k].tolist(), action_radii[k]), drawn, instant)
        )
    return shown


def _named(
    variables: Sequence[Variable], values: Sequence[float | Fraction], radii: Floats
) -> dict[str, ReplayedValue]:
    triples = zip(variables, values, (4 * radii).tolist(), strict=False)
    return {
        variable.name: ReplayedValue(Fraction(x), partial(float, tolerance))
        for variable, x, tolerance in triples
    }

"""Holds the sets of a propagation, and its verdicts, to the runs of a random loop."""

from dataclasses import replace

import numpy as np

from tests.reach.loops import reach_queries, value_of
from verifier.core.reach.propagation import propagate
from verifier.core.reach.query import Propagator, balls_of
from verifier.core.reach.workspace import BROKEN, COUNT, GOES_ON, PROVED, STEP

INTEGRATOR_ERROR = 1e-8
"""Of the reference runs, which cross kinks and switches without being told where."""


def monomials(parameters):
    """The numbers that a model's first columns multiply."""
    count = len(parameters)
    pairs = [(a, b) for a in range(count) for b in range(a, count)]
    products = [parameters[a] * parameters[b] * (1 + (a == b)) - (a == b) for a, b in pairs]
    return np.array([1, *parameters, *products])


def excess(point, centre, generators):
    """Returns a distance by which the point is surely outside a zonotope. It is not positive inside.

    The directions include the zonotope's thinnest, and those in which it is round once it is whitened.
    """
    axes, lengths, _ = np.linalg.svd(np.hstack([generators, np.zeros((len(point),) * 2)]), False)
    whitening = axes.T / (lengths[:, None] + 1e-15)
    mixed = np.vstack([whitening @ (point - centre), np.random.default_rng(0).normal(size=(40, len(point)))])
    directions = np.vstack([np.eye(len(point)), axes.T, mixed @ whitening])
    directions /= np.abs(directions).sum(axis=1, keepdims=True) + 1e-300
    return (np.abs(directions @ (point - centre)) - np.abs(directions @ generators).sum(axis=1)).max()


def excess_over_sets(work, parameters, state):
    """Measures a state against the models of the next step, at the parameter values of its own start."""
    sets, known, first = work.sets, monomials(parameters), work.counters[STEP] % 2 * work.most_sets
    distances = []
    for s in range(first, first + work.counters[COUNT]):
        rows = slice(s * sets.rows, s * sets.rows + len(state))
        models, errors = sets.coefficients[rows], np.diag(sets.errors[rows])
        assert not models[:, sets.used[s] :].any()
        distances.append(
            excess(state, models[:, : len(known)] @ known, np.hstack([models[:, len(known) :], errors]))
        )
    return min(distances)


def state_names(queries):
    loop = queries.rows.loop
    return [loop.variables[i].name for i in loop.plant.updated]


def check_enclosures(loop, rng, steps, runs):
    """Asserts that each run is within the models and the boxes. Returns the number of steps enclosed."""
    queries = reach_queries(loop.write(steps, always="x0 + u <= 99"))
    query, names = queries.directly(steps), state_names(queries)
    propagator, (centre, radius) = Propagator(query), balls_of(*query.start.box).T
    places = [[rng.choice([-1, 1, rng.uniform(-1, 1)]) for _ in names] for _ in range(runs)]
    places = np.array(places) * (1 - 1e-7)
    starts = centre + places * radius
    propagator.begin(query.start.box)
    work, tolerance, states, boxes = propagator.work, INTEGRATOR_ERROR if loop.has_rates else 1e-14, [], []
    while propagate(query.system, query.claim, work, 1) == GOES_ON:
        sets = work.sets._replace(
            **{key: getattr(work.sets, key).copy() for key in ("coefficients", "errors", "used")}
        )
        states.append(work._replace(sets=sets, counters=work.counters.copy()))
    action = len(names) + len(loop.draws)
    boxes = work.boxes[: len(states), [*range(len(names)), action]]
    for start, place in zip(starts, places, strict=True):
        samples, _ = loop.run(dict(zip(names, start.tolist(), strict=True)), len(states))
        values = np.array([[sample[x] for x in (*names, "u")] for sample in samples])
        for step, later in enumerate(states):
            assert (boxes[step, :, 0] - tolerance <= values[step]).all(), step
            assert (values[step] <= boxes[step, :, 1] + tolerance).all(), step
            assert (
                excess_over_sets(later, place[propagator.parameters], values[step + 1, :-1]) <= tolerance
            ), step
    return len(states)


def check_limits(loop, rng, steps):
    """Puts a limit just below what one run attains, and one just above. Returns what each one's sets show.

    The loop must have a single start and no disturbance.
    """
    x, y = rng.choice(loop.inputs), rng.choice(loop.inputs)
    shapes = f"{x}", f"{x} - 0.6*{y}", f"{x} + 0.5*u", f"sin(9*{x})", f"({x} - 0.1)*{y}", f"abs({x} - 0.05)"
    measure = f"{rng.choice([-1, 1])}*({rng.choice(shapes)})"
    samples, periods = loop.run({x: low for x, (low, _) in loop.start.items()}, steps)
    attained = [value_of(measure, values) for values in samples[1:]]
    curves = np.array([[value_of(measure, values) for values in period] for period in periods[1:]])
    most = max([*attained, *curves.ravel()])
    unseen = np.abs(np.diff(curves, 2)).max() if curves.size else 0.0

    def status(limit, refutes):
        query = reach_queries(loop.write(steps, after=1, always=f"{measure} <= {limit:.12f}")).directly(steps)
        claim = query.claim._replace(refutes=refutes, halvings=10)
        return Propagator(replace(query, claim=claim), for_points=True).run(query.start.box)

    assert status(most - 10 * INTEGRATOR_ERROR, refutes=False) != PROVED
    assert status(most + unseen + 10 * INTEGRATOR_ERROR, refutes=True) != BROKEN
    return status(most - 0.01, refutes=True), status(most + unseen + 0.01, refutes=False)

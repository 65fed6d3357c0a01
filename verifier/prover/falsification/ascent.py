"""Projected gradient ascent on a circuit's score, from eight points at a time (Madry et al. 2018).

Each step follows the goal's gradient, with momentum and a step size for each input as in Adam (Kingma and
Ba 2015). It is then projected onto the domain and onto the tangents of the condition's tightest atoms. As the
steps shrink, the points settle on a curved boundary or equality as they would under Newton's method.
"""

import math
from typing import NamedTuple

from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.references import by_reference
from verifier.jit.simd import (
    LANES,
    Lanes,
    broadcast,
    larger,
    largest,
    load,
    multiply_add,
    smaller,
    splat,
    store,
    where_above,
)
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.workspace import SplitOptions
from verifier.prover.falsification.gradients import differentiate, mark_deciding, take_lowest
from verifier.prover.falsification.points import PointBatch, evaluate_circuit, evaluate_network
from verifier.prover.falsification.projection import Constraints, clipped, lowest_cut, project
from verifier.runtime.arrays import Floats

LOWEST_FEASIBLE = -1e120
"""When the goal is maximised, a point that meets the condition has at least this score, and no other has."""
_LEAST_SHORTFALL, _LARGEST_SHORTFALL, _SHORTFALL_SCALE = 1e-12, 1e100, 1e140
"""A point that misses the condition scores its shortfall, clipped and scaled to lie below
`LOWEST_FEASIBLE`."""
_LEAST_VARIATION = 1e-200
"""Keeps a flat function's variation from being zero, since it is a divisor."""

# Tuning: no verdict's soundness depends on these.
_CUT_TOLERANCE = 2.0**-30
"""Of a cut's variation over the box. A point is moved inside, exactly, before it is checked."""
_MOMENTUM, _SIZE_MEMORY = 0.6, 0.9
_LEAST_SIZE = 0.03
"""An input whose gradient is under this share of the average takes shorter steps."""
_STEPS_AFTER_SUCCESS = 4
"""They take a point far enough inside for rounding not to matter."""


@by_reference
class Objective(NamedTuple):
    """How points are scored, and which atoms steer them."""

    maximises_goal: bool
    """Where the condition is met, the score is the goal's value. Otherwise it is the lesser of the two."""
    tolerances: Floats
    """[atom]: half of an equality counts as amply met within this. It is 0 for other atoms."""
    scales: Floats
    """[atom, LANES]: a lane is steered by `scale * value - clearance` of each atom."""
    clearances: Floats
    radii: Floats
    """[LANES]: the first step, as a share of each input's range."""
    softness: Floats
    """[LANES]: scales the surrogate slope of steps."""


@by_reference
class AscentWorkspace(NamedTuple):
    """Each array is [input, variable or wire; LANES]."""

    batch: PointBatch
    position: Floats
    """Where each lane is. Discrete inputs move freely here, and are rounded when they are evaluated."""
    best: Floats
    """The best point of each lane, and in the last row its score."""
    momentum: Floats
    gradient_size: Floats
    mobility: Floats
    adjoints: Floats
    steering: Floats
    """The circuit's scores with scaled atoms."""
    deciding: Floats


@inline
def _nearest_option(options: SplitOptions, j: int, x: Lanes) -> Lanes:
    nearest = x if options.starts[j] == options.starts[j + 1] else splat(math.inf)
    for k in range(options.starts[j], options.starts[j + 1]):
        option = broadcast(options.low, k)
        nearest = where_above(abs(nearest - x), abs(option - x), option, nearest)
    return nearest


@inline
def _score(gates: Gates, objective: Objective, scores: Floats) -> Lanes:
    """Combines the atoms' scores into that of the points."""
    zero = splat(0.0)
    for atom in range(len(gates.strict)):
        if objective.tolerances[atom] > 0:
            value, least = load(scores, LANES * atom), -broadcast(objective.tolerances, atom)
            store(scores, LANES * atom, where_above(value, least, splat(math.inf), value))
    evaluate_circuit(gates, scores)
    condition = load(scores, LANES * gates.wires[len(gates.wires) - 2])
    goal = load(scores, LANES * gates.wires[len(gates.wires) - 1])
    if not objective.maximises_goal:
        return smaller(condition, goal)
    shortfall = larger(condition, splat(-_LARGEST_SHORTFALL)) - splat(_LEAST_SHORTFALL)
    if_missed, if_met = shortfall * splat(_SHORTFALL_SCALE), larger(goal, splat(LOWEST_FEASIBLE))
    return where_above(zero, condition, if_missed, if_met)


@inline
def _keep_best(work: AscentWorkspace, score: Lanes) -> None:
    inputs = len(work.position)
    best = load(work.best, LANES * inputs)
    for at in range(0, LANES * inputs, LANES):
        store(work.best, at, where_above(best, score, load(work.best, at), load(work.batch.values, at)))
    store(work.best, LANES * inputs, larger(score, best))


@inline
def _variation(constraints: Constraints, gradient: Floats) -> Lanes:
    """Returns how much a linear function with this gradient varies over the box."""
    variation = splat(_LEAST_VARIATION)
    for j in range(len(constraints.low)):
        width = splat(constraints.high[j] - constraints.low[j])
        variation = multiply_add(abs(load(gradient, LANES * j)), width, variation)
    return variation


@inline
def _write_tangent(
    constraints: Constraints, row: int, work: AscentWorkspace, value: Lanes, reach: Lanes
) -> None:
    """Writes the tangent of an atom as a row. It asks for no more gain than a move of `reach` can give."""
    scale = splat(1.0) / _variation(constraints, work.adjoints)
    offset = smaller(larger(value * scale, -reach), splat(2.0))
    for j in range(len(work.position)):
        weight = load(work.adjoints, LANES * j) * scale
        store(constraints.weights, LANES * (constraints.starts[row] + j), weight)
        offset = offset - weight * load(work.batch.values, LANES * j)
    store(constraints.offsets, LANES * row, offset)


@inline
def _follow_gradient(constraints: Constraints, work: AscentWorkspace, radius: Lanes, step: int) -> None:
    """Moves the points along the gradient in `adjoints`. Only its direction counts, so atoms weigh alike."""
    scale = splat(1.0) / _variation(constraints, work.adjoints)
    recent, lasting = splat(max(1 - _MOMENTUM, 1 / (step + 1))), splat(max(1 - _SIZE_MEMORY, 1 / (step + 1)))
    least = splat(_LEAST_SIZE / len(work.position))
    for j in range(len(work.position)):
        at, width = LANES * j, splat(constraints.high[j] - constraints.low[j])
        gradient = load(work.adjoints, at) * width * scale
        momentum, size = load(work.momentum, at), load(work.gradient_size, at)
        momentum, size = momentum + recent * (gradient - momentum), size + lasting * (abs(gradient) - size)
        rate = width / (size + least)
        store(work.momentum, at, momentum)
        store(work.gradient_size, at, size)
        store(work.mobility, at, rate * width)
        store(work.position, at, multiply_add(radius * rate, momentum, load(work.position, at)))


@routine
def _take_step(
    net: Net,
    gates: Gates,
    objective: Objective,
    constraints: Constraints,
    work: AscentWorkspace,
    step: int,
    steps: int,
) -> None:
    """Moves each point along its gradient and projects it. The steps shrink as `step` nears `steps`."""
    left = 1 - step / steps
    radius, softness = load(objective.radii, 0) * splat(left * left * left), load(objective.softness, 0)
    for at in range(0, LANES * len(gates.strict), LANES):
        value = load(work.batch.values, LANES * net.first_atom + at) * load(objective.scales, at)
        store(work.steering, at, larger(value - load(objective.clearances, at), splat(-math.inf)))
    evaluate_circuit(gates, work.steering)
    mark_deciding(gates, work.steering, work.deciding)
    chosen, rows = work.adjoints[net.first_atom :], len(constraints.offsets)
    for row in range(constraints.cut_count, rows + 1):
        value = take_lowest(gates, row == rows, work.steering, work.deciding, chosen)
        for at in range(0, LANES * len(gates.strict), LANES):
            store(chosen, at, load(chosen, at) * load(objective.scales, at))
        differentiate(net, work.batch, softness, work.adjoints)
        if row < rows:
            _write_tangent(constraints, row, work, value, splat(left / 4))
    _follow_gradient(constraints, work, radius, step)
    project(constraints, work.mobility, work.position)


@kernel
def ascend(
    net: Net,
    gates: Gates,
    options: SplitOptions,
    objective: Objective,
    constraints: Constraints,
    work: AscentWorkspace,
    points: Floats,
    steps: int,
    enough: float,
) -> None:
    """Replaces each row of `points`, [points, inputs + 1], by the best point on its way and its score.

    With no steps, it moves the points into the box and scores them. A point outside a cut scores minus
    infinity. An ascent ends soon after one of its scores has exceeded `enough`.
    """
    for first in range(0, len(points), LANES):
        count, last_step = min(LANES, len(points) - first), steps
        for lane in range(LANES):
            for j in range(net.inputs):
                work.position[j, lane] = points[first + min(lane, count - 1), j]
        store(work.best, LANES * net.inputs, splat(-math.inf))
        for step in range(steps + 1):
            for j in range(net.inputs):
                x = clipped(constraints, work.position, j)
                store(work.position, LANES * j, x)
                store(work.batch.values, LANES * j, _nearest_option(options, j, x))
            evaluate_network(net, gates, work.batch)
            score = _score(gates, objective, work.batch.scores)
            cut = lowest_cut(constraints, work.batch.values)
            score = where_above(cut, splat(-_CUT_TOLERANCE), score, splat(-math.inf))
            _keep_best(work, score)
            if largest(score) > enough:
                last_step = min(last_step, step + _STEPS_AFTER_SUCCESS)
            if step == last_step:
                break
            _take_step(net, gates, objective, constraints, work, step, steps)
        for lane in range(count):
            for j in range(net.inputs + 1):
                points[first + lane, j] = work.best[j, lane]

"""Scores eight points at a time in plain floating point. A `WitnessChecker` confirms whatever is found."""

import math
from typing import NamedTuple

import numpy as np

from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.references import by_reference
from verifier.jit.simd import LANES, aligned_zeros, larger, load, smaller, splat, store, where_above
from verifier.prover.bounds.back_substitution import CEIL, FACTOR, IDENTITY, PRODUCT, RELU, STEP
from verifier.prover.bounds.layer_products import forward_layer
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.smooth import value_and_slope
from verifier.prover.bounds.workspace import SplitOptions
from verifier.runtime.arrays import Floats, Indices

DEPTH, BOXES, QUEUED = range(3)
_STRICT_TIE = 1e-300
"""Taken off a strict atom's value, so that zero counts as false."""


@by_reference
class PointBatch(NamedTuple):
    """Eight points, with all that is computed from them."""

    values: Floats
    """[variable, LANES]: the points, and then what the network computes from them."""
    saved: Floats
    """[variable, LANES]: for gradients, a smooth neuron's slope and any other neuron's pre-activation."""
    scores: Floats
    """[wire, LANES]"""


@by_reference
class Tally(NamedTuple):
    """What branch and bound keeps from one call to the next, apart from its stack."""

    counters: Indices
    """`DEPTH` of the subproblem to be worked on next, `BOXES` bounded, points `QUEUED`."""
    queue: PointBatch
    incumbent: Floats
    """[inputs + 1]: the point with the best score so far, and that score."""


def new_point_batch(net: Net, gates: Gates) -> PointBatch:
    values, saved = aligned_zeros(2, len(net.bias), LANES)
    return PointBatch(values, saved, scores=aligned_zeros(len(gates.strict) + len(gates.is_and), LANES))


@routine
def evaluate_network(net: Net, gates: Gates, batch: PointBatch) -> None:
    """Computes every neuron's value from the inputs in `batch.values`, and scores the atoms."""
    values, zero = batch.values, splat(0.0)
    for layer in range(1, net.atom_layer + 1):
        forward_layer(net, layer, values)
        for i in range(net.starts[layer], net.starts[layer + 1]):
            kind, preactivation = net.kind[i], load(values, LANES * i)
            store(batch.saved, LANES * i, preactivation)
            if kind == RELU:
                store(values, LANES * i, larger(preactivation, zero))
            elif kind == STEP:
                store(values, LANES * i, where_above(preactivation, zero, splat(1.0), zero))
            elif kind == PRODUCT:
                store(values, LANES * i, preactivation * load(values, LANES * net.partner[i]))
            elif kind == CEIL:
                for lane in range(LANES):
                    values[i, lane] = np.ceil(values[i, lane])
            elif kind not in (IDENTITY, FACTOR):
                for lane in range(LANES):
                    values[i, lane], batch.saved[i, lane] = value_and_slope(kind, values[i, lane])
    for atom in range(len(gates.strict)):
        tie = splat(_STRICT_TIE if gates.strict[atom] else 0.0)
        value = larger(load(values, LANES * (net.first_atom + atom)) - tie, splat(-math.inf))  # Never NaN.
        store(batch.scores, LANES * atom, value)


@routine
def evaluate_circuit(gates: Gates, scores: Floats) -> None:
    """Scores the gates from the atoms, with the minimum for And and the maximum for Or."""
    for gate in range(len(gates.is_and)):
        score = splat(math.inf if gates.is_and[gate] else -math.inf)
        for wire in gates.wires[gates.starts[gate] : gates.starts[gate + 1]]:
            other = load(scores, LANES * wire)
            score = smaller(other, score) if gates.is_and[gate] else larger(other, score)
        store(scores, LANES * (len(gates.strict) + gate), score)


@inline
def _score_batch(net: Net, gates: Gates, batch: PointBatch) -> None:
    evaluate_network(net, gates, batch)
    evaluate_circuit(gates, batch.scores)


@kernel
def score_points(net: Net, gates: Gates, batch: PointBatch, points: Floats, scores: Floats) -> None:
    """Fills `scores`, [2, points], with the condition's value and the goal's."""
    for first in range(0, len(points), LANES):
        count = min(LANES, len(points) - first)
        for lane in range(LANES):
            for j in range(net.inputs):
                batch.values[j, lane] = points[first + min(lane, count - 1), j]
        _score_batch(net, gates, batch)
        for lane in range(count):
            for part in range(2):
                scores[part, first + lane] = batch.scores[gates.wires[len(gates.wires) - 2 + part], lane]


@routine
def try_queue(net: Net, gates: Gates, tally: Tally) -> bool:
    """Empties the queue. Tells whether it held a new incumbent that seems to satisfy the circuit."""
    queue, found = tally.queue, False
    _score_batch(net, gates, queue)
    for lane in range(tally.counters[QUEUED]):
        score = queue.scores[len(queue.scores) - 1, lane]
        if score > tally.incumbent[net.inputs]:
            for j in range(net.inputs):
                tally.incumbent[j] = queue.values[j, lane]
            tally.incumbent[net.inputs], found = score, score >= 0
    tally.counters[QUEUED] = 0
    return found


@inline
def queue_point(options: SplitOptions, tally: Tally, point: Floats) -> None:
    """Queues the point, with each discrete input at its nearest value."""
    for j in range(len(options.starts) - 1):
        nearest = point[j] if options.starts[j] == options.starts[j + 1] else math.inf
        for k in range(options.starts[j], options.starts[j + 1]):
            if abs(options.low[k] - point[j]) < abs(nearest - point[j]):
                nearest = options.low[k]
        tally.queue.values[j, tally.counters[QUEUED]] = nearest
    tally.counters[QUEUED] += 1

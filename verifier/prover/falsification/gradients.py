"""Differentiates the atoms that decide a circuit's score, at eight points at a time, in reverse mode.

Flat pieces get a surrogate slope, as in the straight-through estimator (Bengio et al. 2013). So a search
finds its way out of a saturated clip, and across steps, argmaxes and ceilings.
"""

import math

from verifier.core.network.activations import Activation
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import (
    LANES,
    Lanes,
    larger,
    load,
    mask_above,
    smaller,
    splat,
    store,
    total,
    where_above,
)
from verifier.prover.bounds.back_substitution import CEIL, FACTOR, IDENTITY, PRODUCT, RELU, STEP
from verifier.prover.bounds.layer_products import backward_layer
from verifier.prover.bounds.net import Net
from verifier.prover.falsification.points import PointBatch
from verifier.runtime.arrays import Floats

HARD_TANH = int(Activation.HARD_TANH)

# Tuning: no verdict's soundness depends on these.
LEAK = 2.0**-20
"""The size of surrogate slopes that only count where the true gradient is zero."""
_LEAST_WIDTH = 1e-100
"""Of the smooth stand-in for a step."""
_LARGEST_ADJOINT = 1e150
"""A larger one, whose square may overflow, counts as zero."""


@routine
def mark_deciding(gates: Gates, scores: Floats, deciding: Floats) -> None:
    """Sets `deciding`, [wire, LANES], to 1 on each part of a deciding And, and on an Or's best part."""
    atoms, zero = len(gates.strict), splat(0.0)
    for wire in range(len(deciding)):
        store(deciding, LANES * wire, splat(1.0 if wire == len(deciding) - 1 else 0.0))
    for gate in range(len(gates.is_and) - 1, -1, -1):
        inherited, score = load(deciding, LANES * (atoms + gate)), load(scores, LANES * (atoms + gate))
        for wire in gates.wires[gates.starts[gate] : gates.starts[gate + 1]]:
            mark = where_above(score, load(scores, LANES * wire), zero, inherited)
            store(deciding, LANES * wire, larger(mark, load(deciding, LANES * wire)))


@routine
def take_lowest(gates: Gates, in_goal: bool, scores: Floats, deciding: Floats, chosen: Floats) -> Lanes:
    """Moves one mark in each lane from `deciding` to `chosen`, and returns that atom's score.

    It is the lowest deciding atom of the goal, or else of the condition. If none is left, that is infinite.
    """
    zero, lowest, unused = splat(0.0), splat(math.inf), splat(1.0)
    for atom in range(len(gates.strict)):
        if gates.in_goal[atom] == in_goal:
            score = where_above(load(deciding, LANES * atom), zero, load(scores, LANES * atom), lowest)
            lowest = smaller(score, lowest)
    for atom in range(len(gates.strict)):
        mark = load(deciding, LANES * atom) * unused if gates.in_goal[atom] == in_goal else zero
        mark = where_above(load(scores, LANES * atom), lowest, zero, mark)
        store(chosen, LANES * atom, mark)
        store(deciding, LANES * atom, load(deciding, LANES * atom) - mark)
        unused = unused - mark
    return lowest


@inline
def _slope(kind: int, saved: Lanes, softness: Lanes) -> Lanes:
    """Returns the slope of a neuron that is no product. Steps are as wide as the lanes are far from them."""
    zero, one = splat(0.0), splat(1.0)
    if kind in (IDENTITY, FACTOR, CEIL):
        return one
    if kind == RELU:
        # The leak keeps rising on the right, or it would cancel in a clip, which is a difference of ReLUs.
        return where_above(saved, zero, one, zero) + splat(LEAK) * (one + saved / (one + abs(saved)))
    if kind == STEP:
        width = splat(total(abs(saved)) / LANES + _LEAST_WIDTH)
        return softness * width / (splat(2.0) * (width + abs(saved)) * (width + abs(saved)))
    return larger(saved, splat(LEAK)) if kind == HARD_TANH else saved


@routine
def differentiate(net: Net, batch: PointBatch, softness: Lanes, adjoints: Floats) -> None:
    """Turns weights on the atoms in `adjoints`, [variable, LANES], into their sum's gradient on the inputs.

    `batch` has been evaluated. `softness` scales the surrogate slope of steps.
    """
    zero = splat(0.0)
    for i in range(net.first_atom):
        store(adjoints, LANES * i, zero)
    for layer in range(net.atom_layer, 0, -1):
        is_read = False
        for i in range(net.starts[layer], net.starts[layer + 1]):
            adjoint, saved = load(adjoints, LANES * i), load(batch.saved, LANES * i)
            if not mask_above(abs(adjoint), zero):
                continue
            is_read = True
            if net.kind[i] == PRODUCT:
                partner = LANES * net.partner[i]
                store(adjoints, partner, load(adjoints, partner) + adjoint * saved)
                store(adjoints, LANES * i, adjoint * load(batch.values, partner))
            else:
                store(adjoints, LANES * i, adjoint * _slope(net.kind[i], saved, softness))
        if is_read:
            backward_layer(net, layer, adjoints)
    for j in range(net.inputs):
        adjoint = load(adjoints, LANES * j)
        moderate = where_above(splat(_LARGEST_ADJOINT), abs(adjoint), adjoint, zero)  # Never NaN.
        store(adjoints, LANES * j, moderate)

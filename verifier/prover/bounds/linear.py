"""Bounds neurons and atoms by back-substitution, layer by layer, and relaxes each neuron on its bounds."""

import math

from verifier.core.certificate import codes
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, larger, load, splat, store, total
from verifier.prover.bounds.back_substitution import INPUT_LAYER, NO, RELU, STEP, substitute_to_inputs
from verifier.prover.bounds.cone import is_whole
from verifier.prover.bounds.cuts import maximise_batch, row_minimum
from verifier.prover.bounds.intervals import bound_preactivations, bound_values
from verifier.prover.bounds.logic import IRRELEVANT, POSSIBLE, REQUIRED, assign_roles
from verifier.prover.bounds.multivariate import prepare_tilts, tilt
from verifier.prover.bounds.net import NOT_LIVE, Net
from verifier.prover.bounds.relaxation import is_unstable, needs_rows, relax_neuron
from verifier.prover.bounds.simplex import maximise
from verifier.prover.bounds.univariate import bound_univariate, reads_only_pivot, scale_rows
from verifier.prover.bounds.workspace import (
    ABOVE,
    CLOSED,
    OPEN,
    OVERFLOW,
    Subproblem,
    Tableau,
    Workspace,
)
from verifier.prover.proof_log import steps
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_FAR_FROM_FALSE = 0.01
"""The weight, in the sensitivities, of an atom whose row stays well above zero on the whole box."""


@routine
def _bound_batch(
    net: Net, sub: Subproblem, work: Workspace, tableau: Tableau, layer: int, targets: Indices, sides: int
) -> None:
    """Bounds up to `LANES // sides` variables: atoms from above (1 side), or neurons from both sides."""
    low, high, back, batch, are_atoms = sub.low, sub.high, work.back, work.batch, sides == 1
    for k in range(len(targets)):
        store(back.lanes, LANES * targets[k], splat(0.0))
        for side in range(sides):
            back.lanes[targets[k], sides * k + side] = 1.0 if side == ABOVE else -1.0
    substitute_to_inputs(net, work, sub.error, layer, targets, keep_all=are_atoms, is_tuned=NO)
    cuts, use_simplex = sub.cuts[: sub.state.cut_count], sub.state.domain_cuts > 0
    maximise_batch(batch, cuts[: 0 if use_simplex else len(cuts)], low, high)
    is_tilted = layer > 1 and sub.state.tiltable_count > 0 and is_whole(back, 1)
    if is_tilted:
        tilt(work.multivariate, sub.state.tiltable_count, back.coefficients, batch)
    for lane in range(sides * len(targets)):
        i, side, most = targets[lane // sides], lane % sides, batch.bounds[lane]
        for j in range(net.inputs + 1):
            work.rows[i, side, j] = tableau.objective[j] = batch.rows[j, lane]
        if use_simplex:
            optimum = maximise(tableau, cuts, low, high)
            if not are_atoms and steps.is_on(work.log) and optimum > -math.inf:
                optimum = steps.rounded_maximum(tableau, cuts, low, high)
            most = min(most, optimum)
        if steps.is_on(work.log):
            # A certificate needs an atom's bound only if that refutes the atom.
            helps = most < (0.0 if are_atoms else high[i] if side == ABOVE else -low[i])
            if are_atoms:
                steps.record_atom(work.log, i - net.first_atom)
            steps.record_bound(work, sub, tableau, lane, most, helps, is_tilted)
        if side == ABOVE:
            high[i], work.sensitivity.error_parts[i] = min(high[i], most), batch.error_parts[lane]
        else:
            low[i] = max(low[i], -most)


@inline
def _unstable_neurons(net: Net, sub: Subproblem, work: Workspace, layer: int) -> tuple[Indices, Indices]:
    """Lists those to bound by back-substitution, and those to bound from a pivot. Some need both."""
    back, frozen, count, univariate = work.back, sub.state.frozen_layer, 0, 0
    for i in range(net.starts[layer], net.starts[layer + 1]):
        back.targets[count], back.univariate[univariate], back.last_cone[i] = i, i, NOT_LIVE
        if needs_rows(net, sub, i) and layer != frozen:
            pivot = net.pivot[i]
            univariate += pivot >= 0
            # Soundness: the pivot's rows must be those of this subproblem.
            if pivot >= 0 and reads_only_pivot(net, i) and net.layer_of[pivot] != frozen:
                scale_rows(net, sub.error, work.rows, i)
            else:
                count += 1
    return back.targets[:count], back.univariate[:univariate]


@inline
def _relax_layer(net: Net, sub: Subproblem, work: Workspace, layer: int) -> None:
    """Relaxes a layer's neurons, and lists the live ones."""
    low, high, back, live = sub.low, sub.high, work.back, work.back.live_starts[layer]
    for i in range(net.starts[layer], net.starts[layer + 1]):
        if high[i] <= 0 and net.kind[i] in (RELU, STEP) and sub.phase[i] == 0:
            continue  # A split neuron stays live, for its multiplier.
        relax_neuron(net, low, high, i, back.relaxations[i], steps.is_on(work.log))
        sub.state.unstable_count += is_unstable(net.kind[i], low[i], high[i])
        back.live[live], back.last_cone[i] = i, 0
        live += 1
    back.live_starts[layer + 1] = live


@inline
def _bound_layer(
    net: Net, sub: Subproblem, work: Workspace, tableau: Tableau, layer: int, with_intervals: bool
) -> int:
    targets, univariate = _unstable_neurons(net, sub, work, layer)
    steps.record_neurons(work.log, codes.NEURONS, net.inputs, targets)
    for first in range(0, len(targets), LANES // 2):
        _bound_batch(net, sub, work, tableau, layer, targets[first : first + LANES // 2], 2)
    for i in univariate:
        bound_univariate(net, sub, i)
    sub.state.bounded_until, result = net.starts[layer + 1], OPEN
    for i in range(net.starts[layer], net.starts[layer + 1]):
        if sub.low[i] > sub.high[i]:
            result = CLOSED
    if result == OPEN and with_intervals and not bound_values(net, work.intervals, sub, layer):
        result = OVERFLOW
    if result == OPEN:
        _relax_layer(net, sub, work, layer)
    steps.record_slopes(net, work, targets, sub.high, result != OPEN)
    steps.record_neurons(work.log, codes.UNIVARIATE, net.inputs, univariate)
    steps.record_slopes(net, work, univariate, sub.high, result != OPEN)
    return result


@routine
def bound_neurons(net: Net, sub: Subproblem, work: Workspace, tableau: Tableau, with_intervals: bool) -> int:
    """Bounds the unstable neurons outside the frozen layer, and relaxes all. Returns `OPEN` if that is done.

    `with_intervals`, each layer begins with interval arithmetic on the final bounds of those before it.
    """
    back, state = work.back, sub.state
    back.live_starts[1], state.bounded_until, state.unstable_count = net.inputs, net.inputs, 0
    for j in range(net.inputs):
        back.live[j] = j
    if with_intervals and not bound_values(net, work.intervals, sub, INPUT_LAYER):
        return OVERFLOW
    for layer in range(1, net.atom_layer + 1):
        if with_intervals:
            if not bound_preactivations(net, work.intervals, sub, layer):
                return OVERFLOW
            steps.record_layer_intervals(work.log, net, layer)
        if layer == net.atom_layer:
            break
        result = _bound_layer(net, sub, work, tableau, layer, with_intervals)
        if result != OPEN:
            return result
        if layer == 1:
            prepare_tilts(net, sub, back, work.multivariate)
            steps.record_radii(work.log, state, work.multivariate.radii)
    return OPEN


@inline
def _distances_from_false(roles: Indices, high: Floats) -> tuple[float, float]:
    """Returns how far bounds must fall to close the subproblem, and to refute all atoms not required.

    One required atom suffices, but it may take all of the others.
    """
    required, possible = math.inf, 0.0
    for atom in range(len(roles)):
        if roles[atom] == REQUIRED:
            required = min(required, high[atom])
        elif roles[atom] == POSSIBLE:
            possible += max(high[atom], 0.0)
    return min(required, possible) if possible > 0 else required, possible


@routine
def bound_atoms(net: Net, gates: Gates, sub: Subproblem, work: Workspace, tableau: Tableau) -> int:
    """Bounds the atoms that still matter, and sums up the sensitivities. Returns how many atoms that is."""
    back, sensitivity, high, count = work.back, work.sensitivity, sub.high, 0
    assign_roles(gates, sub.refuted, work.roles)
    univariate = 0
    for atom in range(len(gates.strict)):
        i = back.targets[count] = back.univariate[univariate] = net.first_atom + atom
        if work.roles[atom] != IRRELEVANT:
            if net.pivot[i] >= 0:
                bound_univariate(net, sub, i)
                sub.refuted[atom], univariate = high[i] < 0, univariate + 1
            count += not sub.refuted[atom]
    steps.record_neurons(work.log, codes.UNIVARIATE, net.inputs, back.univariate[:univariate])
    live, weights = back.live[: back.live_starts[net.atom_layer]], sensitivity.lane_weights
    for i in live:
        sensitivity.total[i] = sensitivity.upper[i] = 0.0
    nearest = possible = 1.0
    for first in range(0, count, LANES):
        targets = back.targets[first : min(first + LANES, count)]
        _bound_batch(net, sub, work, tableau, net.atom_layer, targets, 1)
        store(weights, 0, splat(0.0))
        if first == 0 and net.is_steep:
            nearest, possible = _distances_from_false(work.roles[: len(gates.strict)], high[net.first_atom :])
        for lane in range(len(targets)):
            i = targets[lane]
            sub.refuted[i - net.first_atom], weights[lane] = high[i] < 0, high[i] >= 0
            if net.is_steep and high[i] > 0:  # Its atoms often differ in scale.
                distance = high[i] if work.roles[i - net.first_atom] == REQUIRED else possible
                weights[lane] = min(max(nearest / distance, _FAR_FROM_FALSE), 1.0)
            elif count > 1 and 2 * row_minimum(work.rows[i, ABOVE], sub.low, high) > high[i]:
                weights[lane] *= _FAR_FROM_FALSE
        for layer in range(net.atom_layer):
            for i in back.cone[back.live_starts[layer] : back.cone_ends[layer]]:
                factors = load(back.coefficients if layer else back.lanes, LANES * i) * load(weights, 0)
                sensitivity.total[i] += total(abs(factors))
                sensitivity.upper[i] += total(larger(factors, splat(0.0)))
    return count

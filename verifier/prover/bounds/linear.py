"""Bounds neurons and atoms by back-substitution, layer by layer, and relaxes each neuron on its bounds."""

import math

from verifier.core.certificate import codes
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, larger, load, splat, store, total
from verifier.prover.bounds.back_substitution import NO, RELU, STEP, substitute_to_inputs
from verifier.prover.bounds.cone import is_whole
from verifier.prover.bounds.cuts import maximise_batch, row_minimum
from verifier.prover.bounds.logic import IRRELEVANT, assign_roles
from verifier.prover.bounds.multivariate import prepare_tilts, tilt
from verifier.prover.bounds.net import NOT_LIVE, Net
from verifier.prover.bounds.relaxation import is_unstable, relax_neuron
from verifier.prover.bounds.simplex import maximise
from verifier.prover.bounds.univariate import bound_univariate, reads_only_pivot, scale_rows
from verifier.prover.bounds.workspace import ABOVE, Subproblem, Tableau, Workspace
from verifier.prover.proof_log import steps
from verifier.runtime.arrays import Indices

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
        if is_unstable(net.kind[i], sub.low[i], sub.high[i]) and layer != frozen:
            pivot = net.pivot[i]
            univariate += pivot >= 0
            # Soundness: the pivot's rows must be those of this subproblem.
            if pivot >= 0 and reads_only_pivot(net, i) and net.layer_of[pivot] != frozen:
                scale_rows(net, sub.error, work.rows, i)
            else:
                count += 1
    return back.targets[:count], back.univariate[:univariate]


@routine
def bound_neurons(net: Net, sub: Subproblem, work: Workspace, tableau: Tableau) -> bool:
    """Bounds the unstable neurons outside the frozen layer, and relaxes all. False if no point is left."""
    low, high, back, unstable_count = sub.low, sub.high, work.back, 0
    live = back.live_starts[1] = net.inputs
    for j in range(live):
        back.live[j] = j
    for layer in range(1, net.atom_layer):
        targets, univariate = _unstable_neurons(net, sub, work, layer)
        steps.record_neurons(work.log, codes.NEURONS, net.inputs, targets)
        for first in range(0, len(targets), LANES // 2):
            _bound_batch(net, sub, work, tableau, layer, targets[first : first + LANES // 2], 2)
        for i in univariate:
            bound_univariate(net, sub, i)
        is_empty = False
        for i in range(net.starts[layer], net.starts[layer + 1]):
            if low[i] > high[i]:
                is_empty = True
                break
            if high[i] <= 0 and net.kind[i] in (RELU, STEP) and sub.phase[i] == 0:
                continue  # A split neuron stays live, for its multiplier.
            relax_neuron(net, low, high, i, back.relaxations[i], steps.is_on(work.log))
            unstable_count += is_unstable(net.kind[i], low[i], high[i])
            back.live[live], back.last_cone[i] = i, 0
            live += 1
        back.live_starts[layer + 1] = live
        steps.record_slopes(net, work, targets, high, is_empty)
        steps.record_neurons(work.log, codes.UNIVARIATE, net.inputs, univariate)
        steps.record_slopes(net, work, univariate, high, is_empty)
        if is_empty:
            return False
        if layer == 1:
            prepare_tilts(net, sub, back, work.multivariate)
            steps.record_radii(work.log, sub.state, work.multivariate.radii)
    sub.state.unstable_count = unstable_count
    return True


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
    for first in range(0, count, LANES):
        targets = back.targets[first : min(first + LANES, count)]
        _bound_batch(net, sub, work, tableau, net.atom_layer, targets, 1)
        store(weights, 0, splat(0.0))
        for lane in range(len(targets)):
            i = targets[lane]
            sub.refuted[i - net.first_atom], weights[lane] = high[i] < 0, high[i] >= 0
            if count > 1 and 2 * row_minimum(work.rows[i, ABOVE], sub.low, high) > high[i]:
                weights[lane] *= _FAR_FROM_FALSE
        for layer in range(net.atom_layer):
            for i in back.cone[back.live_starts[layer] : back.cone_ends[layer]]:
                factors = load(back.coefficients if layer else back.lanes, LANES * i) * load(weights, 0)
                sensitivity.total[i] += total(abs(factors))
                sensitivity.upper[i] += total(larger(factors, splat(0.0)))
    return count

"""Tightens one atom's bound by gradient descent on slopes and on split multipliers.

Any slope alpha from 0 to 1 gives a line below a ReLU (alpha-CROWN; Xu et al. 2021). For a product, alpha
mixes McCormick's planes. The sign of a split ReLU's or step's pre-activation is known, so any multiple beta
of it with that sign may be added (beta-CROWN; Wang et al. 2021). So every choice is sound. The descent is our
own: each lane has its own rate, and the best is kept.
"""

from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, broadcast, larger, load, multiply_add, smaller, splat, store, where_above
from verifier.prover.bounds.back_substitution import RELU, YES, substitute_to_inputs
from verifier.prover.bounds.cuts import maximise_batch
from verifier.prover.bounds.layer_products import forward_live
from verifier.prover.bounds.net import BackSubstitution, Net
from verifier.prover.bounds.product import mixed_planes
from verifier.prover.bounds.workspace import ABOVE, Relaxation, Subproblem, Workspace
from verifier.prover.proof_log import steps
from verifier.runtime.numerics import NOT_ZERO

_NO_BOUND = 1e300

# Tuning: no verdict's soundness depends on these.
_ROUNDS = 6
"""Few, because each child goes on from where its parent stopped."""
_ROUNDS_FOR_PRODUCTS = 3
"""Where there are no split multipliers."""
_MOMENTUM, _BETA_RATE, _RATE_DECAY = 0.7, 0.5, 0.85


@inline
def _has_free_slope(net: Net, sub: Subproblem, i: int) -> bool:
    return bool(net.partner[i] >= 0 or (net.kind[i] == RELU and sub.low[i] < 0 < sub.high[i]))


@routine
def load_alpha_beta(net: Net, sub: Subproblem, back: BackSubstitution, top: int, share: float) -> None:
    """Gives all lanes the subproblem's slopes and this share of its multipliers, in layers before `top`."""
    for i in back.live[net.inputs : back.live_starts[top]]:
        stored, default = sub.alpha_beta[i], 0.5 if net.partner[i] >= 0 else back.relaxations[i].lower_slope
        is_free = _has_free_slope(net, sub, i) and stored >= 0
        store(back.alphas, LANES * i, splat(min(stored, 1.0) if is_free else default))
        store(back.betas, LANES * i, splat(share * sub.phase[i] * max(stored, 0.0)))


@routine
def _descend(net: Net, sub: Subproblem, work: Workspace, rate: float, mean_coefficient: float) -> None:
    """Follows each lane's worst point through the relaxed network, which gives the bound's gradient."""
    back, optimiser, zero = work.back, work.optimiser, splat(0.0)
    lanes, starts, rates = back.lanes, back.live_starts, load(optimiser.learning_rates, 0) * splat(rate)
    rounder = splat(steps.SLOPE_ROUNDER if steps.is_on(work.log) else 0.0)
    for j in range(net.inputs):
        slope = load(work.batch.with_cuts, LANES * j)
        store(lanes, LANES * j, where_above(slope, zero, broadcast(sub.high, j), broadcast(sub.low, j)))
    for layer in range(1, net.atom_layer):
        forward_live(net, layer, back)
        for i in back.live[starts[layer] : starts[layer + 1]]:
            lines: Relaxation = back.relaxations[i]
            at, phase = LANES * i, sub.phase[i]
            preactivation, factor, alpha = load(lanes, at), load(back.coefficients, at), load(back.alphas, at)
            if net.partner[i] >= 0:
                partner = load(lanes, LANES * net.partner[i])
                slope, along, intercept = mixed_planes(lines, factor, alpha)
                store(lanes, at, multiply_add(preactivation, slope, multiply_add(partner, along, intercept)))
                # The gradient of the plane in alpha, with u and v as in `product`.
                u = (preactivation - splat(lines.partner_slope)) * splat(lines.partner_radius)
                v = (partner - splat(lines.upper_slope)) * splat(lines.radius)
                descent = where_above(factor, zero, v - u, v + u)
            else:
                above = multiply_add(preactivation, splat(lines.upper_slope), splat(lines.upper_intercept))
                below = multiply_add(preactivation, alpha, splat(lines.lower_intercept))
                store(lanes, at, where_above(factor, zero, above, below))
                descent = preactivation
            if phase == 0 and not _has_free_slope(net, sub, i):
                continue
            gradient = load(optimiser.gradients, at) * splat(_MOMENTUM) + descent
            size = load(optimiser.sizes, at) * splat(_MOMENTUM) + abs(descent) + splat(NOT_ZERO)
            store(optimiser.gradients, at, gradient)
            store(optimiser.sizes, at, size)
            move = rates * gradient / size
            if phase == 0:
                store(back.alphas, at, smaller(larger(alpha + move, zero), splat(1.0)) + rounder - rounder)
            else:
                scale = abs(factor) + splat(mean_coefficient)
                beta = load(back.betas, at) - move * scale * splat(_BETA_RATE)
                store(back.betas, at, larger(beta, zero) if phase > 0 else smaller(beta, zero))


@routine
def optimise_slopes(net: Net, sub: Subproblem, work: Workspace, atom: int, is_only_atom: bool) -> None:
    """Improves the bound and the row of the atom with this variable, from the parent's best parameters."""
    back, batch, top, cuts = work.back, work.batch, net.atom_layer, sub.cuts[: sub.state.cut_count]
    neurons, target = back.live[net.inputs : back.live_starts[top]], net.every[atom : atom + 1]
    load_alpha_beta(net, sub, back, top, 1.0)
    for i in neurons:
        store(work.optimiser.gradients, LANES * i, splat(0.0))
        store(work.optimiser.sizes, LANES * i, splat(0.0))
    best, rate, mean_coefficient = _NO_BOUND, 1.0, 0.0
    rounds = _ROUNDS if sub.state.neuron_splits else _ROUNDS_FOR_PRODUCTS
    for round_number in range(rounds + 1):
        store(back.lanes, LANES * atom, splat(1.0))
        substitute_to_inputs(net, work, sub.error, top, target, keep_all=YES, is_tuned=YES)
        maximise_batch(batch, cuts, sub.low, sub.high)
        winner = -1
        for lane in range(LANES):
            if batch.bounds[lane] < best:
                winner, best = lane, batch.bounds[lane]
        if winner >= 0:
            for j in range(net.inputs + 1):
                work.rows[atom, ABOVE, j] = batch.rows[j, winner]
            for k in range(len(cuts)):
                work.optimiser.cancelled[k] = batch.cancelled[k, winner]
            for i in neurons:
                sub.alpha_beta[i] = abs(back.betas[i, winner]) if sub.phase[i] else back.alphas[i, winner]
                if is_only_atom:  # With several atoms, all keep their weight in the next split.
                    factor = back.coefficients[i, winner]
                    work.sensitivity.total[i], work.sensitivity.upper[i] = abs(factor), max(factor, 0.0)
        if round_number == 0:
            for i in neurons:
                mean_coefficient += abs(back.coefficients[i, 0]) / len(neurons)
        if best < 0 or round_number == rounds:
            break
        _descend(net, sub, work, rate, mean_coefficient)
        rate *= _RATE_DECAY
    if best < _NO_BOUND:
        steps.record_optimised_atom(net, sub, work, atom, best < 0)
    sub.high[atom] = min(sub.high[atom], best)

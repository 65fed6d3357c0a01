"""Refutes an atom by enumerating the phases of one layer's unstable ReLUs, a small group at a time.

A ReLU is the larger of 0 and its pre-activation. So if the atom rises with it, both phases can be bounded as
they stand, with no upper line and no constraint. All phases of n neurons would make 2**n cases. But a sum is
at most the sum of its parts' maxima. So each group takes a share of all the atom's other terms, and only its
own worst case counts. That is far tighter than upper lines, because a group's pre-activations partly cancel.

This construction is our own. k-ReLU (Singh et al. 2019) also relaxes neurons jointly, but by convex hulls.
"""

import math
from typing import cast

import numpy as np

from verifier.core.certificate.codes import GROUP_PARTS
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, largest, load, splat, store
from verifier.prover.bounds.back_substitution import FIRST_LAYER, NO, RELU, YES, finish_rows, substitute
from verifier.prover.bounds.cone import begin_cone, reach_layers
from verifier.prover.bounds.cuts import maximise_batch
from verifier.prover.bounds.multivariate import prepare_tilts, tilt
from verifier.prover.bounds.net import BackSubstitution, Net
from verifier.prover.bounds.slope_optimisation import load_alpha_beta
from verifier.prover.bounds.workspace import LARGEST_VALUE, Subproblem, Workspace
from verifier.prover.proof_log import steps
from verifier.runtime.arrays import Floats, Indices

_ALL_PARTS = cast(int, np.int64(GROUP_PARTS))
_REMOVED = 1 - 2.0**-29
"""Soundness: only so much of an intercept is taken out again. The rest covers the rounding that it caused."""

# Tuning: no verdict's soundness depends on these.
SMALL_GROUP, LARGE_GROUP = 3, 5
"""The cases of a small group fill the lanes once. Large groups are tried when small ones only just fail."""
MOST_CUTS = 32
"""With more, the cases do without cuts."""
_NEAR_MISS, _TRIAL_EXCESS = 0.05, 0.3
"""Both are shares of the layer's slack."""


@inline
def _slack(net: Net, back: BackSubstitution, i: int, factors: Floats) -> float:
    """Returns what a ReLU's upper line adds to a bound in which the values have these coefficients."""
    is_used = net.kind[i] == RELU and factors[i] > 0
    return float(factors[i] * back.relaxations[i].upper_intercept) if is_used else 0.0


@routine
def loosest_layer(net: Net, back: BackSubstitution, factors: Floats) -> tuple[int, float, int]:
    """Returns the layer with the most slack, that slack, and the number of ReLUs that add to it."""
    best, most, relus = 0, 0.0, 0
    for layer in range(1, net.atom_layer):
        total, count = 0.0, 0
        for i in back.live[back.live_starts[layer] : back.live_starts[layer + 1]]:
            slack = _slack(net, back, i, factors)
            total, count = total + slack, count + (slack > 0)
        if total > most:
            best, most, relus = layer, total, count
    return best, most, relus


@routine
def _worst_case(net: Net, sub: Subproblem, work: Workspace, layer: int, group: Indices, parts: int) -> float:
    """Bounds `parts / WHOLE` of the partial bound, with the group's phases in place of its upper lines."""
    back, batch, partial, state = work.back, work.batch, work.partial_bound, sub.state
    cuts = sub.cuts[: state.cut_count if state.cut_count <= MOST_CUTS else 0]
    share, worst, cases = parts / GROUP_PARTS, -math.inf, 1 << len(group)
    is_tuned, is_tilted = state.is_tuned, layer > 1 and state.tiltable_count > 0
    if is_tuned:
        load_alpha_beta(net, sub, back, layer, share)
    steps.record_group(work.log, group, net.starts[layer], parts)
    for first_case in range(0, cases, LANES):
        for i in back.live[: back.live_starts[layer]]:
            store(back.lanes, LANES * i, splat(share * partial[i]))
        constant = share * partial[len(partial) - 1]
        for bit in range(len(group)):
            i = group[bit]
            constant -= _slack(net, back, i, partial) * _REMOVED
            for lane in range(LANES):
                is_active = (first_case + lane) >> bit & 1
                back.lanes[i, lane] = partial[i] * (is_active - back.relaxations[i].upper_slope)
        offset, error_part = substitute(net, back, sub.error, layer, group, FIRST_LAYER, NO, is_tuned)
        finish_rows(back.lanes, batch, offset + splat(constant), error_part)
        maximise_batch(batch, cuts, sub.low, sub.high)
        if is_tilted:
            tilt(work.multivariate, state.tiltable_count, back.coefficients, batch)
        worst = max(worst, largest(load(batch.bounds, 0)))
        steps.record_cases(work.log, sub, batch.cancelled[: len(cuts)], min(cases, LANES), is_tilted)
    # The row that stands in after an overflow holds for any one value, but not for any multiple of it.
    return worst if worst < LARGEST_VALUE else math.inf


@inline
def _substitute_through(net: Net, sub: Subproblem, work: Workspace, atom: int, layer: int) -> int:
    """Makes the partial bound. Lists and counts the ReLUs with slack in `targets`, the most first."""
    back, partial, top, is_tuned = work.back, work.partial_bound, net.atom_layer, sub.state.is_tuned
    if is_tuned:
        load_alpha_beta(net, sub, back, top, 1.0)
    begin_cone(back, top)
    reach_layers(back, FIRST_LAYER, top)  # The cases go on with this cone.
    store(back.lanes, LANES * atom, splat(1.0))
    offset, errors = substitute(net, back, sub.error, top, net.every[atom : atom + 1], layer, YES, is_tuned)
    partial[len(partial) - 1] = largest(offset + errors)
    for i in back.live[: back.live_starts[layer]]:
        partial[i] = back.lanes[i, 0]
    relus, count = back.targets, 0
    for i in back.live[back.live_starts[layer] : back.live_starts[layer + 1]]:
        partial[i] = back.coefficients[i, 0]
        slack = _slack(net, back, i, partial)
        if slack > 0:
            k, count = count, count + 1
            while k > 0 and _slack(net, back, relus[k - 1], partial) < slack:
                relus[k], k = relus[k - 1], k - 1
            relus[k] = i
    return count


@routine
def bound_by_groups(net: Net, sub: Subproblem, work: Workspace, atom: int, layer: int) -> float:
    """Returns a negative upper bound on the atom with this variable, or else infinity."""
    log, relus, slack = work.log, work.back.targets[: _substitute_through(net, sub, work, atom, layer)], 0.0
    for i in relus:
        slack += _slack(net, work.back, i, work.partial_bound)
    prepare_tilts(net, sub, work.back, work.multivariate)
    logged = steps.position(log)
    # The share that no group has taken keeps its upper lines, and so has that share of this bound.
    ungrouped = _worst_case(net, sub, work, layer, relus[:0], _ALL_PARTS)
    steps.rewind(log, logged)
    for size in (SMALL_GROUP, LARGE_GROUP):
        steps.record_radii(log, sub.state, work.multivariate.radii)
        steps.record_grouped_atom(net, sub, work, atom, layer)
        total, left, done = 0.0, GROUP_PARTS, 0.0
        for first in range(0, len(relus), size):
            group, group_slack = relus[first : first + size], 0.0
            for i in group:
                group_slack += _slack(net, work.back, i, work.partial_bound)
            parts = min(int(GROUP_PARTS * group_slack / slack) + 1, left) if slack < LARGEST_VALUE else left
            total += _worst_case(net, sub, work, layer, group, parts)
            left -= parts
            if total + ungrouped * left / GROUP_PARTS < 0:
                if steps.is_on(log) and left:  # A certificate's groups must take all the parts.
                    _worst_case(net, sub, work, layer, relus[:0], left)
                return total + ungrouped * left / GROUP_PARTS
            done = 1 - left / GROUP_PARTS
            if not (left and total < _TRIAL_EXCESS * slack * done * (1 - done)):
                break
        steps.rewind(log, logged)
        if len(relus) <= size or not total < _NEAR_MISS * slack * done:
            break
    return math.inf

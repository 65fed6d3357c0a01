"""Attributes the slack of the atoms' bounds to the pre-activations whose widths cause it.

A neuron's slack is the gap of its relaxation times its sensitivity, and it shrinks with the neuron's width.
Behind a product or a pole, most of a width may be due to earlier relaxations and not to the inputs. That
part of the slack is passed back to those relaxations, in proportion to what each adds.
"""

import numpy as np

from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, load, multiply_add, splat, store, total
from verifier.prover.bounds.back_substitution import CEIL, RELU
from verifier.prover.bounds.cuts import row_maximum
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.relaxation import is_unstable, needs_rows
from verifier.prover.bounds.workspace import ABOVE, BELOW, Relaxation, Slack, Subproblem, Workspace

_TINY = 1e-300

# Tuning: no verdict's soundness depends on these.
_CONSTRAINT_SHARE = 0.03
"""A split at a jump has this share of the atoms' bounds as its slack, while the neuron's rows cross it."""


@inline
def relaxation_gap(net: Net, sub: Subproblem, lines: Relaxation, i: int) -> float:
    """Returns the distance between a neuron's two lines: at a ReLU's kink, or else at the middle."""
    x = 0.0 if net.kind[i] == RELU else (sub.low[i] + sub.high[i]) / 2
    return (lines.upper_slope - lines.lower_slope) * x + lines.upper_intercept - lines.lower_intercept


@inline
def movement(sub: Subproblem, work: Workspace, i: int, j: int) -> float:
    """Returns how far input j moves an unstable neuron's pre-activation, by the mean of its two rows."""
    return float((abs(work.rows[i, ABOVE, j]) + abs(work.rows[i, BELOW, j])) * (sub.high[j] - sub.low[j]) / 2)


@inline
def total_movement(net: Net, sub: Subproblem, work: Workspace, i: int) -> float:
    spread = _TINY
    for j in range(net.inputs):
        spread += movement(sub, work, i, j)
    return spread


@inline
def _rows_cross_jump(net: Net, sub: Subproblem, work: Workspace, i: int) -> bool:
    """Tells whether the rows of a stable ceiling or step would leave its value open."""
    most, least = (
        row_maximum(work.rows[i, ABOVE], sub.low, sub.high),
        -row_maximum(work.rows[i, BELOW], sub.low, sub.high),
    )
    return bool(np.ceil(least) < np.ceil(most) if net.kind[i] == CEIL else least <= 0 < most)


@inline
def _gaps_read(net: Net, slack: Slack, layer: int, i: int) -> float:
    """Sums the gaps of the values that a neuron reads, times the sizes of its weights."""
    sums, row = splat(0.0), net.row_at[i]
    for j in range(
        net.starts[net.first_read[layer]], 0 if net.is_sparse[layer] else net.starts[layer], LANES
    ):
        sums = multiply_add(abs(load(net.weights, row + j)), load(slack.value_gaps, j), sums)
    result = total(sums)
    for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
        result += abs(net.weights[row + k]) * slack.value_gaps[net.columns[k]]
    return result


@inline
def _pass_back(net: Net, slack: Slack, layer: int, i: int, sensitivity: float) -> None:
    row = net.row_at[i]
    for j in range(
        net.starts[net.first_read[layer]], 0 if net.is_sparse[layer] else net.starts[layer], LANES
    ):
        sizes = abs(load(net.weights, row + j))
        store(slack.indirect, j, multiply_add(sizes, splat(sensitivity), load(slack.indirect, j)))
    for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
        slack.indirect[net.columns[k]] += abs(net.weights[row + k]) * sensitivity


@inline
def _measure_gaps(net: Net, sub: Subproblem, work: Workspace) -> None:
    slack, back = work.slack, work.back
    for i in range(net.first_atom):
        slack.value_gaps[i] = slack.indirect[i] = slack.of_width[i] = 0.0
    for i in back.live[net.inputs : back.live_starts[net.atom_layer]]:
        lines: Relaxation = back.relaxations[i]
        layer = net.layer_of[i]
        gap = slack.gaps_read[i] = _gaps_read(net, slack, layer, i) if layer > 1 else 0.0
        if gap > 0 and needs_rows(net, sub, i):
            above, below = work.rows[i, ABOVE], work.rows[i, BELOW]
            gap = above[net.inputs] + below[net.inputs]
            for j in range(net.inputs):
                gap += (above[j] + below[j]) * (sub.low[j] + sub.high[j]) / 2
        slack.preactivation_gaps[i] = gap = max(gap, 0.0)
        slack.value_gaps[i] = relaxation_gap(net, sub, lines, i) + abs(lines.upper_slope) * gap
        if net.partner[i] >= 0:
            slack.value_gaps[i] += abs(lines.partner_slope) * slack.value_gaps[net.partner[i]]


@routine
def attribute_slack(net: Net, sub: Subproblem, work: Workspace) -> None:
    """Fills `of_width`, `indirect` and `preactivation_gaps` of `work.slack`."""
    slack, back = work.slack, work.back
    _measure_gaps(net, sub, work)
    for place in range(back.live_starts[net.atom_layer] - 1, net.inputs - 1, -1):
        i = back.live[place]
        lines: Relaxation = back.relaxations[i]
        partner, gap = net.partner[i], slack.preactivation_gaps[i]
        passed = slack.indirect[i] * abs(lines.upper_slope) * gap
        if needs_rows(net, sub, i):
            own = (work.sensitivity.total[i] + slack.indirect[i]) * relaxation_gap(net, sub, lines, i)
            if not is_unstable(net.kind[i], sub.low[i], sub.high[i]):
                own = _CONSTRAINT_SHARE * sub.state.excess * _rows_cross_jump(net, sub, work, i)
            if partner >= 0:
                own /= 2
                slack.of_width[partner] += own
                slack.indirect[partner] += slack.indirect[i] * abs(lines.partner_slope)
            slack.of_width[i] += own
            passed += slack.of_width[i] * gap / (gap + total_movement(net, sub, work, i))
        if passed > 0:
            _pass_back(net, slack, net.layer_of[i], i, passed / slack.gaps_read[i])

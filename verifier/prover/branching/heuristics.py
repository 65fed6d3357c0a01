"""Chooses how to split a subproblem. Any choice is sound.

A ReLU's score is the intercept term of BaBSR (Bunel et al. 2020). The other scores, and the choice between
an input and a neuron, are our own.
"""

import math

import numpy as np

from verifier.core.network.activations import LEAST_ARGUMENT
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.back_substitution import CEIL, FACTOR, PRODUCT, RELU, STEP
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.relaxation import is_unstable, needs_rows
from verifier.prover.bounds.smooth import HARD_TANH
from verifier.prover.bounds.workspace import Relaxation, SplitOptions, Subproblem, Workspace
from verifier.prover.branching.slack import attribute_slack, movement, relaxation_gap, total_movement

# Tuning: no verdict's soundness depends on these.
_LINEAR_WEIGHT = 1e-3
"""How much an atom's own variation counts. It only matters once the relaxations are tight."""
_RELUS_PER_INPUT_TO_BEGIN, _RELUS_PER_INPUT_TO_GO_ON = 1.6, 3.0
"""Splitting a ReLU removes one relaxation, and halving an input tightens all. So ReLUs are split if those
that matter are few for the inputs that do. A mixture does worse than either, so changing back takes more."""
_RELU_WEIGHT_PER_INPUT, _LAST_RESORT = 2.0, 1e-9
"""Even then, a ReLU that has next to no part in the slack is passed over."""
_STEP_WEIGHT = 2.0
"""A jump does not shrink with the box, so a step function that matters has to be split."""
_SMOOTH_WEIGHT, _FACTOR_WEIGHT = 0.7, 1.5
"""Splitting such a neuron takes off much of its own slack, but leaves the box nearly as it is."""
_NARROWEST = 1 / 16
"""A neuron is not split once the inputs, or rounding, move it by so much more than its width."""
_LARGEST_JUMP = 2.0**51
"""Soundness: below this size, the float after a whole number is less than the next whole number."""


@routine
def split_point(options: SplitOptions, j: int, low: float, high: float) -> float:
    """Returns the middle of input j's range, or of a gap between discrete values; `low` if there is none."""
    middle = (low + high) / 2
    if options.starts[j] == options.starts[j + 1]:
        return middle if middle < high else low
    best = low
    for k in range(options.starts[j], options.starts[j + 1] - 1):
        gap = (options.high[k] + options.low[k + 1]) / 2
        if low < gap < high and (best == low or abs(gap - middle) < abs(best - middle)):
            best = gap
    return best


@routine
def neuron_split_point(kind: int, low: float, high: float) -> float:
    """Returns a kink or a jump, or else a point that makes the two relaxations about equally loose."""
    middle = (low + high) / 2
    if kind in (RELU, STEP):
        return 0.0
    if kind == CEIL:
        return float(min(max(np.floor(middle + 0.5), np.ceil(low)), np.ceil(high) - 1))
    if kind == HARD_TANH and low < math.copysign(1.0, middle) < high:
        return math.copysign(1.0, middle)
    if LEAST_ARGUMENT[kind] > -math.inf and low * high > 0:
        return math.copysign(math.sqrt(low * high), middle)
    return middle


@inline
def _best_input(options: SplitOptions, sub: Subproblem, work: Workspace, best: int, best_score: float) -> int:
    """Returns the input with the highest score that can be split, if that beats the best so far."""
    for j, score in enumerate(work.input_scores):
        if score > best_score and split_point(options, j, sub.low[j], sub.high[j]) > sub.low[j]:
            best, best_score = j, score
    return best


@routine
def input_against_overflow(net: Net, options: SplitOptions, sub: Subproblem, work: Workspace) -> int:
    """Returns the input that most moves the unstable neurons before an overflow, else the widest, or -1."""
    for j in range(net.inputs):
        work.input_scores[j] = 1e-300 * (sub.high[j] - sub.low[j])
    for i in range(net.inputs, sub.state.bounded_until):
        if is_unstable(net.kind[i], sub.low[i], sub.high[i]):
            spread = total_movement(net, sub, work, i)
            for j in range(net.inputs):
                work.input_scores[j] += movement(sub, work, i, j) / spread
    return _best_input(options, sub, work, -1, -1.0)


@inline
def _jumps(kind: int, low: float, high: float) -> float:
    """Counts an unstable neuron's jumps. Those that cannot be split at count as infinitely many."""
    if kind != CEIL:
        return 1.0 if kind == STEP else 0.0
    return float(np.ceil(high) - np.ceil(low)) if max(-low, high) < _LARGEST_JUMP else math.inf


@routine
def choose_split(net: Net, options: SplitOptions, sub: Subproblem, work: Workspace) -> tuple[int, float]:
    """Returns the variable to split, or -1, and how much of the atoms' bounds splitting could take off.

    An unstable neuron's slack is the gap of its relaxation times its sensitivity. That is shared out among
    the inputs that move its pre-activation. The best input competes with the best neuron of each sort: a
    ReLU; a step, or a ceiling with one jump left; and any other, which is split near its middle.
    """
    inputs, low, high, state = net.inputs, sub.low, sub.high, sub.state
    scores, sensitivity = work.input_scores, work.sensitivity.total
    frozen_from, frozen_to = net.starts[state.frozen_layer], net.starts[state.frozen_layer + 1]
    if net.is_steep:
        attribute_slack(net, sub, work)
    reducible = relu_weight = relu_sum = relu_squares = 0.0
    for j in range(inputs):
        relu_weight += _RELU_WEIGHT_PER_INPUT * (high[j] > low[j])
        scores[j] = _LINEAR_WEIGHT * sensitivity[j] * (high[j] - low[j]) + work.slack.of_width[j]
        reducible += sensitivity[j] * (high[j] - low[j])
    relu = step = curved = -1
    relu_score = step_score = curved_score = due_to_steps = 0.0
    for i in work.back.live[inputs : work.back.live_starts[net.atom_layer]]:
        kind, width = net.kind[i], high[i] - low[i]
        if not needs_rows(net, sub, i):
            continue
        is_open = is_unstable(kind, low[i], high[i])
        lines: Relaxation = work.back.relaxations[i]
        slack = sensitivity[i] * relaxation_gap(net, sub, lines, i)
        reducible += slack if is_open else work.slack.of_width[i]
        upper_sensitivity = work.sensitivity.upper[i] + work.slack.indirect[i] / 2
        intercept_term = upper_sensitivity * lines.upper_intercept if kind == RELU else 0.0
        relu_sum, relu_squares = relu_sum + intercept_term, relu_squares + intercept_term * intercept_term
        if frozen_from <= i < frozen_to:
            continue  # It has no rows in this subproblem.
        spread = total_movement(net, sub, work, i)
        if net.is_steep:
            slack, explained = work.slack.of_width[i], spread / (spread + work.slack.preactivation_gaps[i])
        else:
            # Behind an unstable step, the part of a range that the inputs do not explain is due to it.
            explained = 1.0 if step < 0 else min(2 * spread / (width + 1e-300), 1.0)
            due_to_steps += slack * (1 - explained)
        for j in range(inputs):
            scores[j] += slack * explained * (movement(sub, work, i, j) / spread)
        if not is_open:
            continue
        jumps = _jumps(kind, low[i], high[i])
        if kind == RELU:
            if explained * intercept_term > relu_score:
                relu, relu_score = i, explained * intercept_term
        elif jumps == 1:
            if step < 0 or slack * explained > step_score:
                step, step_score = i, slack * explained
        elif _NARROWEST * spread < width and sub.error[i] < _NARROWEST * width and jumps < math.inf:
            weight = _FACTOR_WEIGHT if kind in (FACTOR, PRODUCT) else _SMOOTH_WEIGHT
            if not net.is_steep and net.layer_of[i] == net.atom_layer - 1:
                # The width that the inputs do not explain is the slack of earlier layers, which stays.
                weight *= min(spread / width, 1.0)
            score = weight * slack * explained
            if score > curved_score and low[i] <= neuron_split_point(kind, low[i], high[i]) < high[i]:
                curved, curved_score = i, score
    if step >= 0 and reducible < state.excess:
        # A step function may matter only through the bounds of later neurons, where no coefficient shows it.
        return step, state.excess
    input_sum = input_squares = 0.0
    for j in range(inputs):
        input_sum, input_squares = input_sum + scores[j], input_squares + scores[j] * scores[j]
    # A sum squared, over the sum of the squares, counts the terms that matter.
    most = _RELUS_PER_INPUT_TO_GO_ON if state.relu_splits else _RELUS_PER_INPUT_TO_BEGIN
    are_many = relu_sum * relu_sum * input_squares > most * input_sum * input_sum * relu_squares
    best, best_score = relu, (_LAST_RESORT if are_many or not options.by_relus else relu_weight) * relu_score
    if step >= 0 and _STEP_WEIGHT * step_score + due_to_steps > best_score:
        best, best_score = step, _STEP_WEIGHT * step_score + due_to_steps
    if curved_score > best_score:
        best, best_score = curved, curved_score
    if net.is_steep and best == relu and _STEP_WEIGHT * step_score > relu_score:
        best = step  # A ReLU's weight counts against the inputs, and not against a jump.
    return _best_input(options, sub, work, best, best_score), reducible

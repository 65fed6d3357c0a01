"""Chooses how to split a subproblem. Any choice is sound.

A ReLU's score is the intercept term of BaBSR (Bunel et al. 2020). The inputs' scores, and the choice between
an input and a neuron, are our own.
"""

from verifier.jit.decorators import routine
from verifier.prover.bounds.back_substitution import RELU, STEP
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.relaxation import is_unstable
from verifier.prover.bounds.workspace import ABOVE, BELOW, Relaxation, SplitOptions, Subproblem, Workspace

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
def choose_split(net: Net, options: SplitOptions, sub: Subproblem, work: Workspace) -> tuple[int, float]:
    """Returns the variable to split, or -1, and how much of the atoms' bounds splitting could take off.

    An unstable neuron's slack is the gap of its relaxation times its sensitivity. That is shared out among
    the inputs that move its pre-activation.
    """
    inputs, low, high, state, rows = net.inputs, sub.low, sub.high, sub.state, work.rows
    scores, sensitivity = work.input_scores, work.sensitivity.total
    frozen_from, frozen_to = net.starts[state.frozen_layer], net.starts[state.frozen_layer + 1]
    reducible = relu_weight = relu_sum = relu_squares = 0.0
    for j in range(inputs):
        relu_weight += _RELU_WEIGHT_PER_INPUT * (high[j] > low[j])
        scores[j] = _LINEAR_WEIGHT * sensitivity[j] * (high[j] - low[j])
        reducible += sensitivity[j] * (high[j] - low[j])
    relu = step = -1
    relu_score = step_score = due_to_steps = 0.0
    for i in work.back.live[inputs : work.back.live_starts[net.atom_layer]]:
        if not is_unstable(net.kind[i], low[i], high[i]):
            continue
        lines: Relaxation = work.back.relaxations[i]
        x = 0.0 if net.kind[i] == RELU else (low[i] + high[i]) / 2
        gap = (lines.upper_slope - lines.lower_slope) * x + lines.upper_intercept - lines.lower_intercept
        slack = sensitivity[i] * gap
        reducible += slack
        intercept_term = work.sensitivity.upper[i] * lines.upper_intercept if net.kind[i] == RELU else 0.0
        relu_sum, relu_squares = relu_sum + intercept_term, relu_squares + intercept_term * intercept_term
        if frozen_from <= i < frozen_to:
            continue  # It has no rows in this subproblem.
        spread = 1e-300
        for j in range(inputs):
            spread += (abs(rows[i, ABOVE, j]) + abs(rows[i, BELOW, j])) * (high[j] - low[j])
        # Behind an unstable step function, the part of a range that the inputs do not explain is due to it.
        explained = 1.0 if step < 0 else min(spread / (high[i] - low[i] + 1e-300), 1.0)
        due_to_steps += slack * (1 - explained)
        for j in range(inputs):
            movement = (abs(rows[i, ABOVE, j]) + abs(rows[i, BELOW, j])) * (high[j] - low[j])
            scores[j] += slack * explained / spread * movement
        if net.kind[i] == STEP and (step < 0 or slack * explained > step_score):
            step, step_score = i, slack * explained
        elif explained * intercept_term > relu_score:
            relu, relu_score = i, explained * intercept_term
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
    for j in range(inputs):
        if scores[j] > best_score and split_point(options, j, low[j], high[j]) > low[j]:
            best, best_score = j, scores[j]
    return best, reducible

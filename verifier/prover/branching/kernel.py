"""Depth-first branch and bound on one subtree (Bunel et al. 2018 describe the scheme).

The two children of a split cover their parent. So once every leaf is closed, no point satisfies the circuit.
"""

import math

import numpy as np

from verifier.core.certificate import codes
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import LANES, load, store
from verifier.prover.bounds.back_substitution import CEIL, RELU, STEP
from verifier.prover.bounds.cuts import add_cut, copy_row, row_minimum
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.subproblem import bound_subproblem, prepare_children
from verifier.prover.bounds.workspace import (
    CLOSED,
    OPEN,
    STALE,
    SplitOptions,
    Stack,
    Subproblem,
    Tableau,
    Workspace,
)
from verifier.prover.branching.heuristics import (
    choose_split,
    input_against_overflow,
    neuron_split_point,
    split_point,
)
from verifier.prover.falsification.points import BOXES, DEPTH, QUEUED, Tally, queue_point, try_queue
from verifier.prover.proof_log import steps
from verifier.runtime.arrays import Floats, Indices

PAUSED, FINISHED, CANDIDATE, STUCK, TOO_LARGE, LOG_FULL = range(6)
"""Why `branch` returns: its boxes are used up; all is closed; the incumbent seems to satisfy the circuit;
no split can help the current subproblem, or keep its values below `LARGEST_VALUE`; the log needs room."""
_CUT_PADDING = 2.0**-36
"""Soundness: a share of a split point. It covers the roundings that a row is padded for, in that term."""

# Tuning: no verdict's soundness depends on these.
_NOTHING_TO_GAIN = 0.01
"""A subproblem is stuck when splitting could lower its bounds by only this share of their error part."""


@routine
def copy_subproblem(source: Stack, depth: int, target: Stack, place: int) -> None:
    for j in range(0, source.low.shape[1], LANES):
        store(target.low[place], j, load(source.low[depth], j))
        store(target.high[place], j, load(source.high[depth], j))
        store(target.error[place], j, load(source.error[depth], j))
        store(target.phase[place], j, load(source.phase[depth], j))
        store(target.alpha_beta[place], j, load(source.alpha_beta[depth], j))
    copy_row(source.refuted[depth], target.refuted[place])
    copy_row(source.cut_ids[depth], target.cut_ids[place])
    for k in range(source.state[depth].cut_count):
        copy_row(source.cuts[depth, k], target.cuts[place, k])
    target.state[place] = source.state[depth]


@kernel
def begin_child(kind: Indices, inputs: int, parents: Stack, depth: int, children: Stack, place: int) -> None:
    """Writes the next child of the subproblem at `depth` to `place` of the same or another stack."""
    copy_subproblem(parents, depth, children, place)
    parent, child = parents.state[depth], children.state[place]
    low, high = children.low[place], children.high[place]
    variable, is_upper = parent.split_variable, parent.upper_first != parent.children_begun
    if not is_upper:
        high[variable] = parent.split_at
    elif kind[variable] in (STEP, CEIL):
        # This branch excludes the jump. The neuron has one value from there to the next float.
        low[variable] = np.nextafter(parent.split_at, math.inf)
    else:
        low[variable] = parent.split_at
    if kind[variable] in (RELU, STEP):
        child.neuron_splits += 1
        children.phase[place, variable], children.alpha_beta[place, variable] = 1.0 if is_upper else -1.0, 0.0
    if variable >= inputs:
        row, cuts = parents.split_rows[depth, 0 if is_upper else 1], children.cuts[place]
        if row_minimum(row, low, high) < 0:
            add_cut(child, cuts, children.cut_ids[place], row, len(cuts))
    parent.children_begun, child.children_begun = parent.children_begun + 1, 0


@inline
def _split(
    net: Net,
    options: SplitOptions,
    sub: Subproblem,
    work: Workspace,
    variable: int,
    point: Floats,
    cuts: Floats,
) -> None:
    """Writes down the split and a neuron's cuts. The child more likely to satisfy the circuit comes first."""
    state, low, high = sub.state, sub.low[variable], sub.high[variable]
    prepare_children(state, variable < net.inputs)
    state.split_variable = variable
    state.relu_splits += net.kind[variable] == RELU
    if variable < net.inputs:
        state.split_at = split_point(options, variable, low, high)
        state.upper_first = point[variable] > state.split_at
    else:
        state.split_at = at = neuron_split_point(net.kind[variable], low, high)
        state.upper_first = high - at > at - low
        for side in range(2):
            copy_row(work.rows[variable, side], cuts[side])
            cuts[side, net.inputs] += (at if side else -at) + _CUT_PADDING * abs(at)
    steps.record_split(work.log, net, state, sub.cut_ids)


@kernel
def branch(
    net: Net,
    gates: Gates,
    options: SplitOptions,
    stack: Stack,
    work: Workspace,
    tableau: Tableau,
    tally: Tally,
    boxes: int,
) -> int:
    """Bounds at most this many subproblems, and returns why it stopped.

    The subproblem at `DEPTH` is either new (`children_begun` is 0) or has been split; the caller closes one
    by setting that to 2. After `STUCK` or `TOO_LARGE` it is the one that could not be decided.
    """
    counters = tally.counters
    last_box = counters[BOXES] + boxes
    while counters[BOXES] < last_box:
        depth = counters[DEPTH]
        while stack.state[depth].children_begun == 2:
            if depth == 0:
                return FINISHED
            depth = counters[DEPTH] = depth - 1
        if steps.is_full(work.log):
            return LOG_FULL
        state, is_split, is_too_large = stack.state[depth], stack.state[depth].children_begun == 1, False
        if not is_split:
            sub = Subproblem(
                low=stack.low[depth],
                high=stack.high[depth],
                error=stack.error[depth],
                phase=stack.phase[depth],
                alpha_beta=stack.alpha_beta[depth],
                refuted=stack.refuted[depth],
                cuts=stack.cuts[depth],
                cut_ids=stack.cut_ids[depth],
                state=state,
            )
            state.first_box = counters[BOXES]
            counters[BOXES] += 1
            result = bound_subproblem(net, gates, options, sub, work, tableau)
            if result == CLOSED:
                state.children_begun = 2
                steps.record(work.log, codes.CLOSE)
            else:
                is_deepest = depth + 1 == len(stack.low)
                if result == OPEN:
                    variable, reducible = choose_split(net, options, sub, work)
                    is_split = not (variable < 0 or reducible <= _NOTHING_TO_GAIN * state.error_part)
                    if is_deepest or (not is_split and state.error_age == 0):
                        # No point is tried now: a candidate would have the subproblem bounded twice, and
                        # which worker has one is down to timing.
                        return STUCK
                else:
                    variable = input_against_overflow(net, options, sub, work)
                    is_too_large = is_deepest or variable < 0
                    is_split = not is_too_large
                if result != OPEN or (net.is_steep and depth % 2):
                    # The best point may lie at a jump, where rounding decides. The middle seldom does.
                    for j in range(net.inputs):
                        tableau.point[j] = (sub.low[j] + sub.high[j]) / 2
                queue_point(options, tally, tableau.point)
                if is_split:
                    _split(net, options, sub, work, variable, tableau.point, stack.split_rows[depth])
                else:
                    state.error_age = STALE  # It is bounded again, with fresh error bounds.
        if is_split:
            begin_child(net.kind, net.inputs, stack, depth, stack, depth + 1)
            counters[DEPTH] += 1
        is_leaving = is_too_large or counters[BOXES] == last_box
        if (counters[QUEUED] == LANES or (is_leaving and counters[QUEUED])) and try_queue(net, gates, tally):
            return CANDIDATE
        if is_too_large:
            return TOO_LARGE
    return PAUSED

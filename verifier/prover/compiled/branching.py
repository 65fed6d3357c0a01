"""Depth-first branch and bound on one work unit.

All that a node records is true of every point, with every choice of the model's noise, that lies in its
branch and satisfies the circuit. A node is closed when those records contradict each other.
"""

import math
from typing import NamedTuple

from verifier.arrays import Floats, Indices
from verifier.kernels.jit import inline, kernel, routine
from verifier.kernels.simd import LANES, load, splat, store, total
from verifier.prover.compiled.bounding import bound_todo, bound_units
from verifier.prover.compiled.cuts import clip, row_minimum, snap
from verifier.prover.compiled.logic import IRRELEVANT, REQUIRED, assign_roles, narrow, score_wires
from verifier.prover.compiled.passes import STEP, run_forward, run_intervals
from verifier.prover.compiled.simplex import maximise
from verifier.prover.compiled.splitting import choose_split, split_point
from verifier.prover.compiled.state import (
    CHILDREN_BEGUN,
    CUT_COUNT,
    DOMAIN_CUTS,
    ENTERED,
    SLOP_AGE,
    SPLIT_ON,
    UPPER_FIRST,
    Net,
    Options,
    Scratch,
    Stack,
    Tableau,
)
from verifier.query.circuit import Gates

PAUSED, FINISHED, CANDIDATE, STUCK, TOO_LARGE, _CLOSED, _SPLIT = range(7)
DEPTH, BOXES, QUEUED = range(3)

STALE = 1 << 30
"""A `SLOP_AGE` that asks for an interval pass."""
_NOISE_MATTERS = 0.02
"""Slop is worked out again once it makes up this share of a bound."""
_NOTHING_TO_GAIN = 0.01
"""A node is stuck when splitting could take no more than this share of the noise off its bounds."""
_SMALLEST_POSITIVE = 5e-324


class Tally(NamedTuple):
    counters: Indices
    """`DEPTH` of the node to be worked on next, `BOXES` bounded, points `QUEUED`."""
    queue: Floats
    """[inputs, LANES]: promising points that wait to be evaluated together."""
    champion: Floats
    """The point with the best score so far, and that score."""
    fault: Floats
    """Per variable: its weight in the atoms' bounds."""


@routine
def _score_lanes(net: Net, gates: Gates, work: Scratch) -> None:
    run_forward(net, work.lanes)
    first_atom = net.starts[len(net.starts) - 2]
    for atom in range(len(gates.strict)):
        tie = splat(1e-300 if gates.strict[atom] else 0.0)
        store(work.wire_scores, LANES * atom, load(work.lanes, LANES * (first_atom + atom)) - tie)
    score_wires(gates, work.wire_scores)


@kernel
def score_points(net: Net, gates: Gates, work: Scratch, points: Floats, scores: Floats) -> None:
    """Fills `scores`, [2, points], with the condition's value and the goal's."""
    for first in range(0, len(points), LANES):
        count = min(LANES, len(points) - first)
        for lane in range(LANES):
            for j in range(points.shape[1]):
                work.lanes[j, lane] = points[first + min(lane, count - 1), j]
        _score_lanes(net, gates, work)
        for lane in range(count):
            for part in range(2):
                scores[part, first + lane] = work.wire_scores[gates.wires[len(gates.wires) - 2 + part], lane]


@routine
def _try_queue(net: Net, gates: Gates, work: Scratch, tally: Tally) -> bool:
    """Whether a queued point is a new champion that seems to satisfy the circuit."""
    inputs, found = len(tally.queue), False
    for j in range(inputs):
        store(work.lanes, LANES * j, load(tally.queue, LANES * j))
    _score_lanes(net, gates, work)
    for lane in range(tally.counters[QUEUED]):
        score = work.wire_scores[len(work.wire_scores) - 1, lane]
        if score > tally.champion[inputs]:
            for j in range(inputs):
                tally.champion[j] = tally.queue[j, lane]
            tally.champion[inputs], found = score, score >= 0
    tally.counters[QUEUED] = 0
    return found


@inline
def _copy_row(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@routine
def _add_cut(stack: Stack, depth: int, row: Floats, room: int) -> None:
    """Keeps at most `room` cuts besides the domain's, dropping the oldest."""
    cuts, count, fixed = stack.cuts[depth], stack.facts[depth, CUT_COUNT], stack.facts[depth, DOMAIN_CUTS]
    if row_minimum(row, stack.low[depth], stack.high[depth]) >= 0:
        return
    if count >= min(fixed + room, len(cuts)):
        count -= 1
        for k in range(fixed, count):
            _copy_row(cuts[k + 1], cuts[k])
    _copy_row(row, cuts[count])
    stack.facts[depth, CUT_COUNT] = count + 1


@routine
def _apply_cuts(stack: Stack, options: Options, depth: int) -> bool:
    """Shrinks the box by the cuts, and forgets those that no longer cut it. False if nothing is left."""
    low, high, cuts, facts = stack.low[depth], stack.high[depth], stack.cuts[depth], stack.facts[depth]
    count = facts[CUT_COUNT]
    for step in range(2 * count if facts[DOMAIN_CUTS] else count):
        if not clip(cuts[step if step < count else 2 * count - 1 - step], low, high):
            return False
    kept = fixed = 0
    for k in range(count):
        if row_minimum(cuts[k], low, high) < 0:
            _copy_row(cuts[k], cuts[kept])
            kept += 1
            fixed += k < facts[DOMAIN_CUTS]
    facts[CUT_COUNT], facts[DOMAIN_CUTS] = kept, fixed
    return snap(options, low, high)


@routine
def _bound_atoms(
    net: Net, gates: Gates, stack: Stack, work: Scratch, table: Tableau, fault: Floats, depth: int
) -> int:
    """Bounds the atoms that still matter, and sums each variable's weight in them. Returns how many."""
    group = len(net.starts) - 2
    first_atom, high, dead = net.starts[group], stack.high[depth], stack.dead[depth]
    assign_roles(gates, dead, work.role)
    count = 0
    for atom in range(len(gates.strict)):
        work.todo[count] = first_atom + atom
        count += work.role[atom] != IRRELEVANT
    live = work.live[: work.live_starts[group]]
    for i in live:
        fault[i] = 0.0
    for first in range(0, count, LANES):
        last = min(first + LANES, count)
        bound_todo(net, stack, work, table, depth, group, first, last, 1)
        weights = work.trial[1, 0]
        store(weights, 0, splat(0.0))
        for place in range(first, last):
            i = work.todo[place]
            dead[i - first_atom] = high[i] < 0
            least = row_minimum(work.rows[i, 0], stack.low[depth], high)
            if high[i] >= 0:
                weights[place - first] = (abs(high[i]) + abs(least) * work.P[2] + 1e-100) ** -work.P[1]
        for i in live:
            source = work.lanes if i < net.starts[1] else work.blame
            fault[i] += total(abs(load(source, LANES * i)) * load(weights, 0))
        for place in range(first, last):
            fault[work.todo[place]] = weights[place - first]
    return count


@routine
def _work_on_node(
    net: Net, gates: Gates, options: Options, stack: Stack, work: Scratch, table: Tableau, tally: Tally
) -> int:
    depth, inputs, first_atom = tally.counters[DEPTH], net.starts[1], net.starts[len(net.starts) - 2]
    low, high, facts, dead = stack.low[depth], stack.high[depth], stack.facts[depth], stack.dead[depth]
    if not _apply_cuts(stack, options, depth):
        return _CLOSED
    if facts[SLOP_AGE] >= STALE:
        if not run_intervals(net, work.values, low, high, stack.slop[depth]):
            return TOO_LARGE
        facts[SLOP_AGE] = 0
    if not bound_units(net, stack, work, table, depth):
        return _CLOSED
    count = _bound_atoms(net, gates, stack, work, table, tally.fault, depth)
    if not narrow(gates, dead, work.role, work.rows[first_atom:], work.boxes, low, high):
        return _CLOSED
    assign_roles(gates, dead, work.role)

    lead, lead_score, noise, excess = -1, -math.inf, 0.0, 0.0
    for i in work.todo[:count]:
        role = work.role[i - first_atom]
        if role != IRRELEVANT:
            noise += tally.fault[i] * work.noise[i]
            excess += tally.fault[i] * high[i]
            score = 1 / (high[i] + 1e-100) if role == REQUIRED else -1 / (high[i] + 1e-100)
            if gates.scored[i - first_atom] and score > lead_score or lead < 0:
                lead, lead_score = i, score if gates.scored[i - first_atom] else -math.inf
        if role == REQUIRED:
            _add_cut(stack, depth, work.rows[i, 0], int(work.P[3]))
    for j in range(inputs + 1):
        table.objective[j] = work.rows[lead, 0, j] if lead >= 0 else 0.0
    most = maximise(table, stack.cuts[depth, : facts[CUT_COUNT]], low, high)
    if most == -math.inf or (most < 0 and lead >= 0 and work.role[lead - first_atom] == REQUIRED):
        return _CLOSED
    for j in range(inputs):
        tally.queue[j, tally.counters[QUEUED]] = _nearest_option(options, j, table.point[j])
    tally.counters[QUEUED] += 1

    variable, at_stake = choose_split(net, options, work, low, high, tally.fault, lead)
    is_fresh = facts[SLOP_AGE] == 0
    is_stuck = variable < 0 or at_stake <= _NOTHING_TO_GAIN * noise
    if depth + 1 == len(stack.low) or (is_stuck and is_fresh):
        return STUCK
    if is_stuck:
        facts[SLOP_AGE] = STALE
        return PAUSED
    facts[SLOP_AGE] += STALE if facts[SLOP_AGE] >= 2 and noise > _NOISE_MATTERS * excess else 1
    facts[SPLIT_ON] = variable
    if variable < inputs:
        stack.split_at[depth] = split_point(options, variable, low[variable], high[variable])
        facts[UPPER_FIRST] = table.point[variable] > stack.split_at[depth]
    else:
        stack.split_at[depth], facts[UPPER_FIRST] = 0.0, high[variable] > -low[variable]
        for side in range(2):
            _copy_row(work.rows[variable, side], stack.split_rows[depth, side])
    return _SPLIT


@inline
def _nearest_option(options: Options, j: int, x: float) -> float:
    best = x if options.starts[j] == options.starts[j + 1] else math.inf
    for k in range(options.starts[j], options.starts[j + 1]):
        if abs(options.low[k] - x) < abs(best - x):
            best = options.low[k]
    return best


@kernel
def begin_child(kind: Indices, inputs: int, parents: Stack, depth: int, children: Stack, place: int) -> None:
    """Writes the next child of node `depth` of one stack to `place` of the same or another stack."""
    facts = parents.facts[depth]
    for j in range(0, parents.low.shape[1], LANES):
        store(children.low[place], j, load(parents.low[depth], j))
        store(children.high[place], j, load(parents.high[depth], j))
        store(children.slop[place], j, load(parents.slop[depth], j))
    _copy_row(parents.dead[depth], children.dead[place])
    _copy_row(facts, children.facts[place])
    for k in range(facts[CUT_COUNT]):
        _copy_row(parents.cuts[depth, k], children.cuts[place, k])
    variable, is_upper = facts[SPLIT_ON], facts[UPPER_FIRST] != facts[CHILDREN_BEGUN]
    if not is_upper:
        children.high[place, variable] = parents.split_at[depth]
    else:
        # A step's upper branch is open. Its lower bound only serves to mark it as on.
        children.low[place, variable] = (
            _SMALLEST_POSITIVE if kind[variable] == STEP else parents.split_at[depth]
        )
    if variable >= inputs:
        _add_cut(children, place, parents.split_rows[depth, 0 if is_upper else 1], children.cuts.shape[1])
    facts[CHILDREN_BEGUN] += 1
    children.facts[place, CHILDREN_BEGUN] = 0


@kernel
def branch(
    net: Net,
    gates: Gates,
    options: Options,
    stack: Stack,
    work: Scratch,
    table: Tableau,
    tally: Tally,
    boxes: int,
) -> int:
    """Goes on for at most this many boxes.

    The node at `DEPTH` is either new (`CHILDREN_BEGUN` is 0) or has been split; the caller closes one by
    setting that to 2. After `STUCK` or `TOO_LARGE` it is the node that could not be settled.
    """
    counters = tally.counters
    last_box = counters[BOXES] + boxes
    while counters[BOXES] < last_box:
        depth = counters[DEPTH]
        while stack.facts[depth, CHILDREN_BEGUN] == 2:
            if depth == 0:
                return FINISHED
            depth = counters[DEPTH] = depth - 1
        status = _SPLIT
        if stack.facts[depth, CHILDREN_BEGUN] == 0:
            stack.facts[depth, ENTERED] = counters[BOXES]
            counters[BOXES] += 1
            status = _work_on_node(net, gates, options, stack, work, table, tally)
        if status == _CLOSED:
            stack.facts[depth, CHILDREN_BEGUN] = 2
        elif status == _SPLIT:
            begin_child(net.kind, net.starts[1], stack, depth, stack, depth + 1)
            counters[DEPTH] += 1
        is_leaving = status == STUCK or status == TOO_LARGE or counters[BOXES] == last_box
        if (counters[QUEUED] == LANES or (is_leaving and counters[QUEUED])) and _try_queue(
            net, gates, work, tally
        ):
            return CANDIDATE
        if status == STUCK or status == TOO_LARGE:
            return status
    return PAUSED

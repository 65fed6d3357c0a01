"""Carries a box of starting states through a closed loop, and checks a claim at each step.

Where a step function of the policy or the plant may be on either side, as between two actions, the set forks.
When a step in time leaves too many sets, the nearest are joined.
"""

import math

from verifier.core.reach.conditions import GOAL, PREMISE, Conditions, is_false, is_true, score
from verifier.core.reach.evaluation import DONE, run
from verifier.core.reach.flow import failure, flow, take_outputs
from verifier.core.reach.functions import ends
from verifier.core.reach.models import clear_row
from verifier.core.reach.program import Program
from verifier.core.reach.sets import (
    LEAST_SIZE,
    clear_set,
    copy_set,
    join,
    load_inputs,
    make_room,
    name_errors,
    radius_of,
    width_of,
)
from verifier.core.reach.summaries import cut, load_briefly
from verifier.core.reach.workspace import (
    BROKEN,
    COUNT,
    GOES_ON,
    KEEPS,
    LEAVES,
    MAY_BREAK,
    MAY_LEAVE,
    MOST_FORKS,
    NOT_REACHED,
    PROVED,
    REACHES,
    STEP,
    SUBSTEPS,
    TOO_WIDE,
    Claim,
    System,
    Workspace,
)
from verifier.jit.decorators import kernel, routine
from verifier.runtime.arrays import Floats


@kernel
def begin(work: Workspace, models: Floats, errors: Floats) -> None:
    """Starts from these models of the states, [state, column]: a centre, the parameters, and generators."""
    sets, parameters = work.sets, work.table.parameters
    clear_set(sets, 0)
    sets.used[0] += models.shape[1] - 1 - parameters
    for i in range(len(errors)):
        sets.errors[i] = errors[i]
        for k in range(models.shape[1]):
            sets.coefficients[i, k if k <= parameters else sets.time_column + k - parameters] = models[i, k]
    for k in range(parameters):
        work.influence[k] = 0.0
    name_errors(sets, 0, 0, len(errors))
    work.counters[STEP], work.counters[COUNT], work.counters[SUBSTEPS], work.times[0] = 0, 1, 0, 1.0
    for k in range(len(work.ranges)):
        for i in range(len(errors)):
            work.ranges[k, i, 0] = work.ranges[k, i, 1] = 0.0


@routine
def _draw(system: System, claim: Claim, work: Workspace, s: int) -> None:
    """Gives the drawn values their ranges for this step, and makes room for all that the step adds."""
    sets, n = work.sets, system.states
    draws = claim.draws[min(work.counters[STEP], len(claim.draws) - 1)]
    for i in range(n, sets.rows):
        clear_row(sets.coefficients, s * sets.rows + i, width_of(sets, s))
        centre, radius = (draws[i - n, 0], draws[i - n, 1]) if i < n + system.drawn else (0.0, 0.0)
        sets.coefficients[s * sets.rows + i, 0], sets.errors[s * sets.rows + i] = centre, radius
    make_room(sets, s, n, sets.rows + MOST_FORKS)
    name_errors(sets, s, n, n + system.drawn)


@routine
def _apply(
    program: Program, work: Workspace, s: int, first: int, forks: int, may_fork: bool
) -> tuple[int, int]:
    """Writes a program's outputs into the rows from `first` on. Returns how it went, and the forks so far."""
    sets, table = work.sets, work.table
    for i in range(len(program.bias)):
        table.sides[i] = 0
    while True:
        width = load_briefly(table, sets, s, first, program.is_curved)
        outcome = run(program, table, width, len(program.is_dense), may_fork and forks < MOST_FORKS)
        if outcome < 0:
            break
        table.sides[outcome] = work.sides[forks]
        cut(sets, s, table, outcome, work.sides[forks])
        forks += 1
    for i in range(len(program.bias)):
        table.sides[i] = 0
    if outcome != DONE:
        return failure(outcome), forks
    take_outputs(work, s, first, program.outputs, table.added_error)
    return GOES_ON, forks


@routine
def _record(work: Workspace, s: int) -> None:
    """Widens this step's box to the set."""
    sets, box = work.sets, work.boxes[work.counters[STEP]]
    for i in range(sets.rows):
        row, radius = s * sets.rows + i, radius_of(sets, s, i)
        low, high = ends(sets.coefficients[row, 0], radius)
        box[i, 0], box[i, 1] = min(box[i, 0], low), max(box[i, 1], high)


@routine
def _scores_afresh(conditions: Conditions, work: Workspace, s: int) -> bool:
    """Scores the set with no atom taken as known, and tells whether that worked."""
    for atom in range(len(work.is_known)):
        work.is_known[atom] = False
    width = load_inputs(work.table, work.sets, s)
    return score(conditions, work.table, width, work.is_known, work.scores) == DONE


@routine
def _check_start(system: System, claim: Claim, work: Workspace, s: int) -> int:
    """Ends a proof for a set without a starting state, and a refutation whose drawn values are in doubt."""
    start, is_scored = system.start, _scores_afresh(system.start, work, s)
    if claim.refutes:
        return GOES_ON if is_scored and is_true(start, work.scores, PREMISE) else MAY_LEAVE
    return PROVED if is_scored and is_false(start, work.scores, GOAL) else GOES_ON


@routine
def _check_sample(system: System, claim: Claim, work: Workspace, s: int) -> int:
    """Checks a set with its actions. `PROVED` says that its trajectories need not be followed any further."""
    step, checks, scores = work.counters[STEP], system.checks, work.scores
    is_start = step == 0 and claim.has_start
    # A linear conjunct that was true up to this instant still is.
    is_continued = len(system.plant.layers) > 1 and step > claim.after and claim.aim != REACHES
    for atom in range(len(checks.linear)):
        work.is_known[atom] = is_continued and checks.linear[atom] and not claim.refutes
    outcome = score(checks, work.table, load_inputs(work.table, work.sets, s), work.is_known, scores)
    if outcome != DONE:
        return failure(outcome)
    work.counters[LEAVES] = step > 0 and is_false(checks, scores, PREMISE)
    is_due, is_last, work.times[1] = step >= claim.after, step == claim.steps, 0.0
    if claim.refutes:
        is_broken = is_due and is_false(checks, scores, GOAL)
        if work.counters[LEAVES] or (is_broken and (is_last or claim.aim != REACHES)):
            return BROKEN
        return MAY_BREAK if is_last or (claim.aim == REACHES and is_due and not is_broken) else GOES_ON
    if step > 0 and not is_true(checks, scores, PREMISE):
        return MAY_LEAVE
    if claim.aim == REACHES:
        return PROVED if is_due and is_true(checks, scores, GOAL) else NOT_REACHED if is_last else GOES_ON
    if is_due and not is_start and not is_true(checks, scores, GOAL):
        return MAY_BREAK
    may_arrive = claim.first_arrival <= step <= claim.last_arrival
    if may_arrive and _scores_afresh(claim.target, work, s) and is_true(claim.target, scores, GOAL):
        return PROVED
    return GOES_ON if not is_last else PROVED if claim.aim == KEEPS else NOT_REACHED


@routine
def _follow(system: System, claim: Claim, work: Workspace, s: int) -> tuple[int, int]:
    """Takes set s one step on, along the sides in `work.sides`. Returns how it went, and the forks it met."""
    step, may_fork = work.counters[STEP], not claim.refutes
    for i in range(system.states):
        if radius_of(work.sets, s, i) > system.limits[i]:
            return TOO_WIDE, 0
    status, forks = _apply(system.policy, work, s, system.states + system.drawn, 0, may_fork)
    if status == GOES_ON:
        _record(work, s)
    if status == GOES_ON and (step > 0 if claim.refutes else step == 0 and claim.has_start):
        status = _check_start(system, claim, work, s)
        if status == MAY_LEAVE and _check_sample(system, claim, work, s) == BROKEN and work.counters[LEAVES]:
            status = BROKEN
    if status == GOES_ON:
        status = _check_sample(system, claim, work, s)
    if status != GOES_ON:
        return status, forks
    if len(system.plant.layers) > 1:
        is_due = claim.aim != REACHES and step >= claim.after and not (claim.refutes and claim.halvings < 0)
        return flow(system, claim, work, s, is_due), forks
    return _apply(system.plant.program, work, s, 0, forks, may_fork)


@routine
def _keep(system: System, work: Workspace, s: int, first: int, count: int) -> int:
    """Adds set s to the list at `first`, or joins it to the nearest one. Returns the list's new length."""
    sets = work.sets
    if count < work.most_sets:
        copy_set(sets, first + count, s)
        return count + 1
    nearest, least = first, math.inf
    for other in range(first, first + count):
        distance = 0.0
        for i in range(system.states):
            a, b = sets.coefficients[s * sets.rows + i, 0], sets.coefficients[other * sets.rows + i, 0]
            extent = work.boxes[work.counters[STEP], i, 1] - work.boxes[work.counters[STEP], i, 0]
            distance += (abs(a - b) + abs(radius_of(sets, s, i) - radius_of(sets, other, i))) / (
                extent + LEAST_SIZE
            )
        nearest, least = (other, distance) if distance < least else (nearest, least)
    join(sets, nearest, s, system.states)
    return count


@kernel
def propagate(system: System, claim: Claim, work: Workspace, steps: int) -> int:
    """Goes on for at most so many steps. Unless it returns `GOES_ON`, `counters[STEP]` is where it ended."""
    sets, most, current = work.sets, work.most_sets, 2 * work.most_sets
    for _ in range(steps):
        step, count = work.counters[STEP], 0
        for i in range(sets.rows):
            work.boxes[step, i, 0], work.boxes[step, i, 1] = math.inf, -math.inf
        for s in range(step % 2 * most, step % 2 * most + work.counters[COUNT]):
            _draw(system, claim, work, s)
            # Depth first through the forks. Each path starts afresh, and meets the same forks up to its own.
            forks, length = 0, work.times[0]
            while True:
                for k in range(forks, MOST_FORKS):
                    work.sides[k] = -1
                copy_set(sets, current, s)
                work.times[0] = length
                status, forks = _follow(system, claim, work, current)
                if status == GOES_ON:
                    count = _keep(system, work, current, (step + 1) % 2 * most, count)
                elif status != PROVED:
                    return status
                while forks and work.sides[forks - 1] == 1:
                    forks -= 1
                if not forks:
                    break
                work.sides[forks - 1] = 1
        if not count:
            return PROVED
        work.counters[STEP], work.counters[COUNT] = step + 1, count
    return GOES_ON

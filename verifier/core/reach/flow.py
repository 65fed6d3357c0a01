"""Carries a set through one period of an ODE, by Taylor's method with an enclosed remainder.

If a box B holds the Taylor polynomial over a substep plus the next term with its coefficient taken over B,
then each solution stays in B and differs from the polynomial by such a term (Corliss and Rihm 1996). That
needs no uniqueness. Where a switch may flip within B, the remainder is the first coefficient that jumps.
"""

from verifier.core.network.layers import ROUNDOFF
from verifier.core.reach import evaluation
from verifier.core.reach.conditions import GOAL, is_false, is_true, score
from verifier.core.reach.evaluation import DONE, run
from verifier.core.reach.models import Table, add_row, clear_row, copy_row, spread, up
from verifier.core.reach.sets import (
    LEAST_SIZE,
    LEAST_SQUARE,
    load_inputs,
    make_room,
    name_errors,
    radius_of,
    width_of,
)
from verifier.core.reach.summaries import expand, load_briefly
from verifier.core.reach.workspace import (
    BROKEN,
    GOES_ON,
    MAY_BREAK,
    SUBSTEPS,
    TOO_WIDE,
    UNDEFINED,
    Claim,
    System,
    Workspace,
)
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES
from verifier.runtime.arrays import Floats, Indices

# Tuning: but changing these invalidates stored certificates.
_SHORTEST, _SHORTEST_FOR_ACCURACY, _SHORTEST_AT_SWITCH = 2.0**-16, 2.0**-12, 2.0**-5
"""Substeps, as shares of a period."""
_TOLERANCE = 2.0**-9
"""Of the remainder in each period, as a share of a set's radius."""
_LEAST_ALLOWED = 1e-30
"""The remainder that is allowed for a state which is zero throughout."""
_ENCLOSING_TRIES = 3


@inline
def failure(outcome: int) -> int:
    return UNDEFINED if outcome == evaluation.UNDEFINED else TOO_WIDE


@routine
def take_outputs(work: Workspace, s: int, first: int, outputs: Indices, added_error: Floats) -> None:
    """Makes these variables of a run from `load_briefly` the rows of set s from `first` on."""
    sets, table, share = work.sets, work.table, 0.0
    for k, j in enumerate(outputs):
        table.errors[j] = up(table.errors[j] + expand(sets.expanded, k, table.coefficients, j, sets, s))
    for k, j in enumerate(outputs):
        copy_row(sets.coefficients, s * sets.rows + first + k, sets.expanded, k, width_of(sets, s))
        sets.errors[s * sets.rows + first + k] = table.errors[j]
        share += table.errors[j] / (radius_of(sets, s, first + k) + LEAST_SIZE)
    for k in range(table.parameters):
        work.influence[k] += share * added_error[1 + k] / (added_error[0] + LEAST_SQUARE)
    name_errors(sets, s, first, first + len(outputs))


@routine
def _expand(system: System, work: Workspace, width: int) -> int:
    """Computes the models of all Taylor coefficients but the last, and their ranges."""
    table, order, n = work.table, len(system.plant.layers) - 1, system.states
    outcome = run(system.plant.program, table, width, system.plant.layers[order - 1], False)
    for k in range(len(table.added_error)):
        work.series_added_error[k] = table.added_error[k]
    for row in range(order * n if outcome == DONE else 0):
        j = row if row < n else system.plant.program.outputs[row - n]
        copy_row(work.series, row, table.coefficients, j, width)
        work.series[row, -1] = table.errors[j]
        work.ranges[row // n, row % n, 0] = table.coefficients[j, 0]
        work.ranges[row // n, row % n, 1] = up(spread(table.coefficients, j, width) + table.errors[j])
    return outcome


@inline
def _swept(ranges: Floats, i: int, terms: int, length: float) -> tuple[float, float]:
    """Bounds a polynomial in time with these ranges of coefficients, from 0 to `length`, by Horner's rule."""
    low = high = size = 0.0
    for k in range(terms - 1, -1, -1):
        centre, radius = ranges[k, i, 0], ranges[k, i, 1]
        low, high = centre - radius + min(low * length, 0.0), centre + radius + max(high * length, 0.0)
        size = abs(centre) + radius + size * length
    rounding = up(4 * terms * ROUNDOFF * size)
    return low - rounding, high + rounding


@routine
def _run_on_box(system: System, balls: Table) -> int:
    """Encloses all Taylor coefficients over the balls of the inputs.

    The first inputs each get a generator for the run, since intervals would grow with every layer.
    """
    program, rows = system.plant.program, balls.coefficients
    count = min(program.inputs, LANES - 1)
    for i in range(count):
        rows[i, 1 + i], balls.errors[i] = balls.errors[i], 0.0
    outcome = run(program, balls, LANES, len(program.is_dense), False)
    for i in range(count):
        balls.errors[i] = rows[i, 1 + i]
    for j in program.outputs:
        balls.errors[j] = up(balls.errors[j] + spread(rows, j, LANES))
    return outcome


@routine
def _enclose(system: System, work: Workspace, s: int, length: float) -> int:
    """Finds an enclosure of a substep. Returns the order of the remainder, whose range it stores; or 0."""
    plant, balls, ranges, n = system.plant, work.balls, work.ranges, system.states
    order, last = len(plant.layers) - 1, len(ranges) - 1
    for i in range(n, work.sets.rows):
        balls.coefficients[i, 0] = work.sets.coefficients[s * work.sets.rows + i, 0]
        balls.errors[i] = radius_of(work.sets, s, i)
    for i in range(n):
        low, high = _swept(ranges, i, order, length)
        balls.coefficients[i, 0] = (low + high) / 2
        balls.errors[i] = (
            0.52 * (high - low) + 2 * (abs(ranges[order, i, 0]) + ranges[order, i, 1]) * length**order
        )
    for _ in range(_ENCLOSING_TRIES):
        if _run_on_box(system, balls) != DONE:
            return 0
        used, is_inside = order, True
        for number, switch in enumerate(plant.switches):
            used = min(used, plant.switch_orders[number]) if balls.errors[switch] > 0.25 else used
        for i in range(n):
            j, centre = plant.program.outputs[(used - 1) * n + i], balls.coefficients[i, 0]
            kept = ranges[used, i, 0], ranges[used, i, 1]
            ranges[last, i, 0] = ranges[used, i, 0] = balls.coefficients[j, 0]
            ranges[last, i, 1] = ranges[used, i, 1] = balls.errors[j]
            low, high = _swept(ranges, i, used + 1, length)
            ranges[used, i, 0], ranges[used, i, 1] = kept
            needed = up(max(centre - low, high - centre))
            if not (needed < balls.errors[i] and abs(centre) + balls.errors[i] < system.limits[i]):
                is_inside, balls.errors[i] = False, needed + (needed - balls.errors[i]) + 0.02 * needed
        if is_inside:
            for i in range(
                n if used == order else 0
            ):  # The next guess. A failed try's would be far too large.
                ranges[order, i, 0], ranges[order, i, 1] = ranges[last, i, 0], ranges[last, i, 1]
            return used
    return 0


@inline
def _is_accurate(system: System, work: Workspace, order: int, length: float) -> bool:
    ranges = work.ranges
    for i in range(system.states):
        size = ranges[0, i, 1] + ranges[1, i, 1] * length + 2.0**-10 * abs(ranges[1, i, 0]) * length
        for k in range(2, order):
            size += (ranges[k, i, 1] + 2.0**-10 * abs(ranges[k, i, 0])) * length**k
        allowed = _TOLERANCE * length * size + 2.0**-40 * abs(ranges[0, i, 0]) + _LEAST_ALLOWED
        if ranges[-1, i, 1] * length**order > allowed:
            return False
    return True


@routine
def _at_instants(
    system: System,
    work: Workspace,
    rows: Floats,
    row: int,
    i: int,
    order: int,
    width: int,
    time: float,
    radius: float,
) -> float:
    """Writes the model of state i for the instants within `radius` of `time`, and returns its error.

    The instant multiplies the time column. Both numbers are dyadic, so that their sum is exact.
    """
    ranges, n = work.ranges, system.states
    clear_row(rows, row, width)
    power, far_power, earlier_power, error, size, rate = 1.0, 1.0, 0.0, 0.0, 0.0, 0.0
    for k in range(order + 1):
        centre, spread_k = (
            (ranges[k, i, 0], ranges[k, i, 1]) if k < order else (ranges[-1, i, 0], ranges[-1, i, 1])
        )
        if k < order:
            add_row(rows, row, work.series, k * n + i, width, power)
        else:
            rows[row, 0] += power * centre
        # (time + t)^k is within `beyond` of its value at 0, and within `beyond - linear` of its tangent.
        linear, beyond = k * earlier_power * radius, far_power - power
        error += power * (work.series[k * n + i, -1] if k < order else spread_k)
        error += beyond * spread_k + (beyond - linear) * abs(centre)
        rate, size = rate + linear * centre, size + far_power * (abs(centre) + spread_k)
        earlier_power, power, far_power = power, power * time, far_power * (time + radius)
    rows[row, work.sets.time_column] = rate
    return up(error + 8 * (order + 2) * ROUNDOFF * size)


@routine
def _mark_rising(system: System, work: Workspace) -> None:
    """Marks the linear conjuncts that cannot fall within the enclosure. They were true at its beginning."""
    program, balls = system.checks.program, work.balls
    for atom, row in enumerate(program.outputs):
        least = 0.0
        for at in range(
            program.row_starts[row], program.row_starts[row + 1] if system.checks.linear[atom] else 0
        ):
            if program.columns[at] >= system.states:  # The rest of a dense row is zero.
                break
            j = system.plant.program.outputs[program.columns[at]]
            weight, centre, radius = program.weights[at], balls.coefficients[j, 0], balls.errors[j]
            least += weight * centre - up(
                abs(weight) * radius + 2 * program.weight_errors[at] * (abs(centre) + radius)
            )
        work.is_known[atom] = least > 0


@routine
def _check_instants(
    system: System, claim: Claim, work: Workspace, s: int, width: int, order: int, length: float
) -> int:
    """Checks the condition throughout a substep, on shorter intervals where that is needed."""
    table, spare, start, part = work.table, len(work.table.coefficients) - 1, 0.0, length
    shortest = length / 2**claim.halvings
    _mark_rising(system, work)
    for atom in range(len(work.is_known) if claim.refutes else 0):
        work.is_known[atom] = False
    while start < length:
        whole = load_inputs(table, work.sets, s)
        for i in range(system.states):
            error = _at_instants(
                system, work, table.coefficients, spare, i, order, width, start + part / 2, part / 2
            )
            table.errors[i] = up(
                error + expand(table.coefficients, i, table.coefficients, spare, work.sets, s)
            )
        outcome = score(system.checks, table, whole, work.is_known, work.scores)
        if outcome == DONE and is_false(system.checks, work.scores, GOAL):
            work.times[1] += start + part / 2
            return BROKEN if claim.refutes else MAY_BREAK
        is_settled = outcome == DONE and is_true(system.checks, work.scores, GOAL)
        if not is_settled and part > shortest:
            part /= 2
        elif is_settled or claim.refutes:
            start += part
            part = 2 * part if start % (2 * part) == 0 else part
        else:
            return MAY_BREAK if outcome == DONE else failure(outcome)
    return GOES_ON


@routine
def flow(system: System, claim: Claim, work: Workspace, s: int, checks_instants: bool) -> int:
    """Replaces the states of set s by those one period on. Its other rows are held."""
    sets, n, highest, elapsed = work.sets, system.states, len(system.plant.layers) - 1, 0.0
    while elapsed < 1:
        make_room(sets, s, sets.rows, n)
        width = load_briefly(work.table, sets, s, 0, False)
        outcome = _expand(system, work, width)
        if outcome != DONE:
            return failure(outcome)
        length = work.times[0]
        while elapsed % length:
            length /= 2
        while True:
            order = _enclose(system, work, s, length)
            shortest = _SHORTEST_FOR_ACCURACY if order == highest else _SHORTEST_AT_SWITCH
            if order and (length <= shortest or _is_accurate(system, work, order, length)):
                break
            if length <= _SHORTEST:
                return TOO_WIDE
            length = work.times[0] = length / 2
        if length == work.times[0] < 1 and _is_accurate(system, work, order, 2.5 * length):
            work.times[0] = 2 * length
        work.times[1] = elapsed
        status = _check_instants(system, claim, work, s, width, order, length) if checks_instants else GOES_ON
        if status != GOES_ON:
            return status
        for i in range(n):
            work.table.errors[i] = _at_instants(
                system, work, work.table.coefficients, i, i, order, width, length, 0.0
            )
            work.table.listed[i] = i
        take_outputs(work, s, 0, work.table.listed[:n], work.series_added_error)
        elapsed += length
        work.counters[SUBSTEPS] += 1
    for k in range(system.jumps.shape[1]):
        state, row = s * sets.rows + system.jumps[0, k], s * sets.rows + system.jumps[1, k]
        copy_row(sets.coefficients, state, sets.coefficients, row, width_of(sets, s))
        sets.errors[state] = sets.errors[row]
    return GOES_ON

"""Writes down the search's choices as the steps of a certificate.

Nothing here has to be right for a verdict to be: the checker works out every bound again.
"""

import math

from verifier.arrays import Floats
from verifier.certificate import codes as step
from verifier.kernels.jit import inline, routine
from verifier.prover.compiled.curves import curve_lines, value_and_slope
from verifier.prover.compiled.passes import RELU, STEP
from verifier.prover.compiled.state import (
    BYTES_LOGGED,
    CUT_COUNT,
    DOMAIN_CUTS,
    NUMBERS_LOGGED,
    SPLIT_ON,
    UPPER_FIRST,
    Log,
    Net,
    Options,
    Scratch,
    Stack,
    Tableau,
)

BYTES, NUMBERS, ROOM, FIRST_ATOM = range(4)
SLOPE_ROUNDER = 2.0**52 / step.SLOPE_STEPS
"""Adding this and taking it away rounds a slope to one that a certificate can hold."""
_OVERWHELMING = 2.0**200
"""Cuts that contradict each other take any bound below any other, when they are added this many times."""


@inline
def is_on(log: Log) -> bool:
    return len(log.steps) > 0


@inline
def is_full(log: Log) -> bool:
    free = min(len(log.steps) - log.counts[BYTES], len(log.numbers) - log.counts[NUMBERS])
    return bool(free < log.counts[ROOM])


@inline
def word(log: Log, value: int) -> None:
    at = log.counts[BYTES]
    while value >= 128:
        log.steps[at], value, at = 128 + value % 128, value // 128, at + 1
    log.steps[at], log.counts[BYTES] = value, at + 1


@inline
def _number(log: Log, value: float) -> None:
    log.numbers[log.counts[NUMBERS]] = value
    log.counts[NUMBERS] += 1


@inline
def _term(stack: Stack, log: Log, depth: int, cut: int, input: int) -> None:
    word(log, 1 + stack.names[depth, cut] * stack.cuts.shape[2] + input)


@inline
def _cancelling_terms(stack: Stack, work: Scratch, depth: int, copy: int, lane: int) -> None:
    for cut in range(stack.facts[depth, CUT_COUNT] - 1, -1, -1):
        if work.cancelled[copy, cut, lane] >= 0:
            _term(stack, work.log, depth, cut, int(work.cancelled[copy, cut, lane]))


@routine
def _given_terms(stack: Stack, log: Log, table: Tableau, depth: int, scale: float) -> None:
    k = 0
    while table.used[k] >= 0:
        _term(stack, log, depth, table.used[k], stack.cuts.shape[2] - 1)
        _number(log, scale * table.multiples[k])
        k += 1


@routine
def arrival(options: Options, stack: Stack, log: Log, depth: int, with_intervals: bool) -> None:
    """What `apply_cuts` is about to do, and the interval pass."""
    count = stack.facts[depth, CUT_COUNT]
    for turn in range(2 * count if stack.facts[depth, DOMAIN_CUTS] else count):
        word(log, step.CLIP)
        word(log, stack.names[depth, min(turn, 2 * count - 1 - turn)])
    if len(options.low):
        word(log, step.VALUES)
    if with_intervals:
        word(log, step.INTERVALS)


@routine
def units(net: Net, work: Scratch, count: int) -> None:
    """Begins the step for `work.todo[:count]`. Their bounds follow, and then their slopes."""
    word(work.log, step.UNITS)
    word(work.log, count)
    last = net.starts[1] - 1
    for i in work.todo[:count]:
        word(work.log, i - last - 1)
        last = i


@inline
def bound(
    stack: Stack, work: Scratch, table: Tableau, depth: int, atom: int, lane: int, most: float, helps: bool
) -> None:
    """The multiples behind one lane's bound. `atom` is its variable, or -1 for a unit."""
    if atom >= 0:
        word(work.log, step.ATOM)
        word(work.log, atom - work.log.counts[FIRST_ATOM])
        word(work.log, 0)
    if helps and not stack.facts[depth, DOMAIN_CUTS]:
        _cancelling_terms(stack, work, depth, 0, lane)
    elif helps and most < work.trial[2, 1, lane]:
        _given_terms(stack, work.log, table, depth, _OVERWHELMING if most == -math.inf else 1.0)
    word(work.log, 0)


@routine
def _curve_slopes(log: Log, kind: int, roundoff: float, low: float, high: float) -> None:
    upper, _, lower, _ = curve_lines(kind, roundoff, low, high)
    rise = value_and_slope(kind, high)[0] - value_and_slope(kind, low)[0]
    tangent = value_and_slope(kind, (low + high) / 2)[1]
    for slope in (upper, lower):
        if slope == tangent or not math.isfinite(slope):
            word(log, step.TANGENT)
        elif slope == rise / (high - low):
            word(log, step.CHORD)
        else:
            word(log, step.GIVEN)
            _number(log, slope)


@routine
def slopes(net: Net, work: Scratch, count: int, low: Floats, high: Floats) -> None:
    for i in work.todo[:count]:
        if net.kind[i] == RELU:
            word(work.log, step.SLOPE_STEPS if high[i] > -low[i] else 0)
        elif net.kind[i] > STEP:
            _curve_slopes(work.log, net.kind[i], net.roundoff[i], low[i], high[i])


@routine
def sharpened(net: Net, stack: Stack, work: Scratch, depth: int, atom: int, helps: bool) -> None:
    log, last, choice = work.log, net.starts[1] - 1, stack.choice[depth]
    word(log, step.ATOM)
    word(log, atom - work.log.counts[FIRST_ATOM])
    for i in work.live[net.starts[1] : work.live_starts[len(net.starts) - 2]]:
        side = stack.side[depth, i]
        if choice[i] > 0 if side else net.kind[i] == RELU and choice[i] != work.lines[i, 2]:
            word(log, i - last)
            word(log, step.SLOPE_STEPS + 1 if side else int(choice[i] * step.SLOPE_STEPS))
            last = i
            if side:
                _number(log, side * choice[i])
    word(log, 0)
    if helps:
        _cancelling_terms(stack, work, depth, 1, 0)
    word(log, 0)


@routine
def kept(log: Log, atom: int, name: int) -> None:
    word(log, step.KEEP)
    word(log, atom)
    word(log, name)


@routine
def contradiction(stack: Stack, log: Log, table: Tableau, depth: int, atom: int) -> None:
    """The simplex method's sum of cuts is negative, once the row above this atom is added; -1 for none."""
    free = stack.facts[depth, CUT_COUNT]
    if atom >= 0:
        kept(log, atom, stack.names[depth, free])
    word(log, step.SUM)
    if atom >= 0:
        _term(stack, log, depth, free, stack.cuts.shape[2] - 1)
        _number(log, 1.0)
    _given_terms(stack, log, table, depth, 1.0)
    word(log, 0)


@routine
def split(stack: Stack, log: Log, depth: int, inputs: int) -> None:
    facts = stack.facts[depth]
    facts[BYTES_LOGGED], facts[NUMBERS_LOGGED] = log.counts[BYTES], log.counts[NUMBERS]
    word(log, step.SPLIT)
    word(log, facts[SPLIT_ON])
    word(log, facts[UPPER_FIRST])
    if facts[SPLIT_ON] < inputs:
        _number(log, stack.split_at[depth])
    else:
        word(log, stack.names[depth, facts[CUT_COUNT]])

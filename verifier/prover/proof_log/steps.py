"""Encodes the choices of bounding and branching as proof steps (docs/internals/certificate-format.md).

No step has to be right for a recheck to be: the checker computes every bound again. It is given every
slope, so its rows have our coefficients, and as it pads less their constants are no larger. That is why it
closes what we close. Slopes that it chose from its own, tighter bounds could make a later bound looser.
While the log is off, each `record` function but `record_atom` and `record_bound` does nothing.
"""

import math

from verifier.core.certificate import codes
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.back_substitution import FACTOR, RELU, STEP
from verifier.prover.bounds.cuts import copy_row, row_maximum
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.smooth import Lines
from verifier.prover.bounds.workspace import (
    Log,
    Relaxation,
    SplitOptions,
    State,
    Subproblem,
    Tableau,
    Workspace,
)
from verifier.runtime.arrays import Floats, Indices

BYTES, NUMBERS, ROOM, TILTED = range(4)
"""`Log.counts`: how full each array is; the most that one subproblem adds; the end of a tilted bound."""
SLOPE_ROUNDER = 2.0**52 / codes.LOWER_SLOPE_SCALE
"""Adding this and taking it away rounds a slope to one that a certificate can hold."""
_OVERWHELMING = 2.0**200
"""Cuts that contradict each other take any bound below any other, when they are added this many times."""

# Tuning: no verdict's soundness depends on these.
_LINE_LOSS, _MULTIPLE_LOSS = 2.0**-6, 2.0**-12
"""Numbers are rounded so that they pack well. That may add this share to a relaxation's gap or a multiple."""


@inline
def is_on(log: Log) -> bool:
    return len(log.steps) > 0


@inline
def is_full(log: Log) -> bool:
    free = min(len(log.steps) - log.counts[BYTES], len(log.numbers) - log.counts[NUMBERS])
    return bool(free < log.counts[ROOM])


@inline
def position(log: Log) -> tuple[int, int]:
    return log.counts[BYTES], log.counts[NUMBERS]


@inline
def rewind(log: Log, to: tuple[int, int]) -> None:
    log.counts[BYTES], log.counts[NUMBERS] = to


@inline
def _word(log: Log, value: int) -> None:
    at = log.counts[BYTES]
    while value >= 128:
        log.steps[at], value, at = 128 + value % 128, value // 128, at + 1
    log.steps[at], log.counts[BYTES] = value, at + 1


@inline
def _number(log: Log, value: float) -> None:
    log.numbers[log.counts[NUMBERS]] = value
    log.counts[NUMBERS] += 1


@inline
def _term(log: Log, sub: Subproblem, cut: int, input: int) -> None:
    _word(log, 1 + sub.cut_ids[cut] * sub.cuts.shape[1] + input)


@inline
def _cancelling_terms(log: Log, sub: Subproblem, cancelled: Floats) -> None:
    for cut in range(len(cancelled) - 1, -1, -1):
        if cancelled[cut] >= 0:
            _term(log, sub, cut, int(cancelled[cut]))


@routine
def _simplex_terms(log: Log, sub: Subproblem, tableau: Tableau, scale: float) -> None:
    k = 0
    while tableau.used[k] >= 0:
        _term(log, sub, tableau.used[k], sub.cuts.shape[1] - 1)
        _number(log, scale * tableau.multiples[k])
        k += 1


@inline
def _rounded(value: float, error: float) -> float:
    """Rounds to a multiple of a power of two, by less than the error."""
    if not abs(value) * 2.0**-50 < error < math.inf:
        return value
    grain = math.ldexp(1.0, math.frexp(error)[1] - 1)
    return math.floor(value / grain + 0.5) * grain


@routine
def rounded_maximum(tableau: Tableau, cuts: Floats, low: Floats, high: Floats) -> float:
    """Computes the simplex method's bound again, with shorter multiples."""
    copy_row(tableau.objective, tableau.combined)
    k = 0
    while tableau.used[k] >= 0:
        tableau.multiples[k] = _rounded(tableau.multiples[k], _MULTIPLE_LOSS * tableau.multiples[k])
        for j in range(len(tableau.combined)):
            tableau.combined[j] += tableau.multiples[k] * cuts[tableau.used[k], j]
        k += 1
    return row_maximum(tableau.combined, low, high)


@routine
def rounded_relaxation(kind: int, low: float, high: float, lines: Lines) -> Lines:
    """Rounds the slopes to ones that a certificate holds well, and moves the lines out to stay valid."""
    upper, above, lower, below = lines
    if kind == RELU:
        slope = math.floor(upper * codes.UPPER_SLOPE_SCALE + 0.5) / codes.UPPER_SLOPE_SCALE
        return slope, max(-slope * low, (1 - slope) * high), 1.0 if slope > 0.5 else 0.0, 0.0
    gap = (upper - lower) * (low + high) / 2 + above - below
    error = _LINE_LOSS * gap / (high - low) if low < high else 0.0
    new_upper, new_lower = _rounded(upper, error), _rounded(lower, error)
    above += max((upper - new_upper) * low, (upper - new_upper) * high)
    below += min((lower - new_lower) * low, (lower - new_lower) * high)
    return new_upper, above, new_lower, below


@inline
def rounded_middle(low: float, high: float) -> float:
    """Returns a number near the middle that a certificate holds well."""
    return _rounded((low + high) / 2, _LINE_LOSS * (high - low) / 2)


@inline
def record(log: Log, code: int) -> None:
    """Records a proof step that has no arguments."""
    if is_on(log):
        _word(log, code)


@routine
def record_entry(log: Log, options: SplitOptions, sub: Subproblem) -> None:
    """Records what `apply_cuts` is about to do."""
    if is_on(log):
        count = sub.state.cut_count
        for turn in range(2 * count if sub.state.domain_cuts else count):
            _word(log, codes.CLIP)
            _word(log, sub.cut_ids[min(turn, 2 * count - 1 - turn)])
        if len(options.low):
            _word(log, codes.VALUES)


@inline
def record_layer_intervals(log: Log, net: Net, layer: int) -> None:
    """Logs an interval pass over one layer."""
    if is_on(log):
        _word(log, codes.LAYER_INTERVALS)
        _word(log, net.starts[layer] - net.inputs)
        _word(log, net.starts[layer + 1] - net.starts[layer])


@routine
def record_neurons(log: Log, rule: int, inputs: int, neurons: Indices) -> None:
    """Begins the proof step for these neurons. Any bounds follow, and then their slopes."""
    if is_on(log) and len(neurons):
        _word(log, rule)
        _word(log, len(neurons))
        for k in range(len(neurons)):
            _word(log, neurons[k] - (neurons[k - 1] + 1 if k else inputs))


@inline
def record_bound(
    work: Workspace, sub: Subproblem, tableau: Tableau, lane: int, bound: float, helps: bool, is_tilted: bool
) -> None:
    """Records the multiples of the cuts behind one lane's bound, if it helps."""
    log, batch = work.log, work.batch
    if helps and not sub.state.domain_cuts:
        _cancelling_terms(log, sub, batch.cancelled[: sub.state.cut_count, lane])
    elif helps and bound < batch.bounds[lane]:
        _simplex_terms(log, sub, tableau, _OVERWHELMING if bound == -math.inf else 1.0)
    _word(log, log.counts[TILTED] if helps and is_tilted and bound == batch.bounds[lane] else 0)


@routine
def record_slopes(net: Net, work: Workspace, neurons: Indices, high: Floats, are_flat: bool) -> None:
    """Records the slopes of unstable neurons' relaxations: 0 if inactive, or if none were drawn."""
    log, lines = work.log, work.back.relaxations
    for i in neurons[: len(neurons) if is_on(log) else 0]:
        if net.kind[i] == RELU:
            _word(log, 0 if are_flat or high[i] <= 0 else int(lines[i].upper_slope * codes.UPPER_SLOPE_SCALE))
        elif net.kind[i] not in (STEP, FACTOR):
            _number(log, 0.0 if are_flat else lines[i].upper_slope)
            _number(log, 0.0 if are_flat else lines[i].lower_slope)
            if net.partner[i] >= 0:
                _number(log, 0.0 if are_flat else lines[i].partner_slope)
                _number(log, 0.0 if are_flat else lines[i].partner_slope)


@inline
def record_radii(log: Log, state: State, radii: Floats) -> None:
    """Has the checker tilt its planes as we do. Its own, smaller box could give a looser bound."""
    if is_on(log) and state.tiltable_count:
        _word(log, codes.RADII)
        for radius in radii:
            _number(log, radius)


@inline
def _mixed_planes(log: Log, planes: Relaxation, t: float) -> None:
    _word(log, codes.NEW_SLOPES)
    _number(log, planes.upper_slope + t * planes.partner_radius)
    _number(log, planes.lower_slope + t * planes.partner_radius)
    _number(log, planes.partner_slope - t * planes.radius)
    _number(log, planes.partner_slope + t * planes.radius)


@routine
def _tuned_atom(net: Net, sub: Subproblem, work: Workspace, atom: int) -> None:
    """Writes the atom, and the slopes and multipliers, if the subproblem is tuned."""
    log, back, last = work.log, work.back, net.inputs - 1
    _word(log, atom - net.first_atom)
    for i in back.live[net.inputs : back.live_starts[net.atom_layer] if sub.state.is_tuned else 0]:
        phase, value = sub.phase[i], sub.alpha_beta[i]
        if net.partner[i] >= 0 and value != 0.5:
            _word(log, i - last)
            _mixed_planes(log, back.relaxations[i], 2 * value - 1)
            last = i
        elif value > 0 if phase else net.kind[i] == RELU and value != back.relaxations[i].lower_slope:
            _word(log, i - last)
            _word(log, codes.SPLIT_MULTIPLIER if phase else int(value * codes.LOWER_SLOPE_SCALE))
            last = i
            if phase:
                _number(log, phase * value)
    _word(log, 0)


@inline
def record_atom(log: Log, atom: int) -> None:
    """Begins the proof step for an atom with the default slopes. Its bound follows."""
    _word(log, codes.ATOM)
    _word(log, atom)
    _word(log, 0)


@inline
def record_optimised_atom(net: Net, sub: Subproblem, work: Workspace, atom: int, helps: bool) -> None:
    """Logs the bound on an atom with its tuning and, if that `helps`, its multiples of the cuts."""
    if is_on(work.log):
        _word(work.log, codes.ATOM)
        _tuned_atom(net, sub, work, atom)
        _cancelling_terms(work.log, sub, work.optimiser.cancelled[: sub.state.cut_count if helps else 0])
        _word(work.log, 0)


@inline
def record_grouped_atom(net: Net, sub: Subproblem, work: Workspace, atom: int, layer: int) -> None:
    """Begins a multi-neuron bound. Its groups follow, each with its cases."""
    if is_on(work.log):
        _word(work.log, codes.MULTI_NEURON)
        _tuned_atom(net, sub, work, atom)
        _word(work.log, net.starts[layer] - net.inputs)


@inline
def record_group(log: Log, group: Indices, layer_start: int, parts: int) -> None:
    """Logs one neuron group of a multi-neuron bound, with its share of the bound in `parts`."""
    if is_on(log):
        _word(log, parts - 1)
        _word(log, len(group))
        for i in group:
            _word(log, i - layer_start)


@inline
def record_cases(log: Log, sub: Subproblem, cancelled: Floats, lanes: int, is_tilted: bool) -> None:
    """Logs the multiples of the cuts for the activation pattern in each of so many lanes."""
    for lane in range(lanes if is_on(log) else 0):
        _cancelling_terms(log, sub, cancelled[:, lane])
        _word(log, log.counts[TILTED] if is_tilted else 0)


@routine
def record_atom_cut(log: Log, atom: int, cut_id: int) -> None:
    """Records that the atom's row has become a cut. It does nothing for atom -1."""
    if is_on(log) and atom >= 0:
        _word(log, codes.KEEP)
        _word(log, atom)
        _word(log, cut_id)


@routine
def record_contradiction(log: Log, sub: Subproblem, tableau: Tableau, atom: int) -> None:
    """Records that the simplex method's sum of cuts is negative, with this atom's row if it is not -1."""
    if is_on(log):
        record_atom_cut(log, atom, sub.cut_ids[sub.state.cut_count])
        _word(log, codes.SUM)
        if atom >= 0:
            _term(log, sub, sub.state.cut_count, sub.cuts.shape[1] - 1)
            _number(log, 1.0)
        _simplex_terms(log, sub, tableau, 1.0)
        _word(log, 0)


@routine
def record_split(log: Log, net: Net, state: State, cut_ids: Indices) -> None:
    """Logs a subproblem's split, and notes in its state where that step begins."""
    if is_on(log):
        state.logged_bytes, state.logged_numbers = position(log)
        is_neuron = state.split_variable >= net.inputs
        is_at_zero = net.kind[state.split_variable] in (RELU, STEP)
        _word(log, codes.SPLIT_AT if is_neuron and not is_at_zero else codes.SPLIT)
        _word(log, state.split_variable)
        _word(log, state.upper_first)
        if is_neuron:
            _word(log, cut_ids[state.cut_count])
        if not is_at_zero:
            _number(log, state.split_at)

"""The compiled checker's proof rules. Each proof step keeps the facts true, whatever its operands are.

A split leaves one branch waiting, and a branch only ends once it is known to be empty. So when none is left,
the leaves have covered the domain. In an empty branch there is nothing to prove, so its steps are only read.
"""

import math
from typing import cast

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.bounds import rows_above
from verifier.core.certificate.compiled.cells import read_cells, row_above_plane
from verifier.core.certificate.compiled.facts import (
    CEIL,
    RELU,
    STEP,
    CheckerWorkspace,
    Facts,
    StatementArrays,
)
from verifier.core.certificate.compiled.intervals import run_intervals, run_layer_intervals
from verifier.core.certificate.compiled.logic import is_required, keep_values, narrow
from verifier.core.certificate.compiled.multi_neuron import (
    add_to_group,
    back_substitute_partly,
    rows_of_patterns,
)
from verifier.core.certificate.compiled.multivariate import multivariate_maxima
from verifier.core.certificate.compiled.operands import (
    BYTE,
    FLOOR,
    LEAVES,
    PENDING,
    PROOFS,
    STEP_START,
    ProofCursor,
    read_number,
    read_slopes,
    read_variables,
    read_word,
)
from verifier.core.certificate.compiled.relaxation import (
    relax,
    relax_plainly,
    restore_lines,
    save_lines,
    tighten,
)
from verifier.core.certificate.compiled.rows import add_multiple, clip, copy, maximum, up
from verifier.core.certificate.compiled.univariate import bound_univariate
from verifier.core.certificate.format import MAX_PENDING, RejectedError
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import LANES
from verifier.runtime.arrays import Floats, Indices

PAUSED, NEEDS_EXACT, NEEDS_ROOM, NEEDS_QUADRATIC, DONE = range(5)
_ONE_ROW = cast(int, np.int64(1))
"""A plain 1 would have a routine compiled once more."""


@inline
def _add_terms(cursor: ProofCursor, facts: Facts, row: Floats) -> bool:
    """Adds multiples of cuts to the row, which can only raise it. True asks for a multivariate bound."""
    width = len(row)
    while True:
        term = read_word(cursor, len(facts.cuts) * width + 2)
        if term == 0 or term > len(facts.cuts) * width:
            return term > 0
        cut, j = facts.cuts[(term - 1) // width], (term - 1) % width
        if j == width - 1:
            multiple = read_number(cursor)
            if multiple < 0:
                raise RejectedError("a cut has a negative multiple")
        else:
            multiple = -row[j] / cut[j] if cut[j] != 0 else 0.0
        if multiple > 0 and not facts.empty[0]:
            add_multiple(row, multiple, cut, facts.low, facts.high)


@routine
def _bound_rows(
    cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, count: int, last: int
) -> None:
    """Reads the terms for the first `count` rows, back-substituted from `last`, and bounds those rows."""
    bounds, any_multivariate = work.row_bounds, False
    for lane in range(count):
        work.is_multivariate[lane] = _add_terms(cursor, facts, work.rows[lane])
        bounds[lane] = -math.inf if facts.empty[0] else maximum(work.rows[lane], facts.low, facts.high)
        any_multivariate = any_multivariate or work.is_multivariate[lane]
    if any_multivariate and not facts.empty[0]:
        multivariate_maxima(arrays, facts, work, last)
        for lane in range(count):
            if work.is_multivariate[lane] and work.constants[lane] < bounds[lane]:
                bounds[lane] = work.constants[lane]


@routine
def _bound_neurons(
    cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, neurons: Indices
) -> None:
    for first in range(0, len(neurons), LANES // 2):
        batch = neurons[first : first + LANES // 2]
        if not facts.empty[0]:
            rows_above(arrays, facts, work, batch)
        _bound_rows(cursor, arrays, facts, work, 2 * len(batch), batch[len(batch) - 1])
        for k in range(len(batch)):
            tighten(facts, batch[k], -work.row_bounds[2 * k + 1], work.row_bounds[2 * k])


@routine
def _bound_and_relax(
    cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, rule: int
) -> None:
    """Reads a list of variables, tightens their bounds as the rule says, and then draws their lines."""
    end = len(facts.low) if rule == codes.UNIVARIATE else arrays.first_atom
    variables = work.neurons[: read_variables(cursor, arrays.inputs, end, work.neurons)]
    if rule == codes.NEURONS:
        _bound_neurons(cursor, arrays, facts, work, variables)
    else:
        for i in variables:
            if not facts.empty[0]:
                bound_univariate(arrays, facts, work, i)
            if i >= arrays.first_atom and facts.high[i] < 0:
                facts.is_false[i - arrays.first_atom] = 1
    for i in variables:
        slopes = read_slopes(cursor, arrays.activation[i])
        if not facts.empty[0]:
            relax(arrays, facts, i, slopes)


@inline
def _rows_above_one(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, variable: int) -> None:
    work.neurons[0] = variable
    if not facts.empty[0]:
        rows_above(arrays, facts, work, work.neurons[:1])


@routine
def _multi_neuron_bound(
    cursor: ProofCursor,
    arrays: StatementArrays,
    facts: Facts,
    work: CheckerWorkspace,
    variable: int,
    sign: float,
) -> float:
    """Bounds `sign * z` by the sum of the groups' worst patterns, since the groups' shares add up to 1."""
    first = arrays.inputs + read_word(cursor, min(variable, arrays.first_atom) - arrays.inputs)
    if not facts.empty[0]:
        back_substitute_partly(arrays, facts, work, variable, sign, first)
    total, left, last = 0.0, codes.GROUP_PARTS, 0
    while left:
        parts = 1 + read_word(cursor, left)
        share = parts / codes.GROUP_PARTS
        group, worst = work.neurons[: read_word(cursor, codes.MAX_GROUP_SIZE + 1)], -math.inf
        for position in range(len(group)):
            add_to_group(arrays, work, position, first + read_word(cursor, arrays.first_atom - first))
        for pattern in range(0, 1 << len(group), LANES):
            if not facts.empty[0]:
                last = rows_of_patterns(arrays, facts, work, group, first, share, pattern)
            _bound_rows(cursor, arrays, facts, work, min(1 << len(group), LANES), last)
            for bound in work.row_bounds[: 1 << len(group)]:
                worst = max(worst, bound) if bound < math.inf else math.inf
        total, left = up(total + worst), left - parts
    return total


@routine
def _tune(cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace) -> None:
    """Reads and applies a tuning, and saves the lines that it replaces."""
    i = arrays.inputs - 1
    while True:
        gap = read_word(cursor, len(facts.low) - i)
        if gap == 0:
            return
        i += gap
        save_lines(arrays, facts, i, work.untuned_lines[work.tuned[0]])
        work.tuned[0] += 1
        work.tuned[work.tuned[0]] = i
        choice = read_word(cursor, codes.NEW_SLOPES + 1)
        if choice == codes.NEW_SLOPES:
            slopes = read_slopes(cursor, arrays.activation[i])
            if not facts.empty[0]:
                relax(arrays, facts, i, slopes)
        elif choice == codes.SPLIT_MULTIPLIER:
            multiplier = work.split_multipliers[i] = read_number(cursor)
            if not (facts.low[i] >= 0 if multiplier > 0 else facts.high[i] <= 0) and not facts.empty[0]:
                raise RejectedError("a multiple of a pre-activation is added whose sign is not known")
        elif arrays.activation[i] == RELU:
            facts.lower_slope[i] = choice / codes.LOWER_SLOPE_SCALE
        else:
            raise RejectedError("a slope is chosen for a neuron that is not a ReLU")


@routine
def _bound_tuned(
    cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, rule: int
) -> None:
    """Reads a tuning, which holds for this proof step alone, and bounds an atom or a neuron under it."""
    if rule == codes.NEURON_BY_GROUPS:
        variable = arrays.inputs + read_word(cursor, arrays.first_atom - arrays.inputs)
        sign = 1.0 if read_word(cursor, 2) == 1 else -1.0
    else:
        variable, sign = arrays.first_atom + read_word(cursor, len(facts.atom_rows)), 1.0
    atom = variable - arrays.first_atom
    count, constant = read_cells(cursor, arrays, facts, work, variable) if rule == codes.CELLS else (0, 0.0)
    _tune(cursor, arrays, facts, work)
    if rule in (codes.MULTI_NEURON, codes.NEURON_BY_GROUPS):
        most = _multi_neuron_bound(cursor, arrays, facts, work, variable, sign)
    else:
        if rule == codes.ATOM:
            _rows_above_one(arrays, facts, work, variable)
        elif not facts.empty[0]:
            row_above_plane(arrays, facts, work, count, constant)
        copy(work.rows[0], facts.atom_rows[atom])
        _bound_rows(cursor, arrays, facts, work, _ONE_ROW, variable)
        most = work.row_bounds[0]
    for k in range(work.tuned[0]):
        restore_lines(arrays, facts, work.tuned[1 + k], work.untuned_lines[k])
        work.split_multipliers[work.tuned[1 + k]] = 0.0
    work.tuned[0] = 0
    if atom < 0:
        tighten(facts, variable, -math.inf if sign > 0 else -most, most if sign > 0 else math.inf)
    elif most < 0 or facts.high[variable] < 0:
        facts.is_false[atom] = 1


@routine
def _enter(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, side: Floats) -> None:
    """Enters one side of a split, which is given as a row of `work.waiting_splits`."""
    variable, is_upper, point, cut = int(side[0]), side[1] != 0, side[2], int(side[3])
    if variable < 0:
        for j in range(0 if is_upper else arrays.inputs + 1):
            facts.cuts[cut, j] = -facts.cuts[cut, j]
        return
    if variable >= arrays.inputs:
        _rows_above_one(arrays, facts, work, variable)
        copy(work.rows[0 if is_upper else 1], facts.cuts[cut])
        if point != 0:
            facts.cuts[cut, arrays.inputs] = up(
                facts.cuts[cut, arrays.inputs] + (-point if is_upper else point)
            )
    if is_upper and arrays.activation[variable] in (STEP, CEIL):
        # These jump just above a point, so the lower side has the point itself.
        facts.exceeds[variable] = max(facts.exceeds[variable], point)
    tighten(facts, variable, point if is_upper else -math.inf, math.inf if is_upper else point)
    relax_plainly(arrays, facts, variable)


@routine
def _split(
    cursor: ProofCursor, arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, rule: int
) -> None:
    if rule == codes.SPLIT_ROW:
        variable, is_upper, cut, point = -1, True, read_word(cursor, len(facts.cuts)), 0.0
        for j in range(arrays.inputs + 1):
            facts.cuts[cut, j] = read_number(cursor)
    else:
        variable, is_upper = read_word(cursor, arrays.first_atom), read_word(cursor, 2) == 1
        cut = read_word(cursor, len(facts.cuts)) if variable >= arrays.inputs else 0
        point = read_number(cursor) if variable < arrays.inputs or rule == codes.SPLIT_AT else 0.0
    if cursor.position[PENDING] == len(work.waiting_facts):
        raise RejectedError("the splits are nested too deeply")
    copy(facts.buffer, work.waiting_facts[cursor.position[PENDING]])
    side = work.waiting_splits[cursor.position[PENDING]]
    side[0], side[1], side[2], side[3] = variable, is_upper, point, cut
    cursor.position[PENDING] += 1
    _enter(arrays, facts, work, side)
    side[1] = not is_upper


@kernel
def run_steps(
    cursor: ProofCursor,
    arrays: StatementArrays,
    gates: Gates,
    facts: Facts,
    work: CheckerWorkspace,
    count: int,
) -> int:
    """Takes at most this many proof steps, and none after one by cells, which does the work of many.

    After `NEEDS_EXACT` the caller checks the last exact proof. After `NEEDS_ROOM` it lets more branches wait.
    After `NEEDS_QUADRATIC` it reads the operands of that proof step, and takes it.
    """
    for _ in range(count):
        if cursor.position[PENDING] == len(work.waiting_facts) < MAX_PENDING:
            return NEEDS_ROOM
        cursor.position[STEP_START] = cursor.position[BYTE]
        rule = read_word(cursor, codes.RULE_COUNT)
        if rule in (codes.NEURONS, codes.UNIVARIATE):
            _bound_and_relax(cursor, arrays, facts, work, rule)
        elif rule in (codes.ATOM, codes.MULTI_NEURON, codes.NEURON_BY_GROUPS, codes.CELLS):
            _bound_tuned(cursor, arrays, facts, work, rule)
            if rule == codes.CELLS:
                return PAUSED
        elif rule == codes.INTERVALS:
            if not facts.empty[0]:
                run_intervals(arrays, facts, work)
        elif rule == codes.LAYER_INTERVALS:
            first = arrays.inputs + read_word(cursor, len(facts.low) - arrays.inputs)
            end = first + read_word(cursor, len(facts.low) - first + 1)
            if not facts.empty[0]:
                run_layer_intervals(arrays, facts, work, first, end)
        elif rule == codes.RADII:
            for j in range(arrays.inputs):
                facts.radii[j] = read_number(cursor)
        elif rule == codes.NARROW:
            narrow(gates, facts, work.wire_boxes)
        elif rule == codes.VALUES:
            keep_values(arrays, facts)
        elif rule == codes.CLIP:
            if not clip(facts.cuts[read_word(cursor, len(facts.cuts))], facts.low, facts.high):
                facts.empty[0] = 1
        elif rule == codes.KEEP:
            atom = read_word(cursor, len(facts.atom_rows))
            if not is_required(gates, facts.is_false, work.can_be_true, atom) and not facts.empty[0]:
                raise RejectedError("an atom is made a cut, but a counterexample need not meet it")
            copy(facts.atom_rows[atom], facts.cuts[read_word(cursor, len(facts.cuts))])
            tighten(facts, arrays.first_atom + atom, 0.0, math.inf)
        elif rule == codes.SUM:
            for j in range(arrays.inputs + 1):
                work.rows[0, j] = 0.0
            _bound_rows(cursor, arrays, facts, work, _ONE_ROW, arrays.inputs - 1)
            if work.row_bounds[0] < 0:
                facts.empty[0] = 1
        elif rule in (codes.SPLIT, codes.SPLIT_AT, codes.SPLIT_ROW):
            _split(cursor, arrays, facts, work, rule)
        elif rule == codes.EXACT:
            cursor.position[PROOFS] += 1
            if not facts.empty[0]:
                return NEEDS_EXACT
        elif rule == codes.QUADRATIC:
            return NEEDS_QUADRATIC
        else:
            if not facts.empty[0]:
                raise RejectedError("the leaf's bounds do not rule out a counterexample")
            cursor.position[LEAVES] += 1
            if cursor.position[PENDING] == cursor.position[FLOOR]:
                return DONE
            cursor.position[PENDING] -= 1
            copy(work.waiting_facts[cursor.position[PENDING]], facts.buffer)
            _enter(arrays, facts, work, work.waiting_splits[cursor.position[PENDING]])
    return PAUSED

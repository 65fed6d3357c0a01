"""The rows of a multi-neuron bound, which tries each activation pattern of small groups of ReLUs.

A pre-activation is back-substituted part of the way. Where that has put a line above a ReLU, whose
coefficient c is then positive, it has given away `c * (slope * z + intercept - relu(z))`. Groups of such
neurons take that back, each together with a share of the rest. A ReLU is 0 or z, so a group's part is at most
the largest of its patterns. This form of the bound is our own.
"""

from verifier.core.certificate.compiled.bounds import (
    back_substitute,
    clear_coefficients,
    last_needed,
    write_rows,
)
from verifier.core.certificate.compiled.facts import BLOCK, RELU, CheckerWorkspace, Facts, StatementArrays
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, splat, store
from verifier.runtime.arrays import Indices


@routine
def back_substitute_partly(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, variable: int, sign: float, first: int
) -> None:
    """Back-substitutes `sign * z` through the neurons from `first` on, and leaves the result in `work.rest`.

    The variable does not come before `first`.
    """
    clear_coefficients(work)
    work.start_coefficients[variable, 0], work.is_reached[variable // BLOCK] = sign, True
    work.rest[-3] = back_substitute(arrays, facts, work, last_needed(work, variable), first, 1.0)
    work.start_coefficients[variable, 0] = 0.0
    for i in range(arrays.first_atom):
        work.rest[i] = work.coefficients[i, 0]
        if i >= first:
            work.split_multipliers[i] = 0.0
    work.rest[-2], work.rest[-1] = work.constants[0], work.masses[0]


@inline
def add_to_group(arrays: StatementArrays, work: CheckerWorkspace, position: int, neuron: int) -> None:
    """Moves a ReLU's positive coefficient from the rest to the group. A second call finds none to move."""
    work.neurons[position] = neuron
    is_claimed = arrays.activation[neuron] == RELU and work.rest[neuron] > 0
    work.member_coefficients[position] = work.rest[neuron] if is_claimed else 0.0
    work.rest[neuron] = 0.0


@routine
def rows_of_patterns(
    arrays: StatementArrays,
    facts: Facts,
    work: CheckerWorkspace,
    group: Indices,
    first: int,
    share: float,
    pattern: int,
) -> int:
    """Writes the rows of `LANES` patterns from this one on. Bit k of a pattern takes `group[k]` as its z.

    Returns the last neuron whose coefficients are in `work.coefficients`.
    """
    rest, last = work.rest, first - 1
    constant, mass = share * rest[-2], share * rest[-1]
    for k in range(len(group)):
        i, coefficient = group[k], work.member_coefficients[k]
        last = max(last, i)
        if coefficient > 0:
            given_away = coefficient * facts.upper_intercept[i]
            constant, mass = constant - given_away, mass + abs(given_away)
            for lane in range(LANES):
                is_active = (pattern + lane) >> k & 1
                work.start_coefficients[i, lane] = coefficient * (is_active - facts.upper_slope[i])
    for i in range(last + 1):
        store(work.coefficients, i * LANES, splat(share * rest[i] if i < first else 0.0))
        work.is_reached[i // BLOCK] = True
    terms = int(rest[-3]) + back_substitute(arrays, facts, work, last, arrays.inputs, share)
    for i in group:
        store(work.start_coefficients, i * LANES, splat(0.0))
    for lane in range(LANES):
        work.constants[lane] += constant
        work.masses[lane] += mass
    write_rows(arrays, work, LANES, terms + 2 * len(group) + 18)
    return int(last)

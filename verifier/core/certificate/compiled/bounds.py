"""Back-substitution in outward-rounded floats. It visits only the variables that a sum depends on."""

import math

from verifier.core.certificate.compiled.facts import BLOCK, PRODUCT, CheckerWorkspace, Facts, StatementArrays
from verifier.core.certificate.compiled.rows import rounding_bound
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, Lanes, load, mask_above, multiply_add, splat, store, where_above
from verifier.runtime.arrays import Indices

_ALL_LANES, _LEAST_FLOAT = 2**LANES - 1, math.ulp(0.0)


@routine
def clear_coefficients(work: CheckerWorkspace) -> None:
    """Sets every coefficient to zero. The tuned neurons stay reached, for their split multipliers."""
    for block in range(len(work.is_reached)):
        if work.is_reached[block]:
            work.is_reached[block] = False
            for i in range(block * BLOCK, (block + 1) * BLOCK):
                store(work.coefficients, i * LANES, splat(0.0))
    for i in work.tuned[1 : 1 + work.tuned[0]]:
        work.is_reached[i // BLOCK] = True


@inline
def last_needed(work: CheckerWorkspace, variable: int) -> int:
    """Returns where to begin for a variable: a later atom may have a split multiplier."""
    return int(max(variable, work.tuned[work.tuned[0]]))


@inline
def _add_row(arrays: StatementArrays, work: CheckerWorkspace, i: int, multiple: Lanes) -> None:
    """Adds a multiple of variable i's weights to the coefficients."""
    first, end = arrays.row_start[i], arrays.row_start[i + 1]
    columns, weights, coefficients = arrays.columns[first:end], arrays.weights[first:end], work.coefficients
    if first == end:
        return
    start = int(columns[0])
    if columns[len(columns) - 1] == start + len(columns) - 1:  # The columns are consecutive.
        for k in range(len(weights)):
            at = (start + k) * LANES
            store(coefficients, at, multiply_add(multiple, splat(weights[k]), load(coefficients, at)))
        for block in range(start // BLOCK, (start + len(weights) - 1) // BLOCK + 1):
            work.is_reached[block] = True
        return
    for k in range(len(weights)):
        at = int(columns[k]) * LANES
        store(coefficients, at, multiply_add(multiple, splat(weights[k]), load(coefficients, at)))
        work.is_reached[columns[k] // BLOCK] = True


@routine
def back_substitute(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, last: int, stop: int, share: float
) -> int:
    """Back-substitutes the variables from `last` down to `stop`, in each lane's sum (CROWN, DeepPoly).

    A value gives way to the line on the safe side, and then its pre-activation z to the values that it reads.
    That share of each split multiplier times z is added on the way; the caller knows it to be zero or more.
    A lane's mass is the size of every product, times the size of the value that it is a coefficient of.
    Returns the most terms that any coefficient, or the constant, has received.
    """
    coefficients, terms = work.coefficients, 0
    constant = mass = zero = splat(0.0)
    for block in range(last // BLOCK, stop // BLOCK - 1, -1):
        if not work.is_reached[block]:
            continue
        for i in range(min(last, (block + 1) * BLOCK - 1), max(stop, block * BLOCK) - 1, -1):
            of_value = load(coefficients, i * LANES)
            given = load(work.start_coefficients, i * LANES) + splat(share * work.split_multipliers[i])
            if mask_above(splat(_LEAST_FLOAT), abs(of_value) + abs(given)) == _ALL_LANES:
                continue
            slope = where_above(of_value, zero, splat(facts.upper_slope[i]), splat(facts.lower_slope[i]))
            above, below = splat(facts.upper_intercept[i]), splat(facts.lower_intercept[i])
            # A line may be at infinity, which matters only to the lanes that use it.
            intercept = where_above(of_value, zero, above, where_above(zero, of_value, below, zero))
            through, shift = of_value * slope, of_value * intercept
            of_z, terms = through + given, terms + 1
            constant = constant + (shift + of_z * splat(arrays.bias[i]) + abs(of_z) * splat(facts.error[i]))
            mass = mass + (abs(shift) + (abs(through) + abs(given)) * splat(facts.magnitude[i]))
            if arrays.activation[i] == PRODUCT:
                j = arrays.partner[i]
                above = splat(facts.partner_slopes[i, 0])
                below = splat(facts.partner_slopes[i, 1])
                of_partner = of_value * where_above(of_value, zero, above, below)
                store(coefficients, j * LANES, load(coefficients, j * LANES) + of_partner)
                mass = mass + abs(of_partner) * splat(max(-facts.low[j], facts.high[j]))
                work.is_reached[j // BLOCK], terms = True, terms + 1
            # A coefficient that is NaN is passed over here, but has made the mass NaN.
            if mask_above(abs(of_z), zero):
                _add_row(arrays, work, i, of_z)
    store(work.constants, 0, constant)
    store(work.masses, 0, mass)
    return terms


@inline
def write_rows(arrays: StatementArrays, work: CheckerWorkspace, count: int, roundings: int) -> None:
    """Turns the first `count` lanes into rows, each with its constant raised by its rounding error."""
    for lane in range(count):
        for j in range(arrays.inputs):
            work.rows[lane, j] = work.coefficients[j, lane]
        work.rows[lane, arrays.inputs] = work.constants[lane] + rounding_bound(work.masses[lane], roundings)


@routine
def rows_above(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, variables: Indices) -> None:
    """Makes rows 2k and 2k + 1 upper bounds on z and -z of `variables[k]`, which are in rising order."""
    clear_coefficients(work)
    for k in range(len(variables)):
        work.start_coefficients[variables[k], 2 * k] = 1.0
        work.start_coefficients[variables[k], 2 * k + 1] = -1.0
        work.is_reached[variables[k] // BLOCK] = True
    last = last_needed(work, variables[len(variables) - 1])
    terms = back_substitute(arrays, facts, work, last, arrays.inputs, 1.0)
    for i in variables:
        store(work.start_coefficients, i * LANES, splat(0.0))
    write_rows(arrays, work, 2 * len(variables), terms + 8)

"""Bounds on pre-activations by interval arithmetic, which also works out `error` and `magnitude`."""

import math

import numpy as np

from verifier.core.certificate.compiled.facts import (
    FACTOR,
    IDENTITY,
    RELU,
    CheckerWorkspace,
    Facts,
    StatementArrays,
)
from verifier.core.certificate.compiled.relaxation import relax_plainly, restore_lines, save_lines, tighten
from verifier.core.certificate.compiled.rows import MAX_MAGNITUDE, down, rounding_bound, up
from verifier.core.certificate.format import RejectedError
from verifier.jit.decorators import inline, routine


@inline
def bound_value(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, i: int) -> None:
    """Makes a variable's lines plain, and reads the range of its value off them."""
    relax_plainly(arrays, facts, i)
    if arrays.activation[i] in (IDENTITY, FACTOR):
        least, most = facts.low[i], facts.high[i]
    elif arrays.activation[i] == RELU:
        least, most = max(facts.low[i], 0.0), max(facts.high[i], 0.0)
    else:
        least, most = facts.lower_intercept[i], facts.upper_intercept[i]
    work.value_lows[i], work.value_highs[i] = least, most


@inline
def _bound_preactivation(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, i: int) -> None:
    """Bounds a pre-activation by the ranges of the values that it reads.

    A term `w * v - e * abs(v)` is concave in v, so it is lowest at an end of v's range. That is tighter than
    taking e times the largest size, and keeps a rounded sum of squares from turning negative.
    """
    first, end = arrays.row_start[i], arrays.row_start[i + 1]
    columns, weights = arrays.columns[first:end], arrays.weights[first:end]
    errors, bias_error = arrays.weight_error[first:end], arrays.bias_error[i]
    least = most = arrays.bias[i]
    mass, error, largest = abs(least), bias_error, 0.0
    for k in range(len(columns)):
        low, high = work.value_lows[columns[k]], work.value_highs[columns[k]]
        at_low, at_high, size = weights[k] * low, weights[k] * high, max(-low, high)
        low_error, high_error = errors[k] * abs(low), errors[k] * abs(high)
        least += min(at_low - low_error, at_high - high_error)
        most += max(at_low + low_error, at_high + high_error)
        mass, error, largest = mass + abs(weights[k]) * size, error + errors[k] * size, max(largest, size)
    facts.error[i] = error + rounding_bound(error, len(columns) + 2)
    rounding = rounding_bound(mass + error, len(columns) + 3)
    facts.magnitude[i] = mass + facts.error[i] + rounding
    if not (facts.magnitude[i] < MAX_MAGNITUDE and largest < MAX_MAGNITUDE) and not facts.empty[0]:
        raise RejectedError("the network's values are too large to check")
    tighten(facts, i, down(least - bias_error - rounding), up(most + bias_error + rounding))


@inline
def _is_inactive(arrays: StatementArrays, facts: Facts, i: int) -> bool:
    return bool(arrays.activation[i] == RELU and facts.high[i] <= 0)


@routine
def run_intervals(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace) -> None:
    """Tightens every bound in turn, and makes every line plain."""
    for i in range(len(arrays.activation)):
        if i >= arrays.inputs and not _is_inactive(arrays, facts, i):
            _bound_preactivation(arrays, facts, work, i)
        bound_value(arrays, facts, work, i)


@routine
def run_layer_intervals(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, first: int, end: int
) -> None:
    """Does the same for the variables from `first` to `end`. Those before them keep their lines."""
    for j in range(first):
        work.value_lows[j] = math.nan
    for i in range(first, end):
        if not _is_inactive(arrays, facts, i):
            for column in arrays.columns[arrays.row_start[i] : arrays.row_start[i + 1]]:
                j = int(np.int64(column))  # Another type would have each routine compiled once more.
                if math.isnan(work.value_lows[j]):
                    save_lines(arrays, facts, j, work.untuned_lines[0])
                    bound_value(arrays, facts, work, j)
                    restore_lines(arrays, facts, j, work.untuned_lines[0])
            _bound_preactivation(arrays, facts, work, i)
        bound_value(arrays, facts, work, i)

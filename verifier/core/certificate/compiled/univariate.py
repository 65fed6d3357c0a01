"""Bounds a pre-activation that is a piecewise-linear function of one variable, the *pivot*.

It reads only the pivot, and ReLUs that read only the pivot. Such a function has its extremes at the ends of
the pivot's range and at the kinks. A ReLU brings no two numbers farther apart, so its error passes through.
"""

import math

from verifier.core.certificate.compiled.facts import (
    FACTOR,
    IDENTITY,
    RELU,
    CheckerWorkspace,
    Facts,
    StatementArrays,
)
from verifier.core.certificate.compiled.relaxation import tighten
from verifier.core.certificate.compiled.rows import MAX_MAGNITUDE, down, rounding_bound, up
from verifier.core.certificate.format import RejectedError
from verifier.jit.decorators import inline, routine

_LEAST_SIZE = 1e-100
"""Soundness: with the pivot taken to be this large, the allowance for rounding covers a kink's underflow."""


@inline
def _as_pivot(arrays: StatementArrays, pivot: int, variable: int) -> int:
    """Checks that the variable can be the pivot, which is -1 while it is not known."""
    if 0 <= pivot != variable or arrays.activation[variable] not in (IDENTITY, FACTOR):
        raise RejectedError("a pre-activation is not a piecewise-linear function of one variable")
    return variable


@routine
def bound_univariate(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, i: int) -> None:
    """Tightens variable i's bounds by the function's values at the ends and at the kinks between them."""
    pivot, slope, error, count = -1, 0.0, facts.error[i], 0
    for entry in range(arrays.row_start[i], arrays.row_start[i + 1]):
        j, coefficient = int(arrays.columns[entry]), arrays.weights[entry]
        if coefficient != 0 and arrays.activation[j] != RELU:
            pivot, slope = _as_pivot(arrays, pivot, j), coefficient
        elif coefficient != 0:
            weight = 0.0
            for inner in range(arrays.row_start[j], arrays.row_start[j + 1]):
                if arrays.weights[inner] != 0:
                    pivot = _as_pivot(arrays, pivot, int(arrays.columns[inner]))
                    weight = arrays.weights[inner]
            work.hinges[count, 0] = coefficient
            work.hinges[count, 1] = weight
            work.hinges[count, 2] = arrays.bias[j]
            error, count = error + abs(coefficient) * facts.error[j], count + 1
    low, high = (facts.low[pivot], facts.high[pivot]) if pivot >= 0 else (0.0, 0.0)
    hinges, size = work.hinges[:count], max(-low, high, _LEAST_SIZE)
    mass = abs(arrays.bias[i]) + abs(slope) * size
    for k in range(count):
        mass += abs(hinges[k, 0]) * (abs(hinges[k, 1]) * size + abs(hinges[k, 2]) + _LEAST_SIZE)
    if not mass + error < MAX_MAGNITUDE:
        return
    least, most = math.inf, -math.inf
    for point in range(count + 2):
        v = low if point == count else high
        if point < count:
            v = -hinges[point, 2] / hinges[point, 1] if hinges[point, 1] != 0 else low
            if v <= low or v >= high:
                continue
        value = arrays.bias[i] + slope * v
        for k in range(count):
            value += hinges[k, 0] * max(hinges[k, 1] * v + hinges[k, 2], 0.0)
        least, most = min(least, value), max(most, value)
    # A kink is off by one rounding, which moves the value by no more than one rounding of the mass.
    slack = error + rounding_bound(mass + error, count + 8)
    tighten(facts, i, down(least - slack), up(most + slack))

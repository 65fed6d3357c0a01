"""Outward rounding, and rows: affine functions of the inputs, with the constant last.

Every function here errs upwards. A result that overflows is infinite or NaN, and since a fact is only ever
drawn from a comparison that came out true, neither can prove anything.
"""

import math

from verifier.jit.decorators import inline, routine
from verifier.runtime.arrays import Floats

MAX_MAGNITUDE = 1e120
"""Soundness: no value of the network may exceed this, so that `_TINY` covers what underflows lose."""
NEAR_OVERFLOW = 1e300
"""Soundness: a few terms below this add up without overflow. A line with a larger term is given up."""
_TINY = 1e-180
"""Soundness: covers 1e7 underflows, which lose under 1e-307 even if flushed, each times `MAX_MAGNITUDE`."""
_TWO_ROUNDOFFS = 2.0**-52
"""Soundness: twice the relative error of one float64 operation. See `rounding_bound`."""


@inline
def rounding_bound(mass: float, roundings: int) -> float:
    """Bounds the error of a sum whose terms' sizes add up to `mass`, each rounded at most this often.

    It is twice the usual bound (Higham 2002). The other half pays for rounding the mass and the total.
    """
    return mass * ((roundings + 2) * _TWO_ROUNDOFFS) + _TINY


@inline
def up(x: float) -> float:
    """Returns at least the exact result of the one operation that gave `x`."""
    return x + rounding_bound(abs(x), 1)


@inline
def down(x: float) -> float:
    return -up(-x)


@inline
def copy(source: Floats, target: Floats) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@routine
def maximum(row: Floats, low: Floats, high: Floats) -> float:
    """Returns at least the row's largest value on the box."""
    inputs = len(row) - 1
    most, mass = row[inputs], abs(row[inputs])
    for j in range(inputs):
        term = row[j] * (high[j] if row[j] > 0 else low[j])
        most, mass = most + term, mass + abs(term)
    return float(most + rounding_bound(mass, inputs + 1))


@routine
def add_multiple(row: Floats, multiple: float, other: Floats, low: Floats, high: Floats) -> None:
    """Makes the row at least `row + multiple * other` on the box."""
    inputs, mass = len(row) - 1, 0.0
    for j in range(inputs + 1):
        size = max(-low[j], high[j]) if j < inputs else 1.0
        mass += (abs(row[j]) + abs(multiple * other[j])) * size
        row[j] += multiple * other[j]
    row[inputs] += rounding_bound(mass, 2)


@routine
def clip(row: Floats, low: Floats, high: Floats) -> bool:
    """Shrinks the box, but keeps every point where the row is zero or more. False if there is none."""
    most = maximum(row, low, high)
    if most < 0:
        return False
    for j in range(len(row) - 1):
        if most < math.inf and abs(row[j]) * (high[j] - low[j]) > most:
            # Farther than this from its best end, input j alone takes the row below zero.
            width = up(most / abs(row[j]))
            if row[j] > 0:
                low[j] = max(low[j], down(high[j] - width))
            else:
                high[j] = min(high[j], up(low[j] + width))
    return True

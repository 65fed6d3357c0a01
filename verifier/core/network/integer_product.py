"""Multiplies a matrix of whole floats by a vector of long integers, exactly and in BLAS.

Both are cut into digits of 16 bits. A dot product of digits is a sum of whole numbers that stays below 2**53,
so float64 computes it exactly in any order. This is the splitting of Ozaki et al. (2012).
"""

import numpy as np

from verifier.core.network.patterns import Pattern
from verifier.runtime.arrays import Floats

_BITS = 16
_BASE = 2.0**_BITS
LONGEST_ROW = 2 ** (53 - 2 * _BITS)
"""Soundness: so many products of two digits add up to less than 2**53."""
_CARRY_DIGITS = 4
"""Soundness: a float has at most 64 digits, so a place sums to less than 2**59, whose carry these hold."""


def multiply_integers(pattern: Pattern, weights: Floats, x: list[int]) -> list[int]:
    """Computes `weights @ x`. No row of the pattern may be longer than `LONGEST_ROW`."""
    length = max(map(int.bit_length, x)) // _BITS + 1
    packed = b"".join([value.to_bytes(2 * length, "little", signed=True) for value in x])
    digits = np.frombuffer(packed, "<u2").reshape(len(x), length).astype(np.float64).T
    digits[-1] -= _BASE * (digits[-1] >= _BASE / 2)  # In two's complement the last digit has the sign.
    places = int(np.frexp(np.abs(weights).max())[1]) // _BITS + 1
    sums = np.zeros((places + length + _CARRY_DIGITS, pattern.shape[0]), np.int64)
    for place in range(places):
        higher = np.trunc(weights / _BASE)
        sums[place : place + length] += pattern.times(weights - higher * _BASE, digits).astype(np.int64)
        weights = higher
    for place in range(len(sums) - 1):
        sums[place + 1] += sums[place] >> _BITS
    packed, size = sums.T.astype("<u2").tobytes(), 2 * len(sums)  # The cast keeps each place's lowest digit.
    return [
        int.from_bytes(packed[at : at + size], "little", signed=True) for at in range(0, len(packed), size)
    ]

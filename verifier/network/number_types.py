"""The number types that a step of a network computes in."""

from enum import Enum
from fractions import Fraction

import numpy as np

from verifier.network.rationals import float_above, float_below


class NumberType(Enum):
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    EXACT = "exact"
    """No rounding: the steps that a spec adds, and small integers."""

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding to nearest, above the subnormal range."""
        return 0.0 if self is NumberType.EXACT else float(np.finfo(self.value).eps) / 2

    @property
    def smallest_normal(self) -> float:
        return 0.0 if self is NumberType.EXACT else float(np.finfo(self.value).tiny)

    @property
    def largest(self) -> float:
        return np.inf if self is NumberType.EXACT else float(np.finfo(self.value).max)

    def round(self, value: Fraction) -> float:
        """The nearest number of this floating-point type, ties to even."""
        if self is NumberType.FLOAT64:
            return float(value)
        # Rounding to odd in float64 first keeps the second rounding from being a double rounding.
        below, above = float_below(value), float_above(value)
        odd = below if np.float64(below).view(np.int64) & 1 else above
        with np.errstate(over="ignore"):
            return float(np.dtype(self.value).type(odd))

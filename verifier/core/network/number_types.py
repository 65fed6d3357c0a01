"""The number types that an operation of a network computes in."""

import math
from enum import Enum
from fractions import Fraction

import numpy as np

from verifier.core.network.rationals import float_above, float_below


class NumberType(Enum):
    """A floating-point type with its limits, or exact arithmetic."""

    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    EXACT = "exact"
    """No rounding: the operations that a spec adds, and small integers."""

    def __init__(self, name: str) -> None:
        limits = None if name == "exact" else np.finfo(name)
        self.roundoff = float(limits.eps) / 2 if limits else 0.0
        """The largest relative error of one rounding to nearest, above the subnormal range."""
        self.smallest_normal = float(limits.tiny) if limits else 0.0
        self.largest = float(limits.max) if limits else math.inf
        self._scalar = limits.dtype.type if limits else float

    def round(self, value: Fraction) -> float:
        """Returns the nearest number of this floating-point type, ties to even."""
        if self is NumberType.FLOAT64:
            return float(value)
        # Rounding to odd in float64 first keeps the second rounding from being a double rounding
        # (Boldo and Melquiond, 2008).
        below = float_below(value)
        odd = below if below / math.ulp(below) % 2 else float_above(value)
        if abs(odd) <= self.largest:
            return float(self._scalar(odd))
        with np.errstate(over="ignore"):
            return float(self._scalar(odd))

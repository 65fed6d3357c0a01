"""Chooses short decimals for limits that are to be proved or printed."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction

from verifier.core.spec.numbers import round_to_digits


def decimal_step(most: Fraction | float) -> Fraction:
    """Returns the largest power of ten that is not above a positive number. For 0 it returns 0."""
    return Fraction(10) ** round_to_digits(Fraction(most), 1, ROUND_FLOOR).adjusted() if most else Fraction(0)


def rounded_up(value: Fraction | float, step: Fraction) -> Fraction:
    return math.ceil(Fraction(value) / step) * step


def decimal_above(value: Fraction | float) -> float:
    """Returns the float that prints as the value, or else as the next larger decimal of nine digits."""
    is_short = Fraction(str(float(value))) == value
    return float(value if is_short else round_to_digits(Fraction(value), 9, ROUND_CEILING))

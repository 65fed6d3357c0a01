"""Phrases and numbers that the results of several commands share."""

import math
from collections.abc import Iterable
from fractions import Fraction

from verifier.spec.numbers import write_number
from verifier.spec.spec import Spec, Variable


def heading(spec: Spec) -> str:
    return f"{spec.name} ({spec.model.path.name}, {spec.arithmetic.value} arithmetic)\n"


def exact(value: Fraction) -> str:
    """Every digit, or a fraction if the digits do not end soon."""
    text = write_number(value, 60)
    return text if Fraction(text) == value else f"{value} (about {write_number(value, 9)})"


def percent(share: float) -> str:
    """Never 0% or 100% unless it is exactly that."""
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{write_number(share * 100, 3)}%"


def outward(value: float, rounding: str, digits: int = 7) -> str:
    """A proved bound, rounded in the direction in which it stays true."""
    return write_number(value, digits, rounding) if math.isfinite(value) else "none"


def with_unit(text: str, variable: Variable) -> str:
    return f"{text} {variable.unit}".rstrip()


def assignments(variables: Iterable[Variable], values: dict[str, float], digits: int) -> str:
    return ", ".join(f"{variable.name}={values[variable.name]:.{digits}g}" for variable in variables)

"""Numbers as every text report writes them."""

from fractions import Fraction

from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Kind, Spec, Variable


def exact(value: Fraction) -> str:
    """Writes every digit, or a fraction if the digits do not end soon."""
    text = write_number(value, 60)
    return text if Fraction(text) == value else f"{value} (about {write_number(value, 9)})"


def percent(share: float) -> str:
    """Writes a percentage, which is never 0% or 100% unless it is exactly that."""
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{write_number(share * 100, 3)}%"


def with_unit(text: str, variable: Variable) -> str:
    return f"{text} {variable.unit}".rstrip()


def why_vacuous(spec: Spec, name: str) -> str:
    if spec.near:
        return (
            "no state near the trace meets the ranges, the assumptions and the `when`, so nothing was shown"
        )
    kind = next((prop.kind for prop in spec.properties if prop.name == name), Kind())
    return f"{kind.vacuous_because}, so nothing was shown"

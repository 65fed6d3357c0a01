"""Numbers as every text report writes them."""

import math
from collections.abc import Iterable
from fractions import Fraction

from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Kind, Property, Spec, Variable

LINE_WIDTH = 64
"""Of a row's text, which leaves room for the labels on an 80-column terminal."""
_FEWEST_DIGITS, _MOST_DIGITS = 4, 17


def amount(value: Fraction | float, unit: str, digits: int = 3) -> str:
    """Writes a number with its unit. No digit before the point is rounded away."""
    whole = len(f"{abs(float(value)):.0f}")
    return f"{write_number(value, whole if digits < whole < _MOST_DIGITS else digits)} {unit}".rstrip()


def digits_to_tell_apart(value: float, bound: float) -> int:
    """Counts the significant digits of two numbers that show two digits of their difference."""
    if value == bound:
        return _FEWEST_DIGITS
    first, last = (math.floor(math.log10(x)) for x in (max(abs(value), abs(bound)), abs(value - bound)))
    return min(max(first - last + 2, _FEWEST_DIGITS), _MOST_DIGITS)


def time_of(spec: Spec, steps: int) -> str:
    """Writes the time that so many steps take. Empty if the spec does not give it with a unit."""
    step = spec.step
    return amount(steps * step.length, step.unit, _MOST_DIGITS) if step and step.unit else ""


def duration(spec: Spec, steps: int) -> str:
    """Says so in a sentence, as in `24 steps are 360 min`."""
    if not (time := time_of(spec, steps)):
        return ""
    return f"1 step is {time}" if steps == 1 else f"{steps:,} steps are {time}"


def durations(spec: Spec, prop: Property) -> str:
    """Says so of each number of steps that a closed-loop property names, or else of one step."""
    counts = (prop.kind.counted_steps() or (1,)) if prop.kind.has_trajectory else ()
    return ", and ".join(filter(None, (duration(spec, steps) for steps in dict.fromkeys(counts))))


def filled(items: Iterable[str]) -> list[str]:
    """Puts as many items on each line as fit."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= LINE_WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines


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

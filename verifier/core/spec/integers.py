"""Keeps the inputs that a model takes as integers or Booleans to whole numbers."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from verifier.core.onnx.runtime import GraphInput
from verifier.core.spec.numbers import write_number
from verifier.core.spec.variables import InputSection
from verifier.runtime.errors import BadInputError

MOST_LISTED = 256
"""A range with more whole numbers stays a range, of which the model receives the nearest whole number."""


def whole_numbers(name: str, section: InputSection, graph_input: GraphInput) -> InputSection:
    """Returns the section of an input, with only the numbers that the graph's type can hold."""
    if graph_input.dtype.kind == "f" or section.normalize or not (section.range or section.values):
        return section
    written: Sequence[Fraction] = section.range or section.values or ()
    low, high = math.ceil(min(written)), math.floor(max(written))
    wrong = [value for value in section.values or written[: low > high] if value.denominator > 1]
    if graph_input.dtype.kind == "b":
        wrong += [Fraction(end) for end in (low, high) if end not in (0, 1)]
    if wrong:
        problem = f"the model takes {name} as {graph_input.dtype.name}, in its input {graph_input.name!r}"
        raise BadInputError(f"{problem}, so it cannot be {write_number(wrong[0])}")
    if section.values:
        return section
    extent: Mapping[str, object] = {"range": (Fraction(low), Fraction(high))}
    if high - low < MOST_LISTED:
        extent = {"range": None, "values": [*map(Fraction, range(low, high + 1))]}
    return section.model_copy(update=extent)

"""The sections of a spec that declare an input, an output or a quantity of the plant."""

from fractions import Fraction
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from verifier.core.spec.sections import (
    BadKeyError,
    Interval,
    Limits,
    Number,
    OpenInterval,
    Prose,
    Range,
    Section,
    require_positive,
    shorthand,
    text_as,
)

NO_EXTENT = "give either `range: [lowest, highest]` or `values: [...]`"


def _not_zero(value: Fraction) -> Fraction:
    if not value:
        raise ValueError("must not be 0, which would hide the policy's output")
    return value


def _statistics_file(name: str) -> str:
    if not name.lower().endswith((".json", ".npz")):
        remedy = "give the numbers, as in {mean: 1.0, std: 0.05}, or see docs/specs.md for how to write one"
        raise ValueError(f"{name!r} is not a .json or .npz file; {remedy}")
    return name


class Normalization(Section):
    """The model receives (value - mean) / std, clipped."""

    example = "{mean: 1.0, std: 0.05, clip: 10}"

    file: Annotated[str, AfterValidator(_statistics_file)] | None = None
    """A JSON or npz file with `mean` and `std`. The inputs that name it take its entries, in their order."""
    mean: Number = Fraction(0)
    std: Annotated[Number, AfterValidator(require_positive)] = Fraction(1)
    clip: Limits | None = None
    """[lowest, highest], or one number for both signs."""

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.file is not None and (twice := sorted(self.model_fields_set & {"mean", "std"})):
            raise BadKeyError(twice[0], f"`{twice[0]}` comes from the file; remove one of the two")
        return self


class ExtentSection(Section):
    example = "{range: [0.9, 1.1], unit: pu}"

    range: Interval | None = None
    """[lowest, highest] in physical units, both included."""
    values: Annotated[list[Number], Field(min_length=1)] | None = None
    """Every value of a discrete input."""
    unit: str = ""
    description: Prose = ""
    """What it is, for the readers of a report."""

    needs_extent: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_extent(self) -> Self:
        if (self.range and self.values) or (self.needs_extent and not (self.range or self.values)):
            raise ValueError(NO_EXTENT)
        return self


class InputSection(ExtentSection):
    needs_extent = False  # An observed input needs none.

    range: OpenInterval | None = None
    """[lowest, highest] in physical units, both included. An end may be `.inf` if the input is clipped."""
    normalize: Annotated[Normalization, shorthand(text_as("file"), Normalization | str)] | None = None
    placeholder: bool = False
    """The range is a stand-in from `verifier init`. Every command warns until this is removed."""
    from_data: bool = False
    """The range is what a log showed, not a known limit. Reports say so."""


class OutputSection(Section):
    """Steps that the file leaves out. They apply in the order squash, scale, offset, clip."""

    example = "{unit: Mvar, squash: tanh, scale: 0.44}"

    unit: str = ""
    description: Prose = ""
    """What it is, for the readers of a report."""
    squash: Literal["tanh", "sigmoid"] | None = None
    scale: Annotated[Number, AfterValidator(_not_zero)] = Fraction(1)
    offset: Number = Fraction(0)
    clip: Limits | None = None
    """[lowest, highest], or one number for both signs."""
    argmax: Annotated[list[Number], Field(min_length=2)] | None = None
    """Takes one score for each entry. The output is the entry of the highest, and of the first in a tie."""

    @model_validator(mode="after")
    def _check_argmax_is_alone(self) -> Self:
        if self.argmax and (others := sorted(self.model_fields_set - {"argmax", "unit", "description"})):
            raise ValueError(f"`argmax` does not combine with `{others[0]}`; list the final values in it")
        return self

    @property
    def extent(self) -> Range | None:
        """The lowest and the highest value that these steps allow, whatever the model gives."""
        if self.argmax:
            return min(self.argmax), max(self.argmax)
        if not self.squash:
            return self.clip
        ends = (self.offset + self.scale * end for end in (-1 if self.squash == "tanh" else 0, 1))
        low, high = sorted(min(max(x, self.clip[0]), self.clip[1]) if self.clip else x for x in ends)
        return low, high

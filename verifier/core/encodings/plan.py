"""Plans and witnesses: what a strategy finds, and `report.json` stores.

None of it is trusted. An encoding turns any plan into obligations that imply the property, or rejects it.
The titles, docstrings and fields of these classes are part of the audit's JSON Schema.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from verifier.core.certificate.format import Ratio, RejectedError, read_ratio, write_ratio
from verifier.core.encodings.table import ARGUMENTS
from verifier.core.spec.sections import MAX_STEPS, describe_keys

FARTHEST_KNOT = 32.0
"""Of the lines that bound the reciprocal slope of an output activation."""
MOST_STEPS_SCANNED = 50
"""A longer trajectory is shown to its witness's step, itself a fault, and not cut at its first fault."""
MOST_INDUCTION_STEPS = 16
Knot = Annotated[float, Field(ge=-FARTHEST_KNOT, le=FARTHEST_KNOT)]
Coordinate = Annotated[float, Field(ge=-1e50, le=1e50)]
Size = Annotated[float, Field(ge=0, le=1e50)]

if TYPE_CHECKING:
    ArgumentName = str
else:
    ArgumentName = Literal[*ARGUMENTS]


class Record(BaseModel):
    """The base of all that an audit stores as JSON."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, json_schema_extra=describe_keys, defer_build=True
    )


class Refinement(Record):
    """How a claim about slopes was made piecewise linear. Any choice gives a query that implies the claim."""

    model_config = ConfigDict(title="Lines")

    # The numbers of the off-kink clauses that are used. One past the last asks for one-sided derivatives.
    clauses: list[NonNegativeInt]
    # For an output activation, by its number and its entry: where the tangents and chords touch.
    knots: list[tuple[NonNegativeInt, NonNegativeInt, Annotated[list[Knot], Field(max_length=10_000)]]]
    uses_lines: bool


class InputShare(Record):
    """How much of a limit one input's error may use up."""

    model_config = ConfigDict(title="Share")

    input: NonNegativeInt
    share: Ratio
    lines: list[Refinement]


class Target(Record):
    """A parallelotope of states that divides a proof by reachable sets in two."""

    step: Annotated[int, Field(ge=0, le=MAX_STEPS)]
    """The last step at which a trajectory may arrive there."""
    centre: list[Coordinate]
    """For each updated state that can change."""
    axes: list[list[Coordinate]]
    """For each of those, a weight on each updated state's coordinate: its value if held, else -1 to 1."""


class SlopeBounds(Record):
    """The range of one output's slope along one of the policy's readings."""

    low: Coordinate
    high: Coordinate
    lines: tuple[Refinement, Refinement]


class Contraction(Record):
    """A norm in which the states' change shrinks from each step to the next."""

    readings: list[tuple[Coordinate, Coordinate]]
    """A range for each value that the policy reads."""
    slopes: list[SlopeBounds]
    """For each output that matters, and each of its readings that can change."""
    norm: list[list[Coordinate]]
    """The rows of a positive definite matrix, up to its diagonal."""
    rate: Size
    multipliers: list[Size]
    """For the S-procedure: one for each step whose slope is not known exactly."""
    first: list[Size]
    """A bound on each state's first change."""
    last: list[Size]
    """Bounds on each state's change, and then on each `delta`, once the condition is needed."""


class Plan(Record):
    """How a property becomes a list of queries, each of which has a certificate."""

    model_config = ConfigDict(title="Proof")

    argument: ArgumentName
    margin: Annotated[str, Field(pattern=r"^[0-9]{1,40}(\.[0-9]{1,40})?(e[-+]?[0-9]{1,3})?$")] | None = None
    """The queries have each limit of `then` tightened by this much."""
    # The stored format calls a list of refinements `lines`, after the lines that most of them hold.
    lines: list[Refinement] = []
    """For `slopes`: one for each comparison."""
    shares: list[list[InputShare] | None] = []
    """For `perturbation`: for each comparison its shares, or null if two copies of the policy prove it.

    A comparison that claims the same as an earlier one needs no shares."""
    always_stays: bool = False
    """For `unrolling`: one query shows that no step leaves the domain."""
    boxes: list[list[tuple[Ratio, Ratio]] | None] = []
    """For `tube`: from step 1 on, the range of each updated state; null if no trajectory gets there."""
    target: Target | None = None
    """For `reachability`."""
    induction_steps: Annotated[int, Field(ge=0, le=MOST_INDUCTION_STEPS)] = 0
    """For an invariant: so many right steps in a row lead to another. The argument proves the first."""
    contraction: Contraction | None = None
    cases: list["Plan"] = []
    """For `cases`: the proof for each set of `at_most` sensors, in lexicographic order."""

    @field_validator("margin")
    @classmethod
    def _fits_a_float(cls, margin: str | None) -> str | None:
        if margin and float(margin) > 1e300:
            raise ValueError("the margin is too large")
        return margin

    def uses(self, argument: str) -> bool:
        return any(plan.argument == argument for plan in (self, *self.cases))

    def check_choices(self) -> None:
        """Rejects a plan with parts that its argument does not use."""
        used = {"argument", "margin", *ARGUMENTS[self.argument].choices.split()}
        if set(self.model_dump(exclude_defaults=True)) - used:
            raise RejectedError(f"its proof has parts that the argument {self.argument!r} does not use")

    def with_margin(self, margin: str | None) -> "Plan":
        return self.model_copy(update={"margin": margin})


class Witness(Record):
    """The exact inputs of a query: a counterexample, or a point that shows a `holds` not to be vacuous."""

    point: list[Ratio]
    step: NonNegativeInt = 0
    """For a trajectory: the step at which it fails."""
    leaves_domain: bool = False

    @classmethod
    def at(cls, point: Iterable[Fraction], step: int = 0, leaves_domain: bool = False) -> "Witness":
        return cls.model_construct(point=[*map(write_ratio, point)], step=step, leaves_domain=leaves_domain)

    @property
    def exact_point(self) -> tuple[Fraction, ...]:
        return tuple(map(read_ratio, self.point))

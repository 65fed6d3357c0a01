"""What each kind of property says, and the symbols that its conditions may read.

`properties.py` reads them from a spec, and `core/encodings/table.py` names each one's encoding and strategy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction

from verifier.core.query.formula import Formula
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Kind, Property, Symbol, Variable


@dataclass(frozen=True)
class Pointwise(Kind):
    """The property relates the inputs and the outputs at one point."""

    label = "point"
    is_pointwise = True


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Slope(Symbol):
    """The partial derivative of an output along an input, each given by its position."""

    output: int
    input: int


@dataclass(frozen=True)
class Slopes(Kind):
    """The property reads `Slope` symbols."""

    label = "slope"
    report_note = (
        "A gain is how much the setpoint changes per unit of that one input, while the others stay as they "
        "are. It is not the slope of a curve along which they all move. It is taken without rounding, in "
        "every state in which it is defined."
    )
    needs_neighbourhood = True

    skips_kinks: bool = False
    """A point on a neuron's kink does not count, even if the policy has a slope there. Only audits of
    format 1 mean this; no key of a spec sets it."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Delta(Symbol):
    """A value with the sensor error minus that without, or in a closed loop minus that of the step before."""

    position: int
    """Among the inputs, the outputs and the plant's states, in this order."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ReadingError(Symbol):
    """The error in a reading that is one of `Perturbation.computed`."""

    name: str


@dataclass(frozen=True)
class Perturbation(Kind):
    """The property reads `Delta` symbols."""

    label = "perturbation"
    report_note = (
        "A change is what the sensor error causes. "
        "The false reading may lie outside the ranges and assumptions."
    )

    errors: Mapping[int, tuple[Fraction, Fraction]]
    """The range of what is added to the policy's reading of each perturbed input."""
    reading_in_domain: bool = False
    """The perturbed point must meet the ranges and assumptions too. Only audits of format 1 mean this; no
    key of a spec sets it."""
    computed: Mapping[str, tuple[Fraction, Fraction]] = field(default_factory=dict)
    """The errors of the readings that are not just one of the spec's inputs, by name."""

    def sensor_errors(self) -> Mapping[int, tuple[Fraction, Fraction]]:
        return self.errors

    def computed_errors(self) -> Mapping[str, tuple[Fraction, Fraction]]:
        return self.computed


class Aim(StrEnum):
    """What a closed-loop property asks of its condition, by the key that states it."""

    INVARIANT = "invariant"
    ALWAYS = "always"
    REACH = "reach"


@dataclass(frozen=True)
class ClosedLoop(Kind):
    """The property's `when` is the start, and its `then` is the condition to keep or to reach."""

    label = "loop"
    report_note = (
        "It is about the policy in closed loop with the plant model. It shows nothing of other starts, and "
        "does not rule out hunting within its limits."
    )
    when_label = "Starting from"
    needs_plant = has_trajectory = True
    not_near_because = "a trajectory may leave the neighbourhoods of the rows"

    aim: Aim
    has_start: bool
    steps: int | None
    """The horizon. For an invariant: how far to look for a trajectory, if the spec says so."""
    after: int = 0
    holds_values: bool = False

    @property
    def starts_in_condition(self) -> bool:
        """An invariant that names no start, and is needed from the first step, starts anywhere in itself."""
        return self.aim is Aim.INVARIANT and not self.has_start and not self.after

    def counted_steps(self) -> tuple[int, ...]:
        return tuple(filter(None, (None if self.aim is Aim.INVARIANT else self.steps, self.after)))

    def holds_free_values(self) -> bool:
        return self.holds_values

    def text(self, when: str, then: str) -> str:
        aim = {
            Aim.INVARIANT: "for ever",
            Aim.ALWAYS: f"for {self.steps} step(s)",
            Aim.REACH: f"within {self.steps} step(s)",
        }[self.aim]
        aim += f", from step {self.after} on" * bool(self.after) + ", with held values" * self.holds_values
        return f"from {when}: " * self.has_start + f"{then} {aim}"

    def demand(self, then: str, outputs: Sequence[Variable]) -> str:
        if self.starts_in_condition:
            return f"Once this is true, it stays true for ever:\n{then}"
        first = f"step {self.after}" if self.after else "the start"
        aim = {
            Aim.INVARIANT: f"All the time from {first} on, for ever",
            Aim.ALWAYS: f"All the time from {first} to step {self.steps}",
            Aim.REACH: f"At least once by step {self.steps}",
        }[self.aim]
        return aim + ", starting from any covered state" * (not self.has_start) + f":\n{then}"

    def default_name(self, when: str, then: str) -> str:
        return self.text(when, then)

    def restricted(self, prop: Property, condition: Formula) -> Property:
        if self.starts_in_condition:
            # It starts anywhere in its own condition, and one step decides it.
            prop = replace(prop, kind=replace(self, has_start=True, steps=1), when=prop.then)
        return super().restricted(prop, condition)


@dataclass(frozen=True)
class AtRest(Kind):
    """The property is about the steady states of the closed loop that meet its `when`."""

    label = "steady state"
    report_note = "This covers unstable steady states too. It does not say that the plant settles."
    needs_plant = True
    not_near_because = "the plant, and not a log, says where the steady states are"
    vacuous_because = "no steady state within the ranges meets the assumptions and the `when`"

    near: Formula | None = None
    """Only look for a violation, and start where the inputs meet this. No key of a spec sets it."""

    def text(self, when: str, then: str) -> str:
        return super().text(when, f"{then} at rest")

    def demand(self, then: str, outputs: Sequence[Variable]) -> str:
        return f"In every steady state of the policy and the plant model:\n{then}"

    def default_name(self, when: str, then: str) -> str:
        return super().default_name(when, f"{then} at rest")

    def restricted(self, prop: Property, condition: Formula) -> Property:
        # Another policy rests somewhere else, so the condition itself would leave no steady state.
        return replace(prop, kind=replace(self, near=condition))


@dataclass(frozen=True)
class EdgeLimit(Kind):
    """A limit on the change between neighbouring regions. The property's `when` selects the facets."""

    label = "border"
    report_note = "It is about the places where the policy switches to another linear law, without rounding."
    verdict_note = "this is about the real-valued function, without the model's rounding."
    needs_neighbourhood = True
    not_near_because = "it rests on the graph of all regions within the ranges"

    cosine: Fraction | None
    jumps: Mapping[int, Fraction]
    """By the output's position. Empty if the limit is on the cosine distance."""

    def scales_by_ranges(self) -> bool:
        return self.cosine is not None

    def demand(self, then: str, outputs: Sequence[Variable]) -> str:
        if self.cosine is not None:
            return (
                f"No gain changes abruptly by more than {write_number(self.cosine)}, on a scale from 0 for "
                "no change to 2 for the reversal of a very steep gain (the cosine distance)"
            )
        limits = ((outputs[i], write_number(limit)) for i, limit in self.jumps.items())
        return ", and ".join(
            f"{y.name} never jumps by more than {size} {y.unit}".rstrip() for y, size in limits
        )

"""A trajectory as a user sees it: in the spec's names, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from verifier.core.encodings.replay import ReplayedValue
from verifier.runtime.serialising import Serialisable


class Ending(StrEnum):
    """What is wrong at the last step."""

    LEAVES_DOMAIN = "leaves_domain"
    BREAKS_CONDITION = "breaks_condition"
    NOT_REACHED = "not_reached"
    AT_REST = "breaks_at_rest"
    """It is a steady state, under constant disturbances. Any steps before it are simulated."""

    def summary(self, last: int, outside: Sequence[str], instant: float | None = None, unit: str = "") -> str:
        """Puts it in words. An audit stores them, so they are part of its format."""
        if instant is not None:
            time = f"{instant:.6g} {unit}".rstrip()
            return f"breaks the condition at time {time}, between steps {last - 1} and {last}"
        if self is Ending.LEAVES_DOMAIN:
            cause = f"{', '.join(outside)} out of range" if outside else "`assume` cannot be met"
            return f"leaves the domain at step {last} ({cause})"
        if self is Ending.AT_REST:
            fault = f"has {', '.join(outside)} out of range" if outside else "breaks the condition"
            rests = f"settles by step {last} in a steady state" if last else "stays in this steady state"
            return f"{rests}, which {fault}"
        if self is Ending.NOT_REACHED:
            return f"has not reached the condition by step {last}"
        return f"breaks the condition at step {last}"


class ReplayedStep(NamedTuple):
    """One step of a trajectory, as the replay has computed it."""

    state: dict[str, ReplayedValue]
    outputs: dict[str, ReplayedValue]
    disturbances: dict[str, ReplayedValue]
    time: ReplayedValue | None = None

    def to_values(self) -> dict[str, object]:
        exact = {name: replace(x, is_text=True) for name, x in (self.state | self.disturbances).items()}
        return {key: value for key, value in self._asdict().items() if value is not None} | {"exact": exact}


class ReplayedRun(NamedTuple):
    """A confirmed trajectory, whose numbers say how far they may differ on another machine."""

    steps: Sequence[ReplayedStep]
    ending: Ending
    outside: Sequence[str]
    is_between_samples: bool = False

    def to_values(self) -> dict[str, object]:
        """Nests the values as the JSON of its `trajectory` does."""
        steps = [step.to_values() for step in self.steps]
        values = {"steps": steps, "ending": self.ending.value, "outside": [*self.outside]}
        return values | ({"between_samples": True} if self.is_between_samples else {})

    @property
    def trajectory(self) -> "Trajectory":
        steps = (
            Step(
                exact_state={name: value.exact for name, value in step.state.items()},
                outputs={name: float(value.exact) for name, value in step.outputs.items()},
                exact_disturbances={name: value.exact for name, value in step.disturbances.items()},
                time=float(step.time.exact) if step.time else None,
            )
            for step in self.steps
        )
        return Trajectory(tuple(steps), self.ending, tuple(self.outside), self.is_between_samples)


@dataclass(frozen=True)
class Step(Serialisable):
    """One step of a trajectory: the state, the policy's outputs there, and what disturbs the next step."""

    exact_state: dict[str, Fraction]
    """The inputs and the unobserved states. Outside the domain, only those that have a `next`."""
    outputs: dict[str, float]
    """Empty outside the domain."""
    exact_disturbances: dict[str, Fraction]
    """Those that lead to the next step. Empty at the last one."""
    time: float | None = None
    """With rates: since the start. Each later state is then the middle of a narrow enclosure."""
    faults: dict[str, float] | None = None
    """For a property with `fault`: what each failed sensor reads at this step."""
    encoded: "Step | None" = field(default=None, repr=False, compare=False)
    """The same step with the sensors' flags and readings among its state. It is not in the JSON."""

    json_keys = "state outputs disturbances"

    @property
    def state(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.exact_state.items()}

    @property
    def disturbances(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.exact_disturbances.items()}

    @property
    def values(self) -> dict[str, float]:
        return self.state | self.outputs | self.disturbances

    def json_extras(self) -> dict[str, object]:
        time = {} if self.time is None else {"time": self.time}
        faults = {} if self.faults is None else {"faults": self.faults}
        return {**time, **faults, "exact": self.exact_state | self.exact_disturbances}


@dataclass(frozen=True)
class Trajectory(Serialisable):
    """The steps up to a fault. The outputs are onnxruntime's, or under `arithmetic: real` the exact ones."""

    steps: Sequence[Step]
    ending: Ending
    outside: tuple[str, ...] = ()
    """The names whose last value is out of range. If it leaves the domain without any, `assume` fails."""
    between_samples: bool = False
    """The last step is an instant before the next sample, with the outputs that are still held."""

    json_keys = "steps ending outside"

    @property
    def summary(self) -> str:
        instant = self.steps[-1].time if self.between_samples else None
        return self.ending.summary(len(self.steps) - 1, self.outside, instant)

    def json_extras(self) -> dict[str, object]:
        return {"between_samples": True} if self.between_samples else {}

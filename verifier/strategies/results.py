"""What `check` returns."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from verifier.core.encodings.closed_loop.trajectories import Trajectory
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.grid.state import GridState
from verifier.prover.answers import Method
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Shortage
from verifier.runtime.caching import cached_property
from verifier.runtime.serialising import Serialisable
from verifier.strategies.diagnosis import Diagnosis
from verifier.strategies.near_rows import NearRows, near_json

NOT_STARTED = "time ran out before its turn came"


def finite(value: float | None) -> float | None:
    """Turns infinity and NaN, which JSON lacks, into None."""
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class LocalLaw(Serialisable):
    """An output near a point: `sum(gains[name] * input) + offset`, before its activation if `squashed`."""

    gains: dict[str, float]
    offset: float
    squashed: bool = False


@dataclass(frozen=True)
class Counterexample(Serialisable):
    """A point that breaks a property, in the spec's names and units."""

    exact_inputs: dict[str, Fraction]
    outputs: dict[str, float]
    """The outputs that the verdict is about: onnxruntime's, or under `arithmetic: real` the exact ones."""
    real_outputs: dict[str, float] | None
    """Computed without rounding. None at a tie of irrational numbers."""
    runtime_outputs: dict[str, float] | None
    """From onnxruntime, after the spec's own operations. None if it returns NaN or infinity."""
    replays: bool
    """The point breaks the property in onnxruntime."""
    region: int | None = None
    """Its region's number in the exact tree. Only the region method numbers regions."""
    laws: dict[str, LocalLaw] = field(default_factory=dict)
    """The control law in that region, for the outputs that have one."""
    slopes: dict[str, float] = field(default_factory=dict)
    """Each slope that the property names, as it is written there."""
    perturbed: "Counterexample | None" = None
    """The second point of a property with `perturb`."""
    trajectory: Trajectory | None = None
    """For a closed-loop property. The other fields are about its first step, or its steady state."""
    regions: tuple[int, int] | None = None
    """For a limit on kinks or jumps: the two regions whose facet the point is on."""
    facet: dict[str, Any] | None = None
    """What changes there, as in the findings of `graph`, with a line of `text`."""
    exact_faults: dict[str, Fraction] | None = None
    """For a property with `fault`: what each failed sensor reads. `inputs` has the true values."""
    errors: dict[str, float] | None = None
    """At a `perturbed` point: what is added to each reading that is not just one of `inputs`."""
    grid: dict[str, float] | None = None
    """For a spec with a grid: all its quantities at `inputs`."""
    grid_steps: list[dict[str, float] | None] | None = None
    """The same at each step of the trajectory. None for a state that has left the domain."""
    witness: Witness | None = field(default=None, repr=False)
    """The inputs of the query that it breaks, from which an audit replays it. It is not in the JSON."""
    power_flow: GridState | None = None
    """On a grid: its state, and what pandapower made of it. The JSON has it as `pandapower`."""

    json_keys = (
        "inputs outputs exact_inputs real_outputs runtime_outputs replays region regions facet laws slopes "
        "perturbed trajectory"
    )

    @property
    def inputs(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.exact_inputs.items()}

    @property
    def faults(self) -> dict[str, float] | None:
        exact = self.exact_faults
        return None if exact is None else {name: float(value) for name, value in exact.items()}

    def json_extras(self) -> dict[str, object]:
        extras = {
            "faults": self.faults,
            "errors": self.errors,
            "grid": self.grid,
            "grid_steps": self.grid_steps,
            "pandapower": self.power_flow,
        }
        return {key: value for key, value in extras.items() if value is not None}


@dataclass(frozen=True)
class ViolatingRegions(Serialisable):
    """The regions in which the property fails on a part that has volume."""

    numbers: tuple[int, ...]
    of: int
    """The number of regions in the tree."""
    share: float
    """Of the domain, taken up by these regions. The property may hold on parts of them."""
    share_is_estimate: bool
    complete: bool
    """Every region was examined."""


@dataclass(frozen=True)
class PropertyResult(Serialisable):
    """The verdict on one property, with all that explains it."""

    name: str
    line: int
    text: str
    verdict: Verdict
    method: Method
    seconds: float
    margin: float | None = None
    """How far `then` is from failing, in its own units, at the worst point found. Negative where it fails."""
    margin_is_least: bool = False
    """No point has a smaller margin over the reals. Otherwise it is only the least that the search met."""
    margin_unit: str = field(default="", kw_only=True)
    """Empty if it does not follow from the spec's units."""
    limits: tuple[LimitMargin, ...] = field(default=(), kw_only=True)
    """Those that the counterexample misses, the worst first, or the one with the margin."""
    nearest_comparison: int | None = field(default=None, kw_only=True, repr=False, compare=False)
    """Without a counterexample: the position of the atom of `then` that has the margin, if that is known."""
    description: str = field(default="", kw_only=True)
    requirement: str = field(default="", kw_only=True)
    counterexample: Counterexample | None = None
    violating_regions: ViolatingRegions | None = None
    near: NearRows | None = field(default=None, kw_only=True)
    """From `check` near a trace, unless it holds or is vacuous: the rows near which it fails or is proved."""
    proved_share: float | None = None
    """For `unknown`: at least this share of the states that meet the assumptions and `when` is proved."""
    diagnosis: Diagnosis | None = field(default=None, kw_only=True)
    """For `unknown`, from `check`: what is proved, the worst that was found, and what to try next."""
    reason: str = ""
    """For `unknown`, what ran out or failed; for `marginal`, a step that may overflow."""
    cut_short_by: Shortage | None = None
    """For `unknown`: what ended the search, unless it gave up by itself."""
    holds_over_reals: bool | None = None
    """Set when the verdict is due to rounding."""
    loosen_by: Fraction | None = None
    """For such a verdict: `then` is proved as deployed once each of its limits gives way by this much."""
    holds_instead: str | None = None
    """`then` with its limits moved that far."""
    escape: Trajectory | None = None
    """For an invariant that is not inductive: a step out of it, which the start may never lead to."""
    from_store: bool = False
    """A stored counterexample still breaks it, so there was no search."""
    reachable: Floats | None = field(default=None, repr=False, compare=False)
    """For a proof by reachable sets: [step, row, low and high] around them, in the order of `LoopRows`."""
    plan: Plan | None = field(default=None, repr=False, compare=False)
    """For `holds` and `vacuous`: what was proved, if a plan can express it. It is not in the JSON."""
    plan_is_repeatable: bool = field(default=False, repr=False, compare=False)
    """The plan does not depend on timing, so an audit need not search for one that does not."""

    json_keys = (
        "name verdict counterexample line text method seconds margin margin_is_least margin_unit limits "
        "description requirement violating_regions "
        "proved_share diagnosis holds_over_reals holds_instead from_store escape"
    )

    @property
    def trajectory(self) -> Trajectory | None:
        return self.counterexample.trajectory if self.counterexample else None

    def __bool__(self) -> bool:
        """True only if the property holds, so that `assert result[name]` cannot pass by accident."""
        return self.verdict is Verdict.HOLDS

    def json_extras(self) -> dict[str, object]:
        loosen_by = None if self.loosen_by is None else float(self.loosen_by)
        limits = [dict(limit) for limit in self.limits]
        extras: dict[str, object] = {"reason": self.reason or None, "loosen_by": loosen_by, "limits": limits}
        return extras | ({"near": self.near} if self.near else {})


@dataclass(frozen=True)
class CheckResult(Serialisable):
    """The verdicts on a spec's properties. `result[name]` gives one."""

    spec: Spec
    properties: tuple[PropertyResult, ...]
    seconds: float
    left_out: tuple[str, ...] = ()
    """The names of the properties that were not selected. `spec` does not have them."""

    json_keys = "verdict seconds properties left_out spec.name spec.description spec.arithmetic spec.warnings"

    @property
    def verdict(self) -> Verdict:
        """The worst of the properties' verdicts."""
        return Verdict.worst(result.verdict for result in self.properties)

    def __getitem__(self, name: str) -> PropertyResult:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, PropertyResult]:
        return {result.name: result for result in self.properties}

    def __bool__(self) -> bool:
        """True only if every property holds, so that `assert check(spec)` cannot pass by accident."""
        return self.verdict is Verdict.HOLDS

    def json_extras(self) -> dict[str, object]:
        return {
            "model": self.spec.model.path,
            "models": [model.path for model in self.spec.models],
        } | near_json(self.spec)

"""What `diff` returns."""

from dataclasses import dataclass
from enum import StrEnum

from verifier.checking.bounds import OutputBounds
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.runtime.serialising import Serialisable
from verifier.strategies.near_rows import near_json
from verifier.strategies.results import PropertyResult, finite
from verifier.surrogate.disagreement import VolumeBounds


class Standing(StrEnum):
    """Of a change against a limit. `WITHIN` and `EXCEEDED` are proved."""

    WITHIN = "within"
    EXCEEDED = "exceeded"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class LimitCheck(Serialisable):
    """One limit on the difference between two policies, and whether it is met."""

    output: str | None
    """None for the limit on the share of the domain where actions differ."""
    limit: float
    standing: Standing


@dataclass(frozen=True)
class ActionSwitch:
    """A place where the old model takes one action and the new one another."""

    output: str
    old: float
    new: float
    at: dict[str, float]
    """A confirmed example."""
    sampled_share: float
    """Of uniformly sampled points. An estimate."""
    sampled_box: dict[str, tuple[float, float]]
    """Around the points that were seen to switch. Others may lie outside it."""


@dataclass(frozen=True)
class Disagreement(Serialisable):
    """Where two policies take different actions, and on how much of the domain."""

    share: VolumeBounds
    """Proved: the share of the domain on which any discrete output differs lies between these."""
    closed: bool
    switches: tuple[ActionSwitch, ...]
    """The most common first. One that is too rare to be sampled may be missing."""


@dataclass(frozen=True)
class PropertyChange(Serialisable):
    """One property's results for the old policy and for the new one."""

    old: PropertyResult
    new: PropertyResult
    expects_violation: bool

    json_keys = "name changed regressed margin_change old new"

    @property
    def name(self) -> str:
        return self.new.name

    @property
    def changed(self) -> bool:
        return self.old.verdict is not self.new.verdict

    @property
    def regressed(self) -> bool:
        """It is newly violated, newly vacuous or no longer proved, and the spec does not expect that."""
        old, new = self.old.verdict, self.new.verdict
        is_worse = new in (Verdict.VIOLATED, Verdict.VACUOUS) or old is Verdict.HOLDS
        return self.changed and is_worse and not (self.expects_violation and new is Verdict.VIOLATED)

    @property
    def undecided(self) -> bool:
        """Whether it regressed is not known. An old policy that is `unknown` may well have met it."""
        old, new = self.old.verdict, self.new.verdict
        return new is Verdict.UNKNOWN or (old is Verdict.UNKNOWN and new is Verdict.MARGINAL)

    @property
    def margin_change(self) -> float | None:
        old, new = finite(self.old.margin), finite(self.new.margin)
        return None if old is None or new is None else new - old


@dataclass(frozen=True)
class DiffResult(Serialisable):
    """The comparison of two policies under one spec: their outputs, actions and verdicts."""

    spec: Spec
    old: Spec
    """The same spec around the old policy."""
    outputs: dict[str, OutputBounds]
    """Brackets on new minus old. Empty if no point meets the assumptions."""
    equal_over_reals: bool
    """Proved. False says nothing."""
    disagreement: Disagreement | None
    """None without a discrete output."""
    properties: tuple[PropertyChange, ...]
    gates: tuple[LimitCheck, ...]
    seconds: float

    json_keys = (
        "seconds outputs equal_over_reals disagreement properties gates complete vacuous spec.arithmetic "
        "spec.warnings"
    )

    @property
    def vacuous(self) -> bool:
        return not self.outputs

    @property
    def complete(self) -> bool:
        """Every bracket is as narrow as was asked for. They are sound either way."""
        closed = all(found.min.closed and found.max.closed for found in self.outputs.values())
        return not self.vacuous and closed and (self.disagreement is None or self.disagreement.closed)

    @property
    def exit_code(self) -> int:
        """The command's. With limits, those decide, and not the width of the brackets."""
        regressions = [change.new.verdict for change in self.properties if change.regressed]
        standings = {check.standing for check in self.gates}
        if Verdict.VIOLATED in regressions or Standing.EXCEEDED in standings:
            return Verdict.VIOLATED.exit_code
        is_within = standings == {Standing.WITHIN} if standings else self.complete
        is_undecided = any(change.undecided for change in self.properties)
        passes = is_within and not (regressions or is_undecided or self.vacuous)
        return (Verdict.HOLDS if passes else Verdict.UNKNOWN).exit_code

    def __bool__(self) -> bool:
        """Tells whether the command would succeed, so that `assert diff(...)` cannot pass by accident."""
        return not self.exit_code

    def json_extras(self) -> dict[str, object]:
        return {"model": self.spec.model.path, "against": self.old.model.path} | near_json(self.spec)

"""What the prover returns."""

from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from verifier.core.query.query import Verdict
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import ContradictionError

Point = tuple[Fraction, ...]


class Method(StrEnum):
    AUTO = "auto"
    BRANCH = "branch"
    """Branch and bound."""
    REGIONS = "regions"
    """Region by region."""


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    method: Method
    """The method that was really used."""
    point: Point | None = None
    """The counterexample; for other verdicts, the point with the least margin that was met."""
    margin: float | None = None
    """How far `then` is from failing at `point`, in its own units. Negative where it fails."""
    margin_is_least: bool = False
    """No point has a smaller margin over the reals, to six digits. Otherwise it is only the least found."""
    proved_share: float = 1.0
    """For `unknown`: the share of the domain's box that is proved, or that half-spaces exclude."""
    holds_over_reals: bool | None = None
    """Set when the verdict is due to rounding: `marginal`, or `violated` only as deployed."""
    loosen_by: Fraction | None = None
    """For such a verdict: `then` is proved as deployed once each of its limits gives way by this much."""
    reason: str = ""
    """For `unknown`: what ran out or failed."""
    cell_points: Floats | None = None
    """Region method: [cells, inputs], a point inside each cell that has a violating part with volume."""
    undefined_near: Point | None = None
    """For `unknown`: a point at which, or within rounding of which, what `reason` names is undefined."""
    example: Point | None = None
    """For `holds`, if explained: a point that meets `when`, and so shows that the verdict is not vacuous."""


@dataclass(frozen=True)
class Extreme:
    """Brackets a maximum or minimum: no value lies beyond `proved`, and the point `at` gives `reached`."""

    proved: float
    reached: float | None
    at: Point | None
    rounding: float
    """The part of the gap between the two that the rounding envelope accounts for."""
    closed: bool
    """The rest of the gap is as small as was asked for."""
    exact: Fraction | None = None
    """The bound itself, if a clip, a squashing or a list of actions gives it. `proved` rounds it outwards."""


@dataclass(frozen=True)
class Range:
    """Brackets both ends of a value's range. A point beyond a proved end raises an error."""

    low: Extreme
    high: Extreme
    unproved_because: str = ""
    """What may overflow or be undefined, and so rules out any proved end."""

    @property
    def closed(self) -> bool:
        return self.low.closed and self.high.closed

    def __post_init__(self) -> None:
        for sign, end in ((-1, self.low), (1, self.high)):
            if end.reached is not None and sign * end.reached > sign * end.proved:
                raise ContradictionError(
                    f"the range from {self.low.proved!r} to {self.high.proved!r} was proved, "
                    f"but {[*map(float, end.at or ())]} gives {end.reached!r}"
                )

"""What is known of a property that stays `unknown`."""

from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from verifier.runtime.serialising import Serialisable


class Remedy(StrEnum):
    """A change that may turn an `unknown` into a verdict."""

    MORE_TIME = "more_time"
    SELECT = "select"
    LOOSER_LIMIT = "looser_limit"
    SPLIT = "split"
    NEAR = "near"
    ASSUME = "assume"
    NARROW = "narrow"
    SMALLER_ERROR = "smaller_error"
    SMALLER_NETWORK = "smaller_network"


@dataclass(frozen=True)
class Advice(Serialisable):
    """A remedy, worded for one property."""

    remedy: Remedy
    text: str


@dataclass(frozen=True)
class Diagnosis(Serialisable):
    """The bound and the ranges are proved as a `holds` is, in the spec's arithmetic, and each by itself."""

    gap: Fraction | None = None
    """`then` is proved on the whole domain once each of its limits gives way by this much."""
    proved_bound: str | None = None
    """`then` with its limits moved that far."""
    worst_value: str | None = None
    """For a single limit: the value that came closest to it, such as `q = 0.31 Mvar`."""
    worst_inputs: dict[str, float] | None = None
    """Where the result's `margin` was found."""
    proved_ranges: dict[str, tuple[Fraction, Fraction]] | None = None
    """The property is proved where these inputs, or a loop's starting values, lie in these ranges."""
    samples: int = 0
    """The number of states from which the result's `proved_share` is estimated. 0 if it is exact."""
    search_share: float = 0.0
    """Of the search, as the progress shows it. It is no share of the domain."""
    seconds_needed: float | None = None
    """For the rest of the search at its recent pace. None if it has made no headway of late."""
    advice: tuple[Advice, ...] = ()

    def json_extras(self) -> dict[str, object]:
        ranges = {name: [*map(float, ends)] for name, ends in (self.proved_ranges or {}).items()}
        return {"gap": self.gap and float(self.gap), "proved_ranges": ranges or None}

"""Brackets the lowest and highest value of each of a spec's outputs."""

import math
from dataclasses import dataclass
from typing import Unpack

from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Extreme, Range
from verifier.prover.ranges import bracket
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.runtime.time_scheduler import share_time
from verifier.spec.load import as_spec


@dataclass(frozen=True)
class Bracket(Serialisable):
    """The true extreme lies between `reached` and `proved`."""

    proved: float
    """No value lies beyond it, rounding included. Infinite if nothing could be proved."""
    reached: float | None
    at: dict[str, float] | None
    """The inputs that give `reached`."""
    rounding: float
    """The part of the gap between the two that the rounding envelope accounts for."""
    closed: bool
    """The rest of the gap is as small as was asked for."""


@dataclass(frozen=True)
class OutputBounds(Serialisable):
    min: Bracket
    max: Bracket
    unproved_because: str = ""
    """What may overflow or be undefined, and so rules out a proved bound."""


@dataclass(frozen=True)
class BoundsResult(Serialisable):
    spec: Spec
    outputs: dict[str, OutputBounds]
    """Empty if no point meets the assumptions."""
    seconds: float

    json_keys = "seconds outputs complete vacuous spec.arithmetic spec.warnings"

    @property
    def vacuous(self) -> bool:
        return not self.outputs

    @property
    def complete(self) -> bool:
        return not self.vacuous and all(ends.min.closed and ends.max.closed for ends in self.outputs.values())


def bounds(
    spec: Spec | PathLike,
    *,
    model: PathLike | None = None,
    gap: float = 0.01,
    **keywords: Unpack[OptionKeywords],
) -> BoundsResult:
    """Brackets each output's extremes, to the share `gap` of its range, the rounding envelope aside.

    At a time-out or Ctrl-C the brackets are still sound, only wider. The spec's properties are ignored.
    """
    options = Options(**keywords)
    if not 0 <= gap < math.inf:
        raise BadInputError(f"the gap is a share of the output's range, such as 0.01, not {gap}")
    loaded = as_spec(spec, model)
    budget, started = options.start(), clock.now()

    exported = as_exported(loaded)

    def attempt(position: int, share: Budget) -> Range | None:
        entry = exported.output, position
        return bracket(loaded.input, loaded.domain, exported.assumption, entry, loaded.arithmetic, gap, share)

    def is_final(found: Range | None) -> bool:
        return found is None or found.closed or bool(found.unproved_because)

    with options.running(subjects_of(loaded), budget) as budget:
        ranges = share_time(loaded.output_names, attempt, is_final, budget)
    outputs = {
        name: named_bounds(loaded, found)
        for name, found in zip(loaded.output_names, ranges, strict=True)
        if found is not None
    }
    return BoundsResult(loaded, {} if None in ranges else outputs, clock.now() - started)


def named_bounds(spec: Spec, found: Range) -> OutputBounds:
    return OutputBounds(_named(spec, found.low), _named(spec, found.high), found.unproved_because)


def _named(spec: Spec, extreme: Extreme) -> Bracket:
    at = None if extreme.at is None else dict(zip(spec.input_names, map(float, extreme.at), strict=True))
    return Bracket(float(extreme.proved), extreme.reached, at, float(extreme.rounding), bool(extreme.closed))

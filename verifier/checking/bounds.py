"""Brackets the lowest and highest value of each of a spec's outputs, and of each bus's voltage."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Unpack

from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.checking.envelopes.results import Envelope
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Extreme, Range
from verifier.prover.ranges import bracket
from verifier.query.decimals import decimal_step, rounded_up
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.runtime.time_scheduler import share_time
from verifier.spec.load import as_spec
from verifier.strategies.near_rows import near_json

if TYPE_CHECKING:
    from verifier.strategies.bus_ranges import BusRanges

# Tuning: no verdict's soundness depends on these.
CHEAP_BOXES_ON_GRID = 1000
"""For each output. A policy that reads many voltages may need minutes for the rest of the gap."""
NEAR_SECONDS = 60.0
"""Without a time-out, for all brackets near a trace. With many inputs they never close."""
_BUSES_SHARE, _OUTPUTS_SHARE = 0.7, 1 / 2
"""Of the time that is left, for what is cheap."""
_ENVELOPES_SHARE = 0.75
"""Of the time. They come before the brackets."""
_MOST_DIGITS = 9
"""Of a proved end as a decimal."""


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
    exact: Fraction | None = None
    """The bound itself, if a clip, a squashing or a list of actions gives it. `proved` rounds it outwards."""


@dataclass(frozen=True)
class OutputBounds(Serialisable):
    min: Bracket
    max: Bracket
    unproved_because: str = ""
    """What may overflow or be undefined, and so rules out a proved bound."""

    @property
    def closed(self) -> bool:
        return self.min.closed and self.max.closed

    @property
    def in_decimals(self) -> tuple[Fraction | None, Fraction | None]:
        """The proved ends as short decimals, rounded outwards. None for an end that is not proved."""
        return _in_decimals(self.min, -1, self.max.proved), _in_decimals(self.max, 1, self.min.proved)


def _in_decimals(end: Bracket, sign: int, other_end: float) -> Fraction | None:
    """Rounds by less than a thousandth of the range, and a tenth of the gap to the value reached."""
    if not math.isfinite(end.proved):
        return None
    bound = Fraction(end.proved) if end.exact is None else end.exact
    finest = decimal_step(abs(bound) / 10 ** (_MOST_DIGITS - 1))
    rooms = abs(end.proved - other_end) / 1000, abs(end.proved / 10 - (end.reached or 0.0) / 10)
    step = finest if end.exact is not None else max(decimal_step(min(rooms)), finest)
    if not bound:
        return bound
    if sign * bound % step < step / 100:  # The runtime's tanh may just exceed 1. That is no reason for 1.001.
        step = max(step / 1000, finest)
    return sign * rounded_up(sign * bound, step)


@dataclass(frozen=True)
class VoltageEnd(Serialisable):
    """In pu. The true extreme lies between `reached` and `proved`."""

    proved: float
    """No voltage lies beyond it, rounding included. Infinite if nothing could be proved."""
    reached: float | None
    """In a state that was solved in floating point, without the policy's rounding."""
    state: int | None
    """That state's position in `VoltageBounds.states`."""
    closed: bool
    """The two are within 0.003 pu."""


@dataclass(frozen=True)
class BusBounds(Serialisable):
    min: VoltageEnd
    max: VoltageEnd


@dataclass(frozen=True)
class VoltageBounds(Serialisable):
    at_rest: bool
    """The ranges are those over all steady states. Otherwise they are over the whole domain."""
    buses: dict[str, BusBounds]
    """By the voltage's name, such as `vm_17`."""
    states: list[dict[str, float]]
    """Those that reach the ends. Many buses share one."""
    unproved_because: str

    @property
    def complete(self) -> bool:
        return all(ends.min.closed and ends.max.closed for ends in self.buses.values())


@dataclass(frozen=True)
class BoundsResult(Serialisable):
    spec: Spec
    outputs: dict[str, OutputBounds]
    """Empty if no point meets the assumptions."""
    seconds: float
    voltages: VoltageBounds | None = None
    """On a grid."""
    envelopes: Mapping[str, Envelope] = field(default_factory=dict)
    """By the output's name, if they were asked for."""

    json_keys = "seconds outputs complete vacuous spec.arithmetic spec.warnings"

    def json_extras(self) -> dict[str, object]:
        extras: dict[str, object] = {"voltages": self.voltages} if self.voltages else {**near_json(self.spec)}
        return extras | ({"envelopes": self.envelopes} if self.envelopes else {})

    @property
    def vacuous(self) -> bool:
        return not self.outputs

    @property
    def complete(self) -> bool:
        are_closed = all(ends.closed for ends in self.outputs.values())
        are_closed &= all(envelope.closed for envelope in self.envelopes.values())
        return not self.vacuous and are_closed and (self.voltages is None or self.voltages.complete)


def bounds(
    spec: Spec | PathLike,
    *,
    model: PathLike | None = None,
    gap: float = 0.01,
    buses: bool = True,
    against: str | None = None,
    of: Sequence[str] | None = None,
    **keywords: Unpack[OptionKeywords],
) -> BoundsResult:
    """Brackets each output's extremes, to the share `gap` of its range, the rounding envelope aside.

    On a grid it brackets each bus's voltage too, unless `buses` is false.
    With `against`, the name of an input, it also proves each output's envelope as a function of that input,
    or only those of the outputs in `of`.
    At a time-out or Ctrl-C the results are still sound, only wider. No property of the spec is assumed.
    """
    options = Options(**keywords)
    if not 0 <= gap < math.inf:
        raise BadInputError(f"the gap is a share of the output's range, such as 0.01, not {gap}")
    if of and against is None:
        raise BadInputError("to choose the outputs that get an envelope, also name its input with --against")
    loaded = as_spec(spec, model)
    chosen = [*dict.fromkeys([of] if isinstance(of, str) else of or loaded.output_names)]
    budget, started = options.start(), clock.now()
    with options.running(subjects_of(loaded), budget) as budget:
        budget = budget.at_most(NEAR_SECONDS if loaded.near and options.timeout is None else math.inf)
        found = {}
        if against is not None:
            with clock.paused():
                from verifier.checking.envelopes.proving import tightened_envelopes
            found = tightened_envelopes(loaded, chosen, against, gap, budget.share(_ENVELOPES_SHARE))
        if loaded.grid and buses:
            outputs, voltages = _with_voltages(loaded, gap, budget)
        else:
            outputs, voltages = output_bounds(loaded, gap, budget), None
    envelopes = {
        name: found[name].within(*ends.in_decimals, ends.unproved_because)
        for name, ends in outputs.items()
        if name in found
    }
    return BoundsResult(loaded, outputs, clock.now() - started, voltages, envelopes)


def output_bounds(spec: Spec, gap: float, budget: Budget, boxes: float = math.inf) -> dict[str, OutputBounds]:
    """Brackets each output within so many subproblems. Returns nothing if no point meets the assumptions."""
    exported = as_exported(spec)

    def attempt(position: int, share: Budget) -> Range | None:
        entry, share = (exported.output, position), share.within(Effort(boxes))
        return bracket(spec.input, spec.domain, exported.assumption, entry, spec.arithmetic, gap, share)

    def is_final(found: Range | None) -> bool:
        return found is None or found.closed or bool(found.unproved_because)

    ranges = share_time(spec.output_names, attempt, is_final, budget)
    named = zip(spec.output_names, ranges, strict=True)
    return {} if None in ranges else {name: named_bounds(spec, found) for name, found in named if found}


def _with_voltages(
    spec: Spec, gap: float, budget: Budget
) -> tuple[dict[str, OutputBounds], VoltageBounds | None]:
    """Does what is cheap for the buses and for the outputs first, and then the rest of each."""
    with clock.paused():
        from verifier.strategies.bus_ranges import BusRanges
    budget.progress("bus voltages", 0.0)
    ranges = BusRanges(spec, share := budget.share(_BUSES_SHARE))
    ranges.prove_cheaply(share, extreme_tries=1)
    if not (outputs := output_bounds(spec, gap, budget.share(_OUTPUTS_SHARE), CHEAP_BOXES_ON_GRID)):
        return {}, None
    ranges.close(budget)
    if not budget.spent and not all(ends.closed for ends in outputs.values()):
        outputs = {
            name: _tighter(outputs[name], ends) for name, ends in output_bounds(spec, gap, budget).items()
        }
    return outputs, _named_voltages(spec, ranges)


def _tighter(first: OutputBounds, second: OutputBounds) -> OutputBounds:
    """Keeps an end of the first where the second was cut short before it got as far."""
    low = second.min if second.min.closed or second.min.proved >= first.min.proved else first.min
    high = second.max if second.max.closed or second.max.proved <= first.max.proved else first.max
    return OutputBounds(low, high, second.unproved_because)


def _named_voltages(spec: Spec, found: "BusRanges") -> VoltageBounds:
    assert spec.plant is not None
    names = [variable.name for variable in (*spec.inputs, *spec.plant.states, *spec.plant.disturbances)]
    states, buses = dict[tuple[float, ...], int](), {}
    for (bus, *columns), closed in zip(found.ends(), found.is_closed.T.tolist(), strict=True):
        ends = (
            VoltageEnd(proved, reached, states.setdefault(tuple(point), len(states)), is_closed)
            if math.isfinite(reached)
            else VoltageEnd(proved, None, None, False)
            for proved, reached, point, is_closed in zip(*(c.tolist() for c in columns), closed, strict=True)
        )
        buses[f"vm_{bus}"] = BusBounds(*ends)
    named = [dict(zip(names, state, strict=False)) for state in states]
    return VoltageBounds(found.voltages.at_rest, buses, named, found.unproved_because)


def named_bounds(spec: Spec, found: Range) -> OutputBounds:
    return OutputBounds(_named(spec, found.low), _named(spec, found.high), found.unproved_because)


def _named(spec: Spec, extreme: Extreme) -> Bracket:
    at = None if extreme.at is None else dict(zip(spec.input_names, map(float, extreme.at), strict=True))
    rounding, closed = float(extreme.rounding), bool(extreme.closed)
    return Bracket(float(extreme.proved), extreme.reached, at, rounding, closed, extreme.exact)

"""Finds properties that no policy can meet together, and a state that shows it.

A state is only a guess until the prover has shown that no outputs at all meet the properties there. In that
query the state is constant, and the outputs are the inputs.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.query.composing import substituted
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, Formula, all_of, any_of, negate
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.core.spec.terms import constant
from verifier.prover.answers import Decision, Point
from verifier.prover.decide import decide
from verifier.repairing.guards.requirements import Ban, Limit, Requirements, limits_outputs, without_slopes
from verifier.repairing.request import CannotRepairError, squash_ends
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.serialising import Serialisable
from verifier.spec.output_sections import output_sections

LARGEST_OUTPUT = Fraction(NumberType.FLOAT32.largest)
"""Soundness: a conflict must cover every number that a model can give, however far from the spec's own."""

# Tuning: no verdict's soundness depends on this.
_MOST_SUBPROBLEMS = 5000


@dataclass(frozen=True)
class Conflict(Serialisable):
    """Properties that are proved to rule out all outputs at one state. No fewer were found to, anywhere."""

    properties: tuple[str, ...]
    exact_state: dict[str, Fraction]
    output_ranges: dict[str, tuple[float, float]]
    """What the proof covers of each output that the properties read."""

    json_keys = "properties state exact_state output_ranges"

    @property
    def state(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.exact_state.items()}


class ConflictSearch:
    """Looks for a conflict among the properties of single states."""

    def __init__(self, spec: Spec, states: Floats, budget: Budget) -> None:
        self._spec, self._budget = spec, budget.single_core()
        self._properties = [p for p in spec.properties if limits_outputs(p) and not p.changes_readings]
        self._derived, self._requirements = Requirements(spec, states), dict[str, list[Limit | Ban]]()
        for prop in self._properties:
            try:
                self._requirements[prop.name] = self._derived.of(prop)
            except CannotRepairError:
                self._requirements[prop.name] = []
        self._ranges = self._output_ranges()

    def search(self, suspects: Iterable[Point]) -> Conflict | None:
        """Tries the states at which limits cross, and then these."""
        props = self._properties
        if (state := self._state_for(props, suspects)) is None:
            return None
        for prop in self._properties:
            others = [other for other in props if other is not prop]
            if others and (elsewhere := self._state_for(others, [state])) is not None:
                props, state = others, elsewhere
        return self._conflict(props, state)

    def at_any(self, suspects: Iterable[Point]) -> Conflict | None:
        """Tries only these states."""
        found = next((state for state in suspects if self._is_proved(self._properties, state)), None)
        return None if found is None else self.search([found])

    def _conflict(self, props: Sequence[Property], state: Point) -> Conflict:
        spec, ranges = self._spec, self._ranges
        for digits in (2, 4, 6):
            short = tuple(Fraction(f"{float(value):.{digits}g}") for value in state)
            if spec.domain.contains(short) and self._is_proved(props, short):
                state = short
                break
        read = sorted({i for prop in props for i in prop.named_outputs})
        return Conflict(
            tuple(prop.name for prop in props),
            dict(zip(spec.input_names, state, strict=True)),
            {spec.output_names[i]: (float(ranges.lower[i]), float(ranges.upper[i])) for i in read},
        )

    def _state_for(self, props: Sequence[Property], suspects: Iterable[Point]) -> Point | None:
        candidates = itertools.chain(suspects, self._crossings(props))
        return next((state for state in candidates if self._is_proved(props, state)), None)

    def _decide(self, query: Query) -> Decision:
        return decide(query, self._budget.within(Effort(_MOST_SUBPROBLEMS)), explain=False)

    def _claim(self, props: Sequence[Property]) -> Formula:
        """States that the assumptions are true, and that one of the properties is not."""
        broken = (all_of([prop.when, negate(without_slopes(prop))]) for prop in props)
        return all_of([self._spec.assumption, any_of(broken)])

    def _is_proved(self, props: Sequence[Property], state: Point) -> bool:
        """Proves that at this state all outputs break one of the properties."""
        if not props or not self._spec.domain.contains(state):
            return False
        outputs = ir.Input(size=self._ranges.size)
        swaps = {self._spec.input: build.constant(list(state)), self._spec.output: outputs}
        [claim] = substituted([self._claim(props)], swaps)
        return (
            self._decide(Query(outputs, self._ranges, claim, arithmetic=Arithmetic.REAL)).verdict
            is Verdict.HOLDS
        )

    def _output_ranges(self) -> Domain:
        """Returns what the spec's own processing, or an argmax, leaves of each output."""
        outputs, ranges = self._spec.outputs, {}
        for i, section in enumerate(output_sections(self._spec)):
            far = LARGEST_OUTPUT * max(abs(section.scale), Fraction(1)) + abs(section.offset)
            ends = squash_ends(section) or [-far, far]
            if clip := section.clip:
                ends = [min(max(end, clip[0]), clip[1]) for end in ends]
            ranges[i] = min(ends), max(ends)
        values = {i: output.values for i, output in enumerate(outputs) if output.values}
        ranges |= {i: (options[0], options[-1]) for i, options in values.items()}
        anything = (-LARGEST_OUTPUT,) * len(outputs), (LARGEST_OUTPUT,) * len(outputs)
        return Domain(*anything, discrete=values).with_ranges(ranges)

    def _crossings(self, props: Sequence[Property]) -> Iterator[Point]:
        """Yields for each output a state, if the prover finds one, at which its limits leave it no value."""
        spec = self._spec
        found = [each for prop in props for each in self._requirements[prop.name]]
        for i, output in enumerate(spec.outputs):
            if output.values:
                bans = [each for each in found if isinstance(each, Ban) and each.output == i]
                crossing = all_of(any_of(ban.when for ban in bans if ban.action == a) for a in output.values)
            else:
                crossing = self._crossing_limits(
                    [x for x in found if isinstance(x, Limit) and x.output == i], i
                )
            if crossing != FALSE:
                query = Query(spec.input, spec.domain, negate(crossing), spec.assumption, Arithmetic.REAL)
                if (decision := self._decide(query)).verdict is Verdict.VIOLATED and decision.point:
                    yield decision.point

    def _crossing_limits(self, limits: Sequence[Limit], output: int) -> Formula:
        """States that some floor on the output lies above some ceiling, where both apply."""
        ends = (-1, self._ranges.lower[output]), (1, self._ranges.upper[output])
        own = [Limit(output, side, constant(end), False, all_of([])) for side, end in ends]
        plain = [
            x
            for x in (*limits, *own)
            if self._derived.outputs not in ir.ancestry(n for n, _ in x.bound.weights)
        ]
        return any_of(
            all_of(
                [
                    low.when,
                    high.when,
                    low.bound.minus(high.bound).is_positive(not (low.strict or high.strict)),
                ]
            )
            for low in plain
            for high in plain
            if low.side < 0 < high.side
        )

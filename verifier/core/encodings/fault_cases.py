"""The encoding of a property with `at_most: N`: one case for each set of N sensors.

In a case, any of its sensors may fail and the others work. Every set of at most N lies within some case, so
the cases together imply the property, and a counterexample to one breaks it. A witness's point is the case's
number, followed by a witness of that case.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.encoding import Encoding, Obligation, paired
from verifier.core.encodings.obligations import encoding_for, encoding_in_one_case
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.query import Query
from verifier.core.spec.spec import Kind, Property
from verifier.runtime.caching import cached_property

if TYPE_CHECKING:
    from verifier.core.encodings.replay import Replay


class FaultCasesEncoding(Encoding[Kind]):
    """Lists the obligations of every case, each by the encoding of the property's own kind."""

    def _with_margin(self, prop: Property) -> Property:
        return prop  # Each case's encoding tightens its own.

    @cached_property
    def cases(self) -> list[Property]:
        """The property, with its fault narrowed to each set of sensors."""
        fault = self.prop.fault
        assert fault is not None
        subsets = combinations(fault.ranges.items(), fault.at_most)
        return [replace(self.prop, fault=replace(fault, ranges=dict(subset))) for subset in subsets]

    def case(self, number: int) -> Encoding[Any]:
        return encoding_for(self.spec, self.cases[number], self.margin)

    def sensors_of(self, number: int) -> str:
        fault = self.cases[number].fault
        assert fault is not None
        return " and ".join(fault.ranges)

    @cached_property
    def whole(self) -> Encoding[Any]:
        """The property as one problem, in which a half-space limits the number of failed sensors."""
        return encoding_in_one_case(self.spec, self.prop, self.margin)

    @property
    def has_margin(self) -> bool:
        return self.case(0).has_margin

    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        """Lists each case's obligations. One that applies to no point may have the plan of a `vacuous`."""
        for number, part in paired(range(len(self.cases)), plan.cases):
            case = self.case(number)
            part.check_choices()
            if part.margin:
                raise RejectedError("a case has a margin of its own")
            if part.argument == case.vacuity_argument and part.argument not in case.arguments:
                yield from self._labelled(number, case.vacuity_obligations(part))
            else:
                case.check_argument(part.with_margin(self.margin))
                yield from self._labelled(number, case.obligations(part))

    def vacuity_obligations(self, plan: Plan) -> Iterable[Obligation]:
        for number in range(len(self.cases)):
            yield from self._labelled(number, self.case(number).vacuity_obligations(plan))

    def _labelled(self, number: int, obligations: Iterable[Obligation]) -> Iterator[Obligation]:
        sensors = self.sensors_of(number)
        return (Obligation(f"{label}, if {sensors} may fail", query) for label, query in obligations)

    def non_vacuity_query(self) -> Query:
        return self.whole.non_vacuity_query()

    def _in_case(self, witness: Witness) -> Iterator[tuple[Encoding[Any], Witness]]:
        """Yields the witness's case and the rest of it, unless it names none."""
        for number in witness.exact_point[:1]:
            if number.denominator == 1 and 0 <= number < len(self.cases):
                yield self.case(int(number)), witness.model_copy(update={"point": witness.point[1:]})

    def applies_at(self, witness: Witness) -> bool:
        return any(case.applies_at(rest) for case, rest in self._in_case(witness))

    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        return []  # A witness is no point of a query.

    def replays(self, witness: Witness) -> Iterable["Replay"]:
        return (replay for case, rest in self._in_case(witness) for replay in case.replays(rest))

    def may_break_in_another_runtime(self, witness: Witness) -> bool:
        return any(case.may_break_in_another_runtime(rest) for case, rest in self._in_case(witness))

"""The interface of an encoding, which says what a kind of property means in terms of queries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, Union, cast

from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.witness import is_counterexample
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.encodings.table import ARGUMENTS, Row
from verifier.core.network.ir import ArgMax, ancestry
from verifier.core.query.formula import FALSE, Formula, all_of, loosened, nodes_of
from verifier.core.query.query import Arithmetic, Query
from verifier.core.spec.spec import Kind, Property, Spec

if TYPE_CHECKING:
    from verifier.core.encodings.replay import Point, Replay
    from verifier.core.reach.query import ReachQuery

AnyQuery = Union[Query, "ReachQuery"]
K = TypeVar("K", bound=Kind)
Part = TypeVar("Part")
Choice = TypeVar("Choice")


class Obligation(NamedTuple):
    """A query that must hold. It is built on demand, so processes that share a proof build only theirs."""

    label: str
    """What it shows, in the words that `report.json` stores."""
    query: Callable[[], AnyQuery]


class Encoding(ABC, Generic[K]):
    """States one property as queries. It is trusted, and it never searches.

    A subclass must ensure two things. For every plan, `obligations` raises `RejectedError` or gives queries
    that together imply the property. And a counterexample to any of `violation_queries` breaks the property.
    """

    vacuity_argument: ClassVar[str] = "direct"

    def __init__(self, row: Row, spec: Spec, prop: Property, margin: str | None = None) -> None:
        """With a margin, each limit is that much tighter, which implies the property as it is written."""
        self.row, self.spec, self.margin, self.kind = row, spec, margin, cast(K, prop.kind)
        self.prop = self._with_margin(prop) if margin else prop

    def _with_margin(self, prop: Property) -> Property:
        return replace(prop, then=self._tightened(prop.then))

    def _tightened(self, formula: Formula) -> Formula:
        return loosened(formula, -Fraction(self.margin or 0))

    @property
    def whole(self) -> "Encoding[Any]":
        """The encoding of the property's kind, without a division into cases."""
        return self

    @property
    def arguments(self) -> Sequence[str]:
        """The names of those that suit this property, the usual one first."""
        return [*self.row.arguments]

    @property
    def has_margin(self) -> bool:
        """A `holds` may be certified with tighter limits."""
        return all(ARGUMENTS[name].proves_margin for name in self.arguments)

    @property
    def is_about_choice(self) -> bool:
        """`then` reads an argmax. A choice among actions is never nearly wrong, so it has no margin."""
        return any(isinstance(node, ArgMax) for node in ancestry(nodes_of(self.prop.then)))

    def check_argument(self, plan: Plan) -> None:
        """Rejects a plan whose argument does not suit the property, however a release builds its queries."""
        if plan.argument not in self.arguments:
            raise RejectedError(f"the argument {plan.argument!r} does not suit this kind of property")
        if plan.margin and not ARGUMENTS[plan.argument].proves_margin:
            raise RejectedError(f"the argument {plan.argument!r} proves no margin")

    @abstractmethod
    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        """Lists queries that imply the property, for a plan that has passed `check_argument`."""

    def non_vacuity_query(self) -> Query:
        """Returns a query whose counterexamples are the points to which the property applies."""
        spec = self.spec
        return Query(
            spec.input, spec.domain, FALSE, all_of([spec.assumption, self.prop.when]), spec.arithmetic
        )

    def vacuity_obligations(self, plan: Plan) -> Iterable[Obligation]:
        """Lists queries that imply that the property applies to no point."""
        yield Obligation("no point meets its conditions", self.non_vacuity_query)

    def applies_at(self, witness: Witness) -> bool:
        """Tells whether the point meets the property's conditions, as deployed or over the reals."""
        query, point = self.non_vacuity_query(), witness.exact_point
        over_reals = replace(query, arithmetic=Arithmetic.REAL)
        return is_counterexample(query, point) or is_counterexample(over_reals, point)

    @abstractmethod
    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        """Lists the queries that this witness may break. Their inputs begin with the spec's."""

    def replays(self, witness: Witness) -> Iterable["Replay"]:
        """Checks a counterexample: gives one replay for each way in which it breaks the property."""
        point = witness.exact_point
        broken = (query for query in self.violation_queries(witness) if is_counterexample(query, point))
        return (self._replay(witness, query, point) for query in broken)

    def may_break_in_another_runtime(self, witness: Witness) -> bool:
        """Tells whether a witness that does not replay here may do so in a runtime that rounds otherwise."""
        from verifier.core.encodings.replay import may_break_in_another_runtime as may_break

        return any(may_break(query, witness.exact_point) for query in self.violation_queries(witness))

    def _replay(self, witness: Witness, query: Query, point: "Point") -> "Replay":
        """Derives what a report shows of a counterexample to one of the `violation_queries`."""
        # A recheck of proofs alone does not load it.
        from verifier.core.encodings.replay import Replay, breaks_in_runtime, describe_point, margin_at

        shown = describe_point(self.spec, point[: self.spec.input.size], breaks_in_runtime(query, point))
        return Replay(shown, None if self.is_about_choice else margin_at(query, point))


def paired(parts: Sequence[Part], choices: Sequence[Choice]) -> Iterable[tuple[Part, Choice]]:
    """Pairs a property's parts with a plan's choices, and rejects a plan that has too few or too many."""
    if len(parts) != len(choices):
        raise RejectedError(f"the proof has {len(choices)} part(s) where the property has {len(parts)}")
    return zip(parts, choices, strict=True)

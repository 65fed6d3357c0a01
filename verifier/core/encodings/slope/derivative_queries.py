"""States limits on the derivatives of a network's real-valued function, and turns them into plain queries."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.plan import Refinement
from verifier.core.encodings.slope.gating import Gating
from verifier.core.encodings.slope.guards import without_guards
from verifier.core.encodings.slope.output_activation import ActivationLines
from verifier.core.network import ir
from verifier.core.network.derivative import Derivatives, Kink, dependencies
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Entry, Formula, all_of, any_of, between, negate
from verifier.core.query.query import Query
from verifier.runtime.arrays import Floats

_SAMPLES = 64
_ZERO = Fraction(0)


def typical_points(domain: Domain) -> Floats:
    """Returns [samples, inputs]: fixed random points of the domain's box."""
    return np.random.default_rng(0).uniform(*domain.outer_box, (_SAMPLES, domain.size))


def off_kink_clauses(derivatives: Derivatives, slopes: Sequence[tuple[Entry, ir.Node]]) -> list[Formula]:
    """Returns a clause for each kink behind these entries: a point is off it, or they run along it.

    Then both sides of the kink have the same derivatives. So at a point that meets all clauses, they are the
    limits of those in every region that touches it; and every point inside a region meets the clauses.
    """
    directions: dict[tuple[Kink, int], dict[ir.Node, None]] = {}
    for (node, position), direction in slopes:
        for source, used in dependencies(node, [position]).items():
            if isinstance(source, Kink):
                for i in np.flatnonzero(used).tolist():
                    directions.setdefault((source, i), {})[direction] = None
    clauses = []
    for (kink, i), crossing in directions.items():
        test = derivatives.test(kink)
        along = all_of(
            between((derivatives.tangent(test, direction), i), _ZERO, _ZERO) for direction in crossing
        )
        clauses.append(any_of([negate(between((test, i), _ZERO, _ZERO)), along]))
    return clauses


@dataclass(frozen=True, eq=False)
class KinkCoverage:
    """Two ways to cover the points on kinks at which the slopes exist all the same, as where kinks cancel."""

    widened: Query
    """If this holds wherever the clauses are met, and `widening_proves`, those points are covered."""
    one_sided: Callable[[], "DerivativeQuery"]
    """The limit wherever the derivatives from both sides agree. It is exact, but harder to prove."""
    input_count: int
    """The number of inputs that the slopes are along."""
    widening_proves: bool
    """The slopes are along one input, or the limit is convex in them. Otherwise `widened` can only refute."""


@dataclass(frozen=True, eq=False)
class DerivativeQuery:
    """A limit on derivatives.

    It says that `query.then` is true wherever `query.when` and the off-kink clauses are met, and with
    `on_kinks` also at any other point that meets `when` and has the slopes.
    """

    query: Query
    derivatives: Derivatives
    clauses: Sequence[Formula] = ()
    on_kinks: KinkCoverage | None = None

    @property
    def one_sided_marker(self) -> int:
        """The number, one past the last clause's, by which a refinement asks for the one-sided form."""
        return len(self.clauses)

    @property
    def within_clauses(self) -> Query:
        return replace(self.query, when=all_of([self.query.when, *self.clauses]))

    @property
    def for_witnesses(self) -> Query:
        """The limit itself, for checking points. It leaves out only those at which a slope does not exist.

        Enclosures never show irrational derivatives to agree, so off the kinks the clauses decide.
        """
        if self.on_kinks is None:
            return self.within_clauses
        then = any_of([negate(all_of(self.clauses)), self.query.then])
        return replace(self.query, then=all_of([then, self.on_kinks.one_sided().query.then]))

    def sufficient_query(self, lines: ActivationLines, clauses: Iterable[int], uses_lines: bool) -> Query:
        """Returns a query with only these clauses, and perhaps lines for an output activation's slope.

        It implies the limit, with `on_kinks` if `widening_proves`: widening and leaving out a clause only add
        points, the lines bound the slope from the safe side, and gating changes no value.
        """
        query, chosen = self.on_kinks.widened if self.on_kinks else self.query, set(clauses)
        then = query.then
        if self.on_kinks:  # Audits of format 1 have none, and their queries must stay as they are.
            then = without_guards(then, self.derivatives.output_activations, query.deployed)
        then = lines.sufficient(then, uses_lines)
        when = all_of([query.when, *(clause for i, clause in enumerate(self.clauses) if i in chosen)])
        then, when = Gating(query.input, query.domain, then, self.derivatives.tests).apply([then, when])
        return replace(query, then=then, when=when)

    def new_lines(self) -> ActivationLines:
        return ActivationLines(self.derivatives.output_activations, self.query.deployed)

    def query_for(self, refinement: Refinement) -> Query:
        """Returns a query that implies the limit, whatever the refinement is."""
        on_kinks = self.on_kinks
        if on_kinks and (not on_kinks.widening_proves or self.one_sided_marker in refinement.clauses):
            return on_kinks.one_sided().query_for(refinement)
        lines = self.new_lines()
        lines.restore(refinement.knots)
        return self.sufficient_query(lines, refinement.clauses, refinement.uses_lines)

"""The encoding of properties with `perturb` and `delta(...)`.

`then` is split at each `and`, and the plan chooses one of two arguments for each part. *Two copies* of the
policy, at the true and at the perturbed point, state the part itself. Or by the *mean value theorem* a change
is at most the sum of each error times the steepest slope on the way, so the plan shares the limit out among
the inputs, and a query about each slope shows that it keeps to its share.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial

from verifier.core.certificate.format import RejectedError, read_ratio
from verifier.core.encodings.encoding import Encoding, Obligation, paired
from verifier.core.encodings.perturbation.queries import MeanValueBound, PerturbationQueries
from verifier.core.encodings.perturbation.rounding import interval_rounding_error
from verifier.core.encodings.plan import InputShare, Plan, Witness
from verifier.core.encodings.replay import Point, Replay, describe_point
from verifier.core.network.ir import Input
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, Entry, Formula
from verifier.core.query.query import Query
from verifier.core.spec.kinds import Perturbation
from verifier.runtime.caching import cached_property


class PerturbationEncoding(Encoding[Perturbation]):
    """Proves each part of the property on two copies of the policy, or by a mean value bound."""

    @cached_property
    def queries(self) -> PerturbationQueries:
        return PerturbationQueries(self.spec, self.prop, self.kind)

    @cached_property
    def _rounding_errors(self) -> dict[Hashable, float]:
        return {}

    def _rounding_error(self, input: Input, domain: Domain, entry: Entry) -> float:
        if (key := (domain.lower, domain.upper, entry)) not in self._rounding_errors:
            self._rounding_errors[key] = interval_rounding_error(input, domain, entry)
        return self._rounding_errors[key]

    def mean_value(self, part: Formula) -> MeanValueBound | None:
        """Returns the bound that implies a part, with the rounding bounded by intervals alone."""
        return self.queries.mean_value(part, self._rounding_error)

    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        shown = set()
        for number, (part, shares) in enumerate(paired(self.queries.parts, plan.shares), 1):
            label = f"comparison {number}"
            if shares is None:
                yield Obligation(f"{label}, with two copies of the policy", partial(self.queries.query, part))
            elif (bound := self.mean_value(part)) is None:
                raise RejectedError(f"{label} does not follow from slopes")
            elif shares or bound.key not in shown:
                yield from self._by_shares(label, bound, shares)
                shown.add(bound.key)

    def _by_shares(
        self, label: str, bound: MeanValueBound, shares: Sequence[InputShare]
    ) -> Iterator[Obligation]:
        if sorted(entry.input for entry in shares) != sorted(bound.terms):
            raise RejectedError(f"{label} needs one share for each perturbed input")
        if sum(read_ratio(entry.share) for entry in shares) > bound.allowance:
            raise RejectedError(f"the shares of {label} add up to more than its limit")
        for entry in shares:
            ends = paired(bound.within_share(entry.input, read_ratio(entry.share)), entry.lines)
            slope = f"{label}, the slope along {self.spec.input_names[entry.input]}"
            for end, (query, refinement) in enumerate(ends, 1):
                yield Obligation(f"{slope}, end {end}", partial(query.query_for, refinement))

    def non_vacuity_query(self) -> Query:
        return self.queries.query(FALSE)

    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        return [self.queries.query(self.prop.then)]

    def perturbed_point(self, point: Point) -> Point:
        """Returns what the policy reads, from a query's inputs: the true point, then the errors."""
        size = self.spec.input.size
        errors = dict(zip(self.kind.errors, point[size:], strict=True))
        return [x + errors.get(i, 0) for i, x in enumerate(point[:size])]

    def _replay(self, witness: Witness, query: Query, point: Point) -> Replay:
        replay = super()._replay(witness, query, point)
        perturbed = describe_point(self.spec, self.perturbed_point(point), replay.values["replays"])
        return Replay(replay.values | {"perturbed": perturbed}, replay.margin_value)

"""Makes the evidence for each verdict: the certificates of its plan, or its counterexample's witness.

The plan is the one that `check` proved. The strategy is asked for another only to prove a margin, where that
plan depends on timing (an audit must not), or where it gets no certificate.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR
from typing import Any

import numpy as np

from verifier.core.audit.record import CertificateFile, Evidence
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.encodings.encoding import AnyQuery, Obligation
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.encodings.obligations import Obligations, check_obligation
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Property, Spec
from verifier.prover.answers import Point
from verifier.prover.recording import Certified, certify
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.errors import SolverError
from verifier.spec.limit_margins import by_comparison, limit_margin, missed_limits
from verifier.spec.limit_scales import Scales
from verifier.spec.limits import limits_of
from verifier.strategies.results import PropertyResult
from verifier.strategies.strategy import NoProofError, given, repeatable, sampled_margin, strategy_for

# Tuning: no verdict's soundness depends on these.
_MARGIN_SHARE = 0.9
"""Of the least margin found, for the first try. A proof gets longer as it nears the true margin."""
_MARGIN_TRIES = 6
_TRY_WEIGHTS, _TRY_BOXES = 4e7, (1000, 10_000)
"""Each search of a try gets this many weights over the model's as its subproblems, within these limits."""
_RETREATS, _RETREAT_EFFORT = (2, 8), 1.5
"""After a try that was too hard the aim is divided by each in turn, with this many plain proofs' effort."""
_FIRST_TRY_SUBPROBLEMS = 2000
"""On one core. A counterexample that threads find depends on their timing, so it must not steer the aim."""
_LEAST_MARGIN = 1e-30
_MOST_LIMITS = 8
"""Each takes a search of its own for its margin."""


class _TooHardError(NoProofError):
    """A try at a margin took more effort than it was given."""

    pass


class _RefutedError(NoProofError):
    """An obligation has a counterexample, so the plan or the margin is wrong."""

    def __init__(self, label: str, query: Query, point: Point) -> None:
        super().__init__(f"no certificate could be made for {label}")
        self.query, self.point = query, point


@dataclass(frozen=True)
class EvidenceBundle:
    """A verdict's evidence, with the content of its certificates' files."""

    evidence: Evidence
    files: dict[str, bytes]
    margin_found: float | None = None
    counterexample: dict[str, Any] | None = None
    """As the recheck will derive it."""
    limits: Sequence[LimitMargin] = ()


def make_evidence(
    spec: Spec, prop: Property, result: PropertyResult, stem: str, budget: Budget
) -> EvidenceBundle:
    """Makes a verdict's evidence. Certificates are named `stem`-1.cert and so on, and pass the checker."""
    try:
        certifier = Certifier(spec, prop, result.verdict, stem)
        if result.verdict is Verdict.VIOLATED:
            return certifier.counterexample(result)
        if result.verdict is Verdict.VACUOUS:
            return certifier.certify_proved_plan(result, budget)
        if result.verdict is not Verdict.HOLDS:
            raise NoProofError("nothing was proved or refuted")
        witness = certifier.example(budget)
        bundle = certifier.with_limits(certifier.certify_with_margin(result, budget), budget)
        return replace(bundle, evidence=bundle.evidence.model_copy(update={"witness": witness}))
    except (NoProofError, SolverError, MemoryError) as error:
        evidence = Evidence(missing_because=str(error) or "memory ran out")
        return EvidenceBundle(
            evidence, {}, result.margin, limits=result.limits if result.counterexample else ()
        )


def certificate_for(query: Query, budget: Budget) -> bytes | None:
    """Makes a certificate that has passed the checker, if it can."""
    plan, obligation = Plan(argument="direct"), Obligation("the limit", lambda: query)
    bundle = or_missing(lambda: _certified(plan, [obligation], "limit", budget))
    return next(iter(bundle.files.values()), None)


def or_missing(make: Callable[[], EvidenceBundle]) -> EvidenceBundle:
    """Makes evidence, or else a bundle that says why there is none."""
    try:
        return make()
    except (NoProofError, SolverError, MemoryError) as error:
        return EvidenceBundle(Evidence(missing_because=str(error) or "no proof was found"), {})


class Certifier:
    """Makes the evidence for one verdict, with one margin or none. A failure raises `NoProofError`."""

    def __init__(
        self, spec: Spec, prop: Property, verdict: Verdict, stem: str, margin: str | None = None
    ) -> None:
        self._spec, self._prop, self._verdict, self._stem = spec, prop, verdict, stem
        self._obligations = Obligations(spec, prop, margin)
        self._encoding = self._obligations.encoding
        self.strategy = strategy_for(self._encoding)

    def counterexample(self, result: PropertyResult) -> EvidenceBundle:
        witness = result.counterexample.witness if result.counterexample else None
        if witness is None:
            raise NoProofError(self.strategy.no_witness_reason)
        for replay in self._obligations.replays(witness):
            missed = missed_limits(self._spec, self._prop, shown := replay.counterexample)
            return EvidenceBundle(Evidence(witness=witness), {}, replay.margin, shown, missed)
        raise NoProofError("the checker could not confirm the counterexample")

    def example(self, budget: Budget) -> Witness:
        """Finds a point to which the property applies, which shows that a `holds` is not vacuous."""
        point = self.strategy.find_example(budget)
        if point is None or not self._encoding.applies_at(Witness.at(point)):
            raise NoProofError.unless_spent(budget, "no point was found that shows it not to be vacuous")
        return Witness.at(point)

    def certify(self, plan: Plan, budget: Budget) -> EvidenceBundle:
        plan = plan.with_margin(self._encoding.margin)
        return _certified(plan, self._obligations.for_verdict(self._verdict, plan), self._stem, budget)

    def certify_proved_plan(self, result: PropertyResult, budget: Budget) -> EvidenceBundle:
        """Certifies the plan that `check` proved: first if it is repeatable, and otherwise last."""
        if result.plan is None or result.plan_is_repeatable:
            return self.by_search(budget, first=result.plan)
        try:
            return self.by_search(budget)
        except NoProofError as failure:
            try:
                return self.certify(result.plan, budget)
            except NoProofError:
                raise failure from None

    def by_search(self, budget: Budget, first: Plan | None = None) -> EvidenceBundle:
        """Certifies the first of the strategy's plans that it can. `first` takes the first search's place."""
        searches, failure = [*self.strategy.plan_searches(self._verdict)], NoProofError()
        searches[0] = given(first) if first else searches[0]
        for turn, search in enumerate(searches):
            share = budget.share(1 / (len(searches) - turn))
            try:
                return self.certify(search(share), share)
            except NoProofError as error:
                failure = error
        raise failure

    def certify_with_margin(self, result: PropertyResult, budget: Budget) -> EvidenceBundle:
        """Certifies a `holds`, with tighter limits if that takes little more work.

        Each refuted try shows a smaller margin. Tries have a fixed effort, so any machine proves the same.
        """
        strategy, encoding = self.strategy, self._encoding
        found = None
        if not encoding.is_about_choice:
            found = strategy.least_margin(result.margin, self._obligations, budget)
        aim, searches, trying = 0.0, 1, budget.share(1 / 3)
        if found and encoding.has_margin:
            aim, searches = strategy.first_margin_try(found * _MARGIN_SHARE, trying)
        parameters = max(self._spec.parameter_count, 1)
        boxes = 0 if self._spec.grid else _TRY_WEIGHTS / parameters  # A power flow outweighs any policy.
        subproblems = searches * float(np.clip(boxes, *_TRY_BOXES))
        bundle, retreats, plain_effort = None, [*_RETREATS], Effort(math.inf)
        for _ in range(_MARGIN_TRIES):
            if found is None or not _LEAST_MARGIN < aim < 1 / _LEAST_MARGIN or trying.spent:
                break
            margin = write_number(aim, 2, ROUND_FLOOR)
            effort = Effort(subproblems + _RETREAT_EFFORT * plain_effort.used)
            try:
                tighter = Certifier(self._spec, self._prop, self._verdict, self._stem, margin)
                bundle = tighter.by_search(trying.within(effort))
                break
            except _RefutedError as error:
                shortfall = sampled_margin(error.query, [error.point], budget) or 0.0
                found = min(found, float(margin) + shortfall)
                aim = min(aim, found) * strategy.margin_share
            except NoProofError as error:
                if not (isinstance(error, _TooHardError) or effort.is_spent):
                    aim /= 2
                elif retreats:
                    # The next tries must search too, so the effort they are measured by includes a search.
                    bundle = bundle or self.by_search(budget.within(plain_effort))
                    aim /= retreats.pop(0)
                else:
                    break
        bundle = bundle or self.certify_proved_plan(result, budget)
        return replace(bundle, margin_found=None if found is None or found < 0 else found)

    def with_limits(self, bundle: EvidenceBundle, budget: Budget) -> EvidenceBundle:
        """Adds the least margin found for each limit of a `holds` that has few limits and no `or`."""
        limits, found = limits_of(self._spec, self._prop), bundle.margin_found
        owners = by_comparison(self._prop, limits)
        is_plain = all(limit.is_required and not limit.is_equality for limit in limits)
        if found is None or not is_plain or not 0 < len(owners) <= _MOST_LIMITS or budget.spent:
            return bundle
        is_alone = len(owners) == 1 and self.strategy.has_one_comparison(found)
        margins = [found] if is_alone else self.strategy.comparison_margins(budget)
        scales, pairs = Scales(self._spec, limits), zip(owners, margins, strict=False)
        kept = [limit_margin(limit, x, scales) for limit, x in pairs if x is not None and math.isfinite(x)]
        kept.sort(key=lambda limit: limit.margin)
        return replace(bundle, margin_found=min([found, *(limit.margin for limit in kept)]), limits=kept)


def _try_to_certify(query: Query, budget: Budget) -> Certified:
    """Certifies a margin. Any long try that fails is too hard, as on threads timing decides how it fails."""
    look = Effort(_FIRST_TRY_SUBPROBLEMS)
    made = certify(query, repeatable(budget).within(look), explain=False)
    if made.decision.verdict is Verdict.UNKNOWN and look.is_spent:
        made = certify(query, budget, explain=False)
        if made.certificate is None or budget.spent:
            raise _TooHardError
    return made


def _certificate(query: AnyQuery, label: str, has_margin: bool, budget: Budget) -> bytes:
    if isinstance(query, Query):
        made = _try_to_certify(query, budget) if has_margin else certify(query, budget, explain=False)
        if made.decision.verdict is Verdict.VIOLATED and made.decision.point:
            raise _RefutedError(label, query, made.decision.point)
        certificate, reason = made.certificate, made.missing_because
    else:
        from verifier.reach.search import certify_reach

        certificate, reason = certify_reach(query, budget), ""
    if certificate is None:
        raise NoProofError.unless_spent(budget, reason or f"no certificate could be made for {label}")
    return certificate


def _certified(plan: Plan, obligations: Iterable[Obligation], stem: str, budget: Budget) -> EvidenceBundle:
    """Proves each obligation, and runs the checker on its certificate."""
    files, listed = {}, []
    try:
        for number, (label, make_query) in enumerate(obligations, 1):
            query = make_query()
            certificate = _certificate(query, label, bool(plan.margin), budget)
            leaves = check_obligation(query, certificate, budget).leaves
            files[name := f"{stem}-{number}.cert"] = certificate
            listed.append(CertificateFile(file=name, proves=label, leaves=leaves))
    except UnfinishedError:
        raise NoProofError.unless_spent(budget, "") from None
    except RejectedError as error:
        raise NoProofError(f"the checker did not accept the certificate: {error}") from None
    return EvidenceBundle(Evidence(proof=plan, certificates=listed), files)

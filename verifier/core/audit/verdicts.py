"""Confirms a stored audit's verdicts and proved ranges, by their certificates and counterexamples.

Each check returns if it confirms. It raises `RejectedError` if it does not, or `UnfinishedError` if it cannot
tell.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import islice, zip_longest
from typing import NamedTuple

from verifier.core.audit.files import range_certificate
from verifier.core.audit.quoting import quoted
from verifier.core.audit.record import PropertyEntry, Ranges
from verifier.core.audit.stored import StoredAudit
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.encodings.encoding import AnyQuery
from verifier.core.encodings.obligations import Obligations, check_obligation, range_query
from verifier.core.encodings.plan import MOST_STEPS_SCANNED, Plan, Witness
from verifier.core.query.formula import atoms
from verifier.core.query.query import Query, Verdict
from verifier.runtime.budget import Budget

_MOST_PARTS = 64


class QueryMismatchError(RejectedError):
    """An intact certificate is not one for the queries that this release builds."""


class UncertifiedError(UnfinishedError):
    """The report itself says that a verdict has no evidence, and why."""


class RangeEnd(NamedTuple):
    """A limit on an output, a part of an envelope, or limits on buses, which the report calls proved."""

    label: str
    query: Query
    file: str


def parts_of(finding: PropertyEntry, size: int) -> list[range]:
    """Divides the check of a property by its certificates, about `size` to a part. Every part must pass.

    The last part reaches one beyond the certificates, where there must be no obligation either.
    """
    numbers = range(len(finding.evidence.certificates) + 1)
    size = max(size, len(numbers) // _MOST_PARTS)
    return [numbers[first : first + size] for first in numbers[::size]]


def unexpected_content(what: str) -> RejectedError:
    return RejectedError(f"it shows {what}, which its verdict and its evidence do not give")


class VerdictChecker:
    """Checks the entries of one audit. With `reference`, certificates go to the reference checker."""

    def __init__(self, audit: StoredAudit, reference: bool) -> None:
        self._audit, self._reference = audit, reference
        self.obligations = lru_cache(4)(
            lambda position, margin: Obligations(audit.spec, audit.properties[position], margin)
        )

    def check_part(self, position: int, part: range, budget: Budget) -> None:
        """Checks one of `parts_of` a property. The first includes the form, and any counterexample."""
        finding = self._audit.report.properties[position]
        evidence = finding.evidence
        if part.start == 0:
            self._check_form(finding, position)
        if evidence.missing_because is not None:
            raise UncertifiedError(quoted(evidence.missing_because))
        if plan := evidence.proof:
            queries = _queries(finding, plan, self.obligations(position, plan.margin), part)
            for number, (label, query) in zip(part, queries, strict=False):
                stored = evidence.certificates[number]
                leaves = self.check_file(query, stored.file, label, budget)
                if (label, leaves) != (stored.proves, stored.leaves):
                    raise RejectedError(f"the report describes {stored.file} ({label}) wrongly")
        elif part.start == 0:
            self._check_counterexample(finding, position)

    def _check_form(self, finding: PropertyEntry, position: int) -> None:
        """Checks that the entry has what its verdict needs, and nothing that belongs to another verdict."""
        evidence, verdict, margin = finding.evidence, finding.verdict, finding.margin
        encoding = self.obligations(position, None).encoding
        plan, witness, has_evidence = evidence.proof, evidence.witness, evidence.missing_because is None
        if margin.proved != (plan.margin if plan else None):
            raise RejectedError("its margin is not the one that its certificates are about")
        needs_proof = has_evidence and verdict in (Verdict.HOLDS, Verdict.VACUOUS)
        is_replayed = has_evidence and verdict is Verdict.VIOLATED
        if has_evidence and not (plan if needs_proof else is_replayed and witness):
            raise RejectedError(f"nothing in the folder shows that it is {verdict.value}")
        has_step = witness and (witness.step or witness.leaves_domain)
        has_counterexample = finding.counterexample is not None or finding.nearness
        may_show_sets = (
            verdict is Verdict.HOLDS and encoding.kind.has_trajectory and not self._audit.is_format1
        )
        is_misplaced = {
            "a proof": (plan or evidence.certificates) and not needs_proof,
            "a point": witness and (verdict is Verdict.VACUOUS or not has_evidence),
            "a step": has_step and not (is_replayed and encoding.kind.has_trajectory),
            "a counterexample": has_counterexample and verdict is not Verdict.VIOLATED,
            "a margin": (margin.proved, margin.found) != (None, None) and verdict is Verdict.VACUOUS,
            "a proved margin": margin.proved and not any(atoms(encoding.prop.then)),
            "a negative margin": needs_proof and not self._audit.is_format1 and (margin.found or 0) < 0,
            "a picture": finding.picture and needs_proof and not may_show_sets,
        }
        for what in filter(is_misplaced.get, is_misplaced):
            raise unexpected_content(what)
        for number, stored in enumerate(evidence.certificates, 1):
            if stored.file != (name := f"certificates/{position + 1}-{number}.cert"):
                raise RejectedError(f"the report has {quoted(stored.file)} in the place of {name}")
        if plan is None:
            return
        plan.check_choices()
        if verdict is Verdict.VACUOUS and plan.argument != encoding.vacuity_argument:
            raise RejectedError(f"the argument {plan.argument!r} does not show that it is vacuous")
        if verdict is Verdict.HOLDS:
            encoding.check_argument(plan)
            if not (witness and encoding.applies_at(witness)):
                raise RejectedError("it has no point to show that it is not vacuous")

    def _check_counterexample(self, finding: PropertyEntry, position: int) -> None:
        """Replays the witness, and compares all that the report shows of it."""
        witness, obligations = finding.evidence.witness, self.obligations(position, None)
        assert witness is not None
        if not _has_its_steps(witness, finding.counterexample):
            raise RejectedError("the trajectory in the report does not have the steps of its counterexample")
        fault = None
        for replay in obligations.replays(witness):
            if field := replay.first_difference(finding.counterexample):
                fault = f"the counterexample in the report is not the one that replays, at {field}"
            # Format 1 measured the margin at another point.
            elif self._audit.is_format1 or replay.has_margin(finding.margin.found):
                return
            else:
                fault = "its margin is not that of its counterexample"
        if not fault and obligations.encoding.may_break_in_another_runtime(witness):
            raise UnfinishedError(
                "this runtime misses the violation by a rounding error, so it cannot replay it"
            )
        raise RejectedError(fault or "its counterexample does not break the property")

    def range_ends(self, ranges: Ranges) -> Iterator[RangeEnd]:
        """Lists the ends of the outputs' ranges. Each is the decimal as written, or in format 1 a float."""
        spec = self._audit.spec
        if tuple(span.output for span in ranges.outputs) != spec.output_names:
            raise RejectedError("they are not those of the spec's outputs")
        for i, span in enumerate(ranges.outputs):
            for end, limit in enumerate(span.proved):
                if limit is not None:
                    label = f"{span.output} {'><'[end]}= {limit}"
                    exact = Fraction(limit if self._audit.is_format1 else str(limit))
                    yield RangeEnd(label, range_query(spec, i, end, exact), range_certificate(i, end))

    def check_file(self, query: AnyQuery, name: str, label: str, budget: Budget) -> int:
        """Checks a stored certificate, and returns its number of leaves."""
        content = self._audit.files.read(name)
        try:
            return check_obligation(query, content, budget, self._reference).leaves
        except RejectedError as error:
            self.check_intact(name)
            raise QueryMismatchError(f"{name} ({label}): {error}") from None

    def check_intact(self, name: str) -> None:
        """Checks that a file is a well-formed certificate, whatever it proves."""
        content = self._audit.files.read(name)
        try:
            Certificate.from_bytes(content)
        except RejectedError as error:
            raise RejectedError(f"{name}: {error}") from None

    def check_new(self, queries: Iterable[AnyQuery], certificates: Iterable[bytes], budget: Budget) -> None:
        """Checks certificates that the recheck made itself, one for each query, in place of stored ones."""
        for query, certificate in zip(queries, certificates, strict=True):
            check_obligation(query, certificate, budget, self._reference)


def _queries(
    finding: PropertyEntry, plan: Plan, obligations: Obligations, part: range
) -> Iterator[tuple[str, AnyQuery]]:
    """Builds the obligations of one part, each of which must have a certificate, and the other way round."""
    try:
        pairs = zip_longest(obligations.for_verdict(finding.verdict, plan), finding.evidence.certificates)
        for obligation, stored in islice(pairs, part.start, part.stop):
            if obligation is None:
                raise RejectedError(f"{quoted(stored.file)} belongs to no part of the proof")
            if stored is None:
                raise RejectedError(f"the certificate for {obligation.label} is missing")
            yield obligation.label, obligation.query()
    except RejectedError as error:
        raise QueryMismatchError(str(error)) from None


def _has_its_steps(witness: Witness, shown: object) -> bool:
    """Tells whether a long trajectory is stored whole, so that a small file cannot ask for a long replay."""
    match shown:
        case {"trajectory": {"steps": [*steps]}} if len(steps) == witness.step + 1:
            return all(isinstance(step, dict) and step.get("exact") for step in steps)
    return witness.step <= MOST_STEPS_SCANNED

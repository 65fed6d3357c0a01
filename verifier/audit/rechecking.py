"""Rechecks an audit from its own files. docs/internals/trusted-core.md lists what it trusts.

`core/audit` confirms the verdicts. This module shares that work out, adds the checks of `restating`, which
can only reject, has `reproving` replace certificates that another release made, and words the outcome.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from verifier.audit import restating
from verifier.audit.loading import LoadedAudit
from verifier.audit.outcomes import ANOTHER_RELEASE, Checked, RecheckItem, RecheckResult, Status, attempted
from verifier.audit.wording import DRAFT, counted
from verifier.core.audit import unchecked
from verifier.core.audit.envelopes import claims_of
from verifier.core.audit.files import HTML, JSON, MANIFEST, PDF, SCHEMA, Files
from verifier.core.audit.quoting import quoted
from verifier.core.audit.record import Envelopes, Ranges, Report, Voltages
from verifier.core.audit.verdicts import (
    QueryMismatchError,
    RangeEnd,
    VerdictChecker,
    parts_of,
    unexpected_content,
)
from verifier.core.certificate.format import RejectedError
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.report.limit_phrases import in_units
from verifier.runtime.budget import Budget, Progress
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.processes import ProcessPool

if TYPE_CHECKING:
    from verifier.audit.reproving import Reprover
    from verifier.runtime.cluster import ClusterLike

_PART_CERTIFICATES = 4
"""A property with many certificates is shared out in parts."""


def recheck(
    folder: PathLike,
    *,
    documents: PathLike | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    cluster: "ClusterLike | None" = None,
    progress: Progress | None = None,
    reference: bool = False,
) -> RecheckResult:
    """Confirms every part of a report but those that it lists as unchecked. `jobs` changes no outcome.

    `documents` is a new folder, for a PDF and a page that this software makes from the confirmed report.
    With `reference`, certificates are verified by the slow, plain checker in place of the compiled one.
    """
    root, budget, started = Path(folder), Budget.start(timeout, jobs, 0, progress), clock.now()
    if not any((root / name).is_file() for name in (MANIFEST, JSON)):
        raise BadInputError(f"this is not an audit's folder: it has no {MANIFEST}", root)
    if documents is not None:
        from verifier.audit import fresh

        fresh.check_target(Path(documents), root)
    with ExitStack() as stack:
        try:
            stack.enter_context((files := Files(root)).as_listed())
            context = _RecheckContext(files, reference)
        except RejectedError as error:
            item = RecheckItem("folder", Status.REJECTED, str(error))
            return RecheckResult(root, [], [item], clock.now() - started)
        result = _recheck(root, context, budget, cluster)
        if documents is not None and fresh.is_confirmed(context.audit, result):
            result = replace(result, documents=fresh.write(context.audit, Path(documents)))
    return replace(result, seconds=clock.now() - started)


def _recheck(
    root: Path, context: "_RecheckContext", budget: Budget, cluster: "ClusterLike | None"
) -> RecheckResult:
    audit, report = context.audit, context.audit.report
    ranges = ["setpoint ranges"] * isinstance(report.ranges, Ranges)
    ranges += ["setpoint bands"] * (isinstance(report.envelopes, Envelopes) and bool(report.envelopes.shown))
    ranges += ["bus voltages"] * isinstance(report.voltages, Voltages)
    names = ["folder", "warnings and trace", *ranges, HTML, PDF]
    with ExitStack() as stack:
        if cluster is not None:
            from verifier.runtime.cluster import connected

            budget = replace(budget, cluster=stack.enter_context(connected(cluster)))
        stack.enter_context(budget.ending_on_interrupt())
        new_context = partial(_RecheckContext, audit.files, context.reference)
        pool = stack.enter_context(ProcessPool(context, budget, new_context, if_idle=True))
        pending = [pool.submit(_RecheckContext.section, budget, name) for name in names]
        parts = [
            [
                pool.submit(_RecheckContext.examine, budget, i, part)
                for part in parts_of(finding, _PART_CERTIFICATES)
            ]
            for i, finding in enumerate(report.properties)
        ]
        endings = [
            pool.submit(_RecheckContext.conclude, budget, i, [*map(pool.result, checks)])
            for i, checks in enumerate(parts)
        ]
        properties, sections = [*map(pool.result, endings)], [*map(pool.result, pending)]
    sections = [_given(section, properties) for section in sections]
    notes, not_checked = list[str](), [*unchecked.parts(report.voltages is not None)]
    if audit.is_format1:
        from verifier.audit.version1.notes import UNCHECKED, notes_on

        notes, not_checked = [*notes_on(report)], [*UNCHECKED]
    notes += [DRAFT] * bool(report.scope.unconfirmed)
    if near := report.scope.near:
        notes.append(f"The audit covers only states near the rows of {near.stored_as}.")
    notes += _about_checkers(report, context.reference)
    if again := [quoted(noted.item.name) for noted in properties if noted.is_proved_again]:
        notes.append(
            "Where a property was proved again, its stored certificates are not confirmed, and nor is what "
            "the report says of them: their number, their cases (`leaves`), `proves` and which `argument` "
            f"they use. This concerns {', '.join(again)}."
        )
    not_checked += [f"{SCHEMA}, which another release wrote"] * (not restating.has_todays_schema(audit))
    return RecheckResult(
        folder=root,
        properties=[noted.item for noted in properties],
        files=[noted.item for noted in sections],
        seconds=0.0,
        unlisted=audit.files.unlisted,
        sha256={"model": report.identity.signed_sha256, "spec": report.identity.signed_spec_sha256},
        notes=notes + [note for noted in (*properties, *sections) for note in noted.notes],
        unchecked=not_checked,
        screened=[noted.item.name for noted in sections if noted.item.text == restating.SCREENED],
        verdicts_today={noted.item.name: noted.verdict_today for noted in properties if noted.verdict_today},
    )


def _about_checkers(report: Report, reference: bool) -> Iterator[str]:
    plans = {finding.name: finding.evidence.proof for finding in report.properties}
    by_sets = [quoted(name) for name, plan in plans.items() if plan and plan.uses("reachability")]
    if by_sets:
        yield (
            "Reachable sets have no separate checker. They were computed again for each stored part of the "
            f"start, with the compiled code that also finds such proofs. This concerns {', '.join(by_sets)}."
        )
    if reference:
        yield f"The {'other ' * bool(by_sets)}certificates were verified by the reference checker."


class _Noted(NamedTuple):
    """An item, with what it adds to the other fields of the result."""

    item: RecheckItem
    notes: Sequence[str]
    is_proved_again: bool = False
    verdict_today: Verdict | None = None
    needs: Sequence[int] = ()
    """The positions of the properties that it rests on."""


def _given(section: _Noted, properties: Sequence[_Noted]) -> _Noted:
    """Withdraws the confirmation of a section if a property that it rests on has none."""
    for needed in (properties[position].item for position in section.needs):
        if section.item.status is Status.CONFIRMED and needed.status is not Status.CONFIRMED:
            text = f"they rest on {quoted(needed.name)}, which is {needed.status.value}"
            return section._replace(item=replace(section.item, status=needed.status, text=text))
    return section


class _RecheckContext:
    """One worker's copy of the audit. Its public methods are tasks, which give the same in any process."""

    def __init__(self, files: Files, reference: bool) -> None:
        self.audit, self.reference = LoadedAudit(files), reference
        self._checker = VerdictChecker(self.audit, reference)

    @cached_property
    def _reprover(self) -> "Reprover":
        from verifier.audit.reproving import Reprover

        return Reprover(self.audit, self._checker)

    def examine(self, budget: Budget, position: int, part: range) -> Checked:
        """Checks one part of a property's entry. The rows of text go with the first."""
        spec, finding = self.audit.spec, self.audit.report.properties[position]

        def check_part() -> Checked:
            self._checker.check_part(position, part, budget)
            if finding.evidence.proof is None and part.start == 0:
                restating.check_counterexample_rows(self.audit, finding)
                return Checked(text="the counterexample replays")
            return Checked()

        checked = attempted(check_part)
        if part.start or (checked.status is Status.REJECTED and not checked.is_query_mismatch):
            return checked
        what = restating.unexpected_rows(spec, finding)
        return Checked(Status.REJECTED, str(unexpected_content(what))) if what else checked

    def conclude(self, budget: Budget, position: int, parts: Sequence[Checked]) -> _Noted:
        """Returns a property's item, with the text of the first part that has the worst status."""
        audit, finding = self.audit, self.audit.report.properties[position]
        certificates, margin = finding.evidence.certificates, finding.margin.proved
        may_mismatch, order = not audit.is_by_this_software, list(Status)
        checked = max(
            parts, key=lambda part: (order.index(part.status), may_mismatch and not part.is_query_mismatch)
        )
        notes, today = list[str](), None
        if is_proved_again := checked.is_query_mismatch and may_mismatch and bool(certificates):
            checked = attempted(lambda: self._reprover.stored_verdict(position, budget))
        status, text, _ = checked
        if status is Status.CONFIRMED:
            leaves = counted(sum(each.leaves for each in certificates), "leaf", "leaves")
            text = text or f"{counted(len(certificates), 'certificate')}, {leaves}"
            if margin:
                text += f", margin at least {in_units(margin, audit.report.scope.claims[position].units)}"
            if finding.evidence.proof and audit.properties[position] is not audit.spec.properties[position]:
                notes, today = self._reprover.under_todays_meaning(position, budget)
                text += "; as format 1 meant it, see the note"
        item = RecheckItem(finding.name, status, text, finding.verdict)
        return _Noted(item, notes, is_proved_again and status is Status.CONFIRMED, today)

    def section(self, budget: Budget, name: str) -> _Noted:
        """Checks a part of the audit that is not a property."""
        audit, notes, needs = self.audit, list[str](), list[int]()
        checks: dict[str, Callable[[], Checked]] = {
            "folder": lambda: Checked(text=restating.check_folder(audit)),
            "warnings and trace": lambda: Checked(text=restating.check_warnings_and_trace(audit, notes)),
            "setpoint ranges": lambda: self._ranges(budget, notes),
            "setpoint bands": lambda: self._envelopes(budget),
            "bus voltages": lambda: self._voltages(budget, needs),
        }
        check = checks.get(name, lambda: Checked(text=restating.check_document(audit, name)))
        status, text, _ = attempted(check)
        return _Noted(RecheckItem(name, status, text), notes, needs=needs)

    def _ranges(self, budget: Budget, notes: list[str]) -> Checked:
        assert isinstance(self.audit.report.ranges, Ranges)
        return self._limits(self._checker.range_ends(self.audit.report.ranges), budget, notes)

    def _envelopes(self, budget: Budget) -> Checked:
        assert isinstance(self.audit.report.envelopes, Envelopes)
        return self._limits(claims_of(self.audit.spec, self.audit.report.envelopes), budget, [])

    def _voltages(self, budget: Budget, needs: list[int]) -> Checked:
        from verifier.core.audit.voltages import grounds_of  # It loads the encoding of `at_rest`.

        report = self.audit.report
        assert isinstance(report.voltages, Voltages)
        limits, needs[:] = grounds_of(self.audit.spec, report.properties, report.voltages)
        checked, numbers = self._limits(limits, budget, []), ", ".join(str(k + 1) for k in needs)
        is_named = needs and checked.status is Status.CONFIRMED
        return checked._replace(text=f"{checked.text}, and those of no. {numbers}") if is_named else checked

    def _limits(self, limits: Iterable[RangeEnd], budget: Budget, notes: list[str]) -> Checked:
        """Checks each proved end of a range, and proves again those that it cannot check."""
        audit, stored, again = self.audit, 0, 0
        for label, query, file in limits:
            try:
                if not audit.is_format1:
                    self._checker.check_file(query, file, label, budget)
                    stored += 1
                    continue
            except QueryMismatchError:
                if audit.is_by_this_software:
                    raise
            status = self._reprover.range_end(query, budget)
            if status is Status.REJECTED:
                raise RejectedError(f"{label} is called proved, but a point of the domain breaks it")
            if status is Status.CONFIRMED:
                again += 1
            elif audit.is_format1:
                notes.append(f"The report calls {label} proved. It has no certificate, and is not rechecked.")
            else:
                return Checked(status, f"{ANOTHER_RELEASE}, and {label} could not be proved again")
        text = counted(stored, "certificate")
        text += f", {counted(again, 'limit')} proved again and checked" * bool(again)
        return Checked(text=text + f"; {len(notes)} not rechecked, see the note" * bool(notes))

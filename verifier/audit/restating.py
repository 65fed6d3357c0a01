"""Derives again the parts of a stored audit that need no proof, and compares its documents.

These checks can only reject. No verdict is confirmed by them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from verifier.audit import documents
from verifier.audit.blocks import Document
from verifier.audit.content import document as content
from verifier.audit.details import details_of, is_same_limit
from verifier.audit.loading import LoadedAudit
from verifier.audit.scope import warnings_of
from verifier.core.audit.files import HTML, JSON, SCHEMA
from verifier.core.audit.quoting import quoted
from verifier.core.audit.record import REMARKS, PropertyEntry, TraceSummary, schema_text
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.spec.limit_margins import limit_margin, missed_limits
from verifier.spec.limit_scales import Scales
from verifier.spec.limits import limits_of

if TYPE_CHECKING:
    from verifier.audit.trace_summary import PolicyOnTrace
    from verifier.spec.trace import Trace

_FORMAT1_WARNINGS = (
    "so this always holds; use `max_",
    "but its only values are",
    "this property depends on no output, so it says nothing about the policy",
    "are placeholders; put in the real ones and remove `placeholder`",
    "the model is a distilled tree, which works in physical units",
    ", unreadable cells: ",
)
_WARNINGS = (*_FORMAT1_WARNINGS, "the graph mixes the rows of a batch", "this guess is not confirmed")
"""A phrase of each warning that every writer of a format gives. No audit may lack one of these."""

_FORMAT1_COUNTS = "rows", "skipped_rows", "rows_outside", "outside", "outputs"

SCREENED = f"its text is what {JSON} gives; its appearance is only screened"


def check_counterexample_rows(audit: LoadedAudit, finding: PropertyEntry) -> None:
    """Compares the missed limits and the rows of text with a counterexample that has been replayed."""
    spec, shown, stored = audit.spec, finding.counterexample or {}, finding.margin.limits
    if audit.is_format1:
        from verifier.audit.version1.details import counterexample_rows

        missed, rows = [], [*counterexample_rows(spec, shown)]
    else:
        missed = missed_limits(spec, prop := spec.property_named(finding.name), shown)
        rows = details_of(spec, prop, finding.verdict, shown, stored)
    if len(stored) != len(missed) or not all(map(is_same_limit, stored, missed)):
        raise RejectedError("the limits that it calls missed are not those that its counterexample misses")
    if finding.details != rows:
        raise RejectedError("the counterexample in the documents is not the one that replays")


def unexpected_rows(spec: Spec, finding: PropertyEntry) -> str | None:
    """Names the other rows of text, if any, that the entry's verdict and evidence do not give."""
    has_evidence = finding.evidence.missing_because is None
    is_replayed = has_evidence and finding.verdict is Verdict.VIOLATED
    if has_evidence and any(not is_replayed or label not in REMARKS for label, _ in finding.remarks):
        return "remarks"
    if is_replayed:
        return None
    prop, margins = spec.property_named(finding.name), finding.margin.limits
    # Nothing is confirmed of a counterexample that cannot be replayed, and the recheck says so.
    is_checked = margins and finding.verdict is not Verdict.VIOLATED
    if is_checked and not (finding.verdict is Verdict.HOLDS and _are_margins_of(spec, prop, margins)):
        return "limits"
    return (
        "details" if finding.details != details_of(spec, prop, finding.verdict, None) * has_evidence else None
    )


def _are_margins_of(spec: Spec, prop: Property, margins: Sequence[LimitMargin]) -> bool:
    """Tells whether each is what a limit of the property gives with that margin, which is not checked."""
    limits = limits_of(spec, prop)
    by_text, scales = {limit.text: limit for limit in limits}, Scales(spec, limits)
    return all(
        each.margin >= 0
        and each.text in by_text
        and is_same_limit(each, limit_margin(by_text[each.text], each.margin, scales))
        for each in margins
    )


def has_todays_schema(audit: LoadedAudit) -> bool:
    return SCHEMA in audit.files.hashes and audit.files.read(SCHEMA) == schema_text().encode()


def check_folder(audit: LoadedAudit) -> str:
    """Checks the folder's list of files and its schema."""
    audit.check_files()
    if audit.is_by_this_software and not has_todays_schema(audit):
        raise RejectedError(f"{SCHEMA} is not the schema of {JSON}")
    return f"{len(audit.files.hashes)} files match their hashes"


def check_warnings_and_trace(audit: LoadedAudit, notes: list[str]) -> str:
    """Derives the warnings and the trace's figures again, and compares them with the report."""
    _check_warnings(audit, notes)
    _check_trace(audit, notes)
    if audit.is_format1 and audit.trace is not None:
        from verifier.audit import version1_trace

        notes += version1_trace.notes(audit.trace, audit.spec, audit.report.identity.decimal)
    return "derived again"


def _check_trace(audit: LoadedAudit, notes: list[str]) -> None:
    report, spec, trace, on_trace = audit.report, audit.spec, audit.trace, None
    is_right = (report.trace is None) == (trace is None)
    if trace is not None and report.trace is not None:
        from verifier.audit.trace_summary import PolicyOnTrace, is_summary_of

        on_trace = PolicyOnTrace(as_exported(spec), trace)
        is_right = (
            _is_format1_summary(report.trace, spec, trace, notes)
            if audit.is_format1
            else is_summary_of(report.trace, spec, trace)
        )
    if not is_right:
        raise RejectedError("the report's summary of the trace is not that of the folder's trace")
    for prop, finding in zip(spec.properties, report.properties, strict=True):
        if not _is_as_near(
            as_exported(replace(spec, properties=(prop,))), finding, on_trace, audit.is_format1
        ):
            raise RejectedError(
                f"the trace is not as near to the counterexample of {quoted(finding.name)} as it says"
            )


def _is_format1_summary(shown: TraceSummary, spec: Spec, trace: "Trace", notes: list[str]) -> bool:
    """Compares its counts. It counted the rows outside without the assumptions that are not linear."""
    from verifier.audit.trace_summary import trace_summary

    derived, outside = (
        trace_summary(replace(spec, assumption=TRUE), trace),
        trace_summary(spec, trace).rows_outside,
    )
    if outside != derived.rows_outside:
        notes.append(f"With the assumptions that are not linear, {outside:,} rows of the trace are outside.")
    return shown == TraceSummary(**{key: getattr(derived, key) for key in _FORMAT1_COUNTS})


def _check_warnings(audit: LoadedAudit, notes: list[str]) -> None:
    """Compares the warnings. Another release may give more, or word them otherwise, which is only noted."""
    stored, derived = audit.report.warnings, warnings_of(audit.spec, audit.trace)
    phrases = _FORMAT1_WARNINGS if audit.is_format1 else _WARNINGS
    for warning in (warning for warning in derived if warning not in stored):
        if audit.is_by_this_software or any(phrase in warning for phrase in phrases):
            raise RejectedError(f"the report lacks the warning: {quoted(warning)}")
        notes.append(f"This release gives a warning that the report lacks: {quoted(warning)}")
    for warning in (warning for warning in stored if warning not in derived):
        if audit.is_by_this_software or (
            audit.is_format1 and not any(phrase in warning for phrase in phrases)
        ):
            raise RejectedError(f"the report has a warning that its files do not give: {quoted(warning)}")
        notes.append(
            f"The report has a warning that this release does not give, and cannot confirm: {quoted(warning)}"
        )
    if audit.is_by_this_software and stored != derived:
        raise RejectedError("the report repeats its warnings, or has them in another order")


def _is_as_near(
    spec: Spec, finding: PropertyEntry, on_trace: "PolicyOnTrace | None", is_format1: bool
) -> bool:
    """Tells whether the trace is as near to the counterexample as the finding says."""
    shown = finding.nearness
    if on_trace is None or not finding.counterexample or shown is None:
        return (shown is None) == (on_trace is None or not finding.counterexample)
    try:
        point = [float(finding.counterexample["inputs"][name]) for name in spec.input_names]
        near = on_trace.nearness(spec, point)
    except (LookupError, TypeError, ValueError, OverflowError):
        return False
    if is_format1:
        near = near.model_copy(update={"input": None, "difference": None})
    if shown.line != near.line or not math.isclose(shown.distance, near.distance):
        return False
    if any(
        getattr(shown, key) != getattr(near, key)
        for key in ("input", "difference", "logged_failing_rows", "first_logged_failing_line")
    ):
        return False
    count, first = shown.failing_rows, shown.first_failing_line
    if (first is not None) != (bool(count) and not is_format1):
        return False
    if count == near.failing_rows and first in (None, near.first_failing_line):
        return True
    return near.failing_rows is not None and on_trace.may_fail_in(spec, count, first)


def check_document(audit: LoadedAudit, name: str) -> str:
    """Checks that the HTML or the PDF says what the JSON says, since it is what people sign."""
    stored, read, document = audit.files.read(name), audit.files.read, document_of(audit)
    render = documents.html if name == HTML else documents.pdf
    if audit.is_by_this_software and stored == render(document, read):
        return f"it is what {JSON} gives, byte for byte"
    # The readers load several libraries, which an audit by this software does not need.
    from verifier.audit import reading_html, reading_pdf

    (reading_html.check_html if name == HTML else reading_pdf.check_pdf)(stored, document, read)
    return SCREENED


def document_of(audit: LoadedAudit) -> Document:
    try:
        if audit.is_format1:
            from verifier.audit.version1 import content as version1

            return version1.document_of(audit.report)
        return content.document_of(audit.report)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise RejectedError(f"no document can be made from {JSON}: {error!r}") from None

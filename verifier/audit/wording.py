"""Phrases that the report's parts share with each other and with the commands' output."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath, PureWindowsPath

from verifier.audit.blocks import Style
from verifier.core.audit.record import Claim, Quantity, Report
from verifier.core.encodings.table import KINDS
from verifier.core.query.query import Verdict
from verifier.core.spec.names import as_runs
from verifier.core.spec.spec import Kind

DRAFT = (
    "The spec lists guesses under “unconfirmed”, so the verdicts may not be about the real plant. "
    "Confirm them and audit again before anyone signs."
)
FAILED_SENSORS = "Failed sensors"
"""The label of a row of a claim's statement."""
NOT_RECHECKED = " (not rechecked)"

_STYLES: dict[Verdict, Style] = {Verdict.HOLDS: "good", Verdict.VIOLATED: "bad"}


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_runs(names: Iterable[str]) -> str:
    return ", ".join(as_runs(names))


def as_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def assigned(quantities: Sequence[Quantity], values: Mapping[str, str]) -> str:
    return ", ".join(f"{q.name} = {values[q.name]} {q.unit}".rstrip() for q in quantities)


def kind_of(claim: Claim) -> type[Kind]:
    return next(kind for kind in KINDS if kind.label == claim.kind)


def verdict_cell(verdict: Verdict) -> tuple[str, Style]:
    return verdict.value, _STYLES.get(verdict, "open")


def headline(report: Report) -> str:
    guesses = counted(len(report.scope.unconfirmed), "unconfirmed guess", "unconfirmed guesses")
    return f"Draft: the spec has {guesses}. " * bool(report.scope.unconfirmed) + _outcome(report)


def _outcome(report: Report) -> str:
    counts, total = Counter(finding.verdict for finding in report.properties), len(report.properties)
    whole = counted(total, "property", "properties")
    if broken := counts[Verdict.VIOLATED]:
        return f"The policy violates {broken} of {whole}."
    if unproved := total - counts[Verdict.HOLDS]:
        return f"{unproved} of {whole} could not be shown to hold."
    holds = "The property holds" if total == 1 else f"All {whole} hold"
    return f"{holds}, but {len(report.uncovered)} without a certificate." if report.uncovered else f"{holds}."


def other_model(report: Report) -> str | None:
    """Returns a warning if the spec names a model file other than the audited one."""
    named, audited = report.scope.model_in_spec, PurePosixPath(report.identity.model.path).name
    if PureWindowsPath(named).name == audited:
        return None
    return f"The spec names the model {named}, which was not audited. This audit is about {audited} alone."

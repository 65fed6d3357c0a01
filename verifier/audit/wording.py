"""Phrases that the report's parts, and the command's summary, share."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING
from pathlib import PurePosixPath, PureWindowsPath

from verifier.audit.blocks import Style
from verifier.core.audit.record import PropertyEntry, Quantity, Report
from verifier.core.query.query import Verdict
from verifier.core.spec.names import as_runs
from verifier.core.spec.numbers import write_number

_STYLES: dict[Verdict, Style] = {Verdict.HOLDS: "good", Verdict.VIOLATED: "bad"}


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def verdict_cell(verdict: Verdict) -> tuple[str, Style]:
    return verdict.value, _STYLES.get(verdict, "open")


def margin_cell(finding: PropertyEntry) -> tuple[str, Style]:
    proved, found = finding.margin.proved, finding.margin.found
    if proved is not None:
        return f"proved: at least {proved}", "plain"
    if found is not None and found < 0:
        return f"found: missed by {write_number(-found, 3)}", "faint"
    if found == 0:
        return "found: on the limit", "faint"
    if found is not None:
        return f"found: at most {write_number(found, 2, ROUND_CEILING)}", "faint"
    return "", "faint"


def evidence_cell(finding: PropertyEntry) -> tuple[str, Style]:
    if finding.evidence.missing_because is not None:
        return "no certificate", "open"
    return "counterexample" if finding.verdict is Verdict.VIOLATED else "certified", "plain"


def assigned(quantities: Sequence[Quantity], values: Mapping[str, str]) -> str:
    return ", ".join(f"{q.name}={values.get(q.name)} {q.unit}".rstrip() for q in quantities)


def in_runs(names: Iterable[str]) -> str:
    return ", ".join(as_runs(names))


def other_model(report: Report) -> str | None:
    """Returns a warning if the spec names a model file other than the audited one."""
    named, audited = report.scope.model_in_spec, PurePosixPath(report.identity.model.path).name
    if PureWindowsPath(named).name == audited:
        return None
    return f"The spec names the model {named}, which was not audited. This audit is about {audited} alone."

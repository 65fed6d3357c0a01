"""Puts the report's sections in order, and words the terms and the sign-off."""

from collections.abc import Iterator, Sequence

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell, Document
from verifier.audit.content import (
    behaviour,
    coverage,
    envelopes,
    evidence,
    overload,
    properties,
    results,
    summary,
    verdict_table,
    voltages,
)
from verifier.audit.wording import DRAFT, NOT_RECHECKED, headline, verdict_cell
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import Report
from verifier.core.query.query import Verdict

_VERDICTS = {
    Verdict.HOLDS: "Proved for every covered state, not only for tested ones.",
    Verdict.VIOLATED: "In at least one covered state, the policy breaks the property.",
    Verdict.MARGINAL: "The limit is met so narrowly that the computer's rounding could break it.",
    Verdict.VACUOUS: "The property applies to no covered state, so it shows nothing.",
    Verdict.UNKNOWN: "Neither proved nor shown to fail. Do not rely on it.",
}
_TERMS = {
    "policy": "The controller that is audited. It turns measurements into setpoints. Its file is the model.",
    "spec": "The file that states the properties, and the states for which they are required.",
    "steady state": "A state that no longer changes. A spec may call it “at rest”.",
    "state": "One combination of values of all the quantities that may vary.",
    "gain": "How much a setpoint changes per unit of one input, while the other inputs stay as they are.",
    "proved": "Shown mathematically for every covered state.",
    "found": "Seen in one state during a search. The search may have missed a worse one.",
    "certificate": "A file in the audit's folder that holds a proof. What this report calls proved has one.",
    "recheck": "A test that anyone can run on the folder. It checks the certificates, runs the failing cases "
    "again, and compares this report with the outcome. It leaves out what is marked “found” or "
    "“not rechecked”.",
}
_LONGEST_DESCRIPTION = 300
_RESULTS = "", "☐ confirmed\n☐ not confirmed", "☐ accepted as evidence\n☐ rejected"
_SHARE = (
    "A miss as a share of the span between a lower and an upper limit. With only one limit, it is a share of "
    "the quantity's whole range, or else of the limit itself. It has no unit, so violations are ranked by it."
)


def document_of(report: Report) -> Document:
    sections = (
        summary.section,
        verdict_table.section,
        voltages.section,
        envelopes.section,
        behaviour.setpoint_ranges,
        properties.section,
        coverage.section,
        _terms,
        _sign_off,
        behaviour.appendix,
        evidence.appendix,
    )
    body = [_marked(block) for section in sections for block in section(report)]
    return Document(body, f"Model SHA-256 {report.identity.signed_sha256[:16]}…")


def _marked(block: Block) -> Block:
    if block["kind"] != "figure":
        return block
    return block | {"text": f"{block['text'].rstrip('.')}{NOT_RECHECKED.replace('(', '(picture ')}."}


def _terms(report: Report) -> Iterator[Block]:
    used = {Verdict.HOLDS, Verdict.VIOLATED, *(finding.verdict for finding in report.properties)}
    rows: list[Sequence[Cell]] = [
        [verdict_cell(each), text] for each, text in _VERDICTS.items() if each in used
    ]
    rows += [[(word, "strong"), text] for word, text in _TERMS.items()]
    if any(each.share_missed for each in results.numbered(report)):
        rows.append([("% missed", "strong"), _SHARE])
    yield blocks.heading("Terms")
    yield blocks.table([("Term", 19), ("Meaning", 81)], rows)


def _sign_off(report: Report) -> Iterator[Block]:
    if report.scope.unconfirmed:
        yield blocks.heading("No sign-off")
        yield blocks.paragraph(DRAFT)
        return
    grid, description = (
        coverage.grid_of(report.scope),
        one_line(report.scope.description, _LONGEST_DESCRIPTION),
    )
    subject = (
        headline(report),
        f"The verdicts are only about the grid model in {summary.file_name(grid.file)}." if grid else "",
        description and f"The spec says: “{description}”",
    )
    statements = (
        " ".join(filter(None, subject)),
        overload.warning(report),
        "This report is no approval to operate, which is given separately, and does not show what is "
        "installed. By signing, each confirms the following of the files with the fingerprints (SHA-256) "
        "below.",
        "Prepared by: I ran this audit on these files.\n"
        "Rechecked by: I ran the recheck on the audit's folder, with the result that I have ticked.\n"
        "For the operator: I have read the results, any warnings, and what is and is not covered. I accept "
        "or reject this report as evidence, as ticked.",
    )
    yield blocks.signatures(
        "\n\n".join(filter(None, statements)),
        ["Prepared by", "Rechecked by", "For the operator"],
        ["Name", "Organisation", "Site and device", "Result", "Remarks", "Date", "Signature"],
        evidence.signed_hashes(report),
        {"Result": _RESULTS},
    )

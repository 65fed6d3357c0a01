"""Words the notes and the documents of an audit of format 1. `core/audit/format1.py` reads its record."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from verifier.audit import behaviour, blocks, content
from verifier.audit.blocks import Block, Cell, Document
from verifier.audit.scope_content import scope_section
from verifier.audit.wording import counted, verdict_cell
from verifier.core.audit import unchecked
from verifier.core.audit.record import Claim, PropertyEntry, Report, Skipped, Surrogate

UNCHECKED = [text.partition(", except")[0] for text in unchecked.UNCHECKED]
"""A counterexample's margin was taken before its inputs were shortened, so it cannot be derived again."""

_NOTES = {
    "slope": "Slopes are those of the policy without rounding.",
    "border": "It is about the borders between regions, without rounding.",
    "loop": "It is about the policy together with the plant model.",
}
_WIDER = "The time ran out, so the proved figures are wider than they need be. They are still true."


def notes(report: Report) -> Iterator[str]:
    """Lists what the documents of this format leave out or overstate."""
    identity, tree = report.identity, report.surrogate
    yield f"This audit has format 1, whose report does not name the runtime. {report.scope.runtime}"
    if identity.weights:
        yield (
            "The hash on the page that is signed covers the model's graph, but not its weights. Compare the "
            "weights' hashes under Identity as well, or the SHA-256 of the model that is printed here."
        )
    if named := content.other_model(report):
        yield named
    if isinstance(tree, Surrogate):
        yield "The report calls the simplified rules' bounds proved. They have no certificate: not rechecked."


def document_of(report: Report) -> Document:
    identity, warnings = report.identity, report.warnings
    model, spec = (PurePosixPath(file.path).name for file in (identity.model, identity.spec))
    short = f"SHA-256 {identity.model.sha256[:16]}…"
    pointer = f"Scope lists {counted(len(warnings), 'warning')} about the spec or the trace."
    proved = "True of every state in scope. Only verdicts and their margins have certificates."
    body = [
        *content.opening(report),
        blocks.paragraph(
            f"Checked: the policy {model} ({short}), "
            f"{content.reads_and_sets(report)}, against the properties in {spec}."
        ),
        *content.verdicts(report),
        blocks.bullets([*content.limits(report), *[pointer] * bool(warnings)]),
        *scope_section(report),
        *[blocks.heading("Warnings", 2), blocks.bullets(warnings)] * bool(warnings),
        *content.properties(report, _property_rows),
        *behaviour.ranges_section(report, "", "no limit", _WIDER),
        *behaviour.regions_sections(report, ""),
        *_simplified_rules(report),
        *content.identity_tables(report, ""),
        blocks.paragraph(
            "The recheck rebuilds each property from the folder's own model and spec, verifies the "
            "certificates without any search, replays the counterexamples, and compares this document with "
            "report.json. It confirms the verdicts and the proved margins. It does not verify the setpoint "
            "ranges, the regions, the simplified rules, the pictures, or the explanations beside a verdict."
        ),
        *content.closing(content.BASES | {"proved": proved}),
        content.signatures(
            f"{content.headline(report)} By signing, we confirm that we have read the scope and what is not "
            f"covered, and that the model with the {short} is the one in question."
        ),
    ]
    return Document(body, f"Model {short}")


def _property_rows(claim: Claim, finding: PropertyEntry) -> Iterator[tuple[str, Cell]]:
    yield from content.verdict_rows(claim, finding, _NOTES.get(claim.kind, ""))
    for label, cell in content.detail_rows([*finding.details, *finding.remarks]):
        yield label + " (no certificate)" * (label == "what holds"), cell
    yield from content.nearness_rows(claim, finding)
    yield "evidence", content.evidence(finding)


def _simplified_rules(report: Report) -> Iterator[Block]:
    yield blocks.heading("Simplified rules")
    if isinstance(tree := report.surrogate, Skipped):
        yield from behaviour.skipped(tree)
        return
    yield from behaviour.tree_description(report, tree, "Proved")
    if not tree.complete:
        yield blocks.note(_WIDER)
    yield behaviour.tree_verdicts(report, tree, verdict_cell)

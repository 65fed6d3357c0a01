"""Words the report, once for both documents, from nothing but the record.

A recheck holds stored documents to this text, so the wording here and in `behaviour` and `wording` is part of
the audit's format. To change it, raise the format and keep the old wording in its migration.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from verifier.audit import behaviour, blocks, envelope_content, voltage_content
from verifier.audit.blocks import Block, Cell, Document
from verifier.audit.scope_content import scope_section
from verifier.audit.wording import counted, evidence_cell, in_runs, margin_cell, other_model, verdict_cell
from verifier.core.audit import unchecked
from verifier.core.audit.record import (
    Claim,
    Nearness,
    NearScope,
    PropertyEntry,
    Report,
    Skipped,
)
from verifier.core.encodings.table import KINDS
from verifier.core.query.query import Arithmetic, Verdict
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.report.phrases import percent

NEAR = 0.05
"""A trace comes near a point if a row is within this share of each input's range."""

DRAFT = (
    "The spec lists guesses under “unconfirmed”, so the verdicts may not be about the real plant. "
    "Confirm them and audit again before anyone signs."
)

_LONGEST_LAW = 200
"""A local law with more characters is left to report.json."""

_MEANINGS = {
    Verdict.HOLDS: "Proved for every state in scope, not only for tested ones.",
    Verdict.VIOLATED: "There is a state in scope in which the policy breaks the property.",
    Verdict.MARGINAL: "The limit is met so narrowly that the computer's rounding could break it.",
    Verdict.VACUOUS: "No state in scope meets the property's condition, so it shows nothing.",
    Verdict.UNKNOWN: "Neither proved nor refuted. Do not rely on it.",
}
BASES = {
    "certified": "Proved, with a certificate in this folder that anyone can check again.",
    "proved": "True of every state in scope. Whatever this report calls proved has a certificate.",
    "found": "Seen at one state. The search may have missed a worse one.",
    "computed": "Worked out from the model's weights in floating point, without a proof.",
    "sampled": "Measured on the trace or on random states. It says nothing about other states.",
}
_KINDS = {kind.label: kind for kind in KINDS}
_LABELS = {"onnxruntime": "as deployed", "exactly": "unrounded"}
_NOT_RECHECKED = " (not rechecked)"
_RECOMPUTED = (
    "The certificate for reachable sets lists the parts into which the start was split. The recheck computes "
    "each part's sets again, with the same code that found the proof."
)
_ANNEX_IV = [
    ("1(a), 1(c)", "The version of the system, and of relevant software", "Identity"),
    ("2(b)", "Design specifications: general logic, assumptions", "Scope; Control laws; Simplified rules"),
    ("2(g)", "Validation and testing, with dated and signed reports", "Properties; Sign-off"),
    ("3", "Capabilities and limitations; input data", "Not covered; Scope; Setpoint ranges; Abrupt changes"),
]


def document_of(report: Report) -> Document:
    body = [
        *opening(report),
        *_subject(report),
        *verdicts(report),
        blocks.bullets([*limits(report), "Whatever is marked “found” or “not rechecked”. See Identity."]),
        *envelope_content.section(report),
        *voltage_content.section(report),
        *scope_section(report),
        *properties(report, _property_rows),
        *behaviour.describe(report),
        *_identity(report),
        *closing(BASES),
        *_sign_off(report),
    ]
    marked = [
        block | {"text": block["text"] + _NOT_RECHECKED} if block["kind"] == "figure" else block
        for block in body
    ]
    return Document(marked, f"Model SHA-256 {report.identity.signed_sha256[:16]}…")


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


def opening(report: Report) -> Iterator[Block]:
    """Yields the title and the banner with the overall verdict."""
    scope, identity = report.scope, report.identity
    yield blocks.title(scope.name, f"Audit of a control policy, {identity.created:%Y-%m-%d}")
    counts = Counter(finding.verdict for finding in report.properties)
    if report.verdict is Verdict.HOLDS:
        text = "This is proved for every state within the ranges and assumptions of this audit."
        if scope.near:
            text = f"This is proved only for {_states_near(scope.near)}, within the ranges and assumptions."
    else:
        text = ", ".join(
            f"{verdict.value}: {counts[verdict]}" for verdict in reversed(Verdict) if counts[verdict]
        )
        text = f"{text.capitalize()}. Under Properties, each one that does not hold is explained."
        text += f" The audit covers only {_states_near(scope.near)}." if scope.near else ""
    style = "open" if report.holds_with_reservation else verdict_cell(report.verdict)[1]
    yield blocks.banner(headline(report), DRAFT if scope.unconfirmed else text, style)


def _states_near(near: NearScope) -> str:
    return f"states near the {counted(near.rows, 'row')} of {near.trace}"


def reads_and_sets(report: Report) -> str:
    sides = report.scope.readings or report.scope.inputs, report.scope.outputs
    inputs, outputs = (abridge((quantity.name for quantity in side), 4) for side in sides)
    return f"which reads {inputs} and sets {outputs}"


def _subject(report: Report) -> Iterator[Block]:
    identity = report.identity
    subject = f"the policy {PurePosixPath(identity.model.path).name}"
    if policies := report.scope.policies:
        files = abridge(dict.fromkeys(policy.file for policy in policies), 5)
        subject = f"a group of {len(policies)} policies that act at once ({files})"
    yield blocks.paragraph(
        f"Checked: {subject}, {reads_and_sets(report)}, against "
        f"the properties in {PurePosixPath(identity.spec.path).name}."
    )
    yield blocks.table([("", 22), ("", 78)], [*_hashes(report), [("runtime", "faint"), report.scope.runtime]])
    if warnings := [*filter(None, [other_model(report)]), *report.warnings]:
        yield blocks.table([("Warnings", 100)], ([(warning, "open")] for warning in warnings))


def _hashes(report: Report) -> Iterator[Sequence[Cell]]:
    identity = report.identity
    label = "model and weights, SHA-256" if identity.weights else "model, SHA-256"
    yield (
        ("all models, SHA-256" if identity.other_models else label, "faint"),
        (identity.signed_sha256, "code"),
    )
    label = "spec and its data, SHA-256" if identity.data else "spec, SHA-256"
    yield (label, "faint"), (identity.signed_spec_sha256, "code")


def verdicts(report: Report) -> Iterator[Block]:
    """Yields the table of verdicts, and the heading for the list of `limits`."""
    yield blocks.table(
        [("No.", 5), ("Property", 45), ("Verdict", 10), ("Margin", 24), ("Evidence", 16)],
        (
            [
                str(number),
                finding.name,
                verdict_cell(finding.verdict),
                margin_cell(finding),
                evidence_cell(finding),
            ]
            for number, finding in enumerate(report.properties, 1)
        ),
    )
    yield blocks.note(
        "A margin is how far every limit of a property could be tightened, in that limit's own unit. "
        "A margin marked “found” is from the worst state that the search met, and is not proved."
    )
    yield from voltage_content.summary(report)
    yield blocks.heading("Not covered", 2)


def limits(report: Report) -> Iterator[str]:
    """Lists what the audit does not cover."""
    scope, trace = report.scope, report.trace
    outside = (
        "States outside the input ranges" + " or the assumptions" * bool(scope.assumptions) + " (see Scope)."
    )
    if trace:
        outside += f" In the trace, that is {trace.rows_outside:,} of {counted(trace.rows, 'row')}."
    if scope.ranges_from_data or scope.assumptions_from_data:
        outside += " Some of these limits are taken from data, and nothing guarantees them."
    yield outside
    if scope.near:
        yield (
            f"Any state that is not near a row of {scope.near.trace} (see Scope), such as one that a fault, "
            "another season or a change of the plant brings. Nothing shows that the states stay near."
        )
    yield "Whatever the properties do not ask for. The audit does not judge whether they are the right ones."
    if any(_KINDS[claim.kind].needs_plant for claim in scope.claims):
        yield "Any difference between the real plant and the plant model that the spec describes."
        if scope.plant and scope.plant.rates:
            yield "Whether the ranges and assumptions are kept between two samples. They are checked at each."
    else:
        yield "How the plant responds over time: each property is about one decision of the policy."
    if scope.plant and scope.plant.grid:
        yield "Any difference between the real grid and its file; unbalance, harmonics and transients."
    if scope.arithmetic is Arithmetic.REAL:
        yield "Rounding: the spec asks for exact arithmetic, which no controller has."
    yield "Hardware, timing, communication, and any changed, converted or retrained copy of the model."
    if uncovered := [str(n) for n, finding in enumerate(report.properties, 1) if finding in report.uncovered]:
        yield f"No certificate backs the verdict on no. {abridge(uncovered, 12)}, so no recheck can."
    sections = {
        "bus voltages": report.voltages,
        "setpoint ranges": report.ranges,
        "control laws and abrupt changes": report.regions,
    }
    if skipped := [name for name, section in sections.items() if isinstance(section, Skipped)]:
        yield f"Not computed: {'; '.join(skipped)}. Those sections say why."


PropertyRows = Callable[[Claim, PropertyEntry], Iterable[tuple[str, Cell]]]


def properties(report: Report, rows: PropertyRows) -> Iterator[Block]:
    yield blocks.heading("Properties")
    for number, (claim, finding) in enumerate(zip(report.scope.claims, report.properties, strict=True), 1):
        yield blocks.heading(f"{number}. {finding.name}", 2)
        yield labelled(rows(claim, finding))
        if finding.picture:
            yield blocks.figure(finding.picture)


def labelled(rows: Iterable[tuple[str, Cell]]) -> Block:
    return blocks.table([("", 17), ("", 83)], ([(label, "faint"), cell] for label, cell in rows))


def _property_rows(claim: Claim, finding: PropertyEntry) -> Iterator[tuple[str, Cell]]:
    yield from verdict_rows(claim, finding, _KINDS[claim.kind].report_note)
    yield from detail_rows(finding.details)
    yield from ((label + _NOT_RECHECKED, cell) for label, cell in detail_rows(finding.remarks))
    yield from nearness_rows(claim, finding)
    plan = finding.evidence.proof
    needs_none = plan and not finding.evidence.certificates and plan.argument != "continuity"
    cell = "The recheck confirms that it follows from the spec." if needs_none else evidence(finding)
    yield "evidence", cell
    if plan and plan.uses("reachability"):
        yield "method", _RECOMPUTED


def verdict_rows(claim: Claim, finding: PropertyEntry, note: str) -> Iterator[tuple[str, Cell]]:
    yield f"spec, line {claim.line}", (claim.text, "code")
    if claim.errors:
        yield "sensor error", "\n".join(claim.errors)
    if claim.held:
        yield "held", f"Each of these has any one value for a whole run: {in_runs(claim.held)}."
    expected = " (the spec expects a violation)" * claim.expects_violation
    yield "verdict", (finding.verdict.value + expected, verdict_cell(finding.verdict)[1])
    if note:
        yield "note", note
    if text := margin_cell(finding)[0]:
        found = finding.margin.found
        if finding.margin.proved and found is not None:
            text += f"; found at the worst state met: {write_number(found, 3)}"
        yield "margin", text + " (after each step)" * _KINDS[claim.kind].has_trajectory


def detail_rows(rows: Sequence[tuple[str, str]]) -> Iterator[tuple[str, Cell]]:
    # The rows of a grid, which alone have setpoints, are broken into lines already.
    joined = () if "setpoints" in dict(rows) else ("at", "perturbed", "onnxruntime", "exactly")
    for label, text in rows:
        if label == "local law" and len(text) > _LONGEST_LAW:
            continue
        is_block = label == "" or "=" in text
        text = text.replace("\n", ",  ") if label in joined else text
        yield _LABELS.get(label, label), (text, "code" if is_block else "plain")


def nearness_rows(claim: Claim, finding: PropertyEntry) -> Iterator[tuple[str, Cell]]:
    if finding.counterexample:
        yield "in operation", _nearness(finding.nearness, _KINDS[claim.kind].has_trajectory)


def _nearness(near: Nearness | None, is_loop: bool) -> str:
    if near is None:
        return "No trace was given, so it is not known whether operation comes near this state."
    state = "this trajectory's start" if is_loop else "this state"
    text = "Sampled. "
    if near.failing_rows is not None:
        text += f"The property fails in {counted(near.failing_rows, 'row')} of the trace. "
    text += f"The trace {'comes near' if near.distance <= NEAR else 'never comes near'} {state}: its nearest "
    return text + f"row, line {near.line}, differs by up to {percent(near.distance)} of an input's range."


def evidence(finding: PropertyEntry) -> Cell:
    evidence = finding.evidence
    if evidence.missing_because is not None:
        return f"No certificate: {evidence.missing_because}.", "open"
    if finding.verdict is Verdict.VIOLATED:
        return "The recheck replays this counterexample."
    if not evidence.certificates:
        return "The recheck confirms from the model's operators that the output has no jumps."
    files, cases = evidence.certificates, sum(max(file.leaves, 1) for file in evidence.certificates)
    names = " to ".join(dict.fromkeys((files[0].file, PurePosixPath(files[-1].file).name)[: len(files)]))
    return f"{names}: a proof in {counted(cases, 'case')}, accepted by the checker."


def identity_tables(report: Report, mark: str) -> Iterator[Block]:
    """Yields the tables of files and software. `mark` follows each label that a recheck cannot confirm."""
    identity = report.identity
    yield blocks.heading("Identity")
    models = identity.model, *identity.weights, *identity.other_models
    files = filter(None, (*models, identity.spec, *identity.data, identity.trace))
    yield blocks.table(
        [("File", 27), ("SHA-256", 73)], ([file.path, (file.sha256, "code")] for file in files)
    )
    yield labelled(
        [
            ("model", "several; see Scope" if report.scope.policies else report.scope.model),
            (f"written{mark}", f"{identity.created:%Y-%m-%d %H:%M:%S} UTC, in {report.seconds:.0f} s"),
            (f"command{mark}", (identity.command, "code")),
            (
                f"software{mark}",
                ", ".join(f"{name} {version}" for name, version in identity.versions.items()),
            ),
            ("to recheck", ("verifier recheck DIR", "code")),
        ]
    )


def _identity(report: Report) -> Iterator[Block]:
    identity = report.identity
    yield from identity_tables(report, _NOT_RECHECKED)
    if identity.other_models:
        yield blocks.paragraph("In the audit's folder, this prints the SHA-256 of all models:")
        paths = (file.path for file in (identity.model, *identity.weights, *identity.other_models))
        yield blocks.code(f"sha256sum -- {shlex.join(paths)} | cut -c1-64 | sha256sum")
    elif identity.weights:
        yield blocks.paragraph("In the model's folder, this prints the SHA-256 of the model and its weights:")
        names = (file.path.removeprefix("model/") for file in (identity.model, *identity.weights))
        yield blocks.code(f"sha256sum -- {shlex.join(names)} | cut -c1-64 | sha256sum")
    if identity.data:
        yield blocks.paragraph("In the audit's folder, this prints the SHA-256 of the spec and its data:")
        paths = (file.path for file in (identity.spec, *identity.data))
        yield blocks.code(f"sha256sum -- {shlex.join(paths)} | cut -c1-64 | sha256sum")
    ranges = "setpoint ranges" if report.voltages is None else "ranges of voltages and setpoints"
    yield blocks.paragraph(
        "The recheck reads the folder's own model, spec and trace. It verifies the certificates of the "
        f"verdicts, the proved margins and the proved {ranges}, replays the counterexamples, derives "
        "the scope, the warnings and the trace's figures again, and compares this document with report.json. "
        "It does not confirm:"
    )
    yield blocks.bullets(unchecked.parts(report.voltages is not None))


def closing(bases: Mapping[str, str]) -> Iterator[Block]:
    """Yields the table of terms and the section on the EU AI Act."""
    yield blocks.heading("Terms")
    terms: list[Sequence[Cell]] = [[verdict_cell(verdict), text] for verdict, text in _MEANINGS.items()]
    yield blocks.table(
        [("", 17), ("", 83)], terms + [[(word, "strong"), text] for word, text in bases.items()]
    )
    yield blocks.heading("Evidence for the EU AI Act")
    yield blocks.paragraph(
        "Annex IV of Regulation (EU) 2024/1689 lists the technical documentation of a high-risk AI system. "
        "This report can supply evidence for parts of the points below. It does not show compliance, does "
        "not say whether the Act applies, and has nothing on training data, risk management or oversight."
    )
    yield blocks.table([("Point", 13), ("Subject", 47), ("In this report", 40)], _ANNEX_IV)


def _sign_off(report: Report) -> Iterator[Block]:
    if report.scope.unconfirmed:
        yield blocks.heading("No sign-off")
        yield blocks.paragraph(DRAFT)
        return
    identity = report.identity
    model = (
        "the model and its weights, with the SHA-256" if identity.weights else "the model with the SHA-256"
    )
    if identity.other_models:
        model = "the group of models with the SHA-256"
    spec = "spec, with its data," if identity.data else "spec"
    yield signatures(
        f"{headline(report)} By signing, we confirm that we have read the scope, the warnings and what is "
        f"not covered, and that our policy is {model}\n{identity.signed_sha256}\n"
        f"and our {spec} is the one with the SHA-256\n{identity.signed_spec_sha256}"
    )


def signatures(statement: str) -> Block:
    roles = ["Prepared by", "Rechecked by", "For the operator"]
    return blocks.signatures(statement, roles, ["Name", "Organisation", "Date", "Signature"])

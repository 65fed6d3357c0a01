"""Words the documents of format 1.

A recheck holds released audits to this text. So it repeats sentences of today's report, which may change.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING
from itertools import groupby
from pathlib import PurePosixPath

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell, Document
from verifier.audit.version1 import behaviour
from verifier.audit.version1.behaviour import verdict_cell
from verifier.audit.wording import counted
from verifier.core.audit.record import Claim, Nearness, PropertyEntry, Quantity, Report, Skipped
from verifier.core.query.query import Arithmetic, Verdict
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.report.phrases import percent

_NEAR = 0.05
"""A trace comes near a point if a row is within this share of each input's range."""

_LONGEST_LAW = 200
"""A local law with more characters is left to report.json."""

_MEANINGS = {
    Verdict.HOLDS: "Proved for every state in scope, not only for tested ones.",
    Verdict.VIOLATED: "There is a state in scope in which the policy breaks the property.",
    Verdict.MARGINAL: "The limit is met so narrowly that the computer's rounding could break it.",
    Verdict.VACUOUS: "No state in scope meets the property's condition, so it shows nothing.",
    Verdict.UNKNOWN: "Neither proved nor refuted. Do not rely on it.",
}
_BASES = [
    ("certified", "Proved, with a certificate in this folder that anyone can check again."),
    ("proved", "True of every state in scope. Only verdicts and their margins have certificates."),
    ("found", "Seen at one state. The search may have missed a worse one."),
    ("computed", "Worked out from the model's weights in floating point, without a proof."),
    ("sampled", "Measured on the trace or on random states. It says nothing about other states."),
]
_NOTES = {
    "slope": "Slopes are those of the policy without rounding.",
    "border": "It is about the borders between regions, without rounding.",
    "loop": "It is about the policy together with the plant model.",
}
_LABELS = {"onnxruntime": "as deployed", "exactly": "unrounded", "what holds": "what holds (no certificate)"}
_ARITHMETIC = {
    Arithmetic.DEPLOYED: "The proofs allow for the rounding of the model's own number types, in any order of "
    "summation. The spec's steps before and after the model, and any plant model, are taken as exact.",
    Arithmetic.REAL: "The proofs are about exact arithmetic. They do not allow for the rounding that the "
    "model meets when it runs.",
}
_ANNEX_IV = [
    ("1(a), 1(c)", "The version of the system, and of relevant software", "Identity"),
    ("2(b)", "Design specifications: general logic, assumptions", "Scope; Control laws; Simplified rules"),
    ("2(g)", "Validation and testing, with dated and signed reports", "Properties; Sign-off"),
    ("3", "Capabilities and limitations; input data", "Not covered; Scope; Setpoint ranges; Abrupt changes"),
]


def document_of(report: Report) -> Document:
    parts = _first_page, _scope, _properties, behaviour.describe, _identity, _closing
    body = [block for part in parts for block in part(report)]
    return Document(body, f"Model SHA-256 {report.identity.model.sha256[:16]}…")


def _headline(report: Report) -> str:
    counts, total = Counter(each.verdict for each in report.properties), len(report.properties)
    whole = counted(total, "property", "properties")
    if broken := counts[Verdict.VIOLATED]:
        return f"The policy violates {broken} of {whole}."
    if unproved := total - counts[Verdict.HOLDS]:
        return f"{unproved} of {whole} could not be shown to hold."
    holds = "The property holds" if total == 1 else f"All {whole} hold"
    return f"{holds}, but {len(report.uncovered)} without a certificate." if report.uncovered else f"{holds}."


def _first_page(report: Report) -> Iterator[Block]:
    scope, identity = report.scope, report.identity
    yield blocks.title(scope.name, f"Audit of a control policy, {identity.created:%Y-%m-%d}")
    counts = Counter(each.verdict for each in report.properties)
    if report.verdict is Verdict.HOLDS:
        text = "This is proved for every state within the ranges and assumptions of this audit."
    else:
        text = ", ".join(f"{each.value}: {counts[each]}" for each in reversed(Verdict) if counts[each])
        text = f"{text.capitalize()}. Under Properties, each one that does not hold is explained."
    is_unbacked = report.verdict is Verdict.HOLDS and report.uncovered
    yield blocks.banner(_headline(report), text, "open" if is_unbacked else verdict_cell(report.verdict)[1])
    inputs, outputs = (abridge((each.name for each in side), 4) for side in (scope.inputs, scope.outputs))
    yield blocks.paragraph(
        f"Checked: the policy {PurePosixPath(identity.model.path).name} "
        f"(SHA-256 {identity.model.sha256[:16]}…), which reads {inputs} and sets {outputs}, "
        f"against the properties in {PurePosixPath(identity.spec.path).name}."
    )
    yield blocks.table(
        [("No.", 5), ("Property", 45), ("Verdict", 10), ("Margin", 24), ("Evidence", 16)],
        (
            [str(number), each.name, verdict_cell(each.verdict), _margin(each), _backing(each)]
            for number, each in enumerate(report.properties, 1)
        ),
    )
    yield blocks.note(
        "A margin is how far every limit of a property could be tightened, in that limit's own unit. "
        "A margin marked “found” is from the worst state that the search met, and is not proved."
    )
    yield blocks.heading("Not covered", 2)
    yield blocks.bullets(_limits(report))


def _margin(finding: PropertyEntry) -> tuple[str, blocks.Style]:
    proved, found = finding.margin.proved, finding.margin.found
    if proved is not None:
        return f"proved: at least {proved}", "plain"
    if found is None:
        return "", "faint"
    if found < 0:
        return f"found: missed by {write_number(-found, 3)}", "faint"
    return (
        f"found: at most {write_number(found, 2, ROUND_CEILING)}" if found else "found: on the limit",
        "faint",
    )


def _backing(finding: PropertyEntry) -> Cell:
    if finding.evidence.missing_because is not None:
        return "no certificate", "open"
    return "counterexample" if finding.verdict is Verdict.VIOLATED else "certified"


def _limits(report: Report) -> Iterator[str]:
    scope, trace = report.scope, report.trace
    outside = (
        "States outside the input ranges" + " or the assumptions" * bool(scope.assumptions) + " (see Scope)."
    )
    if trace:
        outside += f" In the trace, that is {trace.rows_outside:,} of {counted(trace.rows, 'row')}."
    yield outside
    yield "Whatever the properties do not ask for. The audit does not judge whether they are the right ones."
    if any(claim.kind == "loop" for claim in scope.claims):
        yield "Any difference between the real plant and the plant model that the spec describes."
    else:
        yield "How the plant responds over time: each property is about one decision of the policy."
    if scope.arithmetic is Arithmetic.REAL:
        yield "Rounding: the spec asks for exact arithmetic, which no controller has."
    yield "Hardware, timing, communication, and any changed, converted or retrained copy of the model."
    if uncovered := [str(n) for n, each in enumerate(report.properties, 1) if each in report.uncovered]:
        yield f"No certificate backs the verdict on no. {abridge(uncovered, 12)}, so no recheck can."
    sections = {"setpoint ranges": report.ranges, "control laws and abrupt changes": report.regions}
    if skipped := [name for name, each in sections.items() if isinstance(each, Skipped)]:
        yield f"Not computed: {'; '.join(skipped)}. Those sections say why."
    if report.warnings:
        yield f"Scope lists {counted(len(report.warnings), 'warning')} about the spec or the trace."


def _quantities(kind: str, quantities: Sequence[Quantity], processing: str = "") -> Block:
    """Makes a table of variables, in which consecutive ones that differ only in name share a row."""
    groups = groupby(quantities, lambda each: (each.values, each.unit, each.processing))
    rows = [
        [
            ", ".join(each.name for each in members),
            values or "continuous",
            unit,
            *[steps or "none"] * bool(processing),
        ]
        for (values, unit, steps), members in groups
    ]
    columns = [(kind, 32), ("Values", 20), ("Unit", 9 if processing else 48), (processing, 39)]
    return blocks.table(columns[: 3 + bool(processing)], rows)


def _scope(report: Report) -> Iterator[Block]:
    scope = report.scope
    yield blocks.heading("Scope")
    yield blocks.paragraph(
        "The verdicts apply to the states described here, which form the domain, and to no others."
    )
    yield _quantities("Input", scope.inputs, "Before the model")
    yield _quantities("Output", scope.outputs, "After the model")
    if scope.assumptions:
        yield blocks.heading("Assumptions", 2)
        yield blocks.code("\n".join(scope.assumptions))
    if plant := scope.plant:
        yield blocks.heading("Plant model", 2)
        yield blocks.code("\n".join(plant.next))
        if plant.free:
            names = ", ".join(plant.free)
            yield blocks.paragraph(f"At each step, these may be anything that the domain allows: {names}.")
        for kind, quantities in (("Unobserved state", plant.states), ("Disturbance", plant.disturbances)):
            if quantities:
                yield _quantities(kind, quantities)
    yield blocks.heading("Arithmetic", 2)
    yield blocks.paragraph(_ARITHMETIC[scope.arithmetic])
    if trace := report.trace:
        yield blocks.heading("Trace (sampled)", 2)
        text = f"The operating log has {counted(trace.rows, 'usable row')}. "
        text += f"Outside the domain, where nothing is proved: {counted(trace.rows_outside, 'row')}."
        causes = "".join(
            f" {name} is out of range in {counted(count, 'row')}." for name, count in trace.outside.items()
        )
        yield blocks.paragraph(text + causes)
    if report.warnings:
        yield blocks.heading("Warnings", 2)
        yield blocks.bullets(report.warnings)


def _properties(report: Report) -> Iterator[Block]:
    yield blocks.heading("Properties")
    for number, (claim, finding) in enumerate(zip(report.scope.claims, report.properties, strict=True), 1):
        yield blocks.heading(f"{number}. {finding.name}", 2)
        yield blocks.table([("", 17), ("", 83)], _property_rows(claim, finding))
        if finding.picture:
            yield blocks.figure(finding.picture)


def _property_rows(claim: Claim, finding: PropertyEntry) -> Iterator[Sequence[Cell]]:
    def row(label: str, cell: Cell) -> Sequence[Cell]:
        return (label, "faint"), cell

    yield row(f"spec, line {claim.line}", (claim.text, "code"))
    if claim.errors:
        yield row("sensor error", "\n".join(claim.errors))
    expected = " (the spec expects a violation)" * claim.expects_violation
    yield row("verdict", (finding.verdict.value + expected, verdict_cell(finding.verdict)[1]))
    if claim.kind in _NOTES:
        yield row("note", _NOTES[claim.kind])
    if text := _margin(finding)[0]:
        found = finding.margin.found
        if finding.margin.proved and found is not None:
            text += f"; found at the worst state met: {write_number(found, 3)}"
        yield row("margin", text + " (after each step)" * (claim.kind == "loop"))
    for label, text in (*finding.details, *finding.remarks):
        if label == "local law" and len(text) > _LONGEST_LAW:
            continue
        is_block = label == "" or "=" in text
        text = text.replace("\n", ",  ") if label in ("at", "perturbed", "onnxruntime", "exactly") else text
        yield row(
            _LABELS.get(label, label),
            (text, "code" if is_block else "plain"),
        )
    if finding.counterexample:
        yield row("in operation", _nearness(finding.nearness, claim.kind == "loop"))
    yield row("evidence", _evidence(finding))


def _nearness(near: Nearness | None, is_loop: bool) -> str:
    if near is None:
        return "No trace was given, so it is not known whether operation comes near this state."
    state = "this trajectory's start" if is_loop else "this state"
    text = "Sampled. "
    if near.failing_rows is not None:
        text += f"The property fails in {counted(near.failing_rows, 'row')} of the trace. "
    text += (
        f"The trace {'comes near' if near.distance <= _NEAR else 'never comes near'} {state}: its nearest "
    )
    return text + f"row, line {near.line}, differs by up to {percent(near.distance)} of an input's range."


def _evidence(finding: PropertyEntry) -> Cell:
    evidence = finding.evidence
    if evidence.missing_because is not None:
        return f"No certificate: {evidence.missing_because}.", "open"
    if finding.verdict is Verdict.VIOLATED:
        return "The recheck replays this counterexample."
    if not evidence.certificates:
        return "The recheck confirms from the model's operators that the output has no jumps."
    files, cases = evidence.certificates, sum(max(each.leaves, 1) for each in evidence.certificates)
    names = " to ".join(dict.fromkeys((files[0].file, PurePosixPath(files[-1].file).name)[: len(files)]))
    return f"{names}: a proof in {counted(cases, 'case')}, accepted by the checker."


def _identity(report: Report) -> Iterator[Block]:
    identity = report.identity
    yield blocks.heading("Identity")
    files = filter(None, (identity.model, *identity.weights, identity.spec, identity.trace))
    yield blocks.table(
        [("File", 27), ("SHA-256", 73)], ([each.path, (each.sha256, "code")] for each in files)
    )
    rows: list[tuple[str, Cell]] = [
        ("model", report.scope.model),
        ("written", f"{identity.created:%Y-%m-%d %H:%M:%S} UTC, in {report.seconds:.0f} s"),
        ("command", (identity.command, "code")),
        ("software", ", ".join(f"{name} {each}" for name, each in identity.versions.items())),
        ("to recheck", ("verifier recheck DIR", "code")),
    ]
    yield blocks.table([("", 17), ("", 83)], ([(label, "faint"), cell] for label, cell in rows))
    yield blocks.paragraph(
        "The recheck rebuilds each property from the folder's own model and spec, verifies the certificates "
        "without any search, replays the counterexamples, and compares this document with report.json. "
        "It confirms the verdicts and the proved margins. It does not verify the setpoint ranges, the "
        "regions, the simplified rules, the pictures, or the explanations beside a verdict."
    )


def _closing(report: Report) -> Iterator[Block]:
    yield blocks.heading("Terms")
    terms: list[Sequence[Cell]] = [[verdict_cell(verdict), text] for verdict, text in _MEANINGS.items()]
    yield blocks.table([("", 17), ("", 83)], terms + [[(word, "strong"), text] for word, text in _BASES])
    yield blocks.heading("Evidence for the EU AI Act")
    yield blocks.paragraph(
        "Annex IV of Regulation (EU) 2024/1689 lists the technical documentation of a high-risk AI system. "
        "This report can supply evidence for parts of the points below. It does not show compliance, does "
        "not say whether the Act applies, and has nothing on training data, risk management or oversight."
    )
    yield blocks.table([("Point", 13), ("Subject", 47), ("In this report", 40)], _ANNEX_IV)
    yield blocks.signatures(
        f"{_headline(report)} By signing, we confirm that we have read the scope and what is not covered, "
        f"and that the model with the SHA-256 {report.identity.model.sha256[:16]}… is the one in question.",
        ["Prepared by", "Rechecked by", "For the operator"],
        ["Name", "Organisation", "Date", "Signature"],
    )

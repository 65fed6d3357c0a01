"""Words the table of verdicts, and the notes below it."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from verifier.audit import blocks
from verifier.audit.blocks import Block, Link
from verifier.audit.content import coverage, failing_case, limits, operation, overload, voltages
from verifier.audit.content.grid_terms import in_words
from verifier.audit.content.results import Result, outcome, ranked
from verifier.audit.wording import FAILED_SENSORS, in_runs, kind_of, verdict_cell
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import Claim, Report, Scope
from verifier.core.query.query import Verdict
from verifier.core.spec.names import abridge

_LONGEST_CONDITION, _LONGEST_TEXT = 70, 220
_OTHER_AUDITS = (
    "Here the plant decides what the policy reads. That can leave the ranges and assumptions of another "
    "audit of the same policy, whose verdicts and bands then do not apply."
)


def section(report: Report) -> Iterator[Block]:
    results, spec = ranked(report), PurePosixPath(report.identity.spec.path).name
    yield blocks.heading("Results")
    if report.scope.description:
        yield blocks.paragraph(report.scope.description)
    yield blocks.table(
        [("No.", 5), ("Property", 28), ("Verdict", 11), ("Outcome", 56)],
        (
            [
                str(each.number),
                Link(each.title, each.anchor),
                verdict_cell(each.finding.verdict),
                "\n".join(_in_brief(report, each)),
            ]
            for each in results
        ),
    )
    notes = [f"The properties are the requirements in the spec, {spec}, and are numbered in its order."]
    if any(each.share_missed for each in results):
        notes.append(
            "Violations come first, ordered by the size of the miss relative to its limit's scale, which "
            "says nothing of the danger. Each miss is that of one failing case. Worse cases may exist."
        )
    if any(each.finding.verdict is Verdict.HOLDS for each in results):
        notes.append(
            "What is “to spare” is a proved minimum, and the true margin may be much larger. What is “found” "
            "is not proved, and closer cases may exist. Only the nearest limits are listed; each property's "
            "section has its whole requirement."
        )
    yield blocks.note(" ".join(notes))
    if names := coverage.meanings(report.scope):
        yield blocks.note(names)
    yield from voltages.summary(report)
    yield from [blocks.paragraph(_OTHER_AUDITS)] * bool(report.scope.readings)


def _in_brief(report: Report, result: Result) -> Iterator[str]:
    """Yields the lines of a property's cell in the table."""
    scope, claim, lines = report.scope, result.claim, [*outcome(result)]
    required = dict(claim.statement).get("Required", "")
    # The closest values of a run are mostly not known, so what is proved takes their place.
    if result.finding.verdict is Verdict.HOLDS and kind_of(claim).has_trajectory:
        proved = [required] * (0 < len(required) <= _LONGEST_TEXT)
        lines[1:] = [*proved, *(line for line in lines[1:] if not line.startswith(limits.LABEL))]
    yield from ["It allows overload."] * bool(overload.allowed_by(claim))
    yield from _condition(scope, claim)
    yield from (in_words(scope, line) for line in lines)
    yield from failing_case.worse_voltage(report, result)
    yield from operation.in_brief(report, result.number - 1)


def _condition(scope: Scope, claim: Claim) -> Iterator[str]:
    """Yields what narrows a property. For a long condition, it names the quantities that are restricted."""
    rows = dict(claim.statement)
    for label in (kind_of(claim).when_label, FAILED_SENSORS):
        if len(text := rows.get(label, "")) > _LONGEST_CONDITION:
            words, known = {*re.findall(r"\w+", text)}, (*scope.inputs, *scope.readings, *scope.outputs)
            names = in_runs(dict.fromkeys(each.name for each in known if each.name in words))
            on = f", which restricts {names}" * (
                0 < len(names) <= _LONGEST_CONDITION and label != FAILED_SENSORS
            )
            yield f"{label}: as in its section{on}. {one_line(claim.description, _LONGEST_TEXT)}".rstrip()
        elif text:
            yield f"{label}: {in_words(scope, text)}."
    if claim.errors:
        sizes = dict.fromkeys(text.rpartition(" on ")[0] for text in claim.errors)
        yield f"Sensor error: {abridge(sizes, 3)}."

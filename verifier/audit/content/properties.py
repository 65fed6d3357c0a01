"""Words the section of each property: what it requires, its verdict, and why."""

from collections.abc import Iterator

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.content import failing_case, operation, results
from verifier.audit.content.results import Result
from verifier.audit.wording import in_runs, kind_of, verdict_cell
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import Report

_LONGEST_NAME = 80


def section(report: Report) -> Iterator[Block]:
    yield blocks.heading("Each property")
    if any(finding.counterexample for finding in report.properties):
        yield blocks.paragraph(
            "A failing case is a covered state, or a run, in which the policy breaks the property. Its "
            "values are rounded here, and report.json has them exactly."
            + " No log was given, so it is not known whether operation comes close to one."
            * (not report.trace)
        )
    for result in results.numbered(report):
        yield blocks.heading(f"{result.number}. {result.title}", 2, result.anchor)
        if result.claim.description:
            yield blocks.paragraph(result.claim.description)
        case, logged = failing_case.rows(report, result), operation.rows(report, result.number - 1)
        yield blocks.labelled([*_requirement(result), *_verdict(result), *case, *logged])
        yield from failing_case.run(report, result)
        if picture := result.finding.picture:  # In print it may be on the next page.
            caption = (
                f"No. {result.number}, “{one_line(result.finding.name, _LONGEST_NAME)}”. {picture.caption}"
            )
            yield blocks.figure(picture.model_copy(update={"caption": caption}))


def _requirement(result: Result) -> Iterator[tuple[str, Cell]]:
    claim = result.claim
    yield from claim.statement
    if claim.duration:
        yield "Time", claim.duration
    if claim.errors:
        yield "Sensor error", "\n".join(map(_error, claim.errors))
    if claim.held:
        yield "Constant", f"Each of these has any one value for a whole run: {in_runs(claim.held)}."
    if note := kind_of(claim).report_note:
        yield "Note", (note, "faint")


def _error(text: str) -> str:
    size, on, names = text.rpartition(" on ")
    return f"{size}{on}{in_runs(names.split(', '))}"


def _verdict(result: Result) -> Iterator[tuple[str, Cell]]:
    yield "Verdict", verdict_cell(result.finding.verdict)
    yield "Outcome", "\n".join(results.outcome(result, in_full=True))

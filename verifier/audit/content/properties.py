"""Words the section of each property: what it requires, its verdict, and why."""

from collections.abc import Iterator

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.content import failing_case, results
from verifier.audit.content.results import Result
from verifier.audit.wording import in_runs, kind_of, verdict_cell
from verifier.core.audit.record import Report
from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict
from verifier.report.phrases import amount

_MOST_LIMITS = 4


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
        yield blocks.labelled([*_requirement(result), *_verdict(result), *failing_case.rows(report, result)])
        yield from failing_case.run(report, result)
        if picture := result.finding.picture:  # In print it may be on the next page.
            yield blocks.figure(
                picture.model_copy(update={"caption": f"No. {result.number}. {picture.caption}"})
            )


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
    finding, limits = result.finding, result.missed
    yield "Verdict", verdict_cell(finding.verdict)
    if limits:
        lines = [results.miss(limit, with_value=True).replace("\n", " ") for limit in limits[:_MOST_LIMITS]]
        lines += ["Meeting one of its alternatives would do, but none is met."] * limits[0].has_alternatives
        lines += [f"report.json lists {len(limits) - _MOST_LIMITS} more."] * (len(limits) > _MOST_LIMITS)
        yield "Outcome", "\n".join(lines) + results.remarks_on_violation(result)
        return
    yield "Outcome", results.outcome(result)
    # Along a run the search for each limit is weak, and its values would make the limits look far away.
    is_weak = kind_of(result.claim).has_trajectory
    required = [
        limit for limit in finding.margin.limits if not (limit.has_alternatives or (is_weak and limit.margin))
    ]
    if finding.verdict is Verdict.HOLDS and required:
        yield "Closest found", "\n".join(map(_closest, required[:_MOST_LIMITS]))


def _closest(limit: LimitMargin) -> str:
    room = f"{amount(limit.margin, limit.unit, digits=2)} inside" if limit.margin else "exactly on"
    value = (
        f"{results.value_text(limit, limit.value)}, which is "
        if limit.margin and limit.value is not None
        else ""
    )
    return f"{value}{room} the limit {results.limit_text(limit)}"

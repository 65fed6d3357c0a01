"""Words what the operating log shows: whether this policy made it, and whether it meets a violation."""

from collections.abc import Iterator

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.wording import counted, in_runs
from verifier.core.audit.record import LoggedOutput, Nearness, PropertyEntry, Report, TraceSummary
from verifier.report.phrases import amount, digits_to_tell_apart, percent

NEAR = 0.05
"""A trace comes near a point if a row is within this share of each input's range."""


def mismatch(report: Report) -> str | None:
    """Returns a warning if the log's setpoints are not those that the policy gives for its inputs."""
    differing = [each for each in report.trace.outputs if each.differing_rows] if report.trace else []
    if not differing:
        return None
    return (
        f"The log's {in_runs(each.name for each in differing)} {'is' if len(differing) == 1 else 'are'} not "
        "what this policy sets for the same measurements. Either another policy is in operation, or the spec "
        "lacks a step such as scaling, clipping or a rate limit. The verdicts are only about the audited "
        "file."
    )


def section(report: Report, trace: TraceSummary) -> Iterator[Block]:
    yield blocks.heading("Operating log", 2)
    text = f"The log has {counted(trace.rows, 'usable row')}. "
    if trace.rows_outside:
        text += f"Not covered, so that nothing is proved about them: {counted(trace.rows_outside, 'row')}."
    else:
        text += "All of them are covered states."
    text += "".join(f" {name} is out of range in {counted(n, 'row')}." for name, n in trace.outside.items())
    units, logged = {each.name: each.unit for each in report.scope.outputs}, {o.name for o in trace.outputs}
    if missing := [name for name in units if name not in logged]:
        text += f" Its {in_runs(missing)} could not be compared with the policy's, as it has no such values"
        text += "." if logged else ". So nothing shows that this policy made the log."
    if logged:
        text += " The policy was run again on the measurements of the covered rows:"
    yield blocks.paragraph(text)
    if logged:
        yield blocks.table(
            [("Setpoint", 19), ("The log against the policy", 81)],
            ([each.name, _comparison(each, units.get(each.name, ""))] for each in trace.outputs),
        )


def _comparison(output: LoggedOutput, unit: str) -> str:
    gap, rows = amount(abs(output.logged - output.model), unit, 2), counted(output.rows, "row")
    text = f"They agree in all {rows}, to within rounding (at most {gap})."
    if output.differing_rows:
        digits = digits_to_tell_apart(output.logged, output.model)
        logged, model = (amount(value, unit, digits) for value in (output.logged, output.model))
        text = (
            f"They differ in {output.differing_rows:,} of {rows}, by up to {gap}. On line {output.line} the "
            f"log has {logged}, and the policy sets {model}."
        )
    if output.lag:
        place = f"{counted(abs(output.lag), 'row')} {'after' if output.lag > 0 else 'before'}"
        text += f" The log has it {place} the measurements that it comes from, which is allowed for."
    return text


def rows(finding: PropertyEntry, is_run: bool) -> Iterator[tuple[str, Cell]]:
    if finding.nearness:
        yield (
            "In the log",
            " ".join(_nearness(finding.nearness, "the start of this run" if is_run else "this case")),
        )


def _breaking(count: int, line: int | None, breaks: str, keeps: str) -> str:
    return (
        f"{breaks} in {counted(count, 'row')}, first on line {line}."
        if count
        else f"{keeps} in every covered row."
    )


def _nearness(near: Nearness, case: str) -> Iterator[str]:
    if near.failing_rows is not None:
        yield "Run again on the logged measurements, the policy"
        yield _breaking(
            near.failing_rows, near.first_failing_line, "breaks the property", "keeps the property"
        )
    if near.logged_failing_rows is not None:
        yield "The log's own setpoints"
        yield _breaking(near.logged_failing_rows, near.first_logged_failing_line, "break it", "keep it")
    closeness = "comes close to" if near.distance <= NEAR else "never comes close to"
    yield (
        f"The log {closeness} {case}: on the nearest line, {near.line}, an input differs by "
        f"{percent(near.distance)} of its range."
    )

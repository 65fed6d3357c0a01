"""Words what the operating log shows: whether this policy made it, and whether it meets a violation."""

from collections.abc import Iterator

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.wording import counted, in_runs
from verifier.core.audit.logged_output import LoggedOutput
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import Nearness, Report, TraceSummary
from verifier.core.spec.numbers import write_number
from verifier.report.phrases import amount, digits_to_tell_apart

_MOST_INPUTS, _LONGEST_STAMP = 12, 26
_TIME_UNITS = (86_400, "d"), (3600, "h"), (60, "min")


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


def period(trace: TraceSummary) -> str:
    """Writes the first and the last time stamp, as the log has them."""
    return " to ".join(one_line(stamp.strip(), _LONGEST_STAMP) for stamp in trace.period or ())


def _times(trace: TraceSummary) -> str:
    if not trace.period:
        return "It has no time stamps."
    if not (seconds := trace.interval):
        return f"It runs from {period(trace)}."
    length, unit = next((each for each in _TIME_UNITS if seconds % each[0] == 0), (1, "s"))
    return f"It runs from {period(trace)}, typically with a row every {seconds / length:g} {unit}."


def section(report: Report, trace: TraceSummary) -> Iterator[Block]:
    yield blocks.heading("Operating log", 2)
    text = f"The log has {counted(trace.rows, 'usable row')}, and {trace.skipped_rows:,} that could not "
    text += f"be used. The audit cannot tell whether they were measured or simulated. {_times(trace)} "
    if trace.rows_outside:
        text += f"Not covered, so that nothing is proved about them: {counted(trace.rows_outside, 'row')}."
    else:
        text += "All usable rows are covered states."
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
    yield from _spans(report, trace)


def _spans(report: Report, trace: TraceSummary) -> Iterator[Block]:
    """Yields the part of each covered range that the log reaches."""
    reached = [(each, trace.spans[each.name]) for each in report.scope.inputs if each.name in trace.spans]
    rows = [
        [
            each.name,
            f"{each.values} {each.unit}".rstrip(),
            f"{write_number(low, 4)} to {amount(high, each.unit, 4)}" + _gap(trace.gaps.get(each.name)),
        ]
        for each, (low, high) in reached[:_MOST_INPUTS]
    ]
    if rows:
        yield blocks.table([("Input", 19), ("Covered", 23), ("Seen in the log", 58)], rows)
        yield from [blocks.note("The other inputs are in report.json.")] * (len(rows) < len(reached))


def _gap(ends: tuple[float, float] | None) -> str:
    return f", but nothing between {' and '.join(write_number(end, 4) for end in ends)}" if ends else ""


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


def in_brief(report: Report, position: int) -> Iterator[str]:
    """Yields a sentence on what the policy would do on the log, for a property with a failing case."""
    if not (trace := report.trace) or not (near := report.properties[position].nearness):
        return
    covered = trace.rows - trace.rows_outside
    count = trace.rows_under[position] if trace.rows_under else None
    rows = (
        counted(covered, "covered row") if count is None else f"{counted(count, 'row')} to which it applies"
    )
    if count == 0:
        yield "It applies to no row of the log."
    elif (failing := near.failing_rows) is None:
        yield "Failures on the log are not counted."
    else:
        share = (
            "all" if failing == count and failing > 1 else f"{f'{failing:,}' if failing else 'none'} of the"
        )
        yield f"Replayed on the log, the policy would break it in {share} {rows}."


def rows(report: Report, position: int) -> Iterator[tuple[str, Cell]]:
    """Yields a row on what the log shows of a property, if anything."""
    if not (trace := report.trace):
        return
    near, sentences = report.properties[position].nearness, list[str]()
    count = trace.rows_under[position] if trace.rows_under else None
    if count is not None and count < trace.rows:
        sentences.append(
            f"It applies to {f'{count:,}' if count else 'none'} of the {counted(trace.rows, 'row')}."
        )
    if near:
        sentences += [*(_failures(near) if count != 0 else ()), *_nearest(report, near)]
    if sentences:
        yield "In the log", " ".join(sentences)


def _breaking(count: int, line: int | None, breaks: str, keeps: str) -> str:
    return (
        f"{breaks} in {counted(count, 'row')}, first on line {line}."
        if count
        else f"{keeps} in every covered row."
    )


def _failures(near: Nearness) -> Iterator[str]:
    if near.failing_rows is None:
        yield "How often the policy breaks it there is not counted."
    else:
        yield "Run again on the logged measurements, the policy"
        yield _breaking(
            near.failing_rows, near.first_failing_line, "breaks the property", "keeps the property"
        )
    if near.logged_failing_rows is not None:
        yield "The log's own setpoints"
        yield _breaking(near.logged_failing_rows, near.first_logged_failing_line, "break it", "keep it")


def _nearest(report: Report, near: Nearness) -> Iterator[str]:
    if not near.failing_rows:  # Beside rows that fail, the distance of one case would only soothe.
        units = {each.name: each.unit for each in report.scope.inputs}
        gap = amount(near.difference or 0, units.get(near.input or "", ""), 2)
        yield f"The row nearest to the failing case is on line {near.line}"
        yield f"and differs most in {near.input}, by {gap}." if near.difference else "and is the same."

"""Words the setpoints' proved ranges, and the appendix on how the policy behaves, which has no proof."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from verifier.audit import blocks
from verifier.audit.blocks import Block
from verifier.audit.wording import NOT_RECHECKED, assigned, counted
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import Envelopes, OutputRange, Regions, Report, Skipped, Surrogate
from verifier.core.spec.numbers import read_number, write_number
from verifier.report.phrases import amount, percent

_LEAST_AGREEMENT = 0.8
"""Simplified rules that agree with the policy less often would mislead, and are not shown."""
_LONGEST_REASON = 200
_FOUND_DIGITS = 4
"""Of the larger end of a range."""


def skipped(section: Skipped) -> Block:
    return blocks.paragraph(
        f"Not computed: {section.skipped_because.rstrip('.')}. No verdict depends on this."
    )


def setpoint_ranges(report: Report) -> Iterator[Block]:
    ranges, units = report.ranges, {output.name: output.unit for output in report.scope.outputs}
    yield blocks.heading("Setpoint ranges" + NOT_RECHECKED * isinstance(ranges, Skipped))
    if isinstance(ranges, Skipped):
        yield skipped(ranges)
        return
    yield blocks.paragraph("The lowest and highest value that the policy can ask for, in any covered state.")
    yield blocks.table(
        [("Setpoint", 24), ("Proved to stay within", 38), ("Lowest and highest found", 38)],
        (
            [
                span.output,
                *(f"{text} {units.get(span.output, '')}".rstrip() for text in _ends(_narrowed(span, report))),
            ]
            for span in ranges.outputs
        ),
    )
    if not ranges.complete:
        yield blocks.note(
            "For lack of time, some ranges are wider than they need be, or open. They are true."
        )


def _narrowed(span: OutputRange, report: Report) -> OutputRange:
    """Takes each end from an envelope of all covered states, where that one is tighter."""
    lows, highs = ([] if end is None else [end] for end in span.proved)
    for envelope in report.envelopes.shown if isinstance(report.envelopes, Envelopes) else ():
        lines = [piece.lines for piece in envelope.pieces if piece.lines]
        if envelope.output == span.output and envelope.given is None and lines:
            lows.append(min(min(lower) for lower, _ in lines))
            highs.append(max(max(upper) for _, upper in lines))
    return span.model_copy(update={"proved": (max(lows, default=None), min(highs, default=None))})


def _ends(span: OutputRange) -> tuple[str, str]:
    size = max((abs(end) for end in span.reached if end), default=1.0)
    decimals = _FOUND_DIGITS - 1 - math.floor(math.log10(size))
    low, high = (
        sign * math.inf if end is None else end for sign, end in zip((-1, 1), span.proved, strict=True)
    )
    # Rounding must not take a value that was found beyond a proved end.
    found = (None if end is None else min(max(round(end, decimals), low), high) for end in span.reached)
    return _span(span.proved, " to ", "no limit proved"), _span(found, " and ", "none")


def _span(ends: Iterable[float | None], link: str, missing: str) -> str:
    return link.join(missing if end is None else write_number(read_number(end)) for end in ends)


def appendix(report: Report) -> Iterator[Block]:
    yield blocks.heading("Appendix A: how the policy behaves")
    yield blocks.paragraph(
        "This is background. Nothing in it is proved or rechecked, and no verdict depends on it."
        + " report.json has more, such as the gains in the most common states."
        * (isinstance(report.regions, Regions) and bool(report.regions.main))
    )
    for name, part in (("abrupt changes", report.regions), ("simplified rules", report.surrogate)):
        if isinstance(part, Skipped):
            reason = one_line(re.split(r"[.:;] (?=\w)", part.skipped_because)[0].rstrip("."), _LONGEST_REASON)
            yield blocks.paragraph(f"Its {name} were not computed: {reason}.")
    if isinstance(report.regions, Regions):
        yield blocks.heading("Abrupt changes", 2)
        yield from _abrupt_changes(report, report.regions)
        yield from _steepest_gains(report, report.regions)
    if isinstance(report.surrogate, Surrogate):
        yield blocks.heading("Simplified rules", 2)
        yield from _simplified_rules(report, report.surrogate)


def _place(report: Report, at: Mapping[str, str], main_input: str | None, line: int | None) -> str:
    """Writes a state: all of a small one, and otherwise only the input that matters."""
    inputs = report.scope.inputs
    shown = [each for each in inputs if len(inputs) <= 4 or each.name == main_input]
    others = " with certain values of the others" * (0 < len(shown) < len(inputs))
    places = assigned(shown, at) + others, "" if line is None else f"near line {line} of the log"
    return ", ".join(filter(None, places))


def _about_places(report: Report, has_counts: bool = False) -> Sequence[Block]:
    text = "The other inputs matter too, and their values are in report.json."
    text += (
        " So the log can pass the value shown, with other values of those, and not cross the change."
        * has_counts
    )
    return [blocks.note(text)] * (len(report.scope.inputs) > 4)


def _abrupt_changes(report: Report, regions: Regions) -> Iterator[Block]:
    where = "in the covered states"
    if regions.scan:
        where = "along the log" if regions.trace_rows else "along random paths through the covered states"
    is_partial = bool(regions.scan or regions.incomplete_because)
    elsewhere = " Only a part of the states was examined, so there may be sharper ones." * is_partial
    if not regions.abrupt:
        yield blocks.paragraph(f"No abrupt change of a setpoint or a gain was found {where}.{elsewhere}")
        return
    yield blocks.paragraph(
        f"These are the places {where} at which a setpoint jumps or a gain changes most sharply. Operation "
        "near one may hunt or chatter, which only a closed-loop test or property can rule out. Most learnt "
        f"policies have many such places.{elsewhere}"
    )
    has_counts = any(change.crossings is not None for change in regions.abrupt)
    rows = (
        [
            change.text,
            _place(report, change.at, change.main_input, change.line),
            *[_passed(change.crossings)] * has_counts,
        ]
        for change in regions.abrupt
    )
    columns = [("Change", 52), ("Where, for example", 30), *[("In the log", 18)] * has_counts]
    yield blocks.table(columns, rows)
    yield from _about_places(report, has_counts)


def _passed(crossings: int | None) -> str:
    if crossings is None:
        return "not counted"
    return f"crossed {counted(crossings, 'time')}" if crossings else "never crossed"


def _steepest_gains(report: Report, regions: Regions) -> Iterator[Block]:
    if not (regions.scan and regions.scan.steepest):
        return
    yield blocks.heading("Steepest gains", 2)
    yield blocks.paragraph("These are the steepest that were found. Steeper ones may exist.")
    yield blocks.table(
        [("Gain", 30), ("Value", 26), ("Where", 44)],
        (
            [
                f"of {g.output} on {g.input}",
                amount(g.gain, g.unit, digits=3),
                _place(report, g.at, g.input, g.line),
            ]
            for g in regions.scan.steepest
        ),
    )
    yield from _about_places(report)


def _simplified_rules(report: Report, tree: Surrogate) -> Iterator[Block]:
    within = ", to within 5% of each setpoint's range," * bool(tree.deviations)
    agreement = f"{percent(tree.sampled_agreement)} of {tree.sampled_points:,} random states"
    questions = counted(tree.decision_nodes, "question")
    if tree.sampled_agreement < _LEAST_AGREEMENT:
        yield blocks.paragraph(
            f"No short list of rules was found that sums this policy up, which is no fault. See {tree.file}."
        )
        return
    yield blocks.paragraph(
        f"These rules, with {questions}, were fitted to the policy to help understand it ({tree.file}). "
        f"The verdicts are not about them. They agree with the policy{within} in {agreement}."
    )
    yield blocks.code(re.sub(r" +\(leaf \d+\)", "", tree.rules.rstrip()))
    units = {output.name: output.unit for output in report.scope.outputs}
    gaps = [
        f"{amount(each.reached, units.get(each.output, ''), digits=3)} in {each.output}"
        for each in tree.deviations
        if each.reached is not None
    ]
    if gaps:
        yield blocks.note(
            f"The largest differences found between the rules and the policy: {', '.join(gaps)}."
        )

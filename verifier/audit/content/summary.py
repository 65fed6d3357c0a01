"""Words the top of the report: the verdict, what is covered and what is not.

It must fit one small screen for any spec, so every list and name in it has a limit on its length.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath, PureWindowsPath

from verifier.audit import blocks
from verifier.audit.blocks import Block, Link
from verifier.audit.content import coverage, operation, overload, results
from verifier.audit.wording import (
    DRAFT,
    FAILED_SENSORS,
    as_sentence,
    counted,
    headline,
    in_runs,
    kind_of,
    other_model,
    verdict_cell,
)
from verifier.core.audit.quoting import one_line
from verifier.core.audit.record import GridScope, Quantity, Report, Scope
from verifier.core.query.query import Arithmetic, Verdict
from verifier.core.spec.names import abridge, as_runs

LONGEST_TITLE = 100
_LONGEST_NAME, _LONGEST_FILE = 60, 32
_MOST_FACTOR_RANGES = 2
_NAMES_ROOM, _DISTANCES_ROOM = 30, 75
_RANGES_ROOM, _ASSUMPTIONS_ROOM = (200, 120, 50), (170, 110, 50)
"""In letters: with neither a grid nor `near`, with one of them, and with both."""
_SITUATIONS = "what the policy sets at any one moment", "steady states", "runs of policy and plant over time"
"""What a property is about: without a plant, with one, and with its time steps."""
_OTHERS = {
    Verdict.HOLDS: ("holds", "hold"),
    Verdict.UNKNOWN: ("is not decided", "are not decided"),
    Verdict.MARGINAL: ("is too close to call", "are too close to call"),
    Verdict.VACUOUS: ("never applies", "never apply"),
}


def section(report: Report) -> Iterator[Block]:
    scope, mismatch = report.scope, operation.mismatch(report)
    warnings = [*filter(None, [overload.warning(report), other_model(report), mismatch]), *report.warnings]
    subtitle = f"Audit of a control policy, {report.identity.created:%Y-%m-%d}"
    yield blocks.title(one_line(scope.name, LONGEST_TITLE), subtitle)
    text = DRAFT if scope.unconfirmed else " ".join(_explanation(report))
    notice = overload.notice(report)
    text += f" {notice}" * bool(notice)
    text += " The log does not match this policy." * bool(mismatch)
    text += f" Read the {'warning' if len(warnings) == 1 else 'warnings'} below." * bool(warnings)
    has_reservation = report.holds_with_reservation or (notice and report.verdict is Verdict.HOLDS)
    style = "open" if has_reservation else verdict_cell(report.verdict)[1]
    yield blocks.banner(headline(report), text, style)
    in_full = Link("For the details, see “What is covered, in full”.", coverage.ANCHOR)
    yield blocks.panels({"Covered": [*_covered(report), in_full], "Not covered": _not_covered(report)})
    if warnings:
        yield blocks.heading("Warnings")
        yield blocks.table([("", 100)], ([(warning, "open")] for warning in warnings))


def _explanation(report: Report) -> Iterator[str]:
    if report.verdict is Verdict.HOLDS:
        states = "for every covered state to which it applies"
        states = "but only for states near the rows of a log" if report.scope.near else states
        each = "Each that has a certificate" if report.uncovered else "Each"
        yield f"A property is a requirement on the policy. {each} is proved, not just tested, {states}."
        return
    violated = [each for each in results.ranked(report) if each.finding.verdict is Verdict.VIOLATED]
    if violated:
        is_ranked = all(each.share_missed for each in violated)
        which = (
            "It is" if len(violated) == 1 else "The largest relative miss is in" if is_ranked else "One is"
        )
        yield f"{which} no. {violated[0].number}, “{one_line(violated[0].finding.name, _LONGEST_NAME)}”."
    counts = Counter(finding.verdict for finding in report.properties)
    if others := [counted(counts[verdict], *verbs) for verdict, verbs in _OTHERS.items() if counts[verdict]]:
        yield f"{'Of the rest' if violated else 'In all'}, {', '.join(others)}."
    yield "Rely only on the properties that hold." if counts[Verdict.HOLDS] else "None is shown to hold."


def _fitting(items: Sequence[str], room: int, separator: str, noun: str) -> str:
    """Joins as many whole items as fit the room, or returns `noun` if none does."""
    shown = list[str]()
    for item in items:
        if len(separator.join([*shown, item])) > room:
            break
        shown.append(item)
    if len(shown) == len(items):
        return separator.join(shown)
    return f"{separator.join(shown)}{separator}and further limits" if shown else noun


def file_name(path: str) -> str:
    return one_line(PureWindowsPath(path).name, _LONGEST_FILE)


def _names(quantities: Sequence[Quantity], noun: str) -> str:
    runs = as_runs(each.name for each in quantities)
    return ", ".join(runs) if len(", ".join(runs)) <= _NAMES_ROOM else counted(len(quantities), noun)


def _ranges(quantities: Iterable[Quantity], room: int, noun: str, relation: str = "") -> str:
    items = []
    for alike in coverage.grouped([*quantities], by_description=False):
        link = relation or ("from " if " to " in alike[0].values else "at ")
        names = (
            " and ".join(each.name for each in alike)
            if len(alike) == 2
            else in_runs(each.name for each in alike)
        )
        items.append(f"{names} {link}{coverage.values_of(alike[0])}")
    return _fitting(items, room, "; ", noun)


def _described(states: Sequence[Quantity], room: int) -> Sequence[Quantity]:
    """Calls the quantities by their descriptions, if each has its own and all fit the room."""
    described = [each.model_copy(update={"name": each.description.rstrip(".")}) for each in states]
    is_distinct = len({each.name for each in described} - {""}) == len(states)
    return (
        described
        if is_distinct and _ranges(described, room, "") == _ranges(described, 10 * room, "-")
        else states
    )


def _covered(report: Report) -> Iterator[str]:
    scope, grid = report.scope, coverage.grid_of(report.scope)
    subject = f"The policy {file_name(PurePosixPath(report.identity.model.path).name)}, which reads"
    if scope.policies:
        subject = f"{len(scope.policies)} policies acting at once, which read"
    reads, sets = _names(scope.readings or scope.inputs, "input"), _names(scope.outputs, "setpoint")
    yield f"{subject} {reads} and {'set' if scope.policies else 'sets'} {sets}."
    if grid:
        yield _grid(grid)
    if near := scope.near:
        within = _ranges(near.within, _DISTANCES_ROOM, "each input within a stated distance", "within ")
        yield f"Only states near the {counted(near.rows, 'row')} of {file_name(near.trace)}: {within}."
    unmeasured = (*scope.plant.states, *scope.plant.disturbances) if scope.plant else ()
    if states := [*coverage.states_of(scope), *unmeasured]:
        room = _RANGES_ROOM[bool(grid) + bool(near)]
        ranges = _ranges(
            _described(states, room), room, f"{counted(len(states), 'quantity', 'quantities')} in range"
        )
        yield f"Of those, the ones with {ranges}." if near else f"States with {ranges}."
    if scope.assumptions:
        every = f"the {counted(len(scope.assumptions), 'assumption')}"
        phrases = coverage.assumptions(scope, scope.assumptions)
        yield f"Only with {_fitting(phrases, _ASSUMPTIONS_ROOM[bool(grid) + bool(near)], '; ', every)}."
    yield _situations(scope)
    if trace := report.trace:
        inside = f"{trace.rows - trace.rows_outside:,} of the" if trace.rows_outside else "all"
        known = f"origin unknown; {operation.period(trace)}" if trace.period else "origin and period unknown"
        yield f"The supplied log ({known}) lies within this in {inside} {counted(trace.rows, 'usable row')}."


def _grid(grid: GridScope) -> str:
    parts = [
        f"The grid {file_name(grid.file)}, {grid.contents.partition(' ')[0]} buses, taps and switches fixed"
    ]
    if len(supplies := {coverage.values_of(each) for each in grid.factors if each.unit}) == 1:
        supply = supplies.pop()
        parts.append(f"supply at {'exactly ' * (' to ' not in supply)}{supply}")
    for prefix, noun in (("load_", "load"), ("sgen_", "other generator")):
        factors = [each.values.split(" to ") for each in grid.factors if each.name.startswith(prefix)]
        if factors:
            parts.append(_factors(factors, noun))
    return f"{'; '.join(parts)}."


def _factors(factors: Sequence[Sequence[str]], noun: str) -> str:
    """Words the ranges of loads or generators. Of more than two distinct ones, it gives the outer ends."""
    ranges = Counter((100 * float(ends[0]), 100 * float(ends[1])) for ends in factors if len(ends) > 1)
    if not ranges:
        return f"{noun}s fixed"
    groups = [(count, f"at {low:g}% to {high:g}%") for (low, high), count in ranges.items()]
    if len(ranges) > _MOST_FACTOR_RANGES:
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        groups = [(ranges.total(), f"in various ranges within {low:g}% to {high:g}%")]
    groups += [(len(factors) - ranges.total(), "fixed")] * (ranges.total() < len(factors))
    return ", ".join(f"{f'{n:,}' if k else counted(n, noun)} {text}" for k, (n, text) in enumerate(groups))


def _situations(scope: Scope) -> str:
    counts = Counter(
        _SITUATIONS[kind.needs_plant + kind.has_trajectory] for kind in map(kind_of, scope.claims)
    )
    return as_sentence(
        ", ".join(f"{what} ({counted(n, 'property', 'properties')})" for what, n in counts.items())
    )


def _not_covered(report: Report) -> Iterator[str]:
    scope, trace, kinds = report.scope, report.trace, [kind_of(claim) for claim in report.scope.claims]
    outside = "States outside those ranges" + " or assumptions" * bool(scope.assumptions)
    if trace and trace.rows_outside:
        outside += f", among them {counted(trace.rows_outside, 'row')} of the log"
    from_data = scope.ranges_from_data or scope.assumptions_from_data
    no_log = " No operating log was given to show that operation stays inside." * (not trace)
    yield f"{outside}." + " Some of them only describe past data." * bool(from_data) + no_log
    if scope.near:
        yield "States unlike those rows, as after a fault or in another season. Operation may reach them."
    stated = (*scope.definitions, *(claim.text for claim in scope.claims))
    has_free_loadings = coverage.grid_of(scope) and not any("loading_" in text for text in stated)
    example = "line and transformer ratings, " * bool(has_free_loadings)
    yield f"Whatever the properties do not ask, such as meeting {example}a standard or a grid code."
    if not any(kind.has_trajectory for kind in kinds):
        yield "How the plant responds over time: whether it settles, hunts or recovers."
    else:
        samples = " Ranges between two samples." * bool(scope.plant and scope.plant.rates)
        yield f"Settling, hunting and recovery after a change, unless a property states them.{samples}"
    claims = enumerate(scope.claims, 1)
    sensors = [str(n) for n, claim in claims if claim.errors or FAILED_SENSORS in dict(claim.statement)]
    yield (
        f"Sensor errors and failures, but for those in no. {abridge(sensors, 4)}."
        if sensors
        else "Any sensor error or failure."
    )
    if coverage.grid_of(scope):
        yield (
            "Other taps, switching states or supply voltages; unbalance, harmonics, transients; "
            "errors in the models."
        )
    elif any(kind.needs_plant for kind in kinds):
        yield "Differences between the real plant and its model in the spec."
    if scope.arithmetic is Arithmetic.REAL:
        yield "Rounding: the spec asks for exact arithmetic, which no controller has."
    else:
        yield "A runtime other than that in Appendix B, such as a GPU."
    yield "Hardware, timing, communication; a changed or converted model."
    if uncovered := [str(n) for n, finding in enumerate(report.properties, 1) if finding in report.uncovered]:
        yield f"No certificate backs no. {abridge(uncovered, 6)}."

"""How the `graph` command prints what a trace does."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from verifier.adjacency.traces import Excursion, FollowedTrace, TraceOnRegions
from verifier.adjacency.transitions import describe_transition
from verifier.cli.printing import table
from verifier.report.phrases import percent

if TYPE_CHECKING:
    from verifier.core.audit.logged_output import LoggedOutput

_SHARPEST = 3


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def crossed_text(crossings: int, first_line: int | None) -> str:
    return (
        f"crossed {_counted(crossings, 'time')}, first by line {first_line}" if crossings else "not crossed"
    )


def _excursion(excursion: Excursion) -> str:
    what = "an assumption is broken"
    if excursion.input is not None:
        values = dict.fromkeys(f"{end:.9g}" for end in (excursion.lowest, excursion.highest))
        what = f"{excursion.input} is {' to '.join(values)}"
    return f"{what} in {_counted(excursion.rows, 'row')}, first on line {excursion.first_line}"


def _agreement(output: "LoggedOutput") -> str:
    lag = {0: "", 1: ", one row late", -1: ", one row early"}[output.lag]
    if output.differing_rows:
        return (
            f"differs from the policy's in {output.differing_rows:,} of {_counted(output.rows, 'row')}{lag}"
        )
    return f"is the policy's, to within rounding, in {_counted(output.rows, 'row')}{lag}"


def trace_view(operation: FollowedTrace) -> Iterator[RenderableType]:
    trace, facts = operation.trace, operation.to_json()
    yield f"\nTrace {trace.path.name}"
    steps = f"{trace.steps:,} in {_counted(trace.episodes, 'episode')}"
    rows = [("rows", f"{len(trace):,}"), ("steps", steps)]
    if facts["switches"]:
        rows.append(("", f"{facts['switches']:,} of them change a discrete input, and are not followed"))
    for name, count in operation.wraps.items():
        rows.append(("", f"in {count:,} of them {name} wraps around, and they are not followed"))
    if trace.skipped_rows:
        causes = f"{_counted(trace.gaps, 'gap')} and {_counted(trace.unreadable, 'unreadable cell')}"
        rows.append(("skipped", f"{_counted(trace.skipped_rows, 'row')}, for {causes}"))
        rows += [
            ("", f"line {cell.line}, {cell.column}: {cell.text!r}") for cell in trace.unreadable_examples
        ]
    rows.append(("outside the domain", _counted(facts["rows_outside"], "row")))
    rows += [("", _excursion(excursion)) for excursion in operation.excursions[:5]]
    rows += [(f"logged {each.name}", _agreement(each)) for each in operation.logged.comparisons.values()]
    if not isinstance(operation, TraceOnRegions):
        yield table(["", ""], rows, indent=1)
        return
    yield table(["", ""], [*rows, *_region_rows(facts)], indent=1)
    if edges := operation.sharpest_crossed[:_SHARPEST]:
        yield "\nThe sharpest edges that it crosses:"
        sharpest = [
            (
                " and ".join(map(str, edge.transition.regions or ())),
                describe_transition(operation.spec, edge.transition),
                crossed_text(edge.crossings, edge.first_line),
            )
            for edge in edges
        ]
        yield table(["regions", "change", "trace"], sharpest, indent=1)


def _region_rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if facts["rows_beyond_graph"]:
        yield "beyond the graph", _counted(facts["rows_beyond_graph"], "row")
    yield (
        "regions",
        f"{facts['regions_visited']:,} visited, {facts['regions_stepped_over']:,} more stepped over",
    )
    if busiest := facts["busiest_regions"][:3]:
        shares = (f"region {entry['region']} ({percent(entry['rows'] / facts['rows'])})" for entry in busiest)
        yield "most rows in", ", ".join(shares)
    yield "edges", f"{facts['edges_crossed']:,} crossed, {_counted(facts['crossings'], 'time')} in all"

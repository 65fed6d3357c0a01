"""How the `graph` command prints its results."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType

from verifier.adjacency.ranking import ChangeKind
from verifier.adjacency.transitions import (
    AbruptChange,
    describe_transition,
    gain_unit,
    inputs_listed,
    point_text,
    rounded_point,
)
from verifier.analysis.graph_result import GraphResult
from verifier.analysis.scan import ScanResult
from verifier.cli.printing import table
from verifier.cli.trace_view import crossed_text, trace_view
from verifier.cli.wording import regions_heading
from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Spec
from verifier.report.phrases import with_unit
from verifier.scanning.findings import LineChange

Rows = list[tuple[str, str]]


def graph_view(result: GraphResult | ScanResult, output: Path | None) -> Iterator[RenderableType]:
    yield regions_heading(result.spec)
    if result.restrictions:
        yield f"Only the part of the domain where {abridge(result.restrictions)}.\n"
    yield from _graph(result) if isinstance(result, GraphResult) else _scan(result)
    if output is not None:
        yield f"\nWrote {output}"


def _graph(result: GraphResult) -> Iterator[RenderableType]:
    counts = [("regions", f"{result.regions:,}"), ("edges", f"{result.edges:,}")]
    yield table(["", ""], [*counts, ("seconds", f"{result.seconds:.3f}")])
    if result.vacuous:
        yield "\nNo point meets the assumptions."
    elif result.abrupt:
        yield "\nAbrupt changes, the sharpest first:"
    elif result.edges and not result.graph.strengths.any():
        yield "\nThe control law is the same on both sides of every edge."
    for rank, (change, finding) in enumerate(zip(result.abrupt, result.findings, strict=True), 1):
        crossed = (
            [("trace", crossed_text(**result.operation.crossed(finding.edges)))] if result.operation else []
        )
        yield from _finding(result.spec, rank, change, "", crossed)
    if result.operation:
        yield from trace_view(result.operation)
    if not result.complete:
        yield f"\nIncomplete: {result.stopped_by}."
        yield "Sharper changes may lie elsewhere, and the outputs' ranges come from samples."
        yield "To choose the part that is shown, use --fix, --around or --around-trace."


def _scan(result: ScanResult) -> Iterator[RenderableType]:
    counts = [("regions met", f"{result.regions:,}"), ("edges crossed", f"{result.edges:,}")]
    rows = [("along", result.followed), *counts * (not result.smooth), ("seconds", f"{result.seconds:.3f}")]
    yield table(["", ""], rows)
    if result.abrupt:
        yield f"\nAbrupt changes found along {result.followed}, the sharpest first:"
    else:
        yield "\nNo abrupt change is listed."
    for rank, change in enumerate(result.abrupt, 1):
        yield from _finding(result.spec, rank, change, _by_line(change.line), _crossed(change))
    if result.steepest:
        yield "\nThe steepest gains found, for the ranges of their inputs and outputs:"
        gains = [
            (
                f"{each.output} on {each.input}",
                f"{each.gain:.4g}{gain_unit(result.spec, each.output, each.input)}",
                f"{each.score:.3g}",
                point_text(result.spec, each.point, each.input) + _by_line(each.line),
            )
            for each in result.steepest
        ]
        yield table(["gain of", "", "score", "at"], gains, indent=1)
    if result.operation:
        yield from trace_view(result.operation)
    yield f"\nIncomplete: {result.stopped_by}."
    yield "These are found, not proved. Sharper ones may lie elsewhere, and the outputs' ranges are sampled."
    if result.smooth:
        yield "To prove a limit on a gain, give `verifier check` a property with slope(output, input)."
    if not result.operation:
        yield "Random lines may pass through states that never occur. To follow real ones, add --trace CSV."


def _by_line(line: int | None) -> str:
    return "" if line is None else f", by line {line}"


def _crossed(change: LineChange) -> Rows:
    if change.crossings is None or change.first_line is None:
        return []
    return [("trace", crossed_text(change.crossings, change.first_line))]


def _finding(spec: Spec, rank: int, change: AbruptChange, line: str, more: Rows) -> Iterator[RenderableType]:
    yield f"\n{rank:>2}. {describe_transition(spec, change)}"
    between = ", between regions {} and {}".format(*change.regions) if change.regions else ""
    cosine = f", cosine distance {change.cosine_distance:.3g}" * bool(change.cosine_distance)
    rows = [
        *[("where", _extent(spec, change))] * (change.kind is not ChangeKind.BEND),
        ("as at", point_text(spec, change.point, change.main_input) + (line or between)),
        ("score", f"{change.score:.3g}{cosine}"),
    ]
    yield table(["", ""], rows + more, indent=3)


def _extent(spec: Spec, change: AbruptChange) -> str:
    low, high = (rounded_point(spec, {name: ends[i] for name, ends in change.extent.items()}) for i in (0, 1))
    spans = {
        v.name: with_unit(
            f"{v.name} {low[v.name]}" + f" to {high[v.name]}" * (low[v.name] != high[v.name]), v
        )
        for v in spec.inputs
    }
    facets = f" ({change.facets:,} facet{'s' * (change.facets > 1)})" * bool(change.facets)
    return ", ".join(inputs_listed(spans, change.main_input)) + facets

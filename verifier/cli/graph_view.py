"""How the `graph` and `explain` commands print their results."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rich.console import RenderableType

from verifier.adjacency.transitions import AbruptChange, Transition, describe_transition, rounded_point
from verifier.analysis.explain import Explanation, FacetInequality
from verifier.analysis.graph import GraphResult
from verifier.cli.printing import table
from verifier.cli.trace_view import crossed_text, trace_view
from verifier.cli.wording import regions_heading
from verifier.core.spec.spec import Spec
from verifier.report.phrases import percent, with_unit


def graph_view(result: GraphResult, output: Path | None) -> Iterator[RenderableType]:
    yield regions_heading(result.spec)
    if result.restrictions:
        yield f"Only the part of the domain where {', '.join(result.restrictions)}.\n"
    rows = [
        ("regions", f"{result.regions:,}"),
        ("edges", f"{result.edges:,}"),
        ("seconds", f"{result.seconds:.3f}"),
    ]
    yield table(["", ""], rows)
    if result.vacuous:
        yield "\nNo point meets the assumptions."
    elif result.abrupt:
        yield "\nAbrupt changes, the sharpest first:"
    elif not result.graph.strengths.any():
        yield "\nThe control law is the same on both sides of every edge."
    for rank, change in enumerate(result.abrupt, 1):
        yield f"\n{rank:>2}. {describe_transition(result.spec, change)}"
        details = _details(result.spec, change)
        if result.operation:
            details.append(("trace", crossed_text(result.operation, result.findings[rank - 1].edges)))
        yield table(["", ""], details, indent=3)
    if result.operation:
        yield from trace_view(result.operation)
    if not result.complete:
        yield f"\nIncomplete: {result.stopped_by}."
        yield "Sharper changes may lie elsewhere, and the outputs' ranges come from samples."
        yield "To choose the part that is shown, use --fix, --around or --around-trace."
    if output is not None:
        yield f"\nWrote {output}"


def _details(spec: Spec, change: AbruptChange) -> list[tuple[str, str]]:
    low, high = (
        rounded_point(spec, {name: ends[end] for name, ends in change.extent.items()}) for end in (0, 1)
    )
    spans = [
        with_unit(
            f"{variable.name} {low[variable.name]}"
            + f" to {high[variable.name]}" * (low[variable.name] != high[variable.name]),
            variable,
        )
        for variable in spec.inputs
    ]
    measures = f"{change.score:.3g}" + f", cosine distance {change.cosine_distance:.3g}" * bool(
        change.cosine_distance
    )
    return [
        ("where", f"{', '.join(spans)} ({change.facets:,} facet{'s' * (change.facets > 1)})"),
        (
            "as at",
            f"{_point(spec, change.point)}, between regions {change.regions[0]} and {change.regions[1]}",
        ),
        ("score", measures),
    ]


def _point(spec: Spec, point: Mapping[str, float]) -> str:
    return " ".join(f"{name}={text}" for name, text in rounded_point(spec, point).items())


def explanation_view(result: Explanation) -> Iterator[RenderableType]:
    spec = result.spec
    yield regions_heading(spec)
    yield " ".join(f"{name}={value:.12g}" for name, value in result.point.items()) + (
        " is in a region that has no number, as the whole graph is too large."
        if result.region is None
        else f" is in region {result.region}."
    )
    yield "\nControl law"
    for output in spec.outputs:
        law = result.outputs[output.name]
        yield f"  {output.name} = {with_unit(f'{law.value:.6g}', output)} at the point"
        stage = f"before its {law.squash}" if law.squash else "in the region"
        yield f"    {stage}: {_sum(law.gains, law.bias)}"
        if law.squash:
            gains = ", ".join(f"{name} {gain:.4g}" for name, gain in law.squashed_gains.items())
            yield f"    gains after it, at the point: {gains}"
    if result.radius is not None:
        yield from _shape_view(result)
    if result.complete and not result.neighbours:
        yield "\nThe region has no neighbours."
    if result.neighbours:
        yield "\nNeighbours, the sharpest change first"
        neighbours = [_neighbour(result, step) for step in result.neighbours]
        yield table(["region", "cosine distance", "change", "at"], neighbours, indent=1)
    if not result.complete:
        yield "\nIncomplete: time or memory ran out, so neighbours, rules or measures may be missing."


def _shape_view(result: Explanation) -> Iterator[RenderableType]:
    yield "\nRules, the nearest first"
    rows = [
        (_rule(rule), percent(rule.distance), "the domain" if rule.unit is None else f"neuron {rule.unit}")
        for rule in result.rules
    ]
    yield table(["rule", "distance", "set by"], rows, indent=1)
    share = result.inner_box_share
    yield "\nBoxes" + (
        "" if share is None else f" (the inner one has {percent(share)} of the region's volume)"
    )
    boxes = [
        (
            variable.name,
            *(
                with_unit("{:.6g} to {:.6g}".format(*box[variable.name]), variable)
                for box in (result.inner_box, result.bounding_box)
            ),
        )
        for variable in result.spec.inputs
    ]
    yield table(["", "inside the region", "around it"], boxes, indent=1)
    estimate = (
        " (an estimate: {:.3g} to {:.3g})".format(*result.volume_interval) if result.volume_interval else ""
    )
    volume = "" if result.volume is None else f"Volume {result.volume:.4g}{estimate}. "
    yield f"\n{volume}The largest ball has the radius {result.radius:.4g}."


def _neighbour(result: Explanation, step: Transition) -> tuple[str, ...]:
    number = "-" if result.region is None else str(step.regions[1])
    return (
        number,
        f"{step.cosine_distance:.3g}",
        describe_transition(result.spec, step),
        _point(result.spec, step.point),
    )


def _sum(weights: Mapping[str, float], constant: float = 0.0) -> str:
    terms = [f"{weight:.6g}*{name}".removeprefix("1*") for name, weight in weights.items() if weight]
    terms += [f"{constant:.6g}"] * (bool(constant) or not terms)
    return " + ".join(terms).replace("-1*", "-").replace("+ -", "- ")


def _rule(rule: FacetInequality) -> str:
    """Writes a rule's inequality, scaled so that the largest weight is 1."""
    lead = max(rule.weights.values(), key=abs)
    weights = {name: weight / lead for name, weight in rule.weights.items()}
    return f"{_sum(weights)} {'<=' if lead > 0 else '>='} {rule.bound / lead + 0.0:.6g}"

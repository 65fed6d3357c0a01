"""Computes the sections of an audit that describe the policy. No verdict rests on them, so any may fail."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from verifier.adjacency.build import build_graph
from verifier.adjacency.construction import graph_of
from verifier.adjacency.outward import start_if_too_large
from verifier.adjacency.ranking import find_abrupt
from verifier.adjacency.traces import TraceOnGraph
from verifier.adjacency.transitions import describe_transition, rounded_point
from verifier.analysis.graph import GraphResult
from verifier.audit.certifying import certificate_for
from verifier.audit.folder import put
from verifier.audit.plots import regions_figure
from verifier.checking.bounds import CHEAP_BOXES_ON_GRID, output_bounds
from verifier.core.audit.files import SURROGATE, range_certificate
from verifier.core.audit.record import (
    AbruptChangeEntry,
    LawEntry,
    OutputRange,
    Picture,
    Ranges,
    RegionEntry,
    Regions,
    Skipped,
    Surrogate,
    TreeDeviation,
)
from verifier.core.encodings.obligations import range_query
from verifier.core.encodings.tree.policies import bare_tree
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.lp.affine_hull import chart_of
from verifier.lp.sampling import sample
from verifier.query.membership import in_domain
from verifier.regions.output_activation import OutputActivation, split_output_activations
from verifier.regions.tree import build_tree
from verifier.report.graph_figure import draw_graph
from verifier.report.map_figure import draw_map
from verifier.report.pictures import scene_of
from verifier.report.scene import Scene
from verifier.report.style import render
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import (
    BadInputError,
    ContradictionError,
    RuntimeMismatchError,
    UnsupportedModelError,
    VerifierError,
)
from verifier.strategies.results import finite
from verifier.surrogate.distilling import distill

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

# Tuning: no verdict's soundness depends on these.
WHOLE_GRAPH_REGIONS = 200_000
PART_GRAPH_REGIONS = 2_000
"""Where the whole graph is too large. Counts keep the content the same from run to run; seconds would not."""
TREE_NODES = 7
"""A tree that fits on half a page."""
_TREE_SAMPLES = 4000
_RANGE_GAP, _DEVIATION_GAP = 0.02, 0.25
_BRACKET_SHARE = 0.4
"""Of the time for the ranges. Their certificates take about as long again."""
_RANGE_RETREATS = 0.0, 1e-6, 0.25
"""Shares of a range's width by which an end gives way in turn, until it has a certificate."""
_LISTED = 5
_DIFFERENCE_STEP = 1e-6
"""For the slope of an output activation, which the report gives to three digits."""

Section = TypeVar("Section")


def attempted(make: Callable[[], Section], budget: Budget) -> Section | Skipped:
    """Makes a section, or says why it is skipped."""
    if budget.spent:
        return Skipped(skipped_because=budget.reason_as_clause)
    try:
        return make()
    except (ContradictionError, RuntimeMismatchError):
        raise  # No verdict of the audit stands then either.
    except BadInputError as error:
        return Skipped(skipped_because=error.problem)
    except (VerifierError, MemoryError) as error:
        return Skipped(skipped_because=str(error) or "memory ran out")


def ranges(spec: Spec, folder: Path, budget: Budget) -> Ranges:
    """Brackets each output's range. Only an end that gets a certificate counts as proved."""
    boxes = CHEAP_BOXES_ON_GRID if spec.grid else math.inf
    found = output_bounds(spec, _RANGE_GAP, budget.share(_BRACKET_SHARE).single_core(), boxes)
    if not found:
        raise BadInputError("no point meets the assumptions")
    outputs, complete = [], all(ends.closed for ends in found.values())
    for i, (name, ends) in enumerate(found.items()):
        low, high = ends.min.proved, ends.max.proved
        proved: list[float | None] = [None, None]
        for end, limits in enumerate((_widened_limits(low, low - high), _widened_limits(high, high - low))):
            for attempt, limit in enumerate(limits):
                share = budget.share(1 / 2).single_core()
                if certificate := certificate_for(range_query(spec, i, end, limit), share):
                    put(folder, range_certificate(i, end), certificate)
                    proved[end], complete = limit, complete and attempt < 2
                    break
        reached = finite(ends.min.reached), finite(ends.max.reached)
        outputs.append(OutputRange(output=name, proved=(proved[0], proved[1]), reached=reached))
    return Ranges(outputs=outputs, complete=complete and all(None not in span.proved for span in outputs))


def _widened_limits(limit: float, width: float) -> list[float]:
    """Returns the limit, then wider ones that are easier to certify. The width's sign points outwards."""
    limits = (limit + share * width if share else limit for share in _RANGE_RETREATS)
    return [candidate for candidate in dict.fromkeys(limits) if math.isfinite(candidate)]


def regions(spec: Spec, trace: "Trace | None", folder: Path, budget: Budget) -> Regions:
    try:
        split_output_activations(spec.output)
    except UnsupportedModelError:
        reads_grid = spec.grid and spec.grid.quantities in ir.ancestry([spec.output])
        cause = "reads the power flow, which is curved" if reads_grid else "is curved, not piecewise linear"
        raise BadInputError(f"the policy {cause}, so it has no linear regions") from None
    if trace is not None and not in_domain(spec.domain, trace.points).any():
        trace = None
    result = _graph(spec, trace, budget)
    scene, operation = scene_of(result), result.operation
    abrupt = [
        AbruptChangeEntry(
            text=describe_transition(spec, change),
            at=rounded_point(spec, change.point),
            cosine_distance=change.cosine_distance,
            crossings=mark.crossings,
        )
        for change, mark in zip(result.abrupt, scene.marks, strict=True)
    ]

    def picture(name: str, draw: Callable[..., None], caption: str) -> Picture:
        content = render(regions_figure(scene, draw), "png")
        return Picture(file=put(folder, f"figures/{name}.png", content), caption=caption)

    return Regions(
        regions=result.regions,
        edges=result.edges,
        incomplete_because=result.stopped_by,
        regions_visited=int(np.count_nonzero(operation.traffic.visits)) if operation else None,
        rows_elsewhere=operation.traffic.unplaced if operation else None,
        size_measure=scene.drawn_graph.measure,
        main=_main_regions(result, scene),
        abrupt=abrupt,
        map=picture("regions", draw_map, "The regions. Numbers mark the abrupt changes listed below."),
        graph=picture("graph", draw_graph, "Each region is a dot, joined to the regions that it borders."),
    )


def _graph(spec: Spec, trace: "Trace | None", budget: Budget) -> GraphResult:
    """Builds the whole neighbourhood graph, or if that is too large the part near the trace or the centre."""
    centre = start_if_too_large(spec.policy, spec.domain, WHOLE_GRAPH_REGIONS)
    built, reason, share = None, None, budget.share(2 / 3)
    if centre is None:
        tree = build_tree(spec.policy, spec.domain, share.share(1 / 3), "lp", WHOLE_GRAPH_REGIONS)
        built = build_graph(tree, share) if tree.complete else None
    if built is None or not built.complete:
        start = "the trace" if trace else "the centre of the domain"
        around = None if trace else _centre(spec) if centre is None else centre
        share = budget.share(0.8)
        built = graph_of(spec, share, "lp", PART_GRAPH_REGIONS, around, trace, around_trace=bool(trace))[0]
        cause = share.reason_as_clause if share.spent else "there are too many"
        reason = None if built.complete else f"{cause}, so only those nearest to {start} were examined"
    operation = TraceOnGraph.of(spec, built, trace) if trace and built.regions else None
    return GraphResult(spec, built, find_abrupt(built, _LISTED), 0.0, reason, (), operation)


def _centre(spec: Spec) -> Floats:
    chart = next(filter(None, map(chart_of, spec.domain.slices())), None)
    if chart is None:
        raise BadInputError("no point meets the assumptions")
    return np.asarray(chart.to_float_inputs(sample(chart, 256)).mean(axis=0))


def _main_regions(result: GraphResult, scene: Scene) -> list[RegionEntry]:
    """Describes the regions that hold most rows of the trace, or without a trace the largest."""
    spec, operation, listed = result.spec, result.operation, []
    chosen = operation.busiest_regions if operation else np.argsort(-scene.drawn_graph.sizes, kind="stable")
    for region in chosen[:_LISTED].tolist():
        point = scene.drawn_graph.centres[region]
        if operation:
            rows = operation.trace.points[operation.traffic.regions == region]
            point = rows[len(rows) // 2]
        laws = zip(
            spec.outputs, scene.tree.laws(np.array([region]))[0], scene.tree.policy.activations, strict=True
        )
        [[outputs]] = evaluate([spec.output], point[None])
        listed.append(
            RegionEntry(
                rows=int(operation.traffic.visits[region]) if operation else None,
                size=finite(scene.drawn_graph.sizes[region]),
                at=dict(zip(spec.input_names, point.tolist(), strict=True)),
                outputs=dict(zip(spec.output_names, outputs.tolist(), strict=True)),
                laws={output.name: _law(spec, row, activation, point) for output, row, activation in laws},
            )
        )
    return listed


def _law(spec: Spec, row: Floats, activation: OutputActivation | None, point: Floats) -> LawEntry:
    value, slope = float(row[:-1] @ point + row[-1]), None
    if activation is not None:
        h = _DIFFERENCE_STEP * (1 + abs(value))
        slope = float(np.diff(activation(value + np.array([-h, h])))[0] / (2 * h))
    gains = dict(zip(spec.input_names, (row[:-1] + 0.0).tolist(), strict=True))
    return LawEntry(gains=gains, offset=row[-1] + 0.0, squashing_slope=slope)


def surrogate(spec: Spec, folder: Path, budget: Budget) -> Surrogate:
    if bare_tree(spec) is not None:
        raise BadInputError("the policy is a decision tree already")
    found = distill(
        spec,
        TREE_NODES,
        samples=_TREE_SAMPLES,
        carry_over=False,
        gap=_DEVIATION_GAP,
        timeout=budget.seconds_left,
        jobs=1,
        seed=budget.seed,
    )
    found.save(folder / SURROGATE)
    deviations, share = found.comparison.deviations, found.comparison.disagreement
    return Surrogate(
        file=SURROGATE,
        decision_nodes=found.decision_nodes,
        rules=found.rules,
        sampled_agreement=found.agreement,
        sampled_points=found.fidelity.points,
        deviations=[
            TreeDeviation(
                output=name,
                bound=finite(deviation.proved),
                reached=finite(deviation.reached) if deviation.at else None,
                sampled_rms=found.fidelity.rmse[name],
            )
            for name, deviation in deviations.items()
        ],
        disagreement_bounds=(share.low, share.high) if share else None,
        complete=found.comparison.complete,
        verdicts={result.name: result.verdict for result in found.properties},
    )

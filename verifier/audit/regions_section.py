"""Computes an audit's section on control laws and abrupt changes: from the whole graph, or from a scan."""

from typing import TYPE_CHECKING

import numpy as np

from verifier.adjacency.construction import graph_of
from verifier.adjacency.measures import STRIDE
from verifier.adjacency.outward import start_if_too_large
from verifier.adjacency.ranking import ChangeKind
from verifier.adjacency.traces import TraceOnRegions
from verifier.adjacency.transitions import Transition, gain_unit, rounded_point
from verifier.analysis.graph_result import GraphResult, ranked
from verifier.analysis.near import near_trace, without_near
from verifier.analysis.scan import ScanResult, scan
from verifier.core.audit.record import (
    AbruptChangeEntry,
    LawEntry,
    RegionEntry,
    Regions,
    Scan,
    SteepestGainEntry,
)
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.query.membership import in_domain
from verifier.regions.laws import Law
from verifier.regions.output_activation import OutputActivation
from verifier.report.phrases import amount
from verifier.report.pictures import scene_of
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError, UnsupportedModelError
from verifier.scanning.findings import named
from verifier.scanning.pieces import evaluate_points
from verifier.scanning.sampled_policy import is_smooth
from verifier.strategies.results import finite

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

# Tuning: no verdict's soundness depends on these.
WHOLE_GRAPH_REGIONS = 200_000
"""A count keeps the content the same from run to run; seconds would not."""
_GRAPH_SHARE = 1 / 3
"""Of the section's time. Measuring and drawing regions cannot be stopped, and takes twice as long."""
_LISTED = 5


def regions(spec: Spec, trace: "Trace | None", budget: Budget) -> Regions:
    try:
        smooth = is_smooth(spec)
    except UnsupportedModelError:
        reads_grid = spec.grid and spec.grid.quantities in ir.ancestry([spec.output])
        cause = "reads the power flow, which is curved" if reads_grid else "is quantised"
        raise BadInputError(f"the policy {cause}, so it has no linear regions") from None
    trace, spec = trace or near_trace(spec), without_near(spec)
    if trace is not None and not in_domain(spec.domain, trace.points).any():
        trace = None
    cause = "there are too many regions to examine them all"
    if not smooth and start_if_too_large(spec.policy, spec.domain, WHOLE_GRAPH_REGIONS) is None:
        share = budget.share(_GRAPH_SHARE)
        built = graph_of(
            spec, share, "lp", WHOLE_GRAPH_REGIONS, tree_share=1 / 3, whole_only=True, announces=False
        )
        if built[0].complete:
            return _of_graph(ranked(spec, *built, _LISTED, trace, spec, budget))
        cause = f"{built[1]} before all regions were examined"
    return _of_scan(scan(spec, trace, budget, _LISTED, cause))


def _of_graph(result: GraphResult) -> Regions:
    spec, scene, operation = result.spec, scene_of(result), result.operation
    drawn, policy = scene.drawn_graph, scene.tree.policy

    main = []
    chosen = operation.busiest_regions if operation else np.argsort(-drawn.sizes, kind="stable")
    for region in chosen[:_LISTED].tolist():
        point = _middle_row(operation, region) if operation else drawn.centres[region]
        rows, law = int(operation.traffic.visits[region]) if operation else None, scene.tree.law(region)
        main.append(_region_entry(spec, point, law, policy.activations, rows, finite(drawn.sizes[region])))
    return Regions(
        regions=result.regions,
        edges=result.edges,
        incomplete_because=result.incomplete_because,
        regions_visited=int(np.count_nonzero(operation.traffic.visits)) if operation else None,
        rows_elsewhere=operation.traffic.unplaced if operation else None,
        size_measure=drawn.measure,
        main=main,
        abrupt=[
            _change_entry(spec, c, mark.crossings) for c, mark in zip(result.abrupt, scene.marks, strict=True)
        ],
        map=None,
        graph=None,
        trace_rows=len(operation.trace) if operation else None,
    )


def _of_scan(result: ScanResult) -> Regions:
    spec, operation, main = result.spec, result.operation, []
    if result.cut_short_by and not (result.abrupt or result.steepest or result.regions):
        raise BadInputError(result.cut_short_by)
    on_regions = operation if isinstance(operation, TraceOnRegions) else None
    if on_regions and result.walk:
        policy = result.walk.follower.policy
        for region in on_regions.busiest_regions[:_LISTED].tolist():
            point, rows = _middle_row(on_regions, region), int(on_regions.traffic.visits[region])
            law = policy.law(evaluate_points(policy, result.lines.nudged(point[None]))[1][0])
            main.append(_region_entry(spec, point, law, policy.activations, rows, None))
    return Regions(
        regions=result.regions,
        edges=result.edges,
        incomplete_because=result.stopped_by,
        regions_visited=int(np.count_nonzero(on_regions.traffic.visits)) if on_regions else None,
        rows_elsewhere=on_regions.traffic.unplaced if on_regions else None,
        size_measure="",
        main=main,
        abrupt=[_change_entry(spec, c, c.crossings if operation else None, c.line) for c in result.abrupt],
        map=None,
        graph=None,
        trace_rows=len(operation.trace) if operation else None,
        scan=Scan(
            smooth=result.smooth,
            steepest=[
                SteepestGainEntry(
                    output=each.output,
                    input=each.input,
                    gain=each.gain,
                    unit=gain_unit(spec, each.output, each.input).strip(),
                    at=rounded_point(spec, each.point),
                    line=each.line,
                )
                for each in result.steepest
            ],
        ),
    )


def _change_entry(
    spec: Spec, change: Transition, crossings: int | None, line: int | None = None
) -> AbruptChangeEntry:
    return AbruptChangeEntry(
        text=_change_text(spec, change),
        at=rounded_point(spec, change.point),
        cosine_distance=change.cosine_distance,
        crossings=crossings,
        main_input=change.main_input,
        line=line,
    )


def _change_text(spec: Spec, change: Transition) -> str:
    """Words a change for an operator, by the gains that the actuator sees."""
    output, moved = change.output, change.main_input
    cause = f"As {moved} {'rises' if change.rising else 'falls'},"
    if change.kind is ChangeKind.JUMP:
        unit = spec.outputs[spec.output_names.index(output)].unit
        return f"{cause} {output} jumps {_from_to(change.values, unit)}"
    gains = _from_to(change.squashed_gains[moved], gain_unit(spec, output, moved).strip())
    if change.kind is ChangeKind.BEND:
        return f"The gain of {output} on {moved} changes {gains} within {2 * STRIDE:.0%} of the ranges"
    return f"{cause} the gain of {output} on it changes {gains}"


def _from_to(pair: tuple[float, float], unit: str) -> str:
    digits = next((n for n in range(3, 12) if amount(pair[0], "", n) != amount(pair[1], "", n)), 3)
    return f"from {amount(pair[0], '', digits)} to {amount(pair[1], unit, digits)}"


def _middle_row(operation: TraceOnRegions, region: int) -> Floats:
    rows = operation.trace.points[operation.traffic.regions == region]
    return np.asarray(rows[len(rows) // 2])


def _region_entry(
    spec: Spec,
    point: Floats,
    law: Law,
    activations: tuple[OutputActivation | None, ...],
    rows: int | None,
    size: float | None,
) -> RegionEntry:
    [[outputs]] = evaluate([spec.output], point[None])
    return RegionEntry(
        rows=rows,
        size=size,
        at=named(spec, point),
        outputs=dict(zip(spec.output_names, outputs.tolist(), strict=True)),
        laws={
            name: LawEntry(
                gains=named(spec, gains),
                offset=offset + 0.0,
                squashing_slope=float(activation.slope(gains @ point + offset)) if activation else None,
            )
            for name, gains, offset, activation in zip(
                spec.output_names, law.weights, law.bias, activations, strict=True
            )
        },
    )

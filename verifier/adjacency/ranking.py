"""Ranks the switching surfaces by how abruptly the policy changes across them. The score is our own.

Only figures that are free of units enter it, so the ranking does not depend on units or offsets.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import reduce

import numpy as np

from verifier.adjacency.graph import Graph
from verifier.adjacency.measures import NEGLIGIBLE, lasting_shares
from verifier.adjacency.switching_surfaces import MOST_LABELS, SwitchingSurfaces, surfaces_of
from verifier.jit.decorators import kernel
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.storage import batches

# Tuning: no verdict's soundness depends on these.
WEAK_END = 0.25
"""A surface ends where it falls below this share of its typical strength."""
_FULL_LENGTH = 0.25
"""A surface that is shorter than this share of the ranges counts for less, in proportion."""
PROBED_FACETS = 8
"""Whether a change lasts is probed at so many of its facets, the largest."""
LEAST_SHARE = 1e-3
"""Even the smallest surface keeps this share of its strength, so it is listed when there is nothing else."""
BUNDLE_WIDTH, BUNDLE_SHARE = 0.02, 0.75
"""A kink runs along another if this share of its facets is within this share of the ranges from it."""
_MOST_BUNDLED_INPUTS = 3
"""With more free inputs, facets' centres are too far apart to show that."""
_MOST_POWER = 16
"""A facet weighs as its diameter to the power of its dimension, or of this, so that it cannot underflow."""
DIGITS = 9
"""Figures that agree to this many digits count as equal, so that rounding does not decide an order."""


class ChangeKind(StrEnum):
    """How a policy changes across a boundary."""

    KINK = "kink"
    """Only the gains change."""
    JUMP = "jump"
    """The output's value changes."""
    BEND = "bend"
    """The gains of a smooth policy change quickly."""


@dataclass(frozen=True)
class RankedSurface:
    """A switching surface with its score, and the facet that stands for it."""

    kind: ChangeKind
    score: float
    """Its mean strength, from 0 to 2, lessened if it is short or the change is undone at once."""
    edges: Indices
    edge: int
    """The strongest of its larger facets. The fields below are about that one."""
    regions: tuple[int, int]
    output: int
    cosine_distance: float
    point: Floats
    box: Floats
    """[2, inputs]: around the centres of all its facets."""


def find_abrupt(graph: Graph, top: int = 10) -> list[RankedSurface]:
    """Returns the surfaces with the highest scores, the highest first."""
    if not graph.edges or top < 1:
        return []
    power = max(max(frame.chart.size - 1, 0) for frame in graph.region_set.frames)
    # The largest ball stands in for the facet, whose true size takes far longer. In the plane they agree.
    weights = np.empty(graph.edges)
    _raise_diameters(graph.radii, min(power, _MOST_POWER), weights)
    labels = _labels(graph)
    *_, greatest, totals = sums = np.zeros((4, int(labels.max(initial=-1)) + 1))
    _drop_weak_ends(labels, graph.strengths, weights, sums)
    best_scores = greatest * _length_shares(totals, power)

    findings: list[RankedSurface] = []
    may_bundle = power < _MOST_BUNDLED_INPUTS
    order = np.argsort(-best_scores, kind="stable")[: np.count_nonzero(best_scores)]
    for part in batches(len(order), MOST_LABELS):
        threshold = findings[-1].score if len(findings) == top else 0.0
        if best_scores[order[part][0]] < threshold:
            break
        surfaces = surfaces_of(graph, labels, order[part], weights)
        findings += _score(graph, surfaces, weights, power, threshold, 4 * top if may_bundle else top)
        findings = sorted(findings, key=lambda found: (-rounded_score(found.score), found.regions))
        findings = _bundled(graph, findings, top) if may_bundle else findings[:top]
    return findings


def _bundled(graph: Graph, findings: list[RankedSurface], top: int) -> list[RankedSurface]:
    """Joins each kink to the best one that it runs along, since several neurons often bend along one line."""
    domain, kept = graph.region_set.domain, list[RankedSurface]()
    reach = BUNDLE_WIDTH * (np.array(domain.upper) - np.array(domain.lower)).astype(float)
    reach[[*domain.discrete]] = 0.0
    for finding in findings:
        for i, leader in enumerate(kept):
            if _runs_along(graph, finding, leader, reach):
                corners = np.vstack([leader.box, finding.box])
                box = np.array([corners.min(axis=0), corners.max(axis=0)])
                kept[i] = replace(leader, edges=np.concatenate([leader.edges, finding.edges]), box=box)
                break
        else:
            kept += [finding] * (len(kept) < top)
    return kept


def _runs_along(graph: Graph, finding: RankedSurface, leader: RankedSurface, reach: Floats) -> bool:
    if not (finding.kind is leader.kind is ChangeKind.KINK and finding.output == leader.output):
        return False
    if (np.abs(finding.point - leader.point) > np.ptp(leader.box, axis=0) + reach).any():
        return False
    one = graph.points[np.sort(finding.edges)[:: len(finding.edges) // 8 + 1]]
    other = graph.points[np.sort(leader.edges)[:: len(leader.edges) // 256 + 1]]
    gaps = zip(one.T, other.T, reach, strict=True)
    is_near = reduce(np.logical_and, (np.abs(a[:, None] - b) <= limit for a, b, limit in gaps))
    if is_near.any(axis=1).mean() < BUNDLE_SHARE:
        return False
    # The centres of a few long facets may be near a surface that they only cross.
    normals = graph.normals(np.array([finding.edge, leader.edge]))[0]
    return bool(abs(normals[0] @ normals[1]) >= BUNDLE_SHARE)


def rounded_score(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def _length_shares(weights: Floats, power: int) -> Floats:
    lengths = weights ** (1 / min(power, _MOST_POWER)) if power else np.ones_like(weights)
    return np.clip(lengths / _FULL_LENGTH, LEAST_SHARE, 1.0)


def _labels(graph: Graph) -> Indices:
    """Labels each edge with its neuron, or with the two constant values between which it jumps."""
    labels, jumps = graph.neurons.copy(), np.flatnonzero(graph.may_jump & (graph.neurons >= 0))
    if not len(jumps):
        return labels
    jumps = jumps[graph.jumps[jumps].any(axis=1)]
    outputs = graph.output_strengths[jumps].argmax(axis=1)
    flat = ~graph.scaled_laws.gradients[graph.pairs[jumps], outputs[:, None]].any(axis=(1, 2))
    jumps, outputs = jumps[flat], outputs[flat, None]
    levels = graph.scaled_laws.levels[graph.pairs[jumps], outputs] - graph.output_ranges[outputs, 0]
    levels *= graph.output_scales[outputs]
    keys = np.hstack([outputs, np.sort(levels.round(DIGITS), axis=1) + 0.0])
    distinct = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    labels[jumps] = graph.region_set.policy.layers.neuron_count + distinct
    return labels


@kernel
def _raise_diameters(radii: Floats, power: int, weights: Floats) -> None:
    for edge in range(len(radii)):
        weight = 1.0
        for _ in range(power):
            weight *= max(2 * radii[edge], NEGLIGIBLE)
        weights[edge] = weight


@kernel
def _drop_weak_ends(labels: Indices, strengths: Floats, weights: Floats, sums: Floats) -> None:
    """Labels with -1 the edges far weaker than their label's typical one, and sums up the others."""
    squares, moments, greatest, totals = sums[0], sums[1], sums[2], sums[3]
    for edge in range(len(labels)):
        label, strength = labels[edge], strengths[edge]
        if label >= 0 and strength > NEGLIGIBLE:
            squares[label] += weights[edge] * strength * strength
            moments[label] += weights[edge] * strength
    for edge in range(len(labels)):
        label, strength = labels[edge], strengths[edge]
        if label >= 0 and strength > NEGLIGIBLE and strength * moments[label] >= WEAK_END * squares[label]:
            greatest[label] = max(greatest[label], strength)
            totals[label] += weights[edge]
        else:
            labels[edge] = -1


def _score(
    graph: Graph, surfaces: SwitchingSurfaces, weights: Floats, power: int, threshold: float, top: int
) -> list[RankedSurface]:
    """Scores the surfaces, and returns the best of those above the threshold."""
    scores = surfaces.moments / surfaces.weights * _length_shares(surfaces.weights, power)
    candidates = np.flatnonzero(scores >= threshold)
    members = [surfaces.members(i) for i in candidates.tolist()]
    probes = [edges[_largest(graph.radii[edges])] for edges in members]
    if not probes:
        return []
    probed, firsts = np.concatenate(probes), np.cumsum([0, *map(len, probes[:-1])])
    lasting = np.add.reduceat(weights[probed] * _lasting_shares(graph, probed), firsts)
    scores = scores[candidates] * np.maximum(lasting / np.add.reduceat(weights[probed], firsts), LEAST_SHARE)
    threshold = max(threshold, np.sort(scores)[-top:][0] * (1 - 10.0**-DIGITS))
    scored = zip(members, scores.tolist(), strict=True)
    return [_ranked_surface(graph, edges, score) for edges, score in scored if score >= threshold]


def _largest(radii: Floats) -> Indices:
    radii = radii.round(DIGITS)
    place = max(len(radii) - PROBED_FACETS, 0)
    return np.flatnonzero(radii >= np.partition(radii, place)[place])[: 2 * PROBED_FACETS]


def _lasting_shares(graph: Graph, edges: Indices) -> Floats:
    (normals, moves), outputs = graph.normals(edges), graph.output_strengths[edges].argmax(axis=1)
    values = np.stack([graph.values(edges, side) for side in (0, 1)], axis=-1)
    return lasting_shares(
        graph.region_set.policy,
        graph.output_scales,
        points=graph.points[edges],
        normals=normals,
        moves=moves,
        outputs=outputs,
        values=values[np.arange(len(edges)), outputs],
        gradients=graph.scaled_laws.gradients[graph.pairs[edges], outputs[:, None]],
        jumps=graph.jumps[edges, outputs],
    )


def _ranked_surface(graph: Graph, edges: Indices, score: float) -> RankedSurface:
    radii, points = np.maximum(graph.radii[edges], NEGLIGIBLE), graph.points[edges]
    merits = graph.strengths[edges] * np.minimum(radii / (WEAK_END * radii.max()), 1.0)
    best = np.flatnonzero(merits >= merits.max() * (1 - 10.0**-DIGITS))
    edge = int(edges[best[radii[best].round(DIGITS).argmax()]])
    output, (one, other) = int(graph.output_strengths[edge].argmax()), graph.pairs[edge].tolist()
    return RankedSurface(
        kind=ChangeKind.JUMP if graph.jumps[edge, output] else ChangeKind.KINK,
        score=score,
        edges=edges,
        edge=edge,
        regions=(one, other),
        output=output,
        cosine_distance=float(graph.cosine_distances[edge]),
        point=graph.points[edge],
        box=np.array([(column.min(), column.max()) for column in points.T]).T,
    )

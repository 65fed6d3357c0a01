"""Groups the facets of each ridge or jump into one finding, and ranks the findings.

Only unit-free figures enter the ranking, so it does not depend on units or offsets.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from verifier.arrays import Floats, Indices
from verifier.kernels.jit import inline, kernel
from verifier.regions.geometry.describe import GRADIENT
from verifier.regions.graph.graph import Graph, cosine_distances
from verifier.regions.graph.spans import forward
from verifier.regions.tree import batches

_NOISE = 1e-12
"""A weaker edge is no change at all."""

_WEAK_END = 0.25
"""A ridge ends where it falls below this share of its typical strength."""

_FULL_LENGTH = 0.25
"""A ridge that is shorter than this share of the ranges counts for less, in proportion."""

_STRIDE = 0.005
"""A change that is undone within this share of the ranges, as at a sliver, counts for less."""

_LEAST_SHARE = 1e-3
"""Even the smallest ridge keeps this share of its strength, so it is listed when there is nothing else."""

_PROBED_FACETS = 8

_DIGITS = 9
"""Figures that agree to this many digits count as equal, so that rounding does not decide an order."""


class Kind(StrEnum):
    KINK = "kink"
    """Only the gains change."""
    JUMP = "jump"
    """The output's value changes."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    score: float
    """The ridge's mean strength, from 0 to 2, lessened if it is short or is undone at once."""
    edges: Indices
    edge: int
    """The strongest of its larger facets. The fields below are about that one."""
    regions: tuple[int, int]
    output: int
    cosine_distance: float
    point: Floats
    box: Floats
    """[2, inputs]: around the centres of all its facets."""


def find_abrupt(graph: Graph, top: int = 10) -> list[Finding]:
    """The highest scores first."""
    edges = np.flatnonzero((graph.strengths > _NOISE) & (graph.units >= 0))
    if not len(edges) or top < 1:
        return []
    powers = np.array([max(frame.chart.size - 1, 0) for frame in graph.cells.frames])
    power = int(powers.max())
    # The largest ball stands in for the facet, whose true size takes far longer. In the plane they agree.
    weights = np.maximum(2 * graph.radii, _NOISE) ** min(power, 16)
    labels, strengths = _labels(graph)[edges], graph.strengths[edges]
    moments = weights[edges] * strengths
    typical = np.bincount(labels, moments * strengths) / np.maximum(np.bincount(labels, moments), 1e-300)
    strong = strengths >= _WEAK_END * typical[labels]
    edges, labels, hopes = edges[strong], labels[strong], np.zeros(len(typical))
    np.maximum.at(hopes, labels, strengths[strong])
    hopes *= _length_shares(np.bincount(labels, weights[edges], len(hopes)).astype(float), power)

    findings: list[Finding] = []
    order = np.argsort(-hopes, kind="stable")[: np.count_nonzero(hopes)]
    for part in batches(len(order), top + 6):
        bar = findings[-1].score if len(findings) == top else 0.0
        if hopes[order[part][0]] < bar:
            break
        chosen = np.isin(labels, order[part], kind="table")
        findings += _scored(graph, _ridges(graph, edges[chosen], labels[chosen]), weights, power, bar)
        findings = sorted(findings, key=lambda found: (-_rounded(found.score), found.regions))[:top]
    return findings


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _length_shares(weights: Floats, power: int) -> Floats:
    lengths = weights ** (1 / min(power, 16)) if power else np.ones_like(weights)
    return np.clip(lengths / _FULL_LENGTH, _LEAST_SHARE, 1.0)


def _labels(graph: Graph) -> Indices:
    """Facets of one ridge have one label: their unit, or the two constant values between which they
    switch."""
    labels, jumps = graph.units.copy(), np.flatnonzero(graph.stepped)
    jumps = jumps[graph.jumps[jumps].any(axis=1)]
    outputs = graph.output_strengths[jumps].argmax(axis=1)
    flat = ~graph.slopes.gradients[graph.pairs[jumps], outputs[:, None]].any(axis=(1, 2))
    jumps, outputs = jumps[flat], outputs[flat, None]
    levels = (
        graph.slopes.levels[graph.pairs[jumps], outputs] - graph.spans[outputs, 0]
    ) * graph.output_scales[outputs]
    keys = np.hstack([outputs, np.sort(levels.round(_DIGITS), axis=1) + 0.0])
    labels[jumps] = graph.cells.policy.layers.units + np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return labels


def _ridges(graph: Graph, edges: Indices, labels: Indices) -> tuple[Indices, Indices]:
    """The edges, sorted by ridge, and where each ridge starts. A ridge is a connected part of a label."""
    order = np.argsort(labels, kind="stable")
    edges, labels, roots = edges[order], labels[order], np.empty(len(edges), np.int64)
    marks = np.full(graph.regions, -1)
    marks[graph.pairs[edges]] = 0
    near = graph.pairs[(marks[graph.pairs[:, 0]] | marks[graph.pairs[:, 1]]) == 0]
    _connect(near, graph.pairs[edges], labels, np.zeros(graph.regions, bool), marks, roots)
    keys = labels * graph.regions + roots
    order = np.argsort(keys, kind="stable")
    return edges[order], np.flatnonzero(np.diff(keys[order], prepend=-1))


@inline
def _root(parents: Indices, region: int) -> int:
    while parents[region] != region:
        parents[region] = parents[parents[region]]
        region = parents[region]
    return region


@kernel
def _connect(
    links: Indices, pairs: Indices, labels: Indices, present: np.ndarray, parents: Indices, roots: Indices
) -> None:
    """Two facets with one label are connected if their regions are the same or linked."""
    start = 0
    while start < len(labels):
        end = start
        while end < len(labels) and labels[end] == labels[start]:
            for region in pairs[end]:
                present[region], parents[region] = True, region
            end += 1
        for link in range(len(links)):
            if present[links[link, 0]] & present[links[link, 1]]:
                parents[_root(parents, links[link, 1])] = _root(parents, links[link, 0])
        for i in range(start, end):
            roots[i] = _root(parents, pairs[i, 0])
            present[pairs[i, 0]] = present[pairs[i, 1]] = False
        start = end


def _scored(
    graph: Graph, ridges: tuple[Indices, Indices], weights: Floats, power: int, bar: float
) -> list[Finding]:
    """Those that may score above the bar."""
    edges, starts = ridges
    totals = np.add.reduceat(weights[edges], starts)
    scores = (
        np.add.reduceat(weights[edges] * graph.strengths[edges], starts)
        / totals
        * _length_shares(totals, power)
    )
    ends, hopeful = np.append(starts[1:], len(edges)), np.flatnonzero(scores >= bar)
    members = [edges[starts[i] : ends[i]] for i in hopeful]
    probes = [own[_largest(graph.radii[own])] for own in members]
    if not probes:
        return []
    probed, firsts = np.concatenate(probes), np.cumsum([0, *map(len, probes[:-1])])
    lasting = np.add.reduceat(weights[probed] * _lasting_shares(graph, probed), firsts)
    scores = scores[hopeful] * np.maximum(lasting / np.add.reduceat(weights[probed], firsts), _LEAST_SHARE)
    return [
        _finding(graph, own, float(score)) for own, score in zip(members, scores, strict=True) if score >= bar
    ]


def _largest(radii: Floats) -> Indices:
    return np.argsort(-radii.round(_DIGITS), kind="stable")[:_PROBED_FACETS]


def _lasting_shares(graph: Graph, edges: Indices) -> Floats:
    """How much of each edge's change is still there over a stride to either side."""
    cells, count, every = graph.cells, len(edges), np.arange(len(edges))
    normals, strides = np.zeros((2, count, cells.domain.size))
    for part, batch, planes in graph.facets(edges):
        frame = batch.frame
        normal = batch.rows[np.arange(len(part)), GRADIENT:, planes] * frame.widths
        normals[part[:, None], frame.free] = normal
        strides[part] = _STRIDE * (normal * frame.widths) @ frame.chart.float_inputs[:, 1:].T
    outputs, points = graph.output_strengths[edges].argmax(axis=1), graph.points[edges]
    # The normal points into the first region.
    values = forward(cells.policy, np.vstack([points + strides, points - strides]))[0].reshape(2, count, -1)
    gradients = graph.slopes.gradients[graph.pairs[edges], outputs[:, None]]
    for side, sign in enumerate((1.0, -1.0)):
        slopes = sign * (values[side] - graph.values(edges, side))[every, outputs] / _STRIDE
        gradients[:, side] += (slopes - (gradients[:, side] * normals).sum(axis=1))[:, None] * normals
    gradients *= graph.output_scales[outputs, None, None]
    wide = cosine_distances(
        gradients.reshape(2 * count, 1, -1), np.ones(1), np.arange(2 * count).reshape(-1, 2)
    )
    kinks = wide[:, 0] / np.maximum(graph.output_cosine_distances[edges, outputs], _NOISE)
    jumps = graph.jumps[edges, outputs]
    steps = (cells.policy.finish(values[1]) - cells.policy.finish(values[0]))[every, outputs]
    shares: Floats = np.where(jumps != 0, steps / np.where(jumps != 0, jumps, 1.0), kinks)
    return np.clip(shares, 0.0, 1.0)


def _finding(graph: Graph, edges: Indices, score: float) -> Finding:
    radii, points = np.maximum(graph.radii[edges], _NOISE), graph.points[edges]
    merits = graph.strengths[edges] * np.minimum(radii / (_WEAK_END * radii.max()), 1.0)
    best = np.flatnonzero(merits >= merits.max() * (1 - 10.0**-_DIGITS))
    edge = int(edges[best[radii[best].round(_DIGITS).argmax()]])
    output, (one, other) = int(graph.output_strengths[edge].argmax()), graph.pairs[edge].tolist()
    return Finding(
        Kind.JUMP if graph.jumps[edge, output] else Kind.KINK,
        score,
        edges,
        edge,
        (one, other),
        output,
        float(graph.cosine_distances[edge]),
        graph.points[edge],
        np.array([points.min(axis=0), points.max(axis=0)]),
    )

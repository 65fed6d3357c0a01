"""Finds the facets that the regions of a tree share, without testing all pairs.

Take a ReLU whose plane bounds a region. If the tree has the pattern with only that unit flipped, one linear
program says whether the two regions share a facet. No other region can lie beyond that plane: the first other
unit to differ would be zero on the facet, so it would have one sign on the whole far side, in both regions.
If the tree lacks that pattern, a facet needs a step, or a second unit with the same plane on at least one
side. Those few walls are crossed one by one.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from verifier.arrays import Indices
from verifier.budget import Budget
from verifier.network.layers import Activation
from verifier.regions.geometry.cells import Batch, Cells, unit_kinds
from verifier.regions.geometry.programs import Optima
from verifier.regions.graph.crossing import cross
from verifier.regions.graph.edges import Edges, Slopes
from verifier.regions.graph.graph import Graph
from verifier.regions.graph.lookup import MISSING, Lookup
from verifier.regions.graph.spans import ceilings_of, sampled_spans
from verifier.regions.tree import Tree


@dataclass(frozen=True)
class _Found:
    flips: Edges
    crossings: Edges
    """These may be found from both sides."""
    finished: bool


def build_graph(tree: Tree, budget: Budget) -> Graph:
    """The graph is incomplete if the tree is, or if the budget is spent first."""
    cells = Cells.of_tree(tree)
    lookup, slopes = Lookup.of(cells.patterns, cells.slices), Slopes.empty(cells)
    outputs, parts = len(tree.policy.tails), list(cells.parts(np.arange(len(cells))))
    reached, ceilings = np.full((outputs, 2), -np.inf), np.full((len(cells), outputs, 2), np.inf)

    def work(regions: Indices) -> _Found | None:
        if budget.spent:
            return None
        batch = cells.batch(regions)
        slopes.record(batch)
        ceilings[regions] = ceilings_of(batch, reached)
        return _edges_of(cells, lookup, batch, budget)

    found = []
    with ThreadPoolExecutor(budget.jobs) as pool:
        for result in (pool.map if min(budget.jobs, len(parts)) > 1 else map)(work, parts):
            found.append(result)
            budget.progress("edges", len(found) / len(parts))
    done = [result for result in found if result is not None]
    crossings = Edges.joined(cells, [result.crossings for result in done]).distinct()
    edges = Edges.joined(cells, [*(result.flips for result in done), crossings])
    if len(done) < len(found):
        described = np.isfinite(ceilings).any(axis=(1, 2))
        edges = edges.subset(described[edges.pairs].all(axis=1))
    complete = tree.complete and len(done) == len(found) and all(result.finished for result in done)
    spans = reached * [-1, 1] if complete else sampled_spans(cells, reached * [-1, 1])
    return Graph(cells, edges, slopes, spans, complete, tree, ceilings)


def _edges_of(cells: Cells, lookup: Lookup, batch: Batch, budget: Budget) -> _Found:
    units, regions = batch.described.units, batch.regions
    is_step = np.append(unit_kinds(cells.policy) == Activation.STEP, False)
    bits = np.where(is_step, -1, np.append(cells.policy.program.bits, -1))
    flipped = lookup.find_flipped(regions, bits.take(units))
    unusual = batch.described.twinned & (flipped == MISSING)
    if is_step.any():
        unusual |= is_step[units]
    rows = np.divmod(np.flatnonzero((flipped > regions[:, None]) | unusual), units.shape[1])
    found, targets = batch.deepest(*rows), flipped[rows]
    plain = (found.drifts < np.inf) & (targets != MISSING)
    sources, units = regions[rows[0]], units[rows]
    flips = Edges.of(batch.frame, sources, targets, units, found.points, found.values).subset(plain)

    rest = np.flatnonzero(~plain & ~(found.bounds < 0))
    if not len(rest):
        return _Found(flips, flips.subset(rest), True)
    found = Optima(*(column[rest] for column in found))
    beyond = cross(cells, batch, (rows[0][rest], rows[1][rest]), found, budget)
    rest = rest[beyond.sources]
    targets = lookup.find(beyond.patterns, cells.slices[sources[rest]])
    edges = Edges.of(
        batch.frame, sources[rest], targets, units[rest], beyond.points, found.values[beyond.sources]
    )
    return _Found(flips, edges.subset(targets != MISSING), beyond.finished)

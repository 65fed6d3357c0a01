"""Finds the facets that the regions of a tree share, without testing all pairs. The method is our own.

Take a ReLU whose hyperplane bounds a region. If the tree has the pattern with only that neuron flipped, one
linear program says whether the two regions share a facet. No other region can lie beyond that hyperplane: the
first other neuron to differ would be zero on the facet, so it would have one sign on the whole far side, in
both regions. If the tree lacks that pattern, a facet needs a step neuron, or a second neuron with the same
hyperplane on at least one side. Those few rows are crossed one by one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verifier.adjacency.crossing import cross
from verifier.adjacency.edges import Edges, ScaledLaws
from verifier.adjacency.graph import Graph
from verifier.adjacency.output_ranges import bound_laws, sampled_ranges
from verifier.adjacency.pattern_table import MISSING, PatternTable
from verifier.core.network.activations import Activation
from verifier.jit.decorators import kernel
from verifier.polytopes.dual_simplex import Optima
from verifier.polytopes.halfspaces import HalfSpaces
from verifier.polytopes.region_set import PolytopeBatch, RegionSet
from verifier.regions.kernels.workspace import set_bit
from verifier.regions.laws import Policy
from verifier.regions.patterns import Patterns
from verifier.regions.tree import Tree
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order


class FoundEdges(NamedTuple):
    """The pairs of regions that share a facet, and whether all were found in time."""

    flips: Edges
    """Between regions whose patterns differ in one ReLU."""
    crossings: Edges
    """All others. These may be found from both sides."""
    finished: bool


def build_graph(tree: Tree, budget: Budget) -> Graph:
    """Builds a tree's graph. It is incomplete if the tree is, or if the budget is spent first."""
    region_set = RegionSet.of_tree(tree)
    table, masks = PatternTable.of(region_set.patterns, region_set.slices), region_set.masks.copy()
    outputs, parts = len(tree.policy.activations), list(region_set.parts(np.arange(len(region_set))))
    reached, law_bounds = np.full((outputs, 2), -np.inf), np.full((len(region_set), outputs, 2), np.inf)
    scaled_laws, is_whole = ScaledLaws.empty(region_set), tree.complete

    def work(regions: Indices) -> tuple[FoundEdges, Floats] | None:
        if budget.spent:
            return None
        batch, attained = region_set.batch(regions), np.full_like(reached, -np.inf)
        scaled_laws.record(batch)
        flipped = flips_of(table, batch)
        if is_whole:
            _drop_redundant_rows(batch.halfspaces, flipped, _flip_bits(tree.policy), regions, masks)
        law_bounds[regions] = bound_laws(batch, attained)
        return edges_of(table, batch, flipped, budget), attained

    done = []
    for count, result in enumerate(in_order(work, parts, budget), 1):
        if result is not None:
            done.append(result[0])
            np.maximum(reached, result[1], out=reached)
        budget.progress("edges", count / len(parts))
    crossings = Edges.joined(region_set, [result.crossings for result in done]).distinct()
    complete = is_whole and len(done) == len(parts) and all(result.finished for result in done)
    is_cut_short, pieces = len(done) < len(parts), [*(result.flips for result in done), crossings]
    done.clear()
    edges = Edges.gathered(region_set, pieces, budget)
    if is_cut_short:
        described = np.isfinite(law_bounds).any(axis=(1, 2))
        edges = edges.subset(described[edges.pairs].all(axis=1))
    ranges = reached * [-1, 1] if complete else sampled_ranges(region_set, reached * [-1, 1])
    region_set = replace(region_set, masks=masks)
    return Graph(region_set, edges, scaled_laws, ranges, law_bounds, complete, tree=tree, jobs=budget.jobs)


def _flip_bits(policy: Policy) -> Indices:
    """Returns each neuron's bit, or -1 for a step neuron. A last -1 serves the rows without a neuron."""
    return np.append(np.where(policy.neuron_activations == Activation.STEP, -1, policy.network.bits), -1)


def flips_of(table: PatternTable, batch: PolytopeBatch) -> Indices:
    """Finds, as [members, columns], the region whose pattern differs in just the row's ReLU, or `MISSING`."""
    return table.find_flipped(batch.regions, _flip_bits(batch.frame.policy).take(batch.neurons))


@kernel
def _drop_redundant_rows(
    halfspaces: HalfSpaces, flipped: Indices, bits: Indices, regions: Indices, masks: Patterns
) -> None:
    """Drops the rows that cannot be facets if the tree is complete, in place and from the regions' masks.

    A second neuron that flips on a facet is zero on it, so on this side it has that hyperplane or is zero.
    """
    rows, neurons, may_coincide = halfspaces.rows, halfspaces.neurons, halfspaces.may_coincide
    for i in range(len(regions)):
        kept, count = 0, 0 if halfspaces.has_zero_neuron[i] else halfspaces.counts[i]
        for column in range(count):
            bit = bits[neurons[i, column]]
            if bit >= 0 and flipped[i, column] == MISSING and not may_coincide[i, column]:
                set_bit(masks[regions[i]], bit, False)
                continue
            if kept < column:
                for line in range(rows.shape[1]):
                    rows[i, line, kept] = rows[i, line, column]
                neurons[i, kept], flipped[i, kept] = neurons[i, column], flipped[i, column]
                may_coincide[i, kept] = may_coincide[i, column]
            kept += 1
        for line in range(rows.shape[1]):
            for column in range(kept, count):
                rows[i, line, column] = 0.0
        for column in range(kept, count):
            neurons[i, column], may_coincide[i, column], flipped[i, column] = -1, False, MISSING
        halfspaces.counts[i] -= count - kept


def edges_of(table: PatternTable, batch: PolytopeBatch, flipped: Indices, budget: Budget) -> FoundEdges:
    """Finds the edges to regions with higher numbers, and to any across steps and shared hyperplanes."""
    is_step = np.append(batch.frame.policy.neuron_activations == Activation.STEP, False)
    unusual: Flags = batch.halfspaces.may_coincide & (flipped == MISSING)
    if is_step.any():
        unusual |= is_step[batch.neurons]
    members, rows = np.divmod(np.flatnonzero((flipped > batch.regions[:, None]) | unusual), flipped.shape[1])
    found, targets = batch.chebyshev_centres(members, rows), flipped[members, rows]
    plain = found.has_interior & (targets != MISSING)
    sources, neurons = batch.regions[members], batch.neurons[members, rows]
    flips = Edges.of(batch.frame, sources, targets, neurons, found.points, found.values).subset(plain)

    rest = np.flatnonzero(~plain & ~found.is_empty)
    if not len(rest):
        return FoundEdges(flips, flips.subset(rest), True)
    beyond = cross(batch, members[rest], rows[rest], Optima._make(column[rest] for column in found), budget)
    rest = rest[beyond.sources]
    targets = table.find(beyond.patterns, table.slices[sources[rest]])
    edges = Edges.of(batch.frame, sources[rest], targets, neurons[rest], beyond.points, found.values[rest])
    return FoundEdges(flips, edges.subset(targets != MISSING), beyond.finished)

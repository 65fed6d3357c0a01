"""The exact decision tree of a piecewise-linear policy."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from verifier.arrays import Flags, Floats, Indices
from verifier.budget import Budget
from verifier.errors import BadInputError
from verifier.network import ir
from verifier.query.domain import Domain
from verifier.regions.backends import find_backend
from verifier.regions.chart import Chart
from verifier.regions.compression import differ
from verifier.regions.growth import grow
from verifier.regions.laws import Law, Policy, Polytope, domain_walls, outputs_of
from verifier.regions.patterns import LEAF, PENDING, Nodes, Patterns
from verifier.regions.sampling import sample

NO_REGION = -1
"""Where a point is outside the domain, or in a part that an incomplete tree did not reach."""

_ON_FACE = 2.0**-22
"""Points this close to the domain, relative to their size, count as inside: float32 moves them so far."""

_SHARE_SAMPLES = 4096


@dataclass(frozen=True, eq=False)
class Tree:
    """One binary tree for each convex slice of the domain. Regions are numbered from 0, in preorder."""

    policy: Policy
    domain: Domain
    slices: list[tuple[Domain, Chart]]
    unreached_slices: int
    splits: Nodes
    """The trees' nodes, one tree after another."""
    patterns: Patterns
    """One for each region."""
    leaf_regions: Indices | None = None
    """Each leaf's region, if some region has several leaves. Only an argmax of three or more causes that."""

    @property
    def regions(self) -> int:
        return len(self.patterns)

    @property
    def nodes(self) -> int:
        """With the decisions that pick a slice."""
        return len(self.splits) + max(len(self.slices) - 1, 0)

    @property
    def unpruned_nodes(self) -> int:
        """The size of the tree that splits on every unit everywhere."""
        return int(len(self.slices) * 2 ** (self.policy.layers.units + 1) - bool(self.slices))

    @cached_property
    def complete(self) -> bool:
        return not self.unreached_slices and bool(self.splits.min(initial=LEAF) > PENDING)

    @cached_property
    def share(self) -> float:
        """Of the domain in finished regions, with slices counting equally. Below 1 it is an estimate."""
        if self.complete:
            return 1.0
        unfinished = np.unique(self.slice_of(np.flatnonzero(self.splits == PENDING)))
        covered = float(len(self.slices) - len(unfinished))
        for chart in (self.slices[index][1] for index in unfinished):
            points = chart.to_float_inputs(sample(chart, _SHARE_SAMPLES))
            covered += float(np.mean(self.locate(points) != NO_REGION))
        return min(covered / (len(self.slices) + self.unreached_slices), 1 - 1 / _SHARE_SAMPLES)

    @property
    def _heights(self) -> Indices:
        """Before each node and after the last: splits minus ends so far."""
        return np.concatenate([[0], np.cumsum(np.where(self.splits >= 0, 1, -1))])

    @cached_property
    def ends(self) -> Indices:
        """Where each subtree ends. A split's off side is the next node, and its on side follows that."""
        heights = self._heights
        keys = heights * len(heights) + np.arange(len(heights))
        order = np.argsort(
            heights.astype(np.int16) if np.abs(heights).max() < 2**15 else heights, kind="stable"
        )
        ends = np.empty(len(heights), np.int64)
        ends[order] = order[
            np.minimum(np.searchsorted(keys[order], keys[order] - len(heights)), len(order) - 1)
        ]
        return ends[:-1]

    @cached_property
    def roots(self) -> Indices:
        lowest = np.minimum.accumulate(self._heights[:-1])
        return np.flatnonzero(np.diff(lowest, prepend=1))

    @cached_property
    def node_regions(self) -> Indices:
        """A leaf's region. For a split, the first region below it, whose pattern gives the split's plane."""
        is_leaf = self.splits == LEAF
        regions = np.cumsum(is_leaf) - is_leaf
        if self.leaf_regions is not None:
            regions = np.append(self.leaf_regions, NO_REGION)[regions]
        return np.where(self.splits == PENDING, NO_REGION, regions)

    @cached_property
    def region_leaves(self) -> Indices:
        """The node of each region's first leaf."""
        leaves = np.flatnonzero(self.splits == LEAF)
        return (
            leaves
            if self.leaf_regions is None
            else leaves[np.unique(self.leaf_regions, return_index=True)[1]]
        )

    def slice_of(self, nodes: Indices) -> Indices:
        return np.searchsorted(self.roots, nodes, side="right") - 1

    def pattern(self, region: int | slice | Indices) -> Flags:
        """Which hidden units are on."""
        if isinstance(region, int | np.integer) and not 0 <= region < self.regions:
            raise BadInputError(f"there is no region {region}: the tree has {self.regions}, numbered from 0")
        return self.policy.program.unpack(self.patterns[region])

    def law(self, region: int) -> Law:
        return self.policy.law(self.pattern(region))

    def laws(self, regions: Indices | None = None) -> Floats:
        """[regions, outputs, inputs + 1], with the constants last. The default is every region."""
        regions = np.arange(self.regions) if regions is None else regions
        layers, outputs = self.policy.layers, len(self.policy.tails)
        laws = np.empty((len(regions), outputs, layers.inputs + 1))
        for batch in batches(len(regions), self.policy.batch_size(layers.inputs + 1)):
            laws[batch] = self.policy.rules(self.pattern(regions[batch]))[layers.units :][:outputs].swapaxes(
                0, 1
            )
        return laws

    def path(self, node: int) -> Indices:
        """The splits above a node, from the root down."""
        above, at = [], int(self.roots[self.slice_of(np.array(node))])
        while at != node:
            above.append(at)
            at = at + 1 if node < self.ends[at + 1] else int(self.ends[at + 1])
        return np.array(above, np.int64)

    def polytope(self, region: int) -> Polytope:
        active, leaf = self.pattern(region), self.region_leaves[region]
        if self.leaf_regions is None:
            above = self.path(int(leaf))
            units = self.splits[above].astype(np.int64)
            # A stored pattern leaves out how an argmax's losers rank, but the path depends on it.
            on = leaf >= self.ends[above + 1]
        else:
            units = np.flatnonzero(self.policy.deciding_units(active[None])[0])
            on = active[units]
        return self.policy.polytope(self.slices[int(self.slice_of(leaf))][0], active, units, on)

    def locate(self, points: ArrayLike) -> Indices:
        """Each point's region, or `NO_REGION`. A point on a split's plane goes to the off side."""
        return self._descend(points)[0]

    def evaluate(self, points: ArrayLike) -> Floats:
        """[points, outputs] by the tree's splits, laws and tails. NaN where there is no region."""
        return self.policy.finish(self._descend(points)[1])

    def _descend(self, given: ArrayLike) -> tuple[Indices, Floats]:
        layers, points = self.policy.layers, np.asarray(given, np.float64)
        if points.ndim != 2 or points.shape[1] != layers.inputs:
            raise BadInputError(
                f"the points must have the shape [points, {layers.inputs}], not {points.shape}"
            )
        regions, results = np.full(len(points), NO_REGION), np.full((len(points), layers.output.size), np.nan)
        starts = self.roots_of(points)
        inside = np.flatnonzero(starts >= 0)
        for batch in batches(len(inside), max(self.policy.batch_size(1), 1024)):
            chosen = inside[batch]
            at, values = starts[chosen], np.empty((layers.output.start, len(chosen)))
            values[: layers.inputs] = points[chosen].T
            for layer in layers.hidden:
                rules = layer.rules[:, :-1] @ values[layer.reads : layer.start] + layer.rules[:, -1:]
                first, moving = layer.start - layers.inputs, np.arange(len(at))
                while len(moving):
                    units = self.splits[at[moving]] - first
                    here = (units >= 0) & (units < layer.size)
                    moving, following = moving[here], at[moving[here]] + 1
                    at[moving] = np.where(rules[units[here], moving] > 0, self.ends[following], following)
                on = self.pattern(self.node_regions[at])[:, first : first + layer.size].T
                values[layer.start :][: layer.size] = outputs_of(layer, rules, on, 1.0)
            regions[chosen] = self.node_regions[at]
            results[chosen] = (
                values[layers.output.reads :].T @ layers.output.rules[:, :-1].T + layers.output.rules[:, -1]
            )
        results[regions == NO_REGION] = np.nan
        return regions, results

    def roots_of(self, points: Floats) -> Indices:
        """The root of each point's slice, or -1."""
        if not self.regions:
            return np.full(len(points), -1)
        walls, ones = domain_walls(self.domain), np.column_stack([points, np.ones(len(points))])
        with np.errstate(invalid="ignore"):
            inside = (ones @ walls.T >= -_ON_FACE * (np.abs(ones) @ np.abs(walls).T)).all(axis=1)
        inside &= np.isfinite(points).all(axis=1)
        if not self.domain.discrete:
            return np.where(inside, 0, -1)
        choices = []
        for i, options in self.domain.discrete.items():
            values = np.array([float(option) for option in options])
            choices.append(np.searchsorted((values[1:] + values[:-1]) / 2, points[:, i]))
            inside &= np.abs(points[:, i] - values[choices[-1]]) <= _ON_FACE * np.abs(values[choices[-1]])
        keys, which = np.unique(np.column_stack(choices), axis=0, return_inverse=True)
        roots = {
            tuple(options.index(part.lower[i]) for i, options in self.domain.discrete.items()): root
            for (part, _), root in zip(self.slices, self.roots.tolist(), strict=True)
        }
        return np.where(
            inside, np.array([roots.get(tuple(key), -1) for key in keys.tolist()], int)[which.ravel()], -1
        )

    def compressed(self) -> "Tree":
        """Merges each subtree whose leaves all have exactly one law. Each leaf of the result is a region."""
        leaves = np.flatnonzero(self.splits < 0)
        regions, slices = self.node_regions[leaves], self.slice_of(leaves)
        breaks = np.ones(len(self.splits) + 1, np.int64)
        breaks[:-1][self.splits >= 0] = 0
        pairs = np.flatnonzero((regions[1:] >= 0) & (regions[:-1] >= 0) & (slices[1:] == slices[:-1]))
        charts = [chart for _, chart in self.slices]
        breaks[leaves[pairs + 1]] = differ(
            self.policy, charts, self.patterns, regions[pairs], regions[pairs + 1], slices[pairs]
        )
        before = np.cumsum(breaks)
        first_leaves = leaves[np.searchsorted(leaves, np.arange(len(self.splits)))]
        uniform = before[self.ends - 1] == before[first_leaves]
        covered = np.maximum.accumulate(np.where(uniform, self.ends, 0))
        kept = np.flatnonzero(np.concatenate([[0], covered])[:-1] <= np.arange(len(self.splits)))
        splits = np.where(uniform[kept] & (self.splits[kept] >= 0), LEAF, self.splits[kept]).astype(np.int32)
        patterns = self.patterns[self.node_regions[kept[splits == LEAF]]]
        return replace(self, splits=splits, patterns=patterns, leaf_regions=None)


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def build_tree(
    network: ir.Network, domain: Domain, budget: Budget, backend: str = "lp", max_regions: int | None = None
) -> Tree:
    """The tree is incomplete if the budget is spent first, or if it has more than `max_regions` leaves."""
    if max_regions is not None and max_regions < 1:
        raise BadInputError(f"the largest number of regions must be 1 or more, not {max_regions}")
    policy = Policy.of(network, domain)
    growth = grow(policy.layers, domain, budget, find_backend(backend), max_regions)
    tree = Tree(policy, domain, growth.slices, growth.unreached, growth.nodes, growth.leaves)
    return _joined(tree) if tree.regions and policy.duels[:, 1:].max(initial=0) > 1 else tree


def _joined(tree: Tree) -> Tree:
    """Gives one number to the leaves that differ only in how an argmax's losers rank among themselves."""
    policy, patterns = tree.policy, tree.patterns
    duel_bytes = np.flatnonzero(policy.program.pack(policy.duels[:, 0] >= 0))
    examples, rankings = _classes(patterns[:, duel_bytes], np.zeros(tree.regions, np.int64))
    masks = np.empty((len(examples), len(duel_bytes)), np.uint8)
    for batch in batches(len(examples), policy.batch_size(1)):
        masks[batch] = policy.program.pack(policy.deciding_units(tree.pattern(examples[batch])))[
            :, duel_bytes
        ]
    patterns[:, duel_bytes] &= masks[rankings]
    firsts, classes = _classes(patterns, tree.slice_of(tree.region_leaves))
    if len(firsts) == tree.regions:
        return tree
    return replace(tree, patterns=patterns[firsts], leaf_regions=classes)


def _classes(rows: Patterns, groups: Indices) -> tuple[Indices, Indices]:
    """Numbers the distinct pairs of row and group in order: where each first appears, and every number."""
    for seed in itertools.count():
        # Sorting hashes is many times faster than sorting rows. A collision only costs another round.
        factors = np.random.default_rng(seed).integers(2**63, size=rows.shape[1] + 1)
        hashes = groups * factors[-1]
        for batch in batches(len(rows), 2**12):
            hashes[batch] += rows[batch] @ factors[:-1]
        order = np.argsort(hashes)
        starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[0]]))
        leaders = np.empty_like(order)
        leaders[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
        is_first = leaders == np.arange(len(rows))
        later = np.flatnonzero(~is_first)
        if np.array_equal(rows[later], rows[leaders[later]]) and np.array_equal(
            groups[later], groups[leaders[later]]
        ):
            break
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[leaders]

"""Grows a graph outward from given points by breadth-first search, where the whole one is too large."""

import math
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from verifier.adjacency.build import edges_of, flips_of
from verifier.adjacency.crossing import Crossings, cross
from verifier.adjacency.edges import Edges, ScaledLaws
from verifier.adjacency.graph import Graph
from verifier.adjacency.output_ranges import (
    affordable_sample,
    bound_laws,
    first_distinct,
    patterns_at,
    sampled_ranges,
)
from verifier.adjacency.pattern_table import PatternTable
from verifier.core.network import ir
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import chart_of
from verifier.polytopes.geometry import Geometry
from verifier.polytopes.region_set import Frame, PolytopeBatch, RegionSet
from verifier.query.membership import nearest_value
from verifier.regions.laws import Policy
from verifier.regions.patterns import Patterns
from verifier.regions.point import Region, region_at
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError
from verifier.runtime.parallel import in_order
from verifier.runtime.storage import batches

# Tuning: no verdict's soundness depends on these.
DEFAULT_REGIONS = 2_000
"""How many regions are added to those of the points, unless there is a limit."""
_DEFAULT_WORK = 2**35
"""A linear program takes about inputs**2 * rows operations. With many inputs, fewer regions are added, to
stay within so many in all."""
_PIECE_WORK = 2**27
"""The clock is read after so many."""
_PROGRAM_WORK_PER_SECOND = 2**31
"""With hundreds of inputs the pivots grow with them too, and one program takes seconds."""
_FEW_INPUTS, _SAMPLES = 4, 2048
"""With fewer free inputs, the tree is simply tried. With more, so many points estimate its size."""
_MANY_INPUTS, _LONE_SHARE = 16, 0.25
"""With so many free inputs, there are too many regions if this share of the points are alone in theirs."""
_LEAST_FRONTIER, _MOST_FRONTIER, _PART_WORK = 4, 1024, 2**25
"""The fewest and most regions that are expanded together, and the operations in one thread's part of them."""
_NUDGE = Fraction(1, 2**18)
"""A point that rounding has put just outside the domain is moved inwards by this share of the way."""


def grow_graph(
    network: ir.Network, domain: Domain, points: ArrayLike, budget: Budget, max_regions: int | None = None
) -> Graph:
    """Finds the points' regions, then their neighbours, and so on. Points outside the domain are ignored."""
    if max_regions is not None and max_regions < 1:
        raise BadInputError(f"the largest number of regions must be 1 or more, not {max_regions}")
    search = _BreadthFirstSearch(Policy.of(network, domain), domain)
    budget = without_last_program(budget, domain.size, search.policy.layers.neuron_count)
    slices, patterns = search.seeds(network, points, budget)
    search.admit(slices, patterns, max_regions or len(slices))
    if not search.known:
        raise BadInputError("no point to start from is inside the domain")
    added = min(DEFAULT_REGIONS, _DEFAULT_WORK // search.work + 2)
    return search.graph(budget, max_regions or len(search.known) + added)


def without_last_program(budget: Budget, inputs: int, neurons: int) -> Budget:
    """Ends the budget early if a linear program over a region, which cannot be stopped, would overrun."""
    return budget.extended(min(1.0 - inputs**3 * (neurons + 2 * inputs) / _PROGRAM_WORK_PER_SECOND, 0.0))


def graph_among(network: ir.Network, domain: Domain, points: Floats) -> Graph:
    """Builds the graph of just the points' regions, which are numbered in the points' order."""
    search = _BreadthFirstSearch(Policy.of(network, domain), domain)
    search.admit(*search.seeds(network, points, Budget()), len(points))
    return _finish_graph(search.known_regions(slice(None)), [], 0, False, Budget())


def start_if_too_large(network: ir.Network, domain: Domain, limit: int) -> Floats | None:
    """Returns the domain's centre if samples show that it has far too many regions, and otherwise None.

    Two random points share a region with a chance of at least one in the number of regions.
    """
    varying = sum(low < high for low, high in zip(domain.lower, domain.upper, strict=True))
    if varying - len(domain.discrete) < _FEW_INPUTS:
        return None
    chart = next(filter(None, map(chart_of, domain.slices())), None)
    policy = Policy.of(network, domain)
    if chart is None or _most_regions(policy, chart.size) <= limit:
        return None
    patterns = patterns_at(policy, chart.to_float_inputs(affordable_sample(chart, _SAMPLES)))
    counts = np.array([*Counter(map(bytes, patterns)).values()])
    matches = (counts * (counts - 1)).sum() / 2
    # Regions differ so much in size that there are many times more than this chance implies.
    is_large = _SAMPLES**2 / 2 / (matches + 3) > limit / 32
    # A few large regions make that chance high, however many small ones there are.
    is_large |= chart.size >= _MANY_INPUTS and np.count_nonzero(counts == 1) > _LONE_SHARE * _SAMPLES
    return np.array(chart.to_inputs(chart.centre), float) if is_large else None


def _most_regions(policy: Policy, d: int) -> int:
    """Bounds the number of regions by a product of arrangements' counts of cells (Zaslavsky, 1975)."""
    return math.prod(sum(math.comb(layer.size, k) for k in range(d + 1)) for layer in policy.layers.hidden)


def neighbourhood(region: Region, domain: Domain, budget: Budget) -> Graph:
    """Builds the graph of one region, which gets the number 0, and its neighbours."""
    search = _BreadthFirstSearch(region.policy, domain)
    search.frames.append(Frame(region.policy, region.slice, region.chart))
    search.admit(np.zeros(1, np.int64), region.policy.network.pack(region.pattern[None]), 1)
    return search.graph(budget, 2**31, most_expanded=1)


class _BreadthFirstSearch:
    def __init__(self, policy: Policy, domain: Domain) -> None:
        self.policy, self.domain = policy, domain
        self.frames: list[Frame] = []
        self.known: dict[tuple[int, bytes], int] = {}
        self._keys: list[tuple[int, bytes]] = []
        self._hit_limit = False

    def _region_set(self, slices: Indices, patterns: Patterns) -> RegionSet:
        return RegionSet.of_patterns(self.policy, self.domain, self.frames, slices, patterns)

    def known_regions(self, part: slice) -> RegionSet:
        keys = self._keys[part]
        patterns = np.frombuffer(b"".join(pattern for _, pattern in keys), np.uint8)
        slices = np.array([index for index, _ in keys], np.int64)
        return self._region_set(slices, patterns.reshape(len(keys), self.policy.network.pattern_bytes).copy())

    def admit(self, slices: Indices, patterns: Patterns, limit: int) -> Indices:
        """Returns each pattern's number, or -1 if it is new and there is no room."""
        known, numbers, width, packed = self.known, [], patterns.shape[1], patterns.tobytes()
        for row, part in enumerate(slices.tolist()):
            key = part, packed[row * width : (row + 1) * width]
            number = known.get(key, -1)
            if number < 0 and len(known) < limit:
                number = known[key] = len(known)
                self._keys.append(key)
            numbers.append(number)
        self._hit_limit |= -1 in numbers
        return np.array(numbers, np.int64)

    def seeds(self, network: ir.Network, given: ArrayLike, budget: Budget) -> tuple[Indices, Patterns]:
        """Returns the slices and patterns of the points in the domain, and makes those slices' frames."""
        policy = self.policy
        nothing = np.zeros((0, policy.network.pattern_bytes), np.uint8)
        geometry = Geometry(self._region_set(np.zeros(0, np.int64), nothing))
        points = geometry.checked_points(given)
        points = points[np.isfinite(points).all(axis=1)]
        self._make_frames(points)
        slices = geometry.slices_of(points)
        points, slices = points[slices >= 0], slices[slices >= 0]
        patterns = patterns_at(policy, points)
        firsts = first_distinct(np.column_stack([slices.astype(np.uint32)[:, None].view(np.uint8), patterns]))
        points, slices, patterns = points[firsts], slices[firsts], patterns[firsts]
        for places, batch in self._region_set(slices, patterns).batches(np.arange(len(points)), pruned=False):
            if budget.spent:
                break  # No region is expanded then, so a wrong pattern would get no edges.
            # On a boundary, floats may give a pattern that no region has.
            for i in places[~self._is_region(batch)]:
                region = region_at(network, self.domain, _exact_point(batch.frame, points[i]))
                patterns[i] = policy.network.pack(region.pattern)
        return slices, patterns

    def _is_region(self, batch: PolytopeBatch) -> Flags:
        """Tells whether the rows enclose a ball, at whose centre the other neurons agree with the pattern."""
        found = batch.chebyshev_centres()
        again = patterns_at(self.policy, batch.frame.chart.to_float_inputs(found.points))
        return np.asarray(found.has_interior & (again == batch.patterns).all(axis=1))

    def _make_frames(self, points: Floats) -> None:
        choices = np.zeros((len(points), len(self.domain.discrete)), np.int64)
        for column, i in enumerate(self.domain.discrete):
            choices[:, column] = nearest_value(self.domain, i, points[:, i])
        for choice in np.unique(choices, axis=0).tolist() if self.domain.discrete else [[]]:
            pairs = zip(self.domain.discrete.items(), choice, strict=True)
            part = replace(self.domain, near=None).fix({i: options[k] for (i, options), k in pairs})
            if (chart := chart_of(part)) is not None:
                self.frames.append(Frame(self.policy, part, chart))

    def graph(self, budget: Budget, limit: int, most_expanded: int = 2**31) -> Graph:
        """Crosses the facets of one frontier after another, up to a limit or the budget's end."""
        found, done, finished = [], 0, True
        size = max(frame.chart.size for frame in self.frames)
        while done < min(len(self._keys), most_expanded) and not (budget.spent or self._hit_limit):
            # A region brings about two new ones for each input.
            wanted = min((limit - len(self._keys)) // (2 * size + 1) + _LEAST_FRONTIER, _MOST_FRONTIER)
            frontier = self.known_regions(slice(done, min(done + wanted, most_expanded)))
            groups, most = frontier.parts(np.arange(len(frontier))), _PART_WORK // self.work + 1
            parts = [group[part] for group in groups for part in batches(len(group), most)]
            for pieces in in_order(partial(_expand, frontier, budget), parts, budget):
                for frame, sources, neurons, radii, beyond in pieces:
                    targets = self.admit(frontier.slices[sources], beyond.patterns, limit)
                    edges = Edges.of(frame, done + sources, targets, neurons, beyond.points, radii)
                    found.append(edges.subset(targets >= 0))
                    finished &= beyond.finished
            done, finished = done + len(frontier), finished and not budget.spent
            budget.progress("regions", len(self._keys) / limit)

        region_set = self.known_regions(slice(None))
        every_slice = len(set(region_set.slices.tolist())) == self.domain.slice_count
        complete = finished and done == len(region_set) and every_slice and not self._hit_limit
        first_open = done if self._hit_limit else len(region_set)
        return _finish_graph(region_set, found, first_open, complete, budget)

    @property
    def work(self) -> int:
        """Estimates the operations that expanding a region takes."""
        return (max(frame.chart.size for frame in self.frames) * self.policy.layers.neuron_count) ** 2 + 1


def _finish_graph(
    region_set: RegionSet, found: list[Edges], first_open: int, complete: bool, budget: Budget
) -> Graph:
    """Adds the laws, and the edges among the regions from `first_open` on.

    No more regions are admitted, so their neighbours are looked up, and few rows need a linear program.
    """
    count, scaled_laws = len(region_set), ScaledLaws.empty(region_set)
    law_bounds = np.full((*scaled_laws.levels.shape, 2), np.inf)
    table = PatternTable.of(region_set.patterns, region_set.slices) if first_open < count else None

    def work(regions: Indices) -> tuple[list[Edges], Floats]:
        batch, reached = region_set.batch(regions, pruned=False), np.full(law_bounds.shape[1:], -np.inf)
        scaled_laws.record(batch)
        if complete:
            law_bounds[regions] = bound_laws(batch, reached)
        if table is None or regions[0] < first_open or budget.spent:
            return [], reached
        flips, crossings, _ = edges_of(table, batch, flips_of(table, batch), budget)
        return [flips, crossings], reached

    groups = np.split(np.arange(count), [first_open])
    parts = [group[part] for group in groups for part in region_set.parts(group)]
    results = list(in_order(work, parts, budget))
    edges = Edges.joined(region_set, [*found, *(edges for more, _ in results for edges in more)]).distinct()
    nothing = np.full(law_bounds.shape[1:], -np.inf)
    known = np.max([nothing, *(reached for _, reached in results)], axis=0) * [-1, 1]
    ranges = known if complete else sampled_ranges(region_set, known)
    return Graph(region_set, edges, scaled_laws, ranges, law_bounds, complete, jobs=budget.jobs)


def _expand(
    region_set: RegionSet, budget: Budget, regions: Indices
) -> list[tuple[Frame, Indices, Indices, Floats, Crossings]]:
    """Crosses all facets, in pieces while the budget lasts. Gives each one's region, neuron and radius."""
    if budget.spent:
        return []
    batch, pieces = region_set.batch(regions), []
    every, (_, lines, columns) = np.flatnonzero(batch.neurons >= 0), batch.rows.shape
    for part in batches(len(every), _PIECE_WORK // (lines**2 * columns) + 1):
        if budget.spent:
            break
        members, rows = np.divmod(every[part], columns)
        found = batch.chebyshev_centres(members, rows)
        beyond = cross(batch, members, rows, found, budget)
        members, rows, radii = members[beyond.sources], rows[beyond.sources], found.values[beyond.sources]
        pieces.append((batch.frame, regions[members], batch.neurons[members, rows], radii, beyond))
    return pieces


def _exact_point(frame: Frame, point: Floats) -> list[Fraction]:
    """Returns a point of the slice, at or next to this one."""
    chart, share = frame.chart, _NUDGE
    given = np.array([Fraction(u) for u in frame.to_coordinates(point).tolist()], object)
    exact, centre = chart.matrix @ given + chart.offset, np.array(chart.to_inputs(chart.centre))
    while not frame.part.contains(exact.tolist()):
        exact, share = exact + share * (centre - exact), min(2 * share, Fraction(1))
    return list(exact)

"""Follows lines through the regions of a piecewise-linear policy, and measures each facet that they cross."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from verifier.adjacency.cosines import cosine_distances
from verifier.adjacency.measures import jump_shares, kink_strengths
from verifier.adjacency.output_ranges import forward
from verifier.core.network.activations import Activation
from verifier.regions.laws import Policy
from verifier.regions.traffic.following import TraceCounts, pair_keys
from verifier.regions.tree import NO_REGION
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.parallel import in_order
from verifier.scanning.extent import output_scales
from verifier.scanning.lines import Lines, between, runs_of
from verifier.scanning.pieces import cut_segments, evaluate_points, output_gains

# Tuning: no verdict's soundness depends on these.
MOST_CROSSINGS = 3_000_000
"""The default limit. Each takes about 200 bytes until all are ranked."""
_THINNEST = 2.0**-40
"""A shorter piece, in units of the ranges, lies between neurons that switch together but for rounding."""
_LEAST_JUMP = 2.0**-32
"""A smaller step, as a share of the size of the output's values, is rounding."""
_PART_NUMBERS, _BLOCK_NUMBERS = 2**20, 2**21
"""The size of the working arrays: for the pieces of one thread, and for the rows that are located at once."""


class Crossings(NamedTuple):
    """The passages from one region into another, in the order of the lines."""

    segments: Indices
    shares: Floats
    """[crossings, 3]: the middle of the piece before, the facet, and the middle of the piece after."""
    regions: Indices
    """[crossings, 2]: before and after."""
    neurons: Indices
    outputs: Indices
    """The one that changes most strongly."""
    strengths: Floats
    cosine_distances: Floats
    levels: Floats
    """[crossings, 2]: that output's values on both sides if it jumps between constants, and otherwise NaN."""

    def subset(self, chosen: Flags | Indices) -> "Crossings":
        return Crossings._make(column[chosen] for column in self)


class Sides(NamedTuple):
    """The laws on both sides of some crossings, before the output activations."""

    points: Floats
    active: Flags
    """[crossings, 2, hidden neurons]."""
    gains: Floats
    """[crossings, 2, outputs, inputs]."""
    values: Floats
    """[crossings, 2, outputs], at the points."""
    jumps: Floats
    """[crossings, outputs], after the output activations."""


@dataclass(frozen=True, eq=False)
class LineFollower:
    """Cuts lines at a policy's facets. It knows a region by a 64-bit hash of its pattern and slice."""

    policy: Policy
    lines: Lines

    @cached_property
    def output_ranges(self) -> Floats:
        """[outputs, 2], before the output activations, from samples."""
        weights, known = sum(self.policy.layers.dense_counts), self.lines.typical_points
        return self.lines.extent.output_ranges(lambda x: forward(self.policy, x)[0], weights, known)

    @cached_property
    def output_scales(self) -> Floats:
        return output_scales(self.output_ranges)

    @cached_property
    def _multipliers(self) -> Indices:
        count = self.policy.layers.neuron_count // 8 + 1 + 8 * len(self.lines.extent.domain.discrete)
        return np.random.default_rng(0).integers(-(2**63), 2**63, count)

    def _hashes(self, active: Flags, rows: Indices) -> Indices:
        discrete = self.lines.points[rows[:, None], list(self.lines.extent.domain.discrete)] + 0.0
        patterns = np.packbits(active & self.policy.defining_neurons(active), axis=1)
        keys = np.hstack([patterns, np.ascontiguousarray(discrete).view(np.uint8)])
        return np.asarray(keys.astype(np.int64) @ self._multipliers[: keys.shape[1]])

    def parts(self, budget: Budget) -> Iterator[tuple[Indices, Crossings]]:
        """Yields the hashes of consecutive rows, with the crossings on the way to them, while time lasts."""
        lines, layers = self.lines, self.policy.layers
        size = max(_BLOCK_NUMBERS // layers.output.start, 16)
        pieces = max(_PART_NUMBERS // (layers.output.start * (len(self.policy.activations) + 2)), 64)
        for first in range(0, len(lines.points), size):
            if budget.spent:
                return
            rows = np.arange(max(first - 1, 0), min(first + size, len(lines.points)))
            active = evaluate_points(self.policy, lines.points_at(rows))[1]
            hashes = self._hashes(active, rows)
            # A region is convex, so a segment that starts and ends in it stays in it.
            moved = (hashes[1:] != hashes[:-1]) | ~lines.inside[rows[1:]] | ~lines.inside[rows[:-1]]
            segments = lines.segments_ending(first, first + size)
            segments = segments[moved[lines.rows[segments] - rows[0] - 1]]
            ends = lines.rows[segments] - rows[0]
            costs = np.zeros(len(rows), np.int64)
            costs[ends] = 1 + np.count_nonzero(active[ends] != active[ends - 1], axis=1)
            skipped = first - rows[0]
            runs = np.add(runs_of(costs[skipped:], pieces), skipped)
            chosen = [segments[slice(*np.searchsorted(ends, run))] for run in runs]
            found = in_order(partial(self._crossings_in_time, budget), chosen, budget)
            for run, crossings in zip(runs, found, strict=True):
                if crossings is None:
                    return
                yield hashes[slice(*run)], crossings

    def _crossings_in_time(self, budget: Budget, segments: Indices) -> Crossings | None:
        return None if budget.spent else self.crossings(segments)

    def crossings(self, segments: Indices) -> Crossings:
        """Finds and measures the crossings of these segments. Their `regions` are still hashes."""
        policy, lines = self.policy, self.lines
        pieces = cut_segments(policy, lines.ends(segments))
        lengths = np.diff(pieces.intervals)[:, 0] * lines.lengths(segments)[pieces.segments]
        is_end = (pieces.intervals[:, 0] == 0) | (pieces.intervals[:, 1] == 1)
        pieces = pieces.subset(is_end | (lengths > _THINNEST))
        hashes = self._hashes(pieces.active, lines.rows[segments[pieces.segments]])
        before = np.flatnonzero((np.diff(pieces.segments) == 0) & (hashes[1:] != hashes[:-1]))
        pairs, every = before[:, None] + np.arange(2), np.arange(len(before))

        flips, facets = pieces.active[before] != pieces.active[before + 1], pieces.intervals[before, 1]
        values = between(pieces.outputs[0, pairs], pieces.outputs[1, pairs], facets[:, None])
        gradients = np.ascontiguousarray(lines.extent.gradients(output_gains(policy, pieces.active)))
        distances = cosine_distances(gradients, self.output_scales, pairs)
        jumps = self._jumps(flips, values)
        strengths = kink_strengths(policy, distances, values[:, 0])
        strengths = np.maximum(strengths, 2 * jump_shares(policy, jumps, self.output_ranges))
        outputs = strengths.argmax(axis=1)
        is_level = (jumps[every, outputs] != 0) & ~gradients[pairs, outputs[:, None]].any(axis=(1, 2))
        middles = pieces.intervals[pairs].mean(axis=2)
        return Crossings(
            segments=segments[pieces.segments[before]],
            shares=np.column_stack([middles[:, 0], facets, middles[:, 1]]),
            regions=hashes[pairs],
            neurons=flips.argmax(axis=1) if len(before) else before,
            outputs=outputs,
            strengths=strengths[every, outputs],
            cosine_distances=distances.max(axis=1),
            levels=np.where(is_level[:, None], values[every, :, outputs], np.nan),
        )

    def _jumps(self, flips: Flags, values: Floats) -> Floats:
        """Returns [crossings, outputs]. Only a step neuron that flips can make an output jump."""
        may_jump = flips[:, self.policy.neuron_activations == Activation.STEP].any(axis=1, keepdims=True)
        before, after = values[:, 0], values[:, 1]
        is_real = np.abs(after - before) > _LEAST_JUMP * np.abs(self.output_ranges).max(axis=1)
        activated = self.policy.apply_activations
        return np.where(is_real & may_jump, activated(after) - activated(before), 0.0)

    def sides(self, crossings: Crossings) -> Sides:
        """Computes the laws again, from the middles of the pieces, since they are too large to keep."""
        count, inputs, outputs = len(crossings.segments), self.policy.layers.inputs, len(self.output_scales)
        places = self.lines.along(crossings.segments, crossings.shares.T)
        points, middles = places[1], places[::2].swapaxes(0, 1)
        values, active = evaluate_points(self.policy, middles.reshape(2 * count, inputs))
        gains = output_gains(self.policy, active).reshape(count, 2, outputs, inputs)
        rises = np.einsum("csoi,csi->cso", gains, points[:, None] - middles)
        values = values.reshape(count, 2, outputs) + rises
        active = active.reshape(count, 2, active.shape[1])
        return Sides(points, active, gains, values, self._jumps(active[:, 0] != active[:, 1], values))


@dataclass(frozen=True, eq=False)
class Walk:
    """The regions and facets along some lines. Regions are numbered in the order in which they are met."""

    follower: LineFollower
    crossings: Crossings
    row_regions: Indices
    """For the rows that were reached. `NO_REGION` outside the domain."""
    regions: int
    stopped_by: str | None

    @cached_property
    def _edges(self) -> tuple[Indices, Indices, Indices]:
        keys = pair_keys(self.crossings.regions)
        return np.unique(keys, return_index=True, return_counts=True)

    @property
    def first_crossings(self) -> Indices:
        """[edges]: the first crossing of each of `traffic.pairs`."""
        return self._edges[1]

    @cached_property
    def traffic(self) -> TraceCounts:
        lines, crossings, (_, firsts, counts) = self.follower.lines, self.crossings, self._edges
        regions = np.full(len(lines.points), NO_REGION)
        regions[: len(self.row_regions)] = self.row_regions
        passed = crossings.regions[:-1, 1][np.diff(crossings.segments) == 0]
        return TraceCounts(
            regions=regions,
            outside=~lines.inside,
            visits=np.bincount(regions[regions >= 0], minlength=self.regions),
            passes=np.bincount(passed, minlength=self.regions),
            pairs=np.sort(crossings.regions[firsts], axis=1),
            crossings=counts,
            first_rows=lines.rows[crossings.segments[firsts]],
            switches=lines.steps.switches,
            wraps=lines.steps.wraps,
            complete=self.stopped_by is None,
        )

    def region_points(self, count: int) -> Floats:
        """Returns a point in each of the first so many regions."""
        lines, crossings = self.follower.lines, self.crossings
        points = np.empty((min(count, self.regions), lines.points.shape[1]))
        for side in (0, 1):
            regions, firsts = np.unique(crossings.regions[:, side].clip(None, count), return_index=True)
            firsts = firsts[regions < count]
            middles = lines.along(crossings.segments[firsts], crossings.shares[firsts, 2 * side])
            points[regions[regions < count]] = middles
        regions, rows = np.unique(self.row_regions, return_index=True)
        chosen = (regions >= 0) & (regions < count)
        points[regions[chosen]] = lines.points_at(rows[chosen])
        return points


def walk(policy: Policy, lines: Lines, budget: Budget, task: str, max_regions: int | None = None) -> Walk:
    """Follows the lines from the first row on, until the budget or the limit stops it."""
    follower, nothing = LineFollower(policy, lines), np.zeros(0, np.int64)
    row_hashes, parts, met = [nothing], [follower.crossings(nothing)], set[int]()
    reached, count, reason = 0, 0, None
    for hashes, crossings in follower.parts(budget):
        row_hashes.append(hashes)
        parts.append(crossings)
        inside = lines.inside[reached : reached + len(hashes)]
        reached, count = reached + len(hashes), count + len(crossings.segments)
        budget.progress(task, reached / len(lines.points))
        if max_regions is not None:
            met.update(hashes[inside].tolist(), crossings.regions.ravel().tolist())
            if len(met) > max_regions:
                break
        elif count > MOST_CROSSINGS and reached < len(lines.points):
            reason = f"the limit of {MOST_CROSSINGS:,} crossings was reached"
            break
    crossings = Crossings._make(map(np.concatenate, zip(*parts, strict=True)))
    parts.clear()
    row_regions, pairs, first_rows = _numbered(lines, np.concatenate(row_hashes), crossings)
    crossings = crossings._replace(regions=pairs)
    if max_regions is not None and len(first_rows) > max_regions:
        reached, reason = int(first_rows[max_regions]), f"the limit of {max_regions:,} regions was reached"
        crossings = crossings.subset(lines.rows[crossings.segments] < reached)
    elif reached < len(lines.points):
        reason = reason or budget.reason_as_clause
    return Walk(follower, crossings, row_regions[:reached], int(np.sum(first_rows < reached)), reason)


def _numbered(lines: Lines, row_hashes: Indices, crossings: Crossings) -> tuple[Indices, Indices, Indices]:
    """Numbers the regions of the rows and of the crossings. Also returns the row by which each is met."""
    rows, ends = np.flatnonzero(lines.inside[: len(row_hashes)]), lines.rows[crossings.segments]
    times = np.concatenate([np.repeat(ends, 2), rows])
    order = np.argsort(times, kind="stable")
    hashes = np.concatenate([crossings.regions.ravel(), row_hashes[rows]])[order]
    _, firsts, which = np.unique(hashes, return_index=True, return_inverse=True)
    numbers, ranks = np.empty(len(order), np.int64), np.empty(len(firsts), np.int64)
    ranks[np.argsort(firsts)] = np.arange(len(firsts))
    numbers[order] = ranks[which]
    row_regions = np.full(len(row_hashes), NO_REGION)
    row_regions[rows] = numbers[2 * len(ends) :]
    return row_regions, numbers[: 2 * len(ends)].reshape(-1, 2), times[order[np.sort(firsts)]]

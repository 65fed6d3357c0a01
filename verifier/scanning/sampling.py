"""Samples a smooth policy along lines, and notes where it is steepest, bends most and jumps.

Each segment is divided into equal intervals, and the policy and its gains are evaluated at their ends.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from verifier.adjacency.measures import STRIDE
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order
from verifier.runtime.storage import batches
from verifier.scanning.lines import Lines, between, runs_of
from verifier.scanning.sampled_policy import SampledPolicy

# Tuning: no verdict's soundness depends on these.
WINDOW = 2 * STRIDE
"""The length of an interval, in units of the ranges. A bend is the change of the gains over this length."""
_WORK, _MOST_INTERVALS = 2**33, 2**18
"""Intervals are made longer to stay within so many products and this count. A step has at least one."""
_MOST_STRETCH = 16
"""The change over a short step is extrapolated to a window by at most this factor, as it may be a kink."""
_LEAST_RESIDUAL = 2.0**-10
"""An interval is searched for a jump if the gains leave this share of an output's range unexplained."""
_HALVINGS, _JUMPS_PER_INTERVAL = 30, 4
_MOST_PEAKS = 4096
_SEGMENTS_AT_ONCE = 2**14


class Intervals(NamedTuple):
    """Parts of segments, each with the output that changes most in it."""

    segments: Indices
    shares: Floats
    """[intervals, 2]: its ends, as `Lines.along` takes them."""
    outputs: Indices
    values: Floats
    """[intervals, 2]: that output at the ends."""
    sizes: Floats
    """Of a bend, the change of the range-scaled gains per window. Of a jump, its share of the range."""

    @classmethod
    def joined(cls, parts: list["Intervals"]) -> "Intervals":
        none, no_pairs = np.zeros(0, np.int64), np.zeros((0, 2))
        empty = cls(none, no_pairs, none, no_pairs, np.zeros(0))
        return cls._make(map(np.concatenate, zip(empty, *parts, strict=True)))

    @classmethod
    def of(cls, segments: Indices, shares: Floats, values: Floats, sizes: Floats) -> "Intervals":
        """Picks each one's output from `values` [2, intervals, outputs] and `sizes` [intervals, outputs]."""
        outputs = sizes.argmax(axis=1)
        return cls(segments, shares, outputs, values[:, np.arange(len(sizes)), outputs].T, sizes.max(axis=1))

    def subset(self, chosen: Flags | Indices) -> "Intervals":
        return Intervals._make(column[chosen] for column in self)

    def largest(self, count: int) -> "Intervals":
        return self.subset(np.argsort(-self.sizes, kind="stable")[:count])


class Steepest(NamedTuple):
    """For each output and input, the point with the largest gain in size."""

    gradients: Floats
    """[outputs, inputs], scaled by the ranges."""
    points: Floats
    """[outputs, inputs, inputs]."""
    rows: Indices

    @classmethod
    def among(cls, gradients: Floats, points: Floats, rows: Indices) -> "Steepest":
        best = np.abs(gradients).argmax(axis=0)
        return cls(np.take_along_axis(gradients, best[None], axis=0)[0], points[best], rows[best])

    def improve(self, other: "Steepest") -> None:
        better = np.abs(other.gradients) > np.abs(self.gradients)
        for own, new in zip(self, other, strict=True):
            own[better] = new[better]


@dataclass(frozen=True, eq=False)
class Samples:
    """What sampling along the lines has found."""

    policy: SampledPolicy
    lines: Lines
    steepest: Steepest | None
    """None if no point was reached."""
    peaks: Intervals
    """The largest of the intervals over which the gains change faster than over the two beside them."""
    jumps: Intervals
    """In the order of the lines. Each is so short that nothing but the jump happens in it."""
    stopped_by: str | None
    """Why the last rows were not examined, if so."""


def sample_lines(policy: SampledPolicy, lines: Lines, budget: Budget, task: str) -> Samples:
    """Samples the lines from the first row on, while the budget lasts."""
    every = np.arange(len(lines.rows))
    parts = (lines.lengths(every[part]) for part in batches(len(every), _SEGMENTS_AT_ONCE))
    lengths = np.concatenate([np.zeros(0), *parts])
    affordable = min(_WORK // (policy.weights * (1 + len(policy.output_scales))), _MOST_INTERVALS) + 1
    counts = np.ceil(lengths / max(WINDOW, lengths.sum() / affordable)).astype(np.int64)
    costs = np.ones(len(lines.points), np.int64)
    costs[lines.rows] += counts
    runs = runs_of(costs, policy.batch_size)

    steepest, peaks, jumps, reached = None, list[Intervals](), list[Intervals](), 0
    for run, found in zip(
        runs, in_order(partial(_run, policy, lines, counts, budget), runs, budget), strict=True
    ):
        if found is None:
            break
        if steepest and found[0]:
            steepest.improve(found[0])
        steepest, reached = steepest or found[0], run[1]
        peaks.append(found[1])
        jumps.append(found[2])
        budget.progress(task, reached / len(lines.points))
    most_peaks = min(_MOST_PEAKS, affordable // 16 + 16)
    stopped_by = None if reached == len(lines.points) else budget.reason_as_clause
    highest = Intervals.joined(peaks).largest(most_peaks)
    return Samples(policy, lines, steepest, highest, Intervals.joined(jumps), stopped_by)


def _run(
    policy: SampledPolicy, lines: Lines, counts: Indices, budget: Budget, run: tuple[int, int]
) -> tuple[Steepest | None, Intervals, Intervals] | None:
    """Samples some consecutive rows, and the segments that lead to them."""
    if budget.spent:
        return None
    chosen = lines.segments_ending(*run)
    chosen = chosen[counts[chosen] > 0]
    segments = np.repeat(chosen, counts[chosen] + 1)
    shares = (np.arange(len(segments)) - np.searchsorted(segments, segments)) / counts[segments]
    lone = np.setdiff1d(run[0] + np.flatnonzero(lines.inside[slice(*run)]), lines.rows[chosen])
    points = np.vstack([lines.along(segments, shares), lines.points_at(lone)])
    if not len(points):
        return None, Intervals.joined([]), Intervals.joined([])
    # A step starts where the one before it ended, so that point is evaluated once.
    is_new = np.append(True, (points[1:] != points[:-1]).any(axis=1))
    values, gains = (each[np.cumsum(is_new) - 1] for each in policy.linearised(points[is_new]))
    gradients = policy.gradients(gains)
    rows = np.concatenate(
        [lines.rows[segments] - ((shares == 0) & (lines.intervals[segments, 0] == 0)), lone]
    )

    starts = np.flatnonzero(np.diff(segments) == 0)
    moves, ends = points[starts + 1] - points[starts], shares[starts[:, None] + np.arange(2)]
    changes = np.linalg.norm(gradients[starts + 1] - gradients[starts], axis=2)
    lengths = np.linalg.norm(lines.extent.in_ranges(moves), axis=1)
    rates = changes * (WINDOW / np.maximum(lengths, WINDOW / _MOST_STRETCH))[:, None]
    pairs = np.stack([values[starts], values[starts + 1]])
    bends = Intervals.of(segments[starts], ends, pairs, rates)
    peaks = bends.subset((bends.sizes > 0) & (bends.sizes >= _beside(bends.sizes, points, starts)))

    jumps = Intervals.joined([])
    if policy.may_jump:
        explained = np.einsum("koi,ki->ko", gains[starts] + gains[starts + 1], moves) / 2
        jumps = _jumps(policy, lines, segments[starts], ends, pairs, explained / np.diff(ends))
    return Steepest.among(gradients, points, rows), peaks, jumps


def _beside(sizes: Floats, points: Floats, starts: Indices) -> Floats:
    """Returns the larger size of the intervals that adjoin each one."""
    adjoins = (points[starts[:-1] + 1] == points[starts[1:]]).all(axis=1)
    beside = np.zeros(len(sizes))
    beside[1:] = sizes[:-1] * adjoins
    beside[:-1] = np.maximum(beside[:-1], sizes[1:] * adjoins)
    return beside


def _jumps(
    policy: SampledPolicy, lines: Lines, segments: Indices, shares: Floats, values: Floats, slopes: Floats
) -> Intervals:
    """Finds jumps by bisection, towards the half in which `slopes` explain less of the change of `values`.

    `values` is [2, intervals, outputs]. What is left on either side of a jump is searched again.
    """

    def residuals(shares: Floats, values: Floats, slopes: Floats) -> Floats:
        return np.asarray(np.abs(values[1] - values[0] - slopes * np.diff(shares)) * policy.output_scales)

    found = list[Intervals]()
    for _ in range(_JUMPS_PER_INTERVAL):
        left = residuals(shares, values, slopes).max(axis=1) > _LEAST_RESIDUAL
        segments, shares, values, slopes = segments[left], shares[left], values[:, left], slopes[left]
        if not len(segments):
            break
        bracket, sides, every = shares.copy(), values.copy(), np.arange(len(segments))
        starts, ends = lines.ends(segments)
        for _ in range(_HALVINGS):
            middles = bracket.mean(axis=1)
            at_middles, half = policy.values(between(starts, ends, middles)), bracket / 2
            first = residuals(half, np.stack([sides[0], at_middles]), slopes).max(axis=1)
            second = residuals(half, np.stack([at_middles, sides[1]]), slopes).max(axis=1)
            moved = (first >= second).astype(np.int64)
            bracket[every, moved], sides[moved, every] = middles, at_middles
        sizes = np.abs(sides[1] - sides[0]) * policy.output_scales
        is_jump = sizes.max(axis=1) > _LEAST_RESIDUAL / 2
        found.append(Intervals.of(segments, bracket, sides, sizes).subset(is_jump))
        again = np.tile(is_jump, 2)
        segments, slopes = np.tile(segments, 2)[again], np.tile(slopes, (2, 1))[again]
        shares = np.column_stack(
            [np.append(shares[:, 0], bracket[:, 1]), np.append(bracket[:, 0], shares[:, 1])]
        )[again]
        values = np.stack([np.vstack([values[0], sides[1]]), np.vstack([sides[0], values[1]])])[:, again]
    jumps = Intervals.joined(found)
    return jumps.subset(np.lexsort([jumps.shares[:, 0], jumps.segments]))

"""Ranks what sampling a smooth policy has found: its jumps, its sharpest bends and its steepest gains."""

import numpy as np

from verifier.adjacency.cosines import cosine_distances
from verifier.adjacency.measures import STRIDE, coefficient_cosines
from verifier.adjacency.ranking import BUNDLE_SHARE, BUNDLE_WIDTH, DIGITS, ChangeKind, rounded_score
from verifier.adjacency.transitions import Transition, named_pairs
from verifier.runtime.arrays import Floats, Indices
from verifier.scanning.findings import LineChange, SteepestGain, named
from verifier.scanning.lines import between
from verifier.scanning.sampling import Intervals, Samples

# Tuning: no verdict's soundness depends on these.
_RIDGE_WIDTH = 0.1
"""A bend joins a sharper one that is parallel to it and within this share of the ranges across."""
_LEAST_BEND = 1e-9
"""A smaller change of the range-scaled gains is rounding."""
_TRIAL_MOVES = 2.0 ** np.linspace(-26, -10, 65)
"""The moves, as shares of what the lines cover, that are tried to find the input that crosses a jump."""
_BESIDE_JUMP = 2.0**-22
"""They start this far before it, in units of the ranges."""


def rank_samples(samples: Samples, top: int) -> list[LineChange]:
    """Returns the jumps and then the bends, each with the highest score first."""
    jumps = _jumps(samples, top)
    return jumps + _bends(samples, top - len(jumps))


def steepest_gains(samples: Samples, top: int) -> list[SteepestGain]:
    """Returns the largest gain of each output on each input, for the pairs with the highest scores."""
    policy, spec, found = samples.policy, samples.policy.spec, []
    if samples.steepest is None:
        return []
    gradients, points, rows = samples.steepest
    for place in np.argsort(-np.abs(gradients), axis=None, kind="stable")[:top].tolist():
        output, i = divmod(place, len(spec.inputs))
        if gradient := float(gradients[output, i]):
            gain = gradient / float(policy.output_scales[output] * policy.extent.widths[i])
            point, line = named(spec, points[output, i]), samples.lines.line_of(rows[output, i])
            found.append(
                SteepestGain(spec.output_names[output], spec.input_names[i], gain, abs(gradient), point, line)
            )
    return found


def _bends(samples: Samples, top: int) -> list[LineChange]:
    """Measures each peak over one window along its line, and keeps the sharpest of each ridge."""
    policy, lines, peaks = samples.policy, samples.lines, samples.peaks
    if top < 1 or not len(peaks.segments):
        return []
    (starts, ends), every = lines.ends(peaks.segments), np.arange(len(peaks.segments))
    centres = between(starts, ends, _sharpest_shares(samples, peaks))
    moves = (ends - starts) * (STRIDE / lines.lengths(peaks.segments))[:, None]
    windows = np.array([centres - moves, centres + moves]).clip(*lines.extent.domain.outer_box)
    before, after = (policy.gradients(policy.linearised(points)[1]) for points in windows)
    changes = (after - before)[every, peaks.outputs]
    scores = np.linalg.norm(changes, axis=1)
    normals = changes / np.maximum(scores, _LEAST_BEND)[:, None]
    is_convex = np.einsum("ki,ki->k", changes, lines.extent.in_ranges(moves)) > 0

    found, scores = list[LineChange](), np.array([*map(rounded_score, scores)])
    while len(found) < top and scores[best := int(scores.argmax())] > _LEAST_BEND:
        pair, output = windows[:, best], int(peaks.outputs[best])
        main = lines.main_input(changes[best])
        pair = pair if pair[1, main] >= pair[0, main] else pair[::-1]
        found.append(
            LineChange(
                **vars(_transition(samples, ChangeKind.BEND, pair, centres[best], output, main)),
                score=float(scores[best]),
                facets=0,
                size=None,
                extent=named_pairs(policy.spec, pair),
                line=lines.line_of(lines.rows[peaks.segments[best]]),
                crossings=None,
                first_line=None,
                neurons=(),
            )
        )
        offsets = lines.extent.in_ranges(centres - centres[best])
        is_parallel = np.abs(normals @ normals[best]) >= BUNDLE_SHARE
        is_along = is_parallel & (np.abs(offsets @ normals[best]) <= _RIDGE_WIDTH)
        is_close = np.abs(offsets).max(axis=1) <= BUNDLE_WIDTH
        scores[(is_along | is_close) & (peaks.outputs == output) & (is_convex == is_convex[best])] = 0.0
    return found


def _sharpest_shares(samples: Samples, peaks: Intervals) -> Floats:
    """Halves each interval that is longer than a window, towards the larger change. Returns the middles."""
    policy, lines, shares = samples.policy, samples.lines, peaks.shares.copy()
    lengths = lines.lengths(peaks.segments)

    def gradients_at(chosen: Indices, places: Floats) -> Floats:
        gains = policy.linearised(lines.along(peaks.segments[chosen], places))[1]
        return policy.gradients(gains)[np.arange(len(chosen)), peaks.outputs[chosen]]

    every = np.arange(len(shares))
    sides = np.array([gradients_at(every, ends) for ends in shares.T])
    while len(wide := np.flatnonzero(np.diff(shares)[:, 0] * lengths > STRIDE / 2)):
        middles = shares[wide].mean(axis=1)
        at_middles = gradients_at(wide, middles)
        moved = np.linalg.norm(sides[:, wide] - at_middles, axis=2).argmin(axis=0)
        shares[wide, moved], sides[moved, wide] = middles, at_middles
    return np.asarray(shares.mean(axis=1))


def _jumps(samples: Samples, top: int) -> list[LineChange]:
    """Groups the jumps by output, and those of a discrete one by its two values."""
    policy, lines, jumps = samples.policy, samples.lines, samples.jumps
    if not len(jumps.segments):
        return []
    is_discrete = np.array([bool(output.values) for output in policy.spec.outputs])[jumps.outputs, None]
    keys = np.column_stack([jumps.outputs, np.sort(jumps.values) * is_discrete + 0.0])
    labels = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    scores = np.bincount(labels, 2 * np.minimum(jumps.sizes, 1.0)) / np.bincount(labels)
    found = []
    for label in np.lexsort([-np.bincount(labels), -scores.round(DIGITS)])[:top].tolist():
        members = jumps.subset(labels == label)
        best, points = members.largest(1), lines.along(members.segments, members.shares[:, 0])
        pair, output = lines.along(best.segments, best.shares.T)[:, 0], int(best.outputs[0])
        main, rising = _crossing_input(samples, best)
        pair = pair if rising else pair[::-1]
        found.append(
            LineChange(
                **vars(_transition(samples, ChangeKind.JUMP, pair, pair.mean(axis=0), output, main)),
                score=float(scores[label]),
                facets=0,
                size=None,
                extent=named_pairs(policy.spec, np.array([points.min(axis=0), points.max(axis=0)])),
                line=lines.line_of(lines.rows[best.segments[0]]),
                crossings=len(points),
                first_line=lines.line_of(lines.rows[members.segments[0]]),
                neurons=(),
            )
        )
    return found


def _crossing_input(samples: Samples, jump: Intervals) -> tuple[int, bool]:
    """Finds the input whose smallest move crosses a jump from just before it, and whether that move rises."""
    policy, lines, (output,), ((before, after),) = samples.policy, samples.lines, jump.outputs, jump.values
    start = lines.along(jump.segments, jump.shares[:, 0] - _BESIDE_JUMP / lines.lengths(jump.segments))
    moves = lines.extent.moves * lines.spreads[:, None]
    moves, low, high = np.vstack([moves, -moves]), 0, len(_TRIAL_MOVES) - 1

    def crosses(trial: int) -> Indices:
        values = policy.values(start + _TRIAL_MOVES[trial] * moves)[:, output]
        return np.flatnonzero(np.abs(values - after) < np.abs(values - before))

    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if len(crosses(middle)) else (middle, high)
    falls, main = divmod(int(np.append(crosses(high), 0)[0]), len(lines.spreads))
    return main, not falls


def _transition(
    samples: Samples, kind: ChangeKind, pair: Floats, point: Floats, output: int, main: int
) -> Transition:
    """Describes what an output does between two points, [2, inputs], as the main input rises."""
    policy, spec = samples.policy, samples.policy.spec
    values, gains = policy.linearised(pair)
    laws = np.concatenate([gains, (values - np.einsum("soi,si->so", gains, pair))[..., None]], axis=2)
    gradients = np.ascontiguousarray(policy.extent.gradients(gains))
    before, after = values[:, output].tolist()
    return Transition(
        regions=None,
        kind=kind,
        output=spec.output_names[output],
        cosine_distance=float(cosine_distances(gradients, policy.output_scales, np.array([[0, 1]])).max()),
        coefficient_cosine_distance=float(coefficient_cosines(laws[None])[0]),
        point=named(spec, point),
        values=(before, after),
        jump=after - before if kind is ChangeKind.JUMP else 0.0,
        gains=named_pairs(spec, gains[:, output]),
        squashed_gains=named_pairs(spec, gains[:, output]),
        main_input=spec.input_names[main],
        rising=True,
    )

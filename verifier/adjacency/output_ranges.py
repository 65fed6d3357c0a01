"""Finds each output's range before its activation, which scales the measures that are free of units."""

import numpy as np
from flint import fmpq

from verifier.core.network.activations import Activation
from verifier.core.network.rationals import float_above, float_below, from_fmpq
from verifier.lp.affine_hull import Chart
from verifier.lp.exact_simplex import maximize, negated
from verifier.lp.sampling import sample
from verifier.polytopes.halfspaces import ERROR, OFFSET
from verifier.polytopes.region_set import PolytopeBatch, RegionSet
from verifier.regions.laws import Policy, activate, apply_weights
from verifier.regions.patterns import Patterns
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.storage import batches

# Tuning: no verdict's soundness depends on these.
_SAMPLES = 2**14
_FEWEST_POINTS = 128
"""In one batch, so that reading the weights pays."""
_FEWEST_SAMPLES, _SAMPLE_WORK, _WALK_WORK = 64, 2**29, 2**20
"""Fewer are drawn past so many products with weights, or with the entries of a domain's half-spaces."""
_MIXED = 3
_CLOSE_ENOUGH = 2.0**-32
"""A region that can widen the range by no larger share counts with its bound, and is not solved exactly."""


def forward(policy: Policy, points: Floats) -> tuple[Floats, Flags]:
    """Returns the outputs before their activations, [points, outputs], and which hidden neurons are on."""
    size = max(policy.batch_size(2), _FEWEST_POINTS)
    if len(points) > size:
        parts = [forward(policy, points[part]) for part in batches(len(points), size)]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    layers = policy.layers
    values = np.empty((layers.output.start + layers.output.size, len(points)))
    values[: layers.inputs] = points.T
    active = np.ones(values.shape, bool)
    for layer in policy.network.all_layers:
        written = slice(layer.start, layer.start + layer.size)
        preactivations = apply_weights(layer, values)
        active[written] = (preactivations > 0) | (layer.activations == Activation.IDENTITY)[:, None]
        values[written] = activate(layer, preactivations, active[written], 1.0)
    outputs = values[layers.output.start :][: len(policy.activations)].T.copy()
    return outputs, active[layers.inputs : layers.output.start].T


def patterns_at(policy: Policy, points: Floats) -> Patterns:
    """Computes activation patterns in floats, so on a boundary one may be a pattern that no region has."""
    found = [np.zeros((0, policy.network.pattern_bytes), np.uint8)]
    for part in batches(len(points), max(policy.batch_size(1), 8 * _FEWEST_POINTS)):
        active = forward(policy, points[part])[1]
        found.append(policy.network.pack(active & policy.defining_neurons(active)))
    return np.concatenate(found)


def first_distinct(keys: Patterns) -> Indices:
    """Returns, in order, the first position of each distinct row of bytes."""
    return np.sort(np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_index=True)[1])


def bound_laws(batch: PolytopeBatch, reached: Floats) -> Floats:
    """Bounds minus each law and the law from above, [members, outputs, 2]. `reached` is the incumbent."""
    laws, every = batch.halfspaces.laws, np.arange(len(batch))
    law_bounds = np.empty((len(batch), *reached.shape))
    for output, end in np.ndindex(reached.shape):
        incumbent = reached[output, end : end + 1]
        found = batch.maximise(every, laws[:, output, OFFSET:] * (2 * end - 1), incumbent)
        # Soundness: the program saw the law in floats. Twice its error also covers rounding this sum.
        law_bounds[:, output, end] = found.bounds + 2 * laws[:, output, ERROR]
    return law_bounds


def affordable_sample(chart: Chart, count: int, seed: int = 0) -> Floats:
    """Draws points in the chart's coordinates. Past what hit-and-run gives quickly, they are mixtures."""
    rows = len(chart.halfspaces)
    affordable = count if rows == 2 * chart.size else max(_WALK_WORK // (rows * chart.size), _FEWEST_SAMPLES)
    points, random = sample(chart, min(count, affordable), seed), np.random.default_rng(seed)
    corners = points[random.integers(len(points), size=(count - len(points), _MIXED))]
    return np.vstack(
        [points, np.einsum("pc,pcd->pd", random.dirichlet([1.0] * _MIXED, len(corners)), corners)]
    )


def range_samples(chart: Chart, slices: int, weights: int) -> Floats:
    """Draws the inputs at which one of so many slices is evaluated, for a network with so many weights."""
    count = min(_SAMPLES, _SAMPLE_WORK // (weights + len(chart.inputs) ** 2)) // slices
    points = affordable_sample(chart, max(count, _FEWEST_SAMPLES))
    if len(chart.halfspaces) == 2 * chart.size:
        # Extremes are mostly on the boundary, where a uniform sample never is.
        low, high = points.min(axis=0), points.max(axis=0)
        points[::2] = np.clip(3 * points[::2] - (low + high), low, high)
    return chart.to_float_inputs(points)


def sampled_ranges(region_set: RegionSet, known: Floats) -> Floats:
    """Estimates [outputs, 2] as the lowest and highest values among seeded samples and those known."""
    policy, ranges = region_set.policy, known.copy()
    for frame in region_set.frames:
        points = range_samples(frame.chart, len(region_set.frames), sum(policy.layers.dense_counts))
        values = forward(policy, points)[0]
        ranges[:, 0] = np.minimum(ranges[:, 0], values.min(0))
        ranges[:, 1] = np.maximum(ranges[:, 1], values.max(0))
    return np.where(np.isfinite(ranges), ranges, 0.0)


def enclosed_widths(region_set: RegionSet, law_bounds: Floats, ranges: Floats, budget: Budget) -> Floats:
    """Encloses the length of each output's range, [outputs, 2], from the bounds in a complete `Graph`."""
    widths = np.empty((law_bounds.shape[1], 2))
    for output, (low, high) in enumerate(ranges):
        slack = _CLOSE_ENOUGH * (high - low)
        ends = [_enclosed_end(region_set, law_bounds, output, end, slack, budget) for end in (0, 1)]
        widths[output, 0] = max(float_below(from_fmpq(ends[0][0] + ends[1][0])), 0.0)
        widths[output, 1] = float_above(from_fmpq(ends[0][1] + ends[1][1]))
    return widths


def _enclosed_end(
    region_set: RegionSet, law_bounds: Floats, output: int, end: int, slack: float, budget: Budget
) -> tuple[fmpq, fmpq]:
    """Encloses one end of a range by solving exactly the regions whose bounds are high enough to matter."""
    best = None
    for region in np.argsort(-law_bounds[:, output, end]):
        bound = fmpq(*min(float(law_bounds[region, output, end]), np.finfo(float).max / 4).as_integer_ratio())
        if best is not None and (bound - best <= fmpq(*slack.as_integer_ratio()) or budget.spent):
            return best, max(best, bound)
        batch, variable = region_set.batch(np.array([region])), region_set.policy.layers.output.start + output
        (law,) = batch.frame.exact.preactivations(batch.pattern(0), [variable])
        if (optimum := maximize(law if end else negated(law), batch.exact_rows(0))) is not None:
            best = optimum.value if best is None else max(best, optimum.value)
    if best is None:
        raise ValueError("there is no region")
    return best, best

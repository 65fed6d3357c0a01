"""Draws seeded points evenly from a chart's domain, for estimates."""

from dataclasses import replace

import numpy as np

from verifier.core.network.rationals import to_number
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import Chart, quick_chart
from verifier.runtime.arrays import Flags, Floats

# Tuning: no verdict's soundness depends on these.
_ROUNDING = 1e-12
_NEWTON_STEPS, _CENTRED = 100, 0.1
_SWEEPS, _REJECTION_FACTOR = 12, 20
_LEAST_SLACK = 1e-100
"""In floating point, the centre of a very thin domain may lie on a facet."""


def sample(chart: Chart, count: int, seed: int = 0) -> Floats:
    """Draws points [count, d]: uniform in a box, and otherwise nearly so by hit-and-run (Smith 1984)."""
    random, halfspaces, d = np.random.default_rng(seed), chart.float_halfspaces, chart.size
    if len(halfspaces) == 2 * d:
        low, high = (-half[:, 0] / half[:, 1:].diagonal() for half in (halfspaces[:d], halfspaces[d:]))
        return np.ascontiguousarray(low + random.random((d, count)).T * (high - low))
    points = np.tile([float(u) for u in chart.centre], (count, 1))
    for _ in range(_SWEEPS if count else 0):
        _sweep(points, _dikin_axes(halfspaces, points.mean(axis=0)), halfspaces, random)
    return points


def sample_box(domain: Domain, count: int, seed: int = 0) -> Floats:
    """Draws points [count, inputs] uniformly from a domain's ranges and values, whatever its half-spaces."""
    random = np.random.default_rng(seed)
    low, high = np.array([domain.lower, domain.upper], float)
    points: Floats = random.uniform(low, high, (count, domain.size))
    for j, values in domain.discrete.items():
        points[:, j] = random.choice(np.array(values, float), count)
    return points


def meets_halfspaces(domain: Domain, points: Floats) -> Flags:
    """Tests points in floating point. Equalities are met to within its rounding."""
    rows = domain.float_halfspaces
    tolerance = _ROUNDING * (np.abs(rows) @ np.append(domain.max_abs, 1))
    return np.asarray((points @ rows[:, :-1].T + rows[:, -1] >= -tolerance).all(axis=1))


def sample_domain(domain: Domain, count: int, seed: int = 0) -> Floats:
    """Draws up to `count` points evenly from the ranges and half-spaces. It ignores `near`.

    Hit-and-run serves only where the half-spaces read no discrete input: their slices would differ in volume.
    """
    points = sample_box(domain, count * (_REJECTION_FACTOR if domain.halfspaces else 1), seed)
    inside, discrete = points[meets_halfspaces(domain, points)], [*domain.discrete]
    reads_discrete = any(cut.weights[j] for cut in domain.halfspaces for j in discrete)
    if len(inside) >= count or reads_discrete or (chart := quick_chart(domain)) is None:
        return np.asarray(inside[:count])
    chart = replace(chart, centre=[*map(to_number, _analytic_centre(chart).tolist())])
    drawn: Floats = np.clip(chart.to_float_inputs(sample(chart, count, seed)), *domain.outer_box)
    drawn[:, discrete] = points[:count, discrete]
    return drawn


def _analytic_centre(chart: Chart) -> Floats:
    """Maximises the product of the slacks by damped Newton steps. From a corner, hit-and-run mixes slowly."""
    halfspaces, point = chart.float_halfspaces, np.array([float(u) for u in chart.centre])
    for _ in range(_NEWTON_STEPS):
        slacks = np.maximum(halfspaces[:, 1:] @ point + halfspaces[:, 0], _LEAST_SLACK)
        scaled = halfspaces[:, 1:] / slacks[:, None]
        step = np.linalg.lstsq(scaled, np.ones(len(scaled)), rcond=None)[0]
        point += step / (1 + (decrement := np.linalg.norm(scaled @ step)))
        if decrement < _CENTRED:
            break
    return point


def _dikin_axes(halfspaces: Floats, point: Floats) -> Floats:
    """Returns the axes of the Dikin ellipsoid at the point, which follow a slanted domain."""
    slacks = np.maximum(halfspaces[:, 1:] @ point + halfspaces[:, 0], _LEAST_SLACK)
    axes: Floats = np.linalg.svd(halfspaces[:, 1:] / slacks[:, None], full_matrices=False)[2]
    return axes


def _sweep(points: Floats, directions: Floats, halfspaces: Floats, random: np.random.Generator) -> None:
    """Moves each point, in place, to a uniformly drawn point of its chord along each direction in turn."""
    slacks = halfspaces[:, 1:] @ points.T + halfspaces[:, :1]
    lengths = np.empty((len(directions), len(points)))
    for length, rates in zip(lengths, directions @ halfspaces[:, 1:].T, strict=True):
        closeness = rates[:, None] / np.maximum(slacks, _LEAST_SLACK)
        back, ahead = 1 / closeness.max(axis=0), -1 / closeness.min(axis=0)
        length[:] = random.random(len(points)) * (back + ahead) - back
        slacks += rates[:, None] * length
    points += lengths.T @ directions

"""Encloses the power flow on a box of feeds, by interval arithmetic on the branch-flow equations.

It starts from the rough bounds that come with the proof of existence. Every solution meets the equations, so
each round keeps it inside. On a single point the rounds converge to the solution.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.grid.branch_flow import BranchFlow
from verifier.core.grid.existence import RoughBounds
from verifier.core.grid.feed import centre_and_radius
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW
from verifier.runtime.arrays import Floats

_ROUNDINGS = 32
"""Soundness: more roundoffs than a term's formula loses, with its sine and its factor `near_factors`."""
LARGEST_ANGLE = 1.5
"""Soundness: less than a right angle, so the sine rises and exceeds 0.6 times the angle."""

# Tuning: no verdict's soundness depends on these. But changing them invalidates stored certificates.
_MOST_ROUNDS, _LEAST_PROGRESS = 200, 0.995
_NOISE = 2.0**-40
"""Less progress than this share of the largest term does not count, so that rounding decides nothing."""


class Enclosure(NamedTuple):
    """Intervals around the unknowns of the branch-flow equations, and around their nonlinear terms."""

    unknowns: Interval
    terms: Interval


def first_enclosure(flow: BranchFlow, rough: RoughBounds) -> Enclosure | None:
    """Returns None if the angle across a meshed branch may be too large."""
    at, branches, meshed = flow.unknowns, flow.grid.branches, flow.meshed
    start, end = branches.start[meshed], branches.end[meshed]
    if not (rough.angles[start] + rough.angles[end] + np.abs(flow.offsets) < LARGEST_ANGLE).all():
        return None
    high = np.full(len(flow.matrix), np.inf)
    drops = (rough.currents * np.abs(branches.impedance))[meshed]
    high[at.across] = np.minimum(drops / rough.magnitudes[0][end] / 0.6, LARGEST_ANGLE)
    low = -high
    low[at.squares] = rough.magnitudes[0] ** 2 / ROUND_UP
    high[at.squares] = rough.magnitudes[1] ** 2 * ROUND_UP
    least, most = _angle_terms(flow, (low, high))
    losses = rough.currents**2 * ROUND_UP
    return Enclosure((low, high), (np.append(0 * losses, least), np.append(losses, most)))


def tightened(flow: BranchFlow, known: Enclosure, box: Interval) -> Enclosure:
    """Encloses the solutions on a box of feeds, given an enclosure of them. Slack voltages are positive."""
    (unknowns, terms), first, sizes = known, flow.first_term, flow.sizes
    ends = flow.linear_drivers(np.array(box))
    centre, radius = centre_and_radius(widened((ends[0], ends[1])))
    fixed = flow.matrix[:, :first] @ centre
    spread = sizes[:, :first] @ radius + flow.error[:, :first] @ (np.abs(centre) + radius)
    for _ in range(_MOST_ROUNDS):
        centre, radius = centre_and_radius(terms)
        middle = fixed + flow.matrix[:, first:] @ centre
        reach = (
            spread + sizes[:, first:] @ radius + flow.error[:, first:] @ (np.abs(centre) + radius)
        ) * ROUND_UP
        unknowns = _intersection(unknowns, widened((middle - reach, middle + reach)))
        losses, angles = _loss_terms(flow, unknowns), _angle_terms(flow, unknowns)
        terms = _intersection(terms, (np.append(losses[0], angles[0]), np.append(losses[1], angles[1])))
        noise = _NOISE * np.abs(terms).max(initial=0)
        if (terms[1] - terms[0] + noise >= 2 * _LEAST_PROGRESS * radius).all():
            break
    return Enclosure(unknowns, terms)


def _loss_terms(flow: BranchFlow, unknowns: Interval) -> Interval:
    (low, high), at = unknowns, flow.unknowns
    least, most = np.maximum(np.maximum(low, -high), 0) ** 2, np.maximum(-low, high) ** 2
    near_low, near_high = (end[flow.grid.branches.start] * flow.near_factors for end in unknowns)
    return widened(
        (
            (least[at.active] + least[at.reactive]) / near_high,
            (most[at.active] + most[at.reactive]) / near_low,
        )
    )


def _angle_terms(flow: BranchFlow, unknowns: Interval) -> Interval:
    """Encloses m as `(k - c) sin(a) + c (sin(a) - a)`, whose second part falls as the angle rises."""
    across = np.array([end[flow.unknowns.across] for end in unknowns])
    products, sines = np.array([*magnitude_products(flow, unknowns)]), np.sin(across)
    typical, largest = flow.typical_products, np.abs(across).max(axis=0)
    corners, falling = (products[:, None] - typical) * sines, typical * (sines - across)
    error = _ROUNDINGS * ROUNDOFF * (products[1] + 2 * typical) * largest + UNDERFLOW
    return corners.min(axis=(0, 1)) + falling[1] - error, corners.max(axis=(0, 1)) + falling[0] + error


def magnitude_products(flow: BranchFlow, unknowns: Interval) -> Interval:
    """Encloses `k = sqrt(u v[end])` for the meshed branches."""
    branches, meshed = flow.grid.branches, flow.meshed
    low, high = (
        np.sqrt(end[branches.start[meshed]] * flow.near_factors[meshed] * end[branches.end[meshed]])
        for end in unknowns
    )
    return widened((low, high))


def widened(ends: Interval) -> Interval:
    low, high = (np.abs(end) * (_ROUNDINGS * ROUNDOFF) + UNDERFLOW for end in ends)
    return ends[0] - low, ends[1] + high


def _intersection(one: Interval, other: Interval) -> tuple[Floats, Floats]:
    return np.fmax(one[0], other[0]), np.fmin(one[1], other[1])

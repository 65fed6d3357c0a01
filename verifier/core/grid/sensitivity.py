"""Encloses how the power flow's solution changes with its feed, by implicit differentiation.

Between two solutions, the branch-flow equations give `dy = A du + B dt` for the changes of the unknowns, the
linear drivers and the terms. The mean value theorem gives `dt = N dy`, with N in an interval matrix. If
`T -> N (A + B T)` maps a box into its own interior, then `I - N B` is regular and `dt = T du` for some T in
that box (Rump's test for linear interval systems).
"""

from collections.abc import Sequence

import numpy as np

from verifier.core.grid.branch_flow import BranchFlow
from verifier.core.grid.enclosure import magnitude_products, widened
from verifier.core.grid.feed import centre_and_radius
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP, UNDERFLOW
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_MOST_ROUNDS, _TIGHTENING_ROUNDS, _INFLATION = 40, 6, 1 / 16


@np.errstate(all="ignore")
def sensitivities(
    flow: BranchFlow, feeds: Interval, solutions: Interval, columns: Sequence[int]
) -> Interval | None:
    """Encloses the mean slopes, [unknowns and terms, columns], along these entries of the feed.

    Take two of the feeds that differ only in those entries, and whose solutions lie in `solutions`. The
    change of the solution is the feed's, times a matrix within the result. None if no such bound is found.
    """
    first, count, moved = flow.first_term, len(flow.matrix), np.array(columns, int)
    is_slack = np.arange(len(feeds[0])) < len(flow.grid.slacks)
    drivers = np.zeros((2, first, len(columns)))
    for end in (0, 1):
        drivers[end, 1 + moved, np.arange(len(moved))] = np.where(is_slack, 2 * feeds[end], 1)[moved]
    direct = _times(flow.matrix[:, :first], flow.error[:, :first], (drivers[0], drivers[1]))
    positions, slopes = _term_slopes(flow, solutions)

    def unknowns_for(terms: Interval) -> Interval:
        indirect = _times(flow.matrix[:, first:], flow.error[:, first:], terms)
        return _sum([direct, indirect])

    def terms_for(terms: Interval) -> Interval:
        low, high = unknowns_for(terms)
        factors = ((slope[0][:, None], slope[1][:, None]) for slope in slopes)
        return _sum(
            [_product(factor, (low[at], high[at])) for at, factor in zip(positions, factors, strict=True)]
        )

    zeros = np.zeros((len(solutions[0]) - count, len(columns)))
    terms = zeros, zeros
    for _ in range(_MOST_ROUNDS):
        room = _INFLATION * np.maximum(-terms[0], terms[1]) + 2.0**-60
        trial = terms[0] - room, terms[1] + room
        terms = terms_for(trial)
        if np.isfinite(trial).all() and (trial[0] < terms[0]).all() and (terms[1] < trial[1]).all():
            for _ in range(_TIGHTENING_ROUNDS):
                terms = terms_for(terms)
            unknowns = unknowns_for(terms)
            return np.vstack([unknowns[0], terms[0]]), np.vstack([unknowns[1], terms[1]])
    return None


def _term_slopes(flow: BranchFlow, solutions: Interval) -> tuple[list[Indices], list[Interval]]:
    """Gives the three unknowns that each term reads, and encloses its mean slope along each."""
    at, branches, meshed, (low, high) = flow.unknowns, flow.grid.branches, flow.meshed, solutions

    def of(positions: Indices, factors: Floats | float = 1.0) -> Interval:
        return widened((low[positions] * factors, high[positions] * factors))

    def over(numerator: Interval, positive: Interval) -> Interval:
        return _product(numerator, widened((1 / positive[1], 1 / positive[0])))

    # Between two solutions, `dl = ((P + P') dP + (Q + Q') dQ) / u' - l dv / v'`.
    starts, losses = at.squares[branches.start], of(len(flow.matrix) + np.arange(len(branches.start)))
    half_near = of(starts, flow.near_factors / 2)
    of_losses = (
        over(of(at.active), half_near),
        over(of(at.reactive), half_near),
        over((-losses[1], -losses[0]), of(starts)),
    )

    # The other terms are `k sin(a) - c a`, where the angle a is less than a right angle in size.
    products, (least, most) = magnitude_products(flow, solutions), of(at.across)
    nearest, farthest = np.maximum(np.maximum(least, -most), 0), np.maximum(-least, most)
    along_angle = _product(products, widened((np.cos(farthest), np.cos(nearest))))
    sines, typical = _product(products, widened((np.sin(least), np.sin(most)))), flow.typical_products
    ends = starts[meshed], at.squares[branches.end[meshed]]
    of_angles = _sum([along_angle, (-typical, -typical)]), *(over(sines, of(end, 2.0)) for end in ends)

    read = zip((at.active, at.reactive, starts), (at.across, *ends), strict=True)
    slopes = [
        (np.append(a[0], b[0]), np.append(a[1], b[1])) for a, b in zip(of_losses, of_angles, strict=True)
    ]
    return [np.append(*pair) for pair in read], slopes


def _times(matrix: Floats, error: Floats, x: Interval) -> Interval:
    """Multiplies by a matrix of the branch-flow equations, whose error covers the product's rounding."""
    centre, radius = centre_and_radius(x)
    reach = (np.abs(matrix) @ radius + error @ (np.abs(centre) + radius)) * ROUND_UP + UNDERFLOW
    middle = matrix @ centre
    return widened((middle - reach, middle + reach))


def _product(x: Interval, y: Interval) -> Interval:
    corners = np.array([a * b for a in x for b in y])
    return widened((corners.min(axis=0), corners.max(axis=0)))


def _sum(parts: Sequence[Interval]) -> Interval:
    """Adds a few intervals. Each is first widened by more than it can lose in the additions."""
    low, high = np.sum([widened(part) for part in parts], axis=0)
    return low, high

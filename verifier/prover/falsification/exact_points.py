"""Turns a floating-point point near the domain into exact points inside it."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import float_above, float_below, from_matrix, to_matrix
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import interior_point
from verifier.prover.answers import Point
from verifier.query.near import parts_around

_RETREATS = (Fraction(1, 2**20), Fraction(1, 2**12), Fraction(1, 2**6))
"""Shares of the way to an inner point, for when rounding takes a point out of the domain."""


def nearby_points(
    domain: Domain, target: Sequence[float | Fraction], input_type: NumberType, digits: Sequence[int] = ()
) -> Iterator[Point]:
    """Yields short decimals if asked for, then numbers of the model's type, then the nearest point."""
    if domain.near:
        for part in parts_around(domain, np.array(target, np.float64)):
            yield from nearby_points(part, target, input_type, digits)
        return
    exact = _clamped(domain, [Fraction(x) for x in target])
    convex = domain.fix({i: exact[i] for i in domain.discrete}) if domain.halfspaces else domain
    bases = [exact]
    if domain.halfspaces:
        inner = interior_point(convex)
        if inner is None:
            return
        exact = exact if domain.contains(exact) else _pulled_in(convex, exact, inner)
        bases = [exact, *(_between(exact, inner, share) for share in _RETREATS)]
    for count in digits:
        short = _clamped(domain, [*map(_shortened, exact, domain.lower, domain.upper, [count] * len(exact))])
        if domain.contains(short):
            yield short
    for base in bases:
        stored = tuple(map(_stored, base, domain.lower, domain.upper, [input_type] * len(base)))
        stored = _clamped(domain, stored) if domain.discrete else stored
        if not domain.halfspaces or domain.contains(stored):
            yield stored
            if stored == exact:
                return
            break
    yield exact


def _clamped(domain: Domain, point: Sequence[Fraction]) -> Point:
    inside = [min(max(x, low), high) for x, low, high in zip(point, domain.lower, domain.upper, strict=True)]
    for i, values in domain.discrete.items():
        inside[i] = min((abs(value - point[i]), value) for value in values)[1]
    return tuple(inside)


def _between(start: Point, end: Point, share: Fraction) -> Point:
    return tuple(a + share * (b - a) for a, b in zip(start, end, strict=True))


def _shortened(x: Fraction, low: Fraction, high: Fraction, digits: int) -> Fraction:
    """Rounds to this many digits of the range."""
    return round(x, digits - math.ceil(math.log10(float(high - low) or 1)))


def _stored(x: Fraction, low: Fraction, high: Fraction, kind: NumberType) -> Fraction:
    """Returns the closest number of the type that lies in the range, or `x` if there is none."""
    nearest, least, most = kind.round(x), float_above(low), float_below(high)
    if math.isfinite(nearest) and not least <= nearest <= most:
        number = np.dtype(kind.value).type
        nearest = float(np.nextafter(number(nearest), number(math.inf if nearest < least else -math.inf)))
    return Fraction(nearest) if least <= nearest <= most else x


def _pulled_in(domain: Domain, point: Point, inner: Point) -> Point:
    """Projects onto the domain's equalities, then retreats towards `inner` until every half-space is met."""
    limits = np.array([[*h.weights, h.offset] for h in domain.halfspaces], object)
    start, lower, upper = (np.array(numbers, object) for numbers in (inner, domain.lower, domain.upper))
    # What is tight at a point of the relative interior is tight on the whole domain.
    slack, is_free = limits @ np.append(start, 1), (lower < start) & (start < upper)
    move = np.where(is_free, np.array(point, object) - start, 0)
    if (slack == 0).any():
        reduced, rank = to_matrix(np.where(is_free, limits[slack == 0, :-1], 0)).rref()
        for row in from_matrix(reduced)[:rank]:
            move[np.flatnonzero(row)[0]] -= row @ move
    rooms, changes = [*slack, *(start - lower), *(upper - start)], [*(limits[:, :-1] @ move), *move, *-move]
    share = min([1, *(-room / change for room, change in zip(rooms, changes, strict=True) if change < 0)])
    moved = tuple(start + share * move)
    return moved if domain.contains(moved) else _between(moved, inner, Fraction(1, 2**50))

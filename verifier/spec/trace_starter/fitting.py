"""Encloses logged states in ranges and linear relations, and estimates how many new states they cover."""

import math
from collections.abc import Collection, Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import NamedTuple

import numpy as np

from verifier.core.spec.conditions import MAX_TIE_ENTRIES
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget

FOLDS = 5
LEAST_ROWS = 20
"""With fewer, no relation is fitted and no row is held out."""

# Tuning
_RANGE_MARGIN, _RELATION_MARGINS = 0.05, (0.1, 5)
"""Added at each end, as a share of what the rows span. For relations it lies between these two."""
_COVERAGE, _INNER_FOLDS, _MOST_ROWS = 0.95, 4, 20_000
_THINNEST, _USEFUL = 1e-4, 0.95
"""A relation's width, as a share of the width of the ranges in that direction, lies between these two."""
_MOST_VALUES, _MOST_COMBINATIONS = 8, 256
_NEIGHBOURS, _TIGHT = 4, 0.008
"""An input gets a relation of its own if so many others give it to within this share of its deviation."""
_THIN, _FEW, _MOST_DIRECTIONS, _MOST_TERMS = 0.25, 3, 12, 40
_SHORTENING = 1.1
"""Fewer terms, and then fewer digits, may each widen a relation by this factor."""


class Extent(NamedTuple):
    low: Decimal
    high: Decimal
    values: tuple[Decimal, ...] = ()
    """For a discrete input."""


class Relation(NamedTuple):
    """`low <= weights @ x <= high`."""

    weights: Floats
    low: Decimal
    high: Decimal
    is_principal: bool
    """It is a principal direction. Otherwise it gives one input from a few others."""


class Enclosure(NamedTuple):
    extents: list[Extent]
    relations: list[Relation]

    def contains(self, points: Floats) -> Flags:
        inside = np.ones(len(points), bool)
        for column, (low, high, values) in zip(points.T, self.extents, strict=True):
            inside &= (float(low) <= column) & (column <= float(high))
            inside &= np.isin(column, np.array(values, float)) if values else True
        for weights, low, high, _ in self.relations:
            along = points @ weights
            inside &= (float(low) <= along) & (along <= float(high))
        return inside


def enclose(points: Floats, integers: Collection[int] = (), most: int | None = None) -> Enclosure:
    """Fits an enclosure of all the points, with at most so many relations: those that exclude most.

    `integers` are the inputs that the model takes as such.
    """
    extents = _extents(points, integers)
    free = np.flatnonzero([not extent.values for extent in extents])
    if len(free) < 2 or len(points) < max(LEAST_ROWS, 3 * len(free)) or most == 0:
        return Enclosure(extents, [])
    sample = _thinned(points)
    spans, margin = np.array([float(e.high - e.low) for e in extents]), _needed_margin(sample, free)
    relations = [_relation(points, spans, margin, *each) for each in _directions(sample, free)]
    shares = np.array([float(each.high - each.low) / (np.abs(each.weights) @ spans) for each in relations])
    most = min(len(relations) if most is None else most, _room(len(extents)))
    kept = [relations[k] for k in np.argsort(shares, kind="stable")[:most] if shares[k] < _USEFUL]
    return Enclosure(extents, sorted(kept, key=lambda r: (r.is_principal, np.abs(r.weights - 1).argmin())))


def held_out_shares(
    points: Floats, integers: Collection[int], most: int | None, budget: Budget | None = None
) -> list[float]:
    """Fits without each stretch of consecutive rows in turn, and returns the share of it that is covered.

    Rows held out at random would each lie between two fitted neighbours, and so seem well covered. The
    stretch has no part in the fit, nor in the choice of its margins.
    """
    if len(points) < LEAST_ROWS:
        return []
    shares = list[float]()
    for rest, held in _folds(_thinned(points), FOLDS):
        (budget or Budget()).progress("testing them on held-out rows", len(shares) / FOLDS)
        shares.append(float(enclose(rest, integers, most).contains(held).mean()))
    return shares


def _room(inputs: int) -> int:
    """Returns how many relations fit. Each is two comparisons, and half of a spec's limit is the user's."""
    return MAX_TIE_ENTRIES // (4 * inputs)


def _thinned(points: Floats) -> Floats:
    """Keeps rows from all over a long log, in their order. A fixed stride could meet a daily cycle."""
    if len(points) <= _MOST_ROWS:
        return points
    return points[np.sort(np.random.default_rng(0).choice(len(points), _MOST_ROWS, replace=False))]


def _folds(points: Floats, count: int) -> Iterator[tuple[Floats, Floats]]:
    for rows in np.array_split(np.arange(len(points)), count):
        yield np.delete(points, rows, axis=0), points[rows]


def _extents(points: Floats, integers: Collection[int]) -> list[Extent]:
    extents, combinations = [], 1
    for i, column in enumerate(points.T):
        values = np.unique(column[:_MOST_ROWS])
        values = np.unique(column) if len(values) <= _MOST_VALUES or i in integers else values
        most = min(_MOST_VALUES, len(column) // 10, _MOST_COMBINATIONS // combinations)
        if i in integers or len(values) <= max(most, 1):
            listed = tuple(Decimal(repr(value)) for value in values.tolist())
            extents.append(Extent(listed[0], listed[-1], listed))
            combinations *= len(values)
        else:
            extents.append(_range(np.ascontiguousarray(column)))
    return extents


def _needed_margin(points: Floats, free: Indices) -> float:
    """Measures how far relations must be widened to cover most of a stretch that they were not fitted to."""
    needed = list[float]()
    for rest, held in _folds(points, _INNER_FOLDS):
        weights = np.array([each for each, _ in _directions(rest, free)]).reshape(-1, points.shape[1])
        fitted, along = rest @ weights.T, held @ weights.T
        beyond = np.maximum(along - fitted.max(axis=0), fitted.min(axis=0) - along)
        widths = np.ptp(fitted, axis=0) + _THINNEST * np.abs(weights) @ np.ptp(points, axis=0)
        needed += (beyond / widths).max(axis=1, initial=0).tolist()
    return float(np.clip(np.quantile(needed, _COVERAGE), *_RELATION_MARGINS))


def _outward(low: float, high: float, precision: float) -> tuple[Decimal, Decimal]:
    """Rounds both ends outward, by less than `precision`."""
    unit = Decimal(1).scaleb(math.floor(math.log10(precision)))
    ends = (low, ROUND_FLOOR), (high, ROUND_CEILING)
    least, most = ((Decimal(repr(float(end))) / unit).to_integral_value(way) * unit for end, way in ends)
    return least, most


def _range(column: Floats) -> Extent:
    """Widens the logged range, but not across zero, nor past an end at which the values pile up."""
    low, high = column.min(), column.max()
    margin, piled = _RANGE_MARGIN * (high - low), max(2, len(column) // 50)
    wide_low = low if np.count_nonzero(column == low) > piled else low - margin
    wide_high = high if np.count_nonzero(column == high) > piled else high + margin
    ends = max(wide_low, 0) if low >= 0 else wide_low, min(wide_high, 0) if high <= 0 else wide_high
    return Extent(*_outward(*ends, margin / 2))


def _relation(points: Floats, spans: Floats, share: float, weights: Floats, is_principal: bool) -> Relation:
    along = points @ weights
    # An exact relation, such as a column that is logged twice, still needs room for the rounding of sensors.
    least = _THINNEST * np.max(np.abs(weights) * spans) + 1e-6 * np.abs(weights) @ np.abs(points[0])
    margin = max(share * np.ptp(along), least)
    return Relation(weights, *_outward(along.min() - margin, along.max() + margin, margin / 2), is_principal)


def _directions(points: Floats, free: Indices) -> Iterator[tuple[Floats, bool]]:
    """Yields the directions in which the points are thin, each with whether it is a principal one.

    It is the thin directions that help a proof, and a feeder's voltages have dozens. As eigenvectors they
    would each name every input. So an input that a few others determine is first given by those, and the
    principal directions are taken of the inputs that remain.
    """
    if len(free := free[np.ptp(points[:, free], axis=0) > 0]) < 2:
        return
    deviations = points[:, free].std(axis=0)
    correlation = np.corrcoef(points[:, free].T) + 1e-12 * np.eye(len(free))

    def in_units(standard: Floats, pivot: int | None) -> Floats:
        weights = np.zeros(points.shape[1])
        weights[free] = _shortened(standard, pivot, correlation, deviations)
        return weights

    left = np.ones(len(free), bool)
    fits = {i: _regression(correlation, i, left) for i in range(len(free))}
    fewest = max(1, len(free) - _room(points.shape[1]))
    while len(fits) > fewest and fits[i := min(fits, key=lambda i: fits[i][0])][0] < _TIGHT**2:
        yield in_units(fits.pop(i)[1], i), False
        left[i] = False
        fits |= {j: _regression(correlation, j, left) for j, (_, weights) in fits.items() if weights[i]}
    variances, vectors = np.linalg.eigh(correlation[np.ix_(left, left)])
    count = min(max(np.count_nonzero(variances < _THIN**2), _FEW), _MOST_DIRECTIONS) if len(fits) > 1 else 0
    for vector in vectors.T[:count]:
        standard = np.zeros(len(free))
        standard[left] = vector
        yield in_units(standard, None), True


def _regression(correlation: Floats, target: int, allowed: Flags) -> tuple[float, Floats]:
    """Picks a few inputs that predict the target, by forward selection.

    Returns the residual's variance and its weights, for standardised inputs.
    """
    chosen, factor = list[int](), np.zeros((len(correlation), 0))
    for _ in range(_NEIGHBOURS):
        variances = np.maximum(correlation.diagonal() - (factor**2).sum(axis=1), 1e-13)
        gains = np.where(allowed, (correlation[target] - factor @ factor[target]) ** 2 / variances, 0)
        gains[[target, *chosen]] = 0
        best = int(gains.argmax())
        if gains[best] <= (0.3 * variances[target] if chosen else 0) or variances[target] < 1e-10:
            break
        chosen.append(best)
        column = (correlation[best] - factor @ factor[best]) / np.sqrt(variances[best])
        factor = np.column_stack([factor, column])
    weights = np.zeros(len(correlation))
    weights[target] = 1
    weights[chosen] = -np.linalg.lstsq(correlation[np.ix_(chosen, chosen)], correlation[chosen, target])[0]
    return float(weights @ correlation @ weights), weights


def _shortened(standard: Floats, pivot: int | None, correlation: Floats, deviations: Floats) -> Floats:
    """Converts a direction to the inputs' units, with few terms and digits, and weight 1 on the pivot."""
    sizes = np.abs(standard)
    sizes[[] if pivot is None else pivot] = np.inf
    used = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    terms, among, scales = standard[used], correlation[np.ix_(used, used)], deviations[used]

    def deviation(first: Floats) -> float:
        """Of the direction that has only these first terms, at unit length."""
        return math.sqrt(
            max(float(first @ among[: len(first), : len(first)] @ first / (first @ first)), 1e-10)
        )

    allowed, most = _SHORTENING * deviation(terms), min(len(terms), _MOST_TERMS)
    count = next((count for count in range(2, most) if deviation(terms[:count]) <= allowed), most)
    weights, scales = terms[:count] / scales[:count] * (scales[0] / terms[0]), scales[:count]
    allowed = _SHORTENING * deviation(terms[:count])
    for digits in range(2, 9):
        rounded = np.array([float(f"{weight:.{digits}g}") for weight in weights])
        if deviation(rounded * scales) <= allowed:
            break
    return np.bincount(used[:count], rounded, len(standard)).astype(float)

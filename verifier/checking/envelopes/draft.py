"""Drafts one envelope: proves the extent of its input, finds the values reached, and lays out the pieces."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise, product

import numpy as np

from verifier.checking.envelopes.edges import SIGNS, thresholds
from verifier.checking.envelopes.fitting import OutputScale, deviations, stretches_of
from verifier.checking.envelopes.pieces import PieceProver, PieceState, Station, Subject
from verifier.core.query.exact_range import exact_maximum
from verifier.query.decimals import decimal_above, decimal_step, rounded_up
from verifier.query.sampling import sampled_range
from verifier.report.envelope_limits import limits_for
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import VerifierError
from verifier.runtime.processes import ProcessPool

# Tuning: no verdict's soundness depends on these.
_EXTENT_ROOMS = 0.02, 0.1, 0.5, 4.0
"""Shares of its width by which the extent may lie beyond the states found, each tried in turn."""
_STATIONS, _MOST_STATIONS = 12, 200
"""The first stations are a round number apart, and at least this many."""
_MOST_SWEEPS = 8
_SLAB = 1 / 2000
"""Of the extent. A state counts for a station if its x is this near, unless x is an input."""
_PIECES = 2.0
"""An envelope has up to this many pieces over the square root of the gap: 20 for a gap of 0.01."""
_LARGEST = 1e30


class NoEnvelopeError(VerifierError):
    """Says why an envelope cannot be given."""


@dataclass(frozen=True)
class Draft:
    subject: Subject
    extent_certificate: bytes | None
    reached: tuple[Floats, Floats]
    """For each side, [states, x and y]."""
    pieces: list[PieceState]


def draft(
    pool: ProcessPool[PieceProver], subject: Subject, gap: float, boxes: float, budget: Budget
) -> Draft:
    queries, edges = pool.context.queries(subject), pool.context.edges(subject)
    stops, spec = thresholds(queries), queries.spec
    (start, end), certificate = _extent(pool.context, subject, stops, boxes, budget)
    most = math.ceil(_PIECES / math.sqrt(gap))
    stops = [stop for stop in stops if start < stop < end]
    stops = stops[:: len(stops) // most + 1]
    profile = _Profile(pool, subject, start, end, budget)
    profile.begin(stops)
    if np.isnan(profile.heights).any(axis=0).all():
        raise NoEnvelopeError(budget.reason_as_clause if budget.spent else "too few states were found")
    low, high = np.nanmax(profile.heights, axis=1) * SIGNS
    if subject.given is not None:  # Where a `when` holds, the output may hardly vary.
        low, high = sampled_range(spec.domain, queries.y, (low, high))
    if max(-low, high) > _LARGEST:
        raise NoEnvelopeError(f"{subject.output} is too large")
    height = (high - low if high - low > 1e-9 * abs(high) else abs(high)) or 1.0
    actions = spec.outputs[queries.y[1]].values
    profile.refine(gap * height, (end - start) * gap, bool(actions))
    rounding = max(edges.rounding_at(point) for point in profile.outermost())
    exact = (exact_maximum(queries.y, sign, spec.deployed) for sign in SIGNS)
    least, highest = (decimal_above(each) if -_LARGEST < each < _LARGEST else math.inf for each in exact)
    room = min(gap * height + rounding, _LARGEST)
    scale = OutputScale(height, room, decimal_step(gap * height / 8), (least, highest), actions)
    limits = limits_for(queries, (start, end), (low, high))
    stretches = stretches_of(profile.x, profile.heights, stops, limits, scale, most)
    pieces = [PieceState(subject, scale, stretch) for stretch in stretches]
    return Draft(subject, certificate, (profile.reached(0), profile.reached(1)), pieces)


def _extent(
    prover: PieceProver, subject: Subject, stops: list[float], boxes: float, budget: Budget
) -> tuple[tuple[float, float], bytes | None]:
    """Proves a range of x. It ends at a threshold or at an end of the input's range, if one is near."""
    queries, edges, name = prover.queries(subject), prover.edges(subject), subject.against
    if not len(edges.farthest):
        raise NoEnvelopeError("the search found no state that meets the conditions")
    reached = edges.values(edges.farthest)[:, 0] * SIGNS
    if not 1e-9 * np.abs(reached).max() < (width := float(reached.sum())) < _LARGEST:
        raise NoEnvelopeError(f"{name} hardly varies" if width < _LARGEST else f"{name} is too large")
    domain, i, most = queries.spec.domain, queries.x[1], [math.inf, math.inf]
    if queries.is_input:
        most = [decimal_above(-domain.lower[i]), decimal_above(domain.upper[i])]
    reason = ""
    for room in (*_EXTENT_ROOMS, *[math.inf] * queries.is_input):
        ends = most.copy()
        for side, sign in enumerate(SIGNS if room < math.inf else ()):
            farthest = float(rounded_up(reached[side] + room * width / 2, decimal_step(room * width)))
            near = [sign * stop for stop in stops if sign * stop >= reached[side] - 1e-6 * width]
            ends[side] = min(most[side], farthest, *(near if room == _EXTENT_ROOMS[0] else ()))
        start, end = 0.0 - ends[0], ends[1] + 0.0
        attempt = prover.attempt(queries.of_extent(start, end), boxes, budget)
        if attempt.is_proved:
            return (start, end), attempt.certificate
        reason = attempt.reason or reason
    raise NoEnvelopeError(
        reason or (budget.reason_as_clause if budget.spent else f"no range of {name} was proved")
    )


class _Profile:
    """The lowest and highest y that was found at each station, which is a value of x."""

    def __init__(
        self, pool: ProcessPool[PieceProver], subject: Subject, start: float, end: float, budget: Budget
    ) -> None:
        self._pool, self._subject, self._budget, self._ends = pool, subject, budget, (start, end)
        self._slab = 0.0 if pool.context.queries(subject).is_input else _SLAB * (end - start)
        self._best: dict[float, dict[int, tuple[Floats, Floats]]] = {}
        """By station and side: the state, and its x and y."""

    @property
    def x(self) -> Floats:
        return np.array(sorted(self._best))

    @property
    def heights(self) -> Floats:
        """[side, stations]: y times the side's sign, or NaN."""
        stations = [self._best[x] for x in sorted(self._best)]
        values = [[at[side][1][1] if side in at else np.nan for at in stations] for side in (0, 1)]
        return np.asarray(np.array(values) * np.array(SIGNS)[:, None])

    def reached(self, side: int) -> Floats:
        return np.array([at[side][1] for at in self._best.values() if side in at]).reshape(-1, 2)

    def outermost(self) -> list[Floats]:
        """Returns the states with the lowest and the highest y."""
        stations = self.x[np.nanargmax(self.heights, axis=1)].tolist()
        return [self._best[x][side][0] for side, x in enumerate(stations)]

    def begin(self, stops: list[float]) -> None:
        """Searches at the ends, at the thresholds and at round numbers."""
        start, end = self._ends
        unit = decimal_step((end - start) / _STATIONS)
        spacing = max(unit * k for k in (1, 2, 5) if unit * k * _STATIONS <= end - start)
        numbers = range(math.ceil(Fraction(start) / spacing), math.floor(Fraction(end) / spacing) + 1)
        fixed = np.array([start, end, *stops])
        rounded = [x for k in numbers if np.abs(fixed - (x := float(k * spacing))).min() > spacing / 3]
        self._search(product([*fixed.tolist(), *rounded], (0, 1)), restarts=2)

    def refine(self, tolerance: float, resolution: float, is_discrete: bool) -> None:
        """Adds stations beside each one at which an edge bends or ends, until they are `resolution` apart."""
        step = decimal_step(resolution / 2)
        self._spread([*product(self._best, (0, 1))], tolerance)
        while len(self._best) < _MOST_STATIONS and not self._budget.spent:
            x, heights = self.x, self.heights
            is_coarse = np.diff(np.isnan(heights).any(axis=0))
            if is_discrete:
                is_coarse |= (np.abs(np.diff(heights, axis=1)) > 0).any(axis=0)
            for k in range(0 if is_discrete else len(x) - 2):
                is_coarse[k : k + 2] |= deviations(x[k : k + 3], heights[:, k : k + 3])[1] > tolerance
            middles = (
                float(round(Fraction(a + b) / 2 / step) * step)
                for (a, b), coarse in zip(pairwise(x.tolist()), is_coarse, strict=True)
                if coarse and b - a > resolution
            )
            if not (new := [middle for middle in middles if middle not in self._best]):
                break
            self._spread(self._search(product(new, (0, 1)), restarts=1), tolerance)

    def _spread(self, improved: Iterable[tuple[float, int]], tolerance: float) -> None:
        """Ascends from each improved state at the next stations, if those lag behind, while that helps."""
        for _ in range(_MOST_SWEEPS):
            order, heights = sorted(self._best), np.nan_to_num(self.heights, nan=-np.inf)
            lagging = {
                (order[other], side)
                for x, side in improved
                for other in (order.index(x) - 1, order.index(x) + 1)
                if 0 <= other < len(order)
                and heights[side, other] + tolerance < heights[side, order.index(x)]
            }
            if not (improved := self._search(sorted(lagging), restarts=0, gain=tolerance / 2)):
                break

    def _search(
        self, places: Iterable[tuple[float, int]], restarts: int, gain: float = 0.0
    ) -> list[tuple[float, int]]:
        """Searches at each station and side. Returns those at which y got better by more than `gain`."""
        places = [*places]
        self._best |= {x: {} for x, _ in places if x not in self._best}
        order, tasks = sorted(self._best), []
        for x, side in places:
            beside = (k for k in (order.index(x) - 1, order.index(x) + 1) if 0 <= k < len(order))
            starts = [at[side][0] for k in beside if side in (at := self._best[order[k]])]
            tasks.append(Station(self._subject, side, (x - self._slab, x + self._slab), starts, restarts))
        name, edges = f"envelope of {self._subject.output}", self._pool.context.edges(self._subject)
        points = self._pool.map(name, PieceProver.search, self._budget, tasks)
        found = [(x, point) for (x, _), point in zip(places, points, strict=True) if point is not None]
        values, improved = edges.values(np.array([point for _, point in found])) if found else (), []
        for (x, point), value in zip(found, values, strict=True):
            for side, sign in enumerate(SIGNS):
                rise = sign * (value[1] - self._best[x][side][1][1]) if side in self._best[x] else math.inf
                if rise > 0:
                    self._best[x][side] = point, value
                    improved += [(x, side)] * bool(rise > gain)
        return improved

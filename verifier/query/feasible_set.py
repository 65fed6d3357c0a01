"""Draws points of a domain that meet a condition, and moves other points there. No verdict rests on this."""

import numpy as np

from verifier.core.network import ir
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import in_halfspaces
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, TRUE, Formula, all_of
from verifier.core.query.restrict import restrict
from verifier.network.jacobians import Jacobians
from verifier.query.near import nearest_rows, row_boxes
from verifier.query.robustness import Robustness, spreads
from verifier.runtime.arrays import Flags, Floats

# Tuning: no verdict's soundness depends on these.
_TOLERANCE = 1e-4
"""Of a condition's spread over the box. A point may miss it by this much, or none would meet an equation."""
_ROUNDS, _ROUNDS_FROM_AFAR, _OVERSHOOT = 6, 40, 1.5
_SPREAD_POINTS = 256
_PINNED_MOBILITY = 1e-3
"""How readily a sample moves along the input that it keeps, against the others."""
_LEAST_DESCENT = 1e-100
"""Keeps a step finite where the shortfall has no slope."""


class FeasibleSet:
    """The points of a domain that meet a condition, in floating point and to a tolerance."""

    def __init__(self, x: ir.Input, domain: Domain, condition: Formula, random: np.random.Generator) -> None:
        self._domain, rest = restrict(domain, condition)
        self._random, (self.low, self.high) = random, self._domain.outer_box
        self.widths = (self.high - self.low) * ~np.isin(np.arange(domain.size), [*self._domain.discrete])
        """Of the continuous inputs' ranges, and zero for the others."""
        rest = all_of([in_halfspaces(self._domain, x), rest])
        self._is_empty, self._cuts = rest == FALSE, None if rest in (TRUE, FALSE) else Robustness(rest)
        if self._cuts:
            self._jacobians = Jacobians(values_of(self._cuts.atoms), x)
            self._scales = spreads(self._jacobians.values(self.in_box(_SPREAD_POINTS)))

    def in_box(self, count: int, on_faces: bool = False) -> Floats:
        """Draws points of the box, or of those around a trace's rows, whatever else they must meet.

        With `on_faces`, each has its own share of inputs at an end of their ranges, where laws fail first.
        """
        random, near = self._random, self._domain.near
        low, high = (
            row_boxes(self._domain, random.integers(near.count, size=count))
            if near
            else (self.low, self.high)
        )
        stretch = 1 + on_faces * random.exponential(1.0, (count, 1)) ** 2
        shares = (0.5 + stretch * (random.random((count, len(self.low))) - 0.5)).clip(0, 1)
        points: Floats = np.where(shares == 1, high, low + shares * (high - low))
        # Some points have nearly all discrete inputs at their least value, as few sensors fail at once.
        is_drawn = random.random(points.shape) < 3 * random.random((count, 1)) ** 2
        for i, options in self._domain.discrete.items():
            values = np.array(options, float)
            points[:, i] = values[np.abs(points[:, i, None] - values).argmin(axis=1)]
            if not (near and i in near.positions):
                points[:, i] = np.where(is_drawn[:, i], random.choice(values, count), values[0])
        return points

    def sample(self, count: int, on_faces: bool = False) -> Floats:
        """Draws up to so many points, which are spread over the set, though not evenly.

        Each keeps one input nearly where it was drawn, so that those of a narrow band cover its length.
        """
        if self._is_empty:
            return np.empty((0, len(self.low)))
        points = self.in_box(count, on_faces)
        mobility = np.ones_like(points)
        mobility[np.arange(count), self._random.integers(len(self.low), size=count)] = _PINNED_MOBILITY
        points, is_inside = self._projected(points, mobility, _ROUNDS_FROM_AFAR)
        return points[is_inside]

    def projected(self, points: Floats) -> tuple[Floats, Flags]:
        """Moves points that are near the set towards it, and tells which of them have got there."""
        return self._projected(points, np.ones_like(points), _ROUNDS)

    def projected_keeping(self, points: Floats, kept: Flags) -> Floats:
        """Moves points towards the set, along the flagged inputs only as far as the others do not suffice."""
        mobility = np.broadcast_to(np.where(kept, _PINNED_MOBILITY, 1.0), points.shape)
        for weights in (mobility, mobility, np.ones_like(points)):
            points = self._projected(points, weights, _ROUNDS_FROM_AFAR)[0]
        return points

    def contains(self, points: Floats) -> Flags:
        """Tests points of the box."""
        return self._projected(points, np.ones_like(points), 0)[1]

    def _projected(self, points: Floats, mobility: Floats, rounds: int) -> tuple[Floats, Flags]:
        """Steps down the sum of the squared shortfalls, as far as Pierra's extrapolated projection (1984)."""
        low, high = self.box_of(points)
        points, is_inside, moving = points.clip(low, high), np.ones(len(points), bool), np.arange(len(points))
        for done in range(rounds + 1):
            if self._cuts is None or not len(moving):
                break
            x = points[moving]
            values, pullback = self._jacobians.with_pullback(x)
            scores, deciders = self._cuts.scores(values / self._scales)
            shortfalls = np.maximum(-scores, 0)
            is_inside[moving] = shortfalls.max(axis=1) <= _TOLERANCE
            if done < rounds:
                uphill = pullback(self._cuts.to_atoms(deciders, shortfalls) / self._scales)
                is_blocked = np.where(uphill > 0, x >= high[moving], x <= low[moving])
                step = uphill * ~is_blocked * mobility[moving] * self.widths**2
                descent = np.maximum((step * uphill).sum(axis=1), _LEAST_DESCENT)
                length = (shortfalls**2).sum(axis=1) / descent
                moved = (x + _OVERSHOOT * length[:, None] * step).clip(low[moving], high[moving])
                points[moving] = np.where(is_inside[moving, None], x, moved)
                moving = moving[~is_inside[moving]]
        return points, is_inside

    def box_of(self, points: Floats) -> tuple[Floats, Floats]:
        """Returns the ranges, [point, input]. Near a trace, they lie around each point's nearest row."""
        if near := self._domain.near:
            return row_boxes(self._domain, nearest_rows(near, points)[:, 0])
        return np.broadcast_to(self.low, points.shape), np.broadcast_to(self.high, points.shape)

    def extents(self, points: Floats) -> Floats:
        """Returns how far each input can move alone, from the middle of these points of the set."""
        widths = self.widths.copy()
        if near := self._domain.near:
            widths[[*near.positions]] = np.minimum(widths[[*near.positions]], near.reach.sum(axis=0))
        rows = self._domain.float_halfspaces
        if not len(rows) or not len(points):
            return widths
        slacks = np.maximum(rows[:, :-1] @ points.mean(axis=0) + rows[:, -1], 0)[:, None]
        with np.errstate(all="ignore"):
            moves = slacks / np.abs(rows[:, :-1])
        up, down = (moves.min(axis=0, initial=np.inf, where=side * rows[:, :-1] < 0) for side in (1, -1))
        return np.asarray(np.minimum(up + down, widths))

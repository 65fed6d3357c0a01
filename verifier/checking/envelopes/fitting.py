"""Chooses an envelope's pieces, and fits their lines to the values reached. No proof rests on this.

Arrays are [side, ...], and hold each value times its side's sign, so that every line is an upper bound.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from verifier.checking.envelopes.edges import SIGNS
from verifier.core.encodings.envelopes import Piece
from verifier.query.decimals import decimal_above, rounded_up
from verifier.report.limits import Limits
from verifier.runtime.arrays import Floats


class Level(NamedTuple):
    """How far a line is to lie beyond the values reached."""

    gaps: float
    share_of_room: float | None
    """But by at most this share of the way to the spec's limit. None ignores the limits."""


# Tuning: no verdict's soundness depends on these.
_FIRST_SHARE, _LAST_SHARE = 0.5, 0.85
LEVELS = (
    Level(1, _FIRST_SHARE),
    Level(3, _LAST_SHARE),
    *(Level(gaps, 0.95) for gaps in (9, 27)),
    *(Level(gaps, None) for gaps in (27, 100)),
)
"""From the tightest, which is the one asked for, to the easiest."""
LAST_WITHIN_LIMITS = sum(level.share_of_room is not None for level in LEVELS) - 1
"""The loosest level that keeps the spec's limits."""
_STEPS_IN_ROOM = 8
"""With fewer steps between the values reached and a limit, a line gets another digit."""
_STARTS_TRIED, _JOINED_GAPS = 48, 3
_LEAST_VOID = 0.03
"""Of the extent. A shorter part without states at either end gets no piece of its own."""
_BESIDE = 1e-6
"""Of a piece's width. A limit may jump at a station, where the tighter one this far to either side counts."""


@dataclass(frozen=True)
class OutputScale:
    """What all pieces of an envelope share."""

    height: float
    """The range of the values found."""
    gap: float
    """In the output's unit, rounding included."""
    step: Fraction
    """The lines' ends are multiples of it, or of a tenth of it close to a limit."""
    most: tuple[float, float]
    """[side]: what a clip or a squashing gives, or infinity."""
    actions: tuple[Fraction, ...] | None
    """For a discrete output, whose lines are flat."""


@dataclass(frozen=True)
class Stretch:
    """The part of the axis that one piece is to cover, with what is known of it."""

    x: Floats
    """[stations]: the first is its start, and the second its end."""
    reached: Floats
    """[side, stations]"""
    limits: Floats
    """[side, stations]: the spec's nearest limit that the values reached keep, or infinity."""
    least: Floats
    """[side, start and end]: lines end no lower, so that they meet those of the next pieces."""
    seems_empty: bool

    def with_point(self, x: float, y: float) -> "Stretch":
        order, x = self.x.argsort(), float(np.clip(x, *self.x[:2]))
        reached, limits = (
            np.array([np.interp(x, self.x[order], row[order]) for row in rows])
            for rows in (self.reached, np.minimum(self.limits, np.finfo(float).max / 4))
        )
        return replace(
            self,
            x=np.append(self.x, x),
            reached=np.column_stack([self.reached, np.maximum(reached, np.multiply(SIGNS, y))]),
            limits=np.column_stack([self.limits, np.where(limits < 1e300, limits, np.inf)]),
            seems_empty=False,
        )

    def piece(self, scale: OutputScale, level: int) -> Piece:
        start, end = self.x[:2].tolist()
        if self.seems_empty and level == 0:
            return Piece(start=start, end=end, lines=None)
        (a, b), (c, d) = (self.line(side, scale, LEVELS[level]) for side in (0, 1))
        return Piece(start=start, end=end, lines=((0.0 - a, 0.0 - b), (c + 0.0, d + 0.0)))

    def misfit(self, scale: OutputScale) -> float:
        """Measures how far the tightest lines lie beyond their aims. Up to 1 is tolerated."""
        lines = [np.interp(self.x, self.x[:2], self.line(side, scale, LEVELS[0])) for side in (0, 1)]
        rooms = self.limits - self.reached
        aims = self.reached + np.minimum(scale.gap, _FIRST_SHARE * rooms)
        tolerances = np.clip((_LAST_SHARE - _FIRST_SHARE) * rooms, 2 * float(scale.step), scale.gap)
        return float(((lines - aims) / tolerances).max())

    def line(self, side: int, scale: OutputScale, level: Level) -> tuple[float, float]:
        """Fits the line that keeps nearest to its aims, above them and within the limits if it can."""
        reached, limits, most = self.reached[side], self.limits[side], scale.most[side]
        if scale.actions:
            values = np.array(sorted(decimal_above(SIGNS[side] * value) for value in scale.actions))
            nearest = int(np.abs(values - reached.max()).argmin())
            # Each level allows one action more, and the last all.
            chosen = values[: nearest + 1 + LEVELS.index(level) if level != LEVELS[-1] else None]
            return float(chosen[-1]), float(chosen[-1])
        if reached.max() > most - scale.step:  # A sloped line would touch the value, which no bound can show.
            return most, most
        aims, ceilings = reached + level.gaps * scale.gap, np.full(len(reached), most)
        least = self.least[side] + (level.gaps - 1) * scale.gap
        if level.share_of_room is not None and (reached <= limits).all():
            within = np.minimum(aims, reached + level.share_of_room * (limits - reached))
            clear = np.minimum(least, (reached + _LAST_SHARE * (limits - reached))[:2])
            step = scale.step / (10 if (limits - reached).min() < _STEPS_IN_ROOM * scale.step else 1)
            if line := self._fitted(within, np.minimum(limits, most), clear, step, most):
                return line
        return self._fitted(aims, ceilings, least, scale.step, most) or (most, most)

    def _fitted(
        self, aims: Floats, ceilings: Floats, least: Floats, step: Fraction, most: float
    ) -> tuple[float, float] | None:
        def on_steps(values: Floats) -> Floats:
            return np.asarray(np.ceil(values / float(step) - 1e-3) * float(step))

        shares = (self.x - self.x[0]) / (self.x[1] - self.x[0])
        aims, later = np.minimum(aims, ceilings), shares > 0
        least = np.minimum(least, ceilings[:2])
        lowest = max(aims[~later].max(), least[0])
        highest = min(max(aims.max(), lowest) + np.ptp(aims), ceilings[0])
        firsts = on_steps(lowest + (highest - lowest) * np.linspace(0, 1, _STARTS_TRIED) ** 2)[:, None]
        needed = firsts + (aims[later] - firsts) / shares[later]
        lasts = on_steps(np.maximum(needed.max(axis=1, keepdims=True), least[1]))
        lines = firsts + (lasts - firsts) * shares
        fits = (lines <= on_steps(ceilings) + float(step) * np.where(shares % 1, 1, 1e-3)).all(axis=1)
        if not fits.any():
            return None
        excess = lines - aims
        best = np.where(fits, excess.max(axis=1) + excess.mean(axis=1), np.inf).argmin()
        first, last = (rounded_up(float(end[best, 0]) - float(step) / 2, step) for end in (firsts, lasts))
        return min(float(first), most), min(float(last), most)


def deviations(x: Floats, reached: Floats) -> Floats:
    """Returns how far each station lies from the chord between the first and the last, on the worse side."""
    chords = reached[:, :1] + (reached[:, -1:] - reached[:, :1]) * (x - x[0]) / (x[-1] - x[0])
    return np.asarray(np.abs(reached - chords).max(axis=0))


def stretches_of(
    x: Floats,
    reached: Floats,
    thresholds: Iterable[float],
    limits: Sequence[Limits],
    scale: OutputScale,
    most: int,
) -> list[Stretch]:
    """Divides the stations into up to about `most` parts: at the thresholds, then as Douglas and Peucker do.

    `reached` is NaN where no state was found.
    """
    is_empty = np.asarray(np.isnan(reached).any(axis=0))
    reached = reached[:, ~is_empty][:, np.abs(x[:, None] - x[~is_empty]).argmin(axis=1)]
    beside = np.pad(is_empty, 1, mode="edge")
    is_inner = np.minimum(x - x[0], x[-1] - x) > _LEAST_VOID * (x[-1] - x[0])
    ends_void = np.flatnonzero(is_empty & is_inner & (beside[:-2] != beside[2:]))[: most // 2]
    knots = {0, len(x) - 1, *np.flatnonzero(np.isin(x, [*thresholds])).tolist(), *ends_void.tolist()}
    if scale.actions:  # A proof is easier if the piece ends a station short of where the action changes.
        reached = _dilated(reached)

    @cache
    def stretch(first: int, last: int) -> Stretch:
        order, room = [first, last, *range(first + 1, last)], _BESIDE * (x[last] - x[first])
        values = reached[:, order]
        if scale.actions and last > first + 1:
            values[:, :2] = values[:, 2:].max(axis=1, keepdims=True)
        beside = (
            _nearest_limits(limits, (x[order] + shift).clip(x[0], x[-1]), values) for shift in (-room, room)
        )
        nearest = np.minimum(*beside)
        return Stretch(x[order], values, nearest, np.full((2, 2), -np.inf), bool(is_empty[order].all()))

    @cache
    def best_split(first: int, last: int) -> tuple[float, int]:
        if last == first + 1 or stretch(first, last).seems_empty:
            return 0.0, first
        errors = deviations(x[first : last + 1], reached[:, first : last + 1])[1:-1]
        return stretch(first, last).misfit(scale), first + 1 + int(errors.argmax())

    if scale.actions:
        return [stretch(*ends) for ends in pairwise(sorted(knots | _steps(reached, most)))]
    while len(knots) <= most:
        misfit, knot = max(best_split(*ends) for ends in pairwise(sorted(knots)))
        if misfit <= 1:
            break
        knots.add(knot)
    return _joined([stretch(*ends) for ends in pairwise(sorted(knots))], scale)


def _dilated(reached: Floats) -> Floats:
    padded = np.pad(reached, ((0, 0), (1, 1)), mode="edge")
    return np.asarray(np.maximum(reached, np.maximum(padded[:, :-2], padded[:, 2:])))


def _steps(reached: Floats, most: int) -> set[int]:
    """Returns the stations at which a higher action begins or ends."""
    rises = np.diff(reached, axis=1)
    steps = np.union1d(np.nonzero(rises > 0)[1] + 1, np.nonzero(rises < 0)[1])
    return {*steps[:: len(steps) // most + 1].tolist()}


def _nearest_limits(limits: Sequence[Limits], x: Floats, reached: Floats) -> Floats:
    """Returns [side, stations]: where the first forbidden values beyond those reached begin."""
    nearest = np.full(reached.shape, np.inf)
    for each in limits:
        after = np.searchsorted(each.x, x).clip(1, len(each.x) - 1)
        shares = ((x - each.x[after - 1]) / (each.x[after] - each.x[after - 1]))[:, None, None]
        with np.errstate(invalid="ignore"):
            ends = each.forbidden[after - 1] * (1 - shares) + each.forbidden[after] * shares
        for side, sign in enumerate(SIGNS):
            edges = sign * ends[:, :, 1 - side]
            tolerance = 1e-6 * (np.abs(reached[side]) + np.ptp(reached[side]))
            edges = np.where(edges >= (reached[side] - tolerance)[:, None], edges, np.inf)
            nearest[side] = np.minimum(nearest[side], edges.min(axis=1, initial=np.inf))
    return np.asarray(np.maximum(nearest, reached))


def _joined(stretches: list[Stretch], scale: OutputScale) -> list[Stretch]:
    """Makes neighbouring lines meet, where that costs little."""
    lines = np.array([[each.line(side, scale, LEVELS[0]) for side in (0, 1)] for each in stretches])
    meeting = np.maximum(lines[:-1, :, 1], lines[1:, :, 0])
    is_near = np.abs(lines[:-1, :, 1] - lines[1:, :, 0]) <= _JOINED_GAPS * scale.gap
    for ends in (lines[:-1, :, 1], lines[1:, :, 0]):
        ends[is_near] = meeting[is_near]
    return [replace(each, least=least) for each, least in zip(stretches, lines, strict=True)]

"""Finds a large box of inputs on which a property is proved.

It starts from the larger of two boxes: one that misses all that the main search left open, and one around
the middle of the states that probes prove. Then it adds slabs, face by face, each with a proof of its own.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.checking.diagnosis.probing import (
    EFFORT_GROWTH,
    FIRST_EFFORT,
    MOST_EFFORT,
    Prober,
    strongest_proved,
)
from verifier.core.query.formula import Entry, Formula, all_of, between
from verifier.core.spec.spec import Spec
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget
from verifier.strategies.states import States

# Tuning: no verdict's soundness depends on these.
_DIGITS = 2
"""Ends are rounded inwards to this many digits after the first of their distance."""
_FIRST_SCALE, _LARGEST_SCALE, _SCALING_SHARE = 0.25, 0.9, 0.6
_THINNEST_SLAB = 1 / 32
"""Of the box's width."""

Ends = tuple[Fraction, Fraction]


@dataclass(frozen=True)
class Box:
    ends: dict[int, Ends]
    """By the position of each input that may be narrowed. The others have their whole ranges."""

    def with_end(self, i: int, side: int, end: Fraction) -> "Box":
        ends = (end, self.ends[i][1]) if side == 0 else (self.ends[i][0], end)
        return replace(self, ends=self.ends | {i: ends})

    def contains(self, points: Floats) -> Flags:
        low, high = np.array([*self.ends.values()], float).T
        return np.asarray(((low <= points[:, [*self.ends]]) & (points[:, [*self.ends]] <= high)).all(axis=1))

    def size(self, points: Floats) -> tuple[int, float]:
        """Ranks boxes: by the sampled states in them, and then by the logarithm of their volume."""
        return int(self.contains(points).sum()), sum(math.log(b - a) for a, b in self.ends.values())


class RangeSearch:
    def __init__(self, spec: Spec, states: States, points: Floats, prober: Prober) -> None:
        """`points` are some of the states, and every box that is returned holds at least one state."""
        self._states, self._points, self._prober = states, points, prober
        entries: dict[str | None, Entry] = {name: (spec.input, i) for i, name in enumerate(spec.input_names)}
        if plant := spec.plant:
            entries |= {state.name: (plant.unobserved, i) for i, state in enumerate(plant.states)}
        domain = states.domain
        self._entries = {
            i: entries[name]
            for i, name in enumerate(states.names)
            if name in entries and i not in domain.discrete and domain.lower[i] < domain.upper[i]
        }
        self._whole = Box({i: (domain.lower[i], domain.upper[i]) for i in self._entries})

    def largest(self, left_open: Sequence[OpenSubproblems] | None, budget: Budget) -> Box | None:
        if not self._entries or not len(self._points):
            return None
        found = [None if left_open is None else self._missing(left_open)]
        found.append(self._around_centre(budget.share(_SCALING_SHARE)))
        box = max(filter(None, found), key=lambda box: box.size(self._points), default=None)
        return box and self._grown(box, budget)

    def narrowed(self, box: Box) -> dict[str, Ends]:
        """Names the ranges that are narrower than the states' own."""
        names = self._states.names
        return {str(names[i]): ends for i, ends in box.ends.items() if ends != self._whole.ends[i]}

    def _condition(self, box: Box) -> Formula:
        return all_of(between(self._entries[i], *ends) for i, ends in box.ends.items())

    def _missing(self, left_open: Sequence[OpenSubproblems]) -> Box | None:
        """Cuts the whole box back, greedily, until it does not even touch an open subproblem."""
        box, points, size = self._whole, self._points, max(self._entries) + 1
        others = [other for part in left_open for other in part.boxes[:, :, :size].tolist()]
        for low, high in sorted(others, key=lambda other: -math.prod(np.subtract(*other[::-1]))):
            if any(b < low[i] or a > high[i] for i, (a, b) in box.ends.items()):
                continue
            cuts = [
                box.with_end(i, side, end)
                for i, ends in box.ends.items()
                for side, limit in enumerate((high[i], low[i]))
                if ends[0] < limit < ends[1]
                and (end := _short_of(Fraction(limit), ends[1 - side])) != ends[1 - side]
            ]
            if not cuts:
                return None
            box = max(cuts, key=lambda cut: cut.size(points))
        return box if box != self._whole and box.contains(points).any() else None

    def _around_centre(self, budget: Budget) -> Box | None:
        """Scales the states' extent about their centre. Under assumptions it is far less than the ranges."""
        states, centre = self._states, self._states.centre(self._points, budget)
        is_sampled = states.is_cut and len(self._points) > 1
        extent = (
            (self._points.min(axis=0), self._points.max(axis=0)) if is_sampled else states.domain.outer_box
        )

        def scaled(scale: float) -> Box:
            ends = {}
            for i, (least, most) in self._whole.ends.items():
                middle = Fraction(centre[i])
                low, high = (middle + Fraction(scale * (end[i] - centre[i])) for end in extent)
                low, high = max(_short_of(low, middle), least), min(_short_of(high, middle), most)
                ends[i] = (low, high) if low < high else (least, most)
            return Box(ends)

        def proves(scale: float, effort: int) -> bool:
            return self._prober.proves_where(self._condition(scaled(scale)), effort, budget)

        scale = strongest_proved(proves, _FIRST_SCALE, _LARGEST_SCALE, budget)
        return None if scale is None or scaled(scale) == self._whole else scaled(scale)

    def _grown(self, box: Box, budget: Budget) -> Box:
        """Moves each face out in turn. Its step doubles after a proof, and shrinks after a failure."""
        effort, faces = FIRST_EFFORT, [*itertools.product(box.ends, (0, 1))]
        while effort <= MOST_EFFORT:
            steps = dict.fromkeys(faces, Fraction(1, 2))
            while steps:
                for (i, side), step in list(steps.items()):
                    if budget.spent:
                        return box
                    (low, high), face = box.ends[i], box.ends[i][side]
                    end = _short_of(face + (high - low) * (step if side else -step), face)
                    end = min(max(end, self._whole.ends[i][0]), self._whole.ends[i][1])
                    larger = box.with_end(i, side, end)
                    slab = self._condition(larger.with_end(i, 1 - side, face))
                    if larger not in (box, self._whole) and self._prober.proves_where(slab, effort, budget):
                        box, steps[i, side] = larger, 2 * step
                    elif larger == box or step / 4 < _THINNEST_SLAB:
                        del steps[i, side]
                    else:
                        steps[i, side] = step / 4
            effort *= EFFORT_GROWTH
        return box


def _short_of(end: Fraction, inner: Fraction) -> Fraction:
    """Returns a short decimal between the two, near `end` but never on it."""
    if not float(distance := abs(end - inner)):
        return inner
    unit = Fraction(10) ** (math.floor(math.log10(distance)) - _DIGITS + 1)
    if end > inner:
        return max((math.ceil(end / unit) - 1) * unit, inner)
    return min((math.floor(end / unit) + 1) * unit, inner)

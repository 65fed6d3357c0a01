"""Runs a closed loop in floating point, from many starts at once. It proves nothing."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from verifier.core.encodings.closed_loop.anchoring import linear_parts
from verifier.core.encodings.closed_loop.rows import LoopRows
from verifier.core.network.evaluate import evaluate
from verifier.query.scores import scores_of
from verifier.runtime.arrays import Floats

RUNGE_KUTTA_STAGES = (1, 0.5), (2, 0.5), (2, 1.0), (1, 0.0)
"""Of the classical method: each slope's weight in sixths, and the share of the step at which the next is."""

# Tuning: no verdict's soundness depends on these.
LEAST_SUBSTEPS, MOST_SUBSTEPS = 4, 256
_SWEEPS = 4
"""Rounds of projecting the free values onto the assumptions."""
_INWARDS = 1 + 1e-9
"""Keeps values just inside the edges of ranges and assumptions, in spite of rounding."""


class SimulatedStep(NamedTuple):
    """A score is negative where its formula is false."""

    rows: Floats
    """[run, row], as in `LoopRows`."""
    in_domain: Floats
    is_allowed: Floats
    """The free values meet the assumptions."""
    condition: Floats
    on_the_way: Floats
    """The condition's least score since the step before, between the samples."""


class Simulation:
    """Rates are integrated by the classical Runge-Kutta method."""

    def __init__(self, rows: LoopRows, substeps: int = 0) -> None:
        self._rows = rows
        self.substeps = min(max(substeps, LEAST_SUBSTEPS), MOST_SUBSTEPS)
        loop = rows.loop
        self._formulas = rows.restated([loop.in_domain, loop.free_constraints, loop.condition])
        self._rates = rows.rates if rows.is_continuous else None
        self._anchors = loop.anchors.astype(float)
        self._choices = slice(rows.states + loop.disturbances.size, rows.states + rows.draws.size)
        order = [*loop.plant.updated, *loop.free]
        self._columns = np.r_[: rows.states, self._choices]
        self._from_state = np.linalg.inv(self._anchors)[order].T
        self._to_state = self._anchors[:, order].T
        self._ties = [
            (self._to_state[:, [*weights]] @ np.array([*weights.values()], float), float(offset))
            for weights, offset in linear_parts(loop.state, loop.free_constraints)
        ]

    def state_at(self, updated: Floats) -> Floats:
        """Returns the state with these updated values, and each choice in the middle of its range."""
        choices = np.mean(self._rows.loop.choices.outer_box, axis=0)
        return np.asarray(np.concatenate([updated, choices]) @ self._to_state)

    def steps(self, starts: Floats, shares: Floats, replay: bool = False) -> Iterator[SimulatedStep]:
        """Yields the steps from 0 on. `shares`, [step, run, drawn], places each drawn value in its range.

        With `replay` the model runs in its runtime. A run that overflows has NaN from then on.
        """
        rows, count = self._rows, self._rows.states
        values, on_the_way = np.zeros((len(starts), rows.input.size)), np.full(len(starts), np.inf)
        for step, share in enumerate(shares):
            with np.errstate(all="ignore"):
                if step:
                    values, on_the_way = self._advanced(values)
                values[:, count : self._choices.stop] = self._drawn(share)
                if step:
                    self._meet_ties(values)
                else:
                    values[:, self._columns] = starts @ self._from_state
                sizes = rows.loop.domain.max_abs.max(initial=0.0)
                readable = np.clip(np.nan_to_num(values), -4 * sizes, 4 * sizes)
                [values[:, self._choices.stop :]] = evaluate([rows.sampled], readable, replay)
            in_domain, is_allowed, condition = scores_of(self._formulas, values)
            yield SimulatedStep(values, in_domain, is_allowed, condition, on_the_way)

    def _drawn(self, shares: Floats) -> Floats:
        box = self._rows.draws
        low, high = box.outer_box
        values: Floats = low + (0.5 + (shares - 0.5) / _INWARDS) * (high - low)
        for i, options in box.discrete.items():
            values[:, i] = np.array(options, float)[np.rint(shares[:, i] * (len(options) - 1)).astype(int)]
        return values

    def _meet_ties(self, values: Floats) -> None:
        """Moves the choices towards those that the linear assumptions allow."""
        low, high = self._rows.loop.choices.outer_box
        for weights, offset in self._ties * _SWEEPS:
            if (normal := weights[self._rows.states :]).any():
                lack = np.maximum(-(values[:, self._columns] @ weights + offset), 0) * _INWARDS
                moved = values[:, self._choices] + np.outer(lack, normal / (normal @ normal))
                values[:, self._choices] = np.clip(moved, low, high)

    def _advanced(self, values: Floats) -> tuple[Floats, Floats]:
        """Returns the rows with the next states, and the condition's least score on the way."""
        rows, least = self._rows, np.full(len(values), np.inf)
        if not rows.is_continuous:
            values = values.copy()
            [values[:, : rows.states]] = evaluate([rows.next], values)
            return values, least
        for later in self.between_samples(values):
            values, least = later, np.fmin(least, *scores_of(self._formulas[-1:], later))
        values[:, rows.jumping] = values[:, rows.input.size - len(rows.jumping) :]
        return values, least

    def between_samples(self, values: Floats) -> Iterator[Floats]:
        """Yields the rows after each substep of a period. The last are those just before the next sample."""
        assert self._rates is not None
        count = self._rows.states
        for _ in range(self.substeps):
            before, values, change = values[:, :count], values.copy(), np.zeros((len(values), count))
            for weight, next_share in RUNGE_KUTTA_STAGES:
                slope = evaluate([self._rates], values)[0] / self.substeps
                values[:, :count] = before + next_share * slope
                change += weight / 6 * slope
            values[:, :count] += change
            yield values

"""Simulates a run that settles in a proved steady state. It only illustrates: no verdict rests on it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.rows import LoopRows
from verifier.core.encodings.closed_loop.trajectories import Step
from verifier.core.encodings.closed_loop.unrolling import Loop
from verifier.core.encodings.replay import Point
from verifier.core.encodings.steady_state.encoding import SteadyStateEncoding
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import TRUE
from verifier.query.scores import scores_of
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.errors import VerifierError
from verifier.strategies.closed_loop.simulation import LEAST_SUBSTEPS, MOST_SUBSTEPS, Simulation

# Tuning: no verdict's soundness depends on these. Lengths are shares of each state's range.
_AT_REST = 1e-6
_START_SHARES = 1, 1 / 4, 1 / 64, -1 / 4, -1 / 64
"""Of the way from the steady state to the natural start. The first run that settles is shown."""
_MOST_STEPS, _SUBSTEPS_IN_ALL = 2000, 4000
_WINDOW, _LEAST_DECAY = 100, 0.7
"""A run is given up unless its distance shrinks by this factor in so many steps."""
_GROWTH = 4
"""The steady state is called unstable if the nearest runs get this many times as far from it."""
_DIFFERENCE = 2.0**-24


class NoRunError(VerifierError):
    """No run was found. The message says why."""


class Settling:
    """The runs towards one steady state, with its free values and disturbances held."""

    def __init__(self, encoding: SteadyStateEncoding, centre: Point, radii: Point) -> None:
        self._encoding, self._centre, spec = encoding, centre, encoding.spec
        # A reading out of range may be the very violation, so it does not end a run.
        spec = replace(spec, observation=replace(spec.observation, limits={}))
        bare = replace(encoding.prop, when=TRUE, then=TRUE, named_outputs=())
        self._loop = loop = Loop(spec, encoding.plant, bare, holds_values=True)
        self._rows, box = LoopRows(loop), encoding.query.domain
        changing = {*loop.plant.updated} - {*loop.held, *loop.history, *box.discrete}
        self._moving = [i for i in sorted(changing) if box.lower[i] < box.upper[i]]
        self._low, self._high = (end[self._moving] for end in box.outer_box)
        self._rest = np.array(centre, float)[self._moving]
        widths = self._high - self._low
        self._noise = (np.array(radii, float)[self._moving] / widths).max(initial=_AT_REST)
        """Rounding may keep a run this far away."""

    def steps(self) -> list[Step]:
        """Returns the steps of a run, or none if no state can move. May raise `NoRunError`."""
        if not self._moving:
            return []
        starts = self._starts()
        substeps = self._substeps(starts) if self._rows.is_continuous else 1
        most = min(_MOST_STEPS, _SUBSTEPS_IN_ALL // substeps)
        shares = np.zeros((most + 1, len(starts), self._rows.draws.size))
        rows, distances = list[Floats](), np.empty((most + 1, len(starts)))
        ends, is_running = dict[int, int](), np.ones(len(starts), bool)
        runs = Simulation(self._rows, substeps).steps(starts, shares, self._loop.spec.deployed)
        for step, now in enumerate(runs):
            [states] = evaluate([self._rows.state], now.rows)
            rows.append(now.rows)
            gaps = np.abs(states[:, self._moving] - self._rest) / (self._high - self._low)
            distances[step] = np.where(is_running, gaps.max(axis=1), np.nan)
            is_running &= now.in_domain >= -(_AT_REST**2)
            is_near = is_running & (distances[max(step - 1, 0) : step + 1].max(axis=0) <= _AT_REST)
            has_ended = is_near & (is_near.any() and self._breaks_condition(states))
            if step and (step == most or (step > _WINDOW and not step % _WINDOW)):
                recent = distances[max(step - _WINDOW, 0) : step + 1]
                earlier = distances[max(step - 2 * _WINDOW, 0) : max(step - _WINDOW, 1)]
                has_stalled = (step == most) | ~(recent.max(axis=0) < _LEAST_DECAY * earlier.max(axis=0))
                for run in np.flatnonzero(
                    is_running & has_stalled & (recent.max(axis=0) <= self._noise)
                ).tolist():
                    ends[run] = step - len(recent) + 1
                is_running &= ~has_stalled
            ends |= dict.fromkeys(np.flatnonzero(has_ended).tolist(), step)
            is_running &= ~has_ended
            if not is_running[: min(ends, default=len(starts))].any():
                break
        if ends:
            return [*self._named(np.array(rows)[: ends[min(ends)] + 1, min(ends)])]
        nearest = distances[: len(rows), np.abs(_START_SHARES) == np.abs(_START_SHARES).min()]
        if (np.fmax.reduce(nearest) > _GROWTH * nearest[0]).any():
            raise NoRunError(
                "the steady state is unstable in simulation, so no run that settles there is shown"
            )
        raise NoRunError("no simulated run settles in this steady state, with the free values held")

    def _starts(self) -> Floats:
        """Returns [run, state]. A state's natural start is 0, or else the middle of its range."""
        low, high, rest = self._low, self._high, self._rest
        natural = np.where((low <= 0) & (high >= 0), 0, (low + high) / 2)
        if (np.abs(natural - rest) < (high - low) / 64).all():
            natural = (rest + np.where(rest - low > high - rest, low, high)) / 2
        starts = np.zeros((len(_START_SHARES), self._loop.state.size))
        starts[:, : len(self._centre)] = np.array(self._centre, float)
        shares = np.array(_START_SHARES)[:, None]
        starts[:, self._moving] = np.clip(shares * natural + (1 - shares) * rest, low, high)
        # One that the ranges push back onto the steady state would show nothing.
        is_at_rest = (np.abs(starts[:, self._moving] - rest) <= _AT_REST * (high - low)).all(axis=1)
        starts[is_at_rest] = starts[0]
        return starts

    def _substeps(self, starts: Floats) -> int:
        """Counts enough for the fastest mode at the starts, so that the integrator itself is stable."""
        rows, count = self._rows, self._rows.states
        first = next(Simulation(rows).steps(starts, np.zeros((1, len(starts), rows.draws.size)))).rows
        moved = first[:, None] + _DIFFERENCE * np.eye(count + 1, rows.input.size, -1)
        rates = evaluate([rows.rates], moved.reshape(-1, rows.input.size))[0].reshape(len(starts), -1, count)
        fastest = np.abs(np.linalg.eigvals(np.nan_to_num(rates[:, 1:] - rates[:, :1]))).max() / _DIFFERENCE
        if not 2 * fastest <= MOST_SUBSTEPS:
            raise NoRunError("the plant is too stiff to simulate a run that settles in this steady state")
        return max(math.ceil(2 * fastest), LEAST_SUBSTEPS)

    def _breaks_condition(self, states: Floats) -> Flags:
        return scores_of([self._encoding.query.then], states[:, : len(self._centre)])[0] < 0

    def _named(self, rows: Floats) -> Iterator[Step]:
        """Names a run's rows. The values that are held keep their exact numbers."""
        spec, plant = self._encoding.spec, self._encoding.plant
        names = [variable.name for variable in self._encoding.variables]
        size, first = len(names) - len(plant.disturbances), self._rows.states + self._rows.draws.size
        states = evaluate([self._rows.state], rows)[0].tolist()
        for step, (state, actions) in enumerate(zip(states, rows[:, first:].tolist(), strict=True)):
            values = [
                (name, exact if x == float(exact) else Fraction(repr(x)))
                for name, exact, x in zip(names, self._centre, state, strict=False)
            ]
            outputs = dict(zip(spec.output_names, actions, strict=False))
            time = None if plant.period is None else float(step * plant.period)
            yield Step(dict(values[:size]), outputs, dict(values[size:]), time)

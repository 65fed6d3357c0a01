"""Runs a closed loop many times, to find faults too many steps away for the prover. It proves nothing."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.anchoring import linear_parts
from verifier.core.encodings.closed_loop.encoding import StepGoal
from verifier.core.encodings.closed_loop.unrolling import Loop
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula, all_of, negate
from verifier.prover.answers import Point
from verifier.prover.falsification.population import Population
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
_RUNS = 256
_MOST_NUMBERS = 20_000_000
"""In the record of all runs. A long horizon gets fewer runs."""
_SWEEPS = 4
"""Rounds of projecting the free values onto the assumptions."""
_INWARDS = 1 + 1e-9
"""Keeps values just inside the edges of ranges and assumptions, in spite of rounding."""


class Simulation:
    """Each run holds its disturbances and free values at a corner, and changes corner at its own rate."""

    def __init__(self, loop: Loop, reaches: bool, horizon: int, seed: int) -> None:
        self._loop, self._reaches, self._horizon = loop, reaches, horizon
        self._random, self._free = np.random.default_rng(seed), loop.choices
        self._anchors = loop.anchors.astype(float)
        self._ties = [
            (np.array([*weights.values()], float) @ self._anchors[[*weights]], float(offset))
            for weights, offset in linear_parts(loop.state, loop.free_constraints)
        ]
        condition = all_of([loop.assumed, loop.start, negate(loop.condition) if reaches else TRUE])
        self._start = WitnessChecker(loop.domain, TRUE, condition, deployed=False)

    def faults(self, budget: Budget) -> Iterator[tuple[StepGoal, Point]]:
        """Yields goals that seem to fail in floating point, each with its query's inputs."""
        loop, record = self._loop, list[tuple[Floats, Floats]]()
        starts = self._starts()
        if not len(starts):
            return
        each = max(self._horizon * (loop.disturbances.size + self._free.size), 1)
        runs = min(_RUNS, max(_MOST_NUMBERS // each, 1))
        state = starts = starts[self._random.integers(len(starts), size=runs)]
        rates = self._random.choice([0, 0, 0.02, 0.2, 1], (runs, 1))
        shares = self._random.integers(2, size=(runs, loop.disturbances.size + self._free.size)).astype(float)
        running = np.ones(runs, bool)
        for step in range(1, self._horizon + 1):
            if budget.spent or not running.any():
                return
            changes = self._random.random(shares.shape) < rates
            shares = np.where(changes, self._random.integers(2, size=shares.shape), shares)
            disturbance = _at(loop.disturbances, shares[:, : loop.disturbances.size])
            mixed = self._advanced(state, disturbance, _at(self._free, shares[:, loop.disturbances.size :]))
            state = mixed @ self._anchors.T
            record.append((disturbance, mixed[:, loop.free]))
            stays, allowed, condition = (
                self._score(formula, state)
                for formula in (loop.in_domain, loop.free_constraints, loop.condition)
            )
            is_asked = not self._reaches or step == self._horizon
            for leaves, score in ((True, stays), (False, np.where((allowed >= 0) & is_asked, condition, 0))):
                score = np.where(running, score, 0)
                if score.min() < 0 and (point := self._exact_inputs(starts, record, int(score.argmin()))):
                    yield StepGoal(step, is_about_domain=leaves), point
            running &= (
                (stays >= 0) & (allowed >= 0) & ((condition < 0) if self._reaches else (condition >= 0))
            )
            state = np.where(running[:, None], state, starts)

    def _starts(self) -> Floats:
        """Returns [points, state]: random states that meet the start."""
        problem = MarginObjective(self._loop.state, self._start, 0).problem
        population = Population(problem, int(self._random.integers(2**32)))
        points, scores = population.scored(population.draw(4 * _RUNS))
        return points[scores >= 0]

    def _advanced(self, state: Floats, disturbance: Floats, wanted: Floats) -> Floats:
        """Returns [runs, state]: the updated values, and allowed choices near those wanted."""
        loop = self._loop
        [action] = evaluate([loop.action], state, replay=True)
        following = np.empty_like(state)
        [following[:, loop.plant.updated]] = evaluate([loop.update], np.hstack([state, disturbance, action]))
        following[:, loop.free] = wanted
        low, high = self._free.outer_box
        for weights, offset in self._ties * _SWEEPS:
            normal = weights[loop.free]
            if normal.any():
                lack = np.maximum(-(following @ weights + offset), 0) * _INWARDS
                moved = following[:, loop.free] + np.outer(lack, normal / (normal @ normal))
                following[:, loop.free] = np.clip(moved, low, high)
        return following

    def _score(self, formula: Formula, states: Floats) -> Floats:
        checker = WitnessChecker(self._loop.domain, formula, TRUE, deployed=True)
        scores: Floats = checker.replayed_scores(states)[1]
        return scores

    def _exact_inputs(self, starts: Floats, record: list[tuple[Floats, Floats]], run: int) -> Point | None:
        """Returns the exact inputs of one run so far, each within its range."""
        start = self._start.confirm(starts[run].tolist())
        boxes = self._loop.disturbances, self._free
        rest = (
            x
            for step in record
            for box, rows in zip(boxes, step, strict=True)
            for x in _inside(box, rows[run])
        )
        return start and (*start, *rest)


def _at(box: Domain, shares: Floats) -> Floats:
    """Returns the points at these shares of each range of a box."""
    low, high = box.outer_box
    inner = np.where([i in box.discrete for i in range(box.size)], shares, 0.5 + (shares - 0.5) / _INWARDS)
    return low + inner * (high - low)


def _inside(box: Domain, values: Floats) -> Iterator[Fraction]:
    """Yields the nearest exact values that the box allows."""
    for i, value in enumerate(map(Fraction, values.tolist())):
        options = box.discrete.get(i) or (min(max(value, box.lower[i]), box.upper[i]),)
        yield min((abs(option - value), option) for option in options)[1]

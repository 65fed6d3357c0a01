"""Searches over starts and disturbances for a trajectory that breaks a closed-loop property.

Each round simulates many runs, and the next one varies those that came nearest to a violation.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.plan import Witness
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, all_of, negate
from verifier.core.query.restrict import restrict
from verifier.prover.falsification.population import Population
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.strategies.closed_loop.simulation import Simulation
from verifier.strategies.counterexample import SHORT_DIGITS

# Tuning: no verdict's soundness depends on these.
_RUNS, _KEPT_RUNS, _ROUNDS = 256, 8, 6
_MOST_NUMBERS = 20_000_000
"""In the record of all runs. A long horizon gets fewer runs."""
_LEAST_PROGRESS = 0.02
"""Of the least margin. A round that gains less is the last."""
_WITNESSES_PER_ROUND = 3
_TIE = 1e-12
"""A run goes on after so slight a fault, which may be due to the simulation's own rounding."""
_CHANGE_RATES = 0, 0, 0.02, 0.2, 1
"""Each run holds its drawn values at a corner, and changes corner with one of these chances at each step."""


class Falsification:
    """Simulates runs of a loop, and lays the worst out as witnesses for the core to confirm."""

    def __init__(self, encoding: ClosedLoopEncoding, seed: int, substeps: int = 0) -> None:
        self._encoding, self._rows, loop = encoding, encoding.rows, encoding.loop
        self._simulation = Simulation(self._rows, substeps)
        self._random = np.random.default_rng(seed)
        start = all_of([loop.assumed, encoding.start, negate(loop.condition) if encoding.reaches else TRUE])
        self._start = WitnessChecker(loop.domain, TRUE, start, deployed=False)
        self._box = np.array(restrict(loop.domain, start)[0].outer_box)

    @cached_property
    def _population(self) -> Population:
        problem = MarginObjective(self._rows.loop.state, self._start, 0).problem
        return Population(problem, int(self._random.integers(2**32)))

    def _meeting_start(self, states: Floats) -> Floats:
        points, scores = self._population.scored(states)
        return points[scores >= 0]

    def random_runs(self, count: int, horizon: int) -> tuple[Floats, Floats]:
        """Returns starts, [run, state], and shares, [step, run, drawn]. A third of the starts are corners."""
        random, drawn = self._random, self._rows.draws.size
        corners = np.where(random.integers(2, size=(2 * count, self._box.shape[1])), *self._box)
        starts = self._meeting_start(np.concatenate([self._population.draw(4 * count), corners]))
        count = min(count, max(_MOST_NUMBERS // max(horizon * drawn, 1), 1)) if len(starts) else 0
        rates = random.choice(_CHANGE_RATES, (count, 1))
        changes = random.random((horizon + 1, count, drawn)) < rates / 2
        shares = (np.cumsum(changes, axis=0) + random.integers(2, size=(count, drawn))) % 2
        return starts[random.integers(max(len(starts), 1), size=count)], shares.astype(float)

    def from_start(self, updated: Floats, step: int, leaves: bool) -> Iterator[Witness]:
        """Yields what may be a witness from near these updated values, unless the drawn values vary."""
        draws = self._rows.draws
        if draws.lower == draws.upper:
            drawn = np.tile(draws.outer_box[0], (step + 1, 1))
            yield from self._witnesses(self._simulation.state_at(updated), drawn, leaves)

    def search(self, horizon: int, hints: Sequence[Floats]) -> Iterator[Witness | None]:
        """Yields what may be witnesses, and None after each step. `hints` are starts to try."""
        starts, shares = self.random_runs(_RUNS, horizon)
        if hints and len(starts):
            hinted = self._meeting_start(np.array([*map(self._simulation.state_at, hints)]))
            half = starts[: len(starts) // 2 * bool(len(hinted))]
            half[:] = np.resize(hinted, half.shape)
        least = np.inf
        for number in range(_ROUNDS if len(starts) else 0):
            margins = np.zeros(len(starts))
            yield from self._round(starts, shares, margins)
            lowest = float(margins.min())  # Unlike numpy, Python subtracts infinities without a warning.
            if not lowest < least - _LEAST_PROGRESS * abs(lowest):
                return
            least = lowest
            starts, shares = self._varied(
                starts, shares, np.argsort(margins)[:_KEPT_RUNS], 0.5 ** (number + 2)
            )

    def _round(self, starts: Floats, shares: Floats, margins: Floats) -> Iterator[Witness | None]:
        """Simulates the runs, and writes how near each came to breaking the condition into `margins`."""
        encoding, rows, horizon = self._encoding, self._rows, len(shares) - 1
        reaches, after, tries = encoding.reaches, encoding.kind.after, _WITNESSES_PER_ROUND
        drawn, running = np.empty_like(shares), np.ones(len(starts), bool)
        margins[:] = -np.inf if reaches else np.inf
        replay = encoding.spec.deployed and not rows.is_continuous
        for step, now in enumerate(self._simulation.steps(starts, shares, replay)):
            drawn[step] = now.rows[:, rows.states : rows.states + rows.draws.size]
            score = np.where(
                (now.is_allowed >= 0) & (step >= after), now.condition, -np.inf if reaches else np.inf
            )
            score = np.fmin(score, now.on_the_way) if step > after and not reaches else score
            margins[running] = (np.fmax if reaches else np.fmin)(margins, score)[running]
            is_asked = not reaches or step == horizon
            for leaves, scores in (
                (True, now.in_domain),
                (False, np.where(is_asked & np.isfinite(score), score, 0)),
            ):
                scores = np.where(running, np.nan_to_num(scores), 0)
                if step and tries and scores.min() < 0:
                    tries, run = tries - 1, scores.argmin()
                    yield from self._witnesses(starts[run], drawn[: step + 1, run], leaves)
            running &= (now.in_domain >= -_TIE) & (now.is_allowed >= 0)
            running &= (score < 0) if reaches else (score >= -_TIE)
            yield None
            if not running.any():
                return
        if rows.is_continuous and not reaches:
            # An enclosure sees the instants that the simulation steps over.
            run = np.where(running, margins, np.inf).argmin()
            yield from self._witnesses(starts[run], drawn[:, run], leaves=False)

    def _varied(self, starts: Floats, shares: Floats, best: Indices, radius: float) -> tuple[Floats, Floats]:
        """Returns copies of the best runs. Each has its start moved, and a drawn value set for some time."""
        random, (steps, count, drawn) = self._random, shares.shape
        parents = np.resize(best, count)
        starts, shares = starts[parents], shares[:, parents]
        noise = (
            random.normal(size=starts.shape)
            * (random.random(starts.shape) < 0.5)
            * radius
            * np.ptp(self._box, axis=0)
        )
        for run in range(len(best), count):
            starts[run] = next(iter(self._meeting_start(starts[run : run + 1] + noise[run])), starts[run])
            if drawn:
                first, last = np.sort(random.integers(steps + 1, size=2))
                shares[first:last, run, random.integers(drawn)] = random.choice([0, 1, random.random()])
        return starts, shares

    def _witnesses(self, start: Floats, drawn: Floats, leaves: bool) -> Iterator[Witness]:
        """Lays a run out exactly, as an unrolling's inputs: first from a start in short decimals."""
        box, disturbances = self._rows.draws, self._rows.loop.disturbances.size
        each = np.hstack([drawn[:-1, :disturbances], drawn[1:, disturbances:]])
        if not np.all(np.isfinite(each)):
            return
        rest = [_nearest_value(box, k % box.size, Fraction(x)) for k, x in enumerate(each.ravel().tolist())]
        firsts = (self._start.confirm(start.tolist(), digits) for digits in (SHORT_DIGITS, ()))
        for first in filter(None, dict.fromkeys(firsts)):
            yield Witness.at([*first, *rest], len(each), leaves)


def _nearest_value(box: Domain, i: int, value: Fraction) -> Fraction:
    """Returns the value that input i can take and that is nearest to this one."""
    if i in box.discrete:
        return min(box.discrete[i], key=lambda option: abs(option - value))
    return min(max(value, box.lower[i]), box.upper[i])

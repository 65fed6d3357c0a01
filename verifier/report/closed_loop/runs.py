"""Gives the lines of a picture: simulated runs, and a counterexample with its path between the samples."""

import math
from typing import NamedTuple

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.closed_loop.trajectories import Trajectory
from verifier.core.network.evaluate import evaluate
from verifier.report.closed_loop.quantities import Quantities, Quantity
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.falsification import Falsification
from verifier.strategies.closed_loop.reachable_sets import ReachableSets
from verifier.strategies.closed_loop.simulation import Simulation

_SIMULATED, _SHOWN = 64, 6
_MOST_SUBSTEPS = 10_000
"""In all of a simulated run, which ends there."""
_MOST_WORK = 1e9
"""Steps times the model's weights, likewise."""
_SMOOTH_POINTS = 400
"""A line with rates has about so many points, unless it has more samples or the plant needs more."""
_MOST_POINTS = 50_000
_TIE = 1e-9
"""A run goes on beyond so slight a fault, which may be due to the simulation's own rounding."""


class Run(NamedTuple):
    steps: Floats
    """[point]: the time in periods. With rates, each later sample comes twice: just before it, and at it."""
    named: Floats
    """[point, column], as in `Quantities`."""
    is_sample: Flags
    """[point]"""


class Runs:
    """The same loop always gives the same runs."""

    def __init__(self, encoding: ClosedLoopEncoding, quantities: Quantities) -> None:
        self._encoding, self._rows, self._quantities = encoding, encoding.rows, quantities
        try:
            self._substeps = ReachableSets(encoding, 1).substeps
        except UnsuitedError:
            self._substeps = 0

    def simulated(self, steps: int, leading: Quantity, budget: Budget) -> list[Run]:
        """Returns a few of many runs: the nearest to a violation, and others spread out in `leading`.

        A run ends where it leaves the domain or reaches the goal. If the budget is spent, there are none.
        """
        encoding, simulation = self._encoding, Simulation(self._rows, self._substeps)
        steps = min(steps, _MOST_SUBSTEPS // (simulation.substeps if encoding.is_continuous else 1))
        steps = min(steps, int(_MOST_WORK / max(encoding.spec.model.parameter_count, 1)))
        starts, shares = Falsification(encoding, seed=0).random_runs(_SIMULATED, steps)
        if not len(starts):
            return []
        rows, lengths, running = [], np.zeros(len(starts), int), np.ones(len(starts), bool)
        margins = np.full(len(starts), np.inf)
        for step, now in enumerate(simulation.steps(starts, shares)):
            if budget.spent:
                return []
            rows.append(now.rows)
            running &= (now.is_allowed >= -_TIE) & (now.in_domain >= -_TIE)
            lengths += running
            if step >= encoding.kind.after:
                margins = np.where(running, np.fmin(margins, now.condition), margins)
                running &= ~(encoding.reaches & (now.condition >= 0))
            if not running.any():
                break
        runs = [run[:length] for run, length in zip(np.stack(rows, axis=1), lengths, strict=True) if length]
        if not runs:
            return []
        worst = (-lengths if encoding.reaches else margins)[lengths > 0]
        order = np.argsort([leading.at(self._quantities.named(run)).mean() for run in runs], kind="stable")
        spread = order[np.linspace(0, len(runs) - 1, _SHOWN - 1).round().astype(int)]
        picked = {runs[k].tobytes(): runs[k] for k in (worst.argmin(), *spread)}
        return self._filled_in([*picked.values()])

    def replayed(self, path: Trajectory, is_from_start: bool) -> tuple[Run, Run]:
        """Returns a trajectory, and its last point. With rates, each period is simulated from its sample.

        After a fault between two samples, the line goes on to the end of that period.
        """
        quantities, period = self._quantities, self._rows.loop.plant.period
        names = [variable.name for variable in quantities.variables]
        values = ((step.encoded or step).values for step in path.steps)
        given = np.array([[each.get(name, math.nan) for name in names] for each in values])
        rows = self._rows_at(np.nan_to_num(given))
        deltas = quantities.named(rows)[:, quantities.deltas]
        if path.between_samples:
            deltas[-1] = deltas[-2]
        deltas[0] = deltas[0] if is_from_start else math.nan
        deltas[-1] = deltas[-1] if path.steps[-1].outputs else math.nan
        given[:, quantities.deltas] = deltas
        [run] = self._filled_in([rows])
        run.named[run.is_sample] = given
        time = path.steps[-1].time
        last = time / period if path.between_samples and time and period else len(given) - 1
        run = Run(run.steps[:-1], run.named[:-1], run.is_sample[:-1]) if path.between_samples else run
        return run, Run(np.array([last], float), given[-1:], np.array([not path.between_samples]))

    def _rows_at(self, named: Floats) -> Floats:
        """Returns the loop's rows at each step of a trajectory."""
        rows, loop, quantities = self._rows, self._rows.loop, self._quantities
        states = np.pad(named[:, quantities.states], ((0, 0), (0, len(loop.history))))
        mixed = states @ np.linalg.inv(loop.anchors.astype(float)).T
        given = [mixed[:, loop.plant.updated], named[:, quantities.disturbances], mixed[:, loop.free]]
        values = np.pad(np.hstack(given), ((0, 0), (0, rows.sampled.size)))
        history = [loop.plant.updated.index(i) for i in loop.history]
        # The history at each step comes from the step before.
        batches = np.split(values, len(values)) if history else [values]
        with np.errstate(all="ignore"):
            for step, batch in enumerate(batches):
                if step:
                    batch[:, history] = evaluate([rows.next], batches[step - 1])[0][:, history]
                [batch[:, -rows.sampled.size :]] = evaluate([rows.sampled], batch, loop.spec.deployed)
        return values

    def _filled_in(self, runs: list[Floats]) -> list[Run]:
        """Adds the instants between the samples to runs, [step, row]. All periods are integrated at once."""
        samples, longest = np.concatenate(runs), max(map(len, runs))
        instants, shares = [samples], [0.0]
        if self._rows.is_continuous:
            simulation = Simulation(self._rows, max(self._substeps, _SMOOTH_POINTS // longest))
            stride = math.ceil(simulation.substeps * longest / _MOST_POINTS)
            with np.errstate(all="ignore"):
                for done, rows in enumerate(simulation.between_samples(samples), 1):
                    if not (simulation.substeps - done) % stride:
                        instants.append(rows)
                        shares.append(done / simulation.substeps)
        filled = []
        for part in np.split(np.stack(instants, axis=1), np.cumsum([*map(len, runs)])[:-1]):
            count = (len(part) - 1) * len(shares) + 1
            steps = np.add.outer(np.arange(len(part)), shares).ravel()[:count]
            named = self._quantities.named(np.concatenate(part)[:count])
            filled.append(Run(steps, named, np.arange(count) % len(shares) == 0))
        return filled

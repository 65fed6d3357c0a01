"""Lowers the bound on an atom round by round, and has the checker's code confirm each bound that matters."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from verifier.core.certificate.compiled import quadratic
from verifier.core.certificate.compiled.quadratic import Bounds, QuadraticStep
from verifier.core.certificate.compiled.residuals import show_quadratics
from verifier.core.certificate.format import RejectedError
from verifier.core.network.layers import Layers
from verifier.core.query.circuit import Gates
from verifier.prover.semidefinite.program import SemidefiniteProgram
from verifier.prover.semidefinite.settings import ON_BOX, Settings
from verifier.prover.semidefinite.solver import LowRankSolver
from verifier.prover.semidefinite.trend import Trend
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import SolverError

# Tuning: no verdict's soundness depends on these.
_PROGRESS = 0.85
"""A bound that misses the target is confirmed if it leaves at most this share of the distance."""
_SHIFTS = np.geomspace(1e-6, 10, 80)
_MARGIN, _MARGIN_OF_ROOM = 1e-3, 1 / 16
"""The quadratics' constants are raised, so that a checker needs few pieces to show them: in all by the lesser
of these shares of the atom's deviation and of the distance to the target."""
_MOST_RAISES = 12
"""A quadratic that is still not shown is raised again by three times as much, up to so many times."""
_MOST_TRIES = 200
"""For the pieces of one quadratic. A checker allows many more."""
_PER_VARIABLE, _PER_CUBE = 100, 4e-4
"""Rough microseconds for a pass over the free variables, and for the matrices of an estimate."""


class SemidefiniteBound:
    """Bounds an atom wherever the others that a wire implies are true."""

    def __init__(
        self,
        layers: Layers,
        gates: Gates,
        bounds: Bounds,
        wire: int,
        lead: int | None = None,
        settings: Settings = ON_BOX,
    ) -> None:
        self._layers, self._gates, self._bounds, self._wire, self._lead = layers, gates, bounds, wire, lead
        self._settings, self.lagrangian = settings, math.inf
        """What the last round would have proved if its form were concave."""
        self.value, self.target = math.inf, 0.0
        """What is proved so far, and what would be enough."""
        self.step: QuadraticStep | None = None
        self.mean_point: Floats | None = None
        """The inputs' means in the relaxation, which are often near the atom's maximum."""

    def lower(self, all_or_nothing: bool) -> Iterator[float]:
        """Works until the value is below the target, or seems to stall. Yields rough microseconds."""
        # Its numbers may be too large, or not finite.
        with suppress(RejectedError, SolverError, np.linalg.LinAlgError):
            program = SemidefiniteProgram(
                self._layers, self._gates, self._bounds, self._wire, self._lead, self._settings
            )
            count, solver, trend = len(program.scales), LowRankSolver(program), Trend()
            yield _PER_VARIABLE * count
            while not self.value < self.target:
                yield from solver.run_round()
                self.lagrangian = solver.lagrangian
                trend.add_round(solver.lagrangian, solver.mean_atom)
                wanted = self.target + (0 if all_or_nothing else _PROGRESS * (self.value - self.target))
                if trend.is_estimate_due(wanted):
                    step, estimate = _concave_step(program, solver)
                    trend.add_estimate(estimate)
                    yield _PER_CUBE * count**3
                    if estimate + trend.loss < wanted:
                        trend.loss = self._confirm(program, step, wanted - estimate) - estimate
                        yield 2 * _PER_VARIABLE * count + _PER_CUBE * count**3 / 2
                if not trend.may_reach(wanted):
                    break
            self.mean_point = self._mean_point(program, solver)

    def _mean_point(self, program: SemidefiniteProgram, solver: LowRankSolver) -> Floats:
        low, high = self._bounds.low[: self._layers.inputs], self._bounds.high[: self._layers.inputs]
        point = program.basis.rows[: len(low)] @ np.append(1.0, np.nan_to_num(solver.mean_residuals))
        return np.asarray(np.clip(point, low, high))

    def _confirm(self, program: SemidefiniteProgram, step: QuadraticStep, room: float) -> float:
        """Raises the quadratics until they are shown, and returns the bound that the checker finds."""
        total = min(_MARGIN * program.residuals.atom_deviation or math.inf, _MARGIN_OF_ROOM * room)
        margins, quadratics = total * program.radii**2 / np.sum(program.radii**2), step.quadratics
        failing = np.arange(len(margins))
        for attempt in range(_MOST_RAISES):
            quadratics[failing, 0] += 3**attempt * margins[failing]
            is_shown = np.zeros(len(failing), bool)
            show_quadratics(
                program.basis.curves, step.free[failing], quadratics[failing], _MOST_TRIES, is_shown
            )
            failing = failing[~is_shown]
        quadratics[:, 0] += margins  # Another checker has other pieces.
        value = quadratic.highest_sum(self._layers, self._gates, self._bounds, step)
        if value < self.value:
            self.value, self.step = value, step
        return value


def _set_constants(program: SemidefiniteProgram, quadratics: Floats) -> None:
    """Makes each quadratic's minimum zero on the grid of its curve, with x off by its error either way."""
    residuals = program.residuals
    curves = program.basis.curves
    _, of_x, of_e, xx, xe, ee = quadratics.T[..., None]
    errors = curves.nominal_error[residuals.free, None]
    slopes = curves.slope[residuals.free, None]
    lowest = []
    for error in (-errors, errors):
        x, e = residuals.grid + error, residuals.on_grid - slopes * error
        lowest.append(((of_x + xx * x + xe * e) * x + (of_e + ee * e) * e).min(axis=1))
    quadratics[:, 0] = -np.minimum(*lowest)


def _concave_step(program: SemidefiniteProgram, solver: LowRankSolver) -> tuple[QuadraticStep, float]:
    """Makes a proof step of the mean multipliers, and estimates its bound.

    Their form is only nearly concave. So a multiple of the ball around the residuals' box is added, and the
    best one is that of a trust-region problem.
    """
    step, scales = program.step(solver.mean_pairs, solver.mean_moments), program.scales
    _set_constants(program, step.quadratics)
    form = quadratic.quadratic_form(program.basis, program.required, step)[0] / program.unit
    curvatures, directions = np.linalg.eigh(-form[1:, 1:] / scales / scales[:, None])
    shifts, linear = max(-curvatures[0], 0.0) + _SHIFTS, form[0, 1:] / scales @ directions
    peaks = np.sum(linear**2 / (curvatures + shifts[:, None]), axis=1)
    best = np.argmin(peaks + shifts * np.sum(program.radii**2))
    step.quadratics[:, 5] -= program.unit * shifts[best] * scales**2
    constants = step.quadratics[:, 0].sum()
    _set_constants(program, step.quadratics)
    return step, float(program.unit * (form[0, 0] + peaks[best]) + step.quadratics[:, 0].sum() - constants)

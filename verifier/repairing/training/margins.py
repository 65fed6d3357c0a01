"""Measures by how much a policy meets an objective on a batch of points, and differentiates that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from verifier.core.query.circuit import values_of
from verifier.core.query.formula import TRUE
from verifier.query.feasible_set import FeasibleSet
from verifier.query.robustness import Robustness, spreads
from verifier.repairing.training.objectives import Objective
from verifier.repairing.training.operations import Value
from verifier.repairing.training.parameters import Parameters, Weights
from verifier.repairing.training.program import DifferentiableProgram, Pullback
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_SPREAD_POINTS = 256
_NEWTON_STEPS = 3
_LONGEST_NEWTON_MOVE, _DIFFERENCE = 0.4, 1e-6
"""Shares of each range: the longest step of Newton's method, and the step of its finite differences."""
_RESIDUAL = 0.02
"""A point is near a solution if it misses each equation by at most this share of the equation's spread."""
_SOLVED = _RESIDUAL / 2
"""Newton's method takes its last step from a point that misses by less."""
_SINGULAR = 1e-6
"""A singular value below this share of the largest counts as zero."""


class Measured(NamedTuple):
    """The scores of some points, with their derivative."""

    scores: Floats
    """[point, conjunct], in units of each comparison's spread over the domain. Negative where it fails."""
    pullback: Pullback
    """From a gradient with respect to the scores."""


Linearise = Callable[[Weights, Floats], tuple[Floats, Pullback]]


class Margins:
    """Scores an objective's `then`, at points or by its lower bound on the boxes around them."""

    def __init__(
        self, objective: Objective, parameters: Parameters, weights: Weights, random: np.random.Generator
    ) -> None:
        query, self._objective = objective.query, objective
        self.feasible = FeasibleSet(query.input, query.domain, query.when, random)
        self.robustness = Robustness(query.then)
        self.program = DifferentiableProgram(
            values_of([*self.robustness.atoms, *objective.equations]), parameters
        )
        self.radii = np.zeros(query.input.size)
        anywhere = FeasibleSet(query.input, query.domain, TRUE, random)
        points = anywhere.sample(_SPREAD_POINTS)
        points = points if len(points) > 1 else anywhere.in_box(_SPREAD_POINTS)
        self._scales = spreads(self.program(weights, points[None])[0])
        self._limits = np.zeros_like(self._scales)
        if shared := objective.shared:
            self._scales[:] = abs(shared.allowance) or self._scales.max()
        self._unknowns = [i for i in objective.unknowns if objective.equations and self.feasible.widths[i]]

    @property
    def cost_factor(self) -> int:
        """About how many times as much a search costs for Newton's method, with its finite differences."""
        return 2 * (len(self._unknowns) + 1) if self._unknowns else 1

    def _boxes(self, points: Floats) -> Floats:
        """Returns [end, point, input]: the box around each point, or the points themselves."""
        if not self.radii.any():
            return points[None]
        low, high = self.feasible.box_of(points)
        return np.array([np.maximum(points - self.radii, low), np.minimum(points + self.radii, high)])

    def share_out(self, weights: Weights, points: Floats) -> None:
        """Gives each input of a shared limit what it needs at these points, and an equal part of the rest."""
        if shared := self._objective.shared:
            least = self.program(weights, self._boxes(points))[0].min(axis=0)
            groups = [[*map(self.robustness.atoms.index, each)] for each in shared.atoms_by_input]
            needs = [-least[columns].min() for columns in groups]
            for columns, need in zip(groups, needs, strict=True):
                self._limits[columns] = need + (shared.allowance - sum(needs)) / len(needs)

    def scores(self, weights: Weights, points: Floats) -> Floats:
        values, _ = self._atoms(self.program(weights, self._boxes(points)), weights, points)
        return self.robustness.scores(values)[0]

    def along_weights(self, weights: Weights, points: Floats) -> Measured:
        return self._measured(self.program.along_weights, weights, points)

    def along_inputs(self, weights: Weights, points: Floats) -> Measured:
        scores, pullback = self._measured(self.program.along_inputs, weights, points)
        return Measured(scores, lambda gradient: pullback(gradient).sum(axis=0))

    def _measured(self, linearise: Linearise, weights: Weights, points: Floats) -> Measured:
        ends, pullback = linearise(weights, self._boxes(points))
        values, response = self._atoms(ends, weights, points)
        scores, deciders = self.robustness.scores(values)

        def from_scores(gradient: Floats) -> Value:
            of_atoms, of_ends = self.robustness.to_atoms(deciders, gradient), np.zeros_like(ends)
            of_ends[0] = np.hstack([of_atoms, -(of_atoms[:, None] @ response)[:, 0]]) / self._scales
            return pullback(of_ends)

        return Measured(scores, from_scores)

    def _atoms(self, ends: Floats, weights: Weights, points: Floats) -> tuple[Floats, Floats]:
        """Returns the atoms' scaled values, and their slopes along the equations' residuals.

        Each value is that at the solution near its point, to first order, and NaN if none is near. So its
        gradient follows the solution as that moves (the implicit function theorem).
        """
        values, residuals = np.hsplit((ends[0] + self._limits) / self._scales, [len(self.robustness.atoms)])
        response = np.zeros((*values.shape, residuals.shape[1]))
        if self._unknowns:
            _, slopes, inverse = self._sensitivity(weights, points)
            response = slopes @ inverse
            values = values - (response @ residuals[..., None])[..., 0]
        return np.where((np.abs(residuals) <= _RESIDUAL).all(axis=1, keepdims=True), values, np.nan), response

    def _sensitivity(self, weights: Weights, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns the residuals, the atoms' slopes along the unknowns, and the inverse of the equations'."""
        moves = np.eye(points.shape[1])[self._unknowns] * self.feasible.widths * _DIFFERENCE
        moved = np.concatenate([points, *(points + move for move in moves)])
        values = np.nan_to_num(self.program(weights, moved[None])[0] / self._scales, posinf=0.0, neginf=0.0)
        here, *beside = np.split(values, len(moves) + 1)
        slopes, count = (np.stack(beside, axis=2) - here[..., None]) / _DIFFERENCE, len(self.robustness.atoms)
        return here[:, count:], slopes[:, :count], np.linalg.pinv(slopes[:, count:], _SINGULAR)

    def solved(self, weights: Weights, points: Floats) -> Floats:
        """Moves the unknowns towards a solution of the equations, by Newton's method."""
        feasible, points, rows = self.feasible, points.copy(), np.arange(len(points))
        for _ in range(_NEWTON_STEPS if self._unknowns else 0):
            residuals, _, inverse = self._sensitivity(weights, points[rows])
            moves = (inverse @ residuals[..., None])[..., 0].clip(-_LONGEST_NEWTON_MOVE, _LONGEST_NEWTON_MOVE)
            points[rows[:, None], self._unknowns] -= moves * feasible.widths[self._unknowns]
            points = points.clip(feasible.low, feasible.high)
            if not len(rows := rows[(np.abs(residuals) > _SOLVED).any(axis=1)]):
                break
        return points

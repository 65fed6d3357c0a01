"""Keeps the best points of a problem, and finds better ones by gradient ascent with random restarts."""

import math

import numpy as np

from verifier.jit.simd import LANES, aligned_zeros
from verifier.prover.bounds.simplex import find_corners
from verifier.prover.bounds.workspace import new_tableau
from verifier.prover.falsification.ascent import AscentWorkspace, Objective, ascend
from verifier.prover.falsification.gradients import LEAK
from verifier.prover.falsification.points import new_point_batch, score_points
from verifier.prover.falsification.projection import Constraints, new_constraints
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property

# Tuning: no verdict's soundness depends on these.
SIZE = 64
_OVERSHOOT = 0.15
"""Samples are drawn from a box this much wider on each side, and then pulled onto the faces."""
_CORNERS = 128
_MOST_TANGENTS = 8
"""Each step is projected onto the tangents of this many atoms of the condition."""
_LEAST_SIZE, _LARGEST_SIZE = 1e-100, 1e100
"""Limits on widths and values that serve as scales."""
_LEAST_SPREAD = 1e-9
"""An atom seems constant if it varies by less than this share of its size."""
_EQUALITY_TOLERANCE = 2.0**-20
"""Of an atom's spread. The point is moved onto the equality, exactly, before it is checked."""

# The lanes differ, so that no one choice has to suit every problem.
_RESTART_RADII, _REFINING_RADII = np.geomspace(0.06, 0.6, LANES), np.geomspace(0.004, 0.1, LANES)
_CLEARANCES = np.resize([2.0**-20, 2.0**-20, 2.0**-15, 2.0**-10], LANES)
"""How far inside the condition a lane aims, as a share of each atom's spread."""
_SOFTNESS = np.resize([LEAK, 1.0, 1.0, LEAK], LANES)
_IS_RESCALED = np.resize([False, True], LANES)
"""These lanes measure the goal's atoms by their spreads, with random factors, and so try other disjuncts."""


class Population:
    """The `SIZE` best points of a problem's domain so far. They depend on the seed and the calls alone.

    A score is zero or more where the circuit seems to be true. With `maximises_goal` it is the goal's value
    where the condition is met, and below `LOWEST_FEASIBLE` elsewhere.
    """

    def __init__(self, problem: Problem, seed: int, maximises_goal: bool = True) -> None:
        self._problem, self._seed, self._maximises_goal = problem, seed, maximises_goal
        self._low, self._high = problem.domain.outer_box
        self.points, self.scores = np.zeros((0, len(self._low))), np.zeros(0)
        """Best first."""

    @property
    def best_score(self) -> float:
        return float(self.scores[0]) if len(self.scores) else -math.inf

    def draw(self, count: int) -> Floats:
        """Draws points in and around the box. With cuts, most of them are mixtures of the corners."""
        shares = self._random.uniform(-_OVERSHOOT, 1 + _OVERSHOOT, (count, len(self._low)))
        points: Floats = self._low + shares * (self._high - self._low)
        if len(self._problem.cuts):
            mixed, *others = self._corners[self._random.integers(_CORNERS, size=(3, count))]
            for corners in others:
                mixed += self._random.random((count, 1)) ** 2 * (corners - mixed)
            points[count // 4 :] = mixed[count // 4 :]
        return points

    def scored(self, points: Floats) -> tuple[Floats, Floats]:
        """Moves the points into the box, and returns those that meet the cuts, with their scores."""
        return self._ascend(points, 0)

    def add(self, points: Floats) -> None:
        self._keep_best(*self.scored(points))

    def restart(self, samples: int, steps: int, enough: float = math.inf) -> None:
        """Ascends from the best of this many new points, unless a score exceeds `enough` before."""
        points, scores = self.scored(self.draw(samples))
        self._keep_best(points, scores)
        if not self.best_score > enough:
            self._climb(points[np.argsort(-scores, kind="stable")[:LANES]], _RESTART_RADII, steps, enough)

    def refine(self, steps: int, enough: float = math.inf) -> None:
        """Ascends in short steps from the two best points."""
        self._climb(self.points[:2], _REFINING_RADII, steps, enough)

    def _climb(self, starts: Floats, radii: Floats, steps: int, enough: float) -> None:
        if not len(starts):
            return
        objective, in_goal = self._objective, self._problem.gates.in_goal[:, None]
        factors = np.where(in_goal, self._random.lognormal(size=objective.scales.shape), 1.0)
        objective.scales[:] = np.where(in_goal & ~_IS_RESCALED, 1.0, factors / self._spreads[:, None])
        objective.radii[:] = self._random.permutation(radii)
        self._keep_best(*self._ascend(starts[np.arange(LANES) * len(starts) // LANES], steps, enough))

    def _ascend(self, starts: Floats, steps: int, enough: float = math.inf) -> tuple[Floats, Floats]:
        problem, rows = self._problem, np.empty((len(starts), len(self._low) + 1))
        rows[:, :-1] = starts
        arrays = problem.split_options, self._objective, self._constraints, self._work
        ascend(problem.net, problem.gates, *arrays, rows, steps, enough)
        rows = rows[rows[:, -1] > -math.inf]
        return rows[:, :-1], rows[:, -1]

    def _keep_best(self, points: Floats, scores: Floats) -> None:
        points, scores = np.concatenate([self.points, points]), np.concatenate([self.scores, scores])
        order = np.argsort(-scores, kind="stable")[:SIZE]
        self.points, self.scores = points[order], scores[order]

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    @cached_property
    def _corners(self) -> Floats:
        """Corners of a domain with cuts, which may be far too thin to hit by chance."""
        size, cuts = len(self._low), self._problem.cuts
        widths = np.maximum(self._high - self._low, _LEAST_SIZE)
        corners = self._random.normal(size=(_CORNERS, size)) / widths
        find_corners(new_tableau(size, len(cuts)), cuts, self._low, self._high, corners)
        return corners

    @cached_property
    def _sampled_atoms(self) -> Floats:
        """[atom, LANES]: the atoms' values at some random points of the box."""
        problem, batch = self._problem, self._work.batch
        points = self._low + self._random.random((LANES, len(self._low))) * (self._high - self._low)
        score_points(problem.net, problem.gates, batch, points, np.empty((2, LANES)))
        return np.clip(np.nan_to_num(batch.values[problem.net.first_atom :]), -_LARGEST_SIZE, _LARGEST_SIZE)

    @cached_property
    def _spreads(self) -> Floats:
        """[atom]: how much each varies, or if it seems constant, how far it is from zero."""
        spreads, sizes = np.ptp(self._sampled_atoms, axis=1), np.abs(self._sampled_atoms[:, 0])
        return np.where(spreads > _LEAST_SPREAD * sizes + _LEAST_SIZE, spreads, sizes + _LEAST_SPREAD)

    @cached_property
    def _objective(self) -> Objective:
        in_goal = self._problem.gates.in_goal
        tolerances, (scales, clearances) = np.zeros(len(in_goal)), aligned_zeros(2, len(in_goal), LANES)
        if len(conditions := np.flatnonzero(~in_goal)):
            # The two halves of an equality have opposite values everywhere.
            values = self._sampled_atoms[conditions]
            opposites = set(map(tuple, (-values).tolist()))
            halves = conditions[[tuple(row) in opposites for row in values.tolist()]]
            clearances[conditions], clearances[halves] = _CLEARANCES, 0.0
            tolerances[halves] = _EQUALITY_TOLERANCE * self._spreads[halves]
        return Objective(self._maximises_goal, tolerances, scales, clearances, np.zeros(LANES), _SOFTNESS)

    @cached_property
    def _constraints(self) -> Constraints:
        tangents = min(int(np.count_nonzero(~self._problem.gates.in_goal)), _MOST_TANGENTS)
        return new_constraints(self._low, self._high, self._problem.cuts, tangents)

    @cached_property
    def _work(self) -> AscentWorkspace:
        batch, inputs = new_point_batch(self._problem.net, self._problem.gates), len(self._low)
        position, momentum, gradient_size, mobility = aligned_zeros(4, inputs, LANES)
        steering, deciding = aligned_zeros(2, *batch.scores.shape)
        return AscentWorkspace(
            batch=batch,
            position=position,
            best=aligned_zeros(inputs + 1, LANES),
            momentum=momentum,
            gradient_size=gradient_size,
            mobility=mobility,
            adjoints=aligned_zeros(*batch.values.shape),
            steering=steering,
            deciding=deciding,
        )

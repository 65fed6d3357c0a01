"""Keeps a population of an objective's worst points, and moves it by projected gradient steps.

This is the search of adversarial training (Madry et al. 2018), with points that persist from step to step.
"""

import numpy as np

from verifier.repairing.training.margins import Margins
from verifier.repairing.training.parameters import Weights
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_SIZES, _MOST_ENTRIES = (48, 256), 10_000_000
"""Within these limits, a run of the whole population computes at most so many numbers. It is smaller
still where Newton's method must follow each point."""
_RESERVOIR = 2048
_RENEWED = 0.15
"""The share of the points that make way for new samples at each step."""
_CLIMBING_STEPS = 3
"""A new point is kept for at least so many steps."""
_STEP_SIZES = 0.005, 1.5
"""The shortest and the longest step, as shares of the feasible set's extents."""
_SHRINKING = 0.3
"""A new point takes only long steps. Its shortest one shrinks by this factor with each step."""
_RANDOM_STEPS, _CHORD_STEPS = 0.2, 0.25
"""The shares of the steps that go in a random direction, and along the difference of two samples."""
_MOVING_SHARES = 0.3, 3.0
"""Each point moves a random share of its inputs, which is mostly all of them."""
_MOST_TARGETS = 64
"""With more conjuncts than this, each point aims at its worst one."""


class WorstPoints:
    """The points at which an objective is nearest to failing.

    Each aims at one conjunct, so that a conjunct which is always tight cannot hide the others.
    """

    def __init__(self, margins: Margins, random: np.random.Generator) -> None:
        self._margins, self._feasible, self._random = margins, margins.feasible, random
        size = min(_MOST_ENTRIES // (margins.program.entries + 1), _SIZES[1]) // margins.cost_factor
        self._size = max(size, _SIZES[0])
        self._reservoir = self._feasible.sample(_RESERVOIR, on_faces=True)
        self.extents = self._feasible.extents(self._reservoir)
        self.points = self._counterexamples = self._reservoir[:0]
        self.scores = np.zeros((0, margins.robustness.part_count))
        """[point, conjunct], as of the last search."""
        self._targets, self._ages = np.zeros((2, 0), np.int64)

    def add_counterexample(self, point: Floats) -> None:
        """Keeps a point of the prover's for good, if it begins with this objective's inputs."""
        if len(point) >= (size := len(self.extents)):
            found, is_inside = self._feasible.projected(point[None, :size])
            self._counterexamples = np.vstack([self._counterexamples, found[is_inside]])
            self._reservoir = np.vstack([self._reservoir, found[is_inside]])

    def search(self, weights: Weights) -> None:
        """Renews part of the population, and moves each point one step towards failing."""
        if not len(self._reservoir):
            return
        self._renew()
        margins = self._margins
        points = margins.solved(weights, self.points)
        margins.share_out(weights, points)
        scores, pullback = margins.along_inputs(weights, points)
        if scores.shape[1] > _MOST_TARGETS:
            self._targets = scores.argmin(axis=1)
        is_target = self._targets[:, None] == np.arange(scores.shape[1])
        downhill = -np.nan_to_num(pullback(1.0 * is_target), posinf=0, neginf=0)
        moved, is_inside = self._feasible.projected(points + self._steps(downhill))
        moved = margins.solved(weights, moved)
        new_scores = margins.scores(weights, moved)
        is_better = (is_inside & (new_scores[is_target] <= scores[is_target]))[:, None]
        self.points, self.scores = np.where(is_better, moved, points), np.where(is_better, new_scores, scores)

    def _steps(self, downhill: Floats) -> Floats:
        """Steps along the gradient's signs, at random where it is flat, or along a chord of the set."""
        random, shape = self._random, downhill.shape
        column = len(downhill), 1
        is_random = (random.random(column) < _RANDOM_STEPS) | (downhill == 0)
        direction = np.where(is_random, random.normal(size=shape), downhill)
        signs = np.sign(direction) * (random.random(shape) < random.uniform(*_MOVING_SHARES, column))
        # The difference of two samples follows a slanted band, which steps of single inputs would leave.
        chords = np.subtract(*self._reservoir[random.integers(len(self._reservoir), size=(2, len(downhill)))])
        wanted = np.where(downhill.any(axis=1, keepdims=True), downhill, direction)
        chords *= np.sign((chords * wanted).sum(axis=1, keepdims=True)) * (self.extents > 0)
        least = np.maximum(_STEP_SIZES[0], _SHRINKING ** (1 + self._ages[:, None]))
        sizes = np.exp(random.uniform(np.log(least), np.log(_STEP_SIZES[1])))
        steps: Floats = sizes * np.where(random.random(column) < _CHORD_STEPS, chords, signs * self.extents)
        return steps

    def _renew(self) -> None:
        """Replaces the points that are furthest from failing, of those that have had time to climb."""
        scores = self.scores[np.arange(len(self.points)), self._targets]
        order = np.argsort(np.where(self._ages < _CLIMBING_STEPS, -np.inf, scores), kind="stable")
        kept = order[: int(self._size * (1 - _RENEWED))]
        fresh = self._reservoir[self._random.integers(len(self._reservoir), size=self._size - len(kept))]
        fresh = np.vstack([fresh, self._counterexamples])
        targets = self._random.integers(self.scores.shape[1], size=len(fresh))
        self.points = np.vstack([self.points[kept], fresh])
        self._targets = np.append(self._targets[kept], targets)
        self._ages = np.append(self._ages[kept] + 1, np.zeros(len(fresh), np.int64))

"""Keeps a population of an objective's worst points, and penalises the policy there.

This is adversarial training (Madry et al. 2018) with points that persist from step to step. On boxes it is
training against bounds on small boxes around them (SABR, Müller et al. 2023).
"""

import numpy as np

from verifier.repairing.training.margins import Margins
from verifier.repairing.training.objectives import Objective
from verifier.repairing.training.parameters import Parameters, Weights, length_of
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_POPULATION, _MOST_ENTRIES = (48, 256), 10_000_000
"""It is as large as computes at most so many numbers in a run, within these limits."""
_RESERVOIR, _BATCH = 2048, 64
_RENEWED, _CLIMBING_STEPS = 0.15, 3
"""The shares of the population, those furthest from failing, that make way for samples and for copies."""
_STEP_SIZES, _RANDOM_STEPS, _CHORD_STEPS = (0.005, 1.5), 0.2, 0.25
_MOST_TARGETS = 64
"""With more conjuncts than this, each point aims at its worst one."""
_FIRST_MARGIN, _LARGEST_MARGIN, _MARGIN_GROWTH, _MARGIN_AIM = 0.03, 0.2, 1.5, 0.4
"""Scores below the margin are penalised, and the penalty rises until the worst has that share of it."""
_FIRST_SLACK, _SLACK_GROWTH = 0.01, 0.5
"""Bounds get no margin, and may fall this much short: the prover's are tighter, and a slope's may be 0."""
_COVERING_BOXES, _RADIUS_GROWTH = 2e5, 2.0
"""The first boxes are about so large that a prover could afford enough of them to cover the feasible set."""
_FIRST_PENALTY, _PENALTIES, _RISES, _FALL = 0.03, (0.001, 100.0), (1.25, 1.6), 0.9
"""The second rise is for an objective that fails when it no longer may."""
TIGHT_FROM = 0.65
"""The share of a round after which no objective may fail."""
_FORCES = 3.0, 100.0
"""How many times the imitation's gradient an objective's may be: as a rule, and if it fails to the end."""
_STUCK_SHARE = 0.05
_FORGETTING, _LARGEST_JUMP = 0.1, 10.0


class Adversary:
    def __init__(
        self, objective: Objective, parameters: Parameters, weights: Weights, random: np.random.Generator
    ) -> None:
        self.objective, self._random = objective, random
        self._margins = Margins(objective, parameters, weights, random)
        self._feasible = self._margins.feasible
        self._size = int(np.clip(_MOST_ENTRIES // (self._margins.program.entries + 1), *_POPULATION))
        self._reservoir = self._feasible.sample(_RESERVOIR, on_faces=True)
        self._extents = self._feasible.extents(self._reservoir)
        self.free_inputs = int(np.count_nonzero(self._extents))

        self._counterexamples = self._points = self._reservoir[:0]
        self._scores = np.zeros((0, self._margins.robustness.part_count))
        self._targets, self._ages = np.zeros((2, 0), np.int64)

        self._margin, self._aim = _FIRST_MARGIN, _MARGIN_AIM * _FIRST_MARGIN
        if objective.on_boxes:
            self._margins.radii = self._extents * _COVERING_BOXES ** (-1 / max(self.free_inputs, 1))
        if objective.shared:
            self._scale_margin(len(objective.shared.atoms_by_input) ** -0.5)
        elif objective.on_boxes:
            self._margin, self._aim = 0.0, -_FIRST_SLACK
        self._penalty, self._first_shortfall, self._force = _FIRST_PENALTY, 0.0, 0.0
        self._best = np.inf
        """The highest `worst` since the round has left no leeway."""

    @property
    def cost(self) -> int:
        """The number of operations in a run."""
        return len(self._margins.program)

    @property
    def worst(self) -> float:
        """The least score that the last search found."""
        return float(self._scores.min(initial=np.inf))

    @property
    def is_active(self) -> bool:
        return self.worst < self._margin

    @property
    def is_stuck(self) -> bool:
        """The round has not come near to meeting it."""
        return self._best < -max(_FIRST_MARGIN, _STUCK_SHARE * self._first_shortfall)

    def add_counterexample(self, point: Floats) -> None:
        """Keeps a point of the prover's for good, if it begins with this objective's inputs."""
        if len(point) >= (size := len(self._feasible.low)):
            found, is_inside = self._feasible.projected(point[None, :size])
            self._counterexamples = np.vstack([self._counterexamples, found[is_inside]])
            self._reservoir = np.vstack([self._reservoir, found[is_inside]])

    def widen_margin(self) -> None:
        """Asks for more room, if the objective is met at the points in hand."""
        if self.worst >= min(self._aim, 0) and self._margin < _LARGEST_MARGIN:
            self._scale_margin(_MARGIN_GROWTH if self._margin else _SLACK_GROWTH)

    def _scale_margin(self, factor: float) -> None:
        self._margin, self._aim = factor * self._margin, factor * self._aim

    def widen_boxes(self) -> None:
        """Doubles the boxes, or halves them if the bounds on these are out of reach."""
        self._margins.radii *= 1 / _RADIUS_GROWTH if self.is_stuck else _RADIUS_GROWTH

    def search(self, weights: Weights) -> None:
        """Renews part of the population, and moves each point one step towards failing."""
        if not len(self._reservoir):
            return
        margins = self._margins
        self._renew()
        points, targets = margins.solved(weights, self._points), self._targets
        margins.share_out(weights, points)
        scores, pullback = margins.along_inputs(weights, points)
        rows = np.arange(len(points))
        aims = targets if scores.shape[1] <= _MOST_TARGETS else scores.argmin(axis=1)
        uphill = np.nan_to_num(
            pullback(1.0 * (aims[:, None] == np.arange(scores.shape[1]))), posinf=0, neginf=0
        )
        moved, is_inside = self._feasible.projected(points + self._steps(uphill))
        moved = margins.solved(weights, moved)
        new_scores = margins.scores(weights, moved)
        is_better = is_inside & (new_scores[rows, aims] <= scores[rows, aims])
        self._points, self._targets = np.where(is_better[:, None], moved, points), aims
        self._scores = np.where(is_better[:, None], new_scores, scores)

    def _steps(self, uphill: Floats) -> Floats:
        """Steps against the gradient's signs, or at random, and on some points also along the region."""
        random, count = self._random, len(uphill)
        is_random = (random.random((count, 1)) < _RANDOM_STEPS) | (uphill == 0)
        direction = np.where(is_random, random.normal(size=uphill.shape), -uphill)
        signs = np.sign(direction) * (random.random(uphill.shape) < random.uniform(0.3, 3, (count, 1)))
        # The difference of two samples follows a slanted band, which steps of single inputs would leave.
        chords = np.subtract(*self._reservoir[random.integers(len(self._reservoir), size=(2, count))])
        chords *= np.sign(
            (chords * np.where(uphill.any(axis=1, keepdims=True), -uphill, direction)).sum(
                axis=1, keepdims=True
            )
        ) * (self._extents > 0)
        least = np.maximum(_STEP_SIZES[0], 0.3 ** (1 + self._ages[:, None]))
        sizes = np.exp(random.uniform(np.log(least), np.log(_STEP_SIZES[1])))
        return np.asarray(
            sizes * np.where(random.random((count, 1)) < _CHORD_STEPS, chords, signs * self._extents)
        )

    def _renew(self) -> None:
        """Replaces the points that are furthest from failing, of those that have had time to climb."""
        random, count = self._random, len(self._points)
        scores = self._scores[np.arange(count), self._targets]
        order = np.argsort(np.where(self._ages < _CLIMBING_STEPS, -np.inf, scores), kind="stable")
        kept = order[: int(self._size * (1 - _RENEWED))]
        fresh = self._reservoir[random.integers(len(self._reservoir), size=self._size - len(kept))]
        fresh = np.vstack([fresh, self._counterexamples])
        self._points = np.vstack([self._points[kept], fresh])
        self._targets = np.append(
            self._targets[kept], random.integers(self._scores.shape[1], size=len(fresh))
        )
        self._ages = np.append(self._ages[kept] + 1, np.zeros(len(fresh), np.int64))

    def start_round(self) -> None:
        self._first_shortfall, self._best = max(-self.worst, 0.0), -np.inf

    def adapt_penalty(self, done: float, imitation_force: float) -> None:
        """Raises the penalty while the objective fails by more than it may at this share of a round.

        Otherwise it falls, as in dual ascent, so that it ends no higher than the objective needs. It also
        falls while its gradient is so long that it would drown the imitation's.
        """
        leeway = max(1 - done / TIGHT_FROM, 0) ** 2
        aim = (1 - leeway) * self._aim - leeway * self._first_shortfall
        most = _FORCES[0] * (_FORCES[1] / _FORCES[0]) ** (done**2 * (self.worst < 0))
        if self.worst < aim and self._penalty * self._force <= most * imitation_force:
            self._penalty = min(self._penalty * _RISES[not leeway and self.worst < 0], _PENALTIES[1])
        elif self.is_active:
            self._penalty = max(self._penalty * _FALL, _PENALTIES[0])
        if not leeway:
            self._best = max(self._best, self.worst)

    def gradient(self, weights: Weights) -> Weights:
        """Differentiates the penalty: a squared hinge on each score, scaled to a slope of 1 at the worst."""
        order = np.argsort(self._scores.min(axis=1), kind="stable")
        rows = np.append(order[: _BATCH // 4], self._random.choice(order, _BATCH - _BATCH // 4))
        scores, pullback = self._margins.along_weights(weights, self._points[rows])
        slopes = ((self._margin - scores) / (self._margin - min(self.worst, self._aim, 0))).clip(0, 3)
        gradient = [np.nan_to_num(each, posinf=0.0, neginf=0.0) for each in pullback(-slopes / _BATCH)]
        # Through many steps of a loop, a single gradient can be large enough to undo all training.
        length = length_of(gradient)
        kept = min(length, _LARGEST_JUMP * self._force or length)
        self._force += _FORGETTING * (kept - self._force) if self._force else kept
        return [each * self._penalty * kept / (length or 1) for each in gradient]

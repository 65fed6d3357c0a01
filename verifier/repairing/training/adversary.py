"""Penalises the policy at an objective's worst points, and adapts the penalty's weight.

On boxes this is training against the bounds on small boxes around those points (SABR, Müller et al. 2023).
"""

import numpy as np

from verifier.repairing.training.margins import Margins
from verifier.repairing.training.objectives import Objective
from verifier.repairing.training.parameters import Parameters, Weights, length_of
from verifier.repairing.training.population import WorstPoints

# Tuning: no verdict's soundness depends on these.
_BATCH, _WORST_IN_BATCH = 64, 16
"""Points for one gradient, and how many of them are the worst ones. The others are drawn at random."""
_STEEPEST_HINGE = 3.0
_FIRST_MARGIN, _LARGEST_MARGIN, _MARGIN_GROWTH = 0.03, 0.2, 1.5
"""Scores below the margin are penalised."""
_MARGIN_AIM = 0.4
"""The penalty rises until the worst score is this share of the margin."""
_FIRST_SLACK, _SLACK_GROWTH = 0.01, 0.5
"""Bounds get no margin, and may fall this much short: the prover's are tighter, and a slope's may be 0."""
_COVERING_BOXES = 2e5
"""The first boxes are so large that this many cover the feasible set, which a prover could afford."""
_RADIUS_GROWTH = 2.0
_FIRST_PENALTY, _PENALTIES = 0.03, (0.001, 100.0)
"""The penalty's weight at first, and its range."""
_RISES, _FALL = (1.25, 1.6), 0.9
"""Factors on that weight. It takes the larger rise while an objective fails after `TIGHT_FROM`."""
TIGHT_FROM = 0.65
"""The share of a round after which no objective may fail."""
_NORM_RATIOS = 3.0, 100.0
"""How many times the imitation's gradient an objective's may be: as a rule, and if it fails to the end."""
_STUCK_SHARE = 0.05
"""An objective is stuck if a round leaves more than this share of its first shortfall."""
_FORGETTING = 0.1
"""The newest gradient's weight in the running mean of their norms."""
_LARGEST_JUMP = 10.0
"""A gradient is clipped to this many times that mean."""
_ENTRIES_PER_SKIP, _ROOM_PER_SKIP = 1000, 0.005
"""A search is skipped once for so many numbers that it computes for a point, if there is so much room."""


class Adversary:
    """One objective in training: its worst points, its margin and the weight of its penalty."""

    def __init__(
        self, objective: Objective, parameters: Parameters, weights: Weights, random: np.random.Generator
    ) -> None:
        self.objective, self._random = objective, random
        self._margins = Margins(objective, parameters, weights, random)
        self.population = WorstPoints(self._margins, random)
        self.free_inputs = int(np.count_nonzero(extents := self.population.extents))
        self._margin, self._aim = _FIRST_MARGIN, _MARGIN_AIM * _FIRST_MARGIN
        if objective.on_boxes:
            self._margins.radii = extents * _COVERING_BOXES ** (-1 / max(self.free_inputs, 1))
        if objective.shared:
            self._scale_margin(len(objective.shared.atoms_by_input) ** -0.5)
        elif objective.on_boxes:
            self._margin, self._aim = 0.0, -_FIRST_SLACK
        self._penalty, self._first_shortfall, self._gradient_norm = _FIRST_PENALTY, 0.0, 0.0
        self._best = np.inf
        """The highest `worst` since the round has left no leeway."""
        self._skips = self._skips_left = 0

    @property
    def cost(self) -> int:
        """The number of operations in a run, times what Newton's method adds."""
        return len(self._margins.program) * self._margins.cost_factor

    @property
    def search_share(self) -> float:
        """The share of the searches that are not skipped, as things stand."""
        return 1 / (1 + self._skips)

    def search(self, weights: Weights, may_skip: bool) -> None:
        """Searches for the worst points, but seldom if that is costly and there is room to spare."""
        if may_skip and self._skips_left:
            self._skips_left -= 1
            return
        self.population.search(weights)
        entries = self._margins.program.entries * self._margins.cost_factor
        room = max(self.worst - self._margin - _FIRST_MARGIN, 0)
        self._skips = self._skips_left = int(min(entries / _ENTRIES_PER_SKIP, room / _ROOM_PER_SKIP))

    @property
    def worst(self) -> float:
        """The least score that the last search found."""
        return float(self.population.scores.min(initial=np.inf))

    @property
    def is_active(self) -> bool:
        return self.worst < self._margin

    @property
    def is_binding(self) -> bool:
        """It is about as tight as it may be."""
        return self.worst < self._margin + _FIRST_MARGIN

    @property
    def is_stuck(self) -> bool:
        """The round has not come near to meeting it."""
        return self._best < -max(_FIRST_MARGIN, _STUCK_SHARE * self._first_shortfall)

    def widen_margin(self) -> None:
        """Asks for more room, if the objective is met at the points in hand."""
        self._skips_left = 0
        if self.worst >= min(self._aim, 0) and self._margin < _LARGEST_MARGIN:
            self._scale_margin(_MARGIN_GROWTH if self._margin else _SLACK_GROWTH)

    def _scale_margin(self, factor: float) -> None:
        self._margin, self._aim = factor * self._margin, factor * self._aim

    def widen_boxes(self) -> None:
        """Doubles the boxes, or halves them if the bounds on these are out of reach."""
        self._margins.radii *= 1 / _RADIUS_GROWTH if self.is_stuck else _RADIUS_GROWTH

    def start_round(self, imitation_norm: float) -> None:
        """Notes how far the objective fails, and takes back a penalty that the last round has driven up."""
        self._first_shortfall, self._best = max(-self.worst, 0.0), -np.inf
        if self._gradient_norm:
            most = max(_NORM_RATIOS[0] * imitation_norm / self._gradient_norm, _PENALTIES[0])
            self._penalty = min(self._penalty, most)

    def adapt_penalty(self, done: float, imitation_norm: float) -> None:
        """Raises the penalty while the objective fails by more than it may at this share of a round.

        Otherwise it falls, as in dual ascent, so that it ends no higher than the objective needs. It also
        falls while its gradient is so long that it would drown the imitation's.
        """
        leeway = max(1 - done / TIGHT_FROM, 0) ** 2
        aim = (1 - leeway) * self._aim - leeway * self._first_shortfall
        most = _NORM_RATIOS[0] * (_NORM_RATIOS[1] / _NORM_RATIOS[0]) ** (done**2 * (self.worst < 0))
        if self.worst < aim and self._penalty * self._gradient_norm <= most * imitation_norm:
            self._penalty = min(self._penalty * _RISES[not leeway and self.worst < 0], _PENALTIES[1])
        elif self.is_active:
            self._penalty = max(self._penalty * _FALL, _PENALTIES[0])
        if not leeway:
            self._best = max(self._best, self.worst)

    def gradient(self, weights: Weights) -> Weights:
        """Differentiates the penalty: a squared hinge on each score, scaled to a slope of 1 at the worst."""
        order = np.argsort(self.population.scores.min(axis=1), kind="stable")
        rows = np.append(order[:_WORST_IN_BATCH], self._random.choice(order, _BATCH - _WORST_IN_BATCH))
        scores, pullback = self._margins.along_weights(weights, self.population.points[rows])
        slopes = ((self._margin - scores) / (self._margin - min(self.worst, self._aim, 0))).clip(
            0, _STEEPEST_HINGE
        )
        gradient = [np.nan_to_num(each, posinf=0.0, neginf=0.0) for each in pullback(-slopes / _BATCH)]
        # Through many steps of a loop, a single gradient can be large enough to undo all training.
        length = length_of(gradient)
        kept = min(length, _LARGEST_JUMP * self._gradient_norm or length)
        self._gradient_norm += _FORGETTING * (kept - self._gradient_norm) if self._gradient_norm else kept
        return [each * self._penalty * kept / (length or 1) for each in gradient]

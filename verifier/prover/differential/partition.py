"""Boxes that cover a domain, each with bounds on a difference. Those that reach too far are halved."""

import numpy as np

from verifier.jit.simd import padded
from verifier.prover.differential.bounding import DifferentialBounder
from verifier.prover.differential.relaxation import OLD, PAD
from verifier.prover.gates import truth_of_wires
from verifier.prover.near.clusters import Hierarchy
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.numerics import NOT_ZERO
from verifier.runtime.parallel import in_order
from verifier.runtime.storage import batches

# Tuning: no verdict's soundness depends on these.
_LINEAR_WEIGHT = 0.25
"""Halving does not lower a linear part's maximum, but it does bring a point of the box closer to it."""
_SMALLEST_SHARE = 2.0**-40


class Partition:
    """The boxes. `condition` has the domain, and as its circuit the assumptions that are not half-spaces."""

    def __init__(
        self, bounder: DifferentialBounder, condition: Problem, boxes: Floats, bounds: Floats
    ) -> None:
        self._bounder, self._condition = bounder, condition
        has_atoms = (condition.gates.wires < len(condition.gates.strict)).any()
        self._atoms = DifferentialBounder(condition.layers, condition.layers, OLD) if has_atoms else None
        self._ranges = np.diff(condition.domain.outer_box, axis=0)[0] + NOT_ZERO
        self.boxes = boxes
        """[boxes, 2, inputs]. Neighbours stay side by side, so that a batch has many inactive neurons."""
        self.bounds = bounds
        """[boxes, 2]: upper bounds on minus the difference, and on the difference."""
        self._axes = np.full(len(boxes), -1)
        self._slopes = np.zeros((len(boxes), boxes.shape[2]), np.int8)

    @property
    def proved(self) -> Floats:
        # Here and below by column: numpy is ten times slower along an axis of two.
        return np.array([column.max(initial=-np.inf) for column in self.bounds.T])

    def worst(self, levels: Floats, most: int) -> Indices:
        """Lists up to this many boxes that reach above the levels and can be halved, the highest first."""
        with np.errstate(invalid="ignore"):
            excess = np.fmax(self.bounds[:, 0] - levels[0], self.bounds[:, 1] - levels[1])
        chosen = np.flatnonzero((excess > 0) & (self._axes >= 0))
        if len(chosen) > most:
            chosen = chosen[np.argpartition(-excess[chosen], most)[:most]]
        return chosen[np.argsort(-excess[chosen], kind="stable")]

    def candidates(self, chosen: Indices) -> Floats:
        """Lists each box's centre, and the corners where the linear part is lowest and highest."""
        boxes = self.boxes[chosen]
        centres, moves = boxes.mean(axis=1), (boxes[:, 1] - boxes[:, 0]) / 2 * self._slopes[chosen]
        points: Floats = np.clip([centres, centres - moves, centres + moves], boxes[:, 0], boxes[:, 1])
        return points.reshape(-1, boxes.shape[2])

    def halve(self, chosen: Indices, budget: Budget) -> None:
        chosen = np.sort(chosen)
        copies = np.ones(len(self.boxes), np.int64)
        copies[chosen] = 2
        axes, first = self._axes[chosen], chosen + np.arange(len(chosen))
        self._keep(np.repeat(np.arange(len(copies)), copies))
        self._divide(first, axes)
        self.bound(np.column_stack([first, first + 1]).ravel(), budget)

    def _divide(self, first: Indices, axes: Indices) -> None:
        """Shares out each of these boxes between itself and its copy, which comes next."""
        below = above = self.boxes[first, :, axes].mean(axis=1)
        options = self._condition.split_options
        for j in self._condition.domain.discrete:
            values = slice(options.starts[j], options.starts[j + 1])
            place = np.searchsorted(options.high[values], below).clip(1, values.stop - values.start - 1)
            below = np.where(axes == j, options.high[values][place - 1], below)
            above = np.where(axes == j, options.low[values][place], above)
        self.boxes[first, 1, axes], self.boxes[first + 1, 0, axes] = below, above

    def drop_below(self, levels: Floats) -> None:
        """Forgets the boxes that are proved not to reach either level."""
        down, up = self.bounds.T
        is_possible = np.minimum(down, up) > -np.inf
        self._keep(np.flatnonzero(((down >= levels[0]) | (up >= levels[1])) & is_possible))

    def _keep(self, kept: Indices) -> None:
        self.boxes, self.bounds = self.boxes.take(kept, axis=0), self.bounds.take(kept, axis=0)
        self._axes, self._slopes = self._axes.take(kept), self._slopes.take(kept, axis=0)

    def bound(self, chosen: Indices, budget: Budget) -> None:
        """Bounds these boxes. Those that there is no time for keep the bounds that they had."""
        # Whole vectors, so that a box is in the same batch of eight on any number of cores.
        size = min(self._bounder.batch_size, padded(len(chosen) // budget.jobs + 1))
        parts = [chosen[part] for part in batches(len(chosen), size)]

        def work(part: Indices) -> None:
            if part is parts[0] or not budget.spent:
                self._bound_batch(part)

        list(in_order(work, parts, budget))

    def _bound_batch(self, part: Indices) -> None:
        low, high = self.boxes[part, 0], self.boxes[part, 1]
        found = self._bounder.bound(low, high)
        bounds = np.minimum(self.bounds[part], np.column_stack([-found.low[0], found.high[0]]))
        is_possible, is_sure = self._meets_assumptions(low, high)
        bounds[~is_possible] = -np.inf
        shares = (high - low) / self._ranges
        scores = np.nan_to_num(found.split_scores + _LINEAR_WEIGHT * abs(found.gains[0]), posinf=0.0).T
        scores /= scores.max(axis=1, keepdims=True) + NOT_ZERO
        # On the edge of the assumptions, an input may need halving although the difference ignores it.
        scores += (
            shares / (shares.max(axis=1, keepdims=True) + NOT_ZERO) * np.where(is_sure, 1e-3, 2)[:, None]
        )
        scores[(shares < _SMALLEST_SHARE) | (high - low <= 4 * np.spacing(np.maximum(-low, high)))] = -1
        self._axes[part] = np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1)
        self.bounds[part], self._slopes[part] = bounds, np.sign(np.nan_to_num(found.gains[0])).T

    def _meets_assumptions(self, low: Floats, high: Floats) -> tuple[Flags, Flags]:
        """Tells for each box whether some point may meet them; and, only as a guide, whether all do."""
        cuts = self._condition.cuts
        rising, falling = np.maximum(cuts[:, :-1], 0).T, np.minimum(cuts[:, :-1], 0).T
        size = np.maximum(-low, high) @ (rising - falling) + abs(cuts[:, -1])
        possible = ~(high @ rising + low @ falling + cuts[:, -1] < -PAD * size).any(axis=1)
        sure = (low @ rising + high @ falling + cuts[:, -1] >= 0).all(axis=1)
        if self._atoms is not None:
            atoms, gates = self._atoms.bound(low, high), self._condition.gates
            possible &= truth_of_wires(gates, atoms.high >= 0)[-1]
            sure &= truth_of_wires(gates, atoms.low >= 0)[-1]
        return possible, np.asarray(sure)


class NearPartition(Partition):
    """Covers a domain that is near a trace. Each box stands for its part of one cluster's neighbourhoods.

    It is divided between the cluster's halves, unless the rows differ by little beside its width.
    """

    def __init__(self, bounder: DifferentialBounder, condition: Problem, difference: Problem) -> None:
        """The domain of `difference` must hold every point that meets the condition."""
        self._domain, self._hierarchy = difference.domain, Hierarchy(difference)
        super().__init__(bounder, condition, np.array(self._domain.hull_box)[None], np.full((1, 2), np.inf))
        self._clusters = [self._hierarchy.root]

    def _divide(self, first: Indices, axes: Indices) -> None:
        by_rows = np.array([self._is_wide(k) for k in first.tolist()], bool)
        super()._divide(first[~by_rows], axes[~by_rows])
        for k in first[by_rows].tolist():
            for place, half in enumerate(self._hierarchy.halves(self._clusters[k]), k):
                (low, high), (least, most) = self.boxes[place], self._domain.box_around(half.rows)
                self._clusters[place] = half
                self.boxes[place] = np.maximum(low, least), np.minimum(high, most)
        # A half may miss the box, and a row's range for a discrete input may have no value on one side.
        both = np.concatenate([first, first + 1])
        self.bounds[both[(self.boxes[both, 0] > self.boxes[both, 1]).any(axis=1)]] = -np.inf

    def _is_wide(self, box: int) -> bool:
        return self._hierarchy.is_wide_for(self._clusters[box], *self.boxes[box])

    def _keep(self, kept: Indices) -> None:
        super()._keep(kept)
        self._clusters = [self._clusters[k] for k in kept.tolist()]

"""A training tree with the examples that reach each node, which growing and refining both work on."""

import copy

import numpy as np

from verifier.core.network.tree import MAX_DEPTH
from verifier.runtime.arrays import Floats, Indices
from verifier.surrogate.learning.arrays import OBLIQUE, Examples, TrainingTree
from verifier.surrogate.learning.hard_kernels import HardWorkspace, add_moments, split_gains, sweep
from verifier.surrogate.learning.soft_kernels import SQUARED_ERROR, Schedule, SoftWorkspace, descend

# Tuning: no verdict's soundness depends on these.
_MOMENT_EXAMPLES, _LEAST_STD = 256, 1e-3


class TreeFit:
    """After each method, the examples are routed and every leaf is the best one for those that reach it."""

    cost: float
    """The number of wrong actions, or the squared error."""

    def __init__(self, data: Examples, tree: TrainingTree) -> None:
        self.data, self.tree = data, tree
        (nodes, columns, terms), count = tree.parameters.shape, len(data.x)
        self.work = HardWorkspace(
            order=np.arange(count),
            start=np.zeros(nodes, np.int64),
            stop=np.full(nodes, count),
            depth=np.zeros(nodes, np.int64),
            stack=np.zeros(nodes, np.int64),
            cost=np.zeros(nodes),
            child_cost=np.zeros((nodes, 2)),
            example_cost=np.zeros(count),
            other_side_cost=np.zeros(count),
            histogram=np.zeros((data.inputs, data.thresholds.shape[1] + 1)),
            sums=np.zeros((columns, terms)),
            gram=np.zeros((terms, terms)),
        )
        self.update()

    def copy(self) -> "TreeFit":
        other = copy.copy(self)
        other.tree, other.work = self.tree.copy(), HardWorkspace._make([array.copy() for array in self.work])
        return other

    def rows(self, node: int) -> Indices:
        return self.work.order[self.work.start[node] : self.work.stop[node]]

    def may_split(self, node: int) -> bool:
        depths = self.work.depth
        depth = depths[node] if self.tree.is_leaf(node) else depths[self.tree.subtree(node)].max()
        return bool(len(self.rows(node)) > 1 and depth < MAX_DEPTH)

    def update(self, top: int = 0, score: bool = False, optimise: bool = False) -> None:
        """Restores the invariant after a change at or below `top`. See `sweep` for the options."""
        self.cost = sweep(self.tree, top, self.data, self.work, score or optimise, optimise)

    def leaf_cost(self, leaf: int) -> float:
        return float(self.work.cost[leaf])

    def gains(self, node: int) -> Floats:
        """Returns [input, threshold]: how much each axis split would lower the node's impurity."""
        law = self.tree.parameters[node : node + 1] * self.tree.is_leaf(node)
        gains = np.empty(self.data.thresholds.shape)
        histogram = np.zeros((*self.work.histogram.shape, law.shape[1] + 1))
        split_gains(self.data, self.rows(node), law, histogram, gains)
        return gains

    def standardisation(self, nodes: Indices) -> tuple[Floats, Floats]:
        """Returns the mean and 1 / std, [node, input + 1]. The latter is 0 where an input does not vary."""
        mean, square = np.zeros((2, len(self.tree.children), self.data.inputs + 1))
        add_moments(self.data.x, self.work, nodes, _MOMENT_EXAMPLES, mean, square)
        std = np.sqrt(np.maximum(square - mean**2, 0))
        inverse_std = (std > _LEAST_STD) / np.maximum(std, _LEAST_STD)
        mean[:, -1], inverse_std[:, -1] = 0.0, 1.0
        return mean, inverse_std

    def standardised_weights(self, splits: Indices, inverse_std: Floats) -> Floats:
        """Returns [split, input]: each weight times its input's std among the split's examples."""
        scales = inverse_std[splits, :-1]
        return self.tree.parameters[splits, 0, :-1] * (scales > 0) / np.where(scales > 0, scales, 1)

    def train_soft(self, top: int, schedule: Schedule, random: np.random.Generator) -> None:
        """Trains the subtree as a soft tree, and its splits come out oblique. Outputs get `SQUARED_ERROR`."""
        tree, rows = self.tree, self.rows(top)
        if not len(rows):
            return
        nodes = np.array(tree.subtree(top))
        splits, (mean, inverse_std) = nodes[tree.children[nodes, 0] >= 0], self.standardisation(nodes)
        norms = np.linalg.norm(self.standardised_weights(splits, inverse_std), axis=1)
        tree.parameters[splits, 0] /= np.where(norms > 0, norms, 1)[:, None]
        tree.feature[splits] = OBLIQUE
        schedule = schedule if self.data.is_discrete else schedule._replace(loss=SQUARED_ERROR)
        batches = rows[random.integers(len(rows), size=schedule.iterations * schedule.batch)]
        descend(tree, top, self.data, batches, schedule, soft_workspace(tree, mean, inverse_std))
        self.update(top)


def soft_workspace(tree: TrainingTree, mean: Floats, inverse_std: Floats) -> SoftWorkspace:
    """Allocates the arrays for training this tree as a soft one."""
    nodes, columns, _ = shape = tree.parameters.shape
    return SoftWorkspace(
        mean=mean,
        inverse_std=inverse_std,
        gradient=np.zeros(shape),
        first_moment=np.zeros(shape),
        second_moment=np.zeros(shape),
        prediction=np.zeros((nodes, columns)),
        log_prediction=np.zeros((nodes, columns)),
        p_reach=np.zeros(nodes),
        p_second=np.zeros(nodes),
        value=np.zeros(nodes),
        visited=np.zeros(nodes + 1, np.int64),
    )

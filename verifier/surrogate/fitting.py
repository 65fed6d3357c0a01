"""A sapling together with the examples that reach each node: what growth and refinement both work on."""

import copy

import numpy as np

from verifier.arrays import Floats, Indices
from verifier.network.tree import MAX_DEPTH
from verifier.surrogate.hard_kernels import DEPTH, START, STOP, Census, describe_nodes, split_gains, sweep
from verifier.surrogate.sapling import OBLIQUE, Examples, Sapling, axis_weights
from verifier.surrogate.soft_kernels import Descent, Schedule, descend

_RIDGE = 1e-7
"""Keeps a law defined in a leaf whose examples span too few directions."""
_FRAME_EXAMPLES = 256
_LEAST_SPREAD = 1e-3
_UNSEEN_SHARE = 0.01
"""Of a leaf's probability, this much is spread over all actions, so that training can change it."""


class Fit:
    """After each method, the census is up to date and every leaf is the best one for its examples."""

    def __init__(self, data: Examples, tree: Sapling) -> None:
        self.data, self.tree = data, tree
        size, columns, terms = tree.numbers.shape
        spans = np.zeros((size, 3), np.int64)
        spans[0, STOP] = len(data.x)
        self.census = Census(
            np.arange(len(data.x)),
            spans,
            np.zeros(size, np.int64),
            np.zeros((size, 3)),
            np.zeros((data.inputs, data.edges.shape[1] + 1)),
            np.zeros((2, len(data.x))),
            np.zeros((size, columns, terms)),
            np.zeros((size, terms, terms)),
        )
        self._energy = float(np.square(data.targets).sum())
        self.cost = 0.0
        """The number of wrong actions, or the squared error."""
        self.update()

    def copy(self) -> "Fit":
        twin = copy.copy(self)
        twin.tree, twin.census = self.tree.copy(), Census._make(map(np.copy, self.census))
        return twin

    def rows(self, node: int) -> Indices:
        return self.census.order[self.census.spans[node, START] : self.census.spans[node, STOP]]

    def may_split(self, node: int) -> bool:
        deepest = self.census.spans[self.tree.below(node), DEPTH].max()
        return len(self.rows(node)) > 1 and bool(deepest < MAX_DEPTH)

    def update(self, top: int = 0, compares: bool = False, moves: bool = False) -> None:
        """After a change at or below `top`. See `sweep` for the options."""
        tree, first = self.tree, self.data.first_term
        sweep(tree, top, self.data, self.census, compares or moves, moves)
        leaves = tree.leaves
        sums = self.census.sums[leaves, :, first:]
        if self.data.is_discrete:
            counts = sums[:, :, 0]
            tree.action[leaves] = counts.argmax(axis=1)
            shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
            tree.numbers[leaves, :, -1] = np.log(shares + _UNSEEN_SHARE / counts.shape[1])
            self.cost = float(len(self.data.x) - counts.max(axis=1).sum())
        else:
            squares = self.census.squares[leaves, first:, first:]
            ridge = _RIDGE * (1 + squares[:, -1:, -1:]) * np.eye(squares.shape[1])
            laws = np.linalg.solve(squares + ridge, sums.transpose(0, 2, 1)).transpose(0, 2, 1)
            tree.numbers[leaves, :, first:] = laws
            self.cost = max(self._energy - float((laws * (2 * sums - laws @ squares)).sum()), 0.0)

    def leaf_cost(self, leaf: int) -> float:
        rows, data = self.rows(leaf), self.data
        if data.is_discrete:
            return float(len(rows) - self.census.sums[leaf, :, -1].max())
        explained = (
            self.tree.numbers[leaf, :, data.first_term :] * self.census.sums[leaf, :, data.first_term :]
        )
        return max(float(np.square(data.targets[rows]).sum() - explained.sum()), 0.0)

    def gains(self, node: int) -> Floats:
        """[input, edge]: how much purer each axis split would make the node's examples."""
        data, edges = self.data, self.data.edges.shape
        law = self.tree.numbers[node : node + 1] * (self.tree.children[node, 0] < 0)
        gains = np.empty(edges)
        split_gains(data, self.rows(node), law, np.zeros((edges[0], edges[1] + 1, law.shape[1] + 1)), gains)
        return gains

    def split_on(self, node: int, feature: int, edge: int) -> None:
        self.tree.split(
            node, axis_weights(self.data.inputs, feature, self.data.edges[feature, edge]), feature
        )
        self.update(node)

    def frames(self, nodes: Indices) -> Floats:
        """See `Descent.frames`. An input that does not vary in a node gets no weight there."""
        moments = np.zeros((len(self.tree.children), 2, self.data.inputs + 1))
        describe_nodes(self.data.x, self.census, nodes, _FRAME_EXAMPLES, moments)
        spread = np.sqrt(np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0))
        moments[:, 1] = (spread > _LEAST_SPREAD) / np.maximum(spread, _LEAST_SPREAD)
        moments[:, :, -1] = 0.0, 1.0
        return moments

    def soften(self, top: int, plan: Schedule, random: np.random.Generator) -> None:
        """Trains the subtree as a differentiable tree. Its splits come out oblique."""
        tree, rows = self.tree, self.rows(top)
        if not len(rows):
            return
        nodes = np.array(tree.below(top))
        splits, frames = nodes[tree.children[nodes, 0] >= 0], self.frames(nodes)
        sizes = np.linalg.norm(self.standard_weights(splits, frames), axis=1)
        tree.numbers[splits, 0] /= np.where(sizes > 0, sizes, 1)[:, None]
        tree.feature[splits] = OBLIQUE
        size, columns, _ = tree.numbers.shape
        slopes, visited = np.zeros((3, *tree.numbers.shape)), np.zeros(size + 1, np.int64)
        work = Descent(frames, slopes, np.zeros((size, 2, columns)), np.zeros((size, 3)), visited)
        descend(
            tree, top, self.data, rows[random.integers(len(rows), size=plan.steps * plan.batch)], plan, work
        )
        self.update(top)

    def standard_weights(self, splits: Indices, frames: Floats) -> Floats:
        """[split, input]: each weight times its input's spread among the examples that reach the split."""
        scales = frames[splits, 1, :-1]
        weights: Floats = self.tree.numbers[splits, 0, :-1] * (scales > 0) / np.where(scales > 0, scales, 1)
        return weights

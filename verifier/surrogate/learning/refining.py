"""Improves a grown tree by simulated annealing (Kirkpatrick et al., 1983), with moves of our own.

A move regrows a subtree or inserts a split, grows too many splits, optimises all, and prunes the weakest.
"""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from verifier.runtime.budget import Budget
from verifier.surrogate.learning.arrays import TrainingTree, axis_weights
from verifier.surrogate.learning.fitting import TreeFit
from verifier.surrogate.learning.growing import add_oblique_split
from verifier.surrogate.learning.soft_kernels import AGREEMENT, Schedule

# Tuning: no verdict's soundness depends on these.
SPARE_NODES = 3  # A move looks ahead by growing up to this many splits too many.
_QUICK = Schedule(AGREEMENT, 150, 128, sharpness=(6.0, 30.0), rate=(0.04, 0.005), smoothing=(0.1, 0.5))
_THOROUGH = Schedule(AGREEMENT, 1500, 512, sharpness=(12.0, 150.0), rate=(0.01, 0.0005), smoothing=(0.3, 2.0))
_QUICK_SWEEPS, _THOROUGH_SWEEPS = 2, 10
_FIRST_TEMPERATURE = 0.01  # As a share of the cost.
_REGROW_PROBABILITY, _INSERT_PROBABILITY = 0.4, 0.3


@dataclass(frozen=True)
class Refiner:
    """Once its budget is spent, it leaves trees as they are and makes no further move."""

    nodes: int
    oblique: bool
    random: np.random.Generator
    budget: Budget

    def optimise(self, fit: TreeFit, thoroughly: bool = False) -> TreeFit:
        """Improves the splits and keeps the shape: axis splits one by one, and oblique ones by descent."""
        if self.budget.spent:
            return fit
        if self.oblique:
            trained = fit.copy()
            trained.train_soft(0, _THOROUGH if thoroughly else _QUICK, self.random)
            return trained if trained.cost <= fit.cost or not thoroughly else fit
        for _ in range(_THOROUGH_SWEEPS if thoroughly else _QUICK_SWEEPS):
            before = fit.cost
            fit.update(optimise=True)
            if fit.cost >= before or self.budget.spent:
                break
        return fit

    def anneal(self, fit: TreeFit, moves: int) -> Iterator[TreeFit]:
        """Yields the best tree so far, at the start and after each move."""
        yield (best := fit)
        for done in range(moves):
            if not best.cost or self.budget.spent:
                break
            trial, temperature = self._move(fit.copy()), _FIRST_TEMPERATURE * (1 - done / moves)
            if trial.cost <= fit.cost * (1 + temperature * self.random.exponential()):
                fit = trial
            if trial.cost < best.cost:
                best = trial
            yield best

    def restart(self, fit: TreeFit) -> TreeFit:
        """Grows a new tree from a random root. As a move, it would lose to trees that are far along."""
        return fit if self.budget.spent else self._regrow(fit.copy(), 0)

    def _move(self, fit: TreeFit) -> TreeFit:
        splits, draw = fit.tree.splits, self.random.random()
        if len(splits) and draw < _REGROW_PROBABILITY:
            leaves = _leaf_counts(fit.tree)
            weights = {node: (2 * leaves[node] - 1) ** -0.5 for node in splits.tolist()}
            return self._regrow(fit, self._choose(weights))
        if len(splits) and draw < _REGROW_PROBABILITY + _INSERT_PROBABILITY:
            self._split(fit, int(splits[self.random.integers(len(splits))]), explore=True)
        return self._grow_and_prune(fit)

    def _choose(self, weights: dict[int, float]) -> int:
        """Draws a key. It is many times quicker than `Generator.choice`, during which other threads wait."""
        ends = [*accumulate(weights.values())]
        return [*weights][bisect(ends, self.random.random() * ends[-1], hi=len(ends) - 1)]

    def _regrow(self, fit: TreeFit, node: int) -> TreeFit:
        fit.tree.replace_by_leaf(node)
        fit.update(node)
        self._split(fit, node, explore=True)
        return self._grow_and_prune(fit)

    def _grow_and_prune(self, fit: TreeFit) -> TreeFit:
        costs = {leaf: fit.leaf_cost(leaf) for leaf in fit.tree.leaves.tolist()}
        for _ in range(self.nodes + int(self.random.integers(1, SPARE_NODES + 1)) - len(fit.tree.splits)):
            if not any(costs.values()) or self.budget.spent:
                break
            leaf = self._choose({leaf: cost * cost for leaf, cost in costs.items()})
            del costs[leaf]
            self._split(fit, leaf)
            costs |= {child: fit.leaf_cost(child) for child in fit.tree.children[leaf].tolist() if child >= 0}
        fit = self.optimise(fit)
        prune(fit, self.nodes)
        return self.optimise(fit)

    def _split(self, fit: TreeFit, node: int, explore: bool = False) -> None:
        """Inserts a split. Above an old one, the new leaf takes the side with fewer examples."""
        if not fit.may_split(node):
            return
        random, data, is_leaf = self.random, fit.data, fit.tree.is_leaf(node)
        if self.oblique and is_leaf:
            return add_oblique_split(fit, node, random)
        gains = fit.gains(node)
        if explore or data.first_term == 0:
            # The split that gains most at once is often not the one that leads to the best subtree.
            jitter = random.random(gains.shape)
            scores = np.sqrt(gains) * jitter**0.25 * random.random((len(gains), 1))
            if random.random() < 0.5:
                scores = (gains > 0) * jitter * gains.max(axis=1, keepdims=True) ** 0.05
        else:
            scores = gains * random.uniform(0.5, 1, (len(gains), 1))
        if scores.max() > 0:
            feature, k = divmod(int(scores.argmax()), scores.shape[1])
            weights = axis_weights(data.inputs, feature, data.thresholds[feature, k])
            fit.tree.insert_split(node, weights, feature)
            fit.update(node)
            first, second = fit.tree.children[node].tolist()
            if not is_leaf and len(fit.rows(first)) < len(fit.rows(second)):
                fit.tree.children[node] = second, first
                fit.update(node)


def _leaf_counts(tree: TrainingTree) -> list[int]:
    children, counts = tree.children.tolist(), [1] * len(tree.children)
    for node in reversed(tree.subtree(0)):
        first, second = children[node]
        if first >= 0:
            counts[node] = counts[first] + counts[second]
    return counts


def prune(fit: TreeFit, nodes: int, tolerance: float = 0.0) -> None:
    """Prunes to `nodes` splits, and further while a split saves no more than `tolerance`.

    As in CART's weakest-link pruning, the split with the least added cost per removed split goes first. Here
    one of its children takes its place.
    """
    tree = fit.tree
    while len(splits := tree.splits):
        fit.update(score=True)
        # Keeping one child removes as many splits as the other child has leaves.
        removed, excess = np.array(_leaf_counts(tree))[tree.children[splits, ::-1]], len(splits) - nodes
        added_cost = fit.work.child_cost[splits] - fit.work.cost[splits, None]
        added_cost /= np.minimum(removed, max(excess, 1))
        weakest, side = divmod(int(added_cost.argmin()), 2)
        if excess <= 0 and added_cost[weakest, side] > tolerance:
            break
        tree.replace_by_child(int(splits[weakest]), side)
        fit.update(int(splits[weakest]))
        if tolerance == 0 and len(tree.splits) <= nodes:
            break

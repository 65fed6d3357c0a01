"""Improves a grown tree as a whole: polish every split, prune what does least, and regrow elsewhere."""

from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from verifier.surrogate.fitting import Fit
from verifier.surrogate.growing import split_at_random, train_node
from verifier.surrogate.sapling import Sapling
from verifier.surrogate.soft_kernels import AGREEMENT, SQUARED_ERROR, Schedule

SPARE_NODES = 3
"""A round grows up to this many nodes beyond the budget before it prunes, which is its look-ahead."""
_POLISH = Schedule(AGREEMENT, 150, 128, sharpness=(6.0, 30.0), rate=(0.04, 0.005), mercy=(0.1, 0.5))
_FINISH = Schedule(AGREEMENT, 1500, 512, sharpness=(12.0, 150.0), rate=(0.01, 0.0005), mercy=(0.3, 2.0))
_SWEEPS, _MOST_SWEEPS = 2, 10
_SLACK = 0.01
"""At first, a tree that is worse by about this share may still be walked on to."""
_FELLING_SHARE, _INSERTING_SHARE = 0.4, 0.3
"""Of the rounds: those that regrow a whole subtree, and those that put a new split above an old one."""


class Refiner:
    def __init__(self, nodes: int, oblique: bool, random: np.random.Generator) -> None:
        self._nodes, self._oblique, self.random = nodes, oblique, random

    def polish(self, fit: Fit, thoroughly: bool = False) -> Fit:
        """Keeps the shape. Axis splits take turns to be the best they can; oblique ones descend together."""
        if self._oblique:
            plan = _FINISH if thoroughly else _POLISH
            softened = fit.copy()
            softened.soften(
                0, plan if fit.data.is_discrete else plan._replace(loss=SQUARED_ERROR), self.random
            )
            return softened if softened.cost <= fit.cost or not thoroughly else fit
        for _ in range(_MOST_SWEEPS if thoroughly else _SWEEPS):
            before = fit.cost
            fit.update(moves=True)
            if fit.cost >= before:
                break
        return fit

    def search(self, fit: Fit, rounds: int) -> Iterator[Fit]:
        """The best tree so far, round by round, on a walk that early on also accepts slightly worse ones."""
        yield (best := fit)
        for done in range(rounds):
            if not best.cost:
                break
            trial = self._vary(fit.copy())
            if trial.cost <= fit.cost * (1 + _SLACK * (1 - done / rounds) * self.random.exponential()):
                fit = trial
            if trial.cost < best.cost:
                best = trial
            yield best

    def restarted(self, fit: Fit) -> Fit:
        """A new tree with another root. On a walk, it could not compete with trees that are far along."""
        fit = fit.copy()
        fit.tree.fell(0)
        fit.update()
        self._split(fit, 0, blindly=True)
        return self._regrown(fit)

    def _vary(self, fit: Fit) -> Fit:
        random, splits, move = self.random, fit.tree.splits, self.random.random()
        if len(splits) and move < _FELLING_SHARE:
            leaves = _leaves_below(fit.tree)
            node = self._drawn({node: (2 * leaves[node] - 1) ** -0.5 for node in splits.tolist()})
            fit.tree.fell(node)
            fit.update(node)
            self._split(fit, node, blindly=True)
        elif len(splits) and move < _FELLING_SHARE + _INSERTING_SHARE:
            self._split(fit, int(splits[random.integers(len(splits))]), blindly=True)
        return self._regrown(fit)

    def _drawn(self, weights: dict[int, float]) -> int:
        """Many times quicker than `Generator.choice`, during which other threads would wait."""
        ends = [*accumulate(weights.values())]
        return [*weights][bisect(ends, self.random.random() * ends[-1], hi=len(ends) - 1)]

    def _regrown(self, fit: Fit) -> Fit:
        self._grow(fit, self._nodes + int(self.random.integers(1, SPARE_NODES + 1)))
        fit = self.polish(fit)
        prune(fit, self._nodes)
        return self.polish(fit)

    def _split(self, fit: Fit, node: int, blindly: bool = False) -> None:
        """Above a split, the new node cuts a leaf off from it, on the side with fewer examples."""
        if not fit.may_split(node):
            return
        random, is_leaf = self.random, fit.tree.children[node, 0] < 0
        if self._oblique and is_leaf:
            split_at_random(fit, node, random)
            train_node(fit, node, random)
            return
        gains = fit.gains(node)
        if blindly or fit.data.first_term == 0:
            # The split that gains most at once is often not the one that leads to the best subtree.
            noise = random.random(gains.shape)
            scores = np.sqrt(gains) * noise**0.25 * random.random((len(gains), 1))
            if random.random() < 0.5:
                scores = (gains > 0) * noise * gains.max(axis=1, keepdims=True) ** 0.05
        else:
            scores = gains * random.uniform(0.5, 1, (len(gains), 1))
        if scores.max() > 0:
            feature, edge = divmod(int(scores.argmax()), scores.shape[1])
            fit.split_on(node, feature, edge)
            first, second = fit.tree.children[node].tolist()
            if not is_leaf and len(fit.rows(first)) < len(fit.rows(second)):
                fit.tree.children[node] = second, first
                fit.update(node)

    def _grow(self, fit: Fit, nodes: int) -> None:
        costs = {leaf: fit.leaf_cost(leaf) for leaf in fit.tree.leaves.tolist()}
        for _ in range(nodes - len(fit.tree.splits)):
            if not any(costs.values()):
                break
            leaf = self._drawn({leaf: cost * cost for leaf, cost in costs.items()})
            del costs[leaf]
            self._split(fit, leaf)
            costs.update(
                {child: fit.leaf_cost(child) for child in fit.tree.children[leaf].tolist() if child >= 0}
            )


def _leaves_below(tree: Sapling) -> list[int]:
    children, counts = tree.children.tolist(), [1] * len(tree.children)
    for node in reversed(tree.below(0)):
        first, second = children[node]
        if first >= 0:
            counts[node] = counts[first] + counts[second]
    return counts


def prune(fit: Fit, nodes: int, tolerance: float = 0.0) -> None:
    """Down to this many splits, and on while a split saves no more than `tolerance`."""
    tree = fit.tree
    while len(splits := tree.splits):
        fit.update(compares=True)
        costs = fit.census.costs[splits]
        # Keeping one child frees as many splits as the other child has leaves.
        freed, excess = np.array(_leaves_below(tree))[tree.children[splits, ::-1]], len(splits) - nodes
        damage = (costs[:, :2] - costs[:, 2:]) / np.minimum(freed, max(excess, 1))
        place, side = divmod(int(damage.argmin()), 2)
        if excess <= 0 and damage[place, side] > tolerance:
            break
        tree.bypass(int(splits[place]), side)
        fit.update(int(splits[place]))
        if tolerance == 0 and len(tree.splits) <= nodes:
            break

"""Grows and hardens a differentiable decision tree, asymmetric or full.

The method is that of Van Puyvelde, Zareh and Develder, "Interpretable reinforcement learning for heat pump
control through asymmetric differentiable decision trees". `_divergence` and `harden` depart from the paper.
"""

import numpy as np

from verifier.runtime.budget import Budget
from verifier.runtime.numerics import NOT_ZERO
from verifier.runtime.overrun import is_too_late_to_start
from verifier.surrogate.learning.arrays import Examples, TrainingTree, axis_weights
from verifier.surrogate.learning.fitting import TreeFit
from verifier.surrogate.learning.soft_kernels import DIVERGENCE, Schedule

# Tuning: no verdict's soundness depends on these.
_ONE_SPLIT = Schedule(DIVERGENCE, iterations=80, batch=64, sharpness=(2.0, 12.0), rate=(0.2, 0.02))
_WHOLE_TREE = Schedule(DIVERGENCE, iterations=600, batch=64, sharpness=(1.0, 12.0), rate=(0.1, 0.01))
_NO_DIVERGENCE = 1e-9


def _divergence(fit: TreeFit, leaf: int) -> float:
    """Returns the least KL(teacher || leaf), summed over the leaf's examples, or their squared error.

    The paper's algorithm 1 writes the other direction, and does not say whether to sum or to average.
    """
    if not fit.may_split(leaf):
        return 0.0
    if not fit.data.is_discrete:
        return fit.leaf_cost(leaf)
    targets = fit.data.targets[fit.rows(leaf)]
    logs = np.log(np.maximum(targets, NOT_ZERO)) - np.log(np.maximum(targets.mean(axis=0), NOT_ZERO))
    return float((targets * logs).sum())


def _split_at_random(fit: TreeFit, leaf: int, random: np.random.Generator) -> None:
    """Splits a leaf in a random direction, through the mean of its examples."""
    mean, inverse_std = fit.standardisation(np.array([leaf]))
    weights = random.normal(size=fit.data.inputs + 1) * inverse_std[leaf]
    weights[-1] = -weights[:-1] @ mean[leaf, :-1]
    fit.tree.insert_split(leaf, weights)
    fit.update(leaf)


def add_oblique_split(fit: TreeFit, leaf: int, random: np.random.Generator) -> None:
    """Splits a leaf, and trains the new split and its two leaves on the examples that reach it."""
    _split_at_random(fit, leaf, random)
    fit.train_soft(leaf, _ONE_SPLIT, random)


def harden(fit: TreeFit, node: int) -> None:
    """Makes a split an axis split on the input with the largest standardised weight, and refits it.

    The paper takes the largest weight, whatever its sign and the input's scale, and gives no threshold.
    """
    tree, nodes = fit.tree, np.array([node])
    [weights] = fit.standardised_weights(nodes, fit.standardisation(nodes)[1])
    feature = tree.feature[node] = int(np.abs(weights).argmax())
    if weights[feature] < 0:
        tree.children[node] = tree.children[node, ::-1].copy()
    threshold = fit.data.thresholds[feature, fit.gains(node)[feature].argmax()]
    tree.parameters[node, 0] = axis_weights(len(weights), feature, threshold if threshold < np.inf else 0.0)
    fit.update(node)


def grow_asymmetric(
    data: Examples, nodes: int, spare: int, oblique: bool, random: np.random.Generator, budget: Budget
) -> TreeFit:
    """Splits the leaf that is farthest from the teacher, up to `nodes` times, and leaves room for `spare`."""
    fit = TreeFit(data, TrainingTree.single_leaf(data, nodes + spare))
    divergences = {0: _divergence(fit, 0)}
    for _ in range(nodes):
        leaf = max(divergences, key=divergences.__getitem__)
        if divergences.pop(leaf) <= _NO_DIVERGENCE or is_too_late_to_start(budget):
            break
        add_oblique_split(fit, leaf, random)
        if not oblique:
            harden(fit, leaf)
        divergences |= {child: _divergence(fit, child) for child in fit.tree.children[leaf].tolist()}
    return fit


def grow_full(data: Examples, nodes: int, oblique: bool, random: np.random.Generator) -> TreeFit:
    """Puts every leaf at the same depth, and trains all nodes at once."""
    fit = TreeFit(data, TrainingTree.single_leaf(data, nodes))
    for _ in range(nodes.bit_length()):
        for leaf in fit.tree.leaves.tolist():
            _split_at_random(fit, leaf, random)
    fit.train_soft(0, _WHOLE_TREE, random)
    for node in fit.tree.subtree(0):
        if not oblique and not fit.tree.is_leaf(node):
            harden(fit, node)
    return fit

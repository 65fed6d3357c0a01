"""Trains a soft decision tree (Frosst and Hinton, 2017) by gradient descent with Adam (Kingma and Ba, 2015).

A split sends an example to its second child with the probability `sigmoid(sharpness * weights @ x)`.
"""

import math
from typing import NamedTuple

from verifier.jit.decorators import inline, kernel, routine
from verifier.runtime.arrays import Floats, Indices
from verifier.surrogate.learning.arrays import FREE, LEAF, Examples, TrainingTree
from verifier.surrogate.learning.hard_kernels import dot

DIVERGENCE, AGREEMENT, SQUARED_ERROR = range(3)
"""The losses: KL(teacher || leaf) averaged over the leaves; -log(smoothing + the probability that the tree
takes the teacher's action), which is our own; the squared error averaged over the leaves."""

# Tuning: no verdict's soundness depends on these.
_NEGLIGIBLE = 2e-3  # Less probable paths are not followed, so a sharp tree costs little more than a hard one.
_SATURATED = -math.log(_NEGLIGIBLE)
_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-9
_LOGIT_RATE = 4.0  # Logits have farther to go than weights of size one.


class Schedule(NamedTuple):
    """Each pair is interpolated geometrically, from the first iteration to the last."""

    loss: int
    iterations: int
    batch: int
    sharpness: tuple[float, float]
    rate: tuple[float, float]
    smoothing: tuple[float, float] = (1.0, 1.0)


class SoftWorkspace(NamedTuple):
    """The state of Adam, and what the forward pass notes of one example."""

    mean: Floats
    """[node, input + 1], like `inverse_std`. Adam works on inputs standardised within each node."""
    inverse_std: Floats
    gradient: Floats
    """[node, column, input + 1], like Adam's two moments."""
    first_moment: Floats
    second_moment: Floats
    prediction: Floats
    """[node, column]: a leaf's probability of each action, or its error on the current example."""
    log_prediction: Floats
    p_reach: Floats
    """[node]: the probability that the current example gets there, and `p_second` that it takes child 1."""
    p_second: Floats
    value: Floats
    """[node]: the expectation of `_leaf_value` over the leaves below it."""
    visited: Indices


@inline
def _interpolate(ends: tuple[float, float], progress: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** progress)


@routine
def _softmax(logits: Floats, probabilities: Floats, logarithms: Floats) -> None:
    top, total = -math.inf, 0.0
    for logit in logits:
        top = max(top, logit)
    for column in range(len(logits)):
        probabilities[column] = math.exp(logits[column] - top)
        total += probabilities[column]
    for column in range(len(logits)):
        probabilities[column] /= total
        logarithms[column] = logits[column] - top - math.log(total)


@inline
def _leaf_value(laws: Floats, node: int, data: Examples, i: int, loss: int, work: SoftWorkspace) -> float:
    """Returns the probability of the teacher's action, the cross-entropy or the squared error."""
    if loss == AGREEMENT:
        return float(work.prediction[node, data.labels[i]])
    value = 0.0
    for column in range(data.targets.shape[1]):
        if loss == DIVERGENCE:
            value -= data.targets[i, column] * work.log_prediction[node, column]
        else:
            error = dot(laws, node, column, data.x, i, data.first_term) - data.targets[i, column]
            work.prediction[node, column] = error
            value += error * error
    return value


@inline
def _forward(
    tree: TrainingTree, top: int, data: Examples, i: int, loss: int, sharpness: float, work: SoftWorkspace
) -> int:
    """Routes example i softly, fills in each node's value, and returns how many nodes it visited."""
    children, visited, p_reach, value = tree.children, work.visited, work.p_reach, work.value
    visited[0], p_reach[top], count, done = top, 1.0, 1, 0
    while done < count:
        node = visited[done]
        done += 1
        if children[node, 0] < 0:
            value[node] = _leaf_value(tree.parameters, node, data, i, loss, work)
            continue
        z, reach = sharpness * dot(tree.parameters, node, 0, data.x, i, 0), p_reach[node]
        hard = 1.0 if z > 0 else 0.0
        second = hard if abs(z) > _SATURATED else 1 / (1 + math.exp(-z))
        second = work.p_second[node] = hard if reach * min(second, 1 - second) < _NEGLIGIBLE else second
        for side in range(2):
            probability, child = second if side else 1 - second, children[node, side]
            visited[count], p_reach[child], value[child] = child, reach * probability, 0.0
            count += probability > 0
    for at in range(count - 1, -1, -1):
        node = visited[at]
        if children[node, 0] >= 0:
            first = value[children[node, 0]]
            value[node] = first + work.p_second[node] * (value[children[node, 1]] - first)
    return count


@inline
def _add_leaf_gradient(
    node: int, data: Examples, i: int, loss: int, weight: float, work: SoftWorkspace
) -> None:
    """Adds `weight` times the gradient of `_leaf_value`."""
    gradient, last = work.gradient, data.x.shape[1] - 1
    for column in range(data.targets.shape[1]):
        predicted = work.prediction[node, column]
        if loss == DIVERGENCE:
            gradient[node, column, last] += weight * (predicted - data.targets[i, column])
        elif loss == AGREEMENT:
            is_label = column == data.labels[i]
            gradient[node, column, last] += weight * work.value[node] * (is_label - predicted)
        else:
            for j in range(data.first_term, last + 1):
                gradient[node, column, j] += 2 * weight * predicted * data.x[i, j]


@routine
def _adam_update(
    weights: Floats, node: int, column: int, first: int, rate: float, work: SoftWorkspace
) -> None:
    """Updates `weights[node, column, first:]` in the node's standardised coordinates. Clears the gradient."""
    last, moment1, moment2 = weights.shape[2] - 1, work.first_moment, work.second_moment
    bias_gradient = work.gradient[node, column, last]
    for j in range(first, last + 1):
        at, mean, scale = (node, column, j), work.mean[node, j], work.inverse_std[node, j]
        gradient = (work.gradient[at] - mean * bias_gradient) * scale
        work.gradient[at] = 0.0
        moment1[at] += (1 - _BETA1) * (gradient - moment1[at])
        moment2[at] += (1 - _BETA2) * (gradient * gradient - moment2[at])
        change = -rate * scale * moment1[at] / (math.sqrt(moment2[at]) + _EPSILON)
        weights[at] += change
        weights[node, column, last] -= change * mean


@kernel
def descend(
    tree: TrainingTree, top: int, data: Examples, rows: Indices, schedule: Schedule, work: SoftWorkspace
) -> None:
    """Trains the subtree at `top`. Each iteration takes the next batch of `rows`."""
    loss, batch, parameters = schedule.loss, schedule.batch, tree.parameters
    for iteration in range(schedule.iterations):
        progress = iteration / max(schedule.iterations - 1, 1)
        sharpness = _interpolate(schedule.sharpness, progress)
        smoothing = _interpolate(schedule.smoothing, progress)
        for node in range(len(tree.children) if loss != SQUARED_ERROR else 0):
            if tree.children[node, 0] == LEAF:
                _softmax(parameters[node, :, -1], work.prediction[node], work.log_prediction[node])
        for i in rows[iteration * batch : (iteration + 1) * batch]:
            visited = work.visited[: _forward(tree, top, data, i, loss, sharpness, work)]
            outer = -1 / (smoothing + work.value[top]) if loss == AGREEMENT else 1.0
            for node in visited:
                weight = outer * work.p_reach[node]
                if tree.children[node, 0] < 0:
                    _add_leaf_gradient(node, data, i, loss, weight, work)
                    continue
                lead = work.value[tree.children[node, 1]] - work.value[tree.children[node, 0]]
                weight *= sharpness * work.p_second[node] * (1 - work.p_second[node]) * lead
                for j in range(data.x.shape[1] if weight else 0):
                    work.gradient[node, 0, j] += weight * data.x[i, j]
        rate = _interpolate(schedule.rate, progress) * math.sqrt(1 - _BETA2 ** (iteration + 1))
        leaf_rate = rate if loss == SQUARED_ERROR else rate * _LOGIT_RATE
        for node in range(len(tree.children)):
            if tree.children[node, 0] >= 0:
                _adam_update(parameters, node, 0, 0, rate, work)
            elif tree.children[node, 0] != FREE:
                for column in range(data.targets.shape[1]):
                    _adam_update(parameters, node, column, data.first_term, leaf_rate, work)

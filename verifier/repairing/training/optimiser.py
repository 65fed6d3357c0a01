"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradients.

Each step of training interprets every query, so a method that needs few steps is worth its extra products.
"""

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.repairing.training.parameters import Parameters, Weights
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_MOMENTUM, _MEMORY = 0.9, 0.98
_STEPS_PER_BASIS = 20
_LARGEST_BASIS = 600
"""A side of a matrix that is longer than this is not rotated."""
_CONSTANT_VARIANCE = 1e-18
"""An input with less than this share of the mean variance counts as constant."""
_RELATIVE_EPSILON, _EPSILON = 1e-4, 1e-30
"""Adam's epsilon, as a share of the gradients' mean deviation plus a constant."""


class _LayerState:
    """Works on a layer as if its inputs were standardised and its pre-activations of size 1.

    So one learning rate suits a policy in any units.
    """

    def __init__(self, inputs: Floats, results: Floats, has_bias: bool, is_first: bool) -> None:
        self._has_bias, self._mean = has_bias, inputs.mean(axis=0) * has_bias
        variances = ((inputs - self._mean) ** 2).mean(axis=0)
        typical = variances.mean() or 1.0
        # A hidden neuron that is seldom active does not have small units.
        has_own_scale = is_first & (variances > _CONSTANT_VARIANCE * typical)
        self._deviation = np.sqrt(np.where(has_own_scale, variances, typical))
        self._size = (np.sqrt(results.var(axis=0).mean()) or 1.0) / np.sqrt(inputs.shape[1] + 1)
        shape = inputs.shape[1] + 1, results.shape[1]
        self._momentum, self._squares = np.zeros((2, *shape))
        self._covariances = [np.zeros((n, n)) if n <= _LARGEST_BASIS else None for n in shape]
        self._bases: list[Floats | None] = [None, None]

    def change(self, of_matrix: Floats, of_bias: Floats, step: int) -> tuple[Floats, Floats]:
        """Returns the direction in which the matrix and the bias move, from their gradients."""
        of_bias = of_bias.ravel() * self._has_bias
        gradient = np.vstack(
            [(of_matrix - np.outer(self._mean, of_bias)) / self._deviation[:, None], of_bias]
        )
        for side, (covariance, rows) in enumerate(
            zip(self._covariances, (gradient, gradient.T), strict=True)
        ):
            if covariance is not None:
                covariance += (1 - _MEMORY) * (rows @ rows.T - covariance)
                if step % _STEPS_PER_BASIS == 1:
                    self._bases[side] = np.linalg.eigh(covariance)[1]
        self._momentum += (1 - _MOMENTUM) * (gradient - self._momentum)
        self._squares += (1 - _MEMORY) * (self._rotated(gradient) ** 2 - self._squares)
        deviation = np.sqrt(self._squares / (1 - _MEMORY**step))
        ratio = (
            self._rotated(self._momentum)
            / (1 - _MOMENTUM**step)
            / (deviation + _RELATIVE_EPSILON * deviation.mean() + _EPSILON)
        )
        move = -self._size * self._rotated(ratio.clip(-1, 1), back=True)
        matrix = move[:-1] / self._deviation[:, None]
        return matrix, (move[-1] - self._mean @ matrix) * self._has_bias

    def _rotated(self, matrix: Floats, back: bool = False) -> Floats:
        left, right = self._bases
        if left is not None:
            matrix = (left if back else left.T) @ matrix
        return matrix if right is None else matrix @ (right.T if back else right)


class Optimiser:
    """Holds the weights in training, and moves them by one step for each gradient."""

    def __init__(self, spec: Spec, parameters: Parameters, states: Floats) -> None:
        """`states` are typical inputs of the spec, at which the size of each layer's values is measured."""
        self.weights, self._steps, self._layers = parameters.initial(), 0, []
        nodes = {parameters.place_of(node): node for node in ir.ancestry([spec.output])}
        for number, layer in enumerate(parameters.layers):
            linear = nodes[2 * number]
            inputs, results = map(np.nan_to_num, evaluate([linear.args[0], linear], states))
            is_first = not parameters.behind(linear.args)
            self._layers.append(_LayerState(inputs, results, layer.bias is not None, is_first))

    def step(self, gradient: Weights, rate: float) -> None:
        self._steps += 1
        for k, layer in enumerate(self._layers):
            of_matrix, of_bias = layer.change(gradient[2 * k], gradient[2 * k + 1], self._steps)
            self.weights[2 * k] += rate * of_matrix
            self.weights[2 * k + 1] += rate * of_bias

"""The trainable parameters of a policy: which IR nodes read them, and where its file stores them."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import OUTPUT_ACTIVATIONS
from verifier.core.network.derivative import dependencies
from verifier.core.network.rationals import Rationals
from verifier.core.query.circuit import values_of
from verifier.core.query.formula import Formula, atoms
from verifier.core.spec.spec import Spec
from verifier.network.onnx_io.dense_layers import StoredLayer, StoredLayers, stored_values
from verifier.runtime.arrays import Floats

Weights = list[Floats]
"""For each layer its matrix, [input, neuron], and then its bias, [1, 1, neuron]."""


def length_of(weights: Weights) -> float:
    """Returns the Euclidean norm."""
    return float(np.sqrt(sum(np.vdot(array, array) for array in weights)))


class DenseLayer(NamedTuple):
    """A trainable layer: its IR nodes, and the tensors that store it in the file."""

    linear: ir.Linear
    bias: ir.Constant | None
    """None if the file has none that can be trained."""
    stored: StoredLayer
    is_transposed: bool
    """The file has a row for each neuron."""


class Parameters:
    """The dense layers of a spec's model.

    Every copy of the policy in a query, and each of its derivatives, shares the `Rationals` of the model's
    own nodes. So their identity tells which numbers of any query are parameters.
    """

    def __init__(self, spec: Spec) -> None:
        self._file, nodes = StoredLayers(spec.model), ir.ancestry([spec.model.network.output])
        linears = {node.weights: node for node in nodes if isinstance(node, ir.Linear)}.values()
        found = (_as_layer(linear, nodes, self._file.layers) for linear in linears)
        self.layers = [layer for layer in found if layer]
        self._places: dict[Rationals, int] = {}
        for number, layer in enumerate(self.layers):
            self._places[layer.linear.weights] = 2 * number
            if layer.bias:
                self._places[layer.bias.values] = 2 * number + 1
        self._output_limits = self._limits_behind_the_layers(spec.output)

    def place_of(self, node: ir.Node) -> int | None:
        """Returns the position in `Weights` of the numbers that the node holds, if they are parameters."""
        if isinstance(node, ir.Linear):
            return self._places.get(node.weights)
        return self._places.get(node.values) if isinstance(node, ir.Constant) else None

    def behind(self, roots: Iterable[ir.Node]) -> set[ir.Node]:
        """Returns the nodes with parameters that these are computed from."""
        return {node for node in ir.ancestry(roots, ir.value_args) if self.place_of(node) is not None}

    def affect(self, *formulas: Formula) -> bool:
        """Tells whether any parameter affects an entry that the formulas read."""
        sums = values_of([atom for formula in formulas for atom in atoms(formula)])
        return any(self.place_of(node) is not None for node in dependencies(sums, range(sums.size)))

    def limits_output(self, node: ir.Node) -> bool:
        """Tells whether the node is a copy of a clip or an output activation behind the last layer."""
        return _signature(node) in self._output_limits

    def _limits_behind_the_layers(self, output: ir.Node) -> set[Hashable]:
        behind_layers = ir.ancestry(
            [output], lambda node: ir.value_args(node) * (self.place_of(node) is None)
        )
        return {_signature(node) for node in behind_layers} - {None}

    def initial(self) -> Weights:
        weights = []
        for linear, bias, *_ in self.layers:
            weights += [
                linear.weights.nearest.T,
                (bias.values.nearest if bias else np.zeros(linear.size))[None, None],
            ]
        return [np.array(array, order="C") for array in weights]

    def to_file(self, weights: Weights) -> bytes:
        """Returns the model's own file with these parameters."""
        values = []
        for layer, matrix, bias in zip(self.layers, weights[::2], weights[1::2], strict=True):
            values.append((layer.stored.weights, matrix.T if layer.is_transposed else matrix))
            if layer.bias and layer.stored.bias:
                values.append((layer.stored.bias, bias))
        return self._file.with_values(values)


def _signature(node: ir.Node) -> Hashable:
    """Returns what all copies of a clip or of an output activation share, and None for other nodes."""
    if isinstance(node, ir.Max | ir.Min) and isinstance(node.args[1], ir.Constant):
        return node.args[1].values
    if isinstance(node, ir.Smooth) and node.activation in OUTPUT_ACTIVATIONS:
        return node.activation, node.size, node.label, node.number_type
    return None


def _as_layer(
    linear: ir.Linear, nodes: Sequence[ir.Node], stored: Sequence[StoredLayer]
) -> DenseLayer | None:
    """Finds the one stored matrix that has the node's numbers, and the bias that is added to its result."""
    matches = [
        (layer, is_transposed)
        for layer in stored
        if math.prod(layer.weights.dims) == math.prod(linear.weights.shape)
        for is_transposed in (True, False)
        if np.array_equal(layer.matrix if is_transposed else layer.matrix.T, linear.weights.nearest)
    ]
    if not matches or matches[0][0] is not matches[-1][0]:
        return None
    layer, is_transposed = matches[0]
    added = (arg for node in nodes if isinstance(node, ir.Add) and linear in node.args for arg in node.args)
    bias = next((arg for arg in added if isinstance(arg, ir.Constant)), None)
    if not (bias and layer.bias and np.array_equal(stored_values(layer.bias).ravel(), bias.values.nearest)):
        bias = None
    return DenseLayer(linear, bias, layer, is_transposed)

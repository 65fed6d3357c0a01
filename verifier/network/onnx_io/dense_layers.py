"""Finds the stored weights and biases of a model's dense layers, and writes others in their place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from verifier.core.onnx import files
from verifier.core.onnx.model import Model
from verifier.runtime.arrays import Floats

_KEEP_VALUES = "Identity", "Cast", "Transpose"
_FLOATS = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16


class StoredLayer(NamedTuple):
    """The tensors of a Gemm or Conv, or of a MatMul and the Add behind it. No other node reads them."""

    weights: onnx.TensorProto
    bias: onnx.TensorProto | None

    @property
    def matrix(self) -> Floats:
        """The weights. A Conv whose kernel covers its input, as MATLAB writes them, is a dense layer too."""
        return stored_values(self.weights).reshape(self.weights.dims[0], -1)


class StoredLayers:
    """A copy of a model's file, whose dense layers can be overwritten."""

    def __init__(self, model: Model) -> None:
        self._file = onnx.ModelProto.FromString(model.runtime.content)
        graph = self._file.graph
        self._producers = {name: node for node in graph.node for name in node.output}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._stored[node.output[0]] = node.attribute[0].t
        self._readers = Counter(
            name for each in files.all_graphs(graph) for node in each.node for name in node.input
        )
        self.layers = [*self._find()]

    def _find(self) -> Iterator[StoredLayer]:
        sums = [node for node in self._file.graph.node if node.op_type == "Add"]
        added_to = {a: b for node in sums for a, b in (node.input, node.input[::-1])}
        for node in self._file.graph.node:
            if node.op_type in ("Gemm", "MatMul", "Conv"):
                weights = self._source(node.input[1]) or self._source(node.input[0])
                bias = "".join(node.input[2:]) or added_to.get(node.output[0], "")
                if weights is not None and len(weights.dims) >= 2:
                    yield StoredLayer(weights, self._source(bias))

    def _source(self, name: str) -> onnx.TensorProto | None:
        """Returns the stored floats that this tensor copies, unless anything else reads them."""
        while self._readers[name] == 1:
            if name in self._stored:
                return self._stored[name] if self._stored[name].data_type in _FLOATS else None
            if name not in self._producers or self._producers[name].op_type not in _KEEP_VALUES:
                break
            name = self._producers[name].input[0]
        return None

    def with_values(self, values: Sequence[tuple[onnx.TensorProto, Floats]]) -> bytes:
        """Rounds each array into its tensor, and returns the file."""
        for tensor, array in values:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.CopyFrom(numpy_helper.from_array(array.astype(dtype).reshape(tensor.dims), tensor.name))
        return bytes(self._file.SerializeToString())


def stored_values(tensor: onnx.TensorProto) -> Floats:
    return numpy_helper.to_array(tensor).astype(np.float64)

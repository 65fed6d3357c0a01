"""Makes quantised models with onnxruntime's own tool, and runs their codes through twins of its kernels."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_static


def model_of(nodes, shape, constants, opset=17):
    """Builds a model from x to y. A node is (operator, "inputs", "output") and then any attributes."""
    graph = helper.make_graph(
        [
            helper.make_node(op, reads.split(), [name], name, **dict(*more))
            for op, reads, name, *more in nodes
        ],
        "policy",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def policy(random, widths, activation="Relu", layer="Gemm"):
    """Builds a float32 policy. `layer` is Gemm, MatMul, or Conv for a convolution before layers of Gemm."""
    nodes, constants, last, shape = [], {}, "x", ["batch", widths[0]]
    if layer == "Conv":
        channels, filters = widths[:2]
        constants |= {
            "k": random.normal(0, 0.4, (filters, channels, 2, 3)),
            "c": random.normal(0, 0.2, filters),
        }
        nodes += [("Conv", "x k c", "conv", {"pads": [0, 1, 0, 1]}), (activation, "conv", "image")]
        nodes += [("MaxPool", "image", "pool", {"kernel_shape": [2, 2]}), ("Flatten", "pool", "flat")]
        last, shape, widths = "flat", ["batch", channels, 3, 3], [2 * filters, *widths[2:]]
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        weights = random.normal(0, inputs**-0.5, (outputs, inputs))
        constants |= {
            f"w{i}": weights.T if layer == "MatMul" else weights,
            f"b{i}": random.normal(0, 0.2, outputs),
        }
        name = "y" if i == len(widths) - 2 else f"z{i}"
        if layer == "MatMul":
            nodes += [("MatMul", f"{last} w{i}", f"p{i}"), ("Add", f"p{i} b{i}", name)]
        else:
            nodes += [("Gemm", f"{last} w{i} b{i}", name, {"transB": 1})]
        nodes += [] if name == "y" else [(activation, name, last := f"h{i}")]
    return model_of(nodes, shape, {name: values.astype(np.float32) for name, values in constants.items()})


class _Calibration:
    def __init__(self, points):
        self._feeds = iter([{"x": points.astype(np.float32)}])

    def get_next(self):
        return next(self._feeds, None)


def quantised(model, folder, activations="QInt8", weights="QInt8", **options):
    """Calibrates on [-1, 1], writes the model to `policy.onnx` in the folder, and returns it."""
    source, path = folder / "float.onnx", folder / "policy.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model), source)
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    calibration = _Calibration(np.random.default_rng(0).uniform(-1, 1, (200, *shape)))
    types = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
    quantize_static(source, path, calibration, **types, **options)
    return onnx.load(path)


def integer_sums(codes, zero_point, weights, saturates):
    """Multiplies uint8 codes [points, terms] by int8 weights [terms, outputs], a pair of terms at a time."""
    codes, weights = codes.astype(np.int64), weights.astype(np.int64)
    sums = -zero_point * weights.sum(axis=0)
    for first in range(0, len(weights), 2):
        pair = codes[:, first : first + 2] @ weights[first : first + 2]
        sums = sums + (np.clip(pair, -(2**15), 2**15 - 1) if saturates else pair)
    return sums


def run_twin(model, points, saturates):
    """Runs a chain of quantised Gemm nodes as QGemm does, with the saturating kernel or the exact one."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}

    def parameters(node):
        scale, zero_point = (stored[name] for name in node.input[1:])
        return scale, int(zero_point.flat[0]) + 128 * (zero_point.dtype == np.int8)

    def codes_of(name):
        scale, zero_point = parameters(quantiser := producers[name])
        if quantiser.input[0] == "x":
            steps = points.astype(np.float32) / scale
        else:
            x, weights, bias = (producers[read] for read in producers[quantiser.input[0]].input)
            x_scale, x_zero_point = parameters(x)
            sums = integer_sums(codes_of(x.input[0]), x_zero_point, stored[weights.input[0]].T, saturates)
            steps = (sums + stored[bias.input[0]]).astype(np.float32) * (
                x_scale * parameters(weights)[0] / scale
            )
        return np.clip(np.rint(steps) + zero_point, 0, 255)

    scale, zero_point = parameters(producers["y"])
    return (codes_of(producers["y"].input[0]) - zero_point).astype(np.float32) * scale

"""Small ONNX files for tests."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

HAS_OPSET_23 = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 23)


def node(operator, inputs, outputs="y", **attributes):
    """A node whose tensor names are given as words: `node("Add", "x b", "y")`. `_` omits an input."""
    names = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(operator, names, outputs.split(), **attributes)


def _declared(name, shape, code):
    if isinstance(shape, np.ndarray):
        shape, code = shape.shape, helper.np_dtype_to_tensor_dtype(shape.dtype)
    return helper.make_tensor_value_info(name, code, shape)


def make_model(nodes, inputs, constants=None, outputs=("y",), dtype=np.float32, opset=17):
    """`inputs` maps names to shapes. Constants of Python floats take `dtype`; arrays keep their own type.

    An input whose type is not `dtype` is given as an array of its shape.
    """
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    stored = []
    for name, value in (constants or {}).items():
        array = np.asarray(value)
        if array.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(dtype)
        stored.append(numpy_helper.from_array(array, name))
    graph = helper.make_graph(
        nodes,
        "test",
        [_declared(name, shape, code) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        stored,
    )
    opsets = [helper.make_opsetid("", opset)]
    domains = {item.domain for item in nodes} & {"ai.onnx.ml", "com.microsoft"}
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted(domains)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    inferred = {item.name: item for item in onnx.shape_inference.infer_shapes(model).graph.output}
    for output in model.graph.output:
        output.CopyFrom(inferred[output.name])
    return model


def save_graph(path, nodes, inputs, constants=None, **options):
    """Writes `make_model(...)` and returns the path."""
    Path(path).write_bytes(make_model(nodes, inputs, constants, **options).SerializeToString())
    return Path(path)


def save_dense(path, layers, activation="Relu", dtype=np.float32, final=None, batch="batch", opset=17):
    """Writes a chain of Gemm nodes from `x` to `y`, and returns the path.

    `layers` holds pairs of weights [outputs, inputs] and biases. `final` is an operator after the last
    layer, such as "Tanh" or "ArgMax".
    """
    nodes, constants, last = [], {}, "x"
    for i, (weights, bias) in enumerate(layers):
        constants[f"w{i}"], constants[f"b{i}"] = np.asarray(weights, dtype), np.asarray(bias, dtype)
        nodes.append(node("Gemm", f"{last} w{i} b{i}", f"z{i}", name=f"fc{i}", transB=1))
        last = f"z{i}"
        if operator := activation if i < len(layers) - 1 else final:
            attributes = {"axis": 1} if operator == "ArgMax" else {}
            nodes.append(node(operator, last, f"a{i}", name=f"act{i}", **attributes))
            last = f"a{i}"
    nodes[-1].output[0] = "y"
    inputs = {"x": [batch, constants["w0"].shape[1]]}
    return save_graph(path, nodes, inputs, constants, dtype=dtype, opset=opset)


def random_layers(sizes, seed=0):
    """Layers for `save_dense` with the widths `sizes`, inputs first."""
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=(after, before)) / np.sqrt(before), rng.normal(size=after) / 2)
        for before, after in pairwise(sizes)
    ]

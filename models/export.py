"""Writes a dense ReLU network as ONNX, node by node, because torch's exporter records source paths."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def export_dense(modules, centre, half_range, path, *, input_name, output_name, with_tanh=False):
    """The file takes physical inputs and scales them itself. Of `modules`, the Linear ones are written."""
    layers = [module for module in modules if hasattr(module, "weight")]
    constants = {"centre": np.float32(centre), "half_range": np.float32(half_range)}
    nodes = [
        helper.make_node("Sub", [input_name, "centre"], ["centred"]),
        helper.make_node("Div", ["centred", "half_range"], ["scaled"]),
    ]
    for number, layer in enumerate(layers, 1):
        parameters = {
            f"weight{number}": layer.weight.detach().numpy(),
            f"bias{number}": layer.bias.detach().numpy(),
        }
        constants |= parameters
        nodes.append(helper.make_node("Gemm", [nodes[-1].output[0], *parameters], [f"sum{number}"], transB=1))
        if layer is not layers[-1]:
            nodes.append(helper.make_node("Relu", [f"sum{number}"], [f"hidden{number}"]))
    if with_tanh:
        nodes.append(helper.make_node("Tanh", [nodes[-1].output[0]], [output_name]))
    nodes[-1].output[0] = output_name
    graph = helper.make_graph(
        nodes,
        path.stem,
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, ["batch", layers[0].in_features])],
        [helper.make_tensor_value_info(output_name, TensorProto.FLOAT, ["batch", layers[-1].out_features])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def runner(path):
    """The file as a function from [batch, inputs] to its first output, in onnxruntime on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda inputs: session.run(None, {name: np.float32(inputs)})[0].astype(float)

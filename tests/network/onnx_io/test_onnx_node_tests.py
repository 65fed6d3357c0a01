"""The onnx package's own examples, for each operator that we read."""

import warnings

import numpy as np
import onnx
import pytest

from tests.onnx_models import HAS_OPSET_23
from verifier.checking.vnnlib.support import CAPABILITIES, NEWEST_OPSET
from verifier.core.network.evaluate import evaluate
from verifier.core.onnx.model import read_model
from verifier.core.onnx.operators import supported_operators
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError

pytestmark = pytest.mark.skipif(not HAS_OPSET_23, reason="the examples need onnxruntime 1.23 or later")

OPERATORS = {name.rpartition(".")[2] for name in supported_operators()}
ALWAYS_CONSTANT = {"Range"}
WITH_TYPES_OF_THEIR_OWN = {"Cast", "CastLike", "If"}
# The package has no examples of onnxruntime's own operators, nor of most of scikit-learn's.
WITHOUT_EXAMPLES = {
    *(name.rpartition(".")[2] for name in supported_operators() if "." in name),
    "SimplifiedLayerNormalization",
}
EXPECTED_REFUSALS = (
    "is not supported",
    "text ",
    "training mode",
    "'layout' 1",
    "only its first output",
    "a tensor is empty",
    "only the powers",
    "at most 64",
    "runtimes disagree",
    "Give explicit pads",
    "must be integers. Cast them",
    "too large",
    "Quantise to int8 or uint8",
    "one scale for the whole tensor",
    "its scales are by block",
    "Quantise statically",
    "Quantise the float32 model",
    "miscount",
    "it is supported",
    "NaN or infinite",
    "may or may not round this constant",
    "weights are scaled, and are also graph inputs",
    "none of the model's outputs is a tensor",
)


@pytest.fixture(scope="module")
def examples():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    plain = (case for case in cases if not any(node.op_type == "If" for node in case.model.graph.node[1:]))
    return [case for case in plain if all(node.op_type in OPERATORS for node in case.model.graph.node)]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_one_input(case, inputs):
    """The example with every input stored as a weight, except the first if it is a float."""
    model, point = onnx.ModelProto(), None
    model.CopyFrom(case.model)
    for position, (declared, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        varies = (
            value.dtype in (np.float16, np.float32, np.float64) and value.size and np.isfinite(value).all()
        )
        if position == 0 and varies and model.graph.node[0].op_type not in ALWAYS_CONSTANT:
            point = value.reshape(1, -1).astype(float)
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
    if point is None:
        model.graph.input.append(onnx.helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1]))
    return model, np.zeros((1, 1)) if point is None else point


def test_examples_give_their_results_or_a_documented_refusal(examples, tmp_path):
    matched, wrong = set(), []
    for case in examples:
        inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
        if not all(isinstance(value, np.ndarray | np.generic) for value in inputs + outputs):
            continue
        model, point = with_one_input(case, [np.asarray(value) for value in inputs])
        for opset in model.opset_import:
            # An example names the opset in which its operator last changed, which may be before 6.
            opset.version = opset.version if opset.domain else max(opset.version, 6)
        onnx.save(model, tmp_path / "example.onnx")
        for declared, expected in zip(model.graph.output, outputs, strict=True):
            try:
                network = load_model(tmp_path / "example.onnx", declared.name).network
            except BadInputError as error:
                if not any(reason in str(error) for reason in EXPECTED_REFUSALS):
                    wrong.append(f"{case.name}: {error.problem}")
                continue
            found, expected = evaluate([network.output], point)[0][0], np.ravel(expected)
            tolerance = 5e-3 if expected.dtype == np.float16 else 2e-5
            if found.shape != expected.shape or not np.allclose(found, expected, tolerance, tolerance):
                wrong.append(f"{case.name}: another result")
            matched.update(node.op_type for node in model.graph.node)
    assert not wrong, "\n".join(wrong)
    assert OPERATORS - matched <= WITHOUT_EXAMPLES


def retyped(case, dtype):
    """The example with its float32 tensors in another type, as `with_one_input` stores it."""
    code, inputs = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), case.data_sets[0][0]
    values = [np.asarray(as_array(value)) for value in inputs]
    with np.errstate(over="ignore"):
        model, _ = with_one_input(case, [x.astype(dtype) if x.dtype == np.float32 else x for x in values])
    del model.graph.output[1:]
    for declared in (*model.graph.input, *model.graph.output):
        if declared.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            declared.type.tensor_type.elem_type = code
    stored = {tensor.name for tensor in model.graph.initializer}
    for declared in [declared for declared in model.graph.input if declared.name in stored]:
        model.graph.input.remove(declared)
    model.opset_import[0].version = min(max(model.opset_import[0].version, 13), NEWEST_OPSET)
    model.ir_version = 10
    return model


def runs(model, path):
    onnx.save(model, path)
    try:
        loaded, _ = read_model(path, model.graph.output[0].name)
        loaded.runtime.run(np.ones((1, loaded.network.input.size)))
    except BadInputError:
        return False
    return True


def test_each_operator_runs_in_the_types_that_supports_claims(examples, tmp_path):
    missing = []
    for operator, _, *types in map(str.split, CAPABILITIES["--onnx-operators"]()):
        cases = [case for case in examples if [node.op_type for node in case.model.graph.node] == [operator]]
        for dtype in [] if operator in WITH_TYPES_OF_THEIR_OWN else types:
            if not any(runs(retyped(case, dtype), tmp_path / "example.onnx") for case in cases):
                missing.append(f"{operator} {dtype}")
    assert not missing

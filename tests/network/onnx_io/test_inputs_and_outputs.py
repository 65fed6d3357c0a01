"""Integer, Boolean and unread inputs, and inner or several tensors as the output."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.onnx_models import node, save_graph
from verifier.core.network.evaluate import evaluate
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError

NAN = float("nan")


@pytest.fixture
def load(tmp_path):
    def load(nodes, inputs, constants=None, output=None, **options):
        return load_model(save_graph(tmp_path / "model.onnx", nodes, inputs, constants, **options), output)

    return load


def assert_gives(model, points, expected):
    """Holds the runtime and our reading to the values, which are NaN where a requirement is not met."""
    points, call = np.array(points, float).reshape(len(points), -1), model.network.output
    expected = np.array(expected, float).reshape(len(points), -1)
    np.testing.assert_array_equal(call.runtime.run(points), expected)
    [found], is_met = evaluate([call], points), np.ones(len(points), bool)
    for need in call.requirements:
        is_met &= (evaluate([need.margin.output], points)[0] > 0).all(axis=1)
    np.testing.assert_array_equal(np.where(is_met[:, None], found, NAN), expected)


def test_inner_tensors_and_outputs_come_end_to_end(load):
    nodes = [node("Neg", "x", "inner"), node("Relu", "inner", "r"), node("ArgMax", "r", axis=1)]
    model = load(nodes, {"x": ["batch", 2]}, output=["y", "inner"])
    assert (model.output_names, model.output_sizes) == (("y", "inner"), (1, 2))
    assert_gives(model, [[1, -2], [-3, 4]], [[1, -1, 2], [0, 3, -4]])
    with pytest.raises(BadInputError, match="no inner tensor"):
        load(nodes, {"x": ["batch", 2]}, output="other")


def test_an_integer_input_receives_the_nearest_integer_of_its_type(load):
    model = load([node("Cast", "n", to=TensorProto.FLOAT)], {"n": np.zeros(1, np.uint8)})
    assert_gives(model, [0, 0.5, 0.51, 2.5, 255.4, 256, -1], [0, 0, 1, 2, 255, NAN, NAN])


def test_integer_arithmetic_must_not_wrap(load):
    nodes = [node("Mul", "n n", "s"), node("Greater", "s limit")]
    model = load(nodes, {"n": np.zeros(1, np.int32)}, {"limit": np.int32(9)})
    assert_gives(model, [3, -4, 2**16], [0, 1, NAN])


def test_a_cast_to_an_integer_truncates(load):
    model = load([node("Cast", "x", to=TensorProto.INT8)], {"x": [1]})
    assert_gives(model, [1.75, -1.75, 0.25, 3, 200], [1, -1, 0, 3, NAN])


def test_an_index_must_lie_in_its_table(load):
    model = load([node("Gather", "table n")], {"n": np.zeros(1, np.int64)}, {"table": [[1.5], [2.5], [-4.0]]})
    assert_gives(model, [0, 2, -1, -3, 3, -4], [1.5, -4, -4, 1.5, NAN, NAN])


def test_a_graph_that_tracing_fixed_to_a_batch_says_so(load):
    with pytest.raises(BadInputError, match="only runs with a batch of 32 rows"):
        load([node("Reshape", "x shape")], {"x": ["batch", 2]}, {"shape": [32, 2]})


def test_a_flag_must_choose_the_deterministic_action(load):
    nodes = [node("RandomNormalLike", "x", "noise"), node("Where", "flag x noise")]
    model = load(nodes, {"x": [1], "flag": np.zeros(1, bool)})
    assert_gives(model, [[2, 1], [2, 0]], [2, NAN])
    assert "random" in model.network.output.requirements[0].reason
    with pytest.raises(BadInputError, match="random"):
        load([node("Greater", "x zero", "flag"), *nodes], {"x": [1]}, {"zero": 0.0})


def test_inputs_that_the_output_does_not_read_are_marked(load):
    nodes = [node("Shape", "lengths", "s"), node("Expand", "x s")]
    model = load(nodes, {"x": [1], "lengths": np.zeros(2, np.int32)})
    assert [(item.dtype.name, item.is_read) for item in model.inputs] == [("float32", True), ("int32", False)]
    assert_gives(model, [[1, 5, 6]], [[1, 1]])


def test_only_a_recurrent_graph_may_have_two_dynamic_axes(load):
    inputs, weights = {"x": ["steps", "batch", 1]}, {"w": [[[0.0]]]}
    assert_gives(load([node("RNN", "x w w", hidden_size=1)], inputs, weights), [1, 2], [0, 0])
    with pytest.raises(BadInputError, match="only the batch axis dynamic"):
        load([node("Relu", "x")], inputs)


def test_a_graph_without_inputs_was_frozen_by_tracing(load):
    with pytest.raises(BadInputError, match="depends on no input"):
        load([node("Constant", "", value_float=1.0)], {})

"""Our reading of each operator against onnxruntime, and the IR nodes that it becomes."""

from fractions import Fraction

import numpy as np
import onnx
import pytest

from tests.network.onnx_io.graphs import GRAPHS
from tests.onnx_models import HAS_OPSET_23, node, save_graph
from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.network.number_types import NumberType
from verifier.core.onnx.operators import NEWEST_OPSET
from verifier.network.guard import compare_with_runtime
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError, UnsupportedModelError

TOLERANCES = {np.float16: 2e-2, np.float32: 1e-5, np.float64: 1e-7}


def opsets_that_differ(graph):
    operators = {item.op_type for item in graph.nodes}
    changes = {s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name in operators}
    newest = min(graph.until, NEWEST_OPSET, onnx.defs.onnx_opset_version())
    return sorted(opset for opset in changes | {graph.since} if graph.since <= opset <= newest)


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_matches_the_runtime_in_every_opset_and_type(name, tmp_path):
    if GRAPHS[name].since >= 23 and not HAS_OPSET_23:
        pytest.skip("needs onnxruntime 1.23 or later")
    compared = set()
    for opset in opsets_that_differ(GRAPHS[name]):
        for dtype, tolerance in TOLERANCES.items():
            onnx.save(GRAPHS[name].model(opset, dtype), tmp_path / "model.onnx")
            if (name, dtype) == ("Gelu by tanh", np.float64):
                with pytest.raises(UnsupportedModelError, match="float64 accuracy"):
                    load_model(tmp_path / "model.onnx")
                continue
            model = load_model(tmp_path / "model.onnx")
            # Quarters, so that ties and thresholds are hit.
            points = np.random.default_rng(opset).integers(-8, 9, (12, model.network.input.size)) / 4
            try:
                expected = model.runtime.run(points)
            except UnsupportedModelError:
                continue  # onnxruntime lacks some float64 kernels, and the newest opsets.
            found = evaluate([model.network.output], points)[0]
            # It computes its statistics in float32.
            allowed = max(tolerance, TOLERANCES[np.float32]) if name == "GroupNormalization" else tolerance
            np.testing.assert_allclose(found, expected, allowed, allowed, err_msg=f"{opset} {dtype}")
            compare_with_runtime(model.network, points / 3)
            compared.add(dtype)
    assert np.float32 in compared


@pytest.fixture
def load(tmp_path):
    def load(nodes, constants=None, shape=(1, 2), **options):
        return load_model(save_graph(tmp_path / "model.onnx", nodes, {"x": shape}, constants, **options))

    return load


def result(model):
    return model.network.output.args[0]


def kinds(model):
    return [
        type(operation)
        for operation in ir.ancestry([result(model)])
        if not isinstance(operation, ir.Constant)
    ][2:]


def test_gemm_keeps_its_operations_with_type_and_label(load):
    model = load([node("Gemm", "x w b", name="fc1", alpha=0.1, beta=2.0)], {"w": [[1.0], [2.0]], "b": [3.0]})
    assert kinds(model) == [ir.Linear, ir.Scale, ir.Scale, ir.Add]
    scaled = result(model).args[0]
    assert scaled.factors.fractions[0] == Fraction(float(np.float32(0.1)))
    assert (scaled.number_type, scaled.label) == (NumberType.FLOAT32, "Gemm node 'fc1'")


def test_default_attributes_are_float32(load):
    assert result(load([node("LeakyRelu", "x")])).slopes.nearest[0] == float(np.float32(0.01))


@pytest.mark.parametrize("nodes", [[node("Div", "x c")], [node("Div", "one c", "r"), node("Mul", "x r")]])
def test_division_is_by_the_exact_reciprocal(load, nodes):
    model = load(nodes, {"c": [3.0, 7.0], "one": 1.0})
    assert list(result(model).factors.fractions) == [Fraction(1, 3), Fraction(1, 7)]


@pytest.mark.parametrize(("variance", "irrational"), [(8.75, False), (1.75, True)])
def test_batch_normalization_encloses_its_root(load, variance, irrational):
    constants = {"one": [1.0], "zero": [0.0], "v": [variance]}
    operation = result(
        load([node("BatchNormalization", "x one zero zero v", epsilon=0.25)], constants, (1, 1))
    )
    scale = operation.args[0]
    assert scale.irrational == irrational
    error = abs(scale.factors.fractions[0] ** 2 * Fraction(variance + 0.25) - 1)
    assert error <= ir.IRRATIONAL_RADIUS * irrational


def test_clip_drops_limits_that_limit_nothing(load):
    assert kinds(load([node("Clip", "x", min=0.0)], opset=9)) == [ir.Max]
    assert kinds(load([node("Clip", "x low high")], {"low": -np.inf, "high": 1.0})) == [ir.Min]


def test_products_that_are_smooth_activations(load):
    assert result(load([node("Sigmoid", "x", "s"), node("Mul", "x s")])).activation is Activation.SWISH
    assert result(load([node("Mul", "x x")])).activation is Activation.SQUARE
    assert result(load([node("Pow", "x two")], {"two": 2.0})).activation is Activation.SQUARE
    crossed = [node("Sigmoid", "x", "s"), node("Gather", "x swap", "z", axis=1), node("Mul", "z s")]
    assert isinstance(result(load(crossed, {"swap": [1, 0]})), ir.Product)


def test_reshapes_leave_no_node(load):
    assert kinds(load([node("Transpose", "x", "t"), node("Flatten", "t", "f"), node("Relu", "f")])) == [
        ir.Max
    ]


def test_binary_classifier_is_one_argmax_with_its_labels(load):
    nodes = [
        node("Scaler", "x", "z", domain="ai.onnx.ml", offset=[0.5], scale=[2.0]),
        node("Sigmoid", "z", "p"),
        node("Sub", "one p", "q"),
        node("Concat", "q p", "both", axis=1),
        node("ArgMax", "both", "best", axis=1),
        node("ArrayFeatureExtractor", "labels best", "label", domain="ai.onnx.ml"),
        node("Cast", "label", to=onnx.TensorProto.FLOAT),
    ]
    model = load(nodes, {"one": 1.0, "labels": [-3, 7]}, ("batch", 1))
    assert result(model).values.nearest.tolist() == [-3, 7]
    assert ir.Smooth not in kinds(model)
    points = np.array([[0.0], [0.5], [1.0]])
    assert (
        evaluate([result(model)], points)[0].tolist()
        == model.runtime.run(points).tolist()
        == [[-3], [-3], [7]]
    )
    with pytest.raises(UnsupportedModelError, match="integer labels"):
        load(nodes[:-1], {"one": 1.0, "labels": np.array(["off", "on"], object)}, (1, 1), outputs=["label"])


def test_where_tests_the_exact_difference(load):
    operation = result(load([node("LessOrEqual", "x c", "low"), node("Where", "low x c")], {"c": 0.1}))
    assert isinstance(operation, ir.Select)
    assert (type(operation.args[0]), operation.args[0].number_type) == (ir.Add, NumberType.EXACT)


def test_constant_arithmetic_is_a_node_when_added_and_rounded_when_a_weight(load):
    constants, tiny = {"a": [1.0, 1.0], "b": 2.0**-30}, 2.0**-30
    added = load([node("Add", "a b", "c"), node("Add", "x c")], constants)
    assert evaluate([result(added)], np.zeros((1, 2)))[0].tolist() == [[1 + tiny] * 2]
    weighted = load([node("Add", "a b", "c"), node("MatMul", "x c")], constants)
    assert result(weighted).weights.nearest.tolist() == [[1, 1]]
    unsure = load([node("Add", "a b", "c"), node("MatMul", "x c")], constants | {"b": 1e-4}, dtype=np.float16)
    assert ir.Product in kinds(unsure)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Hardmax", "x", name="best")], "Hardmax node 'best'.*lists the supported"),
        ([node("Erfc", "x")], "not valid ONNX: Erfc is no operator"),
        ([node("DynamicQuantizeLinear", "x", "q t z"), node("DequantizeLinear", "q t z")], "dynamically"),
        ([node("Exp", "x", "e"), node("RandomNormalLike", "x", "r"), node("Mul", "e r")], "RandomNormalLike"),
        ([node("Atan", "c", "e"), node("Mul", "x e")], "Atan is not supported"),
        ([node("Pow", "x large")], "at most 64"),
        ([node("Div", "x zero")], "divides by zero"),
        ([node("Add", "x nan", name="bias")], "Add node 'bias'.*NaN"),
        ([node("Max", "x nan")], "NaN"),
        ([node("Dropout", "x s yes")], "training mode"),
        ([node("BatchNormalization", "x c c c c", "y m v", training_mode=1)], "training mode"),
        ([node("Relu", "x", alpha=0.1)], "attribute 'alpha'"),
        ([node("Add", "x wide")], "differ in type"),
        ([node("Add", "x missing")], "'missing', which nothing defines"),
        ([node("Add", "x z"), node("Relu", "y", "z")], "cycle"),
        ([node("Relu", "x"), node("Abs", "x")], "defined twice"),
    ],
)
def test_refusals_say_why(load, nodes, message):
    constants = {"c": [1.0, 2.0], "s": 0.5, "zero": 0.0, "nan": np.nan, "yes": True, "wide": np.ones(2)}
    with pytest.raises(BadInputError, match=f"model.onnx: .*{message}"):
        load(nodes, constants | {"large": 65.0})

"""What is proved must be the function that onnxruntime runs, or the file is refused."""

from decimal import Decimal

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import pytest

import verifier
from tests.network.onnx_io.disagreements import (
    IDENTITY_TRANSPOSES,
    MAY_OVERFLOW,
    PEAK,
    READ_AS_IT_RUNS,
    REFUSED,
    REFUSED_ON_SOME_RUNTIMES,
    behind_bump,
    declaring,
    function,
    with_defaults,
)
from tests.network.onnx_io.random_graphs import RandomGraph
from tests.onnx_models import HAS_OPSET_23, make_model, node
from verifier.core.network import forms, magnitudes, node_lowering
from verifier.core.onnx import arithmetic, bilinear, convolution, declarations, functions, integers, operators
from verifier.core.onnx.rewrites import RewriteDetector
from verifier.network import guard
from verifier.network.guard import compare_with_runtime
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError, RuntimeMismatchError, UnsupportedModelError

ALL = READ_AS_IT_RUNS | MAY_OVERFLOW | {name: model for name, (model, _) in REFUSED.items()}


@pytest.fixture
def spec_of(tmp_path):
    def write(model, then="y0 <= 1e35"):
        onnx.save(model, tmp_path / "policy.onnx")
        (tmp_path / "spec.yaml").write_text(
            f"model: policy.onnx\ninputs: {{x: [0, 1]}}\nproperties: ['{then}']"
        )
        return tmp_path / "spec.yaml"

    return write


def at_peak(model):
    """The first output there, straight from onnxruntime."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return float(session.run(None, {"x": np.array([[PEAK]], dtype)})[0].ravel()[0])


@pytest.mark.parametrize("name", READ_AS_IT_RUNS)
def test_the_runtimes_own_value_is_never_proved_impossible(spec_of, name):
    model = READ_AS_IT_RUNS[name]
    spec = verifier.load_spec(spec_of(model, f"y0 != {Decimal(at_peak(model))}"))
    assert verifier.check(spec.fix({"x": PEAK})).verdict is verifier.Verdict.VIOLATED


@pytest.mark.parametrize("name", MAY_OVERFLOW)
def test_nothing_holds_where_a_fused_operation_may_overflow(spec_of, name):
    [result] = verifier.check(spec_of(MAY_OVERFLOW[name])).properties
    assert result.verdict in (verifier.Verdict.MARGINAL, verifier.Verdict.UNKNOWN)
    assert "may overflow" in result.reason


@pytest.mark.parametrize("name", REFUSED | REFUSED_ON_SOME_RUNTIMES)
def test_refusals_name_their_cause(spec_of, name):
    model, cause = (REFUSED | REFUSED_ON_SOME_RUNTIMES)[name]
    with pytest.raises(BadInputError, match=cause):
        verifier.load_spec(spec_of(model))


@pytest.mark.parametrize("name", IDENTITY_TRANSPOSES)
def test_what_an_older_runtime_gets_wrong_is_refused_too(spec_of, name):
    with pytest.raises(UnsupportedModelError, match=r"perm=\[0, 1\]"):
        verifier.load_spec(spec_of(IDENTITY_TRANSPOSES[name]))


@pytest.fixture
def without_fixes(monkeypatch):
    monkeypatch.setattr(functions, "inline_functions", onnx.inliner.inline_local_functions)
    monkeypatch.setattr(declarations, "require_true_shapes", lambda *_: None)
    monkeypatch.setattr(integers, "require_agreed_integers", lambda *_: None)
    monkeypatch.setattr(RewriteDetector, "check", lambda *_: None)
    monkeypatch.setattr(convolution, "_require_agreed_padding", lambda *_: None)
    monkeypatch.setattr(arithmetic, "_may_be_dropped", lambda *_: False)
    monkeypatch.setattr(operators, "_FLAGS", ())
    monkeypatch.setattr(magnitudes, "first_fused_overflow", lambda _: None)
    monkeypatch.setattr(node_lowering, "scaling_before", lambda _: 1.0)
    monkeypatch.setattr(bilinear, "_scalars", lambda _: [])
    monkeypatch.setattr(forms, "_operand_gain", lambda _: 1.0)


@pytest.mark.usefixtures("without_fixes")
@pytest.mark.parametrize("name", ALL)
def test_the_guard_alone_catches_each(spec_of, name):
    if name == "integer sum that saturates" and not HAS_OPSET_23:
        pytest.skip("onnxruntime 1.20 does not saturate")
    with pytest.raises(RuntimeMismatchError, match="onnxruntime"):
        verifier.load_spec(spec_of(ALL[name]))


@pytest.mark.usefixtures("without_fixes")
@pytest.mark.parametrize("name", IDENTITY_TRANSPOSES)
def test_the_guard_alone_catches_an_older_runtime(spec_of, name, monkeypatch):
    """This one transposes whatever `perm` says, as onnxruntime 1.20 does."""
    faulty = onnx.ModelProto.FromString(IDENTITY_TRANSPOSES[name].SerializeToString())
    next(item for item in faulty.graph.node if item.op_type == "Transpose").ClearField("attribute")
    stored = IDENTITY_TRANSPOSES[name], faulty.SerializeToString()
    monkeypatch.setattr("verifier.core.onnx.files.parse_file", lambda _: stored)
    with pytest.raises(RuntimeMismatchError):
        verifier.load_spec(spec_of(faulty))


def optimised_by_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path.with_stem("optimised")), 4
    onnxruntime.InferenceSession(path, options)
    return path.with_stem("optimised")


def test_random_graphs_are_read_as_they_run_or_refused(tmp_path):
    def compare(path):
        network = load_model(path).network
        compare_with_runtime(network, np.random.default_rng(0).uniform(-2, 2, (32, network.input.size)))

    compared, count = 0, 200
    for seed in range(count):
        onnx.save(RandomGraph(seed).model(), path := tmp_path / "random.onnx")
        try:
            compare(path)
            compared += 1
            if seed % 5 == 0:
                compare(optimised_by_onnxruntime(path))
        except BadInputError as error:
            if isinstance(error, RuntimeMismatchError):
                pytest.fail(f"seed {seed}: {error}")
    assert compared > 0.7 * count


@pytest.mark.parametrize(
    "model",
    [
        declaring(behind_bump([node("Neg", "bump")]), "t1", [32, 1]),
        declaring(behind_bump([node("Expand", "bump target")], {"target": [1, 1]}), "bump", [1, 1]),
        behind_bump(
            [node("Mul", "bump row", "r"), node("Conv", "r w", auto_pad="SAME_UPPER", strides=[2])],
            {"row": [[[1.0, 2.0]]], "w": [[[-1.0]]]},
        ),
        behind_bump(
            [node("Reshape", "bump flat", "f"), node("Transpose", "w", "t"), node("MatMul", "t f")],
            {"flat": [1], "w": [[-1.0]]},
        ),
        declaring(behind_bump([node("Squeeze", "bump last")], {"last": [1]}), "t1", [32, 1]),
        declaring(behind_bump([node("Expand", "bump target")], {"target": [1, 1]}), "bump", []),
        with_defaults(
            behind_bump([node("Mul", "w w", "m"), node("MatMul", "bump m")], {"w": [[1.0, 0.5]]}), "w"
        ),
        behind_bump(
            [node("MatMul", "bump w", "m"), node("Sigmoid", "one", "k"), node("Mul", "m k")], {"w": [[1.0]]}
        ),
    ],
    ids=[
        "stale length",
        "length for one row",
        "stride of 2",
        "transposed weights",
        "stale batch",
        "another rank",
        "masked weights",
        "computed gain",
    ],
)
def test_harmless_relatives_are_still_proved(spec_of, model):
    assert verifier.check(spec_of(model, "abs(y0) <= 1.01"))


def test_a_function_of_another_opset_is_refused(spec_of):
    older = function("Scores", [node("Softmax", "a", "b")], opset=11)
    with pytest.raises(UnsupportedModelError, match="Softmax differs"):
        verifier.load_spec(spec_of(behind_bump([node("Scores", "bump", domain="local")], functions=[older])))


def test_a_function_keeps_its_inner_names_apart_from_the_graphs(spec_of):
    twice = function("Twice", [node("Identity", "a", "t0"), node("Add", "a t0", "b")])
    calls = [node("Twice", "bump", "call_1", domain="local"), node("Twice", "call_1", domain="local")]
    calls[0].output[0] = calls[1].input[0] = "call 1/t0"
    spec = verifier.load_spec(spec_of(behind_bump(calls, functions=[twice]), "3.9 <= y0 <= 4.1"))
    assert verifier.check(spec.fix({"x": PEAK}))


def test_a_file_that_is_also_in_the_runtimes_own_format_is_refused(spec_of):
    model = behind_bump([node("Neg", "bump")])
    model.producer_name = "ORTM"
    assert model.SerializeToString()[4:8] == b"ORTM"
    with pytest.raises(BadInputError, match="ORT format"):
        verifier.load_spec(spec_of(model))


@pytest.mark.parametrize(
    "entry", [("location", "other.bin"), ("offset", "+0"), ("offset", "0_0"), ("prepacked_0", "x")]
)
def test_external_data_must_have_one_reading(spec_of, tmp_path, entry):
    model = make_model([node("Mul", "x w")], {"x": [1, 1]}, {"w": [2.0]})
    [weight] = model.graph.initializer
    for name in ("w.bin", "other.bin"):
        (tmp_path / name).write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "w.bin")
    weight.ClearField("raw_data")
    assert verifier.check(spec_of(model, "y0 <= 2.01"))
    weight.external_data.add(key=entry[0], value=entry[1])
    with pytest.raises(BadInputError, match="external data"):
        verifier.load_spec(spec_of(model))


@pytest.mark.usefixtures("without_fixes")
@pytest.mark.parametrize(
    "name",
    [
        "stale length",
        "negative padding",
        "transposed matrix times a vector",
        "Split with a twin of other sizes",
    ],
)
def test_the_guard_needs_no_point_at_which_the_gate_is_open(spec_of, name, monkeypatch):
    monkeypatch.setattr(guard, "probe_points", lambda layers, seen, is_thorough: seen[:1])
    with pytest.raises(RuntimeMismatchError, match="activations bypassed"):
        verifier.load_spec(spec_of(ALL[name]))

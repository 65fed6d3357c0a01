"""Statically quantised models, against onnxruntime and against twins of its two integer kernels."""

import itertools

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, quantize_dynamic

import verifier
from tests.certificate.proofs import proved, recheck_with_both
from tests.network.onnx_io.enclosure import enclosed_radii, read
from tests.network.onnx_io.quantised import model_of, policy, quantised, run_twin
from verifier.core.network import ir
from verifier.core.network.envelope import enclose_points
from verifier.core.network.evaluate import evaluate
from verifier.core.network.lowering import lower_to_layers
from verifier.core.onnx.model import read_model
from verifier.runtime.errors import BadInputError

f32 = np.float32
POOL = ("AveragePool", "a", "p", {"kernel_shape": [2], "strides": [2], "ceil_mode": 1})


def points_for(model, count=48):
    random, size = np.random.default_rng(1), read(model)[0].input.size
    return f32(random.uniform(-1, 1, (count, size)) * random.choice([0.1, 1, 50], (count, 1))).astype(float)


@pytest.mark.parametrize(
    ("widths", "activation", "layer", "options"),
    [
        ([3, 9, 2], "Relu", "Gemm", {}),
        ([3, 9, 2], "Relu", "Gemm", {"extra_options": {"ActivationSymmetric": True}}),
        ([4, 8, 2], "Tanh", "Gemm", {"activations": "QUInt8"}),
        ([4, 8, 2], "Sigmoid", "Gemm", {"activations": "QUInt8", "weights": "QUInt8"}),
        ([4, 8, 1], "LeakyRelu", "MatMul", {"per_channel": True}),
        ([4, 8, 2], "Relu", "MatMul", {"extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]}}),
        ([4, 8, 2], "Relu", "Gemm", {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}}),
        ([3, 4, 2], "Relu", "Conv", {"per_channel": True}),
        ([4, 8, 2], "Relu", "Conv", {"per_channel": True}),
        ([1, 4, 2], "Tanh", "Conv", {"reduce_range": True}),
    ],
)
def test_onnxruntime_stays_within_the_envelope(tmp_path, widths, activation, layer, options):
    model = quantised(policy(np.random.default_rng(0), widths, activation, layer), tmp_path, **options)
    radii = enclosed_radii(model, points_for(model))
    assert (radii < 1e-4).mean() > 0.1, "an envelope that is wide everywhere would test nothing"


@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
def test_the_envelope_holds_both_kernels_and_onnxruntime_runs_one_of_them(tmp_path, activations):
    model = quantised(policy(np.random.default_rng(2), [7, 12, 3]), tmp_path, activations, per_channel=True)
    (network, runtime), points = read(model), points_for(model, 300)
    exact, saturating = (run_twin(model, points, saturates) for saturates in (False, True))
    assert (exact != saturating).mean() > 0.1
    assert any(np.array_equal(runtime.run(points), twin) for twin in (exact, saturating))
    layers = lower_to_layers(network.output, network.input, np.abs(points).max(axis=0), deployed=True)
    centres, radii = enclose_points(layers, points)
    assert np.all(np.abs([exact - centres, saturating - centres]) <= radii)
    assert np.isclose(evaluate([network.output], points)[0], exact, atol=1e-6).mean() > 0.99


def quantiser(source, result, scale="s", zero_point="z"):
    return [
        ("QuantizeLinear", f"{source} {scale} {zero_point}", f"{result}_codes"),
        ("DequantizeLinear", f"{result}_codes {scale} {zero_point}", result),
    ]


def layer(codes=((127,), (127,)), product=("Gemm", "a w", "p"), more=(), **changes):
    """One product of two inputs from 0 to 255 / 256, whose result has steps of 1 / 64."""
    constants = {
        "s": f32(2**-8),
        "z": np.uint8(0),
        "codes": np.int8(codes),
        "w_scale": f32(2**-7),
        "t": f32(2**-6),
        "middle": np.uint8(128),
        "floats": f32([[0.3], [0.7]]),
        "bias": f32([0.1]),
        "b_codes": np.int32([500]),
        "b_scale": f32(2**-15),
    }
    nodes = [
        *quantiser("x", "a"),
        ("DequantizeLinear", "codes w_scale", "w", {"axis": 0}),
        ("DequantizeLinear", "b_codes b_scale", "b"),
        product,
        *more,
    ]
    return model_of([*nodes, *quantiser(nodes[-1][2], "y", "t", "middle")], [1, 2], constants | changes)


def written(folder, model, ranges, limits, header=""):
    onnx.save(model, folder / "policy.onnx")
    lines = [f"  - {{name: p{i}, then: {limit}}}" for i, limit in enumerate(limits)]
    inputs = [f"  x{i}: {bounds}" for i, bounds in enumerate(ranges)]
    (folder / "spec.yaml").write_text(
        "\n".join(["model: policy.onnx", header, "inputs:", *inputs, "properties:", *lines])
    )
    return folder / "spec.yaml"


def verdicts(spec):
    return [result.verdict.value for result in verifier.check(spec, timeout=60, jobs=1).properties]


@pytest.mark.parametrize("sign", [1, -1])
def test_only_what_holds_on_both_kinds_of_processor_is_proved(tmp_path, sign):
    # The exact kernel gives 1.58 to 1.79 in size, and the saturating one 32767 / 2**15, which rounds to 1.
    model, y = layer([[127 * sign]] * 2), f"{sign} * y0"
    limits = [f"{y} >= 0.99", f"{y} <= 1.8", f"{y} >= 1.3", f"{y} <= 1.3"]
    found = verdicts(written(tmp_path, model, [[0.8, 0.9]] * 2, limits))
    saturates = abs(read(model)[1].run(np.full((1, 2), 0.85)).item()) == 1
    assert found == ["holds", "holds", *["violated", "marginal"][:: 1 if saturates else -1]]
    assert verdicts(written(tmp_path, model, [[0.8, 0.9]] * 2, limits[2:3], "arithmetic: real")) == ["holds"]


@pytest.mark.parametrize(
    ("codes", "warns"), [([[64], [64]], False), ([[64], [65]], True), ([[127], [-127]], False)]
)
def test_the_warning_comes_just_when_a_pair_can_saturate(tmp_path, codes, warns):
    spec = verifier.load_spec(written(tmp_path, layer(codes), [[0, 1]] * 2, ["y0 <= 2"]))
    assert any("saturate" in warning for warning in spec.warnings) == warns


def test_a_tie_may_go_either_way_as_deployed(tmp_path):
    model = model_of(quantiser("x", "y"), [1, 1], {"s": f32(1), "z": np.uint8(0)})
    assert verdicts(written(tmp_path, model, [[0, 2.49]], ["y0 <= 2.1"])) == ["holds"]
    assert verdicts(written(tmp_path, model, [[0, 2.4999]], ["y0 <= 2.1"])) == ["marginal"]
    assert verdicts(written(tmp_path, model, [[0, 2.51]], ["y0 <= 2.1"])) == ["violated"]


def test_quantising_again_on_the_same_grid_costs_no_neurons():
    nodes = [*quantiser("x", "a"), ("Relu", "a", "r"), ("Flatten", "r", "f"), *quantiser("f", "y")]
    model = model_of(nodes, [1, 3], {"s": f32(0.01), "z": np.int8(5)})
    assert sum(isinstance(node, ir.ToInteger) for node in ir.ancestry([read(model)[0].output])) == 1
    assert enclosed_radii(model).max() < 1e-5


def test_a_float_bias_may_be_rounded_to_the_scale_of_the_sum():
    # The sum's steps are 1 / 4, so the bias of 0.1 is lost, which is six steps of the result.
    model = layer([[1], [1]], ("MatMul", "a w", "p"), [("Add", "p bias", "sum")], w_scale=f32(64))
    assert enclosed_radii(model, np.array([[0, 0], [2.0**-8, 0]])).max() < 0.15


def test_both_checkers_accept_the_proof_of_a_limit_inside_the_output_range(tmp_path):
    model = quantised(policy(np.random.default_rng(2), [2, 8, 1]), tmp_path, per_channel=True)
    points = np.array([*itertools.product(np.linspace(-0.6, 0.6, 200), repeat=2)])
    limit = max(run_twin(model, points, saturates).max() for saturates in (False, True)) + 0.003
    assert run_twin(model, points * 9, False).max() > limit
    spec = verifier.load_spec(written(tmp_path, model, [[-0.6, 0.6]] * 2, [f"y0 <= {limit:.4f}"]))
    query = spec.query(spec.properties[0])
    assert recheck_with_both(query, proved(query)).leaves


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_tied_scores_have_one_winner(operator, last):
    choice = (operator, "a", "i", {"axis": 1, "select_last_index": last})
    nodes = [*quantiser("x", "a"), choice, ("Cast", "i", "y", {"to": onnx.TensorProto.FLOAT})]
    points = np.array([*itertools.product([0.0, 0.1, 99.0], repeat=3)])
    assert enclosed_radii(model_of(nodes, [1, 3], {"s": f32(0.1), "z": np.int8(0)}), points).max() < 1e-9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (layer(product=("MatMul", "x w", "p")), "only its weights are quantised"),
        (layer(product=("Gemm", "a floats", "p")), "may quantise the float weights"),
        (layer(product=("MatMul", "a floats", "p"), more=[("Add", "p bias", "sum")]), "the float weights"),
        (layer(product=("Gemm", "a a", "p", {"transB": 1})), "of an activation and then of weights"),
        (layer(product=("Gemm", "a w b", "p"), b_scale=f32(0.001)), "ignores the scale of its int32 bias"),
        (
            layer(more=[("Identity", "p", "i"), ("Add", "b i", "sum")], b_scale=f32(0.001)),
            "ignores the scale",
        ),
        *(
            (layer(product=dropped, more=[("Gemm", "a w c", "p")], b_scale=f32(0.001), one=f32(1)), "ignores")
            for dropped in [("Cast", "b", "c", {"to": 1}), ("Dropout", "b", "c"), ("Mul", "one b", "c")]
        ),
        (layer(product=("Gemm", "a w b", "p"), b_codes=np.int32([2**31 - 9])), "overflow 32 bits"),
        (layer(product=("Gemm", "a w b", "p", {"alpha": 2.0})), "alpha"),
        (layer(w_scale=f32([0.1, 0.2])), "several scales in one sum"),
        (layer([[-128], [-128]]), "two weights of -128"),
        (layer(product=("Flatten", "a", "p")), "replace both by a third"),
        (layer(product=("Softmax", "a", "p"), more=[("Flatten", "p", "f")]), "QLinearSoftmax"),
        (layer(product=("Add", "a a", "p"), t=f32(1e-10)), "too small"),
        (layer(s=f32([0.1, 0.2]), z=np.uint8([0, 0])), "one scale for the whole tensor"),
        (
            model_of(
                [*quantiser("x", "a"), POOL, *quantiser("p", "y")], [1, 1, 3], {"s": f32(1), "z": np.int8(0)}
            ),
            "QLinearAveragePool",
        ),
        (layer(z=np.int16(0)), "int16"),
        (layer(s=f32(0)), "must be positive"),
    ],
)
def test_what_onnxruntime_would_compute_otherwise_is_refused(model, message):
    with pytest.raises(BadInputError, match=message):
        read(model)


def test_other_kinds_of_quantisation_are_refused_with_a_remedy(tmp_path):
    quantised(
        policy(np.random.default_rng(0), [2, 4, 1]), tmp_path, "QUInt8", quant_format=QuantFormat.QOperator
    )
    with pytest.raises(BadInputError, match=r"QuantFormat\.QDQ"):
        read_model(tmp_path / "policy.onnx", None)
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "dynamic.onnx")
    with pytest.raises(BadInputError, match=r"dynamically.*quantize_static"):
        read_model(tmp_path / "dynamic.onnx", None)

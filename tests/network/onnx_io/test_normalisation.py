"""Normalisation by the input's own statistics, as a node and as exporters spell it out."""

import json

import numpy as np
import pytest

import verifier
from tests.network.onnx_io.enclosure import assert_read_as_run, enclosed_radii, read
from tests.onnx_models import make_model, node
from verifier.core.network import ir
from verifier.core.network.envelope import enclose_points
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.number_types import NumberType
from verifier.core.onnx.standardising import Standardisation
from verifier.runtime.errors import UnsupportedModelError

WIDTH = 10
CONSTANTS = {
    "g": np.linspace(-1, 1.25, WIDTH).tolist(),
    "b": np.linspace(0, 3, WIDTH).tolist(),
    "eps": 1e-3,
    "two": 2.0,
    "zero": 0.0,
    "n": float(WIDTH),
    "image": [1, -1, WIDTH, 1],
    "rows": [-1, WIDTH],
    "flat": [-1],
    "one": [1.0],
    "none": [0.0],
}


def spelled(text, axes=(-1,)):
    """Nodes from `name = Operator arguments; ...`."""
    steps = (step.replace("=", "").split() for step in text.split(";"))
    return [
        node(operator, " ".join(args), name, **({"axes": axes} if operator.startswith("Reduce") else {}))
        for name, operator, *args in steps
    ]


CENTRED = "m = ReduceMean x; d = Sub x m"
ROOT = "v = ReduceMean s; e = Add v eps; r = Sqrt e"
TORCH = f"{CENTRED}; s = Pow d two; {ROOT}; q = Div d r; p = Mul q g; y = Add p b"
KERAS = f"{CENTRED}; s = Mul d d; {ROOT}; i = Reciprocal r; f = Mul i g; p = Mul x f"
RMS = f"s = Pow x two; {ROOT}; q = Div x r; y = Mul g q"
BY_RSQRT = "i = Div one r; q = Mul i"
"""As torch exports `rsqrt`. onnxruntime makes one Div of it."""
SPELLINGS = {
    "torch": spelled(TORCH),
    "torch, subtracting twice": spelled(TORCH.replace("q = Div d", "c = Sub x m; q = Div c")),
    "Keras": spelled(f"{KERAS}; t = Mul m f; u = Sub b t; y = Add p u"),
    "Keras, negating the mean": spelled(f"{KERAS}; k = Neg m; t = Mul k f; u = Add t b; y = Add p u"),
    "Keras without a bias": spelled(f"{KERAS}; k = Neg m; t = Mul k f; y = Add p t"),
    "Keras 2": [
        node("Reshape", "x image", "z"),
        *spelled("m = ReduceMean z; d = Sub z m; s = ReduceSumSquare d; v = Div s n", (0, 2, 3)),
        *spelled("a = Reshape m flat; c = Reshape v flat"),
        node("BatchNormalization", "z one none a c", "q", epsilon=1e-3),
        node("Reshape", "q rows"),
    ],
    "Keras 3": spelled(
        f"{CENTRED}; s = Mul d d; a = ReduceMean s; k = ReduceMean d; c = Mul k k; w = Sub a c; "
        "v = Max w zero; e = Add v eps; r = Sqrt e; i = Reciprocal r; f = Mul i g; y = Mul d f"
    ),
    "one pass": spelled(
        f"{CENTRED}; s = Mul x x; a = ReduceMean s; c = Mul m m; w = Sub a c; v = Max zero w; e = Add v eps; "
        "r = Sqrt e; i = Reciprocal r; f = Mul i g; y = Mul d f"
    ),
    "torch by rsqrt": spelled(TORCH.replace("q = Div d r", f"{BY_RSQRT} d")),
    "RMS": spelled(RMS),
    "RMS by rsqrt": spelled(RMS.replace("q = Div x r", f"{BY_RSQRT} x")),
    "L2 of torch": spelled("l = ReduceL2 x; c = Max l eps; y = Div x c"),
    "L2 of Keras": spelled(
        "s = Mul x x; t = ReduceSum s; c = Max t eps; r = Sqrt c; i = Reciprocal r; y = Mul x i"
    ),
}
LOOKALIKES = {
    "another numerator": f"{CENTRED}; s = Mul d d; v = ReduceMean s; e = Add v eps; r = Sqrt e; y = Div x r",
    "another mean": f"{KERAS}; a = ReduceMax x; t = Mul a f; u = Sub b t; y = Add p u",
    "the mean added": f"{KERAS}; t = Mul m f; u = Add b t; y = Add p u",
    "the RMS of another tensor": f"t = Tanh x; {RMS.replace('Pow x', 'Pow t')}",
    "a step that may overflow": f"{CENTRED}; s = Mul d d; t = ReduceMean s; u = Mul t two; v = Div u two; "
    "e = Add v eps; r = Sqrt e; f = Reciprocal r; p = Mul x f; k = Mul m f; y = Sub p k",
    "a smaller divisor": "l = ReduceL2 x; c = Min l two; y = Div x c",
    "weighted squares": "s = Mul x x; w = Mul s b; t = ReduceSum w; r = Sqrt t; y = Div x r",
}


def model_of(nodes, rows=1, opset=12, dtype=np.float32):
    return make_model(nodes, {"x": [rows, WIDTH]}, CONSTANTS, opset=opset, dtype=dtype)


def bounded_nodes(model):
    return [node for node in ir.ancestry([read(model)[0].output]) if isinstance(node, ir.Bounded)]


def hard_points(width, count=400):
    """Means up to 100 deviations, one outlier among equal entries, and sizes on both sides of epsilon."""
    random = np.random.default_rng(0)
    points = random.normal(size=(count, width))
    points[::4] = np.eye(width)[random.integers(width, size=count // 4)]
    points += (
        random.normal(size=(count, 1))
        * points.std(axis=1, keepdims=True)
        * 10 ** random.uniform(-1, 1, (count, 1))
    )
    return (points * 10 ** random.uniform(-6, 6, (count, 1))).astype(np.float32).astype(float)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelled_out_normalisation_is_bounded_and_read_as_it_runs(name):
    model = model_of(SPELLINGS[name])
    [bounded] = bounded_nodes(model)
    assert bounded.limits.max() < (1.001 if name.startswith("L2") else 3.2)
    assert_read_as_run(model)
    assert np.isfinite(enclosed_radii(model, hard_points(WIDTH))).all()


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_like_one_gets_no_bound(name):
    model = model_of(spelled(LOOKALIKES[name]))
    assert not bounded_nodes(model)
    assert_read_as_run(model)


def test_statistics_along_different_axes_get_no_bound():
    nodes = spelled("s = Mul x x; v = ReduceMean s; r = Sqrt v; t = Transpose r; y = Div x t")
    assert not bounded_nodes(model_of(nodes, rows=WIDTH))
    nodes = spelled(CENTRED, (0,)) + spelled(
        "s = Mul d d; v = ReduceMean s; e = Add v eps; r = Sqrt e; y = Div d r"
    )
    assert_read_as_run(model_of(nodes, rows=WIDTH))


@pytest.mark.parametrize(
    ("nodes", "dtype"),
    [
        (spelled(TORCH.replace("Add v eps", "Add eps v")), np.float32),
        (spelled(TORCH.replace("Div d r", "Div r d")), np.float32),
        (spelled(TORCH, (0,)), np.float32),
        (spelled(TORCH), np.float64),
        (SPELLINGS["RMS"], np.float16),
        (SPELLINGS["RMS by rsqrt"], np.float64),
        (spelled(RMS.replace("q = Div x r", f"{BY_RSQRT} x").replace("v eps", "eps v")), np.float32),
        (spelled(TORCH.replace("q = Div d r", f"c = Sub m x; {BY_RSQRT} c")), np.float32),
        (spelled(RMS.replace("e = Add v eps", "a = Add eps v; e = Add a zero")), np.float32),
        (spelled(f"a = Tanh x; s = Pow a two; {ROOT}; c = Tanh x; q = Div c r; y = Mul g q"), np.float64),
    ],
)
def test_what_onnxruntime_may_fuse_into_another_function_is_refused(nodes, dtype):
    with pytest.raises(UnsupportedModelError, match="its own normalisation"):
        read(model_of(nodes, rows=WIDTH, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 37, 256])
def test_the_kernel_stays_inside_the_envelope(width, dtype):
    model = make_model(
        [node("LayerNormalization", "x g")], {"x": ["batch", width]}, {"g": [1.0] * width}, dtype=dtype
    )
    points = hard_points(width, 100)
    points = points[np.abs(points).max(axis=1) < 1e4].astype(dtype).astype(float)
    assert np.isfinite(enclosed_radii(model, points)).all()


def test_the_gain_may_be_multiplied_by_the_inverse_deviation_first():
    def model(gain):
        nodes = [node("InstanceNormalization", "x g b", epsilon=1e-8)]
        return make_model(nodes, {"x": [1, 1, 2]}, {"g": [gain], "b": [0.0]})

    assert enclosed_radii(model(1e-35), np.array([[-1e12, 1e12]])).max() < 1e-17
    box = np.zeros(2), np.zeros(2)
    assert first_overflow([read(model(1e36))[0].output], box) is not None  # onnxruntime gives NaN.
    assert first_overflow([read(model(1e20))[0].output], box) is None


def one_pass(x):
    mean = np.cumsum(x, axis=1)[:, -1:] / np.float32(x.shape[1])
    return mean, np.cumsum(x * x, axis=1)[:, -1:] / np.float32(x.shape[1]) - mean * mean


def welford(x):
    mean, total = np.zeros((2, len(x), 1), np.float32)
    for count, column in enumerate(x.T[..., None], 1):
        step = column - mean
        mean = mean + step / np.float32(count)
        total = total + step * (column - mean)
    return mean, total / np.float32(x.shape[1])


@pytest.mark.parametrize("moments", [one_pass, welford])
@pytest.mark.parametrize("width", [2, 5, 64])
def test_the_kernels_of_other_versions_use_at_most_half_the_envelope(moments, width):
    point, points = ir.Input(size=width), hard_points(width)
    origin = {"number_type": NumberType.FLOAT32, "label": ""}
    result = Standardisation(point, width, 2.0**-17, True, origin).quotient().result
    centres, radii = enclose_points(lower_to_layers(result, point, np.ones(width), deployed=True), points)
    x = points.astype(np.float32)
    mean, variance = moments(x)
    factor = 1 / np.sqrt(variance + np.float32(2.0**-17))
    for observed in ((x - mean) * factor, x * factor - mean * factor):
        assert (np.abs(observed - centres) / radii).max() <= 0.5


@pytest.mark.parametrize(
    ("ends", "arithmetic", "holds"),
    [([-0.2, 0.2], "deployed", True), ([1000, 1001], "real", True), ([1000, 1001], "deployed", False)],
)
def test_the_limit_is_proved_unless_the_variance_may_cancel(tmp_path, ends, arithmetic, holds):
    model = make_model([node("LayerNormalization", "x g")], {"x": [1, WIDTH]}, {"g": [1.0] * WIDTH})
    (tmp_path / "policy.onnx").write_bytes(model.SerializeToString())
    inputs = {f"x{i}": ends for i in range(WIDTH)}
    spec = {"model": "policy.onnx", "arithmetic": arithmetic, "inputs": inputs, "properties": ["y0 <= 3.2"]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    [result] = verifier.check(tmp_path / "spec.yaml", timeout=10 if holds else 0.5, jobs=1).properties
    # onnxruntime 1.20 takes the variance in one pass, so it really breaks the limit.
    assert holds or "cancellation" in result.reason or result.counterexample.replays
    assert (result.verdict is verifier.Verdict.HOLDS) == holds

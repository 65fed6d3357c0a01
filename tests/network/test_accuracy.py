"""Holds onnxruntime to what the rounding envelope assumes of it."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from tests.onnx_models import node, save_graph
from verifier.core.network.activations import RELATIVE, SMOOTH, WAVE, Activation, runtime_error
from verifier.core.network.envelope import enclose_points
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.node_lowering import SOFTMAX_ROUNDOFFS
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError

TYPES = [np.float16, np.float32, np.float64]
WIDTH = 37
"""Odd, so that both the vector loop and its tail run."""
GRAPHS = {
    "swish": [node("Sigmoid", "x", "s"), node("Mul", "x s")],
    "gelu_tanh": [node("Gelu", "x", approximate="tanh")],
    "square": [node("Mul", "x x")],
    "cube": [node("Constant", "", "c", value_float=3.0), node("Pow", "x c")],
    "rsqrt": [node("Constant", "", "c", value_float=-0.5), node("Pow", "x c")],
}
"""Of the activations that are not the ONNX operator of their name."""
STEEP_OR_PERIODIC = [row for row in SMOOTH if row.traits.growth == RELATIVE or row.traits.shape == WAVE]
"""For these, the rounding of the input would make the envelope wide enough to hide the function's error."""
OTHERS = [row for row in SMOOTH if row not in (*STEEP_OR_PERIODIC, Activation.HARD_TANH)]
"""No runtime computes HARD_TANH: it only states a bound."""


def run(path, nodes, points, dtype, constants=None):
    """Returns the model, the points in its type, and the runtime's results."""
    try:
        model = load_model(
            save_graph(path, nodes, {"x": ["batch", points.shape[1]]}, constants, dtype=dtype, opset=20)
        )
        with np.errstate(over="ignore"):
            points = points.astype(dtype).astype(np.float64)
        return model, points, model.runtime.run(points)
    except (BadInputError, NoKernel):
        assert dtype is np.float64
        pytest.skip("not run in float64")


def share_of_envelope(path, nodes, points, dtype, constants=None):
    """Returns the largest error of the runtime, as a share of what we allow for."""
    model, points, observed = run(path, nodes, points, dtype, constants)
    layers = lower_to_layers(
        model.network.output, model.network.input, np.abs(points).max(axis=0), deployed=True
    )
    centres, radii = enclose_points(layers, points)
    return (np.abs(observed - centres) / radii).max()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("activation", OTHERS, ids=lambda activation: activation.label)
def test_smooth_activations_use_at_most_half_their_runtime_error(tmp_path, activation, dtype):
    random = np.random.default_rng(0)
    shape, largest = (3000, WIDTH), 1.4 if dtype is np.float16 else 8
    wide = random.choice([-1, 1], shape) * 10 ** random.uniform(-45, largest, shape)
    points = np.vstack([random.uniform(-20, 20, shape), random.normal(size=shape) * 3, wide])
    nodes = GRAPHS.get(activation.label, [node(activation.label.capitalize(), "x")])
    assert share_of_envelope(tmp_path / "m.onnx", nodes, points, dtype) <= 0.5


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("activation", STEEP_OR_PERIODIC, ids=lambda activation: activation.label)
def test_elementary_functions_use_at_most_half_their_runtime_error(tmp_path, activation, dtype):
    random, limits, traits, shape = np.random.default_rng(0), np.finfo(dtype), activation.traits, (500, WIDTH)
    any_size = random.choice([-1, 1], shape) * 2 ** random.uniform(limits.minexp, limits.maxexp - 1, shape)
    near_zeros = [
        1 + random.normal(size=shape) / 1000,
        np.pi / 2 * np.rint(10 ** random.uniform(0, 8, shape)),
    ]
    points = np.vstack([any_size, *near_zeros, *(random.uniform(-end, end, shape) for end in (12, 100, 750))])
    nodes = GRAPHS.get(activation.label, [node(activation.label.capitalize(), "x")])
    _, points, observed = run(tmp_path / "m.onnx", nodes, points, dtype)
    roundoff, tiny = float(limits.eps) / 2, float(limits.tiny)
    with np.errstate(all="ignore"):
        true = traits.value(points)
        allowed = runtime_error(activation, roundoff, 0.0) + traits.absolute_roundoffs * roundoff
        if traits.growth == RELATIVE:
            allowed += traits.runtime_roundoffs * (roundoff * np.abs(true) + tiny)
        shares = np.abs(observed - true) / allowed
    counts = np.isfinite(points) & traits.is_defined(points, points) & (np.abs(true) < float(limits.max) / 2)
    assert counts.mean() > 0.25
    assert shares[counts].max() <= 0.5


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("exponent", [-7.0, -2.5, 0.3, 1.5, 4.0, 5.0, 11.0])
def test_a_power_stays_inside_the_envelope_of_its_steps(tmp_path, exponent, dtype):
    largest = np.finfo(dtype).maxexp / 2 if dtype is np.float16 else 30
    points = 2 ** (np.random.default_rng(0).uniform(-largest, largest, (300, WIDTH)) / max(abs(exponent), 1))
    assert share_of_envelope(tmp_path / "m.onnx", [node("Pow", "x c")], points, dtype, {"c": exponent}) <= 0.5


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax_stays_inside_the_envelope(tmp_path, operator, dtype):
    random = np.random.default_rng(0)
    points = random.normal(size=(3000, 5)) * 10 ** random.uniform(-8, 2, (3000, 1)) + random.choice(
        [0, 100], (3000, 1)
    )
    assert share_of_envelope(tmp_path / "m.onnx", [node(operator, "x")], points, dtype) <= 0.5


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_a_softmax_only_swaps_close_scores(tmp_path, operator, dtype):
    nodes = [node(operator, "x", "p"), node("ArgMax", "p", axis=1)]
    model = load_model(save_graph(tmp_path / "m.onnx", nodes, {"x": ["batch", 11]}, dtype=dtype))
    roundoff, random = float(np.finfo(dtype).eps) / 2, np.random.default_rng(0)
    scores = (random.normal(size=(20000, 11)) * roundoff * 10 ** random.uniform(-1, 2, (20000, 1))).astype(
        dtype
    )
    chosen = scores[np.arange(len(scores)), model.runtime.run(scores.astype(float))[:, 0].astype(int)]
    assert 0 <= (scores.max(axis=1) - chosen).max() <= SOFTMAX_ROUNDOFFS * roundoff


def test_a_written_out_gelu_with_rough_constants_stays_inside(tmp_path):
    nodes = [
        node("Div", "x root", "a"),
        node("Erf", "a", "e"),
        node("Add", "e one", "g"),
        node("Mul", "x g", "p"),
        node("Mul", "p half"),
    ]
    points = np.random.default_rng(0).uniform(-8, 8, (500, WIDTH))
    constants = {"root": 1.414225, "one": 1.000009, "half": 0.500004}
    assert share_of_envelope(tmp_path / "m.onnx", nodes, points, np.float32, constants) <= 0.5


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", [1.0, 1e-6, 1e-39])
def test_fused_and_cancelling_sums_stay_inside(tmp_path, dtype, size):
    random = np.random.default_rng(0)
    weights = random.normal(size=(WIDTH, 9))
    constants = {
        "w": weights.astype(dtype),
        "b": (-30 * size * weights.sum(axis=0)).astype(dtype),
        "s": 0.3,
        "d": 7.0,
    }
    nodes = [node("Mul", "x s", "a"), node("MatMul", "a w", "m"), node("Div", "m d", "q"), node("Add", "q b")]
    points = size * (700 + random.normal(size=(2000, WIDTH)))
    assert share_of_envelope(tmp_path / "m.onnx", nodes, points, dtype, constants) <= 1

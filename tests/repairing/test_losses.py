"""The differentiable interpreter, against plain evaluation, onnxruntime and finite differences."""

import numpy as np
import onnx
import pytest

import verifier
from tests.onnx_models import node, random_layers, save_graph
from tests.repairing.policies import POINTS, claims, run, write
from verifier.core.encodings.obligations import encoding_for
from verifier.core.network.evaluate import evaluate
from verifier.core.query.circuit import values_of
from verifier.core.query.formula import atoms
from verifier.repairing.training.margins import Margins
from verifier.repairing.training.objectives import objectives_of
from verifier.repairing.training.parameters import Parameters
from verifier.repairing.training.program import DifferentiableProgram

X = POINTS[:200].astype(float)
EXPRESSIONS = claims(
    "abs(u - a) + max(u, b) + min(u*b, 0.1) + u**2 - sin(9*u) + cos(5*u) + exp(u) <= 1",
    "(u if a > b else -u) + sqrt(u**2 + 1)/(2 + a) + 3*interp(u, [-1, 0, 1], [2, 0, 1]) <= 1",
)


def loaded(tmp_path, properties, layers=(2, 6, 5, 1), **keys):
    spec = verifier.load_spec(write(tmp_path, properties, list(layers), **keys))
    return spec, Parameters(spec)


def moved(weights, size=0.2, seed=0):
    random = np.random.default_rng(seed)
    return [array + size * random.normal(size=array.shape) for array in weights]


def with_weights(spec, parameters, weights):
    path = spec.path.with_name("moved.onnx")
    path.write_bytes(parameters.to_file(weights))
    return verifier.load_spec(spec.path, path)


def sums_of(spec):
    return values_of([atom for prop in spec.properties for atom in atoms(prop.then)])


def margins_of(spec, parameters):
    objective = objectives_of(encoding_for(spec, spec.properties[0]), parameters)[0]
    return Margins(objective, parameters, parameters.initial(), np.random.default_rng(0))


def assert_gradient(function, gradient, weights):
    direction = moved([np.zeros_like(array) for array in weights], 1e-7, seed=1)
    up, down = (function([w + sign * d for w, d in zip(weights, direction, strict=True)]) for sign in (1, -1))
    expected = (up - down) / 2
    assert abs(expected) > 1e-9
    assert sum(map(np.vdot, gradient, direction)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Elu", "LeakyRelu"])
def test_a_program_with_other_weights_computes_what_their_file_does(tmp_path, activation):
    spec, parameters = loaded(tmp_path, EXPRESSIONS, activation=activation)
    program, weights = DifferentiableProgram(sums_of(spec), parameters), moved(parameters.initial())
    [expected] = evaluate([sums_of(with_weights(spec, parameters, weights))], X, replay=True)
    assert program(weights, X[None])[0] == pytest.approx(expected, abs=1e-4)

    low, high = program(weights, np.array([X - 0.02, X + 0.02]))
    for shift in np.random.default_rng(0).uniform(-0.02, 0.02, (10, 2)):
        values = program(weights, (X + shift)[None])[0]
        assert np.array_equal(values.clip(low, high), values)
    assert np.median(high - low) < 4


@pytest.mark.parametrize("ends", [[0.0], [-0.02, 0.02]])
def test_its_gradient_agrees_with_finite_differences(tmp_path, ends):
    spec, parameters = loaded(tmp_path, EXPRESSIONS)
    program, weights, x = (
        DifferentiableProgram(sums_of(spec), parameters),
        parameters.initial(),
        X + np.c_[ends][:, None],
    )
    values, pullback = program.along_weights(weights, x)
    mix = np.random.default_rng(0).normal(size=values.shape)
    assert_gradient(lambda w: np.vdot(mix, program(w, x)), pullback(mix), weights)


@pytest.mark.parametrize("keys", [{}, {"final": "Tanh"}, {"outputs": {"u": {"clip": 5}}}])
def test_the_loss_of_a_slope_follows_every_weight(tmp_path, keys):
    """Rewriting a derivative would take the last layer's weights for constants."""
    spec, parameters = loaded(tmp_path, claims("slope(u, a) <= 0"), **keys)
    margins, weights = margins_of(spec, parameters), moved(parameters.initial(), 0.3)
    path = with_weights(spec, parameters, weights).model.path
    left, right = (run(path, np.float32(X + np.array([step, 0])))[:, 0] for step in (-1e-4, 1e-4))
    is_clear = np.abs(right - left) > 2e-6
    assert is_clear.sum() > 50
    assert np.mean(((margins.scores(weights, X)[:, 0] < 0) == (right > left))[is_clear]) > 0.98


def test_the_gradient_at_rest_follows_the_steady_state(tmp_path):
    plant = {"next": {"a": "0.5*a + 0.2*u + 0.1*b"}}
    spec, parameters = loaded(tmp_path, [{"at_rest": "a <= 0"}], activation="Tanh", plant=plant)
    margins, weights = margins_of(spec, parameters), parameters.initial()
    points = margins.solved(weights, margins.solved(weights, X))
    a, b = points.T
    assert a == pytest.approx(
        0.5 * a + 0.2 * run(spec.model.path, np.float32(points))[:, 0] + 0.1 * b, abs=1e-5
    )
    scores, pullback = margins.along_weights(weights, points)
    total = pullback(np.ones_like(scores))
    assert_gradient(lambda w: margins.scores(w, margins.solved(w, points)).sum(), total, weights)


def test_a_run_with_rates_matches_the_exact_solution(tmp_path):
    """With u = -a held for a period of 0.5, the rate u - a takes a to (2·exp(-0.5) - 1)·a."""
    prop = {"from": "0.5 <= a <= 1", "steps": 2, "after": 2, "always": "a <= 0.03"}
    plant = {"period": 0.5, "rates": {"a": "u - a"}}
    spec, parameters = loaded(tmp_path, [prop], [([[-1, 0]], [0])], plant=plant)
    margins = margins_of(spec, parameters)
    points = margins.feasible.sample(100)
    fails = margins.scores(parameters.initial(), points).min(axis=1) < 0
    assert 0 < fails.sum() < 100
    excess = (2 * np.exp(-0.5) - 1) ** 2 * points[:, 0] - 0.03
    assert np.array_equal(fails[np.abs(excess) > 3e-4], excess[np.abs(excess) > 3e-4] > 0)


def test_new_weights_go_into_the_files_own_tensors(tmp_path):
    (w0, b0), (w1, b1) = [(np.float32(w), np.float32(b)) for w, b in random_layers([2, 2, 1])]
    nodes = [
        node("Transpose", "w0", "t"),
        node("MatMul", "x t", "m"),
        node("Add", "b0 m", "z"),
        node("Relu", "z", "h"),
        node("Gemm", "h w1 b1", "y"),
        node("Mul", "b1 x", "other"),
    ]
    constants = {"w0": w0, "b0": b0, "w1": w1.T.copy(), "b1": b1}
    save_graph(tmp_path / "policy.onnx", nodes, {"x": ["batch", 2]}, constants, outputs=("y", "other"))
    model = {"file": "policy.onnx", "output": "y"}
    spec = verifier.load_spec(write(tmp_path, claims("u <= 0"), None, model=model))
    parameters = Parameters(spec)
    assert [layer.bias is not None for layer in parameters.layers] == [True, False]  # Another node reads b1.
    weights = moved(parameters.initial())
    path = with_weights(spec, parameters, weights).model.path
    assert run(path) == pytest.approx(
        np.maximum(POINTS @ weights[0] + weights[1][0], 0) @ weights[2] + b1, abs=1e-5
    )
    assert onnx.load(path).graph.node == onnx.load(tmp_path / "policy.onnx").graph.node

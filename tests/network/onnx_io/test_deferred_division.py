"""Dividing behind the layers that follow a normalisation changes no value, and leaves few products."""

import numpy as np
import pytest

import verifier
from tests.network.onnx_io.enclosure import enclosed_radii, read
from tests.onnx_models import HAS_OPSET_23, make_model, node
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.onnx import deferred_division

INPUTS, WIDTH = 3, 24


def policy(depth, activation="Relu", operator="LayerNormalization", last=(), gain=1.0):
    """Dense layers with a normalisation before each activation. `last` may read the result as `out`."""
    random, nodes, constants = np.random.default_rng(depth), [], {"scale": 3.0, "shift": 100.0}
    for i, (rows, columns) in enumerate(
        zip([INPUTS] + [WIDTH] * depth, [WIDTH] * depth + [INPUTS], strict=True)
    ):
        constants[f"w{i}"] = (random.uniform(-gain, gain, (rows, columns)) / rows**0.5).tolist()
        constants[f"b{i}"] = random.uniform(-0.3, 0.3, columns).tolist()
        nodes.append(node("Gemm", f"{f'a{i}' if i else 'x'} w{i} b{i}", f"z{i}" if i < depth else "out"))
        if i < depth:
            constants[f"g{i}"] = random.uniform(0.5, 1.5, columns).tolist()
            stored = f"g{i} b{i}" if operator == "LayerNormalization" else f"g{i}"
            nodes += [node(operator, f"z{i} {stored}", f"n{i}"), node(activation, f"n{i}", f"a{i + 1}")]
    nodes += last or [node("Identity", "out")]
    opset = 23 if operator == "RMSNormalization" else 21
    return make_model(nodes, {"x": ["batch", INPUTS]}, constants, opset=opset)


@pytest.mark.parametrize(
    ("model", "products"),
    [
        (policy(1), INPUTS),
        (policy(3, "LeakyRelu", last=[node("Mul", "out scale", "s"), node("Add", "s shift")]), INPUTS),
        pytest.param(
            policy(2, operator="RMSNormalization", last=[node("Tanh", "out")]),
            INPUTS,
            marks=pytest.mark.skipif(not HAS_OPSET_23, reason="needs onnxruntime 1.23 or later"),
        ),
        (policy(4), WIDTH + INPUTS),
        (policy(2, "Tanh"), 2 * WIDTH),
        (policy(2, last=[node("Add", "out x")]), WIDTH),
        (policy(1, gain=1e8), WIDTH),
    ],
    ids=["one", "scaled", "RMS", "too many", "not homogeneous", "a sum that goes on", "too large"],
)
def test_the_values_stay_and_the_runtime_is_enclosed(model, products, monkeypatch):
    random, deferred = np.random.default_rng(0), read(model)[0].output
    points = random.normal(size=(60, INPUTS)) * 10 ** random.uniform(-3, 5, (60, 1))
    assert sum(node.size for node in ir.ancestry([deferred]) if isinstance(node, ir.Product)) == products
    assert np.isfinite(enclosed_radii(model, points)).all()
    monkeypatch.setattr(deferred_division, "with_deferred_divisions", lambda output, _: output)
    found, plain = (evaluate([output], points)[0] for output in (deferred, read(model)[0].output))
    np.testing.assert_allclose(found, plain, rtol=1e-9, atol=1e-9)


def test_a_limit_near_the_highest_value_is_decided_on_both_sides(tmp_path):
    model, axis = policy(2), np.linspace(-1, 1, 21)
    values = read(model)[1].run(np.stack(np.meshgrid(axis, axis, axis), -1).reshape(-1, INPUTS))[:, 0]
    loose, tight = values.max() + np.ptp(values) * np.array([0.1, -0.01])
    (tmp_path / "policy.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "spec.yaml").write_text(
        f"model: policy.onnx\ninputs: {{'a, b, c': [-1, 1]}}\nproperties: [y0 <= {loose}, y0 <= {tight}]"
    )
    results = verifier.check(tmp_path / "spec.yaml", jobs=1).properties
    assert [result.verdict.value for result in results] == ["holds", "violated"]

"""Networks that are written as ONNX, against onnxruntime and against reading them again."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.onnx_models import node, random_layers, save_dense, save_graph
from tests.queries import dense_network
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.network.onnx_io.model import load_model
from verifier.network.onnx_io.writing import model_like

POINTS = np.random.default_rng(0).uniform(0.5, 2, (7, 3))

NETWORKS = {
    "dense": lambda x: build.affine(
        build.relu(build.linear(x, np.arange(9.0).reshape(3, 3) - 4)), np.eye(3), 2
    ),
    "clip": lambda x: build.clip(x, 0.8, build.scale(build.gather([x], [2, 0, 1]), 1.5)),
    "leaky": lambda x: build.leaky(build.absolute(build.leaky(build.add(x, -1), 0.25)), [1, 2, 3]),
    "choice": lambda x: build.select(build.add(x, -1), build.product(x, x), build.floor(x)),
    "constant entries": lambda x: build.gather([build.constant([4, 5]), x], [3, 0, 1]),
    "action": lambda x: build.concat([build.argmax(x, [5, 7, -1]), build.argmax(x), build.entry(x, 1)]),
    **{
        name: lambda x, name=name: build.smooth(x, Activation[name])
        for name in ("TANH", "ELU", "SWISH", "SQUARE", "CUBE", "RSQRT", "LOG")
    },
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_written_network_gives_its_values_in_onnxruntime_and_when_read_again(tmp_path, name):
    save_dense(tmp_path / "old.onnx", random_layers([3, 4, 3]))
    x = ir.Input(size=3)
    y = NETWORKS[name](x)
    (tmp_path / "new.onnx").write_bytes(model_like(load_model(tmp_path / "old.onnx"), ir.Network(x, y)))
    onnx.checker.check_model(tmp_path / "new.onnx")
    [expected], new = evaluate([y], POINTS), load_model(tmp_path / "new.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "new.onnx")
    [given] = session.run(None, {new.inputs[0].name: POINTS.astype(np.float32)})
    assert given == pytest.approx(expected, rel=1e-5, abs=1e-6)
    assert evaluate([new.network.output], POINTS)[0] == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_a_written_network_has_the_models_inputs_and_output(tmp_path):
    nodes = [node("Concat", "a b", "both", axis=1), node("ArgMax", "both", "y", axis=1, keepdims=0)]
    save_graph(tmp_path / "old.onnx", nodes, {"a": ["n", 1], "b": ["n", 2], "unread": [4]})
    x = ir.Input(size=7)
    own, scores = dense_network([3, 5, 4])
    first = ir.Network(own, scores)(build.gather([x], [0, 1, 2]))
    content = model_like(load_model(tmp_path / "old.onnx"), ir.Network(x, build.argmax(first)))
    old, new = onnx.load(tmp_path / "old.onnx").graph, onnx.load_from_string(content).graph
    assert (new.input, new.output) == (old.input, old.output)
    feeds = {"a": POINTS[:, :1], "b": POINTS[:, 1:], "unread": np.zeros(4)}
    [given] = onnxruntime.InferenceSession(content).run(None, {k: v.astype("f") for k, v in feeds.items()})
    assert given.dtype == np.int64
    assert given.tolist() == evaluate([scores], POINTS)[0].argmax(axis=1).tolist()

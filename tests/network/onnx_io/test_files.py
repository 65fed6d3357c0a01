"""Model files as users bring them, the limits on them, and running them."""

import gzip
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.onnx_models import make_model, node, random_layers, save_dense, save_graph
from verifier.core.network.evaluate import evaluate
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import limits
from verifier.core.onnx.model import AmbiguousOutputError
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError, UnsupportedModelError

LAYERS = random_layers([2, 8, 3])
POINTS = np.random.default_rng(1).normal(size=(5, 2))
EXPECTED = np.maximum(POINTS @ LAYERS[0][0].T + LAYERS[0][1], 0) @ LAYERS[1][0].T + LAYERS[1][1]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "my models").mkdir()
    return save_dense(tmp_path / "my models" / "policy.onnx", LAYERS)


def assert_computes(model, expected=EXPECTED):
    np.testing.assert_allclose(evaluate([model.network.output], POINTS)[0], expected, atol=1e-5)
    np.testing.assert_allclose(model.runtime.run(POINTS), expected, atol=1e-5)


def test_description(path):
    model = load_model(path)
    assert [(item.name, item.shape, item.number_type) for item in model.inputs] == [
        ("x", ("batch", 2), NumberType.FLOAT32)
    ]
    assert (model.output_name, model.opset, model.parameter_count) == ("y", 17, 51)


def test_pickles_after_use_and_outlives_its_file(path):
    model = load_model(path)
    assert_computes(model)
    path.unlink()
    assert_computes(pickle.loads(pickle.dumps(model)))


def test_the_runtime_keeps_no_telemetry(path, tmp_path):
    """It would store a device identifier and its events under the home folder."""
    (tmp_path / "home").mkdir()
    kept = {
        name: os.environ[name] for name in ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH") if name in os.environ
    }
    script = (
        "import sys, numpy; from verifier.network.onnx_io.model import load_model; "
        "load_model(sys.argv[1]).runtime.run(numpy.zeros((1, 2)))"
    )
    subprocess.run(
        [sys.executable, "-c", script, path], env=kept | {"HOME": str(tmp_path / "home")}, check=True
    )
    assert not list((tmp_path / "home").iterdir())


def test_gzip(path, monkeypatch):
    zipped = path.with_suffix(".onnx.gz")
    zipped.write_bytes(gzip.compress(path.read_bytes()))
    assert_computes(load_model(zipped))
    zipped.write_bytes(zipped.read_bytes()[:-20])
    with pytest.raises(BadInputError, match="cannot read"):
        load_model(zipped)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**21)
    zipped.write_bytes(gzip.compress(bytes(2**22)))
    with pytest.raises(UnsupportedModelError, match="once unzipped"):
        load_model(zipped)


def test_external_data(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_computes(load_model(path))
    data = path.with_name("weights")
    content = data.read_bytes()
    data.write_bytes(content[:-4])
    with pytest.raises(BadInputError, match="'weights' is cut short"):
        load_model(path)
    data.unlink()
    with pytest.raises(BadInputError, match="'weights' is missing"):
        load_model(path)
    outside = path.parent.with_name("weights")
    outside.write_bytes(content)
    for location in ("../weights", str(outside)):
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(BadInputError, match="outside the model's folder"):
            load_model(path)


def test_other_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    (tmp_path / "actor.pt").write_bytes(pickle.dumps({}, protocol=2))
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "grid.json").write_text('{"_module": "pandapower.auxiliary", "_class": "pandapowerNet"}')
    (tmp_path / "folder").mkdir()
    messages = {
        "grid.json": "--grid",
        "agent.zip": "torch.onnx.export",
        "actor.pt": "torch.onnx.export",
        "empty.onnx": "not a complete",
        "pointer.onnx": "git lfs pull",
        "folder": "not a file",
        "absent.onnx": "cannot read",
    }
    for name, message in messages.items():
        with pytest.raises(BadInputError, match=f"{name}: .*{message}"):
            load_model(tmp_path / name)


def test_versions_beyond_the_runtime(path):
    model = onnx.load(path)
    model.ir_version = 99
    onnx.save(model, path)
    assert_computes(load_model(path))
    model.opset_import[0].version = 999
    onnx.save(model, path)
    with pytest.raises(UnsupportedModelError, match="opset 999"):
        load_model(path)


def test_a_value_head_is_not_picked_for_a_random_action(path):
    nodes = [node("RandomNormalLike", "x", "action"), node("Relu", "x", "value")]
    save_graph(path, nodes, {"x": [1, 2]}, outputs=["action", "value"])
    with pytest.raises(AmbiguousOutputError, match=r"'action' \(float32 \[1, 2\]\), 'value'") as caught:
        load_model(path)
    assert pickle.loads(pickle.dumps(caught.value)).outputs == ("action", "value")
    assert_computes(load_model(path, "value"), np.maximum(POINTS, 0))
    with pytest.raises(BadInputError, match="no tensor output 'mean'"):
        load_model(path, "mean")


def test_inputs_are_flattened_in_declared_order(path):
    save_graph(path, [node("Sub", "a b")], {"b": ["batch", 1], "a": ["batch", 1]})
    assert_computes(load_model(path), POINTS[:, 1:] - POINTS[:, :1])


def test_opset_6_lines_operands_up_from_their_axis(path):
    nodes = [node("Add", "x c", broadcast=1, axis=1)]
    save_graph(path, nodes, {"x": ["batch", 2, 1]}, {"c": [10.0, 20.0]}, opset=6)
    assert_computes(load_model(path), POINTS + np.array([10, 20]))


def test_rows_are_batched_only_when_they_stay_apart(path):
    assert load_model(path).runtime.takes_batches
    save_graph(path, [node("Softmax", "x", axis=0)], {"x": ["batch", 2]})
    assert_computes(load_model(path), np.ones((5, 2)))


def with_functions(path, bodies):
    model = make_model([node("Identity", "x")], {"x": ["batch", 2]})
    model.graph.node[0].CopyFrom(node("f0", "x", domain="local"))
    model.opset_import.append(helper.make_opsetid("local", 1))
    for i, body in enumerate(bodies):
        model.functions.append(helper.make_function("local", f"f{i}", ["a"], ["b"], body, model.opset_import))
    path.write_bytes(model.SerializeToString())
    return path


def twice(function):
    return [node(function, "a", "t", domain="local"), node(function, "t", "b", domain="local")]


def test_local_functions(path):
    assert_computes(load_model(with_functions(path, [twice("f1"), [node("Add", "a a", "b")]])), 4 * POINTS)
    with pytest.raises(BadInputError, match="calls itself"):
        load_model(with_functions(path, [twice("f0")]))
    with pytest.raises(UnsupportedModelError, match="too large"):
        load_model(with_functions(path, [twice(f"f{i + 1}") for i in range(40)]))


def test_deep_graph_in_any_order(path):
    nodes = [node("Neg", f"t{i}", f"t{i + 1}") for i in range(3000)]
    save_graph(path, nodes[::-1], {"t0": [1, 2]}, outputs=["t3000"])
    assert np.array_equal(evaluate([load_model(path).network.output], POINTS)[0], POINTS)


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ([node("Expand", "x huge")], [1]),
        ([node("ConstantOfShape", "huge", "c"), node("Add", "x c")], [1]),
        ([node("Tile", "x huge")], [1, 1]),
        ([node("Conv", "x kernel", pads=[500] * 4)], [1, 1, 300, 300]),
        ([node("Conv", "x kernel", pads=[10**6] * 4)], [1, 1, 3, 3]),
        ([node("Relu", "x")], [10**6, 10**6]),
    ],
)
def test_small_files_that_describe_huge_tensors(path, nodes, shape):
    save_graph(path, nodes, {"x": shape}, {"huge": [10**6, 10**6], "kernel": np.ones((1, 1, 3, 3), "f4")})
    with pytest.raises(UnsupportedModelError, match="too large"):
        load_model(path)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_PARAMETERS", "MAX_NODES", "MAX_TOTAL_ENTRIES"])
def test_limits_are_enforced(path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UnsupportedModelError, match="the limit is 2"):
        load_model(path)

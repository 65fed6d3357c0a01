"""Statistics from a file, integer inputs, and the state of a recurrent policy."""

import hashlib
import json
import math
import zipfile
from fractions import Fraction

import numpy as np
import onnx
import pytest

import verifier
from tests.dynamics import backed, write
from tests.onnx_models import make_model, node, save_graph
from verifier import BadInputError
from verifier.core.network.evaluate import evaluate

SUM = [([[1, 1, 1]], [0])]
FROM_FILE = {"a": {"range": [0, 9], "normalize": "stats.json"}, "b": [0, 1]}
FROM_FILE["c"] = {"range": [0, 9], "normalize": {"file": "stats.json", "clip": 2}}


def with_statistics(folder, content, **keys):
    (folder / "stats.json").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return write(folder, SUM, inputs=FROM_FILE, **keys)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_inputs_that_name_a_file_take_its_entries_exactly(tmp_path, mark):
    spec = verifier.load_spec(with_statistics(tmp_path, mark + '{"mean": [[1, 0.1]], "std": [2, 4e-1]}'))
    first, _, last = (section.normalize for section in spec.input_sections)
    assert (first.mean, first.std, first.clip) == (1, 2, None)
    assert (last.mean, last.std, last.clip) == (Fraction(1, 10), Fraction(2, 5), (-2, 2))


def test_variances_in_an_npz_file_give_what_vecnormalize_gives(tmp_path):
    mean, var, points = (
        np.array([1.3, -2, 0.1]),
        np.array([0.7, 0, 5.1]),
        np.array([[4, -2.0001, 1], [0, 7, 90]]),
    )
    np.savez(tmp_path / "stats.npz", mean=mean, var=var, epsilon=1e-8, clip=10.0)
    inputs = {"x0..x2": {"range": ["-inf", "inf"], "normalize": "stats.npz"}}
    spec = verifier.load_spec(write(tmp_path, SUM, inputs=inputs))
    expected = np.clip((points - mean) / np.sqrt(var + 1e-8), -10, 10).sum(axis=1)
    assert evaluate([spec.output], points)[0][:, 0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"mean": [1, 2, 3], "std": [1, 1, 1]}, r"3 number\(s\), but 2 input\(s\) name this file \(a, c\)"),
        ({"mean": [1, 2], "var": [1, 1]}, "`var` and `epsilon`"),
        ({"mean": [1, 2], "std": [1, 0]}, "deviation of c"),
        ({"mean": [1, math.nan], "std": [1, 1]}, "`mean` of c is 'nan'"),
        ({"mean": [1, None], "std": [1, 1]}, "`mean` of c"),
        ({"mean": [1, [2, 3]], "std": [1, 1]}, "`mean` of c"),
        ({"mean": [1, 2], "std": [1, 1], "clip_obs": 10}, "did you mean 'clip'"),
        ({"mean": [1, 2], "std": [1, 1], "clip": 10}, "another `clip`"),
        ([1, 2], "named lists"),
        ('{"mean": [1,', "named lists"),
        ("[" * 100_000, "named lists"),
    ],
    ids=range(11),
)
def test_faults_in_the_statistics_name_their_file(tmp_path, content, cause):
    with pytest.raises(BadInputError, match=cause) as caught:
        verifier.load_spec(with_statistics(tmp_path, content))
    assert caught.value.file.name == "stats.json"


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "stats.npz", mean=np.array([Fraction(1)] * 3), std=np.ones(3))
    with pytest.raises(BadInputError, match="named lists"):
        verifier.load_spec(
            write(tmp_path, SUM, inputs={"x0..x2": {"range": [0, 1], "normalize": "stats.npz"}})
        )


def test_a_damaged_array_is_an_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "stats.npz", "w") as archive:
        archive.writestr("mean.npy", b"\x93NUMPY\x01\x00\x04\x00{'a'")
    with pytest.raises(BadInputError, match="named lists"):
        verifier.load_spec(
            write(tmp_path, SUM, inputs={"x0..x2": {"range": [0, 1], "normalize": "stats.npz"}})
        )


@pytest.mark.parametrize("name", [True, "vec_normalize.pkl"])
def test_only_json_and_npz_files_hold_statistics(tmp_path, name):
    with pytest.raises(BadInputError, match=r"inputs\.a\.normalize.* is not a \.json or \.npz file"):
        verifier.load_spec(
            write(tmp_path, SUM, inputs=FROM_FILE | {"a": {"range": [0, 1], "normalize": name}})
        )


def test_an_audit_keeps_its_own_copy_of_the_statistics(tmp_path):
    path = with_statistics(tmp_path, {"mean": [1, 1], "std": [2, 2]}, properties=["u <= 7.1"])
    verifier.write_audit(path, tmp_path / "audit", timeout=60, jobs=1)
    hashes = [
        hashlib.sha256(file.read_bytes()).hexdigest() + "\n" for file in (path, tmp_path / "stats.json")
    ]
    signed = hashlib.sha256("".join(hashes).encode()).hexdigest()
    (tmp_path / "stats.json").unlink()
    assert (result := verifier.recheck(tmp_path / "audit", jobs=1))
    assert result.sha256["spec"] == signed
    assert (tmp_path / "audit" / "report.html").read_text("utf-8").count(signed) == 1
    (tmp_path / "audit" / "data" / "1-stats.json").write_text('{"mean": [1, 1], "std": [1, 1]}')
    assert not verifier.recheck(tmp_path / "audit", jobs=1)


def integer_spec(folder, extent, dtype=np.int64, **keys):
    save_graph(
        folder / "policy.onnx", [node("Cast", "n", to=onnx.TensorProto.FLOAT)], {"n": [1]}, dtype=dtype
    )
    return write(folder, None, inputs={"n": extent}, **keys)


def test_a_range_of_an_integer_input_means_its_whole_numbers(tmp_path):
    claim = {"when": "n < 3", "then": "u <= 2.1"}
    assert backed(integer_spec(tmp_path, [-0.5, 5], properties=[claim])).verdict == "holds"
    assert verifier.load_spec(tmp_path / "spec.yaml").inputs[0].values == (0, 1, 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("extent", "dtype"),
    [(0.5, np.int64), ([0.2, 0.8], np.int32), ({"values": [1, 1.5]}, np.int64), ([0, 2], bool)],
)
def test_a_number_that_the_inputs_type_cannot_hold_is_refused(tmp_path, extent, dtype):
    with pytest.raises(BadInputError, match=f"takes n as {np.dtype(dtype).name}"):
        verifier.load_spec(integer_spec(tmp_path, extent, dtype))


def recurrent_spec(folder, *properties, state=None, **keys):
    """The state becomes h/2 + x, with its two entries swapped, and the action is its sum."""
    nodes = [node("Gemm", "h w x", "new"), node("ReduceSum", "new", "action")]
    shapes, constants = {"x": [1, 1], "h": [1, 2]}, {"w": [[0, 0.5], [0.5, 0]]}
    (folder / "policy.onnx").write_bytes(
        make_model(nodes, shapes, constants, ("new", "action")).SerializeToString()
    )
    model = {"file": "policy.onnx", "output": "action", "state": state or {"h": "new"}}
    keys = {"inputs": {"x": [-1, 1], "h0..h1": [-3, 3]}} | keys
    return write(folder, None, model=model, properties=properties, **keys)


AT_REST = "max(h0..h1) <= 0 <= min(h0..h1)"


@pytest.mark.parametrize(("limit", "verdict"), [(3.51, "holds"), (3.49, "violated")])
def test_a_closed_loop_carries_the_state(tmp_path, limit, verdict):
    """From rest, the action reaches 2, 3 and 3.5."""
    result = backed(recurrent_spec(tmp_path, {"from": AT_REST, "steps": 2, "always": f"u <= {limit}"}))
    assert result.verdict == verdict
    if verdict == "violated":
        before, after = result.trajectory.steps[1:]
        assert after.state["h0"] == before.outputs["h0_next"] > 1.4


def test_the_state_is_carried_beside_a_plant(tmp_path):
    claims = {"invariant": "max(abs(h0), abs(h1)) <= 2.5"}, "abs(h1_next) <= 2.51"
    path = recurrent_spec(tmp_path, *claims, plant={"next": {"x": "-u/10"}})
    assert verifier.check(path, timeout=60, jobs=1).verdict == "holds"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"state": {"hh": "new"}}, "no input 'hh'; did you mean 'h'"),
        ({"state": {"x": "new"}}, "'x' has 1 number"),
        ({"plant": {"next": {"h0": "0"}}}, "the model gives its next value"),
        ({"inputs": {"x": 0, "h0, h1": {"range": [0, 1], "normalize": {"std": 2}}}}, "takes no `normalize`"),
        ({"inputs": {"h0_next": 0, "h0, h1": 0}}, "already declared"),
    ],
)
def test_faults_in_the_state(tmp_path, keys, cause):
    with pytest.raises(BadInputError, match=cause):
        verifier.load_spec(recurrent_spec(tmp_path, **keys))

"""Several policies in one spec, around models whose answers can be worked out by hand."""

import hashlib
import json
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.audit.folders import rejected
from tests.onnx_models import node, save_dense, save_graph
from verifier.audit import sections
from verifier.audit.auditing import write_reports
from verifier.core.audit.files import sha256_of
from verifier.core.audit.record import Skipped
from verifier.core.network.evaluate import evaluate
from verifier.spec import load

SPEC = """\
policies:
  - model: difference.onnx
    inputs:
      a: {range: [0, 2], normalize: {mean: 1, std: 0.5}}
      shared: {unit: pu}
    outputs: {p: {scale: 3}}
  - model: ./difference.onnx
    inputs:
      shared: {range: [-1, 1], normalize: {std: 4}}
      b: [0, 1]
    outputs: [q]
  - model: other/size.onnx
    inputs: {shared: }
    outputs: [r]
properties:
  - {name: holds, then: q + r <= 1.26}
  - {name: fails, then: q + r <= 1.24, expect: violated}
"""
ONE_FILE = SPEC[: SPEC.index("  - model: other")] + "properties: [q <= 0.3]\n"


@pytest.fixture
def write(tmp_path):
    """The spec gives p = 3*(2*(a - 1) - shared), q = shared/4 - b and r = |shared|."""
    save_dense(tmp_path / "difference.onnx", [([[1, -1]], [0])])
    (tmp_path / "other").mkdir()
    save_dense(tmp_path / "other" / "size.onnx", [([[1], [-1]], [0, 0]), ([[1, 1]], [0])])

    def write(text=SPEC):
        (tmp_path / "spec.yaml").write_text(text, "utf-8")
        return tmp_path / "spec.yaml"

    return write


def test_each_policy_reads_a_shared_input_in_its_own_way(write, monkeypatch):
    loaded, load_model = [], load.load_model
    monkeypatch.setattr(load, "load_model", lambda path, name: loaded.append(path) or load_model(path, name))
    spec = verifier.load_spec(write())
    assert [path.name for path in loaded] == ["difference.onnx", "size.onnx"]
    assert [(v.name, v.unit) for v in spec.inputs] == [("a", ""), ("shared", "pu"), ("b", "")]
    assert (spec.domain.lower, spec.domain.upper) == ((0, -1, 0), (2, 1, 1))
    for replay in (False, True):
        [values] = evaluate([spec.output], np.array([[1.5, -0.5, 0.25]]), replay=replay)
        assert dict(zip(spec.output_names, values[0], strict=True)) == {"p": 4.5, "q": -0.375, "r": 0.5}


def test_the_guard_runs_a_model_once_on_what_all_its_policies_feed_it(write, monkeypatch):
    seen = []
    monkeypatch.setattr(load, "compare_with_runtime", lambda _, points: seen.append(points) or [])
    verifier.load_spec(write(SPEC.replace("b: [0, 1]", "b: [100, 101]")))
    assert [points.shape[1] for points in seen] == [2, 1]
    assert seen[0][:, 1].min() < 0
    assert seen[0][:, 1].max() > 100


@pytest.mark.parametrize(
    ("old", "new", "line", "problem"),
    [
        (
            "{shared: }",
            "{shared: [0, 1]}",
            13,
            "shared has another range in the policy that reads it on line 9",
        ),
        ("{shared: }", "{shared: {unit: kV}}", 13, "shared has another unit"),
        ("range: [-1, 1], ", "", 5, "inputs.shared: give either"),
        ("[r]", "[q]", 14, "'q' is already declared on line 11"),
        ("{shared: }", "{q: [0, 1]}", 13, "'q' is already declared on line 11"),
        ("[r]", "[a]", 14, "'a' is already declared on line 4"),
        ("{shared: }", "{shared: , c: 1}", 13, r"the model takes 1 input\(s\)"),
        ("    outputs: [r]\n", "", 12, "the key 'outputs' is missing"),
        ("other/size", "size", 12, "there is no model file"),
        ("properties:", "model: a.onnx\nproperties:", 15, "each entry has its own `model`"),
    ],
)
def test_a_fault_is_reported_on_its_line(write, old, new, line, problem):
    with pytest.raises(verifier.BadInputError, match=problem) as caught:
        verifier.load_spec(write(SPEC.replace(old, new)))
    assert caught.value.line == line


def recurrent(folder, state, output):
    """A policy that adds x to its state, and gives minus the state."""
    nodes = [node("Add", "x h", "after"), node("Neg", "h", "y")]
    save_graph(folder / "sum.onnx", nodes, {"x": [1, 1], "h": [1, 1]}, outputs=("y", "after"))
    model = {"file": "sum.onnx", "output": "y", "state": {"h": "after"}}
    return {"model": model, "inputs": {"x": [0, 9], state: [0, 9]}, "outputs": [output]}


def test_recurrent_policies_each_carry_their_own_state(write, tmp_path):
    policies = [recurrent(tmp_path, f"h{k}", f"u{k}") for k in "12"]
    spec = verifier.load_spec(write(json.dumps({"policies": policies})))
    assert spec.output_names == ("u1", "u2", "h1_next", "h2_next")
    assert spec.carried == (1, 2)
    assert evaluate([spec.output], np.array([[1.0, 2, 4]]))[0].tolist() == [[-2, -4, 3, 5]]


def test_another_policy_may_spell_a_recurrent_state_otherwise(write, tmp_path):
    reader = {"model": "other/size.onnx", "inputs": {"\N{MICRO SIGN}": [0, 9]}, "outputs": ["r"]}
    policies = [reader, recurrent(tmp_path, "\N{GREEK SMALL LETTER MU}", "u")]
    assert verifier.load_spec(write(json.dumps({"policies": policies}))).carried == (0,)


def test_a_recurrent_state_cannot_be_observed(write, tmp_path):
    spec = recurrent(tmp_path, "h", "u") | {"plant": {"states": {"s": [0, 1]}, "observe": {"h": "s"}}}
    with pytest.raises(verifier.BadInputError, match="h is the policy's state") as caught:
        verifier.load_spec(write(json.dumps(spec)))
    assert caught.value.line


def test_one_model_replaces_a_file_that_all_policies_name(write, tmp_path):
    doubled = save_dense(tmp_path / "doubled.onnx", [([[2, -2]], [0])])
    with pytest.raises(verifier.BadInputError, match="the policies name 2 files"):
        verifier.load_spec(write(), doubled)
    spec = verifier.load_spec(write(ONE_FILE), doubled)
    assert evaluate([spec.output], np.array([[1.5, -0.5, 0.25]]))[0].tolist() == [[9, -0.75]]
    with pytest.raises(verifier.BadInputError, match="this spec has several"):
        verifier.distill(spec, 3)


def test_an_audit_holds_and_hashes_every_model(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "attempted", lambda *_: Skipped(skipped_because="not asked for"))
    folder = verifier.write_audit(write(), tmp_path / "audit", jobs=1).folder
    report = json.loads((folder / "report.json").read_text("utf-8"))
    holds, fails = report["properties"]
    point = {name: Fraction(value) for name, value in fails["counterexample"]["exact_inputs"].items()}
    assert holds["verdict"] == "holds"
    assert point["shared"] / 4 - point["b"] + abs(point["shared"]) > 1.24
    models = [tmp_path / "difference.onnx", tmp_path / "other" / "size.onnx"]
    signed = hashlib.sha256("".join(f"{sha256_of(path)}\n" for path in models).encode()).hexdigest()
    for path in models:
        path.unlink()
    result = verifier.recheck(folder, jobs=1)
    assert result.exit_code == 0
    assert result.sha256["model"] == signed

    [other] = report["identity"]["other_models"]
    save_dense(folder / other["path"], [([[1], [-1]], [0, 0]), ([[2, 2]], [0])])
    other["sha256"] = sha256_of(folder / other["path"])
    write_reports(json.dumps(report).encode(), folder)
    assert "the hash of the model" in rejected(folder)["folder"]

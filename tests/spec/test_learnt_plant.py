"""A plant given as ONNX is its real-valued function, wherever its outputs are used."""

import math
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest

import verifier
from tests.audit.folders import page_text
from tests.dynamics import backed, write
from tests.onnx_models import node, random_layers, save_dense, save_graph
from verifier.budget import subjects_of
from verifier.cli import main
from verifier.core.audit.record import Skipped
from verifier.core.onnx.runtime import OnnxRuntime
from verifier.runtime.digests import digest

NEGATED = [([[-1]], [0])]
MODEL = {"file": "plant.onnx", "inputs": ["x", "u"], "outputs": ["dx"]}
QUARTER = [([[0, 1], [0, -1]], [0, 0]), ([[0.25, -0.25]], [0])]
"""u/4, through two ReLUs."""


def loop(folder, claim, layers=QUARTER, model=MODEL, keys=None, **plant):
    if layers:
        save_dense(folder / "plant.onnx", layers)
    plant = {"model": model, **(plant or {"next": {"x": "x + dx"}})}
    return write(folder, NEGATED, plant=plant, properties=[claim], **keys or {})


@pytest.mark.parametrize(("room", "verdict"), [(1.001, "holds"), (0.999, "violated")])
@pytest.mark.parametrize(
    ("plant", "shrinks_to"),
    [({"next": {"x": "x + dx"}}, 0.75**8), ({"rates": {"x": "dx"}, "period": 2}, 0.5**8)],
)
def test_the_loop_follows_the_model(tmp_path, plant, shrinks_to, room, verdict):
    claim = {"from": "0.5 <= x <= 0.9", "steps": 8, "after": 8, "always": f"x <= {0.9 * shrinks_to * room}"}
    assert backed(loop(tmp_path, claim, **plant)).verdict == verdict


def test_a_neural_ode_agrees_with_its_closed_form(tmp_path):
    """With x' = -tanh(x), sinh(x) decays as exp(-t)."""
    save_dense(tmp_path / "plant.onnx", [([[1, 0]], [0]), ([[-1]], [0])], "Tanh")
    end = math.asinh(math.sinh(0.9) * math.exp(-1))
    for limit, verdict in ((end + 1e-3, "holds"), (end - 1e-3, "violated")):
        claim = {"from": "0.8 <= x <= 0.9", "steps": 4, "after": 4, "always": f"x <= {limit}"}
        assert backed(loop(tmp_path, claim, None, rates={"x": "dx"}, period=0.25)).verdict == verdict


def test_a_trajectory_is_that_of_onnxruntime_up_to_its_rounding(tmp_path):
    layers = random_layers([2, 16, 16, 1])
    claim = {"from": "x == 0.5", "within": 6, "reach": "x >= 1"}
    steps = backed(loop(tmp_path, claim, layers, next={"x": "0.5*x + 0.1*dx"})).trajectory.steps
    session, x = onnxruntime.InferenceSession(tmp_path / "plant.onnx"), 0.5
    assert len(steps) == 7
    for step in steps:
        assert step.state["x"] == pytest.approx(x, abs=1e-6)
        x = 0.5 * x + 0.1 * session.run(None, {"x": np.float32([[x, -x]])})[0].item()


def test_the_plant_neither_rounds_nor_overflows(tmp_path):
    """In float32, the first model gives 0 or 8 for every x, and the second infinity."""
    for layers in (
        [([[1, 0]], [2**26]), ([[1]], [-(2**26)])],
        [([[2.0**100, 0]], [0]), ([[2.0**100]], [0]), ([[2.0**-100]], [0]), ([[2.0**-100]], [0])],
    ):
        claim = {"from": "x == 0.5", "steps": 2, "always": "x >= 0.2"}
        steps = backed(loop(tmp_path, claim, layers, next={"x": "dx/2"})).trajectory.steps
        assert [Fraction(step.state["x"]) for step in steps] == [0.5, 0.25, 0.125]
        claim = {"from": "0.5 <= x <= 1", "steps": 2, "always": "x >= 0.12"}
        assert backed(loop(tmp_path, claim, layers, next={"x": "dx/2"})).verdict == "holds"


def test_models_feed_each_other_and_the_policy(tmp_path):
    """The policy reads s/4, so that u = -s/4, and the plant adds u/4."""
    models = [
        {"file": "plant.onnx", "inputs": [0, "2*half"], "outputs": "seen"},
        {"file": "plant.onnx", "inputs": ["seen", "u"], "outputs": "ds"},
    ]
    plant = {"states": {"s": [-1, 1]}, "observe": {"x": "seen"}, "next": {"s": "s + ds"}}
    claim, keys = {"from": "s == 1", "within": 2, "reach": "s <= 0"}, {"define": {"half": "s/2"}}
    steps = backed(loop(tmp_path, claim, model=models, keys=keys, **plant)).trajectory.steps
    assert [step.state["s"] for step in steps] == [1, 15 / 16, 225 / 256]


def test_an_ordinary_property_reads_a_state_through_the_model(tmp_path):
    model = MODEL | {"inputs": ["x", "s + u"]}
    path = loop(tmp_path, "dx <= 0.7", model=model, states={"s": [0, 2]})
    inputs = backed(path).counterexample.inputs
    assert (inputs["s"] - inputs["x"]) / 4 > 0.7


def test_nothing_holds_where_the_model_is_undefined(tmp_path):
    save_graph(tmp_path / "plant.onnx", [node("Log", "x")], {"x": [1, 1]})
    model, claim = MODEL | {"inputs": ["x"]}, {"from": "x <= 0.5", "steps": 2, "always": "x <= 1"}
    for inputs, verdict in ((["x"], "unknown"), (["x + 2"], "holds")):
        path = loop(tmp_path, claim, None, model | {"inputs": inputs}, next={"x": "x/2 + 0*dx"})
        assert verifier.check(path, timeout=0.5 if verdict == "unknown" else 60).verdict == verdict


def test_a_misread_model_is_refused(tmp_path, monkeypatch):
    path, run = loop(tmp_path, {"invariant": "x <= 1"}), OnnxRuntime.run
    monkeypatch.setattr(OnnxRuntime, "run", lambda self, x: run(self, x) + (self.path.name == "plant.onnx"))
    with pytest.raises(verifier.RuntimeMismatchError, match=r"plant\.onnx"):
        verifier.load_spec(path)


def test_a_checkpoint_depends_on_the_weights(tmp_path):
    digests = [
        digest(subjects_of(verifier.load_spec(loop(tmp_path, {"invariant": "x <= 1"}, layers)))["spec"][-1])
        for layers in (QUARTER, QUARTER, [QUARTER[0], ([[0.25, -0.5]], [0])])
    ]
    assert digests[0] == digests[1] != digests[2]


def test_an_audit_keeps_the_model_and_its_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        "verifier.audit.sections.attempted", lambda *_: Skipped(skipped_because="not asked for")
    )
    path = loop(tmp_path, {"invariant": "abs(x) <= 0.5"})
    external = {"save_as_external_data": True, "location": "w.svg", "size_threshold": 0}
    onnx.save(onnx.load(tmp_path / "plant.onnx"), tmp_path / "plant.onnx", **external)
    assert main(["regions", str(path), "-o", str(tmp_path / "w.svg"), "--force"]) == 2
    assert "this file is an input" in capsys.readouterr().err
    report = verifier.write_audit(path, tmp_path / "audit", jobs=1).report
    assert [file.path for file in report.identity.data] == ["data/1/plant.onnx", "data/1/w.svg"]
    assert report.scope.plant.models == ["dx = plant.onnx(x, u)"]
    assert "a learnt model, which is taken to compute without rounding" in page_text(tmp_path / "audit")
    (tmp_path / "plant.onnx").unlink()
    assert verifier.recheck(tmp_path / "audit", jobs=1)
    weights = tmp_path / "audit/data/1/w.svg"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert verifier.recheck(tmp_path / "audit", jobs=1).exit_code == 1


SPEC = """model: policy.onnx
inputs: {x: [-1, 1]}
outputs: [u]
plant:
  next: {x: x + dx}
  model:
    file: plant.onnx
    inputs:
      - x
      - u
    outputs: [dx]
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "problem"),
    [
        ("plant.onnx", "none.onnx", 7, "there is no model file"),
        ("plant.onnx", "two.onnx", 7, "has the outputs a, b; name one under `output`"),
        ("      - u\n", "", 8, r"takes 2 number\(s\), but the spec lists 1 \(x\)"),
        ("- u", "- u1..u3", 8, r"lists 4 \(x, u1, u2, u3\)"),
        ("- u", "- v", 10, "unknown name 'v'; choose from x, u, dx$"),
        ("- u", "- u +", 10, "cannot read"),
        ("- u", "- u > 0", 8, "input 2 of the plant's model is a condition"),
        ("- u", "- dx", 8, "is defined in terms of itself"),
        ("[dx]", "[dx, dy]", 11, r"gives 1 number\(s\), but the spec lists 2"),
        ("[dx]", "[x]", 11, "'x' is already declared on line 2"),
        ("outputs: [dx]", "outpts: [dx]", 11, "plant.model: unknown key 'outpts'; did you mean 'outputs'"),
        ("x: x + dx", "dx: x", 5, "dx is computed from other values"),
    ],
)
def test_a_fault_is_reported_on_its_line(tmp_path, old, new, line, problem):
    path = loop(tmp_path, "u <= 1")
    nodes = [node("Relu", "x", "a"), node("Neg", "x", "b")]
    save_graph(tmp_path / "two.onnx", nodes, {"x": [1, 2]}, outputs=("a", "b"))
    path.write_text(SPEC.replace(old, new), "utf-8")
    with pytest.raises(verifier.BadInputError, match=problem) as caught:
        verifier.load_spec(path)
    assert (caught.value.file, caught.value.line) == (path, line)

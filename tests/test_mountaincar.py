"""The committed example policy, and the verdicts that its specs promise."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.dynamics import run_from
from verifier.cli import main

ROOT = Path(__file__).parent.parent
MODEL = ROOT / "models/mountaincar.onnx"


def force_at(session, position, velocity):
    return session.run(None, {"state": np.float32([position, velocity]).reshape(2, -1).T.copy()})[0][:, 0]


def check(capsys, spec):
    code = main(["check", str(ROOT / "specs" / spec), "--json"])
    return code, {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)["properties"]}


def advance(session, position, velocity):
    """The dynamics in Gymnasium's documentation of MountainCarContinuous-v0."""
    push = 0.0015 * force_at(session, position, velocity) - 0.0025 * np.cos(3 * position)
    velocity = np.clip(velocity + push, -0.07, 0.07)
    position = np.clip(position + velocity, -1.2, 0.6)
    return position, np.where((position == -1.2) & (velocity < 0), 0, velocity)


def test_simulated_episodes_agree_with_the_loop_specs_verdicts(capsys):
    _, properties = check(capsys, "mountaincar_loop.yaml")
    assert [entry["verdict"] for entry in properties.values()] == ["holds", "holds", "violated"]
    session = onnxruntime.InferenceSession(MODEL)
    starts = np.append(np.linspace(-0.6, -0.4, 4001), [-0.49833, -0.49831])
    position, velocity, steps = starts, np.zeros_like(starts), np.full_like(starts, np.inf)
    for step in range(1, 111):
        position, velocity = advance(session, position, velocity)
        steps[(position >= 0.45) & (steps > step)] = step
    assert (steps.max(), steps[starts >= -0.495].max()) == (104, 69)


@pytest.mark.parametrize(
    "start", [(-0.5, 0), (-1.15, -0.06), (-0.7, 0.069), (-0.3, -0.069), (0.55, 0.06)], ids=str
)
def test_the_loop_spec_has_gymnasiums_plant(tmp_path, start):
    """The later starts meet the wall, both speed limits and the track's end."""
    session, state = onnxruntime.InferenceSession(MODEL), np.reshape(start, (2, 1))
    condition = "position == {} and velocity == {}".format(*start)
    for step in run_from(tmp_path, ROOT / "specs/mountaincar_loop.yaml", condition, 3):
        assert [step.state["position"], step.state["velocity"]] == pytest.approx(np.ravel(state), abs=1e-8)
        state = advance(session, *state)


def test_every_property_of_the_demo_holds(capsys):
    code, properties = check(capsys, "mountaincar_safe.yaml")
    assert (code, [entry["verdict"] for entry in properties.values()]) == (0, ["holds"] * 4)


def test_the_false_properties_have_counterexamples_that_replay(capsys):
    code, properties = check(capsys, "mountaincar.yaml")
    assert (code, [entry["verdict"] for entry in properties.values()]) == (
        1,
        ["holds"] * 3 + ["violated"] * 2,
    )
    session = onnxruntime.InferenceSession(MODEL)
    braking = properties["always pushes the way it moves"]["counterexample"]["inputs"]
    assert braking["velocity"] <= -0.01
    assert force_at(session, **braking) > 0
    retreating = properties["never backs away from the goal"]["counterexample"]["inputs"]
    assert min(retreating.values()) >= 0
    assert force_at(session, **retreating) < 0

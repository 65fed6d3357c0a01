"""The committed example policy, and the verdicts that its specs promise."""

import json
from pathlib import Path

import numpy as np
import onnxruntime

from verifier.cli import main

ROOT = Path(__file__).parent.parent
MODEL = ROOT / "models/mountaincar.onnx"


def force_at(session, position, velocity):
    return session.run(None, {"state": np.float32([position, velocity]).reshape(2, -1).T.copy()})[0][:, 0]


def check(capsys, spec):
    code = main(["check", str(ROOT / "specs" / spec), "--json"])
    return code, {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)["properties"]}


def test_the_policy_reaches_the_goal_from_every_start():
    """The dynamics are those in Gymnasium's documentation of MountainCarContinuous-v0."""
    session = onnxruntime.InferenceSession(MODEL)
    position, velocity, arrived = np.linspace(-0.6, -0.4, 100), np.zeros(100), np.zeros(100, bool)
    for _ in range(200):
        push = 0.0015 * force_at(session, position, velocity) - 0.0025 * np.cos(3 * position)
        velocity = np.clip(velocity + push, -0.07, 0.07)
        position = np.clip(position + velocity, -1.2, 0.6)
        velocity[(position == -1.2) & (velocity < 0)] = 0
        arrived |= position >= 0.45
    assert arrived.all()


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

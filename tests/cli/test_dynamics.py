import json
from xml.etree import ElementTree

import pytest

from tests.dynamics import IDENTITY, write
from verifier.cli import main


@pytest.fixture
def spec(tmp_path):
    plant = {"states": {"s": [-1, 1]}, "disturbances": {"w": [0, 0.1]}, "next": {"x": "s + w", "s": "u/2"}}
    claims = [
        {"name": "<b>$kept$", "from": "x == 0.5 and s == 0", "steps": 4, "always": "x <= 0.6 and s <= 0.2"},
        {"name": "leaves", "invariant": "x >= -1"},
        {"name": "unsure", "from": "x == 0 and s == 0", "invariant": "x <= 0.19", "depth": 3},
        {"name": "gain", "then": "slope(u, x) <= 0.5"},
        {"name": "noise", "perturb": {"x": 0.1}, "then": "delta(u) <= 0.05"},
    ]
    return str(write(tmp_path, IDENTITY, plant=plant, properties=claims))


def test_text_explains_each_kind(spec, capsys):
    assert main(["check", spec]) == 1
    shown = capsys.readouterr().out
    for words in (
        "breaks the condition at step 1",
        "leaves the domain at step 1 (x out of range)",
        "not inductive",
        "slope(u, x) = 1",
        "so delta(u) = ",
    ):
        assert words in shown


def test_json_and_plot_have_the_trajectories(spec, tmp_path, capsys):
    assert main(["check", spec, "--json", "--plot", str(tmp_path / "paths.svg")]) == 1
    kept, _, unsure, _, noise = json.loads(capsys.readouterr().out)["properties"]
    first, second = kept["counterexample"]["trajectory"]["steps"]
    assert (first["state"], first["outputs"], second["state"]["s"]) == ({"x": 0.5, "s": 0}, {"u": 0.5}, 0.25)
    assert second["state"]["x"] == first["disturbances"]["w"]
    assert (unsure["verdict"], unsure["counterexample"], len(unsure["escape"]["steps"])) == (
        "unknown",
        None,
        2,
    )
    assert noise["counterexample"]["perturbed"]["inputs"]["x"] > noise["counterexample"]["inputs"]["x"] + 0.05
    words = " ".join(ElementTree.parse(tmp_path / "paths.svg").getroot().itertext())
    assert "<b>$kept$ (violated)" in words
    assert "unsure (not inductive" in words


def test_a_plot_that_cannot_be_made_is_refused_before_the_work(spec, tmp_path, capsys):
    assert main(["check", spec, "--plot", str(tmp_path / "paths.txt")]) == 2
    pointwise = str(write(tmp_path, IDENTITY, properties=["u <= 2"]))
    assert main(["check", pointwise, "--plot", str(tmp_path / "paths.png")]) == 2
    assert not capsys.readouterr().out
    assert not list(tmp_path.glob("paths.*"))

"""A counterexample on a grid, replayed in pandapower and saved as its file."""

import json
from dataclasses import replace

import numpy as np
import pytest

import verifier
from tests.grids import every_element, feeder, solved
from tests.onnx_models import save_dense
from verifier.cli import main
from verifier.core.grid.pandapower import read_grid
from verifier.core.spec import grid_plant
from verifier.grid import replay
from verifier.grid.state import grid_state
from verifier.report.details import plain_details

SPEC = """\
model: droop.onnx
inputs:
  vm_3: {normalize: {mean: 1}}
outputs: {q: {}}
plant:
  grid:
    file: grid.json
    slack: [1.0, 1.02]
    loads: [0.5, 1]
    inject:
      3: {p: 2*sun, q: now}
  states: {sun: [0, 1], now: [-0.5, 0.5]}
  next: {now: 0.5*now + 0.1*q}
properties:
  - {name: low, then: vm_3 <= 1.021}
"""


@pytest.fixture
def write(tmp_path):
    save_dense(tmp_path / "droop.onnx", [([[-10]], [0])])

    def write(text=SPEC, grid=None):
        (grid or feeder()).save(tmp_path / "grid.json")
        (tmp_path / "spec.yaml").write_text(text, "utf-8")
        return tmp_path / "spec.yaml"

    return write


def test_a_saved_counterexample_breaks_the_limit_in_pandapower(write, tmp_path, capsys):
    file, saved = feeder(), tmp_path / "out.json"
    file.entries["extra"] = {"_module": "named_by_the_grid", "_class": "Thing", "_object": ""}
    file.tables["load"][0] |= {"note": file.entries["extra"], "_module": 1.0, "_class": 1.0, "owner": "A"}
    arguments = ["check", str(write(grid=file)), "--save-grid", str(saved), "--json"]
    assert main(arguments) == 1
    found = json.loads(capsys.readouterr().out)["properties"][0]["counterexample"]
    assert found["pandapower"]["version"].startswith("3.")
    assert "named_by_the_grid" not in saved.read_text()
    net, inputs = solved(saved), found["inputs"]
    assert net.res_bus.vm_pu[3] > 1.021
    assert net.res_bus.vm_pu[0] == inputs["slack"]
    assert list(net.res_load.p_mw) == [inputs[f"load_{number}"] for number in range(3)]
    assert net.sgen[["name", "bus", "p_mw", "q_mvar"]].values.tolist() == [
        ["injection at bus 3", 3, 2 * inputs["sun"], inputs["now"]]
    ]
    assert net.load.owner[0] == "A"
    assert len(read_grid(saved).sgens) == 1
    assert main(arguments) == 1  # It replaces its own earlier result, but nobody's grid.
    file.save(saved)
    assert main(arguments) == 2
    assert "is not a counterexample's grid from verifier" in " ".join(capsys.readouterr().err.split())


def test_a_trajectory_is_saved_at_its_last_step(write, tmp_path):
    loop = "  - {name: later, from: now == 0.5, after: 2, steps: 2, always: vm_3 <= 1.021}\n"
    result = verifier.check(write(SPEC.replace("1.021", "1.1") + loop))
    assert verifier.save_grids(result, tmp_path / "out.json") == {"later": tmp_path / "out-2.json"}
    assert "gives the same voltages and loadings at step 2" in plain_details(result.spec, result["later"])
    net = solved(tmp_path / "out-2.json")
    assert net.sgen.q_mvar[0] == result["later"].trajectory.steps[2].state["now"]
    assert net.res_bus.vm_pu[3] > 1.021


def test_a_steady_state_is_replayed(write):
    found = verifier.check(write(SPEC.replace("then:", "at_rest:")))["low"].counterexample
    assert found.power_flow.version
    assert found.power_flow.quantities["vm_3"] > 1.021


def state_in_the_middle(spec):
    middle = ((low + high) / 2 for low, high in zip(spec.domain.lower, spec.domain.upper, strict=True))
    return grid_state(spec, dict(zip(spec.input_names, middle, strict=True)), None)


def test_every_kind_of_element_replays(write):
    spec = verifier.load_spec(write(grid=every_element(user_pf_options={"trafo_model": "pi"})))
    state = replay.replayed_in_pandapower(spec.grid, state_in_the_middle(spec))
    assert state.not_replayed is None
    assert {"loading_trafo3w_0_lv", "vm_41"} < state.quantities.keys()


def test_a_misread_grid_stops_the_check(write, monkeypatch):
    monkeypatch.setattr(
        grid_plant, "read_grid", lambda path: replace(read_grid(path), shunts=np.full(4, 0.01j))
    )
    with pytest.raises(verifier.RuntimeMismatchError, match=r"grid.json: .*pandapower \S+ gives vm_1 = "):
        verifier.check(write())


def test_without_pandapower_a_counterexample_is_still_saved(write, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "find_spec", lambda name: None)
    result = verifier.check(write())
    assert "not replayed: pandapower is not installed" in plain_details(result.spec, result["low"])
    assert read_grid(verifier.save_grids(result, tmp_path / "out.json")["low"]).sgens[0].node == 3


def test_a_state_without_a_proved_solution_is_not_compared(write):
    spec = verifier.load_spec(write(SPEC.replace("[0.5, 1]", "[0, 200]")))
    assert "not proved" in replay.replayed_in_pandapower(spec.grid, state_in_the_middle(spec)).not_replayed

"""Each bus's proved range, in `bounds` and in an audit, against a backward and forward sweep."""

import itertools
import json
import re
import shutil
import sys
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest

import verifier
from tests.audit.folders import page_text, rejected, unhurried
from tests.grids import every_element, feeder
from tests.onnx_models import save_dense
from verifier.audit.auditing import write_reports
from verifier.audit.voltage_band import band_of
from verifier.cli import main
from verifier.core.encodings.bus_voltages import has_steady_states, limits_in
from verifier.core.grid.pandapower import read_grid
from verifier.report.closed_loop.settling import settling_scenes
from verifier.report.feeder_figure import BusProfile, feeder_figure
from verifier.report.feeder_layout import layout_of

STATIC = """\
model: droop.onnx
inputs:
  vm_3: {normalize: {mean: 1}}
outputs: {q: {}}
plant:
  grid:
    file: grid.json
    loads: [0.2, 1]
    inject:
      3: {p: sun, q: now}
  states: {sun: [0, 3], now: [-0.5, 0.5]}
"""
LOOP = STATIC + "  next: {now: now + 0.5*(q - now)}\n"
PROPERTIES = """\
properties:
  - {name: band, at_rest: 0.95 <= min(vm_1..vm_3) and max(vm_1..vm_3) <= 1.05}
  - {name: tight, at_rest: vm_3 <= 1.01, expect: violated}
"""


def save(folder, text, grid=None):
    save_dense(folder / "droop.onnx", [([[-10]], [0])])
    (grid or feeder()).save(folder / "grid.json")
    (folder / "spec.yaml").write_text(text, "utf-8")
    return folder / "spec.yaml"


def swept(loads, sun, now=None):
    """Solves `feeder()` for arrays of states. Without `now`, the droop law is at rest."""
    impedance, voltages = 2 * (0.5 + 0.4j) / 20**2, np.ones((len(sun), 3), complex)
    for _ in range(60):
        taken = loads * (1 + 0.3j)
        taken[:, -1] -= sun + 1j * (10 * (1 - abs(voltages[:, -1])) if now is None else now)
        currents = np.conj(taken / voltages)[:, ::-1].cumsum(axis=1)[:, ::-1]
        voltages = 1 - impedance * currents.cumsum(axis=1)
    return np.column_stack([np.ones(len(sun)), abs(voltages)])


def true_ranges(at_rest):
    """Each voltage is monotone in each state, so the corners have the ends."""
    corners = np.array([*itertools.product(*[(0.2, 1)] * 3, (0, 3), (-0.5, 0.5))])
    voltages = swept(corners[:, :3], corners[:, 3], None if at_rest else corners[:, 4])
    return zip(voltages.min(axis=0), voltages.max(axis=0), strict=True)


@pytest.mark.parametrize("at_rest", [True, False])
def test_the_ranges_enclose_the_true_ones_closely(tmp_path, at_rest):
    result = verifier.bounds(save(tmp_path, LOOP if at_rest else STATIC), jobs=1)
    voltages = result.voltages
    assert (result.complete, voltages.at_rest) == (True, at_rest)
    for bus, (low, high) in enumerate(true_ranges(at_rest)):
        ends = voltages.buses[f"vm_{bus}"]
        assert low - 0.001 <= ends.min.proved <= low <= high <= ends.max.proved <= high + 0.001
        assert (ends.min.reached, ends.max.reached) == pytest.approx((low, high), abs=1e-7)
        state = voltages.states[ends.max.state]
        loads = np.array([[state[f"load_{k}"] for k in range(3)]])
        assert swept(loads, np.array([state["sun"]]), state["now"])[0, bus] == pytest.approx(high, abs=1e-7)


def test_the_command_says_which_states_it_means(tmp_path, capsys):
    spec = str(save(tmp_path, LOOP))
    assert main(["bounds", spec, "--jobs", "1"]) == 0
    assert "at rest: in every steady state" in capsys.readouterr().out
    assert main(["bounds", spec, "--json", "--timeout", "0"]) == 3
    end = json.loads(capsys.readouterr().out)["voltages"]["buses"]["vm_3"]["max"]
    assert (end["proved"], end["closed"]) == (None, False)
    assert main(["bounds", spec, "--json", "--no-buses"]) == 0
    assert "voltages" not in json.loads(capsys.readouterr().out)


def test_a_plant_that_never_rests_gets_the_ranges_of_the_whole_domain(tmp_path):
    voltages = verifier.bounds(save(tmp_path, STATIC + "  next: {now: now + 0.1}\n"), jobs=1).voltages
    assert not voltages.at_rest
    assert voltages.buses["vm_3"].max.proved >= [*true_ranges(at_rest=False)][3][1]


def test_a_range_of_a_reading_narrows_nothing(tmp_path):
    text = LOOP.replace("vm_3: {", "vm_3: {range: [0.999, 1.001], ")
    ends = verifier.bounds(save(tmp_path, text), jobs=1).voltages.buses["vm_3"]
    low, high = [*true_ranges(at_rest=True)][3]
    assert ends.min.proved <= low < 0.999 < 1.001 < high <= ends.max.proved


@pytest.mark.parametrize("text", [LOOP, STATIC], ids=["at rest", "whole domain"])
def test_nothing_is_claimed_where_the_power_flow_may_have_no_solution(tmp_path, text):
    voltages = verifier.bounds(save(tmp_path, text.replace("[0.2, 1]", "[0.2, 40]")), jobs=1).voltages
    assert "may have none" in voltages.unproved_because
    assert (voltages.buses["vm_3"].min.proved, voltages.buses["vm_3"].min.reached) == (-np.inf, None)


def test_a_range_made_finite_without_the_plant_gives_no_ranges_at_rest(tmp_path):
    text = LOOP.replace("vm_3: {normalize: {mean: 1}}", "x: {range: [0, .inf], normalize: {clip: 0.01}}")
    spec = verifier.load_spec(save(tmp_path, text.replace("now + 0.5*(q - now)", "'min(x, 0.4)'")))
    assert spec.domain.upper[0] < 0.4
    assert not has_steady_states(spec)


def test_limits_are_read_only_where_a_property_implies_them(tmp_path):
    implied = {
        "at_rest: max(vm_1..vm_3) <= 1.05": {(1, bus, "1.05") for bus in (1, 2, 3)},
        "at_rest: abs(vm_2 - 1) < 0.05 and q <= 1": {(0, 2, "0.95"), (1, 2, "1.05")},
        "then: 2*min(vm_1, vm_3, sun) >= 1.9": {(0, 1, "0.95"), (0, 3, "0.95")},
        "at_rest: min(vm_1..vm_3) <= 1.05": set(),
        "at_rest: max(vm_1..vm_3) >= 0.95": set(),
        "at_rest: vm_1 <= 1.05 or vm_2 <= 1.05": set(),
        "at_rest: vm_1 + sun <= 1.05": set(),
        "at_rest: vm_1 <= 1.05\n    when: sun <= 1": set(),
        "at_rest: vm_1 <= 1.05\n    fault: {vm_3: [0.9, 1.1]}": set(),
        "invariant: vm_1 <= 1.05": set(),
    }
    text = "".join(f"  - name: p{k}\n    {text}\n" for k, text in enumerate(implied))
    spec = verifier.load_spec(save(tmp_path, f"{LOOP}properties:\n{text}"))
    for prop, expected in zip(spec.properties, implied.values(), strict=True):
        assert {*limits_in(spec, prop, at_rest=True)} == {(end, bus, Fraction(x)) for end, bus, x in expected}
    assert [k for k, prop in enumerate(spec.properties) if any(limits_in(spec, prop, at_rest=False))] == [2]


def test_without_limits_in_the_spec_the_band_is_the_files(tmp_path):
    grid = feeder()
    for bus, row in grid.tables["bus"].items():
        row |= {"min_vm_pu": 0.9 if bus else 1.0, "max_vm_pu": 1.1 if bus else 1.0}
    band = band_of(verifier.load_spec(save(tmp_path, LOOP, grid)))
    assert (band.source, band.limits) == ("file", [(bus, 0.9, 1.1) for bus in (1, 2, 3)])
    band = band_of(verifier.load_spec(save(tmp_path, LOOP + PROPERTIES, grid)))
    assert (band.source, band.limits) == ("spec", [(bus, 0.95, 1.05) for bus in (1, 2, 3)])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("buses")
    with unhurried(), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pandapower", None)  # Its replay has tests of its own.
        return verifier.write_audit(save(home, LOOP + PROPERTIES), home / "audit", jobs=1)


def test_an_audit_certifies_and_shows_the_ranges(original):
    voltages = original.report.voltages
    for each, (low, high) in zip(voltages.buses, true_ranges(at_rest=True), strict=True):
        assert low - 0.001 <= each.proved[0] <= low <= high <= each.proved[1] <= high + 0.001
    result = verifier.recheck(original.folder, jobs=1)
    assert result
    assert "bus voltages" in [item.name for item in result.files]
    page = page_text(original.folder)
    assert "{:.4f} to {:.4f}".format(*voltages.buses[3].proved) in page
    assert re.search(r"load_0 bus \d+ .*?MW, \S+ Mvar at a factor of 1", page)
    assert "Each bus that has limits is proved to keep them." in page
    assert "voltage in the failing steady state" in original.report.properties[1].picture.caption


def narrow(voltages):
    voltages["buses"][2]["proved"][1] -= 0.002


def narrow_with_its_proof(voltages):
    narrow(voltages)
    for proof in (proof for proof in voltages["proofs"] if proof["end"] == "high"):
        proof["limits"] = [[bus, voltages["buses"][bus]["proved"][1]] for bus, _ in proof["limits"]]


FORGERIES = {
    narrow: "no certificate shows vm_2 <=",
    narrow_with_its_proof: "it was made for another",
    lambda voltages: voltages.update(at_rest=False): "it was made for another",
    lambda voltages: voltages["buses"].pop(): "not those of the grid's buses",
    lambda voltages: voltages["proofs"][0]["limits"].append([9, 1.0]): "no energised bus 9",
}


@pytest.mark.parametrize("forge", FORGERIES)
def test_a_forged_range_is_rejected(original, tmp_path, forge):
    folder = shutil.copytree(original.folder, tmp_path / "audit")
    report = original.to_json()
    forge(report["voltages"])
    write_reports(json.dumps(report).encode(), folder)
    assert FORGERIES[forge] in rejected(folder)["bus voltages"]


def test_a_range_falls_with_the_property_that_it_rests_on(original, tmp_path):
    folder = shutil.copytree(original.folder, tmp_path / "audit")
    report = original.to_json()
    band = report["properties"][0]
    band["margin"]["proved"] = band["evidence"]["proof"]["margin"] = "0.049"
    report["voltages"]["buses"][3]["proved"] = [0.999, 1.001]
    write_reports(json.dumps(report).encode(), folder)
    assert "they rest on" in rejected(folder)["bus voltages"]


def test_the_settling_run_ends_at_the_voltage_that_fails(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandapower", None)
    result = verifier.check(save(tmp_path, LOOP + PROPERTIES), jobs=1)
    [scene] = settling_scenes(result.spec, result.spec.properties[1], result["tight"], 9)
    assert [each.name for each in scene.quantities] == ["vm_3", "now", "q"]
    steps = [step.state for step in result["tight"].trajectory.steps]
    sun, now, *loads = np.array([[each[name] for each in steps] for name in result.spec.input_names])
    voltage = scene.quantities[0]
    assert voltage.at(scene.path.named) == pytest.approx(swept(np.transpose(loads), sun, now)[:, 3], abs=1e-9)
    assert voltage.at(scene.fault.named)[0] > voltage.limits[1] == 1.01


def test_the_diagram_has_every_bus_and_every_branch_between_them(tmp_path):
    grid = read_grid(every_element().save(tmp_path / "grid.json"))
    layout = layout_of(grid)
    assert {*grid.buses.values()} <= layout.places.keys()
    assert [column for column, _ in layout.places.values()] == [*range(len(layout.places))]
    branches = {frozenset(ends) for ends in zip(*grid.branches[:2], strict=True)}
    drawn = {frozenset(ends) for ends in (*layout.tree, *layout.ties)}
    assert drawn == {ends for ends in branches if ends <= layout.places.keys()}
    assert layout.ties
    assert nx.is_forest(nx.Graph(layout.tree))


def test_only_a_range_with_two_proved_ends_gets_a_bar(tmp_path):
    spec, reached, band = verifier.load_spec(save(tmp_path, LOOP)), (0.99, 1.01), (0.95, 1.05)
    proved = [(0.98, 1.02), (None, 1.02), (None, None), (0.94, 1.02)]
    figure = feeder_figure(spec.grid, {k: BusProfile(x, reached, band) for k, x in enumerate(proved)}, True)
    [bars] = figure.findobj(lambda artist: artist.get_gid() == "proved")
    boxes = [path.get_extents() for path in bars.get_paths()]
    assert [(round(box.x0 + 0.4), box.y0, box.y1) for box in boxes] == [(0, 0.98, 1.02), (3, 0.94, 1.02)]
    assert len({tuple(colour) for colour in bars.get_facecolor()}) == 2
    [inverter] = figure.findobj(lambda artist: artist.get_gid() == "inverter")
    assert [*inverter.get_xdata()] == [3]


def test_a_settling_run_with_rates_and_a_fault_is_plotted_by_the_limited_quantity(tmp_path):
    text = """\
model: droop.onnx
inputs: {x: [-1, 1]}
outputs: {u: {}}
plant: {disturbances: {d: [0, 1]}, period: 0.05, rates: {x: u + d - 10*x}}
properties:
  - {name: near, at_rest: x + 0.01*d <= 0.06, fault: {x: [-0.05, 0.05]}}
"""
    result = verifier.check(save(tmp_path, text), jobs=1)
    [scene] = settling_scenes(result.spec, result.spec.properties[0], result["near"], 9)
    steps = [step.values for step in result["near"].trajectory.steps]
    expected = [step["x"] + 0.01 * step["d"] for step in steps]
    assert scene.quantities[0].at(scene.path.named) == pytest.approx(expected)
    assert "settling run" in verifier.plot_trajectories(result, tmp_path / "run.svg").read_text("utf-8")

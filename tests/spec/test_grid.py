"""`plant.grid`, on one line whose voltage has a closed form, and on short feeders."""

import json
import math

import numpy as np
import pytest

import verifier
from tests.grids import feeder
from tests.onnx_models import save_dense
from verifier.audit import sections
from verifier.audit.certifying import make_evidence
from verifier.audit.tasks import AuditContext
from verifier.core.audit.record import Skipped
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.report.details import details
from verifier.runtime.budget import Budget
from verifier.spec import load

SPEC = """\
model: droop.onnx
inputs:
  vm_1: {normalize: {mean: 1}}
outputs: {q: {unit: Mvar}}
define: {rise: vm_1 - slack}
plant:
  grid:
    file: grid.json
    loads: [0.5, 1]
    inject:
      1: {p: 2*sun, q: now}
  states: {sun: [0, 1], now: [-0.5, 0.5]}
  next: {now: q + rise}
properties:
  - {when: rise >= 0.002, then: q < 0}
"""


def far_voltage(p, q, slack=1.0):
    """Solves one line of 4 + 3.2j ohm at 20 kV, at whose end p MW and q Mvar are injected."""
    r, x = 0.01, 0.008
    half = slack**2 / 2 + r * p + x * q
    return math.sqrt(half + math.sqrt(half**2 - (r**2 + x**2) * (p**2 + q**2)))


@pytest.fixture
def write(tmp_path):
    """The policy is q = -10*(vm_1 - 1), and the one load takes 1 MW and 0.3 Mvar."""
    save_dense(tmp_path / "droop.onnx", [([[-10]], [0])])

    def write(text=SPEC, grid=None):
        (grid or feeder(2, length_km=8.0)).save(tmp_path / "grid.json")
        (tmp_path / "spec.yaml").write_text(text, "utf-8")
        return tmp_path / "spec.yaml"

    return write


def quantities_at(spec, point):
    [values] = evaluate([spec.grid.quantities], np.array([point], float))
    return dict(zip(spec.grid.names, values[0], strict=True))


def test_the_policy_and_the_plant_read_the_power_flow(write):
    spec = verifier.load_spec(write(SPEC.replace("    loads:", "    slack: [0.98, 1.04]\n    loads:")))
    assert spec.input_names == ("sun", "now", "slack", "load_0")
    point, voltage = [0.75, -0.25, 1.03, 0.6], far_voltage(1.5 - 0.6, -0.25 - 0.18, 1.03)
    current = abs(0.9 - 0.43j) / voltage / (math.sqrt(3) * 20)
    expected = {"vm_0": 1.03, "vm_1": voltage, "loading_line_0": 100 * current / 0.2}
    expected |= {"p_slack": 3 * current**2 * 4 - 0.9, "q_slack": 3 * current**2 * 3.2 + 0.43}
    assert quantities_at(spec, point) == pytest.approx(expected, abs=1e-9)
    assert spec.grid.units == ("pu", "pu", "%", "MW", "Mvar")
    assert evaluate([spec.output], np.array([point]))[0] == pytest.approx(10 - 10 * voltage)
    present = ir.Input(size=5)
    [step] = ir.substitute([spec.plant.next], {spec.plant.present: present})
    assert evaluate([step], np.array([[*point, 0.125]]))[0] == pytest.approx(0.125 + voltage - 1.03)


def test_a_factor_is_the_files_unless_a_number_or_range_is_given(write):
    grid = feeder(2, length_km=8.0)
    for name, p_mw in (("farm", 0.25), ("farm", 0.5), ("mill", 0.125)):
        grid.add("load", bus=1, name=name, p_mw=p_mw)
    grid.add("sgen", bus=1, p_mw=0.75)
    grid.add("storage", bus=1, p_mw=0.0625)
    grid.tables["ext_grid"][0]["vm_pu"] = 1.02
    text = SPEC.replace("[0.5, 1]", "{farm: [0, 2], 3: 4}\n    sgens: 0.5").replace("2*sun", "sun*load_3")
    spec = verifier.load_spec(write(text, grid))
    assert spec.input_names == ("sun", "now", "load_1", "load_2")
    voltage = far_voltage(0.4 - 1 - 0.25 * 2 - 0.5 * 0.5 - 0.125 * 4 + 0.375 - 0.0625, -0.3, 1.02)
    assert quantities_at(spec, [0.1, 0, 2, 0.5])["vm_1"] == pytest.approx(voltage, abs=1e-9)


def test_leaving_the_range_of_a_voltage_that_is_read_is_a_violation(write):
    highest = far_voltage(1.5, 0.35)
    for room, verdict in ((0.001, "holds"), (-0.001, "violated")):
        text = SPEC.replace("vm_1: {", f"vm_1: {{range: [0.9, {highest + room:.6f}], ")
        assert verifier.check(write(text), jobs=1).verdict == verdict


def test_a_sensor_error_is_certified(write):
    text = SPEC.replace("when: rise >= 0.002, then: q < 0", "perturb: {vm_1: 0.01}, then: delta(q) <= 0.11")
    spec = verifier.load_spec(write(text))
    [result] = verifier.check(spec, jobs=1).properties
    bundle = make_evidence(spec, spec.properties[0], result, "certificates", Budget.start(10, 1))
    assert bundle.evidence.certificates


def test_diff_puts_the_old_policy_on_the_new_grid(write, tmp_path):
    feeder(2, length_km=1.0).save(tmp_path / "short.json")
    (tmp_path / "old.yaml").write_text(SPEC.replace("grid.json", "short.json"), "utf-8")
    change = verifier.diff(write(), tmp_path / "old.yaml", jobs=1).outputs["q"]
    assert change.min.reached == change.max.reached == 0
    assert max(-change.min.proved, change.max.proved) < 0.01  # On its own grid, q would differ by over 0.1.


def test_an_unbounded_input_beside_the_grid(write, tmp_path):
    save_dense(tmp_path / "droop.onnx", [([[-10, 0.001]], [0])])
    price = "  price: {range: [-.inf, .inf], normalize: {clip: 1}}\noutputs:"
    assert verifier.check(write(SPEC.replace("outputs:", price)), jobs=1)


def test_an_unbounded_input_that_an_injection_clips(write, tmp_path):
    save_dense(tmp_path / "droop.onnx", [([[-10, 0]], [0])])
    sun = "  sun: {range: [0, .inf], normalize: {clip: 1}}\noutputs:"
    text = SPEC.replace("2*sun", "'min(sun, 3)'").replace("sun: [0, 1], ", "").replace("outputs:", sun)
    highest = far_voltage(3 - 0.5, 0.5 - 0.15)
    text += "".join(f"  - then: vm_1 <= {highest + room:.6f}\n" for room in (5e-4, -5e-4))
    results = verifier.check(write(text), jobs=1).properties
    assert [result.verdict for result in results] == ["holds", "holds", "violated"]
    with pytest.raises(verifier.BadInputError, match=r"`2\*sun` has no bound"):
        verifier.load_spec(write(text.replace("'min(sun, 3)', q: now", "now, q: 2*sun")))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_kilowatts_without_a_unit_are_named_as_the_likely_cause(write):
    fault = "  - {fault: {vm_1: [0.9, 1.1]}, at_rest: vm_1 <= 1.1}\n"
    spec = verifier.load_spec(write(SPEC.partition("  - ")[0].replace("[0, 1]", "[0, 1000]") + fault))
    [warning] = spec.warnings
    assert ":7: " in warning
    assert "check that injections are in MW" in warning
    assert "only proved to have a solution" in verifier.check(spec, jobs=1).properties[0].reason


def test_the_guard_sees_the_voltages_that_can_occur(write, monkeypatch):
    seen = []
    monkeypatch.setattr(load, "compare_with_runtime", lambda _, points: seen.append(points) or [])
    verifier.load_spec(write())
    assert far_voltage(-1, -0.8) < 1 + seen[0].min() < 1 < 1 + seen[0].max() < far_voltage(1.5, 0.35)


@pytest.mark.parametrize(
    ("old", "new", "line", "problem"),
    [
        ("q: now}", "q: q}", 11, "reads q makes an algebraic loop. Inject a state"),
        ("q: now}", "q: 2*rise}", 11, "reads vm_1 makes an algebraic loop"),
        ("2*sun", "1/sun", 11, "`1/sun` has no bound on the ranges"),
        ("2*sun", "sum", 11, "unknown name 'sum'; did you mean 'sun'"),
        (
            "states: {sun: [0, 1], ",
            "disturbances: {sun: [0, 1]}\n  states: {",
            11,
            "`sun` cannot be injected",
        ),
        ("      1: {", "      2: {", 11, "no energised bus 2: .*out of service"),
        ("      1: {", "      9: {", 11, "no energised bus 9: the file's indices are 0, 1"),
        ("rise >=", "max(vm_0..vm_2) >=", 15, "`vm_2` does not exist: .*out of service"),
        ("vm_1 - slack", "vm_2", 5, "`vm_2` does not exist"),
        ("vm_1: {", "vm_2: {range: [0.9, 1.1], ", 3, "the grid has no vm_2"),
        ("vm_1: {", "vm_9: {range: [0.9, 1.1], ", 3, "the grid has no vm_9"),
        ("vm_1: {", "vm1: {", 3, "or use a name of the grid; did you mean 'vm_1'"),
        ("now: [-0.5, 0.5]", "now: {range: [-0.5, 0.5], unit: kVAr}", 11, "in MW and Mvar; write now/1000"),
        ("sun: [0, 1]", "sun: [0, 1], load_0: [0, 1]", 12, "the grid gives the name 'load_0'"),
        ("{now: q + rise}", "{vm_1: q}", 13, "vm_1 is computed from other values"),
        ("  next:", "  observe: {vm_1: sun}\n  next:", 13, "vm_1 is a quantity of the plant"),
        ("[0.5, 1]", "{house: [0.5, 1]}", 9, "no load in service has the name or index 'house'"),
        ("[0.5, 1]", "{0: 1, load_0: 2}", 9, "load 0 has two ranges"),
        ("[0.5, 1]", "{0: [1, 0.5]}", 9, "the range is reversed"),
        ("loads:", "sgens:", 9, "the grid has no static generator in service"),
        ("loads: [0.5, 1]", "slack: 20", 9, "a voltage is in pu"),
        ("q < 0", "'slope(q, sun) < 0'", 15, "a policy that reads the grid has no slopes"),
        ("grid.json", "none.json", 8, "there is no file"),
    ],
)
def test_a_fault_is_reported_on_its_line(write, old, new, line, problem):
    grid = feeder(2)
    grid.bus(in_service=False)
    with pytest.raises(verifier.BadInputError, match=problem) as caught:
        verifier.load_spec(write(SPEC.replace(old, new), grid))
    assert caught.value.line == line


def test_a_counterexample_is_shown_in_a_few_rows(write):
    """Without load the voltage rises along the feeder, so bus 5 has the highest of those that are named."""
    text = SPEC.replace("[0.5, 1]", "[0, 1]").replace("      1: {", "      11: {")
    text = text.replace("{when: rise >= 0.002, then: q < 0}", "max(vm_1..vm_5) <= 1.0058")
    result = verifier.check(write(text, feeder(12, p_mw=0.1, q_mvar=0.03, length_km=0.4)), jobs=1)
    found, rows = result.properties[0].counterexample, dict(details(result.spec, result.properties[0]))
    grid = result.to_json()["properties"][0]["counterexample"]["grid"]
    assert [*grid] == [*result.spec.grid.names]
    assert [*rows] == ["missed", "at", "loads", "voltages", "loadings", "setpoints", "pandapower"]
    [missed] = result.properties[0].limits
    assert (missed.unit, missed.value) == ("pu", pytest.approx(grid["vm_5"]))
    assert rows["voltages"].splitlines() == [
        f"vm_5 = {grid['vm_5']:.6f} pu, the highest that the property reads",
        f"vm_1 = {grid['vm_1']:.6f} pu, the lowest that the property reads",
        f"vm_11 = {grid['vm_11']:.6f} pu, the highest",
        "vm_0 = 1.000000 pu, the lowest",
    ]
    total = sum(0.1 * found.inputs[f"load_{k}"] for k in range(11))
    assert rows["loads"].endswith(f"{total:.4f} MW in all")
    assert grid["vm_5"] > 1.0058


def test_an_audit_keeps_the_grid_and_states_it(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "attempted", lambda *_: Skipped(skipped_because="not asked for"))
    monkeypatch.setattr(AuditContext, "_picture", lambda *_: None)
    loop = "  - {from: 'now == 0 and vm_1 <= 1', steps: 2, always: now <= 0.1}\n"
    folder = verifier.write_audit(write(SPEC + loop), tmp_path / "audit", jobs=1).folder
    report = json.loads((folder / "report.json").read_text("utf-8"))
    holds, fails = report["properties"]
    assert (holds["verdict"], fails["verdict"]) == ("holds", "violated")
    last = fails["counterexample"]["trajectory"]["steps"][-1]["state"]
    voltage = far_voltage(2 * last["sun"] - last["load_0"], last["now"] - 0.3 * last["load_0"])
    assert f"vm_1 = {voltage:.6f} pu" in dict(fails["details"])["voltages"]
    scope = report["scope"]["plant"]["grid"]
    assert scope["injections"] == ["at bus 1: P = 2*sun MW, Q = now Mvar"]
    assert {each["name"]: each["values"] for each in scope["factors"]} == {"slack": "1", "load_0": "0.5 to 1"}
    (tmp_path / "grid.json").unlink()
    assert verifier.recheck(folder, jobs=1).exit_code == 0
    feeder(2, length_km=7.0).save(folder / "data" / "1-grid.json")
    assert verifier.recheck(folder, jobs=1).exit_code == 1


@pytest.mark.parametrize(
    "command",
    [verifier.find_regions, verifier.graph, verifier.smtlib, lambda spec: verifier.explain(spec, {})],
)
def test_what_needs_linear_pieces_says_why_it_cannot_work(write, command):
    with pytest.raises(verifier.BadInputError, match="reads the grid, and the AC power flow"):
        command(write())

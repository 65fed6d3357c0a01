"""`init --grid`: the wiring that it writes, and that it owns up to each guess."""

import json
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import verifier
from tests.grids import every_element, feeder
from tests.onnx_models import random_layers, save_dense
from verifier.audit.scope import warnings_of
from verifier.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Has a feeder with generators at buses 1 and 3, and one without any."""
    monkeypatch.chdir(tmp_path)
    grid = feeder(4, length_km=4.0)
    grid.save(Path("bare.json"))
    grid.add("sgen", bus=3, p_mw=1.0, sn_mva=2.0)
    grid.add("sgen", bus=3, p_mw=1.0)
    grid.add("sgen", bus=1, p_mw=0.5)
    grid.save(Path("grid.json"))


def model(inputs, outputs, name="policy.onnx", final="Tanh"):
    return save_dense(Path(name), random_layers([inputs, outputs]), final=final).name


def linear(expression, constants):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[1, 1] x) => (float[1, 1] y)'
    onnx.save(onnx.parser.parse_model(f"{header} <{constants}> {{ {expression} }}"), "policy.onnx")
    return "policy.onnx"


def statistics(means, name="stats.json"):
    Path(name).write_text(json.dumps({"mean": means, "std": [0.02] * len(means)}))
    return name


def wiring(written):
    spec = verifier.load_spec(written.spec)
    readings = [[*policy.inputs] for policy in spec.policies] or [[*spec.observation.sections]]
    return readings, [output.name for output in spec.outputs]


def test_the_spec_is_decided_without_editing():
    droop = linear("y = Mul(x, gain)", "float gain = {-0.4}")
    written = verifier.init_grid("bare.json", droop, inverters=["3:4:1"], normalize=statistics([1]))
    result = verifier.check(written.spec, jobs=1)
    assert [each.name for each in result.properties if not each] == []
    assert len(result.properties) == 7


def test_each_guess_is_a_warning_until_its_line_is_deleted():
    written = verifier.init_grid("grid.json", model(2, 1))
    warnings = warnings_of(verifier.load_spec(written.spec), None)
    assert [warning.partition("not confirmed: ")[2] for warning in warnings] == [*written.unconfirmed]
    for topic in ("static generators at bus 1, 3", "0.44", "`normalize`", "sunshine", "sets q", "each load"):
        assert any(topic in guess for guess in written.unconfirmed), topic
    written.spec.write_text(re.sub(r"unconfirmed:\n(  - .*\n)+", "", written.spec.read_text()))
    assert verifier.load_spec(written.spec).warnings == ()


def test_what_the_options_say_is_no_guess():
    options = {"inverters": ["2:1:0.5"], "inputs": "sun,vm", "outputs": "q,p"}
    written = verifier.init_grid("grid.json", model(2, 2), **options)
    assert wiring(written) == ([["sun_2", "vm_2"]], ["q_2", "p_2"])
    assert not re.search("model reads|model sets|at bus", str(written.unconfirmed))


@pytest.mark.parametrize(
    ("sizes", "readings", "outputs"),
    [
        ([(1, 1)], [["vm_1"], ["vm_3"]], ["q_1", "q_3"]),
        ([(2, 2)], [["vm_1", "sun_1"], ["vm_3", "sun_3"]], ["p_1", "q_1", "p_3", "q_3"]),
        ([(1, 1), (2, 1)], [["vm_1"], ["vm_3", "sun_3"]], ["q_1", "q_3"]),
        ([(5, 2)], [["vm_1", "vm_2", "vm_3", "sun_1", "sun_3"]], ["q_1", "q_3"]),
        ([(3, 4)], [["vm_1", "vm_2", "vm_3"]], ["p_1", "p_3", "q_1", "q_3"]),
    ],
)
def test_the_counts_decide_the_wiring(sizes, readings, outputs):
    models = [model(*size, f"{i}.onnx") for i, size in enumerate(sizes)]
    assert wiring(verifier.init_grid("grid.json", models, inverters=["1", "3"])) == (readings, outputs)


def test_statistics_tell_the_voltage_from_the_sunshine_and_reach_the_model():
    Path("specs").mkdir()
    options = {"inverters": ["3:1"], "normalize": statistics([0.4, 1.01])}
    written = verifier.init_grid("bare.json", model(2, 1), "specs/new.yaml", **options)
    sections = verifier.load_spec(written.spec).observation.sections
    found = {name: (float(each.normalize.mean), each.normalize.clip) for name, each in sections.items()}
    assert [*found.items()] == [("sun_3", (0.4, (-10, 10))), ("vm_3", (1.01, (-10, 10)))]


def test_generators_that_become_an_inverter_are_not_counted_twice():
    written = verifier.init_grid("grid.json", model(1, 1), inverters=["3"])
    spec = verifier.load_spec(written.spec)
    assert [spec.grid.factors[f"sgen_{i}"] for i in range(3)] == [(0, 0), (0, 0), (0, 1)]
    assert float(spec.domain.upper[spec.input_names.index("sun_3")]) == 3
    assert written.inverters[0].mvar == 1.32


@pytest.mark.parametrize(("factor", "steps"), [(1, "scale: 0.5, clip"), (0.5, "unit: Mvar, clip")])
def test_an_output_that_the_file_scales_is_not_scaled_again(factor, steps):
    policy = linear("t = Tanh(x) y = Mul(t, factor)", f"float factor = {{{factor}}}")
    written = verifier.init_grid("bare.json", policy, inverters=["3:1:0.5"])
    assert (steps in written.spec.read_text(), "squash" in str(written.unconfirmed)) == (True, False)


def test_an_input_of_the_users_own_is_a_placeholder():
    written = verifier.init_grid("bare.json", model(2, 1), inverters=["3:1"], inputs="vm,price")
    assert any("price are placeholders" in warning for warning in verifier.load_spec(written.spec).warnings)


def test_a_grid_alone_gets_an_inverter_at_its_weakest_bus(capsys):
    assert main(["init", "--grid", "bare.json", "--json"]) == 0
    [inverter] = json.loads(capsys.readouterr().out)["inverters"]
    resistance = 3 * 4 * 0.5 / 20**2
    assert (inverter["bus"], inverter["mw"]) == (3, np.round(0.05 / resistance))
    assert len(verifier.load_spec("bare.yaml", model(1, 1, "late.onnx")).properties) == 7


def test_transformers_islands_and_the_files_bands_are_asked_about():
    grid = every_element()
    grid.tables["bus"][2] |= {"min_vm_pu": 0.97, "max_vm_pu": 1.03}
    grid.tables["bus"][3] |= {"min_vm_pu": 0.0, "max_vm_pu": 2.0}
    written = verifier.init_grid(grid.save(Path("all.json")), model(1, 1), inverters=["2:1"])
    text = written.spec.read_text()
    assert re.search(r"min\(vm_1, vm_3\b.* >= 0.95\n +- vm_2 >= 0.97", text)
    assert "loading_trafo3w_0_mv" in text
    assert len(verifier.load_spec(written.spec).properties) == 8


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((1, 1), "--inverter 9:1", "no energised bus 9"),
        ((1, 1), "--inverter 0:1", "fixes the voltage"),
        ((1, 1), "--inverter 2", "write 2:MW:MVAR"),
        ((1, 1), "--inverter 2:500:200", "give them in MW and Mvar"),
        ((1, 1), "--inverter 2:0", "ratings above 0"),
        ((1, 1), "--inverter 2:1,5", "expected BUS:MW:MVAR"),
        ((1, 1), "--inverter 3 --inverter 3", "give it once"),
        ((1, 1), "--inputs vm_7", "give no vm_7"),
        ((1, 1), "--inputs p_now", "give no p_now_1"),
        ((2, 1), "--inputs vm", "takes 2 input(s), but --inputs gives 1"),
        ((2, 1), "--inputs vm,vm_1", "names vm_1 twice"),
        ((1, 1), "--outputs p,q", "gives 1 number(s)"),
        ((1, 1), "--outputs r", "expected q, p"),
        ((9, 1), "", "cannot guess what"),
        ((3, 3), "", "seem to be 3 inverters"),
        ((1, 1), "policy.onnx --inverter 3", "2 models for 1 inverter"),
        ((1, 1), "--normalize stats.json", "cannot guess what"),
        ((2, 1), "--normalize stats.json", "has 1 number(s)"),
        ((1, 1), "--normalize stats.pkl", "a .json or .npz file"),
        ((1, 1), "--normalize absent.npz", "no such file"),
        ((1, 1), "--normalize stats.json " * 3, "given 3 times"),
        ((1, 1), "-o grid.json --force", "grid.json"),
        ((1, 3, "policy.onnx", "ArgMax"), "", "one of several actions"),
    ],
)
def test_what_does_not_fit_is_refused(size, options, message, capsys):
    statistics([230])
    assert main(["init", "--grid", "grid.json", model(*size), *options.split()]) == 2
    assert message in " ".join(capsys.readouterr().err.split())
    assert not Path("grid.yaml").exists()


def test_the_options_of_a_grid_need_one(capsys):
    assert main(["init", model(1, 1), "--inverter", "3:1"]) == 2
    assert "need --grid" in capsys.readouterr().err

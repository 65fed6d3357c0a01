"""The voltage study's committed files, and the claims that its page makes about them."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import verifier
from models.export import runner
from models.voltage import grid, monitor
from verifier.core.grid.pandapower import read_grid

ROOT = Path(__file__).parents[2]
FOLDER, SPEC = ROOT / "models/voltage", ROOT / "specs/voltage.yaml"
TRACE = np.genfromtxt(FOLDER / "trace.csv", delimiter=",", names=True)


def policy(name):
    run = runner(FOLDER / f"{name}.onnx")
    return lambda voltages: grid.setpoints(run(voltages))


def columns(rows, *names):
    return np.column_stack([rows[name] for name in names])


def test_the_power_flow_agrees_with_the_formula_for_one_line():
    """Behind an impedance z from 1 pu, |v|² solves u² - (1 + 2 Re(z s*)) u + |z s|² = 0."""
    z, s = 0.012 + 0.02j, 3 - 1j
    line = grid.Grid(np.ones(11, complex), np.full((11, 11), z))
    square = np.roots([1, -1 - 2 * (z * s.conjugate()).real, abs(z * s) ** 2]).max()
    assert line.voltages(np.zeros(11, complex), np.array([3, -1])) == pytest.approx(square**0.5, abs=1e-8)


@pytest.mark.parametrize(
    ("wanted", "available", "delivered"),
    [([3, 1], 4, [3, 1]), ([3, 1], 2, [2, 1]), ([4, -1.76], 4, [12.9024**0.5, -1.76])],
)
def test_active_power_gives_way_to_the_sunshine_and_the_rating(wanted, available, delivered):
    assert grid.deliverable(np.array(wanted), available) == pytest.approx(delivered)


@pytest.mark.parametrize("name", ["plain", "certified"])
def test_the_policies_have_two_layers_of_sixteen_neurons(name):
    tensors = onnx.load(FOLDER / f"{name}.onnx").graph.initializer
    assert [list(tensor.dims) for tensor in tensors if len(tensor.dims) == 2] == [[16, 10], [16, 16], [2, 16]]


def test_the_certified_policy_meets_its_whole_spec():
    assert [entry.verdict.value for entry in verifier.check(SPEC).properties] == ["holds"] * 10


def test_the_certified_policy_meets_its_spec_on_the_grid():
    result = verifier.check(ROOT / "specs/voltage_grid.yaml")
    assert [entry.verdict.value for entry in result.properties] == ["holds"] * 9


def test_the_repair_is_for_that_spec_and_made_the_certified_policy():
    repair, spec = verifier.load_spec(FOLDER / "repair.yaml"), verifier.load_spec(SPEC)
    assert [prop.text for prop in repair.properties[:-1]] == [prop.text for prop in spec.properties]
    assert repair.domain == spec.domain
    marks = {entry.key: entry.value for entry in onnx.load(FOLDER / "certified.onnx").metadata_props}
    assert hashlib.sha256((FOLDER / "plain.onnx").read_bytes()).hexdigest() in marks["verifier.repaired_from"]


def test_the_grids_file_is_pandapowers_network(tmp_path):
    pandapower = pytest.importorskip("pandapower")
    from models.voltage import network

    pandapower.to_json(network.study_network(), str(tmp_path / "whole.json"))
    committed, whole = read_grid(network.FILE), read_grid(tmp_path / "whole.json")
    assert (committed.loads, committed.sgens, committed.slacks) == (whole.loads, whole.sgens, whole.slacks)
    assert np.array_equal(committed.branches, whole.branches)


def test_no_random_point_contradicts_that_proof():
    random = np.random.default_rng(0)
    offsets = np.clip(random.uniform(-2, 2, (50_000, 10)), -1, 1) * (monitor.SPREAD - 0.004).clip(0)
    voltages = np.clip(random.uniform(0.9, 1.1, (50_000, 1)) + offsets, 0.902, 1.098)
    assert not np.any(monitor.breaches(policy("certified"), voltages, random))
    assert np.any(monitor.breaches(policy("plain"), voltages, random), axis=1).all()


def test_the_plain_policy_breaks_every_property():
    result = verifier.check(SPEC, model=FOLDER / "plain.onnx")
    assert [entry.verdict.value for entry in result.properties] == ["violated"] * 10
    points = [[entry.counterexample.inputs[name] for name in grid.NAMES] for entry in result.properties[:7]]
    assert np.diagonal(monitor.breaches(policy("plain"), np.array(points), np.random.default_rng(0))).all()


@pytest.mark.parametrize("episode", [0, 1])
def test_the_logged_extremes_of_the_year_agree_with_the_proof(episode):
    rows = TRACE[TRACE["episode"] == episode]
    voltages, setpoints = columns(rows, *grid.NAMES), columns(rows, "p", "q")
    assert policy("certified")(voltages) == pytest.approx(setpoints, abs=2e-3)
    power = columns(rows, "p_delivered", "q_delivered")
    assert grid.respond(power[:-1], setpoints[:-1], rows["available"][1:]) == pytest.approx(
        power[1:], abs=2e-3
    )
    for name, (values, low, high) in monitor.premises(voltages).items():
        assert low <= values.min() <= values.max() <= high, name
    assert not np.any(monitor.breaches(policy("certified"), voltages, np.random.default_rng(0)))

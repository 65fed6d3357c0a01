"""The heat pump study's committed files, and the claims that its page makes about them."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import verifier
from models.export import runner
from models.heat_pump import building
from tests.dynamics import restated, run_from

ROOT = Path(__file__).parents[2]
FOLDER, SPEC = ROOT / "models/heat_pump", ROOT / "specs/heat_pump.yaml"
HELD_OUT = np.genfromtxt(FOLDER / "trace_held_out.csv", delimiter=",", names=True)


def teacher():
    scores = runner(FOLDER / "teacher.onnx")
    return lambda states: building.LEVELS[scores(states).argmax(axis=1)]


def tree():
    modulation = runner(FOLDER / "tree.onnx")
    return lambda states: modulation(states)[:, 0]


def held_out_run(policy):
    weather = HELD_OUT["outside"], HELD_OUT["irradiance"]
    return building.simulate(lambda state: policy(state[None])[0], int(HELD_OUT["step"][0]), *weather)


def breaches(policy, states):
    (hour, zone, _, lower_bound), modulation = np.transpose(states), policy(states)
    return [
        (zone < lower_bound) & (modulation == 0),
        (zone <= lower_bound - 1) & (modulation < 1),
        (hour >= 16) & (hour <= 20) & (zone <= 19) & (modulation < 0.75),
        (zone >= 24) & (modulation > 0),
    ]


def test_an_hour_agrees_with_integrating_the_equations():
    """22:00 on a Tuesday at 2 °C, with 100 W/m² of sun and half modulation."""
    heat = 1471.2 + 8780.7 / 2 - 11.2 * 2 + 476

    def rates(_, temperatures):
        zone, floor, mass = temperatures
        into_zone = 5550 * (floor - zone) + 1011 * (mass - zone) + 291.7 * (2 - zone) + 1455 + 365
        return into_zone / 13.12e6, (heat - 5550 * (floor - zone)) / 34.12e6, 1011 * (zone - mass) / 166.3e6

    solution = solve_ivp(rates, (0, 3600), [20, 21, 19], t_eval=[900, 1800, 2700, 3600], rtol=1e-10).y
    temperatures, discomfort, cost = building.advance(22, np.array([20, 21, 19]), 0.5, 2, 100)
    assert temperatures == pytest.approx(solution[:, -1], abs=1e-5)
    assert discomfort == pytest.approx(np.mean(21 - solution[0]), abs=1e-5)
    assert cost == pytest.approx(0.2666 * (1062.1 + 1011.4 + 4.6 + 26.6 + 530.7) / 1000 / 192)


def test_the_held_out_trace_is_the_teachers():
    run = held_out_run(teacher())
    assert len(run) == 14 * 24
    for name in HELD_OUT.dtype.names:
        assert run[name] == pytest.approx(HELD_OUT[name], abs=1e-4), name


def test_the_trees_reward_is_within_five_percent_of_the_teachers():
    assert held_out_run(tree()).reward.sum() == pytest.approx(HELD_OUT["reward"].sum(), rel=0.05)


@pytest.mark.parametrize("file", ["tree.json", "tree.onnx"])
def test_the_tree_is_proved_to_meet_the_comfort_rules(file):
    result = verifier.check(SPEC, model=FOLDER / file)
    assert [entry.verdict.value for entry in result.properties] == ["holds"] * 4
    assert (FOLDER / "tree.json").read_text("utf-8").count('"yes"') in range(1, 16)


def test_no_state_of_a_grid_contradicts_that_proof():
    axes = range(24), np.arange(10, 30.1, 0.25), range(-15, 21), [15, 21]
    assert not np.any(breaches(tree(), np.array(list(itertools.product(*axes)))))


def test_the_teacher_breaks_every_rule():
    states = [list(entry.counterexample.inputs.values()) for entry in verifier.check(SPEC).properties]
    assert np.diagonal(breaches(teacher(), states)).all()


def test_the_house_keeps_the_invariant_from_each_of_its_corners():
    """The proof of specs/heat_pump_loop.yaml itself runs with the examples of docs/case-heat-pump.md."""
    modulation, lowest, highest = tree(), [18.5, 19.5, 18.3], [24, 25.3, 24.2]
    saturday = range(4 * 24, 5 * 24)
    corners = itertools.product(*zip(lowest, highest, strict=True))
    for hour, corner, outside in itertools.product(saturday, corners, [-3, 2]):
        [level] = modulation([building.observe(hour, corner, outside)])
        temperatures = building.advance(hour, corner, level, outside, 0)[0]
        assert ((lowest <= temperatures) & (temperatures <= highest)).all()


@pytest.mark.parametrize(
    ("zone", "outside", "level"), [(19, -3, 1), (20, 2, 1), (21.625, -2, 0.75), (23, 1, 0)]
)
def test_the_loop_spec_has_the_simulations_house_and_heat_pump(tmp_path, zone, outside, level):
    start = f"hour == 22 and zone == {zone} and outside == {outside} and floor == 25 and mass == 18"
    now, then = run_from(tmp_path, ROOT / "specs/heat_pump_loop.yaml", start, 1, gains=0.365)
    assert now.outputs["modulation"] == level
    expected, _, _ = building.advance(22, [zone, 25, 18], level, outside, 0)
    assert [then.state[name] for name in ("zone", "floor", "mass")] == pytest.approx(expected, abs=3e-4)


def test_the_loop_spec_has_the_simulations_cop(tmp_path):
    terms = [1, 0.75, -3, 0.75 * -3]
    lowest = building.HEAT @ terms / (building.COMPRESSOR @ terms + building.FAN_AND_PUMP)
    claims = [{"when": "modulation > 0", "then": f"cop >= {lowest + room}"} for room in (-1e-3, 1e-3)]
    result = verifier.check(restated(tmp_path, ROOT / "specs/heat_pump_loop.yaml", claims), jobs=1)
    assert [entry.verdict for entry in result.properties] == ["holds", "violated"]

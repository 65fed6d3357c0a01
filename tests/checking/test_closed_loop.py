from fractions import Fraction
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
import z3

import verifier
from tests.dynamics import IDENTITY, decided, largest, real, relu_network, text, within, write
from tests.onnx_models import random_layers
from tests.queries import is_satisfiable
from verifier.core.encodings.obligations import encoding_for
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.tubes import TubeSearch

HALVING = {"disturbances": {"w": [-0.1, 0.1]}, "next": {"x": "x - 0.5*u + w"}}
"""With u = x, the band of 0.2 is just invariant, and the highest path from 1 is 0.2 + 0.8 / 2**k."""
DRIFTING = {"next": {"x": "x + 0.125"}}
FIRST = [([[1, 0]], [0])]


@pytest.mark.parametrize(
    "claim",
    [
        {"invariant": "abs(x) <= 0.2 + ROOM"},
        {"invariant": "abs(u) <= 0.2 + ROOM"},
        {"from": "x >= 0.9", "within": 3, "reach": "x <= 0.3 + ROOM"},
        {"from": "x >= 0.6", "steps": 3, "always": "x >= -0.1 - ROOM"},
        {"from": "x >= 0.6", "steps": 0, "always": "u <= 1 + ROOM"},
        {"from": "x >= 0.6", "within": 0, "reach": "u <= 1 + ROOM"},
    ],
)
def test_a_linear_loop_on_both_sides_of_the_limit(tmp_path, claim):
    for arithmetic, room, verdict in [
        ("real", "0", "holds"),
        ("real", "-1e-20", "violated"),
        ("deployed", "1e-4", "holds"),
        ("deployed", "-1e-4", "violated"),
    ]:
        own = {key: str(value).replace("ROOM", room) for key, value in claim.items()}
        assert decided(tmp_path, IDENTITY, own, plant=HALVING, arithmetic=arithmetic).verdict == verdict, room


def test_rounding_forbids_an_invariant_without_room(tmp_path):
    result = decided(tmp_path, IDENTITY, {"invariant": "abs(x) <= 0.2"}, plant=HALVING)
    assert result.verdict in ("marginal", "violated")
    assert result.holds_instead is None


def test_a_trajectory_is_the_shortest_and_replays_step_by_step(tmp_path):
    layers = [([[1.1]], [0.01])]
    result = decided(tmp_path, layers, {"from": "x >= 0.9", "steps": 9, "always": "x >= 0"}, plant=HALVING)
    steps = result.trajectory.steps
    assert [step.state["x"] >= 0 for step in steps] == [True, True, True, False]
    assert result.counterexample.inputs == steps[0].state
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for now, then in pairwise(steps):
        [[[u]]] = session.run(None, {"x": np.array([[now.state["x"]]], np.float32)})
        w = now.exact_disturbances["w"]
        assert now.outputs == {"u": u}
        assert abs(w) <= Fraction(1, 10)
        assert then.exact_state["x"] == now.exact_state["x"] - Fraction(float(u)) / 2 + w


def test_disturbances_are_fresh_at_each_step(tmp_path):
    plant = {
        "states": {"last": [-1, 1]},
        "disturbances": {"w": [-1, 1]},
        "next": {"last": "w", "x": "(w - last)/2"},
    }
    claim = {"from": "x == 0 and last == 0", "steps": 2, "always": "x <= 0.9"}
    assert len(decided(tmp_path, IDENTITY, claim, plant=plant).trajectory.steps) == 3


@pytest.mark.parametrize(
    ("claim", "step"),
    [
        ({"from": "x == 0.5", "steps": 4, "always": "x >= 0"}, None),
        ({"from": "x == 0.5", "steps": 5, "always": "x >= 0"}, 5),
        ({"invariant": "x >= 0"}, 1),
        ({"from": "x == 0.5", "invariant": "x >= 0"}, 5),
        ({"from": "x == 0.5", "within": 9, "reach": "x >= 1"}, None),
        ({"from": "x == 0.5", "within": 9, "reach": "x >= 1.1"}, 5),
        ({"from": "x == 0.5", "within": 9, "reach": "x >= 1.2"}, 5),
    ],
)
def test_leaving_the_domain_is_a_finding(tmp_path, claim, step):
    result = decided(tmp_path, IDENTITY, claim, plant=DRIFTING)
    assert result.verdict == ("holds" if step is None else "violated")
    if step:
        path = result.trajectory
        assert (len(path.steps) - 1, path.ending, path.outside) == (step, "leaves_domain", ("x",))


@pytest.mark.parametrize(
    ("assume", "b", "next_b", "safe"),
    [
        ("a - b <= 0.25", [-1, 1], {"b": "b"}, 2),
        ("a**2 <= 0.26", [-1, 1], {}, 4),
        ("abs(a - b) <= 0.25", [-1, 0.5], {}, 6),
        ("abs(a - b) < 0.25", [-1, 0.5], {}, 5),
        ("abs(a - b) <= 0.25", {"values": [0, 1]}, {}, 2),
        ("a + b <= 0 or b >= a + 1", [-0.375, 1], {}, 3),
    ],
)
def test_an_assumption_that_cannot_be_met_is_a_finding(tmp_path, assume, b, next_b, safe):
    keys = {
        "inputs": {"a": [-1, 1], "b": b},
        "assume": assume,
        "plant": {"next": {"a": "a + 0.125", **next_b}},
    }
    claim = {"from": "a == 0 and b == 0", "always": "a >= 0"}
    assert decided(tmp_path, FIRST, {**claim, "steps": safe}, **keys).verdict == "holds"
    path = decided(tmp_path, FIRST, {**claim, "steps": safe + 1}, **keys).trajectory
    assert (len(path.steps), path.ending, path.outside) == (safe + 2, "leaves_domain", ())


@pytest.mark.parametrize(
    ("invariant", "verdict"),
    [
        ("abs(a) <= 0.1", "holds"),
        ("abs(a) <= 0.099", "violated"),
        ("abs(a) <= 0.1 and abs(b) <= 0.2", "holds"),
        ("abs(a) <= 0.1 and abs(b) <= 0.199", "violated"),
    ],
)
def test_a_free_input_is_anything_that_the_assumptions_allow(tmp_path, invariant, verdict):
    keys = {"inputs": {"a": [-1, 1], "b": [-1, 1]}, "assume": "abs(a - b) <= 0.1", "arithmetic": "real"}
    result = decided(
        tmp_path, [([[0, 1]], [0])], {"invariant": invariant}, plant={"next": {"a": "u/2"}}, **keys
    )
    assert result.verdict == verdict


def test_an_assumption_that_cannot_be_followed_is_refused(tmp_path):
    keys = {
        "inputs": {"a": [-1, 1], "b": [-1, 1]},
        "assume": "a**2 + b**2 <= 1",
        "plant": {"next": {"a": "u"}},
    }
    with pytest.raises(verifier.BadInputError, match=r"spec.yaml:\d+: b has no `next`"):
        decided(tmp_path, FIRST, {"invariant": "a <= 0.5"}, **keys)


def test_an_invariant_with_a_start(tmp_path):
    def outcome(start, invariant, **more):
        plant = {"states": {"s": [-1, 1]}, "next": {"x": "s", "s": "u/2"}}
        return decided(tmp_path, IDENTITY, {"from": start, "invariant": invariant, **more}, plant=plant)

    assert outcome("x == 0 and s == 0", "abs(x) <= 0.5 and abs(s) <= 0.5").verdict == "holds"
    assert len(outcome("x == 0.6 and s == 0", "abs(x) <= 0.5").trajectory.steps) == 1
    assert len(outcome("x == 0 and s == 0.6", "abs(x) <= 0.5").trajectory.steps) == 2
    assert outcome("x > 1", "abs(x) <= 0.5").verdict == "vacuous"
    assert outcome("x == 0 and abs(s) <= 0.4", "abs(x) <= 0.5").verdict == "holds"


def test_an_invariant_that_fails_beyond_its_depth_is_unknown(tmp_path):
    claim, plant = {"from": "x == 0", "invariant": "x <= 0.5"}, {"next": {"x": "x + 0.05"}}
    unsure = decided(tmp_path, IDENTITY, {**claim, "depth": 7}, plant=plant)
    assert (unsure.verdict, unsure.counterexample) == ("unknown", None)
    assert "not inductive" in unsure.reason
    assert "7 step" in unsure.reason
    assert unsure.escape.steps[0].state["x"] > 0.45
    assert len(decided(tmp_path, IDENTITY, claim, plant=plant).trajectory.steps) == 12


def test_an_empty_invariant_is_vacuous(tmp_path):
    assert decided(tmp_path, IDENTITY, {"invariant": "x > 1"}, plant=HALVING).verdict == "vacuous"


@pytest.mark.parametrize(("band", "verdict"), [(0.301, "holds"), (0.299, "violated")])
def test_a_thermostat_with_discrete_actions(tmp_path, band, verdict):
    plant = {"disturbances": {"w": [-0.1, 0.1]}, "next": {"x": "x + u + w"}}
    keys = {"outputs": {"u": {"argmax": [-0.2, 0.2]}}, "plant": plant}
    result = decided(tmp_path, [([[1], [-1]], [0, 0])], {"invariant": f"abs(x) <= {band}"}, **keys)
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("update", "verdict"), [("-x", "holds"), ("max(x - 1, -1)", "holds"), ("x/2", "violated")]
)
def test_a_discrete_state_must_keep_to_its_values(tmp_path, update, verdict):
    keys = {"inputs": {"x": {"values": [-1, 0, 1]}}, "plant": {"next": {"x": update}}}
    assert decided(tmp_path, IDENTITY, {"invariant": "x <= 1"}, **keys).verdict == verdict


def test_long_horizons(tmp_path):
    plant = {"disturbances": {"w": [-0.001, 0.001]}, "next": {"x": "x - 0.01*u + w"}}
    # The highest path is 0.1 + 0.9 * 0.99**k, which is 0.2206 at step 200.
    claim = {"from": "x >= 0.9", "within": 200}
    assert decided(tmp_path, IDENTITY, {**claim, "reach": "x <= 0.6"}, plant=plant).verdict == "holds"
    assert decided(tmp_path, IDENTITY, {**claim, "reach": "x <= 0.2"}, plant=plant).verdict == "violated"


def tube_proves(path):
    spec = verifier.load_spec(path)
    [claim] = spec.properties
    tube = TubeSearch(encoding_for(spec, claim), claim.kind.steps, "lp")
    tube.advance(Budget.start(60, 1))
    return tube.proved_steps == claim.kind.steps


@pytest.mark.parametrize(
    ("claim", "plant", "is_proved"),
    [
        ({"from": "x >= 0.9", "within": 3, "reach": "x <= 0.301"}, HALVING, True),
        ({"from": "x >= 0.9", "within": 3, "reach": "x <= 0.2999"}, HALVING, False),
        ({"from": "x >= 0.6", "steps": 3, "always": "x >= -0.101"}, HALVING, True),
        ({"from": "x >= 0.6", "steps": 3, "always": "x >= -0.0999"}, HALVING, False),
        ({"from": "x == 0.5", "steps": 5, "always": "x >= 0"}, DRIFTING, False),
    ],
)
def test_the_tube_alone(tmp_path, claim, plant, is_proved):
    assert tube_proves(write(tmp_path, IDENTITY, plant=plant, properties=[claim])) == is_proved


@pytest.mark.parametrize("seed", range(6))
def test_random_loops_agree_with_z3(tmp_path, seed):
    layers = random_layers([2, 3, 1], seed)
    plant = {"disturbances": {"w": [-0.125, 0.125]}, "next": {"a": "a/2 + max(u, -0.25)/4 + w"}}
    keys = {"inputs": {"a": [-9, 9], "b": [-1, 1]}, "plant": plant, "arithmetic": "real"}
    states, choices = [z3.Real("a")], []
    for step in range(3):
        b, w = z3.Reals(f"b{step} w{step}")
        [u], _, _ = relu_network(layers, [states[-1], b])
        states.append(states[-1] / 2 + z3.If(u > real(-0.25), u, real(-0.25)) / 4 + w)
        choices += [within(b, -1, 1), within(w, -0.125, 0.125)]

    lowest = -max(largest(-state, within(states[0], 2, 3), *choices) for state in states)
    floor = z3.Real("floor")
    slowest = largest(floor, within(states[0], 2, 3), *choices, *(state >= floor for state in states))
    for miss, verdict in ((0, "holds"), (Fraction(1, 10**12), "violated")):
        always = {"from": "2 <= a <= 3", "steps": 3, "always": f"a >= {text(lowest + miss)}"}
        reach = {"from": "2 <= a <= 3", "within": 3, "reach": f"a <= {text(slowest - miss)}"}
        assert [decided(tmp_path, layers, own, **keys).verdict for own in (always, reach)] == [verdict] * 2
    for band in (0.25, 0.5, 1, 2):
        escapes = is_satisfiable(
            within(states[0], -band, band), *choices, z3.Not(within(states[1], -band, band))
        )
        result = decided(tmp_path, layers, {"invariant": f"abs(a) <= {band}"}, **keys)
        assert result.verdict == ("violated" if escapes else "holds")


@pytest.mark.parametrize(("room", "verdict"), [("0", "holds"), ("1e-20", "violated")])
@pytest.mark.parametrize(("top", "most"), [(1, "0.35"), (0.15, "0.25")])
def test_a_chain_of_ties_keeps_to_the_ranges(tmp_path, top, most, room, verdict):
    """From 0, c is at most 0.2 above a, and a follows c at 3/4 of its size: 0, 0.15, then c <= 0.35."""
    keys = {
        "inputs": {"a": [-1, 1], "b": [-1, top], "c": [-1, 1]},
        "assume": ["abs(a - b) <= 0.1", "abs(c - b) <= 0.1"],
        "plant": {"next": {"a": "0.75*u"}},
    }
    claim = {"from": "a == 0", "steps": 1, "always": f"c <= {most} - {room}"}
    assert decided(tmp_path, [([[0, 0, 1]], [0])], claim, arithmetic="real", **keys).verdict == verdict


@pytest.mark.parametrize(
    ("band", "goal", "gap", "verdict"), [(0.31, 0.21, 0.12, "holds"), (0.29, 0.19, 0.08, "violated")]
)
def test_a_tree_closes_the_loop(tmp_path, band, goal, gap, verdict):
    keys = {
        "outputs": {"u": {"argmax": [-0.2, 0.2]}},
        "plant": {"disturbances": {"w": [-0.1, 0.1]}, "next": {"x": "x + u + w"}},
        "properties": [
            {"invariant": f"abs(x) <= {band}"},
            {"from": "x >= 0.8", "within": 8, "reach": f"x <= {goal}"},
            {"perturb": {"x": 0.1}, "when": f"abs(x) >= {gap}", "then": "delta(u) == 0"},
        ],
    }
    path = write(tmp_path, [([[1], [-1]], [0, 0])], **keys)
    distilled = verifier.distill(path, 1, samples=2000, refine=False, jobs=1)
    distilled.save(tmp_path / "tree.json")
    for result in (distilled, verifier.check(path, model=tmp_path / "tree.json", jobs=1)):
        assert [own.verdict for own in result.properties] == [verdict] * 3

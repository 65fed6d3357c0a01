"""`at_rest`, against closed forms, Z3 and scipy."""

import json
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import z3
from scipy.optimize import fsolve

import verifier
from tests.audit.folders import forging, rejected
from tests.dynamics import backed, largest, real, relu_network, text, within, write
from verifier.audit.auditing import write_audit
from verifier.audit.rechecking import recheck
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Witness
from verifier.core.encodings.steady_state.affine_arithmetic import Zonotope, enclose_box
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.lowering import lower_to_layers
from verifier.report.details import plain_details

DROOP = [([[-0.5]], [0.25])]
"""u = 1/4 - x/2, so `x = u + d` rests at x = 1/6 + 2d/3."""
DEAD_ZONE = [([[1], [-1]], [-0.25, -0.25]), ([[-1, 1]], [0])]


def lag(speed=0.1):
    return {"disturbances": {"d": [0, 0.3]}, "next": {"x": f"x + {speed}*(u + d - x)"}}


def flow(rate):
    return {"rates": {"x": rate}, "period": 0.1}


def spec_of(folder, claim, plant, layers=DROOP, **keys):
    claim = claim if isinstance(claim, dict) else {"at_rest": claim}
    return write(folder, layers, properties=[claim], plant=plant, **keys)


def at_rest(folder, *args, **keys):
    return backed(spec_of(folder, *args, **keys))


def undecided(folder, *args, **keys):
    return verifier.check(spec_of(folder, *args, **keys), timeout=60, jobs=1).properties[0]


PENDULUM = {
    "states": {"angle": [-1.5, 1.5], "speed": [-2, 2], "mass": [1, 2]},
    "observe": {"x": "sin(angle)"},
    "rates": {"angle": "speed", "speed": "u/mass - sin(angle) - speed*cos(angle)"},
    "next": {"mass": "mass"},
    "period": 0.1,
    "delay": {"u": 2},
}
CONSERVED = {"states": {"y": [0, 1]}, "rates": {"x": "u - x*x", "y": "x*x - u"}, "period": 1}
LATCH = {
    "states": {"on": {"values": [0, 1]}},
    "next": {"x": "u + (sin(0.5) if on == 1 else 0)", "on": "1 if x > 0.3 else 0"},
}
HIGHEST = {
    "a lag": (lag(), DROOP, "x", 11 / 30),
    "a slow lag": (lag(1e-12), DROOP, "x", 11 / 30),
    "an integrator": ({"next": {"x": "x + u"}}, DROOP, "x", 1 / 2),
    "a dead zone": ({"next": {"x": "x + u"}}, DEAD_ZONE, "x", 1 / 4),
    "a saturated state": ({"next": {"x": "min(x + u + 1, 1)"}}, DROOP, "x", 1),
    "a singular Jacobian": (flow("-x**3"), DROOP, "x", 0),
    "a held parameter": (PENDULUM, DROOP, "angle", np.arcsin(1 / 6)),
    "a conserved sum": (CONSERVED, DROOP, "x + y", 1 + (5**0.5 - 1) / 4),
    "a discrete state": (LATCH, DROOP, "x", (0.25 + np.sin(0.5)) / 1.5),
}


@pytest.mark.parametrize("case", HIGHEST)
def test_both_sides_of_the_highest_steady_state(tmp_path, case):
    plant, layers, value, highest = HIGHEST[case]
    holds, violated = (
        at_rest(tmp_path, f"{value} <= {highest + gap:.7f}", plant, layers) for gap in (1e-4, -1e-4)
    )
    assert (holds.verdict, violated.verdict) == ("holds", "violated")
    assert holds.margin == pytest.approx(1e-4, abs=2e-5)
    step = violated.trajectory.steps[-1]
    assert highest - 1e-4 < sum(step.state[name] for name in value.split(" + ")) < highest + 1e-5


def test_the_search_takes_weak_inputs_to_their_ends(tmp_path):
    """It rests at x = 1/6 + 2/3 of the sum."""
    weights = {f"d{k}": (-0.3) ** k / 10 for k in range(1, 9)}
    total = " + ".join(f"{weight:.12f}*{name}" for name, weight in weights.items())
    plant = {"disturbances": {name: [-1, 1] for name in weights}, "next": {"x": f"u + {total}"}}
    highest = 1 / 6 + 2 / 3 * sum(map(abs, weights.values()))
    assert undecided(tmp_path, "x <= 0.5", plant).margin == pytest.approx(0.5 - highest, abs=1e-7)


def test_the_search_climbs_a_limit_that_is_seldom_the_highest(tmp_path):
    """The sum passes x + 10 only near its corner, and then by up to 1/2."""
    names = [f"d{k}" for k in range(12)]
    plant = {"disturbances": {name: [0, 1] for name in names}, "next": {"x": "u"}}
    total = " + ".join(names[:6]) + " - " + " - ".join(names[6:])
    result = undecided(tmp_path, f"max(x + 10, x + 4.5 + {total}) <= 11", plant)
    assert result.margin == pytest.approx(1 / 2 - 1 / 6)


def test_the_counterexample_shows_all_that_is_at_rest(tmp_path):
    path = spec_of(tmp_path, "x <= 0.366", lag())
    result = backed(path)
    shown = result.to_json()["counterexample"]["trajectory"]
    step = shown["steps"][-1]
    assert shown["ending"] == "breaks_at_rest"
    values = step["state"] | step["outputs"] | step["disturbances"]
    assert values == pytest.approx({"x": 11 / 30, "u": 1 / 15, "d": 0.3}, abs=3e-6)
    assert result.counterexample.inputs == pytest.approx({"x": 11 / 30})
    assert "in a steady state, which breaks" in plain_details(verifier.load_spec(path), result)


def test_the_run_settles_from_zero_as_the_closed_form_does(tmp_path):
    steps = undecided(tmp_path, "x <= 0.366", lag()).trajectory.steps
    expected = 11 / 30 * (1 - 0.85 ** np.arange(len(steps)))
    assert [step.state["x"] for step in steps] == pytest.approx(expected, abs=1e-7)
    assert {step.exact_disturbances["d"] for step in steps} == {Fraction(3, 10)}
    assert steps[-1].outputs["u"] == np.float32(0.25) - np.float32(steps[-1].state["x"]) / 2


def test_the_run_of_a_fast_plant_with_a_delay(tmp_path):
    """x follows u within a period, and u acts one period late."""
    plant = {**flow("200*(u - x)"), "delay": {"u": 1}}
    steps = undecided(tmp_path, "x <= 0.16", plant).trajectory.steps
    assert [step.state["x"] for step in steps[:5]] == pytest.approx([0, 0.25, 0.25, 0.125, 0.125], abs=1e-6)
    assert (steps[4].time, steps[-1].state["x"]) == pytest.approx((0.4, 1 / 6), abs=3e-6)


def test_the_run_starts_nearer_if_zero_leads_elsewhere(tmp_path):
    steps = undecided(
        tmp_path, "x <= 0.8", {"next": {"x": "0.5*x + (0.45 if x > 0.5 else 0)"}}
    ).trajectory.steps
    assert 0.5 < steps[0].state["x"] < 0.8
    assert steps[-1].state["x"] == pytest.approx(0.9, abs=3e-6)


@pytest.mark.parametrize(
    ("plant", "why"),
    [
        ({"next": {"x": "x - u + 0.25"}}, "unstable"),  # It rests at 0, the natural start.
        ({"next": {"x": "3*u"}}, "unstable"),
        (lag(1e-12), "no simulated run"),
        (flow("1e6*(u - x)"), "too stiff"),
    ],
)
def test_without_a_run_the_one_step_is_shown(tmp_path, plant, why):
    result = undecided(tmp_path, "x <= -0.1", plant)
    assert (result.verdict, len(result.trajectory.steps)) == ("violated", 1)
    assert why in result.reason


@pytest.mark.parametrize(("when", "highest"), [("d <= 0.15", 4 / 15), ("d == x*x", (3 - 5**0.5) / 4)])
def test_when_chooses_the_steady_states(tmp_path, when, highest):
    for gap, verdict in ((1e-4, "holds"), (-1e-4, "violated")):
        assert (
            at_rest(tmp_path, {"when": when, "at_rest": f"x <= {highest + gap:.7f}"}, lag()).verdict
            == verdict
        )


@pytest.mark.parametrize(
    "plant",
    [
        {"next": {"x": "x + 1e-12*(u + 2)"}},
        {"next": {"x": "0.5*x + (0.4 if u > 0 else 0)"}},  # Its change jumps across zero.
        flow("(x*x - 0.5)**2 + 1e-9"),
        {"next": {"x": "u + 1.2501"}},  # It rests just outside the range.
    ],
)
def test_without_a_steady_state_it_is_vacuous(tmp_path, plant):
    assert at_rest(tmp_path, "x <= -2", plant).verdict == "vacuous"


def test_a_limit_that_is_met_exactly(tmp_path):
    for claim, verdict in (("30*x <= 11", "holds"), ("30*x < 11", "violated")):
        assert at_rest(tmp_path, claim, lag(), arithmetic="real").verdict == verdict
        rounded = undecided(tmp_path, claim, lag())
        assert (rounded.verdict, rounded.holds_over_reals) == ("marginal", verdict == "holds")


def test_what_cannot_be_confirmed_is_unknown(tmp_path):
    for claim in ("x <= 0.1", "x <= 0.9"):
        result = undecided(tmp_path, claim, flow("(x*x - 0.5)**2"), arithmetic="real")
        assert result.verdict == "unknown"
        assert "0.7071" in result.reason
    assert "logarithm" in undecided(tmp_path, "x <= 0.9", {"next": {"x": "u + 0*log(x)"}}).reason


def test_a_reading_out_of_range_is_a_violation(tmp_path):
    plant = {"states": {"y": [0, 4]}, "observe": {"x": "y*y"}, "next": {"y": "u + 2"}}
    assert at_rest(tmp_path, "y <= 4", plant).trajectory.outside == ("x",)


def test_a_discrete_action(tmp_path):
    """The second action, 1, wins above 0.5, so the steady states are 0.1 and 0.9."""
    keys = {"layers": [([[0], [1]], [0.5, 0])], "outputs": {"u": {"argmax": [0, 1]}}}
    plant = {"next": {"x": "0.7*x + 0.3*(0.1 + 0.8*u)"}}
    assert at_rest(tmp_path, "x >= 0.099 and (u == 0 or x >= 0.899)", plant, **keys).verdict == "holds"
    assert at_rest(tmp_path, "u == 0", plant, **keys).counterexample.inputs == pytest.approx({"x": 0.9})


def random_layers(seed, sizes):
    rng = np.random.default_rng(seed)
    pairs = pairwise(sizes)
    return [(rng.normal(size=(b, a)) / a**0.5, rng.normal(size=b) / 4) for a, b in pairs]


TWO = {"inputs": {"x": [-2, 2], "y": [-2, 2]}}
COUPLED = {"disturbances": {"d": [-0.2, 0.2]}, "next": {"x": "0.9*x + 0.1*(u + d)", "y": "0.5*y + 0.2*x"}}


@pytest.mark.parametrize("seed", range(3))
def test_relu_policies_agree_with_z3(tmp_path, seed):
    layers, (x, y, d) = random_layers(seed, [2, 6, 1]), z3.Reals("x y d")
    [u], _, _ = relu_network(layers, [x, y])
    ranges = within(x, "-2", "2"), within(y, "-2", "2"), within(d, "-0.2", "0.2")
    highest = largest(x, x == u + d, y == real("0.4") * x, *ranges)
    for gap, verdict in ((1, "holds"), (-1, "violated")):
        limit = text(highest.limit_denominator(10**6) + Fraction(gap, 10**4))
        assert at_rest(tmp_path, f"x <= {limit}", COUPLED, layers, **TWO).verdict == verdict


def test_a_smooth_policy_agrees_with_scipy(tmp_path):
    (w1, b1), (w2, b2) = layers = random_layers(0, [2, 16, 1])
    [highest] = fsolve(lambda x: w2 @ np.tanh(w1 @ [x[0], 0.4 * x[0]] + b1) + b2 + 0.2 - x, [0.0])
    keys = {"layers": layers, "activation": "Tanh", **TWO}
    assert at_rest(tmp_path, f"x <= {highest + 1e-3:.7f}", COUPLED, **keys).verdict == "holds"
    found = at_rest(tmp_path, f"x <= {highest - 1e-3:.7f}", COUPLED, **keys).counterexample
    assert found.inputs == pytest.approx({"x": highest, "y": 0.4 * highest}, abs=1e-5)


def test_a_stored_counterexample_follows_the_steady_state(tmp_path):
    verifier.check(spec_of(tmp_path, "x <= 0.36", lag()), record=True, jobs=1)
    moved = undecided(tmp_path, "x <= 0.36", lag(), [([[-0.5]], [0.3])])
    assert moved.from_store
    assert moved.counterexample.inputs == pytest.approx({"x": 0.4})
    assert undecided(tmp_path, "x <= 0.36", lag(), [([[-0.5]], [0.2])]).verdict == "holds"


@pytest.mark.parametrize(
    ("plant", "claim", "box", "is_accepted"),
    [
        (lag(), "x <= 0.36", "0.3667 0.3 1/1024 0", True),
        (lag(), "x <= 0.36", "0.3667 0.3 1/65536 0", False),  # It misses the steady state.
        (lag(), "x <= 0.36", "0.3667 0.3 1/64 0", False),  # The condition is true in a part of it.
        (lag(), "x <= 0.36", "0.3667 0.3 0 0", False),
        (lag(), "x <= 0.36", "0.3667 0.3 -1/1024 0", False),
        (lag(), "x <= 0.36", "0.3667 0.3 1/1024", False),
        (lag(), "x <= 0.36", "11/30 0.3 1/1099511627776 0", False),  # It leaves no room for rounding.
        (lag(), "x <= 0.36", "0.4 0.35 1/1024 0", False),  # Outside the ranges.
        (lag(), "x <= 0.36", "0.367 0.3 0 1/256", False),  # The solution is outside them.
        (lag(1e-12), "x <= 0.36", "0.38 0.3 1/1024 0", False),
        ({"next": {"x": "0.5*x + (0.2501 if x < 0.5 else 0.2499)"}}, "x <= 0", "0.5 1/64", False),
        ({"next": {"x": "u + 0*log(x - 0.5)"}}, "x <= 0", "1/6 1/64", False),
        (
            {"states": {"y": [0, 1]}, "next": {"x": "u", "y": "y + u - x + 1e-30"}},
            "x <= 0",
            "1/6 0 1/64 0",
            False,
        ),
        ({"states": {"y": [0, 1]}, "next": {"x": "u", "y": "y + u - x"}}, "x <= 0", "1/6 0 1/64 0", True),
    ],
)
def test_which_boxes_are_witnesses(tmp_path, plant, claim, box, is_accepted):
    spec = verifier.load_spec(spec_of(tmp_path, claim, plant))
    encoding = Obligations(spec, spec.properties[0]).encoding
    assert bool([*encoding.replays(Witness.at(map(Fraction, box.split())))]) == is_accepted


def test_audit_and_recheck(tmp_path):
    claims = {"holds": {"at_rest": "x <= 0.4"}, "violated": {"at_rest": "x <= 0.36"}}
    claims["vacuous"] = {"when": "x >= 0.5", "at_rest": "u <= 0"}
    path = write(tmp_path, DROOP, plant=lag(), properties=[{"name": k, **v} for k, v in claims.items()])
    write_audit(path, folder := tmp_path / "audit", jobs=1)
    entries = json.loads((folder / "report.json").read_text("utf-8"))["properties"]
    assert [entry["verdict"] for entry in entries] == [*claims]
    assert 0.02 < float(entries[0]["margin"]["proved"]) < 1 / 30
    assert recheck(folder).exit_code == 0
    with forging(folder) as (_, found):
        found["holds"]["evidence"]["witness"]["point"][0] = "9/10"
        found["violated"]["evidence"]["witness"]["point"][1] = "29/100"
    assert {"holds", "violated"} <= {*rejected(folder)}


@pytest.mark.parametrize("kind", [Activation.RELU, *(kind for kind in Activation if kind.traits.is_smooth)])
def test_affine_arithmetic_encloses_exact_values(kind):
    rng, x = np.random.default_rng(kind), ir.Input(size=1)
    offsets = (
        rng.uniform(0.5, 3, 6) if kind.traits.least_argument > -np.inf else np.append(rng.normal(size=5), 0)
    )
    z = build.affine(x, rng.uniform(-1, 1, (6, 1)), offsets)
    value = build.relu(z) if kind is Activation.RELU else build.smooth(z, kind)
    output = build.concat([value, build.product(value, z)])
    layers = lower_to_layers(output, x, np.ones(1))
    for radius in (0.25, 2.0**-20):
        found = enclose_box(layers, Zonotope(np.zeros(1), np.array([[radius]]), np.zeros(1)))
        slack = np.abs(found.generators[1:]).sum(axis=0) + found.rest
        for symbol in (-1, -0.5, 0, 0.625, 1):
            exact = np.array(evaluate_exactly([output], [Fraction(symbol * radius)])[0], float)
            assert (np.abs(exact - found.centres - symbol * found.generators[0]) <= slack).all()
    assert np.median(slack) < 1e-9


@pytest.mark.parametrize(
    "friction",
    [
        *("0.1*sign(x)", "(0.1 if x > 0 else -0.1)", "floor(4*x)"),
        *("(x if x > 0.1 else 0)", "(x + u if x > 0 else 0)", "(x if 0 < x < 0.1 else 0)"),
        "(floor(4*x) if floor(4*x) > 0 else 0)",
    ],
)
def test_a_plant_that_may_stick_on_a_jump_is_refused(tmp_path, friction):
    with pytest.raises(verifier.BadInputError, match="the rate of x may jump"):
        verifier.load_spec(spec_of(tmp_path, "x <= 1", flow(f"u - {friction}")))


def test_a_rate_may_choose_between_branches_that_meet(tmp_path):
    """With u = 1/4 - x/2, it rests at x = 9/50."""
    plant = flow("u - (2*(x - 0.1) if x >= 0.1 else x - 0.1)")
    assert backed(spec_of(tmp_path, "abs(x - 0.18) <= 0.001", plant)).verdict == "holds"
    assert backed(spec_of(tmp_path, "x <= 0.179", plant)).verdict == "violated"


def test_a_rate_may_jump_with_what_is_held(tmp_path):
    """Wherever u is positive it rests at x = 0.3, where u is 0.1."""
    path = spec_of(tmp_path, "x <= 0.29", flow("0.3*sign(u) - x"))
    assert backed(path).trajectory.steps[-1].state["x"] == pytest.approx(0.3, abs=3e-6)

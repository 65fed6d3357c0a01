"""`after`, `hold`, `delta`, `delay`, `observe` and proofs for all time, on loops with closed forms."""

import math

import pytest

from tests.dynamics import IDENTITY, backed, decided, write

HALVING = {"next": {"x": "x - 0.5*u"}}
"""With u = x, the state halves at each step."""
DECAYING = {"period": 0.5, "rates": {"x": "-u"}}
"""The same, in continuous time."""
SHAKEN = {"disturbances": {"w": [-0.1, 0.1]}, "next": {"x": "-0.5*u + w"}}
"""From 0, changing disturbances take it to 0.2, and a held one to 0.1."""
TURNING = {"states": {"s": [-2, 2]}, "next": {"x": "0.7*u - 0.6*s", "s": "0.6*u + 0.7*s"}}
"""It turns, and shrinks by 0.922 at each step. No box is invariant."""


@pytest.fixture(autouse=True)
def _short_simulations(monkeypatch):
    """These loops settle long before the default number of steps."""
    monkeypatch.setattr("verifier.strategies.closed_loop.reachable_sets._SETTLING_STEPS", 40)


def outcome(folder, claim, plant, **keys):
    return backed(write(folder, IDENTITY, plant=plant, properties=[claim], **keys))


def assert_limit(folder, claim, plant, limit, **keys):
    """The claim holds with a certificate if LIMIT is just above this one, and is violated just below."""
    results = []
    for factor, verdict in ((1.02, "holds"), (0.98, "violated")):
        own = {key: str(value).replace("LIMIT", repr(limit * factor)) for key, value in claim.items()}
        results.append(outcome(folder, own, plant, **keys))
        assert results[-1].verdict == verdict, results[-1].reason
    return results


@pytest.mark.parametrize("plant", [HALVING, DECAYING], ids=["next", "rates"])
@pytest.mark.parametrize(
    ("claim", "limit"),
    [
        ({"after": 3, "steps": 5, "always": "x <= LIMIT"}, 1 / 8),
        ({"after": 6, "invariant": "abs(x) <= LIMIT"}, 1 / 64),
        ({"from": "x >= 0.5", "steps": 5, "always": "abs(delta(u)) <= LIMIT"}, 1 / 2),
        ({"after": 3, "invariant": "abs(delta(x)) <= LIMIT"}, 1 / 8),
        ({"invariant": "abs(x) <= 0.5 and abs(delta(x)) <= LIMIT"}, 1 / 4),
    ],
)
def test_a_halving_loop(tmp_path, plant, claim, limit):
    assert_limit(tmp_path, claim, plant, limit)


@pytest.mark.parametrize(("hold", "limit"), [(False, 0.2), (True, 0.1)])
@pytest.mark.parametrize("aim", [{"always": "x <= LIMIT", "steps": 8}, {"invariant": "x <= LIMIT"}])
def test_a_held_disturbance_keeps_its_value(tmp_path, hold, limit, aim):
    _, broken = assert_limit(tmp_path, {"from": "x == 0", "hold": hold, **aim}, SHAKEN, limit)
    assert (len({step.values.get("w") for step in broken.trajectory.steps[:-1]}) == 1) == hold


@pytest.mark.parametrize("plant", [HALVING, DECAYING], ids=["next", "rates"])
@pytest.mark.parametrize(("delay", "steps"), [({"x": 2}, 4), ({"u": 2}, 4), ({"x": 1, "u": 1}, 6)])
def test_a_delay_makes_the_loop_overshoot(tmp_path, plant, delay, steps):
    """Four steps of `next` are unrolled, and more go to reachable sets."""
    path = [1.0] * 3
    for _ in range(steps):
        path.append(path[-1] - path[-3] / 2)
    claim = {"from": "x >= 0.5", "steps": steps, "always": "x >= -LIMIT"}
    _, broken = assert_limit(tmp_path, claim, plant | {"delay": delay}, -min(path))
    assert all(step.state.keys() == {"x"} for step in broken.trajectory.steps)


def test_a_turning_loop_settles_and_stays(tmp_path):
    turned = [complex(0.7, 0.6) ** k for k in range(20, 200)]
    limit = 0.5 * max(abs(z.real) + abs(z.imag) for z in turned)
    claim = {"from": "abs(x) <= 0.5 and abs(s) <= 0.5", "after": 20, "invariant": "abs(x) <= LIMIT"}
    assert_limit(tmp_path, claim, TURNING, limit)


def test_induction_over_two_steps(tmp_path):
    """The limit is met exactly, which no reachable set can show."""
    plant = {"states": {"s": [-1, 1]}, "next": {"x": "s", "s": "u"}}
    claim = {"from": "abs(x) <= 0.5 and abs(s) <= 0.5", "invariant": "abs(x) <= 0.5"}
    result = outcome(tmp_path, claim, plant, arithmetic="real")
    assert (result.verdict, result.plan.induction_steps) == ("holds", 2)


def test_a_filter_steps_beside_a_plant_with_rates(tmp_path):
    """The sum s takes in x = exp(-t) at t = 0, 1, 2 and so on."""
    plant = {"states": {"s": [-9, 9]}, "period": 1, "rates": {"x": "-x"}, "next": {"s": "s + u"}}
    claim = {"from": "x >= 0.5 and s == 0", "steps": 20, "always": "s <= LIMIT"}
    assert_limit(tmp_path, claim, plant, 1 / (1 - math.exp(-1)))


def test_an_observed_input_must_keep_to_its_range(tmp_path):
    plant = {"states": {"s": [-9, 9]}, "observe": {"x": "sin(s)"}, "next": {"s": "s + 0.125"}}
    claim = {"from": "s == 0", "steps": 9, "always": "u >= -1"}
    assert outcome(tmp_path, claim, plant).verdict == "holds"
    path = outcome(tmp_path, claim, plant, inputs={"x": [-1, 0.5]}).trajectory
    assert (len(path.steps) - 1, path.ending, path.outside) == (5, "leaves_domain", ("x",))


def test_an_unknown_says_what_is_proved(tmp_path):
    """Within four steps, a quarter of the starts take the root's argument below zero."""
    plant = {"states": {"s": [-9, 9]}, "period": 1, "rates": {"x": -0.0625, "s": "sqrt(x)"}}
    claim = {"from": "0.125 <= x <= 0.625 and s == 0", "steps": 4, "always": "s <= 8"}
    result = decided(tmp_path, IDENTITY, claim, plant=plant)
    assert result.verdict == "unknown"
    assert 0.7 < result.proved_share <= 0.75
    assert "even from the single start" in result.reason
    assert "nothing goes wrong up to step 0" in result.reason


@pytest.mark.parametrize(("limit", "verdict"), [(1.5, "holds"), (1.2, "violated")])
def test_only_free_values_that_meet_the_assumptions_are_observed(tmp_path, limit, verdict):
    """The state s takes the sum from at most 1 to at most 1.25."""
    plant = {"states": {"a": [0, 1], "b": [0, 1], "s": [0, 1]}, "observe": {"x": "a + b + s"}}
    keys = {"inputs": {"x": [-1, limit]}, "assume": "a + b <= 1"}
    claim = {"from": "s == 0", "steps": 3, "always": "u >= -1"}
    result = outcome(tmp_path, claim, plant | {"next": {"s": 0.25}}, **keys)
    assert result.verdict == verdict


def test_a_limit_that_is_broken_only_between_two_samples(tmp_path):
    """x = 2t(1 - t) is 0 at both samples, and 0.5 halfway."""
    plant = {"states": {"t": [0, 2]}, "period": 1, "rates": {"x": "2 - 4*t", "t": 1}}
    claim = {"from": "x == 0 and t == 0", "steps": 1, "always": "x <= LIMIT"}
    _, broken = assert_limit(tmp_path, claim, plant, 0.5)
    last = broken.trajectory.steps[-1]
    assert broken.trajectory.between_samples
    assert 0.49 < last.state["x"] == pytest.approx(2 * last.time * (1 - last.time), abs=1e-3)


def test_the_search_ends_at_an_unstable_equilibrium(tmp_path):
    """Each float leaves 1/3 behind. But the bound on rounding would let the policy stay there."""
    plant = {"next": {"x": "max(-1, min(1, 2*u - 1/3))"}}
    claim = {"from": "0.25 <= x <= 0.5", "within": 1000, "reach": "abs(x) >= 0.9"}
    result = decided(tmp_path, IDENTITY, claim, plant=plant)
    assert (result.verdict, result.cut_short_by) == ("unknown", None)
    assert "x = 0.333333" in result.reason
    assert "unstable equilibrium" in result.reason
    assert 0.999 < result.proved_share < 1

"""Repairs by training, judged in onnxruntime."""

from collections import Counter

import numpy as np
import onnx
import pytest

from tests.repairing.policies import POINTS, A, B, attempt, claims, repaired, run, write
from verifier.repairing.training.population import WorstPoints


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr("verifier.repairing.training.trainer._STEPS", (120, 120))


def trained(path, **options):
    result, before, after = repaired(path, **options)
    assert (result.trained, result.guards) == (True, ())
    return result, before[:, 0], after[:, 0]


def change(path, step):
    return (run(path, POINTS + np.float32(step)) - run(path))[:, 0]


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Elu"])
def test_a_slope_is_mended_in_the_users_own_graph(tmp_path, activation):
    path = write(tmp_path, claims("-0.1 <= slope(u, a) <= 0.1"), [2, 6, 1], activation)
    result, before, after = trained(path)
    inside = np.abs(A) < 0.98
    assert np.abs(change(tmp_path / "policy.onnx", [0.01, 0])).max() > 0.002
    assert np.abs(change(result.saved_to, [0.01, 0])[inside]).max() <= 0.00101
    assert (after - before).std() < before.std()  # A constant policy would not do.
    assert onnx.load(result.saved_to).graph.node == onnx.load(tmp_path / "policy.onnx").graph.node


def test_sensor_error_is_mended_with_nearly_the_least_change(tmp_path):
    """The gain on a must fall from 1 to 0.5, which changes a + b/4 by a/2."""
    path = write(tmp_path, [{"perturb": {"a": [-0.1, 0.1]}, "then": "abs(delta(u)) <= 0.05"}])
    _, _, after = trained(path)
    assert after == pytest.approx(A / 2 + B / 4, abs=0.05)


def test_a_choice_is_mended_for_a_failed_sensor(tmp_path):
    """It takes action 1 where a + b > 0. No mask can tell when a has really passed 0.5."""
    prop = {"fault": {"a": [-1, 1]}, "when": "a + b >= 1.5", "then": "u == 1"}
    path = write(tmp_path, [prop], [([[0, 0], [1, 1]], [0, 0])], final="ArgMax")
    result, before, after = repaired(path)
    assert after[B >= 0.5].all()
    assert np.mean(after != before) < 0.2
    assert result.check


@pytest.mark.parametrize(
    "prop",
    [
        {"invariant": "abs(a) <= 0.5"},
        {"from": "abs(a) <= 0.5", "steps": 3, "always": "abs(a) <= 0.5"},
        {"from": "0.3 <= a <= 0.5", "within": 3, "reach": "a <= 0.25"},
        {"at_rest": "abs(a) <= 0.3"},
    ],
    ids=["invariant", "always", "reach", "at_rest"],
)
def test_an_unstable_loop_is_made_stable(tmp_path, prop):
    plant = {"next": {"a": "0.5*a + 0.45*u + 0.05*b"}}
    result, _, _ = trained(write(tmp_path, [prop], plant=plant))
    a = np.full(len(B), 0.5)
    for _ in range(30 if "at_rest" in prop else 3):
        a = 0.5 * a + 0.45 * run(result.saved_to, np.float32(np.c_[a, B]))[:, 0] + 0.05 * B
    assert a.max() <= (0.25 if "reach" in prop else 0.301 if "at_rest" in prop else 0.5)


SETTLES = {"name": "settles", "hold": True, "after": 20, "invariant": "abs(delta(a)) <= 0.01"}


def last_change(path, rate):
    """Of `a`, at step 20 of runs in onnxruntime."""
    a = A
    for _ in range(20):
        a, before = a + rate * (run(path, np.float32(np.c_[a, B]))[:, 0].clip(-1, 1) - a), a
    return np.abs(a - before).max()


def lagging(folder, properties, gain):
    """A loop in which `a` goes half way to u, which is b/4 less the gain times `a`."""
    keys = {"outputs": {"u": {"clip": [-1, 1]}}, "plant": {"next": {"a": "a + 0.5*(u - a)"}}}
    return write(folder, properties, [([[-gain, 0.25]], [0])], **keys)


@pytest.fixture
def without_runs(monkeypatch):
    monkeypatch.delattr("verifier.repairing.training.objectives.rollout_query")


@pytest.mark.usefixtures("without_runs")
def test_an_oscillating_loop_is_trained_by_its_slopes(tmp_path):
    """The changes shrink by (gain - 1) / 2 at each step, so a gain of about 2.5 would do."""
    result, before, after = trained(lagging(tmp_path, [SETTLES], gain=4))
    assert last_change(result.saved_to, 0.5) <= 0.01 < last_change(tmp_path / "policy.onnx", 0.5)
    assert after.std() > 0.45 * before.std()


@pytest.mark.usefixtures("without_runs")
def test_a_loop_that_contracts_costs_no_training(tmp_path):
    trained(lagging(tmp_path, [SETTLES, *claims("slope(u, b) <= 0.1")], gain=1))


@pytest.mark.usefixtures("without_runs")
def test_slopes_get_limits_once_training_breaks_a_contraction(tmp_path, monkeypatch):
    """The two limits need a gain above 4.5, and the loop is stable up to 3."""
    limits = []
    monkeypatch.setattr("verifier.repairing.training.loop._MOST_ROUNDS", 1)
    monkeypatch.setattr(
        "verifier.repairing.training.trainer.Trainer.limit_slopes",
        lambda *found: limits.append(found[2]) or True,
    )
    monkeypatch.setattr("verifier.repairing.search.RepairSearch._guard", lambda *_: False)
    assert not attempt(
        lagging(tmp_path, [SETTLES, *claims(("a >= 0.2", "u <= -0.9"), ("a <= -0.2", "u >= 0.9"))], gain=2.2)
    )
    [[(steepest, _)]] = (ranges.values() for ranges in limits)
    assert -3 < steepest < -2


@pytest.mark.usefixtures("without_training")
def test_a_ramp_gets_as_wide_as_a_contraction_needs(tmp_path):
    result, _, _ = repaired(lagging(tmp_path, [SETTLES, *claims(("a >= 0.9", "u <= -0.5"))], gain=0))
    assert result.check["settles"].plan.argument == "contraction"
    assert last_change(result.saved_to, 0.5) <= 0.01


def test_a_costly_objective_with_room_to_spare_is_seldom_searched(tmp_path, monkeypatch):
    searches, search = Counter(), WorstPoints.search
    monkeypatch.setattr(
        WorstPoints, "search", lambda self, weights: (searches.update([self]), search(self, weights))
    )
    monkeypatch.setattr("verifier.repairing.training.adversary._ENTRIES_PER_SKIP", 0.1)
    trained(write(tmp_path, claims("slope(u, a) <= 0.5", "u <= 9")))
    assert 4 * min(searches.values()) < max(searches.values())


def test_a_new_network_imitates_the_policy_behind_its_own_tanh(tmp_path):
    path = write(tmp_path, claims("slope(u, b) <= 9"), [2, 40, 40, 1], "Elu", final="Tanh")
    result, before, after = trained(path, hidden=[8])
    graph = onnx.load(result.saved_to).graph
    assert [list(each.dims) for each in graph.initializer if len(each.dims) == 2] == [[8, 2], [1, 8]]
    assert "Tanh" in {each.op_type for each in graph.node}
    assert (after - before).std() < 0.15 * before.std()


def test_a_new_network_imitates_a_choice_behind_a_softmax(tmp_path):
    outputs = {"u": {"argmax": [0, 1, 2]}}
    path = write(tmp_path, claims("u <= 2"), [2, 20, 3], "Tanh", final="Softmax", outputs=outputs)
    _, before, after = repaired(path, hidden=[8])
    assert len(set(before.argmax(axis=1))) > 1
    assert np.mean(before.argmax(axis=1) == after.argmax(axis=1)) > 0.95


def test_the_seed_alone_decides_the_file(tmp_path):
    path = write(tmp_path, claims("slope(u, a) <= 0.5"))
    one, two, other = (attempt(path, **keys).content for keys in ({}, {"jobs": 2}, {"seed": 1}))
    assert one == two != other


def test_a_time_out_ends_a_round(tmp_path, monkeypatch):
    monkeypatch.setattr("verifier.repairing.training.trainer._STEPS", (10**9, 10**9))
    result = attempt(write(tmp_path, claims("slope(u, a) <= 0")), timeout=0.5)
    assert (result.repaired, result.stopped_by) == (False, "time ran out")


def test_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr("verifier.repairing.training.loop.find_spec", lambda name: None)
    result = attempt(write(tmp_path, claims("slope(u, a) <= 0")))
    assert not result.repaired
    assert "pip install autograd" in result.notes[-1]


def test_it_declines_a_property_that_no_weight_affects(tmp_path):
    result = attempt(write(tmp_path, [{"name": "drifts", "invariant": "a <= 0"}], plant={"next": {"a": "b"}}))
    assert "'drifts' gives no loss" in result.notes[-1]

"""Repairs by training, judged in onnxruntime."""

import numpy as np
import onnx
import pytest

from tests.repairing.policies import POINTS, A, B, attempt, claims, repaired, run, write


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

"""Loops whose statement as programs could lose something: each would hold if it did."""

import numpy as np
import pytest

import verifier
from tests.dynamics import IDENTITY, write
from tests.onnx_models import node, save_dense, save_graph
from verifier import Verdict

ZERO = [([[0]], [0])]


def checked(folder, layers, claim, **keys):
    path = write(folder, layers, properties=[{"name": "it", **claim}], **keys)
    return verifier.check(path, timeout=60, jobs=1).properties[0]


@pytest.mark.parametrize(("limit", "verdict"), [(0.17, Verdict.VIOLATED), (0.18, Verdict.HOLDS)])
def test_a_free_input_that_is_tied_to_a_state_is_held_between_samples(tmp_path, limit, verdict):
    """With w held at x(0) - 0.1, x grows by 0.1 (e - 1) = 0.1718. If w moved with x, it would grow by 0.1."""
    result = checked(
        tmp_path,
        [([[0, 0]], [0])],
        {"from": "0 <= x <= 0.001", "steps": 1, "always": f"x <= {limit}"},
        inputs={"x": [-1, 1], "w": [-2, 2]},
        assume="x - 0.1 <= w <= x + 0.1",
        plant={"period": 1, "rates": {"x": "x - w"}},
    )
    assert result.verdict is verdict


def test_a_limit_that_the_policy_keeps_at_each_sample_is_broken_between_them(tmp_path):
    save_graph(tmp_path / "policy.onnx", [node("Tanh", "x", "t"), node("Min", "x t")], {"x": [1, 1]})
    claim = {"from": "0.4 <= x <= 0.5", "steps": 3, "always": "u <= x"}
    result = checked(tmp_path, None, claim, plant={"period": 1, "rates": {"x": -0.2}}, arithmetic="real")
    assert result.verdict is Verdict.VIOLATED


def test_a_zero_weight_does_not_hide_a_nan_in_the_policy(tmp_path):
    nodes = [node("Sqrt", "x", "root"), node("Concat", "x root", "both", axis=1), node("MatMul", "both w")]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 1]}, {"w": [[-0.5], [0.0]]})
    claim = {"from": "0.4 <= x <= 0.5", "steps": 3, "always": "x <= 0.9"}
    result = checked(tmp_path, None, claim, plant={"period": 1, "rates": {"x": "u - 0.3"}})
    assert result.verdict is Verdict.UNKNOWN
    assert "undefined" in result.reason


@pytest.mark.parametrize(("in_rate", "in_condition"), [("sqrt(x) - sqrt(x)", "0"), ("0", "0*log(x)")])
@pytest.mark.parametrize(("steps", "verdict"), [(1, Verdict.HOLDS), (2, Verdict.UNKNOWN)])
def test_a_term_that_cancels_must_still_be_defined(tmp_path, in_rate, in_condition, steps, verdict):
    claim = {"from": "0.4 <= x <= 0.5", "steps": steps, "always": f"{in_condition} + x <= 0.9"}
    result = checked(tmp_path, ZERO, claim, plant={"period": 1, "rates": {"x": f"{in_rate} - 0.3"}})
    assert result.verdict is verdict


def test_an_argmax_in_the_condition_takes_each_of_its_values(tmp_path):
    claim = {"from": "0.4 <= x <= 0.5", "steps": 3, "always": "abs(u) <= 1"}
    keys = {"outputs": {"u": {"argmax": [-1, 0, 1]}}, "plant": {"period": 0.1, "rates": {"x": "u"}}}
    assert checked(tmp_path, [([[1], [0], [-1]], [0, 0.1, 0])], claim, **keys).verdict is Verdict.HOLDS


@pytest.mark.parametrize("plant", [{"next": {"x": "x + 0.1"}}, {"period": 1, "rates": {"x": 0.1}}])
@pytest.mark.parametrize(("limit", "holds"), [(0.7001, False), (0.71, True)])
def test_an_assumption_about_an_output_sees_the_rounding(tmp_path, plant, limit, holds):
    """At the last step x is 0.70005, which float16 rounds up to 0.70019."""
    save_dense(tmp_path / "policy.onnx", IDENTITY, "Relu", np.float16)
    claim = {"from": "x == 0.00005", "steps": 7, "always": "x <= 0.9"}
    result = checked(tmp_path, None, claim, plant=plant, assume=f"u <= {limit}")
    assert (result.verdict is Verdict.HOLDS) == holds


@pytest.mark.parametrize("moves", [{"next": {"x": "x - 0.3"}}, {"period": 1, "rates": {"x": -0.3}}])
def test_a_state_that_never_changes_must_still_be_defined(tmp_path, moves):
    plant = moves | {"states": {"s": [-1, 1]}, "next": moves.get("next", {}) | {"s": "s + 0*sqrt(x)"}}
    claim = {"from": "0.4 <= x <= 0.5 and s == 0", "steps": 3, "always": "x <= 0.9"}
    result = checked(tmp_path, ZERO, claim, plant=plant)
    assert result.verdict is Verdict.UNKNOWN
    assert "root" in result.reason

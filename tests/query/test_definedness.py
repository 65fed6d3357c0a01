"""A property does not hold unless each divisor, root and logarithm that it needs is defined."""

import json
import math

import pytest

import verifier
from tests.dynamics import IDENTITY, write
from tests.onnx_models import node, save_graph


def checked(folder, prop, model=None, x=(-1, 1), **keys):
    if model:
        save_graph(folder / "policy.onnx", [node(model, "x")], {"x": [1, 1]})
    path = write(folder, None if model else IDENTITY, inputs={"x": x}, properties=[prop], **keys)
    return verifier.check(path, timeout=60, jobs=1).properties[0]


@pytest.mark.parametrize("arithmetic", ["deployed", "real"])
@pytest.mark.parametrize(
    ("prop", "cause"),
    [
        ({"then": "sqrt(x) >= -1"}, "`sqrt(x)` may take the root of a negative number"),
        ({"then": "tanh(1/u) <= 2"}, "`1/u` may divide by zero"),
        ({"then": "tanh(1/(3*x - 1)) <= 2"}, "may divide by zero"),
        ({"then": "log(x*x) <= 1"}, "logarithm of zero or less"),
        ({"then": "tanh(tan(2*x)) <= 2"}, "`tan(2*x)` may divide by zero"),
        ({"then": "0*log(x) <= 1"}, "logarithm"),
        ({"then": "1/x - 1/x <= 1"}, "divide"),
        ({"then": "x < 2 or sqrt(x) > 0"}, "root"),
        ({"then": "max(sqrt(x), 0) >= 0"}, "root"),
        ({"then": "(sqrt(x) if x > -0.5 else 0) >= 0"}, "root"),
        ({"then": "(1 if sqrt(x) > 0 else 0) >= 0"}, "root"),
        ({"when": "sqrt(x) > 5", "then": "u <= 2"}, "root"),
        ({"when": "x >= -0.1", "then": "sqrt(x) >= -1"}, "root"),
    ],
)
def test_an_undefined_value_rules_out_a_proof(tmp_path, prop, cause, arithmetic):
    result = checked(tmp_path, prop, arithmetic=arithmetic)
    assert result.verdict == "unknown"
    assert cause in result.reason
    assert "near x = " in result.reason


@pytest.mark.parametrize("arithmetic", ["deployed", "real"])
@pytest.mark.parametrize(
    "prop",
    [
        {"then": "sqrt(x*x + u**2) <= 1.5"},
        {"then": "1/(x*x - x + 0.3) <= 21"},
        {"then": "(sqrt(x) if x > 0 else 0) <= 1.01"},
        {"then": "(0 if x < 0 else sqrt(x)) <= 1.01"},
        {"then": "(1/x if abs(x) > 0.1 else 0) <= 10.1"},
        {"when": "x >= 0.1", "then": "log(u) <= 0.01"},
        {"when": "x >= 0", "then": "sqrt(x) <= 1.01"},
        {"when": "x > 0.1 and 1/x > 2", "then": "u < 0.51"},
    ],
)
def test_a_value_is_needed_only_where_the_conditions_lead_to_it(tmp_path, prop, arithmetic):
    assert checked(tmp_path, prop, arithmetic=arithmetic).verdict == "holds"


def test_a_violation_counts_though_other_points_are_undefined(tmp_path):
    result = checked(tmp_path, {"then": "sqrt(x) <= 0.9"})
    assert result.verdict == "violated"
    assert result.counterexample.inputs["x"] > 0.81


def test_an_assumption_must_be_defined_too(tmp_path):
    assert checked(tmp_path, {"then": "u >= -0.1"}, assume=["sqrt(x) >= 0"]).verdict != "holds"
    assert checked(tmp_path, {"then": "u >= 0.2"}, assume=["x >= 0.1", "sqrt(x) >= 0.5"]).verdict == "holds"


@pytest.mark.parametrize("arithmetic", ["deployed", "real"])
@pytest.mark.parametrize(
    "prop",
    [
        {"then": "u <= 100"},
        {"then": "u - u <= 1"},
        {"then": "slope(u, x) <= 100"},
        {"perturb": {"x": 0.01}, "then": "delta(u) <= 100"},
        {"perturb": {"x": 0.01}, "then": "delta(x) + 0*delta(u) <= 1"},
        {"invariant": "u - u <= 1"},
        {"steps": 2, "always": "u <= 100"},
    ],
    ids=json.dumps,
)
def test_a_partial_model_in_each_kind_of_property(tmp_path, prop, arithmetic):
    keys = {"model": "Log", "arithmetic": arithmetic, "plant": {"next": {"x": "x"}}}
    assert checked(tmp_path, prop, x=(1, 2), **keys).verdict == "holds"
    assert checked(tmp_path, prop, x=(-2, -1), **keys).verdict != "holds"


def test_a_reading_with_its_error_must_be_defined(tmp_path):
    prop = {"perturb": {"x": 0.5}, "then": "delta(u) <= 100"}
    assert checked(tmp_path, prop, "Sqrt", x=(0.25, 1)).verdict != "holds"


def test_a_plant_must_be_defined(tmp_path):
    prop, plant = {"invariant": "x <= 1"}, {"next": {"x": "0.5*tanh(1/x)"}}
    assert checked(tmp_path, prop, plant=plant).verdict != "holds"
    plant = {"next": {"x": "0.5*tanh(1/(x + 2))"}}
    assert checked(tmp_path, prop, plant=plant).verdict == "holds"


def test_bounds_prove_nothing_about_an_undefined_output(tmp_path):
    save_graph(tmp_path / "policy.onnx", [node("Sqrt", "x")], {"x": [1, 1]})
    defined, partial = (
        verifier.bounds(write(tmp_path, None, inputs={"x": [low, 4]}), timeout=60, jobs=1).outputs["u"]
        for low in (0, -1)
    )
    assert 2 <= defined.max.proved < 2.03
    assert partial.max.proved == math.inf
    assert "root of a negative number" in partial.unproved_because

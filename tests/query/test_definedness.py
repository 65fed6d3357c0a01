"""A property does not hold unless each divisor, root and logarithm that it needs is defined."""

import json
import math

import numpy as np
import pytest
import z3

import verifier
from tests.dynamics import IDENTITY, backed, write
from tests.onnx_models import node, save_graph
from tests.surrogate.teachers import stump
from verifier.checking.vnnlib.version2 import verify
from verifier.core.network.tree import Port
from verifier.runtime.budget import Budget
from verifier.surrogate.export import save_tree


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


def random_unless_flagged(folder, prop, flag):
    """The spec of a policy whose action is x where its flag is set, and random elsewhere."""
    nodes = [node("RandomNormal", "", "noise", shape=[1, 1]), node("Where", "flag x noise")]
    save_graph(folder / "policy.onnx", nodes, {"x": [1, 1], "flag": np.zeros((1, 1), bool)})
    return write(folder, None, inputs={"x": [0, 1], "flag": flag}, properties=[prop])


@pytest.mark.parametrize("prop", [{"max_jump": {"u": 0.1}}, {"max_cosine_distance": 0.1}], ids=json.dumps)
def test_a_limit_on_borders_needs_the_outputs_defined(tmp_path, prop):
    def result(prop, flag):
        return verifier.check(random_unless_flagged(tmp_path, prop, flag), timeout=60, jobs=1).properties[0]

    assert "random" in result(prop, [0, 1]).reason
    assert result(prop, 1).verdict == "holds"
    assert result(prop | {"when": "flag == 1"}, [0, 1]).verdict == "holds"
    assert "logarithm" in result(prop | {"when": "log(x - 0.5) > -1"}, 1).reason


def test_a_continuous_output_is_certified_to_be_defined(tmp_path):
    prop = {"max_jump": {"u": 0.1}, "when": "flag == 1"}
    assert backed(random_unless_flagged(tmp_path, prop, [0, 1])).verdict == "holds"


@pytest.mark.parametrize(("flag", "answer"), [(1, z3.unsat), ([0, 1], z3.sat)])
def test_an_exported_script_has_the_undefined_points(tmp_path, flag, answer):
    solver, path = z3.Solver(), random_unless_flagged(tmp_path, {"then": "u <= 2"}, flag)
    solver.from_string(verifier.smtlib(path, real=True).text)
    assert solver.check() == answer


@pytest.mark.parametrize(
    "then",
    ["slope(u, x)*sqrt(x) >= -5", "0*log(-slope(u, x)) <= 1", "slope(u, x) >= 0 or log(-slope(u, x)) > 0"],
)
def test_a_limit_on_a_slope_must_be_defined(tmp_path, then):
    result = checked(tmp_path, {"then": then})
    assert result.verdict == "unknown"
    assert "may take the" in result.reason


def test_a_defined_function_of_a_slope_is_certified(tmp_path):
    path = write(tmp_path, IDENTITY, properties=[{"then": "sqrt(slope(u, x) + x*x) <= 1.5"}])
    assert backed(path).verdict == "holds"


def test_a_slope_needs_its_output_where_a_choice_does_not(tmp_path):
    prop = {"then": "slope(u, x) <= 100 and (u if x > 0 else 0) <= 5"}
    assert checked(tmp_path, prop, "Log", x=(-2, -1)).verdict == "unknown"


def test_an_assumption_on_a_clipped_output_must_be_defined(tmp_path):
    nodes = [node("Log", "x", "z"), node("Clip", "z low high")]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 1]}, {"low": -1.0, "high": 1.0})
    path = write(tmp_path, None, assume=["u <= 1"], properties=[{"then": "x <= 5"}])
    assert verifier.check(path, timeout=60, jobs=1).properties[0].verdict == "unknown"


def test_an_assumption_must_be_defined_at_later_steps(tmp_path):
    keys = {"plant": {"next": {"x": "x - 0.4"}}, "assume": ["max(log(x), 0) >= 0"]}
    assert checked(tmp_path, {"from": "x == 1", "steps": 2, "always": "x <= 1"}, **keys).verdict == "holds"
    assert checked(tmp_path, {"from": "x == 1", "steps": 3, "always": "x <= 1"}, **keys).verdict != "holds"


@pytest.mark.parametrize("number_type", ["float32", "real"])
@pytest.mark.parametrize(("least", "answer"), [(1, "unsat"), (-1, "unknown")])
def test_a_vnnlib_query_for_nan_is_unsat_only_if_there_is_none(tmp_path, number_type, least, answer):
    model = save_graph(tmp_path / "policy.onnx", [node("Log", "x")], {"x": [1]})
    (tmp_path / "nan.vnnlib").write_text(
        f"""(vnnlib-version <2.0>)
        (declare-network N (declare-input X {number_type} [1]) (declare-output Y {number_type} [1]))
        (assert (and (>= X[0] {least}) (<= X[0] 2) (!= Y[0] Y[0])))""",
        "utf-8",
    )
    assert verify(tmp_path / "nan.vnnlib", {"N": model}, Budget.start(60, 1)).answer == answer


@pytest.mark.parametrize(
    "prop",
    [
        {"then": "u < 2 or sqrt(u) > 0"},
        {"then": "u < 2", "when": "max(log(a), 0) >= 0"},
        {"then": "u < 2", "when": "min(log(a), 0) >= 1"},
    ],
    ids=json.dumps,
)
def test_a_constant_leaf_needs_its_conditions_defined(tmp_path, prop):
    save_tree(stump(0.5, -1, 1, output=Port("u")), tmp_path / "policy.json")
    path = write(tmp_path, None, model="policy.json", inputs={"a": [-1, 1], "b": [0, 1]}, properties=[prop])
    assert verifier.check(path, timeout=60, jobs=1).properties[0].verdict == "unknown"

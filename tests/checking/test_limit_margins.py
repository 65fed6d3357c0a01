"""Which limit a result names. The policy is u = x and w = 10*x on [-1, 1], so each figure is known."""

from dataclasses import replace
from random import Random
from xml.etree import ElementTree

import pytest

import verifier
from tests.dynamics import write
from verifier.audit.certifying import make_evidence
from verifier.core.query.formula import conjuncts
from verifier.report.details import details, margin_text
from verifier.report.junit import to_junit
from verifier.report.value_rows import counterexample_rows
from verifier.runtime.budget import Budget

KEYS = {
    "inputs": {"x": {"range": [-1, 1], "unit": "pu"}},
    "outputs": {"u": {"unit": "MW", "clip": 2}, "w": {"unit": "Mvar"}},
    "arithmetic": "real",
}
LOOP = {"next": {"x": "0.5*x + 0.25"}, "period": 15, "time_unit": "min"}


def checked(folder, *claims, **keys):
    return verifier.check(write(folder, [([[1], [10]], [0, 0])], properties=claims, **KEYS | keys), jobs=1)


def figures(limits):
    return [
        (
            each.text,
            each.unit,
            *(x and pytest.approx(x, rel=1e-4) for x in (each.value, each.margin, each.share)),
            each.share_of,
        )
        for each in limits
    ]


AT_ONE = {"when": "x == 1"}


@pytest.mark.parametrize(
    ("claim", "missed"),
    [
        (
            AT_ONE | {"then": "w <= 8 and 0 <= u <= 0.5 and u >= -5"},
            [
                ("u <= 0.5", "MW", 1, -0.5, 1, "the allowed span"),
                ("w <= 8", "Mvar", 10, -2, 0.25, "the limit"),
            ],
        ),
        (AT_ONE | {"then": "u <= 0 or w <= 9"}, [("w <= 9", "Mvar", 10, -1, 1 / 9, "the limit")]),
        (AT_ONE | {"then": "0.5*x >= u"}, [("u <= 0.5*x", "MW", 1, -0.5, 0.125, "its range")]),
        (AT_ONE | {"then": "u < 1"}, [("u < 1", "MW", 1, 0, 0, "its range")]),
        (AT_ONE | {"then": "2*w <= 0"}, [("2*w <= 0", "", 20, -20, None, "")]),
        (
            AT_ONE | {"then": "-1 <= min(u, x*u) and max(u, x*u) <= 0"},
            [("max(u, x*u) <= 0", "", 1, -1, 1, "the allowed span")],
        ),
        ({"then": "slope(u, x) <= 0"}, [("slope(u, x) <= 0", "MW/pu", 1, -1, 0.5, "its range")]),
        (
            {"perturb": {"x": [0.1, 0.1]}, "then": "abs(delta(w)) <= 0.25"},
            [("abs(delta(w)) <= 0.25", "Mvar", 1, -0.75, 1.5, "the allowed span")],
        ),
        ({"fault": {"x": 1}, "when": "x == 0", "then": "u <= x"}, [("u <= x", "", 1, -1, 0.25, "its range")]),
        (
            {"from": "x == 0", "always": "x <= 0.4", "steps": 5},
            [("x <= 0.4", "pu", 0.4375, -0.0375, 0.01875, "its range")],
        ),
        (
            {"from": "x == 0", "always": "delta(u) <= 0.2", "steps": 5},
            [("delta(u) <= 0.2", "MW", 0.25, -0.05, 0.0125, "its range")],
        ),
        ({"from": "x == 1", "reach": "x >= 2", "within": 3}, [("x >= 2", "pu", 1, -1, 0.5, "its range")]),
        ({"at_rest": "w <= 4"}, [("w <= 4", "Mvar", 5, -1, 0.25, "the limit")]),
    ],
)
def test_a_violation_names_the_missed_limits(tmp_path, claim, missed):
    [result] = checked(tmp_path, claim, plant=LOOP).properties
    assert figures(result.limits) == missed


def random_condition(random, depth=2):
    if depth and random.random() < 0.7:
        first, second = (random_condition(random, depth - 1) for _ in range(2))
        return random.choice(["({}) and ({})", "({}) or ({})", "not (({}) and ({}))"]).format(first, second)
    terms = ["u", "w", "x", "abs(u - x*x)", "max(w, 1)", "(u if x > 0 else 2)", "u*w", "0.3", "-0.6", "2"]
    left, middle, right = random.sample(terms, 3)
    sign = random.choice(["<", "<=", ">", ">="])
    return f"{left} {sign} {middle}" + f" {sign} {right}" * (random.random() < 0.3)


def test_the_limits_agree_with_pythons_own_reading_of_random_conditions(tmp_path):
    random = Random(0)
    claims = [{"name": str(k), "when": "x == 0.5", "then": random_condition(random)} for k in range(40)]
    values = {"x": 0.5, "u": 0.5, "w": 5}
    results = checked(tmp_path, *claims).properties
    for claim, result in zip(claims, results, strict=True):
        assert bool(result) == eval(claim["then"], values)
        assert result or result.limits
        for limit in result.limits:
            assert eval(limit.text, values) == bool(result)
            assert limit.value is None or limit.value == pytest.approx(eval(limit.quantity, values))
    assert 10 < sum(map(bool, results)) < 30


def test_between_samples_a_delta_keeps_the_value_that_it_had_at_the_last_one(tmp_path):
    rates = {"states": {"t": [0, 9]}, "rates": {"t": "1", "x": "0.25*t"}, "period": 1, "time_unit": "s"}
    claim = {"from": "x == 0 and t == 0", "always": "abs(t - 1.5) >= 0.25 or delta(t) >= 1.001", "steps": 2}
    found = checked(tmp_path, claim, plant=rates)
    [result] = found.properties
    assert result.trajectory.between_samples
    assert " s, between steps 1 and 2" in dict(details(found.spec, result))["trajectory"]
    assert [(each.text, each.value, each.step) for each in result.limits] == [
        ("delta(t) >= 1.001", pytest.approx(1), None)
    ]


def test_a_range_that_is_left_is_the_missed_limit(tmp_path):
    claim = {"from": "x == 0.75", "always": "u <= 5", "steps": 2}
    [result] = checked(tmp_path, claim, plant={"next": {"x": "2*x"}}).properties
    assert figures(result.limits) == [("x <= 1", "pu", 1.5, -0.5, 0.25, "the allowed span")]


@pytest.mark.parametrize(
    ("claim", "text", "margin"),
    [
        ({"then": "w <= 13 and u <= 1.5"}, "u <= 1.5", "<= 0.5 MW"),
        ({"then": "u <= 3 and 0 < 1 + 1"}, None, "<= 2"),
        ({"then": "u <= 5 and (w <= 11 or w >= 50)"}, "w <= 11", "<= 1 Mvar"),
        ({"then": "0 <= slope(w, x) <= 10"}, "slope(w, x) <= 10", "0 Mvar/pu"),
        ({"at_rest": "u <= 2 and w <= 5.25"}, "w <= 5.25", "<= 0.25 Mvar"),
        ({"invariant": "-1 <= x <= 0.75"}, "x <= 0.75", "<= 0.125 pu"),
    ],
)
def test_a_holds_names_the_nearest_limit(tmp_path, claim, text, margin):
    [result] = checked(tmp_path, claim, plant=LOOP).properties
    assert [each.text for each in result.limits] == [text] * bool(text)
    assert margin_text(result) == margin


def test_the_margin_of_an_observed_range_is_not_given_to_a_limit(tmp_path):
    plant = {"states": {"y": [-0.875, 0.875]}, "observe": {"x": "y + 0.25*y*y - 0.125"}}
    [result] = checked(tmp_path, "u <= 2", plant=plant).properties
    assert result
    assert result.margin < 0.2
    assert (result.limits, result.margin_unit) == ((), "")


def test_many_properties_that_are_proved_together_name_their_limits(tmp_path):
    results = checked(tmp_path, *(f"w <= {20 + k} and u <= 1.5" for k in range(100))).properties
    assert {(each.limits[0].text, each.margin_unit) for each in results} == {("u <= 1.5", "MW")}


def test_an_audit_finds_the_margin_of_each_limit(tmp_path):
    found = checked(tmp_path, "w >= -13 and u <= 1.5")
    bundle = make_evidence(
        found.spec, found.spec.properties[0], found.properties[0], "p", Budget.start(60, 1)
    )
    assert figures(bundle.limits) == [
        ("u <= 1.5", "MW", 1, 0.5, 0.125, "its range"),
        ("w >= -13", "Mvar", -10, 3, 3 / 13, "the limit"),
    ]


def test_an_audit_tells_a_limit_that_is_reached_from_those_with_room(tmp_path):
    found = checked(tmp_path, "4 <= slope(w, x) <= 10", {"at_rest": "u <= 2 and w <= 5.25"}, plant=LOOP)
    margins = [
        {each.text: each.margin for each in make_evidence(found.spec, *pair, "p", Budget.start(60, 1)).limits}
        for pair in zip(found.spec.properties, found.properties, strict=True)
    ]
    assert margins == [
        {"slope(w, x) <= 10": 0, "slope(w, x) >= 4": 6},
        pytest.approx({"w <= 5.25": 0.25, "u <= 2": 1.5}),
    ]


def test_a_diff_names_the_limits_too(tmp_path):
    path = checked(tmp_path, "w <= 8").spec.path
    [change] = verifier.diff(path, path.parent / "policy.onnx", jobs=1).properties
    assert (margin_text(change.old), change.new.limits[0].value) == ("<= -2 Mvar", 10)


def test_rows_have_just_the_digits_that_show_the_fault(tmp_path):
    found = checked(
        tmp_path, {"when": "x == 0.123456789", "then": "w <= 1.2345"}, {"when": "x == 1/3", "then": "u <= 0"}
    )
    close, far = (dict(details(found.spec, each)) for each in found.properties)
    assert close["missed"].startswith("w <= 1.2345 is missed by 6.79e-5 Mvar: w = 1.234568 Mvar")
    assert close["at"] == "x = 0.123456789 pu"
    assert far["onnxruntime"] == "u = 0.3333 MW\nw = 3.333 Mvar"


def test_rounding_never_turns_a_comparison_of_inputs(tmp_path):
    claim = {"when": "x == 0.99999987654 and y == 1 and abs(x - y) > 0", "then": "u <= 0"}
    path = write(tmp_path, [([[1, 0]], [0])], inputs={"x, y": [-1, 1]}, properties=[claim])
    spec = verifier.load_spec(path)
    [result] = verifier.check(spec, jobs=1).properties
    loose = replace(spec.properties[0], when=conjuncts(spec.properties[0].when)[-1])
    rows = dict(counterexample_rows(spec, loose, result.counterexample.to_json(), result.limits))
    assert rows["at"] == "x = 0.9999999\ny = 1\n(rounded; the JSON has every digit)"


def test_steps_are_given_in_time_and_reports_carry_the_requirement(tmp_path):
    claim = {
        "from": "x == 0",
        "always": "x <= 0.4",
        "steps": 8,
        "requirement": "4.10",
        "description": "a < b",
    }
    found = checked(tmp_path, claim, plant=LOOP)
    rows = dict(details(found.spec, found.properties[0]))
    assert rows["time"] == "8 steps are 120 min"
    assert rows["trajectory"] == "breaks the condition at step 3 (45 min)"
    assert rows[""].splitlines()[1].split() == ["time,", "min", "0", "15", "30", "45"]
    [entry] = found.to_json()["properties"]
    assert (entry["requirement"], entry["description"], entry["limits"][0]["step"]) == ("4.10", "a < b", 3)
    failure = ElementTree.fromstring(to_junit(found)).find("*/*/failure")
    assert failure.get("message") == "violated: x <= 0.4 is missed by 0.0375 pu: x = 0.4375 pu at step 3"
    assert "requirement  4.10\n  description  a < b\n" in failure.text

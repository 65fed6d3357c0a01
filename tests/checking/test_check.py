"""`check` and `bounds` on a model whose answers can be worked out by hand."""

import json
import signal
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.onnx_models import node, save_graph
from tests.spec_files import HEAD
from verifier import BadInputError, Verdict
from verifier.prover.decide import Decider

REAL = HEAD + "arithmetic: real\n"


@pytest.mark.parametrize("method", ["auto", "branch", "regions"])
@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("p <= 1", "holds"),
        ("p < 1", "violated"),
        ("p == abs(a)", "holds"),
        ("q <= p", "holds"),
        ("{when: b <= 1, then: q >= 0}", "holds"),
        ("{when: b <= 1.000001, then: q >= 0}", "violated"),
        ("{when: p > 1, then: q >= 9}", "vacuous"),
        ("{when: a > b + 1, then: q >= 9}", "vacuous"),
        ("q >= interp(b, [1, 2], [0, -2])", "holds"),
        ("q > interp(b, [1, 2], [0, -2])", "violated"),
        ("p <= 0.5 or not -0.5 <= a <= 0.5", "holds"),
    ],
)
def test_verdicts_over_the_reals(write_spec, claim, verdict, method):
    result = verifier.check(write_spec(f"properties:\n- {claim}", head=REAL), method=method)
    assert (result.verdict, bool(result)) == (verdict, verdict == "holds")


@pytest.mark.parametrize(("limit", "verdict"), [("5.01", "holds"), ("4.99", "violated")])
def test_a_circle(write_spec, limit, verdict):
    assert verifier.check(write_spec(f"properties: [p**2 + q**2 <= {limit}]")).verdict == verdict


def test_assumptions_and_discrete_inputs_count(write_spec):
    head = HEAD.replace("[0, 2]", "{values: [0, 1.25, 2]}")
    text = "assume: b < 2 or a >= 0.5\nproperties: [q >= -1.51, q >= -1.49]"
    holding, failing = verifier.check(write_spec(text, head=head)).properties
    assert (holding.verdict, failing.verdict) == ("holds", "violated")
    assert failing.counterexample.inputs["b"] == 2
    assert 0.5 <= failing.counterexample.inputs["a"] < 0.51


def test_the_printed_counterexample_reproduces(write_spec):
    path = write_spec("properties:\n- {name: low, when: a + b <= 1.7 and a >= 1/7, then: q >= -0.9}")
    report = json.loads(json.dumps(verifier.check(path).to_json(), allow_nan=False), parse_float=Fraction)
    assert (report["verdict"], report["properties"][0]["name"]) == ("violated", "low")
    found = report["properties"][0]["counterexample"]
    a, b = (Fraction(found["exact_inputs"][name]) for name in "ab")
    assert (a + b <= Fraction("1.7"), a >= Fraction(1, 7), found["replays"]) == (True, True, True)
    assert [float(found["inputs"][name]) for name in "ab"] == [float(a), float(b)]
    assert float(found["outputs"]["q"]) == np.float32(a) - 2 * (np.float32(b) - 1) < -0.9


def test_a_counterexample_that_no_decimal_names_keeps_its_fraction(write_spec):
    [result] = verifier.check(write_spec("properties: [3*p != 1]", head=REAL)).properties
    assert abs(result.counterexample.exact_inputs["a"]) == Fraction(1, 3)
    assert not result.counterexample.replays


def test_the_region_method_lists_the_violating_regions(write_spec):
    """Of the four regions, q is below -0.5 only in the two with b > 1."""
    [result] = verifier.check(write_spec("properties: [q >= -0.5]"), method="regions").properties
    regions = result.violating_regions
    assert (len(regions.numbers), regions.of, regions.complete) == (2, 4, True)
    assert regions.share == pytest.approx(0.5, abs=0.02)
    assert result.counterexample.region in regions.numbers
    assert (result.margin, result.margin_is_least) == (pytest.approx(-1.5), True)


@pytest.mark.parametrize(("claim", "count"), [("p <= 0.1", 8), ("b <= 1.5", 4), ("p <= 0.1 or a <= 0", 4)])
def test_regions_that_the_property_cannot_tell_apart_are_all_listed(write_spec, claim, count):
    """The clip cuts each of the four regions in two."""
    head = HEAD.replace("{unit: MW}", "{squash: tanh, clip: 0.5}")
    [result] = verifier.check(write_spec(f"properties: [{claim}]", head=head), method="regions").properties
    regions = result.violating_regions
    assert (len(regions.numbers), regions.of, regions.complete) == (count, 8, True)


@pytest.mark.parametrize("method", ["branch", "regions"])
def test_a_counterexample_comes_with_its_control_law(write_spec, method):
    path = write_spec("properties: [{when: a >= 0.5, then: q >= -1}]")
    law = verifier.check(path, method=method).properties[0].counterexample.laws["q"]
    assert (law.gains, law.offset, law.squashed) == ({"a": 1, "b": -2}, 2, False)


def test_a_stored_limit_is_reported_and_holds(write_spec, tmp_path):
    clip = [node("Clip", "x low high")]
    save_graph(tmp_path / "policy.onnx", clip, {"x": [1, 2]}, {"low": -0.4, "high": 0.4})
    [result] = verifier.check(write_spec("properties: [q <= 0.4]")).properties
    assert (result.verdict, result.holds_instead) == ("violated", "q <= 0.400000006")
    assert verifier.check(write_spec(f"properties: [{result.holds_instead}]"))


def test_a_marginal_property_comes_with_one_that_holds(write_spec):
    [result] = verifier.check(write_spec("properties: [q >= -2]")).properties
    assert (result.verdict, result.holds_over_reals) == ("marginal", True)
    assert verifier.check(write_spec(f"properties: [{result.holds_instead}]"))


def test_ctrl_c_keeps_the_verdicts_reached(write_spec, monkeypatch):
    decide, spent = Decider.decide, []

    def interrupted_afterwards(query, budget, *options):
        spent.append(budget.spent)
        decision = decide(query, budget, *options)
        if len(spent) == 1:
            signal.raise_signal(signal.SIGINT)
        return decision

    monkeypatch.setattr(Decider, "decide", interrupted_afterwards)
    result = verifier.check(write_spec("properties: [p <= 2, q <= p + 0.01]"))
    assert (result.properties[0].verdict, spent) == (Verdict.HOLDS, [False])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no properties"),
        ("properties: [p <= 2]", {"method": "region"}, "did you mean 'regions'"),
        ("properties: [p <= 2]", {"backend": "lq"}, "lq"),
        ("properties: [p <= 2]", {"timeout": -1}, "time-out"),
    ],
)
def test_bad_requests_are_refused(write_spec, text, options, message):
    with pytest.raises(BadInputError, match=message):
        verifier.check(write_spec(text), **options)


def test_bounds_bracket_the_known_extremes(write_spec):
    result = verifier.bounds(write_spec("assume: b <= a + 1.5"), gap=0.001)
    assert result.complete
    for name, low, high in [("p", 0, 1), ("q", -1.5, 1)]:
        own = result.outputs[name]
        assert low - 0.003 <= own.min.proved <= low <= own.min.reached + 1e-6 <= low + 0.003
        assert high - 0.003 <= own.max.reached - 1e-6 <= high <= own.max.proved <= high + 0.003
    assert result.to_json()["outputs"]["q"]["min"]["at"] == pytest.approx({"a": 0.5, "b": 2}, abs=0.01)


def test_bounds_without_time_are_still_sound(write_spec):
    own = verifier.bounds(write_spec(), timeout=0).outputs["q"]
    assert (own.min.proved <= -2, own.max.proved >= 1) == (True, True)


def test_bounds_on_a_slice_and_on_nothing(write_spec):
    at_rest = verifier.load_spec(write_spec()).fix({"b": 0})
    assert verifier.bounds(at_rest).outputs["q"].min.proved == pytest.approx(0, abs=0.011)
    assert verifier.bounds(write_spec("assume: a > b + 1")).vacuous

"""`fault`, and `perturb` of a computed reading, against Z3, closed forms and onnxruntime."""

import json
from fractions import Fraction
from itertools import combinations

import numpy as np
import onnxruntime
import pytest
import z3

import verifier
from tests.audit.folders import forging, rejected
from tests.dynamics import backed, decided, largest, real, relu_network, text, within, write
from tests.grids import feeder
from tests.onnx_models import save_dense
from verifier.audit.auditing import write_audit
from verifier.audit.rechecking import recheck
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings import obligations
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.query import Verdict
from verifier.report.details import plain_details
from verifier.runtime.budget import Budget
from verifier.strategies.strategy import strategy_for

SUM = [([[1, 1, 1]], [0])]
THREE = {"inputs": {"x1..x3": [0, 1]}}
DROOP = [([[-0.5]], [0.25])]
LAG = {"disturbances": {"d": [0, 0.3]}, "next": {"x": "0.5*x + 0.5*(u + d)"}}
OBSERVED = {"inputs": {"x": {}}, "plant": {"states": {"s": [0, 1]}, "observe": {"x": "2*s + 1"}}}


def verdicts(folder, layers, claim, key, value, highest, **keys):
    """Both sides of `value <= highest`, each with its evidence checked."""
    claims = ({**claim, key: f"{value} <= {highest} + {gap}"} for gap in (0.001, -0.001))
    holds, violated = (backed(write(folder, layers, properties=[each], **keys)) for each in claims)
    assert (holds.verdict, violated.verdict) == ("holds", "violated")
    return violated


@pytest.mark.parametrize(
    ("ends", "at_most", "most_cases"),
    [((-2, 2), 1, 0), ((0.5, 2), 2, 3), ((-2, 2), 3, 0), ((1.5, 1.5), 3, 0)],
)
def test_relu_policies_agree_with_z3(tmp_path, monkeypatch, ends, at_most, most_cases):
    monkeypatch.setattr(obligations, "MOST_FAULT_CASES", most_cases)
    rng, true, read = np.random.default_rng(at_most), z3.Reals("x1 x2 x3"), z3.Reals("r1 r2 r3")
    layers = [(rng.normal(size=(5, 3)), rng.normal(size=5)), (rng.normal(size=(1, 5)), [0])]
    [u], _, _ = relu_network(layers, read)
    cases = [
        z3.And([within(read[i], *ends) if i in failed else read[i] == true[i] for i in range(3)])
        for count in range(at_most + 1)
        for failed in combinations(range(3), count)
    ]
    ranges = [*(within(x, 0, 1) for x in true), true[0] <= true[1], true[2] >= real("0.5")]
    highest = text(largest(u - true[0], z3.Or(cases), *ranges).limit_denominator(10**6))
    claim = {"fault": {"x1..x3": [*ends]}, "at_most": at_most, "when": "x3 >= 0.5"}
    found = verdicts(
        tmp_path, layers, claim, "then", "u - x1", highest, assume="x1 <= x2", **THREE
    ).counterexample
    assert [*found.inputs] == ["x1", "x2", "x3"]
    assert len(found.faults) <= at_most
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    fed = {session.get_inputs()[0].name: np.float32([[*(found.inputs | found.faults).values()]])}
    assert session.run(None, fed)[0].item() == found.outputs["u"]


def test_each_set_of_sensors_is_a_case(tmp_path):
    """Only a failed x3 meets the `when`, so two cases apply to no point."""
    claim = {"fault": {"x1..x3": 2}, "at_most": 1, "from": "u >= 7", "steps": 1, "always": "u <= 8.1"}
    keys = {**THREE, "plant": {"next": {"x1": "x1"}}}
    path = write(tmp_path, [([[1, 1, 3]], [0])], properties=[claim], **keys)
    result, spec = backed(path), verifier.load_spec(path)
    assert (result.verdict, [case.argument for case in result.plan.cases[:2]]) == ("holds", ["direct"] * 2)
    stated = obligations.Obligations(spec, spec.properties[0])
    for cases in (
        result.plan.cases[:2],
        [result.plan] * 3,
        [each.with_margin("1") for each in result.plan.cases],
    ):
        with pytest.raises(RejectedError):
            [*stated.for_verdict(result.verdict, Plan(argument="cases", cases=cases))]
    for number in ("2", "1", "-1", "3", "5/2"):
        witness = Witness.at(map(Fraction, [number, 1, 1, 0, 2, 1]))
        assert stated.encoding.applies_at(witness) == (number == "2")
    assert backed(write(tmp_path, SUM, properties=[claim], **keys)).verdict == "vacuous"


def test_a_looser_limit_must_suit_every_case(tmp_path):
    """Rounding alone breaks it if x1 fails, but no slightly looser limit holds if x2 does."""
    claim = {"fault": {"x1": 0.1, "x2": 5}, "at_most": 1, "then": "u <= 0.1"}
    result = decided(tmp_path, SUM, claim, inputs={"x1..x3": 0})
    assert (result.verdict, result.holds_instead, result.holds_over_reals) == ("violated", None, None)


def test_no_sensor_need_fail(tmp_path):
    path = write(tmp_path, DROOP, properties=[{"fault": {"x": 0}, "then": "u <= 0.5"}])
    result = backed(path)
    assert (result.verdict, result.to_json()["counterexample"]["faults"]) == ("violated", {})
    assert "no sensor" in plain_details(verifier.load_spec(path), result)


def test_an_observed_reading_fails_before_it_is_normalised(tmp_path):
    keys = OBSERVED | {"inputs": {"x": {"range": [1, 3], "normalize": {"mean": 1, "std": 2}}}}
    found = verdicts(tmp_path, DROOP, {"fault": {"x": -3}}, "then", "u + x", 1.25 + 3, **keys).counterexample
    assert (found.faults, [*found.inputs]) == ({"x": -3}, ["s"])


def test_a_state_that_is_read_twice_fails_in_one_reading(tmp_path):
    keys = {"inputs": {"s": {}, "x": {}}, "plant": OBSERVED["plant"]}
    verdicts(tmp_path, [([[1, 1]], [0])], {"fault": {"s": 5}}, "then", "u", 5 + 3, **keys)
    verdicts(tmp_path, [([[1, 1]], [0])], {"perturb": {"s": 0.1}}, "then", "delta(u)", 0.1, **keys)


def test_a_discrete_input_reads_its_values(tmp_path):
    bump = [([[1], [2]], [0, -1]), ([[1, -1]], [0])]  # 0 at 0 and at 1, and 1/2 between them.
    claim = {"fault": {"x": [0, 1]}, "then": "u <= 0.1"}
    assert decided(tmp_path, bump, claim, inputs={"x": {"values": [0, 1, 2]}}).verdict == "holds"
    assert decided(tmp_path, bump, claim, inputs={"x": [1, 2]}).verdict == "violated"


def test_a_reading_may_round_a_discrete_state(tmp_path):
    plant = {"states": {"s": {"values": [0.25, 1.25, 2.25]}}, "observe": {"x": "floor(s)"}}
    keys = {"inputs": {"x": {}}, "plant": plant}
    verdicts(tmp_path, [([[1]], [0])], {"fault": {"x": 0.5}}, "then", "u - s", 0.25, **keys)
    verdicts(tmp_path, [([[1]], [0])], {"fault": {"x": -1}}, "then", "u - s", -0.25, **keys)


def test_a_reading_moves_the_clip_of_an_unbounded_input(tmp_path):
    clipped = {"inputs": {"x": [0, 1], "y": ["-.inf", ".inf"]}, "outputs": {"u": {"clip": 1}}}
    claim = {"fault": {"x": -100}, "when": "y >= 100", "then": "u >= 0.5"}
    assert decided(tmp_path, [([[1, 1]], [0])], claim, **clipped, arithmetic="real").verdict == "violated"


def test_at_rest(tmp_path):
    """Reading r, it rests at x = 1/4 - r/2 + d. Without a fault that is at most 11/30."""
    run = verdicts(
        tmp_path, DROOP, {"fault": {"x": [-0.5, 0]}}, "at_rest", "x + d", 1.1, plant=LAG
    ).trajectory
    assert run.steps[0].state == {"x": 0}
    assert run.steps[-1].faults == pytest.approx({"x": -0.5}, abs=2e-3)
    stuck = verdicts(tmp_path, DROOP, {"fault": {"x": 0.6}}, "at_rest", "x", "11/30", plant=LAG)
    assert stuck.counterexample.faults == {}


def test_in_a_loop_the_same_sensors_fail_throughout(tmp_path):
    """Two steps add 1 each if x1 fails. If the failed sensor could change, the second would add 2."""
    plant = {
        "states": {"y": [-9, 9], "k": [0, 9]},
        "next": {"y": "y + u*(1 - k) + v*k", "k": "min(k + 1, 1)"},
    }
    keys = {"inputs": {"x1, x2": 0}, "outputs": ["u", "v"], "plant": plant}
    claim = {"fault": {"x1, x2": [0, 1]}, "at_most": 1, "from": "y == 0 and k == 0", "steps": 2}
    layers = [([[1, 0], [1, 1.5]], [0, 0])]
    run = verdicts(tmp_path, layers, claim, "always", "y", 2, **keys).trajectory
    assert [[*step.faults] for step in run.steps] == [["x1"]] * 3
    assert [*run.steps[0].state] == ["x1", "x2", "y", "k"]
    verdicts(tmp_path, layers, claim | {"at_most": 2}, "always", "y", 3.5, **keys)


def test_a_reading_changes_unless_it_is_held(tmp_path):
    keys = {"plant": {"next": {"x": "0.5*x"}}}
    claim = {"fault": {"x": [-1, 1]}, "steps": 2}
    verdicts(tmp_path, DROOP, claim, "always", "delta(u)", 1, **keys)
    # Only a sensor that works makes u change now, although its values lie within the fault's range.
    verdicts(tmp_path, DROOP, claim | {"hold": True}, "always", "delta(u)", 0.25, **keys)


def test_with_rates_and_a_delay(tmp_path):
    plant = {
        "states": {"y": [-9, 9]},
        "rates": {"y": "u"},
        "next": {"x": "x"},
        "period": 0.5,
        "delay": {"u": 1},
    }
    claim = {"fault": {"x": -2}, "from": "y == 0", "steps": 4}
    run = verdicts(tmp_path, DROOP, claim, "always", "y", 1.25 * 2, plant=plant).trajectory
    assert run.steps[0].faults == {"x": -2}


def test_perturb_adds_to_an_observed_reading(tmp_path):
    """The reading may leave its range, and the error is not scaled as one in the state would be."""
    keys = OBSERVED | {"inputs": {"x": [1, 3]}}
    claim, beyond = {"perturb": {"x": 0.5}}, [([[1]], [-3]), ([[1]], [0])]
    found = verdicts(tmp_path, beyond, claim, "then", "delta(u)", 0.5, **keys).counterexample
    assert found.perturbed.errors == pytest.approx({"x": 0.5}, abs=2e-3)
    assert found.perturbed.inputs == found.inputs
    verdicts(tmp_path, beyond, claim | {"when": "x + delta(x) <= 3.25"}, "then", "delta(u)", 0.25, **keys)


def test_on_a_grid(tmp_path):
    """The policy is u = -10*(vm_1 - 1). Its slope along the reading needs none of the power flow."""
    feeder(2).save(tmp_path / "grid.json")
    plant = {"grid": {"file": "grid.json", "loads": [0.5, 1]}}
    claims = [{"perturb": {"vm_1": 0.001}, "then": "abs(delta(u)) <= 0.0101"}]
    claims += [{"fault": {"vm_1": [0.9, 0.95]}, "when": "u >= 0.4", "then": "u <= 1.01 and vm_1 >= 0.96"}]
    keys = {"inputs": {"vm_1": {"normalize": {"mean": 1}}}, "plant": plant, "properties": claims}
    spec = verifier.load_spec(write(tmp_path, [([[-10]], [0])], **keys))
    assert verifier.check(spec, jobs=1)
    [search] = strategy_for(obligations.encoding_for(spec, spec.properties[0])).plan_searches(Verdict.HOLDS)
    assert search(Budget.start(60, 1)).shares[0]


def test_a_steady_state_is_found_among_too_many_sets(tmp_path):
    names = [f"x{i}" for i in range(24)]
    plant = {"states": {"s": [-9, 9]}, "observe": dict.fromkeys(names, "s"), "next": {"s": "u"}}
    claim = {"fault": {"x0..x23": 7}, "at_most": 3, "at_rest": "s >= -0.1"}
    result = decided(tmp_path, [([[-1 / 7] * 24], [0])], claim, inputs={"x0..x23": {}}, plant=plant)
    failed = len(result.counterexample.faults)
    assert 1 <= failed <= 3
    assert result.counterexample.inputs["s"] == pytest.approx(-failed / (1 + (24 - failed) / 7))


def test_the_store_keeps_the_failed_sensors(tmp_path):
    claim = {"fault": {"x1..x3": [0, 5]}, "at_most": 1, "then": "u <= 8"}
    path = write(tmp_path, [([[1, 2, 1]], [0])], properties=[claim], **THREE)
    found = verifier.check(path, record=True, jobs=1).properties[0].counterexample
    store = json.loads((tmp_path / "spec.counterexamples.json").read_text("utf-8"))
    [entry] = store["counterexamples"]
    assert (store["version"], {name: Fraction(x) for name, x in entry["faults"].items()}) == (
        2,
        found.exact_faults,
    )
    again = verifier.check(path, jobs=1).properties[0]
    assert again.from_store
    assert [*again.counterexample.faults] == ["x2"]
    entry["faults"] = dict.fromkeys(found.inputs, "5")  # More than the property allows.
    (tmp_path / "spec.counterexamples.json").write_text(json.dumps(store), "utf-8")
    assert decided(tmp_path, SUM, claim, **THREE).verdict == "holds"


def test_an_older_policy_fails_too(tmp_path):
    path = write(tmp_path, DROOP, properties=[{"fault": {"x": -3}, "then": "u <= 2"}], **OBSERVED)
    save_dense(tmp_path / "old.onnx", [([[-1]], [0])])
    [change] = verifier.diff(path, against=tmp_path / "old.onnx", jobs=1).properties
    assert (change.old.verdict, change.new.verdict) == ("violated", "holds")


def test_audit_and_recheck(tmp_path):
    fault = {"fault": {"y": 0, "x": -1}, "at_most": 1}
    claims = {
        "holds": {**fault, "then": "u <= 0.8"},
        "point": {**fault, "when": "x >= 0", "then": "u <= 0.7"},
        "loop": {**fault, "from": "s == 0", "steps": 3, "always": "s <= 0.5"},
        "rest": {**fault, "at_rest": "s <= 0.5"},
        "error": {"perturb": {"x": 0.1}, "then": "delta(u) <= 0.01"},
    }
    plant = {"states": {"s": [-1, 1]}, "observe": {"x": "s/2"}, "next": {"s": "0.5*s + 0.5*u"}}
    properties = [{"name": name, **claim} for name, claim in claims.items()]
    keys = {"inputs": {"x, y": [-1, 1]}, "plant": plant, "properties": properties}
    write_audit(write(tmp_path, [([[-0.5, 0.01]], [0.25])], **keys), folder := tmp_path / "audit", jobs=1)
    report = json.loads((folder / "report.json").read_text("utf-8"))
    assert (
        report["scope"]["claims"][0]["text"]
        == "u <= 0.8, with faults: at most 1 of y reading 0; x reading -1"
    )
    assert [entry["verdict"] for entry in report["properties"]] == ["holds", *["violated"] * 4]
    assert ["failed", "x reads -1"] in report["properties"][1]["details"]
    assert recheck(folder).exit_code == 0
    with forging(folder) as (_, found):
        del found["holds"]["evidence"]["proof"]["cases"][1]
        found["point"]["counterexample"]["faults"] = {}
        found["loop"]["counterexample"]["trajectory"]["steps"][1]["faults"]["x"] = 0
        found["error"]["counterexample"]["perturbed"]["errors"]["x"] = 0
    assert {"holds", "point", "loop", "error"} <= {*rejected(folder)}


@pytest.mark.parametrize(
    ("claim", "keys", "message"),
    [
        ({"fault": {"xx": 0}}, {}, "not an input of the policy; did you mean 'x'"),
        ({"fault": {"s": 0}}, OBSERVED, "'s' is not an input of the policy"),
        ({"perturb": {"s": 1}}, OBSERVED, "'s' is not an input of the policy"),
        ({"fault": {"x": 0, "x, x": 1}}, {}, "x has two faults"),
        ({"fault": {"x": [1, 0]}}, {}, "reversed"),
        ({"fault": {"x": 1e39}}, {}, "float32"),
        ({"fault": {"x": [0, 2]}}, {"inputs": {"x": {"values": [0, 1]}}}, "can only read its values"),
        ({"at_most": 1}, {}, "needs `fault`"),
        ({"fault": {"x": 0}, "at_most": 0}, {}, "1 or more"),
        ({"fault": {"x": 0}, "perturb": {"x": 1}}, {}, "does not go with `perturb`"),
        ({"fault": {"x": 0}, "then": "slope(u, x) <= 0"}, {}, "does not go with slope"),
        ({"fault": {"x": 0}}, {"assume": "u <= 0"}, "names an output"),
        ({"fault": {"x": 0}}, {"define": {"low": "u <= 0"}, "assume": "low"}, "names an output"),
        (
            {"fault": {"x": 0}},
            {"inputs": {"x": {"range": [0, ".inf"], "normalize": {"clip": 1}}}},
            "finite range",
        ),
    ],
)
def test_bad_input(tmp_path, claim, keys, message):
    with pytest.raises(verifier.BadInputError, match=message) as caught:
        decided(tmp_path, DROOP, {"then": "u <= 1", **claim}, **keys)
    assert caught.value.line

"""What `check` says of an `unknown`. The clock here counts looks at it, so that load changes nothing."""

import itertools
import json
import math
import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binom, kstest

import verifier
from tests.dynamics import IDENTITY, write
from tests.onnx_models import random_layers, save_dense
from verifier.checking import check as checking
from verifier.checking.check import check_property
from verifier.checking.diagnosis.diagnosing import least_share
from verifier.checking.diagnosis.probing import strongest_proved
from verifier.checking.diagnosis.ranges import RangeSearch
from verifier.checking.pace import Pace
from verifier.checking.property_check import PropertyCheck
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Verdict
from verifier.core.query.restrict import restrict
from verifier.core.spec.numbers import UNBOUNDED
from verifier.prover.answers import Decision, Method
from verifier.prover.branching.search import Search
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.problem import proof_problem
from verifier.prover.witnesses import WitnessChecker
from verifier.report.details import plain_details
from verifier.report.junit import to_junit
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.clock import clock
from verifier.strategies.decisions import common_share, out_of_time
from verifier.strategies.perturbation.strategy import PerturbationStrategy
from verifier.strategies.pointwise import PointwiseStrategy
from verifier.strategies.states import States


@pytest.fixture
def ticking(monkeypatch):
    looks = itertools.count()
    monkeypatch.setattr(clock, "now", lambda: next(looks) / 1000)


def spec_of(folder, text, sizes=(6, 24, 24, 1)):
    save_dense(folder / "policy.onnx", random_layers([*sizes], 1))
    head = f"model: policy.onnx\ninputs:\n  x1..x{sizes[0]}: {{range: [-2, 2], unit: m}}\noutputs: [y]\n"
    (folder / "spec.yaml").write_text(head + text, "utf-8")
    return verifier.load_spec(folder / "spec.yaml")


def outputs_at(spec, points):
    return evaluate([spec.output], points, replay=True)[0][:, 0]


@pytest.mark.parametrize(("inputs", "value"), [(2, "y"), (12, "y"), (3, "y*x1 + tanh(y)")])
def test_every_counterexample_is_in_an_open_subproblem(tmp_path, inputs, value):
    sizes, points = (inputs, 12, 12, 1), np.random.default_rng(0).uniform(-2, 2, (4000, inputs))
    y = outputs_at(spec_of(tmp_path, "", sizes), points)
    values = y if value == "y" else y * points[:, 0] + np.tanh(y)
    limit = round(np.quantile(values, 0.98), 4)
    spec = spec_of(tmp_path, f"properties: ['{value} <= {limit}']", sizes)
    checker = WitnessChecker.for_query(spec.query(spec.properties[0]))
    problem = proof_problem(spec.input, spec.domain, checker.goal, checker.condition, deployed=True)
    search, closed = Search(problem, confirm=lambda _: None), []
    for boxes in (1, 30, 300):
        search.run(Budget(), max_boxes=boxes)
        left_open = search.open_subproblems()
        is_open = left_open.may_contain(points, Budget())
        assert is_open[values > limit].all()
        closed.append(1 - is_open.mean())
        states = States(spec.domain, checker.condition, spec.input_names)
        box = RangeSearch(spec, states, points, None)._missing([left_open])
        assert box is None or not (box.contains(points) & is_open).any()
    assert inputs > 3 or closed[-1] > 0


def test_the_ranges_grow_up_to_an_obstacle(tmp_path, ticking):
    """The prover stands in for one that proves just the boxes which miss the quadrant beyond (0.5, -1)."""
    spec = spec_of(tmp_path, "", (2, 2, 1))

    class Prover:
        def proves_where(self, condition, effort, budget):
            upper = restrict(spec.domain, condition)[0].upper
            return upper[0] < 0.5 or upper[1] < -1

    states = States(spec.domain, TRUE, spec.input_names)
    search = RangeSearch(spec, states, states.sample(Budget()), Prover())
    [(name, (low, high))] = search.narrowed(search.largest(None, Budget.start(5))).items()
    assert (name, low, 0.35 < high < 0.5) == ("x1", -2, True)


@pytest.mark.parametrize("limit", [1e-3, 0.3, 7, 900])
def test_the_strongest_claim_is_found_with_growing_effort(limit):
    def proves(strength, effort):
        return strength <= limit * (1 if effort > 100 else 0.1)

    assert limit / 1.45 <= strongest_proved(proves, 1.0, 1000.0, Budget()) <= limit


@pytest.mark.parametrize(("share", "samples"), [(0.05, 1000), (0.5, 128), (0.97, 64)])
def test_an_estimated_share_is_seldom_too_high(share, samples):
    too_high = [hits for hits in range(samples + 1) if least_share(hits, samples) > share]
    assert binom.pmf(too_high, samples, share).sum() < 0.02
    assert least_share(round(share * samples), samples) > 0.7 * share


def test_only_steady_progress_promises_an_end():
    steady, stalled = Pace(), Pace()
    for second in range(1, 9):
        steady.record(second, second / 20)
        stalled.record(second, min(second, 5) / 6)
    assert (steady.seconds_needed(8), stalled.seconds_needed(8)) == (pytest.approx(12), math.inf)


@pytest.fixture
def starved(monkeypatch, ticking):
    """The main search gets one short turn, however good the prover is."""
    attempt_all = checking._attempt_all
    monkeypatch.setattr("verifier.prover.branching.worker._TURN_MICROSECONDS", 100)
    monkeypatch.setattr(
        checking, "_attempt_all", lambda checks, budget: attempt_all(checks, budget.within(Effort(0)))
    )


def with_limit_near_the_worst(folder, sizes, value, keys="", head=""):
    """Returns a spec whose limit lies a little above the highest value found, and the claim."""
    spec = spec_of(folder, f"{head}properties: [{{{keys}then: '{value} <= 100'}}]", sizes)
    highest = 100 - check_property(spec, spec.properties[0], Budget()).margin
    claim = f"{value} <= {highest + 0.2 * abs(highest):.4f}"
    return spec_of(folder, f"{head}properties: [{{{keys}then: '{claim}'}}]", sizes), claim


@pytest.mark.parametrize(
    ("keys", "value"), [("", "y"), ("perturb: {x1: 0.5}, ", "delta(y)"), ("", "slope(y, x1) + slope(y, x2)")]
)
def test_the_bound_and_the_ranges_hold_as_they_are_printed(tmp_path, starved, monkeypatch, keys, value):
    sizes = 3, 16, 16, 1
    spec, claim = with_limit_near_the_worst(tmp_path, sizes, value, keys)
    result = verifier.check(spec, timeout=3, jobs=1)
    [outcome], limit = result.properties, Fraction(claim.split()[-1])
    found = outcome.diagnosis
    assert (outcome.verdict, result.seconds < 3.2) == ("unknown", True)
    name, worst = found.worst_value.split(" = ")
    assert (name, float(worst)) == (value, pytest.approx(limit - outcome.margin, 1e-4))
    assert found.proved_bound == f"{value} <= {float(limit + found.gap)}"
    monkeypatch.setattr("verifier.report.unknown_details.as_runs", list)
    text = to_junit(result).replace("&lt;", "<")
    ranges = re.findall(r"\S+ <= x\d <= \S+(?= m)", text)
    assert len(ranges) == len(found.proved_ranges) > 0
    weaker = f"{{{keys}then: '{found.proved_bound}'}}, {{{keys}when: {ranges}, then: '{claim}'}}"
    spec = spec_of(tmp_path, f"properties: [{weaker}]", sizes)
    assert all(check_property(spec, prop, Budget()) for prop in spec.properties)
    assert json.loads(json.dumps(result.to_json()))["properties"][0]["diagnosis"]["gap"] == float(found.gap)


def test_what_the_assumptions_exclude_is_no_share(tmp_path, starved, monkeypatch):
    """The states are a thin part of the box, so a search may close nearly all of that and prove nothing."""
    head = "assume: [-0.01 <= x1 - x2 <= 0.01, -0.01 <= x2 - x3 <= 0.01]\n"
    spec, _ = with_limit_near_the_worst(tmp_path, (8, 32, 32, 1), "y", head=head)
    monkeypatch.setattr(Search, "proved_share", 0.9999)
    [outcome] = verifier.check(spec, timeout=2, jobs=1).properties
    assert (outcome.verdict, outcome.proved_share < 0.9) == ("unknown", True)
    assert {"near", "assume"} & {advice.remedy for advice in outcome.diagnosis.advice} == {"near"}
    assert verifier.check(spec, timeout=2, jobs=1, diagnose=False).properties[0].proved_share == 0


@pytest.mark.parametrize(
    ("keys", "value", "share"),
    [("", "y", 0.75), ("perturb: {x1: 0.5}, ", "delta(y)", 0), ("fault: {x1: [-2, 2]}, ", "y", 0)],
)
def test_a_share_of_the_sensor_errors_is_no_share_of_the_states(
    tmp_path, starved, monkeypatch, keys, value, share
):
    spec, _ = with_limit_near_the_worst(tmp_path, (6, 24, 24, 1), value, keys)
    monkeypatch.setattr(Search, "proved_share", 0.75)
    [outcome] = verifier.check(spec, timeout=2, jobs=1, diagnose=False).properties
    assert (outcome.verdict, outcome.proved_share) == ("unknown", share)


def test_a_state_is_proved_only_with_every_error(tmp_path, starved, monkeypatch):
    """The largest errors are left open for x1 <= 1: under 1% of the pairs, but 75% of the states."""
    spec, _ = with_limit_near_the_worst(tmp_path, (3, 16, 16, 1), "delta(y)", "perturb: {x1: 0.5}, ")

    def left_open(search):
        layers = search.problem.layers
        box = np.outer([-np.inf, np.inf], np.ones(layers.output.start))
        box[1, 0], box[0, 3] = 1, 0.49
        return OpenSubproblems(layers, box[None])

    monkeypatch.setattr(Search, "open_subproblems", left_open)
    monkeypatch.setattr(PerturbationStrategy, "has_weaker_forms", False)
    [outcome] = verifier.check(spec, timeout=2, jobs=1).properties
    assert 0.18 < outcome.proved_share <= 0.25


def test_neither_an_unbounded_range_nor_the_region_method_has_a_share_of_a_box(tmp_path):
    spec = spec_of(tmp_path, "properties: [y <= 1000]")
    endless = replace(spec, unbounded={0: (-UNBOUNDED, UNBOUNDED)})
    cases = (spec, Method.BRANCH, 0.5), (spec, Method.REGIONS, 0), (endless, Method.BRANCH, 0)
    for each, method, share in cases:
        check = PropertyCheck(each, each.properties[0], Method.BRANCH, "lp")
        check.attempt(Budget().within(Effort(0)))
        check.decision = Decision(Verdict.UNKNOWN, method, proved_share=0.5)
        assert check.result(interrupted=False).proved_share == share


def test_parts_are_proved_together_only_on_what_they_must_have_in_common():
    holds, marginal = (Decision(verdict, Method.BRANCH) for verdict in (Verdict.HOLDS, Verdict.MARGINAL))
    most = Decision(Verdict.UNKNOWN, Method.BRANCH, proved_share=0.75)
    assert [common_share([holds, most, other]) for other in (holds, most, marginal)] == [0.75, 0.5, 0]


def test_states_are_sampled_evenly_in_a_thin_domain(tmp_path):
    """Along this diagonal band, x1 is nearly uniform on [0, 2]."""
    spec = spec_of(
        tmp_path, "assume: -0.001 <= x1 - x2 <= 0.001\nproperties: [{when: x1 >= 0, then: y <= 0}]"
    )
    states = States.of(spec.query(spec.properties[0]), spec.input_names)
    points = states.sample(Budget())
    assert (states.is_box, np.abs(points[:, 0] - points[:, 1]).max() <= 0.001) == (False, True)
    assert kstest(points[:, 0], "uniform", (0, 2)).pvalue > 0.001


def test_a_counterexample_to_a_weaker_form_is_reported(tmp_path, ticking, monkeypatch):
    spec, decide = spec_of(tmp_path, "properties: [y >= 1000]"), PointwiseStrategy.decide

    def blind(strategy, budget):
        while strategy.explains and not budget.spent:
            pass
        return out_of_time(budget, strategy.method) if strategy.explains else decide(strategy, budget)

    monkeypatch.setattr(PointwiseStrategy, "decide", blind)
    [outcome] = verifier.check(spec, timeout=2, jobs=1).properties
    assert (outcome.verdict, outcome.counterexample.outputs["y"] < 1000) == ("violated", True)


@pytest.mark.parametrize(
    ("claim", "row"),
    [({"at_rest": "x <= 0.6"}, "proved where"), ({"always": "x <= 1.1", "steps": 3}, "proved from")],
)
def test_a_plant_gets_a_bound_and_ranges_too(tmp_path, ticking, monkeypatch, claim, row):
    """x settles at 2w, and starts at up to 1. The strategy is kept from proving the property as it stands."""
    plant = {"states": {"w": [0, 0.25]}, "next": {"x": "0.5*u + w"}}
    spec, attempt = (
        verifier.load_spec(write(tmp_path, IDENTITY, plant=plant, properties=[claim])),
        PropertyCheck._decide,
    )

    def hindered(check, budget):
        decision = attempt(check, budget)
        while check.prop is spec.properties[0] and not budget.spent:
            decision = out_of_time(budget, decision.method)
        return decision

    monkeypatch.setattr(PropertyCheck, "_decide", hindered)
    [outcome] = verifier.check(spec, timeout=15, jobs=1).properties
    assert outcome.verdict == "unknown"
    assert outcome.diagnosis.gap < 0.1
    assert set(outcome.diagnosis.proved_ranges) <= ({"w"} if "at_rest" in claim else {"x", "w"})
    assert row in plain_details(spec, outcome)

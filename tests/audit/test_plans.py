"""`check` returns the plan that it proved, and an audit certifies that plan."""

import subprocess
import sys
from dataclasses import replace

import pytest

import verifier
from tests.audit.folders import SPEC, save_model, unhurried
from tests.dynamics import write
from verifier.audit.certifying import Certifier, make_evidence
from verifier.core.encodings.obligations import Obligations, encoding_for
from verifier.core.encodings.plan import Plan
from verifier.core.encodings.table import KINDS
from verifier.core.query.query import Query
from verifier.core.spec import kinds
from verifier.core.spec.spec import Kind
from verifier.prover.decide import decide
from verifier.reach.search import certify_reach
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.strategy import ClosedLoopStrategy
from verifier.strategies.perturbation.strategy import PerturbationStrategy
from verifier.strategies.slope.refinement import RefinementSearch
from verifier.strategies.strategy import NoProofError, strategy_for

PASSING = {prop["name"]: prop for prop in SPEC["properties"][:9]}


def checked(tmp_path, prop, **options):
    save_model(tmp_path / "policy.onnx")
    spec = verifier.load_spec(
        write(tmp_path, None, inputs=SPEC["inputs"], plant=SPEC["plant"], properties=[prop])
    )
    with unhurried():
        [result] = verifier.check(spec, **{"jobs": 1, **options}).properties
    return spec, spec.properties[0], result


@pytest.mark.parametrize("name", PASSING)
def test_the_obligations_of_a_proved_plan_hold(tmp_path, name):
    spec, prop, result = checked(tmp_path, PASSING[name])
    assert "plan" not in result.to_json()
    obligations = [*Obligations(spec, prop).for_verdict(result.verdict, result.plan)]
    assert obligations or name == "no jump"
    for label, query in obligations:
        if isinstance(asked := query(), Query):
            assert decide(asked, Budget.start(60, 1), explain=False).verdict == "holds", label
        else:
            assert certify_reach(asked, Budget.start(60, 1)), label


def test_a_violation_has_a_witness_and_no_plan(tmp_path):
    for prop in SPEC["properties"][9:]:
        spec, prop, result = checked(tmp_path, prop)
        assert result.plan is None
        assert [*encoding_for(spec, prop).replays(result.counterexample.witness)]


def test_a_refined_plan_is_certified_without_a_search(tmp_path, monkeypatch):
    """At 0 the derivative's network gives the slope from the left, so that kink needs its clause."""
    spec, prop, result = checked(tmp_path, {"when": "x >= 0", "then": "slope(u, x) <= -1"})
    assert (result.plan.lines[0].clauses != [], result.plan_is_repeatable) == (True, True)
    searched = Certifier(spec, prop, result.verdict, "proof").by_search(Budget.start(60, 1))
    monkeypatch.setattr(RefinementSearch, "decide", lambda *_: pytest.fail("it searched again"))
    bundle = Certifier(spec, prop, result.verdict, "proof").certify_proved_plan(result, Budget.start(60, 1))
    assert (bundle.evidence.proof, bundle.files) == (result.plan, searched.files)


def test_a_plan_that_threads_shaped_is_not_repeatable(tmp_path):
    result = checked(tmp_path, {"when": "x >= 0", "then": "slope(u, x) <= -1"}, jobs=2)[2]
    assert (result.verdict, result.plan_is_repeatable) == ("holds", False)


def test_a_short_unrolling_is_certified_as_it_was_proved(tmp_path, monkeypatch):
    spec, prop, result = checked(tmp_path, PASSING["settles"])
    monkeypatch.setattr(
        ClosedLoopStrategy, "plan_searches", lambda *_: [lambda _: pytest.fail("it searched")]
    )
    assert make_evidence(spec, prop, result, "proof", Budget.start(60, 1)).evidence.proof == result.plan


def test_a_plan_that_depends_on_timing_is_the_last_resort(tmp_path, monkeypatch):
    spec, prop, result = checked(tmp_path, PASSING["sensor"])
    copies = replace(result, plan=Plan(argument="perturbation", shares=[None, None]))
    assert make_evidence(spec, prop, copies, "proof", Budget.start(60, 1)).evidence.proof.shares[0]

    def fail(*_):
        raise NoProofError("no shares")

    monkeypatch.setattr(PerturbationStrategy, "_slopes_first", fail)
    assert make_evidence(spec, prop, copies, "proof", Budget.start(60, 1)).evidence.proof == copies.plan


def test_every_kind_has_a_row_with_an_encoding_and_a_strategy(tmp_path):
    classes = [value for value in vars(kinds).values() if isinstance(value, type)]
    assert {kind for kind in classes if issubclass(kind, Kind)} - {Kind} == {*KINDS}
    save_model(tmp_path / "policy.onnx")
    properties = [*SPEC["properties"], {"at_rest": "u <= 9"}]
    spec = verifier.load_spec(
        write(tmp_path, None, **SPEC | {"model": "policy.onnx", "properties": properties})
    )
    assert len({type(strategy_for(encoding_for(spec, prop))) for prop in spec.properties}) == len(KINDS)


@pytest.mark.usefixtures("verdicts_only")
def test_a_pointwise_recheck_loads_no_other_kind(tmp_path):
    spec, *_ = checked(tmp_path, PASSING["band"])
    folder = verifier.write_audit(spec.path, tmp_path / "audit", jobs=1).folder
    code = "import sys, verifier; assert verifier.recheck('.', jobs=1); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True)
    prefix = "verifier.core.encodings."
    loaded = {name.removeprefix(prefix) for name in run.stdout.split() if name.startswith(prefix)}
    assert loaded == {
        "encoding",
        "envelopes",
        "limit_margin",
        "obligations",
        "plan",
        "pointwise",
        "replay",
        "table",
        "tree",
        "tree.policies",
    }
    assert not [name for name in run.stdout.split() if name.endswith(("version1", "format1", ".plots"))]


def test_the_reference_checker_confirms_every_kind_and_is_noted(folder):
    result = verifier.recheck(folder, reference=True, jobs=1)
    assert (result.exit_code, result.notes) == (
        0,
        ["The certificates were verified by the reference checker."],
    )

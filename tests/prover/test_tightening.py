"""The search by tightening, on small networks of every kind. Z3, onnxruntime and both checkers judge it."""

import itertools
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from tests.certificate.proofs import highest, recheck_with_both
from tests.certificate.test_sharing import updates_when_always_splitting
from tests.prover.nonlinear_graphs import save_nonlinear
from tests.prover.test_agreement import formulas
from tests.prover.test_deployed import highest_in_runtime
from tests.queries import (
    at_least,
    at_most,
    box,
    cube,
    dense_network,
    domains,
    kinked_networks,
    real_query,
    z3_supremum,
    z3_verdict,
)
from verifier.certificate.recheck import recheck
from verifier.core.certificate import codes
from verifier.core.certificate.compiled import job as checker_job
from verifier.core.certificate.reference import rules
from verifier.core.certificate.statement import fingerprint, statement_of
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import FALSE, TRUE, all_of, any_of, loosened
from verifier.core.query.query import Query, Verdict
from verifier.network.onnx_io.model import load_model
from verifier.prover import problem
from verifier.prover.branching import search as branching
from verifier.prover.branching.search import SearchOutcome
from verifier.prover.decide import decide
from verifier.prover.proof_log.search import RecordingSearch
from verifier.prover.tightening import semidefinite, sensitivities
from verifier.prover.tightening.atoms import OpenAtoms
from verifier.prover.tightening.branch import SPLIT
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.rounds import RoundOutcome, RoundResult, Rounds
from verifier.prover.tightening.simplex import Polytope
from verifier.runtime import parallel
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import opened
from verifier.runtime.errors import SolverError

pytestmark = [pytest.mark.needs_jit, pytest.mark.filterwarnings("error::RuntimeWarning")]


def search_for(query):
    """It confirms no point, so that no counterexample hides a branch that is closed wrongly."""
    return RecordingSearch(statement_of(query), lambda _: None, 0, by_tightening=True)


def certificate_of(search, query):
    return replace(search.certificate(), query=fingerprint(query)).to_bytes()


def outcome_of(query, boxes=1000):
    """Both checkers accept the certificate, if there is one."""
    if statement_of(query) is None:
        return SearchOutcome.EMPTY
    search = search_for(query)
    if (outcome := search.run(Budget(jobs=1), max_boxes=boxes)) is SearchOutcome.EMPTY:
        recheck_with_both(query, certificate_of(search, query), may_be_vacuous=True)
    return outcome


@settings(max_examples=40)
@given(kinked_networks(), st.data())
def test_a_limit_near_the_true_maximum(network, data):
    x, y = network
    domain = data.draw(domains(x.size))
    maximum = z3_supremum(y, domain)
    assume(maximum is not None)
    false = real_query(x, domain, at_most(y, maximum - Fraction(1, 10**12)))
    assert outcome_of(false, boxes=100) is not SearchOutcome.EMPTY
    outcome = outcome_of(real_query(x, domain, at_most(y, maximum + Fraction(1, 10**6))))
    # At a jump, only fractions can show that the higher side is never taken.
    assert outcome is SearchOutcome.EMPTY or any(isinstance(node, ir.Select) for node in ir.ancestry([y]))


@settings(max_examples=40)
@given(kinked_networks(outputs=3), st.data())
def test_nested_formulas_with_actions_and_conditions(network, data):
    x, y = network
    then, when = data.draw(formulas(x, y)), data.draw(st.just(TRUE) | formulas(x, y))
    query = real_query(x, data.draw(domains(x.size)), then, when=when)
    assert (
        outcome_of(query, boxes=100) is not SearchOutcome.EMPTY or z3_verdict(query) is not Verdict.VIOLATED
    )


@pytest.mark.parametrize(
    ("steps", "inputs", "seed"),
    [
        *((["Relu", step], 2, 1) for step in ("Tanh", "Sqrt", "Div", "Exp", "Gate")),
        # A ceiling that was split is constant.
        (["Floor", "Sin"], 2, 623),
        (["Round", "Relu"], 3, 303),
        # The row that a step is split at is loose at first.
        (["Cube", "Sign"], 2, 589),
    ],
)
def test_a_limit_near_what_the_runtime_reaches(tmp_path, steps, inputs, seed):
    network = (model := load_model(save_nonlinear(tmp_path / "m.onnx", steps, seed, inputs))).network
    reached = highest_in_runtime(model, inputs, seed)
    false = Query(network.input, cube(inputs), at_most(network.output, reached, strict=True))
    assert outcome_of(false, boxes=200) is not SearchOutcome.EMPTY
    assert outcome_of(replace(false, then=at_most(network.output, reached + 0.02))) is SearchOutcome.EMPTY


@pytest.mark.parametrize(
    ("domain", "then", "verdict"),
    [
        (cube(2), lambda x, y: FALSE, Verdict.VIOLATED),
        (cube(2), lambda x, y: at_most(build.linear(x, [[1.0, 2.0]]), 2.9), Verdict.VIOLATED),
        (box([1, 1], [1, 1]), lambda x, y: at_most(y, 99), Verdict.HOLDS),
        (cube(2, Fraction(1, 10**200)), lambda x, y: at_most(y, 99), Verdict.HOLDS),
        (cube(2, 10**90), lambda x, y: at_most(y, 10**92), Verdict.HOLDS),
        (cube(2, 10**90), lambda x, y: at_most(build.absolute(y), 10**80), Verdict.VIOLATED),
        (
            cube(2, 500),
            lambda x, y: at_least(build.smooth(build.scale(y, 99.0), Activation.COS), -2),
            Verdict.HOLDS,
        ),
        (cube(2, 500), lambda x, y: at_least(build.smooth(x, Activation.EXP), -1), Verdict.UNKNOWN),
    ],
    ids=["no atom", "no neuron", "a point", "tiny", "huge", "huge and false", "many periods", "overflow"],
)
def test_extreme_queries(monkeypatch, domain, then, verdict):
    monkeypatch.setattr(problem, "suits_tightening", lambda *_: True)
    x, y = dense_network([2, 4, 3, 1])
    assert decide(real_query(x, domain, then(x, y)), Budget.start(60, jobs=1)).verdict is verdict


@cache
def with_a_long_proof():
    """Has a condition, and enough ReLUs before a smooth neuron for every kind of bound."""
    x, y = dense_network([3, 32, 2], 2)
    y = build.smooth(build.scale(y, 0.5), Activation.TANH)
    total = build.linear(y, [[1.0, 1.0]])
    limit = highest(x, total, cube(3))[1] + Fraction(1, 100)
    return real_query(x, cube(3), at_most(total, limit), when=at_most(y, 0.95, index=1))


def test_both_checkers_accept_the_rules_that_only_this_search_uses(monkeypatch):
    used = set()
    for code in (codes.SPLIT_ROW, codes.NEURON_BY_GROUPS):
        rule = rules.RULES[code]
        noted = rule._replace(apply=lambda *given, c=code, r=rule: used.add(c) or r.apply(*given))
        monkeypatch.setitem(rules.RULES, code, noted)
    assert outcome_of(with_a_long_proof()) is SearchOutcome.EMPTY
    assert len(used) == 2


def test_semidefinite_bounds_close_branches_behind_a_product_and_below_splits(monkeypatch):
    x, y = dense_network([5, 10, 10, 2], 4)
    first, second = (build.gather([y], [k]) for k in range(2))
    total = build.add(build.product(first, build.scale(second, 0.05)), first)
    reached, above = highest(x, total, cube(5))
    rule, cut_counts = rules.RULES[codes.QUADRATIC], []
    noted = rule._replace(apply=lambda *given: cut_counts.append(given[2].cut_count) or rule.apply(*given))
    monkeypatch.setitem(rules.RULES, codes.QUADRATIC, noted)
    monkeypatch.setattr(semidefinite, "_FEWEST_UNSTABLE", 0)
    monkeypatch.setattr(semidefinite, "_LEAST_GAP", 0)
    usual = semidefinite.is_promising
    monkeypatch.setattr(
        semidefinite, "is_promising", lambda at, *rest: SPLIT in at.sources and usual(at, *rest)
    )
    assert outcome_of(real_query(x, cube(5), at_most(total, above + Fraction(1, 2)))) is SearchOutcome.EMPTY
    assert max(cut_counts) > 0
    false = real_query(x, cube(5), at_most(total, reached, strict=True))
    assert outcome_of(false, boxes=300) is not SearchOutcome.EMPTY


def test_a_semidefinite_bound_ends_however_short_the_batches_are(monkeypatch):
    """A cluster hands back what is left after each batch, and a bound that is under way is not kept."""
    monkeypatch.setattr(semidefinite, "_FEWEST_UNSTABLE", 0)
    monkeypatch.setattr(semidefinite, "_LEAST_GAP", 0)
    x, y = dense_network([5, 10, 10, 1], 4)
    query = real_query(x, cube(5), at_most(y, highest(x, y, cube(5))[1] + Fraction(1, 2)))
    whole, in_batches = search_for(query), search_for(query)
    assert whole.run(Budget(jobs=1)) is SearchOutcome.EMPTY
    assert codes.QUADRATIC in [segment.steps[0] for _, segment in whole._state.proof if segment.steps]
    for _ in range(50):
        in_batches.run(Budget(jobs=1), max_boxes=in_batches.boxes + 1)
    assert in_batches.is_exhausted
    assert certificate_of(in_batches, query) == certificate_of(whole, query)


def fleet(kinds, seed):
    """Returns the queries that limit a sum of small policies, and the other prover's bracket on that sum.

    As at rest on a grid, each policy's output is an input too, which a condition ties to it.
    """
    random, x = np.random.default_rng(seed), ir.Input(size=3 + len(kinds))
    states, policies = build.gather([x], np.arange(3)), []

    def layer(source, size):
        return build.affine(source, random.normal(size=(size, source.size)), random.normal(size=size) / 2)

    for kind, inputs in kinds:
        z = layer(build.gather([states], np.sort(random.choice(3, inputs, replace=False))), 8)
        hidden = build.smooth(z, Activation[kind]) if kind.isupper() else build.relu(z)
        output = build.argmax(layer(hidden, 3)) if kind == "argmax" else layer(hidden, 1)
        policies.append(build.scale(output, 0.25))
    policies, weights = (
        build.concat(policies),
        np.append(random.normal(size=3) / 4, np.ones(len(kinds)))[None],
    )
    ties = build.subtract(policies, build.gather([x], np.arange(3, x.size)))
    when, total = all_of(at_least(ties, 0, index=k) for k in range(len(kinds))), build.linear(x, weights)
    domain = box([-1] * 3 + [-20] * len(kinds), [1] * 3 + [20] * len(kinds))
    ends = highest(x, build.linear(build.concat([states, policies]), weights), domain)
    return lambda limit: real_query(x, domain, at_most(total, limit, strict=True), when=when), *ends


@pytest.mark.parametrize(
    ("kinds", "seed"),
    [([("relu", 1), ("relu", 2)], 1), ([("TANH", 2), ("ELU", 1)], 1), ([("argmax", 1), ("TANH", 1)], 0)],
)
def test_a_limit_on_several_small_policies(monkeypatch, kinds, seed):
    rule, uses = rules.RULES[codes.CELLS], []
    noted = rule._replace(apply=lambda *given: uses.append(1) or rule.apply(*given))
    monkeypatch.setitem(rules.RULES, codes.CELLS, noted)
    monkeypatch.setattr("verifier.prover.tightening.planes._FEWEST_SUBNETWORKS", 2)
    query, reached, proved = fleet(kinds, seed)
    assert outcome_of(query(proved + Fraction(1, 100)), boxes=500) is SearchOutcome.EMPTY
    assert uses
    assert outcome_of(query(reached - Fraction(1, 10**9)), boxes=500) is not SearchOutcome.EMPTY


@pytest.mark.parametrize("too_deep", [0, 0.3])
def test_a_cut_from_a_disjunction_stands_only_if_the_checker_refutes_what_it_cuts_off(monkeypatch, too_deep):
    cut_off, kept = Checker.cut_off, []

    def watched(checker, words, row, refute):
        before = checker.facts.buffer.tobytes()
        kept.append(cut_off(checker, words, np.append(row[:-1], row[-1] + too_deep), refute))
        assert kept[-1] or checker.facts.buffer.tobytes() == before
        return kept[-1]

    monkeypatch.setattr(Checker, "cut_off", watched)
    x, y = dense_network([3, 5, 2], 2)
    sums = build.linear(x, rows := [[1, 0.25, 0], [1, 0, 0.25], [1, -0.25, -0.25]])
    when = any_of([at_least(sums, Fraction(1, 2), index=k) for k in range(3)])
    parts = [Halfspace(tuple(map(Fraction, row)), Fraction(-1, 2)) for row in rows]
    maximum = max(z3_supremum(y, cube(3, halfspaces=(part,))) for part in parts)
    assert maximum < z3_supremum(y, cube(3))
    for slack in (Fraction(1, 10**6), Fraction(-1, 10**12)):
        outcome = outcome_of(real_query(x, cube(3), at_most(y, maximum + slack), when=when), boxes=200)
        assert (outcome is SearchOutcome.EMPTY) == (slack > 0)
    assert (not too_deep) in kept


def test_the_proof_is_the_same_on_threads_and_through_checkpoints(monkeypatch, tmp_path):
    for module in (parallel, branching):
        monkeypatch.setattr(module, "TURNS_ALONE", 1)
    query, proofs = with_a_long_proof(), []
    for jobs in (1, 3):
        search = search_for(query)
        assert search.run(Budget(jobs=jobs)) is SearchOutcome.EMPTY
        proofs.append(certificate_of(search, query))
    for rounds in itertools.count(1):
        with opened(tmp_path / "saved", {}) as saved:
            search, budget = search_for(query), Budget(jobs=1 if rounds <= 2 else 2, checkpoint=saved)
            if search.run(budget, max_boxes=30 * rounds) is SearchOutcome.EMPTY:
                break
    assert rounds > 2
    assert proofs == [certificate_of(search, query)] * 2


def test_workers_can_share_a_certificate_at_its_row_splits(monkeypatch):
    monkeypatch.setattr(checker_job, "_WEIGHTS_PER_TURN", 1)
    (search := search_for(query := with_a_long_proof())).run(Budget(jobs=1))
    leaves = recheck(query, certificate_of(search, query), may_be_vacuous=True).leaves
    updates = updates_when_always_splitting(query, search.certificate())
    assert [update.end[0] for update in updates if update.end or update.fault] == [leaves]
    false = replace(query, then=loosened(query.then, -1))
    assert any(update.fault for update in updates_when_always_splitting(false, search.certificate()))


def test_only_the_checker_changes_the_facts_during_a_round(monkeypatch):
    run, run_round, left = Checker._run, Rounds.run, []

    def watched(checker, *step):
        assert not left or left.pop() == checker.facts.buffer.tobytes()
        run(checker, *step)
        left.append(checker.facts.buffer.tobytes())

    def watched_round(rounds, branch, *place):
        left[:] = [branch.checker.facts.buffer.tobytes()]
        result = run_round(rounds, branch, *place)
        assert left.pop() == branch.checker.facts.buffer.tobytes()
        return result

    monkeypatch.setattr(Rounds, "run", watched_round)
    monkeypatch.setattr(Checker, "_run", lambda checker, *step: (watched if left else run)(checker, *step))
    assert search_for(with_a_long_proof()).run(Budget(jobs=1)) is SearchOutcome.EMPTY


@pytest.mark.parametrize("outcome", [RoundOutcome.CLOSED, RoundOutcome.SPLIT, RoundOutcome.STUCK])
def test_a_round_cannot_end_a_branch_by_its_word(monkeypatch, outcome):
    monkeypatch.setattr(Rounds, "run", lambda *_: RoundResult(outcome))
    with pytest.raises(SolverError, match="do not rule out"):
        search_for(with_a_long_proof()).run(Budget(jobs=1))


def test_a_round_cannot_drop_one_side_of_a_split():
    checker = Checker(statement_of(with_a_long_proof()), 1)
    with pytest.raises(AssertionError, match="nobody will search"):
        checker.take([codes.SPLIT_ROW, 0], [0, 0, 0, -1])


def test_a_branch_that_is_stuck_does_not_count_as_proved():
    x = ir.Input(size=2)
    search = search_for(real_query(x, cube(2), at_most(build.smooth(x, Activation.TANH), -2)))
    while search.run(Budget(jobs=1)) is SearchOutcome.STUCK and not search.is_exhausted:
        pass
    assert (search.run(Budget(jobs=1)), search.proved_share) == (SearchOutcome.STUCK, 0)


@pytest.mark.parametrize("is_coarse", [False, True])
def test_the_simplex_method_agrees_with_scipy(is_coarse):
    """Coarse numbers make for ties, repeated cuts and fixed inputs. Similar rows make for warm starts."""
    random, empty = np.random.default_rng(0), 0

    def numbers(*shape):
        return random.integers(-2, 3, shape).astype(float) if is_coarse else random.normal(size=shape)

    for _ in range(60):
        inputs, count = random.integers([1, 0], [20, 12])
        (low, high), cuts = np.sort(numbers(2, inputs), axis=0), numbers(count, inputs + 1)
        rows = 3 * numbers(inputs + 1) + numbers(30, inputs + 1)
        values, points, multiples = Polytope(low, high, cuts).maximise(rows)
        solved = linprog(-rows[-1, :-1], -cuts[:, :-1], cuts[:, -1], bounds=np.column_stack([low, high]))
        totals = multiples @ cuts + rows * solved.success
        bounds = np.maximum(totals[:, :-1] * low, totals[:, :-1] * high).sum(axis=1) + totals[:, -1]
        assert (multiples >= 0).all()
        if solved.success:
            assert values[-1] == pytest.approx(rows[-1, -1] - solved.fun, abs=1e-5)
            # A feasible point that reaches the dual bound is optimal.
            assert values == pytest.approx(bounds, abs=1e-5)
            assert values == pytest.approx((rows[:, :-1] * points).sum(axis=1) + rows[:, -1], abs=1e-5)
            assert (points @ cuts[:, :-1].T + cuts[:, -1] > -1e-6).all()
        else:
            assert (values == -np.inf).all()
            assert (bounds < 0).all()
            empty += 1
    assert 5 < empty < 50


def test_the_equations_of_many_inverters_do_not_crowd_out_the_limits_on_other_buses():
    equations, limits = np.ones(80), np.zeros(10)
    known = OpenAtoms(np.ones(90, int), 89, np.zeros(1), 1.0, np.append(equations, limits), np.zeros(90))
    values = np.append(0 * equations, -1 - np.arange(10))
    atoms = sensitivities._atoms_that_matter(known, values, values < 0)
    assert atoms[0] == 89
    assert set(atoms) > set(range(80, 90))

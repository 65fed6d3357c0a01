"""Semidefinite bounds in the search: what they prove, what they must not, and that timing plays no part."""

import itertools
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from scipy.optimize import nnls

from tests.certificate.proofs import forged, recheck_with_both
from tests.onnx_models import random_layers, save_dense
from tests.queries import at_least, at_most, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.statement import statement_of
from verifier.core.network import build
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import TRUE, all_of, any_of
from verifier.core.query.query import Arithmetic, Query
from verifier.network.onnx_io.model import load_model
from verifier.prover.branching import search
from verifier.prover.branching.search import SearchOutcome
from verifier.prover.problem import literal_problem
from verifier.prover.proof_log.search import RecordingSearch
from verifier.prover.ranges import bracket
from verifier.prover.semidefinite import schedule
from verifier.prover.semidefinite.cones import new_cones, subtract_projections
from verifier.prover.semidefinite.maximum import SemidefiniteMaximum
from verifier.prover.semidefinite.program import SemidefiniteProgram
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.checkpoint import opened

INPUTS = 12
CORNERS = np.array([*itertools.product((-1.0, 1.0), repeat=INPUTS)])
POINTS = np.vstack([CORNERS, CORNERS * np.random.default_rng(0).uniform(0.3, 3, CORNERS.shape).clip(0, 1)])


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(schedule, "PATIENCE_MICROSECONDS", 50)
    monkeypatch.setattr(schedule, "_PATIENCE_PER_NEURON", 0)
    monkeypatch.setattr(schedule, "_FIRST_TURN", 2000)


@cache
def policy(activation):
    """Returns the input, the two outputs, and their values at `POINTS`."""
    curve = build.relu if activation is Activation.RELU else lambda z: build.smooth(z, activation)
    x, y = dense_network([INPUTS, 20, 14, 2], 1, curve)
    return x, y, evaluate([y], POINTS)[0]


def beyond(values, share):
    return Fraction(values.max() + share * np.ptp(values))


def one_limit(share, activation=Activation.RELU):
    x, y, values = policy(activation)
    return real_query(x, cube(INPUTS), at_most(y, beyond(values[:, 0], share)))


def a_band(share):
    """Only its second limit depends on the share."""
    x, y, values = policy(Activation.ELU)
    limits = at_most(y, beyond(values[:, 0], 0.15)), at_least(y, -beyond(-values[:, 1], share), index=1)
    return real_query(x, cube(INPUTS), all_of(limits))


def never_both(share):
    x, y, values = policy(Activation.RELU)
    centred = values - values.mean(axis=0)
    limits = Fraction(centred.min(axis=1).max() + share * np.ptp(centred.min(axis=1))) + values.mean(axis=0)
    return real_query(x, cube(INPUTS), any_of([at_most(y, limits[k], index=k) for k in range(2)]))


def under_an_assumption(share):
    """The half-space cuts off the maximum."""
    x, y, values = policy(Activation.RELU)
    away = -POINTS[values[:, 0].argmax()]
    domain = cube(INPUTS, halfspaces=(Halfspace(tuple(map(Fraction, away)), Fraction(-3)),))
    limit = beyond(values[POINTS @ away >= 3, 0], share)
    assert limit < values[:, 0].max()
    return real_query(x, domain, at_most(y, limit))


def searched(query, budget=None, max_boxes=np.inf):
    """Takes no point for a counterexample, so that a false query has to end unproved."""
    proof = RecordingSearch(statement_of(query), lambda _: None, 0)
    while not proof._state.has_tried_semidefinite and proof.boxes < max_boxes:
        assert not proof.is_exhausted
        proof.run(budget or Budget(), max_boxes=proof.boxes + 10)
    return proof


@pytest.mark.parametrize("make", [one_limit, a_band, never_both, under_an_assumption])
def test_it_proves_a_true_query_in_one_leaf_and_no_false_one(make):
    true, false = make(0.15), make(-0.001)
    proof = searched(true).certificate()
    check = recheck_with_both if make is never_both else recheck
    assert check(true, forged(proof, true), may_be_vacuous=True).leaves == 1
    with pytest.raises(RejectedError):
        recheck(false, forged(proof, false), may_be_vacuous=True)
    assert not searched(false).is_exhausted


def test_it_allows_for_the_rounding_of_the_runtime(tmp_path):
    """A large offset that the next layer takes off again makes rounding matter."""
    layers = random_layers([INPUTS, 20, 14, 1], 0)
    layers[0][1][0] += 2e4
    layers[1][1][:] -= 2e4 * layers[1][0][:, 0]
    model = load_model(save_dense(tmp_path / "m.onnx", layers, "Elu"))
    x, y, values = model.network.input, model.network.output, model.runtime.run(POINTS)[:, 0]
    real = real_query(x, cube(INPUTS), at_most(y, beyond(values, 0.1)))
    deployed = replace(real, arithmetic=Arithmetic.DEPLOYED)
    with pytest.raises(RejectedError):
        recheck(deployed, forged(searched(real).certificate(), deployed), may_be_vacuous=True)
    looser = Query(x, cube(INPUTS), at_most(y, beyond(values, 0.3)))
    assert recheck(looser, forged(searched(looser).certificate(), looser), may_be_vacuous=True).leaves == 1


def test_the_proof_is_the_same_on_threads_in_slices_and_from_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "TURNS_ALONE", 1)
    query = one_limit(0.15, Activation.TANH)
    expected = searched(query).certificate().to_bytes()
    for max_boxes in (20, np.inf, np.inf):
        with opened(tmp_path / "saved", {}) as saved:
            proof = RecordingSearch(statement_of(query), lambda _: None, 0)
            outcome = proof.run(Budget(jobs=3, checkpoint=saved), max_boxes=max_boxes)
        assert outcome is (SearchOutcome.UNFINISHED if max_boxes == 20 else SearchOutcome.EMPTY)
        assert max_boxes == 20 or proof.certificate().to_bytes() == expected


def test_branching_ends_a_search_while_a_bound_is_still_at_work(monkeypatch):
    monkeypatch.setattr(schedule, "_FIRST_TURN", 1)
    query, proofs = one_limit(0.15), []
    for jobs in (1, 3):
        proof = RecordingSearch(statement_of(query), lambda _: None, 0)
        assert proof.run(Budget(jobs=jobs)) is SearchOutcome.EMPTY
        assert proof._state.semidefinite_boxes > 0
        proofs.append(forged(proof.certificate(), query))
    assert proofs[0] == proofs[1]
    assert recheck(query, proofs[0], may_be_vacuous=True).leaves > 1


def test_a_root_that_linear_bounds_close_keeps_their_proof():
    """With hundreds of inputs and a few half-spaces, the bound is due after one subproblem."""
    query = one_limit(50)
    proof = RecordingSearch(statement_of(query), lambda _: None, 0)
    proof.semidefinite_after = 1
    assert proof.run(Budget(jobs=1)) is SearchOutcome.EMPTY
    assert recheck(query, forged(proof.certificate(), query), may_be_vacuous=True).leaves == 1


def test_a_root_that_may_overflow_is_left_to_branching():
    """The exponent is zero but for rounding, which only splits can show."""
    x, y, values = policy(Activation.RELU)
    hinges = build.relu(build.linear(x, np.outer([300, 301, -300, -301], np.eye(INPUTS)[0])))
    one = build.smooth(build.linear(hinges, [[301 / 300, -1, 301 / 300, -1]]), Activation.EXP)
    total = build.add(one, build.linear(y, [[1, 0]]))
    statement = statement_of(real_query(x, cube(INPUTS), at_most(total, 1 + beyond(values[:, 0], 0.5))))
    proof = RecordingSearch(statement, lambda _: None, 0)
    proof.semidefinite_after = 3
    assert proof.run(Budget(jobs=1)) is SearchOutcome.EMPTY
    assert proof._state.has_tried_semidefinite
    assert SemidefiniteMaximum(proof.problem).is_done


def maximum_where_the_other_output_is_high():
    """Returns the bound and the highest sampled value. The goal atom is false at every point."""
    x, y, values = policy(Activation.RELU)
    least, level = np.quantile(values[:, 1], 0.8), beyond(values[:, 0], 1)
    goal, condition = at_least(y, level), at_least(y, Fraction(least), index=1)
    maximum = SemidefiniteMaximum(literal_problem(x, cube(INPUTS), goal, condition, deployed=False))
    reached, width = values[values[:, 1] >= least, 0].max() - float(level), np.ptp(values[:, 0])
    return maximum.advance(reached + width, reached + 0.3 * width, 10**6, Budget()), reached, width


def test_a_maximum_under_a_condition_does_not_assume_its_goal():
    proved, reached, width = maximum_where_the_other_output_is_high()
    assert reached < proved < reached + 0.3 * width < 0


def test_a_step_that_adds_the_goal_twice_gives_no_maximum(monkeypatch):
    def doubled(program, *multipliers, step_of=SemidefiniteProgram.step):
        step = step_of(program, *multipliers)
        return step._replace(multiples=2 * step.multiples, quadratics=2 * step.quadratics)

    monkeypatch.setattr(SemidefiniteProgram, "step", doubled)
    with pytest.raises(AssertionError, match="assumes that the atom is true"):
        maximum_where_the_other_output_is_high()


def test_a_bracket_is_sound_and_far_tighter_than_by_branching_alone(monkeypatch):
    x, y, values = policy(Activation.TANH)

    def excess():
        found = bracket(x, cube(INPUTS), TRUE, (y, 0), Arithmetic.REAL, 0.01, Budget().within(Effort(8000)))
        assert found.low.proved <= found.low.reached <= values[:, 0].min() + 1e-9
        assert found.high.proved >= found.high.reached >= values[:, 0].max() - 1e-9
        return (found.high.proved - found.low.proved) / (found.high.reached - found.low.reached) - 1

    semidefinite = excess()
    monkeypatch.setattr(schedule, "FEWEST_INPUTS", INPUTS + 1)
    assert semidefinite < 0.7 * excess()


def test_projections_onto_cones_are_those_of_scipy():
    random = np.random.default_rng(0)
    generators = random.normal(size=(40, 6, 20)) + 2 * np.eye(6)[0][:, None]
    generators /= np.linalg.norm(generators, axis=1, keepdims=True)
    cones, rests = new_cones(generators, random.integers(1, 21, 40)), np.zeros((40, 6))
    for _ in range(3):  # The later ones start from the generators of the one before.
        points = random.normal(size=(40, 6)) + 2 * np.eye(6)[0]
        subtract_projections(cones, points, rests)
        for matrix, count, point, rest in zip(generators, cones.counts, points, rests, strict=True):
            assert rest == pytest.approx(
                point - matrix[:, :count] @ nnls(matrix[:, :count], point)[0], abs=1e-5
            )

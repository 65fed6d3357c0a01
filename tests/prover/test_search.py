"""Larger searches: threads, splits on neurons, time-outs and failures."""

import pickle
from fractions import Fraction
from itertools import pairwise, takewhile

import numpy as np
import pytest

from tests.queries import at_least, at_most, cube, dense_network, real_query
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import TRUE, all_of, any_of
from verifier.core.query.query import Arithmetic, Verdict
from verifier.prover.answers import Method
from verifier.prover.branching import exact_fallback, task_runner
from verifier.prover.branching.kernel import FINISHED
from verifier.prover.decide import Decider, decide
from verifier.prover.falsification.falsifier import Falsifier
from verifier.prover.problem import proof_problem
from verifier.prover.ranges import bracket
from verifier.runtime.budget import Budget
from verifier.runtime.errors import SolverError


def chain_of_neighbours(size, distance):
    steps = (np.eye(size, dtype=int) - np.eye(size, k=1, dtype=int))[:-1]
    return tuple(Halfspace(tuple(map(Fraction, row.tolist())), distance) for row in (*steps, *-steps))


@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize(
    ("sizes", "cuts"),
    [((4, 24, 16, 1), ()), ((12, 9, 7, 1), ()), ((7, 12, 8, 1), chain_of_neighbours(7, Fraction(1, 4)))],
)
def test_branching_alone_is_right_on_both_sides_of_the_exact_maximum(monkeypatch, sizes, cuts, jobs):
    x, y = dense_network(sizes, seed=1)
    domain = cube(x.size, halfspaces=cuts)
    highest = -decide(real_query(x, domain, at_most(y, 0)), Budget.start(), Method.REGIONS).margin
    monkeypatch.setattr(Falsifier, "catch_up", lambda *_: iter(()))
    monkeypatch.setattr("verifier.runtime.parallel.TURNS_ALONE", 0)
    for shift, expected in ((1e-4, Verdict.HOLDS), (-1e-4, Verdict.VIOLATED)):
        query = real_query(x, domain, at_most(y, highest + shift))
        assert decide(query, Budget.start(60, jobs), explain=False).verdict is expected


def test_many_disjunctions_are_not_expanded():
    x, y = dense_network((2, 8, 1))
    steps = [Fraction(k, 40) for k in range(-20, 20)]
    # The violation is an And of 40 Ors, with 2**40 cases if it were multiplied out.
    staircase = any_of(all_of([at_least(y, 20 * s), at_most(y, 20 * s + Fraction(6, 10))]) for s in steps)
    assert decide(real_query(x, cube(2), staircase), Budget.start(60)).verdict is Verdict.HOLDS


def test_squares_are_decided_on_both_sides():
    x = ir.Input(size=2)
    radius = build.linear(build.smooth(build.clip(x, -0.6, 0.8), Activation.SQUARE), [[1.0, 1.0]])
    for limit, expected in ((1.2801, Verdict.HOLDS), (1.2799, Verdict.VIOLATED)):
        assert decide(real_query(x, cube(2), at_most(radius, limit)), Budget.start(60)).verdict is expected


@pytest.fixture(autouse=True)
def by_branching_alone(monkeypatch):
    monkeypatch.setattr("verifier.prover.semidefinite.schedule.FEWEST_INPUTS", np.inf)


@pytest.fixture(scope="module")
def hard():
    """A limit that holds, but that branching does not prove soon."""
    x, y = dense_network((12, 48, 48, 48, 1))
    found = bracket(x, cube(12), TRUE, (y, 0), Arithmetic.REAL, 0.01, Budget.start(0.2, jobs=1))
    return x, y, found


def test_a_time_out_leaves_a_sound_open_bracket(hard):
    _, y, found = hard
    [values] = evaluate([y], np.random.default_rng(0).choice([-1.0, 1.0], (20000, 12)))
    assert not found.high.closed
    assert found.low.proved < values.min()
    assert values.max() < found.high.proved < np.inf


def test_a_time_out_gives_unknown_with_the_share_proved(hard):
    x, y, found = hard
    shares = []
    budget = Budget.start(0.4, progress=lambda _, share: shares.append(share))
    decision = decide(real_query(x, cube(12), at_most(y, 2 * found.high.reached + 2)), budget)
    assert (decision.verdict, decision.reason) == (Verdict.UNKNOWN, "time ran out")
    assert 0 <= max(shares, default=0) < 1
    assert 0 <= decision.proved_share < 1


def test_a_second_attempt_goes_on_from_the_first():
    x, y = dense_network((6, 48, 48, 1), seed=1)
    highest = bracket(x, cube(6), TRUE, (y, 0), Arithmetic.REAL, 0.01, Budget.start(60)).high.proved
    decider = Decider(real_query(x, cube(6), at_most(y, highest)), Budget.start(), Method.AUTO, "lp", False)
    # Each attempt is far too short for the whole proof.
    attempts = (decider.decide(Budget.start(0.002, jobs=1)) for _ in range(5000))
    shares = [d.proved_share for d in takewhile(lambda d: d.verdict is Verdict.UNKNOWN, attempts)]
    assert 1 < len(shares) < 5000
    assert all(before <= after + 1e-9 for before, after in pairwise(shares))


def test_an_interrupt_ends_the_search(hard):
    x, y, found = hard
    budget = Budget.start(progress=lambda *_: budget.stop.set())
    decision = decide(real_query(x, cube(12), at_most(y, 2 * found.high.reached + 2)), budget)
    assert (decision.verdict, decision.reason) == (Verdict.UNKNOWN, "interrupted")


@pytest.mark.parametrize("error", [SolverError("it broke"), MemoryError()])
@pytest.mark.parametrize(("module", "name"), [(exact_fallback, "search_cells"), (task_runner, "branch")])
def test_a_failing_solver_gives_unknown(monkeypatch, module, name, error):
    x = ir.Input(size=2)
    tent = build.linear(build.absolute(x), [[-1.0, -1.0]])
    query = real_query(x, cube(2), at_most(tent, 0))
    assert decide(query, Budget.start(60)).verdict is Verdict.HOLDS

    def fail(*_):
        raise error

    monkeypatch.setattr(module, name, fail)
    decision = decide(query, Budget.start(60))
    assert (decision.verdict, decision.reason) == (Verdict.UNKNOWN, str(error) or "memory ran out")


def test_values_too_large_for_the_prover_give_unknown():
    x = ir.Input(size=1)
    y = build.linear(build.relu(build.linear(x, [[1e200], [-1e200]])), [[-1e200, -1e200]])
    assert decide(real_query(x, cube(1), at_most(y, 1)), Budget.start(60)).verdict is Verdict.UNKNOWN


def test_a_stack_that_grows_gives_the_same_search(monkeypatch):
    x, y = dense_network((4, 24, 16, 1), seed=1)
    highest = bracket(x, cube(4), TRUE, (y, 0), Arithmetic.REAL, 1e-3, Budget.start(60)).high.proved
    problem = proof_problem(x, cube(4), at_least(y, highest), TRUE, deployed=False)
    monkeypatch.setattr(task_runner, "_FIRST_LEVELS", 4)
    growing, full = task_runner.TaskRunner(problem), task_runner.TaskRunner(problem, depth=200)
    for each in (growing, full):
        each.start_task(task_runner.whole_tree(problem))
    while full.status != FINISHED:
        for each in (growing, full):
            each.advance(1)
        assert (growing.status, growing.depth, growing.boxes) == (full.status, full.depth, full.boxes)
    assert len(growing.stack.state) > 4


def test_a_subtree_can_be_finished_elsewhere():
    x, y = dense_network((4, 24, 16, 1), seed=1)
    highest = bracket(x, cube(4), TRUE, (y, 0), Arithmetic.REAL, 1e-3, Budget.start(60)).high.proved
    problem = proof_problem(x, cube(4), at_least(y, highest), TRUE, deployed=False)
    alone, giver, taker = (task_runner.TaskRunner(problem) for _ in range(3))
    for each in (alone, giver):
        each.start_task(task_runner.whole_tree(problem))
    giver.advance(3)
    subtree = pickle.loads(pickle.dumps(giver.split_off(giver.depth)))
    taker.start_task(subtree)
    for each in (alone, giver, taker):
        each.advance(10**6)
        assert each.status == FINISHED
    assert subtree.path
    assert taker.boxes > 0
    assert giver.boxes + taker.boxes == alone.boxes

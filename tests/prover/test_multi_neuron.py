"""Networks with enough unstable ReLUs for every bounding method. HiGHS finds their true maxima."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from tests.certificate.proofs import forged, proved, split_into_steps
from tests.certificate.test_facts import preactivations_and_values
from tests.queries import at_least, at_most, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate import codes
from verifier.core.certificate.format import RejectedError
from verifier.core.network import build
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import TRUE, all_of
from verifier.jit.simd import LANES
from verifier.prover.branching.kernel import PAUSED, STUCK, begin_child
from verifier.prover.branching.search import Search, SearchOutcome
from verifier.prover.branching.task_runner import TaskRunner, bound_box, whole_tree
from verifier.prover.falsification.points import DEPTH, QUEUED
from verifier.prover.problem import literal_problem
from verifier.runtime.budget import Budget

SHAPES = [(3, 6, 40), (6, 24), (8, 10, 12), (6, 16, 16), (5, 8, 8, 12)]


def problem_above(x, y, domain, limit):
    return literal_problem(x, domain, at_least(y, limit), TRUE, deployed=False)


def highest_point(layers, cuts):
    """On [-1, 1]^d, by a mixed-integer program with a 0 or 1 for each neuron."""
    values, inputs = layers.output.start, layers.inputs
    reach, constraints = np.ones(2 * values), []
    for layer in layers.hidden:
        for i, row in enumerate(layer.coefficients, layer.start):
            reach[i] = abs(row[:-1]) @ reach[layer.first_read : layer.start] + abs(row[-1])
            rows = np.zeros((3, 2 * values))
            rows[:, i], rows[:2, layer.first_read : layer.start] = 1, -row[:-1]
            rows[1:, values + i] = reach[i], -reach[i]
            constraints.append(
                LinearConstraint(rows, [row[-1], -np.inf, -np.inf], [np.inf, row[-1] + reach[i], 0])
            )
    for cut in cuts:
        row = np.pad(np.array(cut.weights, float), (0, 2 * values - inputs))
        constraints.append(LinearConstraint(row, 1e-6 - float(cut.offset)))
    goal, places = np.zeros(2 * values), np.arange(2 * values)
    goal[layers.output.first_read : values] = -layers.output.coefficients[0, :-1]
    bounds = Bounds(-1.0 * (places < inputs), reach)
    best = milp(
        goal, constraints=constraints, integrality=places >= values, bounds=bounds, options={"mip_rel_gap": 0}
    )
    return [Fraction(value) for value in np.clip(best.x[:inputs], -1, 1)]


@cache
def example(shape, seed):
    """Returns the input, output and domain, and each exact pre-activation where the output is highest."""
    x, y = dense_network([*shape, 1], seed)
    cut = Halfspace(tuple(Fraction((-1) ** j) for j in range(x.size)), Fraction(1, 2))
    domain = cube(x.size, halfspaces=(cut,) * (seed % 2))
    layers = problem_above(x, y, domain, 0).layers
    return x, y, domain, preactivations_and_values(layers, highest_point(layers, domain.halfspaces))[0]


def follow(problem, preactivations):
    """Descends to a point that satisfies the circuit, given its pre-activations. Returns the states."""
    runner = TaskRunner(problem)
    runner.start_task(whole_tree(problem))
    runner.tally.incumbent[-1], stack = np.inf, runner.stack
    for depth in range(40):
        runner.advance(1)
        state = stack.state[depth]
        if runner.status != PAUSED or state.children_begun == 0:
            break
        assert state.children_begun == 1, "closed"
        for value, low, high in zip(
            preactivations, stack.low[depth].tolist(), stack.high[depth].tolist(), strict=False
        ):
            assert low <= value <= high
        if (preactivations[state.split_variable] > state.split_at) != state.upper_first:
            begin_child(problem.net.kind, problem.layers.inputs, stack, depth, stack, depth + 1)
        assert runner.tally.counters[DEPTH] == depth + 1
    return stack.state[: depth + 1]


def test_the_way_to_the_highest_point_is_never_closed():
    used = Counter()
    for shape in SHAPES:
        for seed in range(2):
            x, y, domain, preactivations = example(shape, seed)
            states = follow(problem_above(x, y, domain, preactivations[-1]), [*preactivations[:-1], 0])
            used.update(name for name in ("relu_splits", "frozen_layer") if states[name].any())
    assert used["relu_splits"] > 0
    assert used["frozen_layer"] > 0


@pytest.mark.parametrize("shape", SHAPES[:4])
def test_groups_refute_more_than_upper_lines_but_not_the_true_maximum(shape):
    x, y, domain, preactivations = example(shape, 0)

    def upper_bound(limit):
        return limit + bound_box(problem_above(x, y, domain, limit), *domain.outer_box)[1][-1]

    ungrouped = high = upper_bound(-1000)
    low = float(preactivations[-1])
    assert upper_bound(low) >= low
    for _ in range(8):
        middle = (low + high) / 2
        low, high = (low, middle) if upper_bound(middle) < middle else (middle, high)
    assert preactivations[-1] <= upper_bound(high) < ungrouped - 0.02 * (ungrouped - preactivations[-1])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES)
def test_certificates_with_groups_prove_their_own_limit_and_no_false_one(shape, seed):
    x, y, domain, preactivations = example(shape, seed)
    query = real_query(x, domain, at_most(y, preactivations[-1] + Fraction(1, 100)))
    certificate = proved(query)
    assert not recheck(query, certificate).exact_leaves
    assert codes.MULTI_NEURON in {data[0] for data, _ in split_into_steps(query, certificate)}
    false = real_query(x, domain, at_most(y, preactivations[-1], strict=True))
    with pytest.raises(RejectedError, match="leaf"):
        recheck(false, forged(certificate, false), may_be_vacuous=True)


def test_several_atoms_are_refuted_at_one_subproblem_the_same_way_on_any_threads():
    x, y = dense_network([8, 40, 40, 3], 2)
    query = real_query(x, cube(8), all_of([at_most(build.absolute(y), 4.8, index=i) for i in range(3)]))
    certificate = proved(query)
    assert recheck(query, certificate).leaves > 500
    assert proved(query, jobs=2) == certificate


@pytest.mark.parametrize(
    ("sizes", "radius", "limit"), [((10, 64, 64, 64, 1), 0.25, 3.9), ((16, 16, 16, 1), 0.5, 1.6)]
)
def test_the_signs_of_relus_save_boxes(monkeypatch, sizes, radius, limit):
    monkeypatch.setattr("verifier.prover.semidefinite.schedule.FEWEST_INPUTS", np.inf)
    x, y = dense_network(sizes)
    problem, boxes = problem_above(x, y, cube(x.size, radius), limit), []
    for splits_relus in (True, False):
        search = Search(replace(problem, splits_relus=splits_relus), lambda point: None)
        outcome = search.run(Budget.start(60, jobs=1), max_boxes=3 * sum(boxes) or np.inf)
        boxes.append(search.boxes)
        assert outcome is (SearchOutcome.EMPTY if splits_relus else SearchOutcome.UNFINISHED)


def test_stuck_subproblems_do_not_fill_the_queue_of_points():
    x, y = dense_network([2, 4, 1])
    problem = problem_above(x, y, cube(2), -100)
    runner = TaskRunner(problem, depth=1)
    for _ in range(2 * LANES):
        runner.start_task(whole_tree(problem))
        runner.advance(1)
        assert runner.status == STUCK
        assert runner.tally.counters[QUEUED] < LANES

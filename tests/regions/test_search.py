import itertools
import threading
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import z3
from hypothesis import given, settings

from tests.regions.examples import cube, in_z3, problem, random_chain, seeds
from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.query.circuit import Gates
from verifier.regions import search_tasks
from verifier.regions.search import SearchStatus, best_point, search_cells
from verifier.regions.tree import build_tree
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import opened
from verifier.runtime.cluster import Cluster


def gates_of(strict, groups, scored=None):
    """An And of Ors."""
    wires = [*groups, [len(strict) + i for i in range(len(groups))]]
    return Gates(
        np.array(strict, bool),
        np.ones(len(strict), bool) if scored is None else np.array(scored, bool),
        np.array([False] * len(groups) + [True]),
        np.cumsum([0, *map(len, wires)]),
        np.concatenate(wires).astype(np.int64),
    )


def satisfied(values, strict, groups, every=all, some=any):
    return every([some([values[a] > 0 if strict[a] else values[a] >= 0 for a in group]) for group in groups])


def random_atoms(network, random):
    """Opposite atoms come in pairs, so that many circuits hold on a face or a tie alone."""
    weights, offsets = random.integers(-1, 2, (2, 2)).astype(float), random.integers(-2, 3, 2).astype(float)
    return build.affine(network.output, np.vstack([weights, -weights]), np.concatenate([offsets, -offsets]))


@pytest.mark.parametrize(
    ("backend", "examples", "cells", "jobs"), [("lp", 200, 2**15, 1), ("lp", 100, 1, 2), ("z3", 30, 3, 2)]
)
def test_searches_agree_with_z3(backend, examples, cells, jobs, monkeypatch):
    monkeypatch.setattr(search_tasks, "_CELLS", cells)

    @settings(max_examples=examples)
    @given(seeds)
    def check(seed):
        (network, domain), random = problem(seed), np.random.default_rng([seed, 1])
        atoms, strict = random_atoms(network, random), random.random(4) < 0.4
        groups = [random.choice(4, random.integers(1, 3)) for _ in range(random.integers(1, 4))]
        slack = random.choice([0, 0, 0, 0, 2.0**-70, -(2.0**-70), 1.0], 4)
        layers = lower_to_layers(atoms, network.input, domain.max_abs)
        solver, _, _, outputs = in_z3(layers, domain)
        shifted = [value + z3.RealVal(Fraction(s)) for value, s in zip(outputs, slack, strict=True)]
        expected = solver.check(satisfied(shifted, strict, groups, z3.And, z3.Or)) == z3.sat
        result = search_cells(
            layers, domain, gates_of(strict, groups), slack, Budget(jobs=jobs), backend, seed % 2 == 1
        )
        assert result.status == (SearchStatus.FOUND if expected else SearchStatus.EMPTY)
        if expected:
            assert domain.contains(result.point)
            (values,) = evaluate_exactly([atoms], result.point)
            assert satisfied([v + Fraction(s) for v, s in zip(values, slack, strict=True)], strict, groups)

    check()


@settings(max_examples=100)
@given(seeds)
def test_z3_cannot_beat_the_best_point(seed):
    (network, domain), random = problem(seed), np.random.default_rng([seed, 1])
    atoms, strict = random_atoms(network, random), random.random(4) < 0.4
    goal = [[[1]], [[1, 2]], [[1], [3]], [[1, 3], [2]]][seed % 4]
    layers = lower_to_layers(atoms, network.input, domain.max_abs)
    point = best_point(layers, domain, gates_of(strict, [[0], *goal], [False, True, True, True]), Budget())
    solver, _, _, outputs = in_z3(layers, domain)
    solver.add(satisfied(outputs, strict, [[0]], z3.And, z3.Or))
    assert (point is not None) == (solver.check() == z3.sat)
    if point is not None:
        (values,) = evaluate_exactly([atoms], point)
        assert domain.contains(point)
        assert satisfied(values, strict, [[0]])
        score = min(max(values[atom] for atom in group) for group in goal)
        better = [value - z3.RealVal(score + (1 + abs(score)) / 10**6) for value in outputs]
        assert solver.check(satisfied(better, strict, goal, z3.And, z3.Or)) == z3.unsat


def test_two_opposite_steps_are_both_off_on_their_hyperplane():
    x = ir.Input(size=2)
    steps = build.select(build.linear(x, [[1.0, 3.0], [-1.0, -3.0]]), 1.0, 0.0)
    layers = lower_to_layers(build.linear(steps, [[-1.0, -1.0]]), x, np.ones(2))
    result = search_cells(layers, cube(2), gates_of([False], [[0]]), np.zeros(1), Budget())
    assert result.point[0] + 3 * result.point[1] == 0


def test_a_box_between_the_values_of_a_discrete_input_is_empty():
    x = ir.Input(size=2)
    layers, domain = lower_to_layers(build.entry(x, 0), x, np.ones(2)), replace(cube(2), discrete={1: ()})
    result = search_cells(layers, domain, gates_of([False], [[0]]), np.zeros(1), Budget())
    assert result.status is SearchStatus.EMPTY


def test_collecting_gives_one_witness_in_each_region_that_reaches_the_limit():
    network = random_chain(2, 8, 8, 1)
    tree = build_tree(network, cube(2), Budget())
    layers = lower_to_layers(network.output, network.input, np.ones(2), keep=[network.output])
    points = np.random.default_rng(0).uniform(-1, 1, (20000, 2))
    values = tree.evaluate(points)[:, 0]
    limit = np.median(values)
    result = search_cells(
        layers, cube(2), gates_of([True], [[0]]), np.array([-limit]), Budget(), collect=True
    )
    regions = tree.locate(result.witnesses).tolist()
    assert len(set(regions)) == len(regions) < tree.regions
    assert set(regions) >= set(tree.locate(points[values > limit]).tolist())
    assert (tree.evaluate(result.witnesses) > limit).all()
    assert result.share == 1


def rare_peaks(budget, collect, sizes=(3, 14, 14, 1)):
    """Looks for outputs that about one sample in a hundred reaches, on a domain of three slices."""
    network = random_chain(*sizes, seed=2)
    domain = replace(cube(sizes[0]), discrete={0: (Fraction(-1), Fraction(0), Fraction(1))})
    layers = lower_to_layers(network.output, network.input, domain.max_abs, keep=[network.output])
    points = np.random.default_rng(0).uniform(-1, 1, (1000, sizes[0]))
    slack = -np.quantile(evaluate([network.output], points)[0], [0.99])
    return search_cells(layers, domain, gates_of([True], [[0]]), slack, budget, collect=collect)


def assert_same(one, other):
    assert one.status == other.status == SearchStatus.FOUND
    assert one.point == other.point
    assert np.array_equal(one.witnesses, other.witnesses)


@pytest.mark.parametrize("collect", [False, True])
def test_the_points_found_do_not_depend_on_the_number_of_jobs(collect, monkeypatch):
    monkeypatch.setattr(search_tasks, "_CELLS", 5)
    alone = rare_peaks(Budget(), collect)
    assert len(alone.witnesses) > 5 or not collect
    for jobs in (2, 5):
        assert_same(rare_peaks(Budget(jobs=jobs), collect), alone)


def test_a_killed_worker_leaves_the_search_whole(dask_cluster, monkeypatch):
    sizes = 5, 50, 40, 1
    killed = dask_cluster.lose_a_worker_mid_run(monkeypatch)
    found = rare_peaks(Budget(cluster=Cluster(dask_cluster.client)), True, sizes)
    assert killed
    assert_same(found, rare_peaks(Budget(), True, sizes))


@pytest.mark.parametrize("collect", [False, True])
def test_interrupted_searches_add_up(collect, monkeypatch, tmp_path):
    monkeypatch.setattr(search_tasks, "_CELLS", 2)
    shares = []
    while 1 not in shares and len(shares) < 500:
        stop, turns = threading.Event(), itertools.count()

        def stop_soon(task, share, stop=stop, turns=turns):
            if next(turns) == (20 if collect else 0):
                stop.set()

        with opened(tmp_path / "saved", {}) as checkpoint:
            found = rare_peaks(Budget(progress=stop_soon, stop=stop, checkpoint=checkpoint), collect)
        shares.append(found.share if stop.is_set() else 1)
    assert len(shares) > 1
    assert shares == sorted(shares)
    assert_same(found, rare_peaks(Budget(), collect))


def test_identity_neurons_never_split():
    x = ir.Input(size=2)
    mixed = build.linear(x, [[1.0, 1.0], [1.0, -1.0]])
    output = build.linear(mixed, [[1.0, 1.0]], number_type=NumberType.FLOAT32)
    layers = lower_to_layers(output, x, np.ones(2), deployed=True)
    assert layers.neuron_count == 2
    for backend in ("lp", "z3"):
        for strict, outcome in ((False, SearchStatus.FOUND), (True, SearchStatus.EMPTY)):
            gates = gates_of([strict], [[0]])
            assert search_cells(layers, cube(2), gates, np.array([-2.0]), Budget(), backend).status == outcome


def test_a_spent_budget_proves_nothing():
    network = random_chain(2, 8, 1)
    layers, gates = lower_to_layers(network.output, network.input, np.ones(2)), gates_of([True], [[0]])
    result = search_cells(layers, cube(2), gates, np.array([-1e9]), Budget.start(timeout=0))
    assert (result.status, result.share) == (SearchStatus.UNFINISHED, 0)
    assert best_point(layers, cube(2), gates, Budget.start(timeout=0)) is None

import math
import runpy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import z3
from flint import fmpq
from hypothesis import example, given, settings

from tests.regions.examples import chain, compressed, cube, in_z3, problem, random_chain, seeds
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.network.exact import evaluate_exactly
from verifier.core.query.domain import Halfspace
from verifier.lp.sampling import sample
from verifier.regions import compiled_enumerator
from verifier.regions.point import region_at
from verifier.regions.tree import NO_REGION, build_tree
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError, UnsupportedModelError
from verifier.runtime.overrun import OverrunError


def points_in(tree, count=200):
    charts = [chart for _, chart in tree.slices]
    return np.vstack([chart.to_float_inputs(sample(chart, count)) for chart in charts])


def assert_same(tree, other):
    assert np.array_equal(tree.splits, other.splits)
    assert np.array_equal(tree.patterns, other.patterns)


@pytest.mark.parametrize(("backend", "examples"), [("z3", 150), ("highs", 25), ("smt:z3", 15)])
def test_every_back_end_builds_the_same_tree(backend, examples):
    @settings(max_examples=examples)
    @given(seeds)
    def check(seed):
        assert_same(build_tree(*problem(seed), Budget()), build_tree(*problem(seed), Budget(), backend))

    check()


@settings(max_examples=150)
@given(seeds)
@example(1169)
@example(1218)
def test_the_tree_equals_the_network(seed):
    network, domain = problem(seed)
    tree = build_tree(network, domain, Budget())
    assert tree.complete
    if not tree.slices:
        assert in_z3(tree.policy.layers, domain)[0].check() == z3.unsat
        assert (tree.regions, tree.nodes, compressed(tree).nodes) == (0, 0, 0)
        return
    # Exact points, because rounding would move them off a flat domain and across a step that lies on it.
    exact = [
        chart.to_inputs([fmpq(*u.as_integer_ratio()) for u in point])
        for _, chart in tree.slices
        for point in sample(chart, 12).tolist()
    ]
    points = np.array(exact, float)
    expected = np.array([evaluate_exactly([network.output], point)[0] for point in exact], float)
    for version in (tree, compressed(tree)):
        assert version.evaluate(points) == pytest.approx(expected, abs=1e-9)
        for point, region, values in zip(points, version.locate(points), expected, strict=True):
            law, polytope = version.law(region), version.polytope(region)
            assert law.weights @ point + law.bias == pytest.approx(values, abs=1e-9)
            assert (polytope.matrix @ point <= polytope.bounds + 1e-8).all()


@pytest.mark.parametrize(("inputs", "neurons"), [(2, 70), (3, 20), (5, 11), (9, 9)])
def test_hyperplanes_through_the_origin_give_covers_count(inputs, neurons):
    tree = build_tree(random_chain(inputs, neurons, 1, bias=0), cube(inputs), Budget())
    assert tree.regions == 2 * sum(math.comb(neurons - 1, k) for k in range(inputs))
    assert tree.nodes == 2 * tree.regions - 1
    assert (len(tree.slices), tree.policy.layers.neuron_count) == (1, neurons)


def test_deep_trees_and_slivers_far_below_rounding_error():
    x = ir.Input(size=2)
    offsets = [Fraction(k, 10**40) - Fraction(1, 3) for k in range(56, 0, -1)]
    lines = build.relu(build.affine(x, [[1.0, 0.7]] * 56 + [[1.0, -1.0]], [*offsets, 0]))
    assert build_tree(ir.Network(x, build.linear(lines, np.ones((1, 57)))), cube(2), Budget()).regions == 114


@pytest.mark.parametrize("bias", [0.3, 0])
def test_the_tree_does_not_depend_on_the_number_of_jobs(bias):
    network = random_chain(4, 14, 14, 4, bias=bias)
    network = replace(network, output=build.argmax(network.output))
    assert_same(build_tree(network, cube(4), Budget(jobs=1)), build_tree(network, cube(4), Budget(jobs=3)))


def test_a_region_of_an_argmax_is_a_pattern_and_a_winner():
    x = ir.Input(size=2)
    angles = np.arange(5) * 4 * np.pi / 5
    scores = np.column_stack([np.cos(angles), np.sin(angles)])
    tree = build_tree(ir.Network(x, build.argmax(build.linear(x, scores))), cube(2), Budget())
    assert tree.regions == 5 < (tree.nodes + 1) // 2
    points = points_in(tree)
    regions = tree.locate(points)
    assert np.array_equal(tree.laws()[regions, 0, -1], (points @ scores.T).argmax(axis=1))
    for region in range(5):
        polytope = tree.polytope(region)
        assert np.array_equal((points @ polytope.matrix.T <= polytope.bounds).all(axis=1), regions == region)


@pytest.mark.parametrize("backend", ["lp", "z3"])
def test_a_limit_keeps_the_first_regions_and_estimates_their_share(backend):
    network = random_chain(2, 6, 6, 1)
    domain = replace(cube(2), halfspaces=(Halfspace((Fraction(1), Fraction(1)), Fraction(0)),))
    whole = build_tree(network, domain, Budget())
    part = build_tree(network, domain, Budget(jobs=2), backend, max_regions=whole.regions // 2)
    assert not part.complete
    assert np.array_equal(part.patterns, whole.patterns[: whole.regions // 2])
    points = np.random.default_rng(0).uniform(-1, 1, (20000, 2))
    points = points[points.sum(axis=1) > 0]
    reached = whole.locate(points) < part.regions
    assert np.array_equal(part.locate(points), np.where(reached, whole.locate(points), NO_REGION))
    assert np.array_equal(np.isnan(compressed(part).evaluate(points))[:, 0], ~reached)
    assert part.share == pytest.approx(reached.mean(), abs=0.03)
    assert build_tree(network, domain, Budget(), backend, max_regions=whole.regions).complete


def test_a_stop_in_the_middle_leaves_a_valid_tree():
    network, calls = random_chain(4, 24, 24, 1), []

    def progress(task, share):
        calls.append(share)
        if len(calls) == 2:
            budget.stop.set()

    budget = Budget(jobs=2, progress=progress)
    tree = build_tree(network, cube(4), budget)
    assert tree.regions
    assert not tree.complete
    points = points_in(tree, 20000)
    points = points[tree.locate(points) != NO_REGION]
    assert len(points)
    assert tree.evaluate(points) == pytest.approx(evaluate([network.output], points)[0])
    nothing = build_tree(network, cube(4), Budget.start(timeout=0))
    assert (nothing.regions, nothing.complete, nothing.share) == (0, False, 0)


def test_compression_merges_equal_laws_and_no_others():
    def nodes(*output_weights):
        hidden = np.array([[1.0, 0.3], [-1.0, -0.3], [0.2, 1.0]]), np.array([0.1, -0.1, 0.0])
        tree = build_tree(chain([hidden, (np.array([output_weights]), np.zeros(1))]), cube(2), Budget())
        return tree.nodes, compressed(tree).nodes

    assert nodes(1.0, 1.0, 0.0) == (7, 3)
    assert nodes(1.0, -1.0, 0.0) == (7, 1)
    assert nodes(1.0, -1.0, 1e-30) == (7, 7)


@pytest.mark.parametrize("curve", [Activation.TANH, Activation.SIGMOID])
@pytest.mark.parametrize("gain", [2.0, -2.0])
def test_a_clip_after_the_output_activation_splits_cells(curve, gain):
    x = ir.Input(size=2)
    z = build.linear(build.relu(build.affine(x, [[1.0, 0.0], [0.0, 1.0]], [2.0, 0.0])), [[9.0, 0.1]])
    scaled = build.add(build.scale(build.smooth(build.add(z, -18.0), curve), gain), -gain / 2)
    output = build.concat([build.clip(scaled, -0.5, 0.7), z])
    tree = build_tree(ir.Network(x, output), cube(2), Budget())
    points = points_in(tree)
    assert tree.regions == 6
    assert tree.evaluate(points) == pytest.approx(evaluate([output], points)[0])
    assert tree.law(0).weights[0] == pytest.approx([9.0, 0.0])


def test_smooth_hidden_layers_are_refused_with_advice():
    x = ir.Input(size=2)
    hidden = build.smooth(x, Activation.TANH, label="Tanh node 'act'")
    with pytest.raises(UnsupportedModelError, match=r"Tanh node 'act'.*no exact tree.*check.*bounds"):
        build_tree(ir.Network(x, build.linear(hidden, [[1.0, 1.0]])), cube(2), Budget())


def test_points_outside_the_domain_have_no_region():
    domain = replace(cube(2), discrete={1: (Fraction(-1), Fraction(1, 10))})
    tree = build_tree(random_chain(2, 4, 1), domain, Budget())
    regions = tree.locate([[0, np.float32(0.1)], [1.1, 0.1], [0, 0.5], [np.nan, 0.1], [np.inf, -1]])
    assert (regions == NO_REGION).tolist() == [False, True, True, True, True]
    with pytest.raises(BadInputError, match="shape"):
        tree.locate([0.0, 0.1])
    with pytest.raises(BadInputError, match="no region -1"):
        tree.law(NO_REGION)


@settings(max_examples=60)
@given(seeds)
def test_a_point_on_many_hyperplanes_gets_a_region_of_the_tree(seed):
    network, domain = problem(seed)
    tree = build_tree(network, domain, Budget())
    for index, (part, chart) in enumerate(tree.slices):
        patterns = tree.pattern(np.flatnonzero(tree.slice_of(tree.region_leaves) == index)).tolist()
        for point in filter(part.contains, (chart.to_inputs(chart.centre), part.lower, part.upper)):
            region = region_at(network, domain, point)
            assert region.pattern.tolist() in patterns
            neurons = np.flatnonzero(region.policy.defining_neurons(region.pattern[None])[0])
            polytope = region.policy.polytope(region.slice, region.pattern, neurons, region.pattern[neurons])
            assert (polytope.matrix @ np.array(point, float) <= polytope.bounds + 1e-8).all()


@pytest.mark.parametrize(
    ("name", "regions"),
    [
        ("d2_64x64", 5356),
        ("d2_256x256", 94350),
        ("d3_32x32", 28144),
        ("d4_16x16", 11286),
        ("d4_32x32", 317087),
        ("d6_16x16", 435162),
        ("d10_8x8", 12075),
    ],
)
def test_the_published_counts(corpus, name, regions):
    layers = runpy.run_path(str(corpus / "yardsticks" / "nets.py"))["random_layers"](name)
    tree = build_tree(chain(layers), cube(layers[0][0].shape[1]), Budget(jobs=2))
    assert tree.regions == regions
    assert tree.splits.nbytes + tree.patterns.nbytes <= 200 * regions


def test_an_exact_sign_that_overruns_leaves_the_tree_incomplete(monkeypatch):
    def overrun(*_):
        budget.stop.set()
        raise OverrunError

    # Three lines through one point that floats cannot hold: the third only touches two of the cells.
    network, budget = (
        chain(
            [(np.array([[3.0, 0], [0, 3], [3, 3]]), np.array([-1.0, -1, -2])), (np.ones((1, 3)), np.zeros(1))]
        ),
        Budget(),
    )
    assert build_tree(network, cube(2), budget).regions == 6
    monkeypatch.setattr(compiled_enumerator, "exact_sign", overrun)
    assert not build_tree(network, cube(2), budget).complete

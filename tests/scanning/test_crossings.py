"""Walks along lines, against the whole graph and against stepping from one neuron's zero to the next."""

from collections import Counter
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import verifier
from tests.adjacency.test_graph import dense, graph_of
from tests.onnx_models import random_layers
from tests.regions.examples import chain, cube, problem
from verifier.regions.laws import Policy
from verifier.regions.traffic.following import follow
from verifier.runtime.budget import Budget
from verifier.scanning import crossings
from verifier.scanning.extent import Extent
from verifier.scanning.lines import Lines


def walked(network, domain, points, budget=None, max_regions=None):
    lines = Lines.of(Extent.of(domain), np.array(points, float), np.ones(len(points), bool))
    return crossings.walk(Policy.of(network, domain), lines, budget or Budget(), "", max_regions)


def slow_crossings(layers, start, end):
    """Each neuron that switches on a segment, with the position, for a chain of ReLU layers."""
    at, found = 0.0, []
    while True:
        value, rate, zeros = start + (at + 1e-11) * (end - start), end - start, []
        for weights, bias in layers[:-1]:
            value, rate = weights @ value + bias, weights @ rate
            zeros.append(np.where(value * rate < 0, -value / np.where(rate == 0, 1, rate), np.inf))
            value, rate = np.maximum(value, 0), rate * (value > 0)
        zeros = np.concatenate(zeros)
        if (at := at + 1e-11 + zeros.min()) >= 1:
            return found
        found.append((int(zeros.argmin()), at))


def assert_as_slow(walk, layers, points, first_neuron=0):
    expected = [
        (segment, first_neuron + neuron, at)
        for segment, ends in enumerate(pairwise(points))
        for neuron, at in slow_crossings(layers, *ends)
    ]
    found = walk.crossings
    assert len(found.segments) == len(expected) > 1000
    actual = np.column_stack([found.segments, found.neurons, found.shares[:, 1]])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("jobs", [1, 3])
def test_crossings_in_many_inputs_and_many_parts(monkeypatch, jobs):
    monkeypatch.setattr(crossings, "_BLOCK_NUMBERS", 0)
    monkeypatch.setattr(crossings, "_PART_NUMBERS", 0)
    layers, points = random_layers([12, 40, 30, 20, 2]), np.random.default_rng(0).uniform(-1, 1, (70, 12))
    assert_as_slow(walked(chain(layers), cube(12), points, Budget(jobs=jobs)), layers, points)


def test_the_central_policys_crossings(corpus):
    result = verifier.graph(corpus / "grids" / "central_near_trace.yaml", top=1)
    graph = onnx.load(corpus / "grids" / "central.onnx").graph
    stored = {tensor.name: numpy_helper.to_array(tensor).astype(float) for tensor in graph.initializer}
    layers = [[stored[name] for name in node.input[1:]] for node in graph.node if node.op_type == "Gemm"][:3]
    steps = [section.normalize for section in result.spec.input_sections]
    mean, std = np.array([(step.mean, step.std) for step in steps], float).T
    # The neurons before those of the model are the two sides of each input's clip.
    assert_as_slow(result.walk, layers, (result.operation.trace.points - mean) / std, 2 * 37)
    # It was trained on a droop law that has its knees at 0.99 and 1.01 pu.
    [first] = result.abrupt
    assert first.main_input == f"vm_{first.output[1:]}"
    assert abs(first.point[first.main_input] - 1) == pytest.approx(0.01, abs=0.003)


def test_regions_counts_and_measures_are_those_of_the_graph():
    compared = 0
    for seed in range(120):
        network, domain = problem(seed)
        if not (extent := Extent.of(domain)).charts or not extent.charts[0].size:
            continue
        points = np.random.default_rng(seed).permutation(extent.sample(16, seed + 1))
        points[5, extent.charts[0].free[0]] += 2 * extent.widths.max() * (not domain.halfspaces)
        graph, walk = graph_of(network, domain), walked(network, domain, points)
        if graph.geometry.chebyshev(scaled=True)[1].min() < 1e-9:
            continue  # A walk takes a sliver as thin as rounding for one boundary.
        expected, found = follow(graph.tree, points, np.ones(len(points), bool)), walk.traffic
        numbers = graph.locate(walk.region_points(walk.regions))
        assert len({*numbers}) == walk.regions, seed
        assert np.append(numbers, -1)[found.regions].tolist() == expected.regions.tolist(), seed
        assert found.passes.tolist() == expected.passes[numbers].tolist(), seed
        places = expected.find(numbers[found.pairs])
        assert sorted(places) == [*range(len(expected.pairs))], seed
        assert found.crossings.tolist() == expected.crossings[places].tolist(), seed
        assert found.first_rows.tolist() == expected.first_rows[places].tolist(), seed

        # With the exact ranges in place of sampled ones, the measures must agree too.
        follower = crossings.LineFollower(walk.follower.policy, walk.follower.lines)
        vars(follower).update(output_ranges=graph.output_ranges, output_scales=graph.output_scales)
        measured = follower.crossings(np.arange(len(follower.lines.rows)))
        edges = graph.edge_between(*numbers[walk.crossings.regions].T)
        assert measured.cosine_distances == pytest.approx(graph.cosine_distances[edges], abs=1e-9), seed
        kinks = ~graph.may_jump[edges]
        assert measured.strengths[kinks] == pytest.approx(graph.strengths[edges[kinks]], abs=1e-9), seed
        compared += len(edges)
    assert compared > 500


def test_rows_on_boundaries_add_no_regions():
    """|x| switches two neurons at once, and a third has its zero on the domain's boundary."""
    network = dense(([[1], [-1], [1]], [0, 0, 1]), ([[1, 1, 1]], [0]))
    walk = walked(network, cube(1), [[-1], [0], [1], [0], [-1]])
    assert (walk.regions, walk.traffic.crossings.tolist()) == (2, [2])


def test_limits_keep_the_start_of_the_lines(monkeypatch):
    network, points = chain(random_layers([3, 30, 30, 1])), np.random.default_rng(0).uniform(-1, 1, (40, 3))
    whole, part = walked(network, cube(3), points), walked(network, cube(3), points, max_regions=100)
    assert 60 < part.regions <= 100 < whole.regions
    assert (part.stopped_by, part.traffic.complete) == ("the limit of 100 regions was reached", False)
    reached = len(part.row_regions)
    assert part.traffic.unplaced == 40 - reached
    assert (
        part.crossings.regions.tolist()
        == whole.crossings.regions[whole.crossings.segments < reached - 1].tolist()
    )
    assert Counter(part.traffic.regions[:reached]) == Counter(whole.traffic.regions[:reached])

    spent = walked(network, cube(3), points, Budget.start(0))
    assert (spent.regions, spent.stopped_by) == (0, "the time ran out")
    monkeypatch.setattr(crossings, "MOST_CROSSINGS", 10)
    monkeypatch.setattr(crossings, "_PART_NUMBERS", 0)
    assert walked(network, cube(3), points).stopped_by == "the limit of 10 crossings was reached"

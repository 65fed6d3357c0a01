"""The graph against all pairs of regions in exact arithmetic, and against answers worked out by hand."""

import json
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from flint import fmpq_mat
from hypothesis import given, settings

from tests.regions.examples import chain, cube, problem, random_chain, seeds
from verifier.adjacency import export, switching_surfaces
from verifier.adjacency.attributes import records, region_columns
from verifier.adjacency.build import build_graph
from verifier.adjacency.output_ranges import forward
from verifier.adjacency.outward import grow_graph, start_if_too_large
from verifier.adjacency.ranking import find_abrupt
from verifier.adjacency.touching import with_touching
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.lp.exact_simplex import find_interior
from verifier.polytopes.geometry import Geometry
from verifier.polytopes.region_set import RegionSet
from verifier.regions.tree import build_tree
from verifier.runtime.budget import Budget


def outputs_at(graph, points):
    policy = graph.region_set.policy
    return policy.apply_activations(forward(policy, points)[0])


def graph_of(network, domain, jobs=1, max_regions=None):
    return build_graph(build_tree(network, domain, Budget(), max_regions=max_regions), Budget(jobs=jobs))


def dense(*layers):
    return chain([(np.array(weights, float), np.array(bias, float)) for weights, bias in layers])


def pairs_of(graph):
    return sorted(map(tuple, graph.pairs.tolist()))


def by_all_pairs(region_set):
    """The pairs that share a facet and those that meet, from the dimension of each intersection."""
    halfspaces = []
    for region in range(len(region_set)):
        active = region_set.pattern(region)
        neurons = np.flatnonzero(
            region_set.policy.defining_neurons(active[None])[0] & can_switch(region_set.policy)
        )
        halfspaces.append(region_set.frame_of(region).exact_rows(active, neurons))
    facets, touching = [], []
    for a, b in combinations(range(len(region_set)), 2):
        rows = halfspaces[a] + halfspaces[b]
        if region_set.slices[a] == region_set.slices[b] and (
            found := find_interior(len(rows[0]) - 1, rows, [False] * len(rows))
        ):
            touching.append((a, b))
            if fmpq_mat([rows[i] for i in found.tight]).rank() == 1:
                facets.append((a, b))
    return facets, touching


def can_switch(policy):
    activations = np.concatenate([np.zeros(0, int), *(layer.activations for layer in policy.layers.hidden)])
    return activations != Activation.IDENTITY


def pattern_pairs(graph):
    names = [
        (graph.region_set.frames[s].part.lower, bytes(p))
        for s, p in zip(graph.region_set.slices, graph.region_set.patterns, strict=True)
    ]
    return sorted(sorted([names[a], names[b]]) for a, b in graph.pairs.tolist())


@settings(max_examples=70)
@given(seeds)
def test_networks_full_of_coincidences(seed):
    network, domain = problem(seed)
    graph = graph_of(network, domain)
    assert graph.complete
    if not 0 < graph.regions <= 40:
        return
    facets, touching = by_all_pairs(graph.region_set)
    assert pairs_of(graph) == facets
    assert pairs_of(with_touching(graph, Budget())) == touching
    starts = np.array([chart.to_inputs(chart.centre) for _, chart in graph.tree.slices], float)
    grown = grow_graph(network, domain, starts, Budget())
    assert (grown.regions, pattern_pairs(grown)) == (graph.regions, pattern_pairs(graph))


def test_patterns_that_differ_in_one_neuron_need_not_touch():
    # relu(|x| - 1/2) is on at both ends, where the patterns differ only in the sign of x.
    x = ir.Input(size=1)
    folded = build.affine(build.concat([build.relu(x), x]), np.array([[2.0, -1.0]]), np.array([-0.5]))
    graph = graph_of(ir.Network(x, build.relu(folded)), cube(1))
    assert (graph.regions, graph.edges) == (4, 3)
    assert sorted(graph.points[:, 0]) == pytest.approx([-0.5, 0, 0.5])


def test_a_jump_can_put_two_neighbours_behind_one_facet():
    x = ir.Input(size=2)
    side = build.select(build.entry(x, 0), 0.5, -0.25)
    graph = graph_of(
        ir.Network(
            x,
            build.relu(
                build.affine(build.concat([build.entry(x, 1), side]), np.array([[1.0, -1.0]]), np.zeros(1))
            ),
        ),
        cube(2),
    )
    assert pairs_of(graph) == by_all_pairs(graph.region_set)[0]
    assert sorted(graph.facet_sizes()) == pytest.approx([0.25, 0.375, 0.375, 0.5, 0.5])


@pytest.mark.parametrize(
    ("sizes", "bias"),
    [((2, 24, 24, 1), 0.3), ((3, 8, 8, 8, 2), 0.3), ((3, 6, 6, 1), 0.0), ((5, 6, 5, 1), 0.3)],
)
def test_each_facet_is_found_from_both_sides(sizes, bias):
    network, domain = random_chain(*sizes, bias=bias), cube(sizes[0])
    graph = graph_of(network, domain, jobs=2)
    inner = [int((polytope.neurons >= 0).sum()) for polytope in graph.geometry.polytopes()]
    assert np.bincount(graph.pairs.ravel()).tolist() == inner
    laws = graph.region_set.laws()[graph.pairs]
    values = np.einsum("esoi,ei->eso", laws[..., :-1], graph.points) + laws[..., -1]
    for side in (0, 1):
        assert values[:, side] == pytest.approx(outputs_at(graph, graph.points), abs=1e-9)
    corners = graph.geometry.bounding_boxes()[graph.pairs]
    assert (
        (corners[:, :, 0] <= graph.points[:, None] + 1e-9)
        & (graph.points[:, None] <= corners[:, :, 1] + 1e-9)
    ).all()


def test_a_subdivided_square_obeys_eulers_formula():
    graph = graph_of(random_chain(2, 40, 40, 1), cube(2))
    corners, _ = graph.geometry.polygons()
    points = np.unique(corners.round(9) + 0.0, axis=0)
    on_border = (np.abs(points).max(axis=1) == 1).sum()
    assert len(points) - (graph.edges + on_border) + graph.regions == 1
    ends = graph.segments()
    assert np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) / 2 == pytest.approx(graph.facet_sizes(), abs=1e-9)
    assert 2 * graph.radii == pytest.approx(graph.facet_sizes(), abs=1e-7)
    assert graph.output_ranges[0] == pytest.approx(
        [outputs_at(graph, points).min(), outputs_at(graph, points).max()]
    )


def test_the_two_cosine_distances_of_abs():
    x = ir.Input(size=1)
    graph = graph_of(ir.Network(x, build.leaky(x, Fraction(-1))), cube(1))
    # Scaled by the ranges 2 and 1, the slopes are -2 and 2, and the normals' cosine is (1 - 4) / 5.
    assert graph.cosine_distances == pytest.approx([1.6])
    assert graph.coefficient_cosine_distances == pytest.approx([0.0])
    assert np.abs(graph.gain_changes()).ravel() == pytest.approx([2.0])
    assert not graph.jumps.any()


def test_a_zero_law_and_a_constant_output():
    graph = graph_of(dense(([[1]], [0]), ([[1], [0]], [0, 3])), cube(1))
    assert graph.coefficient_cosine_distances.tolist() == [1.0]
    assert graph.output_cosine_distances[0] == pytest.approx([1 - 5**-0.5, 0.0])


def test_an_argmax_has_jumps_in_its_values():
    x = ir.Input(size=2)
    scores = build.affine(x, np.array([[1.0, 0], [0, 1], [-1, -1]]), np.zeros(3))
    graph = graph_of(ir.Network(x, build.argmax(scores, np.array([0, 2, 7]))), cube(2))
    assert sorted(np.abs(graph.jumps[:, 0])) == [2, 5, 7]
    assert not graph.cosine_distances.any()


def test_a_partial_graph_has_the_edges_among_its_regions():
    network, domain = random_chain(3, 10, 10, 1), cube(3)
    whole = graph_of(network, domain)
    for part in (
        graph_of(network, domain, max_regions=60),
        grow_graph(network, domain, [[0.1, 0.2, 0.3]], Budget(), 60),
    ):
        assert not part.complete
        numbers = whole.pattern_table.find(part.region_set.patterns, part.region_set.slices)
        assert (whole.edge_between(*numbers[part.pairs].T) >= 0).all()
        assert part.edges == np.isin(whole.pairs, numbers).all(axis=1).sum()
    assert part.locate([[0.1, 0.2, 0.3], [2, 0, 0]]).tolist() == [0, -1]


def test_a_spent_budget_leaves_the_graph_incomplete():
    tree = build_tree(random_chain(2, 8, 8, 1), cube(2), Budget())
    assert not build_graph(tree, Budget.start(0)).complete


def test_growing_in_many_inputs():
    network, domain = random_chain(12, 64, 64, 2), cube(12)
    start = start_if_too_large(network, domain, 10**6)
    graph = grow_graph(network, domain, [start], Budget(), 30)
    assert graph.regions == 30
    assert graph.locate(graph.geometry.chebyshev()[0]).tolist() == list(range(30))
    assert start_if_too_large(random_chain(12, 6, 1), domain, 10**6) is None


@settings(max_examples=60)
@given(seeds)
def test_a_graphs_pruned_masks_keep_every_facet(seed):
    graph = graph_of(*problem(seed))
    if graph.regions:
        whole = Geometry(RegionSet.of_tree(graph.tree))
        for each, other in zip(graph.geometry.polytopes(), whole.polytopes(), strict=True):
            assert np.array_equal(each.neurons, other.neurons)


@pytest.mark.parametrize("sizes", [(2, 5, 4, 1), (3, 3, 2, 3, 1)])
def test_cones_that_meet_only_at_the_origin_have_no_edge(sizes):
    for seed in range(3):
        graph = graph_of(random_chain(*sizes, seed=seed, bias=0), cube(sizes[0]))
        assert pairs_of(graph) == by_all_pairs(graph.region_set)[0]


@pytest.mark.parametrize("scores", [1, 3])
def test_a_grown_part_has_all_the_edges_among_its_regions(scores):
    network = random_chain(3, 8, 8, scores)
    network = ir.Network(network.input, build.argmax(network.output)) if scores > 1 else network
    whole, part = graph_of(network, cube(3)), grow_graph(network, cube(3), np.zeros((1, 3)), Budget(), 90)
    names = [name for pair in pattern_pairs(part) for name in pair]
    assert part.regions == len(set(names)) == 90
    assert pattern_pairs(part) == [pair for pair in pattern_pairs(whole) if set(pair) <= set(names)]


def test_nothing_depends_on_the_number_of_jobs(monkeypatch):
    monkeypatch.setattr("verifier.polytopes.region_set._BATCH_NUMBERS", 2**13)
    monkeypatch.setattr(switching_surfaces, "_MANY_EDGES", 0)
    monkeypatch.setattr(export, "_PIECE", 100)
    network, results = random_chain(3, 10, 10, 2), []
    for jobs in (1, 3):
        graph = graph_of(network, cube(3), jobs)
        grown = grow_graph(network, cube(3), np.zeros((1, 3)), Budget(jobs=jobs), 300)
        findings = [(found.score, found.edges.tolist()) for found in find_abrupt(graph)]
        texts = [
            b"".join(write(export.GraphExport(each, "abc", "yz", {}, {}, {}, Budget(jobs=jobs))))
            for each in (graph, grown)
            for write in export.FORMATS.values()
        ]
        results.append((findings, texts, graph.output_ranges.tolist()))
    assert results[0] == results[1]


def test_written_numbers_read_back_to_the_last_bit():
    graph = graph_of(random_chain(2, 40, 30, 2), cube(2))
    more = {"odd": np.resize([np.nan, -np.inf, 1e-300, -2.5], graph.regions)}, {"count": -graph.neurons}
    written = json.loads(b"".join(export.as_json(export.GraphExport(graph, "ab", "yz", {}, *more))))
    every = np.arange(graph.regions), np.arange(graph.edges)
    nodes = {"id": every[0]} | region_columns(graph.geometry, every[0]) | more[0]
    links = {"regions": graph.pairs} | graph.edge_columns(every[1]) | more[1]
    assert written["nodes"] == [*records(nodes)]
    assert written["links"] == [*records(links)]
    one_by_one = np.concatenate(
        [graph.region_set.laws(np.array([region])) for region in range(0, graph.regions, 50)]
    )
    assert graph.regions > 1024
    assert graph.laws[::50] == pytest.approx(one_by_one, abs=1e-10)

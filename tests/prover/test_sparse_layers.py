"""The kernels on layers in compressed rows, against the same layers as dense matrices."""

from fractions import Fraction

import numpy as np
import pytest

from tests.queries import at_least, cube
from verifier.core.network import build, ir
from verifier.core.query.formula import TRUE, any_of
from verifier.jit.decorators import kernel
from verifier.jit.simd import LANES
from verifier.prover.bounds import packing
from verifier.prover.bounds.layer_products import backward_layer, forward_layer
from verifier.prover.branching.task_runner import bound_box
from verifier.prover.problem import literal_problem


def thin_network(seed):
    """Has mostly zero weights, a skip connection and a product. Its first layer is too small for tilts."""
    random = np.random.default_rng(seed)

    def layer(source, size):
        weights = random.normal(size=(size, source.size)) * (random.random((size, source.size)) < 0.3)
        return build.affine(source, weights, random.normal(size=size) * 0.2)

    x = ir.Input(size=4)
    first = build.relu(layer(build.relu(layer(x, 3)), 21))
    second = build.relu(build.add(layer(first, 18), layer(x, 18)))
    third = build.concat([build.relu(layer(second, 9)), build.product(layer(second, 2), layer(first, 2))])
    return x, layer(third, 11)


def packed_problem(monkeypatch, seed, is_dense):
    x, y = thin_network(seed)
    goal = any_of([at_least(y, 100, index=k) for k in range(y.size)])
    problem = literal_problem(x, cube(4, Fraction(1, 2)), goal, TRUE, deployed=False)
    monkeypatch.setattr(packing, "is_dense", is_dense)
    assert problem.net.is_sparse[1:].tolist() == [
        not is_dense(layer) for layer in (*problem.layers.hidden, problem.layers.output)
    ]
    return problem


MIXTURES = [lambda layer: False, lambda layer: layer.start % 2 == 0, lambda layer: layer.start % 2 == 1]


@pytest.mark.parametrize("is_dense", MIXTURES)
@pytest.mark.parametrize("seed", range(4))
def test_bounds_and_scores_do_not_depend_on_the_packing(monkeypatch, seed, is_dense):
    points = np.random.default_rng(seed).uniform(-0.5, 0.5, (20, 4))
    results = []
    for choice in (lambda layer: True, is_dense):
        problem = packed_problem(monkeypatch, seed, choice)
        results.append([*bound_box(problem, *problem.domain.outer_box), problem.scores(points)[1]])
    for expected, found in zip(*results, strict=True):
        assert found == pytest.approx(expected, abs=1e-7)


@kernel
def multiply_both_ways(net, layer, forwards, backwards):
    forward_layer(net, layer, forwards)
    backward_layer(net, layer, backwards)


@pytest.mark.parametrize("is_dense", MIXTURES[1:])
def test_products_with_a_layer_match_those_of_its_matrix(monkeypatch, is_dense):
    problem = packed_problem(monkeypatch, 0, is_dense)
    for number, layer in enumerate(problem.layers.hidden, 1):
        lanes = np.random.default_rng(number).normal(size=(len(problem.net.bias), LANES))
        forwards, backwards = lanes.copy(), lanes.copy()
        multiply_both_ways(problem.net, number, forwards, backwards)
        read, own = slice(layer.first_read, layer.start), slice(layer.start, layer.start + layer.size)
        weights, bias = layer.coefficients[:, :-1], layer.coefficients[:, -1:]
        assert forwards[own] == pytest.approx(weights @ lanes[read] + bias)
        assert backwards[read] == pytest.approx(lanes[read] + weights.T @ lanes[own])

"""Lowering with compressed rows and with neurons for shared sums, against dense lowering and fractions."""

from fractions import Fraction

import numpy as np
import pytest

from tests.network.test_lowering import run_exactly
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.compressed_rows import is_dense
from verifier.core.network.envelope import enclose_points
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.network.weights import sparse_linear

FLOAT32 = {"number_type": NumberType.FLOAT32}


def banded(source, size, random, **origin):
    """A layer whose neurons read three neighbouring entries each."""
    rows = np.arange(size)[:, None]
    weights = random.normal(size=(size, 3)).astype(np.float32)
    product = sparse_linear(source, size, rows, (rows + np.arange(3)) % source.size, weights, **origin)
    return build.add(product, random.normal(size=size).astype(np.float32), **origin)


def banded_network(seed, width=200, **origin):
    """Has two products in a row, a scaling, a shuffle and a skip connection."""
    random, x = np.random.default_rng(seed), ir.Input(size=width)
    first = build.relu(banded(x, width + 10, random, **origin), **origin)
    shuffled = build.gather([first, x], random.permutation(2 * width + 10)[:width])
    twice = banded(
        banded(build.scale(shuffled, Fraction(1, 3), **origin), width, random, **origin),
        width,
        random,
        **origin,
    )
    return x, banded(build.relu(build.add(twice, x, **origin), **origin), width, random, **origin)


@pytest.mark.parametrize("deployed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_compressed_layers_are_the_dense_ones(seed, deployed):
    x, y = banded_network(seed, **FLOAT32)
    sparse, dense = (lower_to_layers(y, x, np.ones(x.size), deployed, format1=f) for f in (False, True))
    for ours, full in zip((*sparse.hidden, sparse.output), (*dense.hidden, dense.output), strict=True):
        assert (is_dense(ours), is_dense(full)) == (False, True)
        np.testing.assert_allclose(ours.coefficients, full.coefficients, rtol=1e-12, atol=1e-14)
        np.testing.assert_allclose(ours.runtime_error, full.runtime_error, rtol=1e-6, atol=1e-30)


def test_compressed_layers_compute_the_network_exactly():
    x, y = banded_network(0)
    point = [Fraction(k % 7 - 3, 3) for k in range(x.size)]
    assert run_exactly(lower_to_layers(y, x, np.ones(x.size)), point) == evaluate_exactly([y], point)[0]


def test_a_wide_network_stores_only_its_non_zeros():
    x, y = banded_network(0, width=20_000)
    layers = lower_to_layers(y, x, np.ones(x.size))
    assert sum(layer.pattern.count for layer in (*layers.hidden, layers.output)) < 20 * x.size


@pytest.mark.parametrize("format1", [False, True])
def test_a_broadcast_sum_gets_a_neuron_except_in_format_1(format1):
    x = ir.Input(size=80)
    mean = build.gather([build.linear(x, np.full((1, x.size), Fraction(1, x.size)))], np.zeros(x.size, int))
    y = build.relu(build.subtract(x, mean))
    layers = lower_to_layers(y, x, np.ones(x.size), format1=format1)
    assert [layer.size for layer in layers.hidden] == ([80] if format1 else [1, 80])
    point = [Fraction(k % 5, 4) for k in range(x.size)]
    assert run_exactly(layers, point) == evaluate_exactly([y], point)[0]


def test_a_cube_is_one_neuron_that_encloses_both_roundings():
    x = ir.Input(size=1)
    y = build.product(build.smooth(x, Activation.SQUARE, **FLOAT32), x, **FLOAT32)
    layers = lower_to_layers(y, x, np.full(1, 1e6), deployed=True)
    assert [layer.activations.tolist() for layer in layers.hidden] == [[Activation.CUBE]]
    random = np.random.default_rng(0)
    points = (random.normal(size=(2000, 1)) * 10.0 ** random.integers(-25, 6, (2000, 1))).astype(np.float32)
    centres, radii = enclose_points(layers, points.astype(float))
    assert np.all(np.abs(points * points * points - centres) <= radii)
    assert np.all(radii <= 1e-5 * np.abs(centres) + 1e-35)

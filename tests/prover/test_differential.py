"""Bounds on the difference of similar networks, against plain evaluation."""

from fractions import Fraction

import numpy as np
import pytest

from tests.onnx_models import random_layers
from verifier.core.network import build, ir
from verifier.core.network.activations import RELATIVE, SMOOTH, Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.network.lowering import lower_to_layers
from verifier.network.merging import merged_over_reals
from verifier.prover.differential.bounding import DifferentialBounder, have_same_shape


def curve(kind):
    """A steep function gets an argument from 0.5 to 2.5."""
    if kind.traits.growth != RELATIVE:
        return lambda x: build.smooth(x, kind)
    return lambda x: build.scale(build.smooth(build.add(build.smooth(x, Activation.TANH), 1.5), kind), 0.25)


ACTIVATIONS = {
    "relu": build.relu,
    "leaky": lambda x: build.leaky(x, 0.1),
    "clip": lambda x: build.clip(x, -0.5, 0.7),
    **{kind.label: curve(kind) for kind in SMOOTH},
    "gate": lambda x: build.product(build.smooth(x, Activation.SIGMOID), x),
    "quotient": lambda x: build.quotient(x, build.add(build.smooth(x, Activation.COS), 2.0)),
}


def network(x, layers, activation):
    for weights, bias in layers[:-1]:
        x = activation(build.affine(x, weights, bias))
    return build.smooth(build.clip(build.affine(x, *layers[-1]), -2, 2), Activation.TANH)


def similar_networks(name, change, seed=0):
    random, x = np.random.default_rng(seed), ir.Input(size=2)
    before = [(2 * weights, bias) for weights, bias in random_layers([2, 12, 10, 9, 1], seed)]
    after = [tuple(a * (1 + change * random.normal(size=a.shape)) for a in layer) for layer in before]
    nodes = [network(x, layers, ACTIVATIONS[name]) for layers in (before, after)]
    layers = [lower_to_layers(node, x, np.full(2, 4.0), keep=[node]) for node in nodes]
    assert have_same_shape(*layers)
    return nodes, DifferentialBounder(*layers)


@pytest.mark.parametrize("change", [0, 1e-6, 0.003, 0.3])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_bounds_hold_on_boxes_of_every_size(name, change):
    (nodes, bounder), random = similar_networks(name, change), np.random.default_rng(1)
    centres, radii = random.uniform(-2, 2, (400, 2)), 10 ** random.uniform(-5, 0.3, (400, 1))
    bounds = bounder.bound(centres - radii, centres + radii)
    steps = random.uniform(-1.5, 1.5, (40, 400, 2)).clip(-1, 1)
    old, new = evaluate(nodes, (centres + steps * radii).reshape(-1, 2))
    values = (new - old).reshape(40, 400)
    assert np.all((bounds.low <= values) & (values <= bounds.high))
    assert np.median((bounds.high - bounds.low)[0, radii[:, 0] < 1e-4]) < 1e-3


@pytest.mark.parametrize("kind", [kind for kind in SMOOTH if kind.traits.growth == RELATIVE])
def test_a_steep_neuron_is_bounded_across_the_edge_of_its_domain(kind):
    x, random = ir.Input(size=1), np.random.default_rng(2)
    old, new = (
        lower_to_layers(build.smooth(build.scale(x, gain), kind), x, np.full(1, 9.0)) for gain in (2, 2.25)
    )
    centres, radii = random.normal(size=(300, 1)) ** 3 / 9, 10 ** random.uniform(-9, 0, (300, 1))
    bounds = DifferentialBounder(old, new).bound(centres - radii, centres + radii)
    points = (centres + radii * np.linspace(-1, 1, 41)).T
    values = kind.traits.value(2.25 * points) - kind.traits.value(2 * points)
    assert np.all((bounds.low <= values) & (values <= bounds.high))
    assert np.isfinite(bounds.high - bounds.low).all()


@pytest.mark.parametrize("name", ["relu", "tanh", "swish", "exp", "reciprocal", "hard_tanh", "gate"])
def test_the_slack_scales_with_the_change(name):
    low = np.random.default_rng(1).uniform(-2, 2, (100, 2))
    large, small = (similar_networks(name, change)[1].bound(low, low + 0.3) for change in (1e-3, 1e-5))
    assert (small.high - small.low).sum() < (large.high - large.low).sum() / 80


def test_only_equal_operations_are_merged():
    x, tenth = ir.Input(size=2), Fraction(1, 10)
    different = [
        build.scale(x, 0.1),
        build.scale(x, [tenth, tenth]),
        build.scale(x, [tenth, tenth + Fraction(1, 10**30)]),
        build.scale(x, 0.1, irrational=True),
        build.leaky(x, 0.1),
        build.gather([x], [1, 0]),
        build.gather([x], [0]),
        build.argmax(x),
        build.argmax(x, last_wins_ties=True),
        build.maximum(x, 0.0),
        build.minimum(x, 0.0),
        build.select(x, x, 0.0),
        build.select(x, 0.0, x),
        x,
    ]
    assert len(set(merged_over_reals(different))) == len(different)
    same = [build.relu(x), build.maximum(build.constant([-0.0, 0]), build.add(build.cast(x), 0.0))]
    assert len(set(merged_over_reals(same))) == 1

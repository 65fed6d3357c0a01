"""Lowered layers against exact evaluation of the IR."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.onnx_models import random_layers, save_dense
from tests.queries import applied, dense_network, kinked_networks
from verifier.core.network import build, forms, ir
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.envelope import enclose_points
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals, to_fractions
from verifier.network.guard import compare_with_runtime
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import UnsupportedModelError


def run_exactly(layers, point):
    values = list(point)
    for layer in (*layers.hidden, layers.output):
        preactivations = layer.exact_coefficients @ np.array([*values[layer.first_read :], 1], object)
        acts = {
            Activation.IDENTITY: lambda z: z,
            Activation.RELU: lambda z: max(z, 0),
            Activation.STEP: lambda z: int(z > 0),
        }
        values += [acts[kind](z) for kind, z in zip(layer.activations, preactivations, strict=True)]
    return values[layers.output.start :]


@settings(max_examples=80)
@given(kinked_networks(outputs=3), st.lists(st.integers(-4, 4), min_size=3, max_size=3), st.booleans())
def test_exact_coefficients_compute_the_network_and_floats_enclose_them(network, quarters, last_wins_ties):
    x, y = network
    scaled = build.scale(y, Fraction(1, 3))
    output = build.concat([scaled, build.argmax(scaled, [5, Fraction(1, 10), -2], last_wins_ties)])
    layers, point = lower_to_layers(output, x, np.ones(x.size)), [Fraction(q, 4) for q in quarters[: x.size]]
    [expected] = evaluate_exactly([output], point)
    assert run_exactly(layers, point) == expected
    for layer in (*layers.hidden, layers.output):
        assert np.all(
            abs(layer.exact_coefficients - to_fractions(layer.coefficients))
            <= to_fractions(layer.coefficient_error)
        )
    centres, radii = enclose_points(layers, np.array([point], float))
    assert np.all(abs(to_fractions(centres[0]) - expected) <= to_fractions(radii[0]))


@pytest.mark.parametrize("activation", SMOOTH)
def test_smooth_activations_products_and_softmax(activation):
    x, y = dense_network((2, 4, 3), activation=lambda z: build.product(applied(activation, z), z))
    output = build.concat([y, build.softmax(y), build.softmax(y, log=True)])
    point = [Fraction(1, 4), Fraction(-7, 8)]
    centres, radii = enclose_points(lower_to_layers(output, x, np.ones(2)), np.array([point], float))
    assert np.all(
        abs(to_fractions(centres[0]) - evaluate_exactly([output], point)[0]) <= to_fractions(radii[0])
    )
    assert radii.max() < 1e-9


def test_a_wider_domain_gets_wider_gates():
    x = ir.Input(size=1)
    y = build.select(x, build.scale(x, 3.0), build.scale(x, -1.0))
    for max_abs in (1, 1000):
        assert run_exactly(lower_to_layers(y, x, np.array([float(max_abs)])), [Fraction(-max_abs)]) == [
            max_abs
        ]


def test_rounding_to_a_type_is_not_done_twice():
    just_above_a_tie = 1 + Fraction(1, 2**24) + Fraction(1, 2**80)
    assert NumberType.FLOAT32.round(just_above_a_tie) == 1 + 2.0**-23
    assert NumberType.FLOAT32.round(1 + Fraction(1, 2**24)) == 1


def test_a_misread_model_is_refused(tmp_path):
    network = load_model(save_dense(tmp_path / "m.onnx", random_layers([3, 8, 1]))).network
    points = np.random.default_rng(0).uniform(-1, 1, (8, 3))
    compare_with_runtime(network, points)
    result, feed = network.output.args
    misread = build.model_call(build.add(result, 1e-4), feed, network.output.runtime.runtime)
    with pytest.raises(UnsupportedModelError, match="onnxruntime gives"):
        compare_with_runtime(ir.Network(network.input, misread), points)


def test_a_coefficient_that_underflows_is_not_dropped():
    x = y = ir.Input(size=1)
    for factor in (1e-200, 1e-200, 1e200, 1e200):
        y = build.scale(y, factor)
    centres, radii = enclose_points(lower_to_layers(y, x, np.array([10.0])), np.array([[10.0]]))
    assert abs(centres[0, 0] - 10) <= radii[0, 0]


@pytest.mark.parametrize("count", [2, 3, 4, 100])
def test_a_softmax_takes_few_neurons(count):
    x = ir.Input(size=count)
    scores = np.random.default_rng(0).normal(size=(1, count))
    layers = lower_to_layers(build.softmax(x), x, np.abs(scores[0]))
    assert layers.neuron_count <= 4 * count
    assert enclose_points(layers, scores)[0] == pytest.approx(np.exp(scores) / np.exp(scores).sum())


@pytest.mark.parametrize("kind", NumberType)
@pytest.mark.parametrize("third", [1 / 3, Fraction(1, 3)])
def test_an_affine_form_equals_its_product_and_sum(kind, third):
    weights = Rationals([[third, 0, -2], [0, 0, 0], [2.0**-140, 5, 0]])
    bias, x = Rationals([0.0, third, -7.0]), forms.Variables(np.array([2, 3, 7]))
    fused = forms.affine(x, weights, bias, kind)
    apart = forms.add(forms.linear(x, weights, kind), forms.constant(bias), kind)
    assert np.array_equal(fused.exact(), apart.exact())
    for name in (
        "columns",
        "coefficients",
        "coefficient_error",
        "runtime_error",
        "term_sizes",
        "run_roundoff",
    ):
        np.testing.assert_allclose(getattr(fused, name), getattr(apart, name), rtol=1e-15, err_msg=name)


@pytest.mark.parametrize("terms", [(1000.0, 0.3, -1000.0), (2048.0, 1.0, -2048.0), (0.1, 0.2, 0.4)])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_product_with_a_computed_constant_takes_no_neuron_and_keeps_its_error(terms, is_first):
    """The constant is a sum that cancels in float16. It is broadcast, and the other factor is a sum too."""
    half, terms, x = {"number_type": NumberType.FLOAT16}, np.array(terms, np.float16), ir.Input(size=2)
    total = build.add(build.add(build.constant(terms[0]), terms[1], **half), terms[2], **half)
    factors = [build.add(x, 0.5, **half), build.gather([total], [0, 0])]
    y = build.product(*factors[:: -1 if is_first else 1], **half)
    points = np.random.default_rng(0).uniform(-4, 4, (50, 2)).astype(np.float16)
    real, deployed = (lower_to_layers(y, x, np.full(2, 4.0), deployed) for deployed in (False, True))
    assert real.neuron_count == deployed.neuron_count == 0
    point = to_fractions(points[0])
    assert run_exactly(real, point) == [*(point + Fraction(1, 2)) * to_fractions(terms).sum()]
    centres, radii = enclose_points(deployed, points.astype(float))
    assert np.all(abs((points + np.float16(0.5)) * (terms[0] + terms[1] + terms[2]) - centres) <= radii)


def test_a_product_with_an_inexact_one_is_rounded():
    half, x = NumberType.FLOAT16, forms.Variables(np.array([1]))
    one = forms.with_error(forms.constant(Rationals([1.0])), 2.0**-10, 0.0)
    error = forms.end_run(forms.times_constant(x, one, half)).runtime_error[0]
    value = np.float16(1.5)
    assert value * np.float16(1 + 2.0**-10) - value <= error @ [1, value]


def test_the_envelope_holds_a_square_that_underflows():
    x = ir.Input(size=1)
    y = build.scale(build.smooth(x, Activation.SQUARE), 1e290)
    centres, radii = enclose_points(lower_to_layers(y, x, np.ones(1)), np.array([[1e-170]]))
    assert abs(centres[0, 0] - 1e-50) <= radii[0, 0]

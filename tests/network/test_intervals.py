"""Interval arithmetic on the IR, and the bound on rounding errors, against exact values and onnxruntime."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from tests.network.onnx_io.enclosure import read
from tests.network.onnx_io.random_graphs import RandomGraph
from tests.onnx_models import make_model, node
from tests.queries import applied
from verifier.core.network import build, ir
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.exact import IndefiniteError, evaluate_exactly
from verifier.core.network.intervals import intervals
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.rounding_error import output_rounding_error
from verifier.runtime.errors import BadInputError, UnsupportedModelError

STEPS = [
    *(lambda z, h, a=a: applied(a, z) for a in SMOOTH if a is not Activation.EXP),
    lambda z, h: build.smooth(build.minimum(z, 30.0), Activation.EXP),
    lambda z, h: build.leaky(z, [-1, Fraction(1, 3)]),
    lambda z, h: build.scale(z, [Fraction(-1, 10**400), 7]),
    lambda z, h: build.affine(z, [[1, -2], [0, Fraction(1, 3)]], [Fraction(1, 10), 0]),
    lambda z, h: build.select(z, h, z),
    lambda z, h: build.ceil(z),
    lambda z, h: build.nearest_integer(z),
    lambda z, h: build.softmax(z),
    lambda z, h: build.softmax(z, log=True),
    lambda z, h: build.concat([build.argmax(z, [-3, 2]), build.entry(h, 0)]),
    build.add,
    build.subtract,
    build.product,
    build.maximum,
    build.minimum,
]
ENDS = st.sampled_from([0.0, 0.5, -0.5, 1.0, 1e-200, -1e-200]) | st.floats(-3, 3)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.lists(ENDS, min_size=6, max_size=6))
def test_intervals_enclose_the_exact_values(steps, ends):
    nodes = [ir.Input(size=2)]
    for step in steps:
        nodes.append(step(nodes[-1], nodes[len(nodes) // 2 - 1]))
    low, inside, high = np.sort(np.reshape(ends, (3, 2)), axis=0)
    ranges = intervals(nodes, (low, high), deployed=False)
    for point in (low, inside, high, [low[0], high[1]]):
        try:
            exact = evaluate_exactly(nodes, [*map(Fraction, point)])
        except IndefiniteError:
            continue
        for each, values in zip(nodes, exact, strict=True):
            least, most = (end.astype(object) for end in ranges[each])
            assert np.all((least <= values) & (values <= most))


@settings(max_examples=80)
@given(st.integers(0, 2**32), st.sampled_from([0, 1e-3, 1]))
def test_onnxruntime_stays_within_the_intervals_and_the_rounding_error(seed, radius):
    random = np.random.default_rng(seed)
    try:
        network, runtime = read(RandomGraph(seed).model(), is_isolated=True)
        centre = random.normal(size=network.input.size)
        points = centre + radius * random.uniform(-1, 1, (8, len(centre)))
        results = runtime.run(points)  # onnxruntime may lack a kernel, refuse an index, or crash.
    except (UnsupportedModelError, BadInputError):
        reject()
    box = centre - radius, centre + radius
    if first_overflow([network.output], box) is not None:
        reject()
    low, high = intervals([network.output], box, deployed=True)[network.output]
    assert not np.any((results < low) | (results > high))
    layers = lower_to_layers(network.output, network.input, np.abs(centre) + radius, deployed=True)
    if (error := output_rounding_error(layers, box)) < np.inf:
        [[exact, *_]] = evaluate_exactly([network.output], [*map(Fraction, points[0])])
        assert abs(Fraction(results[0, 0]) - exact) <= error


def test_a_sum_of_squares_keeps_its_sign_as_deployed():
    nodes = [node("Mul", "x x", "s"), node("ReduceMean", "s", "m"), node("Add", "m epsilon")]
    network, _ = read(make_model(nodes, {"x": [1, 64]}, {"epsilon": 1e-5}))
    [low], _ = intervals([network.output], (np.full(64, -1e3), np.full(64, 1e3)), True)[network.output]
    assert low == pytest.approx(1e-5, rel=1e-3)


@pytest.mark.parametrize("operator", ["Exp", "Log", "Sqrt", "Reciprocal", "Sin"])
def test_the_rounding_error_of_products_and_steep_functions_is_small(operator):
    network, runtime = read(make_model([node(operator, "x", "f"), node("Mul", "f x")], {"x": [1, 1]}))
    box, points = (np.array([0.25]), np.array([3.0])), np.linspace(0.25, 3, 200)[:, None]
    error = output_rounding_error(lower_to_layers(network.output, network.input, box[1], deployed=True), box)
    exact = [evaluate_exactly([network.output], [Fraction(x)])[0][0] for [x] in points]
    assert np.abs(runtime.run(points)[:, 0] - np.array(exact, float)).max() <= error < 1e-3

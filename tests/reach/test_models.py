"""One step's Taylor models enclose each function at every point, in ball arithmetic, and are tight."""

import itertools
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from tests.dynamics import write
from tests.onnx_models import node, random_layers, save_graph
from tests.reach.enclosing import monomials
from tests.reach.loops import reach_queries
from verifier.core.network.activations import Activation, runtime_error
from verifier.core.network.lowering import lower_to_layers
from verifier.core.reach.propagation import propagate
from verifier.core.reach.query import Propagator, Start, balls_of
from verifier.core.reach.workspace import COUNT, GOES_ON

RADII = 0, 1e-12, 1e-6, 1e-3, 0.05, 0.3, 0.8, 2.5
ZERO = arb(0)
FUNCTIONS = {
    "x/3 - 0.7*y + 0.1": lambda x, y: x / 3 - 7 * y / 10 + arb(1) / 10,
    "x*y": lambda x, y: x * y,
    "(x*y - x)*(x*x + y)": lambda x, y: (x * y - x) * (x * x + y),
    "(x*y + x)**2": lambda x, y: (x * y + x) * (x * y + x),
    "x**3": lambda x, y: x * x * x,
    "sin(x)": lambda x, y: x.sin(),
    "cos(3*x + y)": lambda x, y: (3 * x + y).cos(),
    "tanh(x)": lambda x, y: x.tanh(),
    "tanh(9*x*y)": lambda x, y: (9 * x * y).tanh(),
    "exp(x)": lambda x, y: x.exp(),
    "log(abs(x) + 0.125)": lambda x, y: (abs(x) + 0.125).log(),
    "sqrt(abs(x))": lambda x, y: abs(x).sqrt(),
    "1/(abs(x) + 0.125)": lambda x, y: 1 / (abs(x) + 0.125),
    "1/(-abs(x) - 0.125)": lambda x, y: 1 / (-abs(x) - 0.125),
    "softsign(x)": lambda x, y: x / (1 + abs(x)),
    "max(x, y)": lambda x, y: x.max(y),
    "ceil(x)": lambda x, y: x.ceil(),
    "floor(4*x - y)": lambda x, y: (4 * x - y).floor(),
    "x*y if x > y else y - 1": lambda x, y: x * y if x > y else y - 1,
}
ACTIVATIONS = {
    "Relu": lambda z: z.max(ZERO),
    "Tanh": arb.tanh,
    "Sigmoid": lambda z: 1 / (1 + (-z).exp()),
    "Softplus": lambda z: z.exp().log1p(),
    "Erf": arb.erf,
}


@pytest.fixture(autouse=True)
def _precisely():
    with ctx.workprec(400):
        yield


def query_for(folder, following, layers):
    """Makes z the value of an expression."""
    return reach_queries(
        write(
            folder,
            *layers,
            inputs={"x": [-9, 9], "y": [-9, 9]},
            plant={"states": {"z": [-1e9, 1e9]}, "next": {"x": 0, "y": 0, "z": following}},
            properties=[{"name": "it", "from": "z == 0", "steps": 1, "always": "z + u <= 99"}],
            arithmetic="real",
        )
    ).directly(1)


def remainders(query, function, places, boxes_per_radius):
    """Asserts that some set's model of z encloses the function at each place. Returns their remainders."""
    propagator, rng, found = Propagator(query), random.Random(0), {radius: [] for radius in RADII}
    sets, first = propagator.work.sets, propagator.work.most_sets
    for radius in RADII * boxes_per_radius:
        middle = np.array([rng.uniform(-2, 2) * rng.choice([1, radius or 1]), rng.uniform(-2, 2), 0])
        box = middle + np.outer([-radius, radius], [1, rng.choice([1, 0.01]), 0])
        propagator.begin(box)
        assert propagate(query.system, query.claim, propagator.work, 1) == GOES_ON
        rows = [s * sets.rows + 2 for s in range(first, first + propagator.work.counters[COUNT])]
        models = [[*map(arb, sets.coefficients[row, :6])] for row in rows]
        rests = [
            sum(map(arb, np.abs(sets.coefficients[row, 6:]).tolist()), arb(sets.errors[row])) for row in rows
        ]
        for place in places:
            point = (arb(c) + arb(r) * e for (c, r), e in zip(balls_of(*box), place, strict=False))
            value, known = function(*point), monomials([*map(arb, place)])
            assert any(
                abs(value - np.dot(model, known)) <= rest for model, rest in zip(models, rests, strict=True)
            ), (box, place)
        found[radius].append(float(max(rests)))
    return {radius: np.median(each) for radius, each in found.items()}


@pytest.mark.parametrize("text", FUNCTIONS)
def test_a_function_is_within_its_model(tmp_path, text):
    places = [*itertools.product([-1, -0.5, -0.125, 0, 0.5, 0.75, 1], [-1, 0, 1])]
    found = remainders(query_for(tmp_path, text, [[([[0, 0]], [0])]]), FUNCTIONS[text], places, 5)
    assert found[0] < 1e-11
    assert found[1e-3] < 1e-5


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_network_with_wide_layers_is_within_its_model(tmp_path, activation):
    layers = [(np.float32(w), np.float32(b)) for w, b in random_layers([2, 17, 18, 1], seed=1)]
    exact = [[np.vectorize(lambda x: arb(float(x)))(each) for each in layer] for layer in layers]

    def network(*values):
        for weights, bias in exact[:-1]:
            values = [*map(ACTIVATIONS[activation], weights @ values + bias)]
        return (exact[-1][0] @ values + exact[-1][1])[0]

    places = [*itertools.product([-1, 1], repeat=2), (0, 0.5)]
    found = remainders(query_for(tmp_path, "u", [layers, activation]), network, places, 2)
    assert found[0] < 1e-11
    assert found[1e-3] < 1e-4


def test_errors_that_cancel_between_neurons_are_not_added_up(tmp_path):
    """Each of 16 equal neurons is |x|, and the output takes their mean from one: back-substitution sees 0."""
    hidden = [[1, 0], [-1, 0]], [0, 0]
    copies = np.ones((16, 2)), np.full(16, 99)
    layers = [hidden, copies, (np.eye(16), np.zeros(16)), ([np.eye(16)[0] - Fraction(1, 16)], [0])]
    found = remainders(query_for(tmp_path, "u", [layers]), lambda x, y: ZERO, [(1, 1), (0, 0)], 3)
    assert found[2.5] < 1e-6


@pytest.mark.parametrize("operator", ["Add", "Mul"])
def test_a_policy_is_within_its_model_at_each_value_of_the_generators(tmp_path, monkeypatch, operator):
    """It is curved enough for products with summaries. The generators of x and y are nearly parallel."""
    monkeypatch.setattr("verifier.core.reach.query._MOST_PARAMETERS", 1)
    rng, axes = np.random.default_rng(0), np.array([[1, 1, 0.25], [0.5, 1, -0.25], [0, 0, 0]])
    v, w = np.float32([[1], [-0.5]] + rng.normal(size=(2, 2, 16)) / 8)
    nodes = [node("MatMul", "x v", "a"), node("MatMul", "x w", "b"), node("Tanh", "b", "t")]
    nodes += [node(operator, "a t", "h"), node("MatMul", "h sum")]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 2]}, {"v": v, "w": w, "sum": [[1.0]] * 16})
    query = query_for(tmp_path, "u", [None])
    query = replace(query, start=Start(np.zeros(3), axes, np.outer([-1, 1], [1.0, 1, 1]), {}))
    assert query.system.policy.is_curved
    propagator = Propagator(query)
    for radius in (1e-3, 0.03, 0.3) * 2:
        box = rng.uniform(-1, 1, 3) + np.outer([-radius, radius], [1, 0.5, 0.25])
        propagator.begin(box)
        assert propagate(query.system, query.claim, propagator.work, 1) == GOES_ON
        sets, (centre, radii) = propagator.work.sets, balls_of(*box).T
        row = propagator.work.most_sets * sets.rows + 2
        rest = np.abs(sets.coefficients[row, 6:]).sum() + sets.errors[row]
        assert rest < 30 * radius**2
        for place in itertools.product([-1, 0, 1], repeat=3):
            inputs = axes[:2] @ (centre + radii * place)
            value = {"Add": np.add, "Mul": np.multiply}[operator](inputs @ v, np.tanh(inputs @ w)).sum()
            assert abs(value - sets.coefficients[row, :6] @ [*monomials(place[:1]), 0, *place[1:]]) <= rest


def highest_rounding(layers, inputs):
    """Returns the outputs when every step rounds up by all that its layer allows."""
    values = np.array(inputs)
    for layer in (*layers.hidden, layers.output):
        read = np.append(values[layer.first_read :], 1)
        sums = layer.coefficients @ read + layer.runtime_error @ np.abs(read)
        for z, code, roundoff, partner in zip(
            sums, layer.activations, layer.roundoff, layer.partners, strict=True
        ):
            traits = Activation(code).traits
            value = traits.value(z) + traits.is_smooth * runtime_error(code, roundoff, abs(z))
            values = np.append(values, value * (values[partner] if partner >= 0 else 1))
    return values[layers.output.start :]


def test_the_deployed_models_rounding_is_within_the_bounds(tmp_path):
    """All weights and values are positive, so the errors add up and the bound is nearly met."""
    rng = np.random.default_rng(0)
    shapes = {"u": (2, 16), "v": (16, 16), "w": (16, 16), "sum": (16, 1)}
    weights = {name: np.float32(rng.uniform(size=shape) / 8) for name, shape in shapes.items()}
    nodes = [node("MatMul", "x u", "a"), node("Tanh", "a", "b"), node("MatMul", "b v", "c")]
    nodes += [node("Tanh", "c", "d"), node("MatMul", "d w", "e"), node("Mul", "e d", "f")]
    save_graph(tmp_path / "policy.onnx", [*nodes, node("MatMul", "f sum")], {"x": [1, 2]}, weights)
    claim = {"from": "x == 1 and y == 2", "steps": 1, "always": "x + u <= 99"}
    keys = {"inputs": {"x": [-9, 9], "y": [-9, 9]}, "plant": {"next": {"x": 0, "y": 0}}}
    queries = reach_queries(write(tmp_path, None, properties=[claim], **keys))
    propagator, rows = Propagator(queries.directly(1)), queries.rows
    propagator.run(queries.start.box)
    [highest] = highest_rounding(lower_to_layers(rows.sampled, rows.input, np.full(3, 9.0), True), [1, 2, 0])
    low, high = propagator.work.boxes[0, 2]
    assert highest <= high <= highest + 0.01 * (high - low)

"""LSTM, GRU and RNN are read as onnxruntime runs them."""

import numpy as np
import pytest

from tests.network.onnx_io.enclosure import assert_read_as_run, enclosed_radii, read
from tests.onnx_models import make_model, node
from verifier.runtime.errors import BadInputError

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
FEATURES, WIDTH = 2, 3


def recurrent(operator, optional="b _ h", length=1, batch=1, lengths=None, **attributes):
    """A model whose output `y` joins all outputs of the node. The states `h` and `c` are inputs."""
    rng, rows = np.random.default_rng(1), GATES[operator] * WIDTH
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    shapes = {"w": (rows, FEATURES), "r": (rows, WIDTH), "b": (2 * rows,), "p": (3 * WIDTH,)}
    constants = {name: rng.normal(0, 0.6, (directions, *shape)).tolist() for name, shape in shapes.items()}
    constants["lengths"] = np.array(lengths or [length] * batch, np.int32)
    states = {name: (directions, batch, WIDTH) for name in "hc" if name in optional.split()}
    outputs = ["all", "hidden", "cell"][: 3 if operator == "LSTM" else 2]
    nodes = [
        node(operator, f"x w r {optional}", " ".join(outputs), **{"hidden_size": WIDTH} | attributes),
        *(node("Flatten", name, f"flat_{name}", axis=0) for name in outputs),
        node("Concat", " ".join(f"flat_{name}" for name in outputs), axis=1),
    ]
    return make_model(nodes, {"x": (length, batch, FEATURES), **states}, constants)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optional": ""},
        {"optional": "_ lengths h", "clip": 0.4},
        {"direction": "reverse", "length": 2},
        {"direction": "bidirectional", "length": 2, "batch": 2},
    ],
    ids=str,
)
def test_common_attributes(operator, options):
    assert_read_as_run(recurrent(operator, **options), tolerance=5e-3)


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("LSTM", {"optional": "b _ h c"}),
        ("LSTM", {"optional": "b _ h c p", "clip": 0.5}),
        ("LSTM", {"optional": "b _ _ c p", "input_forget": 1}),
        ("LSTM", {"activations": ["HardSigmoid", "relu", "Elu"]}),
        (
            "LSTM",
            {
                "activations": ["Affine", "ScaledTanh", "LeakyRelu"],
                "activation_alpha": [0.3, 0.7, 0.2],
                "activation_beta": [0.1, 1.5],
            },
        ),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.5, "optional": "_ _ h"}),
        ("GRU", {"activations": ["Tanh", "ThresholdedRelu"], "activation_alpha": [0.3]}),
        (
            "GRU",
            {"activations": ["Sigmoid", "Elu", "HardSigmoid", "LeakyRelu"], "direction": "bidirectional"},
        ),
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"activations": ["Sigmoid", "Relu"], "direction": "bidirectional"}),
    ],
    ids=str,
)
def test_attributes_of_one_operator(operator, options):
    assert_read_as_run(recurrent(operator, **options), tolerance=5e-3)


@pytest.mark.parametrize("operator", GATES)
def test_saturated_and_tiny_gates_stay_within_the_envelope(operator):
    model, rng = recurrent(operator), np.random.default_rng(2)
    points = rng.normal(size=(300, FEATURES + WIDTH)) * 10 ** rng.uniform(-4, 4, (300, 1))
    assert np.isfinite(enclosed_radii(model, points)).all()


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("LSTM", {"layout": 1}, "'layout' 1"),
        ("LSTM", {"activations": ["Sigmoid", "Softplus", "Tanh"]}, "'activations' has 'Softplus'"),
        ("LSTM", {"activations": ["Sigmoid"]}, "'activations' must have 3 names"),
        ("RNN", {"activations": ["Elu"]}, "'activations' has 'Elu'"),
        ("GRU", {"activations": ["Sigmoid", "ThresholdedRelu"]}, "'activation_alpha' has no value"),
        ("GRU", {"clip": -1.0}, "'clip' must be positive"),
        ("GRU", {"direction": "sideways"}, "'direction' must be"),
        ("GRU", {"hidden_size": 2}, "its input W has the shape"),
        ("RNN", {"optional": "b lengths", "length": 2, "lengths": [1]}, "sequence_lens must give"),
        ("RNN", {"length": 257}, "257 recurrent steps"),
    ],
)
def test_refusals_name_the_attribute(operator, options, message):
    with pytest.raises(BadInputError, match=message):
        read(recurrent(operator, **options))

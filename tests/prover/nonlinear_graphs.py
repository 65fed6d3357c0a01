"""Random ONNX graphs of nonlinear steps, which are defined on all inputs."""

from itertools import count

import numpy as np

from tests.onnx_models import node, save_graph

# Each step is a list of nodes. It reads the pre-activations a and b, and the last node gives its value.
_POSITIVE = [("Mul", "b b", "square"), ("Add", "square half", "positive")]
STEPS = {
    **{name: [(name, "a")] for name in ("Relu", "Tanh", "Sin", "Cos", "Softsign")},
    **{name: [(name, "a")] for name in ("Floor", "Ceil", "Round", "Sign")},
    **{name: [*_POSITIVE, (name, "positive")] for name in ("Sqrt", "Log", "Reciprocal")},
    "Mul": [("Mul", "a b")],
    "Div": [*_POSITIVE, ("Div", "a positive")],
    "Square": [("Pow", "a two")],
    "Cube": [("Pow", "a three")],
    "Exp": [("Softsign", "a", "small"), ("Mul", "small two", "power"), ("Exp", "power")],
    "Tan": [("Tanh", "a", "angle"), ("Tan", "angle")],
    "Gate": [("Sigmoid", "a", "gate"), ("Mul", "gate b")],
    "LayerNormalization": [("LayerNormalization", "a ones")],
}


def save_nonlinear(path, steps, seed, inputs=2, width=3, dtype=np.float32):
    """Saves a graph with one output, and with affine layers before, between and after the steps."""
    random, nodes, numbers = np.random.default_rng(seed), [], count()
    constants = {"half": 0.5, "two": 2.0, "three": 3.0, "ones": np.ones(width)}

    def affine(source, before, after, name):
        weights, bias = f"w{next(numbers)}", f"c{next(numbers)}"
        constants[weights] = random.normal(size=(before, after)) * 1.2 / np.sqrt(before)
        constants[bias] = random.normal(size=after) * 0.3
        nodes.append(node("Gemm", f"{source} {weights} {bias}", name))

    value, size = "x", inputs
    for layer, step in enumerate(steps):
        for name in "ab":
            affine(value, size, width, f"{name}{layer}")
        for operator, reads, *result in STEPS[step]:
            value, size = f"{result[0] if result else 'h'}{layer}", width
            reads = " ".join(name if name in constants else f"{name}{layer}" for name in reads.split())
            nodes.append(node(operator, reads, value))
    affine(value, size, 1, "y")
    stored = {name: np.asarray(value, dtype) for name, value in constants.items()}
    return save_graph(path, nodes, {"x": ["batch", inputs]}, stored, dtype=dtype)

"""Small policies and specs to repair, and onnxruntime as the judge of the result."""

import json

import numpy as np
import onnxruntime

import verifier
from tests.onnx_models import random_layers, save_dense

BOX = {"a": [-1, 1], "b": [-1, 1]}
POINTS = np.random.default_rng(1).uniform(-1, 1, (4000, 2)).astype(np.float32)
A, B = POINTS.T.astype(float)
RISING = [([[1, 0.25]], [0])]
"""One layer, which gives a + b/4."""


def claims(*pairs):
    """Properties from `then`, or from `(when, then)`. They are named p0, p1 and so on."""
    written = [
        dict(zip(("when", "then"), p, strict=True)) if isinstance(p, tuple) else {"then": p} for p in pairs
    ]
    return [{"name": f"p{k}", **each} for k, each in enumerate(written)]


def write(folder, properties, layers=RISING, activation="Relu", final=None, saved=None, **keys):
    """The spec's path. Without `layers`, the model must be there already."""
    if layers is not None:
        layers = random_layers(layers) if isinstance(layers[0], int) else layers
        save_dense(folder / "policy.onnx", layers, activation, final=final, **saved or {})
    spec = {"model": "policy.onnx", "inputs": BOX, "outputs": ["u"], "properties": properties, **keys}
    (folder / "spec.yaml").write_text(json.dumps(spec, indent=1), "utf-8")
    return folder / "spec.yaml"


def attempt(path, **options):
    return verifier.repair(path, path.with_name("new.onnx"), **{"jobs": 1, "timeout": 120, **options})


def run(path, points=POINTS):
    """The first output for a whole batch, [points, numbers]."""
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: points})[0].reshape(len(points), -1)


def repaired(path, points=POINTS, **options):
    """The result, and onnxruntime's outputs before and after."""
    result = attempt(path, **options)
    assert result.repaired, (result.left, result.notes)
    return result, run(path.with_name("policy.onnx"), points), run(result.saved_to, points)

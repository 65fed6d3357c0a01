"""Holds onnxruntime's results to the rounding envelope of our reading of a model."""

from pathlib import Path

import numpy as np

from verifier.core.network.envelope import enclose_points
from verifier.core.network.lowering import lower_to_layers
from verifier.core.onnx.model import read_graph


def read(model, output="y", is_isolated=False):
    """Returns the network and the runtime, which by default is in this process."""
    graph, runtime = read_graph(Path("test.onnx"), model, model.SerializeToString(), [output], is_isolated)
    return graph.network, runtime


def enclosed_radii(model, points=None, output="y"):
    """Asserts that onnxruntime stays within the envelope, and returns its radii, [points, outputs]."""
    network, runtime = read(model, output)
    if points is None:
        points = np.random.default_rng(0).normal(size=(12, network.input.size))
    layers = lower_to_layers(network.output, network.input, np.abs(points).max(axis=0), deployed=True)
    centres, radii = enclose_points(layers, points)
    distances = np.abs(runtime.run(points) - centres)
    assert np.all(distances <= radii), np.nanmax(distances / radii)
    return radii


def assert_read_as_run(model, output="y", tolerance=2e-3):
    """Asserts that onnxruntime stays within an envelope that is too narrow to hide a misreading."""
    assert enclosed_radii(model, output=output).max() < tolerance

"""Builds a small ReLU network to take the place of a policy that is too large to prove."""

from collections.abc import Sequence

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.intervals import intervals
from verifier.core.spec.spec import Spec
from verifier.network.onnx_io.writing import model_like
from verifier.repairing.request import CannotRepairError
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import UnsupportedModelError

# Tuning: no verdict's soundness depends on these.
_BIAS_SIZE = 0.3
_CONSTANT_SPREAD = 1e-6
"""An input that varies by less than this share of its size is not scaled by its spread."""


def _is_last_layer(node: ir.Node) -> bool:
    """Tells whether a node that is reached from the output is a dense layer, with its bias if it has one."""
    kinds = {*map(type, node.args)}
    return isinstance(node, ir.Linear) or (isinstance(node, ir.Add) and kinds == {ir.Linear, ir.Constant})


def untrained_student(
    spec: Spec, hidden: Sequence[int], states: Floats, random: np.random.Generator
) -> bytes:
    """Returns a file with random hidden layers, and with what the original does behind its last layer.

    So a final tanh, clip or argmax stays. The layers read the graph's inputs, standardised on the states.
    """
    x, result = spec.model.network.input, build.real_valued(spec.model.network.output)
    behind_layers = ir.ancestry([result], lambda node: () if _is_last_layer(node) else node.args)
    if not (heads := [*filter(_is_last_layer, behind_layers)]):
        raise CannotRepairError("the policy has no dense layer for a new network to replace")
    call = next(node for node in ir.ancestry([spec.output]) if isinstance(node, ir.ModelCall))
    [feeds] = map(np.nan_to_num, evaluate([call.args[1]], states))
    spread, sizes = feeds.std(axis=0), np.abs(feeds).max(axis=0)
    spread = np.where(spread > _CONSTANT_SPREAD * sizes, spread, sizes + 1)
    read: ir.Node = x
    if spec.unbounded:  # A proof over an unbounded range needs a clip in front of the network.
        read = build.clip(x, *intervals([call.args[1]], spec.domain.outer_box, False)[call.args[1]])
    layer = build.scale(build.add(read, -feeds.mean(axis=0)), 1 / spread)
    for width in hidden:
        weights = random.normal(0, np.sqrt(2 / layer.size), (width, layer.size))
        layer = build.relu(build.affine(layer, weights, random.normal(0, _BIAS_SIZE, width)))
    swaps = {}
    for head, values in zip(heads, evaluate(heads, feeds), strict=True):
        weights = random.normal(
            0, (values.std(axis=0).mean() or 1) / np.sqrt(layer.size), (head.size, layer.size)
        )
        swaps[head] = build.affine(layer, weights, values.mean(axis=0))
    try:
        return model_like(spec.model, ir.Network(x, *ir.substitute([result], swaps)))
    except UnsupportedModelError as error:
        raise CannotRepairError(f"behind the last layer, {error.problem}") from None

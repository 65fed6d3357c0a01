"""Tests whether a graph mixes the rows of a batch. That only gives a warning: verdicts are for one row."""

from typing import Any

import numpy as np

from verifier.core.network import ir
from verifier.core.onnx.model import Model
from verifier.core.onnx.runtime import OnnxRuntime
from verifier.network.guard import guard_of
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import UnsupportedModelError


def mixes_rows(model: Model, probes: Floats) -> bool:
    """Tells whether onnxruntime, given the probes as one batch, leaves the envelope of a batch of one."""
    call, runtime, inputs = model.network.output, model.runtime, model.inputs
    is_fixed = np.repeat([item.batch_axis is None for item in inputs], [item.size for item in inputs])
    if is_fixed.all() or not len(probes) or not isinstance(call, ir.ModelCall):
        return False
    points, guard = np.where(is_fixed, probes[0], probes), guard_of(call)
    observed = _run_as_batch(runtime, points)
    return observed is not None and guard.first_mismatch(points, observed) is not None


def _run_as_batch(runtime: OnnxRuntime, inputs: Floats) -> Floats | None:
    """Runs all points as one batch. Returns [points, outputs], NaN if the result has no row for each.

    None if the graph takes no such batch. An input without a dynamic axis is the first point's.
    """
    feeds, count = runtime.feeds_of(inputs), len(inputs)
    together = {
        item.name: feeds[item.name][0, ...]
        if item.batch_axis is None
        else np.concatenate(feeds[item.name], item.batch_axis)
        for item in runtime.inputs
    }
    try:
        one, many = runtime.run_feeds([{name: feed[0, ...] for name, feed in feeds.items()}, together])
    except UnsupportedModelError:
        return None
    return np.hstack([_by_row(alone, batched, count) for alone, batched in zip(one, many, strict=True)])


def _by_row(one: Any, many: Any, count: int) -> Floats:
    """Splits an output's array for a batch into [points, entries], given its array for one point."""
    if many.shape == one.shape:
        rows = [many] * count
    elif many.size != count * one.size:
        return np.full((count, one.size), np.nan)
    else:
        # A graph that squeezes its result drops the batch's axis for one row.
        lengths = zip(many.shape, one.shape, strict=False) if many.ndim == one.ndim else ()
        axis = next((axis for axis, (a, b) in enumerate(lengths) if a != b), 0)
        rows = np.split(many, count, axis) if many.shape[axis] % count == 0 else [many]
    return np.array(rows, np.float64).reshape(count, one.size)

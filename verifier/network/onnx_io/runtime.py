"""A model file as onnxruntime runs it."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from verifier.arrays import Floats
from verifier.errors import UnsupportedModelError
from verifier.network.number_types import NumberType
from verifier.network.onnx_io import versions

_FATAL_ONLY = 4


@dataclass(frozen=True)
class GraphInput:
    name: str
    shape: tuple[int | str, ...]
    """As declared. A dynamic axis is given by its name."""
    number_type: NumberType

    @property
    def point_shape(self) -> tuple[int, ...]:
        """The shape for a batch of one."""
        return tuple(1 if isinstance(length, str) else length for length in self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.point_shape)


@dataclass(frozen=True, eq=False)
class OnnxRuntime:
    """One output of a model, on one CPU thread and with the default graph optimisations."""

    path: Path
    content: bytes = field(repr=False)
    inputs: tuple[GraphInput, ...]
    output_name: str
    output_size: int
    takes_batches: bool

    @cached_property
    def input_types(self) -> tuple[NumberType, ...]:
        return tuple(item.number_type for item in self.inputs for _ in range(item.size))

    def run(self, inputs: Floats) -> Floats:
        points = np.asarray(inputs, np.float64)
        if points.ndim != 2 or points.shape[1] != len(self.input_types):
            raise ValueError(f"expected [points, {len(self.input_types)}], got {list(points.shape)}")
        feeds, start = {}, 0
        with np.errstate(over="ignore"):
            for item in self.inputs:
                columns = points[:, start : start + item.size].astype(item.number_type.value, order="C")
                feeds[item.name] = columns.reshape(len(points), *item.point_shape)
                start += item.size
        outputs = np.empty((len(points), self.output_size))
        if self.takes_batches and len(points) > 1:
            try:
                self._fill(outputs, {name: feed[:, 0] for name, feed in feeds.items()})
            except UnsupportedModelError:
                pass  # A branch beside our output may be fixed to one row.
            else:
                return outputs
        for row in range(len(points)):
            self._fill(outputs[row], {name: feed[row, ...] for name, feed in feeds.items()})
        return outputs

    def _fill(self, outputs: Floats, feeds: dict[str, Any]) -> None:
        session = self._session
        try:
            outputs[...] = session.run([self.output_name], feeds)[0].reshape(outputs.shape)
        except Exception as error:  # onnxruntime's errors have no narrower common base.
            raise self._refusal(error) from error

    @cached_property
    def _session(self) -> Any:
        # Its official builds report to their maker by default. Only the variable stops all of that, and only
        # before the import; the call covers a program that has imported it already.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        start = partial(
            onnxruntime.InferenceSession,
            sess_options=options,
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
        )
        try:
            return start(self.content)
        except Exception as error:
            with suppress(Exception):
                return start(versions.restate(self.content))
            raise self._refusal(error) from error

    def _refusal(self, error: Exception) -> UnsupportedModelError:
        reason = " ".join(str(error).split())
        return UnsupportedModelError(f"onnxruntime cannot run this model: {reason}", self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

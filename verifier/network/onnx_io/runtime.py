"""A model file as onnxruntime runs it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from verifier.arrays import Floats
from verifier.errors import UnsupportedModelError
from verifier.network.number_types import NumberType

_OLDEST_RUNNABLE_OPSET = 7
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
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        errors = []
        for content in self._versions():
            try:
                return onnxruntime.InferenceSession(
                    content, options, providers=["CPUExecutionProvider"], enable_fallback=False
                )
            except Exception as error:
                errors.append(error)
        raise self._refusal(errors[-1]) from errors[-1]

    def _versions(self) -> Iterator[bytes]:
        """The file itself, then the same graph under version numbers that onnxruntime may know."""
        yield self.content
        from onnx import version_converter

        model = onnx.ModelProto.FromString(self.content)
        opsets = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        try:
            if min(opsets, default=_OLDEST_RUNNABLE_OPSET) < _OLDEST_RUNNABLE_OPSET:
                model = version_converter.convert_version(model, _OLDEST_RUNNABLE_OPSET)
            # From IR version 4 on, weights need not be listed as inputs.
            oldest = max(onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), 4)
        except Exception:  # The first error is then the one to report.
            return
        model.ir_version = min(model.ir_version, oldest)
        yield model.SerializeToString()

    def _refusal(self, error: Exception) -> UnsupportedModelError:
        reason = " ".join(str(error).split())
        return UnsupportedModelError(f"onnxruntime cannot run this model: {reason}", self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

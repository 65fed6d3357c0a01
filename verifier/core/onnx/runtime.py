"""Runs a model's file in onnxruntime, in this process or, if the file is unusual, in a worker process."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from verifier.core.network.number_types import NumberType
from verifier.core.onnx.session import CrashError, Feeds, Session
from verifier.core.onnx.tensors import FLOAT_TYPES, Array, DType
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import RuntimeMismatchError, UnsupportedModelError

if TYPE_CHECKING:
    from verifier.core.onnx.isolation import IsolatedSession

_USUAL_OPERATORS = frozenset(
    """Abs Add ArgMax Cast Clip Concat Constant ConstantOfShape Div Elu Exp Expand Flatten Gather
    GatherElements Gemm Identity LeakyRelu Log LogSoftmax MatMul Max Min Mul Neg Pow ReduceLogSumExp
    ReduceMean ReduceSum Relu Reshape Shape Sigmoid Slice Softmax Softplus Sqrt Squeeze Sub Tanh
    Unsqueeze""".split()  # noqa: SIM905
)
"""Those that Stable-Baselines3 and the like export for dense policies."""


def is_usual(model: onnx.ModelProto) -> bool:
    """Tells whether the file is a dense float32 policy. Those run in this process, which saves 0.15 s."""
    graph, float32 = model.graph, onnx.TensorProto.FLOAT
    if model.functions or graph.sparse_initializer:
        return False
    types = {item.name: item.type.tensor_type.elem_type for item in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        kind = _type_of_result(node, types)
        # An integer division by zero ends the process.
        if node.domain or node.op_type not in _USUAL_OPERATORS or (node.op_type == "Div" and kind != float32):
            return False
        types.update(dict.fromkeys(node.output, kind))
    return set(types.values()) <= {float32, onnx.TensorProto.INT64}


def _type_of_result(node: onnx.NodeProto, types: Mapping[str, int]) -> int:
    if node.op_type in ("ArgMax", "Shape"):
        return onnx.TensorProto.INT64
    for attribute in node.attribute:
        if attribute.name in ("to", "value"):
            return int(attribute.i if attribute.name == "to" else attribute.t.data_type)
    return types.get(next(iter(node.input), ""), onnx.TensorProto.UNDEFINED)


@dataclass(frozen=True)
class GraphInput:
    """One input tensor of a model's graph."""

    name: str
    shape: tuple[int | str, ...]
    """As declared. A dynamic axis is given by its name."""
    dtype: DType
    is_read: bool = True
    """False if the chosen outputs do not depend on its values."""

    @property
    def number_type(self) -> NumberType:
        """EXACT for integers and Booleans."""
        return FLOAT_TYPES.get(self.dtype, NumberType.EXACT)

    @property
    def point_shape(self) -> tuple[int, ...]:
        """The shape for a batch of one."""
        return tuple(1 if isinstance(length, str) else length for length in self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.point_shape)

    @property
    def batch_axis(self) -> int | None:
        """The dynamic axis, if there is just one."""
        axes = [axis for axis, length in enumerate(self.shape) if isinstance(length, str)]
        return axes[0] if len(axes) == 1 else None

    def received(self, feed: Floats) -> Array:
        """Converts to the input's type. An integer or Boolean is the nearest one, the lower in a tie."""
        if self.dtype.kind == "b":
            return np.ascontiguousarray(feed > 0.5)
        if self.dtype.kind != "f":
            feed = np.floor(feed) + (feed > np.floor(feed) + 0.5)
        with np.errstate(over="ignore", invalid="ignore"):
            return feed.astype(self.dtype, order="C")


@dataclass(frozen=True, eq=False)
class OnnxRuntime:
    """Runs chosen tensors of a model, on one CPU thread and with the default graph optimisations."""

    path: Path
    content: bytes = field(repr=False)
    inputs: tuple[GraphInput, ...]
    output_names: tuple[str, ...]
    output_sizes: tuple[int, ...]
    takes_batches: bool
    """The graph is known to treat the rows of a batch independently, so that many points can run at once."""
    is_isolated: bool = False
    """It runs in a worker process."""
    inner_tensors: tuple[tuple[str, DType], ...] = ()
    """The outputs that the file does not declare. They are declared in the copy that runs."""

    @cached_property
    def input_types(self) -> tuple[NumberType, ...]:
        return tuple(item.number_type for item in self.inputs for _ in range(item.size))

    def run(self, inputs: Floats) -> Floats:
        """Maps [points, inputs] to [points, outputs], each point as if in a batch of one."""
        feeds, count = self.feeds_of(inputs), len(inputs)
        if self.takes_batches and count > 1:
            with suppress(UnsupportedModelError):  # A branch beside our output may be fixed to one row.
                return self.as_rows(
                    self.run_feeds([{name: feed[:, 0] for name, feed in feeds.items()}]), count
                )
        rows = [{name: feed[row, ...] for name, feed in feeds.items()} for row in range(count)]
        return self.as_rows(self.run_feeds(rows), count)

    def feeds_of(self, inputs: Floats) -> dict[str, Any]:
        """Returns for each graph input an array of [points, *shape for a batch of one]."""
        points = np.asarray(inputs, np.float64)
        if points.ndim != 2 or points.shape[1] != len(self.input_types):
            raise ValueError(f"expected [points, {len(self.input_types)}], got {list(points.shape)}")
        feeds, start = {}, 0
        for item in self.inputs:
            columns = item.received(points[:, start : start + item.size])
            feeds[item.name] = columns.reshape(len(points), *item.point_shape)
            start += item.size
        return feeds

    def as_rows(self, results: Sequence[Sequence[Any]], count: int) -> Floats:
        """Joins onnxruntime's arrays, by run and then by output, to [count, outputs]."""
        try:
            parts = [
                np.array([arrays[i] for arrays in results], np.float64).reshape(count, size)
                for i, size in enumerate(self.output_sizes)
            ]
        except ValueError as error:
            size = sum(self.output_sizes)
            problem = f"onnxruntime's output does not have {size} number(s), as the graph's does"
            raise RuntimeMismatchError(problem, self.path) from error
        return np.hstack(parts)

    def run_feeds(self, runs: Sequence[Feeds]) -> list[Any]:
        session = self._session
        try:
            return session.run(self.output_names, runs)
        except Exception as error:  # onnxruntime's errors have no narrower common base.
            raise self._refusal(error) from error

    @cached_property
    def _session(self) -> "Session | IsolatedSession":
        start: type[Session | IsolatedSession] = Session
        if self.is_isolated:
            from verifier.core.onnx import isolation

            start = isolation.IsolatedSession
        content = _with_outputs(self.content, self.inner_tensors) if self.inner_tensors else self.content
        try:
            return start(content)
        except Exception as error:
            from verifier.core.onnx import versions

            with suppress(Exception):
                if not isinstance(error, CrashError):
                    return start(versions.restate(content))
            raise self._refusal(error) from error

    def _refusal(self, error: Exception) -> UnsupportedModelError:
        reason = " ".join(str(error).split())
        return UnsupportedModelError(f"onnxruntime cannot run this model: {reason}", self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}


def _with_outputs(content: bytes, added: Sequence[tuple[str, DType]]) -> bytes:
    model, helper = onnx.ModelProto.FromString(content), onnx.helper
    for name, dtype in added:
        model.graph.output.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        )
    return bytes(model.SerializeToString())

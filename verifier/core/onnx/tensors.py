"""The value of a tensor while a graph is read: a constant array, `Symbolic` or `Opaque`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import limits
from verifier.runtime.arrays import Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError, UnsupportedModelError

Array = NDArray[Any]
Shape = tuple[int, ...]
DType = np.dtype[Any]

FLOAT_TYPES: dict[DType, NumberType] = {
    np.dtype(kind.value): kind for kind in (NumberType.FLOAT16, NumberType.FLOAT32, NumberType.FLOAT64)
}
_PLAIN_TYPES = "FLOAT16 FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_DTYPES: dict[int, DType] = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code)
    for code in map(onnx.TensorProto.DataType.Value, _PLAIN_TYPES.split())
}


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A tensor whose entries are the entries `index` of an IR node. Reshaping touches only the index."""

    node: ir.Node
    index: Indices
    dtype: DType
    folded: Array | None = None
    """The node's rounded value, if it comes from constants by operations whose result IEEE 754 fixes."""

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    @property
    def size(self) -> int:
        return self.index.size

    @cached_property
    def flat(self) -> ir.Node:
        """A node that holds the entries in row-major order."""
        limits.require_at_most(self.size, limits.MAX_WIDTH, "entries in one layer")
        if not self.size:
            raise UnsupportedModelError("a tensor is empty")
        picked = build.gather([self.node], self.index)
        if picked is self.node or not isinstance(self.node, ir.Gather):
            return picked
        # A piece of a concatenation is that piece again, so that patterns are seen across the two.
        index, start = self.node.index[self.index], 0
        lowest, highest = int(index.min()), int(index.max())
        for source in self.node.args:
            if start <= lowest and highest < start + source.size:
                return build.gather([source], index - start)
            start += source.size
        return build.gather(self.node.args, index)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSumExp(Symbolic):
    """The result of a ReduceLogSumExp. Subtracted from its own scores, it gives their LogSoftmax."""

    scores: Symbolic
    axes: tuple[int, ...]


class Standardised(Symbolic):
    """A spelled-out `(x - mean) / sqrt(variance + epsilon)` that has been recognised."""


@dataclass(frozen=True, eq=False)
class Opaque:
    """A tensor that the IR cannot express. That is an error only once its value is needed."""

    error: BadInputError
    shape: Shape | None = None
    dtype: DType | None = None
    is_explanatory: bool = False
    """The error says what kind of model this is, and so outranks others on the same path."""


Tensor = Symbolic | Array
Value = Tensor | Opaque


def dtype_of(code: int) -> DType:
    """Returns the numpy type for an ONNX element type, or refuses it."""
    if code == onnx.TensorProto.STRING:
        raise UnsupportedModelError(
            "text is not supported. If these are class labels, fit the classifier on integer labels"
        )
    if code not in _DTYPES:
        raise UnsupportedModelError(f"the type {type_name(code)} is not supported")
    return _DTYPES[code]


def type_name(code: int) -> str:
    """Names any ONNX element type, for a message."""
    if code in _DTYPES:
        return _DTYPES[code].name
    known = code in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(code)).lower() if known else f"number {code}"


def to_array(tensor: onnx.TensorProto) -> Array:
    """Reads a stored tensor, and refuses one that is damaged."""
    dtype_of(tensor.data_type)
    if tensor.data_location == onnx.TensorProto.EXTERNAL or min(tensor.dims, default=0) < 0:
        raise BadInputError("the stored tensor is damaged")
    try:
        values = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise BadInputError(f"the stored tensor is damaged ({error})") from error
    if values.dtype == np.bool_ and {*tensor.raw_data, *tensor.int32_data} - {0, 1}:
        raise BadInputError("the stored tensor is damaged (a Boolean is neither 0 nor 1)")
    return values


def shaped(node: ir.Node, shape: Sequence[int], dtype: DType, folded: Array | None = None) -> Symbolic:
    """Returns the tensor that holds the node's entries in row-major order."""
    index = np.arange(node.size, dtype=np.int64).reshape(shape)
    tensor = Symbolic(node, index, dtype, None if folded is None else folded.ravel())
    if 0 < node.size <= limits.MAX_WIDTH:
        vars(tensor)["flat"] = node
    return tensor


def symbolic(x: Tensor) -> Symbolic:
    """Makes a constant array a node, and returns a `Symbolic` as it is."""
    if isinstance(x, Symbolic):
        return x
    limits.require_at_most(x.size, limits.MAX_WIDTH, "entries in one layer")
    return shaped(build.constant(exact(x).ravel()), x.shape, x.dtype, x)


def flat(x: Tensor) -> ir.Node:
    return symbolic(x).flat


def exact(values: Array) -> Array:
    """Converts integers to floats where that loses nothing, since the IR takes floats fastest."""
    if values.dtype.kind != "f" and np.abs(values.astype(np.float64)).max(initial=0) < 2**53:
        return values.astype(np.float64)
    return values


def known(x: Tensor) -> Array | None:
    """Returns the tensor's value in the runtime, if that is a constant and certain."""
    if not isinstance(x, Symbolic):
        return x
    return None if x.folded is None else np.asarray(x.folded[x.index])


def move(x: Tensor, rearrange: Callable[[Array], Any]) -> Tensor:
    """Applies a numpy function that only moves, drops or repeats entries."""
    if isinstance(x, Symbolic):
        return replace(x, index=np.asarray(rearrange(x.index)))
    return np.asarray(rearrange(x))


def expand(x: Tensor, shape: Shape) -> Tensor:
    """Broadcasts a tensor to a shape."""
    if x.shape == shape:
        return x
    limits.entries(shape)
    return move(x, lambda entries: np.broadcast_to(entries, shape))


def per_channel(values: Tensor, shape: Shape) -> Tensor:
    """Broadcasts one value for each channel to `shape`, whose second axis is the channels."""
    ones = (1,) * (len(shape) - 1 - values.ndim)
    return expand(move(values, lambda entries: entries.reshape(entries.shape + ones)), shape)


def broadcast(*tensors: Tensor) -> list[Tensor]:
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    return [expand(x, shape) for x in tensors]


def same(x: ir.Node, y: ir.Node) -> bool:
    """Tells whether two nodes are one, or pick the same entries."""
    if isinstance(x, ir.Gather) and isinstance(y, ir.Gather):
        return x.args == y.args and np.array_equal(x.index, y.index)
    return x is y


def is_constant(node: ir.Node, value: float) -> bool:
    return isinstance(node, ir.Constant) and node.values.are_all(value)


def grouped(index: Indices, axes: Sequence[int]) -> Indices:
    """Returns [groups, entries]: a row for each group of entries that an operator over `axes` combines."""
    if not index.size:
        raise UnsupportedModelError("a tensor is empty")
    kept = [axis for axis in range(index.ndim) if axis not in axes]
    width = int(np.prod([index.shape[axis] for axis in axes]))
    return index.transpose(*kept, *sorted(axes)).reshape(-1, width)


def reduced_shape(shape: Shape, axes: Sequence[int], keep: bool) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes)

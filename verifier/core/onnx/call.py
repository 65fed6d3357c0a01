"""One ONNX node with its arguments, as the converter of its operator sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import limits, tensors
from verifier.core.onnx.tensors import Array, DType, Opaque, Symbolic, Tensor, Value
from verifier.runtime.errors import BadInputError, UnsupportedModelError

if TYPE_CHECKING:
    from verifier.core.onnx.standardising import Standardisation

SUPPORTED = "docs/operators.md lists the supported operators"


class OpaqueArgumentError(Exception):
    """An operator needs the value of a tensor that the IR cannot express."""


@dataclass(frozen=True)
class GraphNotes:
    """What converters record about the whole graph, beside its nodes."""

    requirements: list[tuple[ir.Node, str]] = field(default_factory=list)
    """The margin and the reason of each `ir.Requirement`."""
    standardisations: dict[ir.Node, "Standardisation"] = field(default_factory=dict)
    """By their results."""


@dataclass(frozen=True)
class NodeCall:
    """A node's operator, arguments and attributes."""

    operator: str
    label: str
    opset: int
    args: Sequence[Value | None]
    attributes: dict[str, Any]
    """With the defaults that ONNX gives for this opset."""
    output_count: int
    counter: limits.EntryCounter
    varies: Sequence[bool]
    """Whether each argument's values depend on the input. The runtime may fold any other into a constant."""
    notes: GraphNotes

    def has(self, position: int) -> bool:
        return position < len(self.args) and self.args[position] is not None

    def tensor(self, position: int = 0) -> Tensor:
        value = self.args[position] if position < len(self.args) else None
        if value is None:
            raise BadInputError(f"input {position + 1} is missing")
        if isinstance(value, Opaque):
            raise OpaqueArgumentError
        return value

    def optional(self, position: int) -> Tensor | None:
        return self.tensor(position) if self.has(position) else None

    def alike(self, first: int = 0) -> list[Tensor]:
        """Returns the arguments from `first` on, which must share one type."""
        found = [self.tensor(position) for position in range(first, len(self.args))]
        require_one_type(*found)
        return found

    def floats(self, position: int = 0) -> Symbolic:
        x = self.tensor(position)
        if x.dtype not in tensors.FLOAT_TYPES:
            raise UnsupportedModelError(f"it is supported for floating-point tensors, not for {x.dtype}")
        return tensors.symbolic(x)

    def constant(self, position: int) -> Array:
        values = tensors.known(self.tensor(position))
        if values is None:
            raise UnsupportedModelError(
                f"input {position + 1} must be a constant, but it depends on the model's input "
                "or on how the runtime rounds"
            )
        return values

    def integers(self, name: str, position: int) -> list[int] | None:
        """Returns a list that older opsets give as an attribute and newer ones as an input."""
        if not self.has(position):
            return self.attributes.get(name)
        values = self.constant(position)
        if values.dtype.kind != "i" or values.size > limits.MAX_WIDTH:
            raise BadInputError(f"'{name}' must be a short list of integers")
        return [int(value) for value in values.ravel()]

    def indices(self, position: int) -> Array:
        index = self.constant(position)
        if index.dtype.kind != "i":
            raise BadInputError("its indices must be integers")
        return index

    def axis(self, rank: int) -> int:
        return normalize_axis_index(self.attributes["axis"], rank)

    def reduced_axes(self) -> tuple[int, ...]:
        rank = self.tensor().ndim
        if axes := self.integers("axes", 1):
            return normalize_axis_tuple(axes, rank)
        return () if self.attributes.get("noop_with_empty_axes") else tuple(range(rank))

    def origin(self, dtype: DType) -> build.Origin:
        return {"number_type": tensors.FLOAT_TYPES.get(dtype, NumberType.EXACT), "label": self.label}

    def require(self, margin: ir.Node, reason: str) -> None:
        """Leaves the model undefined wherever an entry of `margin` is not positive."""
        self.notes.requirements.append((margin, f"{self.label}: {reason}"))

    def standardised(self, standardisation: "Standardisation") -> ir.Node:
        result = standardisation.quotient().result
        self.notes.standardisations[result] = standardisation
        return result

    def reciprocals(self, divisors: Array) -> Array:
        if not np.isfinite(divisors).all():
            raise BadInputError("a constant is NaN or infinite")
        if not divisors.all():
            raise BadInputError("it divides by zero")
        self.counter.add_objects(divisors.size)
        return np.array([1 / Fraction(value) for value in divisors.ravel().tolist()], object)


def require_one_type(*found: Tensor) -> None:
    if any(x.dtype != found[0].dtype for x in found):
        raise BadInputError(f"its inputs differ in type: {', '.join(str(x.dtype) for x in found)}")


Converter = Callable[[NodeCall], Value | list[Value]]
"""Converts a node to the values of its outputs."""


def entrywise(make_node: Callable[[NodeCall, ir.Node, build.Origin], ir.Node]) -> Converter:
    """Makes the converter of an operator that maps each entry of a floating-point tensor by itself."""

    def read(call: NodeCall) -> Value:
        x = call.floats()
        return tensors.shaped(make_node(call, x.flat, call.origin(x.dtype)), x.shape, x.dtype)

    return read

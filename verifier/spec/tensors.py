"""Lists a model's graph inputs and outputs as its file declares them, and names the numbers in them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from verifier.core.onnx import files
from verifier.core.onnx.runtime import GraphInput
from verifier.core.spec.names import as_name, canonical

MOST_LISTED = 12
"""More numbers than this are declared as one run of names."""

_MADE_UP = re.compile(r"onnx::.*|[^A-Za-z]*|input\.\d+")
"""Names that an exporter gave for want of one."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int | str, ...]
    """A dynamic axis is given by its name."""
    type: str

    def __str__(self) -> str:
        return f"{self.name!r}: {self.type}[{', '.join(map(str, self.shape))}]"


def tensor_of(graph_input: GraphInput) -> Tensor:
    return Tensor(graph_input.name, graph_input.shape, graph_input.dtype.name)


def graph_outputs(path: Path) -> tuple[Tensor, ...]:
    with files.errors_in(path):
        outputs = files.parse_file(path)[0].graph.output
    return tuple(map(_declared, outputs))


def _declared(output: onnx.ValueInfoProto) -> Tensor:
    tensor = output.type.tensor_type
    shape = tuple(axis.dim_value or axis.dim_param or "?" for axis in tensor.shape.dim)
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return Tensor(
            output.name, shape, (output.type.WhichOneof("value") or "unknown").removesuffix("_type")
        )
    return Tensor(output.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)


def numbered(stem: str, count: int) -> list[str]:
    separator = "" if len(stem) == 1 else "_"
    return [f"{stem}{separator}{i}" for i in range(count)]


def input_names(inputs: Sequence[GraphInput], reserved: Sequence[str]) -> list[list[str]]:
    """Names the numbers of each graph input after it. No name comes twice, or is among the reserved ones."""
    taken, groups = {*reserved}, []
    for each in inputs:
        stem = "x" if _MADE_UP.fullmatch(each.name) else as_name(each.name)
        names = [stem] if each.size == 1 and len(stem) > 1 else numbered(stem, each.size)
        while taken.intersection(map(canonical, names)):
            names = numbered(stem := f"{stem}_in", each.size)
        taken.update(map(canonical, names))
        groups.append(names)
    return groups

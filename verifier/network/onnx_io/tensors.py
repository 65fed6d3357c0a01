"""Lists a model's graph inputs and outputs as its file declares them."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from verifier.core.onnx import files
from verifier.core.onnx.runtime import GraphInput


@dataclass(frozen=True)
class Tensor:
    """A graph's input or output, as the file declares it."""

    name: str
    shape: tuple[int | str, ...]
    """A dynamic axis is given by its name."""
    type: str

    def __str__(self) -> str:
        return f"{self.name!r}: {self.type}[{', '.join(map(str, self.shape))}]"


def tensor_of(graph_input: GraphInput) -> Tensor:
    return Tensor(graph_input.name, graph_input.shape, graph_input.dtype.name)


def graph_outputs(path: Path) -> tuple[Tensor, ...]:
    """Lists the outputs of a model's graph, without converting it."""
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

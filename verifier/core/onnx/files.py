"""Parses an ONNX file, gzipped or not, and embeds its external data."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from verifier.core.onnx import limits, tensors
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_ZIP_OR_PICKLE = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_NO_WEIGHTS = {".onnx", ".gz", ".json", ".yaml", ".yml"}
_EXTERNAL_KEYS = {"location", "offset", "length", "checksum"}
_HOW_TO_EXPORT = (
    "this is a zip or pickle archive, such as Stable-Baselines3 and PyTorch save, and not an ONNX file. "
    "Opening one can run code, so export the deterministic policy yourself: "
    "torch.onnx.export(actor, (example_observation,), 'policy.onnx')"
)


@contextmanager
def errors_in(path: Path) -> Iterator[None]:
    """Names the model's file in each refusal, and turns a failed allocation into one."""
    try:
        yield
    except BadInputError as error:
        error.file = path
        raise
    except MemoryError as error:
        raise UnsupportedModelError("the model does not fit in memory", path) from error


def parse_file(path: Path) -> tuple[onnx.ModelProto, bytes]:
    """Returns the parsed model, and the bytes for the runtime: the file's, with any external data put in."""
    content = _read_bytes(path)
    if content.startswith(_ZIP_OR_PICKLE):
        raise BadInputError(_HOW_TO_EXPORT)
    if content.startswith(b"version https://git-lfs"):
        raise BadInputError("this is a Git LFS pointer and not the model. Run `git lfs pull`")
    if b'"pandapowerNet"' in content[:200]:
        raise BadInputError("this is a pandapower grid and not a model. `init` takes it with --grid")
    if content[4:8] == b"ORTM":
        raise BadInputError(
            "onnxruntime reads this file in its own ORT format, not as ONNX. Give the ONNX file"
        )
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError) as error:
        raise BadInputError("not an ONNX file, or one that is damaged or cut short") from error
    if not model.graph.output or not model.opset_import:
        raise BadInputError("not a complete ONNX model: it has no outputs or no opset")
    limits.require_at_most(len(model.graph.node), limits.MAX_NODES, "nodes")
    limits.require_at_most(count_parameters(model), limits.MAX_TOTAL_ENTRIES, "parameters, zeros included")
    external, total = _external(model), 0
    for tensor in external:
        total += _embed(tensor, path.parent)
        limits.require_at_most(total, limits.MAX_FILE_BYTES, "bytes of external data")
    if count_parameters(model) > limits.MAX_PARAMETERS:
        used = sum(map(_count_without_zeros, _tensors(model)))
        limits.require_at_most(used, limits.MAX_PARAMETERS, "parameters")
    return model, model.SerializeToString() if external else content


def external_files(path: Path) -> list[str]:
    """Lists the files, relative to its folder, in which a model that `parse_file` accepts keeps weights."""
    external = _external(onnx.ModelProto.FromString(_read_bytes(path)))
    entries = (entry for tensor in external for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def weights_of(model: Path) -> list[str]:
    """Lists the model's external data files, relative to its folder. Refuses any that cannot be copied."""
    names = [] if model.suffix.lower() == ".json" else external_files(model)
    for name in names:
        if os.path.isabs(name) or ".." in Path(name).parts:
            problem = f"the model finds its weights by the path {name!r}, which would not work from a copy"
            raise BadInputError(f"{problem}; save it with its external data beside it", model)
        if Path(name).suffix.lower() in _NO_WEIGHTS:
            problem = f"the model's weight file {name!r} could be taken for a model or a spec"
            raise BadInputError(f"{problem}; save the model with a name such as weights.data for it", model)
    return sorted({Path(name).as_posix() for name in names})


def _read_bytes(path: Path) -> bytes:
    chunks: list[bytes] = []
    try:
        if path.exists() and not path.is_file():
            raise BadInputError("expected an ONNX file, but this is not a file")
        limits.require_at_most(path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as stream:
            while chunk := stream.read(2**20):
                chunks.append(chunk)
                limits.require_at_most(len(chunks) * 2**20, limits.MAX_FILE_BYTES, "bytes once unzipped")
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"cannot read the model: {getattr(error, 'strerror', None) or error}") from error
    return b"".join(chunks)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in nodes:
            if node.op_type in ("Constant", "ConstantOfShape"):
                yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def _external(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in _tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def count_parameters(model: onnx.ModelProto) -> int:
    return sum(abs(math.prod(tensor.dims)) for tensor in _tensors(model))


def _count_without_zeros(tensor: onnx.TensorProto) -> int:
    """Counts the non-zeros of a matrix, and all the entries of any other tensor."""
    if len(tensor.dims) == 2:
        with suppress(BadInputError):
            return int(np.count_nonzero(tensors.to_array(tensor) != 0))
    return abs(math.prod(tensor.dims))


def _embed(tensor: onnx.TensorProto, folder: Path) -> int:
    """Moves a tensor's external data into it, and returns the number of bytes."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    are_whole = all(re.fullmatch("[0-9]+", str(fields.get(key, "0"))) for key in ("offset", "length"))
    # onnxruntime reads these fields itself where the model is deployed, so they must allow one reading only.
    is_plain = len(fields) == len(tensor.external_data) and are_whole
    has_data = any(
        field.name.endswith("_data") for field, _ in tensor.ListFields() if field.name != "external_data"
    )
    # A further key may name a second, prepacked copy of the weights, which onnxruntime would use instead.
    if not is_plain or fields.keys() - _EXTERNAL_KEYS or has_data or "_ORT_MEM_ADDR_" in str(location):
        raise BadInputError(
            f"the reference to external data {location!r} is damaged, or has fields that ONNX does not define"
        )
    try:
        file = (folder / location).resolve()
        inside = file.is_relative_to(folder.resolve())
        offset = int(fields.get("offset", 0))
        available = file.stat().st_size - offset if inside and file.is_file() else None
        length = int(fields.get("length", available or 0))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise BadInputError(f"the reference to external data {location!r} is damaged") from error
    if not inside:
        raise BadInputError(f"the external data {location!r} lies outside the model's folder")
    if available is None:
        raise BadInputError(f"the external data file {location!r} is missing. Copy it next to the model")
    if offset < 0 or not 0 <= length <= available:
        raise BadInputError(f"the external data file {location!r} is cut short, or belongs to another model")
    limits.require_at_most(length, limits.MAX_FILE_BYTES, "bytes of external data")
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
    except OSError as error:
        raise BadInputError(f"cannot read the external data file {location!r}: {error.strerror}") from error
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return length


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph and its subgraphs. onnxruntime inlines a branch whose condition is constant."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from all_graphs(attribute.g)

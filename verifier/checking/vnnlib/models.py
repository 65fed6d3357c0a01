"""Connects the networks that a VNN-LIB 2.0 query declares to their ONNX files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from verifier.core.network import build
from verifier.core.network.ir import Input, Network, Node
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import files, tensors
from verifier.core.query.formula import Entry
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.version2 import DeclaredNetwork, DeclaredTensor, QueryFile


@dataclass(frozen=True)
class ComposedNetworks:
    feed: Input
    """The inputs of all networks, in the order of their declarations."""
    offsets: dict[DeclaredTensor, Entry]
    outputs: list[Node]


def compose_networks(document: QueryFile, paths: Mapping[str, Path]) -> ComposedNetworks:
    _require_one_file_each(document, paths)
    loaded: dict[str, list[Network]] = {}
    for declared in document.networks:
        if declared.hidden:
            raise BadInputError(f"{declared.hidden[0].name} is a hidden node, and those are not supported")
        if declared.equal_to and declared.equal_to not in paths:
            raise BadInputError(f"{declared.name} must be equal to a network that has a file of its own")
        loaded[declared.name] = _load(declared, paths[declared.equal_to or declared.name])
    feed = Input(size=sum(variable.size for variable in document.inputs))
    offsets: dict[DeclaredTensor, Entry] = {}
    outputs, end = [], 0
    for declared in document.networks:
        start = end
        for variable in declared.inputs:
            offsets[variable], end = (feed, end), end + variable.size
        inputs = build.gather([feed], np.arange(start, end))
        for variable, network in zip(declared.outputs, loaded[declared.name], strict=True):
            outputs.append(network(inputs))
            offsets[variable] = (outputs[-1], 0)
    return ComposedNetworks(feed, offsets, outputs)


def _require_one_file_each(document: QueryFile, paths: Mapping[str, Path]) -> None:
    needed = [network.name for network in document.networks if not network.equal_to]
    if extra := sorted(paths.keys() - set(needed)):
        raise BadInputError(f"the query takes no model for {extra[0]!r}, only for {', '.join(needed)}")
    if missing := [name for name in needed if name not in paths]:
        raise BadInputError(f"the query needs a model for {missing[0]}: add --network {missing[0]}=FILE")


def _load(declared: DeclaredNetwork, path: Path) -> list[Network]:
    """Loads one network for each output. Declarations match the graph's inputs and outputs by their order."""
    with files.errors_in(path):
        stored = files.parse_file(path)[0].graph.output
    _require_count(declared.outputs, len(stored), "outputs", path)
    networks = []
    for variable, output in zip(declared.outputs, stored, strict=True):
        model, tensor = load_model(path, output.name), output.type.tensor_type
        size = model.network.output.size
        shape = [max(dimension.dim_value, 1) for dimension in tensor.shape.dim]
        element_type = tensors.type_name(tensor.elem_type)
        _require_match(variable, shape if np.prod(shape) == size else [size], element_type, path)
        networks.append(model.network)
    _require_count(declared.inputs, len(model.inputs), "inputs", path)
    for variable, item in zip(declared.inputs, model.inputs, strict=True):
        _require_match(variable, item.point_shape, item.dtype.name, path)
    return networks


def _require_count(variables: Sequence[DeclaredTensor], count: int, what: str, path: Path) -> None:
    if len(variables) != count:
        raise BadInputError(f"the model has {count} {what}, but the query declares {len(variables)}", path)


def _require_match(variable: DeclaredTensor, shape: Sequence[int], element_type: str, path: Path) -> None:
    # Axes of length one do not change the order of the elements.
    if [length for length in shape if length > 1] != [length for length in variable.shape if length > 1]:
        problem = f"{variable.name} is declared as {list(variable.shape)}, but the model has {list(shape)}"
        raise BadInputError(problem, path)
    if variable.number_type is not NumberType.EXACT and variable.number_type.value != element_type:
        declared = variable.number_type.value
        problem = f"{variable.name} is declared as {declared}, but the model has {element_type}"
        raise BadInputError(problem, path)

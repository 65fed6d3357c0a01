"""Connects the networks that a VNN-LIB 2.0 query declares to their ONNX files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from verifier.core.network import build
from verifier.core.network.ir import Input, Node
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import files, tensors
from verifier.core.onnx.model import Model
from verifier.core.query.formula import Entry
from verifier.network.onnx_io.model import load_model
from verifier.runtime.errors import BadInputError
from verifier.spec.vnnlib.version2 import DeclaredNetwork, DeclaredTensor, QueryFile, elements_in


@dataclass(frozen=True)
class ComposedNetworks:
    feed: Input
    inputs: list[DeclaredTensor]
    """Those that make up the feed, in the order of their declarations."""
    offsets: dict[DeclaredTensor, Entry]
    outputs: list[Node]
    """For each network, its hidden tensors and its outputs."""
    defaults: dict[DeclaredTensor, Node]
    """The stored value of each input that has an initializer, and that no assertion names."""


class _Loaded(NamedTuple):
    model: Model
    defaults: dict[DeclaredTensor, Node]


def compose_networks(document: QueryFile, paths: Mapping[str, Path]) -> ComposedNetworks:
    _require_one_file_each(document, paths)
    named, loaded = {element.variable for element in elements_in(document.asserted)}, []
    for declared in document.networks:
        if declared.equal_to and declared.equal_to not in paths:
            raise BadInputError(f"{declared.name} must be equal to a network that has a file of its own")
        loaded.append(_load(declared, paths[declared.equal_to or declared.name], named))
    defaults = {variable: value for each in loaded for variable, value in each.defaults.items()}
    inputs = [variable for variable in document.inputs if variable not in defaults]
    feed = Input(size=sum(variable.size for variable in inputs))
    offsets = _laid_out(inputs, feed) | {variable: (value, 0) for variable, value in defaults.items()}
    outputs = []
    for declared, (model, _) in zip(document.networks, loaded, strict=True):
        start = next(offsets[variable][1] for variable in declared.inputs if variable not in defaults)
        outputs.append(model.network(build.gather([feed], start + np.arange(model.network.input.size))))
        offsets |= _laid_out([*declared.hidden, *declared.outputs], outputs[-1])
    in_order = {variable: offsets[variable] for variable in document.variables}
    return ComposedNetworks(feed, inputs, in_order, outputs, defaults)


def _laid_out(variables: Sequence[DeclaredTensor], node: Node) -> dict[DeclaredTensor, Entry]:
    starts = accumulate((variable.size for variable in variables), initial=0)
    return {variable: (node, start) for variable, start in zip(variables, starts, strict=False)}


def _require_one_file_each(document: QueryFile, paths: Mapping[str, Path]) -> None:
    needed = [network.name for network in document.networks if not network.equal_to]
    if extra := sorted(paths.keys() - set(needed)):
        raise BadInputError(f"the query takes no model for {extra[0]!r}, only for {', '.join(needed)}")
    if missing := [name for name in needed if name not in paths]:
        raise BadInputError(f"the query needs a model for {missing[0]}: add --network {missing[0]}=FILE")


def _load(declared: DeclaredNetwork, path: Path, named: Collection[DeclaredTensor]) -> _Loaded:
    """Loads a network. Declarations match the graph's inputs and outputs by their order.

    A query declares either all of the inputs that have an initializer, or none of them.
    """
    with files.errors_in(path):
        graph = files.parse_file(path)[0].graph
        stored, defaults, fed = {tensor.name: tensor for tensor in graph.initializer}, {}, []
        for variable, item in zip(declared.inputs, graph.input, strict=False):
            if len(declared.inputs) != len(graph.input) or item.name not in stored:
                continue
            if variable in named:
                fed.append(item.name)
            else:
                values = tensors.to_array(stored[item.name])
                _require_match(variable, values.shape, values.dtype.name, path)
                defaults[variable] = build.constant(tensors.exact(values).ravel())
    _require_count(declared.outputs, len(graph.output), "outputs", path)
    names = [*(variable.tensor_name for variable in declared.hidden), *(item.name for item in graph.output)]
    model = load_model(path, names, fed)
    types = {name: dtype.name for name, dtype in model.runtime.inner_tensors}
    outputs = {item.name: item.type.tensor_type for item in graph.output}
    for variable, name, size in zip(
        (*declared.hidden, *declared.outputs), names, model.output_sizes, strict=True
    ):
        # The shape of an inner tensor is not stored, so only its size is compared.
        shape = (
            [max(axis.dim_value, 1) for axis in outputs[name].shape.dim]
            if name in outputs
            else variable.shape
        )
        element_type = types.get(name) or tensors.type_name(outputs[name].elem_type)
        _require_match(variable, shape if np.prod(shape) == size else [size], element_type, path)
    inputs = [variable for variable in declared.inputs if variable not in defaults]
    _require_count(inputs, len(model.inputs), "inputs", path)
    for variable, source in zip(inputs, model.inputs, strict=True):
        _require_match(variable, source.point_shape, source.dtype.name, path)
    return _Loaded(model, defaults)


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

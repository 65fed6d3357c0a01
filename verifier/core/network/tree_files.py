"""The stored form of a tree: versioned JSON with a flat list of nodes, each after its parent."""

import json
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from verifier.core.network.tree import (
    MAX_DEPTH,
    MAX_NODES,
    Affine,
    Branch,
    Leaf,
    LeafLaw,
    Port,
    Split,
    SplitTest,
    Terms,
    Tree,
    count_splits,
    shortest_decimal,
    to_float32,
    walk,
)
from verifier.runtime.errors import BadInputError

FORMAT, VERSION = "verifier-decision-tree", 2
_WITHOUT_STEPS = 1
"""The version of a tree that does not say which of a spec's operations it includes."""
MAX_BYTES = 2**25

_LARGEST = float(str(np.finfo(np.float32).max))
_Number = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
_Exact = Annotated[str, Field(pattern=r"^-?[0-9]{1,400}(/[1-9][0-9]{0,400})?$")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Port(_Section):
    name: str
    unit: str = ""
    values: list[_Exact] | None = Field(None, min_length=1)


class _Affine(_Section):
    weights: dict[str, _Number] = Field(min_length=1)
    offset: _Number
    clip: tuple[_Number, _Number]


class _Split(_Section):
    weights: dict[str, _Number] = Field(min_length=1)
    threshold: _Number
    yes: int
    no: int


class _Node(_Section):
    split: _Split | None = None
    leaf: dict[str, _Number | _Affine] | None = None


class _Header(BaseModel):
    format: Literal["verifier-decision-tree"]
    version: int


class _File(_Header, _Section):
    inputs: list[_Port] = Field(min_length=1)
    outputs: list[_Port] = Field(min_length=1)
    steps: list[str] | None = None
    nodes: list[_Node] = Field(min_length=1, max_length=2 * MAX_NODES + 1)


def tree_to_json(tree: Tree) -> dict[str, Any]:
    """Returns the stored form, with each float32 as its shortest decimal."""

    def number(value: float) -> float:
        return float(shortest_decimal(value))

    def weights(terms: Terms) -> dict[str, float]:
        return {tree.inputs[position].name: number(weight) for position, weight in terms}

    def law_json(law: LeafLaw, port: Port) -> object:
        if not isinstance(law, Affine):
            return float(law) if port.values else number(float(law))
        clip = [number(law.low), number(law.high)]
        return {"weights": weights(law.terms), "offset": number(law.offset), "clip": clip}

    def node_json(index: int, node: Branch) -> dict[str, Any]:
        if isinstance(node, Leaf):
            return {"leaf": {y.name: law_json(f, y) for y, f in zip(tree.outputs, node.laws, strict=True)}}
        test = {"weights": weights(node.test.terms), "threshold": number(node.test.threshold)}
        return {"split": {**test, "yes": index + 1, "no": index + 2 + 2 * count_splits(node.yes)}}

    def port_json(port: Port) -> dict[str, Any]:
        values = {"values": [str(value) for value in port.values]} if port.values else {}
        return {"name": port.name, "unit": port.unit, **values}

    return {
        "format": FORMAT,
        "version": _WITHOUT_STEPS if tree.steps is None else VERSION,
        "inputs": [*map(port_json, tree.inputs)],
        "outputs": [*map(port_json, tree.outputs)],
        **({} if tree.steps is None else {"steps": list(tree.steps)}),
        "nodes": [node_json(index, node) for index, (_, node) in enumerate(walk(tree.root))],
    }


def tree_to_text(tree: Tree) -> str:
    return json.dumps(tree_to_json(tree), indent=1, allow_nan=False) + "\n"


def load_tree(path: str | Path) -> Tree:
    """Reads a tree that was saved as JSON."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInputError(f"a saved tree may have at most {MAX_BYTES:,} bytes")
        content = path.read_bytes()
        return tree_from_text(content.decode(json.detect_encoding(content)))
    except (OSError, UnicodeError) as error:
        raise BadInputError(f"cannot read the tree: {getattr(error, 'strerror', error)}", path) from error
    except BadInputError as error:
        raise BadInputError(error.problem, path) from error


def tree_from_text(text: str) -> Tree:
    """Reads a stored tree of any known version, or raises `BadInputError` with the place of the fault."""
    try:
        if (version := _Header.model_validate_json(text).version) not in (_WITHOUT_STEPS, VERSION):
            raise BadInputError(
                f"the tree has the format version {version}, and only 1 to {VERSION} can be read"
            )
        written = _File.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise BadInputError(f"not a tree as `verifier distill` saves it: {where}: {first['msg']}") from error
    if version == VERSION and len(written.steps or ()) != len(written.inputs) + len(written.outputs):
        raise BadInputError(f"a tree of format version {VERSION} lists `steps` for each input and output")
    if version != VERSION and written.steps is not None:
        raise BadInputError(f"a tree of format version {version} has no `steps`")
    return _Reader(written).tree()


class _Reader:
    """Builds a tree from a file that fits the schema, and refuses one whose nodes form no tree."""

    def __init__(self, written: _File) -> None:
        self._nodes, self._seen = written.nodes, set[int]()
        self._inputs, self._outputs = _ports(written.inputs), _ports(written.outputs)
        self._steps = None if written.steps is None else tuple(written.steps)
        self._positions = {port.name: position for position, port in enumerate(self._inputs)}

    def tree(self) -> Tree:
        root = self._branch(0, 0)
        if unused := set(range(len(self._nodes))) - self._seen:
            raise BadInputError(f"no split leads to node {min(unused)}")
        return Tree(self._inputs, self._outputs, root, self._steps)

    def _branch(self, index: int, depth: int) -> Branch:
        if index in self._seen or not 0 <= index < len(self._nodes):
            raise BadInputError(f"node {index} does not exist, or more than one way leads to it")
        if depth > MAX_DEPTH:
            raise BadInputError(f"a tree may be at most {MAX_DEPTH} splits deep")
        self._seen.add(index)
        split, leaf = self._nodes[index].split, self._nodes[index].leaf
        if split is not None and leaf is None:
            test = SplitTest(self._terms(split.weights, index), to_float32(split.threshold))
            return Split(test, self._branch(split.yes, depth + 1), self._branch(split.no, depth + 1))
        if split is not None or leaf is None or leaf.keys() != {port.name for port in self._outputs}:
            raise BadInputError(f"node {index} must be either a split, or a leaf that gives each output")
        return Leaf(tuple(self._law(leaf[port.name], port, index) for port in self._outputs))

    def _terms(self, weights: dict[str, float], index: int) -> Terms:
        if unknown := weights.keys() - self._positions.keys():
            raise BadInputError(f"node {index} reads {min(unknown)!r}, which is not an input of the tree")
        return tuple((self._positions[name], to_float32(weight)) for name, weight in weights.items())

    def _law(self, law: float | _Affine, port: Port, index: int) -> LeafLaw:
        if port.values:
            actions = [value for value in port.values if float(value) == law]
            if not actions:
                raise BadInputError(f"node {index} gives {port.name} a value that is not one of its actions")
            return actions[0]
        if not isinstance(law, _Affine):
            return Fraction(to_float32(law))
        if law.clip[0] > law.clip[1]:
            raise BadInputError(f"the clip of {port.name} in node {index} is reversed")
        return Affine(self._terms(law.weights, index), to_float32(law.offset), *map(to_float32, law.clip))


def _ports(written: Sequence[_Port]) -> tuple[Port, ...]:
    if len({port.name for port in written}) < len(written):
        raise BadInputError("two inputs or two outputs of the tree have the same name")
    ports = []
    for port in written:
        values = sorted(set(map(Fraction, port.values or ())))
        if any(abs(value) > _LARGEST for value in values) or len(set(map(to_float32, values))) < len(values):
            raise BadInputError(f"float32 cannot hold the actions of {port.name}, or cannot tell them apart")
        ports.append(Port(port.name, port.unit, tuple(values) or None))
    return tuple(ports)

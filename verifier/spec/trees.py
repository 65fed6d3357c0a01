"""A saved tree as a spec's model. It works in physical units, so the spec's steps are left out."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from verifier.errors import BadInputError
from verifier.network.onnx_io.model import Model, load_model
from verifier.network.onnx_io.write_tree import tree_in, tree_model
from verifier.network.tree import Port, Tree
from verifier.network.tree_files import load_tree
from verifier.spec.names import abridge, canonical
from verifier.spec.schema import InputSection, OutputSection

STEPS_LEFT_OUT = (
    "the model is a distilled tree, which works in physical units, "
    "so the spec's normalize, squash, scale, offset and clip are not applied to it"
)
_LARGEST_INPUT = Fraction(float(np.finfo(np.float32).max))


def load_policy(path: Path, output: str | None, deployed: bool) -> tuple[Model, Tree | None]:
    """The model, and the tree that it came from. A tree has one output tensor, whatever `output` says."""
    if path.suffix.lower() == ".json":
        tree = load_tree(path)
        return tree_model(tree, path, deployed), tree
    if (found := tree_in(path)) is None:
        return load_model(path, output), None
    tree, is_unchanged = found
    return tree_model(tree, path, deployed) if is_unchanged else load_model(path), tree


def require_float32_inputs(ends: Sequence[Fraction]) -> None:
    if max(map(abs, ends)) > _LARGEST_INPUT:
        raise BadInputError("a tree takes float32 inputs, and an input's range is too large for that")


def has_steps(inputs: Mapping[str, InputSection], outputs: Mapping[str, OutputSection]) -> bool:
    return any(own.normalize for own in inputs.values()) or any(
        own.model_fields_set - {"unit", "argmax"} for own in outputs.values()
    )


def without_steps(
    tree: Tree, inputs: Mapping[str, InputSection], outputs: Mapping[str, OutputSection]
) -> tuple[dict[str, InputSection], dict[str, OutputSection]]:
    """The sections with their names, units and ranges only. They must be the tree's own."""
    outputs = outputs or {port.name: OutputSection(unit=port.unit) for port in tree.outputs}
    _require_same("input", tree.inputs, [Port(name, own.unit) for name, own in inputs.items()])
    _require_same("output", tree.outputs, [Port(name, own.unit) for name, own in outputs.items()])
    require_float32_inputs([end for own in inputs.values() for end in own.range or own.values or ()])
    return (
        {name: own.model_copy(update={"normalize": None}) for name, own in inputs.items()},
        {name: OutputSection(unit=own.unit) for name, own in outputs.items()},
    )


def _require_same(kind: str, stored: Sequence[Port], declared: Sequence[Port]) -> None:
    if [canonical(port.name) for port in stored] != [canonical(port.name) for port in declared]:
        theirs, ours = (abridge(port.name for port in ports) for ports in (stored, declared))
        raise BadInputError(f"the tree's {kind}s are {theirs}, in that order, but the spec declares {ours}")
    for own, other in zip(stored, declared, strict=True):
        if own.unit and other.unit and own.unit != other.unit:
            raise BadInputError(
                f"the tree has {other.name} in {own.unit}, but the spec has it in {other.unit}"
            )

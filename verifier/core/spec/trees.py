"""Reads a saved tree as a spec's model. It works in physical units, so the spec's processing is left out."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from verifier.core.network.tree import Port, Tree
from verifier.core.network.tree_files import load_tree
from verifier.core.onnx import files
from verifier.core.onnx.model import Model
from verifier.core.onnx.tree_models import StatedTree, stated_tree, tree_model
from verifier.core.spec.names import abridge, canonical
from verifier.core.spec.numbers import write_number
from verifier.core.spec.variables import InputSection, Normalization, OutputSection
from verifier.runtime.errors import BadInputError

_LARGEST_INPUT = Fraction(float(np.finfo(np.float32).max))
_NEUTRAL = {"mean": 0, "std": 1, "argmax": None, "squash": None, "scale": 1, "offset": 0, "clip": None}
"""The value of each processing key with which it changes nothing."""


def read_tree_policy(
    path: Path, output: str | None, deployed: bool, load_model: Callable[[Path, str | None], Model]
) -> tuple[Model, StatedTree]:
    """Reads a tree's JSON file, or an ONNX file that `may_be_tree`. A tree ignores `output`."""
    if path.suffix.lower() == ".json":
        tree = load_tree(path)
        return tree_model(tree, path, deployed), StatedTree(tree)
    with files.errors_in(path):
        stored, content = files.parse_file(path)
    stated = stated_tree(stored)
    if stated.mismatch or stated.tree is None:
        return load_model(path, output if len(stored.graph.output) > 1 else None), stated
    return tree_model(stated.tree, path, deployed, content), stated


def require_float32_inputs(ends: Sequence[Fraction]) -> None:
    if max(map(abs, ends), default=0) > _LARGEST_INPUT:
        raise BadInputError("a tree takes float32 inputs, and an input's range is too large for that")


def has_processing(inputs: Mapping[str, InputSection], outputs: Mapping[str, OutputSection]) -> bool:
    """Tells whether there is any processing but `argmax`, which cannot be applied to an action again."""
    continuous = (output for output in outputs.values() if not output.argmax)
    return any(map(describe_processing, inputs.values())) or any(map(describe_processing, continuous))


def describe_processing(section: InputSection | OutputSection) -> str:
    """Words a section's processing, as "" if there is none. The text is part of a saved tree's format."""
    settings = (section.normalize or Normalization()) if isinstance(section, InputSection) else section
    texts = []
    for key, neutral in _NEUTRAL.items():
        if (value := getattr(settings, key, neutral)) != neutral:
            texts.append(" ".join(map(str, [key, *(value if isinstance(value, tuple | list) else [value])])))
    return ", ".join(texts)


def without_processing(
    stated: StatedTree, model: Model, inputs: Mapping[str, InputSection], outputs: Mapping[str, OutputSection]
) -> tuple[dict[str, InputSection], dict[str, OutputSection]]:
    """Returns the sections without the processing that the tree includes. Refuses any that it may not."""
    tree = stated.tree
    if stated.mismatch and has_processing(inputs, outputs):
        raise BadInputError(
            f"cannot tell whether the spec's normalize, squash, scale, offset and clip apply to the model: "
            f"{stated.mismatch}. If it works in physical units, as a tree does, remove them from the spec. "
            f"If it needs them, export it again without a tree's metadata, producer name and tensor names"
        )
    if stated.mismatch and model.network.output.size != len(outputs or (tree.outputs if tree else ())):
        return dict(inputs), dict(outputs)  # It gives scores, so it is no tree.
    if stated.mismatch and outputs and not any(entry.argmax for entry in outputs.values()):
        return dict(inputs), dict(outputs)  # Nothing depends on whether it is a tree.
    if tree is not None:
        outputs = outputs or {port.name: OutputSection(unit=port.unit) for port in tree.outputs}
        _require_same("input", tree.inputs, [Port(name, entry.unit) for name, entry in inputs.items()])
        _require_same("output", tree.outputs, [Port(name, entry.unit) for name, entry in outputs.items()])
        _require_included(tree, inputs, outputs)
        require_float32_inputs(
            [end for entry in inputs.values() for end in entry.range or entry.values or ()]
        )
    elif any(entry.argmax for entry in outputs.values()):
        raise BadInputError(
            f"the model gives no scores for `argmax`: {stated.mismatch}. If it picks the action itself, "
            f"remove `argmax` from the spec"
        )
    return (
        {name: entry.model_copy(update={"normalize": None}) for name, entry in inputs.items()},
        {
            name: OutputSection(unit=entry.unit, description=entry.description)
            for name, entry in outputs.items()
        },
    )


def _require_included(
    tree: Tree, inputs: Mapping[str, InputSection], outputs: Mapping[str, OutputSection]
) -> None:
    """Refuses other processing than the teacher's, which may be meant for the tree itself."""
    remedy = "a tree works in physical units, so distil it again, or remove these steps to check it as it is"
    sections: list[tuple[str, InputSection | OutputSection]] = [*inputs.items(), *outputs.items()]
    for (name, section), included in zip(sections, tree.steps or (), strict=False):
        if (asked := describe_processing(section)) and asked != included:
            raise BadInputError(
                f"the spec gives {name} the steps `{asked}`, but the tree was distilled with "
                f"{f'`{included}`' if included else 'none'}; {remedy}"
            )
    for (name, output), port in zip(outputs.items(), tree.outputs, strict=True):
        if output.argmax and not set(port.values or ()) <= set(output.argmax):
            actions = abridge(map(write_number, port.values or ()))
            raise BadInputError(
                f"the tree's actions for {name} are {actions}, not those of `argmax`; {remedy}"
            )


def _require_same(kind: str, stored: Sequence[Port], declared: Sequence[Port]) -> None:
    if [canonical(port.name) for port in stored] != [canonical(port.name) for port in declared]:
        theirs, ours = (abridge(port.name for port in ports) for ports in (stored, declared))
        raise BadInputError(f"the tree's {kind}s are {theirs}, in that order, but the spec declares {ours}")
    for port, other in zip(stored, declared, strict=True):
        if port.unit and other.unit and port.unit != other.unit:
            raise BadInputError(
                f"the tree has {other.name} in {port.unit}, but the spec has it in {other.unit}"
            )

"""Reads a decision tree's ONNX export, and makes a model of a tree."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from verifier.core.network.tree import Tree
from verifier.core.network.tree_files import tree_from_text
from verifier.core.network.tree_nodes import tree_network
from verifier.core.onnx import files
from verifier.core.onnx.model import TreeModel
from verifier.core.onnx.runtime import GraphInput, OnnxRuntime
from verifier.core.onnx.tree_graphs import OPSET, is_same_graph, tree_to_onnx
from verifier.core.onnx.tree_marks import INPUT, METADATA_KEY, OUTPUT, PRODUCER
from verifier.runtime.errors import BadInputError


@dataclass(frozen=True)
class StatedTree:
    """The tree that a model's file claims to be."""

    tree: Tree | None
    """None if the metadata is missing or cannot be read."""
    mismatch: str = ""
    """Why the file is read like any other graph, and not as that tree. Empty if it is the tree."""


def stated_tree(stored: onnx.ModelProto) -> StatedTree:
    """Reads the tree in the metadata of a file that `may_be_tree`, and compares the graph with its export."""
    text = next((entry.value for entry in stored.metadata_props if entry.key == METADATA_KEY), None)
    if text is None:
        return StatedTree(None, "it looks like a distilled tree, but has lost the tree's metadata")
    try:
        tree = tree_from_text(text)
    except BadInputError as error:
        return StatedTree(None, f"it has a distilled tree's metadata, which cannot be read ({error.problem})")
    if is_same_graph(stored, tree_to_onnx(tree)):
        return StatedTree(tree)
    return StatedTree(tree, "it has a distilled tree's metadata, but its graph is not that tree's")


def tree_in(path: Path) -> Tree | None:
    """Returns the tree that an ONNX file is, if it is one."""
    with files.errors_in(path):
        stated = stated_tree(files.parse_file(path)[0])
    return None if stated.mismatch else stated.tree


def tree_model(tree: Tree, path: Path, deployed: bool, content: bytes | None = None) -> TreeModel:
    """Makes a model whose replays run `content`, which is the tree's ONNX file, or else a fresh export."""
    inputs = (GraphInput(INPUT, ("batch", len(tree.inputs)), np.dtype(np.float32)),)
    exported = tree_to_onnx(tree)
    content = content or exported.SerializeToString()
    runtime = OnnxRuntime(path, content, inputs, (OUTPUT,), (len(tree.outputs),), takes_batches=True)
    network, parameters = tree_network(tree, runtime, deployed), files.count_parameters(exported)
    return TreeModel(path, network, runtime, inputs, OPSET, PRODUCER, parameters, tree)

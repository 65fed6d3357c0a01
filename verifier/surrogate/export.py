"""Writes a tree in the format that a file's ending names."""

from collections.abc import Callable, Sequence
from pathlib import Path

from verifier.core.network.tree import Tree
from verifier.core.network.tree_files import tree_to_text
from verifier.core.onnx.tree_graphs import tree_to_onnx
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output, require_ending
from verifier.report.drawing_lock import MATPLOTLIB
from verifier.surrogate.code_export import to_c, to_structured_text
from verifier.surrogate.rules_text import rules_text


def _picture(tree: Tree, path: Path) -> bytes:
    from verifier.surrogate.picture import draw

    with MATPLOTLIB:
        return draw(tree, path.suffix[1:].lower())


_FORMATS: dict[str, Callable[[Tree, Path], bytes]] = {
    ".json": lambda tree, _: tree_to_text(tree).encode(),
    ".onnx": lambda tree, _: tree_to_onnx(tree).SerializeToString(),
    ".c": lambda tree, path: to_c(tree, path.stem).encode(),
    ".st": lambda tree, path: to_structured_text(tree, path.stem).encode(),
    ".txt": lambda tree, _: rules_text(tree).encode(),
    **dict.fromkeys((".svg", ".png", ".pdf"), _picture),
}


def check_export(
    path: Path, inputs: Sequence[Path] = (), *, spec: Spec | None = None, force: bool = False
) -> Output:
    """Refuses a path that `save_tree` would refuse, so that this is known before training."""
    require_ending(path, _FORMATS)
    return Output(path, FileKind.DECISION_TREE, spec, inputs, force).check()


def save_tree(
    tree: Tree,
    path: PathLike,
    inputs: Sequence[Path] = (),
    *,
    spec: Spec | None = None,
    force: bool = False,
    stopped_by: str | None = None,
) -> Path:
    """Writes the tree, and returns the path that it took. `Output` describes the other arguments."""
    output = check_export(Path(path), inputs, spec=spec, force=force)
    return output.write(_FORMATS[output.path.suffix.lower()](tree, output.path), stopped_by)

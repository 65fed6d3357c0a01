"""Writes a ready example, so that a new installation has something to run."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from verifier.checking.files import adding_files
from verifier.errors import BadInputError
from verifier.spec.names import suggest

EXAMPLES = ("voltage",)


@dataclass(frozen=True)
class Example:
    spec: Path
    model: Path
    """The spec's own, which meets it."""
    other_model: Path
    """One that breaks it."""
    trace: Path

    def to_json(self) -> dict[str, str]:
        return {name: str(path) for name, path in vars(self).items()}


def write_example(name: str, to: str | Path | None = None) -> Example:
    """Writes to the folder `to`, by default NAME in the working directory. It never replaces a file."""
    if name not in EXAMPLES:
        raise BadInputError(f"there is no example {name!r}; {suggest(name, EXAMPLES)}")
    folder, root = Path(name if to is None else to), _root()
    example = Example(
        *(folder / file for file in (f"{name}.yaml", "certified.onnx", "plain.onnx", "trace.csv"))
    )
    text = (root / "specs" / example.spec.name).read_text("utf-8").replace(f"../models/{name}/", "")
    with adding_files(folder, [path.name for path in vars(example).values()]) as draft:
        (draft / example.spec.name).write_text(text, "utf-8")
        for path in (example.model, example.other_model, example.trace):
            # Without the permissions, which may be those of a read-only installation.
            shutil.copyfile(root / "models" / name / path.name, draft / path.name)
    return example


def _root() -> Path:
    """A wheel has the files inside the package, laid out as a checkout has them beside it."""
    package = Path(__file__).parent.parent
    return package / "examples" if (package / "examples").is_dir() else package.parent

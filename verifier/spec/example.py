"""Writes a ready example, so that a new installation has something to run."""

from dataclasses import dataclass
from pathlib import Path

from verifier.core.spec.names import suggest
from verifier.outputs.atomic import reporting
from verifier.outputs.replacing import Output
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable

EXAMPLES = ("voltage",)


@dataclass(frozen=True)
class Example(Serialisable):
    spec: Path
    model: Path
    """The spec's own, which meets it."""
    other_model: Path
    """One that breaks it."""
    trace: Path
    grid_spec: Path
    """The same policy on its grid."""
    grid: Path


def write_example(name: str, to: str | Path | None = None, *, force: bool = False) -> Example:
    """Writes to the folder `to`, by default NAME in the working directory. Only `force` replaces a file."""
    if name not in EXAMPLES:
        raise BadInputError(f"there is no example {name!r}; {suggest(name, EXAMPLES)}")
    folder, root = Path(name if to is None else to), examples_folder()
    files = f"{name}.yaml", "certified.onnx", "plain.onnx", "trace.csv", f"{name}_grid.yaml", "cigre_mv.json"
    example = Example(*(folder / file for file in files))
    specs = {folder / file: root / "specs" / file for file in files if file.endswith(".yaml")}
    sources = {folder / file: root / "models" / name / file for file in files} | specs
    with reporting(folder):
        folder.mkdir(parents=True, exist_ok=True)
    outputs = [Output(path, None, inputs=[*sources.values()], force=force).check() for path in sources]
    for output in outputs:
        content = sources[output.path].read_bytes()
        output.write(content.replace(f"../models/{name}/".encode(), b"") if output.path in specs else content)
    return example


def examples_folder() -> Path:
    """Finds the example files: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "examples" if (package / "examples").is_dir() else package.parent

"""Saves the counterexamples of a check as pandapower files."""

from pathlib import Path

from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.grid.document import pandapower_json
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output
from verifier.runtime.errors import BadInputError
from verifier.strategies.results import CheckResult


def grid_outputs(path: Path, spec: Spec, force: bool = False) -> dict[str, Output]:
    """Checks each property's file. Call it before the work starts, so that a mistake costs no time.

    With several properties, a file has its property's number before the extension.
    """
    if spec.grid is None:
        raise BadInputError("the spec has no `plant.grid`, so there is no grid to save", spec.path)
    if path.suffix.lower() != ".json":
        raise BadInputError("a pandapower file must end in .json", path)
    outputs = {}
    for number, prop in enumerate(spec.properties, 1):
        target = path.with_stem(f"{path.stem}-{number}") if len(spec.properties) > 1 else path
        outputs[prop.name] = Output(target, FileKind.GRID, spec, force=force).check()
    return outputs


def save_grids(result: CheckResult, path: PathLike, *, force: bool = False) -> dict[str, Path]:
    """Saves the grid at each counterexample, and returns the files by the names of their properties."""
    saved, plant = {}, result.spec.grid
    for name, output in grid_outputs(Path(path), result.spec, force).items():
        if plant and (found := result[name].counterexample) and (state := found.power_flow):
            title = f"Counterexample to {name}" + ("" if state.step is None else f", at step {state.step}")
            saved[name] = output.write(pandapower_json(plant, state.feed, title).encode())
    return saved

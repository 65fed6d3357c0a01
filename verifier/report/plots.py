"""Writes the closed loops of a check as SVG or PNG. matplotlib is loaded only once something is drawn."""

from pathlib import Path

from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind, Recognised
from verifier.outputs.replacing import Output
from verifier.runtime.budget import Budget, Shortage
from verifier.runtime.errors import BadInputError
from verifier.strategies.results import CheckResult


def check_plot(path: Path, spec: Spec, force: bool = False) -> Output:
    """Checks that a plot can be written. Call it before the work starts, so that a mistake costs no time."""
    if path.suffix.lower() not in (".svg", ".png"):
        raise BadInputError("a plot's file must end in .svg or .png", path)
    if not any(prop.kind.needs_plant for prop in spec.properties):
        raise BadInputError(
            "the spec has no closed-loop property, so there is no trajectory to plot", spec.path
        )
    return Output(path, FileKind.TRAJECTORY_PLOT, spec, force=force).check()


def plot_trajectories(
    result: CheckResult, path: PathLike, *, force: bool = False, timeout: float | None = None
) -> Path:
    """Plots each closed-loop property: its counterexample, its reachable sets, its limits and a few runs.

    After `timeout` seconds or Ctrl-C, it draws only what the result already has.
    Returns the path, which is another one if a search was cut short and the file has a complete plot.
    """
    from verifier.report.closed_loop.figure import loops_figure
    from verifier.report.style import render

    output = check_plot(Path(path), result.spec, force)
    budget = Budget.start(timeout)
    if any(each.cut_short_by is Shortage.INTERRUPT for each in result.properties):
        budget.stop.set()
    with budget.ending_on_interrupt():
        figure = loops_figure(result, budget)
    loops = (result[prop.name] for prop in result.spec.properties if prop.kind.needs_plant)
    stopped_by = next((loop.cut_short_by.value for loop in loops if loop.cut_short_by), None)
    mark = Recognised(FileKind.TRAJECTORY_PLOT, stopped_by is None).description
    return output.write(render(figure, output.path.suffix.lower()[1:], mark), stopped_by)

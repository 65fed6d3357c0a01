"""Writes the trajectories of a check as SVG or PNG. matplotlib is loaded only once something is drawn."""

from pathlib import Path

from verifier.checking.files import check_target, writing
from verifier.checking.results import CheckResult
from verifier.errors import BadInputError
from verifier.spec.kinds import ClosedLoop
from verifier.spec.load import PathLike
from verifier.spec.spec import Spec


def check_plot(path: Path, spec: Spec) -> None:
    """Call it before the work starts, so that a mistake costs no time."""
    if path.suffix.lower() not in (".svg", ".png"):
        raise BadInputError("a plot's file must end in .svg or .png", path)
    if not any(isinstance(claim.kind, ClosedLoop) for claim in spec.properties):
        raise BadInputError(
            "the spec has no closed-loop property, so there is no trajectory to plot", spec.path
        )
    check_target(path, [spec.path, spec.model.path])


def plot_trajectories(result: CheckResult, path: PathLike) -> None:
    """If there is none, the picture says so; an older one would be misleading."""
    from verifier.report.style import render
    from verifier.report.trajectory import trajectories_figure

    path = Path(path)
    check_plot(path, result.spec)
    content = render(trajectories_figure(result), path.suffix.lower()[1:])
    with writing(path) as file:
        file.buffer.write(content)

"""Describes counterexamples of more than one point, as labelled rows of text."""

from collections.abc import Iterator

from verifier.core.encodings.closed_loop.trajectories import Trajectory
from verifier.core.spec.spec import Spec
from verifier.report.phrases import exact, with_unit
from verifier.report.readings import error_lines, with_readings
from verifier.report.value_rows import run_rows
from verifier.strategies.results import Counterexample

Row = tuple[str, str]


def sensitivity(spec: Spec, point: Counterexample) -> Iterator[Row]:
    if point.slopes:
        yield "slopes", "\n".join(f"{name} = {value:.9g}" for name, value in point.slopes.items())
    if other := point.perturbed:
        moved = [v for v in spec.inputs if other.exact_inputs[v.name] != point.exact_inputs[v.name]]
        lines = [with_unit(f"{v.name} = {exact(other.exact_inputs[v.name])}", v) for v in moved]
        yield "perturbed", "\n".join(lines + error_lines(other.errors)) or "not at all"
        changes = [
            with_unit(f"{v.name} = {other.outputs[v.name]:.9g}", v)
            + f", so delta({v.name}) = {other.outputs[v.name] - point.outputs[v.name]:.9g}"
            for v in spec.outputs
            if point.outputs and other.outputs
        ]
        yield "then", "\n".join(changes) or "no definite value"


def trajectory(spec: Spec, name: str, path: Trajectory, label: str) -> Iterator[Row]:
    yield label, path.summary
    yield from run_rows(
        spec, name, [with_readings(step.values, step.faults) for step in path.steps], path.between_samples
    )

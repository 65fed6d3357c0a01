"""Counterexamples of more than one point, for a reader."""

from collections.abc import Iterator, Sequence

from verifier.checking.loops.trajectories import Trajectory
from verifier.checking.results import Counterexample
from verifier.report.phrases import exact, with_unit
from verifier.spec.spec import Spec

_MOST_STEPS = 24
_MOST_WIDTH = 64
"""Of a block of steps, which leaves room for the labels on an 80-column terminal."""

Row = tuple[str, str]


def sensitivity(spec: Spec, point: Counterexample) -> Iterator[Row]:
    if point.slopes:
        yield "slopes", "\n".join(f"{name} = {value:.9g}" for name, value in point.slopes.items())
    if other := point.perturbed:
        moved = [v for v in spec.inputs if other.exact_inputs[v.name] != point.exact_inputs[v.name]]
        lines = [with_unit(f"{v.name} = {exact(other.exact_inputs[v.name])}", v) for v in moved]
        yield "perturbed", "\n".join(lines) or "not at all"
        changes = [
            with_unit(f"{v.name} = {other.outputs[v.name]:.9g}", v)
            + f", so delta({v.name}) = {other.outputs[v.name] - point.outputs[v.name]:.9g}"
            for v in spec.outputs
            if point.outputs and other.outputs
        ]
        yield "then", "\n".join(changes) or "no definite value"


def trajectory(path: Trajectory, label: str) -> Iterator[Row]:
    last = len(path.steps) - 1
    yield label, path.summary
    shown = [step for step in range(last + 1) if min(step, last - step) < _MOST_STEPS // 2]
    names = list(path.steps[0].values)
    columns = [["step", *names]]
    for step in shown:
        values = path.steps[step].values
        columns.append([str(step), *(f"{values[name]:.9g}" if name in values else "" for name in names)])
    yield "", "\n\n".join(_blocks(columns))
    if len(shown) <= last:
        yield "", "The steps in between are in the JSON."


def _blocks(columns: Sequence[Sequence[str]]) -> Iterator[str]:
    """Steps run across, and start a new block where they would not fit."""
    names, *steps = ([cell.ljust(max(map(len, column)) + 2) for cell in column] for column in columns)
    each = max((_MOST_WIDTH - len(names[0])) // max(len(step[0]) for step in steps), 1)
    for first in range(0, len(steps), each):
        yield "\n".join(
            "".join(row).rstrip() for row in zip(names, *steps[first : first + each], strict=True)
        )

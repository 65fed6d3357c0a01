"""Words a counterexample as a finding's `details`. These rows of text are part of the audit's format."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from verifier.core.query.query import Arithmetic, Verdict
from verifier.core.spec.spec import Spec, Variable
from verifier.report.phrases import exact, why_vacuous, with_unit
from verifier.report.readings import error_lines, failed_sensors, with_readings
from verifier.report.value_rows import point_rows, run_rows

DetailRow = tuple[str, str]


def details_of(
    spec: Spec, name: str, verdict: Verdict, counterexample: Mapping[str, Any] | None
) -> list[DetailRow]:
    """Returns the rows (label, text) for the verdict on a property, if it has evidence."""
    if counterexample is None:
        return [("why", why_vacuous(spec, name))] if verdict is Verdict.VACUOUS else []
    path = counterexample["trajectory"]
    failed = failed_sensors(counterexample.get("faults"), bool(path))
    return [*failed, *(_trajectory(spec, name, path) if path else _point(spec, name, counterexample))]


def _inputs(variables: Sequence[Variable], point: Mapping[str, Any]) -> str:
    values = point["exact_inputs"]
    return "\n".join(with_unit(f"{v.name} = {exact(Fraction(values[v.name]))}", v) for v in variables)


def _point(spec: Spec, name: str, point: Mapping[str, Any]) -> Iterator[DetailRow]:
    inputs = {key: Fraction(value) for key, value in point["exact_inputs"].items()}
    yield from point_rows(spec, name, inputs, point["runtime_outputs"], point["real_outputs"])
    if spec.arithmetic is Arithmetic.REAL and not point["replays"] and not point["slopes"]:
        yield "note", "after rounding, this point does not break the property in onnxruntime"
    if point["slopes"]:
        yield "slopes", "\n".join(f"{name} = {value:.9g}" for name, value in point["slopes"].items())
    if other := point["perturbed"]:
        moved = [v for v in spec.inputs if other["exact_inputs"][v.name] != point["exact_inputs"][v.name]]
        lines = [*_inputs(moved, other).splitlines(), *error_lines(other.get("errors"))]
        yield "perturbed", "\n".join(lines) or "not at all"
        before, after = point["outputs"], other["outputs"]
        changes = [
            with_unit(f"{v.name} = {after[v.name]:.9g}", v)
            + f", so delta({v.name}) = {after[v.name] - before[v.name]:.9g}"
            for v in spec.outputs
            if before and after
        ]
        yield "then", "\n".join(changes) or "no definite value"


def _trajectory(spec: Spec, name: str, path: Mapping[str, Any]) -> Iterator[DetailRow]:
    from verifier.core.encodings.closed_loop.trajectories import Ending

    steps = [
        with_readings(step["state"] | step["outputs"] | step["disturbances"], step.get("faults"))
        for step in path["steps"]
    ]
    instant = path["steps"][-1]["time"] if path.get("between_samples") else None
    yield "trajectory", Ending(path["ending"]).summary(len(steps) - 1, path["outside"], instant)
    yield from run_rows(spec, name, steps, instant is not None)

"""Words a counterexample as the `details` of an audit of format 1."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from verifier.core.encodings.closed_loop.trajectories import Ending
from verifier.core.query.query import Arithmetic
from verifier.core.spec.spec import Spec, Variable
from verifier.report.phrases import exact, with_unit
from verifier.report.step_table import step_table


def counterexample_rows(spec: Spec, point: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if path := point["trajectory"]:
        steps = [step["state"] | step["outputs"] | step["disturbances"] for step in path["steps"]]
        yield "trajectory", Ending(path["ending"]).summary(len(steps) - 1, path["outside"])
        yield from step_table(steps)
        return
    yield "at", _inputs(spec.inputs, point)
    for label, values in (("onnxruntime", point["runtime_outputs"]), ("exactly", point["real_outputs"])):
        lines = [with_unit(f"{v.name} = {values[v.name]:.9g}", v) for v in spec.outputs] if values else []
        yield label, "\n".join(lines) or "no definite value"
    if spec.arithmetic is Arithmetic.REAL and not point["replays"] and not point["slopes"]:
        yield "note", "after rounding, this point does not break the property in onnxruntime"
    if point["slopes"]:
        yield "slopes", "\n".join(f"{name} = {value:.9g}" for name, value in point["slopes"].items())
    if other := point["perturbed"]:
        moved = [v for v in spec.inputs if other["exact_inputs"][v.name] != point["exact_inputs"][v.name]]
        yield "perturbed", _inputs(moved, other) or "not at all"
        before, after = point["outputs"], other["outputs"]
        changes = [
            with_unit(f"{v.name} = {after[v.name]:.9g}", v)
            + f", so delta({v.name}) = {after[v.name] - before[v.name]:.9g}"
            for v in spec.outputs
            if before and after
        ]
        yield "then", "\n".join(changes) or "no definite value"


def _inputs(variables: Sequence[Variable], point: Mapping[str, Any]) -> str:
    values = point["exact_inputs"]
    return "\n".join(with_unit(f"{v.name} = {exact(Fraction(values[v.name]))}", v) for v in variables)

"""Words the values of a counterexample. These rows of text are part of the audit's format."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from verifier.core.spec.spec import Spec
from verifier.report import grid_details
from verifier.report.phrases import exact, with_unit
from verifier.report.readings import out_of_range
from verifier.report.step_table import step_table

Outputs = Mapping[str, float] | None


def point_rows(
    spec: Spec, name: str, inputs: Mapping[str, Fraction], in_runtime: Outputs, real: Outputs
) -> Iterator[tuple[str, str]]:
    """Describes a point that breaks the property with this name."""
    if spec.grid:
        state = {key: float(value) for key, value in inputs.items()}
        yield from grid_details.state_rows(
            spec, name, {**state, **((in_runtime if spec.deployed else real) or {})}
        )
        yield from out_of_range(spec, inputs)
        return
    yield "at", "\n".join(with_unit(f"{v.name} = {exact(inputs[v.name])}", v) for v in spec.inputs)
    yield from out_of_range(spec, inputs)
    for label, values in (("onnxruntime", in_runtime), ("exactly", real)):
        lines = [with_unit(f"{v.name} = {values[v.name]:.9g}", v) for v in spec.outputs] if values else []
        yield label, "\n".join(lines) or "no definite value"


def run_rows(
    spec: Spec, name: str, steps: Sequence[Mapping[str, float]], ends_between: bool
) -> Iterator[tuple[str, str]]:
    """Describes a trajectory by the values of its steps."""
    if spec.grid:
        return grid_details.run_rows(spec, name, steps, ends_between)
    return step_table(steps, ends_between)

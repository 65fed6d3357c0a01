"""Phrases and numbers that the results of several commands share."""

import math
from collections.abc import Iterable

from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Spec, Variable
from verifier.report.near_details import only_near


def heading(spec: Spec) -> str:
    return f"{spec.name} ({spec.model_names}, {spec.arithmetic.value} arithmetic)\n{only_near(spec)}"


def regions_heading(spec: Spec) -> str:
    """Names the policy, and says so if its laws are not written in the model's own inputs."""
    title = f"{spec.name} ({spec.model_names})\n"
    if not (read := spec.observation.sections):
        return title
    return f"{title}In terms of the states {abridge(spec.input_names)}. The model reads {abridge(read)}.\n"


def outward(value: float, rounding: str, digits: int = 7) -> str:
    """Writes a proved bound, rounded in the direction in which it stays true."""
    return write_number(value, digits, rounding) if math.isfinite(value) else "none"


def assignments(variables: Iterable[Variable], values: dict[str, float], digits: int) -> str:
    return ", ".join(f"{variable.name}={values[variable.name]:.{digits}g}" for variable in variables)

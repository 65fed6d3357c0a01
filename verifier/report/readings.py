"""Words what the policy reads at a counterexample, where that is not just the spec's inputs.

These rows of text are part of the audit's format.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from verifier.core.certificate.witness import is_witness
from verifier.core.query.formula import negate
from verifier.core.spec.faults import READING
from verifier.core.spec.names import abridge
from verifier.core.spec.spec import Spec


def out_of_range(spec: Spec, inputs: Mapping[str, Fraction]) -> Iterator[tuple[str, str]]:
    """Yields a row if an input that `observe` computes is outside its range."""
    point, limits = [inputs[name] for name in spec.input_names], spec.observation.limits
    if names := [name for name in limits if is_witness(spec.domain, negate(limits[name]), point, False)]:
        yield "out of range", f"{abridge(names)}, as `observe` gives it here; that alone is a violation"


def failed_sensors(faults: Mapping[str, float] | None, has_steps: bool) -> Iterator[tuple[str, str]]:
    """Yields a row for a property with `fault`. A trajectory's table has the readings."""
    if faults is not None:
        lines = [", ".join(faults)] if has_steps else [f"{name} reads {x:.15g}" for name, x in faults.items()]
        yield "failed", "\n".join(lines) or "no sensor"


def with_readings(values: Mapping[str, float], faults: Mapping[str, float] | None) -> dict[str, float]:
    """Adds the failed sensors' readings to a step's values."""
    return {**values, **{READING.format(name): x for name, x in (faults or {}).items()}}


def error_lines(errors: Mapping[str, float] | None) -> list[str]:
    return [f"delta({name}) = {x:.15g}" for name, x in (errors or {}).items() if x]

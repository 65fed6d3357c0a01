"""Words what the policy reads at a counterexample, where that is not just the spec's inputs.

These rows of text are part of the audit's format.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import groupby

from verifier.core.certificate.witness import is_witness
from verifier.core.query.formula import negate
from verifier.core.spec.faults import READING
from verifier.core.spec.names import abridge, as_runs
from verifier.core.spec.spec import Spec
from verifier.report.phrases import amount, filled
from verifier.spec.units import unit_of

_DIGITS = 6


def out_of_range(spec: Spec, inputs: Mapping[str, Fraction]) -> Iterator[tuple[str, str]]:
    """Yields a row if an input that `observe` computes is outside its range."""
    point, limits = [inputs[name] for name in spec.input_names], spec.observation.limits
    if names := [name for name in limits if is_witness(spec.domain, negate(limits[name]), point, False)]:
        yield "out of range", f"{abridge(names)}, as `observe` gives it here; that alone is a violation"


def failed_sensors(
    spec: Spec, faults: Mapping[str, float] | None, has_steps: bool
) -> Iterator[tuple[str, str]]:
    """Yields a row for a property with `fault`. A trajectory's table has the readings."""
    if faults is not None:
        readings = (f"{name} reads {amount(x, unit_of(spec, name), _DIGITS)}" for name, x in faults.items())
        yield "failed", (", ".join(faults) if has_steps else "\n".join(readings)) or "no sensor"


def with_readings(values: Mapping[str, float], faults: Mapping[str, float] | None) -> dict[str, float]:
    """Adds the failed sensors' readings to a step's values."""
    return {**values, **{READING.format(name): x for name, x in (faults or {}).items()}}


def error_lines(spec: Spec, errors: Mapping[str, Fraction | float]) -> list[str]:
    """Words what is added to each reading. Neighbours with the same error share an item."""
    texts = {name: amount(x, unit_of(spec, name), _DIGITS) for name, x in errors.items() if x}
    return filled(
        f"delta({run}) = {text}"
        for text, names in groupby(texts, texts.__getitem__)
        for run in as_runs(names)
    )

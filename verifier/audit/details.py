"""Derives a finding's `details` and its limits from the spec. They are part of the audit's format."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.report.phrases import why_vacuous
from verifier.report.value_rows import counterexample_rows

DetailRow = tuple[str, str]

_RELATIVE_TOLERANCE = 1e-9
"""A grid's quantities, and functions such as exp, differ in their last bits between machines."""


def details_of(
    spec: Spec,
    prop: Property,
    verdict: Verdict,
    counterexample: Mapping[str, Any] | None,
    limits: Sequence[LimitMargin] = (),
) -> list[DetailRow]:
    """Returns the rows (label, text) for the verdict on a property, if it has evidence."""
    if counterexample is None:
        return [("why", why_vacuous(spec, prop.name))] if verdict is Verdict.VACUOUS else []
    return [*counterexample_rows(spec, prop, counterexample, limits)]


def is_same_limit(stored: LimitMargin, derived: LimitMargin) -> bool:
    """Compares all fields, and the numbers but for their last bits."""
    noise = _RELATIVE_TOLERANCE * max(abs(derived.value or 0), abs(derived.bound or 0))
    per_unit = derived.share / abs(derived.margin) if derived.share else 0
    tolerances = {"value": noise, "bound": noise, "margin": noise, "share": noise * per_unit}
    return all(
        math.isclose(one, other, abs_tol=tolerances[key])
        if isinstance(one, float) and isinstance(other, float)
        else one == other
        for (key, one), (_, other) in zip(stored, derived, strict=True)
    )

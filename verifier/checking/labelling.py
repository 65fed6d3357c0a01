"""Adds to a result what the spec says of its property: the units, the limits and the user's own words."""

import math
from dataclasses import replace

from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.spec.limit_margins import by_comparison, limit_margin, missed_limits
from verifier.spec.limit_scales import Scales
from verifier.spec.limits import limits_of, units_of_limits
from verifier.strategies.results import PropertyResult, finite

_SAME_MARGIN = 1e-3
"""Relative. A counterexample's decimals are shortened after its margin is taken."""


def labelled(spec: Spec, prop: Property, result: PropertyResult) -> PropertyResult:
    """Names the limits that a counterexample misses, or else the one that has the margin."""
    limits, margin, shown = limits_of(spec, prop), finite(result.margin), []
    if result.verdict is Verdict.VIOLATED and result.counterexample:
        shown = missed_limits(spec, prop, result.counterexample.to_json())
    elif margin is not None and result.nearest_comparison is not None:
        nearest = by_comparison(prop, limits)[result.nearest_comparison :][:1]
        shown = [limit_margin(limit, margin, Scales(spec, limits)) for limit in nearest]
    units = units_of_limits(spec, limits)
    matching = (
        limit.unit
        for limit in shown
        if margin is not None and math.isclose(limit.margin, margin, rel_tol=_SAME_MARGIN)
    )
    return replace(
        result,
        description=prop.description,
        requirement=prop.requirement,
        margin_unit=units[0] if len(units) == 1 else next(matching, ""),
        limits=tuple(shown),
    )

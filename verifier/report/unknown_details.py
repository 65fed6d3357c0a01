"""What is known of an `unknown` property, as labelled rows of text."""

from collections.abc import Iterable, Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction
from itertools import groupby

from verifier.core.spec.names import as_runs
from verifier.core.spec.numbers import round_to_digits, write_number
from verifier.core.spec.spec import Spec
from verifier.report.limit_phrases import in_units
from verifier.report.phrases import exact, percent
from verifier.runtime.budget import Shortage
from verifier.spec.limits import limits_of, units_of_limits
from verifier.strategies.diagnosis import Diagnosis, Remedy
from verifier.strategies.results import PropertyResult

_MOST_INPUTS, _MOST_ITEMS, _LINE = 12, 64, 100

Row = tuple[str, str]


def unknown_details(spec: Spec, result: PropertyResult, is_loop: bool) -> Iterator[Row]:
    found = result.diagnosis or Diagnosis()
    units = {each.name: each.unit for each in (*spec.inputs, *(spec.plant.states if spec.plant else ()))}
    if result.diagnosis and result.margin is not None:
        margin = f"{write_number(result.margin, 4, ROUND_CEILING)} {result.margin_unit}".rstrip()
        margin += f" inside {result.limits[0].text}" if result.limits else " inside the limit"
        yield "worst found", f"{found.worst_value}, which is {margin}" if found.worst_value else margin
    if found.worst_inputs and len(found.worst_inputs) <= _MOST_INPUTS:
        yield (
            "at",
            _listed(f"{name} = {x:.6g} {units.get(name, '')}" for name, x in found.worst_inputs.items()),
        )
    if found.gap is not None:
        limits = limits_of(spec, spec.property_named(result.name))
        gap = f"{in_units(exact(found.gap), units_of_limits(spec, limits))} beyond the limit"
        yield "proved bound", f"{found.proved_bound}, which is {gap}" if found.proved_bound else gap
    if found.proved_ranges:
        ranges = found.proved_ranges
        listed = _listed(
            f"{exact(low)} <= {run} <= {exact(high)} {unit}"
            for ((low, high), unit), names in groupby(ranges, lambda name: (ranges[name], units[name]))
            for run in as_runs(names)
        )
        yield "proved from" if is_loop else "proved where", listed
    if result.proved_share is not None and not result.near:
        whole = "rows" if spec.near else "start" if is_loop else "domain"
        yield "proved on", _share(result.proved_share, found, whole)
    if result.diagnosis and result.cut_short_by is Shortage.TIME:
        wants_time = any(advice.remedy is Remedy.MORE_TIME for advice in found.advice)
        if found.search_share or not wants_time:
            outlook = "" if wants_time else ", too slowly of late to foresee an end"
            closed = percent(found.search_share) if found.search_share >= 0.001 else "under 0.1%"
            yield "search", f"{closed} of its branches are closed{outlook}"
    if found.advice:
        yield "try", "\n".join(f"- {advice.text}" for advice in found.advice)


def _share(share: float, found: Diagnosis, whole: str) -> str:
    if not share:
        return f"no measurable share of the {whole}"
    if not found.samples:
        return f"{percent(share)} of the {whole}"
    least = percent(float(round_to_digits(Fraction(share), 2, ROUND_FLOOR)))
    return f"at least {least} of the {whole}, going by {found.samples:,} random states"


def _listed(items: Iterable[str]) -> str:
    """Fills lines with the items, and breaks none of them."""
    listed, lines = [item.rstrip() for item in items], list[str]()
    if len(listed) > _MOST_ITEMS:
        listed[_MOST_ITEMS - 1 :] = [f"and {len(listed) - _MOST_ITEMS + 1:,} more, which --json gives"]
    for item in listed:
        if lines and len(lines[-1]) + len(item) < _LINE:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return ",\n".join(lines)

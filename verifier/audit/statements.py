"""States a property for the report. A recheck derives the same rows, so they are part of the format."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from verifier.audit.formulas import curve_name, readable
from verifier.audit.wording import FAILED_SENSORS, in_runs
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Fault, Property, Spec
from verifier.spec.units import unit_of

_MOST_DEFINITIONS = 6
"""Further ones are only among the definitions of the scope."""


def statement_of(spec: Spec, prop: Property, definitions: Mapping[str, str]) -> list[tuple[str, str]]:
    """Returns rows (label, text): when the property applies, what it requires, and what its names mean."""
    curves = list[str]()
    written = partial(readable, unit_of=partial(unit_of, spec), curves=curves)
    rows = [(prop.kind.when_label, written(prop.when_text))] * bool(prop.when_text)
    rows.append(("Required", prop.kind.demand(written(prop.then_text), spec.outputs)))
    if prop.fault:
        rows.append((FAILED_SENSORS, _failed(spec, prop.fault)))
    meanings = [f"{name} means {written(definitions[name])}" for name in _used(prop, definitions)]
    meanings += [
        f"{curve_name(k)} joins the points {points} by straight lines, and is flat beyond them"
        for k, points in enumerate(curves)
    ]
    return rows + [("Where", "\n".join(meanings))] * bool(meanings)


def _failed(spec: Spec, fault: Fault) -> str:
    alike: dict[str, list[str]] = {}
    for name, (low, high) in fault.ranges.items():
        start = "stuck at" if low == high else f"reading anything from {write_number(low)} to"
        alike.setdefault(f"{start} {write_number(high)} {unit_of(spec, name)}".rstrip(), []).append(name)
    limit = f"at most {fault.at_most} of " * (fault.at_most < len(fault.ranges))
    return limit + "; ".join(f"{in_runs(names)} {reading}" for reading, names in alike.items())


def _used(prop: Property, definitions: Mapping[str, str]) -> Iterator[str]:
    words = dict.fromkeys(re.findall(r"\w+", f"{prop.when_text} {prop.then_text}"))
    yield from [word for word in words if word in definitions][:_MOST_DEFINITIONS]

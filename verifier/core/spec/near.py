"""Reads `near`, which limits a spec's domain to the neighbourhoods of a trace's rows."""

from dataclasses import replace
from fractions import Fraction

from verifier.core.query.neighbourhoods import Neighbourhoods
from verifier.core.spec.document import Document
from verifier.core.spec.named_files import DataFiles
from verifier.core.spec.names import expand_names
from verifier.core.spec.schema import NearSection
from verifier.core.spec.spec import NearTrace, Spec
from verifier.core.spec.unbounded import HUGE
from verifier.core.trace.flags import check_flags
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.reading import naming, read_rows
from verifier.runtime.errors import BadInputError


def with_near(spec: Spec, document: Document, section: NearSection, data: DataFiles) -> Spec:
    """Returns the spec with its domain limited. The ranges stay as they are, unless they are unbounded."""
    _require_support(spec, document)
    distances = _distances(spec, document, section)
    with document.at("near", "trace"):
        path = data.find(section.trace)
    quantities = [Quantity(spec.inputs[i].name, spec.inputs[i].unit) for i in distances]
    unread = [name for i, name in enumerate(spec.input_names) if i not in distances]
    rows = read_rows(path, quantities, spec.trace_layout, declared=[*unread, *spec.output_names, "reward"])
    with naming(path):
        doubts = (*rows.warnings, *check_flags(rows, spec.trace_layout))
    radii, domain = tuple(distances.values()), spec.domain
    near = Neighbourhoods(tuple(distances), radii, radii, rows.values, rows.lines)

    finite = {}
    for i, (least, most) in near.hull.items():
        low, high = domain.lower[i], domain.upper[i]
        if i not in domain.discrete:
            least, most = (min(max(end, low), high) for end in (least, most))
            finite[i] = least if low <= -HUGE else low, most if high >= HUGE else high
    domain = replace(domain.with_ranges(finite), near=near)

    # An audit stores the warnings, and its copy of the trace has another name.
    warnings = [*spec.warnings, *(text.replace(str(path), section.trace) for text in doubts)]
    kept = near.meeting(domain.lower, domain.upper).lines
    if outside := sorted({*near.lines.tolist()} - {*kept.tolist()}):
        problem = (
            f"nothing is claimed for {len(outside):,} of the {near.count:,} rows of {section.trace}, which "
            f"are farther than `within` from the ranges or assumptions; the first is on line {outside[0]}"
        )
        warnings.append(document.warning(problem, "near", "trace"))
    trace = NearTrace(section.trace, path, rows.description)
    return replace(spec, domain=domain, near=trace, warnings=tuple(warnings))


def _distances(spec: Spec, document: Document, section: NearSection) -> dict[int, Fraction]:
    """Returns the distance of each input that has one, by its position and in that order."""
    distances: dict[int, Fraction] = {}
    for key, distance in section.within.items():
        with document.at("near", "within", key):
            for name in expand_names(key):
                if (position := spec.input_position(name)) in distances:
                    raise BadInputError(f"{name} has two distances; keep one")
                distances[position] = distance
    return dict(sorted(distances.items()))


def _require_support(spec: Spec, document: Document) -> None:
    """Refuses what has no meaning near a trace, or would be decided on a wider domain."""
    if spec.grid:
        problem = "`near` does not go with `grid`: the power flow already says which voltages can occur"
        remedy = "to prove properties near logged voltages, use a spec without the grid"
        raise BadInputError(f"{problem}; {remedy}", document.path, document.line("near"))
    for prop in spec.properties:
        if prop.kind.not_near_because:
            problem = f"this property cannot be decided `near` a trace, since {prop.kind.not_near_because}"
            raise BadInputError(f"{problem}; move it to a spec without `near`", document.path, prop.line)

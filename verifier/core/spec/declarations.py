"""Declares a spec's names, each once, and turns their sections into variables, ranges and scopes."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TypeVar

from verifier.core.network import ir
from verifier.core.query.domain import Domain
from verifier.core.spec.definitions import Definitions
from verifier.core.spec.document import Document, Place
from verifier.core.spec.names import MAX_NAMES, canonical, expand_names
from verifier.core.spec.scope import Scope
from verifier.core.spec.spec import Variable
from verifier.core.spec.variables import ExtentSection
from verifier.runtime.errors import BadInputError

Section = TypeVar("Section")
Lines = dict[str, int]
"""Where each name of the spec was declared, by its canonical form."""


def declare(
    document: Document, group: Place, sections: Mapping[str, Section], lines: Lines
) -> dict[str, Section]:
    """Returns one section for each name, and adds the names to `lines`."""
    declared: dict[str, Section] = {}
    for key, section in sections.items():
        with document.at(*group, key):
            for name in expand_names(key):
                add_name(name, document.line(*group, key), lines)
                declared[name] = section
    return declared


def add_name(name: str, line: int, lines: Lines) -> None:
    if first := lines.get(canonical(name)):
        raise BadInputError(f"the name {name!r} is already declared on line {first}; rename one")
    lines[canonical(name)] = line
    if len(lines) > MAX_NAMES:
        raise BadInputError(f"a spec may declare at most {MAX_NAMES:,} names")


def variables_of(sections: Mapping[str, ExtentSection]) -> tuple[Variable, ...]:
    return tuple(_variable(name, section) for name, section in sections.items())


def _variable(name: str, section: ExtentSection) -> Variable:
    values = tuple(sorted(set(section.values))) if section.values else None
    extent = (values[0], values[-1]) if values else section.range
    return Variable(name, section.unit, values, section.description, extent)


def box_of(sections: Sequence[ExtentSection]) -> Domain:
    extents: list[Sequence[Fraction]] = [section.range or section.values or () for section in sections]
    options = {i: tuple(sorted(set(section.values or ()))) for i, section in enumerate(sections)}
    discrete = {i: values for i, values in options.items() if len(values) > 1}
    return Domain(tuple(map(min, extents)), tuple(map(max, extents)), discrete=discrete)


def scope_over(variables: Mapping[ir.Node, Sequence[Variable]], definitions: Definitions) -> Scope:
    """Returns the scope in which the variables are the entries of these nodes."""
    entries = {(node, i): variable for node, group in variables.items() for i, variable in enumerate(group)}
    return Scope(
        {canonical(variable.name): entry for entry, variable in entries.items()},
        {entry: variable.values for entry, variable in entries.items() if variable.values},
        definitions=definitions,
    )

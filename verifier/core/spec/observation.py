"""Reads `observe`: the inputs that a policy computes from the plant's states.

With it, or if an ordinary property or an assumption names a state, the states join the spec's inputs. The
observed inputs are then names for their expressions.
"""

import re
from collections.abc import Collection, Sequence

from verifier.core.network import ir
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Entry, Formula, all_of, any_of, atoms, between
from verifier.core.query.tautology import is_always_true
from verifier.core.spec.definitions import Definitions
from verifier.core.spec.document import Document
from verifier.core.spec.expressions import read_value
from verifier.core.spec.names import canonical, suggest
from verifier.core.spec.numbers import UNBOUNDED
from verifier.core.spec.schema import SpecFile
from verifier.core.spec.scope import Scope
from verifier.core.spec.terms import vector_of
from verifier.core.spec.variables import InputSection
from verifier.runtime.errors import BadInputError


def observed_inputs(
    document: Document, written: SpecFile, inputs: Collection[str], shared: Collection[str]
) -> dict[str, str]:
    """Returns the expression for each observed input, by its name. The plant has the `shared` inputs."""
    declared, observed = {canonical(name): name for name in inputs}, {}
    for name, text in (written.plant.observe if written.plant else {}).items():
        with document.at("plant", "observe", name):
            if canonical(name) not in declared:
                raise BadInputError(f"{name!r} is not an input of the policy; {suggest(name, inputs)}")
            if canonical(name) in shared:
                problem = f"{name} is a quantity of the plant, which the policy reads as it is"
                raise BadInputError(f"{problem}; to compute the input, give it another name")
        observed[declared[canonical(name)]] = text
    return observed


def names_a_state(written: SpecFile, states: Collection[str], definitions: Definitions) -> bool:
    """Tells whether an assumption or an ordinary property names one, if only through a definition."""
    texts = [
        *(written.assume or []),
        *(t for each in written.properties or [] for t in (*each.when, *each.then)),
    ]
    words = (canonical(word) for text in texts for word in re.findall(r"\w+", text))
    return not definitions.read_by(words).isdisjoint(states)


def read_feed(document: Document, names: Sequence[str], scope: Scope) -> ir.Node:
    """Builds a model's inputs in physical units, from the names that the scope has for them."""
    forms = []
    for name in names:
        with document.at("plant", "observe", name):
            forms.append(read_value(name, scope))
    return vector_of(forms)


def in_range(entry: Entry, section: InputSection, domain: Domain) -> Formula:
    """Says that an observed input is within its range or values, as far as it has any that it could leave."""
    limits: list[Formula] = []
    if section.values:
        limits.append(any_of(between(entry, value, value) for value in section.values))
    elif section.range:
        ends = atoms(between(entry, *section.range))
        limits += [limit for limit in ends if abs(limit.offset) != UNBOUNDED]
    return all_of(limit for limit in limits if not is_always_true(limit, domain, deployed=False))

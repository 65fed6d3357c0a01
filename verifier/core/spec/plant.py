"""Reads a spec's plant."""

from collections.abc import Mapping, Sequence

from verifier.core.query.circuit import values_of
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Atom
from verifier.core.spec.definitions import Definitions
from verifier.core.spec.document import Document
from verifier.core.spec.expressions import Scope, read_value
from verifier.core.spec.names import canonical, suggest
from verifier.core.spec.spec import Plant, Symbol, Variable
from verifier.runtime.errors import BadInputError


def read_plant(
    document: Document,
    updates: Mapping[str, str],
    policy: tuple[Sequence[Variable], Sequence[Variable]],
    states: tuple[Variable, ...],
    disturbances: tuple[Variable, ...],
    ranges: Domain,
    definitions: Definitions,
) -> Plant:
    """Reads the `next` values in `updates`. `policy` holds the inputs and the outputs."""
    names = [canonical(variable.name) for variable in (*policy[0], *states, *disturbances, *policy[1])]
    present, updatable = Symbol(size=len(names)), names[: len(policy[0]) + len(states)]
    scope = Scope({name: (present, i) for i, name in enumerate(names)}, definitions=definitions)
    sums: dict[int, Atom] = {}
    for name, text in updates.items():
        with document.at("plant", "next", name):
            if canonical(name) not in updatable:
                remedy = f"{suggest(name, updatable)} (declare an unobserved one under `states`)"
                raise BadInputError(f"{name!r} is not an input or a state, so it has no next value; {remedy}")
            position, form = updatable.index(canonical(name)), read_value(text, scope)
            if position in sums:
                raise BadInputError(f"{name} has two next values; keep one")
            sums[position] = Atom(tuple(form.weights.items()), form.offset, strict=False)
    return Plant(
        states=states,
        disturbances=disturbances,
        ranges=ranges,
        unobserved=Symbol(size=len(states)),
        updated=tuple(sums),
        present=present,
        next=values_of([*sums.values()]),
    )

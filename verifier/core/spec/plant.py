"""Reads a spec's plant."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace

from verifier.core.network import build, ir
from verifier.core.query.circuit import values_of
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Atom
from verifier.core.spec.document import Document
from verifier.core.spec.expressions import read_value
from verifier.core.spec.names import canonical, expand_names, suggest
from verifier.core.spec.schema import PlantSection
from verifier.core.spec.scope import Scope
from verifier.core.spec.spec import Plant, Symbol, Variable
from verifier.runtime.errors import BadInputError


def read_plant(
    document: Document,
    section: PlantSection,
    carried: Mapping[str, str],
    policy: tuple[Sequence[Variable], Sequence[Variable]],
    states: tuple[Variable, ...],
    disturbances: tuple[Variable, ...],
    ranges: Domain,
    scope_on: Callable[[ir.Node, Sequence[Variable]], Scope],
) -> Plant:
    """Reads the rates and next values. `policy` holds the inputs and the outputs.

    `carried` names the output that gives the next value of each state input of a recurrent policy.
    `scope_on` gives the scope in which variables are the entries of a node.
    """
    variables = (*policy[0], *states)
    everything = (*variables, *disturbances, *policy[1])
    present, updatable = Symbol(size=len(everything)), [canonical(variable.name) for variable in variables]
    scope = replace(scope_on(present, everything), discrete={})
    computed = {
        *scope.definitions.expressions,
        *(n for n, (node, _) in scope.names.items() if node is not present),
    }
    sums: dict[int, Atom] = {}
    for key, noun, updates in (("rates", "rate", section.rates), ("next", "next value", section.next)):
        for name, text in updates.items():
            with document.at("plant", key, name):
                if canonical(name) in map(canonical, carried):
                    problem = f"{name} is the policy's state, so the model gives its next value"
                    raise BadInputError(f"{problem}; remove this one")
                position = _position(name, noun, updatable, computed)
                if position in sums:
                    is_mixed = key == "next" and position in [*sums][: len(section.rates)]
                    both = "a rate and a next value" if is_mixed else f"two {noun}s"
                    raise BadInputError(f"{name} has {both}; keep one")
                if key == "rates" and variables[position].values:
                    raise BadInputError(f"{name} is discrete, so it has no rate; give it a range")
                sums[position] = _sum(text, scope)
    sums |= {updatable.index(canonical(name)): _sum(output, scope) for name, output in carried.items()}
    return Plant(
        states=states,
        disturbances=disturbances,
        ranges=ranges,
        unobserved=Symbol(size=len(states)),
        updated=tuple(sums),
        present=present,
        next=values_of([*sums.values()]) if sums else build.gather([present], []),
        period=section.period if section.rates else None,
        rates=len(section.rates),
        delays=_delays(document, section.delay, (*policy[0], *policy[1]), computed),
    )


def _sum(text: str, scope: Scope) -> Atom:
    form = read_value(text, scope)
    return Atom(tuple(form.weights.items()), form.offset, strict=False)


def _position(name: str, noun: str, updatable: Sequence[str], computed: Container[str]) -> int:
    if canonical(name) in computed:
        raise BadInputError(f"{name} is computed from other values, so it has no {noun}")
    if canonical(name) not in updatable:
        remedy = f"{suggest(name, updatable)} (declare an unobserved one under `states`)"
        raise BadInputError(f"{name!r} is not an input or a state, so it has no {noun}; {remedy}")
    return updatable.index(canonical(name))


def _delays(
    document: Document, written: Mapping[str, int], variables: Sequence[Variable], computed: Container[str]
) -> dict[int, int]:
    names, delays = [canonical(variable.name) for variable in variables], dict[int, int]()
    for key, steps in written.items():
        with document.at("plant", "delay", key):
            for name in expand_names(key):
                if canonical(name) in computed:
                    raise BadInputError(f"{name} is computed from other values; delay those instead")
                if canonical(name) not in names:
                    raise BadInputError(f"{name!r} is not an input or an output; {suggest(name, names)}")
                if (position := names.index(canonical(name))) in delays:
                    raise BadInputError(f"{name} has two delays; keep one")
                delays[position] = steps
    return {position: steps for position, steps in delays.items() if steps}

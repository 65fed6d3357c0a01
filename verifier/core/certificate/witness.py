"""The witness check: decides whether a point meets a formula.

Every counterexample and every example that is reported has passed it. The network is evaluated in rationals,
with balls around irrational values. With `replay`, each model in it is run by its own runtime instead.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.exact import IndefiniteError, enclose
from verifier.core.network.rationals import Number, high_precision, to_number
from verifier.core.query.domain import Domain
from verifier.core.query.formula import And, Atom, Formula, all_of, negate, nodes_of
from verifier.core.query.query import Query

AtomValues = Callable[[Atom], Number]
"""Gives the left-hand side of an atom at one point."""


def atom_values(nodes: Sequence[ir.Node], point: Sequence[Fraction], replay: bool) -> AtomValues:
    """Evaluates the nodes once, for any atoms that read only them. May raise `IndefiniteError`."""
    return atom_values_of(dict(zip(nodes, enclose(nodes, point, replay), strict=True)))


def atom_values_of(values: Mapping[ir.Node, Sequence[Number]]) -> AtomValues:
    """Returns the function that evaluates an atom from these values of its nodes."""

    def value_of(atom: Atom) -> Number:
        with high_precision:
            terms = (to_number(weight) * values[node][i] for (node, i), weight in atom.terms)
            return sum(terms, to_number(atom.offset))

    return value_of


def is_surely_true(formula: Formula, value_of: AtomValues) -> bool:
    """Evaluates the formula. An atom whose ball straddles 0 counts as false, and no gate negates."""
    if isinstance(formula, Atom):
        return bool(value_of(formula) > 0 if formula.strict else value_of(formula) >= 0)
    combine = all if isinstance(formula, And) else any
    return combine(is_surely_true(part, value_of) for part in formula.parts)


def is_witness(domain: Domain, formula: Formula, point: Sequence[Fraction], replay: bool) -> bool:
    """Tells whether the point lies in the domain and surely meets the formula."""
    if len(point) != domain.size or not domain.contains(point):
        return False
    try:
        return is_surely_true(formula, atom_values(nodes_of(formula), point, replay))
    except IndefiniteError:
        return False


def is_counterexample(query: Query, point: Sequence[Fraction]) -> bool:
    """Tells whether the point violates the query: in the model's runtime if deployed, and else exactly."""
    violation = all_of([query.when, negate(query.then)])
    return is_witness(query.domain, violation, point, replay=query.deployed)

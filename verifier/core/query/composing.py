"""Restates formulas and domains for a composed network, such as two copies of a policy or a closed loop."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.query.domain import Domain, Halfspace
from verifier.core.query.formula import (
    Atom,
    Formula,
    all_of,
    any_of,
    between,
    comparison,
    map_atoms,
    nodes_of,
)

_ZERO = Fraction(0)


def with_nodes(formula: Formula, nodes: Mapping[ir.Node, ir.Node]) -> Formula:
    """Makes the formula read each value of `nodes` in place of its key."""

    def restated(atom: Atom) -> Formula:
        terms = (((nodes.get(node, node), i), weight) for (node, i), weight in atom.terms)
        return comparison(terms, atom.offset, atom.strict)

    return map_atoms(formula, restated)


def substituted(formulas: Sequence[Formula], swaps: Mapping[ir.Node, ir.Node]) -> list[Formula]:
    """Restates the formulas over one shared copy of their network, with each key of `swaps` replaced."""
    nodes = nodes_of(*formulas)
    copies = dict(zip(nodes, ir.substitute(nodes, swaps), strict=True))
    return [with_nodes(formula, copies) for formula in formulas]


def in_range(domain: Domain, node: ir.Node, position: int) -> Formula:
    """Says that this entry of the node lies in the domain's range for it, or is one of its values."""
    if position in domain.discrete:
        return any_of(between((node, position), value, value) for value in domain.discrete[position])
    return between((node, position), domain.lower[position], domain.upper[position])


def in_halfspaces(domain: Domain, node: ir.Node) -> Formula:
    """Says that the node lies in each of the domain's half-spaces."""
    return all_of(
        Atom(tuple(((node, i), w) for i, w in enumerate(h.weights) if w), h.offset, h.strict)
        for h in domain.halfspaces
    )


def ranges_of(domain: Domain, positions: Sequence[int]) -> Domain:
    """Returns the box of these inputs alone."""
    return Domain(
        tuple(domain.lower[i] for i in positions),
        tuple(domain.upper[i] for i in positions),
        discrete={new: domain.discrete[i] for new, i in enumerate(positions) if i in domain.discrete},
    )


def product_domain(parts: Sequence[Domain]) -> Domain:
    """Returns the product of the domains, with their inputs laid end to end."""
    assert all(part.near is None for part in parts[1:])
    size, start = sum(part.size for part in parts), 0
    halfspaces: list[Halfspace] = []
    discrete: dict[int, tuple[Fraction, ...]] = {}
    for part in parts:
        before, after = (_ZERO,) * start, (_ZERO,) * (size - start - part.size)
        halfspaces += [Halfspace(before + h.weights + after, h.offset, h.strict) for h in part.halfspaces]
        discrete |= {start + i: values for i, values in part.discrete.items()}
        start += part.size
    lower = tuple(low for part in parts for low in part.lower)
    upper = tuple(high for part in parts for high in part.upper)
    return Domain(lower, upper, tuple(halfspaces), discrete, parts[0].near if parts else None)

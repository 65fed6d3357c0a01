"""Moves what a formula says about the inputs alone into the domain, and specialises the rest to it."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from verifier.core.network.ir import Input
from verifier.core.query.domain import Domain, Halfspace
from verifier.core.query.formula import FALSE, TRUE, Atom, Formula, all_of, conjuncts, map_atoms, positive
from verifier.core.query.rewriting import rewrite_exactly

_ZERO = Fraction(0)


def restrict(domain: Domain, formula: Formula) -> tuple[Domain, Formula]:
    """Returns a smaller domain and the rest of the formula, which together allow the same points.

    The rest is FALSE when a range, a list of values or the rows that the domain is near have run empty.
    """
    lower, upper = list(domain.lower), list(domain.upper)
    halfspaces, rest = list(domain.halfspaces), []
    for conjunct in conjuncts(formula):
        parts = conjuncts(rewrite_exactly(conjunct, deployed=True, through_argmax=False))
        linear = [part for part in parts if isinstance(part, Atom) and _reads_only_inputs(part)]
        if len(linear) < len(parts):
            rest.append(conjunct)
        for atom in linear:
            if len(atom.terms) == 1:
                (_, i), weight = atom.terms[0]
                limit = -atom.offset / weight
                if weight > 0:
                    lower[i] = max(lower[i], limit)
                else:
                    upper[i] = min(upper[i], limit)
            if len(atom.terms) > 1 or atom.strict:
                weights = {i: weight for (_, i), weight in atom.terms}
                row = tuple(weights.get(i, _ZERO) for i in range(domain.size))
                halfspaces.append(Halfspace(row, atom.offset, atom.strict))
    discrete = {}
    for i, options in domain.discrete.items():
        limits = [h for h in halfspaces if h.weights[i] and sum(map(bool, h.weights)) == 1]
        discrete[i] = tuple(
            value
            for value in options
            if lower[i] <= value <= upper[i] and all(h.contains([value] * domain.size) for h in limits)
        )
        if not discrete[i]:
            return domain, FALSE
        lower[i], upper[i] = discrete[i][0], discrete[i][-1]
    if any(low > high for low, high in zip(lower, upper, strict=True)):
        return domain, FALSE
    near = domain.near
    if near is not None:
        near = near.meeting(lower, upper, [*open_ends(lower, upper, halfspaces)])
        if near.count == 0:
            return domain, FALSE
    return Domain(tuple(lower), tuple(upper), tuple(dict.fromkeys(halfspaces)), discrete, near), all_of(rest)


def open_ends(
    lower: Sequence[Fraction], upper: Sequence[Fraction], halfspaces: Sequence[Halfspace]
) -> Iterator[tuple[int, bool]]:
    """Yields each end of a range that a strict half-space excludes: its input, and if it is the upper."""
    for halfspace in halfspaces:
        if halfspace.strict and len(read := [(i, w) for i, w in enumerate(halfspace.weights) if w]) == 1:
            [(i, weight)] = read
            if weight * (upper[i] if weight < 0 else lower[i]) + halfspace.offset <= 0:
                yield i, weight < 0


def _reads_only_inputs(atom: Atom) -> bool:
    return all(isinstance(node, Input) for (node, _), _ in atom.terms)


def specialise(domain: Domain, formula: Formula) -> Formula:
    """Returns a formula that is equivalent on this domain, without ties that floats could never decide.

    Fixed inputs become numbers, atoms that the box alone decides become true or false, and a limit on a
    discrete input moves to the middle between two of its values.
    """

    def specialise_atom(atom: Atom) -> Formula:
        weights, offset = {}, atom.offset
        for (node, i), weight in atom.terms:
            if isinstance(node, Input) and domain.lower[i] == domain.upper[i]:
                offset += weight * domain.lower[i]
            else:
                weights[node, i] = weight
        if not all(isinstance(node, Input) for node, _ in weights):
            return positive(weights, offset, atom.strict)
        ends = [sorted((w * domain.lower[i], w * domain.upper[i])) for (_, i), w in weights.items()]
        at_least, at_most = (positive({}, sum((e[k] for e in ends), offset), atom.strict) for k in (0, 1))
        if at_least == at_most:
            return at_least
        ((_, i), weight), *others = weights.items()
        if others or i not in domain.discrete:
            return positive(weights, offset, atom.strict)
        values = [weight * value for value in domain.discrete[i]]
        passing = [value for value in values if positive({}, value + offset, atom.strict) == TRUE]
        if len(passing) in (0, len(values)):
            return TRUE if passing else FALSE
        return positive(weights, -(min(passing) + max(set(values) - set(passing))) / 2, False)

    return map_atoms(formula, specialise_atom)

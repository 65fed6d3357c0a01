"""Shows in fractions that a formula is true on a whole box, where a limit may be met exactly."""

import math
from collections.abc import Iterator
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Entry, Formula, comparison, entries_of, map_atoms
from verifier.core.query.restrict import specialise
from verifier.core.query.rewriting import rewrite_exactly

# Tuning: but lowering it invalidates stored certificates.
_MOST_CASES = 200


def is_always_true(formula: Formula, domain: Domain, deployed: bool) -> bool:
    """Looks through clips, both sides of choices, the values of discrete inputs, and bounded functions.

    False says only that this does not show it.
    """
    waiting = [formula]
    for _ in range(_MOST_CASES):
        case = specialise(domain, rewrite_exactly(waiting.pop(), deployed, through_argmax=False))
        if specialise(domain, map_atoms(case, lambda atom: _at_worst(atom, deployed))) != TRUE:
            cases = next(filter(None, ([*_cases(case, entry, domain)] for entry in entries_of(case))), None)
            if cases is None:
                return False
            waiting += cases
        if not waiting:
            return True
    return False


def _cases(formula: Formula, entry: Entry, domain: Domain) -> Iterator[Formula]:
    """Restates the formula for each thing that the entry can be, if those can be listed."""
    node, i = entry
    options: list[Entry | Fraction] = []
    if isinstance(node, ir.Select):
        options += [(arg, i) for arg in node.args[1:]]
    elif isinstance(node, ir.ArgMax):
        options += node.values.fractions.tolist()
    elif isinstance(node, ir.Input):
        options += domain.discrete.get(i, ())
    for option in options:
        yield map_atoms(formula, lambda atom, option=option: _replaced(atom, entry, option))  # type: ignore[misc]


def _replaced(atom: Atom, entry: Entry, by: Entry | Fraction) -> Formula:
    terms = dict(atom.terms)
    weight = terms.pop(entry, Fraction(0))
    if isinstance(by, tuple):
        return comparison([*terms.items(), (by, weight)], atom.offset, atom.strict)
    return comparison(terms.items(), atom.offset + weight * by, atom.strict)


def _at_worst(atom: Atom, deployed: bool) -> Formula:
    """Puts each bounded function that does not round at its worse end. The result implies the atom."""
    terms, offset = [], atom.offset
    for (node, i), weight in atom.terms:
        is_exact = isinstance(node, ir.Smooth) and not (deployed and node.number_type.roundoff)
        end = (
            node.activation.traits.range[weight < 0] if isinstance(node, ir.Smooth) and is_exact else math.inf
        )
        if math.isfinite(end):
            offset += weight * Fraction(end)
        else:
            terms.append(((node, i), weight))
    return comparison(terms, offset, atom.strict)

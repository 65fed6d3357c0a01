"""Boolean formulas over linear comparisons of nodes' entries, in negation normal form."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from verifier.core.network.ir import Node

Entry = tuple[Node, int]
"""One number of a node's vector."""


@dataclass(frozen=True)
class Atom:
    """`sum(weight * entry) + offset >= 0`, or `> 0` if strict. The sum itself is exact."""

    terms: tuple[tuple[Entry, Fraction], ...]
    offset: Fraction
    strict: bool
    is_equality: bool = field(default=False, compare=False)
    """It is half of an `==` or `!=` among discrete quantities, which names a value and limits nothing."""


@dataclass(frozen=True)
class And:
    """True where all parts are, and so everywhere if it has none."""

    parts: tuple["Formula", ...]


@dataclass(frozen=True)
class Or:
    """True where some part is, and so nowhere if it has none."""

    parts: tuple["Formula", ...]


Formula = Atom | And | Or
TRUE, FALSE = And(()), Or(())
_ONE, _MINUS_ONE = Fraction(1), Fraction(-1)
ScaledAtom = tuple[Atom, Fraction]
"""An atom, and a positive factor for it."""


class LinearSum(NamedTuple):
    """`sum(weight * entry) + offset`, exactly. No weight is zero, and entries stay in order of first use."""

    weights: dict[Entry, Fraction]
    offset: Fraction

    @staticmethod
    def of(terms: Iterable[tuple[Entry, Fraction]], offset: Fraction = Fraction(0)) -> "LinearSum":
        """Collects terms, among which an entry may come more than once."""
        weights: dict[Entry, Fraction] = {}
        for entry, weight in terms:
            weights[entry] = weights[entry] + weight if entry in weights else weight
        return LinearSum({entry: weight for entry, weight in weights.items() if weight}, offset)

    @staticmethod
    def total(sums: Sequence["LinearSum"]) -> "LinearSum":
        terms = (term for part in sums for term in part.weights.items())
        return LinearSum.of(terms, sum((part.offset for part in sums), Fraction(0)))

    def times(self, factor: Fraction | int) -> "LinearSum":
        return LinearSum.of(((entry, w * factor) for entry, w in self.weights.items()), self.offset * factor)

    def minus(self, other: "LinearSum") -> "LinearSum":
        return LinearSum.total([self, other.times(-1)])

    def is_positive(self, strict: bool) -> Formula:
        return positive(self.weights, self.offset, strict)


def positive(weights: Mapping[Entry, Fraction], offset: Fraction, strict: bool) -> Formula:
    """Returns the atom, or its truth value if it has no terms."""
    terms = tuple((entry, weight) for entry, weight in weights.items() if weight)
    if terms:
        return Atom(terms, offset, strict)
    return TRUE if offset > 0 or (offset == 0 and not strict) else FALSE


def comparison(terms: Iterable[tuple[Entry, Fraction]], offset: Fraction, strict: bool = False) -> Formula:
    """Returns `sum(weight * entry) + offset >= 0`, where an entry may come more than once."""
    return LinearSum.of(terms, offset).is_positive(strict)


def between(entry: Entry, low: Fraction, high: Fraction) -> Formula:
    return And((Atom(((entry, _ONE),), -low, strict=False), Atom(((entry, _MINUS_ONE),), high, strict=False)))


def cancel(lower: Sequence[ScaledAtom], upper: Sequence[ScaledAtom]) -> Formula:
    """Adds each lower limit on an entry to each upper one, scaled so that the entry cancels.

    This is a round of Fourier-Motzkin elimination: the sums hold exactly where some value meets all limits.
    """
    return all_of(
        comparison(
            [*((entry, w * f) for entry, w in a.terms), *((entry, w * g) for entry, w in b.terms)],
            a.offset * f + b.offset * g,
            a.strict or b.strict,
        )
        for a, f in lower
        for b, g in upper
    )


def all_of(parts: Iterable[Formula]) -> Formula:
    return _join(And, FALSE, parts)


def any_of(parts: Iterable[Formula]) -> Formula:
    return _join(Or, TRUE, parts)


def _join(kind: type[And] | type[Or], decisive: Formula, parts: Iterable[Formula]) -> Formula:
    """Joins the parts, flattened. An empty part of the other kind is `decisive`, and decides the whole."""
    flat: list[Formula] = []
    for part in parts:
        if isinstance(part, kind):
            flat.extend(part.parts)
        elif isinstance(part, Atom) or part.parts:
            flat.append(part)
        else:
            return decisive
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def negate(formula: Formula) -> Formula:
    """Returns the exact complement, in which each atom's strictness is reversed."""
    if isinstance(formula, Atom):
        terms = tuple((entry, -weight) for entry, weight in formula.terms)
        return Atom(terms, -formula.offset, not formula.strict, formula.is_equality)
    return (any_of if isinstance(formula, And) else all_of)(map(negate, formula.parts))


def map_atoms(formula: Formula, change: Callable[[Atom], Formula]) -> Formula:
    """Replaces each atom."""
    if isinstance(formula, Atom):
        return change(formula)
    return (all_of if isinstance(formula, And) else any_of)(map_atoms(part, change) for part in formula.parts)


def loosened(formula: Formula, amount: Fraction) -> Formula:
    """Relaxes each comparison by this much."""
    return map_atoms(formula, lambda atom: Atom(atom.terms, atom.offset + amount, atom.strict))


def atoms(formula: Formula) -> Iterator[Atom]:
    """Yields the atoms from left to right, with repeats."""
    if isinstance(formula, Atom):
        yield formula
    else:
        for part in formula.parts:
            yield from atoms(part)


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, And) else (formula,)


def disjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, Or) else (formula,)


def entries_of(*formulas: Formula) -> list[Entry]:
    """Lists each entry that the formulas read, once."""
    return [
        *dict.fromkeys(entry for formula in formulas for atom in atoms(formula) for entry, _ in atom.terms)
    ]


def nodes_of(*formulas: Formula) -> list[Node]:
    """Lists each node that the formulas read, once."""
    terms = (term for formula in formulas for atom in atoms(formula) for term in atom.terms)
    return list(dict.fromkeys(node for (node, _), _ in terms))

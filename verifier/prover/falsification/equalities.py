"""Moves a point exactly onto curved equalities, such as `sin**2 + cos**2 == 1`, which no float meets.

An equality that is linear in one input is solved for that input. On a quadric, the line through one rational
point and the target meets it in a second rational point, next to the target (Diophantus's chord method).
"""

import math
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

import numpy as np
from flint import fmpq

from verifier.core.certificate.witness import atom_values
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.exact import IndefiniteError, midpoint
from verifier.core.query.circuit import values_of
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Atom, Formula, conjuncts, nodes_of
from verifier.prover.answers import Point

# Tuning: no verdict's soundness depends on these.
_MOST_AXES = 4
"""Roots are sought along this many of the inputs."""
_LEAST_EFFECT = 1e-12
"""An input with less than this share of the largest effect has none."""


def curved_equalities(formula: Formula) -> list[Atom]:
    """Returns one half of each equality among the conjuncts that reads no model."""
    halves, equalities = set(), []
    for atom in conjuncts(formula):
        if isinstance(atom, Atom) and not atom.strict:
            halves.add((frozenset(atom.terms), atom.offset))
            if (frozenset((entry, -weight) for entry, weight in atom.terms), -atom.offset) in halves:
                equalities.append(atom)
    return [
        atom
        for atom in equalities
        if not any(isinstance(node, ir.ModelCall) for node in ir.ancestry(nodes_of(atom)))
    ]


def onto_equalities(equalities: Sequence[Atom], domain: Domain, point: Point) -> Point | None:
    """Returns a nearby point of the domain that meets them all, if it finds one.

    Each is solved with inputs that no earlier one reads, so those with the fewest inputs go first.
    """
    held = {i for i in range(domain.size) if i in domain.discrete or domain.lower[i] == domain.upper[i]}
    read = {atom: _inputs_read(atom, domain) for atom in equalities}
    for atom in sorted(equalities, key=lambda atom: len(read[atom])):
        if _value(atom, point) != 0:
            free = [i for i in read[atom] if i not in held]
            solutions = [*filter(domain.contains, _solutions(atom, domain, point, free))]
            if not solutions:
                return None
            point = _nearest(solutions, point, domain, free)
        held.update(read[atom])
    return point


def _nearest(points: Sequence[Point], target: Point, domain: Domain, free: Collection[int]) -> Point:
    widths = {i: domain.upper[i] - domain.lower[i] for i in free}
    return min(points, key=lambda point: max(abs(point[i] - target[i]) / widths[i] for i in free))


def _inputs_read(atom: Atom, domain: Domain) -> list[int]:
    """Finds the inputs that change the atom's value at a random point, by falling effect."""
    low, high = domain.outer_box
    base, other = low + np.random.default_rng(0).random((2, domain.size)) * (high - low)
    points = np.where(np.eye(domain.size + 1, domain.size, dtype=bool), other, base)
    with np.errstate(all="ignore"):
        values = evaluate([values_of([atom])], points)[0][:, 0]
        effects = np.abs(values[:-1] - values[-1])
    return [i for i in np.argsort(-effects).tolist() if effects[i] > _LEAST_EFFECT * effects.max()]


def _solutions(atom: Atom, domain: Domain, point: Point, free: Sequence[int]) -> Iterator[Point]:
    """Yields exact solutions that differ from the point in the free inputs alone."""
    middle = [(low + high) / 2 for low, high in zip(domain.lower, domain.upper, strict=True)]
    simple = [Fraction(0)] * domain.size, middle, [Fraction(1)] * domain.size, domain.lower, domain.upper
    for values in dict.fromkeys(map(tuple, (point, *simple))):
        origin = tuple(values[i] if i in free else x for i, x in enumerate(point))
        for axis in free[:_MOST_AXES]:
            for root in _roots(atom, origin, tuple(x + (i == axis) for i, x in enumerate(origin))):
                yield root
                yield from _roots(atom, root, point)


def _roots(atom: Atom, start: Point, end: Point) -> Iterator[Point]:
    """Yields the atom's rational roots on the line through two points, if it is a quadratic there."""

    def at(t: Fraction | int) -> Point:
        return tuple(a + t * (b - a) for a, b in zip(start, end, strict=True))

    constant, at_one, at_two = (_value(atom, at(t)) for t in range(3))
    if constant is None or at_one is None or at_two is None:
        return
    square = (at_two + constant) / 2 - at_one
    linear = at_one - constant - square
    if square:
        discriminant = max(linear * linear - 4 * square * constant, Fraction(0))
        root = Fraction(*map(math.isqrt, discriminant.as_integer_ratio()))
        candidates = [(-linear + sign * root) / (2 * square) for sign in (1, -1)]
    else:
        candidates = [-constant / linear] if linear else []
    yield from (point for point in map(at, candidates) if _value(atom, point) == 0)


def _value(atom: Atom, point: Point) -> Fraction | None:
    """Returns the atom's left-hand side, if that is known to be rational."""
    try:
        value = atom_values(nodes_of(atom), point, replay=False)(atom)
    except IndefiniteError:
        return None
    return midpoint(value) if isinstance(value, fmpq) else None

"""Turns the condition of a guard into nodes: a minimum or maximum in place of each `and` and `or`."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.network import build, ir
from verifier.core.query.formula import FALSE, TRUE, And, Atom, Formula, LinearSum, atoms
from verifier.core.spec.terms import constant, vector_of
from verifier.repairing.guards.feed import Feed, is_curved
from verifier.runtime.arrays import Flags, Floats

# Tuning: no verdict's soundness depends on these.
_LINEAR_OFFSET, _CURVED_OFFSET = 2.0**-14, 2.0**-9
"""An indicator is 1 this share of a comparison's range early. The prover needs more room for a curved one."""

Extreme = Callable[[ir.Node, ir.Node], ir.Node]


class Comparisons(NamedTuple):
    """The distinct comparisons of some conditions. Each is true where its sum is zero or more."""

    positions: dict[Atom, int]
    sums: list[LinearSum]
    extents: Floats
    """How much each sum varies on the domain."""
    errors: Floats
    """How far the file's rounding may move it."""
    are_curved: Flags

    @classmethod
    def of(cls, conditions: Sequence[Formula], feed: Feed) -> "Comparisons":
        distinct = [*dict.fromkeys(atom for condition in conditions for atom in atoms(condition))]
        sums = [LinearSum(dict(atom.terms), atom.offset) for atom in distinct]
        extents = np.ptp(feed.sampled(sums), axis=0) if sums else np.zeros(0)
        positions = {atom: k for k, atom in enumerate(distinct)}
        curved = np.array([*map(is_curved, sums)], bool)
        return cls(positions, sums, np.where(extents > 0, extents, 1.0), feed.rounding_errors(sums), curved)

    def combined(self, condition: Formula, values: ir.Node, for_and: Extreme, for_or: Extreme) -> ir.Node:
        """Combines `values`, which has an entry for each comparison, as the condition combines those."""
        if isinstance(condition, Atom):
            return build.entry(values, self.positions[condition])
        plain = [self.positions[part] for part in condition.parts if isinstance(part, Atom)]
        nested = (
            self.combined(p, values, for_and, for_or) for p in condition.parts if not isinstance(p, Atom)
        )
        parts = build.concat([build.gather([values], plain), *nested])
        return reduced(parts, for_and if isinstance(condition, And) else for_or)


def indicators(conditions: Sequence[Formula], feed: Feed, margin_factor: float) -> ir.Node:
    """Builds 1 for each condition where it is true or nearly so, and 0 elsewhere."""
    distinct = [*dict.fromkeys(conditions)]
    tests = Comparisons.of(distinct, feed)
    shares = np.where(tests.are_curved, _CURVED_OFFSET, _LINEAR_OFFSET)
    offsets = margin_factor * (tests.extents * shares + tests.errors)
    early = [
        LinearSum.total([x, constant(Fraction(offset))])
        for x, offset in zip(tests.sums, offsets, strict=True)
    ]
    are_met = build.select(vector_of(early), 1.0, 0.0) if early else build.constant(0.0)
    flags = [
        build.constant(float(each == TRUE))
        if each in (TRUE, FALSE)
        else tests.combined(each, are_met, build.minimum, build.maximum)
        for each in distinct
    ]
    return build.gather(flags, [*map(distinct.index, conditions)])


def reduced(values: ir.Node, extreme: Extreme) -> ir.Node:
    """Takes the minimum or maximum of all entries, by halves so that the graph stays shallow."""
    while half := values.size // 2:
        first, second, odd = (
            build.gather([values], k) for k in np.split(np.arange(values.size), [half, 2 * half])
        )
        values = build.concat([extreme(first, second), odd])
    return values

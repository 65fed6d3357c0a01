"""Rewrites comparisons exactly in terms of earlier nodes, without changing where they are true.

`clip(z) <= limit` becomes a comparison of `z`, or simply true, and a comparison of an argmax becomes
comparisons of scores. That decides in fractions what no relaxation could: a limit that is met exactly.
Under deployed arithmetic it only looks through operations that do not round.
"""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals
from verifier.core.query.formula import (
    Atom,
    Entry,
    Formula,
    LinearSum,
    all_of,
    any_of,
    map_atoms,
    negate,
    nodes_of,
    positive,
)
from verifier.core.query.guards import GuardSplitter, is_masked
from verifier.runtime.overrun import stop_if_overrun

# Tuning: no verdict's soundness depends on these, since rewriting may stop anywhere. But a certificate is for
# the rewritten formula, so changing one invalidates stored certificates.
MAX_DEPTH = 48
"""Nodes to look back through."""
MAX_WIDTH = 32
"""Longer dot products are left to the kernels."""
MAX_CASES = 64
"""Case splits for one comparison."""
MAX_ARGUMENTS = 4096
"""Of a `max` or `min` that is compared with a number, such as that of a grid's voltages."""
MAX_LEVELS = 16
"""Kinks within kinks. If the cases run out in a deeper nest, the comparison is better bounded unsplit."""

Terms = list[tuple[Entry, Fraction]]
_ZERO, _ONE = Fraction(0), Fraction(1)


def rewrite_exactly(
    formula: Formula, deployed: bool, through_argmax: bool = True, wide: bool = False
) -> Formula:
    """Rewrites each atom. Nothing that a certificate of format 1 is about may be rewritten with `wide`."""
    rewriter = Rewriter(deployed, through_argmax)
    return map_atoms(formula, rewriter.rewrite_wide if wide else rewriter.rewrite)


def _at(values: Rationals, index: int) -> Fraction:
    return Fraction(values.fractions[index] if values.error[index] else values.nearest[index])


class Rewriter:
    """Rewrites atoms, and remembers each entry's expansion. Without `into_models` it stops at a ModelCall."""

    def __init__(self, deployed: bool, through_argmax: bool = True, into_models: bool = True) -> None:
        self._deployed, self._through_argmax, self._into_models = deployed, through_argmax, into_models
        self._sums: dict[Entry, LinearSum] = {}
        self._cases_left = self._levels = 0
        self._guards = GuardSplitter(self.expand, self.pieces, self.rewrite)

    def rewrite(self, atom: Atom) -> Formula:
        """Returns an equivalent formula, split into cases at maxima, minima and argmaxes."""
        stop_if_overrun()
        self._cases_left, self._levels = MAX_CASES, 0
        cases = self._split(atom.terms, atom.offset, atom.strict)
        if self._cases_left < 0 and self._levels > MAX_LEVELS:
            return self.expand(atom.terms, atom.offset).is_positive(atom.strict)
        return cases

    def rewrite_wide(self, atom: Atom) -> Formula:
        """Does the same, but compares each argument of a long `max` or `min`, and each limit of a guard."""
        weights, offset = self.expand(atom.terms, atom.offset)
        if (guarded := self._guards.split(LinearSum(weights, offset), atom.strict)) is not None:
            return guarded
        if len(weights) == 1:
            [(entry, weight)] = weights.items()
            if (
                isinstance(entry[0], ir.Max | ir.Min)
                and len(arguments := self._arguments(entry)) > MAX_CASES // 2
            ):
                cases = (self.rewrite(Atom(((each, weight),), offset, atom.strict)) for each in arguments)
                return any_of(cases) if isinstance(entry[0], ir.Max) == (weight > 0) else all_of(cases)
        return self.rewrite(atom)

    def by_guards(self, atom: Atom) -> Formula:
        """Returns a formula that implies the atom, and reads a guard's limits in place of its output."""
        cases = self._guards.split(self.expand(atom.terms, atom.offset), atom.strict, keeps_network=False)
        return atom if cases is None else cases

    def by_masks(self, formula: Formula) -> Formula:
        """Restates it for a masked argmax: each action loses, or else the formula is true of that action.

        That is equivalent, as exactly one score wins. A mask adds a choice to the scores. Bounds then show at
        once that a banned action loses, which they cannot for `action < 3 or action > 3`, a side at a time.
        """
        expanded = map_atoms(
            formula, lambda atom: self.expand(atom.terms, atom.offset).is_positive(atom.strict)
        )
        for node in nodes_of(expanded):
            if isinstance(node, ir.ArgMax) and is_masked(node):
                cases = (
                    any_of([self._with_value(expanded, node, value), negate(self._won_by(node, [position]))])
                    for position, value in enumerate(node.values.fractions)
                )
                return all_of(cases)
        return formula

    def _with_value(self, formula: Formula, node: ir.ArgMax, value: Fraction) -> Formula:
        def replaced(atom: Atom) -> Formula:
            weights = dict(atom.terms)
            offset = atom.offset + weights.pop((node, 0), _ZERO) * value
            return positive(weights, offset, atom.strict)

        return map_atoms(formula, replaced)

    def _arguments(self, entry: Entry) -> list[Entry]:
        """Flattens a nest of maxima, or of minima, as far as the limit allows."""
        arguments, waiting = list[Entry](), [entry]
        while waiting:
            weights, offset = self.expand([(argument := waiting.pop(), _ONE)])
            node, i = next(iter(weights), argument)
            is_nested = type(node) is type(entry[0]) and [*weights.values()] == [1] and not offset
            if is_nested and len(arguments) + len(waiting) < MAX_ARGUMENTS:
                waiting += [(arg, i) for arg in reversed(node.args)]
            else:
                arguments.append(argument)
        return arguments

    def expand(
        self, terms: Iterable[tuple[Entry, Fraction]], offset: Fraction = _ZERO, depth: int = 0
    ) -> LinearSum:
        """Returns the same sum, over entries that are not exact affine functions of others."""
        weights: dict[Entry, Fraction] = {}
        for entry, weight in terms:
            if entry not in self._sums:
                known = self._as_affine(*entry) if depth < MAX_DEPTH else None
                self._sums[entry] = (
                    self.expand(*known, depth + 1) if known else LinearSum({entry: _ONE}, _ZERO)
                )
            inner, constant = self._sums[entry]
            if constant:
                term = constant if weight is _ONE else weight * constant
                offset = offset + term if offset else term
            for source, factor in inner.items():
                product = weight if factor is _ONE else factor if weight is _ONE else weight * factor
                weights[source] = weights[source] + product if source in weights else product
        return LinearSum({entry: weight for entry, weight in weights.items() if weight}, offset)

    def _is_exact(self, node: ir.Node) -> bool:
        return not self._deployed or node.number_type is NumberType.EXACT

    def _as_affine(self, node: ir.Node, i: int) -> tuple[Terms, Fraction] | None:
        """Returns the entry as terms and an offset over its arguments, if it is exactly that."""
        if isinstance(node, ir.Constant):
            return [], _at(node.values, i)
        if isinstance(node, ir.Gather):
            return [(node.source_of(i), _ONE)], _ZERO
        if isinstance(node, ir.ModelCall) and self._into_models:
            return [((node.args[0], i), _ONE)], _ZERO
        if isinstance(node, ir.Scale) and not node.irrational:
            factor = _at(node.factors, i)
            if self._is_exact(node) or abs(factor) == 1:
                return [((node.args[0], i), factor)], _ZERO
        if not self._is_exact(node):
            return None
        if isinstance(node, ir.Add | ir.Round | ir.SoftmaxScores):
            return [((arg, i), _ONE) for arg in node.args], _ZERO
        if isinstance(node, ir.Linear) and node.number_type is NumberType.EXACT:
            columns, weights = node.weights.row(i)
            if len(columns) <= MAX_WIDTH:
                terms = zip(columns.tolist(), weights.tolist(), strict=True)
                return [((node.args[0], j), Fraction(weight)) for j, weight in terms], _ZERO
        return None

    def pieces(self, node: ir.Node, i: int) -> tuple[bool, Terms] | None:
        """Returns whether an entry is a maximum (True) or a minimum, and its two terms. None if neither."""
        if isinstance(node, ir.Max | ir.Min):
            return isinstance(node, ir.Max), [((arg, i), _ONE) for arg in node.args]
        if isinstance(node, ir.Leaky):
            slope = _at(node.slopes, i)
            if self._is_exact(node) or abs(slope) == 1:
                return slope <= 1, [((node.args[0], i), _ONE), ((node.args[0], i), slope)]
        return None

    def _split(
        self, terms: Iterable[tuple[Entry, Fraction]], offset: Fraction, strict: bool, level: int = 0
    ) -> Formula:
        """Splits at an argmax or a lone kink: `max(a, b) >= c` is `a >= c or b >= c`, and dually for min."""
        weights, offset = self.expand(terms, offset)
        self._cases_left, self._levels = self._cases_left - 1, max(self._levels, level)
        if self._cases_left < 0:
            return positive(weights, offset, strict)
        for entry, weight in weights.items():
            if isinstance(entry[0], ir.ArgMax) and self._through_argmax:
                rest = [term for term in weights.items() if term[0] != entry]
                return self._by_winner(entry[0], weight, rest, offset, strict)
        kinked = [(entry, kink) for entry in weights if (kink := self.pieces(*entry))]
        if len(kinked) != 1:
            return positive(weights, offset, strict)
        entry, (is_max, pieces) = kinked[0]
        weight = weights.pop(entry)
        cases = [
            self._split([*weights.items(), (piece, weight * f)], offset, strict, level + 1)
            for piece, f in pieces
        ]
        return any_of(cases) if is_max == (weight > 0) else all_of(cases)

    def _by_winner(
        self, node: ir.ArgMax, weight: Fraction, rest: Terms, offset: Fraction, strict: bool
    ) -> Formula:
        """Splits into one case for each group of winners that leave the same comparison of the rest."""
        winners_by_case: dict[Formula, list[int]] = defaultdict(list)
        for position, value in enumerate(node.values.fractions):
            winners_by_case[self._split(rest, offset + weight * value, strict)].append(position)
        return any_of(all_of([case, self._won_by(node, group)]) for case, group in winners_by_case.items())

    def _won_by(self, node: ir.ArgMax, winners: list[int]) -> Formula:
        """Says that one of these scores beats every score that is not among them."""
        others = sorted(set(range(node.scores.size)) - set(winners))

        def beats(a: int, b: int) -> Formula:
            lead = self.expand([((node.scores, a), _ONE), ((node.scores, b), -_ONE)])
            return lead.is_positive(strict=(a > b) != node.last_wins_ties)

        return any_of(all_of(beats(a, b) for b in others) for a in winners)

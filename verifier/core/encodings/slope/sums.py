"""Computes a weighted sum of one output's slopes as one directional derivative.

Each node's tangent is linear in the direction, since a `Select` on a kink tests the point alone. So the
tangent along `sum(weight * axis)` equals the weighted sum of the tangents along the axes at every point, on
kinks too. It takes one copy of the policy where they take one each. One-sided derivatives are not linear.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from verifier.core.network import build, ir
from verifier.core.network.derivative import Derivatives
from verifier.core.network.number_types import NumberType
from verifier.core.query.circuit import values_of
from verifier.core.query.composing import substituted
from verifier.core.query.formula import Atom, Entry, Formula, map_atoms, nodes_of
from verifier.core.spec.kinds import Slope

Terms = tuple[tuple[Entry, Fraction], ...]
_ZERO = Fraction(0)


class SlopeSums:
    """Puts networks in the place of the slopes in formulas."""

    def __init__(
        self, policy: ir.Network, derivatives: Derivatives, slopes: Mapping[Slope, ir.Node], merges: bool
    ) -> None:
        """Without `merges`, each slope becomes its own node in `slopes`, as format 1 of audits has it."""
        self._policy, self._derivatives, self._merges = policy, derivatives, merges
        self._slopes: dict[ir.Node, ir.Node] = dict(slopes.items())
        self._tangents: dict[tuple[Fraction, ...], ir.Node] = {}

    def substituted(self, formulas: Sequence[Formula]) -> list[Formula]:
        if self._merges:
            formulas = [map_atoms(formula, self._merged_atom) for formula in formulas]
            sums = {node: self._merged_rows(node) for node in ir.ancestry(nodes_of(*formulas))}
            swaps = {node: merged for node, merged in sums.items() if merged is not None}
            formulas = substituted(formulas, swaps)
        return substituted(formulas, self._slopes)

    def _merged_atom(self, atom: Atom) -> Atom:
        return Atom(self._merged(atom.terms), atom.offset, atom.strict)

    def _merged_rows(self, node: ir.Node) -> ir.Node | None:
        """Merges the slopes in a node of sums, such as the argument of `abs`. None for any other node."""
        if not isinstance(node, ir.Linear) or node.number_type is not NumberType.EXACT:
            return None
        [source] = node.args
        if not isinstance(source, ir.Gather) or sum(isinstance(arg, Slope) for arg in source.args) < 2:
            return None
        rows = []
        for columns, weights in map(node.weights.row, range(node.size)):
            terms = zip(map(source.source_of, columns.tolist()), map(Fraction, weights.tolist()), strict=True)
            rows.append(Atom(self._merged(terms), _ZERO, strict=False))
        return values_of(rows)

    def _merged(self, terms: Iterable[tuple[Entry, Fraction]]) -> Terms:
        """Replaces the terms in two or more slopes of an output by one."""
        terms = tuple(terms)
        by_output: dict[int, dict[int, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
        for (node, _), weight in terms:
            if isinstance(node, Slope):
                by_output[node.output][node.input] += weight
        sums = {output: each for output, each in by_output.items() if sum(map(bool, each.values())) > 1}
        kept = (term for term in terms if not (isinstance(node := term[0][0], Slope) and node.output in sums))
        return (*kept, *(self._directional(output, weights) for output, weights in sums.items()))

    def _directional(self, output: int, weights: Mapping[int, Fraction]) -> tuple[Entry, Fraction]:
        """Returns the sum as one term. Multiples of a direction, as from two limits, share a tangent."""
        direction = [weights.get(i, _ZERO) for i in range(self._policy.input.size)]
        scale = max(direction, key=abs)
        unit = tuple(weight / scale for weight in direction)
        if unit not in self._tangents:
            self._tangents[unit] = self._derivatives.tangent(self._policy.output, build.constant(unit))
        return (self._tangents[unit], output), scale

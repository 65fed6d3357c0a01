"""Widens a search for a wrong slope, so that it may leave out points on kinks.

Let a point x have a slope along an input, whose unit vector is e. For all small t > 0, `x + t*e` and
`x - t*e` lie on no kink that the input crosses, and their slopes tend to that at x. So if x meets some
comparisons, one of the two lies in the box and meets them too, once those that x may only just meet are
loosened. Any amount will do.

Along several inputs, each slope can exist at x although no gradient nearby is close to them. There the ranges
are widened too, so that they hold all points around x in those inputs, even at a corner. A limit that holds
at almost all of these holds for each limit of gradients at x. If it is convex, it holds for their convex
hull, which is the generalised gradient: see Clarke, Optimization and Nonsmooth Analysis, theorem 2.5.1.
Other limits do not follow.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.network.derivative import Derivatives, dependencies, first_jump
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Entry, Formula, all_of, conjuncts, map_atoms
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import Rewriter, rewrite_exactly

_AMOUNT = Fraction(1, 2**160)
"""Soundness: any positive amount will do. This one is far below the prover's padding, so that it costs a
proof nothing unless a kink lies on the very edge."""


class Widening:
    """A domain and its `when`, widened along the inputs at `positions`."""

    def __init__(
        self, input: ir.Input, positions: Set[int], domain: Domain, when: Formula, deployed: bool
    ) -> None:
        self._input, self._positions = input, sorted(positions)
        self._deployed = deployed
        box, _ = restrict(domain, when)
        several = len(positions) > 1
        widened = {i for i in positions if several or box.lower[i] == box.upper[i]}
        lower = tuple(x - _AMOUNT if i in widened and several else x for i, x in enumerate(domain.lower))
        upper = tuple(x + _AMOUNT if i in widened else x for i, x in enumerate(domain.upper))
        halfspaces = tuple(
            replace(halfspace, offset=halfspace.offset + _AMOUNT)
            if any(halfspace.weights[i] for i in positions) and not halfspace.strict
            else halfspace
            for halfspace in domain.halfspaces
        )
        near = domain.near and domain.near.widened(dict.fromkeys(positions, (-_AMOUNT, _AMOUNT)))
        self.domain = replace(domain, lower=lower, upper=upper, halfspaces=halfspaces, near=near)
        self.when = all_of(
            part if _is_range(part, widened) else self.loosened(part, {}) for part in conjuncts(when)
        )

    def loosened(self, formula: Formula, slopes: Mapping[ir.Node, "SlopeConstancy"]) -> Formula:
        """Returns a formula that is true a little way along the inputs from each point where this one is."""

        def is_constant(entry: Entry, is_sign: bool) -> bool:
            if is_sign and entry[0] in slopes:
                return slopes[entry[0]].keeps_sign
            read = dependencies(entry[0], [entry[1]])
            moves = self._input in read and read[self._input][self._positions].any()
            return not moves and all(slopes[node].keeps_value for node in read if node in slopes)

        def may_jump(atom: Atom) -> bool:
            return any(first_jump(*entry) and not is_constant(entry, False) for entry, _ in atom.terms)

        def loosen(atom: Atom) -> Formula:
            if may_jump(atom):
                return TRUE
            is_sign = len(atom.terms) == 1 and not atom.offset
            if atom.strict or all(is_constant(entry, is_sign) for entry, _ in atom.terms):
                return atom
            return replace(atom, offset=atom.offset + _AMOUNT)

        # A comparison of a discrete action becomes comparisons of its scores, which are continuous.
        return map_atoms(
            formula,
            lambda atom: map_atoms(rewrite_exactly(atom, self._deployed) if may_jump(atom) else atom, loosen),
        )


def _is_range(formula: Formula, widened: Set[int]) -> bool:
    """Tells whether it only limits single inputs, and none of the widened ones."""
    return all(
        isinstance(part, Atom)
        and len(part.terms) == 1
        and all(isinstance(node, ir.Input) and i not in widened for (node, i), _ in part.terms)
        for part in conjuncts(rewrite_exactly(formula, deployed=True, through_argmax=False))
    )


class SlopeConstancy:
    """Whether a slope keeps its value, and whether its sign, between one kink and the next."""

    def __init__(self, slope: ir.Node, derivatives: Derivatives) -> None:
        self._activations, self._rewriter = derivatives.output_activations, Rewriter(deployed=False)
        self.keeps_value, self.keeps_sign = self._keeps((slope, 0), False), self._keeps((slope, 0), True)

    def _keeps(self, entry: Entry, only_sign: bool) -> bool:
        """Tells whether an entry keeps its value between two kinks, or with `only_sign` its sign."""
        waiting, seen = [entry], {entry}
        while waiting:
            weights, offset = self._rewriter.expand([(waiting.pop(), Fraction(1))])
            nodes = ir.ancestry(
                (node for node, _ in weights),
                lambda node: node.args[1:] if isinstance(node, ir.Select) else ir.value_args(node),
            )
            if not any(isinstance(node, ir.Input) for node in nodes):
                continue
            (node, i), *others = weights
            # An output activation's own slope, the first factor of its product, is positive.
            if (
                not only_sign
                or others
                or offset
                or not (isinstance(node, ir.Select) or node in self._activations)
            ):
                return False
            factors = {(arg, i) for arg in node.args[1:]} - seen
            waiting.extend(factors)
            seen |= factors
        return True

"""Simplifies a formula exactly on a small box, in which some inputs have one value."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from flint import fmpq

from verifier.core.network import build, ir
from verifier.core.network.exact import enclose
from verifier.core.network.intervals import Interval, intervals
from verifier.core.network.rationals import from_fmpq
from verifier.core.query.composing import with_nodes
from verifier.core.query.formula import Atom, Entry, Formula, LinearSum, nodes_of
from verifier.core.query.rewriting import Rewriter, Terms
from verifier.runtime.arrays import Flags

_ZERO, _ONE = Fraction(0), Fraction(1)

# Tuning: no verdict's soundness depends on this. But raising it may invalidate stored witnesses.
_ERROR_SHARE = 2.0**-12
"""Of a power flow's error on its whole box. What is left is below the effect of rounding to float32."""


def with_fixed_inputs(
    formula: Formula, input: ir.Input, point: Sequence[Fraction], is_fixed: Flags, replay: bool
) -> Formula:
    """Puts in the fixed inputs' values, and every rational number that is computed from those alone.

    With `replay`, a model whose whole feed is fixed runs in its runtime. May raise `IndefiniteError`.
    """
    fixed: dict[ir.Node, Flags] = {}
    order = ir.ancestry(nodes_of(formula), ir.replay_args)
    for node in order:
        args = [fixed[arg] for arg in ir.replay_args(node)]
        if isinstance(node, ir.Gather):
            fixed[node] = np.concatenate(args)[node.index]
        else:
            fixed[node] = is_fixed if node is input else np.full(node.size, all(map(np.all, args)))
    known = [node for node in order if node.size and fixed[node].all()]
    values = {
        node: [*map(from_fmpq, numbers)]
        for node, numbers in zip(known, enclose(known, point, replay), strict=True)
        if all(isinstance(number, fmpq) for number in numbers)
    }
    sources = np.arange(input.size) + input.size * is_fixed
    copies: dict[ir.Node, ir.Node] = {input: build.gather([input, build.constant(point)], sources)}
    for node in ir.ancestry(nodes_of(formula)):
        if node in values:
            copies[node] = build.constant(values[node])
        elif isinstance(node, ir.Select) and node.size == 1 and node.args[0] in values:
            copies[node] = copies[node.args[1 if values[node.args[0]][0] > 0 else 2]]
        elif node is not input:
            copies[node] = replace(node, args=tuple(copies[arg] for arg in node.args))
    return with_nodes(formula, copies)


class LocalRewriter(Rewriter):
    """Also expands each kink and choice that interval arithmetic decides on a box."""

    def __init__(self, nodes: Sequence[ir.Node], box: Interval, deployed: bool) -> None:
        super().__init__(deployed)
        scores = [node.scores for node in ir.ancestry(nodes, ir.value_args) if isinstance(node, ir.ArgMax)]
        self._ranges = intervals([*nodes, *scores], box, deployed)

    def narrowed(self, root: ir.Node) -> ir.Node:
        """Returns a node that equals this one on the box, and whose power flows lower with a smaller error.

        It may only read power flows that the rewriter's nodes do, and they must be defined on the box.
        """
        swaps: dict[ir.Node, ir.Node] = {
            flow: replace(flow, solver=flow.solver.narrowed(self._ranges[flow.args[0]], _ERROR_SHARE))
            for flow in ir.ancestry([root], ir.value_args)
            if isinstance(flow, ir.PowerFlow)
        }
        return ir.substitute([root], swaps)[0]

    def _as_affine(self, node: ir.Node, i: int) -> tuple[Terms, Fraction] | None:
        if isinstance(node, ir.ArgMax):
            low, high = self._ranges[node.scores]
            winner = int(low.argmax())
            is_sure = (low[winner] > np.delete(high, winner)).all()
            return ([], node.values.fractions[winner]) if is_sure else None
        if isinstance(node, ir.Product) and self._is_exact(node):
            for factor, other in (node.args, node.args[::-1]):
                if isinstance(factor, ir.Constant):
                    return [((other, i), factor.values.fractions[i])], _ZERO
        if (chosen := self._chosen(node, i)) is not None:
            return [((chosen, i), _ONE)], _ZERO
        return super()._as_affine(node, i)

    def _chosen(self, node: ir.Node, i: int) -> ir.Node | None:
        """Returns the argument that a maximum, a minimum or a choice passes on throughout the box."""
        if not isinstance(node, ir.Select | ir.Max | ir.Min):
            return None
        (low, high), (other_low, other_high) = ((end[i] for end in self._ranges[x]) for x in node.args[:2])
        if isinstance(node, ir.Select):
            return node.args[1] if low > 0 else node.args[2] if high <= 0 else None
        if low >= other_high or other_low >= high:
            return node.args[0 if (low >= other_high) == isinstance(node, ir.Max) else 1]
        return None


class Elimination:
    """Gaussian elimination in fractions, on sums that are taken to be zero."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._rows: dict[Entry, LinearSum] = {}

    def reduced(self, atom: Atom) -> LinearSum:
        """Returns a sum that equals the atom's wherever the added ones are zero."""
        total = self._rewriter.expand(atom.terms, atom.offset)
        for pivot, row in self._rows.items():
            if pivot in total.weights:
                total = total.minus(row.times(total.weights[pivot]))
        return total

    def add(self, atom: Atom) -> bool:
        """Adds the atom's sum. Returns False if it is zero wherever the earlier ones are."""
        total = self.reduced(atom)
        for pivot, weight in total.weights.items():
            self._rows[pivot] = total.times(1 / weight)
            return True
        return total.offset != 0

"""Finds the slopes whose sign follows from the signs of the weights, as in a network built to be monotone.

A kink passes on one of two derivatives. If both have a sign, the output is monotone along the input
everywhere, so its slope has that sign wherever it exists. A search shows this slowly where many kinks meet.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.network.rationals import Rationals
from verifier.core.query.formula import FALSE, Atom, Formula, map_atoms, positive
from verifier.core.spec.kinds import Slope
from verifier.runtime.arrays import Flags


def through_sum(node: ir.Node, args: list[Flags]) -> Flags | None:
    """Carries two flags per entry, which a negative factor swaps, through a linear node. None for others."""
    match node:
        case ir.Gather():
            return np.hstack(args)[:, node.index]
        case ir.Add():
            return args[0] | args[1]
        case ir.Scale():
            above, below = _signs_of(node.factors)
            return np.asarray(args[0] & above | args[0][::-1] & below)
        case ir.Linear():
            above, below = _signs_of(node.weights.stored).astype(np.float64)
            times, flags = node.weights.pattern.times, args[0].astype(np.float64)
            return times(above, flags) + times(below, flags[::-1]) > 0
    return None


def _signs_of(numbers: Rationals) -> Flags:
    """Returns [2, ...]: which numbers may be positive, and which negative."""
    is_tiny = (numbers.nearest == 0) & (numbers.error != 0)
    return np.array([(numbers.nearest > 0) | is_tiny, (numbers.nearest < 0) | is_tiny])


def signs_of(
    derivatives: Iterable[ir.Node], activations: Mapping[ir.Node, ir.Smooth]
) -> dict[ir.Node, Flags]:
    """Returns [2, entries] for these nodes and those behind them: which may be positive, and which negative.

    This is an abstract interpretation by signs.
    """

    def sources(node: ir.Node) -> tuple[ir.Node, ...]:
        """Lists the arguments whose signs decide the node's.

        A Select's first argument only chooses, and an output activation's own slope is positive.
        """
        return node.args[1:] if isinstance(node, ir.Select) or node in activations else node.args

    signs: dict[ir.Node, Flags] = {}
    for node in ir.ancestry(derivatives, sources):
        args = [signs[arg] for arg in sources(node)]
        if isinstance(node, ir.Constant):
            signs[node] = _signs_of(node.values)
        elif isinstance(node, ir.Select) or node in activations:
            signs[node] = np.logical_or.reduce(args)
        else:
            summed = through_sum(node, args)
            signs[node] = np.ones((2, node.size), bool) if summed is None else summed
    return signs


class SlopeSigns:
    """The signs that each slope may have."""

    def __init__(self, slopes: Mapping[Slope, ir.Node], activations: Mapping[ir.Node, ir.Smooth]) -> None:
        signs = signs_of(slopes.values(), activations)
        self._signs: dict[ir.Node, Flags] = {slope: signs[node][:, 0] for slope, node in slopes.items()}
        """Whether each slope may be positive, and whether negative."""

    def pruned(self, formula: Formula) -> Formula:
        """Returns the formula without the comparisons that no slopes of these signs meet."""

        def may_add(node: ir.Node, weight: Fraction) -> bool:
            return node not in self._signs or bool(self._signs[node][int(weight < 0)])

        def prune(atom: Atom) -> Formula:
            may_rise = any(may_add(node, weight) for (node, _), weight in atom.terms)
            return atom if may_rise or positive({}, atom.offset, atom.strict) != FALSE else FALSE

        return map_atoms(formula, prune)

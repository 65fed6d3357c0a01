"""Finds the nodes that two networks have in common, by common subexpression elimination."""

from collections.abc import Hashable, Sequence
from dataclasses import fields, replace

import numpy as np

from verifier.core.network import ir
from verifier.core.network.patterns import Sparse
from verifier.core.network.rationals import Rationals

_IRRELEVANT = ("args", "label", "number_type")


def merged_over_reals(roots: Sequence[ir.Node]) -> list[ir.Node]:
    """Returns the same real functions without casts and runtimes, in which equal nodes are merged.

    Roots that come back as one node are equal everywhere. The result says nothing about rounding.
    """
    known: dict[tuple[object, ...], ir.Node] = {}
    copies: dict[ir.Node, ir.Node] = {}
    for node in ir.ancestry(roots, ir.value_args):
        args = tuple(copies[arg] for arg in ir.value_args(node))
        if isinstance(node, ir.Input):
            copies[node] = node
        elif _changes_nothing(node, args):
            copies[node] = args[0]
        else:
            names = (field.name for field in fields(node) if field.name not in _IRRELEVANT)
            operands = frozenset(args) if isinstance(node, ir.Add | ir.Max | ir.Min) else args
            key = type(node), operands, *(_content(getattr(node, name)) for name in names)
            if key not in known:
                known[key] = replace(node, args=args)
            copies[node] = known[key]
    return [copies[root] for root in roots]


def _changes_nothing(node: ir.Node, args: tuple[ir.Node, ...]) -> bool:
    if isinstance(node, ir.Gather):
        return np.array_equal(node.index, np.arange(args[0].size))
    if isinstance(node, ir.Scale):
        return not node.irrational and node.factors.are_all(1.0)
    if isinstance(node, ir.Add):
        return isinstance(args[1], ir.Constant) and args[1].values.are_all(0.0)
    return isinstance(node, ir.Round | ir.SoftmaxScores | ir.ModelCall | ir.Inexact)


def _content(setting: object) -> Hashable:
    """Returns a key that is equal for equal values of a node's field."""
    if isinstance(setting, Rationals):
        stored, pattern = setting.stored, setting.pattern if len(setting.shape) == 2 else None
        inexact = tuple(stored.fractions.ravel()) if stored.error.any() else ()
        places = pattern.positions.tobytes() if isinstance(pattern, Sparse) else None
        return setting.shape, places, (stored.nearest + 0.0).tobytes(), inexact
    return setting.astype(np.float64).tobytes() if isinstance(setting, np.ndarray) else setting

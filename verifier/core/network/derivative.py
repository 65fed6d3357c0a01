"""Forward-mode automatic differentiation of a network's real-valued function, as exact IR nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from verifier.core.network import build, ir
from verifier.core.network.activations import OUTPUT_ACTIVATIONS, Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.network.ir import Node
from verifier.core.network.rationals import high_precision, to_fraction
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.errors import UnsupportedModelError
from verifier.runtime.overrun import stop_if_overrun

Kink = ir.Max | ir.Min | ir.Leaky
Jump = ir.ArgMax | ir.Select | ir.ToInteger


def dependencies(root: Node, positions: Iterable[int]) -> dict[Node, Flags]:
    """Marks the entries of each ancestor that these entries of the root are computed from."""
    used = {root: np.isin(np.arange(root.size), list(positions))}
    for node in reversed(ir.ancestry([root], ir.value_args)):
        wanted, args = used.get(node), ir.value_args(node)
        if wanted is None or not args:
            continue
        if isinstance(node, ir.Gather):
            ends = np.cumsum([arg.size for arg in args])
            reads = np.split(np.isin(np.arange(ends[-1]), node.index[wanted]), ends[:-1])
        elif isinstance(node, ir.Linear):
            pattern = node.weights.pattern
            reads = [pattern.columns_with(node.weights.stored.are_nonzero & pattern.by_row(wanted[:, None]))]
        elif isinstance(node, ir.Softmax | ir.ArgMax | ir.PowerFlow):
            reads = [np.ones(args[0].size, bool)]
        else:
            reads = [wanted] * len(args)
        for arg, read in zip(args, reads, strict=True):
            if read.any():
                used[arg] = used.get(arg, False) | read
    return used


def first_jump(node: Node, position: int) -> Node | None:
    """Returns a node through which this entry may jump. Without one it is continuous, and has slopes."""
    return next((s for s in dependencies(node, [position]) if isinstance(s, Jump)), None)


class Derivatives:
    """Builds directional derivatives, called tangents. A direction is a node that holds the input's tangent.

    A kink becomes a Select on the sign of its test. Where a test is zero and its own tangent is not, the
    value here may be no derivative of the function at all. Nodes that jump count as constant.
    """

    def __init__(self, input: Node, samples: Floats) -> None:
        """`samples` are typical points of the graph's input. They only serve to scale products well."""
        self.output_activations: dict[Node, ir.Smooth] = {}
        """For each Product of a tanh's or sigmoid's slope and a tangent: that tanh or sigmoid."""
        self.tests: dict[Node, Node] = {}
        """For each kink that has been differentiated: its `test`."""
        self._input, self._samples = input, samples
        self._tangents: dict[Node, dict[Node, Node | None]] = defaultdict(dict)
        self._slopes: dict[Node, Node] = {}

    def tangent(self, root: Node, direction: Node) -> Node:
        """Returns the root's derivative along the direction."""
        stop_if_overrun()
        known = self._tangents[direction]
        known[self._input] = direction
        for node in ir.ancestry([root], lambda node: () if node in known else ir.value_args(node)):
            if node in known:
                continue
            args = ir.value_args(node)
            if isinstance(node, Jump) or all(known[arg] is None for arg in args):
                known[node] = None
            elif isinstance(node, ir.PowerFlow):
                if self._moves(node, direction):
                    raise UnsupportedModelError("slopes through a grid's power flow are not supported")
                known[node] = None
            else:
                tangents = (known[arg] or build.constant(0.0, arg.size) for arg in args)
                known[node] = _OPERATIONS[type(node)](self, node, *tangents)
        return known[root] or build.constant(0.0, root.size)

    def _moves(self, node: Node, direction: Node) -> bool:
        """Tells whether the node may read an entry of the input in which the direction is not zero."""
        if not isinstance(direction, ir.Constant):
            return True
        read = dependencies(node, range(node.size)).get(self._input, False)
        return bool((read & (direction.values.fractions != 0)).any())

    def test(self, kink: Kink) -> Node:
        """Returns a node that is positive where the kink passes on its first argument."""
        if kink not in self.tests:
            if isinstance(kink, ir.Leaky):
                self.tests[kink] = kink.args[0]
            else:
                self.tests[kink] = build.subtract(*kink.args[:: 1 if isinstance(kink, ir.Max) else -1])
        return self.tests[kink]

    def _at_kink(self, kink: Kink, first: Node, second: Node) -> Node:
        return build.select(self.test(kink), first, second, kink.label)

    def _leaky(self, kink: ir.Leaky, tangent: Node) -> Node:
        leak = ir.Scale(size=kink.size, args=(tangent,), factors=kink.slopes)
        return self._at_kink(kink, tangent, leak)

    def _times(self, factor: Node, tangent: Node, activation: ir.Smooth | None = None) -> Node:
        """Multiplies, with the tangent scaled to the factor's size, at which a product is bounded best."""
        with np.errstate(all="ignore"):
            sizes = [np.abs(values).max(axis=0) for values in evaluate([factor, tangent], self._samples)]
            ratios = np.nan_to_num(np.log2(sizes[1] / sizes[0]), nan=0, posinf=0, neginf=0)
        balance = 2.0 ** np.clip(np.round(ratios), -16, 16)
        product = build.product(factor, build.scale(tangent, 1 / balance))
        if activation is not None:
            self.output_activations[product] = activation
        return build.scale(product, balance)

    def _smooth(self, node: ir.Smooth, tangent: Node) -> Node:
        if node not in self._slopes:
            if (slope := node.activation.traits.slope_expression) is None:
                raise UnsupportedModelError(f"slopes through {node.activation.label} are not supported")
            self._slopes[node] = slope(
                Expression(node.args[0], f"the slope of {node.label}"), Expression(node)
            ).node
        output_activation = node if node.activation in OUTPUT_ACTIVATIONS else None
        return self._times(self._slopes[node], tangent, output_activation)

    def _product(self, node: ir.Product, first: Node, second: Node) -> Node:
        return build.add(self._times(node.args[1], first), self._times(node.args[0], second))

    def _softmax(self, node: ir.Softmax, tangent: Node) -> Node:
        probabilities = build.softmax(node.args[0], label=node.label) if node.log else node
        mean = build.linear(self._times(probabilities, tangent), np.ones((node.size, node.size)))
        lead = build.subtract(tangent, mean)
        return lead if node.log else self._times(probabilities, lead)


class OneSidedDerivatives(Derivatives):
    """Builds one-sided derivatives, as the input starts to move along the direction. Every point has them.

    Where a kink's test is zero, the kink acts on its arguments' tangents as it does on their values. See
    Griewank and Walther, Evaluating Derivatives, 2nd edition, section 14.1.
    """

    def __init__(self, input: Node, samples: Floats) -> None:
        super().__init__(input, samples)
        self._opposites: dict[Node, Node] = {}

    def _at_kink(self, kink: Kink, first: Node, second: Node) -> Node:
        test = self.test(kink)
        if kink not in self._opposites:
            self._opposites[kink] = build.scale(test, -1.0)
        if isinstance(kink, ir.Leaky):
            tied: Node = ir.Leaky(size=kink.size, args=(first,), slopes=kink.slopes)
        else:
            tied = type(kink)(size=kink.size, args=(first, second))
        return build.select(test, first, build.select(self._opposites[kink], second, tied), kink.label)


@dataclass(frozen=True)
class Expression:
    """An IR node under arithmetic operators, in which the table of activations writes each slope."""

    node: Node
    label: str = ""
    """Names a partial function that is applied to it."""

    def __add__(self, other: "Expression | float") -> "Expression":
        return Expression(build.add(self.node, other.node if isinstance(other, Expression) else other))

    def __mul__(self, other: "Expression | float | Fraction") -> "Expression":
        if isinstance(other, Expression):
            return Expression(build.product(self.node, other.node))
        return Expression(build.scale(self.node, other))

    def __neg__(self) -> "Expression":
        return self * -1.0

    def __abs__(self) -> "Expression":
        return Expression(build.absolute(self.node))

    def minimum(self, limit: float) -> "Expression":
        return Expression(build.minimum(self.node, limit))

    def apply(self, activation: Activation) -> "Expression":
        return Expression(build.smooth(self.node, activation, label=self.label))

    def times_root(self, square: Fraction, over_pi: bool = False) -> "Expression":
        """Multiplies by `sqrt(square)`, or by `sqrt(square / pi)`."""
        with high_precision:
            root = (arb(square.numerator) / square.denominator / (arb.pi() if over_pi else 1)).sqrt()
        return Expression(build.scale(self.node, to_fraction(root), irrational=True))


_OPERATIONS: Mapping[type[Node], Callable[..., Any]] = {
    ir.Gather: lambda _, node, *tangents: build.gather(tangents, node.index),
    ir.Linear: lambda _, node, tangent: ir.Linear(size=node.size, args=(tangent,), weights=node.weights),
    ir.Scale: lambda _, node, tangent: ir.Scale(
        size=node.size, args=(tangent,), factors=node.factors, irrational=node.irrational
    ),
    ir.Add: lambda _, node, first, second: build.add(first, second),
    **dict.fromkeys((ir.Round, ir.SoftmaxScores, ir.ModelCall, ir.Bounded), lambda _, node, tangent: tangent),
    ir.Inexact: lambda _, node, tangent, of_reference: tangent,
    ir.Max: lambda derivatives, *args: derivatives._at_kink(*args),
    ir.Min: lambda derivatives, *args: derivatives._at_kink(*args),
    ir.Leaky: Derivatives._leaky,
    ir.Smooth: Derivatives._smooth,
    ir.Product: Derivatives._product,
    ir.Softmax: Derivatives._softmax,
}

"""Rewrites the Selects of a derivative, without changing their values, in the form that is bounded best.

This is a big-M encoding. With s for the 0/1 step function of the test, `Select(test, a, b) = b + s * c` where
`c = a - b`. For any `big > abs(c)`, `s * c = relu(c + (2 * s - 1) * big) - s * big`. Linear bounds on that
are tight from above and loose from below, so each entry gets the sign that makes the needed bound tight. All
Selects on one test share one s, which the search then splits once.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from flint import fmpq

from verifier.core.network import build, ir
from verifier.core.network.exact import enclose, midpoint
from verifier.core.network.magnitudes import magnitudes
from verifier.core.query.composing import with_nodes
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, atoms, nodes_of
from verifier.runtime.arrays import Floats

_HEADROOM = 1.0625
"""Soundness: above 1, so that `big` exceeds the bound on `abs(c)`. The rest keeps a gate's ReLU clear of zero
once s is known."""
_LARGEST_GATE = 1e90
"""A Select with larger values is left as it is."""


class Gating:
    """Rewrites the Selects in the formulas of one query."""

    def __init__(
        self, input: ir.Input, domain: Domain, then: Formula, tests: Mapping[ir.Node, ir.Node]
    ) -> None:
        """`tests` has the test of each kink that was differentiated."""
        self._tests = tests
        self._input, self._domain, self._coefficients = input, domain, _backward_coefficients(then)
        self._indicators: dict[ir.Node, ir.Node] = {}

    def apply(self, formulas: Sequence[Formula]) -> list[Formula]:
        """Returns the formulas on copies of their nodes, in which the Selects are rewritten."""
        nodes = nodes_of(*formulas)
        sizes = magnitudes(nodes, self._domain.outer_box)
        copies: dict[ir.Node, ir.Node] = {}
        varying: set[ir.Node] = {self._input}
        tested = {node.args[0] for node in sizes if isinstance(node, ir.Select)}
        kinks = {kink: test for kink, test in self._tests.items() if test in tested}
        for node in ir.ancestry(
            nodes, lambda node: (*node.args, kinks[node]) if node in kinks else node.args
        ):
            args = tuple(copies.get(arg, arg) for arg in node.args)
            if varying.intersection(node.args):
                varying.add(node)
            if isinstance(node, ir.Select) and node in sizes and sizes[node].max() < _LARGEST_GATE:
                big = (sizes[node.args[1]] + sizes[node.args[2]]) * _HEADROOM
                copies[node] = self._gate(node, args, big, not varying.intersection(node.args[1:]))
            elif node in kinks:
                # Its s is lowered first, so the exact engine splits on that and has no face left to search.
                indicator = self._indicator(copies.get(kinks[node], kinks[node]))
                delayed = build.gather([indicator, args[0]], node.size + np.arange(node.size))
                copies[node] = replace(node, args=(delayed, *args[1:]))
            elif args != node.args:
                copies[node] = replace(node, args=args)
        return [with_nodes(formula, copies) for formula in formulas]

    def _indicator(self, test: ir.Node) -> ir.Node:
        if test not in self._indicators:
            self._indicators[test] = build.select(test, 1.0, 0.0)
        return self._indicators[test]

    def _gate(self, node: ir.Select, args: Sequence[ir.Node], big: Floats, is_constant: bool) -> ir.Node:
        test, first, second = args
        indicator, change = self._indicator(test), build.subtract(first, second)
        if is_constant:
            [values] = enclose([change], self._domain.lower)
            if all(isinstance(value, fmpq) for value in values):
                return build.add(second, build.scale(indicator, [*map(midpoint, values)]))
        facing = np.where(self._coefficients[node] > 0, -1.0, 1.0)
        shift = build.add(build.scale(indicator, 2 * big), -big)
        gate = build.relu(build.add(build.scale(change, facing), shift))
        return build.add(second, build.scale(build.subtract(gate, build.scale(indicator, big)), facing))


def _backward_coefficients(then: Formula) -> dict[ir.Node, Floats]:
    """Estimates how much each entry of a derivative helps the formula. Only the speed depends on it."""
    coefficients: dict[ir.Node, Floats] = defaultdict(lambda: np.zeros(1))
    for atom in atoms(then):
        for (node, i), weight in atom.terms:
            coefficients[node] = coefficients[node] + float(weight) * (np.arange(node.size) == i)
    with np.errstate(all="ignore"):
        for node in reversed(ir.ancestry(nodes_of(then), ir.value_args)):
            backward = np.broadcast_to(coefficients[node], node.size)
            shares: list[tuple[ir.Node, Floats]] = []
            if isinstance(node, ir.Gather):
                ends = np.cumsum([arg.size for arg in node.args])
                gathered = np.bincount(node.index, backward, ends[-1]).astype(float)
                shares = [*zip(node.args, np.split(gathered, ends[:-1]), strict=True)]
            elif isinstance(node, ir.Linear):
                pattern, weights = node.weights.pattern, node.weights.stored.nearest
                shares = [(node.args[0], pattern.transposed_times(weights, backward))]
            elif isinstance(node, ir.Scale):
                shares = [(node.args[0], backward * node.factors.nearest)]
            elif isinstance(node, ir.Add):
                shares = [(arg, backward) for arg in node.args]
            elif isinstance(node, ir.Select | ir.Product):
                shares = [(arg, backward / 2) for arg in node.args[1:]]
            for arg, share in shares:
                coefficients[arg] = coefficients[arg] + share
    return coefficients

"""Cuts the policy out of a loop, and states bounds on the slopes of each output in the readings."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.perturbation.rounding import interval_rounding_error
from verifier.core.encodings.slope.derivative_queries import DerivativeQuery, typical_points
from verifier.core.network import build, ir
from verifier.core.network.derivative import Derivatives, dependencies, first_jump
from verifier.core.query.composing import ranges_of
from verifier.core.query.definedness import may_be_undefined
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, comparison
from verifier.core.query.query import Arithmetic, Query


def cut_at(readings: ir.Node, action: ir.Node) -> ir.Network:
    """Returns the action as a function of the readings alone."""
    x = ir.Input(size=readings.size)
    [output] = ir.substitute([action], {readings: x})
    if any(isinstance(node, ir.Input) and node is not x for node in ir.ancestry([output])):
        raise UnsuitedError("the policy depends on more than its readings")
    return ir.Network(x, output)


class PolicyOutput:
    """One output, on a box of those readings that it depends on.

    Two points of the box are joined by a path that moves one reading at a time. So the real output's change
    is the sum of each reading's change times a mean slope along it. Such a path may run inside a kink, where
    both sides have the same slope along it. So the queries have no off-kink clauses, as for `perturb`.
    """

    def __init__(self, policy: ir.Network, position: int, readings: Domain, deployed: bool) -> None:
        node = policy.output
        while isinstance(node, ir.Gather):  # This leaves out the other policies.
            node, position = node.source_of(position)
        self.reads: Sequence[int] = np.flatnonzero(
            dependencies(node, [position]).get(policy.input, [])
        ).tolist()
        if not self.reads:
            raise UnsuitedError("an output depends on no reading")
        self.input, self.domain = ir.Input(size=len(self.reads)), ranges_of(readings, self.reads)
        places = np.arange(readings.size) + len(self.reads)
        places[self.reads] = np.arange(len(self.reads))
        feed = build.gather([self.input, build.constant(readings.lower)], places)
        [self._node], self._position = ir.substitute([node], {policy.input: feed}), position
        if jump := first_jump(self._node, position):
            raise UnsuitedError(f"{jump.label or 'the policy'} may jump")
        if may_be_undefined([self._node], self.domain, deployed):
            raise UnsuitedError("the policy may be undefined")
        error = interval_rounding_error(self.input, self.domain, (self._node, position)) if deployed else 0.0
        if not math.isfinite(error):
            raise UnsuitedError("the policy's rounding has no bound")
        self.rounding_error = Fraction(error)
        self._derivatives = Derivatives(self.input, typical_points(self.domain))
        self._slopes = dict[int, ir.Node]()

    def slope(self, reading: int) -> tuple[ir.Node, int]:
        """Returns the entry that holds the real output's slope along a reading."""
        if reading not in self._slopes:
            direction = build.constant(1.0 * (np.array(self.reads) == reading))
            self._slopes[reading] = self._derivatives.tangent(self._node, direction)
        return self._slopes[reading], self._position

    def slope_limit(self, reading: int, end: int, limit: float) -> DerivativeQuery:
        """States that a slope is at least the limit (end 0) or at most the limit (end 1) on the box."""
        sign = Fraction(-1 if end else 1)
        then = comparison([(self.slope(reading), sign)], -sign * Fraction(limit))
        return DerivativeQuery(Query(self.input, self.domain, then, TRUE, Arithmetic.REAL), self._derivatives)

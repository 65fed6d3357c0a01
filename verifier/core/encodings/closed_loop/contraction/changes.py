"""Writes the change of each value between two steps as a linear sum, by the mean value theorem.

An operation's change is its argument's change times a mean slope, which lies in an interval. The middle of
that interval stays in the sum, and the rest is a new variable, the operation's *remainder*. So the result is
a linear fractional model of the Jacobian, which keeps what different paths through the graph have in common.
"""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.derivative import Expression, dependencies
from verifier.core.network.intervals import Interval, intervals
from verifier.core.query.formula import Entry, LinearSum

MOST_REMAINDERS = 200
_STEEPEST = 1e100

_ZERO, _ONE = Fraction(0), Fraction(1)
NO_CHANGE = LinearSum({}, _ZERO)

Term = tuple[LinearSum, Fraction | float, Fraction | float]
"""A change, and the ends, in either order, of the range of the slope that it is multiplied by."""


def variable(entry: Entry) -> LinearSum:
    return LinearSum({entry: _ONE}, _ZERO)


def size_of(change: LinearSum, sizes: Mapping[Entry, Fraction]) -> Fraction:
    """Bounds a sum in size, from bounds on its variables. One that has none counts as zero."""
    return sum((abs(weight) * sizes.get(entry, _ZERO) for entry, weight in change.weights.items()), _ZERO)


class Changes:
    """The changes of a graph's entries between two evaluations, both of which lie within `ranges`.

    The variables of the sums are those that the caller gives in `known`, and the remainders.
    """

    def __init__(self, ranges: Mapping[ir.Node, Interval], known: Mapping[Entry, LinearSum]) -> None:
        self._ranges, self.known = ranges, dict(known)
        self.remainders: dict[Entry, list[tuple[LinearSum, Fraction]]] = {}
        """Each is the sum of these changes, each times some number that is no larger than its radius.
        They read only earlier remainders."""

    def of(self, root: ir.Node, positions: Sequence[int]) -> list[LinearSum]:
        """Returns the changes of these entries. Raises `UnsuitedError` if a slope may have no bound."""
        used = dependencies(root, positions)
        for node in ir.ancestry([root], lambda node: self._args_to_visit(node, used)):
            if missing := self._missing(node, used):
                for i, terms in zip(missing, self._terms(node, missing), strict=True):
                    self.known[node, i] = self.combined((node, i), terms)
        return [self.known[root, i] for i in positions]

    def _missing(self, node: ir.Node, used: Mapping[ir.Node, np.ndarray]) -> list[int]:
        return [i for i in np.flatnonzero(used.get(node, [])).tolist() if (node, i) not in self.known]

    def _args_to_visit(self, node: ir.Node, used: Mapping[ir.Node, np.ndarray]) -> Sequence[ir.Node]:
        return ir.value_args(node) if self._missing(node, used) else ()

    def combined(self, entry: Entry, terms: Iterable[Term]) -> LinearSum:
        """Adds the terms up. What their slopes leave open is the remainder that is named `entry`."""
        parts, radii = [], []
        for change, one, other in (term for term in terms if term[0].weights):
            if not (-_STEEPEST < one < _STEEPEST and -_STEEPEST < other < _STEEPEST):
                raise UnsuitedError(f"the slope of {entry[0].label or 'a step'} has no bound")
            low, high = sorted((Fraction(one), Fraction(other)))
            parts.append(change.times((low + high) / 2))
            radii += [(change, (high - low) / 2)] * (low != high)
        if radii:
            self.remainders[entry] = radii
            if len(self.remainders) > MOST_REMAINDERS:
                raise UnsuitedError(f"the loop has more than {MOST_REMAINDERS} nonlinear steps")
        return LinearSum.total([*parts, variable(entry) if radii else NO_CHANGE])

    def sizes(self, given: Mapping[Entry, Fraction]) -> dict[Entry, Fraction]:
        """Bounds the remainders in size too, from bounds on the other variables."""
        sizes = dict(given)
        for entry, radii in self.remainders.items():
            sizes[entry] = sum((radius * size_of(change, sizes) for change, radius in radii), _ZERO)
        return sizes

    def _terms(self, node: ir.Node, positions: Sequence[int]) -> Iterable[Iterable[Term]]:
        """Gives the terms of each of these entries' changes."""
        if node.number_type.roundoff or isinstance(node, ir.ModelCall | ir.Inexact):
            raise UnsuitedError(f"{node.label or 'a step'} rounds, and is no part of the policy")
        if isinstance(node, ir.Smooth):
            low, high = _slopes_of(node, positions, self._ranges[node.args[0]])
            return ([(self.known[node.args[0], i], low[i], high[i])] for i in positions)
        if isinstance(node, ir.PowerFlow):
            return self._power_flow_terms(node, positions)
        return (self._entry_terms(node, i) for i in positions)

    def _power_flow_terms(self, node: ir.PowerFlow, positions: Sequence[int]) -> Iterable[Iterable[Term]]:
        from verifier.core.grid.sensitivity import sensitivities
        from verifier.core.grid.solver import GridSolver

        [feed], solver = node.args, node.solver
        assert isinstance(solver, GridSolver)
        feeds = self._ranges[feed]
        if not ((solver.box[0] < feeds[0]) & (feeds[1] < solver.box[1])).all():
            raise UnsuitedError(solver.reason)
        columns = [k for k in range(feed.size) if self.known[feed, k].weights]
        if (slopes := sensitivities(solver.flow, feeds, self._ranges[node], columns)) is None:
            raise UnsuitedError("the power flow's slopes have no bound")
        changes = [self.known[feed, k] for k in columns]
        return (zip(changes, slopes[0][i].tolist(), slopes[1][i].tolist(), strict=True) for i in positions)

    def _entry_terms(self, node: ir.Node, i: int) -> Iterable[Term]:
        """Gives the terms of one entry's change, for a node that is neither smooth nor a power flow."""
        if isinstance(node, ir.Constant):
            return []
        if isinstance(node, ir.Gather):
            return [(self.known[node.source_of(i)], 1, 1)]
        if isinstance(node, ir.Linear):
            row = zip(*(part.tolist() for part in node.weights.row(i)), strict=True)
            return [(self.known[node.args[0], j], weight, weight) for j, weight in row]
        if not isinstance(node, _ENTRY_BY_ENTRY):
            raise UnsuitedError(f"the slope of {node.label or 'a step'} is not known")
        changes = [self.known[arg, i] for arg in node.args]
        lows, highs = ([float(self._ranges[arg][end][i]) for arg in node.args] for end in (0, 1))
        if isinstance(node, ir.Add | ir.Round | ir.Bounded):
            return [(change, 1, 1) for change in changes]
        if isinstance(node, ir.Scale):
            factor, error = node.factors.fractions[i], ir.IRRATIONAL_RADIUS * node.irrational
            return [(changes[0], factor * (1 - error), factor * (1 + error))]
        if isinstance(node, ir.Product):  # x'y' - xy = (x' - x) y' + (y' - y) x
            return [(changes[0], lows[1], highs[1]), (changes[1], lows[0], highs[0])]
        if isinstance(node, ir.Leaky):
            leak = node.slopes.fractions[i]
            return [(changes[0], 1 if highs[0] > 0 else leak, leak if lows[0] < 0 else 1)]
        if isinstance(node, ir.Max | ir.Min):
            above, below = lows[0] >= highs[1], highs[0] <= lows[1]
            is_first, is_second = (above, below) if isinstance(node, ir.Max) else (below, above)
            return _between(changes[0], changes[1], is_first, is_second)
        if isinstance(node, ir.Select):
            is_first, is_second = lows[0] > 0, highs[0] <= 0
            if is_first or is_second or not changes[0].weights:
                return _between(changes[1], changes[2], is_first, is_second)
        elif not changes[0].weights:
            return []
        raise UnsuitedError(f"{node.label or 'a step'} may jump")


_ENTRY_BY_ENTRY = (
    *(ir.Add, ir.Round, ir.Bounded, ir.Scale, ir.Product),
    *(ir.Leaky, ir.Max, ir.Min, ir.Select, ir.ToInteger),
)


def _between(first: LinearSum, second: LinearSum, is_first: bool, is_second: bool) -> list[Term]:
    """Gives the terms of a change that lies between two others, or is known to be one of them."""
    if is_first or is_second:
        return [(first if is_first else second, 1, 1)]
    return [(second, 1, 1), (first.minus(second), 0, 1)]


def _slopes_of(node: ir.Smooth, positions: Sequence[int], argument: Interval) -> Interval:
    """Encloses a smooth function's slope. It is infinite near a point where it or the slope is undefined."""
    slope = _slope_node(node.activation)
    low, high = np.full(node.size, -np.inf), np.full(node.size, np.inf)
    for i in positions:
        ranges = intervals([slope], (argument[0][[i]], argument[1][[i]]), deployed=False)
        ends = argument[0][i], argument[1][i]
        functions = [
            (step.activation, ranges[step.args[0]]) for step in ranges if isinstance(step, ir.Smooth)
        ]
        if not node.activation.traits.is_defined(*ends):
            raise UnsuitedError(f"{node.label or 'a step'} may be undefined")
        if all(function.traits.is_defined(*within).all() for function, within in functions):
            [low[i]], [high[i]] = ranges[slope]
    return low, high


@cache
def _slope_node(activation: Activation) -> ir.Node:
    if (slope := activation.traits.slope_expression) is None:
        raise UnsuitedError(f"the slope of {activation.label} is not known")
    x = ir.Input(size=1)
    expression: Expression = slope(Expression(x), Expression(build.smooth(x, activation)))
    return expression.node

"""Numeric expressions as exact linear sums. Only nonlinear terms make IR nodes; equal ones share them.

A term that may be undefined is never simplified away, since a property does not hold where it is. Where it
cancels, as in `0 * log(x)`, the sum keeps a node that multiplies it by zero.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce

import numpy as np
from flint import arb

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import high_precision
from verifier.core.query.circuit import values_of
from verifier.core.query.definedness import is_partial
from verifier.core.query.formula import And, Atom, Entry, Formula, LinearSum, atoms, negate
from verifier.core.spec.constants import OUT_OF_RANGE, Constants, as_factor
from verifier.core.spec.functions import Function, whole_power
from verifier.core.spec.numbers import MAX_EXPONENT
from verifier.runtime.errors import BadInputError

MAX_BITS = 16_384
"""Of a constant's denominator. Repeated products would otherwise fill the memory."""
MAX_NESTING = 400
"""Nonlinear terms within each other, with every definition written out."""

_LARGEST = 10 ** (MAX_EXPONENT + 1)
_SIMPLIFY_DEPTH = 4
"""Each nested abs, min or max loosens the bounds, so beyond this depth those that do nothing are dropped."""


def constant(value: Fraction | int) -> LinearSum:
    return LinearSum({}, Fraction(value))


def variable(node: ir.Node, position: int = 0) -> LinearSum:
    return LinearSum.of([((node, position), Fraction(1))])


def within_limits(form: LinearSum) -> LinearSum:
    """Returns the sum, or refuses it if a number is beyond the range of a float64 or has too many digits."""
    for number in (form.offset, *form.weights.values()):
        top, bottom = abs(number.numerator), number.denominator
        out_of_range = top and not (top < bottom * _LARGEST and top * _LARGEST > bottom)
        if out_of_range or bottom.bit_length() > MAX_BITS:
            raise BadInputError(OUT_OF_RANGE)
    return form


def vector_of(forms: Sequence[LinearSum]) -> ir.Node:
    """Returns a new node with these numbers. Those that are plain entries are copied, and need no matrix."""
    entries = [_as_entry(form) for form in forms]
    sums = [form for form, entry in zip(forms, entries, strict=True) if not entry]
    computed = values_of([Atom(tuple(form.weights.items()), form.offset, strict=False) for form in sums])
    rows = itertools.count()
    picked = [entry or (computed, next(rows)) for entry in entries]
    nodes = [*dict.fromkeys(node for node, _ in picked)]
    starts = dict(zip(nodes, itertools.accumulate((node.size for node in nodes), initial=0), strict=False))
    index = np.array([starts[node] + position for node, position in picked], np.int64)
    return ir.Gather(size=len(index), args=tuple(nodes), index=index)


def _as_entry(form: LinearSum) -> Entry | None:
    return next(iter(form.weights)) if not form.offset and [*form.weights.values()] == [1] else None


def _key(form: LinearSum) -> Hashable:
    return frozenset(form.weights.items()), form.offset


def _without_factor(form: LinearSum) -> tuple[Fraction, LinearSum]:
    """Takes the weight out of a single term, so that `2*x*y` and `y*x` share a product."""
    weight, *others = form.weights.values()
    return (Fraction(1), form) if others or form.offset else (weight, form.times(1 / weight))


@dataclass(frozen=True)
class _Interval:
    """The range of a term over all inputs and outputs (None is no limit), and its depth of nesting."""

    low: Fraction | None = None
    high: Fraction | None = None
    depth: int = 0

    def times(self, factor: Fraction) -> "_Interval":
        ends = [end and end * factor for end in (self.low, self.high)]
        return _Interval(ends[factor < 0], ends[factor > 0], self.depth)

    def plus(self, other: "_Interval") -> "_Interval":
        low = None if self.low is None or other.low is None else self.low + other.low
        high = None if self.high is None or other.high is None else self.high + other.high
        return _Interval(low, high, max(self.depth, other.depth))

    def maximum(self, other: "_Interval") -> "_Interval":
        low = max((end for end in (self.low, other.low) if end is not None), default=None)
        high = None if self.high is None or other.high is None else max(self.high, other.high)
        return _Interval(low, high, max(self.depth, other.depth) + 1)


class NonlinearTerms:
    """Builds the IR nodes for the nonlinear terms of one spec."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, ir.Node] = {}
        self._intervals: dict[ir.Node, _Interval] = {}
        self._values: dict[Hashable, LinearSum | None] = {}
        """What each term with a constant argument comes to. None for other terms."""
        self._nesting: dict[ir.Node, int] = {}
        self._partial: set[ir.Node] = set()
        """The terms that may be undefined, or hold one that may be."""
        self._zeros: set[ir.Node] = set()
        """Those of them that are zero wherever they are defined."""
        self._constants = Constants()
        with high_precision:
            pi = self._constants.as_sum(arb.pi())
        assert pi is not None
        self.pi = pi

    def add_partial(self, nodes: Iterable[ir.Node]) -> None:
        """Notes that the entries of these nodes may be undefined."""
        self._partial.update(nodes)

    def keeping(self, result: LinearSum, *operands: LinearSum) -> LinearSum:
        """Returns the result, made to read each term of the operands that may be undefined."""
        return self._reading(result, (entry for operand in operands for entry in operand.weights))

    def keeping_formulas(self, result: Formula, operands: Sequence[Formula]) -> Formula:
        """Returns the result, or if that is plainly true or false, an equal one that `keeping` has made."""
        if isinstance(result, Atom) or result.parts:
            return result
        entries = (entry for operand in operands for atom in atoms(operand) for entry, _ in atom.terms)
        return self._reading(constant(1 if isinstance(result, And) else -1), entries).is_positive(False)

    def _reading(self, form: LinearSum, entries: Iterable[Entry]) -> LinearSum:
        lost = [entry for entry in entries if entry[0] in self._partial and entry not in form.weights]
        zeros = {self._zero(*entry): Fraction(1) for entry in lost}
        return LinearSum(form.weights | zeros, form.offset) if zeros else form

    def _zero(self, node: ir.Node, position: int) -> Entry:
        if node not in self._zeros:
            term = variable(node, position)
            node = self._term(("zero", _key(term)), lambda x: build.scale(x, 0.0), term)
            self._zeros.add(node)
        return node, 0

    def _interval(self, form: LinearSum) -> _Interval:
        parts = (self._intervals.get(node, _Interval()).times(w) for (node, _), w in form.weights.items())
        return reduce(_Interval.plus, parts, _Interval(form.offset, form.offset))

    def _ordered(self, a: LinearSum, b: LinearSum) -> tuple[LinearSum, LinearSum] | None:
        """Returns the smaller and the larger, if they are deeply nested and one is never below the other."""
        difference = self._interval(within_limits(a.minus(b)))
        if difference.depth <= _SIMPLIFY_DEPTH:
            return None
        if difference.low is not None and difference.low >= 0:
            return b, a
        return (a, b) if difference.high is not None and difference.high <= 0 else None

    def _node(self, form: LinearSum) -> ir.Node:
        if (key := _key(form)) not in self._nodes:
            if entry := _as_entry(form):
                self._nodes[key] = build.entry(*entry)
            else:
                self._nodes[key] = values_of([Atom(tuple(form.weights.items()), form.offset, strict=False)])
        return self._nodes[key]

    def _term(self, key: Hashable, make: Callable[..., ir.Node], *arguments: LinearSum) -> ir.Node:
        """Returns the node for a nonlinear term. `make` builds it from the nodes of its arguments."""
        if key not in self._nodes:
            inner = [node for argument in arguments for node, _ in argument.weights]
            nesting = 1 + max((self._nesting.get(node, 0) for node in inner), default=0)
            if nesting > MAX_NESTING:
                raise BadInputError(
                    f"with every definition written out, terms may be nested at most {MAX_NESTING} deep"
                )
            self._nodes[key] = node = make(*map(self._node, arguments))
            self._nesting[node] = nesting
            if not self._partial.isdisjoint(inner):
                self._partial.add(node)
        return self._nodes[key]

    def _even(self, name: str, form: LinearSum, function: Callable[[ir.Node], ir.Node]) -> LinearSum:
        """Applies a function with f(x) = f(-x) >= 0, so that `a - b` and `b - a` share a node."""
        key = name, frozenset((_key(form), _key(form.times(-1))))
        node = self._term(key, function, form)
        self._intervals[node] = _Interval(Fraction(0), None, self._interval(form).depth + 1)
        return variable(node)

    def absolute(self, form: LinearSum) -> LinearSum:
        if not form.weights:
            return constant(abs(form.offset))
        if ordered := self._ordered(form, constant(0)):
            return ordered[1].minus(ordered[0])
        return self._even("abs", form, build.absolute)

    def square(self, form: LinearSum) -> LinearSum:
        if not form.weights:
            return form.times(form.offset)
        if self._is_constant(form):
            return self.apply(whole_power(2), form, "")
        return self._even("square", form, lambda node: build.smooth(node, Activation.SQUARE))

    def apply(self, function: Function, form: LinearSum, label: str) -> LinearSum:
        """Applies a function. `label` is the text that a verdict names if the result is undefined."""
        key = function, _key(form)
        if key not in self._values:
            self._values[key] = self._at_constant(function, form, label)
        if (value := self._values[key]) is not None:
            return value
        node = self._term(key, lambda x: function.node(x, label=label), form)
        if function.is_partial:
            self._partial.add(node)
        return variable(node)

    def _at_constant(self, function: Function, form: LinearSum, label: str) -> LinearSum | None:
        """Returns the function's value, if the argument is a constant at which that is known closely."""
        with high_precision:
            if (ball := self._constants.enclosure(form)) is None:
                return None
            if function.is_undefined(ball):
                raise BadInputError(f"{label} is undefined")
            if not form.weights and (value := function.rational(form.offset)) is not None:
                return constant(value)
            return self._constants.as_sum(function.ball(ball))

    def through(self, network: ir.Network, forms: Sequence[LinearSum]) -> ir.Node:
        """Returns the outputs of a network that is fed these numbers."""
        if (key := (network, *map(_key, forms))) not in self._nodes:
            node = self._term(key, lambda *fed: network(build.concat(fed)), *forms)
            if any(map(is_partial, ir.ancestry([network.output]))):
                self._partial.add(node)
        return self._nodes[key]

    def product(self, a: LinearSum, b: LinearSum) -> LinearSum:
        for factor, other in ((a, b), (b, a)):
            if not factor.weights:
                return self.keeping(other.times(factor.offset), other)
        if a == b:
            return self.square(a)
        (first, a), (second, b) = _without_factor(a), _without_factor(b)
        key = "product", frozenset((_key(a), _key(b)))
        if key not in self._values:
            self._values[key] = self._times_constant(a, b) or self._times_constant(b, a)
        if (value := self._values[key]) is None:
            value = self.square(a) if a == b else variable(self._term(key, build.product, a, b))
        return value.times(first * second)

    def _is_constant(self, form: LinearSum) -> bool:
        with high_precision:
            return self._constants.enclosure(form) is not None

    def _times_constant(self, a: LinearSum, b: LinearSum) -> LinearSum | None:
        """Returns the product without a product neuron, if `a` is a constant that is known closely."""
        with high_precision:
            if (ball := self._constants.enclosure(a)) is None:
                return None
            if (other := self._constants.enclosure(b)) is not None:
                return self._constants.as_sum(ball * other)
            if (factor := as_factor(ball)) is None:
                return None
        key = "scale", _key(a), _key(b)
        return variable(self._term(key, lambda x: build.scale(x, factor, irrational=True), b))

    def choice(self, test: Formula, a: LinearSum, b: LinearSum, label: str) -> LinearSum:
        """Builds `a if test else b`, with one Select for each comparison.

        As in Python, a comparison is only needed where those before it leave the test open.
        """
        if not isinstance(test, Atom):
            for part in reversed(test.parts):
                chosen = self.choice(part, a, b, label)
                a, b = (chosen, b) if isinstance(test, And) else (a, chosen)
            return a if isinstance(test, And) else b
        if not test.strict:
            return self.choice(negate(test), b, a, label)
        lead = LinearSum(dict(test.terms), test.offset)
        key = "choice", _key(lead), _key(a), _key(b)
        return variable(self._term(key, partial(build.select, label=label), lead, a, b))

    def extreme(self, forms: Sequence[LinearSum], largest: bool) -> LinearSum:
        """Builds the maximum or minimum, as a balanced tree so that a long list stays shallow."""
        if len(forms) == 1:
            return forms[0]
        middle = len(forms) // 2
        a, b = self.extreme(forms[:middle], largest), self.extreme(forms[middle:], largest)
        if a.weights == b.weights:
            return a if (a.offset > b.offset) == largest else b
        if ordered := self._ordered(a, b):
            return self.keeping(ordered[largest], a, b)
        function = build.maximum if largest else build.minimum
        key = largest, frozenset((_key(a), _key(b)))
        node = self._term(key, function, a, b)
        sign = Fraction(1 if largest else -1)
        first, second = (self._interval(form).times(sign) for form in (a, b))
        self._intervals[node] = first.maximum(second).times(sign)
        return variable(node)

    def interpolate(self, x: LinearSum, knots: Sequence[Fraction], values: Sequence[Fraction]) -> LinearSum:
        """Interpolates linearly, constant beyond the ends, with one ReLU for each change of slope."""
        points = itertools.pairwise(zip(knots, values, strict=True))
        slopes = [Fraction(0), *((y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in points), Fraction(0)]
        slope_changes = {
            knot: after - before
            for knot, (before, after) in zip(knots, itertools.pairwise(slopes), strict=True)
            if after != before
        }
        if not x.weights or not slope_changes:
            rises = (change * (x.offset - knot) for knot, change in slope_changes.items() if x.offset > knot)
            return self.keeping(constant(sum(rises, values[0])), x)

        def make(node: ir.Node) -> ir.Node:
            copies = build.gather([node], [0] * len(slope_changes))
            return build.relu(build.add(copies, [-knot for knot in slope_changes]))

        ramps = self._term(("ramps", _key(x), tuple(slope_changes)), make, x)
        return LinearSum({(ramps, i): change for i, change in enumerate(slope_changes.values())}, values[0])

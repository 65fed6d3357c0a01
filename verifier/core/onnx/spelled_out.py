"""Recognises normalisations that an exporter has spelled out in simple operators.

Read one operator at a time, they have useless bounds wherever the divisor may be small, and onnxruntime may
swap them for a kernel that rounds otherwise. The matching is done on the IR, entry by entry, so it does not
depend on shapes, axes or opsets. What is not recognised keeps its plain reading.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import standardising, tensors
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.tensors import Array, Standardised, Symbolic, Value
from verifier.runtime.arrays import Indices

_MOST_STEPS = 3
"""Soundness: of scalings or other steps in a row that a match looks through, so that their errors are few."""
_LARGEST_FACTOR = 2.0**20
"""Soundness: within this and its reciprocal, no factor that a match looks through can matter to underflow."""
_ROUNDINGS = 256
"""Soundness: more than all the steps of a division by a norm round, apart from the length of its sum."""

Kind = TypeVar("Kind", bound=ir.Node)
Result = TypeVar("Result", bound=Value)


class _NoMatchError(Exception):
    pass


def _expect(condition: object) -> None:
    if not condition:
        raise _NoMatchError


class _Entries(NamedTuple):
    """Some entries of a node. `kind` is the type in which all the steps of the pattern must round."""

    node: ir.Node
    positions: Indices
    kind: NumberType

    def of(self, node: ir.Node) -> "_Entries":
        """Returns these entries of an argument, traced to where they were computed."""
        positions = self.positions
        while isinstance(node, ir.Gather) and len(node.args) == 1:
            positions = node.index[positions]
            node = node.args[0]
        return _Entries(node, positions, self.kind)

    def origin(self, call: NodeCall) -> build.Origin:
        return {"number_type": self.kind, "label": call.label}

    def as_a(self, kind: type[Kind]) -> Kind:
        if not isinstance(self.node, kind) or self.node.number_type is not self.kind:
            raise _NoMatchError
        return self.node

    def operands(self, kind: type[ir.Node]) -> Iterator[tuple["_Entries", "_Entries"]]:
        """Yields the two operands in both orders."""
        first, second = map(self.of, self.as_a(kind).args)
        yield from ((first, second), (second, first))

    def argument(self, activation: Activation) -> "_Entries":
        _expect(self.as_a(ir.Smooth).activation is activation)
        return self.of(self.node.args[0])

    def is_a(self, activation: Activation) -> bool:
        return isinstance(self.node, ir.Smooth) and self.node.activation is activation

    def unscaled(self, largest: float = 1.0) -> tuple["_Entries", Array]:
        """Looks through constant factors up to this size, and returns their products as fractions.

        By default no step enlarges a number, so none of those that a match leaves out can overflow.
        """
        entries, factors = self, np.ones(len(self.positions), object)
        for _ in range(_MOST_STEPS):
            node = entries.node
            if not isinstance(node, ir.Scale) or node.irrational:
                break
            sizes = np.abs(node.factors.nearest)
            _expect(np.all((sizes <= largest) & ((sizes >= 1 / _LARGEST_FACTOR) | (sizes == 0))))
            _expect(node.number_type in (self.kind, NumberType.EXACT))
            entries, factors = entries.of(node.args[0]), factors * node.factors.fractions[entries.positions]
        return entries, factors

    def with_constant(self, kind: type[ir.Node]) -> tuple["_Entries", float]:
        """Splits an operation with one number that is not negative into its other operand and that number."""
        _expect(isinstance(self.node, kind) and self.node.number_type in (self.kind, NumberType.EXACT))
        first, second = map(self.of, self.node.args)
        for operand, other in ((first, second), (second, first)):
            if isinstance(other.node, ir.Constant):
                number = float(other.node.values.nearest[0])
                _expect(number >= 0 and other.node.values.are_all(number))
                return operand, number
        raise _NoMatchError

    def unclipped(self) -> "_Entries":
        """Looks through a clip at zero, which does nothing to a variance over the reals."""
        with suppress(_NoMatchError):
            operand, floor = self.with_constant(ir.Max)
            return self if floor else operand
        return self


class _Groups(NamedTuple):
    """For each of some entries, the group of another node's entries that it is a statistic of."""

    members: _Entries
    """The groups end to end, each in rising order."""
    width: int
    chosen: Indices
    """The group of each entry."""

    def regrouped(self, members: _Entries) -> "_Groups":
        """Replaces the members one by one, and restores the order."""
        rows, numbers = np.unique(
            np.sort(members.positions.reshape(-1, self.width)), axis=0, return_inverse=True
        )
        return _Groups(members._replace(positions=rows.ravel()), self.width, numbers.ravel()[self.chosen])

    def places_of(self, entries: _Entries) -> Indices:
        """Finds each entry among the members, in its own group."""
        places = np.full(entries.node.size, -1)
        _expect(entries.node is self.members.node)
        places[self.members.positions] = np.arange(len(self.members.positions))
        _expect(np.array_equal(places[entries.positions] // self.width, self.chosen))
        return places[entries.positions]

    def expect_same(self, other: "_Groups") -> None:
        _expect(self.members.node is other.members.node and self.width == other.width)
        _expect(np.array_equal(self.members.positions, other.members.positions))
        _expect(np.array_equal(self.chosen, other.chosen))


def _sums(entries: _Entries, largest: float = 1.0) -> tuple[_Groups, Fraction]:
    """Matches one factor times the sums of groups of one size."""
    entries, factors = entries.unscaled(largest)
    node = entries.as_a(ir.Linear)
    numbers, chosen = np.unique(entries.positions, return_inverse=True)
    columns, weights = zip(*map(node.weights.row, numbers.tolist()), strict=True)
    _expect(len({len(row) for row in columns}) == 1 and np.all(np.array(weights) == 1))
    _expect(1 <= len(columns[0]) <= standardising.MAX_ENTRIES and np.all(factors == factors[0]))
    members = entries._replace(positions=np.concatenate(columns)).of(node.args[0])
    return _Groups(members, len(columns[0]), chosen).regrouped(members), Fraction(factors[0])


def _means(entries: _Entries, sign: int = 1) -> _Groups:
    groups, factor = _sums(entries)
    _expect(factor * groups.width == sign)
    return groups


def _bases(squares: _Groups) -> _Groups:
    return squares.regrouped(squares.members.argument(Activation.SQUARE))


def _centred(entries: _Entries) -> tuple[_Entries, _Groups]:
    """Matches `x - mean(x)`."""
    for x, negated in entries.operands(ir.Add):
        with suppress(_NoMatchError):
            groups = _means(negated, -1)
            groups.places_of(x)
            return x, groups
    raise _NoMatchError


def _uncentred(deviations: _Groups) -> _Groups:
    """Matches groups of `x - mean(x)`, each of which is the whole group that its mean was taken of."""
    x, groups = _centred(deviations.members)
    each = np.arange(len(x.positions)) // deviations.width
    deviations._replace(chosen=each).regrouped(x).expect_same(groups)
    return deviations.regrouped(x)


def _variances(entries: _Entries) -> _Groups:
    """Matches `mean(d**2)` for `d = x - mean(x)`, or `mean(t**2) - mean(t)**2` where t is x or d."""
    if not isinstance(entries.node, ir.Add):
        return _uncentred(_bases(_means(entries)))
    squares, negated = next(entries.operands(ir.Add))
    square, factors = negated.unscaled()
    _expect(np.all(factors == -1))
    groups = _means(square.argument(Activation.SQUARE))
    groups.expect_same(_bases(_means(squares)))
    with suppress(_NoMatchError):
        return _uncentred(groups)
    return groups


@dataclass(frozen=True)
class _InverseDeviation:
    """`factors / sqrt(variance + epsilon)`, or unless it `centres`, with the mean square for the variance."""

    groups: _Groups
    epsilon: float
    factors: Array
    centres: bool

    @classmethod
    def matching(cls, entries: _Entries, centres: bool = True) -> "_InverseDeviation":
        inverse, factors = entries.unscaled(_LARGEST_FACTOR)
        if inverse.is_a(Activation.RSQRT):
            spread = inverse.argument(Activation.RSQRT)
        else:
            spread = inverse.argument(Activation.RECIPROCAL).argument(Activation.SQRT)
        variance, epsilon = spread.unclipped().with_constant(ir.Add)
        groups = _variances(variance.unclipped()) if centres else _bases(_means(variance))
        return cls(groups, epsilon, factors, centres)

    def standardising(self, x: _Entries, call: NodeCall) -> ir.Node:
        """Builds the product with `x - mean(x)`, or with x."""
        members, places = self.groups.members, self.groups.places_of(x)
        grouped = build.gather([members.node], members.positions)
        origin = x.origin(call)
        whole = standardising.Standardisation(grouped, self.groups.width, self.epsilon, self.centres, origin)
        node = build.gather([call.standardised(whole)], places)
        return node if np.all(self.factors == 1) else build.scale(node, self.factors, **origin)


def _centred_product(entries: _Entries, call: NodeCall) -> ir.Node:
    """Matches `(x - mean) * inverse deviation`, as torch and Keras 3 write it."""
    for deviations, factor in entries.operands(ir.Product):
        with suppress(_NoMatchError):
            inverse, (x, groups) = _InverseDeviation.matching(factor), _centred(deviations)
            groups.expect_same(inverse.groups)
            return inverse.standardising(x, call)
    raise _NoMatchError


def _distributed_product(entries: _Entries, call: NodeCall) -> ir.Node:
    """Matches `x * r + (bias - mean * r)` for an inverse deviation r, as TensorFlow writes it."""
    for product, shift in entries.operands(ir.Add):
        splits = [*shift.operands(ir.Add)] if isinstance(shift.node, ir.Add) else [(shift, None)]
        for term, bias in splits:
            with suppress(_NoMatchError):
                node = _difference_of_products(product, term, call)
                if bias is None:
                    return node
                origin = entries.origin(call)  # The bias meets two roundings.
                return build.add(
                    node, build.cast(build.gather([bias.node], bias.positions), **origin), **origin
                )
    raise _NoMatchError


def _difference_of_products(product: _Entries, term: _Entries, call: NodeCall) -> ir.Node:
    term, signs = term.unscaled()
    _expect(abs(signs[0]) == 1 and np.all(signs == signs[0]))
    for x, factor in product.operands(ir.Product):
        for mean, again in term.operands(ir.Product):
            if factor.node is again.node and np.array_equal(factor.positions, again.positions):
                inverse = _InverseDeviation.matching(factor)
                _means(mean, -int(signs[0])).expect_same(inverse.groups)
                return inverse.standardising(x, call)
    raise _NoMatchError


def _divided_by_rms(entries: _Entries, call: NodeCall) -> ir.Node:
    """Matches `x / sqrt(mean(x**2) + epsilon)`."""
    for x, factor in entries.operands(ir.Product):
        with suppress(_NoMatchError):
            return _InverseDeviation.matching(factor, centres=False).standardising(x, call)
    raise _NoMatchError


def _at_least(entries: _Entries) -> _Entries:
    """Looks through the steps that keep a divisor from zero. They can only raise it."""
    for kind in (ir.Max, ir.Add, ir.Max):
        with suppress(_NoMatchError):
            entries = entries.with_constant(kind)[0]
    return entries


def _divided_by_norm(entries: _Entries, _: NodeCall) -> ir.Node:
    """Matches `x / sqrt(c * sum(x**2))` or a larger divisor. No entry of that exceeds `1 / sqrt(c)`.

    It stays so as deployed: the steps only have relative errors, and a defined divisor is far from underflow.
    """
    for x, factor in entries.operands(ir.Product):
        with suppress(_NoMatchError):
            inverse, factors = factor.unscaled(_LARGEST_FACTOR)
            if inverse.is_a(Activation.RSQRT):
                spread = inverse.argument(Activation.RSQRT)
            else:
                spread = _at_least(inverse.argument(Activation.RECIPROCAL)).argument(Activation.SQRT)
            squares, weight = _sums(_at_least(spread), _LARGEST_FACTOR)
            _bases(squares).places_of(x)
            _expect(1 / _LARGEST_FACTOR <= weight <= _LARGEST_FACTOR)
            excess = 1 + 2 * (squares.width + _ROUNDINGS) * entries.kind.roundoff
            sizes = np.maximum(np.abs(factors.astype(np.float64)), 1 / _LARGEST_FACTOR)
            return build.bounded(entries.node, sizes * excess / math.sqrt(weight))
    raise _NoMatchError


def recognised(call: NodeCall, result: Result) -> Result | Symbolic:
    """Returns the result of an arithmetic operator, read as a normalisation if it completes one."""
    if not isinstance(result, Symbolic) or result.dtype not in (np.float32, np.float64) or not result.size:
        return result
    entries = _Entries(result.flat, np.arange(result.size), tensors.FLOAT_TYPES[result.dtype])
    centring = _centred_product, _distributed_product
    for match in (*centring, _divided_by_rms, _divided_by_norm):
        with suppress(_NoMatchError):
            shaped = tensors.shaped(match(entries, call), result.shape, result.dtype)
            return Standardised(shaped.node, shaped.index, shaped.dtype) if match in centring else shaped
    return result

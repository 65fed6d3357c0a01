"""Constructors for IR nodes. Constants broadcast, and operations are exact unless a type is given."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.ir import Node
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals
from verifier.core.network.sparse_rationals import matrix_of
from verifier.runtime.arrays import Floats

Numbers = ArrayLike | Fraction | Sequence[Any]


class Origin(TypedDict, total=False):
    """What a node keeps of the file's operation that it comes from."""

    number_type: NumberType
    label: str


def _vector(values: Numbers, size: int) -> Rationals:
    given = np.asarray(values)
    return Rationals(given if given.shape == (size,) else np.broadcast_to(given, size))


def _like(values: Node | Numbers, other: Node) -> Node:
    return values if isinstance(values, Node) else constant(values, other.size)


def constant(values: Numbers, size: int | None = None) -> Node:
    size = np.asarray(values).size if size is None else size
    return ir.Constant(size=size, values=_vector(values, size))


def gather(sources: Sequence[Node], index: ArrayLike) -> Node:
    """Selects entries of the sources laid end to end."""
    index = np.asarray(index, np.int64).ravel()
    if len(sources) == 1 and np.array_equal(index, np.arange(sources[0].size)):
        return sources[0]
    return ir.Gather(size=len(index), args=tuple(sources), index=index)


def entry(x: Node, position: int) -> Node:
    return gather([x], [position])


def concat(parts: Sequence[Node]) -> Node:
    present = [part for part in parts if part.size] or parts
    return gather(present, np.arange(sum(part.size for part in parts)))


def table(parts: Sequence[Node], costly: int) -> Node:
    """Concatenates parts, of which the one at `costly` is lowered only if it is read."""
    index = np.arange(sum(part.size for part in parts))
    return ir.Gather(size=len(index), args=tuple(parts), index=index, costly_arg=costly)


def linear(x: Node, weights: Numbers, **origin: Unpack[Origin]) -> Node:
    matrix = matrix_of(np.asarray(weights))
    return ir.Linear(size=matrix.shape[0], args=(x,), weights=matrix, **origin)


def scale(x: Node, factors: Numbers, irrational: bool = False, **origin: Unpack[Origin]) -> Node:
    return ir.Scale(size=x.size, args=(x,), factors=_vector(factors, x.size), irrational=irrational, **origin)


def add(x: Node, y: Node | Numbers, **origin: Unpack[Origin]) -> Node:
    return ir.Add(size=x.size, args=(x, _like(y, x)), **origin)


def subtract(x: Node, y: Node, **origin: Unpack[Origin]) -> Node:
    return add(x, scale(y, -1.0), **origin)


def affine(x: Node, weights: Numbers, bias: Numbers, **origin: Unpack[Origin]) -> Node:
    return add(linear(x, weights, **origin), bias, **origin)


def cast(x: Node, **origin: Unpack[Origin]) -> Node:
    return ir.Round(size=x.size, args=(x,), **origin)


def maximum(x: Node, y: Node | Numbers, **origin: Unpack[Origin]) -> Node:
    return ir.Max(size=x.size, args=(x, _like(y, x)), **origin)


def minimum(x: Node, y: Node | Numbers, **origin: Unpack[Origin]) -> Node:
    return ir.Min(size=x.size, args=(x, _like(y, x)), **origin)


def relu(x: Node, **origin: Unpack[Origin]) -> Node:
    return maximum(x, 0.0, **origin)


def clip(x: Node, low: Node | Numbers, high: Node | Numbers, **origin: Unpack[Origin]) -> Node:
    return minimum(maximum(x, low, **origin), high, **origin)


def leaky(x: Node, slopes: Numbers, **origin: Unpack[Origin]) -> Node:
    return ir.Leaky(size=x.size, args=(x,), slopes=_vector(slopes, x.size), **origin)


def absolute(x: Node, **origin: Unpack[Origin]) -> Node:
    return leaky(x, -1.0, **origin)


def smooth(x: Node, activation: Activation, **origin: Unpack[Origin]) -> Node:
    return ir.Smooth(size=x.size, args=(x,), activation=activation, **origin)


def product(x: Node, y: Node, **origin: Unpack[Origin]) -> Node:
    return ir.Product(size=x.size, args=(x, y), **origin)


def quotient(x: Node, y: Node, **origin: Unpack[Origin]) -> Node:
    return product(x, reciprocal(y, **origin), **origin)


def reciprocal(x: Node, **origin: Unpack[Origin]) -> Node:
    """Takes the reciprocals, and only once that of an entry that a broadcast repeats."""
    if not isinstance(x, ir.Gather) or len(used := np.unique(x.index)) == x.size:
        return smooth(x, Activation.RECIPROCAL, **origin)
    distinct = smooth(gather(x.args, used), Activation.RECIPROCAL, **origin)
    return gather([distinct], np.searchsorted(used, x.index))


def power(x: Node, exponent: Fraction | int, **origin: Unpack[Origin]) -> Node:
    """Raises x to a power other than 0. Unless that is a multiple of one half, x must be positive."""
    if not exponent:
        raise ValueError("the power 0 is a constant")
    if exponent.denominator > 2:
        logarithm = smooth(x, Activation.LOG, **origin)
        return smooth(scale(logarithm, exponent, **origin), Activation.EXP, **origin)
    if exponent.denominator == 2:
        root = smooth(x, Activation.SQRT if exponent > 0 else Activation.RSQRT, **origin)
        return power(root, abs(exponent.numerator), **origin)
    if exponent < 0:
        return smooth(power(x, -exponent, **origin), Activation.RECIPROCAL, **origin)
    for divisor, activation in ((2, Activation.SQUARE), (3, Activation.CUBE)):
        if not exponent % divisor:
            return smooth(power(x, exponent // divisor, **origin), activation, **origin)
    return x if exponent == 1 else product(power(x, exponent - 1, **origin), x, **origin)


def tangent(x: Node, **origin: Unpack[Origin]) -> Node:
    return quotient(smooth(x, Activation.SIN, **origin), smooth(x, Activation.COS, **origin), **origin)


def ceil(x: Node, **origin: Unpack[Origin]) -> Node:
    return ir.ToInteger(size=x.size, args=(x,), **origin)


def floor(x: Node, **origin: Unpack[Origin]) -> Node:
    return scale(ceil(scale(x, -1.0, **origin), **origin), -1.0, **origin)


def nearest_integer(x: Node, **origin: Unpack[Origin]) -> Node:
    return ir.ToInteger(size=x.size, args=(x,), is_nearest=True, **origin)


def sign(x: Node, label: str = "") -> Node:
    return add(select(x, 1.0, 0.0, label), select(scale(x, -1.0), -1.0, 0.0, label))


def bounded(x: Node, limits: Floats | float) -> Node:
    return ir.Bounded(size=x.size, args=(x,), limits=np.full(x.size, limits, np.float64))


def inexact(x: Node, reference: Node, relative: float, absolute: float = 0.0) -> Node:
    return ir.Inexact(size=x.size, args=(x, reference), relative=relative, absolute=absolute)


def softmax(x: Node, log: bool = False, **origin: Unpack[Origin]) -> Node:
    return ir.Softmax(size=x.size, args=(x,), log=log, **origin)


def argmax(
    scores: Node, values: Numbers | None = None, last_wins_ties: bool = False, label: str = ""
) -> Node:
    """Selects the winner's entry of `values`, or its index."""
    entries = _vector(np.arange(scores.size) if values is None else values, scores.size)
    return ir.ArgMax(size=1, args=(scores,), values=entries, last_wins_ties=last_wins_ties, label=label)


def select(test: Node, positive: Node | Numbers, otherwise: Node | Numbers, label: str = "") -> Node:
    return ir.Select(size=test.size, args=(test, _like(positive, test), _like(otherwise, test)), label=label)


def model_call(
    result: Node, feed: Node, runtime: ir.Runtime, requirements: Sequence[ir.Requirement] = ()
) -> Node:
    """Marks `result` as what a runtime computes from `feed`, so that a point can be replayed in it."""
    return ir.ModelCall(
        size=result.size, args=(result, feed), runtime=runtime, requirements=tuple(requirements)
    )


def real_valued(root: ir.Node) -> ir.Node:
    """Copies a node, so that it is the real-valued function under either arithmetic and needs no runtime."""
    copies: dict[ir.Node, ir.Node] = {}
    for node in ir.ancestry([root], ir.value_args):
        args = tuple(copies[arg] for arg in ir.value_args(node))
        if isinstance(node, ir.Input):
            copies[node] = node
        elif isinstance(node, ir.ModelCall | ir.Inexact):
            copies[node] = args[0]
        else:
            copies[node] = replace(node, args=args, number_type=NumberType.EXACT)
    return copies[root]

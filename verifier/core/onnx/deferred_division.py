"""Moves the division of a normalisation behind the dense layers and ReLUs that follow it.

For s > 0, `relu(W @ (d / s) + b)` is `relu(W @ d + b * s) / s`, and a further normalisation cancels the
division altogether. A network of such layers then has one product for each output, in place of one for each
neuron, and far tighter bounds.

Each node behind the normalisation gets a numerator, which stands for its value, as it really is computed,
times the divisor. A relative error is the same in both, so the same operation computes the numerator, from
constants that are multiplied by the divisor. Underflow and overflow do not scale: see the limits below.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.magnitudes import first_overflow, magnitudes
from verifier.core.network.number_types import NumberType
from verifier.core.onnx.standardising import Quotient, Standardisation
from verifier.runtime.arrays import Floats

_LARGEST = 2.0**24
"""Soundness: bounds the size of each deferred value, so that not even a sum of their squares overflows, and
the factor by which a run of affine operations may enlarge a loss to underflow."""
_UNDERFLOW = 2.0**-60
"""Soundness: exceeds `_LARGEST` times the most that a normalisation can lose, 2**17 * 2**-126 * 2**21."""
_LEAST_EPSILON = 2.0**-41
"""Soundness: so that a normalisation enlarges a loss in its mean by at most 2**21."""

# Tuning: no verdict's soundness depends on these.
_MOST_IN_A_ROW = 3
"""Normalisations without a division between them. Numerators grow with each, and may seem to overflow."""
_LEAST_SQUARE = 2.0**-20
"""Numerators are scaled by a power of 2 that keeps the square of the next divisor above this."""

_AFFINE = ir.Gather | ir.Scale | ir.Add | ir.Round | ir.Linear
_JOINS_RUN = ir.Scale | ir.Add | ir.Round | ir.Linear | ir.Product | ir.Inexact
"""A runtime may regroup these with the operations before them."""


@dataclass(frozen=True)
class _Behind:
    """How a node depends on the result of a normalisation, if on that alone and positively homogeneously."""

    source: ir.Node
    gain: float = 1.0
    """Bounds the factor by which the run of affine operations that ends here enlarges an error."""
    has_matrix: bool = False
    """That run holds a matrix product, so it pays to divide after it."""


def with_deferred_divisions(output: ir.Node, standardisations: Mapping[ir.Node, Standardisation]) -> ir.Node:
    """Returns a node with the same real values, whose rounding errors cover those of `output`."""

    def needs(node: ir.Node) -> tuple[ir.Node, ...]:
        return (standardisations[node].x,) if node in standardisations else node.args

    order, behind = ir.ancestry([output], needs), dict[ir.Node, _Behind]()
    for node in order:
        if (whole := standardisations.get(node)) is None:
            found = _follow(node, behind)
        else:
            is_plain = whole.count == node.size and whole.origin["number_type"] is NumberType.FLOAT32
            found = _Behind(node) if is_plain and whole.epsilon >= _LEAST_EPSILON else None
        if found is not None:
            behind[node] = found
    limits: dict[ir.Node, Floats] = {}
    for source in behind.keys() & standardisations.keys():
        nodes = [node for node, found in behind.items() if found.source is source]
        limits |= _limits(source, standardisations[source].limit, nodes)
    rewriter = _Rewriter({node: behind[node] for node in limits}, limits)
    for node in order:
        rewriter.visit(node, standardisations.get(node))
    return rewriter.divided_late[output]


def _is_constant(node: ir.Node) -> bool:
    return isinstance(node.args[0] if isinstance(node, ir.Round) else node, ir.Constant)


def _follow(node: ir.Node, behind: Mapping[ir.Node, _Behind]) -> _Behind | None:
    args = [behind.get(arg) for arg in node.args if not _is_constant(arg)]
    found = [arg for arg in args if arg is not None]
    if len(found) < len(args) or len({arg.source for arg in found}) != 1:
        return None
    if node.number_type not in (NumberType.FLOAT32, NumberType.EXACT):
        return None
    gain, has_matrix = sum(arg.gain for arg in found) + 1, any(arg.has_matrix for arg in found)
    match node:
        case ir.Linear():
            gain, has_matrix = gain * node.args[0].size * _size(node.weights.stored.nearest), True
        case ir.Scale():
            gain *= _size(node.factors.nearest)
        case ir.Leaky():
            gain, has_matrix = _size(node.slopes.nearest), False
        # Another limit would be exact no longer.
        case ir.Max(args=(_, ir.Constant(values=limit))) if limit.are_all(0):
            gain, has_matrix = 1.0, False
        case _ if not isinstance(node, _AFFINE):
            return None
    return _Behind(found[0].source, gain, has_matrix) if gain <= _LARGEST else None


def _size(numbers: Floats) -> float:
    return float(np.abs(numbers).max(initial=1.0))


def _limits(source: ir.Node, limit: float, nodes: list[ir.Node]) -> dict[ir.Node, Floats]:
    """Bounds the sizes of the nodes behind a normalisation at any input. Empty if they may be too large."""
    box = np.full(source.size, -limit), np.full(source.size, limit)
    copies = ir.substitute(nodes, {source: ir.Input(size=source.size)})
    sizes = magnitudes(copies, box)
    if first_overflow(copies, box) is not None or not all(sizes[copy].max() <= _LARGEST for copy in copies):
        return {}
    return {node: _coarsely_above(sizes[copy]) for node, copy in zip(nodes, copies, strict=True)}


def _coarsely_above(sizes: Floats) -> Floats:
    """Rounds up to a few bits, so that a certificate's fingerprint does not depend on the order of a sum."""
    fractions, exponents = np.frexp(np.maximum(sizes, 1 / _LARGEST))
    return np.asarray(np.ldexp(np.ceil(fractions * 64) / 64, exponents))


class _Rewriter:
    """Builds each form of each node, in topological order. The output keeps only those that it reads."""

    def __init__(self, behind: Mapping[ir.Node, _Behind], limits: Mapping[ir.Node, Floats]) -> None:
        self._behind, self._limits = behind, limits
        self.divided_late: dict[ir.Node, ir.Node] = {}
        """The node's value, for a consumer that ends the run of affine operations."""
        self._divided_early: dict[ir.Node, ir.Node] = {}
        """Its value with no division inside its run, for a consumer that a runtime may regroup with that."""
        self._numerators: dict[ir.Node, ir.Node] = {}
        self._offsets: dict[ir.Node, Floats] = {}
        """The constants that have been added since the last matrix. Any other numbers would be right too."""
        self._quotients: dict[ir.Node, tuple[Quotient, int]] = {}
        """Of each source, with the number of normalisations in a row that end in it."""

    def visit(self, node: ir.Node, whole: Standardisation | None) -> None:
        early, late = self._divided_early, self.divided_late
        if whole is not None:
            early[node] = late[node] = self._normalise(node, whole)
            return
        early[node] = _with_args(node, early if isinstance(node, ir.Gather | _JOINS_RUN) else late)
        late[node] = _with_args(node, late) if isinstance(node, ir.Gather) else early[node]
        if node in self._behind:
            self._numerators[node], self._offsets[node] = self._numerator(node), self._offset(node)
            if self._behind[node].has_matrix:
                late[node] = self._divide(node)

    def _quotient_of(self, node: ir.Node) -> Quotient:
        return self._quotients[self._behind[node].source][0]

    def _normalise(self, node: ir.Node, whole: Standardisation) -> ir.Node:
        x = whole.x
        in_a_row = self._quotients[self._behind[x].source][1] if x in self._behind else 0
        if node in self._behind and 0 < in_a_row < _MOST_IN_A_ROW:
            before = self._quotient_of(x)
            unit = 2.0 ** math.ceil(math.log2(_LEAST_SQUARE / (before.least_square * whole.epsilon)) / 2)
            scaled = replace(whole, x=build.scale(self._at_end_of_run(x), unit))
            quotient = scaled.quotient(build.scale(before.square, unit**2), before.least_square * unit**2)
        else:
            quotient, in_a_row = replace(whole, x=self.divided_late[x]).quotient(), 0
        self._quotients[node] = quotient, in_a_row + 1
        # This cast stands for the rounding of the product.
        self._numerators[node] = build.cast(quotient.deviations, **whole.origin)
        self._offsets[node] = np.zeros(node.size)
        return quotient.result

    def _divisors(self, node: ir.Node, size: int) -> ir.Node:
        return build.gather([self._quotient_of(node).divisor], np.zeros(size, np.int64))

    def _at_end_of_run(self, node: ir.Node) -> ir.Node:
        """Returns the numerator, with what its run of affine operations may have lost to underflow."""
        return build.inexact(self._numerators[node], self._divisors(node, node.size), _UNDERFLOW)

    def _numerator(self, node: ir.Node) -> ir.Node:
        if not isinstance(node, _AFFINE):
            return replace(node, args=(self._at_end_of_run(node.args[0]), *node.args[1:]))

        def times_divisor(arg: ir.Node) -> ir.Node:
            if isinstance(arg, ir.Constant):
                return ir.Scale(size=arg.size, args=(self._divisors(node, arg.size),), factors=arg.values)
            return (
                replace(arg, args=(times_divisor(arg.args[0]),))
                if _is_constant(arg)
                else self._numerators[arg]
            )

        return replace(node, args=tuple(map(times_divisor, node.args)))

    def _offset(self, node: ir.Node) -> Floats:
        parts = [
            arg.values.nearest if isinstance(arg, ir.Constant) else self._offsets.get(arg, np.zeros(arg.size))
            for arg in node.args
        ]
        match node:
            case ir.Gather():
                return np.concatenate(parts)[node.index]
            case ir.Scale():
                return parts[0] * node.factors.nearest
            case ir.Add() | ir.Round():
                return np.asarray(sum(parts))
        return np.zeros(node.size)

    def _divide(self, node: ir.Node) -> ir.Node:
        """Divides the numerator, with the offset kept out of the product, whose relaxation it would widen."""
        offset, factor = self._offsets[node], self._quotient_of(node).factor
        rest = build.add(self._at_end_of_run(node), build.scale(self._divisors(node, node.size), -offset))
        value = build.add(build.product(rest, build.gather([factor], np.zeros(node.size, np.int64))), offset)
        return build.bounded(value, self._limits[node])


def _with_args(node: ir.Node, forms: Mapping[ir.Node, ir.Node]) -> ir.Node:
    args = tuple(forms[arg] for arg in node.args)
    return node if args == node.args else replace(node, args=args)

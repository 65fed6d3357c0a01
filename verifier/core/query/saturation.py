"""Finds a finite box that stands for an unbounded one, where clips make all that lies beyond it alike.

Take one input beyond an end of the box. Up to the clips, each value then stays as it is or moves one way,
since rounded sums and products by constants are monotone. If each kink on the way has been passed at the end
already, the clips hold their limits and the comparisons their truth, however far the input goes. A value may
overflow on the way, but never becomes NaN: no step meets two moving values, or multiplies one by zero.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.intervals import Interval, intervals
from verifier.core.network.number_types import NumberType
from verifier.core.query.circuit import values_of
from verifier.core.query.formula import Atom, nodes_of
from verifier.runtime.arrays import Floats, Indices

_MOST_EXPONENT = 60
"""Soundness: rates stay between 2 to minus and plus this, so no two fused factors underflow to zero."""

# Tuning: but changing these invalidates stored certificates.
_MOST_ROUNDS, _ROOM, _DIGITS = 12, 1 / 16, 8
"""The box reaches this share of its width past the last kink, and its ends have about this many bits."""

Rates = dict[ir.Node, Floats]
"""How fast each node moves, past all kinks, as an input goes beyond one end. The others stand still."""


class NotClippedError(Exception):
    """No finite range stands for that of the input at `position`. It may name the `node` at fault."""

    def __init__(self, position: int, node: ir.Node | None = None) -> None:
        self.position, self.node = position, node


class _Kink(NamedTuple):
    """Two nodes whose order decides what a step does."""

    left: ir.Node
    right: ir.Node
    rates: Floats
    """Of `left - right`."""


class _End(NamedTuple):
    """An infinite end of an input's range."""

    position: int
    side: int
    """0 for the lower end, and 1 for the upper one."""
    rates: Rates
    kinks: list[_Kink]


def saturating_box(x: ir.Input, box: Interval, values: Sequence[ir.Node], tests: Sequence[Atom]) -> Floats:
    """Replaces the box's infinite ends by finite ones, beyond which the values and the tests never change.

    That holds in either arithmetic. Any other node without arguments counts as an unknown number.
    """
    order, ends = ir.ancestry([*values, *nodes_of(*tests)], _read), []
    for side, i in np.argwhere(np.isinf(box)).tolist():
        rates = _propagated({x: (2.0 * side - 1) * (np.arange(x.size) == i)}, order, i)
        if any(rates[node].any() for node in values if node in rates):
            raise NotClippedError(i)
        ends.append(_End(i, side, rates, [*_kinks(rates, tests, i)]))
    _require_apart(ends)
    found = np.where(np.isinf(box), np.clip(0, *box), box)
    needed, short = np.array(box), {end.position for end in ends}
    for turn in range(_MOST_ROUNDS):
        gaps = [_gap(end, found) for end in ends]
        if turn and not (short := {end.position for end, gap in zip(ends, gaps, strict=True) if gap >= 0}):
            return found
        for (i, side, *_), gap in zip(ends, gaps, strict=True):
            needed[side, i] = found[side, i] + (2 * side - 1) * (max(gap, 0) if turn else gap)
        for i in short:
            found[:, i] = np.clip(_around(needed[:, i].tolist()), box[0][i], box[1][i])
    raise NotClippedError(min(short))


def _read(node: ir.Node) -> tuple[ir.Node, ...]:
    return (node.args[0], *node.margins) if isinstance(node, ir.ModelCall) else node.args


def _around(points: Sequence[float]) -> tuple[float, float]:
    """Returns round numbers on either side of the finite points."""
    finite = [point for point in points if math.isfinite(point)] or [0.0]
    low, high = min(finite), max(finite)
    room = _ROOM * max(high - low, 2.0**-8 * max(-low, high)) or 1.0
    step = 2.0 ** (math.frexp(room / _ROOM)[1] - _DIGITS)
    return math.floor((low - room) / step) * step, math.ceil((high + room) / step) * step


def _propagated(rates: Rates, order: Sequence[ir.Node], position: int) -> Rates:
    """Adds the rates of each node that reads a moving value."""
    for node in order:
        if any(arg in rates and rates[arg].any() for arg in _read(node)):
            rate = _rate(node, *(rates.get(arg, np.zeros(arg.size)) for arg in _read(node)))
            if rate is None or not np.all((rate == 0) | (abs(np.frexp(rate)[1]) < _MOST_EXPONENT)):
                raise NotClippedError(position, node)
            rates[node] = rate
    return rates


def _rate(node: ir.Node, *args: Floats) -> Floats | None:
    """Returns a node's rates from those of its arguments. None if it may not be monotone, or may be NaN."""
    first, is_exact = args[0], node.number_type is NumberType.EXACT
    match node:
        case ir.Gather():
            return np.concatenate(args)[node.index]
        case ir.Round() | ir.ModelCall() if not any(margin.any() for margin in args[1:]):
            return first
        case ir.Add() if not (first * args[1]).any():
            return first + args[1]
        case ir.Scale() | ir.Leaky():
            factors = node.factors if isinstance(node, ir.Scale) else node.slopes
            is_scaled = first != 0 if isinstance(node, ir.Scale) else first < 0
            rate = np.where(is_scaled, first * factors.nearest, first)
            return rate if np.array_equal(rate != 0, first != 0) else None
        case ir.Linear():
            stored, times = node.weights.stored, node.weights.pattern.times
            counts = times(((stored.nearest != 0) | (stored.error > 0)) * 1.0, (first != 0) * 1.0)
            rate = times(stored.nearest, first)
            reads_all = is_exact or np.all(counts == np.count_nonzero(first))
            return rate if reads_all and np.array_equal(counts, rate != 0) else None
        case ir.Max() | ir.Min() if np.all(first * args[1] <= 0):
            return (np.maximum if isinstance(node, ir.Max) else np.minimum)(first, args[1])
        case ir.Select() if not np.any((first == 0) & ((args[1] != 0) | (args[2] != 0))):
            return np.where(first > 0, args[1], args[2])
    return None


def _kinks(rates: Rates, tests: Sequence[Atom], position: int) -> Iterator[_Kink]:
    moved = [test for test in tests if any(node in rates and rates[node][i] for (node, i), _ in test.terms)]
    pairs = [node.args for node in rates if isinstance(node, ir.Max | ir.Min)]
    signs = [node.args[0] for node in rates if isinstance(node, ir.Leaky | ir.Select)]
    if moved:
        signs.append(values_of(moved))
        rates = _propagated({**rates}, ir.ancestry(signs[-1:], _read), position)
    for left, right in (*pairs, *((node, build.constant(0.0, node.size)) for node in signs)):
        leaves = (node for node in ir.ancestry([left, right], ir.value_args) if not node.args)
        if not all(isinstance(node, ir.Input | ir.Constant) for node in leaves):
            raise NotClippedError(position)
        yield _Kink(left, right, rates.get(left, np.zeros(left.size)) - rates.get(right, 0.0))


def _gap(end: _End, box: Floats) -> float:
    """Estimates how far the last kink lies beyond the box. That is negative only if all are inside."""
    face, gap = box.copy(), -math.inf
    face[:, end.position] = box[end.side, end.position]
    ranges = intervals((node for kink in end.kinks for node in kink[:2]), (face[0], face[1]), deployed=True)
    for left, right, rates in end.kinks:
        behind = np.where(rates > 0, ranges[right][1] - ranges[left][0], ranges[left][1] - ranges[right][0])
        gaps = behind[rates != 0] / abs(rates[rates != 0])
        if not np.all(gaps < 2.0**_MOST_EXPONENT):
            raise NotClippedError(end.position)
        gap = max(gap, float(gaps.max(initial=gap)))
    return gap


def _require_apart(ends: Sequence[_End]) -> None:
    """Makes sure that no two inputs move one value, so that each may be taken to its end on its own."""
    owners: dict[ir.Node, Indices] = {}
    for end in ends:
        for node, rate in end.rates.items():
            owner = owners.setdefault(node, np.full(node.size, -1))
            if np.any((rate != 0) & (owner >= 0) & (owner != end.position)):
                raise NotClippedError(end.position, node)
            owner[rate != 0] = end.position

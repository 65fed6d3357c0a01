"""Interprets an IR node with the policy's weights as parameters, so that autograd can differentiate it.

Each run of affine nodes without parameters is first folded into one matrix for each value that it reads.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from autograd import make_vjp
from autograd.tracer import getval

from verifier.core.network import ir
from verifier.repairing.training.operations import (
    OPERATIONS,
    Value,
    affine_sum,
    limited_with_leak,
    times_matrix,
)
from verifier.repairing.training.parameters import Parameters, Weights
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on this.
_MOST_TERMS = 4
"""A longer sum is computed once, or the steps of a linear plant would each read all earlier ones."""

_UNCHANGED = ir.Round | ir.SoftmaxScores | ir.Bounded | ir.Inexact | ir.ModelCall | ir.PowerFlow

Pullback = Callable[[Floats], Value]
"""Maps a gradient with respect to the result to one with respect to an argument."""


class _Affine(NamedTuple):
    """The sum of an offset and of some slots' values, each times a matrix or a diagonal."""

    terms: dict[int, Floats]
    offset: Floats

    def plus(self, other: "_Affine") -> "_Affine":
        terms = dict(self.terms)
        for slot, b in other.terms.items():
            a = terms.get(slot, np.zeros_like(b))
            terms[slot] = a + b if a.ndim == b.ndim else _dense(a) + _dense(b)
        return _Affine(terms, self.offset + other.offset)

    def mapped(self, change: Callable[[Floats], Floats]) -> "_Affine":
        """Applies a linear map of rows."""
        terms = {slot: change(_dense(matrix)) for slot, matrix in self.terms.items()}
        return _Affine({slot: m for slot, m in terms.items() if m.any()}, change(self.offset[None])[0])


def _dense(matrix: Floats) -> Floats:
    return np.diag(matrix) if matrix.ndim == 1 else matrix


def _sources(node: ir.Node) -> tuple[ir.Node, ...]:
    """Returns what the node is computed from. A power flow is its unrolled network, as for the prover."""
    if isinstance(node, ir.PowerFlow):
        return (node.approximation,)
    return node.args[:1] if isinstance(node, _UNCHANGED) else ir.ranked_args(node)


class DifferentiableProgram:
    """A list of operations on slots. The first slots are the parameters, and the next is the input."""

    def __init__(self, output: ir.Node, parameters: Parameters) -> None:
        self._parameters, self._input_slot = parameters, 2 * len(parameters.layers)
        self._operations: list[tuple[Callable[..., Value], list[int]]] = []
        self._forms: dict[ir.Node, _Affine] = {}
        self.entries = 0
        """The numbers that a run computes for each point."""
        for node in ir.ancestry([output], _sources):
            self._forms[node] = self._form_of(node)
            if len(self._forms[node].terms) > _MOST_TERMS:
                self._slot_of(node)
        self._result = self._slot_of(output)
        self._forms.clear()

    def __len__(self) -> int:
        return len(self._operations)

    def _emit(self, size: int, operation: Callable[..., Value], slots: list[int]) -> _Affine:
        self._operations.append((operation, slots))
        self.entries += size
        return _identity(self._input_slot + len(self._operations), size)

    def _form_of(self, node: ir.Node) -> _Affine:
        """Returns the node's value as an affine form, after emitting any operation that it needs."""
        sources, place = _sources(node), self._parameters.place_of(node)
        forms = [self._forms[source] for source in sources]
        if isinstance(node, ir.Input):
            return _identity(self._input_slot, node.size)
        if isinstance(node, ir.Constant):
            return _Affine({}, node.values.nearest) if place is None else _identity(place, node.size)
        if isinstance(node, ir.Linear) and place is not None:
            return self._emit(node.size, times_matrix, [self._slot_of(*sources), place])
        if isinstance(node, ir.Linear):
            return forms[0].mapped(partial(node.weights.pattern.times, node.weights.stored.nearest))
        if isinstance(node, ir.Scale):
            factors = node.factors.nearest
            return _Affine(
                {slot: m * factors for slot, m in forms[0].terms.items()}, forms[0].offset * factors
            )
        if isinstance(node, ir.Add):
            return forms[0].plus(forms[1])
        if isinstance(node, ir.Gather):
            return _gathered(node, forms)
        if isinstance(node, _UNCHANGED):
            return forms[0]
        operation = limited_with_leak if self._parameters.limits_output(node) else OPERATIONS[type(node)]
        return self._emit(node.size, partial(operation, node), [*map(self._slot_of, sources)])

    def _slot_of(self, node: ir.Node) -> int:
        """Returns the slot that holds the node's value, which later nodes then read too."""
        terms, offset = self._forms[node]
        matrices = [None if _is_identity(matrix) else matrix for matrix in terms.values()]
        if not terms:
            return next(iter(self._emit(0, lambda: offset[None, None], []).terms))
        if len(terms) > 1 or matrices[0] is not None or offset.any():
            operation = partial(affine_sum, matrices, offset)
            self._forms[node] = self._emit(node.size, operation, [*terms])
        return next(iter(self._forms[node].terms))

    @np.errstate(all="ignore")
    def __call__(self, weights: Weights, x: Value) -> Value:
        """Maps [end, point, input] to [end, point, entry]."""
        slots = [*weights, x]
        for operation, arguments in self._operations:
            slots.append(operation(*[slots[i] for i in arguments]))
        result = slots[self._result]
        return result if result.shape[:2] == x.shape[:2] else result + np.zeros_like(getval(x)[..., :1])

    def along_weights(self, weights: Weights, x: Floats) -> tuple[Floats, Pullback]:
        """Returns the result, and its pullback to the parameters."""
        return _linearised(lambda traced: self([*traced], x), weights)

    def along_inputs(self, weights: Weights, x: Floats) -> tuple[Floats, Pullback]:
        """Returns the result, and its pullback to the input."""
        # autograd warns of a result that is constant near the input, as the slope of a ReLU network is.
        zeros = np.zeros((x.shape[2], 1))
        return _linearised(lambda traced: self(weights, traced) + times_matrix(traced, zeros), x)


def _linearised(function: Callable[[Value], Value], at: Value) -> tuple[Floats, Pullback]:
    pullback, result = make_vjp(function)(at)
    return result, np.errstate(all="ignore")(pullback)


def _identity(slot: int, size: int) -> _Affine:
    return _Affine({slot: np.ones(size)}, np.zeros(size))


def _is_identity(matrix: Floats) -> bool:
    if matrix.ndim == 1:
        return bool((matrix == 1).all())
    return len(matrix) == matrix.shape[1] and np.array_equal(matrix, np.eye(len(matrix)))


def _gathered(node: ir.Gather, forms: list[_Affine]) -> _Affine:
    parts, start = [], 0
    for arg, form in zip(node.args, forms, strict=True):
        is_own = (node.index >= start) & (node.index < start + arg.size)
        parts.append(form.mapped(partial(_columns, (node.index - start) * is_own, is_own)))
        start += arg.size
    return reduce(_Affine.plus, parts)


def _columns(positions: np.ndarray, is_kept: np.ndarray, rows: Floats) -> Floats:
    return np.asarray(rows[:, positions] * is_kept)

"""Computes the pre-activation of each split and the law of each leaf, for nodes in preorder.

Consecutive nodes agree on their first layers, so most of the work carries over from one to the next. A row is
the same to the last bit wherever the batch began.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import LANES, aligned_zeros, broadcast, load, multiply_add, padded, splat, store
from verifier.regions.laws import Policy
from verifier.regions.patterns import LEAF, Nodes, Patterns
from verifier.runtime.arrays import Flags, Floats, Indices

_READS, _START, _END, _WEIGHTS = range(4)
_TOGETHER = 4
"""Neurons whose pre-activations are summed at once."""


class FlatLayers(NamedTuple):
    """A policy's layers as flat arrays."""

    layers: Indices
    """[layers, 4]: the first variable read, the range of the layer's own, and its weights' offset."""
    weights: Floats
    bits: Indices
    """Each variable's bit in a stored pattern."""
    sources: Indices
    """The row of `forms` that a variable gives when it is on. A step gives the last, which is 1."""
    layer_of: Indices


class _RowWorkspace(NamedTuple):
    forms: Floats
    """[variables + 1, padded inputs + 1]: each variable's pre-activation, valid where it is `known`."""
    known: Flags
    on: Indices
    """The variables that are on, in order. Layer k reads those before `counts[k]`."""
    counts: Indices
    wanted: Indices


def flatten_layers(policy: Policy) -> FlatLayers:
    """Lays a policy's dense layers end to end, in the arrays that the kernel reads."""
    all_layers, inputs = policy.network.all_layers, policy.layers.inputs
    offsets = np.cumsum([0, *(layer.coefficients.size for layer in all_layers)])
    layers = [
        (s.first_read, s.start, s.start + s.size, at) for s, at in zip(all_layers, offsets, strict=False)
    ]
    kinds = np.concatenate([np.full(inputs, Activation.IDENTITY), *(s.activations for s in all_layers)])
    return FlatLayers(
        layers=np.array(layers, np.int64),
        weights=np.concatenate([layer.coefficients.ravel() for layer in all_layers]),
        bits=np.concatenate([np.zeros(inputs, np.int64), policy.network.bits]),
        sources=np.where(kinds == Activation.STEP, len(kinds), np.arange(len(kinds))),
        layer_of=np.repeat(np.arange(-1, len(all_layers)), [inputs, *(layer.size for layer in all_layers)]),
    )


def node_rows(flat: FlatLayers, outputs: int, neurons: Nodes, patterns: Patterns) -> Floats:
    """Returns [nodes, outputs, inputs + 1], constants last, from a pattern per node. A split has one row."""
    inputs, variables = int(flat.layers[0, _START]), len(flat.sources)
    forms = aligned_zeros(variables + 1, padded(inputs + 1))
    forms[np.arange(inputs), np.arange(inputs)] = forms[variables, inputs] = 1.0
    counts, wanted = np.full(len(flat.layers), inputs), np.zeros(variables + _TOGETHER, np.int64)
    known, on = np.zeros(variables, bool), np.arange(variables + 1)
    work = _RowWorkspace(forms=forms, known=known, on=on, counts=counts, wanted=wanted)
    rows = np.empty((len(neurons), outputs, inputs + 1))
    _fill(flat, work, neurons, np.ascontiguousarray(patterns), rows)
    return rows


@routine
def _sum_up(flat: FlatLayers, work: _RowWorkspace, layer: int, count: int) -> None:
    """Computes the pre-activations of the first `count` wanted variables."""
    reads, start = flat.layers[layer, _READS], flat.layers[layer, _START]
    weights, forms, wanted, lines = flat.weights, work.forms, work.wanted, work.forms.shape[1]
    width, first, one = start - reads + 1, 0, (len(forms) - 1) * lines
    base = flat.layers[layer, _WEIGHTS] - start * width - reads
    while first < work.counts[layer] and work.on[first] < reads:
        first += 1
    for spare in range(count, count + _TOGETHER - 1):
        wanted[spare] = wanted[0]
    for at in range(0, count, _TOGETHER):
        p, q, r, s = wanted[at], wanted[at + 1], wanted[at + 2], wanted[at + 3]
        for line in range(0, lines, LANES):
            a = b = c = d = splat(0.0)
            for term in range(first, work.counts[layer] + 1):
                is_constant = term == work.counts[layer]
                variable = start if is_constant else work.on[np.uint64(term)]
                row = one if is_constant else flat.sources[np.uint64(variable)] * lines
                value, column = load(forms, row + line), base + variable
                a = multiply_add(broadcast(weights, column + p * width), value, a)
                b = multiply_add(broadcast(weights, column + q * width), value, b)
                c = multiply_add(broadcast(weights, column + r * width), value, c)
                d = multiply_add(broadcast(weights, column + s * width), value, d)
            store(forms, p * lines + line, a)
            store(forms, q * lines + line, b)
            store(forms, r * lines + line, c)
            store(forms, s * lines + line, d)
        work.known[p] = work.known[q] = work.known[r] = work.known[s] = True


@inline
def _follow(flat: FlatLayers, work: _RowWorkspace, pattern: Patterns, changed: int) -> None:
    """Switches to a pattern that first differs from the one before in the layer `changed`."""
    for variable in range(flat.layers[changed, _END], len(work.known)):
        work.known[np.uint64(variable)] = False
    for layer in range(changed, len(flat.layers) - 1):
        count, missing = work.counts[layer], 0
        for variable in range(flat.layers[layer, _START], flat.layers[layer, _END]):
            bit = flat.bits[np.uint64(variable)]
            is_on = int(pattern[np.uint64(bit >> 3)]) >> (bit & 7) & 1
            work.on[np.uint64(count)] = work.wanted[np.uint64(missing)] = variable
            count, missing = count + is_on, missing + (is_on & (1 - int(work.known[np.uint64(variable)])))
        work.counts[layer + 1] = count
        _sum_up(flat, work, layer, missing)


@kernel
def _fill(flat: FlatLayers, work: _RowWorkspace, neurons: Nodes, patterns: Patterns, rows: Floats) -> None:
    layers, last = flat.layers, len(flat.layers) - 1
    for node in range(len(neurons)):
        byte, changed = 0, 0
        while node and byte < patterns.shape[1] and patterns[node, byte] == patterns[node - 1, byte]:
            byte += 1
        if byte < patterns.shape[1]:
            while changed + 1 < last and flat.bits[layers[changed + 1, _START]] <= 8 * byte:
                changed += 1
            _follow(flat, work, patterns[node], changed)
        is_leaf = neurons[node] == LEAF
        first = layers[last, _START] if is_leaf else layers[0, _START] + neurons[node]
        count = rows.shape[1] if is_leaf else int(neurons[node] >= 0)
        if count and not work.known[first]:
            for row in range(count):
                work.wanted[row] = first + row
            _sum_up(flat, work, flat.layer_of[first], count)
        for row in range(count):
            for line in range(rows.shape[2]):
                rows[node, row, line] = work.forms[first + row, line]

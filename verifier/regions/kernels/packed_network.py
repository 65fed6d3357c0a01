"""Packs a network's layers for the compiled enumeration. Nothing here depends on the domain.

Each variable has a position: the inputs, each hidden layer and the outputs start at a multiple of `BLOCK`,
and the domain's half-spaces come last. An activation pattern has one bit for each position.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layer, Layers
from verifier.jit.references import by_reference
from verifier.jit.simd import LANES, aligned_zeros
from verifier.regions.patterns import Patterns
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property

TINY = 2.0**-400
"""Soundness: error bounds count a nonzero magnitude as at least this, so their products cannot underflow."""

_MAX_RELATIVE_ERROR = 2.0**-44
"""Soundness: a coefficient error up to this share of a weight is charged like rounding, and a larger one
inflates the weight's magnitude. It must stay far below `ROUND_UP - 1`, which covers products of errors."""

BLOCK = 2 * LANES
"""Neurons whose pre-activations are computed together."""

INCUMBENT, CHALLENGER = range(2)
"""Columns of `PackedLayers.comparisons`."""

READS, START, SIZE, WEIGHTS, MAGNITUDES, HAS_COMPARISONS, HAS_IDENTITIES, SCORES = range(8)
"""Columns of the table of layers. `READS` and `START` are positions, and `WEIGHTS` and `MAGNITUDES` are
offsets. If the whole layer is one argmax, `SCORES` counts its scores; otherwise it is 0."""


@by_reference
class PackedLayers(NamedTuple):
    """The arrays that kernels read."""

    table: Indices
    weights: Floats
    """Per layer, the weights and then their magnitudes, each [blocks, positions read + 1, BLOCK].

    A true weight is within `relative_errors[layer] * abs(magnitude)` of the stored one, which is at most
    `abs(magnitude)`.
    """
    relative_errors: Floats
    kinds: Indices
    """Per position: the activation."""
    comparisons: Indices
    """[positions, 2]: the two scores that a neuron of an argmax compares, numbered in its layer; or -1."""


@dataclass(frozen=True, eq=False)
class PackedNetwork:
    """The packed layers, with the maps between variables, positions and the bits of a stored pattern."""

    layers: Layers
    packed: PackedLayers
    positions: Indices
    """Each variable's position, the outputs included."""

    @property
    def all_layers(self) -> tuple[Layer, ...]:
        return (*self.layers.hidden, self.layers.output)

    @property
    def end(self) -> int:
        """The position of the domain's first half-space."""
        return len(self.packed.kinds)

    @cached_property
    def hidden_bytes(self) -> slice:
        """The part of a pattern that a tree stores."""
        return slice(self.packed.table[0, START] // 8, self.packed.table[-1, START] // 8)

    @property
    def pattern_bytes(self) -> int:
        return int(self.hidden_bytes.stop - self.hidden_bytes.start)

    @cached_property
    def variables(self) -> Indices:
        """The variable at each position, or -1."""
        variables = np.full(self.end, -1)
        variables[self.positions] = np.arange(len(self.positions))
        return variables

    @cached_property
    def bits(self) -> Indices:
        """Each hidden neuron's bit in a stored pattern."""
        return self.positions[self.layers.inputs : self.layers.output.start] - 8 * int(
            self.hidden_bytes.start
        )

    def unpack(self, patterns: Patterns) -> Flags:
        """Turns stored patterns into flags [..., hidden neurons]."""
        return np.unpackbits(patterns, axis=-1, bitorder="little")[..., self.bits].view(np.bool_)

    def pack(self, active: Flags) -> Patterns:
        flags = np.zeros((*active.shape[:-1], 8 * self.pattern_bytes), np.uint8)
        flags[..., self.bits] = active
        return np.packbits(flags, axis=-1, bitorder="little")


def _blocks(count: int) -> int:
    return -(-count // BLOCK)


@lru_cache(maxsize=8)
def pack_network(layers: Layers) -> PackedNetwork:
    """Packs the layers in aligned blocks, with bounds on the errors of their weights."""
    all_layers = (*layers.hidden, layers.output)
    sizes = [layers.inputs, *(layer.size for layer in all_layers)]
    starts = BLOCK * np.cumsum([0, *map(_blocks, sizes)])
    positions = np.concatenate([start + np.arange(size) for start, size in zip(starts, sizes, strict=False)])
    table, errors = np.zeros((len(all_layers), SCORES + 1), np.int64), np.zeros(len(all_layers))
    kinds, pairs = np.full(starts[-1], Activation.IDENTITY, np.int64), np.full((starts[-1], 2), -1)
    matrices, used = [], 0
    for index, (layer, start) in enumerate(zip(all_layers, starts[1:], strict=False)):
        reads = positions[layer.first_read] if layer.first_read < layer.start else start
        columns = np.append(positions[layer.first_read : layer.start], start) - reads
        errors[index], inflated = _magnitudes(layer)
        offsets = []
        for matrix in (layer.coefficients,) if inflated is None else (layer.coefficients, inflated):
            matrices.append((used, columns, matrix))
            offsets.append(used)
            used += _blocks(layer.size) * (start - reads + 1) * BLOCK
        argmaxes = layer.argmax_pairs[:, 0]
        has = (argmaxes >= 0).any(), (layer.activations == Activation.IDENTITY).any()
        table[index] = reads, start, layer.size, offsets[0], offsets[-1], *has, _scores(layer)
        kinds[start : start + layer.size] = layer.activations
        scores = 0
        for argmax in np.unique(argmaxes[argmaxes >= 0]) if table[index, HAS_COMPARISONS] else ():
            members = np.flatnonzero(argmaxes == argmax)
            _, numbers = np.unique(layer.argmax_pairs[members, 1:], return_inverse=True)
            pairs[start + members] = scores + numbers.reshape(-1, 2)
            scores += numbers.max() + 1
    weights = aligned_zeros(used)
    for offset, columns, matrix in matrices:
        _pack(matrix, columns, weights[offset:])
    packed = PackedLayers(
        table=table, weights=weights, relative_errors=errors, kinds=kinds, comparisons=pairs
    )
    return PackedNetwork(layers, packed, positions)


def _pack(matrix: Floats, columns: Indices, weights: Floats) -> None:
    """Copies a matrix into blocks. It makes no other array, because fresh memory is most of the cost."""
    whole, rest = divmod(len(matrix), BLOCK)
    shape = _blocks(len(matrix)), int(columns[-1]) + 1, BLOCK
    target = weights[: math.prod(shape)].reshape(shape).swapaxes(1, 2)
    ends = [0, *(np.flatnonzero(columns[1:] > columns[:-1] + 1) + 1).tolist(), len(columns)]
    for first, end in pairwise(ends):
        run, positions = matrix[:, first:end], slice(columns[first], columns[end - 1] + 1)
        target[:whole, :, positions] = run[: whole * BLOCK].reshape(whole, BLOCK, end - first)
        target[whole:, :rest, positions] = run[whole * BLOCK :]


def _scores(layer: Layer) -> int:
    """Counts the scores if the layer is the sorted pairwise comparisons of three or more; else gives 0."""
    if (
        layer.size < 3
        or layer.argmax_pairs[0, 0] < 0
        or (layer.argmax_pairs[:, 0] != layer.argmax_pairs[0, 0]).any()
    ):
        return 0
    count, pairs = int(layer.argmax_pairs[:, 1:].max()) + 1, layer.argmax_pairs[:, 1:].T
    expected = np.triu_indices(count, 1)
    return count if np.array_equal(pairs, expected) or np.array_equal(pairs[::-1], expected) else 0


def _magnitudes(layer: Layer) -> tuple[float, Floats | None]:
    """Returns the layer's relative error, and its magnitudes unless the weights can serve as their own."""
    weights, relative_error = layer.coefficients, 0.0
    is_exact = not layer.coefficient_error.any()
    if is_exact and not ((weights > -TINY) & (weights < TINY) & (weights != 0)).any():
        return relative_error, None
    size = layer.abs_coefficients
    if not is_exact:
        with np.errstate(over="ignore"):
            worst = float((layer.coefficient_error / np.maximum(size, TINY)).max())
            relative_error = max(min(worst * 2, _MAX_RELATIVE_ERROR), TINY)
            size = np.maximum(size, layer.coefficient_error / relative_error)
    size = np.where(size > 0, np.maximum(size, TINY), 0.0)
    return relative_error, None if np.array_equal(size, layer.abs_coefficients) else size

"""A network as flat arrays, in the form that the kernels for reachable sets read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.compressed_rows import rows_of
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, Layer, Layers
from verifier.core.network.patterns import Full
from verifier.jit.simd import padded
from verifier.runtime.arrays import Flags, Floats, Indices

# Tuning: but changing these invalidates stored certificates.
_STRAIGHT = Activation.IDENTITY, Activation.FACTOR, Activation.RELU, Activation.STEP, Activation.CEIL
_LEAST_CURVED = 16
LEAST_DENSE = 16
"""A layer that reads fewer variables is computed row by row."""


class Program(NamedTuple):
    """Variables are numbered as in `Layers`. Each array of rows has an empty row for each input."""

    inputs: int
    outputs: Indices
    layer_starts: Indices
    """[layers + 1]: the first variable of each layer. A layer reads only those before it."""
    is_dense: Flags
    """[layer]: its rows all read one run of variables, and are padded with zeros to whole lanes."""
    follows_dense: Flags
    """[layer]: an earlier layer is wide, so that back-substitution is much tighter than intervals."""
    row_starts: Indices
    """[variables + 1]"""
    columns: Indices
    weights: Floats
    weight_errors: Floats
    """Times the size of the value read: the model's rounding, the weight's, and that of our own sum."""
    bias: Floats
    bias_errors: Floats
    activations: Indices
    roundoffs: Floats
    partners: Indices
    is_defined: bool
    """Each partial function is known to stay in its domain. Otherwise the kernels make sure of it."""
    is_curved: bool = False
    """It has many smooth neurons."""


class Rows(NamedTuple):
    """Consecutive rows of a program."""

    lengths: Indices
    columns: Indices
    weights: Floats
    weight_errors: Floats
    bias: Floats
    bias_errors: Floats
    activations: Indices
    roundoffs: Floats
    partners: Indices


def summing_error(length: Indices | int) -> Floats:
    """Bounds the relative error of each term of our own sum of so many products."""
    return np.asarray((length + 3) * ROUNDOFF)


def sparse_rows(layer: Layer) -> Rows:
    """Compresses a layer. Each weight's error also covers the rounding of our own sum."""
    rows = rows_of(layer)
    lengths = np.diff(rows.starts)
    summing = summing_error(lengths)
    errors = (
        rows.weight_error + rows.weight_runtime_error + np.repeat(summing, lengths) * np.abs(rows.weights)
    )
    bias_errors = rows.bias_error + rows.bias_runtime_error + summing * np.abs(rows.bias)
    numbers = rows.variables, rows.weights, errors * ROUND_UP, rows.bias, bias_errors * ROUND_UP
    return Rows(lengths, *numbers, layer.activations, layer.roundoff, layer.partners)


def _dense_rows(layer: Layer, first: int, end: int) -> Rows:
    """Takes the variables from `first` to `end`, counted from the first that the layer reads."""
    length, entries = padded(end - first), layer.entries
    weights, errors = np.zeros((2, layer.size, length))
    weights[:, : end - first] = entries.coefficients[:, first:end]
    errors[:, : end - first] = entries.preactivation_error[:, first:end]
    columns = np.tile(layer.first_read + first + np.arange(length), layer.size)
    biases = entries.coefficients[:, -1], entries.preactivation_error[:, -1]
    numbers = columns, weights.ravel(), errors.ravel(), *biases
    return Rows(np.full(layer.size, length), *numbers, layer.activations, layer.roundoff, layer.partners)


def program_of(layers: Layers, is_defined: bool) -> Program:
    """Packs lowered layers, each as dense or as sparse rows."""
    parts, is_dense = [], []
    for layer in (*layers.hidden, layers.output):
        width = layer.start - layer.first_read
        is_dense.append(isinstance(layer.pattern, Full) and width >= LEAST_DENSE and _is_mostly_used(layer))
        parts.append(_dense_rows(layer, 0, width) if is_dense[-1] else sparse_rows(layer))
    sizes = [len(part.bias) for part in parts]
    outputs = layers.output.start + np.arange(layers.output.size)
    kinds = np.concatenate([layer.activations for layer in (*layers.hidden, layers.output)])
    curved = int(np.count_nonzero(~np.isin(kinds, _STRAIGHT)))
    follows = np.cumsum([0, *is_dense[:-1]]) > 0
    return joined(layers.inputs, parts, sizes, outputs, is_defined)._replace(
        is_dense=np.array(is_dense), follows_dense=follows, is_curved=curved >= _LEAST_CURVED
    )


def _is_mostly_used(layer: Layer) -> bool:
    return 4 * int(np.count_nonzero(layer.entries.coefficients)) >= layer.pattern.count


def reads_only(program: Program, inputs: int) -> Flags:
    """Tells for each output whether it is affine in the first so many inputs. Padding does not count."""
    is_other = (program.columns >= inputs) & ((program.weights != 0) | (program.weight_errors != 0))
    before = np.concatenate([[0], np.cumsum(is_other)])[program.row_starts]
    return np.asarray(np.diff(before)[program.outputs] == 0)


def joined(
    inputs: int, parts: Sequence[Rows], sizes: Sequence[int], outputs: Indices, is_defined: bool
) -> Program:
    """Makes a program of sparse layers of these sizes."""
    none, zeros = np.zeros(0, np.int64), np.zeros(inputs)
    kinds = np.full(inputs, int(Activation.IDENTITY))
    lengths, empty = zeros.astype(np.int64), np.zeros(0)
    first = Rows(lengths, none, empty, empty, zeros, zeros, kinds, zeros, np.full(inputs, -1))
    rows = Rows._make(np.concatenate(arrays) for arrays in zip(first, *parts, strict=True))
    return Program(
        inputs=inputs,
        outputs=np.array(outputs, np.int64),
        layer_starts=np.cumsum([inputs, *sizes]),
        is_dense=np.zeros(len(sizes), bool),
        follows_dense=np.zeros(len(sizes), bool),
        row_starts=np.concatenate([[0], np.cumsum(rows.lengths)]),
        columns=rows.columns,
        weights=rows.weights,
        weight_errors=rows.weight_errors,
        bias=rows.bias,
        bias_errors=rows.bias_errors,
        activations=rows.activations,
        roundoffs=rows.roundoffs,
        partners=rows.partners,
        is_defined=is_defined,
    )

"""Takes out the neurons of a policy's pre-processing that are affine on a box.

Normalising, clipping and rounding the inputs put up to three layers before the first dense one. Without them
its ReLUs read the inputs, so the multivariate relaxation applies, which on many inputs saves most splits.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW, Entries, Layer, Layers
from verifier.core.network.patterns import Array, Full
from verifier.core.network.rationals import Rationals, float_above, from_matrix, to_fractions, to_matrix
from verifier.core.network.sizes import fit_in_full
from verifier.runtime.arrays import Floats, Fractions, Indices

_ZERO, _ONE = Fraction(0), Fraction(1)
_CONSTANT = -1
_LARGEST = 1e50
"""Soundness: products of two numbers up to this size are far from overflowing."""

# Tuning: but changing these invalidates stored certificates.
_MOST_INPUTS_READ = 2
"""An input, and the error in its reading."""
_MOST_ZEROS, _FEW_ENTRIES = 4, 100_000
"""The result is dense. A large network with more zeros than this for each entry stays as it is."""


class _Affine(NamedTuple):
    """On the box, a variable's value is within `error` of this function, and no larger than `size`."""

    weights: dict[int, Fraction]
    """By input, or `_CONSTANT`."""
    error: Fraction
    size: Fraction


def with_preprocessing_inlined(
    layers: Layers, lower: Sequence[Fraction], upper: Sequence[Fraction]
) -> Layers:
    """Returns layers that allow every output that these do, at each point of the box."""
    every, inputs = [*layers.hidden, layers.output], layers.inputs
    counts, stored = layers.dense_counts, sum(layer.pattern.count for layer in every)
    if not fit_in_full(*counts) or sum(counts) > _MOST_ZEROS * stored + _FEW_ENTRIES:
        return layers
    matrices = (
        x for layer in every for x in (layer.coefficients, layer.coefficient_error, layer.runtime_error)
    )
    if not all((np.abs(matrix) < _LARGEST).all() for matrix in matrices):
        return layers
    known = _affine_variables(layers, lower, upper)
    if len(known) == inputs + 1:
        return layers

    # What is left of each layer goes to the earliest depth at which all that it reads is known.
    depths = np.zeros(layers.output.start, np.int64)
    by_depth: dict[int, list[tuple[Layer, Indices]]] = {}
    for layer in layers.hidden:
        rows = np.array([k for k in range(layer.size) if layer.start + k not in known], np.int64)
        if len(rows):
            partners = layer.partners[rows]
            read = np.concatenate([_variables_read(layer, rows), partners[partners >= 0]])
            depths[layer.start + rows] = depth = int(depths[read].max(initial=0)) + 1
            by_depth.setdefault(depth, []).append((layer, rows))
    groups = [
        *(by_depth[depth] for depth in sorted(by_depth)),
        [(layers.output, np.arange(layers.output.size))],
    ]
    positions, made, start = np.full(layers.output.start + layers.output.size, -1), [], inputs
    positions[:inputs] = np.arange(inputs)
    for group in groups:
        made.append(_joined(group, known, positions, inputs, start))
        variables = np.concatenate([layer.start + rows for layer, rows in group])
        positions[variables], start = start + np.arange(len(variables)), start + len(variables)
    return Layers(inputs, tuple(made[:-1]), made[-1])


def _is_used(layer: Layer) -> Floats:
    """Returns [neuron, variable read], which is not zero where that variable matters."""
    return (layer.abs_coefficients + layer.coefficient_error + layer.runtime_error)[:, :-1]


def _variables_read(layer: Layer, rows: Indices) -> Indices:
    return layer.first_read + np.flatnonzero(_is_used(layer)[rows].any(axis=0))


def _affine_variables(
    layers: Layers, lower: Sequence[Fraction], upper: Sequence[Fraction]
) -> dict[int, _Affine]:
    """Finds, in fractions, the identities and the stable ReLUs that depend on very few inputs."""
    known = {i: _Affine({i: _ONE}, _ZERO, max(-lower[i], upper[i])) for i in range(layers.inputs)}
    known[_CONSTANT] = _Affine({_CONSTANT: _ONE}, _ZERO, _ONE)
    ends = {**dict(enumerate(zip(lower, upper, strict=True))), _CONSTANT: (_ONE, _ONE)}
    for layer in layers.hidden:
        is_used = _is_used(layer) != 0
        may_be_affine = np.isin(layer.activations, (Activation.IDENTITY, Activation.RELU))
        for k in np.flatnonzero(may_be_affine & (is_used.sum(axis=1) <= _MOST_INPUTS_READ)).tolist():
            columns = np.flatnonzero(is_used[k]).tolist()
            variables = [*(layer.first_read + column for column in columns), _CONSTANT]
            if not all(variable in known for variable in variables):
                continue
            weights, error = dict[int, Fraction](), _ZERO
            for column, variable in zip([*columns, -1], variables, strict=True):
                weight, term = Fraction(layer.exact_coefficients[k, column]), known[variable]
                error += abs(weight) * term.error + Fraction(layer.runtime_error[k, column]) * term.size
                for i, factor in term.weights.items():
                    weights[i] = weights.get(i, _ZERO) + weight * factor
            terms = [sorted(weight * end for end in ends[i]) for i, weight in weights.items()]
            low, high = (
                sum((term[side] for term in terms), sign * error) for side, sign in ((0, -1), (1, 1))
            )
            if (
                len(weights) > _MOST_INPUTS_READ + 1
                or max(-low, high, *map(abs, weights.values())) > _LARGEST
            ):
                continue
            if layer.activations[k] == Activation.IDENTITY or low >= 0:
                known[layer.start + k] = _Affine(weights, error, max(-low, high))
            elif high <= 0:
                known[layer.start + k] = _Affine({}, _ZERO, _ZERO)
    return known


def _joined(
    group: Sequence[tuple[Layer, Indices]],
    known: dict[int, _Affine],
    positions: Indices,
    inputs: int,
    start: int,
) -> Layer:
    """Makes one layer of these rows of these layers. `positions` has the new numbers, or -1 if inlined."""
    read = np.concatenate([positions[_variables_read(layer, rows)] for layer, rows in group])
    first = max(int(read.min(initial=start)), 0)
    parts = [_Substitution(layer, rows, known, positions, inputs, first, start) for layer, rows in group]
    coefficients, coefficient_error, runtime_error = map(
        np.vstack, zip(*(x.floats() for x in parts), strict=True)
    )
    entries = Entries(
        coefficients=coefficients,
        coefficient_error=coefficient_error,
        runtime_error=runtime_error,
        terms=start - first + 1,
        compute_exact=lambda: np.vstack([part.exact() for part in parts]),
    )
    partners = np.concatenate([layer.partners[rows] for layer, rows in group])
    return Layer(
        first_read=first,
        start=start,
        pattern=Full(coefficients.shape),
        entries=entries,
        activations=np.concatenate([layer.activations[rows] for layer, rows in group]),
        roundoff=np.concatenate([layer.roundoff[rows] for layer, rows in group]),
        argmax_pairs=np.concatenate([layer.argmax_pairs[rows] for layer, rows in group]),
        partners=np.where(partners >= 0, positions[partners], -1),
    )


class _Substitution:
    """Restates some rows of a layer over the new variables from `first` up to `start`, and the constant."""

    def __init__(
        self,
        layer: Layer,
        rows: Indices,
        known: dict[int, _Affine],
        positions: Indices,
        inputs: int,
        first: int,
        start: int,
    ) -> None:
        read = _variables_read(layer, rows)
        kept, inlined = read[positions[read] >= 0], read[positions[read] < 0]
        self._layer, self._rows, self._width = layer, rows, start - first + 1
        self._sources = np.append(kept - layer.first_read, -1)
        self._targets = np.append(positions[kept] - first, -1)
        self._inlined, self._terms = inlined - layer.first_read, [known[i] for i in inlined.tolist()]
        # If anything is inlined, `first` is 0, so the inputs and the constant are these columns.
        self._columns = [*range(inputs), _CONSTANT]
        self._weights = np.array(
            [[x.weights.get(i, _ZERO) for i in self._columns] for x in self._terms], object
        )

    def _moved(self, matrix: Array) -> Array:
        moved = np.zeros((len(self._rows), self._width), matrix.dtype)
        moved[:, self._targets] = matrix[np.ix_(self._rows, self._sources)]
        return moved

    def floats(self) -> tuple[Floats, Floats, Floats]:
        """Returns the coefficients, their errors and the runtime's error."""
        layer = self._layer
        matrices = layer.coefficients, layer.coefficient_error, layer.runtime_error
        values, value_error, runtime_error = map(self._moved, matrices)
        if self._terms:
            outer, outer_error, outer_runtime = (x[np.ix_(self._rows, self._inlined)] for x in matrices)
            inner, at = Rationals(self._weights), self._columns
            errors, sizes = np.array([(float_above(x.error), float_above(x.size)) for x in self._terms]).T
            most, inner_most = np.abs(outer) + outer_error, np.abs(inner.nearest) + inner.error
            is_changed = (most != 0) @ (inner_most != 0)
            own = (len(self._terms) + 2) * ROUNDOFF * (np.abs(values[:, at]) + most @ inner_most) + UNDERFLOW
            value_error[:, at] += outer_error @ inner_most + np.abs(outer) @ inner.error + own * is_changed
            values[:, at] += outer @ inner.nearest
            # The runtime's error in an inlined value, and that of multiplying it, join that of the bias.
            is_inexact = ((most != 0) @ (errors != 0)) | ((outer_runtime != 0) @ (sizes != 0))
            runtime_error[:, -1] += most @ errors + outer_runtime @ sizes + UNDERFLOW * is_inexact
            value_error, runtime_error = value_error * ROUND_UP, runtime_error * ROUND_UP
        return values, value_error, runtime_error

    def exact(self) -> Fractions:
        exact = self._layer.exact_coefficients
        moved = to_fractions(self._moved(exact))
        if self._terms:
            outer = exact[np.ix_(self._rows, self._inlined)]
            moved[:, self._columns] += from_matrix(to_matrix(outer) * to_matrix(self._weights))
        return moved

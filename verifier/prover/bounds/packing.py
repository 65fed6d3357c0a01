"""Packs layers into the flat arrays of a `Net`, each layer as a dense matrix or in compressed rows."""

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np

from verifier.core.network.activations import GROWTH, QUADRATIC, RELATIVE, Activation
from verifier.core.network.compressed_rows import is_dense, rows_of
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, Layer, Layers
from verifier.jit.simd import padded
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.univariate import find_pivots
from verifier.prover.bounds.workspace import FLOOR
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import WeakCache
from verifier.runtime.overrun import stop_if_overrun

SPARE_ROUNDINGS = 2**12
"""Soundness: every row is padded for this many more roundings, for clipping with it and adding up cuts."""

# Tuning: no verdict's soundness depends on these.
_CACHED_WEIGHTS, _CACHED_NETWORKS = 2**21, 64
"""The packed copies of recent problems are kept while they fit both limits."""

_IS_STEEP = np.isin(GROWTH, (QUADRATIC, RELATIVE))
_IS_STEEP[[Activation.PRODUCT, Activation.CEIL]] = True

_Arrays = dict[str, np.ndarray]


def _share_of_cache(*weights: Floats) -> float:
    return max(sum(map(len, weights)) / _CACHED_WEIGHTS, 1 / _CACHED_NETWORKS)


_PACKED = WeakCache[Layers, Net](0, lambda net: _share_of_cache(net.weights))
_PACKED_HIDDEN = WeakCache[Layer, dict[tuple[weakref.ref[Layer], ...], _Arrays]](
    8, lambda known: _share_of_cache(*[arrays["weights"] for arrays in list(known.values())])
)
"""Queries about a model share their hidden layers. The arrays are kept while the last of those is alive."""


def pack(layers: Layers) -> Net:
    """Packs up to about a million neurons, which is what the padding of intercepts allows for."""
    known = _PACKED_HIDDEN.get(layers.hidden[-1], dict) if layers.hidden else {}
    if (key := tuple(map(weakref.ref, layers.hidden))) not in known:
        known[key] = _append(_input_arrays(layers.inputs), layers.hidden, layers.output.start)
    return _PACKED.get(layers, partial(_with_atoms, known[key], layers))


def _with_atoms(hidden: _Arrays, layers: Layers) -> Net:
    first_atom = layers.output.start
    arrays = _append(hidden, [layers.output], first_atom)
    arrays["kind"][arrays["pivot"][arrays["pivot"] >= 0]] = Activation.FACTOR
    del arrays["follows"]
    has_products = bool((arrays["partner"] >= 0).any())
    is_steep, every = bool(_IS_STEEP[arrays["kind"]].any()), np.arange(len(arrays["bias"]))
    return Net(
        layers.inputs, len(layers.hidden) + 1, first_atom, has_products, is_steep, every=every, **arrays
    )


def _input_arrays(inputs: int) -> _Arrays:
    return {
        "starts": np.array([0, inputs]),
        "first_read": np.zeros(1, np.int64),
        "is_sparse": np.zeros(1, bool),
        "entry_starts": np.zeros(inputs + 1, np.int64),
        "columns": np.zeros(0, np.int64),
        **dict.fromkeys(("partner", "pivot", "follows"), np.full(inputs, -1)),
        **dict.fromkeys(("weights", "weight_error"), np.zeros(0)),
        **dict.fromkeys(("bias", "bias_error", "roundoff"), np.zeros(inputs)),
        **dict.fromkeys(("row_at", "kind", "layer_of"), np.zeros(inputs, np.int64)),
    }


def _append(arrays: _Arrays, layers: Sequence[Layer], variables: int) -> _Arrays:
    parts = {name: [array] for name, array in arrays.items()}
    starts, weights, entries = arrays["starts"].tolist(), len(arrays["weights"]), len(arrays["columns"])
    for layer in layers:
        stop_if_overrun()
        first = min(int(np.searchsorted(starts, layer.first_read, side="right")), len(starts) - 1) - 1
        pivots, follows = find_pivots(layer, np.concatenate(parts["follows"]))
        is_sparse = not is_dense(layer) or bool(pivots.max(initial=-1) >= 0)
        new = (
            _sparse_arrays(layer, variables) if is_sparse else _dense_arrays(layer, variables, starts[first])
        )
        new["row_at"] += weights - is_sparse * entries
        new["entry_starts"] += entries
        new |= {"kind": layer.activations, "roundoff": layer.roundoff, "partner": layer.partners}
        new |= {"first_read": np.array([first]), "is_sparse": np.array([is_sparse])}
        new |= {"layer_of": np.full(layer.size, len(starts) - 1), "pivot": pivots, "follows": follows}
        for name, array in new.items():
            parts[name].append(array)
        weights, entries = weights + len(new["weights"]), entries + len(new["columns"])
        starts.append(layer.start + layer.size)
    return {name: np.concatenate(pieces) for name, pieces in parts.items()} | {"starts": np.array(starts)}


def _with_our_rounding(error: Floats, sizes: Floats, variables: int) -> Floats:
    """Adds the prover's own rounding to the error of coefficients with these sizes."""
    # Soundness: a bound adds up fewer than four terms per variable, each rounded a few times at most.
    return (error + (4 * variables + SPARE_ROUNDINGS) * ROUNDOFF * (sizes + error)) * ROUND_UP


def _dense_arrays(layer: Layer, variables: int, first_column: int) -> _Arrays:
    """Packs a layer as if it were the first, with rows that begin at the variable `first_column`."""
    error = _with_our_rounding(layer.preactivation_error, layer.abs_coefficients, variables)
    width = padded(layer.start - first_column)
    rows = np.zeros((2, layer.size, width))
    read = rows[:, :, layer.first_read - first_column : layer.start - first_column]
    read[0], read[1] = layer.coefficients[:, :-1], error[:, :-1]
    return {
        "weights": rows[0].ravel(),
        "weight_error": rows[1].ravel(),
        "row_at": width * np.arange(layer.size) - first_column,
        "entry_starts": np.zeros(layer.size, np.int64),
        "columns": np.zeros(0, np.int64),
        "bias": layer.coefficients[:, -1],
        "bias_error": error[:, -1] + FLOOR,
    }


def _sparse_arrays(layer: Layer, variables: int) -> _Arrays:
    """Packs a layer as if it were the first."""
    rows = rows_of(layer)

    def error_of(values: Floats, error: Floats) -> Floats:
        """Allows for the row's dot product too, as `Layer.preactivation_error` does."""
        summing = (layer.start - layer.first_read + 3) * ROUNDOFF * np.abs(values)
        return _with_our_rounding((error + summing) * ROUND_UP, np.abs(values), variables)

    return {
        "weights": rows.weights,
        "weight_error": error_of(rows.weights, rows.weight_error + rows.weight_runtime_error),
        "row_at": np.zeros(layer.size, np.int64),
        "entry_starts": rows.starts[1:].astype(np.int64),
        "columns": rows.variables,
        "bias": rows.bias,
        "bias_error": error_of(rows.bias, rows.bias_error + rows.bias_runtime_error) + FLOOR,
    }

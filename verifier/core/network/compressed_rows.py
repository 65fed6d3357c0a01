"""A layer in compressed sparse row form, which costs what its non-zeros cost."""

from collections.abc import Callable
from dataclasses import dataclass, field

from verifier.core.network.layers import Layer
from verifier.core.network.patterns import Full
from verifier.runtime.arrays import Floats, Fractions, Indices
from verifier.runtime.caching import cached_property


@dataclass(frozen=True, eq=False)
class CompressedRows:
    """The entries of neuron `i` are `starts[i]:starts[i + 1]`. Errors mean what they do in `Layer`.

    Where there is no entry, the exact weight and both errors are zero. An entry's weight may be zero too.
    """

    starts: Indices
    """[neurons + 1]"""
    variables: Indices
    """[entries]: the variable that each entry reads, in rising order within a row."""
    weights: Floats
    weight_error: Floats
    weight_runtime_error: Floats
    bias: Floats
    bias_error: Floats
    bias_runtime_error: Floats
    compute_exact: Callable[[], tuple[Fractions, Fractions]] = field(repr=False)

    @cached_property
    def exact(self) -> tuple[Fractions, Fractions]:
        """The true weights [entries] and biases [neurons]. A float whose error is zero is exact already."""
        return self.compute_exact()


def rows_of(layer: Layer) -> CompressedRows:
    """Compresses a layer. A weight is left out only if it and both its errors are zero."""
    entries = layer.entries
    matrices = entries.coefficients, entries.coefficient_error, entries.runtime_error
    is_weight = (matrices[0] != 0) | (matrices[1] != 0) | (matrices[2] != 0)
    is_weight[layer.pattern.lasts] = False
    pattern, pick = layer.pattern.where(is_weight)
    weights, weight_error, weight_runtime_error = map(pick, matrices)
    bias, bias_error, bias_runtime_error = (layer.biases(matrix).copy() for matrix in matrices)
    return CompressedRows(
        pattern.starts,
        pattern.columns + layer.first_read,
        weights,
        weight_error,
        weight_runtime_error,
        bias,
        bias_error,
        bias_runtime_error,
        lambda: (pick(entries.exact), entries.exact[layer.pattern.lasts]),
    )


def is_dense(layer: Layer) -> bool:
    """Tells whether the layer is better read as dense matrices."""
    return isinstance(layer.pattern, Full)

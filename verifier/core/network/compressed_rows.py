"""A layer in compressed sparse row form, which costs what its non-zeros cost."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from verifier.core.network.layers import Layer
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
    matrices = layer.coefficients, layer.coefficient_error, layer.runtime_error
    rows, columns = np.nonzero(np.any([matrix[:, :-1] != 0 for matrix in matrices], axis=0))
    return CompressedRows(
        np.searchsorted(rows, np.arange(layer.size + 1)),
        columns + layer.first_read,
        layer.coefficients[rows, columns],
        layer.coefficient_error[rows, columns],
        layer.runtime_error[rows, columns],
        layer.coefficients[:, -1].copy(),
        layer.coefficient_error[:, -1].copy(),
        layer.runtime_error[:, -1].copy(),
        lambda: (layer.exact_coefficients[rows, columns], layer.exact_coefficients[:, -1]),
    )


def is_dense(layer: Layer) -> bool:
    """Tells whether the layer is better read as dense matrices."""
    return True

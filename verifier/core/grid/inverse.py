"""Approximate inverses with a proved error (Rump, Verification methods, 2010, section 10)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

Numbers = NDArray[Any]
"""Real or complex."""

_ROUNDINGS_PER_TERM = 4
"""Soundness: a complex product and its addition lose less than so many roundoffs of the term's size."""
_ROUNDINGS_PER_ENTRY = 16
"""Soundness: a term of an entry is computed from the grid's numbers with fewer roundoffs."""
_LARGEST_RESIDUAL = 2.0**-10


class Matrix:
    """A matrix whose true entries are sums of terms, of which float64 holds roundings."""

    def __init__(self, rows: int, columns: int, kind: type = float) -> None:
        self.values: Numbers = np.zeros((rows, columns), kind)
        self._sizes, self._counts = np.zeros((rows, columns)), np.zeros(rows)

    def add(self, rows: Any, columns: Any, terms: Any, size: Any = None) -> None:
        """Adds terms. `size` is what their error is relative to, if not to themselves."""
        rows, columns, terms, size = np.broadcast_arrays(
            rows, columns, terms, terms if size is None else size
        )
        np.add.at(self.values, (rows, columns), terms)
        np.add.at(self._sizes, (rows, columns), np.abs(size))
        np.add.at(self._counts, rows, 1)

    @property
    def error(self) -> Floats:
        """Bounds each entry's error, and that of its part in a product with the matrix on the left."""
        roundings = _ROUNDINGS_PER_ENTRY + 2 * _ROUNDINGS_PER_TERM * self._counts
        return np.asarray(self._sizes * roundings[:, None] * ROUNDOFF)


def product_error(terms: int) -> float:
    """Returns the error of a dot product, as a share of the sum of its terms' sizes."""
    return _ROUNDINGS_PER_TERM * (terms + 1) * ROUNDOFF


class Inverse:
    """Of a square matrix M. With `E = I - R M` for an approximate inverse R, the true one is `R + E M⁻¹`."""

    @np.errstate(all="ignore")
    def __init__(self, matrix: Matrix) -> None:
        self._matrix, count = matrix, len(matrix.values)
        try:
            self.values: Numbers = np.linalg.inv(matrix.values)
        except np.linalg.LinAlgError:
            self.values = np.zeros_like(matrix.values)
        self.sizes: Floats = np.abs(self.values)
        terms = int(np.count_nonzero(matrix.values, axis=0).max())
        errors = (matrix.error + product_error(terms) * np.abs(matrix.values)).sum(axis=1)
        residuals = np.abs(np.eye(count) - self.values @ matrix.values).sum(axis=1) + self.sizes @ errors
        if not residuals.max() < _LARGEST_RESIDUAL:
            cause = "its impedances differ too much in size, or it is in resonance"
            raise BadInputError(f"the grid's equations cannot be solved accurately: {cause}")
        self._residuals: Floats = residuals * (1 + 4 * _LARGEST_RESIDUAL)

    def error_times(self, vectors: Floats) -> Floats:
        """Bounds `abs(M⁻¹ - R) @ vectors`, for columns without negative entries."""
        return np.asarray(np.multiply.outer(self._residuals, (self.sizes @ vectors).max(axis=0)) + UNDERFLOW)

    def size_times(self, vectors: Floats) -> Floats:
        """Bounds `abs(M⁻¹) @ vectors` likewise."""
        return np.asarray((self.sizes @ vectors + self.error_times(vectors)) * ROUND_UP)

    def solve(self, right: Matrix) -> tuple[Numbers, Floats]:
        """Returns `M⁻¹ @ right`, and a bound on each entry's error."""
        matrix, solution = self._matrix, self.values @ right.values
        solution += self.values @ (right.values - matrix.values @ solution)
        residual = np.abs(right.values - matrix.values @ solution)
        return solution, self.size_times(residual + right.error + matrix.error @ np.abs(solution))

"""Solves sparse linear systems with a proved error (Rump, Verification methods, 2010, section 10).

The LU factors only give approximations, and no bound rests on them. scipy is imported at the first use.
"""

from collections.abc import Sequence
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
_ROUNDINGS_PER_ENTRY = 32
"""Soundness: a term of an entry is computed from the grid's numbers with fewer roundoffs."""
_LARGEST_RESIDUAL = 2.0**-10
"""Soundness: a row sum of `abs(I - R M)` below 1 shows that M is regular."""
_INACCURATE = (
    "the grid's equations cannot be solved accurately: its impedances differ too much in size, or it is in "
    "resonance"
)

# Tuning: no verdict's soundness depends on this.
_COLUMNS_AT_ONCE = 32


class Matrix:
    """A sparse matrix whose true entries are sums of terms, of which float64 holds roundings."""

    def __init__(self, rows: int, columns: int) -> None:
        self._shape, self._terms = (rows, columns), list[Sequence[Numbers]]()

    def add(self, rows: Any, columns: Any, terms: Any, size: Any = None) -> None:
        """Adds a vector of terms. `size` is what their error is relative to, if not to themselves."""
        self._terms.append(np.broadcast_arrays(rows, columns, terms, terms if size is None else size))

    def assembled(self) -> tuple[Any, Any]:
        """Returns the entries, and bounds on their errors that also cover a product with it on the left."""
        from scipy.sparse import csc_array

        rows, columns, terms, sizes = map(np.concatenate, zip(*self._terms, strict=True))
        roundings = _ROUNDINGS_PER_ENTRY + 2 * _ROUNDINGS_PER_TERM * np.bincount(rows)[rows]
        errors = np.abs(sizes) * roundings * ROUNDOFF
        return csc_array((terms, (rows, columns)), self._shape), csc_array(
            (errors, (rows, columns)), self._shape
        )


def product_error(terms: int) -> float:
    """Returns the error of a dot product, as a share of the sum of its terms' sizes."""
    return _ROUNDINGS_PER_TERM * (terms + 1) * ROUNDOFF


@np.errstate(all="ignore")
def solve(left: Matrix, right: Matrix, groups: Sequence[int]) -> tuple[Numbers, Floats]:
    """Returns `left⁻¹ @ right`, and a bound on each entry's error: `abs(left⁻¹)` times the residual.

    `groups` has the first row of each run of equations, from 0 up. A run counts with its largest residual.
    """
    from scipy.sparse.linalg import splu

    (matrix, error), (sides, side_error) = left.assembled(), right.assembled()
    try:
        factors = splu(matrix)
    except RuntimeError:
        raise BadInputError(_INACCURATE) from None
    solution, residuals = np.empty(sides.shape, matrix.dtype), np.empty((len(groups), sides.shape[1]))
    for block in _blocks(sides.shape[1]):
        side = sides[:, block].toarray()
        x = factors.solve(side)
        solution[:, block] = x = x + factors.solve(side - matrix @ x)
        residual = np.abs(side - matrix @ x) + side_error[:, block].toarray() + error @ np.abs(x)
        residuals[:, block] = np.maximum.reduceat(residual, groups)
    if not np.isfinite(residuals).all():
        raise BadInputError(_INACCURATE)
    bounds = _inverse_sums(matrix, error, factors, groups) @ (residuals * ROUND_UP + UNDERFLOW)
    bounds += UNDERFLOW
    return solution, bounds


def _inverse_sums(matrix: Any, error: Any, factors: Any, groups: Sequence[int]) -> Floats:
    """Bounds `abs(M⁻¹)`, summed over each group of columns, from a few rows of an approximation R at a time.

    With `E = I - R M`, the true inverse is `R + E M⁻¹`.
    """
    count, transposed = matrix.shape[0], matrix.T
    errors = (error + product_error(int(np.diff(matrix.indptr).max())) * abs(matrix)).sum(axis=1)
    sums, residuals = np.empty((count, len(groups))), np.empty(count)
    for block in _blocks(count):
        identity = np.eye(count, len(residuals[block]), -block.start, matrix.dtype)
        sizes = np.abs(rows := factors.solve(identity, "T"))
        sums[block] = np.add.reduceat(sizes, groups).T
        residuals[block] = np.abs(identity - transposed @ rows).sum(axis=0) + errors @ sizes
    if not residuals.max() < _LARGEST_RESIDUAL:
        raise BadInputError(_INACCURATE)
    return np.asarray((sums + np.outer(residuals * (1 + 4 * _LARGEST_RESIDUAL), sums.max(axis=0))) * ROUND_UP)


def _blocks(count: int) -> list[slice]:
    return [slice(first, first + _COLUMNS_AT_ONCE) for first in range(0, count, _COLUMNS_AT_ONCE)]

"""The weights of a matrix product, given by their non-zeros."""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network import build, ir


def sparse_linear(
    x: ir.Node,
    size: int,
    rows: ArrayLike,
    columns: ArrayLike,
    values: build.Numbers,
    **origin: Unpack[build.Origin],
) -> ir.Node:
    """Multiplies by the matrix of `size` rows that has these entries, in any order, and zeros elsewhere.

    The three arrays broadcast. No position may come twice, since each term of a sum is rounded on its own.
    """
    rows, columns, values = (a.ravel() for a in np.broadcast_arrays(rows, columns, np.asarray(values)))
    if len(np.unique(rows * x.size + columns)) < len(rows):
        raise ValueError("a position of a sparse matrix is given twice")
    matrix = np.zeros((size, x.size), values.dtype)
    matrix[rows, columns] = values
    return build.linear(x, matrix, **origin)

"""The weights of a matrix product, given by their non-zeros."""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.network import build, ir
from verifier.core.network.sparse_rationals import matrix_of_entries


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
    weights = matrix_of_entries((size, x.size), rows.astype(np.int64), columns.astype(np.int64), values)
    return ir.Linear(size=size, args=(x,), weights=weights, **origin)

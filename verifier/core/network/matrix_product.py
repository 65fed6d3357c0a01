"""Multiplies matrices that are each full or sparse, in float64 or exactly."""

import numpy as np

from verifier.core.network import patterns
from verifier.core.network.patterns import Array, Full, Pattern, Sparse
from verifier.core.network.rationals import Rationals, from_matrix, to_matrix
from verifier.core.network.sizes import MAX_OPERATION_ENTRIES, require_room
from verifier.runtime.arrays import Floats, Fractions

# Tuning: no verdict's soundness depends on these.
_TERM_COST = 500
"""A term of a product of two sparse matrices takes as long as this many multiplications in BLAS."""


def count_terms(left: Pattern, right: Pattern) -> int:
    """Counts the products of two stored entries in `left @ right`."""
    if isinstance(left, Full):
        return left.shape[0] * right.count
    if isinstance(right, Full):
        return left.count * right.shape[1]
    return int(right.lengths[left.columns].sum())


class MatrixProduct:
    """Multiplies any matrices of two patterns. Every term lands on an entry of `pattern`.

    An entry is a sum, in some order, of at most `left.longest_row` rounded products and any exact zeros.
    """

    def __init__(self, left: Pattern, right: Pattern) -> None:
        self._left, self._right = left, right
        self._terms: _Terms | None = None
        self.pattern: Pattern = Full((left.shape[0], right.shape[1]))
        if isinstance(left, Sparse) and isinstance(right, Sparse) and not _is_quicker_in_full(left, right):
            self._terms = _Terms(left, right)
            self.pattern, self._move = patterns.fitted(self._terms.pattern)
        require_room(self.pattern.count)

    def __call__(self, a: Floats, b: Floats) -> Floats:
        left, right = self._left, self._right
        if not (a.any() and b.any()):
            return self.pattern.zeros()
        if self._terms:
            return self._move(self._terms.summed(a, b))
        if isinstance(left, Full) and isinstance(right, Sparse):
            return np.ascontiguousarray(right.transposed_times(b, a))
        if isinstance(left, Sparse) and isinstance(right, Full):
            return np.ascontiguousarray(left.times(a, b.T).T)
        return left.dense(a) @ right.dense(b)


def multiply_exactly(weights: Rationals, right: Pattern, b: Fractions, result: Pattern) -> Fractions:
    """Computes `weights @ b`, where `result` is the pattern of their `MatrixProduct`."""
    left = weights.pattern
    if isinstance(result, Full) and _is_quicker_in_full(left, right):
        return from_matrix(weights.matrix * to_matrix(right.dense(b)))
    terms = _Terms(left.as_sparse, right.as_sparse)
    sums = terms.summed(weights.stored.fractions.ravel(), b.ravel())
    return terms.pattern.dense(sums) if isinstance(result, Full) else sums


def _is_quicker_in_full(left: Pattern, right: Pattern) -> bool:
    (rows, inner), columns = left.shape, right.shape[1]
    fits = max(rows * inner, inner * columns, rows * columns) <= MAX_OPERATION_ENTRIES
    terms = count_terms(left, right)
    return fits and (terms * _TERM_COST >= rows * inner * columns or terms > MAX_OPERATION_ENTRIES)


class _Terms:
    """The terms of a product of two sparse matrices, sorted by the entry that they add to.

    This is expansion, sorting and contraction. The first two are done once for all numbers of two patterns.
    """

    def __init__(self, left: Sparse, right: Sparse) -> None:
        shape = left.shape[0], right.shape[1]
        starts, from_right = right.entries_of(left.columns)
        from_left = np.repeat(np.arange(left.count), np.diff(starts))
        positions = left.rows[from_left] * shape[1] + right.columns[from_right]
        order = np.argsort(positions, kind="stable")
        positions, self._from_left, self._from_right = positions[order], from_left[order], from_right[order]
        self._firsts = np.flatnonzero(np.diff(positions, prepend=-1))
        self.pattern = Sparse.of_positions(shape, positions[self._firsts])

    def summed(self, a: Array, b: Array) -> Array:
        return np.add.reduceat(a[self._from_left] * b[self._from_right], self._firsts)

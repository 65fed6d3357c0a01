"""A matrix of rational constants that stores only its non-zeros."""

from typing import Any

import numpy as np
from flint import fmpq, fmpq_mat

from verifier.core.network.patterns import Array, Sparse, is_better_sparse
from verifier.core.network.rationals import Number, Rationals, to_fractions
from verifier.core.network.sizes import MAX_OPERATION_ENTRIES, require_room
from verifier.runtime.arrays import Floats, Fractions, Indices
from verifier.runtime.caching import cached_property


class SparseRationals(Rationals):
    """`nearest`, `error` and `fractions` are dense views, which are made on demand and may be refused."""

    def __init__(self, pattern: Sparse, stored: Rationals, signs: Array | None = None) -> None:
        """`signs` holds the packed sign bits of the transposed matrix, for a format-1 fingerprint of -0.0."""
        self._pattern, self._stored, self._signs = pattern, stored, signs

    @property
    def pattern(self) -> Sparse:
        return self._pattern

    @property
    def stored(self) -> Rationals:
        return self._stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pattern.shape

    @cached_property
    def nearest(self) -> Floats:  # type: ignore[override]
        matrix = self.pattern.dense(self.stored.nearest)
        if self._signs is not None:
            is_negative = np.unpackbits(self._signs, count=matrix.size).reshape(matrix.T.shape).T
            matrix[(is_negative == 1) & (matrix == 0)] = -0.0
        return matrix

    @cached_property
    def error(self) -> Floats:  # type: ignore[override]
        return self.pattern.dense(self.stored.error)

    @cached_property
    def fractions(self) -> Fractions:
        return to_fractions(self.pattern.dense(self.stored.fractions))

    @property
    def exact_content(self) -> tuple[Any, ...]:
        return self.shape, self.pattern.starts, self.pattern.columns, self.stored

    @cached_property
    def _integers(self) -> tuple[Array, int]:
        integers, denominator = self.stored.as_integers()
        return np.array(integers, object), denominator

    def _times_term_by_term(self, x: list[Number]) -> list[Number]:
        weights, denominator = self._integers
        entries: list[Any] = x
        if all(isinstance(value, fmpq) for value in x):
            column, divisor = fmpq_mat(len(x), 1, x).numer_denom()
            entries, denominator = [*map(int, column.entries())], denominator * int(divisor)
        sums = self.pattern.row_sums(np.array(entries, object)[self.pattern.columns] * weights)
        return [total / fmpq(denominator) for total in sums.tolist()]

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseRationals, (self._pattern, self._stored, self._signs)


def matrix_of(values: Array) -> Rationals:
    """Stores a matrix in whichever form is cheaper. One of mostly zeros is never copied in full."""
    if values.ndim == 2 and is_better_sparse(values.shape, 0):
        is_used = values != 0
        if is_better_sparse(values.shape, count := int(np.count_nonzero(is_used))):
            require_room(count)
            if is_used.flags.f_contiguous:
                columns, rows = np.divmod(np.flatnonzero(is_used.T), values.shape[0])
            else:
                rows, columns = np.divmod(np.flatnonzero(is_used), values.shape[1])
            has_signs = values.dtype.kind == "f" and values.size <= MAX_OPERATION_ENTRIES
            signs = np.packbits(np.signbit(values.T)) if has_signs else None
            return _compressed(values.shape, rows, columns, values[rows, columns], signs)
    require_room(values.size)
    return Rationals(np.ascontiguousarray(values))


def matrix_of_entries(shape: tuple[int, int], rows: Indices, columns: Indices, values: Array) -> Rationals:
    """Makes the matrix that has these entries, in any order, and zeros elsewhere. None may come twice."""
    if ((rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])).any():
        raise ValueError("an entry lies outside its matrix")
    require_room(len(values))
    matrix = _compressed(shape, rows, columns, values)
    if is_better_sparse(shape, len(values)):
        return matrix
    require_room(shape[0] * shape[1])
    full = np.zeros(shape, values.dtype)
    full[rows, columns] = values
    return Rationals(full)


def _compressed(
    shape: tuple[int, int], rows: Indices, columns: Indices, values: Array, signs: Array | None = None
) -> SparseRationals:
    positions = rows * shape[1] + columns
    if not (positions[1:] > positions[:-1]).all():
        order = np.argsort(positions, kind="stable")
        positions, values = positions[order], values[order]
        if (positions[1:] == positions[:-1]).any():
            raise ValueError("a position of a sparse matrix is given twice")
    return SparseRationals(Sparse.of_positions(shape, positions), Rationals(values), signs)

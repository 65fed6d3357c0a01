"""Says which entries of a matrix are stored: all of them, or some in compressed sparse row form.

A pattern holds no numbers. Matrices that share one are plain arrays, [rows, columns] if it is `Full` and
[entries] if it is `Sparse`, so arithmetic entry by entry is written once for both. An entry that is not
stored is exactly zero. An operation on patterns returns the new pattern, and a `Move` that takes an array of
any type there. A move does no arithmetic, and may return a view.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verifier.core.network import row_groups
from verifier.core.network.sizes import MAX_OPERATION_ENTRIES, require_dense_view, require_room
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property

Array = NDArray[Any]
Move = Callable[[Array], Array]

# Tuning: no verdict's soundness depends on these.
_SMALL = 2**13
"""Up to this many entries, a matrix is quicker to work on in full."""
_SPARSE_COST = 4
"""A stored entry of a sparse matrix costs about as much as this many of a full one."""
_SHORTEST_SLICE = 65
_WORTH_GROUPING = 2**16
"""Multiplications in one product. Fewer do not repay the grouping of rows."""

_stays_full = ContextVar("stays_full", default=False)


@contextmanager
def staying_full(stays: bool) -> Iterator[None]:
    """Keeps each pattern that this thread chooses full, as format 1 of certificates assumes."""
    token = _stays_full.set(stays)
    try:
        yield
    finally:
        _stays_full.reset(token)


def stays_full() -> bool:
    return _stays_full.get()


def is_better_sparse(shape: tuple[int, int], count: int) -> bool:
    """Tells whether to compress a matrix with `count` entries. One of a single column never is."""
    size = shape[0] * shape[1]
    is_worth = count * _SPARSE_COST < size or count < size > MAX_OPERATION_ENTRIES
    return size > _SMALL and is_worth and shape[1] > 1 and not _stays_full.get()


@dataclass(frozen=True, eq=False)
class Full:
    """Every entry is stored, in an array of [rows, columns]."""

    shape: tuple[int, int]

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def cost(self) -> int:
        """The time of a product with one vector, in multiplications by an entry of a full matrix."""
        return self.count

    @property
    def longest_row(self) -> int:
        return self.shape[1]

    @property
    def firsts(self) -> Any:
        """Indexes the first entry of each row, [rows, 1]."""
        return np.s_[:, :1]

    @property
    def lasts(self) -> Any:
        """Indexes the last entry of each row, [rows]."""
        return np.s_[:, -1]

    def zeros(self, dtype: Any = np.float64) -> Array:
        return np.zeros(self.shape, dtype)

    def by_row(self, numbers: Array) -> Array:
        """Makes one number for each row, [rows, 1], broadcast against the entries."""
        return numbers

    def by_column(self, numbers: Array) -> Array:
        """Makes one number for each column, [columns], broadcast against the entries."""
        return numbers

    def row_counts(self, flags: Flags) -> Indices:
        return np.asarray(np.count_nonzero(flags, axis=1))

    def column_sums(self, values: Array) -> Array:
        return np.asarray(values.sum(axis=0))

    def columns_with(self, flags: Flags) -> Flags:
        return np.asarray(flags.any(axis=0))

    def dense(self, values: Array) -> Array:
        return values

    def row(self, index: int) -> tuple[Indices, Any]:
        """Returns the columns of a row's entries, and what indexes those entries."""
        return np.arange(self.shape[1]), index

    def times(self, values: Floats, x: Floats) -> Floats:
        """Computes `x @ matrix.T`, where x is [..., columns]. Each sum may be taken in any order."""
        return x @ values.T

    def transposed_times(self, values: Floats, y: Floats) -> Floats:
        """Computes `y @ matrix`, where y is [..., rows]."""
        return y @ values

    def where(self, flags: Flags) -> tuple["Sparse", Move]:
        """Keeps the entries that are flagged."""
        kept = np.flatnonzero(flags)
        return Sparse.of_positions(self.shape, kept), lambda values: values.ravel()[kept]

    @property
    def as_sparse(self) -> "Sparse":
        """The pattern of the flattened arrays."""
        rows, columns = self.shape
        return Sparse(self.shape, np.arange(rows + 1) * columns, np.tile(np.arange(columns), rows))


@dataclass(frozen=True, eq=False)
class Sparse:
    """The entries of row `i` are `starts[i]:starts[i + 1]`. The methods are those of `Full`."""

    shape: tuple[int, int]
    starts: Indices
    columns: Indices
    """[entries], in rising order within a row."""

    @staticmethod
    def of_positions(shape: tuple[int, int], positions: Indices) -> "Sparse":
        """Takes positions in the flattened matrix, in rising order."""
        starts = np.searchsorted(positions, np.arange(shape[0] + 1) * shape[1])
        return Sparse(shape, starts, positions % max(shape[1], 1))

    @property
    def count(self) -> int:
        return len(self.columns)

    @property
    def cost(self) -> int:
        return _SPARSE_COST * self.count

    @property
    def lengths(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    @property
    def longest_row(self) -> int:
        return int(self.lengths.max(initial=0))

    @property
    def rows(self) -> Indices:
        """[entries]"""
        return np.repeat(np.arange(self.shape[0]), self.lengths)

    @property
    def positions(self) -> Indices:
        return self.rows * self.shape[1] + self.columns

    @property
    def firsts(self) -> Any:
        return self.starts[:-1, None]

    @property
    def lasts(self) -> Any:
        return self.starts[1:] - 1

    def zeros(self, dtype: Any = np.float64) -> Array:
        return np.zeros(self.count, dtype)

    def by_row(self, numbers: Array) -> Array:
        return np.repeat(numbers[:, 0], self.lengths)

    def by_column(self, numbers: Array) -> Array:
        return np.asarray(numbers[self.columns])

    def row_counts(self, flags: Flags) -> Indices:
        return self.row_sums(flags.astype(np.int64))

    def row_sums(self, values: Array) -> Array:
        """Sums [..., entries] to [..., rows]."""
        sums, filled = np.zeros((*values.shape[:-1], self.shape[0]), values.dtype), self.lengths > 0
        sums[..., filled] = np.add.reduceat(values, self.starts[:-1][filled], axis=-1)
        return sums

    def column_sums(self, values: Array) -> Array:
        return np.bincount(self.columns, values, self.shape[1])

    def columns_with(self, flags: Flags) -> Flags:
        found = np.zeros(self.shape[1], bool)
        found[self.columns[flags]] = True
        return found

    def dense(self, values: Array) -> Array:
        require_dense_view(self.shape[0] * self.shape[1])
        matrix = np.zeros(self.shape, values.dtype)
        matrix[self.rows, self.columns] = values
        return matrix

    def row(self, index: int) -> tuple[Indices, Any]:
        entries = slice(self.starts[index], self.starts[index + 1])
        return self.columns[entries], entries

    def times(self, values: Floats, x: Floats) -> Floats:
        if x.ndim == 2 and len(x) > 1 and len(x) * self.count >= _WORTH_GROUPING:
            return row_groups.multiply(self._groups, values, x.T, self.shape[0]).T
        return self.row_sums(x.take(self.columns, axis=-1) * values)

    def transposed_times(self, values: Floats, y: Floats) -> Floats:
        transposed, order = self._transposed
        return transposed.times(values[order], y)

    @cached_property
    def _groups(self) -> list[row_groups.RowGroups]:
        return row_groups.group_rows(self.starts, self.columns)

    @cached_property
    def _transposed(self) -> tuple["Sparse", Indices]:
        order = np.argsort(self.columns, kind="stable")
        starts = starts_of(np.bincount(self.columns, minlength=self.shape[1]))
        return Sparse((self.shape[1], self.shape[0]), starts, self.rows[order]), order

    def where(self, flags: Flags) -> tuple["Sparse", Move]:
        if flags.all():
            return self, unmoved
        kept = np.flatnonzero(flags)
        pattern = Sparse(self.shape, np.searchsorted(kept, self.starts), self.columns[kept])
        return pattern, lambda values: values[kept]

    @property
    def as_sparse(self) -> "Sparse":
        return self

    def entries_of(self, rows: Indices) -> tuple[Indices, Indices]:
        """Returns where these rows would start if laid end to end, and their entries."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = starts_of(lengths)
        require_room(int(starts[-1]))
        return starts, np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Sparse, (self.shape, self.starts, self.columns)


Pattern = Full | Sparse


def unmoved(values: Array) -> Array:
    return values


def starts_of(lengths: Indices) -> Indices:
    """Returns where rows of these lengths start if laid end to end, and last their total."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def distinct(numbers: Indices) -> Indices:
    """Sorts numbers and drops repeats. It is quickest on a few sorted runs, where `np.unique` is slow."""
    ordered = np.sort(numbers, kind="stable")
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return ordered[is_first]


def as_slice(positions: Indices) -> Indices | slice:
    """Turns many consecutive positions into a slice, which is copied many times faster."""
    is_slice = len(positions) >= _SHORTEST_SLICE and bool(np.all(np.diff(positions) == 1))
    return slice(positions[0], positions[-1] + 1) if is_slice else positions


def fitted(pattern: Pattern, move: Move = unmoved) -> tuple[Pattern, Move]:
    """Fills in a sparse pattern that is too small or too dense to be worth it, after the move."""
    if isinstance(pattern, Full) or is_better_sparse(pattern.shape, pattern.count):
        return pattern, move
    require_room(pattern.shape[0] * pattern.shape[1])
    return Full(pattern.shape), lambda values: pattern.dense(move(values))


def one_per_row(columns: Indices, width: int) -> tuple[Pattern, Floats]:
    """Returns the matrix that has a 1 in each row, in these columns."""
    pattern, move = fitted(Sparse((len(columns), width), np.arange(len(columns) + 1), columns))
    return pattern, move(np.ones(len(columns)))


def take_rows(pattern: Pattern, rows: Indices) -> tuple[Pattern, Move]:
    """Keeps these rows, in this order. A row may be taken several times."""
    shape = len(rows), pattern.shape[1]
    if isinstance(pattern, Full):
        require_room(shape[0] * shape[1])
        return Full(shape), lambda values: values[rows]
    starts, entries = pattern.entries_of(rows)
    return fitted(Sparse(shape, starts, pattern.columns[entries]), lambda values: values[entries])


def spread(pattern: Pattern, places: Indices, width: int) -> tuple[Pattern, Move]:
    """Puts the columns at these places among `width`, in rising order, with zeros between them."""
    shape = pattern.shape[0], width
    if isinstance(pattern, Sparse) or is_better_sparse(shape, pattern.count):
        narrow = pattern.as_sparse
        return Sparse(shape, narrow.starts, places[narrow.columns]), np.ravel
    require_room(shape[0] * shape[1])
    targets = as_slice(places)

    def move(values: Array) -> Array:
        wide = np.zeros(shape, values.dtype)
        wide[:, targets] = values
        return wide

    return Full(shape), move


def union(a: Pattern, b: Pattern) -> tuple[Pattern, Move, Move]:
    """Returns the entries of either of two patterns of one shape, and a move from each."""
    if isinstance(a, Full) or isinstance(b, Full):
        require_room(a.shape[0] * a.shape[1])
        return a if isinstance(a, Full) else b, a.dense, b.dense
    if a is b or (np.array_equal(a.starts, b.starts) and np.array_equal(a.columns, b.columns)):
        require_room(a.count)
        return a, unmoved, unmoved
    of_a, of_b = a.positions, b.positions
    positions = distinct(np.concatenate([of_a, of_b]))
    require_room(len(positions))
    both = Sparse.of_positions(a.shape, positions)
    if not is_better_sparse(both.shape, both.count):
        require_room(a.shape[0] * a.shape[1])
        return Full(a.shape), a.dense, b.dense
    return both, into(both, np.searchsorted(positions, of_a)), into(both, np.searchsorted(positions, of_b))


def into(pattern: Sparse, entries: Indices) -> Move:
    """Returns the move to these entries of the pattern, which leaves zeros in its others."""

    def move(values: Array) -> Array:
        moved = pattern.zeros(values.dtype)
        moved[entries] = values
        return moved

    return move


def with_first_column(pattern: Pattern) -> tuple[Pattern, Move]:
    """Stores the entry in the first column of every row, so that `firsts` indexes that column."""
    if isinstance(pattern, Full):
        return pattern, unmoved
    is_first = pattern.columns == 0
    if np.count_nonzero(is_first) == pattern.shape[0]:
        return pattern, unmoved
    added = starts_of(1 - pattern.row_counts(is_first))
    require_room(pattern.count + int(added[-1]))
    entries = np.arange(pattern.count) + np.repeat(added[1:], pattern.lengths)
    columns = np.zeros(pattern.count + added[-1], np.int64)
    columns[entries] = pattern.columns
    wider = Sparse(pattern.shape, pattern.starts + added, columns)
    return wider, into(wider, entries)


def behind_new_column(pattern: Pattern) -> tuple[Pattern, Callable[[Array, Array], Array]]:
    """Puts a full column in front. The function joins that column, [rows], and the entries."""
    rows, columns = pattern.shape
    require_room(pattern.count + rows)
    if isinstance(pattern, Full):
        return Full((rows, columns + 1)), lambda column, values: np.column_stack([column, values])
    starts = pattern.starts

    def join(column: Array, values: Array) -> Array:
        return np.insert(values, starts[:-1], column)

    shifted = join(np.zeros(rows, np.int64), pattern.columns + 1)
    return Sparse((rows, columns + 1), starts + np.arange(rows + 1), shifted), join


def stack(
    parts: Sequence[Pattern], places: Sequence[Indices], width: int
) -> tuple[Pattern, Callable[[Sequence[Array]], Array]]:
    """Puts matrices one below another, each with its columns at its `places`, in rising order."""
    shape, count = (sum(part.shape[0] for part in parts), width), sum(part.count for part in parts)
    if is_better_sparse(shape, count):
        require_room(count)
        sparse = [part.as_sparse for part in parts]
        starts = starts_of(np.concatenate([part.lengths for part in sparse]))
        columns = np.concatenate([own[part.columns] for part, own in zip(sparse, places, strict=True)])
        return Sparse(shape, starts, columns), lambda arrays: np.concatenate([a.ravel() for a in arrays])
    require_room(shape[0] * shape[1])
    targets = [*map(as_slice, places)]

    def join(arrays: Sequence[Array]) -> Array:
        joined, start = np.zeros(shape, arrays[0].dtype), 0
        for part, own, values in zip(parts, targets, arrays, strict=True):
            joined[start : start + part.shape[0], own] = part.dense(values)
            start += part.shape[0]
        return joined

    return Full(shape), join

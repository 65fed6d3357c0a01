"""Multiplies a sparse matrix by a batch of vectors in BLAS, by grouping the rows that read the same columns.

The filters of a convolution at one position are such a group, so there this is the im2col method.
"""

from typing import NamedTuple

import numpy as np

from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_GATHERED = 2**16
"""Numbers that are gathered at a time: few enough to stay in the cache."""


class RowGroups(NamedTuple):
    """Groups of one size, whose rows all have one length."""

    rows: Indices
    """[groups, rows]"""
    columns: Indices
    """[groups, length]"""
    entries: Indices
    """[groups, rows, length]"""


def group_rows(starts: Indices, columns: Indices) -> list[RowGroups]:
    """Puts each row that has entries into one group."""
    lengths, found = np.diff(starts), []
    for length in np.unique(lengths[lengths > 0]).tolist():
        rows = np.flatnonzero(lengths == length)
        read = columns[starts[rows, None] + np.arange(length)]
        order = np.lexsort((read.sum(axis=1), read[:, 0]))  # Equal rows that this leaves apart stay apart.
        rows, read = rows[order], read[order]
        firsts = np.flatnonzero(np.append(True, (read[1:] != read[:-1]).any(axis=1)))
        sizes = np.diff(firsts, append=len(rows))
        for size in np.unique(sizes).tolist():
            chosen = firsts[sizes == size]
            members = rows[chosen[:, None] + np.arange(size)]
            found.append(RowGroups(members, read[chosen], starts[members, None] + np.arange(length)))
    return found


def multiply(groups: list[RowGroups], values: Floats, vectors: Floats, size: int) -> Floats:
    """Computes `matrix @ vectors`, [size, batch], for the matrix that has these values as its entries."""
    vectors, result = np.ascontiguousarray(vectors), np.zeros((size, vectors.shape[1]))
    for rows, columns, entries in groups:
        step = _GATHERED // (columns.shape[1] * vectors.shape[1]) + 1
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            result[rows[part]] = values[entries[part]] @ vectors[columns[part]]
    return result

"""Finds the sums that are read so often that substituting them would make the next layer dense.

Lowering gives each of them a neuron. Examples are a mean that is broadcast, and a narrow linear layer.
"""

from collections.abc import Sequence

import numpy as np

from verifier.core.network.forms import AffineForm, Variables, Vector
from verifier.core.network.rationals import Rationals
from verifier.runtime.arrays import Indices

# Tuning: no verdict's soundness depends on these, but certificates name the neurons that they lead to.
_FEWEST_READERS = 8
_FEWEST_ENTRIES = 2**12
"""Substituting is left alone if it makes no more entries than this."""
_LEAST_SAVING = 4
"""Neurons before a matrix product must make it this many times smaller."""

_NONE = np.zeros(0, np.int64)


def before_gather(sources: Sequence[Vector], index: Indices) -> list[Indices]:
    """Returns the rows of each source that need a neuron."""
    if len(index) < _FEWEST_READERS or all(isinstance(x, Variables) for x in sources):
        return [_NONE] * len(sources)
    ends = np.cumsum([len(x) for x in sources])
    readers = np.split(np.bincount(index, minlength=ends[-1]), ends[:-1])
    return [
        _often_read(x, counts, _FEWEST_ENTRIES) if isinstance(x, AffineForm) else _NONE
        for x, counts in zip(sources, readers, strict=True)
    ]


def before_product(x: Vector, weights: Rationals) -> Indices:
    """Returns the rows of x that need a neuron."""
    if isinstance(x, Variables):
        return _NONE
    allowed = max(_FEWEST_ENTRIES, _LEAST_SAVING * (x.pattern.count + weights.pattern.count))
    if weights.shape[0] * len(x.columns) <= allowed:
        return _NONE
    return _often_read(x, weights.pattern.column_sums(weights.stored.are_nonzero), allowed)


def _often_read(x: AffineForm, readers: Indices, allowed: int) -> Indices:
    """Returns the sums that have many readers, if copying them for each makes more than `allowed` entries."""
    if readers.max() < _FEWEST_READERS:
        return _NONE
    terms = x.pattern.row_counts((x.term_sizes != 0) & x.pattern.by_column(x.columns != 0))
    rows = np.flatnonzero((terms > 1) & (readers >= _FEWEST_READERS))
    return rows if terms[rows] @ readers[rows] > allowed else _NONE

"""Limits on the size of a lowered network. Past one, the refusal comes before the memory is taken.

An entry is one that is stored: a matrix of mostly zeros counts its non-zeros, and any other counts in full.
"""

from verifier.runtime import memory
from verifier.runtime.errors import UnsupportedModelError

MAX_OPERATION_ENTRIES = 21_000_000
"""Entries of one operation: the largest that a model may hold, with its biases."""
MAX_LOWERED_ENTRIES = 50_000_000
"""Entries of all layers together."""

_BYTES_PER_ENTRY = 80
"""Four matrices of float64, and the temporaries that make them."""


class TooLargeError(UnsupportedModelError):
    """A network is past a limit once it is lowered. Another query about the same model may not be."""


class TooLargeInFullError(TooLargeError):
    """A method that needs dense matrices was given a sparse network whose zeros are too many to write out."""


def require_room(entries: int) -> None:
    """Raises an error unless one more matrix of this size is within the limit and the memory."""
    _require_at_most(entries, MAX_OPERATION_ENTRIES, "in one operation")
    memory.require(entries * _BYTES_PER_ENTRY, "the network")


def require_total(entries: int) -> None:
    _require_at_most(entries, MAX_LOWERED_ENTRIES, "in all layers")


def fit_in_full(*counts: int) -> bool:
    """Tells whether matrices with so many entries, zeros included, are within the limits."""
    return max(counts) <= MAX_OPERATION_ENTRIES and sum(counts) <= MAX_LOWERED_ENTRIES


def require_dense_view(*counts: int) -> None:
    """Raises an error unless sparse matrices of these sizes may be written out with their zeros."""
    if not fit_in_full(*counts):
        raise TooLargeInFullError(
            f"too large for a method that needs dense layers, such as finding regions: with its zeros the "
            f"network has at least {sum(counts):,} weights, and the limits are {MAX_OPERATION_ENTRIES:,} in "
            f"one layer and {MAX_LOWERED_ENTRIES:,} in all"
        )
    memory.require(sum(counts) * 8, "the network")


def _require_at_most(entries: int, limit: int, where: str) -> None:
    if entries > limit:
        raise TooLargeError(
            f"too large: the policy and its conditions make {entries:,} weights {where}, "
            f"and the limit is {limit:,}"
        )

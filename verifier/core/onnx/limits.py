"""Limits on a model's size. A refusal comes before the memory is taken."""

import math
from collections.abc import Iterable

from verifier.runtime.errors import UnsupportedModelError

MAX_FILE_BYTES = 512 * 2**20
"""Of the file once unzipped, and again of its external data."""
MAX_PARAMETERS = 20_000_000
"""The zeros of a matrix do not count."""
MAX_NODES = 100_000
"""With local functions inlined."""
MAX_TENSOR_ENTRIES = 20_000_000
"""Of a computed constant, or the terms of all the sums of one operator, such as a convolution."""
MAX_WIDTH = 100_000
"""Entries of a tensor that depends on the input."""
MAX_DEPTH = 1_000
"""Dense layers, one behind another. A counterexample's exact values grow longer with each."""
MAX_RANK = 30
MAX_GROUPS = 1_000
"""Separate Softmax or ArgMax results in one tensor."""
MAX_TOTAL_ENTRIES = 100_000_000
"""Of all tensors and matrices together. A matrix of mostly zeros counts its non-zeros."""
OBJECT_COST = 500
"""What an entry counts for when it takes Python objects of its own: a fraction, or a node of the IR."""


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnsupportedModelError(f"too large: {count:,} {what}, and the limit is {limit:,}")


def entries(shape: Iterable[int]) -> int:
    """Returns the size of a tensor that is about to be made, or refuses it. An empty axis counts as 1."""
    count = math.prod(max(int(length), 1) for length in shape)
    require_at_most(count, MAX_TENSOR_ENTRIES, "entries in one tensor or matrix")
    return count


class EntryCounter:
    """Counts the entries made while one graph is read."""

    def __init__(self) -> None:
        self.used = 0

    def add(self, count: int) -> None:
        self.used += count
        require_at_most(self.used, MAX_TOTAL_ENTRIES, "entries in all tensors and matrices")

    def add_objects(self, count: int) -> None:
        self.add(count * OBJECT_COST)

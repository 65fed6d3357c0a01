"""The words in which every back end describes cells and trees."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Patterns = NDArray[np.uint8]
"""Packed bits, lowest first. A unit's bit is set where its rule is positive inside the cell."""

Nodes = NDArray[np.int32]
"""A tree in preorder: the unit that each node splits on, `LEAF` or `PENDING`. The off side is first."""

LEAF, PENDING = -1, -2


class Sign(IntEnum):
    """What a rule does on a cell that has an interior."""

    OFF = 0
    """Zero or less everywhere."""
    ON = 1
    """Positive on the whole closed cell."""
    ON_INSIDE = 2
    """Positive in the interior. It may be zero on a face."""
    BOTH = 3

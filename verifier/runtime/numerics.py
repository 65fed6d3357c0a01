"""What the searches in floating point share. No proof rests on it."""

from typing import Any

from numpy.typing import NDArray

NOT_ZERO = 1e-300
"""Added to a divisor that may be zero. It changes no number of an ordinary size."""


def thinned(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """Keeps at most so many rows, evenly spaced from the first on."""
    return rows[:: max(-(-len(rows) // most), 1)]

"""What drives a power flow. Its feed is each slack's voltage magnitude, then each source's factor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.grid.grid import Grid
from verifier.core.grid.inverse import Matrix
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP
from verifier.runtime.arrays import Floats


class Source(NamedTuple):
    """A power that enters at a node, in proportion to one entry of the feed."""

    name: str
    """For messages, such as `load_3`."""
    node: int
    power: complex


def largest_powers(grid: Grid, sources: Sequence[Source], factors: Interval) -> Floats:
    """Bounds the apparent power that enters at each node."""
    powers = Matrix(grid.node_count, len(sources), complex)
    powers.add(np.array([s.node for s in sources], int), np.arange(len(sources)), [s.power for s in sources])
    centre, radius = centre_and_radius(factors)
    active, reactive = (
        np.abs(part @ centre) + np.abs(part) @ radius for part in (powers.values.real, powers.values.imag)
    )
    return np.asarray((np.hypot(active, reactive) + powers.error @ np.abs(centre)) * ROUND_UP)


def centre_and_radius(box: Interval) -> tuple[Floats, Floats]:
    """Returns a box of that form which holds this one."""
    centre = (box[0] + box[1]) / 2
    return centre, np.maximum(box[1] - centre, centre - box[0]) * ROUND_UP

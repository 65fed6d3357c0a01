"""What drives a power flow. Its feed is each slack's voltage magnitude, then each source's factor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.grid.grid import Complexes, Grid
from verifier.core.grid.inverse import product_error
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP, UNDERFLOW
from verifier.runtime.arrays import Floats, Indices


class Source(NamedTuple):
    """A power that enters at a node, in proportion to one entry of the feed."""

    name: str
    """For messages, such as `load_3`."""
    node: int
    power: complex


def largest_powers(grid: Grid, sources: Sequence[Source], factors: Interval) -> Floats:
    """Bounds the apparent power that enters at each node."""
    nodes, powers = nodes_and_powers(sources)
    centre, radius = centre_and_radius(factors)
    spread = radius + product_error(len(sources)) * np.abs(centre)
    active, reactive = (
        np.abs(np.bincount(nodes, part * centre, grid.node_count))
        + np.bincount(nodes, np.abs(part) * spread, grid.node_count)
        for part in (powers.real, powers.imag)
    )
    return np.asarray(np.hypot(active, reactive) * ROUND_UP + UNDERFLOW)


def nodes_and_powers(sources: Sequence[Source]) -> tuple[Indices, Complexes]:
    return np.array([each.node for each in sources], int), np.array([each.power for each in sources], complex)


def centre_and_radius(box: Interval) -> tuple[Floats, Floats]:
    """Returns a box of that form which holds this one."""
    centre = (box[0] + box[1]) / 2
    return centre, np.maximum(box[1] - centre, centre - box[0]) * ROUND_UP

"""A balanced AC grid in per unit, as the power flow sees it.

Buses that closed switches join are one node. Every node has a path to a slack node. Voltages are per unit of
each bus's rated voltage, and powers per unit of 1 MVA, so they read as MW and Mvar.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.core.grid.pandapower_json import Net
from verifier.runtime.arrays import Indices

Complexes = NDArray[np.complex128]


class Branches(NamedTuple):
    """Each is an ideal transformer at its start, followed by a pi section."""

    start: Indices
    end: Indices
    """It differs from the start."""
    ratio: Complexes
    """The start's voltage over that of the pi section's near side."""
    impedance: Complexes
    """Of the series element. It is not zero."""
    start_shunt: Complexes
    """The admittance to earth on the near side, behind the transformer."""
    end_shunt: Complexes


class Element(NamedTuple):
    """A load or a static generator."""

    number: int
    """Its index in the file's table."""
    name: str
    node: int
    power: complex
    """What it puts into the grid at a factor of 1. So a load's is negative."""


class Slack(NamedTuple):
    """An external grid, which holds its node at a given voltage."""

    number: int
    node: int
    magnitude: float
    angle: float
    """In radians."""


class Rating(NamedTuple):
    """Gives a loading in percent: the larger of the currents at a branch's ends, each times its factor."""

    branch: int
    start_factor: float
    end_factor: float


class Bus(NamedTuple):
    """What the file says of a bus besides its connections. No verdict depends on it."""

    name: str
    kv: float
    position: tuple[float, float] | None
    band: tuple[float, float] | None
    """Its `min_vm_pu` and `max_vm_pu`."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The nodes and branches, and what is connected to them."""

    shunts: Complexes
    """[nodes]: the admittance to earth."""
    branches: Branches
    slacks: tuple[Slack, ...]
    """No two share a node."""
    loads: tuple[Element, ...]
    sgens: tuple[Element, ...]
    buses: Mapping[int, int]
    """The node of each energised bus, by its index in the file."""
    ratings: Mapping[str, Rating]
    """By the name of the loading, such as `loading_line_3`."""
    missing: Mapping[str, str]
    """Why a quantity does not exist, such as `vm_7` of a bus that is out of service."""
    fixed: tuple[Element, ...] = ()
    """Constant powers that have no factor: storage, motors and wards."""
    details: Mapping[int, Bus] = field(default_factory=dict)
    """Of each energised bus."""
    warnings: tuple[str, ...] = ()
    net: Net | None = field(default=None, repr=False)
    """The tables that it was read from, for replaying a counterexample in pandapower."""

    @property
    def node_count(self) -> int:
        return len(self.shunts)

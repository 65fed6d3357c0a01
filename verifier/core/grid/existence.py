"""Proves that the power flow has a high-voltage solution for every feed in a box, and bounds it roughly.

With w the voltages at no load and Z the impedance matrix, the solutions are the fixed points of
`V = w + Z conj(S / V)`. Let `x` be the largest row sum of `abs(Z[i, j] S[j] / (w[i] w[j]))`. If `x < 1/4`,
that map is a contraction of the set where `abs(V - w) <= abs(w) / 2`, so the set holds just one solution
(Banach's theorem, as in Wang, Bernstein, Le Boudec and Paolone, 2018). That one is the high-voltage solution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.grid.feed import Source, centre_and_radius, largest_powers
from verifier.core.grid.grid import Grid
from verifier.core.grid.inverse import Inverse, Matrix, product_error
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP
from verifier.runtime.arrays import Floats

_LARGEST_SUM = 0.2499
"""Soundness: below a quarter by more than the rounding of what is computed from it."""


class RoughBounds(NamedTuple):
    """Of the high-voltage solutions on a box."""

    magnitudes: Interval
    """[nodes]."""
    angles: Floats
    """[nodes]: how far a voltage's angle may be from the node's reference angle."""
    currents: Floats
    """[branches]: the most that flows through the series element."""


class NoLoad:
    """A grid's impedance matrix, and its voltages at no load as a linear function of the slacks'."""

    def __init__(self, grid: Grid) -> None:
        self._grid, slacks = grid, np.array([slack.node for slack in grid.slacks])
        self._is_slack = np.isin(np.arange(grid.node_count), slacks)
        self._inverse = Inverse(self._admittances())
        phasors = Matrix(grid.node_count, len(slacks), complex)
        phasors.add(slacks, np.arange(len(slacks)), np.exp(1j * np.array([s.angle for s in grid.slacks])))
        self._voltages, error = self._inverse.solve(phasors)
        self._error = error + product_error(len(slacks) + 4) * np.abs(self._voltages)
        self.reference_angles: Floats = np.angle(self._voltages.sum(axis=1))
        self._drops = np.abs(self._across(self._inverse.values))

    def _admittances(self) -> Matrix:
        """Builds the nodal admittance matrix, in which a slack's row only reads its voltage."""
        grid, nodes = self._grid, np.arange(self._grid.node_count)
        start, end, ratio, impedance, start_shunt, end_shunt = grid.branches
        series, squared = 1 / impedance, np.abs(ratio) ** 2
        matrix = Matrix(grid.node_count, grid.node_count, complex)
        for rows, columns, terms in (
            (nodes, nodes, grid.shunts),
            (start, start, series / squared),
            (start, start, start_shunt / squared),
            (start, end, -series / ratio.conj()),
            (end, start, -series / ratio),
            (end, end, series),
            (end, end, end_shunt),
        ):
            matrix.add(rows, columns, terms * ~self._is_slack[rows])
        matrix.add(nodes, nodes, self._is_slack)
        return matrix

    def _across(self, voltages: Floats) -> Floats:
        """Returns the voltages across the series elements, for each column of node voltages."""
        branches = self._grid.branches
        return np.asarray(voltages[branches.start] / branches.ratio[:, None] - voltages[branches.end])

    @np.errstate(all="ignore")
    def bounds(self, sources: Sequence[Source], box: Interval) -> RoughBounds | None:
        """Returns None unless a solution is shown to exist for every feed in the box."""
        count, inverse, branches = len(self._grid.slacks), self._inverse, self._grid.branches
        slacks, spread = centre_and_radius((box[0][:count], box[1][:count]))
        turned = self._voltages * np.exp(-1j * self.reference_angles)[:, None]
        highest_slacks = np.abs(slacks) + spread
        error = self._error @ highest_slacks * ROUND_UP
        least = (turned.real @ slacks - np.abs(turned.real) @ spread * ROUND_UP - error) / ROUND_UP
        most = (np.abs(turned) @ highest_slacks + error) * ROUND_UP
        powers = largest_powers(self._grid, sources, (box[0][count:], box[1][count:])) * ~self._is_slack
        sums = inverse.size_times(powers / least) / least * ROUND_UP
        if not ((least > 0).all() and sums.max() <= _LARGEST_SUM):
            return None
        # The map takes a deviation of r to `x / (1 - r)`, so the lesser fixed point of that bounds it.
        deviation = (0.5 - np.sqrt(0.25 - sums.max())) * ROUND_UP + 2.0**-40
        deviations = sums / (1 - deviation) * ROUND_UP
        lowest, highest = least * (1 - deviations) / ROUND_UP, most * (1 + deviations) * ROUND_UP
        angles = np.arcsin(deviations) + (np.abs(turned.imag) @ highest_slacks + error) / least

        injected = powers / lowest
        error += inverse.error_times(injected) + product_error(4) * inverse.size_times(injected)
        drops = np.abs(self._across(self._voltages)) @ highest_slacks + self._drops @ injected
        drops += error[branches.start] / np.abs(branches.ratio) + error[branches.end]
        return RoughBounds(
            (lowest, highest), angles * ROUND_UP, drops / np.abs(branches.impedance) * ROUND_UP
        )

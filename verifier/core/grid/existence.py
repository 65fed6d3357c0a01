"""Proves that the power flow has a high-voltage solution for every feed in a box, and bounds it roughly.

With w the voltages at no load and Z the impedance matrix, the solutions are the fixed points of
`V = w + Z conj(S / V)`. That map takes the voltages with `abs(V - w) <= r abs(w)` to those with `f(r)` in
place of r, where `f(r) = L + K (r / (1 - r))` and `K[i, j] = abs(Z[i, j] S[j] / (w[i] w[j]))`. L bounds how
far it moves w itself, where loads and generators cancel; the rest follows from `1/V = 1/w - (V - w)/(V w)`.
If `f(r) < r` for some vector r, then the spectral radius of f's slopes is less than 1 at its least fixed
point, since f is convex. So the map is a contraction of that set in a weighted norm. Its one solution moves
continuously to w as all powers shrink to zero: it is the high-voltage solution. Wang, Bernstein, Le Boudec
and Paolone (2018) give this argument with one r for all nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.grid.feed import Source, centre_and_radius, largest_powers, nodes_and_powers
from verifier.core.grid.grid import Complexes, Grid
from verifier.core.grid.inverse import Matrix, Numbers, product_error, solve
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP
from verifier.runtime.arrays import Floats

_LARGEST_DEVIATION = 0.5
"""Soundness: below 1, with room for the rounding of what is computed from it."""

# Tuning: no verdict's soundness depends on these. But changing them invalidates stored certificates.
_MOST_ROUNDS, _INFLATION, _LEAST_DEVIATION = 60, 1 + 2.0**-8, 2.0**-30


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
        self._grid, nodes, slacks = grid, np.arange(grid.node_count), [slack.node for slack in grid.slacks]
        self._is_slack = np.isin(nodes, slacks)
        right, diagonal = Matrix(len(nodes), len(nodes)), np.ones(len(nodes), complex)
        diagonal[slacks] = np.exp(1j * np.array([slack.angle for slack in grid.slacks]))
        right.add(nodes, nodes, diagonal)
        self._impedances, error = solve(self._admittances(), right, nodes.tolist())
        """Z, but a slack's column has the voltages that it gives alone."""
        error += product_error(len(slacks) + 4) * np.abs(self._impedances)
        self._voltages, self._error = self._impedances[:, slacks], error[:, slacks]
        self._sizes, self._impedance_error = np.abs(self._impedances) + error, error
        self._drops = np.abs(self._across(self._impedances)) + self._error_across(error)
        self.reference_angles: Floats = np.angle(self._voltages.sum(axis=1))

    def _admittances(self) -> Matrix:
        """Builds the nodal admittance matrix, in which a slack's row only reads its voltage."""
        grid, nodes = self._grid, np.arange(self._grid.node_count)
        start, end, ratio, impedance, start_shunt, end_shunt = grid.branches
        series, squared = 1 / impedance, np.abs(ratio) ** 2
        matrix = Matrix(grid.node_count, grid.node_count)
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

    def _across(self, voltages: Complexes) -> Complexes:
        """Returns the voltages across the series elements, for each column of node voltages."""
        branches = self._grid.branches
        return voltages[branches.start] / branches.ratio[:, None] - voltages[branches.end]

    def _error_across(self, errors: Floats) -> Floats:
        branches = self._grid.branches
        return np.asarray(errors[branches.start] / np.abs(branches.ratio[:, None]) + errors[branches.end])

    @np.errstate(all="ignore")
    def typical_magnitudes(self, sources: Sequence[Source], box: Interval) -> Floats:
        """Estimates the voltages in the middle of the box. Nothing but accuracy depends on them."""
        count = len(self._grid.slacks)
        middle = (box[0] + box[1]) / 2
        nodes, powers = nodes_and_powers(sources)
        unloaded, currents = self._voltages @ middle[:count], np.zeros(self._grid.node_count, complex)
        np.add.at(currents, nodes, (powers * middle[count:] / unloaded[nodes]).conj())
        loaded = unloaded + self._impedances @ (currents * ~self._is_slack)
        return np.asarray(np.fmin(np.fmax(np.abs(loaded), 0.9 * np.abs(unloaded)), 1.1 * np.abs(unloaded)))

    @np.errstate(all="ignore")
    def bounds(self, sources: Sequence[Source], box: Interval) -> RoughBounds | None:
        """Returns None unless a solution is shown to exist for every feed in the box."""
        count, branches = len(self._grid.slacks), self._grid.branches
        slacks, spread = centre_and_radius((box[0][:count], box[1][:count]))

        def largest(columns: Numbers, errors: Floats) -> Floats:
            sizes = np.abs(columns @ slacks) + np.abs(columns) @ spread + errors @ (slacks + spread)
            return np.asarray(sizes * ROUND_UP)

        turned = self._voltages * np.exp(-1j * self.reference_angles)[:, None]
        shortfall = (np.abs(turned.real) @ spread + self._error @ (slacks + spread)) * ROUND_UP
        least, most = (turned.real @ slacks - shortfall) / ROUND_UP, largest(turned, self._error)
        sideways, factors = largest(turned.imag, self._error), (box[0][count:], box[1][count:])
        powers = largest_powers(self._grid, sources, factors) * ~self._is_slack
        first = self._first_change(sources, factors, powers, (least, most), sideways)
        if not (least > 0).all() or (deviations := self._deviations(first, powers, least)) is None:
            return None
        lowest, highest = least * (1 - deviations) / ROUND_UP, most * (1 + deviations) * ROUND_UP
        angles = np.arcsin(deviations) + sideways / least
        drops = largest(self._across(self._voltages), self._error_across(self._error))
        currents = (drops + self._drops @ (powers / lowest)) / np.abs(branches.impedance)
        return RoughBounds((lowest, highest), angles * ROUND_UP, currents * ROUND_UP)

    def _first_change(
        self, sources: Sequence[Source], factors: Interval, powers: Floats, along: Interval, sideways: Floats
    ) -> Floats:
        """Bounds `abs(Z conj(S / w))`. `along` and `sideways` bound w's parts, at its reference angle."""
        (least, most), count = along, self._grid.node_count
        (nodes, each), (centre, radius) = nodes_and_powers(sources), centre_and_radius(factors)
        each, central = each * ~self._is_slack[nodes], np.zeros(count, complex)
        np.add.at(central, nodes, each * centre)
        rounding = product_error(count + len(sources) + 16) * np.abs(centre)
        spread = np.bincount(nodes, np.abs(each) * (radius + rounding), count)
        # The currents are those of the central powers at the middle voltage, and a rest.
        middle = (least + most) / 2
        currents = central.conj() * np.exp(1j * self.reference_angles) / middle
        rest = (spread + powers * (np.maximum(most - middle, middle - least) + sideways) / least) / middle
        signed = np.abs(self._impedances @ currents) + self._impedance_error @ np.abs(currents)
        return np.asarray(np.minimum(signed + self._sizes @ rest, self._sizes @ (powers / least)) * ROUND_UP)

    def _deviations(self, first: Floats, powers: Floats, least: Floats) -> Floats | None:
        """Finds an r with `f(r) < r`, where the voltages at no load are at least `least`."""
        trial = np.zeros(len(least))
        for _ in range(_MOST_ROUNDS):
            image = (first + self._sizes @ (powers * trial / (least * (1 - trial)))) / least * ROUND_UP
            if (image < trial).all():
                return trial
            trial = image * _INFLATION + _LEAST_DEVIATION
            if not trial.max() <= _LARGEST_DEVIATION:
                break
        return None

"""The power flow in branch-flow form (Baran and Wu, 1989), with an angle equation for each branch of a mesh.

Let v be a node's squared voltage magnitude and `P + jQ` the power into a branch's series element, whose
impedance is `z = r + jx`. With u the squared voltage on its near side and `a` the angle across it,

    u - v[end] = 2 (r P + x Q) - |z|² l        l = (P² + Q²) / u
    x P - r Q = c a + m                        m = sqrt(u v[end]) sin(a) - c a

and the powers balance at each node. The constant c is a typical value of that root. Only the *terms* l and m
are nonlinear, and both have a small effect. The rest is solved once, so the unknowns are linear in the
*drivers*: 1, the squared slack voltages, the sources' factors, and the terms. A branch on no loop needs no m,
since all angles behind it can be shifted alike.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from verifier.core.grid.feed import Source, nodes_and_powers
from verifier.core.grid.grid import Grid
from verifier.core.grid.inverse import Matrix, solve
from verifier.core.network.layers import ROUNDOFF
from verifier.runtime.arrays import Flags, Floats, Indices

_LARGEST_ANGLE = 32.0
"""Soundness: exceeds a sum of four angles, so it is what the rounding of such a sum is relative to."""


class Unknowns(NamedTuple):
    """Their positions."""

    squares: Indices
    """[nodes]: v."""
    active: Indices
    """[branches]: P."""
    reactive: Indices
    slack_active: Indices
    """[slacks]: the power that enters there."""
    slack_reactive: Indices
    across: Indices
    """[meshed branches]: a."""
    angles: Indices
    """[nodes]: from the reference angles, but for the shifts."""


class BranchFlow:
    """Every solution has `abs(unknowns - matrix @ drivers) <= error @ abs(drivers)`.

    The error also covers the rounding of that product in float64.
    """

    def __init__(
        self, grid: Grid, sources: Sequence[Source], reference_angles: Floats, magnitudes: Floats
    ) -> None:
        """Takes each node's reference angle, and a typical magnitude of its voltage."""
        self.grid, self.sources, branches = grid, sources, grid.branches
        self.meshed: Indices = np.flatnonzero(_is_on_loop(grid))
        nodes, count, slacks = grid.node_count, len(branches.start), len(grid.slacks)
        ends = np.cumsum([nodes, count, count, slacks, slacks, len(self.meshed), nodes])
        self.unknowns = Unknowns(*np.split(np.arange(ends[-1]), ends[:-1]))
        self.first_term = 1 + slacks + len(sources)
        self.near_factors: Floats = 1 / np.abs(branches.ratio) ** 2
        """u over `v[start]`."""
        offsets = reference_angles[branches.start] - reference_angles[branches.end] - np.angle(branches.ratio)
        self.offsets: Floats = (offsets - 2 * np.pi * np.rint(offsets / (2 * np.pi)))[self.meshed]
        """The angles across the meshed branches at the reference angles."""
        products = magnitudes[branches.start] * magnitudes[branches.end] / np.abs(branches.ratio)
        self.typical_products: Floats = products[self.meshed]
        """c of the meshed branches."""
        left, right = self._equations(int(ends[-1]), reference_angles)
        matrix, error = solve(left, right, [part[0] for part in self.unknowns if len(part)])
        self.matrix: Floats = matrix[: ends[-2]]
        self.sizes: Floats = np.abs(self.matrix)
        self.error: Floats = error[: ends[-2]]
        self.error += (matrix.shape[1] + 2) * ROUNDOFF * self.sizes

    def _equations(self, size: int, reference_angles: Floats) -> tuple[Matrix, Matrix]:
        """Writes `left @ unknowns = right @ drivers`. Each equation takes the row of one unknown."""
        grid, meshed, near = self.grid, self.meshed, self.near_factors
        start, end, _, impedance, start_shunt, end_shunt = grid.branches
        v, p, q, slack_p, slack_q, across, angles = self.unknowns
        slack_nodes = np.array([slack.node for slack in grid.slacks])
        losses = self.first_term + np.arange(len(start))
        left, right = Matrix(size, size), Matrix(size, self.first_term + len(start) + len(meshed))

        for column, terms in (
            (v[start], near),
            (v[end], -1),
            (p, -2 * impedance.real),
            (q, -2 * impedance.imag),
        ):
            left.add(p, column, terms)
        right.add(p, losses, -(np.abs(impedance) ** 2))

        products = np.ones(len(start))
        products[meshed] = self.typical_products
        for column, terms in (
            (p, impedance.imag),
            (q, -impedance.real),
            (angles[start], -products),
            (angles[end], products),
        ):
            left.add(q, column, terms)
        right.add(q[meshed], self.first_term + len(start) + np.arange(len(meshed)), 1.0)
        for column, terms in ((across, 1), (angles[start[meshed]], -1), (angles[end[meshed]], 1)):
            left.add(across, column, terms)
        for rows, factors in ((q[meshed], self.typical_products), (across, 1.0)):
            right.add(rows, 0, factors * self.offsets, size=factors * _LARGEST_ANGLE)

        left.add(slack_p, v[slack_nodes], 1.0)
        right.add(slack_p, 1 + np.arange(len(slack_nodes)), 1.0)
        left.add(slack_q, angles[slack_nodes], 1.0)
        turns = np.array([slack.angle for slack in grid.slacks]) - reference_angles[slack_nodes]
        right.add(slack_q, 0, np.angle(np.exp(1j * turns)), size=_LARGEST_ANGLE + np.abs(turns))

        at, powers = nodes_and_powers(self.sources)
        for rows, flow, supply, part in ((v, p, slack_p, np.real), (angles, q, slack_q, np.imag)):
            left.add(rows[start], flow, 1.0)
            left.add(rows[end], flow, -1.0)
            left.add(rows[start], v[start], part(start_shunt.conj()) * near)
            left.add(rows[end], v[end], part(end_shunt.conj()))
            left.add(rows, v, part(grid.shunts.conj()))
            left.add(rows[slack_nodes], supply, -1.0)
            right.add(rows[end], losses, -part(impedance))
            right.add(rows[at], 1 + len(slack_nodes) + np.arange(len(at)), part(powers))
        return left, right

    def linear_drivers(self, feeds: Floats) -> Floats:
        """Returns the drivers before the terms, for [..., feed]."""
        slacks = len(self.grid.slacks)
        return np.concatenate(
            [np.ones((*feeds.shape[:-1], 1)), feeds[..., :slacks] ** 2, feeds[..., slacks:]], -1
        )

    def terms(self, unknowns: Floats) -> Floats:
        """Computes the terms from [..., unknowns], in float64."""
        at, branches = self.unknowns, self.grid.branches
        near, across = unknowns[..., branches.start] * self.near_factors, unknowns[..., at.across]
        losses = (unknowns[..., at.active] ** 2 + unknowns[..., at.reactive] ** 2) / near
        products = near[..., self.meshed] * unknowns[..., branches.end[self.meshed]]
        angles = np.sqrt(products) * np.sin(across) - self.typical_products * across
        return np.concatenate([losses, angles], axis=-1)


def _is_on_loop(grid: Grid) -> Flags:
    """Marks the branches that are no bridges once all slacks count as one node."""
    neighbours: list[list[tuple[int, int]]] = [[] for _ in range(grid.node_count)]
    ends = [*zip(grid.branches.start.tolist(), grid.branches.end.tolist(), strict=True)]
    for branch, (start, end) in enumerate(ends):
        neighbours[start].append((end, branch))
        neighbours[end].append((start, branch))
    paths = {slack.node: 0 for slack in grid.slacks}  # Sets of branches, as bits.
    for node in (order := [*paths]):
        for other, branch in neighbours[node]:
            if other not in paths:
                paths[other] = paths[node] | 1 << branch
                order.append(other)
    # A branch of the spanning forest closes no loop: its ends' paths differ in itself alone.
    loops = reduce(or_, (paths[start] ^ paths[end] ^ 1 << k for k, (start, end) in enumerate(ends)), 0)
    return np.array([loops >> branch & 1 for branch in range(len(ends))], bool)

"""The semidefinite relaxation of a network, in coordinates that suit a first-order method.

Its unknown is the matrix of second moments of u, which is a constant and the free residuals. It maximises the
mean of one atom, as Raghunathan et al. (2018) do for ReLUs, under two sorts of constraint:

- For each free variable, the moments of its nominal pre-activation and its residual are those of some
  distribution on its activation's curve. That is our own generalisation to every continuous activation.
- Any *pair* of linear inequalities, multiplied together, has a mean of zero or more (Sherali and Adams 1990).
  Pairs of an input's bounds with a neuron's lines close most of the gap that the first sort leaves.
"""

import math

import numpy as np
from scipy import sparse

from verifier.core.certificate.compiled import quadratic
from verifier.core.certificate.compiled.quadratic import Bounds, QuadraticStep
from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layers
from verifier.core.query.circuit import Gates
from verifier.prover.semidefinite.residuals import choose_residuals, sample_corners
from verifier.prover.semidefinite.settings import Settings
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.errors import SolverError
from verifier.runtime.numerics import NOT_ZERO

ROOT_2 = math.sqrt(2)
_LINE_PADDING = 2.0**-24
"""Soundness: none is needed here. This share of a line's terms keeps it outside that of any checker."""

# Tuning: no verdict's soundness depends on these.
CONSTANT = 2.0
"""The first entry of the scaled u. The others are at most about the root of their relative importance."""
_LEAST_IMPORTANCE = 0.01
_CURVE_POINTS = 96
"""Samples of a smooth activation's curve, which span the cone of its moments."""
_MOST_FIRST_INEQUALITIES, _MOST_CUTS, _MOST_WEIGHED_ATOMS = 400, 200, 8
_FLAT = 0.05
"""A side of a curve gets only its chord if the curve passes that by less than this share of its size."""
_FLAT_PRIORITY = 0.1
_TANGENTS = (0, 1.0), (1, 1.0), (0.15, 0.5), (0.85, 0.5), (0.5, 0.4)
"""Where each line's slope lies between those at the hull's two ends, and its priority."""
_MULTIPLE_BITS, _LEAST_MULTIPLE = 10, 1e-4
"""Multiples are rounded so that they pack well, and left out below this share of the mean."""


def _moments(first: Floats, second: Floats) -> Floats:
    """Returns the symmetric product of points (constant, x, e), in an orthonormal basis."""
    (a, b, c), (d, e, f) = first, second
    mixed = (a * e + b * d) / ROOT_2, (a * f + c * d) / ROOT_2, (b * f + c * e) / ROOT_2
    return np.stack([a * d, mixed[0], mixed[1], b * e, mixed[2], c * f], axis=1)


class SemidefiniteProgram:
    """The relaxation for refuting one wire, by the atom that it implies and that is the least often true.

    The solver's *forms* are the constant, the scaled residuals, and then `rows` times those.
    """

    def __init__(
        self, layers: Layers, gates: Gates, bounds: Bounds, wire: int, lead: int | None, settings: Settings
    ) -> None:
        self.settings = settings
        self.wire, atoms, corners = wire, quadratic.assumed_atoms(gates, wire), sample_corners(layers, bounds)
        scores = corners[layers.output.start + atoms]
        order = np.argsort((scores.mean(axis=1) / (scores.std(axis=1) + NOT_ZERO)), kind="stable")
        self.lead = int(order[0]) if lead is None else atoms.tolist().index(lead)
        """Its place among the assumed atoms."""
        weighed = atoms[[self.lead, *order[order != self.lead][:_MOST_WEIGHED_ATOMS]]]
        residuals = choose_residuals(layers, bounds, corners, weighed)
        if not len(residuals.free):
            raise SolverError("no residual varies")
        self.basis = quadratic.change_basis(
            layers, bounds, residuals.free, residuals.affine_parts, residuals.partner_slopes
        )
        self.residuals = residuals = residuals.with_remainders(self.basis.curves)
        self._cut_count = min(len(bounds.cuts), _MOST_CUTS)
        self.required = quadratic.required_rows(self.basis, atoms, bounds.cuts[: self._cut_count])
        self._is_input = (residuals.free < layers.inputs) | residuals.is_product
        """A product's remainder is treated like an input."""
        self.free_inputs = int(np.count_nonzero(residuals.free < layers.inputs))
        self.radii = np.sqrt(residuals.importance / residuals.importance.mean() + _LEAST_IMPORTANCE)
        """Of the scaled residuals, which are the true ones times `scales`."""
        self.scales = self.radii / self.basis.sizes[1:]
        rows = np.concatenate([self.basis.rows[residuals.free], self.required[0]])
        self._row_offsets, self._row_norms = rows[:, 0], np.linalg.norm(rows[:, 1:] / self.scales, axis=1)
        self._row_scales = np.where(self._row_norms > 0, 1 / self._row_norms, 0.0)
        self._row_scales[np.flatnonzero(self._is_input)] = 0.0  # An input's x says nothing new.
        self.rows = rows[:, 1:] / self.scales * self._row_scales[:, None]
        """[free variable or required row, free variable]: each has the length 1, or is zero."""
        objective = self.required[0][1 + self.lead]
        self.atom_offset, self.unit = objective[0], float(np.abs(objective[1:] * self.basis.sizes[1:]).mean())
        self.objective = objective[1:] / self.scales / self.unit
        self.curve_moments, self.curve_counts = self._curve_moments()
        """[free variable, 6, point]: the first `curve_counts` of them span the cone of its moments."""
        self._line_sides, self._lines = self._choose_lines()
        self.inequalities, self._inequality_scales = self._scaled_inequalities()
        """[inequality, form]"""
        first_lines = max(settings.first_lines, 2 * self.free_inputs)
        first_inequalities = min(len(self.required[0]) + first_lines, _MOST_FIRST_INEQUALITIES)
        self.first_inequalities = min(first_inequalities, len(self._inequality_scales))

    def _curve_moments(self) -> tuple[Floats, Indices]:
        """Samples a smooth curve where it bends and where the network is. A straight piece needs only the
        three control points of its moments, since the matrix is positive semidefinite anyway.
        """
        residuals, count = self.residuals, len(self.scales)
        z, e, (mean, deviation) = residuals.grid, residuals.on_grid, residuals.typical[:, :, None]
        bends = np.sqrt(np.abs(np.diff(e, 2, axis=1))) + NOT_ZERO
        nearness = 1 / (1 + ((z[:, 1:-1] - mean) / (2 * deviation + z[:, 1:2] - z[:, :1])) ** 2)
        density = sum(
            part / part.sum(axis=1, keepdims=True) for part in (bends, nearness, np.ones_like(bends))
        )
        levels, first = np.linspace(0, 3, _CURVE_POINTS), np.empty((count, _CURVE_POINTS), np.int64)
        for places, totals in zip(first, np.cumsum(density, axis=1), strict=True):
            places[:] = 1 + np.searchsorted(totals, levels)
        first[:, 0], first[:, -1] = 0, z.shape[1] - 1
        second, is_straight = first.copy(), self._is_input | (residuals.activations == Activation.RELU)
        corner = np.where(self._is_input, 0, e.argmin(axis=1))[is_straight, None]
        places = np.column_stack([0 * corner, corner, first[is_straight, -1]])
        first[is_straight, :5] = places[:, [0, 0, 1, 1, 2]]
        second[is_straight, :5] = places[:, [0, 1, 1, 2, 2]]
        x = (z - self._row_offsets[:count, None]) * self._row_scales[:count, None]
        points = np.array([np.full(z.shape, CONSTANT), x, e * self.scales[:, None]])
        moments = _moments(*(np.take_along_axis(points, at[None], axis=2) for at in (first, second)))
        moments /= np.linalg.norm(moments, axis=1, keepdims=True)
        return np.ascontiguousarray(moments), np.where(is_straight, 5, _CURVE_POINTS)

    def _choose_lines(self) -> tuple[Indices, Floats]:
        """Takes, on each side of a curve, its chord or else some tangents of its convex hull."""
        residuals, sides, tilts, priorities = self.residuals, [], [], []
        z, places = residuals.grid, np.arange(len(self.scales))
        importance, is_smooth = residuals.importance, residuals.activations != Activation.RELU
        for is_above, sign in enumerate((1, -1)):
            e = sign * residuals.on_grid
            is_flat = e.min(axis=1) > np.minimum(e[:, 0], e[:, -1]) - _FLAT * np.abs(e).max(axis=1)
            left = np.nanmin((e[:, 1:] - e[:, :1]) / (z[:, 1:] - z[:, :1]), axis=1)
            right = np.nanmax((e[:, :-1] - e[:, -1:]) / (z[:, :-1] - z[:, -1:]), axis=1)
            priority = np.where(residuals.is_product, 1.0, _FLAT_PRIORITY) * importance
            priority[: self.free_inputs] = self.settings.input_priority * (
                importance[: self.free_inputs] + NOT_ZERO
            )
            lines = [(0 * left, is_flat, priority)]
            for share, weight in _TANGENTS:
                is_wanted = ~is_flat & (is_smooth | (share in (0, 1)))
                lines.append((left + share * (right - left), is_wanted, weight * importance))
            for tilt, is_used, priority in lines:
                sides.append(2 * places[is_used] + is_above)
                tilts.append(sign * tilt[is_used])
                priorities.append(priority[is_used])
        order = np.argsort(-np.concatenate(priorities), kind="stable")[: self.settings.most_lines]
        side, tilt = np.concatenate(sides)[order], np.concatenate(tilts)[order]
        variables, curves = residuals.free[side // 2], self.basis.curves
        below, above = quadratic.residual_bands(curves, variables, tilt).T
        padding = _LINE_PADDING * (above - below + np.abs(curves.offset[variables]))
        return side, np.column_stack([tilt, np.where(side % 2, above + padding, below - padding)])

    def _scaled_inequalities(self) -> tuple[sparse.csr_array, Floats]:
        """Writes each inequality in the forms, with the length 1. The objective is left out."""
        count = len(self.scales)
        places, is_above = np.divmod(self._line_sides, 2)
        tilts, intercepts = self._lines.T
        required, signs = count + np.arange(len(self.required[0])), 2.0 * is_above - 1
        rows, of_row = np.append(required, places), np.append(np.ones(len(required)), signs * tilts)
        of_constant = of_row * self._row_offsets[rows] + np.append(0 * required, signs * intercepts)
        of_residual = np.append(0 * required, -signs / self.scales[places])
        entries = np.column_stack([of_constant / CONSTANT, of_residual, of_row * self._row_norms[rows]])
        norms = np.linalg.norm(entries, axis=1)
        scales = np.where(norms > 0, 1 / norms, 0.0)
        scales[1 + self.lead] = 0.0
        columns = np.column_stack([0 * rows, 1 + rows % count, 1 + count + rows])
        stored = (entries * scales[:, None]).ravel(), columns.ravel(), 3 * np.arange(len(rows) + 1)
        return sparse.csr_array(stored, shape=(len(rows), 1 + count + len(self.rows))), scales

    def step(self, of_pairs: Floats, of_moments: Floats) -> QuadraticStep:
        """Turns multipliers into operands, in the atom's units. The quadratics lack constants."""
        is_kept = of_pairs > _LEAST_MULTIPLE * of_pairs.mean()
        multiples = self.unit * is_kept * of_pairs * self._inequality_scales[: self.first_inequalities, None]
        multiples = multiples.astype(np.float64) * self._inequality_scales
        multiples[0, 1 + self.lead] = 1.0
        pairs = np.flatnonzero(multiples)
        mantissas, exponents = np.frexp(multiples.ravel()[pairs])
        rounded = np.ldexp(np.round(np.ldexp(mantissas, _MULTIPLE_BITS)), exponents - _MULTIPLE_BITS)
        count = len(self.scales)
        centres, along, across = self._row_offsets[:count], self._row_scales[:count], self.scales
        _, x, e, xx, xe, ee = self.unit * of_moments.T
        x, e = ROOT_2 * CONSTANT * x * along, ROOT_2 * CONSTANT * e * across
        xx, xe, ee = xx * along**2, ROOT_2 * xe * along * across, ee * across**2
        return QuadraticStep(
            wire=self.wire,
            free=self.residuals.free,
            cut_count=self._cut_count,
            line_sides=self._line_sides,
            first_inequalities=self.first_inequalities,
            pairs=pairs,
            affine_parts=self.residuals.affine_parts,
            quadratics=np.column_stack([0 * x, x - 2 * xx * centres, e - xe * centres, xx, xe, ee]),
            lines=self._lines,
            multiples=rounded,
            partner_slopes=self.residuals.partner_slopes,
        )

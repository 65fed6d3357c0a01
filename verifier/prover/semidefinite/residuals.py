"""Chooses each variable's residual, and which residuals are free: those that matter most to an atom."""

from typing import NamedTuple

import numpy as np

from verifier.core.certificate.compiled.quadratic import Bounds, partners_of
from verifier.core.certificate.compiled.residuals import Curves
from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layers
from verifier.runtime.arrays import Flags, Floats, Indices

# Tuning: no verdict's soundness depends on these.
_MOST_FREE = 1536
"""The time of an eigendecomposition grows with the cube of this."""
_GRID = np.linspace(0, 1, 385)
_CORNERS = 48
"""Gradients are sampled at so many corners of the box."""
_CHORD_SHARE = 0.1
"""This share of a neuron's chord is mixed into its slopes, so that one which is flat at all corners
counts."""
_STRAIGHT = 1e-12
"""A residual that is smaller, for the size of the value, is only rounding."""


class Residuals(NamedTuple):
    """Each variable's affine part, and the sampled curves of the free variables' residuals."""

    affine_parts: Floats
    """[input or neuron, 2]: the slope of its chord, and the offset that centres its residual."""
    free: Indices
    importance: Floats
    """[free variable]: how far its residual moves the atom."""
    activations: Indices
    grid: Floats
    """[free variable, point]: pre-activations across its range, and in `on_grid` their residuals."""
    on_grid: Floats
    typical: Floats
    """[2, free variable]: the mean and the deviation of its pre-activation over corners of the box."""
    atom_deviation: float
    partner_slopes: Floats
    """[product]: with its slope, the plane that touches it at the middle of its factors' bounds."""
    is_product: Flags
    """[free variable]"""

    def with_remainders(self, curves: Curves) -> "Residuals":
        """Gives each product's remainder the range that the checker has found for it."""
        products, grid, on_grid = self.free[self.is_product], self.grid.copy(), self.on_grid.copy()
        grid[self.is_product] = np.linspace(curves.low[products], curves.high[products], len(_GRID)).T
        on_grid[self.is_product] = grid[self.is_product] - curves.offset[products, None]
        return self._replace(grid=grid, on_grid=on_grid)


def activate(activations: Indices, z: Floats, slopes: bool = False) -> Floats:
    """Applies each row's activation, or its derivative. A product is left for the caller to multiply."""
    result = np.empty_like(z)
    activations = np.where(activations == Activation.PRODUCT, Activation.IDENTITY, activations)
    for code in np.unique(activations).tolist():
        traits, rows = Activation(code).traits, activations == code
        result[rows] = (traits.slope if slopes else traits.value)(z[rows])
    return result


def sample_corners(layers: Layers, bounds: Bounds) -> Floats:
    """Returns [variable, corner]: the pre-activations at the same few corners of any box."""
    inputs, size = layers.inputs, layers.output.start + layers.output.size
    z, values = np.zeros((2, size, _CORNERS))
    is_high = np.random.default_rng(0).random((inputs, _CORNERS)) < 0.5
    z[:inputs] = values[:inputs] = np.where(is_high, bounds.high[:inputs, None], bounds.low[:inputs, None])
    for layer in (*layers.hidden, layers.output):
        at = slice(layer.start, layer.start + layer.size)
        z[at] = layer.affine(layer.entries.coefficients, values[layer.first_read : layer.start].T).T
        values[at], are_products = activate(layer.activations, z[at]), layer.partners >= 0
        values[at][are_products] *= values[layer.partners[are_products]]
    return z


def _sensitivities(layers: Layers, slopes: Floats, along: Floats, atom: int) -> Floats:
    """Returns the root mean square of the atom's derivative in each value, given slopes by corner.

    `along` has each product's slope along its partner.
    """
    output = layers.output
    gradients = np.zeros((output.start + output.size, _CORNERS))
    gradients[output.start + atom] = 1.0
    for layer in (output, *reversed(layers.hidden)):
        at = slice(layer.start, layer.start + layer.size)
        products = layer.start + np.flatnonzero(layer.partners >= 0)
        np.add.at(
            gradients, layer.partners[products - layer.start], along[products, None] * gradients[products]
        )
        of_z = gradients[at] if layer is output else gradients[at] * slopes[at]
        gradients[layer.first_read : layer.start] += layer.transposed_times(
            layer.entries.coefficients, of_z.T
        ).T
    return np.asarray(np.sqrt(np.mean(gradients[: output.start] ** 2, axis=1)))


def choose_residuals(layers: Layers, bounds: Bounds, corners: Floats, atoms: Indices) -> Residuals:
    """Weighs the variables for the first of these atoms, and a little for the others."""
    inputs, count = layers.inputs, layers.output.start
    activations = np.concatenate(
        [np.full(inputs, Activation.IDENTITY), *(x.activations for x in layers.hidden)]
    )
    low, high = bounds.low[:count], bounds.high[:count]
    grid = low[:, None] + (high - low)[:, None] * _GRID
    kinked = np.flatnonzero((activations == Activation.RELU) & (low < 0) & (high > 0))
    grid[kinked, 1 + np.abs(grid[kinked, 1:-1]).argmin(axis=1)] = 0.0
    values = activate(activations, grid)
    chords = np.where(high > low, (values[:, -1] - values[:, 0]) / (high - low), 0.0)
    chords[:inputs] = 0.0
    residuals = values - chords[:, None] * grid
    least, most = residuals.min(axis=1), residuals.max(axis=1)
    offsets, radii = (most + least) / 2, (most - least) / 2
    slopes = activate(activations, corners[:count], slopes=True)
    slopes += _CHORD_SHARE * (chords[:, None] - slopes)
    partners, middles = partners_of(layers), (low + high) / 2
    products, others = np.flatnonzero(partners >= 0), partners[partners >= 0]
    chords[products], offsets[products] = middles[others], -middles[products] * middles[others]
    slopes[products] = middles[others, None]
    radii[products] = (high - low)[products] * (high - low)[others] / 4
    each = [radii * _sensitivities(layers, slopes, middles, atom) for atom in atoms]
    importance = each[0] + sum(other * (each[0].sum() / (other.sum() or 1) / len(each)) for other in each[1:])
    importance[:inputs] += importance[:inputs].mean()  # An input also acts through every curvature.
    candidates = np.flatnonzero(
        radii > _STRAIGHT * np.maximum(np.abs(values).max(axis=1), np.maximum(-low, high))
    )
    free = np.sort(candidates[np.argsort(-importance[candidates], kind="stable")[:_MOST_FREE]])
    return Residuals(
        affine_parts=np.column_stack([chords, offsets]),
        free=free,
        importance=importance[free],
        activations=activations[free],
        grid=grid[free],
        on_grid=residuals[free] - offsets[free, None],
        typical=np.array([corners[free].mean(axis=1), corners[free].std(axis=1)]),
        atom_deviation=float(corners[count + atoms[0]].std()),
        partner_slopes=middles[products],
        is_product=partners[free] >= 0,
    )

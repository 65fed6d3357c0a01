"""The rounding envelope: encloses what the deployed model may compute at given points, in midpoint form."""

import numpy as np

from verifier.core.network.activations import RELATIVE, Activation, runtime_error
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW, Layer, Layers
from verifier.runtime.arrays import Floats


def enclose_points(layers: Layers, points: Floats) -> tuple[Floats, Floats]:
    """Encloses the outputs: centres and radii, [points, outputs].

    They are NaN or infinite after an overflow, or where an argument may be outside its function's domain.
    """
    return enclose_preactivations(layers, points)[-1]


def enclose_preactivations(
    layers: Layers, points: Floats, leeway: Floats | float = 0.0
) -> list[tuple[Floats, Floats]]:
    """Encloses each layer's pre-activations, the outputs last, at inputs within `leeway` of the points."""
    centres, radii = np.zeros((2, layers.output.start, len(points))).transpose(0, 2, 1)
    centres[:, : layers.inputs], radii[:, : layers.inputs] = points, leeway
    enclosures = []
    with np.errstate(all="ignore"):
        for layer in layers.hidden:
            centre, radius = _preactivations(layer, centres, radii)
            enclosures.append((centre, radius))
            for code in set(layer.activations.tolist()):
                neurons = np.flatnonzero(layer.activations == code)
                roundoff = layer.roundoff[neurons].max()
                value, spread = _activate(Activation(code), roundoff, centre[:, neurons], radius[:, neurons])
                if code == Activation.PRODUCT:
                    partners = layer.partners[neurons]
                    value, spread = _product(value, spread, centres[:, partners], radii[:, partners])
                centres[:, layer.start + neurons], radii[:, layer.start + neurons] = value, spread
        return [*enclosures, _preactivations(layers.output, centres, radii)]


def _preactivations(layer: Layer, centres: Floats, radii: Floats) -> tuple[Floats, Floats]:
    centre, radius = centres[:, layer.first_read : layer.start], radii[:, layer.first_read : layer.start]
    entries = layer.entries
    spread = layer.affine(entries.preactivation_error, np.abs(centre) + radius)
    spread += layer.times(entries.abs_coefficients, radius)
    return layer.affine(entries.coefficients, centre), spread * ROUND_UP + UNDERFLOW


def _product(x: Floats, x_radius: Floats, y: Floats, y_radius: Floats) -> tuple[Floats, Floats]:
    spread = np.abs(x) * y_radius + x_radius * (np.abs(y) + y_radius) + ROUNDOFF * np.abs(x * y)
    return x * y, spread * ROUND_UP + UNDERFLOW


def _activate(kind: Activation, roundoff: float, centre: Floats, radius: Floats) -> tuple[Floats, Floats]:
    if kind in (Activation.IDENTITY, Activation.FACTOR, Activation.PRODUCT):
        return centre, radius
    if kind is Activation.RELU:
        return np.maximum(centre, 0), np.clip((centre + radius) * ROUND_UP, 0, radius)
    if kind is Activation.STEP:
        is_clear = np.abs(centre) > radius
        return np.where(is_clear, centre > 0, 0.5), np.where(is_clear, 0, 0.5)
    if kind is Activation.CEIL or kind.traits.growth == RELATIVE:
        low, high = np.nextafter(centre - radius, -np.inf), np.nextafter(centre + radius, np.inf)
        (least, most), value = kind.traits.image(low, high), kind.traits.value(centre)
        spread = np.maximum(most - value, value - least) * ROUND_UP
        return value, np.where(kind.traits.is_defined(low, high), spread, np.inf)
    size = np.abs(centre) + radius
    error = runtime_error(kind, roundoff + ROUNDOFF, size)  # The runtime's, and that of our float64 formula.
    return kind.traits.value(centre), kind.traits.slope_bound(size) * radius + error + UNDERFLOW

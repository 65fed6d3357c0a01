"""Encloses layers on a small box by affine arithmetic (Comba and Stolfi, 1993), with the model's rounding.

Each value is affine in symbols that range from -1 to 1: first the box's own, then one for each neuron's
rounding and curvature. Errors that cancel on the way to an output therefore cancel in its enclosure too.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import POLE, RELATIVE, WAVE, Activation, runtime_error
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW, Layer, Layers
from verifier.runtime.arrays import Flags, Floats, Indices

_OWN_ERROR = 16 * ROUNDOFF
"""Soundness: times the sizes of its terms, more than the rounding of any formula for one neuron."""
_LEAST_WIDTH = 2.0**-44
"""Soundness: with this relative radius, the rounded ends of a range are equally far off, to within 1%."""

# Tuning: errors that get no symbol are carried as intervals, which is only looser.
_MOST_COEFFICIENTS = 2**23


class Zonotope(NamedTuple):
    """Each value is within `rest` of `centres + symbols @ generators`, for one vector of symbols."""

    centres: Floats
    generators: Floats
    """[symbols, values]"""
    rest: Floats

    @property
    def radii(self) -> Floats:
        return np.asarray((np.abs(self.generators).sum(axis=0) + self.rest) * ROUND_UP)

    @property
    def sizes(self) -> Floats:
        return np.asarray((np.abs(self.centres) + self.radii) * ROUND_UP)

    def part(self, which: slice | Flags | Indices) -> "Zonotope":
        return Zonotope(self.centres[which], self.generators[:, which], self.rest[which])


@np.errstate(all="ignore")
def enclose_box(layers: Layers, box: Zonotope) -> Zonotope | None:
    """Encloses the outputs. Returns None unless every neuron is surely continuous and finite on the box."""
    variables, used = layers.output.start, len(box.generators)
    symbols = used + min(layers.neuron_count, _MOST_COEFFICIENTS // variables)
    values = Zonotope(np.zeros(variables), np.zeros((symbols, variables)), np.zeros(variables))
    inputs = slice(layers.inputs)
    values.centres[inputs], values.generators[:used, inputs], values.rest[inputs] = box
    for layer in layers.hidden:
        known = values._replace(generators=values.generators[:used])
        new = _activated(layer, _preactivations(layer, known), known)
        own = layer.start + np.arange(layer.size)
        values.centres[own], values.generators[:used, own], values.rest[own] = new
        named = own[: symbols - used]
        values.generators[used + np.arange(len(named)), named], values.rest[named] = values.rest[named], 0
        used += len(named)
    outputs = _preactivations(layers.output, values)
    return outputs if np.isfinite(values.sizes).all() and np.isfinite(outputs.sizes).all() else None


def _preactivations(layer: Layer, values: Zonotope) -> Zonotope:
    """Applies the weights. One bound covers the model's rounding and that of the products here."""
    read, entries = values.part(slice(layer.first_read, layer.start)), layer.entries
    rest = layer.affine(entries.preactivation_error, read.sizes)
    rest += layer.times(entries.abs_coefficients, read.rest)
    return Zonotope(
        layer.affine(entries.coefficients, read.centres),
        layer.times(entries.coefficients, read.generators),
        rest * ROUND_UP + UNDERFLOW,
    )


def _activated(layer: Layer, z: Zonotope, values: Zonotope) -> Zonotope:
    radii, sizes = z.radii + _LEAST_WIDTH * z.sizes, z.sizes
    slopes, centres, errors = np.zeros((3, layer.size))
    for code in set(layer.activations.tolist()):
        own = layer.activations == code
        line = _line(Activation(code), z.centres[own], radii[own], layer.roundoff[own].max())
        slopes[own], centres[own], errors[own] = line
    # With a and b the deviations from the centres c and d, (c + a)(d + b) = cd + da + cb + ab.
    own = layer.activations == Activation.PRODUCT
    partners = values.part(layer.partners[own])
    slopes[own], centres[own] = partners.centres, z.centres[own] * partners.centres
    errors[own] = radii[own] * partners.radii + sizes[own] * (partners.rest + _OWN_ERROR * partners.sizes)
    generators = z.generators * slopes
    generators[:, own] += z.centres[own] * partners.generators
    errors += np.abs(slopes) * (z.rest + _OWN_ERROR * sizes) + _OWN_ERROR * np.abs(centres)
    return Zonotope(centres, generators, errors * ROUND_UP + UNDERFLOW)


def _line(kind: Activation, centre: Floats, radius: Floats, roundoff: float) -> tuple[Floats, Floats, Floats]:
    """Returns a line's slope and its value at the centre, and how far the neuron may be from it.

    That is infinite where the neuron may jump.
    """
    low, high, zeros = centre - radius, centre + radius, np.zeros_like(centre)
    if kind in (Activation.IDENTITY, Activation.FACTOR, Activation.PRODUCT):
        return zeros + 1, centre, zeros
    if kind in (Activation.STEP, Activation.CEIL):
        first, last = kind.traits.value(low), kind.traits.value(high)
        return zeros, first, np.where(first == last, 0, np.inf)
    if kind is Activation.RELU:
        slope = np.clip(high / (high - low), 0, 1)
        gap = np.maximum(-slope * low, (1 - slope) * high) / 2
        return slope, slope * centre + gap, gap
    slope, value, error = _smooth_line(kind, low, centre, high)
    if kind.traits.growth != RELATIVE:  # Otherwise the runtime's error is in the weights that read it.
        error += runtime_error(kind, roundoff, np.maximum(-low, high))
    return slope, value, error


def _smooth_line(
    kind: Activation, low: Floats, centre: Floats, high: Floats
) -> tuple[Floats, Floats, Floats]:
    """Draws a line beside the chord, and bounds its distance by that at the ends and at the centre.

    If that is at most g, a convex or concave function stays within 3g of the line, and any other within g
    plus its distance from the chord. Where a flat line is closer, it takes that.
    """
    traits, points = kind.traits, np.array([low, centre, high])
    least, most = traits.image(points, points)
    slope = (most[2] - most[0]) / (high - low)
    rises = slope * (points - centre)
    value = ((most - rises).min(axis=0) + (most - rises).max(axis=0)) / 2
    gaps = np.maximum(most - rises - value, value + rises - least)
    gap = (gaps + _OWN_ERROR * (np.abs(most) + np.abs(rises) + np.abs(value))).max(axis=0)
    turns = [0.0] if traits.shape == POLE else traits.convex_part
    bends_one_way = np.all([(high <= turn) | (turn <= low) for turn in turns], axis=0) & (
        traits.shape != WAVE
    )
    bulge = traits.max_second_derivative * (high - low) ** 2 / 7.99
    error = np.where(bends_one_way, 3.05 * gap, gap + bulge)
    least, most = traits.image(low, high)
    is_flat = ~(error < (most - least) / 2)
    flat = np.zeros_like(slope), (least + most) / 2, (most - least) / 2
    slope, value, error = np.where(is_flat, flat, (slope, value, error))
    return slope, value, error

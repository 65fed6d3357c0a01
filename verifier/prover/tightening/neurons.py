"""Tightens the bounds of chosen neurons by a linear program each, and relaxes them on the new bounds.

This is optimisation-based bound tightening, on back-substituted rows in place of the whole relaxed network.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import CEIL, FACTOR, IDENTITY, PRODUCT, RELU, STEP
from verifier.jit.decorators import kernel
from verifier.prover.bounds.relaxation import ceiling_lines
from verifier.prover.bounds.smooth import smooth_relaxation
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.simplex import Polytope
from verifier.runtime.arrays import Flags, Floats, Indices

# Tuning: no verdict's soundness depends on these.
_DROPPED_BITS = 32
"""Of a multiple or a slope, so that a certificate packs well."""


class Extents(NamedTuple):
    """How far the pre-activations of some neurons reach on a polytope."""

    neurons: Indices
    slopes: Floats
    """[neuron, input]: the mean of its two rows."""
    highest: Floats
    """[neuron, input]: the point at which it is highest, and in `lowest` the opposite."""
    lowest: Floats
    gaps: Floats
    """The distance between its two rows."""
    uses: Indices
    """[neuron, cut]: how many of its two bounds rest on the cut."""


def least_values(checker: Checker) -> Floats:
    """Returns the lower bounds. A ceiling that was split at a whole number is above it."""
    return np.asarray(np.maximum(checker.facts.low, np.nextafter(checker.facts.exceeds, np.inf)))


def are_unstable(checker: Checker) -> Flags:
    """Marks the variables whose bounds shape a relaxation."""
    kinds, low, high = checker.arrays.activation, least_values(checker), checker.facts.high
    are_fixed = np.where(
        kinds == CEIL, np.ceil(low) == np.ceil(high), (low >= 0) & (kinds == RELU) | (high <= 0)
    )
    return np.asarray((kinds != IDENTITY) & ~(are_fixed & ((kinds == RELU) | (kinds == CEIL))))


def tighten_neurons(checker: Checker, polytope: Polytope, cuts: Indices, neurons: Indices) -> Extents:
    """Bounds neurons of one layer. `cuts` are the checker's numbers for those of the polytope."""
    facts, arrays, rows = checker.facts, checker.arrays, checker.rows(neurons)
    values, points, multiples = polytope.maximise(rows.reshape(2 * len(neurons), -1))
    known = np.column_stack([facts.high[neurons], -facts.low[neurons]]).ravel()
    are_better = (values < known) & (values > -np.inf)
    high, negated = np.where(are_better, values, known).reshape(-1, 2).T
    terms, numbers = checker.terms(cuts, shortened(multiples) * are_better[:, None])

    low = np.minimum(np.maximum(-negated, least_values(checker)[neurons]), high)
    kinds, partners = arrays.activation[neurons], arrays.partner[neurons]
    slopes = np.zeros((len(neurons), 4))
    _choose_slopes(kinds, arrays.roundoff[neurons], low, high.copy(), slopes)
    are_products = kinds == PRODUCT
    slopes[are_products, :2] = (facts.low[partners] + facts.high[partners])[are_products, None] / 2
    have_numbers = ~np.isin(kinds, (RELU, STEP, FACTOR, IDENTITY))
    are_written = np.column_stack([have_numbers, have_numbers, are_products, are_products])
    words = np.rint(slopes[kinds == RELU, 0] * codes.UPPER_SLOPE_SCALE)
    skips = np.diff(neurons, prepend=arrays.inputs - 1) - 1
    checker.take(
        np.concatenate([[codes.NEURONS, len(neurons)], skips, terms, words]),
        np.concatenate([numbers, shortened(np.nan_to_num(slopes[are_written]))]),
    )
    highest, lowest, between = points[::2], points[1::2], rows[:, 0] + rows[:, 1]
    gaps = np.einsum("ij,ij->i", between[:, :-1], highest + lowest) / 2 + between[:, -1]
    mean_slopes = (rows[:, 0, :-1] - rows[:, 1, :-1]) / 2
    return Extents(
        neurons,
        mean_slopes,
        highest,
        lowest,
        gaps,
        (multiples[::2] > 0).astype(np.int64) + (multiples[1::2] > 0),
    )


def shortened(numbers: Floats) -> Floats:
    """Drops the last bits of each number, so that a certificate packs well."""
    return np.asarray((numbers.view(np.int64) >> _DROPPED_BITS << _DROPPED_BITS).view(np.float64))


@kernel
def _choose_slopes(kinds: Indices, roundoffs: Floats, low: Floats, high: Floats, slopes: Floats) -> None:
    """Writes the upper and the lower slope; for a product, those along its partner."""
    for k, kind in enumerate(kinds):
        if kind == RELU:
            slopes[k, 0] = 0.0 if high[k] <= 0 else high[k] / (high[k] - min(low[k], 0.0))
        elif kind == PRODUCT:
            slopes[k, 2] = slopes[k, 3] = (low[k] + high[k]) / 2
        elif kind == CEIL:
            slopes[k, 0], _, slopes[k, 1], _ = ceiling_lines(low[k], high[k])
        elif kind not in (STEP, FACTOR, IDENTITY):
            slopes[k, 0], _, slopes[k, 1], _ = smooth_relaxation(kind, roundoffs[k], low[k], high[k])

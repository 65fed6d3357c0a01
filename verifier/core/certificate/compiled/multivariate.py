"""The multivariate relaxation of the first layer's ReLUs (after Tjandraatmadja et al. 2020).

It gives a second bound on rows, from planes above those ReLUs that are tilted away from the best corner.
Write the inputs as the box's middle plus d. A row holds `c * (slope * z + intercept)` for such a ReLU, if its
coefficient c is positive. For any g at all, `g @ d` and the most that `relu(z) - slope * z - g @ d` comes to
on the box can stand in for the intercept. So nothing rests on how g is chosen.
"""

import numpy as np
from numpy.typing import NDArray

from verifier.core.certificate.compiled.facts import BLOCK, RELU, CheckerWorkspace, Facts, StatementArrays
from verifier.core.certificate.compiled.rows import rounding_bound, up
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, larger, load, smaller, splat, store, where_above
from verifier.runtime.arrays import Floats

_NOT_ZERO = 1e-300
"""Keeps the choice of g from dividing by zero."""


@inline
def _can_tilt(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, i: int) -> bool:
    return bool(work.is_reached[i // BLOCK] and arrays.activation[i] == RELU and 0 < facts.upper_slope[i] < 1)


@inline
def _entries(arrays: StatementArrays, i: int) -> tuple[NDArray[np.uint32], Floats]:
    first, end = arrays.row_start[i], arrays.row_start[i + 1]
    return arrays.columns[first:end], arrays.weights[first:end]


@routine
def _choose_shares(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, end: int) -> None:
    """Chooses how much of the tilt that the ReLUs offer each input needs, with the sign of its slope."""
    slopes, shares, zero = work.input_slopes, work.tilt_shares, splat(0.0)
    for j in range(arrays.inputs):
        store(shares, j * LANES, splat(_NOT_ZERO))
    for i in range(arrays.inputs, end):
        if _can_tilt(arrays, facts, work, i):
            slope = facts.upper_slope[i]
            offer = larger(load(work.coefficients, i * LANES), zero) * splat(min(slope, 1 - slope))
            columns, weights = _entries(arrays, i)
            for k in range(len(columns)):
                at = int(columns[k]) * LANES
                store(shares, at, load(shares, at) + offer * splat(abs(weights[k])))
    for j in range(arrays.inputs):
        share = load(slopes, j * LANES) / load(shares, j * LANES)
        store(shares, j * LANES, larger(smaller(share, splat(1.0)), splat(-1.0)))


@routine
def multivariate_maxima(arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, last: int) -> None:
    """Bounds each of `work.rows` on the box, into `work.constants`.

    `work.coefficients` must be those that gave the rows, for the neurons up to `last`.
    """
    inputs, zero, one = arrays.inputs, splat(0.0), splat(1.0)
    slopes, shares, tilted = work.input_slopes, work.tilt_shares, work.tilted_slopes
    middles, radii = work.value_lows, work.value_highs  # Free between interval passes.
    end = max(inputs, min(last + 1, arrays.first_layer_end))
    for lane in range(LANES):
        work.constants[lane] = work.rows[lane, inputs]
        for j in range(inputs):
            slopes[j, lane] = tilted[j, lane] = work.rows[lane, j]
    most = load(work.constants, 0)
    mass = abs(most)
    for j in range(inputs):
        middles[j] = (facts.low[j] + facts.high[j]) / 2
        radii[j] = up(max(facts.high[j] - middles[j], middles[j] - facts.low[j]))
        most = most + load(slopes, j * LANES) * splat(middles[j])
        mass = mass + abs(load(slopes, j * LANES)) * splat(abs(middles[j]) + radii[j])
    _choose_shares(arrays, facts, work, end)
    for i in range(inputs, end):
        if not _can_tilt(arrays, facts, work, i):
            continue
        slope, intercept = splat(facts.upper_slope[i]), facts.upper_intercept[i]
        (columns, weights), centre = _entries(arrays, i), arrays.bias[i]
        both = difference = zero
        for k in range(len(columns)):
            j = int(columns[k])
            term = load(shares, j * LANES) * splat(weights[k] * facts.radii[j])
            both, difference = both + abs(term), difference + term
            centre += weights[k] * middles[j]
        along = larger(both + difference, splat(_NOT_ZERO))
        across = larger(both - difference, splat(_NOT_ZERO))
        amount = smaller(along * slope, across * (one - slope))
        first, second = amount / along, amount / across
        # The ReLU less `slope * z` is the larger of `(1 - slope) * z` and `-slope * z`.
        on, off = (one - slope) * splat(centre + facts.error[i]), slope * splat(facts.error[i] - centre)
        factor, size = larger(load(work.coefficients, i * LANES), zero), zero
        for k in range(len(columns)):
            j = int(columns[k])
            weight, share, radius = splat(weights[k]), load(shares, j * LANES), splat(radii[j])
            tilt = -share * abs(weight) * where_above(share * weight, zero, first, second)
            on = on + abs((one - slope) * weight - tilt) * radius
            off = off + abs(slope * weight + tilt) * radius
            size = size + (abs(weight) + abs(tilt)) * radius
            store(tilted, j * LANES, load(tilted, j * LANES) + factor * tilt)
        # Should `larger` pass over a NaN, there is one in the mass too.
        most = most + factor * (larger(on, off) - splat(intercept))
        mass = mass + factor * (size + size + abs(on) + abs(off) + splat(facts.magnitude[i] + abs(intercept)))
    for j in range(inputs):
        most = most + abs(load(tilted, j * LANES)) * splat(radii[j])
    store(work.constants, 0, most)
    store(work.masses, 0, mass)
    for lane in range(LANES):
        work.constants[lane] += rounding_bound(work.masses[lane], 4 * end + 16)

"""Tightens a bound by relaxing each first-layer ReLU as a function of all inputs, not of one number.

The upper line touches its ReLU at only two corners of the box, and a row is seldom highest at either. A whole
family of planes through those two corners stays above the ReLU on the box (Tjandraatmadja et al. 2020). We
"tilt" the line into one that leans away from the row's best corner, by a closed-form choice of our own.
The more inputs there are, the more that takes off the bound.
"""

from verifier.jit.decorators import routine
from verifier.jit.simd import LANES, broadcast, larger, load, multiply_add, smaller, splat, store, where_above
from verifier.prover.bounds.back_substitution import RELU
from verifier.prover.bounds.net import BackSubstitution, Net
from verifier.prover.bounds.workspace import Multivariate, RowBatch, Subproblem, TiltableRelu
from verifier.runtime.arrays import Floats
from verifier.runtime.numerics import NOT_ZERO

_PADDING = 2.0**-30
"""Soundness: a share of a pre-activation's terms. It covers a million roundings, in planes and their sum."""

# Tuning: no verdict's soundness depends on these.
_FEWEST_RELUS = 4


@routine
def prepare_tilts(net: Net, sub: Subproblem, back: BackSubstitution, work: Multivariate) -> None:
    """Lists the first layer's unstable ReLUs, once they are relaxed and whenever the box has changed.

    A sparse layer has none listed: each tilt would cost as much as if it were dense.
    """
    low, high, count = sub.low, sub.high, 0
    for j in range(net.inputs):
        work.radii[j] = (high[j] - low[j]) / 2
    for i in back.live[net.inputs : 0 if net.is_sparse[1] else back.live_starts[2]]:
        slope = back.relaxations[i].upper_slope
        if net.kind[i] != RELU or not 0 < slope < 1:
            continue
        centre, radius, size = net.bias[i], sub.error[i], abs(net.bias[i]) + sub.error[i]
        for j in range(net.inputs):
            weight = net.weights[net.row_at[i] + j]
            work.weights[count, j] = weight * work.radii[j]
            centre += weight * (high[j] + low[j]) / 2
            radius += abs(work.weights[count, j])
            size += abs(weight) * max(-low[j], high[j])
        # The planes hold on the whole box, so they need its intercept even if cuts allow a lower one.
        intercept = max((1 - slope) * (centre + radius), slope * (radius - centre))
        relu: TiltableRelu = work.relus[count]
        relu.neuron, relu.slope, count = i, slope, count + 1
        relu.extra_intercept = max(intercept - back.relaxations[i].upper_intercept, 0.0) + _PADDING * size
    sub.state.tiltable_count = count if count >= _FEWEST_RELUS else 0


@routine
def tilt(work: Multivariate, count: int, coefficients: Floats, batch: RowBatch) -> None:
    """Lowers the bounds that `maximise_batch` has left for the same box, given the neurons' coefficients.

    With the box scaled to [-1, 1], a ReLU less `slope * z` is the larger of `(1 - slope) * z` and
    `-slope * z`. Give input j of the plane a coefficient of up to `slope * |weight|` against that of z, and
    the maximum of the first, less the plane, rises by just as much as that of the second falls. Up to
    `(1 - slope) * |weight|` along that of z does the opposite. So equal amounts of each leave the intercept.
    """
    shares, signed, even, odd = work.lanes[0], work.lanes[1], work.lanes[2], work.lanes[3]
    inputs, zero, one, half = len(work.radii), splat(0.0), splat(1.0), splat(0.5)
    for j in range(inputs):
        store(shares, LANES * j, splat(NOT_ZERO))
        store(even, LANES * j, zero)
        store(odd, LANES * j, zero)
    for k in range(count):
        relu: TiltableRelu = work.relus[k]
        most = larger(load(coefficients, LANES * relu.neuron), zero) * splat(min(relu.slope, 1 - relu.slope))
        for j in range(inputs):
            weight = abs(broadcast(work.weights, k * inputs + j))
            store(shares, LANES * j, multiply_add(most, weight, load(shares, LANES * j)))
    # Nothing is gained by moving a coefficient past zero, so each input takes only a share of what it could.
    for j in range(inputs):
        wanted = load(batch.with_cuts, LANES * j) * broadcast(work.radii, j)
        share = smaller(abs(wanted) / load(shares, LANES * j), one)
        store(shares, LANES * j, share)
        store(signed, LANES * j, where_above(wanted, zero, share, -share))
    cost = gain = zero
    for k in range(count):
        relu, both, difference = work.relus[k], zero, zero
        for j in range(inputs):
            weight = broadcast(work.weights, k * inputs + j)
            both = multiply_add(load(shares, LANES * j), abs(weight), both)
            difference = multiply_add(load(signed, LANES * j), weight, difference)
        factor, slope = larger(load(coefficients, LANES * relu.neuron), zero), splat(relu.slope)
        along, across = larger(both + difference, splat(NOT_ZERO)), larger(both - difference, splat(NOT_ZERO))
        amount = smaller(along * slope, across * (one - slope))
        first, second = amount / along * factor * half, amount / across * factor * half
        cost = multiply_add(factor, splat(relu.extra_intercept), cost)
        for j in range(inputs):
            weight = broadcast(work.weights, k * inputs + j)
            store(even, LANES * j, multiply_add(first + second, abs(weight), load(even, LANES * j)))
            store(odd, LANES * j, multiply_add(first - second, weight, load(odd, LANES * j)))
    for j in range(inputs):
        at = LANES * j
        before = load(batch.with_cuts, at) * broadcast(work.radii, j)
        change = load(signed, at) * load(even, at) + load(shares, at) * load(odd, at)
        gain = gain + abs(before) - abs(before - change)
    bound = load(batch.bounds, 0)
    store(batch.bounds, 0, smaller(bound - gain + cost, bound))

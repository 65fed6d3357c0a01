"""Interval arithmetic through the network, a layer at a time. It also sets the error bounds."""

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, larger, load, multiply_add, smaller, splat, total
from verifier.prover.bounds.back_substitution import RELU
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.relaxation import value_range
from verifier.prover.bounds.workspace import LARGEST_VALUE, Subproblem
from verifier.runtime.arrays import Floats


@inline
def _affine_range(net: Net, intervals: Floats, layer: int, i: int) -> tuple[float, float, float]:
    """Returns bounds on a pre-activation, and on its error.

    A term `w * v - e * abs(v)` is concave in v, so it is lowest at an end of v's range. That is tighter than
    e times the largest size, and keeps a rounded sum of squares from turning negative.
    """
    lows, highs, row = intervals[0], intervals[1], net.row_at[i]
    leasts = mosts = errors = masses = splat(0.0)
    end = 0 if net.is_sparse[layer] else net.starts[layer]
    for j in range(net.starts[net.first_read[layer]], end, LANES):
        ws = load(net.weights, row + j)
        es = load(net.weight_error, row + j)
        a = load(lows, j)
        b = load(highs, j)
        leasts = leasts + smaller(ws * a - es * abs(a), ws * b - es * abs(b))
        mosts = mosts + larger(ws * a + es * abs(a), ws * b + es * abs(b))
        sizes = larger(-a, b)
        errors, masses = multiply_add(es, sizes, errors), multiply_add(abs(ws), sizes, masses)
    least, most, error, mass = total(leasts), total(mosts), total(errors), total(masses)
    for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
        w = net.weights[row + k]
        e = net.weight_error[row + k]
        low = lows[net.columns[k]]
        high = highs[net.columns[k]]
        least += min(w * low - e * abs(low), w * high - e * abs(high))
        most += max(w * low + e * abs(low), w * high + e * abs(high))
        error, mass = error + e * max(-low, high), mass + abs(w) * max(-low, high)
    # Soundness: twice what these sums can lose to rounding. That keeps the bounds outside a checker's, too.
    rest = net.bias_error[i] + (2 * len(net.bias) + 32) * ROUNDOFF * (mass + error + abs(net.bias[i]))
    return least + net.bias[i] - rest, most + net.bias[i] + rest, (error + net.bias_error[i]) * ROUND_UP


@routine
def bound_preactivations(net: Net, intervals: Floats, sub: Subproblem, layer: int) -> bool:
    """Tightens a layer's bounds, and sets its `error`. False if a pre-activation may be too large.

    `bound_values` must have been called for all earlier layers.
    """
    for i in range(net.starts[layer], net.starts[layer + 1]):
        if not (net.kind[i] == RELU and sub.high[i] <= 0):
            least, most, sub.error[i] = _affine_range(net, intervals, layer, i)
            if not (least > -LARGEST_VALUE and most < LARGEST_VALUE):
                return False
            sub.low[i], sub.high[i] = max(sub.low[i], least), min(sub.high[i], most)
    return True


@routine
def bound_values(net: Net, intervals: Floats, sub: Subproblem, layer: int) -> bool:
    """Stores the ranges of a layer's values, from its present bounds. False if one may be too large."""
    for i in range(net.starts[layer], net.starts[layer + 1]):
        least, most = value_range(net, sub.low, sub.high, i)
        if not (least > -LARGEST_VALUE and most < LARGEST_VALUE):
            return False
        intervals[0, i], intervals[1, i] = least, most
    return True


@inline
def propagate_intervals(net: Net, intervals: Floats, sub: Subproblem) -> bool:
    """Tightens every bound in one pass. False if a value may be too large."""
    for layer in range(net.atom_layer):
        if not (
            bound_values(net, intervals, sub, layer) and bound_preactivations(net, intervals, sub, layer + 1)
        ):
            return False
    return True

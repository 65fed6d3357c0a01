"""Interval arithmetic through the network, in midpoint-radius form. It also sets the error bounds."""

import numpy as np

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, load, multiply_add, splat, total
from verifier.prover.bounds.back_substitution import CEIL, FACTOR, IDENTITY, PRODUCT, RELU, STEP
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.product import product_range
from verifier.prover.bounds.smooth import smooth_range
from verifier.prover.bounds.workspace import LARGEST_VALUE
from verifier.runtime.arrays import Floats


@inline
def _value_range(kind: int, roundoff: float, low: float, high: float) -> tuple[float, float]:
    if kind in (IDENTITY, FACTOR, PRODUCT):
        return low, high
    if kind == CEIL:
        return np.ceil(low), np.ceil(high)
    if kind == RELU:
        return max(low, 0.0), max(high, 0.0)
    if kind == STEP:
        return 1.0 if low > 0 else 0.0, 1.0 if high > 0 else 0.0
    return smooth_range(kind, roundoff, low, high)


@routine
def propagate_intervals(net: Net, intervals: Floats, low: Floats, high: Floats, error: Floats) -> bool:
    """Tightens every bound, and sets `error` from the values' sizes. False if one may be too large."""
    midpoints, radii, sizes = intervals[0], intervals[1], intervals[2]
    for layer in range(net.atom_layer + 1):
        start = net.starts[layer]
        for i in range(start, net.starts[layer + 1]):
            if layer and not (net.kind[i] == RELU and high[i] <= 0):
                centres = spreads = errors = splat(0.0)
                for j in range(net.starts[net.first_read[layer]], start, LANES):
                    weights = load(net.weights, net.row_at[i] + j)
                    centres = multiply_add(weights, load(midpoints, j), centres)
                    spreads = multiply_add(abs(weights), load(radii, j), spreads)
                    errors = multiply_add(load(net.weight_error, net.row_at[i] + j), load(sizes, j), errors)
                error[i] = (total(errors) + net.bias_error[i]) * ROUND_UP
                centre, radius = total(centres) + net.bias[i], total(spreads) + error[i]
                if not abs(centre) + radius < LARGEST_VALUE:
                    return False
                low[i], high[i] = max(low[i], centre - radius), min(high[i], centre + radius)
            least, most = _value_range(net.kind[i], net.roundoff[i], min(low[i], high[i]), high[i])
            if (partner := net.partner[i]) >= 0:
                least, most = product_range(least, most, min(low[partner], high[partner]), high[partner])
            sizes[i] = max(-least, most)
            if not sizes[i] < LARGEST_VALUE:
                return False
            midpoints[i], radii[i] = (least + most) / 2, (most - least) / 2 + 2 * ROUNDOFF * sizes[i]
    return True

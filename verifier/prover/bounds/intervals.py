"""Interval arithmetic through the network, in midpoint-radius form. It also sets the error bounds."""

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import routine
from verifier.jit.simd import LANES, load, multiply_add, splat, total
from verifier.prover.bounds.back_substitution import RELU
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.relaxation import value_range
from verifier.prover.bounds.workspace import LARGEST_VALUE
from verifier.runtime.arrays import Floats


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
            least, most = value_range(net, low, high, i)
            sizes[i] = max(-least, most)
            if not sizes[i] < LARGEST_VALUE:
                return False
            midpoints[i], radii[i] = (least + most) / 2, (most - least) / 2 + 2 * ROUNDOFF * sizes[i]
    return True

"""Interval arithmetic through the network, in midpoint-radius form. It also sets the error bounds."""

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, load, multiply_add, splat, total
from verifier.prover.bounds.back_substitution import RELU
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.relaxation import value_range
from verifier.prover.bounds.workspace import LARGEST_VALUE
from verifier.runtime.arrays import Floats


@inline
def _affine_range(net: Net, intervals: Floats, layer: int, i: int) -> tuple[float, float, float]:
    """Returns the midpoint and the radius of a pre-activation, and the error that the radius includes."""
    midpoints, radii, sizes, row = intervals[0], intervals[1], intervals[2], net.row_at[i]
    centres = spreads = errors = splat(0.0)
    for j in range(
        net.starts[net.first_read[layer]], 0 if net.is_sparse[layer] else net.starts[layer], LANES
    ):
        weights = load(net.weights, row + j)
        centres = multiply_add(weights, load(midpoints, j), centres)
        spreads = multiply_add(abs(weights), load(radii, j), spreads)
        errors = multiply_add(load(net.weight_error, row + j), load(sizes, j), errors)
    centre, spread, error = total(centres), total(spreads), total(errors)
    for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
        j, weight = net.columns[k], net.weights[row + k]
        centre, spread = centre + weight * midpoints[j], spread + abs(weight) * radii[j]
        error += net.weight_error[row + k] * sizes[j]
    error = (error + net.bias_error[i]) * ROUND_UP
    return centre + net.bias[i], spread + error, error


@routine
def propagate_intervals(net: Net, intervals: Floats, low: Floats, high: Floats, error: Floats) -> bool:
    """Tightens every bound, and sets `error` from the values' sizes. False if one may be too large."""
    midpoints, radii, sizes = intervals[0], intervals[1], intervals[2]
    for layer in range(net.atom_layer + 1):
        for i in range(net.starts[layer], net.starts[layer + 1]):
            if layer and not (net.kind[i] == RELU and high[i] <= 0):
                centre, radius, error[i] = _affine_range(net, intervals, layer, i)
                if not abs(centre) + radius < LARGEST_VALUE:
                    return False
                low[i], high[i] = max(low[i], centre - radius), min(high[i], centre + radius)
            least, most = value_range(net, low, high, i)
            sizes[i] = max(-least, most)
            if not sizes[i] < LARGEST_VALUE:
                return False
            midpoints[i], radii[i] = (least + most) / 2, (most - least) / 2 + 2 * ROUNDOFF * sizes[i]
    return True

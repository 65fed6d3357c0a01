"""Relaxes the product of a pre-activation and its partner by a plane above it and one below.

Let u and v be the factors' distances from a centre, at most a and b in size. Then for any t from -1 to 1,
`-ab + t * (bu + av) <= uv <= ab + t * (bu - av)`. At the two ends these are McCormick's planes (McCormick
1976), and in between they are mixtures of those. Without slope optimisation, t is 0.
"""

from verifier.jit.decorators import inline
from verifier.jit.simd import Lanes, multiply_add, splat, where_above
from verifier.prover.bounds.workspace import FLOOR, Relaxation

_PADDING = 2.0**-30
"""Soundness: a share of the largest product. It covers the roundings here, and in sums of intercepts."""
_RANGE_PADDING = 2.0**-40
"""Soundness: a share of each end of a range, for its one rounding."""


@inline
def product_range(low: float, high: float, partner_low: float, partner_high: float) -> tuple[float, float]:
    """Bounds a product by its four corners, padded for rounding."""
    a, b, c, d = low * partner_low, low * partner_high, high * partner_low, high * partner_high
    least, most = min(a, b, c, d), max(a, b, c, d)
    return least - _RANGE_PADDING * abs(least) - FLOOR, most + _RANGE_PADDING * abs(most) + FLOOR


@inline
def product_intercepts(
    centre: float, radius: float, partner_centre: float, partner_radius: float
) -> tuple[float, float]:
    """Returns those of the planes above and below, for t = 0. Each slope is the other factor's centre."""
    gap = radius * partner_radius + FLOOR
    gap += _PADDING * (abs(centre) + radius) * (abs(partner_centre) + partner_radius)
    return gap - centre * partner_centre, -gap - centre * partner_centre


@inline
def mixed_planes(planes: Relaxation, factor: Lanes, alpha: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Returns both slopes and the intercept for `t = 2 * alpha - 1`: above where `factor > 0`, else below."""
    zero, t = splat(0.0), alpha + alpha - splat(1.0)
    slope, partner_slope = splat(planes.upper_slope), splat(planes.partner_slope)
    change = t * splat(planes.partner_radius)
    partner_change = t * where_above(factor, zero, splat(-planes.radius), splat(planes.radius))
    intercept = where_above(factor, zero, splat(planes.upper_intercept), splat(planes.lower_intercept))
    intercept = intercept - multiply_add(change, partner_slope, partner_change * slope)
    return slope + change, partner_slope + partner_change, intercept

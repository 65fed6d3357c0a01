"""Relaxes the product of a pre-activation and its partner by a plane above it and one below.

Any slopes will do: a product less a plane is bilinear, so its extremes on a box are at corners. The slopes
here are those of the mean of McCormick's two planes on each side (McCormick 1976).
"""

from verifier.jit.decorators import inline
from verifier.prover.bounds.workspace import FLOOR

_PADDING = 2.0**-30
"""Soundness: a share of the largest product. It covers the roundings here, and in sums of intercepts."""
_RANGE_PADDING = 2.0**-40
"""Soundness: a share of each end of a range, for its one rounding."""


@inline
def product_range(low: float, high: float, partner_low: float, partner_high: float) -> tuple[float, float]:
    a, b, c, d = low * partner_low, low * partner_high, high * partner_low, high * partner_high
    least, most = min(a, b, c, d), max(a, b, c, d)
    return least - _RANGE_PADDING * abs(least) - FLOOR, most + _RANGE_PADDING * abs(most) + FLOOR


@inline
def product_planes(
    low: float, high: float, partner_low: float, partner_high: float
) -> tuple[float, float, float, float]:
    """Returns the planes' slopes along the pre-activation and the partner, and both intercepts."""
    slope, partner_slope = (partner_low + partner_high) / 2, (low + high) / 2
    radius = max(high - partner_slope, partner_slope - low) * max(partner_high - slope, slope - partner_low)
    radius += _PADDING * max(-low, high) * max(-partner_low, partner_high) + FLOOR
    return slope, partner_slope, radius - slope * partner_slope, -radius - slope * partner_slope

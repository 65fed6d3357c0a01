"""Relaxes a neuron of any kind on the bounds of its pre-activation, and bounds its value.

An unstable ReLU gets the relaxation of CROWN and DeepPoly: the chord above it, and below it whichever of the
slopes 0 and 1 leaves the smaller area.
"""

import numpy as np

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.back_substitution import CEIL, FACTOR, IDENTITY, PRODUCT, RELU, STEP
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.product import product_intercepts, product_range
from verifier.prover.bounds.smooth import Lines, smooth_range, smooth_relaxation
from verifier.prover.bounds.workspace import Relaxation, Subproblem
from verifier.prover.proof_log import steps
from verifier.runtime.arrays import Floats

_INTERCEPT_PADDING = 2.0**-30
"""Soundness: a share of each intercept. It covers rounding in a sum of up to about a million of them."""
_CHORD_PADDING = 1 + 8 * ROUNDOFF
"""Soundness: makes the slope of a chord at least the true one, after the roundings that compute it."""
_CEILING_PADDING = 2.0**-43
"""Soundness: none is needed here. This share of a ceiling's size keeps its lines outside a checker's."""


@inline
def is_unstable(kind: int, low: float, high: float) -> bool:
    """Tells whether tighter bounds could give the neuron, or a product with it, a tighter relaxation."""
    if kind == RELU:
        return low < 0 < high
    if kind == CEIL:
        return bool(np.ceil(low) < np.ceil(high))
    return low <= 0 < high if kind == STEP else kind != IDENTITY


@inline
def needs_rows(net: Net, sub: Subproblem, i: int) -> bool:
    """Tells whether a neuron is to be bounded by back-substitution.

    One that was split at its jumps still is, where no exact search could find that the branch is empty.
    """
    is_constrained = net.kind[i] == CEIL or (net.is_steep and net.kind[i] == STEP and sub.phase[i] != 0)
    return bool(is_constrained or is_unstable(net.kind[i], sub.low[i], sub.high[i]))


@inline
def value_range(net: Net, low: Floats, high: Floats, i: int) -> tuple[float, float]:
    """Bounds a variable's value. Where bounds have crossed, no point is left and any range will do."""
    kind, least, most = net.kind[i], min(low[i], high[i]), high[i]
    if kind == RELU:
        return max(least, 0.0), max(most, 0.0)
    if kind in (IDENTITY, FACTOR):
        return least, most
    if kind == PRODUCT:
        partner = net.partner[i]
        return product_range(least, most, min(low[partner], high[partner]), high[partner])
    if kind == CEIL:
        return np.ceil(least), np.ceil(most)
    if kind == STEP:
        return 1.0 if least > 0 else 0.0, 1.0 if most > 0 else 0.0
    return smooth_range(kind, net.roundoff[i], least, most)


@inline
def ceiling_lines(low: float, high: float) -> Lines:
    """Takes flat lines or those of `z <= ceil(z) <= z + 1`, whichever are nearer at the middle."""
    least, most, middle = np.ceil(low), np.ceil(high), (low + high) / 2
    pad = _CEILING_PADDING * (1 + max(-low, high))
    upper, above = (0.0, most) if most <= middle + 1 else (1.0, 1.0)
    lower, below = (0.0, least) if least >= middle else (1.0, 0.0)
    return upper, above + pad, lower, below - pad


@inline
def _centre_and_radius(low: float, high: float, is_logged: bool) -> tuple[float, float]:
    centre = steps.rounded_middle(low, high) if is_logged else (low + high) / 2
    return centre, max(high - centre, centre - low)


@routine
def _relax_nonlinear(
    net: Net, low: Floats, high: Floats, i: int, planes: Relaxation, is_logged: bool
) -> Lines:
    kind = net.kind[i]
    if kind == CEIL:
        return ceiling_lines(low[i], high[i])
    if kind == PRODUCT:
        partner = net.partner[i]
        planes.partner_slope, planes.radius = _centre_and_radius(low[i], high[i], is_logged)
        slope, planes.partner_radius = _centre_and_radius(low[partner], high[partner], is_logged)
        above, below = product_intercepts(planes.partner_slope, planes.radius, slope, planes.partner_radius)
        return slope, above, slope, below
    lines = smooth_relaxation(kind, net.roundoff[i], low[i], high[i])
    return steps.rounded_relaxation(kind, low[i], high[i], lines) if is_logged else lines


@inline
def relax_neuron(
    net: Net, low: Floats, high: Floats, i: int, relaxation: Relaxation, is_logged: bool
) -> None:
    """Writes the neuron's relaxation. If it `is_logged`, its slopes are rounded for a certificate."""
    kind, lines = net.kind[i], (1.0, 0.0, 1.0, 0.0)
    if kind == RELU:
        if high[i] <= 0:
            lines = 0.0, 0.0, 0.0, 0.0
        elif low[i] < 0:
            slope = high[i] / (high[i] - low[i]) * _CHORD_PADDING
            lines = slope, -slope * low[i], 1.0 if high[i] > -low[i] else 0.0, 0.0
            if is_logged:
                lines = steps.rounded_relaxation(kind, low[i], high[i], lines)
    elif kind == STEP:
        lines = (0.0, 1.0, 0.0, 1.0) if low[i] > 0 else (0.0, ROUND_UP if high[i] > 0 else 0.0, 0.0, 0.0)
    elif kind not in (IDENTITY, FACTOR):
        lines = _relax_nonlinear(net, low, high, i, relaxation, is_logged)
    relaxation.upper_slope, above, relaxation.lower_slope, below = lines
    relaxation.upper_intercept = above + abs(above) * _INTERCEPT_PADDING
    relaxation.lower_intercept = below - abs(below) * _INTERCEPT_PADDING

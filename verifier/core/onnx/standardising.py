"""Builds `(x - mean) / sqrt(variance + epsilon)`, with an error that covers every usual kernel.

For n entries, the roundoff u and the mean square `q = variance + mean**2`, the computed variance is within
`(3n + 24) u q` of the true one. That holds for two passes, for Welford's updates, and for `q - mean**2`,
which cancels if the mean dwarfs the deviation and which onnxruntime has long used (Chan, Golub and LeVeque,
1983, analyse all three). The result may be computed as `x * r - mean * r`.
"""

import math
from fractions import Fraction
from typing import Unpack

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.weights import sparse_linear
from verifier.core.onnx import limits

MAX_ENTRIES = 20_000
"""Soundness: of one group, so that `(3n + 24) u` stays below 2**-8 in float32."""
_CANCELLED = 1 / 16
"""Soundness: the result counts as undefined where cancellation may take more of `variance + epsilon`."""
_EXCESS = 1.05
"""Soundness: exceeds `1 / sqrt(1 - _CANCELLED)` by more than all the other errors, which are below 1.2%."""


def standardised(x: ir.Node, count: int, epsilon: float, **origin: Unpack[build.Origin]) -> ir.Node:
    """Standardises each run of `count` entries. None then exceeds `sqrt(count - 1)` (Samuelson, 1968)."""
    limits.require_at_most(count, MAX_ENTRIES, "entries that are normalised together")
    kind, groups = origin["number_type"], np.arange(x.size) // count
    error, underflow = 1.02 * (3 * count + 24) * kind.roundoff, 4 * count * kind.smallest_normal

    def mean_of(terms: ir.Node) -> ir.Node:
        sums = sparse_linear(terms, x.size // count, groups, np.arange(x.size), 1.0, **origin)
        return build.scale(sums, Fraction(1, count), **origin)

    x = build.cast(x, **origin)
    mean = build.cast(mean_of(x), **origin)
    mean = build.inexact(mean, mean, 8 * kind.roundoff, underflow)
    deviations = build.subtract(x, build.gather([mean], groups), **origin)
    spread = build.add(mean_of(build.smooth(deviations, Activation.SQUARE, **origin)), epsilon, **origin)
    offset = build.smooth(mean, Activation.SQUARE, **origin)
    # An epsilon in float64 may be rounded to a float32 attribute.
    computed = build.inexact(spread, offset, error, underflow + abs(epsilon - float(np.float32(epsilon))))
    computed = _provided(computed, build.inexact(spread, offset, error / _CANCELLED), origin["label"])
    # This floor never acts. It keeps a loose bound on the variance from reaching the pole.
    factor = build.smooth(build.maximum(computed, (1 - _CANCELLED) * epsilon), Activation.RSQRT, **origin)
    # The share of the variance's error that is in proportion to it is moved here, where it changes no sign.
    factor = build.inexact(factor, factor, error)
    result = build.product(deviations, build.gather([factor], groups), **origin)
    return build.bounded(result, _EXCESS * math.sqrt(max(count - 1, 1)))


def _provided(x: ir.Node, margin: ir.Node, label: str) -> ir.Node:
    """Returns x, but undefined where the margin is negative. The root is needed and has no effect."""
    root = build.smooth(margin, Activation.SQRT, label=f"{label}, whose variance may cancel against its mean")
    return build.inexact(x, root, 0.0)

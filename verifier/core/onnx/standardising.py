"""Builds `(x - mean) / sqrt(variance + epsilon)`, with an error that covers every usual kernel.

For n entries, the roundoff u and the mean square `q = variance + mean**2`, the computed variance is within
`(3n + 24) u q` of the true one. That holds for two passes, for Welford's updates, and for `q - mean**2`,
which cancels if the mean dwarfs the deviation and which onnxruntime has long used (Chan, Golub and LeVeque,
1983, analyse all three). The result may be computed as `x * r - mean * r`. RMS normalisation has no mean.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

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
_EXCESS_OF_RMS = 1.01
"""Soundness: without a mean there is no cancellation, and the errors are below 0.5%."""


class Quotient(NamedTuple):
    """A normalisation and its parts. Each of the last three nodes has one entry for a group."""

    result: ir.Node
    deviations: ir.Node
    factor: ir.Node
    """What the runtime multiplies the deviations by."""
    divisor: ir.Node
    """Exactly one over that, as deployed too: its error allows for the factor's."""
    square: ir.Node
    """Exactly the divisor's square."""
    least_square: float


@dataclass(frozen=True, eq=False)
class Standardisation:
    """Normalises each run of `count` entries of x."""

    x: ir.Node
    count: int
    epsilon: float
    centres: bool
    origin: build.Origin

    @property
    def limit(self) -> float:
        """No entry exceeds `sqrt(count)`, or `sqrt(count - 1)` after centring (Samuelson, 1968)."""
        return (_EXCESS if self.centres else _EXCESS_OF_RMS) * math.sqrt(max(self.count - self.centres, 1))

    def quotient(self, unit_square: ir.Node | None = None, least_square: float = 1.0) -> Quotient:
        """Builds the result. With `unit_square`, x holds the true entries times the root of that number.

        All the errors but underflow are in proportion to that unit, so only epsilon has to be scaled.
        """
        limits.require_at_most(self.count, MAX_ENTRIES, "entries that are normalised together")
        origin, groups = self.origin, np.arange(self.x.size) // self.count
        kind, floor = origin["number_type"], (1 - _CANCELLED) * self.epsilon * least_square
        error, underflow = 1.02 * (3 * self.count + 24) * kind.roundoff, 4 * self.count * kind.smallest_normal
        deviations = build.cast(self.x, **origin)
        if self.centres:
            mean = build.cast(self._mean(deviations), **origin)
            mean = build.inexact(mean, mean, 8 * kind.roundoff, underflow)
            deviations = build.subtract(deviations, build.gather([mean], groups), **origin)
        variance = self._mean(build.smooth(deviations, Activation.SQUARE, **origin))
        shift = self.epsilon if unit_square is None else build.scale(unit_square, self.epsilon)
        spread = build.add(variance, shift, **origin)
        if self.centres:
            offset = build.smooth(mean, Activation.SQUARE, **origin)
            margin = build.inexact(spread, offset, error / _CANCELLED)
            spread = _provided(build.inexact(spread, offset, error, underflow), margin, origin["label"])
        # This floor never acts. It keeps a loose bound on the variance from reaching the pole.
        spread = build.maximum(spread, floor)
        # The share of the variance's error that is in proportion to it comes last, where it changes no sign.
        roots = (build.smooth(spread, root, **origin) for root in (Activation.RSQRT, Activation.SQRT))
        factor, divisor = (build.inexact(root, root, error) for root in roots)
        result = build.bounded(
            build.product(deviations, build.gather([factor], groups), **origin), self.limit
        )
        square = build.inexact(spread, spread, 3 * error)
        return Quotient(result, deviations, factor, divisor, square, floor * (1 - 4 * error))

    def _mean(self, terms: ir.Node) -> ir.Node:
        columns = np.arange(terms.size)
        sums = sparse_linear(
            terms, terms.size // self.count, columns // self.count, columns, 1.0, **self.origin
        )
        return build.scale(sums, Fraction(1, self.count), **self.origin)


def _provided(x: ir.Node, margin: ir.Node, label: str) -> ir.Node:
    """Returns x, but undefined where the margin is negative. The root is needed and has no effect."""
    root = build.smooth(margin, Activation.SQRT, label=f"{label}, by cancellation in its variance,")
    return build.inexact(x, root, 0.0)

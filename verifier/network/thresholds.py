"""Moves a comparison from behind a final tanh or sigmoid to the value in front of it."""

from fractions import Fraction

from flint import arb, ctx, fmpq

from verifier.network.layers import Activation

SQUASH_RANGES = {Activation.TANH: (-1, 1), Activation.SIGMOID: (0, 1)}

PRECISION = 256
"""Bits for enclosing irrational numbers."""


def to_fraction(exact: arb) -> Fraction:
    """The midpoint of a ball."""
    mantissa, exponent = exact.mid().man_exp()
    return Fraction(int(mantissa)) * Fraction(2) ** int(exponent)


def threshold_below(squash: Activation, gain: Fraction, offset: Fraction) -> Fraction | bool:
    """Solves `gain * squash(z) + offset >= 0` as `sign(gain) * z >= t`, or says it always or never holds.

    The result is t if that is rational, and otherwise less than t by about 2**-250 of its size.
    """
    low, high = SQUASH_RANGES[squash]
    share = (-offset / gain - low) / (high - low)
    share = share if gain > 0 else 1 - share
    if not 0 < share < 1:
        return share <= 0
    odds = share / (1 - share)
    if odds == 1:
        return Fraction(0)
    with ctx.workprec(PRECISION):
        # tanh(z) is the sigmoid of 2z, stretched to (-1, 1).
        return to_fraction((arb(fmpq(*odds.as_integer_ratio())).log() / (high - low)).lower())

"""Irrational constants in expressions, such as `pi` and `sqrt(2)`. Each is a node with an enclosure."""

from fractions import Fraction

from flint import arb

from verifier.core.network import build, ir
from verifier.core.network.rationals import to_fraction, to_number
from verifier.core.query.formula import LinearSum
from verifier.core.spec.numbers import MAX_EXPONENT, round_to_digits
from verifier.runtime.errors import BadInputError

OUT_OF_RANGE = "a constant in this expression is too large, too small or too long"

_DIGITS = 45
"""Soundness: a factor is rounded to so many digits, from a ball with `_BITS` correct bits. The two errors
together are far below `ir.IRRATIONAL_RADIUS`, which is 2**-128."""
_BITS = 160


class Constants:
    """Knows which sums are constant, and encloses them. Call its methods under `high_precision`."""

    def __init__(self) -> None:
        self._balls: dict[ir.Node, arb] = {}

    def enclosure(self, form: LinearSum) -> arb | None:
        """Returns a ball around the sum, or None if the sum may vary."""
        if not all(node in self._balls for node, _ in form.weights):
            return None
        terms = (self._balls[node] * to_number(weight) for (node, _), weight in form.weights.items())
        return sum(terms, arb(to_number(form.offset)))

    def as_sum(self, ball: arb) -> LinearSum | None:
        """Returns the constant in the ball, or None if the ball is too wide to stand for it."""
        if (factor := as_factor(ball)) is None:
            return None
        if ball.is_exact():
            return LinearSum({}, to_fraction(ball))
        # Two constants with one factor could differ, so they do not share a node.
        node = build.scale(build.constant(1.0), factor, irrational=True)
        self._balls[node] = ball
        return LinearSum({(node, 0): Fraction(1)}, Fraction(0))


def as_factor(ball: arb) -> Fraction | None:
    """Returns a factor for an irrational `ir.Scale`, or None if the ball is too wide for one."""
    if not ball.is_finite():
        return None
    limit = arb(10) ** (MAX_EXPONENT + 1)
    if abs(ball) > limit or 0 < abs(ball) < 1 / limit:
        raise BadInputError(OUT_OF_RANGE)
    if not ball.is_exact() and ball.rel_accuracy_bits() < _BITS:
        return None
    return Fraction(round_to_digits(to_fraction(ball), _DIGITS))

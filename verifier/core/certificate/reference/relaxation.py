"""The lines above and below a neuron's value, on the bounds of its pre-activation."""

from flint import fmpq

from verifier.core.certificate.reference.branch import IDENTITIES, ONE, ZERO, Branch, Line, TooLargeError
from verifier.core.certificate.reference.operands import Slopes
from verifier.core.certificate.reference.smooth import smooth_lines
from verifier.core.network.activations import Activation


def lines_of(branch: Branch, i: int, slopes: Slopes) -> tuple[Line, Line]:
    """Returns a line above and a line below a neuron's value on `low..high`, with these slopes if it can.

    A ReLU less a line is convex, so it is highest at an end. It is at least `s * z` for any s from 0 to 1.
    """
    activation, low, high = branch.statement.activations[i], branch.low[i], branch.high[i]
    if activation in IDENTITIES:
        return Line(ONE, ZERO), Line(ONE, ZERO)
    if activation is Activation.STEP:
        return Line(ZERO, ONE if high > 0 else ZERO), Line(ZERO, ONE if branch.is_above(i, ZERO) else ZERO)
    if activation is Activation.RELU:
        intercept = max(max(z, ZERO) - slopes.upper * z for z in (low, high))
        return Line(slopes.upper, intercept), Line(slopes.lower, ZERO)
    if activation is Activation.CEIL:
        least = fmpq(low.ceil())
        above = Line(ONE, ONE) if slopes.upper == 1 else Line(ZERO, fmpq(high.ceil()))
        below = Line(ONE, ZERO) if slopes.lower == 1 else Line(ZERO, least + int(branch.is_above(i, least)))
        return above, below
    if activation is Activation.PRODUCT:
        return _planes(branch, i, slopes)
    branch.statement.keep_to_budget()
    return smooth_lines(activation, branch.statement.roundoffs[i], low, high, slopes.upper, slopes.lower)


def _planes(branch: Branch, i: int, slopes: Slopes) -> tuple[Line, Line]:
    """Relaxes a product. Less a plane it is linear in each factor, so its extremes are at corners."""
    j = branch.statement.partners[i]
    corners = [(z, y) for z in (branch.low[i], branch.high[i]) for y in (branch.low[j], branch.high[j])]
    above = max(z * y - slopes.upper * z - slopes.upper_partner * y for z, y in corners)
    below = min(z * y - slopes.lower * z - slopes.lower_partner * y for z, y in corners)
    return Line(slopes.upper, above, slopes.upper_partner), Line(slopes.lower, below, slopes.lower_partner)


def relax(branch: Branch, i: int, slopes: Slopes) -> None:
    """Draws a neuron's lines. One whose value may overflow is left without, until its bounds are tighter."""
    try:
        branch.lines[i] = lines_of(branch, i, slopes)
    except TooLargeError:
        branch.lines.pop(i, None)


def relax_plainly(branch: Branch, i: int) -> None:
    """Draws flat lines, except for a ReLU that is active."""
    is_active = branch.statement.activations[i] is Activation.RELU and branch.low[i] >= 0 < branch.high[i]
    relax(branch, i, Slopes(ONE, ONE) if is_active else Slopes())

"""Bounds on pre-activations from the ranges of the variables that they depend on."""

from flint import fmpq

from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.reference.branch import IDENTITIES, ZERO, Branch, round_up
from verifier.core.certificate.reference.operands import Slopes
from verifier.core.certificate.reference.relaxation import lines_of, relax_plainly
from verifier.core.network.activations import Activation


def bound_by_intervals(branch: Branch, variables: range) -> None:
    """Bounds each e and z in turn by interval arithmetic, and makes the lines plain.

    A term `w v + E |v|` is convex in v, so it is highest at an end of v's range; likewise for the lowest.
    """
    ranges: dict[int, tuple[fmpq, fmpq]] = {}
    for i in variables:
        branch.statement.keep_to_budget()
        entries, bias, error = branch.statement.preactivations[i]
        least, most = bias - error, bias + error
        for j, weight, weight_error in entries:
            if j not in ranges:
                ranges[j] = value_range(branch, j, has_plain_lines=j in variables)
            low, high = ranges[j]
            if low or high:
                at_low, at_high = weight * low, weight * high
                low_error, high_error = weight_error * abs(low), weight_error * abs(high)
                least += min(at_low - low_error, at_high - high_error)
                most += max(at_low + low_error, at_high + high_error)
                error += max(low_error, high_error)
        branch.error[i] = round_up(error)
        branch.tighten(i, least, most)
        if branch.is_empty:
            return
        relax_plainly(branch, i)


def value_range(branch: Branch, i: int, has_plain_lines: bool) -> tuple[fmpq, fmpq]:
    """Bounds a variable's value, by plain lines on its bounds."""
    activation, low, high = branch.statement.activations[i], branch.low[i], branch.high[i]
    if activation in IDENTITIES:
        return low, high
    if activation is Activation.RELU:
        return max(low, ZERO), max(high, ZERO)
    above, below = branch.lines[i] if has_plain_lines and i in branch.lines else lines_of(branch, i, Slopes())
    return below.intercept, above.intercept


def require_bounds(branch: Branch, *variables: int) -> None:
    """Gives first bounds to the variables up to these that have none, since no rational is infinite."""
    bound_by_intervals(branch, range(len(branch.low), max(variables, default=0) + 1))


def bound_univariate(branch: Branch, i: int) -> None:
    """Bounds a z that reads only one variable, the *pivot*, and ReLUs that read only the pivot.

    Without the errors it is piecewise linear in the pivot, so its extremes are at the ends and the kinks.
    A ReLU brings no two numbers farther apart, so the error of its z passes through it.
    """
    statement = branch.statement

    def weights(variable: int) -> dict[int, fmpq]:
        return {j: weight for j, weight, _ in statement.preactivations[variable].entries if weight}

    direct = weights(i)
    relus = {j: direct.pop(j) for j in [*direct] if statement.activations[j] is Activation.RELU}
    pivots = set(direct).union(*map(weights, relus))
    if len(pivots) > 1 or any(statement.activations[j] not in IDENTITIES for j in pivots):
        raise RejectedError("a pre-activation is not a piecewise-linear function of one variable")
    hinges = [(c, sum(weights(j).values(), ZERO), statement.preactivations[j].bias) for j, c in relus.items()]
    low, high = next(((branch.low[j], branch.high[j]) for j in pivots), (ZERO, ZERO))
    slope, bias, values = sum(direct.values(), ZERO), statement.preactivations[i].bias, []
    for v in (low, high, *(-b / w for _, w, b in hinges if w and low < -b / w < high)):
        statement.keep_to_budget()
        values.append(sum((c * max(w * v + b, ZERO) for c, w, b in hinges), slope * v + bias))
    error = sum((abs(c) * branch.error[j] for j, c in relus.items()), branch.error[i])
    branch.tighten(i, min(values) - error, max(values) + error)

"""Encloses the segments from each true point (the first) to its perturbed reading (the second)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from verifier.core.query.domain import Domain, Halfspace

_ZERO = Fraction(0)

Errors = Mapping[int, tuple[Fraction, Fraction]]
Direction = tuple[Fraction, ...]
Limit = tuple[Fraction, bool]
"""A half-space's offset, and whether it is closed. Of two limits in one direction, the less is tighter."""


def errors_in(pairs: Domain, perturbed: Sequence[int]) -> Errors:
    """Returns the range of each error. The inputs of `pairs` are the first point, then the errors."""
    start = pairs.size - len(perturbed)
    return dict(zip(perturbed, zip(pairs.lower[start:], pairs.upper[start:], strict=True), strict=True))


def around_segments(pairs: Domain, perturbed: Sequence[int]) -> Domain:
    """Returns a domain that holds both points of every pair, and so the segment between them.

    A limit on one point, moved by the errors, is a limit on the other. The looser of the two points' limits
    holds for both. Half-spaces that are about neither point alone are left out, which only adds points.
    """
    size, errors = pairs.size - len(perturbed), errors_in(pairs, perturbed)
    first: dict[Direction, Limit] = {}
    second: dict[Direction, Limit] = {}
    lower, upper, halfspaces = list(pairs.lower[:size]), list(pairs.upper[:size]), []
    for i, (least, most) in errors.items():
        lower[i], upper[i] = lower[i] + min(least, _ZERO), upper[i] + max(most, _ZERO)

    for halfspace in pairs.halfspaces:
        weights, of_errors = halfspace.weights[:size], halfspace.weights[size:]
        is_first, is_second = not any(of_errors), of_errors == tuple(weights[i] for i in perturbed)
        if (scale := abs(next(filter(None, weights), _ZERO))) and (is_first or is_second):
            direction = tuple(w and w / scale for w in weights)
            limit = halfspace.offset / scale, not halfspace.strict
            for limits in [first] * is_first + [second] * is_second:
                limits[direction] = min(limit, limits.get(direction, limit))

    for direction in first | second:
        read = [(i, w) for i, w in enumerate(direction) if w]
        moves = [sorted(w * end for end in errors[i]) for i, w in read if i in errors]
        fall, rise = -sum((least for least, _ in moves), _ZERO), sum((most for _, most in moves), _ZERO)
        by_box = -sum(min(w * pairs.lower[i], w * pairs.upper[i]) for i, w in read) + _ZERO, True
        at_first = min(by_box, first.get(direction, by_box))
        at_second = at_first[0] + fall, at_first[1]
        at_second = min(at_second, second.get(direction, at_second))
        offset, is_closed = max(at_second, min(at_first, (at_second[0] + rise, at_second[1])))
        if len(read) == 1:
            [(i, sign)] = read
            if sign > 0:
                lower[i] = min(max(lower[i], -offset), upper[i])
            else:
                upper[i] = max(min(upper[i], offset), lower[i])
        if len(read) > 1 or not is_closed:
            halfspaces.append(Halfspace(direction, offset, not is_closed))
    near = pairs.near and pairs.near.widened(errors)
    return Domain(tuple(lower), tuple(upper), tuple(halfspaces), pairs.discrete, near)


def around_segments_within(whole: Domain, starts: Domain, errors: Errors) -> Domain:
    """Does the same for first points in `starts`, a part of `whole`, and second points in `whole`."""
    lower, upper = list(starts.lower), list(starts.upper)
    for i, (least, most) in errors.items():
        lower[i] = max(lower[i] + min(least, _ZERO), whole.lower[i])
        upper[i] = min(upper[i] + max(most, _ZERO), whole.upper[i])

    def widened(halfspace: Halfspace) -> Halfspace:
        loss = sum(max(_ZERO, *(-halfspace.weights[i] * end for end in ends)) for i, ends in errors.items())
        return (
            halfspace if halfspace in whole.halfspaces else replace(halfspace, offset=halfspace.offset + loss)
        )

    return Domain(tuple(lower), tuple(upper), tuple(map(widened, starts.halfspaces)), starts.discrete)

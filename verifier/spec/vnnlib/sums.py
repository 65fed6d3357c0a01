"""Exact linear sums of entries, and the comparisons between them."""

import sys
from collections.abc import Iterable
from fractions import Fraction

from verifier.core.query.formula import Entry, Formula, all_of, any_of, positive
from verifier.runtime.errors import BadInputError

Sum = dict[Entry | None, Fraction]
"""The weight of each entry. The constant has the key None. Unlike in a `LinearSum`, a weight of zero stays,
so whether a term counts as a constant depends on how it is written and not on what cancels."""

ZERO = Fraction(0)
_LARGEST = int(sys.float_info.max)
_MAX_BITS = 2**14
"""Of a denominator. Without a limit, a short file of nested arithmetic could take hours."""


def within_limits(value: Fraction) -> Fraction:
    """Passes a number on, unless it has too many digits or is too large for a float."""
    numerator, denominator = value.as_integer_ratio()
    if denominator.bit_length() > _MAX_BITS:
        raise BadInputError("the arithmetic gives a number with too many digits")
    if abs(numerator) > _LARGEST and abs(value) > _LARGEST:
        raise BadInputError("a number is too large for floating point")
    return value


def is_constant(terms: Sum) -> bool:
    return len(terms) == 1 and None in terms


def total(sums: Iterable[Sum]) -> Sum:
    """Adds sums, and holds each weight that it changes to the limits."""
    result: Sum = {}
    for terms in sums:
        for entry, weight in terms.items():
            result[entry] = within_limits(result[entry] + weight) if entry in result else weight
    return result


def negated(terms: Sum) -> Sum:
    return {entry: -weight for entry, weight in terms.items()}


def scaled(terms: Sum, factor: Fraction) -> Sum:
    return {entry: within_limits(weight * factor) for entry, weight in terms.items()}


def _exceeds(large: Sum, small: Sum, strict: bool) -> Formula:
    difference = total([large, negated(small)])
    weights = {entry: weight for entry, weight in difference.items() if entry}
    return positive(weights, difference.get(None, ZERO), strict)


def compare(relation: str, left: Sum, right: Sum) -> Formula:
    """Builds the formula `left relation right`, for one of `<`, `<=`, `>`, `>=`, `==` and `!=`."""
    if relation == "==":
        return all_of([_exceeds(left, right, False), _exceeds(right, left, False)])
    if relation == "!=":
        return any_of([_exceeds(left, right, True), _exceeds(right, left, True)])
    large, small = (left, right) if relation[0] == ">" else (right, left)
    return _exceeds(large, small, len(relation) == 1)

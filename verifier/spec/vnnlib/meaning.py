"""The semantics of a VNN-LIB 2.0 query's assertions: as a formula for the prover, and at one assignment.

In a query with a floating-point type, inputs and constants are numbers of that type, each arithmetic
operation rounds to it, and comparisons are exact. The formula ranges over all real inputs, which include
those numbers, and each operation is a node of that type, which the rounding envelope covers. So a proof
about the formula is a proof about the query. The converse fails, so a witness must pass `is_satisfied`.
"""

import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from verifier.core.network import build
from verifier.core.network.ir import Input, Node
from verifier.core.network.number_types import NumberType
from verifier.core.query.formula import Entry, Formula, all_of, any_of
from verifier.runtime.arrays import Floats
from verifier.spec.vnnlib.assertions import at_line
from verifier.spec.vnnlib.queries import ONE
from verifier.spec.vnnlib.sums import ZERO, Sum, compare, is_constant, negated, scaled, total
from verifier.spec.vnnlib.version2 import Application, DeclaredTensor, Element, Term, elements_in, rounded

Offsets = Mapping[DeclaredTensor, Entry]
"""Where the first element of each variable is. The others follow it."""


def to_formula(condition: Term, offsets: Offsets, located: bool = False) -> Formula:
    """Translates a condition to a formula. With `located`, each atom has its line."""
    assert isinstance(condition, Application)
    if condition.operator in ("and", "or"):
        parts = [to_formula(part, offsets, located) for part in condition.operands]
        return all_of(parts) if condition.operator == "and" else any_of(parts)
    if located:
        read = ((*offsets[item.variable], item.position) for item in elements_in(condition))
        inputs = (start + position for node, start, position in read if isinstance(node, Input))
        return at_line(to_formula(condition, offsets), condition.line, inputs)
    relation, (left, right) = condition.operator, (_to_sum(side, offsets) for side in condition.operands)
    if relation in ("<", ">") and condition.number_type is not NumberType.EXACT:
        large, small = (left, right) if relation == ">" else (right, left)
        if closed := _closed_bound(large, small, condition.number_type):
            return closed
    if relation == "!=":
        left = total([left, *map(_times_zero, _cancelled(left, right))])
    return compare(relation, left, right)


def _cancelled(left: Sum, right: Sum) -> list[Entry]:
    """Lists the computed values that cancel. They must still be numbers, since `Y != Y` is true of NaN."""
    weights = total([left, negated(right)]).items()
    return [entry for entry, weight in weights if entry and not weight and not isinstance(entry[0], Input)]


def _times_zero(entry: Entry) -> Sum:
    return {(build.scale(build.entry(*entry), 0.0), 0): ONE}


def _closed_bound(large: Sum, small: Sum, number_type: NumberType) -> Formula | None:
    """Turns `input > constant` into `input >= the next number`, so a box has no open end to round onto."""
    constant, other, direction = (small, large, np.inf) if is_constant(small) else (large, small, -np.inf)
    if not is_constant(constant) or not all(entry and isinstance(entry[0], Input) for entry in other):
        return None
    cast = np.dtype(number_type.value).type
    with np.errstate(over="ignore"):
        neighbour = float(np.nextafter(cast(float(constant[None])), cast(direction)))
    if not np.isfinite(neighbour):
        return None
    return compare(">=" if direction > 0 else "<=", other, {None: Fraction(neighbour)})


def _to_sum(term: Term, offsets: Offsets) -> Sum:
    """Translates a term. In a floating-point type the sum is a constant, or plus or minus one entry."""
    if isinstance(term, Fraction):
        return {None: term}
    if isinstance(term, Element):
        node, start = offsets[term.variable]
        return {(node, start + term.position): ONE}
    first, *others = (_to_sum(operand, offsets) for operand in term.operands)
    kind = term.number_type
    if not others:
        return negated(first) if term.operator == "-" else first
    if term.operator == "*":
        return reduce(lambda a, b: _multiply(a, b, kind), others, first)
    addends = [first, *(others if term.operator == "+" else map(negated, others))]
    if kind is NumberType.EXACT:
        return total(addends)
    if len(addends) == 2 and all(map(is_constant, addends)):
        return {None: rounded(total(addends)[None], kind)}
    # A Linear node's envelope holds for any order of summation.
    joined = build.concat([*map(_to_node, addends)])
    return {(build.linear(joined, np.ones((1, joined.size)), number_type=kind, label="a sum"), 0): ONE}


def _multiply(left: Sum, right: Sum, kind: NumberType) -> Sum:
    if is_constant(left):
        left, right = right, left
    if not is_constant(right):
        node = build.product(_to_node(left), _to_node(right), number_type=kind, label="a product")
    elif kind is NumberType.EXACT:
        return scaled(left, right[None])
    elif is_constant(left):
        return {None: rounded(left[None] * right[None], kind)}
    else:
        node = build.scale(_to_node(left), [right[None]], number_type=kind, label="a product")
    return {(node, 0): ONE}


def _to_node(terms: Sum) -> Node:
    weights = {entry: weight for entry, weight in terms.items() if entry}
    if not weights:
        return build.constant([terms[None]])
    entries = build.concat([build.entry(*entry) for entry in weights])
    if list(terms.values()) == [1]:
        return entries
    return build.affine(entries, [list(weights.values())], [terms.get(None, ZERO)])


_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def is_satisfied(condition: Application, values: Mapping[DeclaredTensor, Floats]) -> bool:
    """Evaluates a floating-point query in its own arithmetic.

    The standard gives `(- a b c)` as `(a - b) - c` in its prose and as `a - (b + c)` in its formal
    semantics. They round differently, so a witness has to satisfy both.
    """

    def evaluate(term: Term, cast: Callable[[Any], Any], in_turn: bool) -> Any:
        if isinstance(term, Fraction):
            return cast(float(term))
        if isinstance(term, Element):
            return cast(values[term.variable][term.position])
        if term.number_type is not NumberType.EXACT:
            cast = np.dtype(term.number_type.value).type
        operands = [evaluate(operand, cast, in_turn) for operand in term.operands]
        if term.operator in _RELATIONS:
            return _RELATIONS[term.operator](*operands)
        if term.operator in ("and", "or"):
            return all(operands) if term.operator == "and" else any(operands)
        if term.operator == "-":
            first, *rest = operands
            if not rest:
                return -first
            return reduce(operator.sub, operands) if in_turn else first - reduce(operator.add, rest)
        return reduce(operator.add if term.operator == "+" else operator.mul, operands)

    with np.errstate(all="ignore"):
        return all(evaluate(condition, float, in_turn) for in_turn in (True, False))

"""A violating point as a user sees it: in the spec's names, with no more digits than reproduce it."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from verifier.checking.results import Counterexample
from verifier.network import ir
from verifier.network.exact import IndefiniteError, Number, enclose, evaluate_exactly, is_above, to_number
from verifier.prover.answers import Point
from verifier.query.formula import And, Atom, Formula, nodes_of
from verifier.query.question import Arithmetic, Query
from verifier.spec.numbers import round_to_digits
from verifier.spec.spec import Spec

SHORT_DIGITS = (6, 9, 12)
"""Tried in turn, before the 17 that name any float64."""


def describe(spec: Spec, query: Query, point: Point) -> Counterexample:
    point = _shorten(query, point)
    exact, observed = (_outputs(spec, point, replay) for replay in (False, True))
    return Counterexample(
        exact_inputs=dict(zip(spec.input_names, point, strict=True)),
        outputs=(exact if query.arithmetic is Arithmetic.REAL else observed) or {},
        real_outputs=exact,
        runtime_outputs=observed,
        replays=_violates(query, point, replay=True),
    )


def _outputs(spec: Spec, point: Point, replay: bool) -> dict[str, float] | None:
    try:
        [values] = evaluate_exactly([spec.output], point, replay)
        return dict(zip(spec.output_names, map(float, values), strict=True))
    except (IndefiniteError, OverflowError):
        return None


def _shorten(query: Query, point: Point) -> Point:
    """A nearby point with short decimals that breaks the property in the same arithmetics as this one."""
    judges = [replay for replay in (False, True) if _violates(query, point, replay)]
    candidates = [tuple(Fraction(round_to_digits(x, digits)) for x in point) for digits in SHORT_DIGITS]
    for short in dict.fromkeys([*candidates, tuple(Fraction(repr(float(x))) for x in point)]):
        if short == point:
            break
        inside = tuple(map(min, map(max, short, query.domain.lower), query.domain.upper))
        if judges and query.domain.contains(inside) and all(_violates(query, inside, j) for j in judges):
            return inside
    return point


def _violates(query: Query, point: Sequence[Fraction], replay: bool) -> bool:
    """False also where that cannot be told."""
    nodes = nodes_of(query.when, query.then)
    try:
        values = dict(zip(nodes, enclose(nodes, point, replay), strict=True))
        return _is_true(query.when, values) and not _is_true(query.then, values)
    except IndefiniteError:
        return False


def _is_true(formula: Formula, values: dict[ir.Node, list[Number]]) -> bool:
    if isinstance(formula, Atom):
        terms = (to_number(weight) * values[node][i] for (node, i), weight in formula.terms)
        value = sum(terms, to_number(formula.offset))
        return is_above(value, 0) if formula.strict else not is_above(0, value)
    parts: Iterable[bool] = (_is_true(part, values) for part in formula.parts)
    return all(parts) if isinstance(formula, And) else any(parts)

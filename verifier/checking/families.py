"""Decides many pointwise properties at once, where they differ only in their numbers.

Formulas are in negation normal form, so raising an atom's offset only makes one truer. The query with each
highest offset in `when` and each lowest in `then` therefore implies every member of such a family. An audit
still certifies each property by its own query.

If that query is violated, each member is tried at its counterexample, and keeps it only if it is confirmed.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from verifier.checking.property_check import PropertyCheck
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Plan
from verifier.core.network.evaluate import evaluate
from verifier.core.onnx.model import TreeModel
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, And, Atom, Formula, atoms, nodes_of
from verifier.core.query.query import Query, Verdict
from verifier.core.query.restrict import restrict
from verifier.core.spec.spec import Property, Spec
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import decide
from verifier.prover.explaining import may_be_rounded_limit
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.strategies.results import PropertyResult

# Tuning: no verdict's soundness depends on these.
_FEWEST_PROPERTIES = 100
"""Fewer are quick to decide one by one, which gives each a search for its margin."""
_SMALLEST_FAMILY = 8
_SECONDS_PER_MEMBER = 0.01
"""A family that needs longer is halved, as its parts ask for less."""
_FREE_QUERIES, _RESULTS_PER_QUERY = 24, 4
"""So many queries go to halves of families, and one more for every so many results."""
_TIME_SHARE = 0.75
_FURTHEST_MOVE = Fraction(1, 100)
"""Of each range. A counterexample that must move further to meet a `when` may be far from the worst one."""


class _Member(NamedTuple):
    prop: Property
    query: Query
    box: Domain | None
    """The domain within its `when`, if that is a matter of ranges alone."""


def decide_families(spec: Spec, props: Sequence[Property], budget: Budget) -> Iterator[PropertyResult]:
    """Yields the result of each property that is proved, or refuted, together with others."""
    if len(props) < _FEWEST_PROPERTIES or isinstance(spec.model, TreeModel):
        return  # `spec.query` is not all that a tree needs: its exports may round its actions.
    budget, families = budget.share(_TIME_SHARE), defaultdict[Hashable, list[_Member]](list)
    for prop in props:
        if prop.is_pointwise and not budget.spent:
            query = spec.query(prop)
            box, rest = restrict(query.domain, query.when)
            member = _Member(prop, query, box if rest == TRUE else None)
            families[_shape(query.when), _shape(query.then)].append(member)
    waiting, done, queries = deque(sorted(members, key=_sort_key) for members in families.values()), 0, 0
    while waiting and not budget.spent:
        if len(members := waiting.popleft()) >= _SMALLEST_FAMILY:
            budget.progress("properties", done / len(props))
            results, left = _decide(spec, members, budget)
            done += len(results)
            if left and queries < _FREE_QUERIES + done / _RESULTS_PER_QUERY:
                queries += 2
                waiting += [left[: len(left) // 2], left[len(left) // 2 :]]
            yield from results


def _shape(formula: Formula) -> Hashable:
    """Returns all of a formula but its offsets."""
    if isinstance(formula, Atom):
        return formula.terms, formula.strict
    return isinstance(formula, And), tuple(map(_shape, formula.parts))


def _sort_key(member: _Member) -> list[float]:
    return [float(atom.offset) for part in (member.query.when, member.query.then) for atom in atoms(part)]


def _with_offsets(formulas: Sequence[Formula], choose: Callable[[Sequence[Fraction]], Fraction]) -> Formula:
    """Returns the formulas' common shape, with one of their offsets chosen for each atom."""
    if isinstance(first := formulas[0], Atom):
        return replace(first, offset=choose([each.offset for each in formulas if isinstance(each, Atom)]))
    columns = zip(*(each.parts for each in formulas if not isinstance(each, Atom)), strict=True)
    return replace(first, parts=tuple(_with_offsets(column, choose) for column in columns))


def _decide(spec: Spec, members: list[_Member], budget: Budget) -> tuple[list[PropertyResult], list[_Member]]:
    """Returns the results that the common query gives, and the members to try again in smaller families."""
    started = clock.now()
    brief = replace(budget, progress=Budget.progress).at_most(_SECONDS_PER_MEMBER * len(members))
    whens, thens = [member.query.when for member in members], [member.query.then for member in members]
    common = replace(members[0].query, when=_with_offsets(whens, max), then=_with_offsets(thens, min))
    decision = decide(common, brief)
    if decision.verdict is Verdict.HOLDS:
        shared = decide(replace(common, when=_with_offsets(whens, min), then=TRUE), brief).example
        results = _proved(spec, members, decision, shared, started, budget)
        return results, [] if results else members
    if decision.verdict is not Verdict.VIOLATED or decision.point is None:
        return [], members
    worst, ranges = decision.point, zip(common.domain.lower, common.domain.upper, strict=True)
    moves = [_FURTHEST_MOVE * (high - low) for low, high in ranges]
    around = [(x - move, x + move) for x, move in zip(worst, moves, strict=True)]
    refuted = [_refuted(spec, each, worst, budget) if _reaches(each, around) else None for each in members]
    left = [member for member, result in zip(members, refuted, strict=True) if result is None]
    return [result for result in refuted if result is not None], left


def _reaches(member: _Member, ranges: Sequence[tuple[Fraction, Fraction]]) -> bool:
    """Tells whether the member's `when` may be met within these ranges."""
    sides = zip(member.box.lower, member.box.upper, ranges, strict=True) if member.box else ()
    return all(low <= end and start <= high for low, high, (start, end) in sides)


def _refuted(spec: Spec, member: _Member, worst: Point, budget: Budget) -> PropertyResult | None:
    """Returns a `violated` if a point next to `worst` breaks the member, and not just by rounding."""
    started, query = clock.now(), member.query
    if budget.spent or (near := _example(member, worst, worst)) is None:
        return None
    checker = WitnessChecker.for_query(query)
    if (point := checker.confirm(near)) is None or not checker.meets(point, replay=not query.deployed):
        return None
    if (margin := checker.margin(point)) is None or may_be_rounded_limit(checker, margin):
        return None
    decision = Decision(Verdict.VIOLATED, Method.BRANCH, point, margin=margin)
    result = PropertyCheck(spec, member.prop, Method.AUTO, "lp").result_of(decision, budget)
    return replace(result, seconds=clock.now() - started)


def _proved(
    spec: Spec,
    members: Sequence[_Member],
    explained: Decision,
    shared: Point | None,
    started: float,
    budget: Budget,
) -> list[PropertyResult]:
    """Returns the results of the members that are not vacuous. `shared` meets the `when` of them all."""
    worst = explained.point or explained.example
    examples = [_example(member, worst, shared) if not budget.spent else shared for member in members]
    applying = [(member, point) for member, point in zip(members, examples, strict=True) if point]
    if not applying:
        return []
    encoding = Obligations(spec, members[0].prop).encoding
    margins, nearest = _margins(
        [member.query for member, _ in applying], np.array([x for _, x in applying], float)
    )
    has_limits = not encoding.is_about_choice
    seconds, plan = (clock.now() - started) / len(applying), Plan(argument=encoding.arguments[0])
    return [
        PropertyResult(
            name=prop.name,
            line=prop.line,
            text=prop.text,
            verdict=Verdict.HOLDS,
            method=Method.BRANCH,
            seconds=seconds,
            margin=margin if explained.margin is not None and 0 <= margin < np.inf else None,
            nearest_comparison=position if query.then == prop.then and has_limits else None,
            plan=plan,
            plan_is_repeatable=True,
        )
        for ((prop, query, _), _), margin, position in zip(applying, margins.tolist(), nearest, strict=True)
    ]


def _example(member: _Member, near: Point | None, fallback: Point | None) -> Point | None:
    """Returns a point that meets the `when`: the closest to `near` if that is a matter of ranges alone."""
    if near is None or (domain := member.box) is None:
        return fallback
    point = tuple(min(max(x, a), b) for x, a, b in zip(near, domain.lower, domain.upper, strict=True))
    return point if domain.contains(point) else fallback


def _margins(queries: Sequence[Query], points: Floats) -> tuple[Floats, list[int]]:
    """Returns each query's margin at its own point, and the atom that has it. The `then`s have one shape."""
    first = queries[0]
    nodes = nodes_of(first.then)
    values = dict(zip(nodes, evaluate(nodes, points, replay=first.deployed), strict=True))
    offsets = iter(np.array([[float(atom.offset) for atom in atoms(query.then)] for query in queries]).T)
    sums: list[Floats] = []

    def margin(formula: Formula) -> Floats:
        if isinstance(formula, Atom):
            sums.append(sum((float(w) * values[node][:, i] for (node, i), w in formula.terms), next(offsets)))
            return sums[-1]
        combine, start = (np.minimum, np.inf) if isinstance(formula, And) else (np.maximum, -np.inf)
        return reduce(combine, map(margin, formula.parts), np.full(len(points), start))

    margins = margin(first.then)
    return margins, (np.array(sums) == margins).argmax(axis=0).tolist() if sums else [0] * len(points)

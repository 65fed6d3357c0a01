"""Warns of an `unsat` that says nothing about the model, because no input meets the assertions."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

from verifier.core.network import ir
from verifier.core.query.formula import FALSE, TRUE, Atom, Formula, Or, atoms, conjuncts, map_atoms, negate
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.lp.affine_hull import interior_point
from verifier.prover.decide import decide
from verifier.runtime.budget import Budget
from verifier.spec.vnnlib.assertions import Assertions, LocatedAtom

# Tuning: no verdict's soundness depends on these.
_SEARCH_SECONDS = 2.0
"""For an input that meets disjunctions or products. Past it, the warning says that none was found."""
_MOST_BRANCHES = 10
_CONSEQUENCE = "so `unsat` says nothing about the model"

_Conflict = tuple[int, Atom, Atom]
"""An input's position, and a lower and an upper bound with nothing between them."""


def warn_if_empty(asserted: Assertions, queries: Sequence[Query], budget: Budget) -> tuple[str, ...]:
    """Logs and returns the warnings for a file whose `queries` all hold."""
    feed, has_input = asserted.feed, _has_input(queries, budget.at_most(_SEARCH_SECONDS))
    if has_input and not any(_empty_branches(feed, asserted.formula)):
        return ()
    located = asserted.located()
    problems = [
        _describe(asserted, conflict, "so this branch of the `or` covers no input")
        for conflict in [*_empty_branches(feed, located)][:_MOST_BRANCHES]
    ]
    if not has_input:
        problems.append(_cause(asserted, located, is_sure=has_input is not None))
    warnings = tuple(f"{asserted.path}:{line}: warning: {problem}" for line, problem in problems)
    for warning in warnings:
        logging.getLogger("verifier").warning("%s", warning)
    return warnings


def _on_inputs(formula: Formula) -> Formula:
    """Replaces each comparison that reads the model by true, which can only admit more inputs."""

    @cache
    def reads_model(node: ir.Node) -> bool:
        outside = ir.ancestry([node], lambda each: () if isinstance(each, ir.ModelCall) else each.args)
        return any(isinstance(each, ir.ModelCall) for each in outside)

    def relax(atom: Atom) -> Formula:
        is_met = not atom.terms and (atom.offset > 0 or (atom.offset == 0 and not atom.strict))
        is_free = any(reads_model(node) for (node, _), _ in atom.terms)
        return TRUE if is_met or is_free else atom

    return map_atoms(formula, relax)


def _has_input(queries: Sequence[Query], budget: Budget) -> bool | None:
    """Tells whether some input meets the conditions on inputs, or returns None if that was not decided."""
    answer: bool | None = False
    for query in queries:
        if query.domain.halfspaces and interior_point(query.domain) is None:
            continue
        if (condition := _on_inputs(negate(query.then))) == TRUE:
            return True
        verdict = decide(replace(query, then=negate(condition)), budget, explain=False).verdict
        if verdict is Verdict.VIOLATED:
            return True
        if verdict is not Verdict.HOLDS:
            answer = None
    return answer


def _is_bound(feed: ir.Input, part: Formula) -> bool:
    return isinstance(part, Atom) and len(part.terms) == 1 and part.terms[0][0][0] is feed


def _limit(bound: Atom) -> Fraction:
    return -bound.offset / bound.terms[0][1]


def _tightness(bound: Atom) -> tuple[Fraction, bool]:
    return -bound.offset / abs(bound.terms[0][1]), bound.strict


def _conflict(feed: ir.Input, formula: Formula) -> _Conflict | None:
    """Finds the first pair of conjuncts that leave one input an empty range."""
    tightest: dict[tuple[int, bool], Atom] = {}
    for part in conjuncts(formula):
        if not isinstance(part, Atom) or not _is_bound(feed, part):
            continue
        (_, position), weight = part.terms[0]
        side = position, weight > 0
        tightest[side] = max(tightest.get(side, part), part, key=_tightness)
        low, high = tightest.get((position, True)), tightest.get((position, False))
        if low and high and (_limit(low), low.strict or high.strict) > (_limit(high), False):
            return position, low, high
    return None


def _empty_branches(feed: ir.Input, formula: Formula) -> Iterator[_Conflict]:
    for part in () if isinstance(formula, Atom) else formula.parts:
        if isinstance(formula, Or) and (conflict := _conflict(feed, part)):
            yield conflict
        else:
            yield from _empty_branches(feed, part)


def _line(atom: Atom) -> int:
    assert isinstance(atom, LocatedAtom)
    return atom.line


def _describe(asserted: Assertions, conflict: _Conflict, consequence: str) -> tuple[int, str]:
    position, low, high = conflict
    needs = " and ".join(
        f"{sign}{'' if bound.strict else '='} {write_number(_limit(bound))} (line {_line(bound)})"
        for sign, bound in ((">", low), ("<", high))
    )
    problem = f"the range of {asserted.name_of(position)} is empty: it must be {needs}, {consequence}"
    return max(_line(low), _line(high)), problem


def _cause(asserted: Assertions, located: Formula, is_sure: bool) -> tuple[int, str]:
    """Returns the line that best explains an empty set of inputs, and the explanation."""
    feed, formula = asserted.feed, _on_inputs(located)
    if conflict := _conflict(feed, formula):
        return _describe(asserted, conflict, _CONSEQUENCE)
    parts = [part for part in conjuncts(formula) if not _is_bound(feed, part)] or [formula]
    for part in parts:
        if map_atoms(part, lambda atom: atom if atom.terms else FALSE) == FALSE:
            return _line(next(atoms(part))), f"this condition is false for every input, {_CONSEQUENCE}"
    involved = [atom for part in parts for atom in atoms(part) if isinstance(atom, LocatedAtom)]
    lines = sorted({atom.line for atom in involved})
    positions = {i for atom in involved for (node, i), _ in atom.terms if node is feed}
    names = abridge(map(asserted.name_of, sorted(positions.union(*(atom.factors for atom in involved)))))
    conditions = f"the conditions on {names} (line{'s' * (len(lines) > 1)} {abridge(map(str, lines))})"
    if is_sure:
        problem = f"the set of inputs is empty: none within the bounds meets {conditions}"
        return lines[0], f"{problem}, {_CONSEQUENCE}"
    return lines[0], f"the set of inputs may be empty: none was found that meets {conditions}"

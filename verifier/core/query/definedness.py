"""Says, as a formula, where a divisor, a root or a logarithm that a query needs may be undefined.

The layers hold extensions of these functions to all reals. They agree with the true functions on arguments
inside the domains, so the first operation that leaves its domain does so in the layers too.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import POLE, Activation
from verifier.core.network.intervals import intervals
from verifier.core.network.number_types import NumberType
from verifier.core.query.domain import Domain
from verifier.core.query.formula import (
    FALSE,
    TRUE,
    Atom,
    Entry,
    Formula,
    all_of,
    any_of,
    atoms,
    cancel,
    comparison,
    conjuncts,
    entries_of,
    map_atoms,
    negate,
    nodes_of,
)
from verifier.core.query.rewriting import Rewriter

# Tuning: a dropped guard only asks for more. But changing this invalidates stored certificates.
_MOST_GUARD_ATOMS = 24

_ONE = Fraction(1)
_PROBLEMS = {
    Activation.RECIPROCAL: "may divide by zero",
    Activation.SQRT: "may take the root of a negative number",
    Activation.RSQRT: "may divide by the root of zero or less",
    Activation.LOG: "may take the logarithm of zero or less",
}
_TOTAL: WeakSet[ir.Node] = WeakSet()
"""Nodes that were found to need no partial function. Nodes are immutable, so that stays true."""

Needs = dict[Entry, Formula]
"""The entries of partial functions that a value is computed from, each with where the choices lead to it.
A model's requirements count as entries of its call."""


class UndefinedCase(NamedTuple):
    """One application of a partial function that interval arithmetic could not show to be defined."""

    reason: str
    where: Formula
    """Where it is needed, and its argument is outside its domain."""


def with_undefined_points(
    domain: Domain, goal: Formula, condition: Formula, deployed: bool
) -> tuple[Formula, Formula]:
    """Widens both formulas to each point where the condition may hold and anything is undefined."""
    analysis = _analysis(nodes_of(goal, condition), domain, deployed)
    if analysis is None:
        return goal, condition
    return any_of([goal, analysis.undefined(goal, condition)]), analysis.possibly(condition)


def undefined_cases(
    domain: Domain, goal: Formula, condition: Formula, deployed: bool
) -> tuple[list[UndefinedCase], Formula]:
    """Lists the cases that a proof about these formulas must rule out, and gives where it must do so."""
    analysis = _analysis(nodes_of(goal, condition), domain, deployed)
    if analysis is None:
        return [], condition
    return analysis.cases(goal, condition), analysis.possibly(condition)


def may_be_undefined(nodes: Sequence[ir.Node], domain: Domain, deployed: bool) -> bool:
    """Tells whether it would take a search to show that the nodes have values on the whole domain."""
    return _analysis(nodes, domain, deployed) is not None


def doubtful_steps(node: ir.Node, domain: Domain, deployed: bool) -> list[ir.Node]:
    """Lists the partial functions and model calls that the node needs, and that may be undefined."""
    analysis = _analysis([node], domain, deployed)
    return [] if analysis is None else [*dict.fromkeys(step for step, _ in analysis.needs(node))]


def reads_partial(formula: Formula) -> bool:
    """Tells whether the formula may be undefined on some domain. Simplifying it could lose that."""
    return any(map(is_partial, ir.ancestry(nodes_of(formula), _needed_args)))


def is_partial(node: ir.Node) -> bool:
    """Tells whether a node has no value for some arguments."""
    if isinstance(node, ir.Call):
        return bool(node.requirements)
    return isinstance(node, ir.Smooth) and node.activation in _PROBLEMS


def _margins(node: ir.Node) -> tuple[ir.Node, ...]:
    return node.margins if isinstance(node, ir.Call) else ()


def _needed_args(node: ir.Node) -> tuple[ir.Node, ...]:
    return *ir.value_args(node), *_margins(node)


def _analysis(nodes: Sequence[ir.Node], domain: Domain, deployed: bool) -> "_Analysis | None":
    if all(node in _TOTAL for node in nodes):
        return None
    partial = tuple(filter(is_partial, ir.ancestry(nodes, _needed_args)))
    if not partial:
        _TOTAL.update(nodes)
        return None
    outside = _outside_domains(partial, *(tuple(end.tolist()) for end in domain.outer_box), deployed)
    return _Analysis(nodes, outside, deployed) if outside else None


@lru_cache(maxsize=4)  # Each search of a query asks the same.
def _outside_domains(
    nodes: tuple[ir.Node, ...], lower: tuple[float, ...], upper: tuple[float, ...], deployed: bool
) -> dict[Entry, UndefinedCase]:
    """Returns where each entry's argument is outside the domain, unless intervals rule that out."""
    args = (arg for node in nodes for arg in _margins(node) or node.args)
    ranges = intervals(args, (np.array(lower), np.array(upper)), deployed)
    outside: dict[Entry, UndefinedCase] = {}
    for node in nodes:
        if isinstance(node, ir.Call):
            for number, (need, margin) in enumerate(zip(node.requirements, _margins(node), strict=True)):
                if doubtful := np.flatnonzero(~(ranges[margin][0] > 0)).tolist():
                    where = any_of(comparison([((margin, i), -_ONE)], Fraction(0)) for i in doubtful)
                    outside[node, number] = UndefinedCase(need.reason, where)
            continue
        assert isinstance(node, ir.Smooth)
        traits, (low, high) = node.activation.traits, ranges[node.args[0]]
        least = Fraction(traits.least_argument)
        for i in np.flatnonzero(~traits.is_defined(low, high)).tolist():
            below, above = (comparison([((node.args[0], i), s * _ONE)], least, strict=True) for s in (-1, 1))
            is_two_sided = traits.shape == POLE and low[i] < 0
            reason = f"{node.label or 'a step'} {_PROBLEMS[node.activation]}"
            outside[node, i] = UndefinedCase(reason, all_of([below, above]) if is_two_sided else below)
    return outside


class _Analysis:
    """Follows each doubtful entry forwards. A choice needs its test, and only the value that it chooses."""

    def __init__(self, nodes: Sequence[ir.Node], outside: dict[Entry, UndefinedCase], deployed: bool) -> None:
        self._outside, self._deployed = outside, deployed
        self._needs: dict[ir.Node, list[Needs]] = {}
        doubtful = {node for node, _ in outside}
        for node in ir.ancestry(nodes, _needed_args):
            if node in doubtful or any(arg in self._needs for arg in _needed_args(node)):
                self._needs[node] = self._needs_of(node)

    def needs(self, node: ir.Node) -> Needs:
        return _merged(self._needs.get(node, ()))

    def cases(self, *formulas: Formula) -> list[UndefinedCase]:
        needs = _merged(self._needs[node][i] for node, i in entries_of(*formulas) if node in self._needs)
        cases = ((self._outside[entry], guard) for entry, guard in needs.items())
        guarded = (case._replace(where=self._both(guard, case.where)) for case, guard in cases)
        return [case for case in guarded if case.where != FALSE]

    def undefined(self, *formulas: Formula) -> Formula:
        return any_of(case.where for case in self.cases(*formulas))

    def possibly(self, formula: Formula) -> Formula:
        """Counts each comparison as true where it is undefined, as in Kleene's logic of three values."""
        return map_atoms(formula, lambda atom: any_of([atom, self.undefined(atom)]))

    def _needs_of(self, node: ir.Node) -> list[Needs]:
        args = [self._needs.get(arg) or [{}] * arg.size for arg in _needed_args(node)]
        if isinstance(node, ir.Call):
            own: Needs = {(node, k): TRUE for k in range(len(args) - 1) if (node, k) in self._outside}
            to_run = _merged([*(needs for margin in args[1:] for needs in margin), own])
            # A power flow's margins need all of its feed.
            results = args[0] if isinstance(node, ir.ModelCall) else [{}] * node.size
            return [_merged([to_run, needs]) for needs in results]
        if isinstance(node, ir.Gather):
            return node.pick(*args)
        if isinstance(node, ir.Linear) and node.number_type is NumberType.EXACT:
            reads = (node.weights.row(i)[0].tolist() for i in range(node.size))
            return [_merged(args[0][j] for j in columns) for columns in reads]
        if isinstance(node, ir.Linear | ir.Softmax | ir.ArgMax):
            return [_merged(args[0])] * node.size  # In a runtime, zero times NaN is NaN.
        if isinstance(node, ir.Select):
            tests = [comparison([((node.args[0], i), _ONE)], Fraction(0), True) for i in range(node.size)]
            args[1:] = [*map(_guarded, args[1], tests)], [*map(_guarded, args[2], map(negate, tests))]
        args.append([{(node, i): TRUE} if (node, i) in self._outside else {} for i in range(node.size)])
        return [*map(_merged, zip(*args, strict=True))]

    def _both(self, guard: Formula, outside: Formula) -> Formula:
        """Joins the two, without those comparisons of the guard that contradict `outside` outright.

        No bound could show that `x > 0` and `x < 0` are never both met, since it allows for rounding in each.
        """
        if self._deployed and any(x.number_type is NumberType.FLOAT16 for x in nodes_of(guard, outside)):
            return all_of([guard, outside])  # Each reader may see the number rounded or not.
        rewriter = Rewriter(self._deployed, into_models=False)

        def expanded(atom: Atom) -> Formula:
            return rewriter.expand(atom.terms, atom.offset).is_positive(atom.strict)

        limits = conjuncts(map_atoms(outside, expanded))

        def unless_contradicted(atom: Atom) -> Formula:
            test = expanded(atom)
            return FALSE if any(_contradict(test, limit) for limit in limits) else atom

        return all_of([map_atoms(guard, unless_contradicted), outside])


def _contradict(one: Formula, other: Formula) -> bool:
    """Tells whether two comparisons, scaled alike, add up to one that is false."""
    if not (isinstance(one, Atom) and isinstance(other, Atom)):
        return False
    first, second = ((atom, 1 / max(abs(weight) for _, weight in atom.terms)) for atom in (one, other))
    return cancel([first], [second]) == FALSE


def _is_small(guard: Formula) -> bool:
    return sum(1 for _ in atoms(guard)) <= _MOST_GUARD_ATOMS


def _guarded(needs: Needs, test: Formula) -> Needs:
    return {
        entry: both if _is_small(both := all_of([test, guard])) else guard for entry, guard in needs.items()
    }


def _merged(parts: Iterable[Needs]) -> Needs:
    distinct = list({id(part): part for part in parts if part}.values())
    if len(distinct) == 1:
        return distinct[0]
    merged: Needs = {}
    for part in distinct:
        for entry, guard in part.items():
            if (known := merged.setdefault(entry, guard)) != guard:
                merged[entry] = either if _is_small(either := any_of([known, guard])) else TRUE
    return merged

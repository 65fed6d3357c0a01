"""Proves how far the teacher can be from each leaf: in value, or for a discrete output in its actions."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np

from verifier.core.encodings.tree.leaves import leaf_node
from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.exact import IndefiniteError, evaluate_exactly
from verifier.core.network.tree import Leaf, Tree
from verifier.core.query.formula import TRUE, Formula, negate
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Point, Range
from verifier.prover.decide import decide
from verifier.prover.ranges import bracket
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.overrun import is_too_late_to_start
from verifier.runtime.processes import ProcessPool
from verifier.runtime.serialising import Serialisable
from verifier.runtime.time_scheduler import share_time_in_pool
from verifier.strategies.tree.leaf_domain import LeafDomain
from verifier.surrogate.actions import takes_action
from verifier.surrogate.disagreement import VolumeBounds, bracket_disagreement

_Taken = dict[tuple[int, int, Fraction], bool | None]

# Tuning: no verdict's soundness depends on these.
_ACTIONS_TIME = 0.4  # The most of the time that the teacher's actions get. The disagreement gets the rest.


@dataclass(frozen=True)
class Deviation(Serialisable):
    """The teacher's output minus the tree's lies between `low` and `high`, rounding included."""

    low: float
    high: float
    reached: float | None
    """The largest size that was found, at the point `at`."""
    at: dict[str, float] | None
    closed: bool
    """The bounds are as near to what was found as was asked for."""

    json_keys = "low high proved reached at closed"

    @property
    def proved(self) -> float:
        """No deviation is larger in size. Infinite if nothing could be proved."""
        return max(-self.low, self.high)

    @staticmethod
    def union(parts: Sequence["Deviation"]) -> "Deviation":
        worst = max(parts, key=lambda part: -math.inf if part.reached is None else part.reached)
        low, high = min(part.low for part in parts), max(part.high for part in parts)
        return Deviation(low, high, worst.reached, worst.at, all(part.closed for part in parts))


@dataclass(frozen=True)
class TeacherActions:
    """The teacher's actions in a leaf. Every other one is proved impossible there."""

    possible: tuple[Fraction, ...]
    undecided: tuple[Fraction, ...]
    """Those of the possible ones that no point was found for."""


@dataclass(frozen=True)
class LeafComparison:
    """By output name. An output is missing only if it is proved that no point reaches the leaf."""

    deviations: dict[str, Deviation]
    actions: dict[str, TeacherActions]


@dataclass(frozen=True)
class Comparison:
    """What is proved of the difference between a tree and its teacher, leaf by leaf."""

    leaves: tuple[LeafComparison, ...]
    disagreement: VolumeBounds | None
    """None without a discrete output."""
    gap: float

    @property
    def deviations(self) -> dict[str, Deviation]:
        """Over the whole domain, for each continuous output."""
        parts = [leaf.deviations for leaf in self.leaves]
        names = dict.fromkeys(name for part in parts for name in part)
        return {name: Deviation.union([part[name] for part in parts if name in part]) for name in names}

    @property
    def complete(self) -> bool:
        """Every bracket is as narrow as was asked for. They are sound either way."""
        return (
            all(deviation.closed for deviation in self.deviations.values())
            and not any(actions.undecided for leaf in self.leaves for actions in leaf.actions.values())
            and (self.disagreement is None or self.disagreement.width <= self.gap)
        )


def bracket_in_leaf(
    spec: Spec, domain: LeafDomain, when: Formula, value: ir.Node, gap: float, budget: Budget
) -> tuple[Range | None, dict[int, Point]]:
    """Brackets a value on all points that may reach a leaf. The range is None if there are none.

    Also returns a point near each end, -1 and 1, that surely reaches the leaf. The extreme itself is often in
    the band along an oblique split, where it may belong to a neighbour.
    """
    if domain.outer is None:
        return None, {}
    found = bracket(spec.input, domain.outer, when, (value, 0), spec.arithmetic, gap, budget)
    ends = ((-1, found.low), (1, found.high)) if found else ()
    return found, {sign: point for sign, end in ends if (point := end.at and domain.moved_inside(end.at))}


@dataclass(frozen=True, eq=False)
class _LeafQuestions:
    """Answers questions about leaves, by number, in whichever process.

    Proofs cover a leaf's `outer` domain, and points that are reported lie in its `inner` one.
    """

    spec: Spec
    tree: Tree
    gap: float

    @cached_property
    def domains(self) -> list[LeafDomain]:
        return [LeafDomain(self.spec, path) for path, _ in self.tree.leaves]

    def _meets(self, goal: Formula, point: Point) -> bool:
        return WitnessChecker(self.spec.domain, goal, self.spec.assumption, self.spec.deployed).meets(point)

    def deviation(self, budget: Budget, question: tuple[int, int]) -> Deviation | None:
        """Brackets an output's deviation in a leaf. None if no point reaches the leaf."""
        (number, output), spec = question, self.spec
        if is_too_late_to_start(budget):
            return Deviation(-math.inf, math.inf, None, None, closed=False)
        law = self.tree.leaves[number][1].laws[output]
        error = build.subtract(build.entry(spec.output, output), leaf_node(spec.input, Leaf((law,))))
        found, points = bracket_in_leaf(spec, self.domains[number], spec.assumption, error, self.gap, budget)
        if found is None:
            return None
        sizes: list[tuple[float, Point]] = []
        for point in points.values():
            if self._meets(TRUE, point):
                with suppress(IndefiniteError, OverflowError):
                    sizes.append((abs(float(evaluate_exactly([error], point, spec.deployed)[0][0])), point))
        reached, at = max(sizes) if sizes else (None, None)
        named = None if at is None else dict(zip(spec.input_names, map(float, at), strict=True))
        return Deviation(found.low.proved, found.high.proved, reached, named, found.closed)

    def is_shown(self, number: int, output: int, action: Fraction, point: Point) -> bool:
        """Confirms that the point reaches the leaf, and that the teacher takes the action there."""
        inner, goal = self.domains[number].inner, takes_action(self.spec, output, action)
        return inner is not None and inner.contains(point) and self._meets(goal, point)

    def is_taken(self, budget: Budget, question: tuple[int, int, Fraction]) -> bool | None:
        """Decides whether the teacher takes an action somewhere in a leaf. None if that stays unknown."""
        (number, output, action), spec = question, self.spec
        domain, never = self.domains[number], negate(takes_action(spec, output, action))
        if domain.outer is None or budget.spent:
            return False if domain.outer is None else None
        query = Query(spec.input, domain.outer, never, spec.assumption, spec.arithmetic)
        decision = decide(query, budget, explain=False)
        if decision.verdict is Verdict.VIOLATED and decision.point:
            point = domain.moved_inside(decision.point)
            return True if point and self.is_shown(*question, point) else None
        return False if decision.verdict is Verdict.HOLDS else None


def compare(spec: Spec, tree: Tree, points: Floats, gap: float, budget: Budget) -> Comparison:
    """Compares a tree with the spec's policy. `points` only spare the search for actions that are common."""
    leaves = tuple(LeafComparison({}, {}) for _ in tree.leaves)
    continuous = [i for i, output in enumerate(spec.outputs) if not output.values]
    with ProcessPool(_LeafQuestions(spec, tree, gap), budget) as pool:
        if questions := list(product(range(len(leaves)), continuous)):
            name, attempt = "bounding the deviation", _LeafQuestions.deviation
            share = budget.share(len(continuous) / len(spec.outputs))
            found = share_time_in_pool(name, attempt, questions, lambda x: not x or x.closed, pool, share)
            for (number, i), deviation in zip(questions, found, strict=True):
                if deviation is not None:
                    leaves[number].deviations[spec.output_names[i]] = deviation
        if len(continuous) == len(spec.outputs):
            return Comparison(leaves, None, gap)
        taken = _find_actions(pool, points, budget.share(_ACTIONS_TIME))
    for (number, leaf), (i, output) in product(enumerate(leaves), enumerate(spec.outputs)):
        if possible := sorted(a for a in output.values or () if taken[number, i, a] is not False):
            undecided = tuple(a for a in output.values or () if taken[number, i, a] is None)
            leaf.actions[output.name] = TeacherActions(tuple(possible), undecided)
    return Comparison(leaves, bracket_disagreement(spec, tree, gap, budget), gap)


def _find_actions(pool: ProcessPool[_LeafQuestions], points: Floats, budget: Budget) -> _Taken:
    """Answers `is_taken` for every leaf, discrete output and action."""
    spec, tree, taken = pool.context.spec, pool.context.tree, _Taken()
    [outputs], numbers = evaluate([spec.output], points), tree.leaf_of(points)
    for number, (i, output) in product(range(len(tree.leaves)), enumerate(spec.outputs)):
        rows = np.flatnonzero(numbers == number)
        for action in output.values or ():
            first = points[rows[np.isclose(outputs[rows, i], float(action))][:1]].tolist()
            is_shown = first and pool.context.is_shown(number, i, action, tuple(map(Fraction, first[0])))
            taken[number, i, action] = True if is_shown else None
    questions = [question for question, answer in taken.items() if answer is None]
    name, attempt = "finding the teacher's actions", _LeafQuestions.is_taken
    answers = share_time_in_pool(name, attempt, questions, lambda x: x is not None, pool, budget)
    return taken | dict(zip(questions, answers, strict=True))

"""Decides whether a point is a witness: by exact evaluation, or by running the model in its own runtime."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.core.certificate.witness import AtomValues, atom_values, is_surely_true
from verifier.core.network import ir
from verifier.core.network.exact import IndefiniteError, midpoint
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Number
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, And, Atom, Formula, all_of, negate, nodes_of
from verifier.core.query.query import Query
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import rewrite_exactly
from verifier.prover.answers import Point
from verifier.prover.falsification.equalities import curved_equalities, onto_equalities
from verifier.prover.falsification.exact_points import nearby_points
from verifier.query.scores import scores_of
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property

# Tuning: no verdict's soundness depends on this.
_RECENT_POINTS = 4


def margin_of(score: Fraction | float | None) -> float | None:
    """Turns a violation's score into the property's margin, which is negative where the property fails."""
    return None if score is None or not math.isfinite(score) else -float(score) + 0.0  # Never -0.0.


@dataclass(frozen=True, eq=False)
class WitnessChecker:
    """Checks and scores points of a domain that should meet `condition` and `goal`."""

    domain: Domain
    goal: Formula
    condition: Formula
    deployed: bool
    side_condition: Formula = TRUE
    """A further condition that nearly all points meet. It is tested, but not used to choose points."""

    @classmethod
    def for_query(cls, query: Query, deployed: bool | None = None) -> "WitnessChecker":
        """Makes the checker of the query's counterexamples, by default in the query's own arithmetic."""
        deployed = query.deployed if deployed is None else deployed
        return cls(query.domain, negate(query.then), query.when, deployed)

    @cached_property
    def _nodes(self) -> Sequence[ir.Node]:
        return nodes_of(self.goal, self.condition, self.side_condition)

    @cached_property
    def input_type(self) -> NumberType:
        """The coarsest type in which a model takes its inputs."""
        calls = (node for node in ir.ancestry(self._nodes, ir.replay_args) if isinstance(node, ir.ModelCall))
        types = [kind for call in calls for kind in call.runtime.input_types if kind is not NumberType.EXACT]
        return max(types, key=lambda kind: kind.roundoff, default=NumberType.FLOAT64)

    def meets(self, point: Point, replay: bool | None = None) -> bool:
        """Tells whether both formulas surely hold. `replay`, the default if deployed, uses the runtime."""
        value_of = self._values_at(point, self.deployed if replay is None else replay)
        return value_of is not None and is_surely_true(self.goal, value_of)

    def score(self, point: Point) -> Fraction | float | None:
        """Evaluates the goal with min for And and max for Or. None if undefined or the condition may fail."""
        value_of = self._values_at(point, self.deployed)
        try:
            return value_of and _exact_score(self.goal, lambda atom: midpoint(value_of(atom)))
        except IndefiniteError:
            return None

    def _values_at(self, point: Point, replay: bool) -> AtomValues | None:
        """Evaluates the atoms exactly. None unless the condition surely holds."""
        for known, value_of in [*self._recent]:
            if known == (replay, point):
                return value_of
        self._recent.append(((replay, point), value_of := self._evaluate(point, replay)))
        return value_of

    @cached_property
    def _recent(self) -> deque[tuple[tuple[bool, Point], AtomValues | None]]:
        """A witness is confirmed, scored and compared with others, but evaluated once."""
        return deque(maxlen=_RECENT_POINTS)

    def _evaluate(self, point: Point, replay: bool) -> AtomValues | None:
        try:
            value_of = atom_values(self._nodes, point, replay)
        except IndefiniteError:
            return None
        return value_of if is_surely_true(And((self.condition, self.side_condition)), value_of) else None

    def margin(self, point: Point) -> float | None:
        return margin_of(self.score(point))

    @np.errstate(all="ignore")
    def replayed_scores(self, points: Floats) -> Floats:
        """Returns [2, points]: the condition's and the goal's rough values, with the model's runtime."""
        return np.stack(scores_of([self.condition, self.goal], points, replay=True))

    @cached_property
    def _restricted(self) -> tuple[Domain, Formula]:
        """The domain, narrowed by what the formulas say of the inputs, so that no rounding breaks that."""
        both = all_of([self.condition, self.goal])
        return restrict(self.domain, rewrite_exactly(both, self.deployed, wide=True))

    @cached_property
    def _equalities(self) -> list[Atom]:
        return curved_equalities(self._restricted[1])

    def points_near(
        self, domain: Domain, target: Sequence[float | Fraction], digits: Sequence[int] = ()
    ) -> Iterator[Point]:
        """Yields exact points of the domain near the target, and last one on the formulas' equalities."""
        point = None
        for point in nearby_points(domain, target, self.input_type, digits):
            yield point
        if point and self._equalities and (solved := onto_equalities(self._equalities, domain, point)):
            yield solved

    def confirm(self, target: Sequence[float | Fraction], digits: Sequence[int] = ()) -> Point | None:
        """Returns a witness near the target; over the reals, one that also replays if any does."""
        only_real = None
        for point in self.points_near(self._restricted[0], target, digits):
            replays = self.meets(point, replay=True)
            if replays and (self.deployed or self.meets(point, replay=False)):
                return point
            if not (replays or self.deployed or only_real) and self.meets(point, replay=False):
                only_real = point
        return only_real

    def confirm_any(self, targets: Iterable[Sequence[float | Fraction]]) -> Point | None:
        return next(filter(None, map(self.confirm, targets)), None)


def _exact_score(formula: Formula, value_of: Callable[[Atom], Number]) -> Number:
    if isinstance(formula, Atom):
        return value_of(formula)
    parts = [_exact_score(part, value_of) for part in formula.parts]
    return min(parts, default=math.inf) if isinstance(formula, And) else max(parts, default=-math.inf)

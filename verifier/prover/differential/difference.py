"""Brackets one network's value minus another's."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.network.layers import Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import magnitudes
from verifier.core.network.rationals import float_above
from verifier.core.network.sizes import fit_in_full
from verifier.core.query.cancelled import may_be_no_numbers
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Formula, nodes_of
from verifier.core.query.query import Arithmetic
from verifier.network.merging import merged_over_reals
from verifier.prover.answers import Extreme, Point, Range
from verifier.prover.differential.bounding import DifferentialBounder, has_jumps, have_same_shape
from verifier.prover.differential.partition import NearPartition, Partition
from verifier.prover.margins import MarginObjective
from verifier.prover.near.population import population_for
from verifier.prover.problem import literal_problem
from verifier.prover.ranges import bracket
from verifier.prover.rounding_error import largest_rounding_error
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import SolverError
from verifier.runtime.numerics import NOT_ZERO
from verifier.runtime.parallel import in_order

_LARGEST = 1e60
"""Soundness: values up to this size, and their squares, are far from overflowing float64."""

# Tuning: no verdict's soundness depends on these.
_REFINING_STEPS = 32
_NEAR = 0.5
"""Networks whose weights differ by more than this share of their size gain nothing from being paired."""
_GAP_USED = 0.98
_MOST_NUMBERS = 2**25
"""In the corners of all boxes."""
_LEAST_HALVED, _MOST_HALVED, _TRIED = 256, 2**15, 64
_ROUNDING_ROUNDS = 24
"""The envelope shrinks with the boxes too, so the highest ones are halved this often for its sake."""
_NEAR_SHARE = 0.6
"""Of the time, near a trace. The rest is for each box's envelope, which is far below the domain's."""
_RESOLUTION = 1e-9
"""A share of the size of the values: float64 cannot close a bracket much further."""


@dataclass(frozen=True)
class Pair:
    """Two nodes of one entry each that read `input`, to be compared where `when` holds."""

    input: ir.Input
    domain: Domain
    when: Formula
    old: ir.Node
    new: ir.Node
    arithmetic: Arithmetic

    @property
    def deployed(self) -> bool:
        return self.arithmetic is Arithmetic.DEPLOYED

    @property
    def is_identical(self) -> bool:
        """Whether both have the same operations and numbers, so they are equal over the reals."""
        old, new = merged_over_reals([self.old, self.new])
        return old is new

    def lowered(self, deployed: bool) -> tuple[Layers, Layers]:
        reach = self.domain.max_abs
        old, new = (lower_to_layers(y, self.input, reach, deployed, [y]) for y in (self.old, self.new))
        return old, new


def bracket_difference(pair: Pair, gap: float, budget: Budget, limit: float | None = None) -> Range | None:
    """Brackets new minus old, as `bracket` does. Similar networks are narrowed until `limit` is decided."""
    difference = build.subtract(pair.new, pair.old)

    may_fail = may_be_no_numbers([difference, *nodes_of(pair.when)], pair.domain, pair.deployed)

    def by_prover() -> Range | None:
        [node] = [difference] if pair.deployed or may_fail else merged_over_reals([difference])
        return bracket(pair.input, pair.domain, pair.when, (node, 0), pair.arithmetic, gap, budget)

    if may_fail:
        return by_prover()
    search = _DifferentialSearch(pair, difference, budget)
    if not search.applies():
        return by_prover()
    with suppress(SolverError, MemoryError):
        found = search.run(gap, limit)
        if budget.spent or found.closed:
            return found
        other = by_prover()
        return other and Range(_better(found.low, other.low, -1), _better(found.high, other.high, 1))
    return by_prover()


def _better(one: Extreme, other: Extreme, sign: int) -> Extreme:
    proof = min(one, other, key=lambda end: sign * end.proved)
    point = max(one, other, key=lambda end: -math.inf if end.reached is None else sign * end.reached)
    return Extreme(proof.proved, point.reached, point.at, proof.rounding, one.closed or other.closed)


def _are_near(old: Layers, new: Layers) -> bool:
    pairs = zip((*old.hidden, old.output), (*new.hidden, new.output), strict=True)
    return all(
        np.linalg.norm(a.coefficients[:, :-1] - b.coefficients[:, :-1])
        <= _NEAR * np.linalg.norm(a.coefficients[:, :-1])
        for a, b in pairs
        if a.first_read == b.first_read
    )


class _DifferentialSearch:
    """Closes the bracket over the reals, and then adds both models' envelopes on the boxes that it made.

    Arrays of two hold the maximum of minus the difference, and that of the difference.
    """

    def __init__(self, pair: Pair, difference: ir.Node, budget: Budget) -> None:
        self._pair, self._difference, self._budget = pair, difference, budget
        goals = (Atom((((difference, 0), Fraction(sign)),), Fraction(0), False) for sign in (-1, 1))
        checkers = (WitnessChecker(pair.domain, goal, pair.when, deployed=False) for goal in goals)
        self._objectives = [MarginObjective(pair.input, checker, budget.seed) for checker in checkers]
        self._condition = literal_problem(pair.input, pair.domain, pair.when, TRUE, pair.deployed)
        self._reached = np.full(2, -np.inf)
        self._points: list[Point | None] = [None, None]
        self._is_identical = pair.is_identical
        self._layers = pair.lowered(deployed=False)

    def applies(self) -> bool:
        """Tells whether the networks can be paired, and a point is found: only `bracket` proves emptiness."""
        old, new = self._layers
        if not (fit_in_full(*old.dense_counts) and fit_in_full(*new.dense_counts)):
            return False
        if self._is_identical and not self._pair.deployed:
            point = self._objectives[0].best_of(np.mean(self._pair.domain.outer_box, axis=0)[None])
            if point is not None:
                self._points, self._reached = [point[0]] * 2, np.zeros(2)
                return True
        elif not have_same_shape(old, new) or not _are_near(old, new):
            return False
        sizes = magnitudes([self._difference, *nodes_of(self._pair.when)], self._pair.domain.outer_box)
        if not all(size.max() < _LARGEST for size in sizes.values()):
            return False
        if has_jumps(self._condition.layers):
            return False
        for end, objective in enumerate(self._objectives):
            self._raise_reached(end, objective.maximise([], self._budget))
        return None not in self._points

    def _raise_reached(self, end: int, targets: Floats) -> None:
        best = self._objectives[end].best_of(targets)
        if best is not None and best[1] > self._reached[end]:
            self._points[end] = best[0]
            self._reached[end] = 0.0 if self._is_identical else float_above(Fraction(best[1]))

    def _falsify(self, points: Floats) -> None:
        def better_point(end: int) -> Floats | None:
            population = population_for(self._objectives[end].problem, self._budget.seed)
            population.add(points)
            if not population.best_score > self._reached[end] + 1e-4 * self._reached.sum():
                return None
            population.refine(_REFINING_STEPS)
            return population.points[:1]

        # Both searches end before either point is checked, so that threads change nothing.
        for end, found in enumerate([*in_order(better_point, range(2), self._budget)]):
            if found is not None:
                self._raise_reached(end, found)
            elif self._pair.domain.halfspaces or self._pair.when != TRUE:
                # The domain may be too thin for any of the points; this one is moved into it.
                self._raise_reached(end, points[:1])

    def run(self, gap: float, limit: float | None) -> Range:
        """Brackets the difference, by bounding and splitting boxes beside a search for its extremes."""
        pair, budget = self._pair, self._budget
        box = np.array(pair.domain.hull_box)[None]
        if self._is_identical:
            boxes, bounds, floor = box, np.zeros((1, 2)), 0.0
        else:
            bounder = DifferentialBounder(*self._layers)
            partition = Partition(bounder, self._condition, box, np.full((1, 2), np.inf))
            if pair.domain.near:
                partition = NearPartition(bounder, self._condition, self._objectives[0].problem)
            partition.bound(np.arange(1), budget)
            floor = _RESOLUTION * (1 + abs(evaluate([pair.old], box[0])[0]).max())
            share = _NEAR_SHARE if pair.domain.near and pair.deployed else 1.0
            self._close(partition, gap, limit, floor, budget.share(share))
            boxes, bounds = partition.boxes, partition.bounds
        real = np.maximum(bounds.max(axis=0, initial=-np.inf), self._reached)
        closed = real <= self._reached + gap * self._reached.sum() + floor
        proved, envelopes = real, np.zeros(2)
        if pair.deployed:
            proved, envelopes = self._with_rounding(boxes, bounds, real)
        reached = np.array([self._value_at(end) for end in range(2)])
        width = np.minimum(real - self._reached, gap * max(np.nansum(reached), 0.0))
        # Whatever the two envelopes add to a closed bracket counts as rounding, also away from its point.
        rounding = np.fmax(np.where(closed, proved - reached - width, proved - real), envelopes)
        ends = []
        for end, sign in enumerate((-1, 1)):
            bound, value = (sign * float(values[end]) + 0.0 for values in (proved, reached))
            if math.isnan(value):
                ends.append(Extreme(bound, None, None, 0.0, False))
            else:
                share = min(float(rounding[end]), abs(bound - value)) if pair.deployed else 0.0
                is_closed = bool(closed[end]) and share < math.inf
                ends.append(Extreme(bound, value, self._points[end], share, is_closed))
        return Range(ends[0], ends[1])

    def _value_at(self, end: int) -> float:
        """Evaluates the best point in the pair's arithmetic. NaN if it does not meet `when` there."""
        pair, point = self._pair, self._points[end]
        if not pair.deployed or point is None:
            return float(self._reached[end])
        score = replace(self._objectives[end].checker, deployed=True).score(point)
        return math.nan if score is None else float_above(Fraction(score))

    @cached_property
    def _envelope(self) -> float:
        """Both models' rounding errors together, anywhere in the domain."""
        if not (pair := self._pair).deployed:
            return 0.0
        errors = (largest_rounding_error(pair.input, pair.domain, (y, 0)) for y in (pair.old, pair.new))
        return math.nextafter(sum(errors), math.inf)

    def _close(
        self, partition: Partition, gap: float, limit: float | None, floor: float, budget: Budget
    ) -> None:
        """Halves boxes until the bracket over the reals is closed."""
        most_boxes = _MOST_NUMBERS // (2 * self._pair.domain.size)
        while not budget.spent and len(partition.boxes) < most_boxes:
            levels = self._reached + max(gap * _GAP_USED * self._reached.sum(), floor)
            if limit is not None and self._reached.max() < limit:
                levels = np.minimum(levels, np.maximum(self._reached / 2 + limit / 2, self._reached + floor))
            waiting = partition.worst(levels, len(partition.boxes))
            if not len(waiting):
                break
            self._falsify(partition.candidates(waiting[:_TRIED]))
            partition.halve(waiting[: min(max(len(waiting) // 2, _LEAST_HALVED), _MOST_HALVED)], budget)
            partition.drop_below(self._reached - 2 * self._envelope)
            span = float(self._reached.sum())
            budget.progress("bounding", min(span / max(float(partition.proved.sum()), NOT_ZERO), 1.0))

    def _with_rounding(self, boxes: Floats, bounds: Floats, real: Floats) -> tuple[Floats, Floats]:
        """Returns the bounds as deployed, and the envelopes at the best points.

        `_envelope` is that of the whole domain; each box's is smaller. A box that was dropped lies more than
        that below `real`.
        """
        bounds = np.nextafter(bounds + self._envelope, np.inf)
        old, new = self._pair.lowered(deployed=True)
        if not have_same_shape(old, new):
            return np.vstack([bounds, real]).max(axis=0), np.full(2, self._envelope)
        bounder, points = DifferentialBounder(old, new), np.array(self._points, float)
        at_points = bounder.bound(points, points)
        partition = Partition(bounder, self._condition, boxes, bounds)
        partition.drop_below(real)
        order = np.arange(len(partition.boxes))
        if self._pair.domain.near:  # Time may run out, so the highest go first.
            order = np.argsort(-(partition.bounds - real).max(axis=1), kind="stable")
        partition.bound(order, self._budget)
        for _ in range(_ROUNDING_ROUNDS):
            waiting = partition.worst((real + partition.proved) / 2, _TRIED)
            if len(waiting) and not self._budget.spent:
                partition.halve(waiting, self._budget)
        return np.maximum(partition.proved, real), (at_points.high[0] - at_points.low[0]) / 2

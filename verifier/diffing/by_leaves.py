"""Brackets the difference between a tree and a network or another tree, leaf by leaf.

Linear bounds are loose across a tree's jumps, but within a leaf there are none.
"""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import product

from verifier.core.encodings.tree.leaves import leaf_node
from verifier.core.network import build, ir
from verifier.core.network.rationals import float_above
from verifier.core.network.tree import DecisionPath, Leaf, Tree
from verifier.core.query.formula import Atom
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Extreme, Point, Range
from verifier.prover.differential.difference import Pair
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.time_scheduler import share_time
from verifier.strategies.tree.leaf_domain import LeafDomain
from verifier.surrogate.comparing import bracket_in_leaf

# Tuning: no verdict's soundness depends on these.
_GAPS = 100, 10, 0.9  # Multiples of the gap. Only leaves that may still hold an extreme go on to the next.
_GAPS_FOR_A_LIMIT = 0.1, 0.01


class LeafByLeaf:
    """Its parts are the intersections of a new leaf with an old one. A network counts as a single leaf."""

    def __init__(self, spec: Spec, pair: Pair, new: Tree | None, old: Tree | None, output: int) -> None:
        def leaves(tree: Tree | None, network: ir.Node) -> list[tuple[DecisionPath, ir.Node]]:
            if tree is None:
                return [((), network)]
            return [(path, leaf_node(pair.input, Leaf((leaf.laws[output],)))) for path, leaf in tree.leaves]

        self._spec, self._pair = spec, pair
        self._parts = [
            (LeafDomain(spec, (*path, *old_path)), build.subtract(after, before))
            for (path, after), (old_path, before) in product(leaves(new, pair.new), leaves(old, pair.old))
        ]
        self._found: dict[int, Range] = {}
        self._best: dict[int, tuple[float, Point | None]] = dict.fromkeys((-1, 1), (-math.inf, None))
        """By sign: the highest value of the signed difference that the whole tree gives, and where."""

    def bracket(self, gap: float, budget: Budget, limit: float | None) -> Range | None:
        """Narrows the range to `gap`, and until `limit` is decided. None if no point is left."""
        waiting = [*range(len(self._parts))]
        for multiple in (*_GAPS, *_GAPS_FOR_A_LIMIT * (limit is not None)):
            self._narrow([*dict.fromkeys(waiting)], gap * multiple, budget)
            reached = [value for value, _ in self._best.values()]
            width = gap * max(sum(reached), 0.0)
            ceiling = limit if limit is not None and max(reached) <= limit else math.inf
            waiting = [
                number
                for number, found in self._found.items()
                for sign, end in ((-1, found.low), (1, found.high))
                if sign * end.proved > min(self._best[sign][0] + width + end.rounding, ceiling)
            ]
            if not waiting or budget.spent:
                break
        return Range(self._extreme(-1, width), self._extreme(1, width)) if self._found else None

    def _narrow(self, numbers: list[int], gap: float, budget: Budget) -> None:
        def attempt(k: int, share: Budget) -> bool:
            leaf_domain, node = self._parts[number := numbers[k]]
            found, points = bracket_in_leaf(self._spec, leaf_domain, self._pair.when, node, gap, share)
            if not found:
                self._found.pop(number, None)
                return True
            before = self._found.get(number, found)
            low = max(found.low, before.low, key=lambda end: end.proved)
            self._found[number] = Range(low, min(found.high, before.high, key=lambda end: end.proved))
            for sign, point in points.items():
                self._keep_if_best(sign, point)
            return found.closed

        share_time(["bounding"] * len(numbers), attempt, bool, budget)

    def _keep_if_best(self, sign: int, point: Point) -> None:
        pair = self._pair
        goal = Atom((((pair.new, 0), Fraction(sign)), ((pair.old, 0), Fraction(-sign))), Fraction(0), False)
        score = WitnessChecker(pair.domain, goal, pair.when, pair.deployed).score(point)
        if score is not None and score > self._best[sign][0]:
            self._best[sign] = float_above(Fraction(score)), point

    def _extreme(self, sign: int, width: float) -> Extreme:
        ends = {number: found.high if sign > 0 else found.low for number, found in self._found.items()}
        number = max(ends, key=lambda number: sign * ends[number].proved)
        end, proved, (value, point) = ends[number], sign * ends[number].proved, self._best[sign]
        if self._parts[number][0].inner is None and point is not None:
            # Only rounding at an oblique split leads a point here.
            end = replace(end, rounding=max(math.nextafter(proved - value, math.inf), 0.0))
        return replace(
            end,
            proved=sign * proved + 0.0,
            reached=None if point is None else sign * value + 0.0,
            at=point,
            closed=proved < math.inf and proved <= value + width + end.rounding,
        )

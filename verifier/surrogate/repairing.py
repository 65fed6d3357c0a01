"""Repair: mend the tree on the points in hand, and add those where the prover shows that it still fails."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from verifier.budget import Budget
from verifier.network.tree import Leaf, Route, Tree
from verifier.prover.answers import Decision
from verifier.query.question import Arithmetic
from verifier.spec.spec import Spec
from verifier.surrogate.demands import Demands
from verifier.surrogate.mending import BREACH, Mender
from verifier.surrogate.reshaping import Reshaper
from verifier.surrogate.teacher import ask, is_allowed, sample
from verifier.surrogate.training import Lessons, Recipe
from verifier.surrogate.verdicts import PASSES, decide_leaf

_EXAMPLES, _DOMAIN_POINTS = 4000, 1000
_MOST_ROUNDS = 40


def repair_tree(
    spec: Spec, tree: Tree, lessons: Lessons, recipe: Recipe, positions: Sequence[int], budget: Budget
) -> Tree:
    """Of the trees that were tried, the first that fails the fewest of these properties."""
    return _Repair(spec, tree, lessons, recipe, positions, budget).run()


class _Repair:
    def __init__(
        self,
        spec: Spec,
        tree: Tree,
        lessons: Lessons,
        recipe: Recipe,
        positions: Sequence[int],
        budget: Budget,
    ) -> None:
        self._spec, self._trained, self._recipe, self._positions, self._budget = (
            spec,
            tree,
            recipe,
            positions,
            budget,
        )
        self._random = np.random.default_rng([recipe.seed, 3])
        self._examples = lessons.rows(self._random.permutation(len(lessons.points))[:_EXAMPLES])
        self._decisions: dict[tuple[Route, Leaf, int], Decision] = {}
        self._best, self._fewest = tree, len(positions) + 1

    def run(self) -> Tree:
        wanted = list(self._positions)
        self._failures(self._trained)
        # What cannot be had together is given up one property at a time, to have at least the others.
        while self._fewest > len(self._positions) - len(wanted) and not self._budget.spent:
            if (hardest := self._attempt(wanted)) is None:
                break
            wanted.remove(hardest)
        return self._best

    def _failures(self, tree: Tree) -> list[tuple[int, Decision]]:
        failures = []
        for route, leaf in tree.leaves:
            for position in self._positions:
                if (key := (route, leaf, position)) not in self._decisions:
                    self._decisions[key] = decide_leaf(self._spec, route, leaf, position, self._budget)
                if self._decisions[key].verdict not in PASSES:
                    failures.append((position, self._decisions[key]))
        if (count := len({position for position, _ in failures})) < self._fewest:
            self._best, self._fewest = tree, count
        return failures

    def _mender(self, demands: Demands) -> Mender:
        spec, examples = self._spec, self._examples
        low, high = spec.domain.outer_box
        # A trace may leave the domain, where nothing is asked of the tree, or leave parts of it out.
        points = examples.points
        inside = ((low <= points) & (points <= high)).all(axis=1) & is_allowed(
            spec.domain, spec.assumption, points
        )
        spread = sample(spec, _DOMAIN_POINTS, self._random)
        witnesses = np.concatenate([spread, demands.edge_points(spread)])
        answers = ask(spec, witnesses)[0]
        every = np.concatenate([examples.answers, answers])
        scales = np.where(np.ptp(every, axis=0) > 0, np.ptp(every, axis=0), 1.0)
        mender = Mender(
            demands,
            examples.outputs,
            demands.settings(every, self._random),
            scales,
            self._recipe.leaves == "affine",
        )
        if inside.any():
            mender.add(points[inside], examples.answers[inside], are_witnesses=False)
        mender.add(witnesses, answers, are_witnesses=bool(inside.any()))
        return mender

    def _attempt(self, wanted: Sequence[int]) -> int | None:
        """None once the wanted properties are proved. Otherwise the one that is most in the way."""
        spec, nodes, budget, root = self._spec, self._recipe.nodes, self._budget, self._trained.root
        demands = Demands(spec, wanted)
        mender, guards = self._mender(demands), demands.guards(self._recipe.splits == "oblique")
        seen: set[tuple[float, ...]] = set()
        for done in range(_MOST_ROUNDS):
            budget.progress("repairing", done / _MOST_ROUNDS)
            reshaper = Reshaper(mender, guards, spec.arithmetic is Arithmetic.DEPLOYED, spec.domain.reach)
            root = reshaper.improved(root, nodes, budget, until_safe=done > 0)
            if reshaper.cost(root) >= BREACH:
                afresh = reshaper.improved(self._trained.leaves[0][1], nodes, budget, until_safe=False)
                root = min(root, afresh, key=reshaper.cost)
            root, breaches = reshaper.with_leaves(root)
            failures = [own for own in self._failures(replace(self._trained, root=root)) if own[0] in wanted]
            if not failures:
                return None
            if breaches.any():
                return wanted[int(breaches.argmax())]
            fresh = {tuple(map(float, decision.point)) for _, decision in failures if decision.point} - seen
            if not fresh or budget.spent:
                break
            seen |= fresh
            points = np.array(sorted(fresh))
            mender.add(points, ask(spec, points)[0], are_witnesses=True)
        return failures[0][0]

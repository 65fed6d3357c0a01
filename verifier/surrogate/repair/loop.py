"""Counterexample-guided repair: repairs a tree on a set of points, and adds the prover's counterexamples.

The loop is that of CEGIS (Solar-Lezama et al., 2006). The repair of leaves and splits is our own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from verifier.core.encodings.tree.actions import with_stored_actions
from verifier.core.network.tree import Branch, DecisionPath, Leaf, Tree
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Decision
from verifier.runtime.budget import Budget
from verifier.strategies.decisions import PASSES
from verifier.strategies.tree.strategy import decide_leaf
from verifier.surrogate.repair.constraints import Constraints
from verifier.surrogate.repair.leaves import CONSTRAINT_WEIGHT, VIOLATION_COST, LeafRepair
from verifier.surrogate.repair.splits import SplitRepair
from verifier.surrogate.teacher import Dataset, meets_assumptions, query_teacher, sample
from verifier.surrogate.training import Recipe, learn

# Tuning: no verdict's soundness depends on these.
_EXAMPLES, _DOMAIN_POINTS, _MOST_ROUNDS, _PATIENCE = 4000, 1000, 40, 10
_MARGINS = 1e-5, 1e-3, 1e-2  # Required in turn when rounds stall, as shares of the teacher's largest margin.
_OFTEN_UNSAFE = 0.02  # If the teacher is unsafe on this share of the examples, a tree is trained afresh.
_TRAINING_SECONDS = 5.0  # Training cannot be cut short, so it needs this much time to be left.


@dataclass(eq=False)
class TreeRepair:
    """Repairs the `trained` tree for the spec's pointwise properties at these `indices`."""

    spec: Spec
    trained: Tree
    dataset: Dataset
    recipe: Recipe
    indices: Sequence[int]
    budget: Budget

    def __post_init__(self) -> None:
        self._stored = with_stored_actions(self.spec)
        self._random = np.random.default_rng([self.recipe.seed, 3])
        self._examples = self.dataset.rows(self._random.permutation(len(self.dataset.points))[:_EXAMPLES])
        self._decisions: dict[tuple[DecisionPath, Leaf, int], Decision] = {}
        self._best, self._fewest = self.trained, len(self.indices) + 1

    def run(self) -> Tree:
        """Returns, of the trees that were tried, one that fails the fewest properties."""
        wanted = list(self.indices)
        self._failures(self.trained)
        # What cannot be had together is given up one property at a time, to have at least the others.
        while self._fewest > len(self.indices) - len(wanted) and not self.budget.spent:
            if (hardest := self._attempt(wanted)) is None:
                break
            wanted.remove(hardest)
        return self._best

    def _failures(self, tree: Tree) -> list[tuple[int, Decision]]:
        """Lists each leaf's failures with the property's index, and keeps the tree if it is the best yet."""
        decisions = ((i, self._decide(path, leaf, i)) for path, leaf in tree.leaves for i in self.indices)
        failures = [(index, decision) for index, decision in decisions if decision.verdict not in PASSES]
        count = len(dict(failures))
        # Of equally safe trees the later is more faithful, but the trained one is the most faithful of all.
        if count < self._fewest or (count == self._fewest and self._best is not self.trained):
            self._best, self._fewest = tree, count
        return failures

    def _decide(self, path: DecisionPath, leaf: Leaf, index: int) -> Decision:
        """Decides a property with the leaf's actions as labels, and then as float32 if that differs."""
        if (key := (path, leaf, index)) not in self._decisions:
            for spec in dict.fromkeys([self.spec, self._stored]):
                prop, given = spec.properties[index], leaf if spec is self.spec else leaf.exported()
                self._decisions[key] = decide_leaf(spec, path, given, prop, self.budget, explain=False)
                if self._decisions[key].verdict not in PASSES:
                    break
        return self._decisions[key]

    def _leaf_repair(self, constraints: Constraints) -> LeafRepair:
        """Starts from the examples, and from constraint points across the domain and on each `when`."""
        spec, examples, (low, high) = self.spec, self._examples, self.spec.domain.outer_box
        # A trace may leave the domain, where nothing is required of the tree, or leave parts of it out.
        inside = ((low <= examples.points) & (examples.points <= high)).all(axis=1)
        inside &= meets_assumptions(spec.domain, spec.assumption, examples.points)
        uniform = sample(spec, _DOMAIN_POINTS, self._random)
        extra = np.concatenate([uniform, constraints.boundary_points(self._random)])
        points = np.concatenate([examples.points, extra])
        answers = np.concatenate([examples.answers, query_teacher(spec, extra)[0]])
        weights = np.append(inside, np.full(len(extra), CONSTRAINT_WEIGHT if inside.any() else 1.0))
        candidates, ranges = constraints.candidates(points, answers, self._random), np.ptp(answers, axis=0)
        scales, used = np.where(ranges > 0, ranges, 1.0), weights > 0
        leaves = LeafRepair(constraints, examples.outputs, candidates, scales, self.recipe.leaves == "affine")
        leaves.reset(points[used], answers[used], weights[used])
        return leaves

    def _attempt(self, wanted: Sequence[int]) -> int | None:
        """Returns None once the wanted properties are proved, and otherwise the one most in the way.

        Safety comes first, so that a time-out leaves a tree that is safe, if less faithful than it could be.
        """
        leaves = self._leaf_repair(Constraints(self.spec, wanted))
        root, hardest = self._make_safe(self.trained.root, wanted, leaves)
        if self.budget.spent:
            return hardest
        splits = SplitRepair(self.spec, self.recipe, leaves, self.budget)
        starts = dict.fromkeys([self.trained.root, root, *self._retrained(leaves)])
        root = min((splits.improved(start, until_safe=False) for start in starts), key=splits.cost)
        _, still_hardest = self._make_safe(root, wanted, leaves)
        return None if hardest is None else still_hardest

    def _make_safe(
        self, root: Branch, wanted: Sequence[int], leaves: LeafRepair
    ) -> tuple[Branch, int | None]:
        """Returns the tree after as few changes as make it safe, and a property that still fails, if any."""
        seen, shares = set[tuple[float, ...]](), iter(_MARGINS)
        for done in range(_MOST_ROUNDS):
            self.budget.progress("repairing", done / _MOST_ROUNDS)
            splits = SplitRepair(self.spec, self.recipe, leaves, self.budget)
            root = splits.improved(root, until_safe=True)
            if splits.cost(root) >= VIOLATION_COST:
                root = min(root, splits.improved(self.trained.leaves[0][1], until_safe=True), key=splits.cost)
            root, violations = splits.with_repaired_leaves(root)
            tree = replace(self.trained, root=root)
            failures = [(index, failure) for index, failure in self._failures(tree) if index in wanted]
            if not failures:
                return root, None
            if violations.any():
                return root, wanted[int(violations.argmax())]
            if self.budget.spent:
                break
            if new := {tuple(map(float, failure.point)) for _, failure in failures if failure.point} - seen:
                seen |= new
                points = np.array(sorted(new))
                leaves.add_counterexamples(points, query_teacher(self.spec, points)[0])
            if not new or done % _PATIENCE == _PATIENCE - 1:
                if not (share := next(shares, 0.0)):
                    break
                data, failing = leaves.data, [wanted.index(index) for index, _ in failures]
                margins = np.abs(leaves.constraints.margins(data.points, data.answers))
                largest = margins.max(axis=1, keepdims=True, where=np.isfinite(margins), initial=0)
                leaves.constraints.required_margin[failing] = share * largest[failing]
                leaves.reset(data.points, data.answers, data.weights)
        return root, failures[0][0]

    def _retrained(self, leaves: LeafRepair) -> list[Branch]:
        """Trains a tree on the nearest safe outputs, a better start where the teacher is often unsafe."""
        is_example = leaves.data.weights == 1
        points, answers = leaves.data.points[is_example], leaves.data.answers[is_example]
        unsafe = leaves.constraints.margins(points, answers).min(axis=0) < 0
        if unsafe.mean() < _OFTEN_UNSAFE or self.budget.seconds_left < _TRAINING_SECONDS:
            return []
        safe = np.where(unsafe[:, None], leaves.data.nearest_safe[is_example], answers)
        dataset = replace(self.dataset, points=points, answers=safe, scores=None)
        return [learn(dataset, self.recipe, self.budget).root]

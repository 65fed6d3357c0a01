"""A spec's properties as constraints on a tree's outputs at given points, in floating point."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from verifier.core.encodings.tree.actions import with_stored_actions
from verifier.core.encodings.tree.leaves import with_policy
from verifier.core.network import build, ir
from verifier.core.network.tree import SplitTest, Terms, as_received, to_float32
from verifier.core.query.formula import all_of, atoms
from verifier.core.query.rewriting import rewrite_exactly
from verifier.core.spec.spec import Spec
from verifier.prover.witnesses import WitnessChecker
from verifier.query.feasible_set import FeasibleSet
from verifier.runtime.arrays import Floats
from verifier.surrogate.learning.rounding import short_between
from verifier.surrogate.teacher import meets_assumptions

# Tuning: no verdict's soundness depends on these.
_MOST_CANDIDATES, _MOST_LEVELS, _PROBE_POINTS, _WIDENINGS = 400, 65, 200, 3
_CLEARANCE, _ROUNDING_CLEARANCE = 1e-5, 1e-6
"""Splits and outputs keep clear of the spec's limits by these shares of the range and of the numbers' size.
The second is several times what float32 can shift them."""
_NEAR_MISS, _STRICT_TIE = -1e-12, -1e-200
"""A counterexample on the boundary of its `when` may miss it in floating point. A tie misses a strict one."""


def _checkers(free: Spec, indices: Sequence[int]) -> list[WitnessChecker]:
    """Makes a checker of each `then`. There is no query, as the domain does not bound the outputs."""
    chosen = (free.properties[index] for index in indices)
    return [WitnessChecker(free.domain, p.then, all_of([free.assumption, p.when]), False) for p in chosen]


class Constraints:
    """The spec's properties at these indices, over the inputs followed by outputs that are free."""

    def __init__(self, spec: Spec, indices: Sequence[int]) -> None:
        self._spec, self._indices, self._inputs = spec, indices, len(spec.inputs)
        self.required_margin = np.zeros((len(indices), 1))
        """For each property. It is raised where meeting the property exactly could not be proved."""
        pair = ir.Input(size=self._inputs + len(spec.outputs))
        outputs = build.gather([pair], np.arange(self._inputs, pair.size))
        readings = dict.fromkeys([spec, with_stored_actions(spec)])
        self._checkers = [_checkers(with_policy(reading, outputs, pair), indices) for reading in readings]
        """With the actions as labels, and then as float32 if that differs."""
        self._hyperplanes = [
            ({j: weight for (_, j), weight in atom.terms}, atom.offset, sign)
            for checker in self._checkers[0]
            for formula, sign in ((checker.condition, 1), (checker.goal, -1))
            for atom in atoms(rewrite_exactly(formula, False))
            if all(isinstance(node, ir.Input) for (node, _), _ in atom.terms)
        ]
        """Each linear comparison: its weights, its offset, and the sign of the side that requires more."""

    def margins(self, points: Floats, outputs: Floats) -> Floats:
        """Returns [property, point]: negative where the outputs violate it or lack the required margin."""
        margins: Floats = np.full((len(self._indices), len(points)), np.inf)
        for as_float32, checkers in enumerate(self._checkers):
            pairs = np.hstack([points, as_received(outputs) if as_float32 else outputs])
            for least, checker in zip(margins, checkers, strict=True):
                when, then = checker.replayed_scores(pairs)
                applies = (when >= 0) | ((when > _NEAR_MISS) & (when < _STRICT_TIE))
                np.minimum(least, then, out=least, where=applies)
        return margins - self.required_margin

    def least_margins(self, points: Floats, candidates: Floats) -> Floats:
        """Returns [point, candidate]: the least margin of any property, with the candidate as the outputs."""
        margins = self.margins(points.repeat(len(candidates), axis=0), np.tile(candidates, (len(points), 1)))
        return np.reshape(margins.min(axis=0), (len(points), len(candidates)))

    def boundary_tests(self, oblique: bool) -> list[SplitTest]:
        """Lists split tests that run just outside the places where a property begins to apply."""
        tests, (low, high) = [], self._spec.domain.outer_box
        clearances = _CLEARANCE * (high - low) + _ROUNDING_CLEARANCE * self._spec.domain.max_abs
        for weights, offset, sign in self._hyperplanes:
            if max(weights) < self._inputs and (oblique or len(weights) == 1):
                scale = next(iter(weights.values()))
                terms: Terms = tuple((j, to_float32(weight / scale)) for j, weight in weights.items())
                clearance = math.copysign(sum(abs(weight) * clearances[j] for j, weight in terms), scale)
                tests.append(SplitTest(terms, _beside(float(-offset / scale), -sign * clearance)))
        return list(dict.fromkeys(tests))

    def boundary_points(self, random: np.random.Generator) -> Floats:
        """Draws points of each `when`, many on its faces and corners, where laws tend to fail first."""
        spec = self._spec
        conditions = (all_of([spec.assumption, spec.properties[index].when]) for index in self._indices)
        sets = (FeasibleSet(spec.input, spec.domain, condition, random) for condition in conditions)
        points = np.concatenate([each.sample(_PROBE_POINTS, on_faces=True) for each in sets])
        return np.unique(points[meets_assumptions(spec.domain, spec.assumption, points)], axis=0)

    def candidates(self, points: Floats, answers: Floats, random: np.random.Generator) -> Floats:
        """Returns [candidate, output]: constants for a leaf to choose from, the spec's limits among them.

        They cover the teacher's answers and the nearest safe outputs, which may lie far from those.
        """
        probes, covered = random.permutation(len(points))[:_PROBE_POINTS], answers
        for _ in range(_WIDENINGS):
            grid = self._grid(covered, random)
            margins = self.least_margins(points[probes], grid)
            is_safest = margins >= np.minimum(margins.max(axis=1, keepdims=True), 0)
            distances = np.where(is_safest, np.abs(grid - answers[probes, None]).sum(axis=2), np.inf)
            covered = np.concatenate([answers, grid[distances.argmin(axis=1)]])
        return self._grid(covered, random)

    def _grid(self, covered: Floats, random: np.random.Generator) -> Floats:
        levels = [
            [*map(float, output.values)] if output.values else self._levels(self._inputs + i, covered[:, i])
            for i, output in enumerate(self._spec.outputs)
        ]
        if math.prod(map(len, levels)) <= 2 * _MOST_CANDIDATES:
            return np.array(list(itertools.product(*levels)))
        drawn = [random.choice(values, 2 * _MOST_CANDIDATES) for values in levels]
        return np.unique(np.column_stack(drawn), axis=0)

    def _levels(self, j: int, covered: Floats) -> list[float]:
        """Lists values for a continuous output: across those covered, beyond them, and around its limits."""
        count = min(max(int(_MOST_CANDIDATES ** (1 / len(self._spec.outputs))) - 6, 3), _MOST_LEVELS)
        low, high = float(covered.min()), float(covered.max())
        span = high - low or max(abs(high), 1.0)
        beyond = np.array([0.1, 1, 0.3, 4][: max(count // 6, 1)]) * span
        spaced = *np.linspace(low, high, count), *(low - beyond).tolist(), *(high + beyond).tolist()
        levels = {short_between(x - span / 1000, x + span / 1000) for x in spaced}
        for weights, offset, _ in self._hyperplanes:
            if [*weights] == [j]:
                limit = float(np.clip(float(-offset / weights[j]), -1e37, 1e37))
                clearance = _CLEARANCE * span + _ROUNDING_CLEARANCE * abs(limit)
                levels |= {_beside(limit, -clearance), to_float32(limit), _beside(limit, clearance)}
        return sorted(levels)


def _beside(limit: float, clearance: float) -> float:
    """Returns a short float32 that is from one to ten times `clearance` away."""
    return short_between(*sorted((limit + clearance, limit + 10 * clearance)))

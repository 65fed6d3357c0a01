"""Searches for the lowest and highest output at given values of an input. No proof rests on this."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.envelopes import EnvelopeQueries
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import (
    FALSE,
    Atom,
    Entry,
    LinearSum,
    all_of,
    atoms,
    between,
    nodes_of,
)
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import Rewriter, rewrite_exactly
from verifier.prover.falsification.ascent import LOWEST_FEASIBLE
from verifier.prover.margins import MarginObjective
from verifier.prover.near.population import population_for
from verifier.prover.problem import Problem, literal_problem
from verifier.prover.witnesses import WitnessChecker
from verifier.query.membership import in_domain, satisfies
from verifier.report.envelope_limits import properties_shown
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property

SIGNS = -1, 1
"""Of the lower and the upper side. A value times its side's sign is bounded from above."""

# Tuning: no verdict's soundness depends on these.
_SAMPLES, _STEPS, _POINTS_TRIED = 64, 32, 8


class EdgeSearch:
    """Maximises by gradient ascent. What it finds depends on its arguments and the seed alone."""

    def __init__(self, queries: EnvelopeQueries, seed: int) -> None:
        self._queries, self._spec, self._seed = queries, queries.spec, seed
        self._domain, self._condition = restrict(self._spec.domain, self._spec.assumption)

    def values(self, points: Floats) -> Floats:
        """Returns [points, x and y], with the model's own runtime if rounding counts."""
        (x, i), (y, k) = self._queries.x, self._queries.y
        xs, ys = evaluate([x, y], points, replay=self._spec.deployed)
        return np.column_stack([xs[:, i], ys[:, k]])

    @cached_property
    def farthest(self) -> Floats:
        """[side, inputs]: the states with the lowest and the highest x that are found, or no rows."""
        found = [self._best(self._problem(self._queries.x, side), [], restarts=2) for side in (0, 1)]
        return np.empty((0, self._domain.size)) if any(each is None for each in found) else np.array(found)

    def _moved(self, states: Sequence[Floats], x: float) -> Floats:
        """Moves each state to this x, towards one of the farthest, which keeps linear assumptions."""
        points = np.vstack([self.farthest, *states])
        node, i = self._queries.x
        xs = evaluate([node], points)[0][:, i]
        sides = (xs[2:] < x).astype(int)
        with np.errstate(all="ignore"):
            shares = np.nan_to_num((x - xs[2:]) / (xs[sides] - xs[2:])).clip(0, 1)
        return np.asarray(points[2:] + shares[:, None] * (points[sides] - points[2:]))

    def extreme_at(
        self, side: int, span: tuple[float, float], starts: Sequence[Floats], restarts: int
    ) -> Floats | None:
        """Finds a state with the lowest or highest y among those with x in the span."""
        problem, starts = self._problems[side], [*starts, *self._moved(starts, (span[0] + span[1]) / 2)]
        if self._queries.is_input:
            domain, rest = restrict(self._domain, between(self._queries.x, *map(Fraction, map(str, span))))
            return None if rest == FALSE else self._best(replace(problem, domain=domain), starts, restarts)
        shifts = np.zeros(len(problem.gates.strict))
        shifts[:2] = span[0], -span[1]
        return self._best(problem.with_atoms_reduced(shifts), starts, restarts)

    def rounding_at(self, point: Floats) -> float:
        """Estimates the rounding envelope of y. Next to a jump it would be the whole jump, so it is 0."""
        spec = self._spec
        checker = WitnessChecker(
            self._domain, _above_zero(self._queries.y, 1), self._condition, spec.deployed
        )
        objective, at = MarginObjective(spec.input, checker, self._seed), point.tolist()
        return 0.0 if objective.may_jump_at(at) else objective.rounding_at(at)

    @cached_property
    def _problems(self) -> list[Problem]:
        """For each side. Unless x is an input, the first two atoms limit it, once they are shifted."""
        slab = [] if self._queries.is_input else [_above_zero(self._queries.x, side) for side in (1, 0)]
        return [self._problem(self._queries.y, side, slab) for side in (0, 1)]

    def _problem(self, entry: Entry, side: int, conditions: Sequence[Atom] = ()) -> Problem:
        spec, condition = self._spec, all_of([*conditions, self._condition])
        return literal_problem(spec.input, self._domain, _above_zero(entry, side), condition, spec.deployed)

    def _best(self, problem: Problem, starts: Sequence[Floats], restarts: int) -> Floats | None:
        if self._condition == FALSE:
            return None
        population = population_for(problem, self._seed)
        population.add(np.reshape(starts, (-1, self._domain.size)))
        for _ in range(restarts):
            population.restart(_SAMPLES, _STEPS)
        population.refine(_STEPS)
        return self.first_covered(population.points[population.scores >= LOWEST_FEASIBLE][:_POINTS_TRIED])

    def first_covered(self, points: Floats) -> Floats | None:
        """Returns the first point that is within the ranges and assumptions, and has finite values."""
        for point in points[:, None]:
            is_covered = in_domain(self._domain, point) & satisfies(self._condition, point)
            if is_covered[0] and np.isfinite(self.values(point)).all():
                return np.asarray(point[0])
        return None


def _above_zero(entry: Entry, side: int) -> Atom:
    return Atom(((entry, Fraction(SIGNS[side])),), Fraction(0), strict=False)


def thresholds(queries: EnvelopeQueries) -> list[float]:
    """Lists the values of x at which an assumption, or a property that names y, switches or bends."""
    spec, rewriter = queries.spec, Rewriter(deployed=False)
    named = properties_shown(queries)
    formulas = [spec.assumption, *(formula for prop in named for formula in (prop.when, prop.then))]
    known = {spec.output, *([spec.grid.quantities] if spec.grid else [])}

    def tested_sums() -> Iterator[LinearSum]:
        for formula in formulas:
            rewritten = rewrite_exactly(formula, deployed=True, through_argmax=False)
            yield from (rewriter.expand(atom.terms, atom.offset) for atom in atoms(rewritten))
        for node in ir.ancestry(nodes_of(*formulas), lambda node: () if node in known else node.args):
            for i in range(node.size if node not in known else 0):
                if isinstance(node, ir.Select):
                    yield rewriter.expand([((node.args[0], i), Fraction(1))])
                elif kink := rewriter.pieces(node, i):
                    first, (second, factor) = kink[1]
                    yield rewriter.expand([first, (second, -factor)])

    x, found = rewriter.expand([(queries.x, Fraction(1))]), set[float]()
    for tested in tested_sums():
        if x.weights and tested.weights.keys() == x.weights.keys():
            factor, *others = {weight / x.weights[entry] for entry, weight in tested.weights.items()}
            root = x.offset - tested.offset / factor
            if not others and abs(root) < 2**100:
                found.add(float(root))
    return sorted(found)

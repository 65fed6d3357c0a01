"""Searches for the state at which a small error changes the outputs most.

The change is about the policy's Jacobian times the error. That hardly varies within a region, so gradient
ascent has nothing to follow in the state. Here an evolution strategy moves the state, and each candidate gets
the corner of the errors that its gradient points to, as in the fast gradient sign method (Goodfellow et al.
2015).
"""

import numpy as np

from verifier.core.query.circuit import values_of
from verifier.core.query.formula import atoms, negate
from verifier.core.query.query import Query
from verifier.core.query.rewriting import rewrite_exactly
from verifier.network.jacobians import Jacobians
from verifier.prover.near.population import population_for
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
_GENERATIONS, _PARENTS, _CHILDREN = 60, 24, 128
_MOST_CROSSED, _MUTATED = 0.3, 0.25
"""Shares of a child's inputs."""
_STEP_EXPONENTS = (-6.0, -1.0)
"""Mutations are between these powers of 2, as shares of the range."""


def evolve(query: Query, problem: Problem, true_inputs: int, budget: Budget) -> Floats:
    """Returns points of a query about two copies, the closest to a violation first. `problem` scores them."""
    limits = [*atoms(rewrite_exactly(negate(query.then), query.deployed, through_argmax=False))]
    if not limits:
        return np.zeros((0, query.input.size))
    jacobians, population = Jacobians(values_of(limits), query.input), population_for(problem, budget.seed)
    (low, high), random = problem.domain.outer_box, np.random.default_rng(budget.seed)
    points, scores = population.scored(population.draw(2 * _CHILDREN))
    for _ in range(_GENERATIONS):
        best = np.argsort(-scores, kind="stable")[:_PARENTS]
        points, scores = points[best], scores[best]
        if budget.spent or not len(points):
            break
        children = _children(points, high - low, random).clip(low, high)
        values, slopes_of = jacobians.linearised(children)
        slopes = slopes_of(np.nan_to_num(values, nan=-np.inf).argmax(axis=1)[:, None])[:, 0]
        children[:, true_inputs:] = np.where(slopes > 0, high, low)[:, true_inputs:]
        points, scores = map(np.concatenate, zip((points, scores), population.scored(children), strict=True))
    return points[np.argsort(-scores, kind="stable")[:_PARENTS]]


def _children(parents: Floats, widths: Floats, random: np.random.Generator) -> Floats:
    """Crosses and mutates most of them. The rest move along a difference, which follows a thin domain."""
    first, second, third = parents[random.integers(len(parents), size=(3, _CHILDREN))]
    steps = np.exp2(random.uniform(*_STEP_EXPONENTS, (_CHILDREN, 1)))
    is_crossed = random.random(first.shape) < _MOST_CROSSED * random.random((_CHILDREN, 1))
    mutations = (random.random(first.shape) < _MUTATED) * random.normal(size=first.shape) * widths
    children: Floats = np.where(is_crossed, second, first) + steps * mutations
    children[::4] = (first + steps * (second - third))[::4]
    return children

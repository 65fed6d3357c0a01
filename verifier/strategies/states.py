"""The states that a property is about: those within the ranges that meet the assumptions and its `when`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula
from verifier.core.query.query import Query
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import rewrite_exactly
from verifier.lp.sampling import meets_halfspaces, sample_domain
from verifier.query.membership import satisfies
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
_BOX_SAMPLES, _POLYTOPE_SAMPLES = 1000, 128


@dataclass(frozen=True, eq=False)
class States:
    """The points of `domain` that meet `condition`. They have the inputs of the property's queries."""

    domain: Domain
    condition: Formula
    names: Sequence[str | None]
    """Of the first inputs. None for one that is not chosen freely, and so gets no proved range."""

    @classmethod
    def of(cls, query: Query, names: Sequence[str | None]) -> "States":
        when = rewrite_exactly(query.when, query.deployed, through_argmax=False, wide=True)
        return cls(*restrict(query.domain, when), names)

    @property
    def is_cut(self) -> bool:
        """A half-space ties inputs together."""
        return any(sum(map(bool, halfspace.weights)) > 1 for halfspace in self.domain.halfspaces)

    @property
    def is_box(self) -> bool:
        """A share of the box is then a share of the states."""
        return self.condition == TRUE and not self.is_cut and self.domain.near is None

    def sample(self, budget: Budget) -> Floats:
        """Draws [points, inputs] evenly. There are few or none if the condition is seldom met."""
        count = _POLYTOPE_SAMPLES if self.is_cut else _BOX_SAMPLES
        points = sample_domain(self.domain, count, budget.seed)
        return points[satisfies(self.condition, points)] if len(points) else points

    def centre(self, points: Floats, budget: Budget) -> Floats:
        """Returns the middle of the ranges or of a sample if that is a state, or else the nearest point."""
        low, high = self.domain.outer_box
        mean = points.mean(axis=0)
        distances = np.square((points - mean) / np.where(high > low, high - low, 1)).sum(axis=1)
        nearest, middles = points[distances.argmin()], np.array([(low + high) / 2, mean])
        middles[:, [*self.domain.discrete]] = nearest[[*self.domain.discrete]]
        found = self._states_at(middles[1:] if self.is_cut else middles, budget)
        return np.asarray(found[0] if len(found) else nearest)

    def _states_at(self, points: Floats, budget: Budget) -> Floats:
        return np.asarray(points[meets_halfspaces(self.domain, points) & satisfies(self.condition, points)])

"""States the steps of a closed-loop property as queries about reachable sets.

A target divides the proof in two: trajectories from the start are followed until they are in the target, and
a second query starts from all of the target. The plant does not depend on time, so the two join up.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.closed_loop.rows import LoopRows
from verifier.core.encodings.closed_loop.system import LoopPrograms
from verifier.core.encodings.plan import Target
from verifier.core.network.rationals import from_fmpq
from verifier.core.query.composing import ranges_of
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Formula, all_of, comparison
from verifier.core.query.restrict import restrict
from verifier.core.reach.query import ReachQuery, Start, balls_of
from verifier.core.reach.workspace import KEEPS, REACHES, RETURNS, Claim
from verifier.runtime.arrays import Floats

# Tuning: but lowering it invalidates stored certificates.
_HALVINGS = 4


class ReachQueries:
    """The first step is left to the query about the start. May raise `UnsuitedError`."""

    def __init__(self, rows: LoopRows, start: Formula, reaches: bool, after: int) -> None:
        loop = rows.loop
        self.rows, self._programs, self._after = rows, LoopPrograms(rows), after
        self._aim = REACHES if reaches else KEEPS
        self.system = self._programs.system(start)
        self.start = _from_box(ranges_of(restrict(loop.domain, start)[0], loop.plant.updated))
        self.held = np.isin(loop.plant.updated, loop.held)
        """[state]: it never changes, so it is known to stay in its starting range."""

    def claim(self, steps: int) -> Claim:
        """Returns the claim about the steps from the start up to this one, without a target."""
        return Claim(
            aim=self._aim,
            after=self._after,
            steps=steps,
            has_start=True,
            refutes=False,
            halvings=_HALVINGS,
            target=self.system.start,
            first_arrival=1,
            last_arrival=0,
            draws=balls_of(*self.rows.draws.outer_box)[None],
        )

    def directly(self, steps: int) -> ReachQuery:
        return ReachQuery(self.system, self.claim(steps), self.start)

    def by_way_of(self, target: Target, steps: int | None) -> tuple[ReachQuery, ReachQuery]:
        """Returns the queries from the start and from the target. Without `steps`, they cover all time.

        With steps, a trajectory ends if it is in the target by the target's step, and the second query allows
        for the earliest and the latest arrival. Without, each one must get there by that step, and each from
        there must come back after at least one step.
        """
        if self._aim == REACHES or (steps is not None and target.step > steps):
            raise RejectedError("its target does not suit the property")
        inside, step = self._from_target(target), target.step
        claim = self.claim(step)._replace(
            target=self._programs.conditions(TRUE, self._is_in(inside)), last_arrival=step
        )
        if steps is None:
            there = claim._replace(aim=RETURNS, first_arrival=0)
            onwards = claim._replace(aim=RETURNS, first_arrival=1, after=0, has_start=False)
        else:
            there = claim._replace(steps=steps, first_arrival=0)
            onwards = self.claim(steps)._replace(after=max(self._after - step, 0), has_start=False)
        return ReachQuery(self.system, there, self.start), ReachQuery(self.system, onwards, inside)

    def _from_target(self, target: Target) -> Start:
        """Gives the held states their own values as coordinates. The other coordinates run from -1 to 1."""
        count, moving = len(self.held), ~self.held
        if [len(target.centre), *map(len, target.axes)] != [moving.sum(), *[count] * moving.sum()]:
            raise RejectedError("its target does not have the loop's states")
        offset, axes = np.zeros(count), np.eye(count)
        offset[moving], axes[moving] = target.centre, np.reshape(target.axes, (-1, count))
        box = np.where(moving, [[-1.0], [1.0]], self.start.box)
        return Start(offset, axes, box, {j: each for j, each in self.start.values.items() if self.held[j]})

    def _is_in(self, target: Start) -> Formula:
        """Says that the state's coordinates, which the exact inverse of the axes gives, are in the box."""
        try:
            inverse = fmpq_mat([_exactly(row) for row in target.axes]).inv()
        except ZeroDivisionError:
            raise RejectedError("its target is flat") from None
        centre, limits = inverse * fmpq_mat([[x] for x in _exactly(target.offset)]), []
        for j in np.flatnonzero(~self.held).tolist():
            for sign in (1, -1):
                terms = (
                    ((self.rows.input, i), sign * from_fmpq(inverse[j, i])) for i in range(len(self.held))
                )
                limits.append(comparison(terms, 1 - sign * from_fmpq(centre[j, 0])))
        return all_of(limits)


def _exactly(numbers: Floats) -> list[fmpq]:
    return [fmpq(*number.as_integer_ratio()) for number in numbers.tolist()]


def _from_box(box: Domain) -> Start:
    values = {j: _around(options) for j, options in box.discrete.items()}
    return Start(np.zeros(box.size), np.eye(box.size), np.array(box.outer_box), values)


def _around(values: Sequence[Fraction]) -> Floats:
    return np.array(Domain(tuple(values), tuple(values)).outer_box)

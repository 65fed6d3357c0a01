"""Searches for a proof by reachable sets: directly, or by way of a target that simulations suggest.

Every choice depends on counts of pieces and not on the clock, so any machine finds the same plan.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.plan import Plan, Target
from verifier.core.query.composing import ranges_of
from verifier.core.query.restrict import restrict
from verifier.core.reach.query import Propagator
from verifier.core.reach.workspace import FAILURES, MAY_LEAVE, NOT_REACHED, SUBSTEPS, TOO_WIDE
from verifier.core.spec.sections import MAX_STEPS
from verifier.reach.search import ReachSearch
from verifier.reach.worker import Obstacle, widen
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.strategies.closed_loop.falsification import Falsification
from verifier.strategies.closed_loop.simulation import Simulation
from verifier.strategies.closed_loop.targets import along_principal_axes, as_box

# Tuning: no verdict's soundness depends on these.
_FIRST_PIECES = 256
"""A direct proof may take so many before a target is looked for."""
_LONG_HORIZON = 64
_TARGET_SHARES = 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2
"""Of a long horizon: the steps to whose states a target is fitted."""
_TARGET_PIECES = 32, 512, 8192
"""Of the proof from a target, in each round. Only one target gets the last."""
_SETTLING_STEPS = 400
_SKIPPED_STEPS = 0, 4, 16, 64, 200
"""A target for all time is fitted to the runs from so many steps after the condition is due."""
_RUNS = 128
_MOST_SUSPECTS = 3
_SIMULATION_ROUNDING = 1e-9
"""A simulated run may leave the domain by this much."""
_PIECES_AFTER_OBSTACLE = 256
"""They show how much of the start can be proved."""

Steps = Generator[None, None, bool]
"""Work that pauses whenever the budget is spent, and in the end tells whether it succeeded."""


class ReachableSets:
    """Proves the steps from 1 to the horizon, or without one all of them. The start is for the caller."""

    def __init__(self, encoding: ClosedLoopEncoding, horizon: int | None, is_quick: bool = False) -> None:
        """With `is_quick`, it gives up where a direct proof takes more than a few pieces."""
        self._encoding, self._horizon, self._is_quick, self._budget = encoding, horizon, is_quick, Budget()
        self._work = self._attempts()
        self.plan: Plan | None = None
        self.has_ended, self._unsuited = False, ""
        self._search: ReachSearch | None = None
        """The latest one from the start."""
        self._onwards: ReachSearch | None = None
        """From its target."""

    def advance(self, budget: Budget) -> None:
        self._budget = budget
        try:
            self.has_ended = next(self._work, True) is True
        except UnsuitedError as error:
            self.has_ended, self._unsuited = True, str(error)

    def prove_the_rest(self, budget: Budget) -> None:
        """Goes on for a little beyond an obstacle, so that the proved share and steps say more."""
        if search := self._search:
            search.run(budget, search.pieces + _PIECES_AFTER_OBSTACLE, despite_obstacles=True)

    @property
    def obstacles(self) -> list[Obstacle]:
        return self._search.obstacles if self._search else []

    def suspects(self, horizon: int) -> Iterator[tuple[Floats, int, bool]]:
        """Yields each start that may be a violation, the step by which, and whether by leaving the domain."""
        for each in self.obstacles[:_MOST_SUSPECTS]:
            step = min(each.step + self._encoding.is_continuous, horizon)
            yield np.array(each.coordinates), step, each.status == MAY_LEAVE

    @property
    def is_lost_in_rounding(self) -> bool:
        """Even without disturbances, the set around a single trajectory grows too wide to decide anything."""
        draws = self._encoding.rows.draws
        is_wide = any(each.status in (TOO_WIDE, NOT_REACHED) for each in self.obstacles[:1])
        return is_wide and draws.lower == draws.upper and not self._encoding.is_continuous

    @property
    def was_quick(self) -> bool:
        return self._search is not None and self._search.pieces <= _FIRST_PIECES and not self._onwards

    @cached_property
    def substeps(self) -> int:
        """How many the integrator takes in the first period from the middle of the start."""
        if self._unsuited or not self._encoding.is_continuous:
            return 0
        query = self._encoding.reach.directly(1)
        propagator = Propagator(
            replace(query, claim=query.claim._replace(after=1, has_start=False)), for_points=True
        )
        propagator.run(np.array([query.start.box.mean(axis=0)] * 2))
        return int(propagator.work.counters[SUBSTEPS])

    @property
    def proved_steps(self) -> int:
        return self._search.safe_steps if self._search and self._horizon is not None else 0

    @property
    def proved_share(self) -> float:
        return self._search.proved_share if self._search else 0.0

    @property
    def hull(self) -> Floats | None:
        """[step, row, low and high]: around the proved sets. It is empty at a step that none was taken to."""
        if self._search is None:
            return None
        hull = self._search.hull.copy()
        if self._onwards is None:
            return hull
        onwards = self._onwards.hull
        if self._horizon is not None:
            for arrival in range(self._search.query.claim.last_arrival + 1):
                widen(hull[arrival:], onwards[: len(hull) - arrival])
            return hull
        # A trajectory arrives only where its box meets the target's, and then stays in the sets from there.
        meets = (hull[..., 0] <= onwards[0, :, 1]) & (onwards[0, :, 0] <= hull[..., 1])
        later = hull[meets[:, : self._encoding.rows.states].all(axis=1).argmax() :]
        around = np.column_stack([onwards[..., 0].min(axis=0), onwards[..., 1].max(axis=0)])
        widen(later, np.broadcast_to(around, later.shape))
        return hull

    @property
    def failure(self) -> str:
        """Says why no split helps, if that is known."""
        if not self.obstacles:
            return self._unsuited
        first, loop = self.obstacles[0], self._encoding.loop
        values = zip(loop.plant.updated, first.coordinates, strict=True)
        start = [f"{loop.variables[i].name} = {x:.6g}" for i, x in values if i not in loop.history]
        shown = ", ".join(start[:6] + ["..."] * (len(start) > 6))
        hint = " (rounding may decide it, as near an unstable equilibrium)" * self.is_lost_in_rounding
        return f"even from the single start {shown}, {FAILURES[first.status]} at step {first.step}{hint}"

    def _attempts(self) -> Iterator[None]:
        if self._horizon is None:
            yield from self._for_all_time()
            return
        direct = self._search = ReachSearch(self._encoding.reach.directly(self._horizon))
        may_take_target = self._horizon >= _LONG_HORIZON and not self._encoding.reaches
        if not (yield from self._run(direct, _FIRST_PIECES)) and direct.pieces > _FIRST_PIECES:
            if self._is_quick:
                return
            if may_take_target and not direct.obstacles:
                yield from self._by_way_of_target(self._horizon)
        if self.plan is None and not self.obstacles:
            self._search, self._onwards = direct, None
            self.plan = Plan(argument="reachability") if (yield from self._run(direct)) else None

    def _run(self, search: ReachSearch, most_pieces: float = math.inf) -> Steps:
        while True:
            search.run(self._budget, most_pieces)
            if search.is_proved or search.obstacles or search.pieces > most_pieces:
                return search.is_proved and search.pieces <= most_pieces
            yield

    def _by_way_of_target(self, horizon: int) -> Iterator[None]:
        steps = [round(share * horizon) for share in _TARGET_SHARES]
        runs = yield from self._simulated(steps[-1])
        held, ranges = self._encoding.reach.held, self._ranges(within_condition=False)
        targets = [
            along_principal_axes(runs[step], held, ranges, 3 * step // 2, 1.5) for step in steps if runs.size
        ]
        yield from self._try_targets(targets, _TARGET_PIECES[:1])

    def _for_all_time(self) -> Iterator[None]:
        after, held = self._encoding.kind.after, self._encoding.reach.held
        steps = min(max(4 * after, after + _SETTLING_STEPS), MAX_STEPS)
        runs = yield from self._simulated(steps)
        ranges = self._ranges(within_condition=False)
        limits = self._ranges(within_condition=True)
        targets = []
        for skipped in _SKIPPED_STEPS if runs.size else ():
            states = runs[min(after + skipped, steps) :].reshape(-1, len(held))
            targets += [
                as_box(states, held, limits, steps, 3),
                along_principal_axes(states, held, ranges, steps, 1.5),
            ]
        yield from self._try_targets(targets, _TARGET_PIECES)

    def _try_targets(self, targets: list[Target], efforts: tuple[int, ...]) -> Iterator[None]:
        """Takes the first target from which all is proved, and to which the start then leads."""
        targets = [*{target.model_dump_json(): target for target in targets}.values()]
        searches: dict[int, list[ReachSearch]] = {}
        for most_pieces in efforts:
            left = [k for k in range(len(targets)) if not any(each.obstacles for each in searches.get(k, ()))]
            for k in left[: 1 if most_pieces == _TARGET_PIECES[-1] else None]:
                if k not in searches:
                    searches[k] = [
                        *map(ReachSearch, self._encoding.reach.by_way_of(targets[k], self._horizon))
                    ]
                there, onwards = searches[k]
                if (yield from self._run(onwards, most_pieces)):
                    self._search, self._onwards = there, onwards
                    if (yield from self._run(there)):
                        self.plan = Plan(argument="reachability", target=targets[k])
                    if self.plan or self._horizon is not None:
                        return

    def _ranges(self, within_condition: bool) -> Floats:
        loop = self._encoding.loop
        domain = restrict(loop.domain, loop.condition)[0] if within_condition else loop.domain
        return np.array(ranges_of(domain, loop.plant.updated).outer_box)

    def _simulated(self, steps: int) -> Generator[None, None, Floats]:
        """Returns [step, run, state]. It is empty if a run leaves the domain, or no state can change."""
        rows, states = self._encoding.rows, []
        starts, shares = Falsification(self._encoding, seed=0).random_runs(_RUNS, steps)
        for now in Simulation(rows, self.substeps).steps(starts, shares):
            states.append(now.rows[:, : rows.states])
            if not np.all(now.in_domain >= -_SIMULATION_ROUNDING) or self._encoding.reach.held.all():
                return np.zeros(0)
            if self._budget.spent:
                yield
        return np.array(states)

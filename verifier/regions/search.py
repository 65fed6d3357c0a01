"""Decides exactly, cell by cell, whether some point of a domain satisfies a circuit. No tree is stored."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction

import numpy as np

from verifier.core.network.layers import Layers
from verifier.core.network.rationals import from_fmpq
from verifier.core.query.circuit import Gates
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import chart_of
from verifier.lp.exact_simplex import ONE, ZERO, Row, axis_row, maximize
from verifier.regions.backends import COMPILED, find_backend
from verifier.regions.enumerator import GO_ON, START_AGAIN, Interrupted
from verifier.regions.exact_search import ConvexSet, ExactSearch
from verifier.regions.search_tasks import CellJob, CellTask, CellUpdate
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import Arrays, json_array, json_value
from verifier.runtime.parallel import run_tasks
from verifier.runtime.resuming import resume

# Tuning: no verdict's soundness depends on these.
_ANY_SCORE = Fraction(2**300)
"""A shift under which every score is high enough."""
_GAP = Fraction(1, 2**23)
"""A score counts as better if it gains this share of its size."""
_SMALL_SCORE = Fraction(1, 2**8)
"""Scores count as at least this share of their terms in size, so that floats can still resolve the gap."""
_STEP_INSIDE = ONE / 2**32
"""The share of the way to an inner point that takes an optimum off a strict constraint."""


class SearchStatus(Enum):
    """Whether no point satisfies the circuit, one does, or the budget ran out first."""

    EMPTY = "empty"
    FOUND = "found"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class CellSearch:
    """The result of a search by cells."""

    status: SearchStatus
    point: tuple[Fraction, ...] | None = None
    """In the domain, and satisfies the circuit exactly."""
    share: float = 0.0
    """A rough estimate of how much of the domain was searched. It is 1 only if all of it was."""
    witnesses: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """With `collect`, [cells, inputs]: a point in each cell whose satisfying part has volume."""


def search_cells(
    layers: Layers,
    domain: Domain,
    gates: Gates,
    slack: Floats,
    budget: Budget,
    backend: str = "lp",
    collect: bool = False,
) -> CellSearch:
    """Searches for a point that satisfies the circuit, whose atoms are the layers' outputs plus `slack`.

    Faces, ties and strict comparisons all count. With `collect` the search goes on after the first point, and
    `share` says whether it got to the end.
    """
    if not np.isfinite(slack).all():
        return CellSearch(SearchStatus.UNFINISHED)
    if not domain.slice_count:  # A box may lie between two values of a discrete input.
        return CellSearch(SearchStatus.EMPTY, share=1.0)
    _require_cells(layers)
    budget = find_backend(backend).limited(budget)
    return _Search(CellJob(layers, domain, gates, slack, backend, collect), budget).run()


def best_point(layers: Layers, domain: Domain, gates: Gates, budget: Budget) -> tuple[Fraction, ...] | None:
    """Finds a point that meets the condition and has the highest score, to about six digits.

    Returns None if no point meets it, or if the budget is spent first. Each point raises the score that later
    ones must reach, so this takes one core.
    """
    _require_cells(layers)
    maximiser = _ScoreMaximiser(gates, [_ANY_SCORE * scored for scored in gates.in_goal.tolist()], budget)
    for chart in map(chart_of, domain.slices()):
        if budget.spent:
            return None
        if chart is not None:
            maximiser.enter(chart)
            enumerator = find_backend(COMPILED).enumerator(layers, chart, budget, maximiser)
            enumerator.start(b"")
            while enumerator.waiting():
                enumerator.advance(sys.maxsize)
                if maximiser.satisfied or budget.spent:
                    return maximiser.point if maximiser.satisfied else None
    return maximiser.point


def _require_cells(layers: Layers) -> None:
    if not layers.piecewise_linear:
        raise ValueError("only piecewise-linear layers have cells")


class _Search:
    """Collects the tasks' updates. The point of the earliest task counts, whichever arrived first."""

    def __init__(self, job: CellJob, budget: Budget) -> None:
        self._job, self._budget = job, budget
        self._left = [CellTask(0, (b"",), job.domain.slice_count)]
        self._updates: dict[CellTask, CellUpdate] = {}
        self._cut_short: dict[CellTask, float] = {}
        self._done = 0.0
        self._saver = resume(self, ("cells", job), budget)

    def snapshot(self, left: list[CellTask]) -> Arrays:
        return {"left": json_array([task.to_json() for task in left])}

    def restore(self, state: Arrays, records: Iterator[Arrays]) -> None:
        self._left = [CellTask.from_json(task) for task in json_value(state["left"])]
        self._done = self._job.domain.slice_count - sum(task.share for task in self._left)
        self._updates = {update.task: update for update in map(CellUpdate.from_arrays, records)}

    def run(self) -> CellSearch:
        left = self._wanted(self._left)
        while left and not self._budget.spent:
            left = self._wanted(run_tasks(self._job, left, self._absorb, self._budget, self._saver))
        share = min((self._done + sum(self._cut_short.values())) / self._job.domain.slice_count, 1 - 2.0**-30)
        updates = [self._updates[task] for task in sorted(self._updates)]
        if not left and (self._job.collect or not updates):
            share = 1.0
        points = [update for update in updates if update.point is not None]
        witnesses = np.zeros((0, self._job.domain.size))
        if not points:
            return CellSearch(SearchStatus.UNFINISHED if left else SearchStatus.EMPTY, None, share, witnesses)
        witnesses = np.concatenate([witnesses, *(update.witnesses for update in updates)])
        best = next((update for update in points if update.has_volume and self._job.collect), points[0])
        return CellSearch(SearchStatus.FOUND, best.point, share, witnesses)

    def _wanted(self, tasks: list[CellTask]) -> list[CellTask]:
        """Keeps the tasks that could change the result: once there is a point, only earlier ones."""
        if self._job.collect or not self._updates:
            return tasks
        return [task for task in tasks if task <= min(self._updates)]

    def _absorb(self, update: CellUpdate) -> bool:
        """Takes an update, and tells whether later tasks are of no more use."""
        self._cut_short.pop(update.task, None)
        if update.is_whole:
            self._done += update.share
        else:
            self._cut_short[update.task] = update.share
        self._budget.progress("regions", self._done / self._job.domain.slice_count)
        if update.point is None and not len(update.witnesses):
            return False
        is_earliest = not self._job.collect and all(update.task < task for task in self._updates)
        self._updates[update.task] = update
        if self._saver is not None:
            self._saver.add(update.to_arrays())
        return is_earliest


class _ScoreMaximiser(ExactSearch):
    """Asks for a score a little above the best so far, and takes the optimum of each set that has one."""

    def consider(self, subset: ConvexSet, rows: list[Row], atoms: list[int]) -> int:
        scored = [atom for atom in atoms if self.gates.in_goal[atom]]
        allowed = self.assuming(subset, rows, [atom for atom in atoms if not self.gates.in_goal[atom]])
        interior = allowed.interior() if any(allowed.strict) or not scored else None
        if interior is None and (any(allowed.strict) or not scored):
            return GO_ON
        if interior is not None and not scored:
            self.point, self.satisfied = self.chart.to_inputs(interior.point), True
            raise Interrupted
        size, scale = self.chart.size, max(sum(map(abs, rows[atom]), ZERO) for atom in scored) or ONE
        halfspaces = [*([*row, ZERO] for row in allowed.rows), *([*rows[atom], -scale] for atom in scored)]
        best = maximize(axis_row(size + 1, size, scale), halfspaces)
        if best is None or from_fmpq(best.value) + self.shifts[scored[0]] < 0:
            return GO_ON
        point, score = best.point[:size], from_fmpq(best.value)
        if interior is not None:
            point = [p + _STEP_INSIDE * (q - p) for p, q in zip(point, interior.point, strict=True)]
        self.point = self.chart.to_inputs(point)
        level = score + _GAP * max(abs(score), _SMALL_SCORE * from_fmpq(scale))
        self.shifts = [-level * scored for scored in self.gates.in_goal.tolist()]
        return START_AGAIN

"""A search's tasks. Each covers a fixed number of cells with a fresh enumerator, and names what follows.

So the tasks, and all that they find down to the last bit, are the same however they are shared out.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from verifier.core.network.layers import Layers
from verifier.core.query.circuit import Gates
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import Chart, chart_of, to_floats
from verifier.lp.exact_simplex import ONE, Row
from verifier.regions.backends import find_backend
from verifier.regions.enumerator import GO_ON, NEXT_CELL, Cell, Enumerator, Interrupted, tree_share
from verifier.regions.exact_search import ConvexSet, ExactSearch
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.checkpoint import json_array, json_value

# Tuning: no verdict's soundness depends on these.
_CELLS = 2**15
"""In one task: enough that finding its subtrees again from the root costs little."""

_FIRST_CELLS = 2**12
"""Tasks start at this size and double, so that there is soon work for other cores."""

_SLICE_CELLS = 2**9
"""Setting up a slice takes about as long as this many cells."""

_EXACT_STEP_CELLS = 80
"""And a linear programme in fractions as long as this many."""

_MORE_CANDIDATES = 48
"""After finding only a face or a tie, a task tries this many more candidates for a set with volume."""


class CellEffort(Effort):
    """A limit on the work of a search on one core, in cells. Only this search charges it."""


def _charge(budget: Budget, cells: int) -> None:
    for effort in budget.efforts:
        if isinstance(effort, CellEffort):
            effort.used += cells


@dataclass(frozen=True, order=True)
class CellTask:
    """These subtrees of one slice, then all later slices before `end`. Tasks sort in preorder."""

    slice: int
    paths: tuple[bytes, ...]
    end: int
    cells: int = _FIRST_CELLS
    follows_volume: bool = False
    """An earlier task has found a satisfying set with volume, so this one only collects witnesses."""

    @property
    def share(self) -> float:
        """The task's estimated size, in slices."""
        return tree_share([*self.paths]) + self.end - self.slice - 1

    def divided(self) -> list["CellTask"]:
        if self.end > self.slice + 1:
            middle = (self.slice + 1 + self.end) // 2
            return [replace(self, end=middle), replace(self, slice=middle, paths=(b"",))]
        # The last subtree is nearest to the root, and so about as large as all the others.
        return [replace(self, paths=paths) for paths in (self.paths[:-1], self.paths[-1:]) if paths]

    def to_json(self) -> list[Any]:
        return [self.slice, [path.hex() for path in self.paths], self.end, self.cells, self.follows_volume]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "CellTask":
        return cls(fields[0], tuple(map(bytes.fromhex, fields[1])), *fields[2:])


@dataclass(frozen=True)
class CellUpdate:
    """What a worker has found in the cells of one task."""

    task: CellTask
    is_whole: bool
    """If not, the budget ran out, and the task is still to be done from its start."""
    share: float
    point: tuple[Fraction, ...] | None
    has_volume: bool
    """The point lies inside a satisfying set that has volume, and not only on a face or a tie."""
    witnesses: Floats

    def to_arrays(self) -> dict[str, np.ndarray]:
        point = None if self.point is None else [[hex(x.numerator), hex(x.denominator)] for x in self.point]
        fields = [self.task.to_json(), self.is_whole, self.share, point, self.has_volume]
        return {"fields": json_array(fields), "witnesses": self.witnesses}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "CellUpdate":
        task, is_whole, share, ratios, has_volume = json_value(arrays["fields"])
        point = None if ratios is None else tuple(Fraction(int(p, 16), int(q, 16)) for p, q in ratios)
        return cls(CellTask.from_json(task), is_whole, share, point, has_volume, arrays["witnesses"])


@dataclass(frozen=True, eq=False)
class CellJob:
    """What all tasks of one search share."""

    layers: Layers
    domain: Domain
    gates: Gates
    slack: Floats
    backend: str
    collect: bool

    def new_worker(self, budget: Budget) -> "_CellWorker":
        return _CellWorker(self, budget)

    def is_urgent(self, update: CellUpdate) -> bool:
        return update.point is not None and not self.collect


class _CellWorker:
    def __init__(self, job: CellJob, budget: Budget) -> None:
        self._job, self._budget = job, budget
        self._stack: list[CellTask] = []
        self._charts: dict[int, Chart | None] = {}

    @property
    def is_idle(self) -> bool:
        return not self._stack

    def start_task(self, task: CellTask) -> None:
        self._stack = [task]

    def split_off(self) -> CellTask | None:
        return self._stack.pop() if len(self._stack) > 1 else None

    def remaining(self) -> list[CellTask]:
        return [*self._stack]

    def advance(self) -> CellUpdate:
        task, job = self._stack[0], self._job
        finder = _PointFinder(job.gates, job.slack, self._budget, job.collect, task.follows_volume)
        rest = self._run(task, finder)
        # Where the budget stops a task depends on the clock, so no further task may start from there.
        is_whole = rest is None or finder.satisfied or not self._budget.spent
        if is_whole:
            del self._stack[0]
            if rest is not None and (job.collect or finder.point is None):
                cells = min(2 * task.cells, _CELLS)
                self._stack[:0] = replace(rest, cells=cells, follows_volume=finder.has_volume).divided()
        witnesses = np.concatenate([np.zeros((0, job.domain.size)), *finder.witnesses])
        share = task.share - (rest.share if rest else 0)
        return CellUpdate(task, is_whole, share, finder.point, finder.has_volume, witnesses)

    def _run(self, task: CellTask, finder: "_PointFinder") -> CellTask | None:
        """Searches the task's cells, and returns what is left of it."""
        cells, paths = min(task.cells, _CELLS), [*task.paths]
        for index in range(task.slice, task.end):
            if self._must_stop(finder, cells):
                return replace(task, slice=index, paths=tuple(paths))
            enumerator = self._new_enumerator(index, finder)
            while enumerator is not None and paths:
                enumerator.start(paths[0])
                while enumerator.waiting() and not self._must_stop(finder, cells):
                    cells -= (searched := len(enumerator.advance(cells)[1]))
                    _charge(self._budget, searched)
                paths[:1] = enumerator.waiting()
                if paths and self._must_stop(finder, cells):
                    return replace(task, slice=index, paths=tuple(paths))
            cells, paths = cells - _SLICE_CELLS, [b""]
            _charge(self._budget, _SLICE_CELLS)
        return None

    def _must_stop(self, finder: "_PointFinder", cells: int) -> bool:
        return cells <= 0 or finder.satisfied or self._budget.spent

    def _new_enumerator(self, index: int, finder: "_PointFinder") -> Enumerator | None:
        """Makes an enumerator for a slice, or returns None if the slice is empty."""
        if index not in self._charts:
            self._charts = {index: chart_of(self._job.domain.slice_at(index))}
        if (chart := self._charts[index]) is None:
            return None
        finder.enter(chart)
        return find_backend(self._job.backend).enumerator(self._job.layers, chart, self._budget, finder)


class _PointFinder(ExactSearch):
    """Finds a satisfying point, and prefers one inside a set that has volume."""

    def __init__(self, gates: Gates, slack: Floats, budget: Budget, collect: bool, has_volume: bool) -> None:
        super().__init__(gates, [Fraction(value) for value in slack.tolist()], budget)
        self._collect, self._candidates_left = collect, _MORE_CANDIDATES
        self.has_volume = self.takes_points = has_volume

    def leaf(self, cell: Cell) -> None:
        self._count_candidate()
        super().leaf(cell)

    def consider(self, subset: ConvexSet, rows: list[Row], atoms: list[int]) -> int:
        self._count_candidate()
        narrowed = self.assuming(subset, rows, atoms)
        interior = narrowed.interior()
        if interior is None:
            return GO_ON
        has_volume = not any(any(narrowed.rows[i][1:]) for i in interior.tight)
        if not self.has_volume and (self.point is None or has_volume):
            self.point, self.has_volume = self.chart.to_inputs(interior.point), has_volume
        if not has_volume:
            return GO_ON
        if not self._collect:
            self.satisfied = True
            raise Interrupted
        self.takes_points = True
        self.gather(to_floats([[ONE, *interior.point]], self.chart.size)[:, 1:])
        return NEXT_CELL

    def _poll(self) -> None:
        _charge(self.budget, _EXACT_STEP_CELLS)
        super()._poll()

    def _count_candidate(self) -> None:
        _charge(self.budget, _EXACT_STEP_CELLS)
        if self.point is not None and not self._collect:
            self._candidates_left -= 1
            if self._candidates_left < 0:
                self.satisfied = True
                raise Interrupted

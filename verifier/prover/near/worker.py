"""The worker of a search near a trace. It walks the hierarchy of clusters, and branches around single rows.

The box around a cluster gets a few subproblems. If they close it, all its rows are proved together. If not,
its halves are tried. The box holds points that are near no row, so no candidate comes from it. The network is
lowered once for all boxes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from verifier.core.certificate.format import SPARE_CUTS, RowGroup
from verifier.prover.bounds.workspace import Stack
from verifier.prover.branching.task_runner import OpenSubtree, whole_tree
from verifier.prover.branching.worker import Position, SearchJob, SearchTask, SearchUpdate, Subtree
from verifier.prover.near.clusters import Cluster, Hierarchy
from verifier.prover.problem import Problem
from verifier.prover.proof_log.segments import ProofSegment
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget

_IN_BOX = b"\2"
"""In a path, it ends the way to a cluster and begins the way down the search of its box."""


def _cluster_path(path: bytes) -> bytes:
    return path.partition(_IN_BOX)[0]


@dataclass(frozen=True)
class NearSubtree:
    """A cluster that has not been begun, whose stack is empty, or what is left of the search of its box."""

    path: bytes
    stack: Stack

    @property
    def cluster_path(self) -> bytes:
        return _cluster_path(self.path)

    @property
    def in_box(self) -> OpenSubtree | None:
        _, is_begun, path = self.path.partition(_IN_BOX)
        return OpenSubtree(path, self.stack) if is_begun else None

    @property
    def share(self) -> float:
        return 0.5 ** len(self.cluster_path) * (self.in_box.share if self.in_box else 1.0)

    def open_boxes(self, inputs: int) -> list[tuple[Floats, Floats]]:
        everywhere = np.full(inputs, -math.inf), np.full(inputs, math.inf)
        return self.in_box.open_boxes(inputs) if self.in_box else [everywhere]


class Roots:
    """Makes the task of searching the box around some rows. Each is good until the next is made."""

    def __init__(self, problem: Problem) -> None:
        self._domain, self._root = problem.domain, whole_tree(problem)

    def around(self, rows: Indices) -> SearchTask:
        stack, inputs = self._root.stack, self._domain.size
        stack.low[0, :inputs], stack.high[0, :inputs] = self._domain.box_around(rows)
        return SearchTask((b"", 0), self._root)


class NearWorker:
    """Has the job's `kernel_worker` search one box at a time."""

    def __init__(self, job: SearchJob, budget: Budget) -> None:
        self._hierarchy, self._roots, self._budget = Hierarchy(job.problem), Roots(job.problem), budget
        self._inner, self._unbegun = job.kernel_worker(job, budget), self.whole_tree(job.problem).stack
        self._waiting: list[Cluster] = []
        """The last is next."""
        self._prefix = b""
        """Of the paths in the box that is being searched."""

    @staticmethod
    def whole_tree(problem: Problem) -> NearSubtree:
        return NearSubtree(b"", Stack._make(array[:0] for array in whole_tree(problem).stack))

    @staticmethod
    def subtree_of(path: bytes, stack: Sequence[np.ndarray]) -> Subtree:
        return NearSubtree(path, Stack._make(stack))

    @staticmethod
    def spare_cuts(problem: Problem) -> int:
        return SPARE_CUTS

    @property
    def is_idle(self) -> bool:
        return self._inner.is_idle and not self._waiting

    def start_task(self, task: SearchTask) -> None:
        subtree = task.subtree
        assert isinstance(subtree, NearSubtree)
        if (in_box := subtree.in_box) is None:
            self._waiting = [self._hierarchy.at(subtree.path)]
        else:
            self._prefix, (path, turn) = subtree.cluster_path + _IN_BOX, task.position
            self._inner.start_task(
                replace(task, position=(path.removeprefix(self._prefix), turn), subtree=in_box)
            )

    def advance(self) -> SearchUpdate:
        inner, boxes, is_closed = self._inner, self._inner.boxes, False
        if inner.is_idle:
            cluster = self._waiting.pop()
            self._prefix = cluster.path + _IN_BOX
            if not (halves := self._hierarchy.halves(cluster)):
                inner.start_task(self._roots.around(cluster.rows))
            elif not (is_closed := self._closes(cluster)):
                # The proof must not depend on the clock, so a trial that was cut short is made again.
                self._waiting += [cluster] if self._budget.spent else reversed(halves)
                return SearchUpdate((cluster.path, 0), inner.boxes - boxes)
        update = inner.advance()
        update.position, update.ends_task = self._outside(update.position), self.is_idle
        update.boxes = inner.boxes - boxes
        update.share = (1.0 if is_closed else update.share) * 0.5 ** (len(self._prefix) - 1)
        return update

    def _closes(self, cluster: Cluster) -> bool:
        boxes = self._hierarchy.boxes_for(cluster)
        return boxes > 0 and self._inner.try_task(self._roots.around(cluster.rows), boxes).is_closed

    def split_off(self) -> SearchTask | None:
        if len(self._waiting) > self._inner.is_idle:
            return self._task_of(self._waiting.pop(0))
        task = None if self._inner.is_idle else self._inner.split_off()
        return task and self._wrapped(task)

    def remaining(self) -> list[SearchTask]:
        begun = [] if self._inner.is_idle else self._inner.remaining()
        return [*map(self._wrapped, begun), *map(self._task_of, self._waiting)]

    def _task_of(self, cluster: Cluster) -> SearchTask:
        return SearchTask((cluster.path, 0), NearSubtree(cluster.path, self._unbegun))

    def _wrapped(self, task: SearchTask) -> SearchTask:
        subtree = self.subtree_of(self._prefix + task.subtree.path, task.subtree.stack)
        return replace(task, position=self._outside(task.position), subtree=subtree)

    def _outside(self, position: Position) -> Position:
        return self._prefix + position[0], position[1]


def open_rows(problem: Problem, positions: Sequence[Position]) -> Flags:
    """Marks all rows in the clusters at these positions of a search."""
    assert problem.domain.near is not None
    hierarchy, is_open = Hierarchy(problem), np.zeros(problem.domain.near.count, bool)
    for path in {_cluster_path(path) for path, _ in positions}:
        is_open[hierarchy.at(path).rows] = True
    return is_open


def row_groups(problem: Problem, proof: Sequence[tuple[Position, ProofSegment]]) -> tuple[RowGroup, ...]:
    """Lists the clusters that a finished search has closed, from its proof segments in order."""
    if problem.domain.near is None:
        return ()
    starts, (steps, numbers, exact) = {}, (0, 0, 0)
    for path, entries in groupby(proof, lambda entry: _cluster_path(entry[0][0])):
        starts[path] = steps, numbers, exact
        for _, part in entries:
            steps = steps + len(part.steps)
            numbers = numbers + len(part.numbers)
            exact = exact + len(part.exact)

    def closed() -> Iterator[RowGroup]:
        hierarchy = Hierarchy(problem)
        waiting = [hierarchy.root]
        while waiting:
            if (cluster := waiting.pop()).path in starts:
                yield RowGroup(rows=cluster.rows.tolist(), start=starts[cluster.path])
            else:
                waiting += reversed(hierarchy.halves(cluster))

    return tuple(closed())

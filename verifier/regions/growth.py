"""Shares the subtrees among threads, and puts what they return back in preorder."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from verifier import memory
from verifier.budget import Budget
from verifier.network.layers import Layers
from verifier.query.domain import Domain
from verifier.regions.backends import Backend
from verifier.regions.chart import Chart, chart_of
from verifier.regions.patterns import PENDING, Nodes, Patterns, WorkUnit
from verifier.regions.program import program_of
from verifier.regions.walker import Walker, share_of

_STOCK = 3
"""Work units kept ready for each other thread."""

MOST_BYTES = 4 * 2**30
"""Unless a number of leaves is asked for, a tree stops growing before it and its index take this much."""
_INDEX_BYTES = 128
_FEW_LEAVES = 10_000
"""These fit in the memory's reserve."""


@dataclass(frozen=True)
class Growth:
    slices: list[tuple[Domain, Chart]]
    """Those that were reached and are not empty."""
    unreached: int
    nodes: Nodes
    """One tree after another."""
    leaves: Patterns


def leaves_that_fit(layers: Layers, size: int | None = None) -> int:
    stored = program_of(layers).hidden_bytes
    return int((MOST_BYTES if size is None else size) // (_INDEX_BYTES + stored.stop - stored.start))


def grow(layers: Layers, domain: Domain, budget: Budget, backend: Backend, max_leaves: int | None) -> Growth:
    # With a limit, one thread makes sure that the leaves found are the first ones.
    jobs = budget.jobs if backend.parallel and max_leaves is None else 1
    crew = _Crew(layers, domain, budget, backend, jobs, max_leaves or leaves_that_fit(layers))
    with ThreadPoolExecutor(jobs) as pool:
        crew.work(pool)
    for helper in crew.helpers:
        helper.result()
    return crew.result()


class _Crew:
    def __init__(
        self, layers: Layers, domain: Domain, budget: Budget, backend: Backend, jobs: int, leaves_left: int
    ) -> None:
        self._layers, self._budget, self._backend, self._jobs = layers, budget, backend, jobs
        self._leaves_left, self._leaves, self._failed = leaves_left, 0, False
        self._upcoming, self._total, self._unreached = domain.slices(), domain.slice_count, domain.slice_count
        self._slices: list[tuple[Domain, Chart]] = []
        self._queue: list[WorkUnit] = []
        self._pieces: dict[WorkUnit, list[tuple[Nodes, Patterns]]] = {}
        self._busy, self._done = 0, 0.0
        self._change = threading.Condition()
        self.helpers: list[Future[None]] = []

    @property
    def _over(self) -> bool:
        return self._failed or self._leaves_left <= 0 or self._budget.spent

    def work(self, pool: ThreadPoolExecutor | None = None) -> None:
        """The caller's thread has the pool, and uses it only once the job has turned out not to be tiny."""
        walkers: dict[int, Walker] = {}
        try:
            while unit := self._take():
                if unit.slice not in walkers:
                    chart = self._slices[unit.slice][1]
                    walkers = {unit.slice: self._backend.walker(self._layers, chart, self._budget, None)}
                self._run(unit, walkers[unit.slice], pool)
        except BaseException:
            with self._change:
                self._failed = True
                self._change.notify_all()
            raise

    def _take(self) -> WorkUnit | None:
        with self._change:
            while not self._over:
                if self._queue:
                    self._busy += 1
                    return self._queue.pop(0)
                if self._unreached:
                    part = next(self._upcoming)
                    self._unreached -= 1
                    if chart := chart_of(part):
                        self._queue.append(WorkUnit(len(self._slices)))
                        self._slices.append((part, chart))
                elif self._busy:
                    self._change.wait()
                else:
                    break
            return None

    def _run(self, unit: WorkUnit, walker: Walker, pool: ThreadPoolExecutor | None) -> None:
        pieces = self._pieces[unit] = []
        walker.start(unit.path)
        waiting = [unit.path]
        while waiting and not self._over:
            pieces.append(walker.advance(max(self._leaves_left, 0)))
            before, waiting = share_of(waiting), walker.waiting()
            with self._change:
                self._count(len(pieces[-1][1]))
                self._done += before - share_of(waiting)
                while len(waiting) > 1 and len(self._queue) < _STOCK * (self._jobs - 1):
                    walker.give_up_last()
                    self._queue.append(WorkUnit(unit.slice, waiting.pop()))
                    self._change.notify()
            if pool is not None:
                self._budget.progress("regions", self._done / self._total)
                if not self.helpers and (self._queue or self._unreached):
                    self.helpers = [pool.submit(self.work) for _ in range(self._jobs - 1)]
        with self._change:
            self._queue += [WorkUnit(unit.slice, path) for path in waiting]
            self._busy -= 1
            self._change.notify_all()

    def _count(self, leaves: int) -> None:
        """The index is made afterwards and takes most of the memory, so room for it is set aside now."""
        was_small = self._leaves < _FEW_LEAVES
        self._leaves, self._leaves_left = self._leaves + leaves, self._leaves_left - leaves
        if was_small and self._leaves >= _FEW_LEAVES:
            fitting = leaves_that_fit(self._layers, memory.room())
            self._leaves_left = min(self._leaves_left, fitting - self._leaves)

    def result(self) -> Growth:
        none = program_of(self._layers).pack(np.zeros((0, self._layers.units), bool))
        for unit in self._queue:
            self._pieces.setdefault(unit, []).append((np.array([PENDING], np.int32), none))
        pieces = [piece for unit in sorted(self._pieces) for piece in self._pieces.pop(unit)]
        nodes = np.concatenate([np.zeros(0, np.int32), *(nodes for nodes, _ in pieces)])
        end = sum(len(leaves) for _, leaves in pieces)
        leaves = np.empty((end, none.shape[1]), np.uint8)
        # Each piece is freed as it is copied, so the patterns are never held twice.
        while pieces:
            piece = pieces.pop()[1]
            leaves[end - len(piece) : end] = piece
            end -= len(piece)
        return Growth(self._slices, self._unreached, _merge_pending(nodes) if self._queue else nodes, leaves)


def _merge_pending(nodes: Nodes) -> Nodes:
    """Undoes the splits that have no finished leaf, because a split's plane is read from a leaf's pattern."""
    while True:
        bare = np.flatnonzero((nodes[:-2] >= 0) & (nodes[1:-1] == PENDING) & (nodes[2:] == PENDING))
        if not len(bare):
            return nodes
        nodes = np.delete(nodes, np.concatenate([bare, bare + 1]))

"""The tasks of growing a tree, and the worker that enumerates them on a thread or on a cluster."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from verifier.core.network.layers import Layers
from verifier.core.query.domain import Domain
from verifier.lp.affine_hull import Chart, chart_of
from verifier.regions.backends import Backend
from verifier.regions.enumerator import Enumerator, tree_share
from verifier.regions.patterns import Nodes, Patterns
from verifier.runtime.budget import Budget


class Subtree(NamedTuple):
    """A task. Subtrees sort in preorder, and any process can find one again from the root."""

    slice: int
    path: bytes = b""
    """The side taken at each split: 0 for off, 1 for on."""
    more_slices: int = 0
    """A root stands for this many of the next slices too."""


class Run(NamedTuple):
    """An update: nodes that follow one another in preorder, with the patterns of the leaves among them."""

    start: Subtree
    nodes: Nodes
    leaves: Patterns
    share: float
    """Of its slice, as if every split were even."""


@dataclass(frozen=True)
class TreeJob:
    """The job of growing the tree of these layers on a domain."""

    layers: Layers
    domain: Domain
    backend: Backend
    wanted: int | None = None
    """Only about this many leaves are needed, and they must be the first ones."""
    _slices: dict[int, tuple[Domain, Chart] | None] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return TreeJob, (self.layers, self.domain, self.backend, self.wanted)

    def slice(self, index: int) -> tuple[Domain, Chart] | None:
        """Returns a slice, numbered as in `Domain.slices`, with its chart; or None if it is empty."""
        if index not in self._slices:
            part = self.domain.slice_at(index)
            self._slices[index] = (part, chart) if (chart := chart_of(part)) else None
        return self._slices[index]

    def new_worker(self, budget: Budget) -> "_TreeWorker":
        return _TreeWorker(self, budget)

    def is_urgent(self, update: Run) -> bool:
        return False


class _TreeWorker:
    def __init__(self, job: TreeJob, budget: Budget) -> None:
        self._job, self._budget, self._found = job, budget, 0
        self._slice, self._more_slices = -1, 0
        self._enumerator: Enumerator | None = None
        self._waiting: list[bytes] = []
        self._fresh = 0
        """This many of the waiting subtrees are no older than the last turn."""
        self._has_started = False

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def start_task(self, task: Subtree) -> None:
        if task.slice != self._slice:
            self._enumerator = None
        self._slice, path, self._more_slices = task
        self._waiting, self._fresh, self._has_started = [path], 1, False

    def advance(self) -> Run:
        job, before, start = self._job, self._waiting, Subtree(self._slice, self._waiting[0])
        if not self._has_started:
            if self._enumerator is None and (found := job.slice(self._slice)):
                self._enumerator = job.backend.enumerator(job.layers, found[1], self._budget, None)
            if self._enumerator is not None:
                self._enumerator.start(start.path)
            self._has_started = True
        if self._enumerator is None:
            nodes, leaves, self._waiting = np.zeros(0, np.int32), np.zeros((0, 0), np.uint8), []
        else:
            nodes, leaves = self._enumerator.advance(max((job.wanted or 2**62) - self._found, 1))
            self._waiting = self._enumerator.waiting()
        self._found += len(leaves)
        self._fresh = len(set(self._waiting).difference(before))
        share = tree_share(before) - tree_share(self._waiting)
        if not self._waiting and self._more_slices:
            self.start_task(Subtree(self._slice + 1, b"", self._more_slices - 1))
        return Run(start, nodes, leaves, share)

    def split_off(self) -> Subtree | None:
        """Gives up later slices, or else the last waiting subtree.

        If only the first leaves are wanted, it gives up all that it did not come near in a whole turn. So it
        is soon idle, and then takes up the first subtree that waits anywhere.
        """
        is_ordered = self._job.wanted is not None
        if self._more_slices:
            given = self._more_slices if is_ordered else (self._more_slices + 1) // 2
            self._more_slices -= given
            return Subtree(self._slice + self._more_slices + 1, b"", given - 1)
        if self._enumerator is None or len(self._waiting) <= max(self._fresh if is_ordered else 1, 1):
            return None
        self._enumerator.give_up_last()
        return Subtree(self._slice, self._waiting.pop())

    def remaining(self) -> list[Subtree]:
        later = [Subtree(self._slice + 1, b"", self._more_slices - 1)] if self._more_slices else []
        return [*(Subtree(self._slice, path) for path in self._waiting), *later]

"""Stores runs of nodes as they arrive in any order, and puts them together in preorder."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from verifier.regions.patterns import LEAF, PENDING, Nodes, Patterns
from verifier.regions.subtrees import Run, Subtree
from verifier.runtime import storage
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order
from verifier.runtime.storage import Column, ScratchFile

_GAP = -1
"""The offset of a subtree that was not reached."""


class _Entry(NamedTuple):
    start: Subtree
    nodes: int
    leaves: int
    offset: int
    """In the file, if the run has gone there."""


@dataclass(frozen=True)
class Forest:
    """The trees of a domain's slices, each in preorder."""

    slices: dict[int, int]
    """The first leaf of each slice that was reached and is not empty."""
    unreached: int
    nodes: Nodes
    """One tree after another."""
    leaves: Patterns


class Runs:
    """The runs so far: in memory at first, and in a scratch file once they are too large."""

    def __init__(self, pattern_bytes: int) -> None:
        self._width, self.leaves, self.size = pattern_bytes, 0, 0
        self._entries: list[_Entry] = []
        self._held: dict[int, Run] = {}
        self._most_held: float = storage.ALWAYS_IN_MEMORY
        self._file: ScratchFile | None = None

    def add(self, run: Run) -> None:
        if not len(run.nodes):
            return
        self._entries.append(_Entry(run.start, len(run.nodes), len(run.leaves), self.size))
        self._held[self.size] = run
        self.leaves += len(run.leaves)
        self.size += run.nodes.nbytes + run.leaves.nbytes
        if self._file is None and self.size > self._most_held:
            self._most_held = storage.most_in_memory()
            if self.size > self._most_held:
                folder = storage.scratch_folder()
                self._file, self._most_held = ScratchFile(folder) if folder else None, np.inf
        while self._file is not None and self._held:
            offset, run = self._held.popitem()
            self._file.write(offset, run.nodes)
            self._file.write(offset + run.nodes.nbytes, run.leaves)

    def leaves_before(self, subtrees: list[Subtree]) -> list[int]:
        """Counts the leaves found so far that come before each subtree."""
        self._entries.sort()
        counts = [0, *accumulate(entry.leaves for entry in self._entries)]
        return [counts[bisect_left(self._entries, (subtree,))] for subtree in subtrees]

    def _read(self, entry: _Entry) -> tuple[Nodes, Patterns]:
        if self._file is None:
            return self._held.pop(entry.offset)[1:3]
        nodes = self._file.read(entry.offset, (entry.nodes,), np.int32)
        return nodes, self._file.read(entry.offset + nodes.nbytes, (entry.leaves, self._width), np.uint8)

    def forest(
        self, left: list[Subtree], slice_count: int, most_leaves: int | None, budget: Budget
    ) -> Forest:
        """Joins the runs, and uses them up. Subtrees that are `left` or past the last leaf become pending."""
        entries = sorted([*self._entries, *(_Entry(subtree, 1, 0, _GAP) for subtree in left if subtree.path)])
        nodes = _NodeWriter(sum(entry.nodes for entry in entries))
        firsts, last = [0, *accumulate(entry.leaves for entry in entries)], slice_count - 1
        wanted = self.leaves
        if most_leaves is not None and most_leaves <= self.leaves:
            entries, wanted = entries[: bisect_left(firsts, most_leaves)], most_leaves
            last = entries[-1].start.slice
        leaves = Column((wanted, self._width), np.uint8)

        def copy_leaves(index: int) -> Nodes | None:
            if entries[index].offset == _GAP:
                return None
            block, patterns = self._read(entries[index])
            leaves.put(firsts[index], patterns := patterns[: wanted - firsts[index]])
            if firsts[index] + len(patterns) == most_leaves:
                return block[: np.flatnonzero(block == LEAF)[len(patterns) - 1] + 1]
            return block

        budget = budget if self.size > storage.ALWAYS_IN_MEMORY else budget.single_core()
        blocks, slices = in_order(copy_leaves, range(len(entries)), budget), dict[int, int]()
        for block, entry, first in zip(blocks, entries, firsts, strict=False):
            if slices and entry.start.slice not in slices:
                nodes.close_tree()
            slices.setdefault(entry.start.slice, first)
            if block is None:
                nodes.add_pending()
            else:
                nodes.add(block)
        if slices:
            nodes.close_tree()
        roots = (subtree for subtree in left if not subtree.path and subtree.slice <= last)
        unreached = slice_count - 1 - last + sum(1 + root.more_slices for root in roots)
        return Forest(slices, unreached, nodes.finished(), leaves.finished())


class _NodeWriter:
    """Writes nodes, but no split without a finished leaf: its hyperplane is read from a leaf's pattern."""

    def __init__(self, most: int) -> None:
        self._column = Column((most,), np.int32)
        self._since_leaf: list[int] = []
        self._open = 1
        """Subtrees of the current tree that have not begun."""

    def add(self, block: Nodes) -> None:
        self._open += 2 * int(np.count_nonzero(block >= 0)) - len(block)
        is_leaf = block[::-1] == LEAF
        end = len(block) - int(is_leaf.argmax()) if is_leaf.any() else 0
        if end:
            self._flush()
            self._column.append(block[:end])
        self._since_leaf += block[end:].tolist()

    def add_pending(self) -> None:
        held = self._since_leaf
        while len(held) > 1 and held[-1] == PENDING and held[-2] >= 0:
            del held[-2:]
        held.append(PENDING)
        self._open -= 1

    def close_tree(self) -> None:
        while self._open:
            self.add_pending()
        self._flush()
        self._open = 1

    def _flush(self) -> None:
        if self._since_leaf:
            self._column.append(np.array(self._since_leaf, np.int32))
            self._since_leaf = []

    def finished(self) -> Nodes:
        return self._column.finished()

"""Grows a tree on threads or a cluster: within its limits, with checkpoints, and with a forecast."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from verifier.core.network.layers import Layers
from verifier.core.query.domain import Domain
from verifier.regions.backends import COMPILED, find_backend
from verifier.regions.forecast import Forecaster
from verifier.regions.kernels.packed_network import pack_network
from verifier.regions.runs import Forest, Runs
from verifier.regions.subtrees import Run, Subtree, TreeJob
from verifier.runtime import memory, storage
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import Arrays, json_array, json_value
from verifier.runtime.parallel import run_tasks
from verifier.runtime.resuming import resume

# Tuning: no verdict's soundness depends on these.
MOST_BYTES = 32 * 2**30
"""Unless a number of leaves is asked for, a tree stops growing before all that it needs takes this much."""
_INDEX_BYTES = 48
"""For each leaf: two numbers for each of two nodes, its region, and its region's first leaf."""
_REMEASURE_BYTES = 16 * memory.MEBIBYTE
"""Others may use the disk too, so free storage is measured again whenever the tree has grown by this much."""
_BYTES_PER_SECOND, _LATE_SECONDS = 250e6, 1.0
"""A cautious pace for all later work on the leaves, and how far past a deadline that may go."""


class Grower:
    """Collects the workers' updates into a tree, and saves and restores them for a checkpoint."""

    def __init__(
        self,
        layers: Layers,
        domain: Domain,
        budget: Budget,
        backend: str,
        max_leaves: int | None = None,
        announces: bool = False,
        later_bytes: int = 0,
    ) -> None:
        job = self.job = TreeJob(layers, domain, find_backend(backend))
        budget = self._budget = job.backend.limited(budget)
        self._max_leaves, self._announces = max_leaves, announces
        self.shortage: str | None = None
        """Why the tree stopped, if that was a limit on its size."""
        self._runs = Runs(width := pack_network(layers).pattern_bytes)
        copies = 3 if budget.checkpoint else 2
        self._stored_bytes = 2 * np.dtype(np.int32).itemsize + width
        self._leaf_bytes = copies * self._stored_bytes + _INDEX_BYTES + later_bytes
        self._fitting, self._tightest_limit, self._next_measure = math.inf, "", 0.0
        self._enough, self._share = math.inf, 0.0
        self._set_aside: list[Subtree] = []
        self._left = [Subtree(0, b"", domain.slice_count - 1)]
        # Not the limits: a later run may go further than this one.
        self._saver = resume(self, ("tree", layers, domain, backend), budget)
        self.forecaster = Forecaster(job, budget, self._leaf_bytes, self._runs.leaves, backend == COMPILED)

    def grow(self) -> Forest:
        left, runs, most = self._left, self._runs, self._max_leaves
        # Threads find some leaves past the first `most`. Each further round fills the gaps before those.
        while left and not self._budget.spent and not self._is_full():
            before = runs.leaves_before(left) if most else [0]
            if most and before[0] >= most:
                break
            needed = sum(count < most for count in before) if most else len(left)
            job = replace(self.job, wanted=most and most - before[0])
            self._set_aside, self._enough = left[needed:], runs.leaves + (job.wanted or math.inf)
            left = run_tasks(
                job, left[:needed], self._absorb, self._budget, self._saver, earliest_first=bool(most)
            )
            left += self._set_aside
        self.shortage = self._tightest_limit if left and runs.leaves >= self._fitting else None
        if left and self._is_late() and not self._budget.spent:
            self.shortage = self.shortage or "the time that was left was needed to finish and write the tree"
        return runs.forest(left, self.job.domain.slice_count, most, self._budget)

    def _absorb(self, run: Run) -> bool:
        """Takes an update, and tells whether the workers should stop."""
        self._runs.add(run)
        self._share += run.share / self.job.domain.slice_count
        if self._saver and len(run.nodes):
            start = _as_array([run.start])
            self._saver.add({"start": start, "nodes": run.nodes, "leaves": run.leaves})
        is_full = self._is_full()
        if self._announces and self.forecaster.is_due:
            if not self._next_measure:
                self._measure_storage()
            self.forecaster.take_turn(self._runs.leaves, self._limit)
        self._budget.progress("regions", self._progress())
        return is_full or self._runs.leaves >= self._enough

    @property
    def _limit(self) -> float:
        return max(min(self._max_leaves or math.inf, self._fitting), 1)

    def _progress(self) -> float:
        forecast, leaves = self.forecaster.forecast, self._runs.leaves
        share = self._share if forecast is None else forecast.share_done(leaves)
        return min(max(share, leaves / self._limit), 1.0)

    def snapshot(self, left: list[Subtree]) -> Arrays:
        return {"left": _as_array([*left, *self._set_aside]), "share": np.array(self._share)}

    def restore(self, state: Arrays, records: Iterator[Arrays]) -> None:
        for record in records:
            self._runs.add(Run(_as_subtrees(record["start"])[0], record["nodes"], record["leaves"], 0.0))
        self._left, self._share = _as_subtrees(state["left"]), float(state["share"])

    def _is_full(self) -> bool:
        """Tells whether storage or time has run out, counting what the finished tree will need."""
        if self._is_late():
            return True
        needed = self._runs.leaves * self._leaf_bytes
        if needed > storage.ALWAYS_IN_MEMORY and needed >= self._next_measure:
            self._measure_storage()
            self._next_measure = needed + _REMEASURE_BYTES
        return self._runs.leaves >= self._fitting

    def _is_late(self) -> bool:
        """Tells whether putting more leaves together, and writing them, would overrun the deadline."""
        seconds = self._runs.leaves * self._leaf_bytes / _BYTES_PER_SECOND
        return seconds > _LATE_SECONDS and seconds > self._budget.seconds_left + _LATE_SECONDS

    def _measure_storage(self) -> None:
        """Works out how many leaves fit, and which limit decides that."""
        taken, limits = self._runs.size, list[tuple[float, str]]()
        if self._max_leaves is None:
            reason = f"the tree reached {MOST_BYTES / 2**30:g} GiB, a limit that --max-regions replaces"
            limits.append((MOST_BYTES, reason))
        if (folder := storage.scratch_folder()) is None:
            limits.append((taken + memory.room(), "the memory ran out, and there is no disk to go on with"))
        else:
            # A tree that small stays in memory, however full the disk is.
            free = max(taken + storage.disk_room(folder), storage.most_in_memory())
            limits.append((free, f"the disk of {folder} would get too full (TMPDIR names another folder)"))
        if self._budget.checkpoint is not None:
            free = taken + storage.disk_room(self._budget.checkpoint.path.resolve().parent)
            whole = max(free * self._leaf_bytes // self._stored_bytes, storage.MOST_IN_MEMORY)
            limits.append((whole, "the checkpoint's disk would get too full"))
        limits.append((memory.address_room(), "the memory ran out"))
        size, self._tightest_limit = min(limits)
        self._fitting = size // self._leaf_bytes


def _as_array(subtrees: list[Subtree]) -> np.ndarray:
    """Encodes the subtrees as text, because the slices may be too many for a 64-bit number."""
    return json_array([(index, path.hex(), more) for index, path, more in subtrees])


def _as_subtrees(array: np.ndarray) -> list[Subtree]:
    return [Subtree(index, bytes.fromhex(path), more) for index, path, more in json_value(array)]

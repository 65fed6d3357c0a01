"""Searches for a tree of splits of the start, from each of whose leaves the claim is proved."""

import math
from collections.abc import Iterator

import numpy as np

from verifier.core.certificate.format import Certificate
from verifier.core.reach.certificate import WORD
from verifier.core.reach.query import ReachQuery
from verifier.reach.worker import Obstacle, Path, Piece, ReachJob, Task, Update, empty_hull, widen
from verifier.runtime.budget import Budget
from verifier.runtime.checkpoint import Arrays, json_array, json_value
from verifier.runtime.parallel import TURNS_ALONE, run_tasks
from verifier.runtime.resuming import Saver, resume


class ReachSearch:
    """Every start lies in a leaf, in a task, or in an abandoned piece."""

    def __init__(self, query: ReachQuery) -> None:
        self.query, self.pieces = query, 0
        self.obstacles: list[Obstacle] = []
        self.hull = empty_hull(query)
        """[step, row, low and high]: around the sets of the leaves."""
        self._tasks: list[Task] = [(Piece(0, (), query.start.box.tolist()),)]
        self._abandoned: list[Piece] = []
        self._leaves: list[Path] = []
        self._saver: Saver[Task] | None = None
        self._leaves_saved = self._turns = 0
        self.proved_share = 0.0
        """Of the start's box, where each split counts as two halves."""

    @property
    def is_proved(self) -> bool:
        """A proof that met an obstacle on the way does not count, since whether it was finished is chance."""
        return not (self._tasks or self.obstacles)

    @property
    def safe_steps(self) -> int:
        """Nothing goes wrong up to this step, from any start."""
        pieces = [*self._abandoned, *(piece for task in self._tasks for piece in task)]
        return min((piece.safe_steps for piece in pieces), default=self.query.claim.steps)

    def run(self, budget: Budget, most_pieces: float = math.inf, despite_obstacles: bool = False) -> None:
        """Goes on until there is a proof or an obstacle, or more pieces than this have been tried."""

        def is_over() -> bool:
            return self.pieces > most_pieces or (bool(self.obstacles) and not despite_obstacles)

        def wants_saver() -> bool:
            return budget.checkpoint is not None and self._saver is None and self._turns >= TURNS_ALONE

        def absorb(update: Update) -> bool:
            self._apply(update)
            budget.progress("reachable sets", self.proved_share)
            return is_over() or wants_saver()

        while self._tasks and not is_over() and not budget.spent:
            if wants_saver():
                self._saver = resume(self, self.query, budget)
                continue
            saver, job = self._saver if budget.checkpoint else None, ReachJob(self.query)
            self._tasks = run_tasks(
                job, self._tasks, absorb, budget, saver, turns_taken=self._turns, on_demand=True
            )

    def _apply(self, update: Update) -> None:
        self._turns += 1
        self.pieces += update.pieces
        self._leaves += update.leaves
        self._abandoned += update.abandoned
        self.obstacles = sorted([*self.obstacles, *update.obstacles])
        self.proved_share += sum(0.5 ** len(path) for path in update.leaves)
        if update.hull is not None:
            widen(self.hull, update.hull)

    def snapshot(self, left: list[Task]) -> Arrays:
        assert self._saver is not None
        self._saver.add({"leaves": json_array(self._leaves[self._leaves_saved :])})
        self._leaves_saved = len(self._leaves)
        return {"notes": json_array([left, self._abandoned, self.obstacles, self.pieces]), "hull": self.hull}

    def restore(self, state: Arrays, records: Iterator[Arrays]) -> None:
        tasks, abandoned, obstacles, self.pieces = json_value(state["notes"])
        self._tasks = [
            tuple(Piece(depth, tuple(path), *rest) for depth, path, *rest in task) for task in tasks
        ]
        self._abandoned = [Piece(depth, tuple(path), *rest) for depth, path, *rest in abandoned]
        self.obstacles = [Obstacle(depth, tuple(path), *rest) for depth, path, *rest in obstacles]
        self._leaves = [tuple(path) for record in records for path in json_value(record["leaves"])]
        self._leaves_saved, self.hull = len(self._leaves), state["hull"].copy()
        self.proved_share = sum(0.5 ** len(path) for path in self._leaves)

    def certificate(self) -> Certificate:
        """Writes the tree in preorder. Each leaf comes after the splits of which it is the first leaf."""
        words = []
        for path in sorted(self._leaves):
            known = max((depth + 1 for depth, move in enumerate(path) if move % 2), default=0)
            words += [*(move // 2 + 1 for move in path[known:]), 0]
        return Certificate(self.query.fingerprint, np.array(words, WORD).tobytes(), np.zeros(0))


def certify_reach(query: ReachQuery, budget: Budget) -> bytes | None:
    """Searches for a certificate, which has the same bytes on any number of cores. It is not checked here."""
    search = ReachSearch(query)
    search.run(budget)
    return search.certificate().to_bytes(budget) if search.is_proved else None

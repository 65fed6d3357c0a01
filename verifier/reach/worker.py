"""Carries pieces of the start through the loop, and splits those for which the claim is not proved."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from verifier.core.certificate.format import MAX_PENDING
from verifier.core.reach.query import Propagator, ReachQuery
from verifier.core.reach.workspace import GOES_ON, MAY_BREAK, MAY_LEAVE, NOT_REACHED, PROVED
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
_TURN_SECONDS = 0.01
_MOST_ELONGATION = 256
"""A piece is split along its widest coordinate once that is so many times as wide as the usual choice."""
_PROBING_DEPTHS = 4
"""After the first few splits, a single start is tried at one depth in so many."""
_LEAST_SHARE = 2.0**-36
"""Of the start's width. A piece is not split any finer."""

Path = tuple[int, ...]
"""For each split from the whole start on: twice its coordinate, plus one for the upper half."""


class Piece(NamedTuple):
    """A box of starts. Large ones sort first, which meets a violation early and proves the most."""

    depth: int
    path: Path
    box: list[list[float]]
    safe_steps: int = 0
    """Nothing goes wrong up to this step, as a box around it has shown."""


class Obstacle(NamedTuple):
    """A start from which alone the claim cannot be proved, so that no split helps."""

    depth: int
    path: Path
    coordinates: list[float]
    status: int
    step: int


@dataclass
class Update:
    """What a turn of work has found: the pieces that are proved, and the starts from which the sets fail."""

    pieces: int = 0
    leaves: list[Path] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    abandoned: list[Piece] = field(default_factory=list)
    hull: Floats | None = None
    """[step, row, low and high]: around the sets of the leaves, for as long as they were followed."""


Task = tuple[Piece, ...]


class ReachJob(NamedTuple):
    """The job of proving one claim from every start."""

    query: ReachQuery

    def new_worker(self, budget: Budget) -> "ReachWorker":
        return ReachWorker(self.query)

    def is_urgent(self, update: Update) -> bool:
        return bool(update.obstacles)


def empty_hull(query: ReachQuery) -> Floats:
    return np.tile([np.inf, -np.inf], (query.claim.steps + 1, query.system.policy.inputs, 1))


def widen(hull: Floats, boxes: Floats) -> None:
    """Widens the first steps of a hull to these boxes."""
    first = hull[: len(boxes)]
    np.minimum(first[..., 0], boxes[..., 0], out=first[..., 0])
    np.maximum(first[..., 1], boxes[..., 1], out=first[..., 1])


class ReachWorker:
    """What becomes of a piece depends on that piece alone, so any number of workers makes the same tree."""

    def __init__(self, query: ReachQuery) -> None:
        self._query, self._propagator = query, Propagator(query)
        self._waiting: deque[Piece] = deque()
        self._has_begun = False
        """The first waiting piece is in the propagator."""

    @cached_property
    @np.errstate(all="ignore")
    def _prober(self) -> Propagator:
        return Propagator(self._query, for_points=True)

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def start_task(self, task: Task) -> None:
        self._waiting.extend(task)

    def remaining(self) -> list[Task]:
        return [tuple(self._waiting)] if self._waiting else []

    def split_off(self) -> Task | None:
        pieces = [*self._waiting]
        self._waiting = deque(pieces[::2])
        return tuple(pieces[1::2]) or None

    def advance(self) -> Update:
        update, propagator, ends = Update(), self._propagator, clock.now() + _TURN_SECONDS
        while self._waiting:
            if not self._has_begun:
                propagator.begin(np.array(self._waiting[0].box))
            status = propagator.advance()
            self._has_begun = status == GOES_ON
            if not self._has_begun:
                self._finish(self._waiting.popleft(), status, update)
            if update.obstacles or clock.now() > ends:
                break
        return update

    def _finish(self, piece: Piece, status: int, update: Update) -> None:
        propagator, box = self._propagator, np.array(piece.box)
        update.pieces += 1
        if status == PROVED:
            update.leaves.append(piece.path)
            update.hull = empty_hull(self._query) if update.hull is None else update.hull
            widen(update.hull, propagator.work.boxes[: propagator.step + 1])
            return
        piece = piece._replace(safe_steps=max(piece.safe_steps, propagator.step - 1))
        j = self._coordinate_to_split(box) if piece.depth < MAX_PENDING - 1 else None
        if j is None:
            update.abandoned.append(piece)
            update.obstacles.append(_obstacle(piece, box[0], status, propagator))
            return
        for side, half in enumerate(self._query.start.halves(box, j)):
            self._waiting.append(
                Piece(piece.depth + 1, (*piece.path, 2 * j + side), half.tolist(), piece.safe_steps)
            )
        if piece.depth < _PROBING_DEPTHS or not piece.depth % _PROBING_DEPTHS:
            update.obstacles += filter(None, [self._probe(piece, box, status)])

    def _coordinate_to_split(self, box: Floats) -> int | None:
        """Takes a discrete one first, and otherwise the one to which most of the sets' error is due."""
        propagator = self._propagator
        shares = propagator.shares(box) * (box[1] > np.nextafter(box[0], np.inf))
        if discrete := [j for j in self._query.start.values if shares[j]]:
            return discrete[0]
        if shares.max(initial=0.0) < _LEAST_SHARE:
            return None
        influence = np.zeros(len(shares))
        influence[propagator.parameters] = np.nan_to_num(propagator.work.influence)
        best = int((influence / (influence.sum() + NOT_ZERO) + 1e-9 * shares).argmax())
        return best if shares[best] * _MOST_ELONGATION > shares.max() else int(shares.argmax())

    def _probe(self, piece: Piece, box: Floats, status: int) -> Obstacle | None:
        """Tries the claim from the corner that the sets show to be worst, or else from the piece's centre."""
        point, propagator = box.mean(axis=0), self._propagator
        program, work, wide = self._query.system.checks.program, propagator.work, propagator.parameters
        if status in (MAY_BREAK, MAY_LEAVE, NOT_REACHED):
            atoms = work.table.coefficients[program.outputs]
            least = work.scores[: len(atoms), 0]
            worst = atoms[
                np.where(least > 0, np.inf, atoms[:, 0] / (atoms[:, 0] - least + NOT_ZERO)).argmin()
            ]
            point[wide] = box[(worst[1 : 1 + len(wide)] < 0).astype(int), wide]
        point[[*self._query.start.values]] = box[0, [*self._query.start.values]]
        status = self._prober.run(np.array([point, point]))
        return None if status == PROVED else _obstacle(piece, point, status, self._prober)


def _obstacle(piece: Piece, point: Floats, status: int, propagator: Propagator) -> Obstacle:
    return Obstacle(piece.depth, piece.path, point.tolist(), status, propagator.step)

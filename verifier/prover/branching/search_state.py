"""The state of a search, and its form in a checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from verifier.core.certificate.format import ExactProof, read_ratio, write_ratio
from verifier.prover.answers import Point
from verifier.prover.branching.worker import Position, SearchTask, SearchUpdate, Subtree
from verifier.prover.proof_log.segments import ProofSegment
from verifier.runtime.arrays import Floats
from verifier.runtime.checkpoint import Arrays, json_array, json_value

_SEGMENTS_PER_RECORD = 64


@dataclass
class SearchState:
    """Every point that satisfies the circuit lies in one of the tasks, or in an abandoned box."""

    tasks: list[SearchTask]
    abandoned: list[tuple[Position, Floats]] = field(default_factory=list)
    """In order. Each is `SearchUpdate.abandoned`, as [3, inputs]."""
    proof: list[tuple[Position, ProofSegment]] = field(default_factory=list)
    proof_bytes: int = 0
    boxes: int = 0
    point: Point | None = None
    semidefinite_boxes: int = 0
    """The part of `boxes` that stands for work on a semidefinite bound. No checkpoint keeps that work."""
    has_tried_semidefinite: bool = False
    _segments_saved: int = 0

    def apply(self, update: SearchUpdate) -> None:
        self.boxes += update.boxes
        if update.abandoned is not None:
            self.abandoned.append((update.position, np.array(update.abandoned)))
            self.abandoned.sort(key=lambda entry: entry[0])
        if update.proof is not None:
            self.proof.append((update.position, update.proof))
            self.proof_bytes += update.proof.size

    def snapshot(self, add_record: Callable[[Arrays], None]) -> Arrays:
        """Adds the new proof segments as records, and returns all else."""
        for first in range(self._segments_saved, len(self.proof), _SEGMENTS_PER_RECORD):
            add_record(_pack_segments(self.proof[first : first + _SEGMENTS_PER_RECORD]))
        self._segments_saved, tasks = len(self.proof), self.tasks
        stacks = zip(*(task.subtree.stack for task in tasks), strict=True)
        notes = [(t.subtree.path.hex(), len(t.subtree.stack[0]), t.is_stuck, t.overdue_boxes) for t in tasks]
        return {
            "tasks": json_array(notes),
            **{f"stack_{number:02}": np.concatenate(arrays) for number, arrays in enumerate(stacks)},
            **_pack_segments([(task.position, task.unsent) for task in tasks]),
            "abandoned": json_array([(p.hex(), turn, box.tolist()) for (p, turn), box in self.abandoned]),
            "boxes": np.array(self.boxes),
            "semidefinite": json_array([self.semidefinite_boxes, self.has_tried_semidefinite]),
            "point": json_array(self.point and [*map(write_ratio, self.point)]),
        }

    @classmethod
    def load(
        cls, saved: Arrays, records: Iterator[Arrays], subtree_of: Callable[..., Subtree]
    ) -> "SearchState":
        tasks, start, notes = [], 0, json_value(saved["tasks"])
        stacks = [saved[name] for name in sorted(saved) if name.startswith("stack_")]
        for (path, count, is_stuck, overdue), (position, unsent) in zip(notes, _segments(saved), strict=True):
            subtree = subtree_of(bytes.fromhex(path), [array[start : start + count] for array in stacks])
            tasks.append(SearchTask(position, subtree, is_stuck, overdue, unsent))
            start += count
        proof = [entry for record in records for entry in _segments(record)]
        boxes, point = json_value(saved["abandoned"]), json_value(saved["point"])
        abandoned = [((bytes.fromhex(path), turn), np.array(box)) for path, turn, box in boxes]
        size, point = sum(segment.size for _, segment in proof), point and tuple(map(read_ratio, point))
        spent, has_tried = json_value(saved["semidefinite"])
        return cls(tasks, abandoned, proof, size, int(saved["boxes"]), point, spent, has_tried, len(proof))


def _pack_segments(entries: Sequence[tuple[Position, ProofSegment]]) -> Arrays:
    notes = [
        (path.hex(), turn, len(s.steps), len(s.numbers), [(at, p.model_dump_json()) for at, p in s.exact])
        for (path, turn), s in entries
    ]
    return {
        "segments": json_array(notes),
        "steps": np.frombuffer(b"".join(segment.steps for _, segment in entries), np.uint8),
        "numbers": np.concatenate([np.zeros(0), *(segment.numbers for _, segment in entries)]),
    }


def _segments(arrays: Arrays) -> Iterator[tuple[Position, ProofSegment]]:
    steps, numbers = arrays["steps"], arrays["numbers"]
    for path, turn, size, count, exact in json_value(arrays["segments"]):
        proofs = tuple((at, ExactProof.model_validate_json(text)) for at, text in exact)
        yield (bytes.fromhex(path), turn), ProofSegment(steps[:size].tobytes(), numbers[:count], proofs)
        steps, numbers = steps[size:], numbers[count:]

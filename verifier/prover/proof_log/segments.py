"""A part of a certificate. In the order of their positions, the segments of a search make up the whole."""

from dataclasses import dataclass, field

import numpy as np

from verifier.core.certificate.format import ExactProof
from verifier.runtime.arrays import Floats, Indices

_SHIFTS = 7 * np.arange(5)


def encoded_words(words: Indices) -> np.ndarray:
    """Writes words as unsigned LEB128 integers."""
    parts = words[:, None] >> _SHIFTS[: 2 + 3 * (words.max(initial=0) >= 1 << 14)]
    is_needed = parts > 0
    is_needed[:, 0] = True
    return np.asarray(parts & 127 | (parts > 127) << 7, np.uint8)[is_needed]


@dataclass(frozen=True)
class ProofSegment:
    """Consecutive proof steps, with their numbers and exact proofs."""

    steps: bytes = b""
    numbers: Floats = field(default_factory=lambda: np.zeros(0))
    exact: tuple[tuple[int, ExactProof], ...] = ()
    """Each with the offset of its proof step."""

    @property
    def size(self) -> int:
        return len(self.steps) + self.numbers.nbytes

    def split(self, steps: int, numbers: int) -> tuple["ProofSegment", "ProofSegment"]:
        before = tuple((at, proof) for at, proof in self.exact if at < steps)
        after = tuple((at - steps, proof) for at, proof in self.exact if at >= steps)
        head = ProofSegment(self.steps[:steps], self.numbers[:numbers], before)
        return head, ProofSegment(self.steps[steps:], self.numbers[numbers:], after)

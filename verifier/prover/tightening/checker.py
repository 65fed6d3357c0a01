"""Gives proof steps to the compiled checker as they are found, and keeps them for a certificate."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from verifier.core.certificate import codes
from verifier.core.certificate.compiled import quadratic
from verifier.core.certificate.compiled.bounds import rows_above
from verifier.core.certificate.compiled.facts import (
    CheckerWorkspace,
    Facts,
    StatementArrays,
    arrays_of,
    blank_facts,
    workspace_for,
)
from verifier.core.certificate.compiled.operands import BYTE, FLOOR, NUMBER, PENDING, ProofCursor
from verifier.core.certificate.compiled.steps import NEEDS_QUADRATIC, run_steps
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.statement import Statement
from verifier.jit.decorators import kernel
from verifier.jit.simd import LANES
from verifier.prover.proof_log.segments import ProofSegment, encoded_words
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.errors import SolverError


class Checker:
    """The compiled checker, holding the facts of one branch."""

    def __init__(self, statement: Statement, spare_cuts: int) -> None:
        self.gates, self.arrays = statement.gates, arrays_of(statement)
        self.facts = blank_facts(statement, spare_cuts)
        self._work = workspace_for(self.facts, 2)
        self._statement, self.layers = statement, statement.layers
        self.trial_facts, self.trial_work = blank_facts(statement, spare_cuts), workspace_for(self.facts, 0)
        """For trying a proof step out. The checker never reads them."""
        self._position = np.zeros(FLOOR + 1, np.int64)
        self._steps, self._numbers = list[bytes](), list[Floats]()

    @property
    def is_empty(self) -> bool:
        return bool(self.facts.empty[0])

    def take(self, words: ArrayLike, numbers: ArrayLike = (), count: int = 1) -> None:
        """Has the checker take so many proof steps, which leave no branch waiting."""
        self._take(words, numbers, count)
        if self._position[PENDING]:
            raise AssertionError("a proof step has left a branch that nobody will search")

    def _take(self, words: ArrayLike, numbers: ArrayLike, count: int) -> None:
        steps, numbers = encoded_words(np.asarray(words, np.int64)), np.asarray(numbers, np.float64)
        self._run(steps, numbers, count)
        if self._position[BYTE] < len(steps):
            raise AssertionError("the checker has paused before the last proof step")
        self._steps.append(steps.tobytes())
        self._numbers.append(numbers)

    def split(self, words: Sequence[int], numbers: ArrayLike) -> tuple[Floats, Floats]:
        """Takes a proof step that splits, and returns the facts of the two branches."""
        self._take(words, numbers, 1)
        first = self.facts.buffer.copy()
        self.facts.empty[0] = 1  # The first branch goes on from its copy.
        self._run(np.array([codes.CLOSE], np.uint8), np.zeros(0), 1)
        return first, self.facts.buffer.copy()

    def cut_off(self, words: Sequence[int], numbers: ArrayLike, refute: Callable[[], None]) -> bool:
        """Splits, and goes on in the second branch if `refute` empties the first. Else nothing changes."""
        before, logged = self.facts.buffer.copy(), len(self._steps)
        self.facts.buffer[:], second = self.split(words, numbers)
        refute()
        if is_closed := self.is_empty:
            self.take([codes.CLOSE])
        else:
            del self._steps[logged:], self._numbers[logged:]
        self.facts.buffer[:] = second if is_closed else before
        return is_closed

    def _run(self, steps: np.ndarray, numbers: Floats, count: int) -> None:
        self._position[BYTE] = self._position[NUMBER] = 0
        steps.flags.writeable = False  # As in a certificate, or numba would compile the checker twice.
        cursor = ProofCursor(steps, numbers, self._position)
        try:
            if run_steps(cursor, self.arrays, self.gates, self.facts, self._work, count) == NEEDS_QUADRATIC:
                quadratic.take_step(cursor, self._statement, self.facts)
        except RejectedError as error:
            self._work, self._position[PENDING] = workspace_for(self.facts, 2), 0
            raise SolverError(str(error)) from None

    def segment(self) -> ProofSegment:
        """Returns the proof steps since the last call."""
        steps, numbers, self._steps, self._numbers = self._steps, self._numbers, [], []
        return ProofSegment(b"".join(steps), np.concatenate([np.zeros(0), *numbers]))

    def rows(self, variables: Indices) -> Floats:
        """Returns [variable, 2, row]: the rows above each pre-activation and above its negative."""
        rows = np.empty((len(variables), 2, self.arrays.inputs + 1))
        _copy_rows(self.arrays, self.facts, self._work, variables, rows)
        return rows

    def terms(self, cuts: Indices, multiples: Floats) -> tuple[Indices, Floats]:
        """Returns the words and the numbers that add these multiples, [row, cut], to each of some rows."""
        is_used = np.ones((len(multiples), len(cuts) + 1), bool)
        is_used[:, :-1] = (multiples > 0) & (multiples < np.inf)
        words = np.append((cuts + 1) * (self.arrays.inputs + 1), 0)
        return words[np.nonzero(is_used)[1]], multiples[is_used[:, :-1]]


@kernel
def _copy_rows(
    arrays: StatementArrays, facts: Facts, work: CheckerWorkspace, variables: Indices, rows: Floats
) -> None:
    for first in range(0, len(variables), LANES // 2):
        batch = variables[first : first + LANES // 2]
        rows_above(arrays, facts, work, batch)
        for lane in range(2 * len(batch)):
            for j in range(rows.shape[2]):
                rows[first + lane // 2, lane % 2, j] = work.rows[lane, j]

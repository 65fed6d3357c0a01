"""Reads the operands of proof steps. What is read depends on the statement alone, never on the facts."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import FACTOR, IDENTITY, PRODUCT, RELU, STEP
from verifier.core.certificate.compiled.relaxation import Slopes
from verifier.core.certificate.format import RejectedError
from verifier.jit.decorators import inline, routine
from verifier.runtime.arrays import Floats, Indices

BYTE, NUMBER, STEP_START, PENDING, LEAVES, PROOFS, FLOOR = range(7)


class ProofCursor(NamedTuple):
    """A certificate's words and numbers, and how far they have been read."""

    steps: NDArray[np.uint8]
    numbers: Floats
    position: Indices
    """The next `BYTE` and `NUMBER`, the current `STEP_START`, branches `PENDING`, `LEAVES` closed, and
    exact `PROOFS` called for. The first `FLOOR` pending branches belong to other tasks.
    """


@inline
def read_word(cursor: ProofCursor, limit: int) -> int:
    """Reads an unsigned LEB128 integer, which must be below the limit."""
    at = cursor.position[BYTE]
    if at < len(cursor.steps) and cursor.steps[at] < min(limit, 128):
        cursor.position[BYTE] = at + 1
        return int(cursor.steps[at])
    return _read_long_word(cursor, limit)


@routine
def _read_long_word(cursor: ProofCursor, limit: int) -> int:
    word = 0
    for shift in range(0, 35, 7):
        if cursor.position[BYTE] == len(cursor.steps):
            raise RejectedError("the steps end before the leaves cover the domain")
        byte = int(cursor.steps[cursor.position[BYTE]])
        cursor.position[BYTE] += 1
        word += byte % 128 * (1 << shift)
        if byte < 128:
            if word < limit:
                return word
            break
    raise RejectedError("a step or its operand is out of range")


@inline
def read_number(cursor: ProofCursor) -> float:
    """Reads the next number, which must be finite."""
    at = cursor.position[NUMBER]
    if at == len(cursor.numbers) or not math.isfinite(cursor.numbers[at]):
        raise RejectedError("a number is missing or not finite")
    cursor.position[NUMBER] += 1
    return float(cursor.numbers[at])


@routine
def read_variables(cursor: ProofCursor, first: int, end: int, variables: Indices) -> int:
    """Reads a list of variables from `first` to `end`, in rising order, and returns how many there are."""
    count, i = read_word(cursor, end - first + 1), first - 1
    for k in range(count):
        i = variables[k] = i + 1 + read_word(cursor, end - i - 1)
    return count


@inline
def read_slopes(cursor: ProofCursor, activation: int) -> Slopes:
    """Reads the slopes of a neuron's upper and lower line, and for a product those along its partner."""
    if activation == RELU:
        upper = read_word(cursor, codes.UPPER_SLOPE_SCALE + 1) / codes.UPPER_SLOPE_SCALE
        return upper, 1.0 if upper > 0.5 else 0.0, 0.0, 0.0
    if activation in (IDENTITY, FACTOR, STEP):
        return 0.0, 0.0, 0.0, 0.0
    if activation == PRODUCT:
        return read_number(cursor), read_number(cursor), read_number(cursor), read_number(cursor)
    return read_number(cursor), read_number(cursor), 0.0, 0.0

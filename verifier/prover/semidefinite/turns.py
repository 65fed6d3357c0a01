"""Runs the method in short turns, which are counted in subproblems like all other work of a search."""

import math
from collections.abc import Iterator

import numpy as np

from verifier.core.certificate.compiled.quadratic import Bounds
from verifier.prover.branching.task_runner import TaskRunner
from verifier.prover.problem import Problem
from verifier.runtime.blas import single_threaded_blas

_TURN_MICROSECONDS = 10_000


def root_bounds(runner: TaskRunner, problem: Problem) -> Bounds:
    """Reads what a runner has found for its root."""
    return Bounds(runner.stack.low[0], runner.stack.high[0], runner.stack.error[0], problem.cuts)


def in_turns(work: Iterator[float], box_microseconds: float) -> Iterator[int]:
    """Takes work that yields rough microseconds, and yields how many subproblems each turn was worth."""
    is_done = False
    while not is_done:
        spent = 0.0
        with single_threaded_blas(), np.errstate(all="ignore"):
            while not is_done and spent < _TURN_MICROSECONDS:
                cost = next(work, None)
                is_done, spent = cost is None, spent + (cost or 0.0)
        yield math.ceil(spent / box_microseconds)

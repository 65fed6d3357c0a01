"""Trains candidates for a repair."""

from collections.abc import Generator

from verifier.repairing.task import CannotRepairError, Task
from verifier.runtime.budget import Budget
from verifier.strategies.results import CheckResult


def candidates(task: Task, budget: Budget) -> Generator[bytes, CheckResult, None]:
    raise CannotRepairError("this release has only guards")

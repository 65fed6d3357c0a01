"""Stops steps that take no budget, such as lowering a network, once they run well past a deadline.

A search returns what it has when its budget is spent. Setting one up has no partial result, so it raises.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import VerifierError

# Tuning: no verdict's soundness depends on these.
GRACE_SECONDS = 0.5
"""Most steps end within this time, and their work is then not lost."""
_LATE_START_SECONDS = 0.2
"""What exact rewriting settles needs no search, so it is still tried just after the deadline."""

_limit = ContextVar("limit", default=math.inf)
"""Each thread has its own, and starts without one."""


class OverrunError(VerifierError):
    """A step was stopped part of the way. Whoever catches this must drop what that step was changing."""


@contextmanager
def stopping_overruns(budget: Budget, grace: float = GRACE_SECONDS) -> Iterator[None]:
    """Makes `stop_if_overrun` raise on this thread, from `grace` seconds after the budget's deadline."""
    token = _limit.set(min(_limit.get(), budget.deadline + grace))
    try:
        yield
    finally:
        _limit.reset(token)


def stop_if_overrun() -> None:
    if (limit := _limit.get()) < math.inf and clock.now() > limit:
        raise OverrunError


def is_too_late_to_start(budget: Budget) -> bool:
    return budget.stop.is_set() or clock.now() > budget.deadline + _LATE_START_SECONDS

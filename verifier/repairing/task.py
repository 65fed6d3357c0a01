"""What a method of repair is given, and how it declines."""

from dataclasses import dataclass

from verifier.core.spec.spec import Spec
from verifier.runtime.arrays import Floats
from verifier.strategies.results import CheckResult


class CannotRepairError(Exception):
    """A method does not suit this policy or property. The message tells the user why."""


@dataclass(frozen=True, eq=False)
class Task:
    """A policy to mend."""

    spec: Spec
    """With the original policy."""
    states: Floats
    """[states, inputs] in physical units, on which the change is measured: a trace's rows, or samples."""
    hidden: tuple[int, ...] | None
    """The hidden layers' widths, if a new network is to imitate the policy."""
    before: CheckResult
    """The original's verdicts after a short search, so a hard property is `unknown`."""

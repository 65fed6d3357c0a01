"""What a method of repair is given, and how it declines."""

from dataclasses import dataclass, field
from fractions import Fraction

from verifier.core.spec.spec import Spec
from verifier.core.spec.variables import OutputSection
from verifier.repairing.timing import PropertyTimes
from verifier.runtime.arrays import Floats
from verifier.strategies.results import CheckResult


class CannotRepairError(Exception):
    """A method does not suit this policy or property. The message tells the user why."""


@dataclass(frozen=True, eq=False)
class RepairRequest:
    """A policy to repair, and what is known of it."""

    spec: Spec
    """With the original policy."""
    states: Floats
    """[states, inputs] in physical units, on which the change is measured: a trace's rows, or samples."""
    hidden: tuple[int, ...] | None
    """The hidden layers' widths, if a new network is to imitate the policy."""
    before: CheckResult
    """The original's verdicts after a short search, so a hard property is `unknown`."""
    times: PropertyTimes = field(default_factory=PropertyTimes)


def squash_ends(section: OutputSection) -> list[Fraction]:
    """Returns the two limits of an output behind the spec's tanh or sigmoid, or none if it has neither."""
    ends = {"tanh": (-1, 1), "sigmoid": (0, 1), None: ()}[section.squash]
    return [section.scale * end + section.offset for end in ends]

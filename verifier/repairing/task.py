"""What a method of repair is given, and how it declines."""

from dataclasses import dataclass

from verifier.core.spec.document import read_document
from verifier.core.spec.names import expand_names
from verifier.core.spec.schema import validate
from verifier.core.spec.spec import Spec
from verifier.core.spec.variables import OutputSection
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


def output_sections(spec: Spec) -> list[OutputSection]:
    """Returns what the spec's file says of each action."""
    [written] = validate(read_document(spec.path)).all_policies.values()
    sections = [section for key, section in written.outputs.items() for _ in expand_names(key)]
    return sections or [OutputSection()] * (len(spec.outputs) - len(spec.carried))

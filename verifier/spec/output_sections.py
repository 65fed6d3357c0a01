"""Reads what a spec's file says of its policy's outputs, which a loaded spec does not keep."""

from verifier.core.spec.document import read_document
from verifier.core.spec.names import expand_names
from verifier.core.spec.schema import validate
from verifier.core.spec.spec import Spec
from verifier.core.spec.variables import OutputSection


def output_sections(spec: Spec) -> list[OutputSection]:
    """Returns the section of each action of the one policy. A carried state has none."""
    [written] = validate(read_document(spec.path)).all_policies.values()
    sections = [section for key, section in written.outputs.items() for _ in expand_names(key)]
    return sections or [OutputSection()] * (len(spec.outputs) - len(spec.carried))

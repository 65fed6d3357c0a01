"""The spec's `trace` section, which says what the columns of a log hold."""

from pydantic import Field

from verifier.core.spec.sections import Section


class TraceSection(Section):
    """How to read logs: that of `near`, and any that `--trace` names."""

    example = "{time: Timestamp, columns: {vm: BUS5.VOLTAGE}}"

    columns: dict[str, str] = Field(default={})
    """For inputs and outputs: the title of the column, where it is not the name."""

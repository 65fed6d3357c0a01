"""One compared output, as `graph --json` and `report.json` give it. It is part of the audit's format."""

from verifier.core.encodings.plan import Record


class LoggedOutput(Record):
    """An output in the trace, against the policy's on the same inputs, in the rows that lie in the domain."""

    name: str
    rows: int
    differing_rows: int
    """They differ by more than the rounding of the trace's numbers and of the model explains."""
    lag: int
    """The trace has the output so many rows after its inputs. The comparison allows for that."""
    line: int
    """With the largest difference, among the differing rows if there are any. The two values are there."""
    logged: float
    model: float

"""The margin of one limit, as `check --json` and `report.json` give it. It is part of the audit's format."""

from typing import Literal

from verifier.core.encodings.plan import Record

ShareOf = Literal["the allowed span", "its range", "the limit", ""]


class LimitMargin(Record):
    """One comparison of a property, at a counterexample or at the worst state that was found."""

    text: str
    """In the spec's words, with the limited quantity on the left."""
    quantity: str
    relation: str
    unit: str
    """Of the value, the bound and the margin. Empty if it does not follow from the spec's units."""
    value: float | None
    bound: float | None
    margin: float
    """Negative where the limit is missed."""
    share: float | None
    """The size of the margin as a share of `share_of`. It has no unit, so any two can be compared."""
    share_of: ShareOf
    step: int | None = None
    """Of a trajectory."""
    has_alternatives: bool = False
    """It stands in an `or`. If it is missed, so are the other alternatives."""

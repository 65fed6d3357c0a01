"""What is asked of a log."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Quantity:
    """A column of numbers to look for."""

    name: str
    unit: str = ""
    required: bool = True
    """A row without it is skipped."""
    default: float | None = None
    """Its value if the log has no column for it."""

    @property
    def needs_column(self) -> bool:
        return self.required and self.default is None

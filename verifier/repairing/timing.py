"""Adds up the time that a repair spends on each property, to explain a time-out. It shapes no file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from verifier.runtime.clock import clock
from verifier.strategies.results import CheckResult


class PropertyTimes:
    """Seconds by the name of the property."""

    def __init__(self) -> None:
        self._proving: dict[str, float] = defaultdict(float)
        self._training: dict[str, float] = defaultdict(float)

    def add_proofs(self, verdicts: CheckResult) -> None:
        for each in verdicts.properties:
            self._proving[each.name] += each.seconds

    @contextmanager
    def measuring(self, name: str, is_proof: bool = False) -> Iterator[None]:
        started = clock.now()
        yield
        (self._proving if is_proof else self._training)[name] += clock.now() - started

    def notes(self) -> list[str]:
        """Names the property that took longest, if any took a tenth of a second."""
        totals = {name: self._proving[name] + self._training[name] for name in self._proving | self._training}
        name = max(totals, key=totals.__getitem__, default="")
        if totals.get(name, 0) < 0.1:
            return []
        parts = f"{self._proving[name]:.1f} s for proofs and {self._training[name]:.1f} s for training"
        return [f"The property that took the most time is {name!r}: {parts}."]

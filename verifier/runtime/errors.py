"""Every error that the package raises on purpose."""

from pathlib import Path


class VerifierError(Exception):
    """The root of the package's errors."""


class BadInputError(VerifierError, ValueError):
    """Something the user gave is wrong. The message says where, and what to do."""

    def __init__(self, problem: str, file: Path | None = None, line: int | None = None) -> None:
        super().__init__(problem, file, line)
        self.problem, self.file, self.line = problem, file, line

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.problem}" if place else self.problem


class UnsupportedModelError(BadInputError):
    """A valid model that uses something we cannot analyse."""


class RuntimeMismatchError(UnsupportedModelError):
    """onnxruntime or pandapower computes something else than a file as we read it, so no verdict applies."""


class ContradictionError(VerifierError):
    """A point breaks what was proved. That is a fault of this program, and no result of the run stands."""


class OutOfTimeError(VerifierError):
    """The time ran out before a job had read its files, so there is no result at all."""


class SolverError(VerifierError):
    """A solver failed. Whatever rested on it is unknown."""

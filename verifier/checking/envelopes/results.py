"""The envelopes that `bounds` returns."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from verifier.core.network.rationals import float_above, float_below
from verifier.core.spec.numbers import Number, read_number
from verifier.runtime.serialising import Serialisable

Line = tuple[float, float]
Points = list[tuple[float, float]]


@dataclass(frozen=True)
class EnvelopePiece(Serialisable):
    """From `start` to `end`, both included, the output lies between two lines.

    Each number is the decimal that it prints as.
    """

    start: float
    end: float
    min: Line | None
    """The lower line's values at `start` and at `end`. None if it is proved that no state lies here."""
    max: Line | None
    closed: bool
    """The lines are as tight as was asked for."""


@dataclass(frozen=True)
class Envelope(Serialisable):
    """Proved bounds on an output as functions of one input, whatever the others are. Rounding is included."""

    against: str
    unit: str
    """That of the input."""
    pieces: list[EnvelopePiece]
    """Each starts where the one before ends, and every state is in some. Empty if nothing is proved."""
    reached_min: Points
    """The input and the output, in the states with the lowest output that were found along the way."""
    reached_max: Points
    unproved_because: str = ""
    is_unbounded: bool = False
    """The input has an infinite range. Beyond the pieces, the bounds stay as they are at the nearest end."""

    json_keys = "against unit closed is_unbounded pieces reached_min reached_max unproved_because"

    @property
    def closed(self) -> bool:
        return bool(self.pieces) and all(piece.closed for piece in self.pieces)

    def at(self, value: Number) -> tuple[float, float] | None:
        """Returns the bounds at one value of the input, rounded outwards. None if no state has that value."""
        x, ends = read_number(value), list[list[Fraction]]()
        if not self.pieces:
            return -math.inf, math.inf
        if self.is_unbounded:
            x = min(max(x, read_number(self.pieces[0].start)), read_number(self.pieces[-1].end))
        for piece in self.pieces:
            start, end = read_number(piece.start), read_number(piece.end)
            if start <= x <= end:
                if piece.min is None or piece.max is None:
                    return None
                lines = (map(read_number, line) for line in (piece.min, piece.max))
                ends.append([first + (last - first) * (x - start) / (end - start) for first, last in lines])
        if not ends:
            return None
        return float_below(max(low for low, _ in ends)), float_above(min(high for _, high in ends))

    def within(self, low: Fraction | None, high: Fraction | None, obstacle: str) -> "Envelope":
        """Puts an end of the output's proved range in the place of each line that lies wholly beyond it.

        `obstacle` is what rules out a proved range, if anything does.
        """

        def tighter(line: Line | None, sign: int, end: Fraction | None) -> Line | None:
            if line is None or end is None or abs(end) > 1e50 or min(sign * y for y in line) < sign * end:
                return line
            return float(end), float(end)

        pieces = [replace(p, min=tighter(p.min, -1, low), max=tighter(p.max, 1, high)) for p in self.pieces]
        if pieces and all(math.isfinite(y) for p in pieces for y in (*(p.min or ()), *(p.max or ()))):
            return replace(self, pieces=_merged(pieces), unproved_because="")
        return replace(
            self, pieces=[], unproved_because=obstacle or self.unproved_because or "no bound was proved"
        )


def _merged(pieces: list[EnvelopePiece]) -> list[EnvelopePiece]:
    """Joins neighbours that have the same flat lines."""
    merged = pieces[:1]
    for piece in pieces[1:]:
        last, is_flat = merged[-1], all(line is None or line[0] == line[1] for line in (piece.min, piece.max))
        if is_flat and replace(piece, start=last.start, end=last.end) == last:
            merged[-1] = replace(last, end=piece.end)
        else:
            merged.append(piece)
    return merged

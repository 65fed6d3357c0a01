"""What a scan finds, in the spec's names and units."""

from dataclasses import dataclass

from verifier.adjacency.transitions import AbruptChange
from verifier.core.spec.spec import Spec
from verifier.runtime.arrays import Floats
from verifier.runtime.serialising import Serialisable


@dataclass(frozen=True)
class LineChange(AbruptChange):
    """An abrupt change that lines cross. One crossing stands for it, and `extent` is the box around all.

    The two sides are in the order in which `main_input` rises. A bend's `extent` is the two points between
    which it was measured, in that order.
    """

    line: int | None
    """Of the trace: where the step of that crossing ends."""
    crossings: int | None
    """None for a bend, which has no edge to cross."""
    first_line: int | None
    neurons: tuple[int, ...]
    """Those that switch there. Empty for a smooth policy."""


@dataclass(frozen=True)
class SteepestGain(Serialisable):
    """The largest gain of one output on one input that was found."""

    output: str
    input: str
    gain: float
    """Output units per input unit."""
    score: float
    """Its size, in ranges of the output per range of the input."""
    point: dict[str, float]
    line: int | None
    """Of the trace: the row, or the end of the step, on which the point lies."""


def named(spec: Spec, values: Floats) -> dict[str, float]:
    """Gives each input's name its entry."""
    return dict(zip(spec.input_names, (values + 0.0).tolist(), strict=True))

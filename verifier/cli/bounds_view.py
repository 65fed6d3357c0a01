"""The result of `bounds` for a reader."""

import math
from collections.abc import Iterator
from fractions import Fraction

from rich.console import RenderableType

from verifier.checking.bounds import BoundsResult, Bracket, OutputBounds, VoltageBounds, VoltageEnd
from verifier.checking.envelopes.results import Envelope, EnvelopePiece
from verifier.cli.printing import table
from verifier.cli.wording import assignments, heading
from verifier.core.spec.numbers import read_number, write_number
from verifier.core.spec.spec import Spec, Variable


def view(result: BoundsResult) -> Iterator[RenderableType]:
    spec = result.spec
    yield heading(spec)
    if result.vacuous:
        yield "vacuous: no point of the input ranges meets the assumptions."
        return
    yield bounds_table(spec, result.outputs)
    for name, ends in result.outputs.items():
        if ends.unproved_because:
            yield f"\nNothing is proved about {name}: {ends.unproved_because}."
    if result.voltages:
        yield from _voltages(spec, result.voltages)
    for output in (each for each in spec.outputs if each.name in result.envelopes):
        yield from _envelope(output, result.envelopes[output.name])
    if not result.complete:
        yield "\nIncomplete: the brackets marked * are sound, but wider than the gap that was asked for."
    yield f"\nNo value lies beyond `proved`, which includes `rounding`. Took {result.seconds:.2f} s."


def _envelope(output: Variable, envelope: Envelope) -> Iterator[RenderableType]:
    if not envelope.pieces:
        yield f"\nNo envelope of {output.name} against {envelope.against}: {envelope.unproved_because}."
        return
    across = Variable(envelope.against, envelope.unit)
    yield f"\n{_label(output)} against {_label(across)}. Within a row, each bound is a straight line.\n"
    yield table(["from", "to", "proved min", "proved max"], map(_piece_cells, envelope.pieces))
    if envelope.is_unbounded:
        yield f"Beyond these values of {envelope.against}, the bounds stay as they are at the nearest end."


def _piece_cells(piece: EnvelopePiece) -> list[str]:
    def written(value: float) -> str:
        return write_number(read_number(value))

    lines = (
        " to ".join(dict.fromkeys(map(written, line))) if line else "no state"
        for line in (piece.min, piece.max)
    )
    return [written(piece.start), written(piece.end), *(line + " *" * (not piece.closed) for line in lines)]


def _label(variable: Variable) -> str:
    return f"{variable.name} ({variable.unit})" if variable.unit else variable.name


def _voltages(spec: Spec, voltages: VoltageBounds) -> Iterator[RenderableType]:
    if voltages.at_rest:
        yield "\nVoltages in pu, at rest: in every steady state within the ranges.\n"
    else:
        instead = " No range at rest could be given." * bool(spec.plant and spec.plant.updated)
        yield f"\nVoltages in pu, for every combination of the states in their ranges.{instead}\n"
    buses = voltages.buses
    yield table(
        ["bus", "proved min", "reached min", "reached max", "proved max"],
        ([name, *_end_cells(ends.min), *_end_cells(ends.max)[::-1]] for name, ends in buses.items()),
    )
    lowest = min(buses, key=lambda name: buses[name].min.proved)
    highest = max(buses, key=lambda name: buses[name].max.proved)
    low, high = buses[lowest].min.proved, buses[highest].max.proved
    if math.isfinite(high - low):
        yield f"\nAll are proved to lie between {low:.4f} ({lowest}) and {high:.4f} ({highest})."
    if voltages.unproved_because:
        yield f"\nNothing is proved about the voltages: {voltages.unproved_because}."


def _end_cells(end: VoltageEnd) -> tuple[str, str]:
    """Writes the proved limit, which has four decimals, and the voltage reached."""
    proved = f"{end.proved:.4f}" if math.isfinite(end.proved) else "none"
    return proved + ("" if end.closed else " *"), "" if end.reached is None else f"{end.reached:.4f}"


def bounds_table(spec: Spec, outputs: dict[str, OutputBounds]) -> RenderableType:
    rows = []
    for variable in spec.outputs:
        brackets = outputs[variable.name]
        low, high = brackets.in_decimals
        rows.append((_label(variable), "min", *_cells(spec, brackets.min, low)))
        rows.append(("", "max", *_cells(spec, brackets.max, high)))
    columns = ["output", "", "proved", "reached", "rounding", "at"]
    # A state of a grid has a number for every load, so it is left to the JSON.
    return table(columns[:-1], [row[:-1] for row in rows]) if spec.grid else table(columns, rows)


def _cells(spec: Spec, bracket: Bracket, proved: Fraction | None) -> tuple[str, ...]:
    return (
        ("none" if proved is None else write_number(proved)) + ("" if bracket.closed else " *"),
        "" if bracket.reached is None else f"{bracket.reached:.7g}",
        f"{bracket.rounding:.2g}",
        "" if bracket.at is None else assignments(spec.inputs, bracket.at, digits=9),
    )

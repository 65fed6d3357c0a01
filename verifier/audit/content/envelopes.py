"""Words the section on the setpoints' envelopes, which the report calls bands."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, zip_longest

from verifier.audit import blocks
from verifier.audit.blocks import Block
from verifier.core.audit.record import EnvelopeEntry, Envelopes, Report
from verifier.core.encodings.envelopes import Piece
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import read_number, write_number

_HEADING = "Proved setpoint bands"
_INTRODUCTION = (
    "Each picture shows one setpoint against one input. The setpoint is proved to lie in the blue band, "
    "whichever covered values the other inputs have. The black dots are the lowest and highest values found: "
    "the nearer they lie to the band's edges, the tighter the proof. The dashed lines are the properties' "
    "limits, each with its number."
)
_READING = (
    "Where the band stays out of the shaded areas, the picture shows that those limits are kept. Where a "
    "black dot lies in one, that limit is broken. Where only the band enters one, the picture is too coarse "
    "to tell, and the verdict decides. The table below each picture gives the band's corners, between which "
    "its edges are straight. The tables have certificates, and are rechecked. A band and a property's "
    "own proof each have some slack, so either may show more room than the other."
)
_CONDITIONAL = "A band that is for one property covers only the states to which that property applies."
_MOST_NUMBERS = 30
_SINGLE_ROWS = 6
"""A longer table is set in two halves, side by side."""


def section(report: Report) -> Iterator[Block]:
    envelopes = report.envelopes
    if envelopes is None:
        return
    if not isinstance(envelopes, Envelopes):
        yield blocks.heading(f"{_HEADING} (not rechecked)")
        yield blocks.note(f"Left out, as {envelopes.skipped_because}.")
        return
    if not envelopes.shown and not envelopes.left_out:
        return
    yield blocks.heading(_HEADING if envelopes.shown else "No setpoint band")
    if envelopes.shown:
        has_conditional = any(entry.given for entry in envelopes.shown)
        yield blocks.paragraph(_INTRODUCTION + f" {_CONDITIONAL}" * has_conditional)
        yield blocks.paragraph(_READING)
    units, plant = {output.name: output.unit for output in report.scope.outputs}, report.scope.plant
    for entry in envelopes.shown:
        is_controlled = plant is not None and entry.against not in plant.free
        yield from _band(entry, units.get(entry.output, ""), is_controlled)
    if envelopes.left_out:
        yield from [blocks.heading("Properties without a band picture", 2)] * bool(envelopes.shown)
        yield blocks.paragraph(
            "These properties have their verdicts and evidence, and lack only a band. The reasons given for "
            "that are not rechecked."
        )
        yield blocks.bullets(
            f"{_numbered(each.properties).capitalize()}: {each.because}." for each in envelopes.left_out
        )


def _band(entry: EnvelopeEntry, unit: str, is_controlled: bool) -> Iterator[Block]:
    """Words one band. If `is_controlled`, the plant moves its input, which the policy may then narrow."""
    output, against = entry.output, entry.against
    states = "covered state" + (f" to which property {entry.given} applies" if entry.given else "")
    states += ", even one that the policy would never hold" * is_controlled
    start, end = _written(entry.pieces[0].start), _written(entry.pieces[-1].end)
    text = f"In every {states}, {against} lies between {start} and {end} {entry.unit}".rstrip()
    text += f", and {output} in this band." + f" Under control, {against} may vary far less." * is_controlled
    if entry.is_unbounded:
        text = f"In every {states}, {output} lies in this band. Beyond {start} or {end}, where {against} has "
        text += "no limit, the band goes on as it ends."
    caption = entry.picture.caption  # It is marked as not rechecked, which `properties` is not either.
    if entry.properties:
        caption += f" It has the limits of {_numbered(entry.properties)}."
    yield blocks.heading(
        f"{output} against {against}" + f", for property {entry.given}" * bool(entry.given), 2
    )
    yield blocks.figure(entry.picture.model_copy(update={"caption": caption}))
    yield blocks.paragraph(text)
    headers = [
        _with_unit(against, entry.unit),
        *(_with_unit(f"{output} at {s}", unit) for s in ("least", "most")),
    ]
    rows = [row for row, _ in groupby(corner for piece in entry.pieces for corner in _corners(piece))]
    steps = [(before, after) for before, after in pairwise(rows) if before[0] == after[0]]
    for before, after in steps:
        before[0], after[0] = f"just below {before[0]}", f"just above {after[0]}"
    if len(rows) > _SINGLE_ROWS:
        half = (len(rows) + 1) // 2
        rows = [[*left, *right] for left, right in zip_longest(rows[:half], rows[half:], fillvalue=[""] * 3)]
    yield blocks.table([(header, 1) for header in headers * (len(rows[0]) // 3)], rows)
    if steps:
        yield blocks.note("Where the band has a step, the setpoint is within both rows at the step itself.")


def _corners(piece: Piece) -> Iterator[list[str]]:
    for k, x in enumerate((piece.start, piece.end)):
        yield [
            _written(x),
            *([_written(line[k]) for line in piece.lines] if piece.lines else ["no state"] * 2),
        ]


def _written(value: float) -> str:
    return write_number(read_number(value))


def _with_unit(text: str, unit: str) -> str:
    return f"{text} ({unit})" if unit else text


def _numbered(numbers: Sequence[int]) -> str:
    if len(numbers) > _MOST_NUMBERS:
        return f"properties {abridge(map(str, numbers), _MOST_NUMBERS)}"
    *others, last = numbers
    return f"properties {', '.join(map(str, others))} and {last}" if others else f"property {last}"

"""Makes an audit's section on the setpoints' envelopes: their pieces, certificates and pictures."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from verifier.audit.envelope_choice import Choice
from verifier.audit.envelope_pictures import figure_of
from verifier.audit.folder import put
from verifier.checking.envelopes.draft import NoEnvelopeError
from verifier.checking.envelopes.pieces import Subject
from verifier.checking.envelopes.proving import certified_envelope
from verifier.core.audit.files import envelope_certificate, envelope_picture
from verifier.core.audit.record import EnvelopeEntry, Envelopes, LeftOut, Picture, Skipped
from verifier.core.encodings.envelopes import EnvelopeQueries, Piece
from verifier.core.spec.spec import Spec
from verifier.report.envelope_figure import numbers_shown
from verifier.report.style import render
from verifier.runtime.budget import Budget

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

# Tuning: no verdict's soundness depends on these.
_GAP, _GAP_ON_GRID = 0.01, 0.03
_MOST_FILLED = 0.8
"""A band without limits that fills more of its picture says no more than the setpoint's range does."""


class CertifiedEnvelope(NamedTuple):
    """An entry whose picture has no file yet, with the content of its files."""

    entry: EnvelopeEntry
    certificates: list[bytes]
    picture: bytes


def certified(spec: Spec, subject: Subject, trace: "Trace | None", budget: Budget) -> CertifiedEnvelope:
    found = certified_envelope(spec, subject, _GAP_ON_GRID if spec.grid else _GAP, budget)
    queries = EnvelopeQueries(spec, *subject)
    pieces = [state.proved for state in found.pieces if state.proved]
    entry = EnvelopeEntry(
        output=subject.output,
        against=queries.across.name,
        unit=queries.across.unit,
        given=None if subject.given is None else subject.given + 1,
        is_unbounded=queries.is_unbounded,
        pieces=pieces,
        reached=found.reached,
        properties=[],
        picture=Picture(file="", caption=f"The proved band of {subject.output} against {subject.against}."),
    )
    figure = figure_of(spec, entry, trace)
    entry = entry.model_copy(update={"properties": numbers_shown(figure)})
    if not entry.properties and _filled_share(pieces) > _MOST_FILLED:
        raise NoEnvelopeError(f"{subject.against} alone says little about {subject.output}")
    certificates = [found.draft.extent_certificate, *(state.certificate for state in found.pieces)]
    return CertifiedEnvelope(entry, [*filter(None, certificates)], render(figure, "png"))


def _filled_share(pieces: Sequence[Piece]) -> float:
    lines = np.array([piece.lines for piece in pieces if piece.lines])
    widths = [piece.end - piece.start for piece in pieces if piece.lines]
    return float(np.average(np.diff(lines.mean(axis=2))[:, 0], weights=widths) / (np.ptp(lines) or 1.0))


def envelopes_section(choice: Choice, made: Sequence[CertifiedEnvelope | Skipped], folder: Path) -> Envelopes:
    """Writes the files of the envelopes that were made, and says why the other properties have none."""
    shown, reasons = list[EnvelopeEntry](), dict(choice.left_out)
    for (subject, positions), each in zip(choice.subjects.items(), made, strict=True):
        if isinstance(each, Skipped):
            reason = f"no band of {subject.output} against {subject.against}, as {each.skipped_because}"
            reasons |= dict.fromkeys(positions, reason)
            continue
        reasons = dict.fromkeys(positions, "its limit lies outside the picture") | reasons
        for number, certificate in enumerate(each.certificates):
            put(folder, envelope_certificate(len(shown), number), certificate)
        file = put(folder, envelope_picture(len(shown)), each.picture)
        picture = each.entry.picture.model_copy(update={"file": file})
        shown.append(each.entry.model_copy(update={"picture": picture}))
    drawn, numbers = {number for entry in shown for number in entry.properties}, defaultdict(list)
    for position in sorted(position for position in reasons if position + 1 not in drawn):
        numbers[reasons[position]].append(position + 1)
    return Envelopes(shown=shown, left_out=[LeftOut(properties=n, because=why) for why, n in numbers.items()])

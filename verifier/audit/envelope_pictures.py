"""Draws an audit's envelopes from the numbers in its report."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from verifier.core.audit.envelopes import queries_for
from verifier.core.audit.record import EnvelopeEntry, Envelopes, Report
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Spec
from verifier.report.envelope_figure import Band, envelope_figure
from verifier.report.style import render

if TYPE_CHECKING:
    from verifier.spec.trace import Trace


def figure_of(
    spec: Spec, entry: EnvelopeEntry, trace: "Trace | None", failing: Collection[str] | None = None
) -> Figure:
    """Draws an envelope. `failing` has the names of the violated properties, once they are known."""
    band = Band(
        queries_for(spec, entry), entry.pieces, entry.reached, entry.given is not None, failing=failing
    )
    return envelope_figure([band], trace)


def pictures_of(spec: Spec, report: Report, trace: "Trace | None") -> dict[str, bytes]:
    """Returns each envelope's picture by the name of its file."""
    shown = report.envelopes.shown if isinstance(report.envelopes, Envelopes) else []
    failing = {each.name for each in report.properties if each.verdict is Verdict.VIOLATED}
    return {entry.picture.file: render(figure_of(spec, entry, trace, failing), "png") for entry in shown}

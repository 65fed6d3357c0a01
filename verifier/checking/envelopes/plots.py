"""Writes the envelopes of `bounds` as SVG or PNG."""

from pathlib import Path

from verifier.checking.bounds import BoundsResult
from verifier.checking.envelopes.results import EnvelopePiece
from verifier.core.encodings.envelopes import EnvelopeQueries, Piece
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind, Recognised
from verifier.outputs.replacing import Output
from verifier.report.envelope_figure import Band, envelope_figure
from verifier.report.style import render
from verifier.runtime.errors import BadInputError
from verifier.spec.logged_outputs import read_with_outputs
from verifier.spec.trace import Trace

_MOST_PANELS = 32


def check_plot(path: Path, spec: Spec, panels: int, trace: Path | None, force: bool) -> Output:
    """Checks that a plot can be written. Call it before the work starts, so that a mistake costs no time."""
    if path.suffix.lower() not in (".svg", ".png"):
        raise BadInputError("a plot's file must end in .svg or .png", path)
    if panels > _MOST_PANELS:
        raise BadInputError(f"a plot shows at most {_MOST_PANELS} outputs; choose some with --of", path)
    return Output(path, FileKind.ENVELOPE_PLOT, spec, [trace] if trace else [], force).check()


def plot_envelopes(
    result: BoundsResult,
    path: PathLike,
    *,
    trace: Trace | PathLike | None = None,
    decimal: str | None = None,
    force: bool = False,
) -> Path:
    """Plots each output's envelope, with the limits of the spec's properties and the rows of a log.

    Returns the path, which is another one if an envelope is not closed and the file has a complete plot.
    """
    spec = result.spec
    log = trace if trace is None or isinstance(trace, Trace) else read_with_outputs(trace, spec, decimal)
    output = check_plot(Path(path), spec, len(result.envelopes), log.path if log else None, force)
    bands = [
        Band(EnvelopeQueries(spec, name, e.against), [*map(_piece, e.pieces)], (e.reached_min, e.reached_max))
        for name, e in result.envelopes.items()
        if e.pieces
    ]
    if not bands:
        raise BadInputError("the result has no envelope to plot; call `bounds` with `against`")
    is_complete = all(envelope.closed for envelope in result.envelopes.values())
    figure, mark = envelope_figure(bands, log, spec.name), Recognised(FileKind.ENVELOPE_PLOT, is_complete)
    content = render(figure, output.path.suffix.lower()[1:], mark.description)
    return output.write(content, None if is_complete else "it is wider than the gap")


def _piece(piece: EnvelopePiece) -> Piece:
    lines = (piece.min, piece.max) if piece.min and piece.max else None
    return Piece(start=piece.start, end=piece.end, lines=lines)

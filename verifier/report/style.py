"""What all figures share."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from verifier.core.spec.spec import Variable
from verifier.report.drawing_lock import MATPLOTLIB
from verifier.runtime.arrays import Floats
from verifier.runtime.quiet import ignoring

INK, FAINT = "#1d2430", "#6b7480"
EDGE, TRACE, ABRUPT, VERTEX = "#14307a", "#d81b9a", "#e8590c", "#8fb4d9"
GOAL, MISS = "#2b8a3e", "#b23c00"
OUTPUT_COLOURS = ["#5b9bd8", "#aecde6", "#f4ebc6", "#b7d9a0", "#69b36c"]
"""From an output's lowest value to its highest. They are light, so that lines stand out against them."""
REWARD_COLOURS = "plasma"

MOST_VECTOR_SHAPES = 4000
"""A layer with more is stored as an image in SVG, which would otherwise be too slow to open."""

PAGE_WIDTH = 7.6
"""In inches, of a figure in a report."""

_DOTS_PER_INCH = 150
_LONGEST_LABEL = 70
_LINE_LETTERS, _MARK_LETTERS = 115, 7
"""The widths of the page and of a mark in a legend, in the legend's letters."""


@contextmanager
def styled() -> Iterator[None]:
    """Applies our matplotlib settings in place of the user's. Text is never read as mathematics."""
    settings = {
        "text.parse_math": False,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-4, 6),
        "legend.frameon": False,
        "agg.path.chunksize": 20_000,
        "svg.fonttype": "none",
        "svg.hashsalt": "verifier",
    }
    with MATPLOTLIB, matplotlib.style.context(["default", settings]):
        yield


def render(figure: Figure, kind: str, description: str = "") -> bytes:
    """Saves a figure as svg or png. The same figure always gives the same bytes."""
    metadata: dict[str, str | None] = {"Date": None} if kind == "svg" else {}
    metadata |= {"Description": description} if description else {}
    content = io.BytesIO()
    # SVG keeps its text, which the viewer's fonts then show.
    with styled(), ignoring(message="Glyph .* missing") if kind == "svg" else nullcontext():
        figure.savefig(content, format=kind, dpi=_DOTS_PER_INCH, metadata=metadata)
    return content.getvalue()


def key_below(figure: Figure) -> None:
    """Adds one legend for all panels."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    key = {text: mark for pair in pairs for mark, text in pair}
    columns = _key_columns([len(text) for text in key])
    legend = figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=columns, fontsize=8.5)
    for mark in legend.legend_handles:
        if isinstance(mark, Line2D) and mark.get_marker() == ".":
            mark.set(markersize=7, alpha=1)


def _key_columns(lengths: list[int]) -> int:
    """Returns the columns of the legend with the fewest rows that fits the page."""
    for rows in range(1, len(lengths)):
        columns = np.array_split(lengths, math.ceil(len(lengths) / rows))
        if sum(column.max() + _MARK_LETTERS for column in columns) <= _LINE_LETTERS:
            return len(columns)
    return 1


def printable(text: str, most: int = _LONGEST_LABEL) -> str:
    """Shortens text to one line, without the control characters that XML forbids."""
    line = "".join(letter if letter.isprintable() else " " for letter in text)
    return line if len(line) <= most else line[: most - 1] + "…"


def label(variable: Variable) -> str:
    return printable(f"{variable.name} ({variable.unit})" if variable.unit else variable.name)


def broken_line(segments: Floats) -> Floats:
    """Joins segments into one line with gaps, [coordinates, points], which is far quicker to draw."""
    gaps = np.full((len(segments), 1, segments.shape[2]), np.nan)
    return np.concatenate([segments, gaps], axis=1).reshape(-1, segments.shape[2]).T

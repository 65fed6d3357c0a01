"""Draws logged operation as dots, and says whose outputs they show."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import Entry
from verifier.core.spec.spec import Spec
from verifier.report.style import TRACE
from verifier.runtime.arrays import Floats

if TYPE_CHECKING:
    from verifier.spec.logged_outputs import LoggedOutputs
    from verifier.spec.trace import Trace

_FEW = 200
_CELLS = 250
"""Along each axis. One row is drawn for each cell that has any, so no outlier is lost."""


class Operation:
    """The rows of a log that lie in the domain. An output is the log's own if the trace was read with it."""

    def __init__(self, spec: Spec, trace: "Trace", log: "LoggedOutputs | None" = None) -> None:
        """`log` is the comparison of the two, if that has been made."""
        from verifier.spec.logged_outputs import LoggedOutputs  # Only a log needs the readers' libraries.

        log = log or LoggedOutputs(spec, trace)
        self._output, self._points, self._logged = (
            spec.output,
            trace.points[log.inside],
            log.aligned[log.inside],
        )
        self.differing = {(spec.output, i) for i, each in log.comparisons.items() if each.differing_rows}
        """The logged outputs that are not always the policy's."""
        self._computed: dict[ir.Node, Floats] = {spec.input: self._points}

    def is_logged(self, entry: Entry) -> bool:
        """Tells whether it is an output for which the log has numbers."""
        node, i = entry
        return node is self._output and bool(np.isfinite(self._logged[:, i]).any())

    def is_from_model(self, entry: Entry) -> bool:
        return entry[0] is self._output and not self.is_logged(entry)

    def values(self, entry: Entry) -> Floats:
        """Returns an output, an input or anything that is computed from the inputs, in each row."""
        node, i = entry
        if self.is_logged(entry):
            return self._logged[:, i]
        if node not in self._computed:
            [self._computed[node]] = evaluate([node], self._points)
        return self._computed[node][:, i]


def draw_operation(axes: Axes, operation: Operation, x: Entry, y: Entry) -> None:
    """Draws a dot for each row, but only one where several would coincide."""
    dots = np.column_stack([operation.values(x), operation.values(y)])
    dots = dots[np.isfinite(dots).all(axis=1)]
    if not len(dots):
        return
    shares = (dots - dots.min(axis=0)) / np.maximum(np.ptp(dots, axis=0), np.finfo(float).tiny)
    chosen = np.full((_CELLS + 1, _CELLS + 1), -1)
    chosen[*(shares * _CELLS).astype(int).T] = np.arange(len(dots))
    is_from_model = operation.is_from_model(x) or operation.is_from_model(y)
    text = "policy run on the log's inputs" if is_from_model else "setpoints in the log"
    text += " (not this policy's)" * bool(operation.differing & {x, y})
    dots = dots[chosen[chosen >= 0]]
    style = {
        "color": TRACE,
        "markersize": 3 if len(dots) > _FEW else 5,
        "markeredgewidth": 0,
        "alpha": 0.5,
        "zorder": 1.5,
    }
    axes.plot(*dots.T, ".", label=text, gid="operation", **style)  # type: ignore[arg-type]

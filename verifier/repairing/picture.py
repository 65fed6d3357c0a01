"""Draws where a repair has changed a policy."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verifier.core.spec.spec import Spec
from verifier.repairing.change import Change, explained_variances
from verifier.report.phrases import percent, with_unit
from verifier.report.style import ABRUPT, EDGE, VERTEX, label, printable, styled
from verifier.runtime.numerics import thinned

_MOST_OUTPUTS, _MOST_POINTS = 6, 6000
_DOTS: dict[str, Any] = {"s": 5, "linewidths": 0, "rasterized": True}


def change_figure(spec: Spec, change: Change) -> Figure:
    """Gives a row to each output that has changed: its values along one input, and its change over two."""
    names = [name for name, each in change.outputs.items() if each.largest] or [*change.outputs][:1]
    names = sorted(names, key=lambda name: -change.outputs[name].share)[:_MOST_OUTPUTS]
    with styled():
        figure = Figure((11, 0.5 + 3.6 * len(names)), layout="constrained")
        title = f"{printable(spec.name)}: the change on {change.states:,} states of the {change.measured_on}"
        figure.suptitle(title, x=0.01, ha="left", weight="bold", size=11)
        for name, (left, right) in zip(names, figure.subplots(len(names), 2, squeeze=False), strict=True):
            _draw_output(left, right, spec, change, spec.output_names.index(name))
    return figure


def _draw_output(left: Axes, right: Axes, spec: Spec, change: Change, j: int) -> None:
    """Draws an output before and after, along the input that explains most, and beside it the change."""
    output, differences = spec.outputs[j], np.nan_to_num(change.after[:, j] - change.before[:, j])
    first, *others = np.argsort(-explained_variances(change.points, np.abs(differences)), kind="stable")
    summary, worst = change.outputs[output.name], int(np.abs(differences).argmax())
    shown = np.union1d(thinned(np.arange(change.states), _MOST_POINTS), [worst])
    moved, same = shown[differences[shown] != 0], shown[differences[shown] == 0]
    x = change.points[:, first]
    left.scatter(x[same], change.before[same, j], color=VERTEX, label="unchanged", **_DOTS)
    left.scatter(x[moved], change.before[moved, j], color=ABRUPT, label="before", **_DOTS)
    left.scatter(x[moved], change.after[moved, j], color=EDGE, label="after", **_DOTS)
    size = with_unit(f"root mean square {summary.rms:.3g}", output)
    title = f"{percent(summary.share)} of the actions change" if output.values else size
    left.set(
        xlabel=label(change.coordinates[first]),
        ylabel=label(output),
        title=printable(f"{output.name}: {title}"),
    )
    if not left.figure.legends:
        left.figure.legend(markerscale=3, loc="outside lower left", ncols=3)

    y = change.points[:, others[0]] if others else differences
    limit = summary.largest or 1.0
    right.scatter(x[same], y[same], color="#e3e6ea", **_DOTS)
    dots = right.scatter(
        x[moved], y[moved], c=differences[moved], cmap="coolwarm", vmin=-limit, vmax=limit, **_DOTS
    )
    if summary.largest:
        right.scatter(x[worst], y[worst], s=90, facecolors="none", edgecolors=EDGE)
    vertical = label(change.coordinates[others[0]]) if others else "after - before"
    right.set(
        xlabel=label(change.coordinates[first]),
        ylabel=vertical,
        title="Where it changes; the ring is the largest",
    )
    right.figure.colorbar(dots, ax=right, label=f"change of {label(output)}")

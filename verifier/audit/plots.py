"""Draws the report's figures, at the width of a page."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verifier.audit.trace_summary import PolicyOnTrace
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Property, Spec
from verifier.query.membership import in_domain
from verifier.report.operation import draw_operation
from verifier.report.style import ABRUPT, EDGE, FAINT, label, styled
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.strategies.results import Counterexample, PropertyResult

_WIDTH = 7.6
_POINTS = 401
_CLOSE_UP = 0.1
_MOST_INPUTS, _MOST_OUTPUTS, _MOST_PANELS = 2, 2, 9


def property_figure(
    spec: Spec, result: PropertyResult, on_trace: PolicyOnTrace | None, budget: Budget
) -> tuple[Figure, str] | None:
    """Draws a spec's one property: its closed loop, or its counterexample. Returns the figure and caption."""
    [prop] = spec.properties
    if prop.kind.needs_plant:
        return _loop_figure(spec, prop, result, budget)
    return _counterexample_figure(as_exported(spec), result, on_trace)


def _loop_figure(
    spec: Spec, prop: Property, result: PropertyResult, budget: Budget
) -> tuple[Figure, str] | None:
    with clock.paused():  # An audit without a closed loop does not load the kernels for reachable sets.
        from verifier.report.closed_loop.figure import property_scenes
        from verifier.report.closed_loop.panels import draw_scene, height_of
    if (scene := next(property_scenes(spec, prop, result, _MOST_PANELS, budget), None)) is None:
        return None
    with styled():
        figure = Figure((_WIDTH, 0.9 * height_of(scene)), layout="constrained")
        draw_scene(figure.subfigures(squeeze=False)[0, 0], scene)
    return figure, scene.caption


def _counterexample_figure(
    spec: Spec, result: PropertyResult, on_trace: PolicyOnTrace | None
) -> tuple[Figure, str] | None:
    [prop] = spec.properties
    found = result.counterexample
    if found is None or not found.outputs or found.faults:  # Its lines would be those without the fault.
        return None
    outputs = _named(spec.output_names, prop.then_text) or range(len(spec.outputs))
    outputs, inputs = outputs[:_MOST_OUTPUTS], _inputs_to_plot(spec, prop, found, outputs[0])
    if not inputs:
        return None
    with styled():
        figure = Figure((_WIDTH, 0.5 + 1.9 * len(outputs)), layout="constrained")
        panels = figure.subplots(len(outputs), len(inputs), squeeze=False, sharex="col", sharey="row")
        for column, i in zip(panels.T, inputs, strict=True):
            for axes, output in zip(column, outputs, strict=True):
                _draw_sweep(axes, spec, prop, found, (i, output), on_trace)
                axes.label_outer()
        key = {
            text: mark
            for axes in panels.flat
            for mark, text in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=5, fontsize=8)
    return figure, "Sampled: the policy along lines through the counterexample."


def _named(names: Sequence[str], text: str) -> Sequence[int]:
    """Returns the positions of the names that occur in the text, in the text's order."""
    words = re.findall(r"\w+", text)
    return sorted((i for i, name in enumerate(names) if name in words), key=lambda i: words.index(names[i]))


def _sweep(spec: Spec, point: Floats, i: int, with_tied: bool) -> tuple[Floats, bool]:
    """Returns [points, inputs] along input `i`, and whether the inputs tied to it move with it.

    They may move with it, since the input alone can leave the domain at once.
    """
    low, high = spec.domain.outer_box
    steps = np.sort(np.append(np.linspace(low[i], high[i], _POINTS) - point[i], 0.0))
    alone, tied = np.arange(len(point)) == i, np.arange(len(point)) == i
    links = np.array([[bool(weight) for weight in cut.weights] for cut in spec.domain.halfspaces], bool)
    for _ in range(len(point) if with_tied and len(links) else 0):
        tied = tied | links[(links & tied).any(axis=1)].any(axis=0)
    lines = [point + steps[:, None] * direction for direction in (alone, tied)]
    is_better = in_domain(spec.domain, lines[1]).sum() > 2 * in_domain(spec.domain, lines[0]).sum()
    return lines[int(is_better)], bool(is_better)


def _inputs_to_plot(spec: Spec, prop: Property, found: Counterexample, output: int) -> list[int]:
    """Picks the inputs that the property names, and then those that move the output most."""
    domain, point = spec.domain, np.array([*found.inputs.values()])
    free = [i for i in range(domain.size) if domain.lower[i] < domain.upper[i] and i not in domain.discrete]

    def influence(i: int) -> float:
        return float(np.ptp(evaluate([spec.output], _sweep(spec, point, i, False)[0][::20])[0][:, output]))

    named = [i for i in _named(spec.input_names, f"{prop.then_text} {prop.when_text}") if i in free]
    ranked = [*dict.fromkeys([*named, *sorted(free, key=influence, reverse=True)])][:_MOST_INPUTS]
    return ranked[:1] if ranked and _sweep(spec, point, ranked[0], prop.is_pointwise)[1] else ranked


def _draw_sweep(
    axes: Axes,
    spec: Spec,
    prop: Property,
    found: Counterexample,
    shown: tuple[int, int],
    on_trace: PolicyOnTrace | None,
) -> None:
    (i, output), point = shown, np.array([*found.inputs.values()])
    points, with_tied = _sweep(spec, point, i, prop.is_pointwise)
    x, y, inside = points[:, i], evaluate([spec.output], points)[0][:, output], in_domain(spec.domain, points)
    if on_trace is not None:
        draw_operation(axes, on_trace.operation, (spec.input, i), (spec.output, output))
    if not inside.all():
        axes.plot(x, y, ":", color=FAINT, linewidth=1, label="outside the domain")
    axes.plot(x, np.where(inside, y, np.nan), color=EDGE, label="policy")
    name, variable = spec.output_names[output], spec.inputs[i]
    for example, marker, text in (
        (found, "o", "counterexample"),
        (found.perturbed, "s", "with sensor error"),
    ):
        if example and example.outputs:
            axes.plot(
                example.inputs[variable.name],
                example.outputs[name],
                marker,
                color=ABRUPT,
                label=text,
                clip_on=False,
            )
    if not prop.is_pointwise:
        # A slope or a sensor error is a local matter.
        near = np.abs(x - point[i]) <= _CLOSE_UP * np.ptp(x)
        axes.set_xlim(x[near].min(), x[near].max())
    axes.locator_params(axis="x", nbins=6)
    note = ", with the inputs tied to it moving along" * with_tied
    axes.set(xlabel=label(variable) + note, ylabel=label(spec.outputs[output]))

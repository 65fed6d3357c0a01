"""Draws the report's figures, at the width of a page."""

from matplotlib.figure import Figure

from verifier.audit.trace_summary import PolicyOnTrace
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.spec.spec import Property, Spec
from verifier.report.counterexample.figure import counterexample_figure
from verifier.report.style import PAGE_WIDTH, styled
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.strategies.results import PropertyResult

_MOST_PANELS, _MOST_AT_REST = 6, 4
"""Two rows. A counterexample leaves one place for a close-up."""


def property_figure(
    spec: Spec, result: PropertyResult, on_trace: PolicyOnTrace | None, budget: Budget
) -> tuple[Figure, str] | None:
    """Draws a spec's one property: its closed loop, or its counterexample. Returns the figure and caption."""
    [prop] = spec.properties
    if spec.grid:
        from verifier.report.counterexample.voltages import voltages_figure  # Its layout loads networkx.

        if drawn := voltages_figure(spec, prop, result):
            return drawn
    if prop.kind.needs_plant:
        return _loop_figure(spec, prop, result, budget)
    exported = as_exported(spec)
    return counterexample_figure(
        exported, exported.properties[0], result, on_trace.operation if on_trace else None
    )


def _loop_figure(
    spec: Spec, prop: Property, result: PropertyResult, budget: Budget
) -> tuple[Figure, str] | None:
    with clock.paused():  # An audit without a closed loop does not load the kernels for reachable sets.
        from verifier.report.closed_loop.figure import property_scenes
        from verifier.report.closed_loop.panels import draw_scene, height_of
    most = _MOST_PANELS if prop.kind.has_trajectory else _MOST_AT_REST
    scenes = property_scenes(spec, prop, result, most - bool(result.trajectory), budget, is_brief=True)
    if (scene := next(scenes, None)) is None:
        return None
    with styled():
        figure = Figure((PAGE_WIDTH, 0.9 * height_of(scene)), layout="constrained")
        draw_scene(figure.subfigures(squeeze=False)[0, 0], scene)
    return figure, scene.caption

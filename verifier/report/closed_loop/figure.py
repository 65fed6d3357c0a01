"""Lays out the figure of a check: for each closed-loop property a caption and its panels."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from matplotlib.figure import Figure

from verifier.core.spec.spec import Property, Spec
from verifier.report.closed_loop.panels import draw_scene, height_of
from verifier.report.closed_loop.scene import LoopScene, scenes_of
from verifier.report.closed_loop.settling import settling_scenes
from verifier.report.style import printable, styled
from verifier.runtime.budget import Budget
from verifier.strategies.results import CheckResult, PropertyResult

MOST_SCENES, MOST_PANELS = 12, 12
_LINE_HEIGHT, _LINE_LETTERS = 0.17, 150


def property_scenes(
    spec: Spec,
    prop: Property,
    result: PropertyResult,
    most_panels: int,
    budget: Budget,
    is_brief: bool = False,
) -> Iterator[LoopScene]:
    """Yields the scenes of a property that is about the closed loop, or about its steady states."""
    if prop.kind.has_trajectory:
        return scenes_of(spec, prop, result, most_panels, budget, is_brief)
    return settling_scenes(spec, prop, result, most_panels)


def loops_figure(result: CheckResult, budget: Budget) -> Figure:
    """Draws the closed-loop properties. Those with a trajectory come first."""
    spec = result.spec
    loops = [
        pair for pair in zip(spec.properties, result.properties, strict=True) if pair[0].kind.needs_plant
    ]
    loops.sort(key=lambda pair: not (pair[1].trajectory or pair[1].escape))
    found = (
        (outcome, scene)
        for prop, outcome in loops
        for scene in property_scenes(spec, prop, outcome, MOST_PANELS, budget)
    )
    shown = [*islice(found, MOST_SCENES)]
    counts = Counter(outcome.verdict for outcome in result.properties)
    title = ", ".join(f"{verdict.value}: {count}" for verdict, count in counts.items())
    if missing := len(result.properties) - len({outcome.name for outcome, _ in shown}):
        title += f"; not shown: {missing}"
    captions = [[*_heading(outcome, scene)] for outcome, scene in shown]
    heights = [
        height_of(scene) + _LINE_HEIGHT * (1 + len(lines))
        for (_, scene), lines in zip(shown, captions, strict=True)
    ]
    with styled():
        figure = Figure((11, 0.6 + sum(heights)), layout="constrained")
        heading = textwrap.fill(f"{printable(spec.name)} ({title})", 110)
        figure.suptitle(heading, x=0.01, ha="left", weight="bold", size=11)
        parts = figure.subfigures(len(shown), squeeze=False, height_ratios=heights).flat if shown else ()
        for part, (_, scene), lines in zip(parts, shown, captions, strict=True):
            part.suptitle("\n".join(lines), x=0.01, ha="left", size=9.5)
            draw_scene(part, scene)
    return figure


def _heading(result: PropertyResult, scene: LoopScene) -> Iterator[str]:
    kind = "not inductive; this step need not be reachable" if scene.is_escape else result.verdict.value
    path = result.escape if scene.is_escape else result.trajectory
    summary = path.summary if path else "" if result.text == result.name else result.text
    text = f"{printable(result.name, 200)} ({kind}){': ' * bool(summary)}{printable(summary, 400)}."
    yield from textwrap.wrap(text, _LINE_LETTERS)
    yield from textwrap.wrap(scene.caption, _LINE_LETTERS)

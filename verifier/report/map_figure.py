"""The regions seen from above, or as a curve where only one input varies."""

from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from verifier.core.spec.spec import Variable
from verifier.report import style
from verifier.report.scene import Scene
from verifier.report.style import ABRUPT, FAINT, INK, MOST_VECTOR_SHAPES, TRACE, broken_line, label
from verifier.runtime.arrays import Floats

MARKS = 10
TRACE_ROWS = 2000
OFF_CUT = "this cut leaves the domain here; another may not"
_OFF_CUT = "#dfe2e6"
_PIXELS = 700
_CURVE_POINTS = 2000


def grid(count: int, centred: bool = False) -> Floats:
    """Gives a grid on the unit square, row by row, as [count * count, 2]."""
    steps = (np.arange(count) + 0.5) / count if centred else np.linspace(0, 1, count)
    return np.column_stack([np.tile(steps, count), np.repeat(steps, count)])


def output_colours(scene: Scene, values: Floats) -> ScalarMappable:
    return colours_of(scene.spec.outputs[scene.output], values)


def colours_of(output: Variable, values: Floats) -> ScalarMappable:
    colours = LinearSegmentedColormap.from_list("output", style.OUTPUT_COLOURS)
    options = np.array(output.values or (), float)
    if 1 < len(options) <= 20:
        middles = (options[1:] + options[:-1]) / 2
        bounds = [2 * options[0] - middles[0], *middles, 2 * options[-1] - middles[-1]]
        return ScalarMappable(BoundaryNorm(bounds, colours.N), colours)
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    pad = 0.0 if high > low else max(abs(low), 1.0)
    return ScalarMappable(Normalize(low - pad, high + pad), colours)


def line_weight(count: int) -> dict[str, Any]:
    """Styles this many boundaries. More are thinner and paler, until they only shade the crowded parts."""
    crowding = max(count / 150, 1.0)
    return {
        "color": INK,
        "linewidth": max(0.6 * crowding**-0.2, 0.15),
        "alpha": max(0.55 * crowding**-0.17, 0.15),
        "rasterized": count > MOST_VECTOR_SHAPES,
    }


def cut_text(scene: Scene) -> str:
    """Says where the section lies, for a title's second line."""
    section, domain = scene.section, scene.tree.domain
    held = [i for i in (*scene.tree.slices[section.slice][1].free, *domain.discrete) if i not in section.axes]
    values = ", ".join(f"{scene.spec.input_names[i]} = {section.frame[0, i]:.4g}" for i in sorted(held))
    if section.slopes[held].any():
        values = "the other inputs follow the axes"
    elif len(values) > 45:
        values = f"{len(held)} inputs held"
    return f"\nCut {scene.anchor[1]}: {values}" if held else ""


def draw_trace(axes: Any, scene: Scene, positions: Floats, **layer: Any) -> None:
    """Draws the trace in two or three dimensions, with a position for each of `scene.trace_rows`."""
    if scene.trace is None:
        return
    rows, follows = scene.trace_rows(TRACE_ROWS)
    ends = np.flatnonzero(follows)
    name = "trace" if len(rows) == len(scene.trace) else f"trace, {len(rows):,} of {len(scene.trace):,} rows"
    has_heights = positions.shape[1] > len(scene.section.axes)
    name += ", projected" * scene.is_cut + ", with the policy's output" * has_heights
    steps = broken_line(np.stack([positions[ends - 1], positions[ends]], axis=1))
    axes.plot(*steps, color=TRACE, linewidth=0.6, alpha=min(0.8, 600 / len(rows)), label=name, **layer)
    size = 10 if len(rows) < 600 else 4
    dots = {"s": size, "linewidths": 0, **layer} | ({"depthshade": False} if positions.shape[1] > 2 else {})
    reward = np.full(len(rows), np.nan) if scene.trace.reward is None else scene.trace.reward[rows]
    known = np.flatnonzero(~np.isnan(reward))
    axes.scatter(*positions[np.isnan(reward)].T, color=TRACE, **dots | {"s": size / 2})
    if len(known):
        # A sparse reward is one point among hundreds, so the unusual ones are larger and come last.
        unusual = np.abs(reward[known] - np.median(reward[known]))
        order = np.argsort(unusual, kind="stable")
        dots["s"] = size * (1 + 2.5 * unusual[order] / (unusual.max() or 1))
        shown = axes.scatter(
            *positions[known[order]].T, c=reward[known[order]], cmap=style.REWARD_COLOURS, **dots
        )
        if positions.shape[1] > 2:
            axes.figure.colorbar(shown, ax=axes, label="reward", shrink=0.45, pad=0.08)
        else:
            axes.figure.colorbar(shown, cax=axes.inset_axes((1.03, 0.02, 0.025, 0.42)), label="reward")


def draw_rank(axes: Axes, rank: int, place: Floats, taken: list[Floats]) -> None:
    """Draws a numbered tag, moved aside from the edge of the axes and from the tags in `taken`."""
    at = axes.transLimits.transform(place)
    turns = np.arange(12) * np.pi / 6 + np.pi / 4
    ring = np.column_stack([np.cos(turns), np.sin(turns)])
    spots = np.clip(at + np.vstack([0.05 * ring, 0.1 * ring]), 0.03, 0.97)
    room = np.min([np.hypot(*(spots - other).T) for other in [at, *taken]], axis=0)
    taken.append(spots[np.minimum(room, 0.049).argmax()])
    axes.annotate(
        str(rank),
        (place[0], place[1]),
        (taken[-1][0], taken[-1][1]),
        textcoords="axes fraction",
        ha="center",
        va="center",
        size=8,
        weight="bold",
        bbox={"boxstyle": "circle,pad=0.25", "facecolor": "white", "edgecolor": ABRUPT},
        arrowprops={"arrowstyle": "-", "color": INK, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0},
        annotation_clip=False,
        zorder=20 - rank / 100,
    )


def _borders(scene: Scene) -> list[tuple[int, Floats, Floats]]:
    """Lists the rank, the segments and the tag's place of each abrupt change that the section meets."""
    found = []
    for rank, mark in enumerate(scene.marks[:MARKS], 1):
        if len(segments := scene.section.borders(scene.drawn_graph.pairs[mark.edges])):
            middles, (low, high) = segments.mean(axis=1), scene.section.limits.T
            away = middles[:, : len(low)] - (mark.point[[*scene.section.axes]] - low) / (high - low)
            found.append((rank, segments, middles[(away**2).sum(axis=1).argmin()]))
    return found


def legend(axes: Axes, *extra: Artist) -> None:
    if handles := [*extra, *axes.get_legend_handles_labels()[0]]:
        axes.legend(
            handles=handles, loc="upper left", bbox_to_anchor=(0, -0.1), ncols=2, fontsize=8, borderaxespad=0
        )


def draw_map(axes: Axes, scene: Scene) -> None:
    section, spec = scene.section, scene.spec
    if len(section.axes) == 1:
        return _draw_curve(axes, scene)
    places = grid(_PIXELS, centred=True)
    values, lacking = scene.values_on(places)
    colours, output = output_colours(scene, values), spec.outputs[scene.output]
    image = values.reshape(_PIXELS, _PIXELS)
    is_off_cut = np.isnan(values) & scene.is_cut
    is_off_cut[is_off_cut] = ~section.is_excluded(places[is_off_cut])
    left, right, bottom, top = section.limits.ravel()
    axes.patch.set(hatch="////", edgecolor="0.7")
    placed: dict[str, Any] = {
        "origin": "lower",
        "extent": (left, right, bottom, top),
        "aspect": "auto",
        "interpolation": "nearest",
    }
    alpha = np.where(lacking, 0.45, 1.0).reshape(image.shape)
    axes.imshow(image, cmap=colours.cmap, norm=cast(Normalize, colours.norm), alpha=alpha, **placed)
    if is_off_cut.any():
        axes.imshow(
            np.where(is_off_cut, 0, np.nan).reshape(image.shape), cmap=ListedColormap([_OFF_CUT]), **placed
        )
    axes.plot(
        *broken_line(section.physical(section.polygons.cuts)), **line_weight(len(section.polygons.cuts))
    )
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set(xlabel=label(spec.inputs[section.axes[0]]), ylabel=label(spec.inputs[section.axes[1]]))
    borders, taken = _borders(scene), list[Floats]()
    for rank, segments, place in borders:
        line = broken_line(section.physical(segments))
        axes.plot(
            *line,
            color=ABRUPT,
            linewidth=2.2 - 0.1 * rank,
            solid_capstyle="round",
            zorder=4,
        )
        draw_rank(axes, rank, section.physical(place), taken)
    if scene.trace is not None:
        draw_trace(
            axes, scene, scene.trace.points[scene.trace_rows(TRACE_ROWS)[0]][:, section.axes], zorder=5
        )
    ticks = np.array(output.values, float) if isinstance(colours.norm, BoundaryNorm) else None
    scale = axes.inset_axes((1.03, 0.52, 0.025, 0.46))
    axes.figure.colorbar(colours, cax=scale, label=label(output), ticks=ticks)
    keys: list[Artist] = [Line2D([], [], color=ABRUPT, linewidth=2, label="abrupt change")] if borders else []
    if is_off_cut.any():
        keys.append(Patch(color=_OFF_CUT, label=OFF_CUT))
    if (lacking & ~is_off_cut).any():
        hatched = "excluded by the assumptions" if scene.tree.complete else "no region found"
        keys.append(Patch(facecolor="white", edgecolor="0.7", hatch="////", label=hatched))
    legend(axes, *keys)
    axes.set_title(f"Region map: {_count(scene)}{cut_text(scene)}")


def _count(scene: Scene) -> str:
    regions = scene.section.polygons.regions
    shown, total = len(np.unique(regions[regions >= 0])), scene.tree.regions
    return f"{f'{shown:,} of ' * scene.is_cut}{total:,} region{'s' * (total != 1)}"


def _draw_curve(axes: Axes, scene: Scene) -> None:
    section, pieces = scene.section, scene.section.polygons
    starts = np.append(0, pieces.ends)[:-1]
    low, high = (end.reduceat(pieces.corners[:, 0], starts) for end in (np.minimum, np.maximum))
    counts = 2 + (_CURVE_POINTS * (high - low)).astype(np.int64)
    owners = np.repeat(np.arange(len(counts)), counts)
    along = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) / (counts - 1)[owners]
    places = np.column_stack([low[owners] + along * (high - low)[owners], np.zeros(len(owners))])
    values = scene.values_in(pieces.regions[owners], section.inputs_at(places))
    curve, ends = np.column_stack([section.physical(places), values]), np.flatnonzero(along > 0)
    axes.plot(
        *broken_line(np.stack([curve[ends - 1], curve[ends]], axis=1)),
        color=style.EDGE,
        solid_capstyle="round",
        zorder=3,
    )
    boundaries = np.column_stack([section.physical(pieces.cuts[:, 0]), np.zeros(len(pieces.cuts))])
    weight: dict[str, Any] = line_weight(len(boundaries) ** 2 // 10) | {
        "color": FAINT,
        "rasterized": len(boundaries) > MOST_VECTOR_SHAPES,
    }
    upright = broken_line(np.stack([boundaries, boundaries + np.array([0, 1])], axis=1))
    axes.plot(*upright, transform=axes.get_xaxis_transform(), **weight)
    if scene.trace is not None:
        points = scene.trace.points[scene.trace_rows(TRACE_ROWS)[0]]
        draw_trace(axes, scene, np.column_stack([points[:, section.axes], scene.values_at(points)]), zorder=5)
    axes.set(xlim=section.limits[0], ylim=axes.get_ylim())
    axes.set(xlabel=label(scene.spec.inputs[section.axes[0]]), ylabel=label(scene.spec.outputs[scene.output]))
    borders, taken = _borders(scene), list[Floats]()
    for rank, _, place in borders:
        axes.axvline(section.physical(place)[0], color=ABRUPT, linewidth=1.2)
        draw_rank(axes, rank, curve[np.abs(places[:, 0] - place[0]).argmin()], taken)
    legend(axes, *[Line2D([], [], color=ABRUPT, label="abrupt change")] * bool(borders))
    axes.set_title(f"Control curve: {_count(scene)}{cut_text(scene)}")

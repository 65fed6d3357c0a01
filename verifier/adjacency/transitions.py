"""Describes what changes across a facet or a switching surface, in a spec's names and units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from verifier.adjacency.graph import Graph
from verifier.adjacency.measures import STRIDE
from verifier.adjacency.ranking import ChangeKind, RankedSurface
from verifier.core.spec.spec import Spec
from verifier.polytopes.geometry import activation_slopes
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order
from verifier.runtime.serialising import Serialisable, json_data
from verifier.spec.units import unit_of

_MOST_MEASURED = 2**17
"""A surface's size is left out if measuring it means more than about this many simplices."""
_MOST_LISTED = 12

Pair = tuple[float, float]


@dataclass(frozen=True)
class Transition(Serialisable):
    """What one output does across an edge. Each pair is for the first region and the second."""

    regions: tuple[int, int] | None
    """None for a smooth policy."""
    kind: ChangeKind
    output: str
    cosine_distance: float
    coefficient_cosine_distance: float
    point: dict[str, float]
    values: Pair
    """The output at the point, after its activation."""
    jump: float
    gains: dict[str, Pair]
    """Output units per input unit, before the output activation."""
    squashed_gains: dict[str, Pair]
    """After the output activation, at the point."""
    main_input: str
    """The input that crosses the facet most directly. At a kink, its gain changes most over its range."""
    rising: bool
    """That input rises on the way from the first region to the second."""

    def reversed(self) -> "Transition":
        return replace(
            self,
            regions=self.regions and self.regions[::-1],
            values=self.values[::-1],
            jump=0.0 - self.jump,
            rising=not self.rising,
            gains={name: pair[::-1] for name, pair in self.gains.items()},
            squashed_gains={name: pair[::-1] for name, pair in self.squashed_gains.items()},
        )


@dataclass(frozen=True)
class AbruptChange(Transition):
    """A whole switching surface, with one of its facets standing for it."""

    score: float
    facets: int
    size: float | None
    """Length, area and so on, with each input's range as the unit of length."""
    extent: dict[str, Pair]
    """With two free inputs this encloses the surface; otherwise, the centres of its facets."""


def transitions_of(
    spec: Spec, graph: Graph, edges: Indices, outputs: Indices | None = None
) -> list[Transition]:
    """Describes each edge for one output, by default that with the strongest change."""
    outputs = graph.output_strengths[edges].argmax(axis=1) if outputs is None else outputs
    gains, squashed = graph.gains(edges), graph.gains(edges, squashed=True)
    sides = (graph.region_set.policy.apply_activations(graph.values(edges, side)) for side in (0, 1))
    values = np.stack([*sides], axis=-1)
    coefficients, normals = graph.coefficient_cosines(edges), graph.normals(edges)[0]

    def describe(i: int, edge: int, output: int) -> Transition:
        (one, other), jump = graph.pairs[edge].tolist(), float(graph.jumps[edge, output])
        main = int(np.abs(normals[i]).argmax())
        return Transition(
            regions=(one, other),
            kind=ChangeKind.JUMP if jump else ChangeKind.KINK,
            output=spec.output_names[output],
            cosine_distance=float(graph.cosine_distances[edge]),
            coefficient_cosine_distance=float(coefficients[i]),
            point=dict(zip(spec.input_names, graph.points[edge].tolist(), strict=True)),
            values=(float(values[i, output, 0]), float(values[i, output, 1])),
            jump=jump,
            gains=named_pairs(spec, gains[i, :, output]),
            squashed_gains=named_pairs(spec, squashed[i, :, output]),
            main_input=spec.input_names[main],
            rising=bool(normals[i, main] > 0),
        )

    return [*map(describe, range(len(edges)), edges.tolist(), outputs.tolist())]


def at_clip(transition: Transition, graph: Graph, clipped: Graph, edge: int, output: int) -> Transition:
    """Removes the gain on the side where the output is clipped. `clipped` is from `with_clips`."""
    policy, pair = graph.region_set.policy, graph.pairs[edge]
    sizes = [np.abs(each.scaled_laws.gradients[pair, output]).sum(axis=1) for each in (clipped, graph)]
    is_free = sizes[0] > sizes[1] / 2
    unclipped = replace(policy, activations=tuple(f and f.without_clip() for f in policy.activations))
    values = np.vstack([graph.values(np.array([edge]), side) for side in (0, 1)])

    def scaled(factors: Floats) -> dict[str, Pair]:
        one, other = factors.tolist()
        return {name: (a * one + 0.0, b * other + 0.0) for name, (a, b) in transition.gains.items()}

    return replace(
        transition,
        cosine_distance=float(clipped.output_cosine_distances[edge, output]),
        gains=scaled(1.0 * is_free),
        squashed_gains=scaled(is_free * activation_slopes(unclipped, values)[:, output]),
    )


def named_pairs(spec: Spec, pairs: Floats) -> dict[str, Pair]:
    """Gives each input's name its column of [2, inputs]."""
    return {name: (a + 0.0, b + 0.0) for name, (a, b) in zip(spec.input_names, pairs.T.tolist(), strict=True)}


def changes_of(spec: Spec, graph: Graph, surfaces: Sequence[RankedSurface]) -> list[AbruptChange]:
    """Describes ranked surfaces in the spec's names, each with its extent and, if affordable, its size."""
    changes, edges = [], np.array([surface.edge for surface in surfaces], np.int64)
    sizes = in_order(partial(_size_of, graph), surfaces, Budget(jobs=graph.jobs))
    for surface, transition, size in zip(surfaces, transitions_of(spec, graph, edges), sizes, strict=True):
        free, box = graph.region_set.frame_of(surface.regions[0]).chart.size, surface.box
        if free == 2:
            ends = graph.segments(surface.edges)
            box = np.array([ends.min(axis=(0, 1)), ends.max(axis=(0, 1))])
        extent, facets, fields = named_pairs(spec, box), len(surface.edges), vars(transition)
        changes.append(AbruptChange(**fields, score=surface.score, facets=facets, size=size, extent=extent))
    return changes


def _size_of(graph: Graph, surface: RankedSurface) -> Any:
    free = graph.region_set.frame_of(surface.regions[0]).chart.size
    affordable = len(surface.edges) * np.prod(np.arange(1.0, free)) <= _MOST_MEASURED
    return json_data(graph.facet_sizes(surface.edges).sum()) if affordable else None


def describe_transition(spec: Spec, change: Transition) -> str:
    """Words a transition in one line, with the gain that the actuator sees."""
    unit = f" {spec.outputs[spec.output_names.index(change.output)].unit}".rstrip()
    way = "rises" if change.rising else "falls"
    if change.kind is ChangeKind.JUMP:
        before, after = (_shown(value, abs(change.jump)) for value in change.values)
        return f"{change.output} jumps from {before} to {after}{unit} as {change.main_input} {way}"
    gains, squashed = change.gains[change.main_input], change.squashed_gains[change.main_input]
    unit = gain_unit(spec, change.output, change.main_input)
    if change.kind is ChangeKind.BEND:
        text = f"bend in {change.output}: the gain on {change.main_input} goes from {gains[0]:.4g} to "
        return text + f"{gains[1]:.4g}{unit} within {2 * STRIDE:.0%} of the ranges"
    if not change.cosine_distance or f"{gains[0]:.12g}" == f"{gains[1]:.12g}":
        return "no change of law"
    text = f"kink in {change.output}: as {change.main_input} {way}, the gain on it goes from "
    text += f"{squashed[0]:.4g} to {squashed[1]:.4g}{unit}"
    return text + f" (before the squashing, {gains[0]:.4g} to {gains[1]:.4g})" * (gains != squashed)


def gain_unit(spec: Spec, output: str, per_input: str) -> str:
    """Writes the unit of an output's gain on an input after a space, or nothing if it is not known."""
    return f" {unit_of(spec, f'slope({output}, {per_input})')}".rstrip()


def rounded_point(spec: Spec, point: Mapping[str, float]) -> dict[str, str]:
    """Writes each value to about a hundred-thousandth of its input's range."""
    ranges = (float(high - low) for low, high in zip(spec.domain.lower, spec.domain.upper, strict=True))
    return {name: _shown(point[name], size) for name, size in zip(spec.input_names, ranges, strict=True)}


def point_text(spec: Spec, point: Mapping[str, float], main_input: str) -> str:
    """Writes a point as `explain` takes it, or with many inputs only the main one."""
    values = {name: f"{name}={text}" for name, text in rounded_point(spec, point).items()}
    return " ".join(inputs_listed(values, main_input))


def inputs_listed(texts: Mapping[str, str], main_input: str) -> list[str]:
    """Lists a text for each input if they fit a line, and otherwise that of the main one."""
    return [*texts.values()] if len(texts) <= _MOST_LISTED else [texts[main_input], "..."]


def _shown(value: float, size: float) -> str:
    return f"{round(value, 4 - math.floor(math.log10(size))) + 0.0 if size else value:.12g}"

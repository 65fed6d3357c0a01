"""Writes an edge's facet as an exact domain, and tells whether it may meet a formula."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.adjacency.graph import Graph
from verifier.core.network import build, ir
from verifier.core.network.rationals import from_fmpq
from verifier.core.query.domain import Domain, Halfspace
from verifier.core.query.formula import TRUE, Atom, Formula, Or, conjuncts
from verifier.core.query.rewriting import rewrite_exactly
from verifier.lp.exact_simplex import Row, find_interior, negated
from verifier.polytopes.region_set import Frame, PolytopeBatch
from verifier.regions.output_activation import OutputActivation
from verifier.runtime.arrays import Flags, Indices


@dataclass(frozen=True)
class ExactFacet:
    """The facet between two regions, in fractions."""

    domain: Domain
    """All that the closures of the two regions share."""
    point: tuple[Fraction, ...]
    """A point of its relative interior."""
    sides: list[ir.Node]
    """The outputs by each region's law, after their activations."""


def exact_facet(graph: Graph, edge: int, input: ir.Input) -> ExactFacet:
    """Computes an edge's facet in fractions, with the two laws as nodes over `input`."""
    frame, rows, sides = _exact_regions(graph, graph.pairs[edge], input)
    every = [*frame.chart.halfspaces, *rows]
    interior = find_interior(frame.chart.size, every, [False] * len(every))
    if interior is None:
        raise ValueError(f"the regions of edge {edge} do not meet")
    return ExactFacet(_within(frame, rows), frame.chart.to_inputs(interior.point), sides)


def exact_boundary_face(graph: Graph, region: int, row: int, input: ir.Input) -> tuple[Domain, list[ir.Node]]:
    """Returns the face, perhaps empty, of a region's closure on one of the domain's rows, and its outputs."""
    frame, rows, sides = _exact_regions(graph, np.array([region]), input)
    return _within(frame, [*rows, negated(frame.chart.halfspaces[row])]), sides


def _exact_regions(graph: Graph, regions: Indices, input: ir.Input) -> tuple[Frame, list[Row], list[ir.Node]]:
    """Returns the regions' slice, their neurons' half-spaces, and the outputs by the law of each."""
    batch, rows, sides = graph.region_set.batch(regions), [], []
    frame, policy = batch.frame, graph.region_set.policy
    first, activations = policy.layers.output.start, policy.activations
    for member in range(len(batch)):
        rows += batch.exact_rows(member)[len(frame.chart.halfspaces) :]
        laws = frame.exact.preactivations(batch.pattern(member), range(first, first + len(activations)))
        matrix = np.array([_in_inputs(frame, law) for law in laws], object)
        raw = build.affine(input, matrix[:, :-1], matrix[:, -1])
        sides.append(build.concat([_activated(build.entry(raw, i), f) for i, f in enumerate(activations)]))
    return frame, [list(row) for row in dict.fromkeys(map(tuple, rows))], sides


def _within(frame: Frame, rows: list[Row]) -> Domain:
    cuts = [Halfspace(tuple(cut[:-1]), cut[-1]) for cut in (_in_inputs(frame, row) for row in rows)]
    return replace(frame.part, halfspaces=(*frame.part.halfspaces, *cuts))


def _in_inputs(frame: Frame, row: Row) -> list[Fraction]:
    """Rewrites a function of the chart's coordinates in the free inputs, with the constant last."""
    converted = [*[Fraction(0)] * frame.part.size, from_fmpq(row[0])]
    for axis, i in enumerate(frame.chart.free):
        converted[i] = from_fmpq(row[1 + axis]) / frame.chart.matrix[i, axis]
        converted[-1] -= converted[i] * frame.chart.offset[i]
    return converted


def _activated(raw: ir.Node, activation: OutputActivation | None) -> ir.Node:
    if activation is None:
        return raw
    value = build.add(build.scale(build.smooth(raw, activation.squash), activation.gain), activation.offset)
    return build.clip(value, activation.low, activation.high) if activation.clips else value


def may_meet(graph: Graph, edges: Indices, formula: Formula) -> Flags:
    """Tells which facets are not proved to miss the formula by those of its atoms that read only inputs."""
    possible = np.ones(len(edges), bool)
    if formula != TRUE:
        rewritten = rewrite_exactly(formula, deployed=False, through_argmax=False)
        for part, batch in graph.region_set.batches(graph.pairs[edges, 0]):
            possible[part] = _may_meet(batch, batch.find_rows(graph.neurons[edges[part]]), rewritten)
    return possible


def _may_meet(batch: PolytopeBatch, tight_rows: Indices, formula: Formula) -> Flags:
    possible, rows = np.ones(len(batch), bool), []
    for part in conjuncts(formula):
        if isinstance(part, Or):
            options = [_may_meet(batch, tight_rows, option) for option in part.parts]
            possible &= np.any([np.zeros(len(batch), bool), *options], axis=0)
        elif isinstance(part, Atom) and all(isinstance(node, ir.Input) for (node, _), _ in part.terms):
            weights = {i: weight for (_, i), weight in part.terms}
            dense = [weights.get(i, Fraction(0)) for i in range(batch.frame.part.size)]
            rows.append(batch.frame.chart.to_row(dense, part.offset))
    possible &= all(any(row[1:]) or row[0] >= 0 for row in rows)
    if varying := [row for row in rows if any(row[1:])]:
        possible &= ~batch.cut_by_exact(varying).chebyshev_centres(tight_rows=tight_rows).is_empty
    return possible

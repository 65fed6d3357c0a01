"""Finds the quantities that play no part in a counterexample, from the spec's graph alone.

A search gives each of them some value, which makes a real failure look impossible: full sun at night. An
audit stores their names, so this is part of its format.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from verifier.core.network import ir
from verifier.core.network.derivative import dependencies
from verifier.core.query.formula import Entry, conjuncts, entries_of
from verifier.core.spec.kinds import Delta, ReadingError, Slope
from verifier.core.spec.spec import Property, Spec, Symbol


def irrelevant_names(spec: Spec, prop: Property) -> list[str]:
    """Lists the inputs, states and disturbances on which no limit of the property depends.

    All that the property, the policy or the grid reads is relevant. So is all that shares an assumption with
    something relevant, and all that the equation of a relevant state reads. At rest an equation is also a
    constraint on what it reads, so there it ties both ways, as an assumption does.
    """
    reader, plant = _Reader(spec), spec.plant if prop.kind.needs_plant else None
    wholes = [spec.model_input, *([spec.grid.feed.output] if spec.grid else [])]
    relevant = reader.read_by(
        [*entries_of(prop.when, prop.then), *((node, i) for node in wholes for i in range(node.size))]
    )
    shown = reader.names if plant else spec.input_names
    if relevant.issuperset(shown):
        return []
    ties, equations = [*_assumed_together(spec, reader)], dict[str, set[str]]()
    if plant:
        equations = {reader.names[i]: reader.read_by([(plant.next, k)]) for k, i in enumerate(plant.updated)}
        ties += [] if prop.kind.has_trajectory else [{name, *read} for name, read in equations.items()]
    relevant = _closure(relevant, ties, equations)
    return [name for name in shown if name not in relevant]


class _Reader:
    """Follows entries of the graph back to the names that they are computed from."""

    def __init__(self, spec: Spec) -> None:
        plant = spec.plant
        states = [each.name for each in plant.states] if plant else []
        disturbances = [each.name for each in plant.disturbances] if plant else []
        self.names = [*spec.input_names, *states, *disturbances]
        self._changing = [*spec.input_names, *spec.output_names, *states]
        self._leaves: dict[ir.Node, Sequence[str]] = {spec.input: spec.input_names}
        if plant:
            self._leaves |= {plant.unobserved: states, plant.present: [*self.names, *spec.output_names]}

    def read_by(self, entries: Iterable[Entry]) -> set[str]:
        positions = defaultdict[ir.Node, list[int]](list)
        for node, i in entries:
            positions[node].append(i)
        used = (pair for root, wanted in positions.items() for pair in dependencies(root, wanted).items())
        return {name for node, flags in used for name in self._names_of(node, np.flatnonzero(flags))}

    def _names_of(self, node: ir.Node, positions: Iterable[int]) -> Sequence[str]:
        if node in self._leaves:
            return [self._leaves[node][i] for i in positions]
        if isinstance(node, Slope):
            return [self.names[node.input]]
        if isinstance(node, Delta):
            return [self._changing[node.position]]
        # Any other symbol might stand for anything.
        return self.names if isinstance(node, Symbol) and not isinstance(node, ReadingError) else []


def _assumed_together(spec: Spec, reader: _Reader) -> Iterator[set[str]]:
    """Yields the names that each assumption reads. Being near a trace's row is one assumption."""
    for halfspace in spec.domain.halfspaces:
        yield {name for name, weight in zip(spec.input_names, halfspace.weights, strict=True) if weight}
    if spec.domain.near:
        yield {spec.input_names[i] for i in spec.domain.near.positions}
    yield from (reader.read_by(entries_of(part)) for part in conjuncts(spec.assumption))


def _closure(first: set[str], ties: Sequence[set[str]], equations: Mapping[str, set[str]]) -> set[str]:
    found, new = set[str](), first
    while new:
        found |= new
        reached = [*(tie for tie in ties if tie & new), *(equations.get(name, ()) for name in new)]
        new = set[str]().union(*reached) - found
    return found

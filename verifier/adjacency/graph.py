"""The neighbourhood graph, in arrays. Points, gains and jumps are in the spec's units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from verifier.adjacency.attributes import Columns, records, region_columns
from verifier.adjacency.cosines import cosine_distances
from verifier.adjacency.edges import Edges, ScaledLaws
from verifier.adjacency.measures import coefficient_cosines, jump_shares, kink_strengths
from verifier.adjacency.output_ranges import patterns_at
from verifier.adjacency.pattern_table import PatternTable
from verifier.core.network.activations import Activation
from verifier.polytopes.geometry import Geometry, activation_slopes, chosen_from
from verifier.polytopes.halfspaces import GRADIENT, OFFSET
from verifier.polytopes.region_set import PolytopeBatch, RegionSet
from verifier.polytopes.vertices import facet_sizes
from verifier.regions.traffic.following import pair_keys
from verifier.regions.tree import NO_REGION, Tree
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.runtime.storage import batches

if TYPE_CHECKING:
    import networkx

# Tuning: no verdict's soundness depends on these.
_MANY_EDGES = 1024
"""Whoever asks about this many at once will go on to the rest, so all laws are worked out and kept."""
_ATTRIBUTES_AT_ONCE = 4096
_ON_HYPERPLANE, _OPPOSITE = 2.0**-44, 2.0**-22
"""Rows this close are on one hyperplane, and two regions' normals this close to cancelling are of a facet."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Regions are the vertices, and two that share a facet have an edge. Both are numbered from 0."""

    region_set: RegionSet
    edge_arrays: Edges
    scaled_laws: ScaledLaws
    output_ranges: Floats
    """[outputs, 2]: each output's lowest and highest value before its activation. Sampled if incomplete."""
    law_bounds: Floats
    """[regions, outputs, 2]: rigorous upper bounds on minus each law and on the law."""
    complete: bool
    """It has every region of the domain, and every edge."""
    tree: Tree | None = None
    """None if the graph was grown outward from points."""
    jobs: int = 1
    """The cores that its measures and findings may use."""

    @property
    def regions(self) -> int:
        return len(self.region_set)

    @property
    def edges(self) -> int:
        return len(self.pairs)

    @property
    def pairs(self) -> Indices:
        """[edges, 2], the lower number first."""
        return self.edge_arrays.pairs

    @property
    def neurons(self) -> Indices:
        """The hidden neuron on whose hyperplane each facet lies, or -1 if the regions only touch."""
        return self.edge_arrays.neurons

    @property
    def points(self) -> Floats:
        """[edges, inputs]: a point inside each facet, as a rule its Chebyshev centre."""
        return self.edge_arrays.points

    @property
    def radii(self) -> Floats:
        """The radius of the largest ball within each facet, with each input's range as the unit of length."""
        return self.edge_arrays.radii

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.region_set)

    @cached_property
    def output_scales(self) -> Floats:
        """One over each output's range. Zero if rounding alone could explain the range."""
        widths = self.output_ranges[:, 1] - self.output_ranges[:, 0]
        varies = widths > self.scaled_laws.errors.max(axis=0, initial=0.0)
        return np.where(varies, 1 / np.where(varies, widths, 1.0), 0.0)

    @cached_property
    def output_cosine_distances(self) -> Floats:
        """[edges, outputs]: 1 - cos of the angle between the normals `(gains, -1)` in range-scaled units."""
        return cosine_distances(self.scaled_laws.gradients, self.output_scales, self.pairs, self.jobs)

    @cached_property
    def cosine_distances(self) -> Floats:
        """[edges]: that of each edge's worst output, from 0 to 2."""
        return _row_maxima(self.output_cosine_distances)

    @cached_property
    def coefficient_cosine_distances(self) -> Floats:
        return self.coefficient_cosines(np.arange(self.edges))

    def coefficient_cosines(self, edges: Indices) -> Floats:
        """Returns 1 - |cos| between the laws' coefficients and constants, for each edge's worst output."""
        return coefficient_cosines(self._laws_of(edges))

    @cached_property
    def laws(self) -> Floats:
        """[regions, outputs, inputs + 1] before the output activations, with the constants last."""
        return self.region_set.laws()

    def _laws_of(self, edges: Indices) -> Floats:
        if len(edges) >= _MANY_EDGES:
            return self.laws[self.pairs[edges]]
        regions, which = np.unique(self.pairs[edges], return_inverse=True)
        return self._recent_laws(regions.tobytes())[which.reshape(-1, 2)]

    @cached_property
    def _recent_laws(self) -> Callable[[bytes], Floats]:
        """Keeps the last regions' laws, since several attributes of the same edges are asked for in turn."""
        region_set = self.region_set
        return lru_cache(maxsize=1)(lambda regions: region_set.laws(np.frombuffer(regions, np.int64)))

    def gains(self, edges: ArrayLike | None = None, squashed: bool = False) -> Floats:
        """Returns both regions' gains, [edges, 2, outputs, inputs]. With `squashed`, they are those after the
        output activations, at the facet's point."""
        chosen = chosen_from(edges, self.edges, "edge")
        gains = self._laws_of(chosen)[..., :-1]
        if squashed:
            for side in (0, 1):
                slopes = activation_slopes(self.region_set.policy, self.values(chosen, side))
                gains[:, side] *= slopes[..., None]
        return gains

    def gain_changes(self, edges: ArrayLike | None = None, squashed: bool = False) -> Floats:
        """Returns the second region's gains minus the first's: [edges, outputs, inputs]."""
        return np.diff(self.gains(edges, squashed), axis=1)[:, 0]

    def values(self, edges: Indices, side: int) -> Floats:
        """Evaluates one side's law at each facet's point: [edges, outputs], before the output activations."""
        low, high = np.array([self.region_set.domain.lower, self.region_set.domain.upper], float)
        shares = (self.points[edges] - low) / np.where(high > low, high - low, 1.0)
        regions = self.pairs[edges, side]
        rises = np.einsum("eoi,ei->eo", self.scaled_laws.gradients[regions], shares)
        return np.asarray(self.scaled_laws.levels[regions] + rises)

    @cached_property
    def may_jump(self) -> Flags:
        """[edges]: a step neuron or an argmax flips. Across all other edges, every output is continuous."""
        policy = self.region_set.policy
        steps = policy.network.pack(policy.neuron_activations == Activation.STEP)
        bits = self.region_set.patterns[:, steps > 0] & steps[steps > 0]
        if not steps.any():
            return np.zeros(self.edges, bool)
        return np.asarray((bits[self.pairs[:, 0]] != bits[self.pairs[:, 1]]).any(axis=1))

    @cached_property
    def jumps(self) -> Floats:
        """[edges, outputs]: the second region's outputs minus the first's, at the facet's point."""
        jumps, edges = np.zeros((self.edges, len(self.output_scales))), np.flatnonzero(self.may_jump)
        one, other = self.values(edges, 0), self.values(edges, 1)
        is_real = np.abs(other - one) > 4 * self.scaled_laws.errors[self.pairs[edges]].sum(axis=1)
        activated = self.region_set.policy.apply_activations
        jumps[edges] = np.where(is_real, activated(other) - activated(one), 0.0)
        return jumps

    @cached_property
    def output_strengths(self) -> Floats:
        """[edges, outputs]: a kink's cosine distance, times the output activation's slope as a share of its
        steepest. A jump over an output's whole range counts 2, as much as the sharpest possible kink."""
        policy, strengths = self.region_set.policy, self.output_cosine_distances
        if any(policy.activations):
            strengths = kink_strengths(policy, strengths, self.values(np.arange(self.edges), 0))
        if self.may_jump.any():
            strengths = np.maximum(strengths, 2 * self.jump_shares)
        return strengths

    @property
    def jump_shares(self) -> Floats:
        """[edges, outputs]: each jump's size as a share of the output's range."""
        return jump_shares(self.region_set.policy, self.jumps, self.output_ranges)

    @cached_property
    def strengths(self) -> Floats:
        """[edges]: that of each edge's worst output, which the ranking goes by."""
        return _row_maxima(self.output_strengths)

    def facets(self, edges: Indices, pruned: bool = True) -> Iterator[tuple[Indices, PolytopeBatch, Indices]]:
        """Yields positions in `edges`, a batch, and the row on which each member's face is that facet."""
        order = np.argsort(self.pairs[edges, 0], kind="stable")
        order = order[self.neurons[edges[order]] >= 0]
        for part, batch in self.region_set.batches(self.pairs[edges[order], 0], pruned):
            chosen, every = edges[order[part]], np.arange(len(part))
            misses = np.abs(batch.values_at(every, batch.frame.to_coordinates(self.points[chosen])))
            misses[batch.neurons < 0] = np.inf
            rows = batch.find_rows(self.neurons[chosen])
            rows = np.where(rows >= 0, rows, misses.argmin(axis=1))
            normals = batch.rows[every, OFFSET:, rows][..., None]
            # Of several rows on one hyperplane, the first has the facet.
            rows = (np.abs(batch.rows[:, OFFSET:] - normals).max(axis=1) <= _ON_HYPERPLANE).argmax(axis=1)
            if self.may_jump[chosen].any():
                # After a jump, the two regions may share only a part of each one's facet.
                other = self.region_set.batch(self.pairs[chosen, 1], pruned)
                opposite = np.abs(other.rows[:, GRADIENT:] + normals[:, 1:]).max(axis=1) <= _OPPOSITE
                used = other.used & (other.neurons >= 0) & ~opposite & self.may_jump[chosen, None]
                batch = batch.cut_by(other.rows, used)
            yield order[part], batch, rows

    def normals(self, edges: Indices) -> tuple[Floats, Floats]:
        """Returns unit normals into the second region, [edges, inputs], in ranges and in the spec's units."""
        normals, moves = np.zeros((2, len(edges), self.region_set.domain.size))
        for part, batch, tight_rows in self.facets(edges, pruned=False):
            frame = batch.frame
            normal = -batch.rows[np.arange(len(part)), GRADIENT:, tight_rows] * frame.widths
            normals[part[:, None], frame.free] = normal
            moves[part] = (normal * frame.widths) @ frame.chart.float_inputs[:, 1:].T
        return normals, moves

    def facet_sizes(self, edges: ArrayLike | None = None) -> Floats:
        """Measures lengths, areas and so on, with each range as 1. NaN above 8 free inputs."""
        chosen = chosen_from(edges, self.edges, "edge")
        sizes = np.zeros(len(chosen))
        for part, batch, tight_rows in self.facets(chosen):
            sizes[part] = facet_sizes(batch, tight_rows)
        return sizes

    def segments(self, edges: ArrayLike | None = None) -> Floats:
        """Returns the ends of facets, [edges, 2, inputs], if there are two free inputs."""
        chosen = chosen_from(edges, self.edges, "edge")
        ends = np.repeat(self.points[chosen, None], 2, axis=1)
        for part, batch, rows in self.facets(chosen):
            if batch.frame.chart.size != 2:
                raise BadInputError("facets are line segments only where there are two free inputs")
            every, centres = np.arange(len(part)), batch.frame.to_coordinates(self.points[chosen[part]])
            along = batch.rows[every, GRADIENT:, rows][:, ::-1] * [1.0, -1.0]
            rates = np.einsum("cjm,cj->cm", batch.rows[:, GRADIENT:], along)
            slack = np.maximum(batch.values_at(every, centres), 0.0)
            lengths = slack / np.maximum(np.abs(rates), _ON_HYPERPLANE)
            for end, sign in enumerate((-1.0, 1.0)):
                length = np.min(lengths, axis=1, initial=4.0, where=sign * rates < -_ON_HYPERPLANE)
                ends[part, end] = batch.frame.chart.to_float_inputs(centres + sign * length[:, None] * along)
        return ends

    def edges_of(self, region: int) -> Indices:
        return np.flatnonzero((self.pairs == chosen_from(region, self.regions, "region")[0]).any(axis=1))

    @cached_property
    def pattern_table(self) -> PatternTable:
        return PatternTable.of(self.region_set.patterns, self.region_set.slices)

    @cached_property
    def _sorted_keys(self) -> tuple[Indices, Indices]:
        keys = pair_keys(self.pairs)
        order = np.argsort(keys)
        return np.append(keys[order], np.iinfo(np.int64).max), np.append(order, -1)

    def edge_between(self, one: ArrayLike, other: ArrayLike) -> Indices:
        """Finds the edge of each pair of regions, or -1."""
        keys, order = self._sorted_keys
        pairs = np.stack(np.broadcast_arrays(one, other), axis=-1).astype(np.int64)
        wanted = pair_keys(pairs.reshape(-1, 2)).reshape(pairs.shape[:-1])
        places = np.searchsorted(keys, wanted)
        return np.where(keys[places] == wanted, order[places], -1)

    def locate(self, points: ArrayLike) -> Indices:
        """Returns each point's region, or `NO_REGION` if it is outside the domain or the graph."""
        if self.tree is not None:
            return self.tree.locate(points)
        policy, given = self.region_set.policy, self.geometry.checked_points(points)
        regions, slices = np.full(len(given), NO_REGION), self.geometry.slices_of(given)
        inside = np.flatnonzero(slices >= 0)
        regions[inside] = self.pattern_table.find(patterns_at(policy, given[inside]), slices[inside])
        return regions

    def edge_columns(self, edges: Indices) -> Columns:
        """Returns the attributes of these edges that files and networkx get."""
        columns: Columns = {
            "unit": self.neurons[edges],
            "cosine_distance": self.cosine_distances[edges],
            "coefficient_cosine_distance": self.coefficient_cosines(edges),
            "strength": self.strengths[edges],
            "point": self.points[edges],
            "facet_radius": self.radii[edges],
            "gain_change": self.gain_changes(edges),
            "jump": self.jumps[edges],
        }
        if any(self.region_set.policy.activations):
            columns["squashed_gain_change"] = self.gain_changes(edges, squashed=True)
        if self.geometry.has_vertices:
            columns["facet_size"] = self.facet_sizes(edges)
        return columns

    def to_networkx(self) -> "networkx.Graph[int]":
        """Converts the graph, with every attribute of the regions and edges as lists and numbers."""
        import networkx

        result: networkx.Graph[int] = networkx.Graph(complete=self.complete)
        for part in batches(self.regions, _ATTRIBUTES_AT_ONCE):
            regions = np.arange(*part.indices(self.regions))
            attributes = records(region_columns(self.geometry, regions))
            result.add_nodes_from(zip(regions.tolist(), attributes, strict=True))
        for part in batches(self.edges, _ATTRIBUTES_AT_ONCE):
            attributes = records(self.edge_columns(np.arange(*part.indices(self.edges))))
            result.add_edges_from(zip(*self.pairs[part].T.tolist(), attributes, strict=True))
        return result


def _row_maxima(values: Floats) -> Floats:
    """Does `max(axis=1)`, far more quickly for few columns."""
    return np.asarray(reduce(np.maximum, values.T))

"""A set of regions, and batches of their polytopes on which linear programs are solved."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import ROUNDOFF
from verifier.core.query.domain import Domain
from verifier.jit.simd import LANES
from verifier.lp.affine_hull import Chart, normalised_floats
from verifier.lp.exact_simplex import Row
from verifier.polytopes.dual_simplex import Optima, new_simplex_workspace, solve_programs
from verifier.polytopes.halfspaces import (
    ERROR,
    GRADIENT,
    OFFSET,
    HalfSpaces,
    fill_halfspaces,
    keep_rows,
    mark_paths,
)
from verifier.regions.exact_preactivations import ExactPreactivations, has_cones, weights_of, zero_at_origin
from verifier.regions.kernels.node_rows import FlatLayers, flatten_layers, node_rows
from verifier.regions.kernels.workspace import new_workspace
from verifier.regions.laws import Policy
from verifier.regions.patterns import LEAF, Patterns
from verifier.regions.tree import Tree
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.storage import batches

# Tuning: no verdict's soundness depends on these.
_BATCH_NUMBERS = 2**19
"""Numbers in one batch's rows: enough to hide Python's overhead, and few enough for the cache."""
_MANY_LAWS = 1024
"""Fewer are not worth loading the compiled code for."""
_MANY_ROWS = 96
"""With more rows it pays to drop those that miss the polytope's bounding box."""
_PRUNING_WORK = 2**26
"""Unless that takes more operations: it cannot be interrupted, and with many inputs few rows miss the box."""


@dataclass(frozen=True, eq=False)
class Frame:
    """A convex slice of the domain, with the chart in whose coordinates its regions' rows are written."""

    policy: Policy
    part: Domain
    chart: Chart

    @cached_property
    def free(self) -> Indices:
        return np.array(self.chart.free, np.int64)

    @cached_property
    def ranges(self) -> Floats:
        """[d]: the length of each free input's range."""
        return np.array([float(self.part.upper[i] - self.part.lower[i]) for i in self.chart.free])

    @cached_property
    def scales(self) -> Floats:
        """[d]: a free input's change when its coordinate grows by 1."""
        return self.chart.float_inputs[self.free, 1 + np.arange(self.chart.size)]

    @cached_property
    def widths(self) -> Floats:
        """[d]: the length of each free input's range in the chart's coordinates, from 1 to 2."""
        return self.ranges / self.scales

    @cached_property
    def exact(self) -> ExactPreactivations:
        return ExactPreactivations(self.policy.layers, self.chart)

    @cached_property
    def has_cones(self) -> bool:
        layers = self.policy.layers
        return has_cones(layers, self.chart, zero_at_origin(layers, self.chart))

    def to_coordinates(self, points: Floats) -> Floats:
        moved: Floats = points[..., self.free] - self.chart.float_inputs[self.free, 0]
        return moved / self.scales

    def exact_rows(self, active: Flags, neurons: Indices) -> list[Row]:
        """Returns the domain's half-spaces, then those of the neurons that are not -1, in rationals."""
        variables = (neurons[neurons >= 0] + self.policy.layers.inputs).tolist()
        return [*self.chart.halfspaces, *self.exact.halfspaces(active, variables)]


@dataclass(frozen=True, eq=False)
class PolytopeBatch:
    """Some regions of one slice, with their rows. A member is a position in the batch."""

    frame: Frame
    regions: Indices
    patterns: Patterns
    halfspaces: HalfSpaces

    def __len__(self) -> int:
        return len(self.regions)

    @property
    def rows(self) -> Floats:
        return self.halfspaces.rows

    @property
    def neurons(self) -> Indices:
        return self.halfspaces.neurons

    @property
    def used(self) -> Flags:
        """[members, columns]: the column holds a row."""
        return np.arange(self.rows.shape[2]) < self.halfspaces.counts[:, None]

    def pattern(self, members: int | Indices) -> Flags:
        return self.frame.policy.network.unpack(self.patterns[members])

    def exact_rows(self, member: int) -> list[Row]:
        return self.frame.exact_rows(self.pattern(member), self.neurons[member])

    def find_rows(self, neurons: Indices) -> Indices:
        """Finds the first row of one neuron in each member, or -1."""
        matches = self.neurons == neurons[:, None]
        return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)

    def chebyshev_centres(
        self, members: Indices | None = None, tight_rows: Indices | None = None, metric: Floats | None = None
    ) -> Optima:
        """Finds the largest ball in each polytope, or in its face on a row. Each range is 1 by default."""
        return self._solve(members, tight_rows, np.zeros((0, 0)), metric, None)

    def maximise(self, members: Indices, objectives: Floats, incumbent: Floats | None = None) -> Optima:
        """Maximises each objective on its member, as `solve_programs` describes."""
        return self._solve(members, None, objectives, None, incumbent)

    def _solve(
        self,
        members: Indices | None,
        tight_rows: Indices | None,
        objectives: Floats,
        metric: Floats | None,
        incumbent: Floats | None,
    ) -> Optima:
        """Runs one linear program for each member, or without `members` for each polytope."""
        members = np.arange(len(self)) if members is None else members
        d, (values, bounds, distances) = self.frame.chart.size, np.empty((3, len(members)))
        out = Optima(points=np.empty((len(members), d)), values=values, bounds=bounds, distances=distances)
        solve_programs(
            rows=self.rows,
            counts=self.halfspaces.counts,
            members=np.ascontiguousarray(members),
            tight_rows=np.full(len(members), -1) if tight_rows is None else np.ascontiguousarray(tight_rows),
            objectives=np.ascontiguousarray(objectives),
            metric=self.frame.widths if metric is None else metric,
            incumbent=np.zeros(0) if incumbent is None else incumbent,
            workspace=new_simplex_workspace(d, self.rows.shape[2]),
            out=out,
        )
        return out

    def extremes(self) -> tuple[Floats, Floats]:
        """Finds each coordinate's lowest and highest point, [members, 2, d, d], and rigorous boxes."""
        d = self.frame.chart.size
        objectives = np.vstack([-np.eye(d + 1)[1:], np.eye(d + 1)[1:]])
        found = self.maximise(np.repeat(np.arange(len(self)), 2 * d), np.tile(objectives, (len(self), 1)))
        box = np.minimum(found.bounds, 1.0).reshape(len(self), 2, d) * [[-1.0], [1.0]]
        return found.points.reshape(len(self), 2, d, d), box

    def values_at(self, members: Indices, points: Floats) -> Floats:
        """Evaluates each member's rows at its point: [points, columns], infinite in unused columns."""
        rows = self.rows[members]
        values = rows[:, OFFSET] + np.einsum("cjm,cj->cm", rows[:, GRADIENT:], points)
        return np.where(self.used[members], values, np.inf)

    def subset(self, members: Indices) -> "PolytopeBatch":
        halfspaces = HalfSpaces._make(array[members] for array in self.halfspaces)
        return PolytopeBatch(self.frame, self.regions[members], self.patterns[members], halfspaces)

    def keeping(self, kept: Flags) -> "PolytopeBatch":
        """Keeps only these rows, [members, columns], in their order."""
        new = HalfSpaces.empty(self.rows.shape[1], int(kept.sum(axis=1).max(initial=0)), self.halfspaces.laws)
        keep_rows(self.halfspaces, np.ascontiguousarray(kept), new)
        return replace(self, halfspaces=new)

    def cut_by(self, rows: Floats, used: Flags) -> "PolytopeBatch":
        """Adds the used columns of `rows`, [members, lines, columns], with the neuron -1."""
        old, more = self.halfspaces, ((0, 0), (0, used.shape[1]))
        wide = old._replace(
            rows=np.concatenate([old.rows, rows], axis=2),
            neurons=np.pad(old.neurons, more, constant_values=-1),
            may_coincide=np.pad(old.may_coincide, more),
        )
        return replace(self, halfspaces=wide).keeping(np.hstack([self.used, used]))

    def cut_by_exact(self, rows: list[Row]) -> "PolytopeBatch":
        """Adds the same rational rows to every member. No row may be constant."""
        lines, widths = np.zeros((self.rows.shape[1], len(rows))), self.frame.widths[:, None]
        lines[OFFSET:] = normalised_floats(rows, self.frame.chart.size).T
        # Soundness: covers converting, scaling and evaluating a row whose entries' sizes sum to 1.
        lines[ERROR] = 2 * (len(lines) + 4) * ROUNDOFF
        lines /= np.maximum(np.linalg.norm(lines[GRADIENT:] * widths, axis=0), lines[ERROR])
        used = np.ones((len(self), len(rows)), bool)
        return self.cut_by(np.broadcast_to(lines, (len(self), *lines.shape)), used)

    def without_distant_rows(self) -> "PolytopeBatch":
        """Drops the rows that are positive on a box around their polytope, and so are redundant."""
        box, gradients = self.extremes()[1][..., None], self.rows[:, GRADIENT:]
        lowest = self.rows[:, OFFSET] + np.minimum(gradients * box[:, 0], gradients * box[:, 1]).sum(axis=1)
        return self.keeping(self.used & ~((lowest > self.rows[:, ERROR]) & (self.neurons >= 0)))


@dataclass(frozen=True, eq=False)
class RegionSet:
    """Regions given by their activation patterns. Their half-spaces are computed on demand, in batches."""

    policy: Policy
    domain: Domain
    frames: list[Frame]
    slices: Indices
    """[regions]: each one's position in `frames`."""
    patterns: Patterns
    masks: Patterns
    """The bits of neurons whose half-spaces, with the domain's, are enough to define each region."""

    @classmethod
    def of_tree(cls, tree: Tree) -> "RegionSet":
        policy = tree.policy
        masks = np.empty((int((tree.splits == LEAF).sum()), tree.patterns.shape[1]), np.uint8)
        stack, path = np.zeros(policy.layers.neuron_count + 1, np.int64), np.zeros(masks.shape[1], np.uint8)
        mark_paths(tree.splits, policy.network.bits, stack, path, masks)
        if policy.has_losers_to_rank:
            masks = _argmax_masks(tree, masks)
        frames = [Frame(policy, part, chart) for part, chart in tree.slices]
        slices = tree.slice_of(tree.region_leaves) if len(frames) > 1 else np.zeros(tree.regions, np.int64)
        return cls(policy, tree.domain, frames, slices, np.ascontiguousarray(tree.patterns), masks)

    @classmethod
    def of_patterns(
        cls, policy: Policy, domain: Domain, frames: list[Frame], slices: Indices, patterns: Patterns
    ) -> "RegionSet":
        return cls(policy, domain, frames, slices, patterns, _full_masks(policy, patterns))

    def __len__(self) -> int:
        return len(self.patterns)

    def pattern(self, regions: int | Indices) -> Flags:
        return self.policy.network.unpack(self.patterns[regions])

    def frame_of(self, region: int) -> Frame:
        return self.frames[int(self.slices[region])]

    def laws(self, regions: Indices | None = None) -> Floats:
        """Returns [regions, outputs, inputs + 1] before the output activations, with the constants last."""
        policy, patterns = self.policy, self.patterns if regions is None else self.patterns[regions]
        if len(patterns) < _MANY_LAWS:
            return policy.laws(patterns, np.arange(len(patterns)))
        leaves = np.full(len(patterns), LEAF, np.int32)
        return node_rows(self._flat_layers, len(policy.activations), leaves, patterns)

    @cached_property
    def _flat_layers(self) -> FlatLayers:
        return flatten_layers(self.policy)

    @cached_property
    def _most_rows(self) -> int:
        return int(np.bitwise_count(self.masks).sum(axis=1, dtype=np.int32).max(initial=0))

    def parts(self, regions: Indices) -> Iterator[Indices]:
        """Groups positions in `regions` so that each group makes one batch."""
        order = np.argsort(self.slices[regions], kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(self.slices[regions[order]])) + 1):
            if len(members):
                chart = self.frame_of(regions[members[0]]).chart
                numbers = (chart.size + GRADIENT) * (self._most_rows + len(chart.halfspaces) + LANES)
                yield from (members[part] for part in batches(len(members), _BATCH_NUMBERS // numbers + 1))

    def batch(self, regions: Indices, pruned: bool = True) -> PolytopeBatch:
        """Computes the rows of regions of one slice. Pruning them only pays if many programs follow."""
        frame, network, patterns = self.frame_of(regions[0]), self.policy.network, self.patterns[regions]
        domain_rows, lines = len(frame.chart.halfspaces), GRADIENT + frame.chart.size
        workspace = new_workspace(network, frame.chart)
        laws = np.empty((len(regions), len(self.policy.activations), lines))
        out = HalfSpaces.empty(lines, domain_rows + self._most_rows, laws)
        fill_halfspaces(
            packed=network.packed,
            workspace=workspace,
            neuron_at=network.variables - network.layers.inputs,
            domain_rows=domain_rows,
            widths=frame.widths,
            patterns=patterns,
            masks=self.masks[regions],
            projections=np.full((2, workspace.forms.shape[1]), np.nan),
            out=out,
        )
        batch = PolytopeBatch(frame=frame, regions=regions, patterns=patterns, halfspaces=out)
        has_many = self._most_rows > max(_MANY_ROWS, 4 * domain_rows)
        is_quick = lines**3 * self._most_rows <= _PRUNING_WORK
        return batch.without_distant_rows() if pruned and has_many and is_quick else batch

    def batches(self, regions: Indices, pruned: bool = True) -> Iterator[tuple[Indices, PolytopeBatch]]:
        """Yields the batches, each after its positions in `regions`."""
        return ((part, self.batch(regions[part], pruned)) for part in self.parts(regions))


def _full_masks(policy: Policy, patterns: Patterns) -> Patterns:
    """Marks every neuron that defines a region, but only the first of those that share a hyperplane."""
    layers, is_comparison = policy.layers, policy.is_comparison
    proportional = weights_of(layers).proportional()[layers.inputs : layers.output.start]
    leaders = np.abs(proportional) - 1 - layers.inputs
    follows = (leaders >= 0) & (leaders != np.arange(layers.neuron_count))
    repeats = follows & ~is_comparison[np.maximum(leaders, 0)]
    possible, masks = (policy.neuron_activations != Activation.IDENTITY) & ~repeats, np.empty_like(patterns)
    for part in batches(len(patterns), 8 * policy.batch_size(1)):
        defining = policy.defining_neurons(policy.network.unpack(patterns[part]))
        masks[part] = policy.network.pack(possible & defining)
    return masks


def _argmax_masks(tree: Tree, masks: Patterns) -> Patterns:
    """Marks the neurons above an argmax, and its winner's comparisons, if only comparisons follow one."""
    policy, network, is_comparison = tree.policy, tree.policy.network, tree.policy.is_comparison
    later = tree.splits[tree.splits > np.argmax(is_comparison)]
    if not is_comparison[later].all():
        return _full_masks(policy, tree.patterns)
    if tree.leaf_regions is not None:
        masks = masks[np.unique(tree.leaf_regions, return_index=True)[1]]
    masks &= network.pack(~is_comparison)
    for part in batches(len(masks), 8 * policy.batch_size(1)):
        masks[part] |= network.pack(policy.winners_comparisons(tree.pattern(part)))
    return masks

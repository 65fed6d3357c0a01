"""Counts the regions that a logged trace visits, and the facets that it crosses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.spec.numbers import read_number
from verifier.core.spec.spec import Spec
from verifier.query.membership import in_domain, nearest_value
from verifier.regions.traffic.steps import Steps, intervals_inside, steps_of
from verifier.regions.traffic.traversal import (
    COUNT,
    EMPTY,
    FIRST_SEGMENT,
    KEY,
    Segments,
    TraversalWorkspace,
    count_crossings,
    hyperplanes_of,
    locate_rows,
)
from verifier.regions.tree import NO_REGION, Tree
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.spec.trace import Trace


@dataclass(frozen=True, eq=False)
class TraceCounts:
    """The counts. A segment is the straight line from one row to the next, over one time step."""

    regions: Indices
    """Each row's region, or `NO_REGION`."""
    outside: Flags
    """The row is outside the domain."""
    visits: Indices
    """Per region: the rows in it."""
    passes: Indices
    """Per region: the segments that go in and out again."""
    pairs: Indices
    """[pairs, 2], sorted, the lower region first: a segment goes straight from one into the other."""
    crossings: Indices
    """Per pair: how often, in either direction."""
    first_rows: Indices
    """Per pair: the row at which the first such segment ends."""
    switches: int
    """Time steps that change a discrete input. They have no segment."""
    wraps: dict[int, int]
    """By input: the time steps in which it wraps around. They have no segment either."""
    complete: bool
    """False if the budget ran out before the last segment."""

    @classmethod
    def without_regions(cls, outside: Flags, steps: Steps, complete: bool) -> "TraceCounts":
        """Makes the counts for a policy that has no regions."""
        none = np.zeros(0, np.int64)
        regions, pairs = np.full(len(outside), NO_REGION), none.reshape(0, 2)
        return cls(regions, outside, none, none, pairs, none, none, steps.switches, steps.wraps, complete)

    @property
    def unplaced(self) -> int:
        """Rows of the domain that lie in none of the regions found."""
        return int(np.count_nonzero((self.regions == NO_REGION) & ~self.outside))

    @property
    def stepped_over(self) -> Indices:
        """The regions that segments pass through although no row lies in them."""
        return np.flatnonzero((self.passes > 0) & (self.visits == 0))

    def find(self, pairs: Indices) -> Indices:
        """Returns the position in `self.pairs` of each of these pairs of regions, or -1."""
        return find_pairs(self.pairs, pairs)

    def crossings_of(self, pairs: Indices) -> Indices:
        return np.append(self.crossings, 0)[self.find(pairs)]


def pair_keys(pairs: Indices) -> Indices:
    """Packs each pair of regions into one number, the lower region in the high bits."""
    return np.asarray(np.minimum(*pairs.T).astype(np.int64) << 32 | np.maximum(*pairs.T))


def find_pairs(among: Indices, pairs: Indices) -> Indices:
    """Returns each pair's position, or -1. The order within a pair does not matter."""
    known, asked = pair_keys(among), pair_keys(pairs)
    if not len(known):
        return np.full(len(asked), -1)
    order = np.argsort(known, kind="stable")
    found = order[np.minimum(np.searchsorted(known[order], asked), len(order) - 1)]
    return np.where(known[found] == asked, found, -1)


def follow(tree: Tree, points: Floats, follows: Flags, budget: Budget | None = None) -> TraceCounts:
    """Follows the rows through the tree. `follows` tells which come one time step after the row before."""
    points, budget = np.ascontiguousarray(points, np.float64), budget or Budget()
    hyperplanes, regions, roots = hyperplanes_of(tree), np.empty(len(points), np.int64), tree.roots_of(points)
    locate_rows(hyperplanes, points, roots, regions)
    outside = regions == NO_REGION
    outside[outside] = ~in_domain(tree.domain, points[outside])

    steps = steps_of(tree.domain, points, follows)
    rows = steps.rows
    # A region is convex, so a segment that starts and ends in it stays in it.
    rows = rows[(regions[rows] != regions[rows - 1]) | (regions[rows] == NO_REGION)]
    starts = np.maximum(roots[rows], roots[rows - 1]) if tree.domain.discrete else np.zeros_like(rows)
    intervals = intervals_inside(tree.domain, points, rows, outside)
    kept = (starts >= 0) & (intervals[:, 0] <= intervals[:, 1]) & (tree.regions > 0)
    segments = Segments(points=points, rows=rows[kept], roots=starts[kept], intervals=intervals[kept])

    depth, done, used = tree.policy.layers.neuron_count + 2, 0, 0
    tables = [np.full((2**12, 3), EMPTY)]
    workspace = TraversalWorkspace(
        table=tables[0],
        passes=np.zeros(tree.regions, np.int64),
        path=np.empty(len(tree.splits), np.int64),
        waiting=np.empty(depth, np.int64),
        until=np.empty(depth),
    )
    while done < len(segments.rows) and not budget.spent:
        done, used, full = count_crossings(hyperplanes, segments, done, used, workspace)
        if full:
            tables.append(np.full((4 * len(tables[-1]), 3), EMPTY))
            workspace, used = workspace._replace(table=tables[-1]), 0
        budget.progress("Following the trace", done / len(segments.rows))
    entries = np.concatenate([table[table[:, KEY] != EMPTY] for table in tables])
    keys, firsts, which = np.unique(entries[:, KEY], return_index=True, return_inverse=True)
    return TraceCounts(
        regions=regions,
        outside=outside,
        visits=np.bincount(regions[regions >= 0], minlength=tree.regions),
        passes=workspace.passes,
        pairs=np.column_stack(np.divmod(keys, max(tree.regions, 1))),
        crossings=np.bincount(which, entries[:, COUNT]).astype(np.int64),
        first_rows=segments.rows[entries[firsts, FIRST_SEGMENT]],
        switches=steps.switches,
        wraps=steps.wraps,
        complete=done == len(segments.rows),
    )


def require_a_row_inside(inside: Flags, trace: "Trace") -> None:
    if not inside.any():
        raise BadInputError("no row is inside the spec's domain; check the columns' units", trace.path)


def within_trace_box(spec: Spec, trace: "Trace") -> Spec:
    """Narrows the spec to the smallest box that holds the trace's rows inside the domain."""
    domain = spec.domain
    require_a_row_inside(inside := in_domain(domain, trace.points), trace)
    points = trace.points[inside]
    ranges = {}
    for i, name in enumerate(spec.input_names):
        ends = np.array([points[:, i].min(), points[:, i].max()])
        if i in domain.discrete:
            low, high = (domain.discrete[i][k] for k in nearest_value(domain, i, ends))
        else:
            low, high = (min(max(read_number(x), domain.lower[i]), domain.upper[i]) for x in ends.tolist())
        ranges[name] = low, high
    return spec.narrow(ranges)

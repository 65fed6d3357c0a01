"""Takes line segments down a tree and splits them at its hyperplanes, like rays in a BSP tree.

A hyperplane is computed when a segment first reaches it, so the cost follows the trace and not the tree.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.jit.decorators import inline, kernel, routine
from verifier.regions.patterns import Nodes, Patterns
from verifier.regions.tree import Tree
from verifier.runtime.arrays import Flags, Floats, Indices

EMPTY = -1
KEY, COUNT, FIRST_SEGMENT = range(3)
"""Columns of the hash table of crossings."""

_FIRST_READ, _WIDTH, _OFFSET, _KIND, _BIT = range(5)
_PIECES_PER_CALL = 2**21
"""The clock is read after about this many."""


class Hyperplanes(NamedTuple):
    """A tree in preorder, with the hyperplanes of the nodes that have been reached so far."""

    splits: Nodes
    ends: Indices
    regions: Indices
    patterns: Patterns
    neurons: Indices
    """[neurons, 5]: the first variable read, how many, the offset in `weights`, activation, pattern bit."""
    weights: Floats
    rows: Floats
    """[nodes, inputs + 1], valid where `known`."""
    known: Flags
    factors: Floats


def hyperplanes_of(tree: Tree) -> Hyperplanes:
    """Packs a tree for the kernels. A split's hyperplane is computed when it is first needed."""
    layers = tree.policy.layers
    widths = np.array(
        [layer.coefficients.shape[1] for layer in layers.hidden for _ in range(layer.size)], np.int64
    )
    reads = [layer.first_read for layer in layers.hidden for _ in range(layer.size)]
    kinds = [kind for layer in layers.hidden for kind in layer.activations]
    neurons = np.column_stack([reads, widths - 1, widths.cumsum() - widths, kinds, tree.policy.network.bits])
    return Hyperplanes(
        splits=np.ascontiguousarray(tree.splits, np.int32),
        ends=np.ascontiguousarray(tree.ends),
        regions=np.where(tree.node_regions < tree.regions, tree.node_regions, -1),
        patterns=np.ascontiguousarray(tree.patterns),
        neurons=neurons.astype(np.int64),
        weights=np.concatenate([np.zeros(0), *(layer.coefficients.ravel() for layer in layers.hidden)]),
        rows=np.empty((len(tree.splits), layers.inputs + 1)),
        known=np.zeros(len(tree.splits), bool),
        factors=np.empty(layers.output.start),
    )


@routine
def _back_substitute(tree: Hyperplanes, node: int) -> None:
    """Rewrites a node's pre-activation in the inputs, from the last neuron that it reads to the first."""
    inputs, top, region = tree.rows.shape[1] - 1, tree.splits[node], tree.regions[node]
    factors, constant = tree.factors, 0.0
    factors[:] = 0.0
    factors[inputs + top] = 1.0
    for neuron in range(top if region >= 0 else -1, -1, -1):
        factor, kind, bit = factors[inputs + neuron], tree.neurons[neuron, _KIND], tree.neurons[neuron, _BIT]
        is_on = tree.patterns[region, bit >> 3] >> (bit & 7) & 1
        if factor == 0 or not (neuron == top or is_on or kind == Activation.IDENTITY):
            continue
        if neuron != top and kind == Activation.STEP:
            constant += factor
            continue
        width = tree.neurons[neuron, _WIDTH]
        target = factors[tree.neurons[neuron, _FIRST_READ] :]
        weights = tree.weights[tree.neurons[neuron, _OFFSET] :]
        for i in range(width):
            target[i] += factor * weights[i]
        constant += factor * weights[width]
    for i in range(inputs):
        tree.rows[node, i] = factors[i]
    tree.rows[node, inputs] = constant
    tree.known[node] = True


@inline
def preactivation_at(tree: Hyperplanes, node: int, points: Floats, row: int) -> float:
    """Evaluates the pre-activation that a node splits on, at one of the points."""
    if not tree.known[node]:
        _back_substitute(tree, node)
    inputs = points.shape[1]
    value: float = tree.rows[node, inputs]
    for i in range(inputs):
        value += tree.rows[node, i] * points[row, i]
    return value


@inline
def child(tree: Hyperplanes, node: int, on: bool) -> int:
    return tree.ends[node + 1] if on else node + 1


@kernel
def locate_rows(tree: Hyperplanes, points: Floats, roots: Indices, regions: Indices) -> None:
    """Takes each point down from its root, and writes its region or -1."""
    for row in range(len(points)):
        node = roots[row]
        while node >= 0 and tree.splits[node] >= 0:
            node = child(tree, node, preactivation_at(tree, node, points, row) > 0)
        regions[row] = tree.regions[node] if node >= 0 else -1


class Segments(NamedTuple):
    """The segments between consecutive points of a trace."""

    points: Floats
    rows: Indices
    """The row at which each segment ends. It starts at the row before."""
    roots: Indices
    intervals: Floats
    """[segments, 2]: the part that is in the domain, from 0 at the segment's start to 1 at its end."""


class TraversalWorkspace(NamedTuple):
    """The counts of crossings so far, in a hash table, and the stack of one segment's pieces."""

    table: Indices
    """[a power of two, 3]: `KEY` is `lower region * regions + higher region`."""
    passes: Indices
    path: Indices
    waiting: Indices
    """With `until`: the nodes and ends of the pieces that are still to be followed, the nearest last."""
    until: Floats


@routine
def _traverse(tree: Hyperplanes, segments: Segments, segment: int, workspace: TraversalWorkspace) -> int:
    """Puts the regions along a segment into `path`, and returns how many there are."""
    row, start, length, depth = segments.rows[segment], segments.intervals[segment, 0], 0, 1
    workspace.waiting[0], workspace.until[0] = segments.roots[segment], segments.intervals[segment, 1]
    while depth:
        depth -= 1
        node, end = workspace.waiting[depth], workspace.until[depth]
        while tree.splits[node] >= 0:
            before = preactivation_at(tree, node, segments.points, row - 1)
            after = preactivation_at(tree, node, segments.points, row)
            side = before > 0
            if side != (after > 0):
                cut = before / (before - after)
                if cut < start:
                    side = not side
                elif cut <= end:
                    workspace.waiting[depth], workspace.until[depth] = child(tree, node, not side), end
                    depth, end = depth + 1, cut
            node = child(tree, node, side)
        if not length or workspace.path[length - 1] != tree.regions[node]:
            workspace.path[length] = tree.regions[node]
            length += 1
        start = end
    return length


@kernel
def count_crossings(
    tree: Hyperplanes, segments: Segments, first: int, used: int, workspace: TraversalWorkspace
) -> tuple[int, int, bool]:
    """Counts for a while. Returns the next segment, the table's entries in use, and whether it is full."""
    table, mask, pieces = workspace.table, len(workspace.table) - 1, 0
    for segment in range(first, len(segments.rows)):
        length = _traverse(tree, segments, segment, workspace)
        full = 2 * (used + length) > mask
        if full or pieces > _PIECES_PER_CALL:
            return segment, used, full
        pieces += length + 4
        for i in range(1, length):
            left, entered = workspace.path[i - 1], workspace.path[i]
            if entered >= 0 and i < length - 1:
                workspace.passes[entered] += 1
            if left >= 0 and entered >= 0:
                key = min(left, entered) * len(workspace.passes) + max(left, entered)
                slot = ((key ^ key >> 29) & 0x7FFFFFFF) * 0x9E3779B1 >> 20 & mask
                while table[slot, KEY] != key and table[slot, KEY] != EMPTY:
                    slot = (slot + 1) & mask
                if table[slot, KEY] == EMPTY:
                    table[slot, KEY], table[slot, COUNT], table[slot, FIRST_SEGMENT] = key, 0, segment
                    used += 1
                table[slot, COUNT] += 1
    return len(segments.rows), used, False

"""Makes a tree for a graph that was grown without one, so that traces and pictures can treat both alike."""

import numpy as np

from verifier.adjacency.graph import Graph
from verifier.core.network.activations import Activation
from verifier.polytopes.geometry import measuring_work
from verifier.regions.patterns import LEAF, PENDING
from verifier.regions.tree import Tree
from verifier.runtime.arrays import Flags, Indices

# Tuning: no verdict's soundness depends on this.
_FACETS_WORK = 2**30
"""Past this, a larger tree costs less than finding out which neurons are facets."""


def tree_of(graph: Graph) -> Tree:
    """Returns a tree with the graph's regions under the same numbers. The rest of the domain is pending.

    A path tests the neurons in their order: each on which the regions below it differ, so that these agree on
    the next pre-activation, and each that bounds one of them, so that no other points reach a leaf.
    """
    if graph.tree is not None:
        return graph.tree
    region_set, count = graph.region_set, graph.region_set.policy.layers.neuron_count
    active = region_set.pattern(np.arange(len(region_set)))
    defining = region_set.policy.defining_neurons(active)
    on = active & defining
    off = ~active & defining
    indifferent = ~defining
    bounding = _bounding(graph, defining)

    splits, leaves = list[int](), list[int]()
    waiting: list[tuple[Indices, int] | int] = [
        (np.flatnonzero(region_set.slices == index), 0) for index in reversed(range(len(region_set.frames)))
    ]
    while waiting:
        pending = waiting.pop()
        if isinstance(pending, int) or not len(pending[0]):
            splits += [PENDING] * (pending if isinstance(pending, int) else 1)
            continue
        members, first = pending
        some_on, some_off, some_bounding, some_indifferent = (
            np.asarray(flags[members, first:].any(axis=0)) for flags in (on, off, bounding, indifferent)
        )
        # To a region, a comparison of two losing scores makes no difference, so it is on both sides.
        parting = some_on & some_off | some_indifferent & some_bounding
        shared = int(parting.argmax()) if parting.any() else len(parting)
        tested = np.flatnonzero(some_bounding[:shared])
        for neuron, is_on in zip((first + tested).tolist(), some_on[tested].tolist(), strict=True):
            splits += [neuron, PENDING] if is_on else [neuron]
        waiting.append(int(np.count_nonzero(~some_on[tested])))
        if (neuron := first + shared) < count:
            splits.append(neuron)
            waiting += [(members[~side[members, neuron]], neuron + 1) for side in (off, on)]
        else:
            splits.append(LEAF)
            leaves.append(int(members[0]))
    slices, nodes = [(frame.part, frame.chart) for frame in region_set.frames], np.array(splits, np.int32)
    numbers = np.array(leaves, np.int64)
    return Tree(region_set.policy, region_set.domain, slices, 0, nodes, region_set.patterns, numbers)


def _bounding(graph: Graph, defining: Flags) -> Flags:
    """Flags neurons, [regions, neurons], whose half-spaces are enough to bound each region."""
    policy, count = graph.region_set.policy, defining.shape[1]
    if graph.regions * measuring_work(policy.layers.inputs, count) > _FACETS_WORK:
        return np.asarray(defining & (policy.neuron_activations != Activation.IDENTITY))
    bounding = np.zeros((graph.regions, count + 1), bool)
    for region, polytope in enumerate(graph.geometry.polytopes()):
        bounding[region, polytope.neurons] = True
    return bounding[:, :count]

"""Builds a spec's graph: from its tree, or outward from points."""

import threading
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from verifier.adjacency.build import build_graph
from verifier.adjacency.graph import Graph
from verifier.adjacency.outward import graph_among, grow_graph
from verifier.core.spec.spec import Spec
from verifier.regions.tree import build_tree
from verifier.runtime import memory
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
MOST_REGIONS = 2_000_000
"""The default limit. A graph takes up to about a kilobyte for each region."""
_TREE_SHARE = 0.15
"""Of a time-out. The edges take several times as long as the tree, and regions without edges show nothing."""


def graph_of(
    spec: Spec,
    budget: Budget,
    backend: str,
    max_regions: int | None = None,
    around: ArrayLike | None = None,
    tree_share: float = _TREE_SHARE,
    whole_only: bool = False,
    announces: bool = True,
) -> tuple[Graph, str | None]:
    """Builds the graph, and gives the reason if it is incomplete.

    With `whole_only`, a tree that is incomplete gets no edges. `announces` is as for `build_tree`.
    """
    if around is not None:
        built = grow_graph(spec.policy, spec.domain, np.atleast_2d(around), budget, max_regions)
        reason = (
            "it was grown outward from the given points" + f", and {budget.reason_as_clause}" * budget.spent
        )
        return built, None if built.complete else reason
    wanted = MOST_REGIONS if max_regions is None else max_regions
    # Half is left for the findings, and for the compiled code that is still to be loaded.
    limit = min(wanted, 1 + memory.room() // 2 // _region_bytes(spec))
    share = budget.share(tree_share)
    tree = build_tree(spec.policy, spec.domain, share, backend, limit, announces=announces)
    timed_out = share.spent and not tree.complete
    if whole_only and not tree.complete:
        built = graph_among(spec.policy, spec.domain, np.zeros((0, spec.domain.size)))
    else:
        # After Ctrl-C the regions so far still get their edges. A second Ctrl-C ends that.
        built = build_graph(tree, replace(budget, stop=threading.Event()) if budget.stop.is_set() else budget)
    if built.complete:
        return built, None
    if timed_out or budget.spent:
        return built, budget.reason_as_clause
    return built, "the memory ran out" if limit < wanted else f"the limit of {limit:,} regions was reached"


def _region_bytes(spec: Spec) -> int:
    """Estimates a region's memory: it has about as many edges as there are inputs, each with a point."""
    inputs = min(spec.domain.size, 16)
    return 512 + inputs * (160 + 24 * inputs)

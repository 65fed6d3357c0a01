"""Lays a grid out as a single-line diagram in which each node has a column of its own.

The diagram is a breadth-first tree from the external grids. A node's largest subtree continues its row, and
the smaller ones come first, on the next row down. So no lines cross, and there are at most log2(nodes) rows.
"""

from dataclasses import dataclass

import networkx as nx

from verifier.core.grid.grid import Grid

_ROOT = -1
"""Joins the external grids."""


@dataclass(frozen=True)
class FeederLayout:
    places: dict[int, tuple[int, int]]
    """By node: its column and its row, in the order of the columns."""
    tree: list[tuple[int, int]]
    """Branches as (nearer node, further node)."""
    ties: list[tuple[int, int]]
    """The other branches, each of which closes a mesh or joins two external grids."""


def layout_of(grid: Grid) -> FeederLayout:
    graph = nx.Graph(zip(grid.branches.start.tolist(), grid.branches.end.tolist(), strict=True))
    graph.add_edges_from((_ROOT, slack.node) for slack in grid.slacks)
    # A line that is open at one end has a node there, but no bus.
    named = {_ROOT, *grid.buses.values()}
    graph.remove_nodes_from([node for node, degree in graph.degree if degree == 1 and node not in named])
    tree, sizes = nx.bfs_tree(graph, _ROOT), dict[int, int]()
    for node in nx.dfs_postorder_nodes(tree, _ROOT):
        sizes[node] = 1 + sum(sizes[child] for child in tree[node])
    places, waiting = dict[int, tuple[int, int]](), [(node, 0) for node in reversed([*tree[_ROOT]])]
    while waiting:
        node, row = waiting.pop()
        places[node] = len(places), row
        children = sorted(tree[node], key=lambda child: (-sizes[child], child))
        waiting += [(child, row + bool(rank)) for rank, child in enumerate(children)]
    tree.remove_node(_ROOT)
    ties = [(a, b) for a, b in graph.edges if _ROOT not in (a, b) and not (b in tree[a] or a in tree[b])]
    return FeederLayout(places, [*tree.edges], ties)

"""Searches region by region, as a second method that shares none of the relaxations."""

import numpy as np

from verifier.core.network import ir
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.sizes import require_dense_view
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, nodes_of
from verifier.prover.branching.exact_fallback import output_errors
from verifier.prover.branching.task_runner import bound_box
from verifier.prover.problem import Problem, simplify
from verifier.regions.search import CellSearch, SearchStatus, search_cells
from verifier.runtime.budget import Budget


def search_by_regions(
    input: ir.Input,
    domain: Domain,
    goal: Formula,
    condition: Formula,
    deployed: bool,
    budget: Budget,
    backend: str,
) -> CellSearch | None:
    """Finds a cell that meets the formulas; over the reals, all such. None unless piecewise linear."""
    nodes = ir.ancestry(nodes_of(goal, condition), ir.ranked_args)
    is_inexact = deployed or any(isinstance(node, ir.Scale) and node.irrational for node in nodes)
    # Without rounding an argmax stays a split of the cells, so that a cell has one action.
    simplified = simplify(domain, goal, condition, deployed, through_argmax=is_inexact)
    if simplified is None:
        return CellSearch(SearchStatus.EMPTY)
    circuit = compile_circuit(*simplified[1:])
    layers = lower_to_layers(circuit.values, input, domain.max_abs, deployed, signs_only=True)
    if not layers.piecewise_linear:
        return None
    if not deployed:
        layers = lower_to_layers(circuit.values, input, domain.max_abs, keep=_kinks(nodes), signs_only=True)
    require_dense_view(*layers.dense_counts)
    domain, slack = simplified[0], np.zeros(layers.output.size)
    if is_inexact:
        slack = output_errors(layers, *bound_box(Problem(domain, circuit.gates, layers), *domain.outer_box))
    return search_cells(layers, domain, circuit.gates, slack, budget, backend, collect=not deployed)


def _kinks(nodes: list[ir.Node]) -> list[ir.Node]:
    """Lists the nodes that cut the policy's regions, which exact rewriting may have taken out."""
    smooth: set[ir.Node] = set()
    for node in nodes:
        if isinstance(node, ir.Curved) or smooth.intersection(ir.ranked_args(node)):
            smooth.add(node)
    kinks = ir.Max | ir.Min | ir.Leaky | ir.ArgMax | ir.Select
    return [node for node in nodes if isinstance(node, kinks) and node not in smooth]

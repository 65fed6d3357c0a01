"""Names the error of the power flow in proofs, for the reason why a limit could not be decided."""

import numpy as np

from verifier.core.grid.solver import GridSolver
from verifier.core.network import ir
from verifier.core.query.formula import nodes_of
from verifier.core.query.query import Query


def power_flow_error(query: Query) -> str:
    """Returns a noun phrase, or nothing if the query reads no power flow."""
    nodes, errors = ir.ancestry(nodes_of(query.then, query.when), ir.replay_args), []
    for solver in (node.solver for node in nodes if isinstance(node, ir.PowerFlow)):
        assert isinstance(solver, GridSolver)
        squares = solver.flow.unknowns.squares
        errors.append((solver.unrolled.error / 2)[squares] / np.sqrt(solver.enclosure.unknowns[0][squares]))
    return f"the power flow's error (up to {np.max(errors):.2g} pu in a voltage)" if errors else ""

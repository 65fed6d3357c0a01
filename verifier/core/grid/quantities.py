"""Builds the quantities of a grid that a spec can name, from the solution of its power flow."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from verifier.core.grid.branch_flow import BranchFlow
from verifier.core.grid.feed import Source
from verifier.core.grid.grid import Grid
from verifier.core.grid.solver import solver_for
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.intervals import Interval
from verifier.runtime.arrays import Floats, Indices

__all__ = ["Source", "names_of", "quantity_network"]


def names_of(grid: Grid) -> list[str]:
    return [*(f"vm_{bus}" for bus in grid.buses), *grid.ratings, "p_slack", "q_slack"]


def quantity_network(grid: Grid, sources: Sequence[Source], box: Interval) -> ir.Network:
    """Maps the feed to the quantities, in the order of their names. The box holds every feed."""
    solver, feed = solver_for(grid, sources, box), ir.Input(size=len(box[0]))
    solution, at = ir.PowerFlow(size=solver.size, args=(feed,), solver=solver), solver.flow.unknowns
    magnitudes = build.smooth(build.gather([solution], at.squares), Activation.SQRT)
    supplies = (build.gather([solution], part) for part in (at.slack_active, at.slack_reactive))
    parts = [
        build.gather([magnitudes], [*grid.buses.values()]),
        *([_loadings(solver.flow, solution)] if grid.ratings else []),
        *(build.linear(supply, np.ones((1, supply.size))) for supply in supplies),
    ]
    return ir.Network(feed, build.table(parts, costly=1) if grid.ratings else build.concat(parts))


def _loadings(flow: BranchFlow, solution: ir.Node) -> ir.Node:
    """Takes the larger of the two ends' currents, each `abs(S) / abs(V)`, times its factor."""
    at, ratings = flow.unknowns, [*flow.grid.ratings.values()]
    rated = np.array([rating.branch for rating in ratings])
    start, end, ratio, impedance, start_shunt, end_shunt = (part[rated] for part in flow.grid.branches)
    near = np.array([1 / (Fraction(t.real) ** 2 + Fraction(t.imag) ** 2) for t in ratio.tolist()])

    def times(positions: Indices, factors: Floats | float) -> ir.Node:
        return build.scale(build.gather([solution], positions), factors)

    def current(active: ir.Node, reactive: ir.Node, nodes: Indices) -> ir.Node:
        squares = build.add(*(build.smooth(part, Activation.SQUARE) for part in (active, reactive)))
        per_volt = build.smooth(build.gather([solution], nodes), Activation.RSQRT)
        return build.product(build.smooth(squares, Activation.SQRT), per_volt)

    entering, leaving = [], []
    for flows, part in ((at.active, np.real), (at.reactive, np.imag)):
        series = build.gather([solution], flows[rated])
        losses = times(len(flow.matrix) + rated, -part(impedance))
        entering.append(build.add(series, build.scale(times(start, part(start_shunt.conj())), near)))
        leaving.append(build.add(build.add(series, losses), times(end, -part(end_shunt.conj()))))
    return build.maximum(
        build.scale(current(entering[0], entering[1], start), [rating.start_factor for rating in ratings]),
        build.scale(current(leaving[0], leaving[1], end), [rating.end_factor for rating in ratings]),
    )

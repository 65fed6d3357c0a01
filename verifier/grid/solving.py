"""Solves a spec's power flow in floating point, for reports."""

from collections.abc import Mapping, Sequence

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec


def quantities_at(spec: Spec, states: Sequence[Mapping[str, float]]) -> list[dict[str, float] | None]:
    """Solves the power flow in each state. The result is None if an input or a proved solution is lacking."""
    assert spec.grid is not None
    points = np.array([[state.get(name, np.nan) for name in spec.input_names] for state in states])
    values, is_whole = np.full((len(points), len(spec.grid.names)), np.nan), ~np.isnan(points).any(axis=1)
    if is_whole.any():
        flow = next(node for node in ir.ancestry([spec.grid.quantities]) if isinstance(node, ir.PowerFlow))
        margin = flow.solver.requirement.margin(spec.grid.feed.output)
        solved, margins = evaluate([spec.grid.quantities, margin], points[is_whole])
        values[is_whole] = np.where((margins > 0).all(axis=1, keepdims=True), solved, np.nan)
    return [
        dict(zip(spec.grid.names, row.tolist(), strict=True)) if np.isfinite(row).all() else None
        for row in values
    ]

"""The grid at a counterexample: what it is fed, and the voltages and loadings that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.trajectories import Ending, Trajectory
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.runtime.serialising import Serialisable


@dataclass(frozen=True)
class GridState(Serialisable):
    """One power flow of a counterexample."""

    step: int | None
    """For a trajectory: the last step at which all loads and injections are known."""
    feed: Sequence[float] = field(repr=False)
    """Each slack's voltage, and then each source's factor."""
    quantities: Mapping[str, float]
    """Empty where the power flow is not proved to have a solution."""
    version: str | None = None
    """Of the pandapower whose solver gave the same quantities."""
    not_replayed: str | None = None
    """Otherwise, why there was no comparison."""

    json_keys = "step version not_replayed"


def grid_state(spec: Spec, inputs: Mapping[str, Fraction], trajectory: Trajectory | None) -> GridState:
    """Solves the power flow at a counterexample. A steady state is at the inputs, and a run begins there."""
    assert spec.grid is not None
    step, steps = None, trajectory.steps if trajectory and trajectory.ending is not Ending.AT_REST else ()
    for number, later in enumerate(steps):
        if later.exact_state.keys() >= inputs.keys():
            step, inputs = number, later.exact_state
    values = {name: float(inputs[name]) for name in spec.input_names}
    [[feed]] = evaluate([spec.grid.feed.output], np.array([[*values.values()]]))
    return GridState(step, tuple(feed.tolist()), quantities_at(spec, [values])[0] or {})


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

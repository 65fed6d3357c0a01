"""The grid at a counterexample: what it is fed, and the voltages and loadings that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.trajectories import Ending, Trajectory
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.spec import Spec
from verifier.grid.solving import quantities_at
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

"""Describes a violating point for a user: in the spec's names, with the outputs there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from verifier.core.encodings.plan import Witness
from verifier.core.encodings.replay import Point, outputs_at
from verifier.core.network.evaluate import evaluate
from verifier.core.query.query import Query
from verifier.core.spec.spec import Spec
from verifier.prover.witnesses import WitnessChecker
from verifier.strategies.results import Counterexample

SHORT_DIGITS = (6, 9, 12, 15)
"""Of each input's range. The first that reproduces the violation is shown."""


def describe(spec: Spec, query: Query, point: Point) -> Counterexample:
    """Shortens the decimals of a counterexample to a query whose inputs begin with the spec's."""
    checker = WitnessChecker.for_query(query)
    short = checker.confirm(point, SHORT_DIGITS) or tuple(point)
    return at_point(spec, short[: spec.input.size], checker.meets(short, replay=True), Witness.at(short))


def at_point(spec: Spec, point: Point, replays: bool, witness: Witness | None = None) -> Counterexample:
    exact, observed = (
        None if values is None else {name: float(value.exact) for name, value in values.items()}
        for values in (outputs_at(spec, point, replay=False), outputs_at(spec, point, replay=True))
    )
    return Counterexample(
        exact_inputs=dict(zip(spec.input_names, point, strict=True)),
        outputs=(observed if spec.deployed else exact) or {},
        real_outputs=exact,
        runtime_outputs=observed,
        replays=replays,
        witness=witness,
    )


def with_grid(spec: Spec, found: Counterexample) -> Counterexample:
    """Adds the quantities of the spec's grid."""
    steps = found.trajectory.steps if found.trajectory else ()
    at_inputs, *at_steps = quantities_at(spec, [found.inputs, *(step.state for step in steps)])
    return replace(found, grid=at_inputs, grid_steps=at_steps or None)


def quantities_at(spec: Spec, states: Sequence[Mapping[str, float]]) -> list[dict[str, float] | None]:
    """Solves the power flow in each state. The result is None if an input or the solution is lacking."""
    assert spec.grid is not None
    points = np.array([[state.get(name, np.nan) for name in spec.input_names] for state in states])
    values, is_whole = np.full((len(points), len(spec.grid.names)), np.nan), ~np.isnan(points).any(axis=1)
    if is_whole.any():
        with np.errstate(all="ignore"):
            [values[is_whole]] = evaluate([spec.grid.quantities], points[is_whole])
    return [
        dict(zip(spec.grid.names, row.tolist(), strict=True)) if np.isfinite(row).all() else None
        for row in values
    ]

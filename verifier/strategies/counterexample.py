"""Describes a violating point for a user: in the spec's names, with the outputs there."""

from dataclasses import replace

from verifier.core.encodings.plan import Witness
from verifier.core.encodings.replay import Point, outputs_at
from verifier.core.query.query import Query
from verifier.core.spec.spec import Spec
from verifier.grid.solving import quantities_at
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
    """Describes a point of the spec's inputs, with its outputs over the reals and in the runtime."""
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

"""Restates a result about a spec with sensor inputs (`core/encodings/sensors.py`) in the spec's own terms."""

from dataclasses import replace

from verifier.core.encodings.closed_loop.trajectories import Trajectory
from verifier.core.encodings.sensor_names import SensorNames
from verifier.core.spec.spec import Property
from verifier.strategies.results import Counterexample, PropertyResult


def result_with_named_sensors(prop: Property, result: PropertyResult) -> PropertyResult:
    """Replaces the sensors' inputs in a result's points and trajectories by faults and errors."""
    found, escape = result.counterexample, result.escape
    return replace(
        result,
        counterexample=found and _counterexample(prop, found),
        escape=escape and _trajectory(prop, escape),
    )


def _counterexample(prop: Property, found: Counterexample) -> Counterexample:
    names, other = SensorNames(prop, found.exact_inputs), found.perturbed
    return replace(
        found,
        exact_inputs=names.own(found.exact_inputs),
        exact_faults=names.faults(found.exact_inputs) if prop.fault else None,
        perturbed=other
        and replace(other, exact_inputs=names.own(other.exact_inputs), errors=names.errors(other.inputs)),
        trajectory=found.trajectory and _trajectory(prop, found.trajectory),
    )


def _trajectory(prop: Property, path: Trajectory) -> Trajectory:
    names = SensorNames(prop, path.steps[0].exact_state)
    steps = (
        replace(
            step,
            exact_state=names.own(step.exact_state),
            faults=names.faults(step.state),
            encoded=replace(step, exact_state=step.exact_state | names.flags),
        )
        for step in path.steps
    )
    return replace(path, steps=tuple(steps))

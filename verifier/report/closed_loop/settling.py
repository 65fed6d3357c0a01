"""Gathers the picture of a violated `at_rest`: the simulated run that settles in its counterexample."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.steady_state.encoding import SteadyStateEncoding
from verifier.core.network import ir
from verifier.core.query.formula import TRUE, Atom
from verifier.core.spec.spec import Property, Spec, Variable
from verifier.grid.solving import quantities_at
from verifier.report.closed_loop.quantities import Quantity
from verifier.report.closed_loop.runs import Run
from verifier.report.closed_loop.scene import LoopScene
from verifier.runtime.arrays import Floats
from verifier.spec.named_values import values_of
from verifier.strategies.results import PropertyResult

_Curve = tuple[Quantity, Floats]


def settling_scenes(spec: Spec, prop: Property, result: PropertyResult, most: int) -> Iterator[LoopScene]:
    """Yields the run, or else the steady state alone: first what fails, then all that moves."""
    if result.trajectory is None:
        return
    steps = result.trajectory.steps
    encoding = Obligations(spec, prop).encoding.whole
    assert isinstance(encoding, SteadyStateEncoding)
    plant, values = encoding.plant, [(step.encoded or step).values for step in steps]
    inputs = (*encoding.spec.inputs, *plant.states, *plant.disturbances)
    curves = [*_broken_voltages(spec, prop, values)] or [*_missed(spec, result, values)]
    for variable in (*inputs, *spec.outputs):
        line = np.array([each.get(variable.name, math.nan) for each in values])
        if np.ptp(line) > 0:
            curves.append((Quantity(variable, TRUE, is_held=not plant.period), line))
    if not curves:
        return
    named, columns = np.column_stack([line for _, line in curves[:most]]), ir.Input(size=len(curves[:most]))
    run = Run(np.arange(len(steps), dtype=float), named, np.ones(len(steps), bool))
    yield LoopScene(
        [
            replace(each, formula=Atom((((columns, k), Fraction(1)),), Fraction(0), strict=False))
            for k, (each, _) in enumerate(curves[:most])
        ],
        left_out=len(curves[most:]),
        plane=None,
        condition=TRUE,
        columns=columns.size,
        period=float(plant.period) if plant.period else None,
        reaches=False,
        after=0,
        steps=len(steps) - 1,
        path=run,
        fault=Run(run.steps[-1:], named[-1:], run.is_sample[-1:]),
        settles=True,
        step_length=spec.step,
    )


def _missed(spec: Spec, result: PropertyResult, steps: Sequence[Mapping[str, float]]) -> Iterator[_Curve]:
    """Yields the quantity that misses its limit by most, with the value that the limit has at rest."""
    solved = quantities_at(spec, steps) if spec.grid else [None] * len(steps)
    states = [{**step, **(more or {})} for step, more in zip(steps, solved, strict=True)]
    named = {name: [state.get(name, math.nan) for state in states] for name in states[-1]}
    for limit in result.limits[:1]:
        if limit.value is not None and limit.bound is not None:
            is_upper = limit.relation.startswith("<") or limit.value > limit.bound
            ends = (-math.inf, limit.bound) if is_upper else (limit.bound, math.inf)
            [line] = values_of(spec, [limit.quantity], named)
            yield Quantity(Variable(limit.quantity, limit.unit), TRUE, limits=ends, is_at_fault=True), line


def _broken_voltages(spec: Spec, prop: Property, steps: Sequence[Mapping[str, float]]) -> Iterator[_Curve]:
    """Yields, for each end of a grid's band that is broken at rest, the voltage furthest beyond it."""
    if spec.grid is None:
        return
    from verifier.core.encodings.bus_voltages import SIGNS, limits_in

    solved = [each or {} for each in quantities_at(spec, steps)]
    limits = [*limits_in(spec, replace(prop, when=TRUE, fault=None), at_rest=True)] if solved[-1] else []
    for end, sign in enumerate(SIGNS):
        own = ((f"vm_{bus}", float(limit)) for side, bus, limit in limits if side == end)
        beyond = ((sign * (solved[-1][name] - limit), name, limit) for name, limit in own)
        excess, name, limit = max(beyond, default=(0.0, "", 0.0))
        if excess > 0:
            ends = (-math.inf, limit) if end else (limit, math.inf)
            line = np.array([each.get(name, math.nan) for each in solved])
            yield Quantity(Variable(name, "pu"), TRUE, limits=ends, is_at_fault=True), line

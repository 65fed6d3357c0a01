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
from verifier.query.scores import scores_of
from verifier.report.closed_loop.quantities import Quantity
from verifier.report.closed_loop.runs import Run
from verifier.report.closed_loop.scene import LoopScene
from verifier.runtime.arrays import Floats
from verifier.strategies.results import PropertyResult

_Curve = tuple[Quantity, Floats]


def settling_scenes(spec: Spec, prop: Property, result: PropertyResult, most: int) -> Iterator[LoopScene]:
    """Yields the run, if there is one: first what breaks the condition, then all that moves."""
    if result.trajectory is None or len(steps := result.trajectory.steps) < 2:
        return
    encoding = Obligations(spec, prop).encoding.whole
    assert isinstance(encoding, SteadyStateEncoding)
    plant, values = encoding.plant, [(step.encoded or step).values for step in steps]
    inputs = (*encoding.spec.inputs, *plant.states, *plant.disturbances)
    # With `at_most`, a sensor of another case has no reading. It has not failed, so any number will do.
    rows = np.array([[each.get(variable.name, 0.0) for variable in inputs] for each in values])
    margin = Quantity(Variable(f"margin of {prop.then_text}"), TRUE, limits=(0.0, math.inf), is_margin=True)
    curves = [*_broken_voltages(spec, prop, values)] or [
        (replace(margin, is_at_fault=True), scores_of([encoding.query.then], rows)[0])
    ]
    for variable in (*inputs, *spec.outputs):
        line = np.array([each.get(variable.name, math.nan) for each in values])
        if np.ptp(line) > 0:
            curves.append((Quantity(variable, TRUE, is_held=not plant.period), line))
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
    )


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

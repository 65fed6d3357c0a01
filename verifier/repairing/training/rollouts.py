"""States a closed loop over its whole horizon as one query, so that it can be trained through time."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.closed_loop.unrolling import Loop, UnrolledStep, Unrolling
from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.composing import product_domain
from verifier.core.query.formula import TRUE, Formula, all_of, any_of
from verifier.core.query.query import Query
from verifier.core.spec.spec import Plant, Spec
from verifier.strategies.closed_loop.simulation import RUNGE_KUTTA_STAGES

# Tuning: no verdict's soundness depends on these.
_STEPS_FOR_EVER = 40
"""So many steps after the condition is due stand for all time."""
_MOST_STEPS_KEPT = 200
"""An `always` is trained on at most so many steps after its condition is due."""
_SUBSTEPS, _INTEGRATION_ERROR = (1, 2, 4, 8), 1e-3
"""The error is a share of how far the states move in a period."""


def rollout_query(encoding: ClosedLoopEncoding) -> Query:
    """Joins the goals of all steps. With rates it sees only the samples, of a numerical integration."""
    spec, kind, loop = encoding.spec, encoding.kind, encoding.loop
    if encoding.is_continuous:
        assert spec.plant is not None
        loop = Loop(spec, _sampled(spec, spec.plant), encoding.prop, kind.holds_values)
    horizon = kind.after + _STEPS_FOR_EVER if encoding.is_invariant else kind.steps or 0
    unrolled = Unrolling(loop, horizon if encoding.reaches else min(horizon, kind.after + _MOST_STEPS_KEPT))
    first, *later = unrolled.steps
    when = [unrolled.assumed, unrolled.start, first.condition if kind.starts_in_condition else TRUE]
    when += [step.free_constraints for step in later]
    if encoding.reaches:
        then = _reached(unrolled.steps)
    else:
        due = unrolled.steps[max(kind.after, kind.starts_in_condition) :]
        then = all_of([*(step.in_domain for step in later), *(step.condition for step in due)])
    return Query(unrolled.input, unrolled.domain, then, all_of(when))


def _reached(steps: Sequence[UnrolledStep]) -> Formula:
    """Says that a step meets the condition, and none before it leaves the domain. Halves keep it shallow."""
    if len(steps) == 1:
        return steps[0].condition
    early, late = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    stays = (step.in_domain for step in (*early[1:], late[0]))
    return any_of([_reached(early), all_of([*stays, _reached(late)])])


def _sampled(spec: Spec, plant: Plant) -> Plant:
    """Replaces the rates by a `next`, with as few substeps as agree with twice as many at random states."""
    domain = product_domain([spec.domain, plant.ranges])
    points = np.random.default_rng(0).uniform(*domain.outer_box, (64, domain.size))
    present = np.hstack([points, *evaluate([spec.output], points[:, : spec.domain.size])])
    before, x = present[:, plant.updated[: plant.rates]], ir.Input(size=plant.present.size)
    for substeps in _SUBSTEPS:
        nodes = [_integrated(plant, count) for count in (substeps, 2 * substeps)]
        coarse, fine = evaluate(ir.substitute(nodes, {plant.present: x}), present)
        error, move = (np.median(np.abs(each - fine), axis=0) for each in (coarse, before))
        if (error <= _INTEGRATION_ERROR * move).all():
            break
    jumping = build.gather([plant.next], np.arange(plant.rates, plant.next.size))
    return replace(plant, next=build.concat([nodes[0], jumping]), period=None, rates=0)


def _integrated(plant: Plant, substeps: int) -> ir.Node:
    """Builds the states that have rates, one period on, by the classical Runge-Kutta method."""
    assert plant.period is not None
    flowing, length = [*plant.updated[: plant.rates]], plant.period / substeps
    places = np.arange(plant.present.size)
    places[flowing] = plant.present.size + np.arange(plant.rates)
    rates, state = build.gather([plant.next], np.arange(plant.rates)), build.gather([plant.present], flowing)
    for _ in range(substeps):
        start = stage = state
        for weight, next_share in RUNGE_KUTTA_STAGES:
            [rate] = ir.substitute([rates], {plant.present: build.gather([plant.present, stage], places)})
            state = build.add(state, build.scale(rate, length * Fraction(weight, 6)))
            stage = build.add(start, build.scale(rate, length * Fraction(next_share)))
    return state

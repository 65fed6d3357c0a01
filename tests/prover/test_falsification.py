"""Gradient ascent, against finite differences, linear programs and maxima that are known exactly."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from scipy.optimize import linprog

import verifier
from tests.dynamics import decided
from tests.queries import applied, at_least, at_most, cube, dense_network
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import TRUE
from verifier.jit.simd import LANES
from verifier.prover.falsification.population import Population
from verifier.prover.problem import literal_problem
from verifier.prover.ranges import bracket
from verifier.runtime.budget import Budget

SMOOTH = Activation.TANH, Activation.GELU, Activation.SIN, Activation.RECIPROCAL, Activation.SQRT
ACTIVATIONS = [build.relu, lambda z: build.product(z, build.relu(z)), *(partial(applied, a) for a in SMOOTH)]


def population_of(x, y, domain, condition=TRUE):
    return Population(literal_problem(x, domain, at_least(y, 0), condition, deployed=False), seed=0)


def maximum_found(*problem):
    population = population_of(*problem)
    population.restart(64, 96)
    population.refine(96)
    return population.best_score


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_match_central_differences(activation):
    x, y = dense_network((3, 6, 5, 1), activation=activation)
    points, population = np.random.default_rng(0).uniform(-1, 1, (LANES, 3)), population_of(x, y, cube(3))
    population._objective.scales[:] = 1
    population._ascend(points, 1)
    for j, step in enumerate(1e-6 * np.eye(3)):
        [ahead], [behind] = evaluate([y], points + step), evaluate([y], points - step)
        np.testing.assert_allclose(population._work.adjoints[j], (ahead - behind)[:, 0] / 2e-6, 1e-4, 1e-4)


def test_a_corner_of_784_inputs_is_found():
    x, weights = ir.Input(size=784), np.random.default_rng(0).normal(size=(1, 784))
    assert maximum_found(x, build.linear(x, weights), cube(784)) > 0.999 * np.abs(weights).sum()


def test_the_maximum_on_a_thin_domain_is_found():
    """Neighbouring inputs differ by at most 1/100."""
    x, weights = ir.Input(size=30), np.random.default_rng(0).normal(size=30)
    rows = np.concatenate([sign * np.diff(np.eye(30, dtype=int), axis=0) for sign in (1, -1)])
    cuts = tuple(Halfspace(tuple(map(Fraction, row.tolist())), Fraction(1, 100)) for row in rows)
    best = -linprog(-weights, -rows, np.full(len(rows), 0.01), bounds=(-1, 1)).fun
    found = maximum_found(x, build.linear(x, [weights]), cube(30, halfspaces=cuts))
    assert 0.97 * best <= found <= best + 1e-6


def test_the_maximum_on_a_ball_is_found():
    """A ball of 40 dimensions holds under 1e-20 of its box."""
    x, weights = ir.Input(size=40), np.random.default_rng(0).normal(size=40)
    ball = at_most(build.linear(build.smooth(x, Activation.SQUARE), np.ones((1, 40))), 1)
    found = maximum_found(x, build.linear(x, [weights]), cube(40), ball)
    assert 0.99 <= found / np.linalg.norm(weights) <= 1


@pytest.mark.parametrize("equality", ["a**2 + b**2 == 1", "a*b == 0.3", "b == a**3 + 0.2"])
def test_a_counterexample_lies_exactly_on_a_curved_equality(tmp_path, equality):
    claim = {"when": "0.5 <= a <= 0.59", "then": "u <= 0.6"}
    result = decided(tmp_path, [([[1, 1]], [0])], claim, inputs={"a, b": [-1, 1]}, assume=[equality])
    assert result.verdict == "violated"
    a, b = result.counterexample.exact_inputs.values()
    assert 0 in (a**2 + b**2 - 1, a * b - Fraction(3, 10), b - a**3 - Fraction(1, 5))


def test_a_violation_on_a_circle_among_31_inputs(corpus):
    spec = corpus / "faults" / "missed_violation" / "spec.yaml"
    assert verifier.check(spec, timeout=60, jobs=1).verdict == "violated"


def test_no_random_point_beats_what_bounds_reaches_at_once(corpus):
    spec = verifier.load_spec(corpus / "faults" / "poor_reached" / "spec.yaml")
    values = spec.model.runtime.run(np.random.default_rng(0).uniform(-1, 1, (1000, len(spec.inputs))))
    for i in range(0, len(spec.outputs), 30):
        entry, spent = (spec.output, i), Budget.start(1e-6, jobs=1)
        found = bracket(spec.input, spec.domain, TRUE, entry, spec.arithmetic, 0.01, spent)
        assert found.low.reached < values[:, i].min() < values[:, i].max() < found.high.reached

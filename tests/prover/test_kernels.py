"""Each compiled routine against a slow, obvious twin."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from tests.queries import at_least, cube, dense_network
from verifier.core.network import build
from verifier.core.network.activations import SMOOTH
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import TRUE, all_of, any_of
from verifier.jit.decorators import kernel
from verifier.jit.simd import LANES
from verifier.prover.bounds.cuts import clip, maximise_batch
from verifier.prover.bounds.simplex import maximise
from verifier.prover.bounds.workspace import RowBatch, new_tableau
from verifier.prover.branching.task_runner import bound_box
from verifier.prover.problem import literal_problem


@kernel
def bound_three_ways(tableau, batch, cuts, low, high, clipped):
    maximise_batch(batch, cuts, low, high)
    return maximise(tableau, cuts, low, high), clip(cuts[0], clipped[0], clipped[1])


@settings(max_examples=150)
@given(st.integers(1, 6), st.integers(1, 9), st.integers(0, 2**32))
def test_bounds_with_cuts_against_highs(inputs, count, seed):
    random = np.random.default_rng(seed)
    low = random.uniform(-1, 0, inputs)
    high = low + random.uniform(0.1, 2, inputs) * (random.random(inputs) > 0.1)
    cuts = (
        np.round(random.normal(0.2, 1, (count, inputs + 1)), random.integers(1, 9))
        + 1e-4 * np.eye(inputs + 1)[-1]
    )
    assume(np.all(np.abs(cuts[:, :-1]) @ (high - low) > 0))  # Clipping deals with constant cuts beforehand.
    tableau, rows = new_tableau(inputs, count), random.normal(size=(inputs + 1, LANES))
    batch = RowBatch(rows, np.zeros_like(rows), np.zeros((count, LANES)), np.zeros(LANES), np.zeros(LANES))
    tableau.objective[:] = batch.rows[:, 0]
    clipped = np.array([low, high])
    by_simplex, meets_first_cut = bound_three_ways(tableau, batch, cuts, low, high, clipped)

    def by_highs(objective, rows):
        answer = linprog(-objective[:-1], -rows[:, :-1], rows[:, -1], bounds=np.column_stack([low, high]))
        return objective[-1] - answer.fun if answer.status == 0 else -np.inf

    expected = by_highs(batch.rows[:, 0], cuts)
    assert by_simplex == pytest.approx(expected, abs=1e-7)
    assert batch.bounds[0] >= expected - 1e-7
    if count == 1 and meets_first_cut:
        assert batch.bounds[0] == pytest.approx(expected, abs=1e-7)
    farthest = [by_highs(axis, cuts[:1]) for axis in np.eye(inputs + 1)[:-1]]
    assert meets_first_cut == (farthest[0] > -np.inf)
    if meets_first_cut:
        assert clipped[1] == pytest.approx(farthest, abs=1e-7)


def slow_gain_by_tilting(row, factors, rules, slopes):
    """Checks each tilted plane at every corner of [-1, 1]^d, which will do because a ReLU is convex."""
    corners = np.array([*product((-1, 1), repeat=len(row))])
    chords = [relu for relu in zip(factors, rules, slopes, strict=True) if 0 < relu[2] < 1]
    if len(chords) < 4:
        return 0.0
    offered = sum(factor * min(slope, 1 - slope) * abs(rule[:-1]) for factor, rule, slope in chords)
    shares, tilted = np.minimum(abs(row) / (offered + 1e-300), 1), row.copy()
    for factor, rule, slope in chords:
        sizes, agrees = shares * abs(rule[:-1]), rule[:-1] * row > 0
        along, across = sizes[agrees].sum() + 1e-300, sizes[~agrees].sum() + 1e-300
        lean = -np.sign(row) * sizes * min(slope * along, (1 - slope) * across)
        lean /= np.where(agrees, along, across)
        z = corners @ rule[:-1] + rule[-1]
        assert np.all(np.maximum(z, 0) <= slope * (z - z.min()) + corners @ lean + 1e-12)
        tilted += factor * lean
    return max(abs(row).sum() - abs(tilted).sum(), 0.0)


def slow_upper_bounds(layers, relaxations, weights, bias):
    """Back-substitution over [-1, 1]^d, one matrix at a time."""
    if not layers:
        return np.abs(weights).sum(axis=1) + bias
    for layer, (slope, intercept, lower_slope) in reversed(list(zip(layers, relaxations, strict=False))):
        rising = np.maximum(weights, 0)
        bias = bias + rising @ intercept
        weights = np.maximum(weights, 0) * slope + np.minimum(weights, 0) * lower_slope
        weights, bias = weights @ layer[:, :-1], bias + weights @ layer[:, -1]
    gains = [slow_gain_by_tilting(*pair, layer, slope) for pair in zip(weights, rising, strict=True)]
    return np.abs(weights).sum(axis=1) + bias - gains


@pytest.mark.parametrize("sizes", [(2, 5, 1), (3, 19, 11, 1), (9, 8, 17, 7, 1)])
def test_linear_bounds_match_plain_back_substitution(sizes):
    x, y = dense_network(sizes, seed=len(sizes))
    problem = literal_problem(x, cube(x.size), at_least(y, 0), TRUE, deployed=False)
    _, found = bound_box(problem, *problem.domain.outer_box)
    rules, relaxations, least, most = [], [], -np.ones(x.size), np.ones(x.size)
    for layer in (*problem.layers.hidden, problem.layers.output):
        weights, bias = layer.coefficients[:, :-1], layer.coefficients[:, -1]
        ends = np.stack([weights * least, weights * most])
        low, high = ends.min(axis=0).sum(axis=1) + bias, ends.max(axis=0).sum(axis=1) + bias
        least, most, is_unstable = np.maximum(low, 0), np.maximum(high, 0), (low < 0) & (high > 0)
        high = np.where(
            is_unstable, np.minimum(high, slow_upper_bounds(rules, relaxations, weights, bias)), high
        )
        low = np.where(
            is_unstable, np.maximum(low, -slow_upper_bounds(rules, relaxations, -weights, -bias)), low
        )
        assert found[layer.start : layer.start + layer.size] == pytest.approx(high, abs=1e-6)
        slope = np.maximum(high, 0) / (np.maximum(high, 0) - np.minimum(low, 0))
        relaxations.append((slope, -slope * np.minimum(low, 0), 1.0 * (high > -low)))
        rules.append(layer.coefficients)


@pytest.mark.parametrize("curve", SMOOTH)
def test_scores_match_the_plain_evaluator(curve):
    def activation(z):
        inside = z if curve.traits.least_argument < 0 else build.add(build.relu(z), 0.125)
        return build.leaky(build.smooth(inside, curve), 0.25)

    x, y = dense_network((3, 10, 9, 3), activation=activation)
    goal = any_of([all_of([at_least(y, 0), at_least(y, Fraction(1, 4), index=1)]), at_least(y, 1, index=2)])
    points = np.random.default_rng(0).uniform(-1, 1, (21, 3))
    [values] = evaluate([y], points)
    condition, score = literal_problem(x, cube(3), goal, at_least(x, 0), deployed=False).scores(points)
    assert condition == pytest.approx(points[:, 0])
    assert score == pytest.approx(np.maximum(np.minimum(values[:, 0], values[:, 1] - 0.25), values[:, 2] - 1))

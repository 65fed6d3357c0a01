"""Bounds on look-up tables that are written as sums of ReLUs, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from tests.certificate.proofs import proved, recheck_with_both
from tests.queries import at_most, box, real_query
from verifier.core.network import build, ir
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.weights import sparse_linear
from verifier.core.query.formula import TRUE, all_of, negate
from verifier.core.query.query import Verdict
from verifier.prover.branching.task_runner import bound_box
from verifier.prover.decide import decide
from verifier.prover.problem import literal_problem
from verifier.runtime.budget import Budget

TABLES, KINKS, INPUTS = 12, 20, 24


def tables(seed, noise=0.0):
    """Returns the input, the tables' values, and a point at each kink and end of the first table's range.

    Each table reads a multiple of the inputs' sum, with ReLUs that open to either side.
    """
    random, x = np.random.default_rng(seed), ir.Input(size=INPUTS)
    gains = random.choice([-2.0, -1.0, 0.5, 1.0], TABLES)
    sums = build.linear(x, np.outer(gains, np.ones(INPUTS)))
    table = np.repeat(np.arange(TABLES), KINKS)
    slopes, shifts = random.choice([-2.0, -1.0, 1.0, 4.0], len(table)), random.normal(size=len(table)) * 20
    copies = build.scale(build.gather([sums], table), slopes)
    shifted = build.add(copies, shifts)
    relus = build.relu(build.inexact(shifted, shifted, 0.0, noise) if noise else shifted)
    y = sparse_linear(relus, TABLES, table, np.arange(len(table)), random.normal(size=len(table)))
    kinks = [
        -Fraction(b) / Fraction(w * gains[0] * INPUTS) for w, b in zip(slopes, shifts[:KINKS], strict=False)
    ]
    return x, y, [[t] * INPUTS for t in (-1, 1, *kinks) if abs(t) <= 1]


def exact_range(y, points):
    values = [evaluate_exactly([y], [*map(Fraction, point)])[0][0] for point in points]
    return min(values), max(values)


DOMAIN = box([-1] * INPUTS, [1] * INPUTS)


@pytest.mark.parametrize("seed", range(6))
def test_the_first_bounds_of_a_table_are_its_extremes(seed):
    x, y, points = tables(seed)
    problem = literal_problem(x, DOMAIN, negate(at_most(y, 0)), TRUE, deployed=False)
    low, high = (Fraction(side[-1]) for side in bound_box(problem, *DOMAIN.outer_box))
    least, most = exact_range(y, points)
    assert 0 <= least - low < 1e-6
    assert 0 <= high - most < 1e-6


def test_the_error_of_each_relu_widens_a_table():
    x, y, points = tables(0, noise=0.25)
    problem = literal_problem(x, DOMAIN, negate(at_most(y, 0)), TRUE, deployed=True)
    widening = bound_box(problem, *DOMAIN.outer_box)[1][-1] - exact_range(y, points)[1]
    assert widening == pytest.approx(0.25 * np.abs(y.weights.row(0)[1]).sum(), rel=1e-4)


@pytest.mark.parametrize(("margin", "verdict"), [(1e-4, Verdict.HOLDS), (-1e-4, Verdict.VIOLATED)])
@pytest.mark.parametrize("seed", range(3))
def test_a_table_behind_a_relu_is_decided_at_its_extreme(seed, margin, verdict):
    x, y, points = tables(seed)
    least, most = exact_range(y, points)
    above = build.relu(build.add(y, -(least + most) / 2))
    limits = all_of([at_most(above, (most - least) / 2 + Fraction(margin)), at_most(y, 10**6, index=1)])
    assert decide(real_query(x, DOMAIN, limits), Budget.start(20), explain=False).verdict is verdict


def test_both_checkers_accept_the_bounds_of_a_table():
    x, y, points = tables(0)
    query = real_query(x, DOMAIN, at_most(y, exact_range(y, points)[1] + Fraction(1, 10**5)))
    recheck_with_both(query, proved(query))

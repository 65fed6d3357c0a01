"""Short proofs by the rules for nonlinear networks. Each fits a true limit, and no false one."""

from fractions import Fraction

import numpy as np
import pytest

from tests.certificate.proofs import forged, recheck_with_both, words
from tests.queries import at_most, box, cube, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate.codes import (
    ATOM,
    CLIP,
    CLOSE,
    INTERVALS,
    LAYER_INTERVALS,
    NARROW,
    NEURONS,
    NEW_SLOPES,
    SPLIT,
    SPLIT_AT,
    UNIVARIATE,
)
from verifier.core.certificate.format import SPARE_CUTS, Certificate, RejectedError
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.query import Query

HAIR = Fraction(1, 10**9)
END = NARROW, CLOSE
PLAIN_LEAF = ATOM, 0, 0, 0, *END


def staircase(limit):
    """`x - 2 ceil(x)` reaches -1 at the jump."""
    x = ir.Input(size=1)
    return real_query(x, box([0.5], [2]), at_most(build.add(x, build.scale(build.ceil(x), -2.0)), limit - 1))


def saddle(limit):
    """`a b - (a + b) / 2` reaches 0 at two corners."""
    x = ir.Input(size=2)
    y = build.add(build.product(build.entry(x, 0), build.entry(x, 1)), build.linear(x, [[-0.5, -0.5]]))
    return real_query(x, box([0, 0], [1, 1]), at_most(y, limit))


def root(limit):
    """`sqrt(x) - x` reaches 1/4."""
    x = ir.Input(size=1)
    y = build.subtract(build.smooth(build.relu(x), Activation.SQRT), x)
    return real_query(x, box([0.125], [4]), at_most(y, limit + Fraction(1, 4)))


def hat(limit, weights=((1.0,), (1.0,), (-1.0,)), error=0.0):
    """`relu(x) - 2 relu(x - 1/2) + relu(-x) / 4` reaches 1/2 at a kink."""
    x = ir.Input(size=len(weights[0]))
    z = build.affine(x, weights, [0.0, -0.5, 0.0])
    y = build.linear(build.relu(build.inexact(z, z, 0.0, error) if error else z), [[1.0, -2.0, 0.25]])
    return (Query if error else real_query)(x, cube(x.size), at_most(y, limit + Fraction(1, 2)))


def steep(limit):
    """`exp(1000 (relu(x) - x - 1))` reaches 1. Intervals on the whole box overflow."""
    x = ir.Input(size=1)
    y = build.smooth(build.affine(build.concat([build.relu(x), x]), [[1e3, -1e3]], [-1e3]), Activation.EXP)
    return real_query(x, cube(1), at_most(y, limit + 1))


BY_LAYERS = LAYER_INTERVALS, 0, 1, LAYER_INTERVALS, 1, 2, *PLAIN_LEAF
LAST_LAYER = LAYER_INTERVALS, 2, 1, *PLAIN_LEAF
PROOFS = {
    "cut": (staircase, [INTERVALS, SPLIT_AT, 1, 1, 0, *PLAIN_LEAF, CLIP, 0, *PLAIN_LEAF], [1]),
    "planes": (saddle, [INTERVALS, NEURONS, 1, 0, 0, 0, *PLAIN_LEAF], [0.5, 0, 0.5, 0]),
    "tuned planes": (saddle, [INTERVALS, ATOM, 0, 1, NEW_SLOPES, 0, 0, *END], [0.5, 0, 0.5, 0]),
    "tangent": (root, [INTERVALS, NEURONS, 1, 1, 0, 0, *PLAIN_LEAF], [1, 0]),
    "kinks": (hat, [INTERVALS, UNIVARIATE, 1, 3, *END], []),
    "layers": (steep, [SPLIT, 0, 1, *BY_LAYERS * 2], [0]),
    "steep argument": (
        steep,
        [
            LAYER_INTERVALS,
            0,
            1,
            NEURONS,
            1,
            0,
            0,
            0,
            512,
            LAYER_INTERVALS,
            1,
            1,
            NEURONS,
            1,
            1,
            0,
            0,
            *LAST_LAYER,
        ],
        [0, 0],
    ),
}


def certificate(query, steps, numbers):
    return forged(Certificate("", bytes(words(*steps)), np.array(numbers, float)), query)


def assert_rejected(query, steps, numbers, message):
    for reference in (False, True):
        with pytest.raises(RejectedError, match=message):
            recheck(query, certificate(query, steps, numbers), may_be_vacuous=True, reference=reference)


def check_proof(name):
    make, steps, numbers = PROOFS[name]
    query = make(HAIR)
    return recheck_with_both(query, certificate(query, steps, numbers), may_be_vacuous=True)


@pytest.mark.parametrize("name", PROOFS)
def test_a_proof_fits_a_true_limit_and_no_false_one(name):
    make, steps, numbers = PROOFS[name]
    assert check_proof(name).leaves == 1 + (name in ("cut", "layers"))
    assert_rejected(make(-HAIR), steps, numbers, "do not rule out")


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("cut", [0.999]),
        ("cut", [1.001]),
        ("planes", [0, 0.5, 0, 0.5]),
        ("tuned planes", [0.5, 0, 0.49, 0]),
        ("tangent", [0.99, 0]),
    ],
)
def test_other_numbers_prove_less(name, numbers):
    make, steps, _ = PROOFS[name]
    assert_rejected(make(HAIR), steps, numbers, "do not rule out")


@pytest.mark.parametrize(
    ("query", "steps", "message"),
    [
        (hat(HAIR, [[1.0, 0], [0, 1.0], [-1.0, 0]]), [UNIVARIATE, 1, 3], "of one variable"),
        (hat(HAIR, [[1.0, 0], [1.0, 1e-9], [-1.0, 0]]), [UNIVARIATE, 1, 3], "of one variable"),
        (staircase(HAIR), [UNIVARIATE, 1, 1], "of one variable"),
        (staircase(HAIR), [SPLIT_AT, 2, 1, 0], "out of range"),
        (staircase(HAIR), [SPLIT_AT, 1, 1, SPARE_CUTS], "out of range"),
        (staircase(HAIR), [NEURONS, 1, 1], "out of range"),
        (staircase(HAIR), [LAYER_INTERVALS, 1, 2], "out of range"),
        (staircase(HAIR), [ATOM, 0, 1, 64, 0, 0], "not a ReLU"),
        (staircase(HAIR), [ATOM, 0, 1, NEW_SLOPES + 1], "out of range"),
        (saddle(HAIR), [NEURONS, 1, 0, 0, 0], "number is missing"),
        (steep(HAIR), [], "too large"),
    ],
    ids=range(11),
)
def test_a_step_that_does_not_fit(query, steps, message):
    assert_rejected(query, [INTERVALS, *steps, *END], [1, 1], message)


def test_the_errors_of_the_relus_widen_a_function_of_one_variable():
    """With each pre-activation off by 0.01, the hat reaches 0.52."""
    steps, true = PROOFS["kinks"][1], hat(Fraction(4, 100), error=0.01)
    recheck_with_both(true, certificate(true, steps, []), may_be_vacuous=True)
    assert_rejected(hat(Fraction(19, 1000), error=0.01), steps, [], "do not rule out")

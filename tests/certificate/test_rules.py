"""Short proofs by the rules of format 2. Each fits a true limit, and no false one."""

import hashlib
import json
import zlib
from fractions import Fraction
from itertools import count

import numpy as np
import pytest

from tests.certificate.proofs import forged, recheck_with_both, words
from tests.queries import at_most, box, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate.codes import (
    ATOM,
    CELLS,
    CLIP,
    CLOSE,
    EXACT,
    GROUP_PARTS,
    INTERVALS,
    KEEP,
    LAYER_INTERVALS,
    MAX_CELL_NEURONS,
    MAX_CELLS,
    NARROW,
    NEURON_BY_GROUPS,
    NEURONS,
    NEW_SLOPES,
    SPLIT,
    SPLIT_AT,
    SPLIT_MULTIPLIER,
    SPLIT_ROW,
    UNIVARIATE,
)
from verifier.core.certificate.format import (
    MAX_PENDING,
    MAX_SPARE_CUTS,
    SPARE_CUTS,
    Certificate,
    ExactProof,
    RejectedError,
)
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.query.formula import any_of
from verifier.core.query.query import Query
from verifier.runtime import memory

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


def wedge(limit):
    """With d = a - b, `relu(d) ** 2 / 2 - d` reaches 2."""
    x = ir.Input(size=2)
    d = build.linear(x, [[1.0, -1.0]])
    y = build.subtract(build.scale(build.smooth(build.relu(d), Activation.SQUARE), 0.5), d)
    return real_query(x, cube(2), at_most(y, limit + 2))


def conditional(limit, is_required=True):
    """`a ** 2 + b ** 2 - b` reaches 1/4 where `a ** 2 <= 1/4`. In the sum of the atoms, `a ** 2` cancels."""
    x = ir.Input(size=2)
    squares = build.smooth(x, Activation.SQUARE)
    when, y = at_most(squares, Fraction(1, 4)), build.linear(build.concat([squares, x]), [[1.0, 1, 0, -1]])
    when = when if is_required else any_of([when, at_most(y, 9)])
    return real_query(x, box([0, 0], [1, 1]), at_most(y, limit + Fraction(1, 4)), when=when)


def pair(limit, sign=1.0):
    """`(relu(a + b) + relu(a - b)) ** 2` reaches 4. No lines around the two ReLUs show less than 9."""
    x = ir.Input(size=2)
    total = build.linear(build.relu(build.linear(x, [[1.0, 1.0], [1.0, -1.0]])), [[sign, sign]])
    return real_query(x, cube(2), at_most(build.smooth(total, Activation.SQUARE), limit + 4))


def by_cells(pieces=(4,), pivots=(0,), neurons=(0, 0, 0), first=0):
    """The lists of variables are given as skips."""
    plane = first, len(pivots), *pivots, *(count - 1 for count in pieces), len(neurons), *neurons
    return [INTERVALS, CELLS, 0, *plane, 0, 0, *END]


def by_groups(is_upper, members=(0, 1), neuron=2, first=0):
    group = GROUP_PARTS - 1, len(members), *members, *[0] * 2 ** len(members)
    return [INTERVALS, NEURON_BY_GROUPS, neuron, is_upper, 0, first, *group, INTERVALS, *PLAIN_LEAF]


def with_multiple(atom, added):
    return ATOM, atom, 2, NEW_SLOPES, 1 + added, SPLIT_MULTIPLIER, 0, 0, *END


FIRST_CUT = 3, 0
"""The terms that add a given multiple of it to a row of two inputs."""
ABOVE_ROW, BELOW_ROW = (
    (ATOM, 0, 0, *FIRST_CUT, *END),
    (NEURONS, 1, 0, *FIRST_CUT, 0, 0, INTERVALS, *PLAIN_LEAF),
)
BY_LAYERS = LAYER_INTERVALS, 0, 1, LAYER_INTERVALS, 1, 2, *PLAIN_LEAF
LAST_LAYER = LAYER_INTERVALS, 2, 1, *PLAIN_LEAF
PROOFS = {
    "cut": (staircase, [INTERVALS, SPLIT_AT, 1, 1, 0, *PLAIN_LEAF, CLIP, 0, *PLAIN_LEAF], [1]),
    "planes": (saddle, [INTERVALS, NEURONS, 1, 0, 0, 0, *PLAIN_LEAF], [0.5, 0, 0.5, 0]),
    "tuned planes": (saddle, [INTERVALS, ATOM, 0, 1, NEW_SLOPES, 0, 0, *END], [0.5, 0, 0.5, 0]),
    "tangent": (root, [INTERVALS, NEURONS, 1, 1, 0, 0, *PLAIN_LEAF], [1, 0]),
    "kinks": (hat, [INTERVALS, UNIVARIATE, 1, 3, *END], []),
    "layers": (steep, [SPLIT, 0, 1, *BY_LAYERS * 2], [0]),
    "row": (wedge, [INTERVALS, SPLIT_ROW, 0, *ABOVE_ROW, *BELOW_ROW], [1, -1, 0, 1, 1]),
    "negated row": (wedge, [INTERVALS, SPLIT_ROW, 0, *BELOW_ROW, *ABOVE_ROW], [-1, 1, 0, 1, 1]),
    "earlier atom": (conditional, [INTERVALS, KEEP, 0, 0, *with_multiple(1, added=0)], [1, 0, 1]),
    "later atom": (conditional, [INTERVALS, KEEP, 1, 0, *with_multiple(0, added=1)], [1, 0, 1]),
    "groups above": (pair, by_groups(is_upper=1), []),
    "groups below": (lambda limit: pair(limit, -1.0), by_groups(is_upper=0), []),
    "cells": (hat, by_cells(), [0, -1, 1]),
    "cells on a wider range": (hat, by_cells(pieces=[5]), [0, -1, 1.5]),
    "slanted cells": (hat, by_cells(pieces=[MAX_CELLS]), [1e-12, 0, 0]),
    "cells of two inputs": (wedge, by_cells(pieces=(2, 3), pivots=(0, 0), neurons=(0, 0)), [0] * 6),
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


def certificate(query, steps, numbers, **changes):
    return forged(Certificate("", bytes(words(*steps)), np.array(numbers, float)), query, **changes)


def assert_rejected(query, steps, numbers, message, **changes):
    for reference in (False, True):
        with pytest.raises(RejectedError, match=message):
            recheck(
                query, certificate(query, steps, numbers, **changes), may_be_vacuous=True, reference=reference
            )


def check_proof(name):
    make, steps, numbers = PROOFS[name]
    query = make(HAIR)
    return recheck_with_both(query, certificate(query, steps, numbers), may_be_vacuous=True)


@pytest.mark.parametrize("name", PROOFS)
def test_a_proof_fits_a_true_limit_and_no_false_one(name):
    make, steps, numbers = PROOFS[name]
    assert check_proof(name).leaves == 1 + (name in ("cut", "layers", "row", "negated row"))
    assert_rejected(make(-HAIR), steps, numbers, "do not rule out")


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("cut", [0.999]),
        ("cut", [1.001]),
        ("planes", [0, 0.5, 0, 0.5]),
        ("tuned planes", [0.5, 0, 0.49, 0]),
        ("tangent", [0.99, 0]),
        ("row", [1, -1, 0.001, 1, 1]),
        ("row", [1, -1, -0.001, 1, 1]),
        ("row", [-1, 1, 0, 1, 1]),
        ("row", [1e308, -1e308, -1e308, 1e308, 1e308]),
        ("earlier atom", [1, 0, 0.99]),
        ("later atom", [1, 0, 1e308]),
        ("cells", [0.01, -1, 1]),
        ("cells", [-0.01, -1, 1]),
        ("cells", [0, -1, 1.1]),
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
        (wedge(HAIR), [SPLIT_ROW, SPARE_CUTS], "out of range"),
        (wedge(HAIR), [SPLIT_ROW, 0, SPLIT_ROW, 0], "number is missing"),
        (conditional(HAIR), with_multiple(1, added=0), "sign is not known"),
        (conditional(HAIR), [KEEP, 1, 0, *with_multiple(1, added=0)], "sign is not known"),
        (conditional(HAIR), with_multiple(1, added=2), "out of range"),
        (conditional(HAIR), [ATOM, 1, 3, 64, 0, 0], "not a ReLU"),
        (conditional(HAIR, is_required=False), [KEEP, 0, 0], "need not meet it"),
        (hat(HAIR), by_cells(pieces=[MAX_CELLS + 1]), "out of range"),
        (hat(HAIR), by_cells(pivots=[1]), "out of range"),
        (hat(HAIR), by_cells(first=3), "out of range"),
        (hat(HAIR), by_cells(neurons=[3]), "out of range"),
        (hat(HAIR), by_cells(first=1, neurons=[0, 0]), "not bounded by the values of its plane"),
        (wedge(HAIR), by_cells((2, MAX_CELLS // 2 + 1), (0, 0), (0, 0)), "out of range"),
        (pair(HAIR), by_groups(is_upper=2), "out of range"),
        (pair(HAIR), by_groups(is_upper=1, neuron=3), "out of range"),
        (pair(HAIR), by_groups(is_upper=1, neuron=0), "out of range"),
        (pair(HAIR), by_groups(is_upper=1, first=2), "out of range"),
        (pair(HAIR), by_groups(is_upper=1, members=[0, 3]), "out of range"),
        (pair(HAIR), by_groups(is_upper=0), "do not rule out"),
        (pair(HAIR), by_groups(is_upper=1, members=[0, 0]), "do not rule out"),
    ],
    ids=count(),
)
def test_a_step_that_does_not_fit(query, steps, message):
    assert_rejected(query, [INTERVALS, *steps, *END], [1, 1, 1], message)


def test_the_errors_of_the_relus_widen_a_function_of_one_variable():
    """With each pre-activation off by 0.01, the hat reaches 0.52."""
    steps, true = PROOFS["kinks"][1], hat(Fraction(4, 100), error=0.01)
    recheck_with_both(true, certificate(true, steps, []), may_be_vacuous=True)
    assert_rejected(hat(Fraction(19, 1000), error=0.01), steps, [], "do not rule out")


def test_a_required_atom_is_not_taken_away_or_known_to_be_positive():
    """It may be exactly zero, so an exact proof cannot take it to be on."""
    query, (_, steps, _) = conditional(HAIR), PROOFS["earlier atom"]
    assert_rejected(query, steps, [1, 0, -1], "sign is not known")
    exact = ExactProof(box=[(-1.0, 1.0)] * 2, on=[5], off=[], steps=[("false",)])
    assert_rejected(query, [INTERVALS, KEEP, 1, 0, EXACT, CLOSE], [], "to be on", exact=(exact,))


def test_a_group_may_name_neurons_that_have_no_bounds_yet():
    group = GROUP_PARTS - 1, 1, 2, 0, 0
    query, steps = pair(HAIR), [NEURON_BY_GROUPS, 1, 1, 0, 0, *group, *by_groups(is_upper=1)]
    recheck_with_both(query, certificate(query, steps, []), may_be_vacuous=True)


def test_cells_need_bounds():
    query, steps = hat(HAIR), by_cells(pieces=[1, 2], pivots=[0, 0], neurons=[0, 0], first=1)[1:]
    with pytest.raises(RejectedError, match="too large"):
        recheck(query, certificate(query, steps, [0] * 6), may_be_vacuous=True)


def test_the_work_of_one_step_by_cells_is_limited():
    x, y = dense_network([1, size := MAX_CELL_NEURONS // MAX_CELLS + 1, 1])
    steps = by_cells(pieces=[MAX_CELLS], neurons=[0] * size)
    assert_rejected(real_query(x, cube(1, 99), at_most(y, 0)), steps, [0] * 3, "too many neurons")


def test_the_header_says_how_many_cuts_there_are():
    query, steps = conditional(HAIR), [INTERVALS, KEEP, 0, MAX_SPARE_CUTS - 1, *with_multiple(1, added=0)]
    recheck_with_both(
        query, certificate(query, steps, [1, 0, 1], spare_cuts=MAX_SPARE_CUTS), may_be_vacuous=True
    )
    assert_rejected(query, steps, [1, 0, 1], "out of range", spare_cuts=MAX_SPARE_CUTS - 1)


@pytest.mark.parametrize("spare_cuts", [0, MAX_SPARE_CUTS + 1])
def test_a_number_of_cuts_out_of_range(spare_cuts):
    header = {"query": "", "example": None, "exact": [], "step_bytes": 0, "spare_cuts": spare_cuts}
    packed = b"verifier certificate 2\n" + zlib.compress(json.dumps(header).encode())
    with pytest.raises(RejectedError, match="malformed at 'spare_cuts'"):
        Certificate.from_bytes(packed + hashlib.sha256(packed).digest())


def test_waiting_branches_are_limited_in_number_and_in_memory(monkeypatch):
    query, depth = wedge(HAIR), MAX_PENDING + 1
    steps, numbers = [SPLIT_ROW, 0] * depth, np.random.default_rng(0).normal(size=3 * depth)
    assert_rejected(query, steps, numbers, "nested too deeply")
    monkeypatch.setattr(memory, "room", lambda: 0)
    with pytest.raises(MemoryError, match="the branches of a proof"):
        recheck(query, certificate(query, steps, numbers, spare_cuts=MAX_SPARE_CUTS), may_be_vacuous=True)

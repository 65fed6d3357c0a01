"""The prover and both checkers on a domain that is near a trace, against Z3 and exact fractions."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.certificate.proofs import forged, proved, recheck_with_both
from tests.queries import (
    at_least,
    at_most,
    cube,
    dense_network,
    domains,
    kinked_networks,
    near_rows,
    real_query,
    z3_supremum,
    z3_verdict,
)
from verifier.budget import Options
from verifier.certificate.recheck import recheck
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.network import build, ir
from verifier.core.network.inlining import with_preprocessing_inlined
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.query.formula import TRUE
from verifier.core.query.query import Arithmetic, Verdict
from verifier.prover.answers import Method
from verifier.prover.decide import Decider, decide
from verifier.prover.near.clusters import Hierarchy
from verifier.prover.problem import literal_problem
from verifier.prover.ranges import bracket
from verifier.prover.recording import certify
from verifier.query.membership import in_domain
from verifier.query.near import sample_near
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.checkpoint import opened

TENTHS = st.integers(-13, 13).map(lambda k: k / 10)


@st.composite
def near_domains(draw, size):
    """Coarse numbers make the neighbourhoods touch the ranges' ends, and some rows lie outside."""
    named = sorted(draw(st.sets(st.integers(0, size - 1), min_size=1)))
    within = {i: draw(st.sampled_from(["0", "0.1", "0.3"])) for i in named}
    rows = draw(st.lists(st.tuples(*[TENTHS] * len(named)), min_size=1, max_size=9))
    return near_rows(draw(domains(size)), rows, within)


@settings(max_examples=60)
@given(kinked_networks(), st.data(), st.sampled_from([-1, 1]), TENTHS, st.booleans())
def test_verdicts_are_those_of_z3_and_are_certified(network, data, side, threshold, strict):
    x, y = network
    domain = data.draw(near_domains(x.size))
    limit = (z3_supremum(y, domain) or 0) + side * Fraction(1, 10**6)
    when = data.draw(st.sampled_from([TRUE, at_least(x, Fraction(str(threshold)), strict)]))
    query = real_query(x, domain, at_most(y, limit), when=when)
    made, expected = certify(query, Budget.start(60, jobs=1)), z3_verdict(query)
    # A neighbourhood's edge is rounded outwards, so a jump that lies on it may stay open.
    assume(made.decision.verdict is not Verdict.UNKNOWN)
    assert made.decision.verdict is expected
    if expected is Verdict.VIOLATED:
        assert z3_verdict(replace(query, domain=domain.fix(dict(enumerate(made.decision.point))))) is expected
    elif made.certificate:
        recheck_with_both(query, made.certificate)


@settings(max_examples=200)
@given(st.lists(TENTHS, min_size=1, max_size=6), TENTHS, st.sampled_from([0, 1, -1]), st.booleans())
def test_rows_are_kept_by_their_decimals(values, end, hair, is_open):
    near = near_rows(cube(1), [[value] for value in values], {0: "0.3"}).near
    low = Fraction(str(end)) + Fraction(hair, 10**40)
    tops = [Fraction(str(value)) + Fraction(3, 10) for value in values]
    expected = [k for k, top in enumerate(tops) if top > low or (top == low and not is_open)]
    assert near.meeting([low], [Fraction(9)], [(0, False)] * is_open).lines.tolist() == expected
    (outer_low,), (outer_high,) = near.outer_boxes(near.centres[0], near.centres[0])
    assert outer_low <= tops[0] - Fraction(6, 10) < tops[0] <= outer_high


def on_a_ring(rows=300, margin=Fraction(1, 200)):
    """A query that fails on the box around its rows, so that no proof can ignore them."""
    x, y = dense_network([3, 12, 12, 1], 3)
    y = build.subtract(y, build.linear(build.absolute(x), [[3, 3, 0]]))
    angles = np.linspace(0, 6, rows)
    domain = near_rows(
        cube(3), np.round(0.8 * np.c_[np.cos(angles), np.sin(angles)], 4), {0: "0.05", 1: "0.05"}
    )
    end = bracket(x, domain, TRUE, (y, 0), Arithmetic.REAL, 1e-4, Budget.start(60, jobs=1)).high
    return real_query(x, domain, at_most(y, Fraction(end.proved) + margin))


@pytest.fixture(scope="module")
def ring():
    query = on_a_ring()
    return query, proved(query, explain=False)


def test_close_rows_share_a_proof_that_is_the_same_on_any_number_of_cores(ring):
    query, certificate = ring
    assert (
        decide(replace(query, domain=replace(query.domain, near=None)), Budget()).verdict is Verdict.VIOLATED
    )
    assert 1 < len(Certificate.from_bytes(certificate).groups) < 100
    assert proved(query, jobs=3, explain=False) == certificate
    assert recheck(query, certificate, Budget(jobs=3), True) == recheck(
        query, certificate, may_be_vacuous=True
    )


def test_a_cluster_makes_the_same_proof(ring, dask_cluster):
    query, certificate = ring
    with Options(cluster=dask_cluster.client).resources({}) as budget:
        assert certify(query, budget, False).certificate == certificate


def test_a_search_goes_on_from_a_checkpoint(ring, tmp_path):
    query, certificate = ring
    with opened(tmp_path / "saved", {}) as saved:
        assert certify(query, Budget(checkpoint=saved).within(Effort(25)), False).certificate is None
    with opened(tmp_path / "saved", {}) as saved:
        assert certify(query, Budget(checkpoint=saved), False).certificate == certificate


def test_a_checkpoint_is_not_used_for_other_rows(ring, tmp_path):
    query, _ = ring
    near = query.domain.near
    reordered = replace(query, domain=replace(query.domain, near=near.only(np.arange(150)[::-1])))
    with opened(tmp_path / "saved", {}) as saved:
        certify(query, Budget(checkpoint=saved).within(Effort(25)), False)
    with opened(tmp_path / "saved", {}) as saved:
        resumed = certify(reordered, Budget(checkpoint=saved), False).certificate
    assert resumed == proved(reordered, explain=False)


def test_the_rows_that_a_search_leaves_open_hold_every_violation():
    query = on_a_ring(margin=Fraction(-1, 10**9))
    query = replace(query, then=replace(query.then, offset=query.then.offset - Fraction(1, 2000)))
    point = decide(query, Budget()).point
    decider = Decider(query, Budget(), Method.AUTO, "lp", explain=False)
    decision = decider.decide(Budget().within(Effort(8)))
    assert decision.verdict is Verdict.UNKNOWN
    [left] = decider.open_subproblems()
    assert {*query.domain.near.rows_around(point)} <= {*left.lines}
    assert 0 < decision.proved_share == pytest.approx(1 - len(left.lines) / 300)


@pytest.mark.parametrize("reference", [False, True])
def test_a_certificate_must_cover_every_row(ring, reference):
    query, certificate = ring
    first, second, *others = Certificate.from_bytes(certificate).groups
    near = query.domain.near
    moved = np.array(near.centres)
    moved[first.rows[0]] = 0
    elsewhere = replace(query, domain=replace(query.domain, near=replace(near, centres=moved)))
    for changed, groups in [
        (query, (first.model_copy(update={"rows": first.rows[1:] or second.rows}), second, *others)),
        (query, (second, *others)),
        (query, (first, second.model_copy(update={"start": first.start}), *others)),
        (query, ()),
        (elsewhere, (first, second, *others)),
        (
            replace(query, domain=replace(query.domain, near=near.scaled(Fraction(9)))),
            (first, second, *others),
        ),
        (replace(query, domain=replace(query.domain, near=None)), (first, second, *others)),
    ]:
        with pytest.raises(RejectedError):
            recheck(
                changed,
                forged(certificate, changed, groups=groups, example=None),
                reference=reference,
                may_be_vacuous=True,
            )


def test_a_box_between_two_rows_is_divided_by_rows_even_if_the_first_layer_ignores_their_column():
    x = ir.Input(size=2)
    y = build.add(build.absolute(build.entry(x, 0)), build.entry(x, 1))
    domain = near_rows(cube(2), [[-0.8], [0.8]], {1: "0.1"})
    hierarchy = Hierarchy(literal_problem(x, domain, at_most(y, 0), TRUE, deployed=False))
    assert hierarchy.is_wide_for(hierarchy.root, np.array([-1, -0.01]), np.array([1, 0.01]))
    assert not hierarchy.is_wide_for(hierarchy.root, *domain.hull_box)


def test_samples_lie_near_a_row_and_other_points_do_not():
    domain = near_rows(
        cube(3, discrete={2: (Fraction(-1), Fraction(1))}),
        [[0.95, 1], [0, -1], [1e30, 1]],
        {0: "0.1", 2: "0"},
    )
    points = sample_near(domain, 200, np.random.default_rng(0))
    assert len(points) == 200
    assert all(domain.contains([*map(Fraction, point)]) for point in points.tolist())
    assert in_domain(domain, points).all()
    others = np.array([[0.85, 0, 1], [0.84, 0, 1], [0.9, 0, -1], [0.1, 1, -1], [np.nan, 0, 1]])
    assert in_domain(domain, others).tolist() == [True, False, False, True, False]


def _outputs(layers, point, random):
    """Evaluates ReLU layers in fractions, with each error at a random end. Returns the outputs' intervals."""
    values = [*point]
    for layer in (*layers.hidden, layers.output):
        read = np.array([*values[layer.first_read : layer.start], Fraction(1)], object)
        errors = np.vectorize(Fraction, otypes=[object])(layer.runtime_error) @ abs(read)
        sums = layer.exact_coefficients @ read
        assert (
            abs(layer.exact_coefficients - np.vectorize(Fraction, otypes=[object])(layer.coefficients))
            <= layer.coefficient_error
        ).all()
        if layer is not layers.output:
            sums = sums + random.choice([-1, 1], len(sums)).astype(object) * errors
            values += [max(z, 0) if kind else z for z, kind in zip(sums, layer.activations, strict=True)]
    return sums - errors, sums + errors


@pytest.mark.parametrize(("upper", "layers_left"), [(Fraction(101, 100), 0), (Fraction(11, 10), 2)])
def test_inlining_keeps_every_value_that_the_model_may_round_to(upper, layers_left):
    random, x = np.random.default_rng(0), ir.Input(size=4)
    scaled = build.scale(build.add(x, [Fraction(-1)] * 4), [Fraction(1000, 3), 70, -50, 3])
    rounded = ir.Round(size=4, args=(build.clip(scaled, -10, 10),), number_type=NumberType.FLOAT32)
    y = build.affine(
        rounded, random.normal(size=(3, 4)), random.normal(size=3), number_type=NumberType.FLOAT32
    )
    layers, low = lower_to_layers(y, x, np.full(4, 1.1), deployed=True), Fraction(99, 100)
    inlined = with_preprocessing_inlined(layers, [low] * 4, [upper] * 4)
    assert len(layers.hidden) == 3
    assert len(inlined.hidden) == layers_left
    for _ in range(20 * (not layers_left)):
        point = [low + (upper - low) * Fraction(share) for share in random.choice([0, 0.3, 1], 4)]
        (least, most), (floor, ceiling) = _outputs(layers, point, random), _outputs(inlined, point, random)
        assert (floor <= least).all()
        assert (most <= ceiling).all()
        assert (ceiling - floor < 1e-4).all()

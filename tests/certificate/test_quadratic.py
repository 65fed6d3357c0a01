"""The Quadratic rule in both checkers: its bounds against sampled points, and proofs that are broken."""

from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from tests.certificate.proofs import damaged, forged, recheck_with_both
from tests.queries import at_least, at_most, cube, dense_network, real_query
from verifier.certificate.recheck import recheck
from verifier.core.certificate import codes
from verifier.core.certificate.compiled import quadratic
from verifier.core.certificate.compiled.residuals import Curves, show_quadratics
from verifier.core.certificate.format import SPARE_CUTS, Certificate, RejectedError
from verifier.core.certificate.reference import quadratic as reference
from verifier.core.certificate.reference.branch import RationalStatement
from verifier.core.certificate.reference.operands import OperandReader
from verifier.core.certificate.reference.rules import intervals
from verifier.core.certificate.reference.traversal import root_branch
from verifier.core.certificate.statement import statement_of
from verifier.core.network import build, ir
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.evaluate import evaluate
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import all_of, any_of
from verifier.prover.proof_log.quadratic import quadratic_segment, whole_proof
from verifier.prover.proof_log.segments import ProofSegment
from verifier.prover.semidefinite.bound import SemidefiniteBound
from verifier.runtime.budget import Budget

HAIR = Fraction(1, 100)
OF_INPUT, OF_SQUARE = [0.502, 0, 0, 0, 0, -0.501], [0.002, 0, -0.5, 0.5, 0, -0.001]


def certificate(query, *steps, before=(codes.INTERVALS,)):
    proof = whole_proof(ProofSegment(bytes(before)), steps)
    return forged(Certificate("", proof.steps, proof.numbers), query)


def assert_rejected(query, proof, reason):
    for is_reference in (False, True):
        with pytest.raises(RejectedError, match=reason):
            recheck(query, proof, may_be_vacuous=True, reference=is_reference)


def parabola(slack):
    """xx / 2 is at most 1/2 on [-1, 1]."""
    x = ir.Input(size=1)
    y = build.linear(build.smooth(x, Activation.SQUARE), [[0.5]])
    return real_query(x, cube(1), at_most(y, Fraction(1, 2) + slack))


def parabola_step(**changes):
    """With e the square, it adds about `(1 - xx) / 2` for the input and `(xx - e) / 2` for the neuron."""
    step = quadratic.QuadraticStep(
        wire=0,
        free=np.array([0, 1]),
        cut_count=0,
        line_sides=np.array([3]),
        first_inequalities=1,
        pairs=np.array([1, 2]),
        affine_parts=np.zeros((2, 2)),
        quadratics=np.array([OF_INPUT, OF_SQUARE]),
        lines=np.array([[0, 1 + 1e-9]]),
        multiples=np.array([1.0, 1e-9]),
    )
    return step._replace(**{name: np.array(value) for name, value in changes.items()})


def by_a_quadratic():
    return parabola(HAIR), certificate(parabola(HAIR), parabola_step())


def test_a_proof_fits_a_true_limit_and_no_false_one():
    assert recheck_with_both(*by_a_quadratic(), may_be_vacuous=True).leaves == 1
    assert_rejected(parabola(-HAIR), certificate(parabola(-HAIR), parabola_step()), "do not rule out")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"multiples": [1, -1e-9]}, "negative multiple"),
        ({"lines": [[0, 0.999]]}, "does not bound its residual"),
        ({"line_sides": [2]}, "does not bound its residual"),
        ({"quadratics": [[0.5009, 0, 0, 0, 0, -0.501], OF_SQUARE]}, "may be negative"),
        ({"quadratics": [OF_INPUT, [0.002, 0, -0.5, 0.498, 0, -0.001]]}, "may be negative"),
        ({"quadratics": [OF_INPUT, [0.002, 0, -0.52, 0.5, 0, 0.02]]}, "may be negative"),
        ({"quadratics": [[0.502, 0, 0, 0, 0, -0.499], OF_SQUARE]}, "not concave"),
        ({"affine_parts": [[0, 0], [0, -0.01]]}, "does not bound|may be negative"),
        ({"multiples": [np.nan, 0]}, "not finite"),
        ({"free": [0, 2]}, "out of range"),
        ({"pairs": [1, 3]}, "out of range"),
        ({"line_sides": [4]}, "out of range"),
        ({"cut_count": SPARE_CUTS + 1}, "out of range"),
    ],
)
def test_a_broken_step_is_rejected_even_for_a_true_limit(changes, reason):
    assert_rejected(parabola(HAIR), certificate(parabola(HAIR), parabola_step(**changes)), reason)


def test_a_residual_that_is_not_free_counts_with_its_whole_size():
    step = parabola_step(
        free=[0], line_sides=np.zeros(0, int), lines=np.zeros((0, 2)), pairs=[1], multiples=[1.0]
    )
    step = step._replace(quadratics=np.array([[2e-6, 0, 0, 0, 0, -1e-6]]))
    recheck_with_both(parabola(HAIR), certificate(parabola(HAIR), step), may_be_vacuous=True)
    assert_rejected(parabola(-HAIR), certificate(parabola(-HAIR), step), "do not rule out")


def test_the_parts_of_an_or_are_not_assumed():
    """The first atom is impossible, and the second is not."""
    query = parabola(HAIR)
    [((y, _), _)] = query.then.terms
    query = replace(query, then=all_of([query.then, at_least(y, Fraction(1, 4))]))
    gates = statement_of(query).gates
    for wire in range(len(gates.strict) + len(gates.is_and)):
        assert_rejected(query, certificate(query, parabola_step(wire=wire)), "rule out|out of range")


def test_a_network_with_a_jump_is_refused():
    x = ir.Input(size=1)
    query = real_query(x, cube(1), at_most(build.add(build.select(x, x, build.relu(x)), x), 1))
    parts = np.zeros((statement_of(query).layers.output.start, 2))
    assert_rejected(query, certificate(query, parabola_step(affine_parts=parts)), "with a jump")


def test_matrices_that_are_too_large_are_refused():
    sides, lines = np.zeros(codes.MAX_LINES, int), np.zeros((codes.MAX_LINES, 2))
    step = parabola_step(line_sides=sides, lines=lines, first_inequalities=codes.MAX_LINES)
    assert_rejected(parabola(HAIR), certificate(parabola(HAIR), step), "too large")


def activated(z, activation):
    if activation is Activation.PRODUCT:
        return build.product(
            z, build.affine(build.relu(z), np.roll(np.eye(z.size), 1, 0) / 10, np.ones(z.size))
        )
    return build.relu(z) if activation is None else build.smooth(z, activation)


@cache
def solved(activation):
    """A step for a network on a cut box, where another output is positive, and the highest sampled atom."""
    x, y = dense_network([3, 4, 3, 2], 5, lambda z: activated(z, activation))
    domain = cube(3, Fraction(1, 2), halfspaces=(Halfspace((Fraction(1),) * 3, Fraction(1, 4)),))
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (20_000, 3)).clip(-0.5, 0.5)
    outputs = evaluate([y], points[points.sum(axis=1) >= -0.25])[0]
    least = Fraction(np.median(outputs[:, 1]))
    reached = Fraction(outputs[outputs[:, 1] >= least, 0].max())
    query = real_query(x, domain, any_of([at_most(y, reached - HAIR), at_most(y, least, index=1)]))
    statement = statement_of(query)
    branch = intervals(root_branch(RationalStatement(statement, SPARE_CUTS, Budget())))[0]
    low, high, error = (
        np.array([float(facts.get(i, 0)) for i in branch.low])
        for facts in (branch.low, branch.high, branch.error)
    )
    bounds = quadratic.Bounds(low, high, error, np.array([[*map(float, branch.cuts[0])]]))
    bound = SemidefiniteBound(
        statement.layers, statement.gates, bounds, len(statement.gates.is_and) + 1, lead=0
    )
    bound.value, bound.target = (
        1e3,
        HAIR + (0.3 if activation is Activation.PRODUCT else 0.05) * float(np.ptp(outputs[:, 0])),
    )
    with np.errstate(all="ignore"):
        sum(bound.lower(all_or_nothing=False))
    return query, branch, bound


@pytest.mark.parametrize(
    "activation",
    [None, Activation.TANH, Activation.ELU, Activation.GELU, Activation.SQUARE, Activation.PRODUCT],
)
def test_both_checkers_give_one_bound_which_no_point_exceeds(activation):
    query, branch, bound = solved(activation)
    assert HAIR < bound.value < bound.target
    segment = quadratic_segment(bound.step)
    _, step = OperandReader(branch.statement, Certificate("", segment.steps[1:], segment.numbers)).quadratic()
    assert float(reference.highest_sum(branch, step)) == pytest.approx(bound.value, abs=1e-8)
    with pytest.raises(RejectedError, match="do not rule out"):
        recheck(query, certificate(query, bound.step), may_be_vacuous=True)


@pytest.mark.parametrize("seed", range(4))
def test_a_product_may_have_any_plane_and_any_of_its_residuals_free(seed):
    """With the atom as its only term, the sum's bound is one on the atom, which is above HAIR somewhere."""
    query, branch, bound = solved(Activation.PRODUCT)
    random, step, statement = np.random.default_rng(seed), bound.step, statement_of(query)
    free = step.free[random.random(len(step.free)) < 0.7]
    step = parabola_step(
        wire=step.wire,
        free=free,
        line_sides=np.zeros(0, int),
        pairs=[1],
        affine_parts=step.affine_parts + random.normal(size=step.affine_parts.shape) / 20,
        quadratics=np.tile([1, 0, 0, 0, 0, -1e-3], (len(free), 1)),
        lines=np.zeros((0, 2)),
        multiples=[1.0],
        partner_slopes=step.partner_slopes + random.normal(size=len(step.partner_slopes)) / 20,
    )
    basis = quadratic.change_basis(
        statement.layers, bound._bounds, free, step.affine_parts, step.partner_slopes
    )
    atom = statement.layers.output.start
    assert (
        basis.rows[atom, 0]
        + np.abs(basis.rows[atom, 1:]) @ basis.sizes[1:]
        + basis.curves.nominal_error[atom]
        > HAIR
    )
    segment = quadratic_segment(step)
    _, read = OperandReader(branch.statement, Certificate("", segment.steps[1:], segment.numbers)).quadratic()
    compiled = quadratic.highest_sum(statement.layers, statement.gates, bound._bounds, step)
    assert float(reference.highest_sum(branch, read)) == pytest.approx(compiled, rel=1e-8)


@pytest.mark.parametrize("activation", [None, Activation.PRODUCT])
def test_no_damage_makes_a_step_prove_a_false_limit(activation):
    query, _, bound = solved(activation)
    proof, random = Certificate.from_bytes(certificate(query, bound.step)), np.random.default_rng(0)
    for attempt in range(100):
        with pytest.raises(RejectedError):
            recheck(
                query, forged(damaged(proof, random), query), may_be_vacuous=True, reference=attempt % 10 == 0
            )


@pytest.mark.parametrize("activation", [Activation.IDENTITY, Activation.RELU, *SMOOTH])
def test_a_quadratic_is_shown_just_if_it_is_positive_at_every_sampled_point(activation):
    random, count, traits = np.random.default_rng(int(activation)), 30, activation.traits
    low = random.uniform(0.2 if traits.least_argument > -np.inf else -3, 1, count)
    high, radius = low + random.uniform(0, 3, count), random.choice([0, 1e-3, 0.05], count)
    (slope, offset), quadratics = random.normal(size=(2, count)), random.normal(size=(count, 6))
    z = np.linspace(low, high, 2001)[:, None]
    z = np.concatenate([z, *(np.clip(np.full((1, 1, count), kink), low, high) for kink in (-1.0, 0.0, 1.0))])
    x = z + np.linspace(-radius, radius, 5)
    e = traits.value(z) - slope * x - offset
    values = np.einsum("kzdn,nk->zdn", np.array([1 + 0 * x, x, e, x * x, x * e, e * e]), quadratics)
    lowest, size = values.min(axis=(0, 1)), 1 + np.abs(values).max(axis=(0, 1))
    curves = Curves(np.full(count, int(activation)), np.zeros(count), low, high, radius, slope, offset)
    for margin, expected in ((-1e-7 * size, False), (1e-4 * size + 100 * radius**2, True)):
        raised, is_shown = quadratics + np.outer(margin - lowest, np.eye(6)[0]), np.zeros(count, bool)
        show_quadratics(curves, np.arange(count), raised, 2048, is_shown)
        assert is_shown.tolist() == [expected] * count

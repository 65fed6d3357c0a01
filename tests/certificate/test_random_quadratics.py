"""Random Quadratic steps against exact fractions. At a single point, only rounding lies between the two."""

from contextlib import suppress
from fractions import Fraction

import numpy as np

from tests.certificate.proofs import CompiledStepper, ReferenceStepper
from tests.queries import at_most, box, real_query
from verifier.core.certificate import codes
from verifier.core.certificate.compiled import quadratic
from verifier.core.certificate.format import Certificate, RejectedError
from verifier.core.certificate.reference import quadratic as reference
from verifier.core.certificate.reference.operands import OperandReader
from verifier.core.certificate.statement import statement_of
from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import from_fmpq
from verifier.prover.proof_log.quadratic import quadratic_segment


def random_statement(random):
    x = value = ir.Input(size=2)
    for _ in range(random.integers(1, 3)):
        z = build.affine(value, random.normal(size=(2, 2)), random.normal(size=2))
        value = [build.relu(z), build.product(z, value), build.product(z, x)][random.integers(3)]
    centre, radius = random.normal(size=2), random.choice([0, 1e-3, 0.5])
    y = build.linear(value, random.normal(size=(1, 2)))
    return statement_of(real_query(x, box(centre - radius, centre + radius), at_most(y, 0)))


def random_step(layers, bounds, random):
    """Adds to the atom a parabola for each free residual. Huge slopes make the affine parts cancel."""
    count, products = layers.output.start, np.count_nonzero(quadratic.partners_of(layers) >= 0)
    is_wide = (bounds.high - bounds.low)[:count] > 1e-6
    free, scale = np.flatnonzero(is_wide & (random.random(count) < 0.6)), random.choice([0.1, 1, 1e6])
    parts, along = np.outer(random.normal(size=count), [scale, 0]), scale * random.normal(size=products)
    for i in range(count):
        curves = quadratic.change_basis(layers, bounds, free, parts, along).curves
        parts[i, 1] = quadratic.residual_bands(curves, np.array([i]), np.zeros(1)).mean()
    _, rows, sizes = quadratic.change_basis(layers, bounds, free, parts, along)
    bends, quadratics = np.abs(rows[count, 1:]) / sizes[1:] / 2 + 1e-20, np.zeros((len(free), 6))
    quadratics[:, 0], quadratics[:, 5] = 1.001 * bends * sizes[1:] ** 2 + 1e-170, -bends
    no_lines, pairs = np.zeros(0, int), np.array([1])
    return quadratic.QuadraticStep(
        0, free, 0, no_lines, 1, pairs, parts, quadratics, np.zeros((0, 2)), np.ones(1), along
    )


def exact_atom(layers, point):
    values = [*point]
    for layer in (*layers.hidden, layers.output):
        read = [*values[layer.first_read : layer.start], 1]
        for row, code, partner in zip(layer.coefficients, layer.activations, layer.partners, strict=True):
            z = sum(Fraction(weight) * value for weight, value in zip(row, read, strict=True))
            values.append(
                max(z, 0) if code == Activation.RELU else z * values[partner] if partner >= 0 else z
            )
    return values[layers.output.start]


def bounds_of_both_checkers(statement, random):
    compiled, exact = CompiledStepper(statement), ReferenceStepper(statement)
    compiled.load([codes.INTERVALS], [])
    compiled.step()
    exact.step([codes.INTERVALS], [])
    facts = compiled.facts
    bounds = quadratic.Bounds(facts.low, facts.high, facts.error, facts.cuts)
    step = random_step(statement.layers, bounds, random)
    segment = quadratic_segment(step)
    reader = OperandReader(exact.branch.statement, Certificate("", segment.steps[1:], segment.numbers))
    with suppress(RejectedError):
        yield Fraction(quadratic.highest_sum(statement.layers, statement.gates, bounds, step))
    with suppress(RejectedError):
        yield from_fmpq(reference.highest_sum(exact.branch, reader.quadratic()[1]))


def test_no_bound_is_below_the_exact_atom_at_a_corner():
    cases, excesses = 60, []
    for random in map(np.random.default_rng, range(cases)):
        if (statement := random_statement(random)) is not None:
            ends = [*zip(statement.domain.lower, statement.domain.upper, strict=True)]
            highest = max(exact_atom(statement.layers, (a, b)) for a in ends[0] for b in ends[1])
            excesses += [bound - highest for bound in bounds_of_both_checkers(statement, random)]
    assert len(excesses) > 1.5 * cases
    assert min(excesses) >= 0
    assert np.quantile(np.array(excesses, float), 0.1) < 1e-11

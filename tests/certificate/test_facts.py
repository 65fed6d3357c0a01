"""Whatever steps a certificate takes, both checkers' facts stay true of a real counterexample.

The counterexample is evaluated in fractions. It meets its limit exactly and lies at a corner or on a split,
so a single rounding in the wrong direction would lose it.
"""

from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.certificate.proofs import CompiledStepper, ReferenceStepper
from tests.queries import at_least, at_most, box, dense_network, kinked_networks, real_query
from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import KNOWN_ACTIVATIONS
from verifier.core.certificate.compiled.rows import add_multiple, maximum
from verifier.core.certificate.compiled.smooth import convex_between, intercept
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.reference.smooth import smooth_lines
from verifier.core.certificate.statement import statement_of
from verifier.core.network import build, ir
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import to_fractions, to_number
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import all_of, any_of, negate
from verifier.core.query.query import Query
from verifier.jit.decorators import kernel

entry_point = kernel if hasattr(maximum, "py_func") else lambda function: function
"""Python cannot call a routine directly, unless the JIT is off for it."""


def preactivations_and_values(layers, point, random=None):
    """With `random`, each pre-activation is rounded as badly as it may be."""
    preactivations, values = list(point), list(point)
    for layer in (*layers.hidden, layers.output):
        read = np.array([*values[layer.first_read : layer.start], 1], object)
        computed = layer.exact_coefficients @ read
        if random:
            computed += to_fractions(layer.runtime_error * random.choice([-1, 1], (layer.size, 1))) @ abs(
                read
            )
        preactivations += computed.tolist()
        values += [
            (z, max(z, 0), int(z > 0))[kind] for z, kind in zip(computed, layer.activations, strict=True)
        ]
    return preactivations, values


def words(*numbers):
    assert max(numbers) < 128 * 128
    return [byte for n in numbers for byte in ([n] if n < 128 else [128 + n % 128, n // 128])]


def random_step(stepper, exact, random):
    """Any operands at all, except that a split's first branch is one that holds the counterexample."""
    arrays, facts, numbers = stepper.arrays, stepper.facts, []
    inputs, cuts, atom = arrays.inputs, min(len(facts.cuts), 4), random.integers(len(facts.atom_rows))
    neurons = [i for i in range(inputs, arrays.first_atom) if random.random() < 0.6]
    gaps = np.diff([inputs - 1, *neurons])

    def terms():
        chosen = random.integers(cuts * (inputs + 1), size=random.integers(4))
        numbers.extend(10 ** random.uniform(-3, 9) for term in chosen if term % (inputs + 1) == inputs)
        return [*(chosen + 1), random.choice([0, len(facts.cuts) * (inputs + 1) + 1])]

    def groups():
        first = random.integers(arrays.first_atom - inputs)
        borders = {0, *random.integers(codes.GROUP_PARTS, size=random.integers(3)), codes.GROUP_PARTS}
        yield first
        for parts in np.diff(sorted(borders)):
            members = random.integers(arrays.first_atom - inputs - first, size=random.integers(5))
            yield from (parts - 1, len(members), *members)
            for _ in range(2 ** len(members)):
                yield from terms()

    kind = random.choice(
        [*range(codes.SPLIT, codes.EXACT), *[codes.MULTI_NEURON] * (arrays.first_atom > inputs)]
    )
    if random.random() < 0.1:
        return [codes.RADII], random.normal(1, 1, inputs)
    operands = {codes.CLIP: [random.integers(cuts)], codes.KEEP: [atom, random.integers(cuts)]}.get(kind, [])
    if kind == codes.SUM:
        operands = terms()
    elif kind == codes.NEURONS:
        operands = [len(neurons), *(gaps - 1), *(word for _ in 2 * neurons for word in terms())]
        operands += [
            random.choice([0, 1024, random.integers(1025)])
            for i in neurons
            if arrays.activation[i] == Activation.RELU
        ]
    elif kind in (codes.ATOM, codes.MULTI_NEURON):
        operands, last = [atom], inputs - 1
        for i in neurons:
            has_multiplier = random.random() < 0.1
            if has_multiplier or arrays.activation[i] == Activation.RELU:
                operands, last = [*operands, i - last, 65 if has_multiplier else random.integers(65)], i
                numbers.extend([random.normal()] * has_multiplier)
        operands += [0, *(terms() if kind == codes.ATOM else groups())]
    elif kind == codes.SPLIT:
        i = random.integers(arrays.first_atom)
        at = float(exact[i]) + random.choice([0, 0.1]) * random.normal() if i < inputs else 0
        is_upper = exact[i] > at or (
            exact[i] == at and arrays.activation[i] != Activation.STEP and random.random() < 0.5
        )
        operands = [i, int(is_upper), *[random.integers(cuts)] * int(i >= inputs)]
        numbers.extend([at] * int(i < inputs))
    return words(kind, *operands), numbers


def assert_true_of(facts, preactivations, values, first_atom):
    def at(row, point):
        is_finite = np.isfinite(row).all()
        return sum(Fraction(a) * b for a, b in zip(row, [*point, 1], strict=True)) if is_finite else None

    point = preactivations[: facts.cuts.shape[1] - 1]
    assert not facts.empty[0]
    for i, (z, value) in enumerate(zip(preactivations, values, strict=True)):
        assert float(facts.low[i]) <= z <= float(facts.high[i])
        above, below = (
            at([facts.upper_slope[i], facts.upper_intercept[i]], [z]),
            at([facts.lower_slope[i], facts.lower_intercept[i]], [z]),
        )
        assert above is None or value <= above
        assert below is None or value >= below
    assert all((at(cut, point) or 0) >= 0 for cut in facts.cuts[:4])
    for row, atom, is_false in zip(
        facts.atom_rows, preactivations[first_atom:], facts.is_false, strict=False
    ):
        assert at(row, point) is None or at(row, point) >= atom
        assert not is_false or atom < 0


def assert_true_of_branch(branch, preactivations, values):
    statement, preactivations, values = (
        branch.statement,
        [*map(to_number, preactivations)],
        [*map(to_number, values)],
    )

    def at(row):
        return sum(a * x for a, x in zip(row, [*preactivations[: statement.inputs], 1], strict=True))

    assert not branch.is_empty
    assert all(branch.low[i] <= z <= branch.high[i] for i, z in enumerate(preactivations))
    assert all(preactivations[i] > 0 for i in branch.positive)
    for i, upper in branch.upper_lines.items():
        lower = branch.lower_lines[i]
        assert (
            lower.slope * preactivations[i] + lower.intercept
            <= values[i]
            <= upper.slope * preactivations[i] + upper.intercept
        )
    assert all(at(cut) >= 0 for cut in branch.cuts)
    for wire, i in enumerate(statement.atoms):
        assert at(branch.atom_rows[i]) >= preactivations[i]
        assert wire not in branch.false_wires or preactivations[i] < 0


@settings(max_examples=60)
@given(
    kinked_networks() | st.builds(dense_network, st.just([2, 4, 3, 2]), st.integers(0, 99)),
    st.integers(0, 999),
)
def test_random_steps_never_lose_a_counterexample(network, seed):
    (x, y), random = network, np.random.default_rng(seed)
    point = [Fraction(float(random.choice([0, 0.5, random.normal()]))) for _ in range(x.size)]
    lower, upper = ([p + side * Fraction(random.choice([0, 1e-9, 1])) for p in point] for side in (-1, 1))
    weights = tuple(Fraction(int(w), 7) for w in random.integers(-9, 9, x.size))
    cut = Halfspace(weights, -sum(w * p for w, p in zip(weights, point, strict=True)))
    discrete = {0: tuple(sorted({lower[0], point[0], upper[0]}))} if seed % 3 == 0 else {}
    [(first, second)] = evaluate_exactly([y], point)
    either = any_of([at_most(y, second, index=1), at_least(y, second + Fraction(1, 2), index=1)])
    domain = box(lower, upper, halfspaces=(cut,), discrete=discrete)
    query = real_query(x, domain, negate(all_of([at_least(y, first), either])))
    assume(statement_of(query).layers.neuron_count)
    walk(CompiledStepper(query), point, random)


def walk(stepper, point, random):
    preactivations, values = preactivations_and_values(stepper.statement.layers, point, random)
    reference = ReferenceStepper(stepper.statement)
    for _ in range(60):
        step = random_step(stepper, preactivations, random)
        stepper.load(*step)
        with suppress(RejectedError):
            reference.step(*step)
        assert_true_of_branch(reference.branch, preactivations, values)
        try:
            stepper.step()
        except RejectedError:
            stepper.work.split_multipliers[:] = 0
        assert_true_of(stepper.facts, preactivations, values, stepper.arrays.first_atom)


@pytest.mark.parametrize("number_type", [NumberType.FLOAT16, NumberType.EXACT])
def test_neither_the_models_rounding_nor_the_checkers_own_is_lost(number_type):
    """In a narrow box, and with a limit of zero, the rows have no other slack."""

    def activation(z):
        return build.relu(ir.Round(size=z.size, args=(z,), number_type=number_type))

    for seed in range(12):
        random = np.random.default_rng(seed)
        x, y = dense_network([2, 4, 3, 1], seed, activation)
        point = [*map(Fraction, random.normal(size=2))]
        domain = box(point, [p + Fraction(1, 1024) for p in point])
        [[value]] = evaluate_exactly([y], point)
        stepper = CompiledStepper(Query(x, domain, (at_most if value > 0 else at_least)(y, 0)))

        walk(stepper, point, random)


@entry_point
def sum_and_maximum(row, multiple, other, low, high):
    add_multiple(row, multiple, other, low, high)
    return maximum(row, low, high)


def test_sums_of_rows_err_upwards():
    random = np.random.default_rng(0)
    for _ in range(200):
        row, other, point = random.normal(size=(3, 4)) * 10.0 ** random.integers(-8, 8, (3, 4))
        point[-1] = 1
        exact = (to_fractions(row) + Fraction(0.1) * to_fractions(other)) @ to_fractions(point)
        most = sum_and_maximum(row, 0.1, other, point, point)
        assert exact <= to_fractions(row) @ to_fractions(point) <= most


@entry_point
def line_through(kind, roundoff, sign, slope, low, high):
    return intercept(kind, roundoff, sign, slope, low, high), convex_between(kind)


@pytest.mark.parametrize(
    "activation", sorted(KNOWN_ACTIVATIONS.intersection(SMOOTH)), ids=lambda activation: activation.label
)
def test_a_line_of_any_slope_clears_the_activation_but_only_just(activation):
    kind, random = int(activation), np.random.default_rng(0)
    with ctx.workprec(200):
        for _ in range(60):
            low = random.normal() * 10 ** random.uniform(-2, 2.5)
            high, slope = low + 10 ** random.uniform(-9, 1), random.choice([0, 1, random.uniform(-0.2, 1.2)])
            places = np.linspace(low, high, 60).tolist()
            gaps = [activation.traits.ball(arb(x)) - arb(slope) * x for x in places]
            lines = smooth_lines(activation, 0.0, *map(to_number, map(float, (low, high, slope, slope))))
            for sign, line in zip((1, -1), lines, strict=True):
                compiled = line_through(kind, 0.0, float(sign), slope, low, high)[0]
                assert sign * (to_number(compiled) - line.intercept) >= 0
                assert not any(sign * (line.intercept - gap) < 0 for gap in gaps)
                clearances = [sign * (compiled - gap) for gap in gaps]
                assert all(clearance > 0 for clearance in clearances)
                assert min(map(float, clearances)) < 1e-3 * (high - low) ** 2 + 1e-12 * (1 + low * low)


@pytest.mark.parametrize(
    "activation", sorted(KNOWN_ACTIVATIONS.intersection(SMOOTH)), ids=lambda activation: activation.label
)
def test_both_checkers_allow_for_the_same_runtime_error(activation):
    def widening(intercept_for):
        return float(intercept_for(2.0**-11) - intercept_for(0.0))

    ends_and_slopes = [*map(to_number, (-3.0, 2.0, 0.5, 0.5))]
    compiled = widening(lambda roundoff: line_through(int(activation), roundoff, 1.0, 0.5, -3.0, 2.0)[0])
    assert compiled > 0
    assert widening(lambda roundoff: smooth_lines(activation, roundoff, *ends_and_slopes)[0].intercept) == (
        pytest.approx(compiled)
    )


@pytest.mark.parametrize(
    "activation", sorted(KNOWN_ACTIVATIONS.intersection(SMOOTH)), ids=lambda activation: activation.label
)
def test_the_activations_bend_where_the_checkers_say(activation):
    """The reference checker takes each inflection point to lie between the neighbours of its float."""
    left, right = line_through(int(activation), 0.0, 1.0, 0.0, 0.0, 1.0)[1]
    assert (left, right) == activation.traits.convex_part
    ends = [np.nextafter(end, side) for end in (left, right) if 0 < abs(end) < np.inf for side in (-9, 9)]
    with ctx.workprec(600):
        step = arb(2) ** -70
        for x in [*np.linspace(-9, 9, 100), *ends]:
            before, here, after = (activation.traits.ball(arb(float(x)) + k * step) for k in (-1, 0, 1))
            bend = before + after - 2 * here
            assert bend > 0 or abs(bend) < arb(2) ** -500 if left < x < right else bend < 0

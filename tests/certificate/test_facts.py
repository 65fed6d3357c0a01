"""Whatever steps a certificate takes, both checkers' facts stay true of a real counterexample.

The counterexample is evaluated in fractions. It meets its limit exactly and lies at a corner or on a split,
so a single rounding in the wrong direction would lose it.
"""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.certificate.proofs import CompiledStepper, ReferenceStepper, entry_point, words
from tests.queries import at_least, at_most, box, cube, dense_network, kinked_networks, real_query
from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import workspace_for
from verifier.core.certificate.compiled.rows import add_multiple, maximum
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.statement import Statement, statement_of
from verifier.core.network import build, ir, patterns
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.compressed_rows import is_dense
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import from_fmpq, to_fraction, to_fractions, to_number
from verifier.core.network.weights import sparse_linear
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.domain import Halfspace
from verifier.core.query.formula import TRUE, all_of, any_of, negate
from verifier.core.query.query import Query

FORMAT_2_RULES = range(codes.SPLIT_AT, codes.QUADRATIC)
"""The last rule changes no bound, and is in test_quadratic.py."""


def value_of(kind, z, partner):
    """Exact, or to 1000 bits, which is closer than either checker draws a line."""
    if kind == Activation.PRODUCT:
        return z * partner
    if kind == Activation.CEIL:
        return math.ceil(z)
    if kind not in SMOOTH:
        return {Activation.RELU: max(z, 0), Activation.STEP: int(z > 0)}.get(kind, z)
    with ctx.workprec(1000):
        return to_fraction(Activation(kind).traits.ball(arb(to_number(z))))


def preactivations_and_values(layers, point, random=None):
    """With `random`, each pre-activation is rounded as badly as it may be."""
    preactivations, values = list(point), list(point)
    for layer in (*layers.hidden, layers.output):
        read = np.array([*values[layer.first_read : layer.start], 1], object)
        computed = layer.exact_coefficients @ read
        if random:
            errors = to_fractions(layer.runtime_error * random.choice([-1, 1], (layer.size, 1)))
            computed += errors @ abs(read)
        preactivations += computed.tolist()
        values += [*map(value_of, layer.activations, computed, [values[j] for j in layer.partners])]
    return preactivations, values


def random_cells(arrays, random):
    """The words and numbers of a plane. Mostly it has each value that is read from `first` on."""
    first = random.integers(arrays.inputs, arrays.first_atom)
    entries = slice(arrays.row_start[first], None)
    read = np.union1d(arrays.columns[entries][arrays.weights[entries] != 0], arrays.partner[first:])
    pivots = np.array([i for i in range(first) if random.random() < (0.97 if i in read else 0.1)], int)
    pieces = np.ones(len(pivots), int)
    np.add.at(pieces, random.integers(len(pivots) or 1, size=3 * bool(len(pivots))), 1)
    neurons = np.array([i for i in range(first, arrays.first_atom) if random.random() < 0.8], int)
    operands = [first - arrays.inputs, len(pivots), *(np.diff(pivots, prepend=-1) - 1), *(pieces - 1)]
    slopes = random.normal(size=len(pivots)) * random.choice([0, 1, 1e9, 1e308 / 9], p=[0.3, 0.6, 0.07, 0.03])
    ends = random.choice([[1e300, -1e300], [1e300, -1e300], [-1, 1], random.normal(size=2)], len(pivots))
    numbers = np.column_stack([slopes, ends]).ravel()
    return [*operands, len(neurons), *(np.diff(neurons, prepend=first - 1) - 1)], numbers


def random_step(stepper, exact, random):
    """Any operands at all, except that a variable's split has the counterexample in its first branch."""
    arrays, facts, numbers = stepper.arrays, stepper.facts, []
    inputs, cuts, atom = arrays.inputs, min(len(facts.cuts), 4), random.integers(len(facts.atom_rows))
    neurons = [i for i in range(inputs, arrays.first_atom) if random.random() < 0.6]
    gaps = np.diff([inputs - 1, *neurons])

    def terms():
        chosen = random.integers(cuts * (inputs + 1), size=random.integers(4))
        numbers.extend(10 ** random.uniform(-3, 9) for term in chosen if term % (inputs + 1) == inputs)
        return [*(chosen + 1), random.choice([0, len(facts.cuts) * (inputs + 1) + 1])]

    def groups(end):
        first = random.integers(max(end - inputs, 1))
        borders = {0, *random.integers(codes.GROUP_PARTS, size=random.integers(3)), codes.GROUP_PARTS}
        yield first
        for parts in np.diff(sorted(borders)):
            members = random.integers(arrays.first_atom - inputs - first, size=random.integers(5))
            yield from (parts - 1, len(members), *members)
            for _ in range(2 ** len(members)):
                yield from terms()

    def slopes(i):
        if arrays.activation[i] == Activation.RELU:
            return [random.choice([0, 1024, random.integers(1025)])]
        if arrays.activation[i] in (*SMOOTH, Activation.CEIL, Activation.PRODUCT):
            count = 4 if arrays.activation[i] == Activation.PRODUCT else 2
            numbers.extend(random.choice([0, 1, *random.normal(size=2)], count))
        return []

    def tuning(i):
        signs = [1] * int(facts.low[i] >= 0) + [-1] * int(facts.high[i] <= 0)
        if random.random() < (0.6 if signs else 0.02):
            size = random.choice([1, abs(random.normal()), 1e9, 1e308], p=[0.3, 0.6, 0.07, 0.03])
            numbers.append(size * random.choice(signs or [-1, 1]))
            return [codes.SPLIT_MULTIPLIER]
        if arrays.activation[i] == Activation.RELU and random.random() < 0.8:
            return [random.integers(codes.LOWER_SLOPE_SCALE + 1)]
        return [codes.NEW_SLOPES, *slopes(i)]

    def tunings():
        tuned = [*neurons, *(i for i in range(arrays.first_atom, len(exact)) if random.random() < 0.8)]
        for gap, i in zip(np.diff([inputs - 1, *tuned]), tuned, strict=True):
            yield from (gap, *tuning(i))
        yield 0

    kind = random.choice([*range(codes.SPLIT, codes.EXACT), codes.MULTI_NEURON, *FORMAT_2_RULES])
    if random.random() < 0.1:
        return [codes.RADII], random.normal(1, 1, inputs)
    operands = {codes.CLIP: [random.integers(cuts)], codes.KEEP: [atom, random.integers(cuts)]}.get(kind, [])
    if kind == codes.SUM:
        operands = terms()
    elif kind == codes.NEURONS:
        operands = [len(neurons), *(gaps - 1), *(word for _ in 2 * neurons for word in terms())]
        operands += [word for i in neurons for word in slopes(i)]
    elif kind == codes.UNIVARIATE:
        i = random.integers(inputs, len(exact))
        operands = [1, i - inputs, *slopes(i)]
    elif kind == codes.LAYER_INTERVALS:
        first = random.integers(inputs, len(exact))
        operands = [first - inputs, random.integers(len(exact) - first + 1)]
    elif kind in (codes.ATOM, codes.MULTI_NEURON):
        operands = [atom, *tunings(), *(terms() if kind == codes.ATOM else groups(arrays.first_atom))]
    elif kind == codes.CELLS:
        plane, numbers[:] = random_cells(arrays, random)
        operands = [atom, *plane, *tunings(), *terms()]
    elif kind == codes.NEURON_BY_GROUPS:
        i = random.integers(inputs, arrays.first_atom)
        operands = [i - inputs, random.integers(2), *tunings(), *groups(i)]
    elif kind == codes.SPLIT_ROW:
        row = random.integers(-2, 3, inputs) * random.choice([1, random.normal(), 1e-320, 1e300])
        operands = [random.integers(cuts)]
        numbers.extend([*row, random.choice([0, 0, random.normal()]) - row @ np.array(exact[:inputs], float)])
    elif kind in (codes.SPLIT, codes.SPLIT_AT):
        i = random.integers(arrays.first_atom)
        has_point, near = i < inputs or kind == codes.SPLIT_AT, float(exact[i])
        at = float(random.choice([near, round(near), near + 0.1 * random.normal()])) if has_point else 0
        jumps = arrays.activation[i] in (Activation.STEP, Activation.CEIL)
        is_upper = exact[i] > at or (exact[i] == at and not jumps and random.random() < 0.5)
        operands = [i, int(is_upper), *[random.integers(cuts)] * int(i >= inputs)]
        numbers.extend([at] * int(has_point))
    return words(kind, *operands), numbers


def assert_true_of(facts, preactivations, values, arrays):
    def at(row, point):
        is_finite = np.isfinite(row).all()
        return sum(Fraction(a) * b for a, b in zip(row, [*point, 1], strict=True)) if is_finite else None

    point = preactivations[: facts.cuts.shape[1] - 1]
    assert not facts.empty[0]
    for i, (z, value) in enumerate(zip(preactivations, values, strict=True)):
        assert float(facts.low[i]) <= z <= float(facts.high[i])
        assert z > float(facts.exceeds[i])
        along = facts.partner_slopes[i] if arrays.activation[i] == Activation.PRODUCT else (0, 0)
        factors = [z, values[arrays.partner[i]]]
        above = at([facts.upper_slope[i], along[0], facts.upper_intercept[i]], factors)
        below = at([facts.lower_slope[i], along[1], facts.lower_intercept[i]], factors)
        assert above is None or value <= above
        assert below is None or value >= below
    assert all((at(cut, point) or 0) >= 0 for cut in facts.cuts[:4])
    for row, atom, is_false in zip(
        facts.atom_rows, preactivations[arrays.first_atom :], facts.is_false, strict=False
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
    assert all(branch.low[i] <= preactivations[i] <= branch.high[i] for i in branch.low)
    assert all(preactivations[i] > point for i, point in branch.exceeds.items())
    for i in branch.lines:
        below, above = (
            line.slope * preactivations[i]
            + line.partner_slope * values[statement.partners[i]]
            + line.intercept
            for line in branch.lines[i][::-1]
        )
        assert below <= values[i] <= above
    assert all(at(cut) >= 0 for cut in branch.cuts)
    assert all(at(row) >= preactivations[i] for i, row in branch.atom_rows.items())
    for wire, i in enumerate(statement.atoms):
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
    walk(CompiledStepper(statement_of(query)), point, random)


def step_with_any_workspace(stepper, step):
    """Takes the step twice: what earlier steps have left in the workspace must make no difference."""
    before, results = stepper.facts.buffer.copy(), []
    stepper.work.rest[:] = 1e3
    for work in (workspace_for(stepper.facts, 100), stepper.work):
        stepper.facts.buffer[:], stepper.work = before, work
        stepper.load(*step)
        try:
            stepper.step()
        except RejectedError:
            stepper.work = workspace_for(stepper.facts, 100)
        results.append(stepper.facts.buffer.copy())
    assert np.array_equal(*results, equal_nan=True)


def walk(stepper, point, random):
    preactivations, values = preactivations_and_values(stepper.statement.layers, point, random)
    reference = ReferenceStepper(stepper.statement)
    for _ in range(60):
        step = random_step(stepper, preactivations, random)
        side = int(step[0][0] == codes.SPLIT_ROW and to_fractions(np.array(step[1])) @ [*point, 1] < 0)
        with suppress(RejectedError):
            reference.step(*step, side)
        assert_true_of_branch(reference.branch, preactivations, values)
        step_with_any_workspace(stepper, step)
        if side:
            stepper.skip_branch()
        assert_true_of(stepper.facts, preactivations, values, stepper.arrays)


def with_a_limit_just_reached(x, y, random):
    """Returns a stepper and a counterexample. The statement is not rewritten, so no neuron is dropped."""
    point = [Fraction(float(random.choice([0, 1, random.normal()]))) for _ in range(x.size)]
    domain = box(*([p + side * Fraction(random.choice([0, 1e-9, 1, 3])) for p in point] for side in (-1, 1)))
    layers = lower_to_layers(y, x, domain.max_abs, False)
    reached = float(preactivations_and_values(layers, point)[0][-1])
    layers = replace(layers, output=layers.output.with_biases_reduced(reached - 1e-12 * (1 + abs(reached))))
    return CompiledStepper(Statement(domain, compile_circuit(at_least(y, 0), TRUE).gates, layers)), point


def nonlinear_network(activation, random):
    """Coarse weights put the point on jumps and kinks. The atom reads a function of one input, too."""
    x = ir.Input(size=2)

    def layer(source, size):
        return build.affine(
            source, random.integers(-4, 5, (size, source.size)) / 4, random.integers(-2, 3, size) / 2
        )

    curved = build.smooth(layer(x, 2), activation)
    gated = build.product(build.relu(layer(curved, 2)), layer(x, 2))
    table = layer(build.relu(layer(build.entry(x, 0), 3)), 1)
    parts = [gated, build.ceil(layer(x, 1)), build.product(curved, x), build.relu(table)]
    return x, layer(build.concat(parts), 1)


@pytest.mark.parametrize("activation", SMOOTH[SMOOTH.index(Activation.SQUARE) :], ids=lambda row: row.label)
def test_random_steps_keep_a_counterexample_through_products_and_ceilings(activation):
    for seed in range(2):
        random = np.random.default_rng([seed, activation])
        walk(*with_a_limit_just_reached(*nonlinear_network(activation, random), random), random)


def chain(random):
    """Has two values at each depth, so that the cells of any of them matter."""
    x = value = ir.Input(size=2)

    def layer():
        return build.affine(value, random.integers(-4, 5, (2, 2)) / 2, random.integers(-2, 3, 2) / 2)

    for kind in random.choice(["relu", "relu", "TANH", "ELU", "SQUARE", "ceil", "sign", "product"], 3):
        if kind.isupper():
            value = build.smooth(layer(), Activation[kind])
        else:
            value = getattr(build, kind)(*(layer() for _ in range(1 + (kind == "product"))))
    return x, build.linear(value, random.normal(size=(1, 2)))


@pytest.mark.parametrize("number_type", [NumberType.FLOAT16, NumberType.EXACT])
def test_a_plane_by_cells_is_above_its_atom_on_each_cell_and_changes_no_other_fact(number_type):
    """Without a step that reads the circuit, the facts are true at every point of the branch."""
    accepted, ends = 0, [Fraction(k, 2) for k in range(-2, 3)]
    for seed in range(12):
        random = np.random.default_rng([seed, number_type is NumberType.EXACT])
        x, y = chain(random)
        y = ir.Round(size=1, args=(y,), number_type=number_type)
        layers = lower_to_layers(y, x, cube(2).max_abs, True)
        stepper = CompiledStepper(Statement(cube(2), compile_circuit(at_least(y, 0), TRUE).gates, layers))
        reference, arrays, facts = ReferenceStepper(stepper.statement), stepper.arrays, stepper.facts
        runs = [preactivations_and_values(layers, point, random) for point in product(ends, ends)]
        steps = [([codes.INTERVALS], [])]
        if seed % 2:
            i = random.integers(arrays.inputs, arrays.first_atom)
            at = math.ceil(runs[12][0][i]) - 1
            runs = [run for run in runs if run[0][i] > at]
            steps.append((words(codes.SPLIT_AT, i, 1, 0), [at]))
        for step in steps:
            reference.step(*step)
            step_with_any_workspace(stepper, step)
        before = facts.buffer.copy()
        for _ in range(5):
            plane, numbers = random_cells(arrays, random)
            step = words(codes.CELLS, 0, *plane, 0, 0), numbers
            with suppress(RejectedError):
                reference.step(*step)
            step_with_any_workspace(stepper, step)
            rows = [[*map(from_fmpq, exact)] for exact in reference.branch.atom_rows.values()]
            if np.isfinite(row := facts.atom_rows[0]).all():
                assert rows[0][-1] <= row[-1] + 1e-6 * (1 + abs(row[-1]))
                rows, accepted = [*rows, to_fractions(row)], accepted + 1
            assert all(np.dot(each, [*z[:2], 1]) >= z[-1] for each in rows for z, _ in runs)
            row[:], facts.is_false[0] = [0, 0, np.inf], 0
            assert np.array_equal(facts.buffer, before)
    assert accepted > 45


def sparse_network(random):
    """Has several blocks of variables, of which a sum reaches only some."""

    def layer(source, size):
        rows = np.repeat(np.arange(size), 2)
        columns = np.concatenate([np.sort(random.choice(source.size, 2, replace=False)) for _ in range(size)])
        sums = sparse_linear(source, size, rows, columns, random.normal(size=2 * size))
        return build.add(sums, random.normal(size=size) / 4)

    x = ir.Input(size=5)
    first = build.relu(layer(x, 24))
    second = build.product(layer(first, 32), layer(first, 32))
    return x, build.linear(second, random.normal(size=(1, second.size)))


@pytest.mark.parametrize("seed", range(2))
def test_random_steps_keep_a_counterexample_through_sparse_layers(monkeypatch, seed):
    monkeypatch.setattr(patterns, "_SMALL", 0)
    random = np.random.default_rng(seed)
    stepper, point = with_a_limit_just_reached(*sparse_network(random), random)
    assert not all(map(is_dense, stepper.statement.layers.hidden))
    walk(stepper, point, random)


def test_both_checkers_back_substitute_to_the_same_row(monkeypatch):
    monkeypatch.setattr(patterns, "_SMALL", 0)
    random = np.random.default_rng(0)
    stepper, _ = with_a_limit_just_reached(*sparse_network(random), random)
    reference, arrays = ReferenceStepper(stepper.statement), stepper.arrays
    products = np.flatnonzero(arrays.activation == Activation.PRODUCT)
    tunings = [word for gap in np.diff([arrays.inputs - 1, *products]) for word in (gap, codes.NEW_SLOPES)]
    atom = words(codes.ATOM, 0, *tunings, 0, 0), random.normal(size=4 * len(products))
    for step in (([codes.INTERVALS], []), atom):
        reference.step(*step)
        stepper.load(*step)
        stepper.step()
    [row] = reference.branch.atom_rows.values()
    assert stepper.facts.atom_rows[0] == pytest.approx([*map(float, row)], rel=1e-9)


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
        query = Query(x, domain, (at_most if value > 0 else at_least)(y, 0))
        walk(CompiledStepper(statement_of(query)), point, random)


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

"""The *Quadratic* proof rule: a sum of terms that are zero or more is negative everywhere.

The sum is a quadratic form in `u`, which is a 1 and then the residuals of the *free* variables. It is
bounded by completing the square. A term is a free variable's *quadratic*, or a *pair*: two linear
*inequalities*, each zero or more, multiplied together. A *product* is always a product neuron.

BLAS is only trusted to round each multiplication and addition of a dot product, in any order. LAPACK is not
trusted, since its Cholesky decomposition is multiplied out again.
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import Facts
from verifier.core.certificate.compiled.operands import NUMBER, ProofCursor, read_word
from verifier.core.certificate.compiled.residuals import Curves, bound_residuals, show_quadratics
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.statement import CAN_JUMP, Statement
from verifier.core.network.activations import Activation
from verifier.core.network.layers import ROUND_UP, Layers
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import kernel
from verifier.runtime.arrays import Floats, Indices

_LARGEST = 1e30
"""Soundness: no operand, size or entry of a row may be larger."""
_UNDERFLOW = 1e-100
"""Soundness: with that limit, this covers all underflows."""

# Tuning: no verdict's soundness depends on these.
_MOST_TRIES = 2048


class QuadraticStep(NamedTuple):
    """The operands. The inequalities are 1, the assumed atoms, the first cuts and then the lines."""

    wire: int
    free: Indices
    cut_count: int
    line_sides: Indices
    """Twice the place in `free` of each line's variable, plus 1 if the line is above its residual."""
    first_inequalities: int
    """Each pair has one of the first so many."""
    pairs: Indices
    """Each as its first inequality's number times the count of inequalities, plus its second's."""
    affine_parts: Floats
    """[input or neuron, 2]: the slope and the offset that define its residual."""
    quadratics: Floats
    """[free variable, 6]"""
    lines: Floats
    """[line, 2]: the tilt and the intercept."""
    multiples: Floats
    """[pair]"""
    partner_slopes: Floats = np.zeros(0)
    """[product neuron]: its affine part's slope along its partner's value."""


class Bounds(NamedTuple):
    """The facts that the rule reads."""

    low: Floats
    high: Floats
    error: Floats
    cuts: Floats


class Basis(NamedTuple):
    """The network in terms of u. A row times u is a nominal pre-activation, or an input."""

    curves: Curves
    rows: Floats
    """[variable, u]: each is within `curves.nominal_error` of the truth."""
    sizes: Floats
    """[u]: bounds on `abs(u)`."""


def assumed_atoms(gates: Gates, wire: int) -> Indices:
    """Lists the atoms that are true if this wire and the root are, by following `and` gates alone."""
    atoms = len(gates.strict)
    is_true = np.zeros(atoms + len(gates.is_and), bool)
    is_true[[wire, -1]] = True
    for gate in np.flatnonzero(gates.is_and)[::-1]:
        is_true[gates.wires[gates.starts[gate] : gates.starts[gate + 1]]] |= is_true[atoms + gate]
    return np.flatnonzero(is_true[:atoms])


@kernel
def _read_words(cursor: ProofCursor, limit: int, words: Indices) -> None:
    for k in range(len(words)):
        words[k] = read_word(cursor, limit)


def read_step(cursor: ProofCursor, statement: Statement, cuts: int) -> QuadraticStep:
    """Reads the operands of a *Quadratic* step, and rejects any that is out of range."""

    def words(count: int, limit: int) -> Indices:
        _read_words(cursor, limit, read := np.zeros(count, np.int64))
        return read

    def word(limit: int) -> int:
        return int(words(1, limit)[0])

    def rising_list(most: int, end: int) -> Indices:
        items = np.cumsum(words(word(min(most, end) + 1), end) + 1) - 1
        if np.any(items >= end):
            raise RejectedError("a step or its operand is out of range")
        return items

    def numbers(*shape: int) -> Floats:
        start = cursor.position[NUMBER]
        cursor.position[NUMBER] += math.prod(shape)
        read = cursor.numbers[start : cursor.position[NUMBER]]
        if len(read) < math.prod(shape) or not np.isfinite(read).all():
            raise RejectedError("a number is missing or not finite")
        return read.reshape(shape)

    gates, output = statement.gates, statement.layers.output
    wire, free = word(len(gates.strict) + len(gates.is_and)), rising_list(codes.MAX_FREE, output.start)
    cut_count, sides = word(cuts + 1), words(word(codes.MAX_LINES + 1), 2 * len(free))
    inequalities = 1 + len(assumed_atoms(gates, wire)) + cut_count + len(sides)
    first_inequalities = 1 + word(inequalities)
    rows, columns = max(output.start + output.size, inequalities), max(len(free) + 1, first_inequalities)
    if rows * columns > codes.MAX_MATRIX:
        raise RejectedError("a step's matrices are too large")
    pairs = rising_list(codes.MAX_MATRIX, first_inequalities * inequalities)
    read = numbers(output.start, 2), numbers(len(free), 6), numbers(len(sides), 2), numbers(len(pairs))
    products = int(np.count_nonzero(partners_of(statement.layers) >= 0))
    return QuadraticStep(wire, free, cut_count, sides, first_inequalities, pairs, *read, numbers(products))


def partners_of(layers: Layers) -> Indices:
    """Returns the partner of each input and neuron, which is -1 unless it is a product."""
    return np.concatenate([np.full(layers.inputs, -1), *(layer.partners for layer in layers.hidden)])


def _rounding(mass: Floats, roundings: int) -> Floats:
    """Bounds the error of sums as `rows.rounding_bound` does."""
    return mass * ((roundings + 2) * 2.0**-52) + _UNDERFLOW


def _require_moderate(*arrays: Floats) -> None:
    if not all(np.abs(array).max(initial=0) < _LARGEST for array in arrays):
        raise RejectedError("the network's values are too large to check")


def residual_bands(curves: Curves, variables: Indices, tilts: Floats) -> Floats:
    """Returns [variable, 2]: the least and the most of each residual less its tilt times x."""
    bound_residuals(curves, variables, np.array(tilts), bands := np.empty((len(variables), 2)))
    return bands


def change_basis(
    layers: Layers, bounds: Bounds, free: Indices, affine_parts: Floats, partner_slopes: Floats
) -> Basis:
    """Rewrites the network in terms of u, layer by layer.

    A value is its affine part plus its residual. A free variable's residual is an entry of u, and any other
    goes into the nominal errors of the variables that read it. A product is a plane in its two factors, plus
    a remainder that is treated like an input.
    """
    inputs, hidden, variables = layers.inputs, layers.hidden, layers.output.start + layers.output.size
    activation = np.concatenate([np.full(inputs, Activation.IDENTITY), *(x.activations for x in hidden)])
    if CAN_JUMP[activation].any():
        raise RejectedError("a quadratic step is taken on a network with a jump")
    low, high = bounds.low[:variables].copy(), bounds.high[:variables].copy()
    (slope, offset), partners = affine_parts.T.copy(), partners_of(layers)
    _require_moderate(low[: len(slope)], high[: len(slope)], affine_parts, partner_slopes)
    slope[:inputs], nominal_error, along = 0.0, np.zeros(variables), np.zeros(len(slope))
    along[partners >= 0], activation[partners >= 0] = partner_slopes, Activation.IDENTITY
    roundoff = np.concatenate([np.zeros(inputs), *(layer.roundoff for layer in hidden)])
    curves = Curves(activation, roundoff, low, high, nominal_error, slope, offset)
    (rows, values), sizes = np.zeros((2, variables, len(free) + 1)), np.ones(len(free) + 1)
    value_error, value_size = np.zeros((2, variables))

    def add_values(at: Indices) -> None:
        places, is_free = np.flatnonzero(np.isin(free, at)), np.isin(at, free)
        residual = np.abs(residual_bands(curves, at, np.zeros(len(at)))).max(axis=1)
        values[at] = slope[at, None] * rows[at]
        values[at, 0] += offset[at]
        values[free[places], 1 + places], sizes[1 + places] = 1.0, residual[is_free]
        value_size[at] = np.abs(slope[at]) * (np.abs(rows[at]) @ sizes) + np.abs(offset[at]) + residual
        value_error[at] = (np.where(is_free, 0.0, residual) + _rounding(value_size[at], 2)) * ROUND_UP

    def add_inputs(at: Indices) -> None:
        """A free input is exactly its offset plus its residual."""
        add_values(at)
        rows[at], nominal_error[at] = values[at], value_error[at]

    def add_products(at: Indices) -> None:
        a, b, other = slope[at], along[at], partners[at]
        plane = a[:, None] * rows[at] + b[:, None] * values[other]
        plane_size = np.abs(a) * (np.abs(rows[at]) @ sizes) + np.abs(b) * value_size[other]
        distance = np.abs(a) * nominal_error[at] + np.abs(b) * value_error[other]
        low[at], high[at] = _remainder_bounds(bounds, at, other, a, b, distance)
        slope[at] = nominal_error[at] = 0.0
        add_inputs(at)
        values[at] += plane
        value_size[at] += plane_size
        value_error[at] = (value_error[at] + _rounding(value_size[at], 3)) * ROUND_UP

    add_inputs(np.arange(inputs))
    for layer in (*hidden, layers.output):
        read, at = slice(layer.first_read, layer.start), slice(layer.start, layer.start + layer.size)
        weights, weight_sizes = layer.entries.coefficients, layer.entries.abs_coefficients
        rows[at] = layer.times(weights, values[read].T).T
        rows[at, 0] += layer.biases(weights)
        rounding = _rounding(layer.affine(weight_sizes, value_size[read]), layer.entries.terms + 2)
        inherited = layer.times(weight_sizes, value_error[read])
        nominal_error[at] = (bounds.error[at] + inherited + rounding) * ROUND_UP
        if layer is not layers.output:
            add_values(layer.start + np.flatnonzero(layer.partners < 0))
            add_products(layer.start + np.flatnonzero(layer.partners >= 0))
    _require_moderate(rows, sizes, nominal_error)
    return Basis(curves, rows, sizes)


def _remainder_bounds(
    bounds: Bounds, products: Indices, partners: Indices, slopes: Floats, along: Floats, distance: Floats
) -> tuple[Floats, Floats]:
    """Bounds each product less its plane, where the plane's value is only known to within `distance`.

    That difference is linear in each factor, so its extremes are at corners (McCormick 1976).
    """
    ends = np.array([bounds.low, bounds.high])
    z, y = ends[:, None, products], ends[None, :, partners]
    corners, masses = z * y - slopes * z - along * y, np.abs(z * y) + np.abs(slopes * z) + np.abs(along * y)
    widening = distance + _rounding(masses.max(axis=(0, 1)) + distance, 8)
    return corners.min(axis=(0, 1)) - widening, corners.max(axis=(0, 1)) + widening


def required_rows(basis: Basis, atoms: Indices, cuts: Floats) -> tuple[Floats, Floats]:
    """Returns the rows of 1, of the atoms and of the cuts, which are zero or more, and their masses.

    A row's *mass* is the sum of the sizes of the terms that went into its value at u.
    """
    (curves, rows, sizes), inputs, variables = basis, cuts.shape[1] - 1, len(basis.curves.slope) + atoms
    weights, on_inputs = cuts[:, :-1], rows[:inputs]
    required = np.concatenate([np.zeros((1, len(sizes))), rows[variables], weights @ on_inputs])
    masses = [np.zeros(1), np.abs(rows[variables]) @ sizes, np.abs(weights) @ (np.abs(on_inputs) @ sizes)]
    errors = curves.nominal_error
    raised_by = np.concatenate([[1.0], errors[variables], np.abs(weights) @ errors[:inputs]])
    constants = np.concatenate([np.zeros(1 + len(atoms)), cuts[:, -1]])
    required[:, 0] += raised_by + constants
    return required, np.concatenate(masses) + raised_by + np.abs(constants)


def quadratic_form(
    basis: Basis, required: tuple[Floats, Floats], step: QuadraticStep
) -> tuple[Floats, float]:
    """Adds up the pairs and the quadratics. Returns the symmetric matrix of that sum, and its mass."""
    nominal, sizes, (places, is_above) = basis.rows[step.free], basis.sizes, np.divmod(step.line_sides, 2)
    x_masses, signs, (tilts, intercepts) = np.abs(nominal) @ sizes, 2.0 * is_above - 1, step.lines.T
    lines = (signs * tilts)[:, None] * nominal[places]
    lines[:, 0] += signs * intercepts
    lines[np.arange(len(places)), 1 + places] -= signs
    line_masses = np.abs(tilts) * x_masses[places] + np.abs(intercepts) + sizes[1 + places]
    inequalities, masses = np.concatenate([required[0], lines]), np.concatenate([required[1], line_masses])
    multiples = np.zeros((step.first_inequalities, len(inequalities)))
    multiples.flat[step.pairs] = step.multiples
    form = inequalities[: step.first_inequalities].T @ (multiples @ inequalities)
    one, x, e, xx, xe, ee = step.quadratics.T
    form += nominal.T @ (xx[:, None] * nominal)
    form[1:] += xe[:, None] * nominal
    form[0] += x @ nominal + np.append(one.sum(), e)
    form[1:, 1:] += np.diag(ee)
    e_masses = sizes[1:]
    terms = np.ones(len(one)), x_masses, e_masses, x_masses**2, x_masses * e_masses, e_masses**2
    mass = masses[: step.first_inequalities] @ multiples @ masses + np.sum(np.abs(step.quadratics.T) * terms)
    _require_moderate(inequalities)
    return (form + form.T) / 2, float(mass)


def _maximum(form: Floats, sizes: Floats) -> float:
    """Bounds `u @ form @ u` from above.

    Adding the squares of `u @ root` can only raise it, whatever `root` is. They are chosen to cancel all but
    the constant, and what is left is bounded entry by entry.
    """
    try:
        lower = np.linalg.cholesky(-form[1:, 1:])
        root = np.vstack([np.linalg.solve(lower, -form[0, 1:]), lower])
    except np.linalg.LinAlgError:
        raise RejectedError("a quadratic form is not concave") from None
    rest = form + root @ root.T
    constant, rest[0, 0] = rest[0, 0], 0.0
    mass = sizes @ np.abs(form) @ sizes + np.sum((sizes @ np.abs(root)) ** 2)
    return float(constant + sizes @ np.abs(rest) @ sizes * ROUND_UP + _rounding(mass, len(sizes) + 8))


@np.errstate(all="ignore")
def highest_sum(layers: Layers, gates: Gates, bounds: Bounds, step: QuadraticStep) -> float:
    """Checks that no term is negative where the wire is true, and bounds their sum. It may give NaN."""
    _require_moderate(step.quadratics, step.lines, step.multiples, bounds.cuts[: step.cut_count])
    if np.any(step.multiples < 0):
        raise RejectedError("a pair of inequalities has a negative multiple")
    basis = change_basis(layers, bounds, step.free, step.affine_parts, step.partner_slopes)
    places, is_above = np.divmod(step.line_sides, 2)
    below, above = residual_bands(basis.curves, step.free[places], step.lines[:, 0]).T
    if not np.all(np.where(is_above, above <= step.lines[:, 1], below >= step.lines[:, 1])):
        raise RejectedError("a line does not bound its residual")
    is_shown = np.zeros(len(step.free), bool)
    show_quadratics(basis.curves, step.free, step.quadratics, _MOST_TRIES, is_shown)
    if not is_shown.all():
        raise RejectedError("a neuron's quadratic may be negative")
    required = required_rows(basis, assumed_atoms(gates, step.wire), bounds.cuts[: step.cut_count])
    form, mass = quadratic_form(basis, required, step)
    # Soundness: a term is rounded in two inequalities, in two sums over those, and in one over the free.
    roundings = 2 * (layers.inputs + len(required[0]) + len(places)) + len(step.free) + 32
    return float(_maximum(form, basis.sizes) + _rounding(np.array(mass), roundings))


def take_step(cursor: ProofCursor, statement: Statement, facts: Facts) -> None:
    """Reads the operands, and makes the wire false if the sum is negative."""
    step = read_step(cursor, statement, len(facts.cuts))
    bounds = Bounds(facts.low, facts.high, facts.error, facts.cuts)
    if not facts.empty[0] and highest_sum(statement.layers, statement.gates, bounds, step) < 0:
        facts.is_false[step.wire] = 1

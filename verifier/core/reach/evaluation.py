"""Runs a program on Taylor models.

Each variable's error is its own, plus fixed slopes times the errors of what it reads. So behind wide layers
back-substitution bounds it far better than intervals do, as in a zonotope with a generator for each neuron.
"""

from verifier.core.network.activations import Activation
from verifier.core.reach.functions import (
    apply_ceiling,
    apply_smooth,
    apply_unstable_relu,
    ends,
    is_outside_domain,
)
from verifier.core.reach.models import LARGEST, Table, clear_row, multiply, spread, up
from verifier.core.reach.program import Program
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, broadcast, load, mask_above, multiply_add, splat, store, total

DONE, UNBOUNDED, UNDEFINED = -1, -2, -3
"""How a run ends, unless it stops at a step."""
_ADJOINT_ERROR = 2.0**-28
"""Soundness: of a row's error by intervals. It covers the rounding of back-substitution through that row."""

# Tuning: no verdict's soundness depends on these.
_NOTABLE_ERROR = 1 / 16
"""Of a neuron's spread. A smaller error is not worth a back-substitution."""


@inline
def _finish_row(program: Program, table: Table, i: int, passed_on: float, added: float) -> None:
    table.coefficients[i, 0] += program.bias[i]
    table.own_errors[i] = up(added + program.bias_errors[i] + _ADJOINT_ERROR * passed_on)
    table.errors[i] = up(passed_on + table.own_errors[i])


@inline
def _sparse_row(program: Program, table: Table, i: int, width: int) -> None:
    rows, stride = table.coefficients, table.coefficients.shape[1]
    entries = range(program.row_starts[i], program.row_starts[i + 1])
    for k in range(0, width, LANES):
        lanes = splat(0.0)
        for at in entries:
            lanes = multiply_add(
                broadcast(program.weights, at), load(rows, program.columns[at] * stride + k), lanes
            )
        store(rows, i * stride + k, lanes)
    passed_on = added = 0.0
    for at in entries:
        passed_on += abs(program.weights[at]) * table.errors[program.columns[at]]
        added += program.weight_errors[at] * table.sizes[program.columns[at]]
    _finish_row(program, table, i, passed_on, added)


@routine
def dense_products(program: Program, table: Table, start: int, end: int, width: int, live: int) -> None:
    """Multiplies a dense layer's weights by the rows of the first `live` variables that are listed."""
    rows, stride, weights = table.coefficients, table.coefficients.shape[1], program.weights
    first = program.columns[program.row_starts[start]]
    for k in range(0, width, LANES):
        for i in range(start, end, 4):
            i1, i2, i3 = min(i + 1, end - 1), min(i + 2, end - 1), min(i + 3, end - 1)
            at0, at1 = program.row_starts[i] - first, program.row_starts[i1] - first
            at2, at3 = program.row_starts[i2] - first, program.row_starts[i3] - first
            a = b = c = d = splat(0.0)
            for position in range(live):
                j = table.listed[position]
                x = load(rows, j * stride + k)
                a = multiply_add(broadcast(weights, at0 + j), x, a)
                b = multiply_add(broadcast(weights, at1 + j), x, b)
                c = multiply_add(broadcast(weights, at2 + j), x, c)
                d = multiply_add(broadcast(weights, at3 + j), x, d)
            store(rows, i * stride + k, a)
            store(rows, i1 * stride + k, b)
            store(rows, i2 * stride + k, c)
            store(rows, i3 * stride + k, d)


@routine
def _dense_rows(program: Program, table: Table, start: int, end: int, width: int) -> None:
    first, live = program.columns[program.row_starts[start]], 0
    for j in range(first, start):
        table.listed[live] = j
        live += table.sizes[j] > 0
    dense_products(program, table, start, end, width, live)
    for j in range(start, start + LANES):  # The padding's weights are zero, and must not meet a NaN.
        table.sizes[j] = table.errors[j] = 0.0
    for i in range(end - 1, start - 1, -1):
        passed_on = added = splat(0.0)
        for k in range(0, program.row_starts[i + 1] - program.row_starts[i], LANES):
            at = program.row_starts[i] + k
            passed_on = multiply_add(abs(load(program.weights, at)), load(table.errors, first + k), passed_on)
            added = multiply_add(load(program.weight_errors, at), load(table.sizes, first + k), added)
        _finish_row(program, table, i, total(passed_on), total(added))


@inline
def _substitute_row(program: Program, table: Table, i: int, end: int) -> None:
    """Moves the adjoint of pre-activation i onto the variables before `end` that it reads."""
    adjoint = load(table.adjoints, LANES * i)
    for at in range(program.row_starts[i], program.row_starts[i + 1]):
        j = program.columns[at]
        if j < end:
            term = multiply_add(broadcast(program.weights, at), adjoint, load(table.adjoints, LANES * j))
            store(table.adjoints, LANES * j, term)


@routine
def _tighten_errors(program: Program, table: Table, start: int, first: int, count: int) -> None:
    """Bounds the errors of some listed pre-activations of the layer at `start` by back-substitution."""
    adjoints, zero = table.adjoints, splat(0.0)
    for j in range(start):
        store(adjoints, LANES * j, zero)
    for lane in range(count):
        i = table.listed[first + lane]
        store(adjoints, LANES * i, zero)
        adjoints[i, lane] = 1.0
        _substitute_row(program, table, i, start)
    bounds = zero
    for j in range(start - 1, -1, -1):
        adjoint = load(adjoints, LANES * j)
        if table.errors[j] > 0 and mask_above(abs(adjoint), zero):
            bounds = multiply_add(abs(adjoint), broadcast(table.own_errors, j), bounds)
            partner = program.partners[j]
            if partner >= 0:
                along = multiply_add(
                    adjoint, broadcast(table.partner_slopes, j), load(adjoints, LANES * partner)
                )
                store(adjoints, LANES * partner, along)
            if j >= program.inputs and table.slopes[j] != 0:
                store(adjoints, LANES * j, adjoint * broadcast(table.slopes, j))
                _substitute_row(program, table, j, j)
    store(adjoints, 0, bounds)
    for lane in range(count):
        i = table.listed[first + lane]
        table.errors[i] = min(table.errors[i], up(adjoints[0, lane] + table.own_errors[i]))


@routine
def _tighten_layer(program: Program, table: Table, start: int, end: int, width: int) -> None:
    count = 0
    for i in range(start, end):
        size, error, kind = spread(table.coefficients, i, width), table.errors[i], program.activations[i]
        is_stable = (
            kind in (Activation.RELU, Activation.STEP) and abs(table.coefficients[i, 0]) > size + error
        )
        if not is_stable and (error > _NOTABLE_ERROR * size or end - start <= LANES):
            table.listed[count] = i
            count += 1
    for first in range(0, count, LANES):
        _tighten_errors(program, table, start, first, min(LANES, count - first))


@inline
def _set_constant(table: Table, i: int, width: int, value: float, error: float) -> None:
    clear_row(table.coefficients, i, width)
    table.coefficients[i, 0], table.slopes[i] = value, 0.0
    table.errors[i], table.own_errors[i], table.sizes[i] = error, error, abs(value) + error


@inline
def _activate(program: Program, table: Table, i: int, width: int, stops: bool) -> int:
    """Replaces a pre-activation's model by the value's. With `stops`, it returns i at an unstable step."""
    kind, centre, error = program.activations[i], table.coefficients[i, 0], table.errors[i]
    radius = up(spread(table.coefficients, i, width) + error)
    if not abs(centre) + radius < LARGEST:
        return UNBOUNDED
    if kind == Activation.STEP:
        side = 1 if centre > radius else -1 if centre <= -radius else table.sides[i]
        if stops and not side:
            return i
        _set_constant(table, i, width, (side + 1) / 2, 0.0 if side else 0.5)
        return DONE
    if kind == Activation.RELU and centre <= -radius:
        _set_constant(table, i, width, 0.0, 0.0)
        return DONE
    if kind in (Activation.IDENTITY, Activation.FACTOR) or (kind == Activation.RELU and centre >= radius):
        table.slopes[i], table.sizes[i] = 1.0, up(abs(centre) + radius)
        return DONE
    from_partner, spare = 0.0, len(table.coefficients) - 2
    for k in range(1, len(table.added_error)):
        table.coefficients[spare, k] = abs(table.coefficients[i, k]) / radius
    if kind == Activation.PRODUCT:
        added = multiply(table, i, program.partners[i], width, radius)
        from_partner = abs(centre) * table.errors[program.partners[i]]
    elif kind == Activation.RELU:
        added = apply_unstable_relu(table, i, width, radius)
    elif kind == Activation.CEIL:
        added = apply_ceiling(table, i, width, radius)
    else:
        low, high = ends(centre, radius)
        if not program.is_defined and is_outside_domain(kind, low, high):
            return UNDEFINED
        added = apply_smooth(table, i, width, radius, kind, program.roundoffs[i])
    table.added_error[0] += added
    for k in range(1, len(table.added_error)):
        table.added_error[k] += added * table.coefficients[spare, k]
    slope = abs(table.slopes[i])
    passed_on = slope * error + from_partner
    table.own_errors[i] = up(slope * table.own_errors[i] + added + _ADJOINT_ERROR * passed_on)
    table.errors[i] = up(passed_on + added)
    table.sizes[i] = up(
        abs(table.coefficients[i, 0]) + spread(table.coefficients, i, width) + table.errors[i]
    )
    return DONE if table.sizes[i] < LARGEST else UNBOUNDED


@routine
def run(program: Program, table: Table, width: int, layers: int, stops: bool) -> int:
    """Computes the first so many layers from the inputs' coefficients and errors.

    With `stops`, it returns the first step that may be on either side, and leaves its pre-activation there.
    """
    for k in range(len(table.added_error)):
        table.added_error[k] = 0.0
    for j in range(program.inputs):
        table.own_errors[j] = table.errors[j]
        size = abs(table.coefficients[j, 0]) + spread(table.coefficients, j, width) + table.errors[j]
        if not size < LARGEST:
            return UNBOUNDED
        table.sizes[j] = up(size)
    for layer in range(layers):
        start, end = program.layer_starts[layer], program.layer_starts[layer + 1]
        if program.is_dense[layer]:
            _dense_rows(program, table, start, end, width)
        else:
            for i in range(start, end):
                _sparse_row(program, table, i, width)
        if program.follows_dense[layer]:
            _tighten_layer(program, table, start, end, width)
        for i in range(start, end):
            outcome = _activate(program, table, i, width, stops)
            if outcome != DONE:
                return outcome
    return DONE

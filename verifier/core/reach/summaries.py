"""Puts one column, a summary, for all generators of a row, so that a program's cost does not grow with them.

A summary multiplies a number from -1 to 1 too, which `expand` writes out in the generators again. So only the
ranges of nonlinear terms are wider.
"""

from verifier.core.network.layers import ROUNDOFF
from verifier.core.reach.models import Table, add_row, clear_row, copy_row, spread, up
from verifier.core.reach.sets import LEAST_SQUARE, Sets, load_inputs, width_of
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, load, multiply_add, splat, total
from verifier.runtime.arrays import Floats

# Tuning: but changing these invalidates stored certificates.
_MOST_PRODUCTS = 96
"""Of a parameter and a summary. A workspace has room for them."""
_WORTH_CUTTING = 0.75
"""A cut loses the dependence on the start, so it must leave at most this share."""
_NEARLY_PARALLEL = 0.75
"""The squared cosine from which one row's generators are written in terms of another's."""


@inline
def _dot(rows: Floats, i: int, j: int, width: int) -> float:
    lanes = splat(0.0)
    for k in range(0, width, LANES):
        lanes = multiply_add(load(rows, i * rows.shape[1] + k), load(rows, j * rows.shape[1] + k), lanes)
    return total(lanes)


@routine
def _share_summaries(table: Table, sets: Sets, i: int, width: int) -> float:
    """Takes multiples of nearly parallel earlier rows out of basis row i, and returns their size.

    A policy of high gain takes the difference of such rows, which separate summaries would make far wider.
    """
    basis, size = sets.basis, 0.0
    sets.lengths[i] = _dot(basis, i, i, width)
    for k in range(i):
        product = _dot(basis, i, k, width)
        if product * product > _NEARLY_PARALLEL * sets.lengths[i] * sets.lengths[k] > LEAST_SQUARE:
            factor = product / sets.lengths[k]
            add_row(basis, i, basis, k, width, -factor)
            table.coefficients[i, sets.time_column + 1 + k] = factor * sets.summaries[k]
            size, sets.lengths[i] = size + abs(factor) * sets.summaries[k], _dot(basis, i, i, width)
    return size


@routine
def load_briefly(table: Table, sets: Sets, s: int, read: int, is_curved: bool) -> int:
    """Makes the set the inputs of a program, with summaries if they save columns, and returns its width.

    A policy names how many rows it reads; the later ones must be zero. If it is curved, the models keep the
    products of parameters and summaries, which then cancel between neurons before they count as errors.
    """
    first, count, columns = sets.time_column + 1, read or sets.rows, width_of(sets, s)
    has_products = is_curved and 0 < read * table.parameters <= _MOST_PRODUCTS
    if not has_products and sets.used[s] < first + LANES + 2 * sets.rows:
        sets.layout[0] = 0
        return load_inputs(table, sets, s)
    sets.layout[0], sets.layout[1] = count, first + count * (1 + table.parameters * has_products)
    table.summaries[0], table.summaries[1] = first, count * has_products
    width = int((sets.layout[1] + LANES - 1) // LANES * LANES)
    for i in range(sets.rows):
        clear_row(table.coefficients, i, width)
        table.errors[i] = 0.0
    for i in range(count):
        copy_row(sets.basis, i, sets.coefficients, s * sets.rows + i, columns)
        for k in range(first):
            table.coefficients[i, k], sets.basis[i, k] = sets.basis[i, k], 0.0
        size = _share_summaries(table, sets, i, columns) if read else 0.0
        table.coefficients[i, first + i] = sets.summaries[i] = spread(sets.basis, i, columns)
        rounding = 2 * (i + 2) * ROUNDOFF * (size + sets.summaries[i])
        table.errors[i] = up(sets.errors[s * sets.rows + i] + rounding)
    return width


@routine
def expand(target: Floats, i: int, source: Floats, j: int, sets: Sets, s: int) -> float:
    """Writes a model that comes from `load_briefly` in the set's columns. Returns the added error."""
    width, first, count, size, products = width_of(sets, s), sets.time_column + 1, sets.layout[0], 0.0, 0.0
    if not count:
        copy_row(target, i, source, j, width)
        return 0.0
    clear_row(target, i, width)
    for k in range(count):
        if source[j, first + k] != 0:
            size += abs(source[j, first + k])
            add_row(target, i, sets.basis, k, width, source[j, first + k] / sets.summaries[k])
    for k in range(first):
        target[i, k] = source[j, k]
    for k in range(first + count, sets.layout[1]):
        products += abs(source[j, k])
    return up(products + (sets.rows + 4) * ROUNDOFF * size)


@routine
def cut(sets: Sets, s: int, table: Table, step: int, side: int) -> None:
    """Shrinks the set towards its part where a step's pre-activation z has this sign.

    There z is within `radius` of `middle`, so adding any multiple of `middle + radius * new - z` to a row
    keeps each such point (Alamo, Bravo and Camacho 2005). The multiples are those of least squares.
    There must be room for a generator.
    """
    width, model, z = width_of(sets, s), sets.expanded, 0
    error = table.errors[step] + expand(model, z, table.coefficients, step, sets, s)
    centre, size = model[z, 0], spread(model, z, width)
    near, far = -side * error, centre + side * size
    middle = (near + far) / 2
    radius = up(abs(far - near) / 2 + 4 * ROUNDOFF * (abs(centre) + size + error))
    length = 0.0
    for k in range(1, sets.used[s]):
        length += model[z, k] * model[z, k]
    if not (radius < _WORTH_CUTTING * size and length > LEAST_SQUARE):
        return
    for i in range(s * sets.rows, (s + 1) * sets.rows):
        factor = 0.0
        for k in range(1, sets.used[s]):
            factor += sets.coefficients[i, k] * model[z, k] / length
        terms = abs(sets.coefficients[i, 0]) + spread(sets.coefficients, i, width)
        terms += abs(factor) * (abs(centre) + size + abs(middle) + radius)
        add_row(sets.coefficients, i, model, z, width, -factor)
        sets.coefficients[i, 0] += factor * middle
        sets.coefficients[i, sets.used[s]] = factor * radius
        sets.errors[i] = up(sets.errors[i] + 8 * ROUNDOFF * terms)
    sets.used[s] += 1

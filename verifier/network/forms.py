"""Affine functions of the kernels' variables, with every error that they have picked up.

Variable 0 is the constant 1. docs/soundness.md derives the bounds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce

import numpy as np

from verifier.arrays import Floats, Fractions, Indices
from verifier.network.ir import IRRATIONAL_RADIUS
from verifier.network.layers import ROUNDOFF, UNDERFLOW
from verifier.network.number_types import NumberType
from verifier.network.rationals import Rationals, from_matrix, to_fractions, to_matrix
from verifier.network.sizes import require_room

_SAFE_PRODUCT = 2.0**-800
"""Products above this neither underflow nor make their error terms underflow."""
_SHORT_RUN = 64


@dataclass(frozen=True, eq=False)
class Picks:
    """Variables as they are. Wide layers would waste time and memory on an identity matrix."""

    variables: Indices

    def __len__(self) -> int:
        return len(self.variables)


@dataclass(frozen=True, eq=False)
class Form:
    """Row i is `value[i] @ variables[columns]`, with coefficients true to within `error`.

    The deployed model's result is off by at most `(noise + expm1(growth) * terms) @ abs(variables)`. `terms`
    adds up the sizes of all that went into the current run of rounded steps, and `growth` their roundoffs.
    That bound holds for every order and grouping of the run, so a runtime may fuse its steps.
    """

    columns: Indices
    value: Floats
    error: Floats
    noise: Floats
    terms: Floats
    growth: Floats
    exact: Callable[[], Fractions] = field(repr=False)

    def __len__(self) -> int:
        return len(self.value)

    @property
    def is_constant(self) -> bool:
        return not self.columns.any()


def _fresh(
    columns: Indices, value: Floats, error: Floats, noise: Floats, exact: Callable[[], Fractions]
) -> Form:
    """A form that starts a new run."""
    terms = np.abs(value) + error + noise
    return Form(columns, value, error, noise, terms, np.zeros((len(value), 1)), cache(exact))


def constant(values: Rationals) -> Form:
    value, error = values.nearest[:, None], values.error[:, None]
    return _fresh(
        np.zeros(1, np.int64), value, error, np.zeros_like(value), lambda: values.fractions[:, None]
    )


def dense(x: Form | Picks) -> Form:
    if isinstance(x, Form):
        return x
    columns = np.unique(x.variables)
    require_room(len(x) * len(columns))
    value = (x.variables[:, None] == columns).astype(np.float64)
    return _fresh(columns, value, np.zeros_like(value), np.zeros_like(value), lambda: to_fractions(value))


def settled(x: Form | Picks) -> Form:
    """Ends the run: the value now exists as one number, whatever is done with it next."""
    x = dense(x)
    if not x.growth.any():
        return x
    return _fresh(x.columns, x.value, x.error, x.noise + np.expm1(x.growth) * x.terms, x.exact)


def blurred(x: Form | Picks, absolute: float, relative: float) -> Form:
    """The same value, which the model may miss by a further `absolute + relative * abs(value)`."""
    x = widened(settled(x), np.zeros(1, np.int64))
    noise = x.noise + relative * x.terms
    noise[:, 0] += absolute
    return _fresh(x.columns, x.value, x.error, noise, x.exact)


def widened(x: Form, more: Indices) -> Form:
    """The same form with columns for more variables."""
    columns = np.union1d(x.columns, more)
    if len(columns) == len(x.columns):
        return x
    require_room(len(x) * len(columns))
    places = as_run(np.searchsorted(columns, x.columns))

    def spread(matrix: np.ndarray) -> np.ndarray:
        wide = np.zeros((len(matrix), len(columns)), matrix.dtype)
        wide[:, places] = matrix
        return wide

    value, error, noise, terms = (spread(matrix) for matrix in (x.value, x.error, x.noise, x.terms))
    return Form(columns, value, error, noise, terms, x.growth, cache(lambda: spread(x.exact())))


def as_run(places: Indices) -> Indices | slice:
    """Columns that lie side by side are copied many times faster as a slice."""
    is_run = len(places) > _SHORT_RUN and bool(np.all(np.diff(places) == 1))
    return slice(places[0], places[-1] + 1) if is_run else places


def rows(x: Form, index: Indices) -> Form:
    require_room(len(index) * len(x.columns))
    return Form(
        x.columns,
        x.value[index],
        x.error[index],
        x.noise[index],
        x.terms[index],
        x.growth[index],
        cache(lambda: x.exact()[index]),
    )


def stacked(parts: Sequence[Form]) -> Form:
    if len(parts) == 1:
        return parts[0]
    columns = reduce(np.union1d, (part.columns for part in parts))
    require_room(sum(map(len, parts)) * len(columns))
    wide = [widened(part, columns) for part in parts]
    return Form(
        columns,
        np.concatenate([part.value for part in wide]),
        np.concatenate([part.error for part in wide]),
        np.concatenate([part.noise for part in wide]),
        np.concatenate([part.terms for part in wide]),
        np.concatenate([part.growth for part in wide]),
        cache(lambda: np.concatenate([part.exact() for part in wide])),
    )


def gather(sources: Sequence[Form | Picks], index: Indices) -> Form | Picks:
    picked = [source.variables for source in sources if isinstance(source, Picks)]
    if len(picked) == len(sources):
        return Picks(np.concatenate(picked)[index])
    starts = np.cumsum([0, *map(len, sources)])
    owners = np.searchsorted(starts, index, side="right") - 1
    parts = []
    for owner in np.unique(owners):
        source, wanted = sources[owner], index[owners == owner] - starts[owner]
        parts.append(rows(source, wanted) if isinstance(source, Form) else dense(gather([source], wanted)))
    if len(parts) == 1:
        return parts[0]
    return rows(stacked(parts), np.argsort(np.argsort(owners, kind="stable")))


def _rounded(x: Form, number_type: NumberType, roundings: Floats | int) -> Form:
    """Adds roundings to the run. Each may also lose a subnormal result, or a subnormal fused weight."""
    if number_type is NumberType.EXACT:
        return x
    x = widened(x, np.zeros(1, np.int64))
    lost = number_type.smallest_normal * (x.terms > 0)
    lost[:, :1] += number_type.smallest_normal * 2 * roundings
    growth = x.growth + roundings * number_type.roundoff
    return replace(x, noise=x.noise + lost, terms=x.terms + lost, growth=growth)


def _flushed(sizes: Floats, number_type: NumberType) -> Floats:
    """The constants that a runtime may take for zero."""
    return np.where(sizes < number_type.smallest_normal, sizes, 0.0)


def _underflow(factors: Floats, *others: Floats) -> float:
    """What products of these sizes may lose to underflow: nothing, for any sensible model."""
    least, *rest = (float(m.min(initial=1.0, where=m > 0)) for m in (factors, *others))
    return UNDERFLOW if least * min(rest) < _SAFE_PRODUCT else 0.0


def add(x: Form | Picks, y: Form | Picks, number_type: NumberType = NumberType.EXACT) -> Form:
    x, y = (settled(x), settled(y)) if number_type is NumberType.EXACT else (dense(x), dense(y))
    a, b = widened(x, y.columns), widened(y, x.columns)
    require_room(a.value.size)
    value = a.value + b.value
    # Knuth's two-sum gives the rounding error itself, so exact sums stay known as exact.
    from_b = value - a.value
    error = a.error + b.error + np.abs((a.value - (value - from_b)) + (b.value - from_b))
    exact = cache(lambda: a.exact() + b.exact())
    if number_type is NumberType.EXACT:
        return _fresh(a.columns, value, error, a.noise + b.noise, exact)
    total = Form(a.columns, value, error, a.noise + b.noise, a.terms + b.terms, a.growth + b.growth, exact)
    return _rounded(total, number_type, 1)


def scale(
    x: Form | Picks, factors: Rationals, number_type: NumberType = NumberType.EXACT, irrational: bool = False
) -> Form:
    x = dense(x)
    require_room(x.value.size)
    nearest = factors.nearest[:, None]
    doubt = np.abs(nearest) * (2 * float(IRRATIONAL_RADIUS) * irrational)
    off = factors.error[:, None] + doubt
    size, magnitude = np.abs(nearest) + off, np.abs(x.value)
    value = x.value * nearest
    is_power_of_two = np.abs(np.frexp(nearest)[0]) == 0.5
    error = size * x.error + off * magnitude + ROUNDOFF * np.abs(value) * ~is_power_of_two
    lost = _underflow(size, magnitude, x.error)
    noise = size * x.noise + doubt * (magnitude + x.error) + _underflow(size, x.noise)
    noise += _flushed(size, number_type) * x.terms
    exact = cache(lambda: x.exact() * factors.fractions[:, None])
    scaled = Form(
        x.columns,
        value,
        error + lost,
        noise,
        size * x.terms + _underflow(size, x.terms) + lost,
        x.growth,
        exact,
    )
    if np.all(size == 1) and not off.any() and not irrational:
        return scaled
    # A runtime may round the factor on its way: as a reciprocal, or as scale / sqrt(variance + epsilon).
    return _rounded(scaled, number_type, 6)


def linear(x: Form | Picks, weights: Rationals, number_type: NumberType = NumberType.EXACT) -> Form:
    if isinstance(x, Picks) and np.all(np.diff(x.variables) > 0):
        require_room(weights.nearest.size)
        zero = np.zeros(weights.shape)
        result = _fresh(x.variables, weights.nearest, weights.error, zero, lambda: weights.fractions)
    else:
        operand = settled(x)
        require_room(weights.shape[0] * len(operand.columns))
        size, magnitude = np.abs(weights.nearest) + weights.error, np.abs(operand.value)
        error = size @ (operand.error + (len(operand) + 1) * ROUNDOFF * magnitude) + weights.error @ magnitude
        lost = _underflow(size, magnitude, operand.error)
        result = Form(
            operand.columns,
            weights.nearest @ operand.value,
            error + lost,
            size @ operand.noise
            + _flushed(size, number_type) @ operand.terms
            + _underflow(size, operand.noise),
            size @ operand.terms + _underflow(size, operand.terms) + lost,
            np.zeros((len(size), 1)),
            cache(lambda: from_matrix(weights.matrix * to_matrix(operand.exact()))),
        )
    if number_type is NumberType.EXACT:
        return result
    # Adding an exact zero rounds nothing, so only the weights that are there count.
    return _rounded(result, number_type, np.count_nonzero(weights.nearest, axis=1)[:, None] + 1.0)


def negated(x: Form | Picks) -> Form:
    form = dense(x)
    return replace(form, value=-form.value, exact=cache(lambda: -form.exact()))


def subtract(x: Form | Picks, y: Form | Picks) -> Form:
    return add(x, negated(y))


def uniform(value: float, size: int) -> Rationals:
    return Rationals(np.full(size, float(value)))

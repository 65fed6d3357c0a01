"""Affine functions of the layers' variables, with bounds on our own rounding and on the deployed model's.

Variable 0 is the constant 1. The bounds are running error bounds (Higham, Accuracy and Stability of Numerical
Algorithms, 2nd edition, 2002, chapter 3); their extension to fused operations and underflow is our own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from verifier.core.network import patterns
from verifier.core.network.fusion import accumulator_of
from verifier.core.network.ir import IRRATIONAL_RADIUS
from verifier.core.network.layers import ROUNDOFF, UNDERFLOW
from verifier.core.network.matrix_product import MatrixProduct, multiply_exactly
from verifier.core.network.number_types import NumberType
from verifier.core.network.patterns import Full, Move, Pattern, Sparse
from verifier.core.network.rationals import Rationals, to_fractions
from verifier.core.network.sizes import require_room
from verifier.runtime.arrays import Floats, Fractions, Indices

_SAFE_PRODUCT = 2.0**-800
"""Soundness: products above this neither underflow nor make their error terms underflow."""
_SCALING_ROUNDINGS = 6
"""Soundness: a runtime may round a factor on its way: as a reciprocal, or `scale / sqrt(variance + e)`."""

_CONSTANT = np.zeros(1, np.int64)
"""The columns of a constant."""


@dataclass(frozen=True, eq=False)
class Variables:
    """A vector whose entries are variables. As a form it would waste an identity matrix on a wide layer."""

    numbers: Indices

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def are_in_order(self) -> bool:
        """Whether they can serve as a form's columns."""
        return bool((self.numbers[1:] > self.numbers[:-1]).all())


@dataclass(frozen=True, eq=False)
class AffineForm:
    """A vector whose real value is `exact() @ v`, where `v` holds the variables `columns`.

    A *run* is a sequence of rounded operations that a runtime may fuse, reorder and regroup. In any order,
    the deployed value is within `(runtime_error + expm1(run_roundoff) * term_sizes) @ abs(v)` of the real
    one: each term meets at most all of the run's roundings, and `prod(1 + u) - 1 <= expm1(sum(u))`.
    The four matrices, [rows, columns], and `exact()` are stored as `pattern` says.
    """

    columns: Indices
    """In rising order, so the constant comes first if it is there."""
    pattern: Pattern
    coefficients: Floats
    coefficient_error: Floats
    """How far each float64 coefficient may be from `exact()`. This is our rounding, not the model's."""
    runtime_error: Floats
    """The model's rounding in earlier runs, and its losses to underflow in this one."""
    term_sizes: Floats
    """The sizes of all that went into the current run, added up without cancellation."""
    run_roundoff: Floats
    """[rows, 1]: the sum of the roundoffs of the current run."""
    exact: Callable[[], Fractions] = field(repr=False)
    gain: float = 1.0
    """How many times as large as the variables the operands of the run's dot products may be. A fused
    weight that underflows loses that much more."""

    def __len__(self) -> int:
        return self.pattern.shape[0]

    @property
    def is_constant(self) -> bool:
        return not self.columns.any()

    @property
    def matrices(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.coefficients, self.coefficient_error, self.runtime_error, self.term_sizes


Vector = AffineForm | Variables


class _Once:
    """Like `functools.cache`, which takes longer to set up than a small form takes to compute."""

    def __init__(self, compute: Callable[[], Fractions]) -> None:
        self._compute = compute
        self._result: Fractions | None = None

    def __call__(self) -> Fractions:
        if self._result is None:
            self._result = self._compute()
        return self._result


def _new_run(
    columns: Indices,
    pattern: Pattern,
    values: Floats,
    error: Floats,
    runtime_error: Floats,
    exact: Callable[[], Fractions],
) -> AffineForm:
    """Makes a form whose run is empty, from its coefficients and their two errors."""
    sizes = np.abs(values)
    sizes += error
    sizes += runtime_error
    roundoff = np.zeros((pattern.shape[0], 1))
    return AffineForm(columns, pattern, values, error, runtime_error, sizes, roundoff, _Once(exact))


def constant(values: Rationals) -> AffineForm:
    nearest, error, pattern = values.nearest[:, None], values.error[:, None], Full((values.shape[0], 1))
    return _new_run(_CONSTANT, pattern, nearest, error, pattern.zeros(), lambda: values.fractions[:, None])


def as_form(x: Vector) -> AffineForm:
    """Writes variables as the form that picks them, and returns a form as it is."""
    if isinstance(x, AffineForm):
        return x
    columns = patterns.distinct(x.numbers)
    pattern, ones = patterns.one_per_row(np.searchsorted(columns, x.numbers), len(columns))
    return _new_run(columns, pattern, ones, pattern.zeros(), pattern.zeros(), lambda: to_fractions(ones))


def end_run(x: Vector) -> AffineForm:
    """Moves the run's rounding into `runtime_error`, for a value that the runtime must hold as one number."""
    x = as_form(x)
    if not x.run_roundoff.any():
        return x
    runtime_error = x.pattern.by_row(np.expm1(x.run_roundoff)) * x.term_sizes
    runtime_error += x.runtime_error
    return _new_run(x.columns, x.pattern, x.coefficients, x.coefficient_error, runtime_error, x.exact)


def with_error(x: Vector, absolute: Floats | float, relative: float) -> AffineForm:
    """Lets the model miss the value by a further `absolute + relative * abs(value)`."""
    x = with_constant(end_run(x))
    runtime_error = x.runtime_error + relative * x.term_sizes
    runtime_error[x.pattern.firsts] += np.reshape(absolute, (-1, 1))
    return _new_run(x.columns, x.pattern, x.coefficients, x.coefficient_error, runtime_error, x.exact)


def with_constant(x: AffineForm) -> AffineForm:
    """Gives each row an entry for the constant, which `pattern.firsts` then indexes."""
    if x.columns[0]:
        x = _widened(x, np.concatenate([_CONSTANT, x.columns]))
    return _moved(x, x.columns, *patterns.with_first_column(x.pattern))


def _widened(x: AffineForm, columns: Indices) -> AffineForm:
    """Gives the form these columns, among which are its own."""
    if len(columns) == len(x.columns):
        return x
    return _moved(x, columns, *patterns.spread(x.pattern, np.searchsorted(columns, x.columns), len(columns)))


def _moved(
    x: AffineForm, columns: Indices, pattern: Pattern, move: Move, index: Indices | slice = slice(None)
) -> AffineForm:
    """Returns the rows `index` of the form, stored in another pattern."""
    if pattern is x.pattern:
        return x
    values, error, runtime_error, sizes = map(move, x.matrices)
    roundoff, exact = x.run_roundoff[index], _Once(lambda: move(x.exact()))
    return AffineForm(columns, pattern, values, error, runtime_error, sizes, roundoff, exact, x.gain)


def _aligned(x: AffineForm, y: AffineForm) -> tuple[AffineForm, AffineForm]:
    """Gives two forms the same columns and pattern."""
    columns = patterns.distinct(np.concatenate([x.columns, y.columns]))
    x, y = _widened(x, columns), _widened(y, columns)
    pattern, from_x, from_y = patterns.union(x.pattern, y.pattern)
    return _moved(x, columns, pattern, from_x), _moved(y, columns, pattern, from_y)


def rows(x: AffineForm, index: Indices) -> AffineForm:
    if isinstance(x.pattern, Full) and len(index) == len(x) and (index == np.arange(len(x))).all():
        return x
    return _moved(x, x.columns, *patterns.take_rows(x.pattern, index), index)


def stacked(parts: Sequence[AffineForm]) -> AffineForm:
    """Puts forms one below another, over the union of their columns. Each row keeps its run."""
    if len(parts) == 1:
        return parts[0]
    columns = patterns.distinct(np.concatenate([part.columns for part in parts]))
    places = [np.searchsorted(columns, part.columns) for part in parts]
    pattern, join = patterns.stack([part.pattern for part in parts], places, len(columns))
    values, error, runtime_error, sizes = map(join, zip(*(part.matrices for part in parts), strict=True))
    roundoff, gain = np.concatenate([part.run_roundoff for part in parts]), max(part.gain for part in parts)
    exact = _Once(lambda: join([part.exact() for part in parts]))
    return AffineForm(columns, pattern, values, error, runtime_error, sizes, roundoff, exact, gain)


def gather(sources: Sequence[Vector], index: Indices) -> Vector:
    """Returns the entries `index` of the sources laid end to end."""
    numbers = [source.numbers for source in sources if isinstance(source, Variables)]
    if len(numbers) == len(sources):
        return Variables(np.concatenate(numbers)[index])
    starts = np.cumsum([0, *map(len, sources)])
    origins = np.searchsorted(starts, index, side="right") - 1
    parts = []
    for origin in np.unique(origins):
        x, wanted = sources[origin], index[origins == origin] - starts[origin]
        parts.append(rows(x, wanted) if isinstance(x, AffineForm) else as_form(gather([x], wanted)))
    if len(parts) == 1:
        return parts[0]
    return rows(stacked(parts), np.argsort(np.argsort(origins, kind="stable")))


def _rounded(x: AffineForm, number_type: NumberType, roundings: Floats | int, gain: float = 1) -> AffineForm:
    """Adds roundings to the run. Each may also lose a subnormal result, or a subnormal fused weight.

    Such a weight multiplies at most `gain` times the variables.
    """
    if number_type is NumberType.EXACT:
        return x
    x = with_constant(x)
    lost = number_type.smallest_normal * gain * (x.term_sizes > 0)
    lost[x.pattern.firsts] += number_type.smallest_normal * 2 * roundings
    roundoff = x.run_roundoff + roundings * number_type.roundoff
    runtime_error, sizes = x.runtime_error + lost, x.term_sizes + lost
    return replace(x, runtime_error=runtime_error, term_sizes=sizes, run_roundoff=roundoff)


def rounded_product(x: Vector, number_type: NumberType) -> Vector:
    """Begins a run with the rounding of a product. If a factor is constant, it is that of a scaling."""
    return x if number_type is NumberType.EXACT else _rounded(as_form(x), number_type, _SCALING_ROUNDINGS)


def _flushed(sizes: Floats, number_type: NumberType) -> Floats:
    """Returns the sizes of the subnormal constants, which a runtime may take for zero."""
    return np.where(sizes < number_type.smallest_normal, sizes, 0.0)


def _underflow(factors: Floats, *others: Floats) -> float:
    """Bounds what our own products of these sizes lose to underflow: nothing, for any sensible model."""
    least, *rest = (float(m[m > 0].min(initial=1.0)) for m in (factors, *others))
    return UNDERFLOW if least * min(rest) < _SAFE_PRODUCT else 0.0


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Returns the sum and the size of its rounding error (Knuth's TwoSum), so an exact sum has no error."""
    total = a + b
    from_b = total - a
    return total, np.abs((a - (total - from_b)) + (b - from_b))


def _shifted(x: AffineForm, shift: AffineForm) -> AffineForm:
    """Adds a constant exactly. Both forms' runs have ended."""
    require_room(x.pattern.count)
    values, error, runtime_error = x.coefficients.copy(), x.coefficient_error.copy(), x.runtime_error.copy()
    firsts = x.pattern.firsts
    values[firsts], lost = _two_sum(x.coefficients[firsts], shift.coefficients)
    error[firsts] = x.coefficient_error[firsts] + shift.coefficient_error + lost
    runtime_error[firsts] += shift.runtime_error

    def exact() -> Fractions:
        sums = x.exact().copy()
        sums[firsts] += shift.exact()
        return sums

    return _new_run(x.columns, x.pattern, values, error, runtime_error, exact)


def add(x: Vector, y: Vector, number_type: NumberType = NumberType.EXACT) -> AffineForm:
    """Adds two vectors. An exact sum ends their runs, and a rounded one joins them into one."""
    x, y = (end_run(x), end_run(y)) if number_type is NumberType.EXACT else (as_form(x), as_form(y))
    if y.is_constant and number_type is NumberType.EXACT:
        return _shifted(with_constant(x), y)
    a, b = _aligned(x, y)
    values, lost = _two_sum(a.coefficients, b.coefficients)
    error, runtime_error = a.coefficient_error + b.coefficient_error + lost, a.runtime_error + b.runtime_error
    exact = _Once(lambda: a.exact() + b.exact())
    if number_type is NumberType.EXACT:
        return _new_run(a.columns, a.pattern, values, error, runtime_error, exact)
    sizes, roundoff = a.term_sizes + b.term_sizes, a.run_roundoff + b.run_roundoff
    gain = max(a.gain, b.gain)
    total = AffineForm(a.columns, a.pattern, values, error, runtime_error, sizes, roundoff, exact, gain)
    return _rounded(total, number_type, 1)


def scale(
    x: Vector, factors: Rationals, number_type: NumberType = NumberType.EXACT, irrational: bool = False
) -> AffineForm:
    """Multiplies each entry by its factor, within the current run. A factor of 1 or -1 rounds nothing."""
    x = as_form(x)
    require_room(x.pattern.count)
    by_row = x.pattern.by_row
    nearest = by_row(factors.nearest[:, None])
    root_error = np.abs(nearest) * (2 * float(IRRATIONAL_RADIUS) * irrational)
    factor_error = by_row(factors.error[:, None]) + root_error
    size, magnitude = np.abs(nearest) + factor_error, np.abs(x.coefficients)
    values = x.coefficients * nearest
    is_inexact = np.abs(np.frexp(nearest)[0]) != 0.5  # A product with a power of two is exact.
    error = size * x.coefficient_error + factor_error * magnitude + ROUNDOFF * np.abs(values) * is_inexact
    lost = _underflow(size, magnitude, x.coefficient_error)
    runtime_error = size * x.runtime_error + root_error * (magnitude + x.coefficient_error)
    runtime_error += _underflow(size, x.runtime_error)
    runtime_error += _flushed(size, number_type) * x.term_sizes
    scaled = replace(
        x,
        coefficients=values,
        coefficient_error=error + lost,
        runtime_error=runtime_error,
        term_sizes=size * x.term_sizes + _underflow(size, x.term_sizes) + lost,
        exact=_Once(lambda: x.exact() * by_row(factors.fractions[:, None])),
    )
    if np.all(np.abs(factors.nearest) == 1) and not factors.error.any() and not irrational:
        return scaled
    return _rounded(scaled, number_type, _SCALING_ROUNDINGS, x.gain)


def times_constant(x: Vector, constant: AffineForm, number_type: NumberType) -> AffineForm:
    """Multiplies each entry by a constant that the model computes itself, and so may round or flush."""
    x, constant = with_constant(as_form(x)), with_constant(end_run(constant))
    firsts = constant.pattern.firsts
    scaled = scale(x, Rationals(constant.exact()[firsts][:, 0]), number_type)
    scaled = _rounded(scaled, number_type, 1)  # `scale` counts none for a factor that is 1 over the reals.
    factor_error = x.pattern.by_row(constant.runtime_error[firsts] + number_type.smallest_normal)
    error = factor_error * x.term_sizes + _underflow(factor_error, x.term_sizes)
    return replace(scaled, runtime_error=scaled.runtime_error + error, term_sizes=scaled.term_sizes + error)


def linear(x: Vector, weights: Rationals, number_type: NumberType = NumberType.EXACT) -> AffineForm:
    """Multiplies by a matrix. This ends the operand's run and begins a new one."""
    weights = _in_use(weights)
    pattern, stored = weights.pattern, weights.stored
    if isinstance(x, Variables) and x.are_in_order:
        require_room(pattern.count)
        zeros = pattern.zeros()
        result = _new_run(x.numbers, pattern, stored.nearest, stored.error, zeros, lambda: stored.fractions)
    else:
        operand = end_run(x)
        times = MatrixProduct(pattern, operand.pattern)
        size, magnitude = np.abs(stored.nearest) + stored.error, np.abs(operand.coefficients)
        # Our float64 product rounds each term at most once for each weight of its row.
        error = times(size, operand.coefficient_error + (pattern.longest_row + 1) * ROUNDOFF * magnitude)
        lost = _underflow(size, magnitude, operand.coefficient_error)
        runtime_error = times(size, operand.runtime_error)
        if number_type is not NumberType.EXACT:
            runtime_error += times(_flushed(size, number_type), operand.term_sizes)
        product = times.pattern
        result = AffineForm(
            columns=operand.columns,
            pattern=product,
            coefficients=times(stored.nearest, operand.coefficients),
            coefficient_error=error + times(stored.error, magnitude) + lost,
            runtime_error=runtime_error + _underflow(size, operand.runtime_error),
            term_sizes=times(size, operand.term_sizes) + _underflow(size, operand.term_sizes) + lost,
            run_roundoff=np.zeros((pattern.shape[0], 1)),
            exact=_Once(lambda: multiply_exactly(weights, operand.pattern, operand.exact(), product)),
            gain=1.0 if number_type is NumberType.EXACT else _operand_gain(operand),
        )
    return result if number_type is NumberType.EXACT else _rounded(result, number_type, _roundings(weights))


def _in_use(weights: Rationals) -> Rationals:
    """Writes out the zeros of sparse weights if this thread is `staying_full`."""
    if isinstance(weights.pattern, Sparse) and patterns.stays_full():
        return Rationals(weights.fractions if weights.stored.error.any() else weights.nearest)
    return weights


def _operand_gain(operand: AffineForm) -> float:
    return max(float(operand.pattern.column_sums(operand.term_sizes).max()), 1.0)


def with_scaled_underflow(x: AffineForm, weights: Rationals, kind: NumberType, scaling: float) -> AffineForm:
    """Allows for a scaling that is moved behind the dot product, and multiplies its losses to underflow."""
    if scaling <= 1:
        return x
    x = with_constant(x)
    lost = x.pattern.zeros()
    lost[x.pattern.firsts] = 2 * _roundings(weights) * scaling * accumulator_of(kind).smallest_normal
    return replace(x, runtime_error=x.runtime_error + lost, term_sizes=x.term_sizes + lost)


def _roundings(weights: Rationals) -> Floats:
    """Counts the roundings of each dot product, [rows, 1]. Adding an exact zero rounds nothing."""
    counts = weights.pattern.row_counts(weights.stored.nearest != 0)
    return counts[:, None].astype(np.float64) + 1


def affine(x: Vector, weights: Rationals, bias: Rationals, number_type: NumberType) -> AffineForm:
    """Computes `add(linear(x, weights), constant(bias))` with few copies, since most weights pass here."""
    if not (isinstance(x, Variables) and x.are_in_order):
        return add(linear(x, weights, number_type), constant(bias), number_type)
    weights = _in_use(weights)
    (pattern, join), stored = patterns.behind_new_column(weights.pattern), weights.stored
    values = join(bias.nearest, stored.nearest)
    error, runtime_error = pattern.zeros(), pattern.zeros()  # Unwritten zeros take no memory.
    sizes, roundoff = np.abs(values), np.zeros((pattern.shape[0], 1))
    if bias.error.any() or stored.error.any():
        error = join(bias.error, stored.error)
        sizes += error
    if number_type is not NumberType.EXACT:
        # What `_rounded` adds for the dot product, and again for the sum.
        roundings, tiny = _roundings(weights), number_type.smallest_normal
        np.multiply(sizes > 0, 2 * tiny, out=runtime_error)
        runtime_error[pattern.firsts] = tiny * (2 * roundings + 3)
        sizes += runtime_error
        roundoff = (roundings + 1) * number_type.roundoff
    columns, exact = np.append(_CONSTANT, x.numbers), _Once(lambda: join(bias.fractions, stored.fractions))
    return AffineForm(columns, pattern, values, error, runtime_error, sizes, roundoff, exact)


def negated(x: Vector) -> AffineForm:
    form = as_form(x)
    return replace(form, coefficients=-form.coefficients, exact=_Once(lambda: -form.exact()))


def subtract(x: Vector, y: Vector) -> AffineForm:
    return add(x, negated(y))


def uniform(value: float, size: int) -> Rationals:
    return Rationals(np.full(size, float(value)))

"""Exact numbers: arrays of rational constants, and conversions among floats, fractions and balls."""

import math
import sys
import threading
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat, fmpz, fmpz_mat
from numpy.typing import ArrayLike

from verifier.core.network.integer_product import LONGEST_ROW, multiply_integers
from verifier.core.network.patterns import Full, Pattern
from verifier.runtime import memory
from verifier.runtime.arrays import Flags, Floats, Fractions, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.runtime.float_mode import require_ieee_mode

Number = Any
"""A `flint.fmpq`, or a `flint.arb` ball around an irrational number. Balls compare true only if surely so."""
PRECISION = 256
"""Bits of a ball's midpoint."""
_BYTES_PER_INTEGER = 160
"""The memory that turning a float into an integer takes."""

# Tuning: no verdict's soundness depends on these.
_MANY_WEIGHTS = 2**13
"""A product with fewer is quicker term by term."""


class _HighPrecision:
    """Sets flint's precision, which threads share: the first to enter raises it, and the last restores it.

    With `ctx.workprec`, a thread that leaves would lower it under those that are still at work.
    """

    def __init__(self) -> None:
        self._lock, self._entered, self._before = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entered:
                self._before = ctx.prec
            self._entered, ctx.prec = self._entered + 1, PRECISION

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered:
                ctx.prec = self._before


high_precision = _HighPrecision()


class Rationals:
    """An immutable array of rational numbers.

    `nearest` holds the closest float64 of each and `error` bounds how far off that is. Stored weights are
    floats already, so their `fractions` are only made when exact arithmetic asks for them.
    """

    def __init__(self, values: ArrayLike | list[Any]) -> None:
        """Takes floats as the binary numbers they are, and integers and Fractions exactly."""
        require_ieee_mode()
        given = np.asarray(values)
        if given.dtype.kind == "f":
            self.nearest: Floats = given.astype(np.float64)
            if not np.isfinite(self.nearest).all():
                raise BadInputError("a constant is NaN or infinite")
            self.error: Floats = np.zeros(given.shape)
        else:
            self.fractions = to_fractions(given)
            try:
                pairs = [_nearest_and_error(value) for value in self.fractions.ravel().tolist()]
            except OverflowError:
                raise BadInputError("a constant is too large for floating point") from None
            self.nearest = np.array([nearest for nearest, _ in pairs]).reshape(given.shape)
            self.error = np.array([error for _, error in pairs]).reshape(given.shape)
        self.nearest.flags.writeable = False

    @cached_property
    def fractions(self) -> Fractions:
        return to_fractions(self.nearest)

    @cached_property
    def numbers(self) -> list[fmpq]:
        if self.error.any():
            return [*map(to_number, self.fractions.ravel().tolist())]
        values = self.nearest.ravel().tolist()
        known = {value: to_number(value) for value in set(values)}  # A broadcast constant repeats a few.
        return [known[value] for value in values]

    @cached_property
    def matrix(self) -> fmpq_mat:
        """The numbers as a flint matrix, for fast exact products. The array must have two dimensions."""
        return fmpq_mat(self.shape[0], self.shape[1], self.numbers)

    @cached_property
    def _whole_scale(self) -> int | None:
        """The exponent of a modest power of two that makes all the numbers whole floats, if any does."""
        if self.error.any() or not self.nearest.any():
            return None
        exponents = np.frexp(self.nearest[self.nearest != 0])[1]
        scale = (24 if _are_float32(self.nearest) else 53) - int(exponents.min())
        return scale if 0 <= scale < 512 and exponents.max() <= 500 else None

    def as_integers(self) -> tuple[list[int], int]:
        """Returns the numbers over one denominator: the numerators, flattened, and the denominator."""
        memory.require(self.nearest.size * _BYTES_PER_INTEGER, "exact arithmetic")  # Flint would abort.
        if (scale := self._whole_scale) is not None:
            whole = np.ldexp(self.nearest, scale).ravel()
            # Flint keeps such a number in one word, and numpy converts them all at once.
            are_short = np.abs(whole).max() < 2**62
            return whole.astype(np.int64).tolist() if are_short else [*map(int, whole.tolist())], 2**scale
        numerators, denominator = fmpq_mat(1, self.nearest.size, self.numbers).numer_denom()
        return [*map(int, numerators.entries())], int(denominator)

    @cached_property
    def over_one_denominator(self) -> tuple[fmpz_mat, fmpz]:
        """`matrix` as integers and their denominator, which is quickest to multiply with many vectors."""
        integers, denominator = self.as_integers()
        return fmpz_mat(self.shape[0], self.shape[1], integers), fmpz(denominator)

    def times_exactly(self, x: list[Number]) -> list[Number]:
        """Multiplies the matrix by a vector of fractions or balls."""
        pattern, stored = self.pattern, self.stored
        is_worth = pattern.count >= _MANY_WEIGHTS and pattern.longest_row <= LONGEST_ROW
        if is_worth and all(isinstance(v, fmpq) for v in x) and (scale := stored._whole_scale) is not None:
            column, divisor = fmpq_mat(len(x), 1, x).numer_denom()
            sums = multiply_integers(pattern, np.ldexp(stored.nearest, scale), [*map(int, column.entries())])
            denominator = divisor * 2**scale
            return [fmpq(total, denominator) for total in sums]
        return self._times_term_by_term(x)

    def _times_term_by_term(self, x: list[Number]) -> list[Number]:
        weights, denominator = self.over_one_denominator
        if all(isinstance(value, fmpq) for value in x):
            column, divisor = fmpq_mat(len(x), 1, x).numer_denom()
            return list((fmpq_mat(weights * column) / (denominator * divisor)).entries())
        return [value / denominator for value in (arb_mat(weights) * arb_mat(len(x), 1, x)).entries()]

    @property
    def pattern(self) -> Pattern:
        """Which entries of the matrix are stored."""
        return Full((self.shape[0], self.shape[1]))

    @property
    def stored(self) -> "Rationals":
        """The entries of `pattern`. Read a matrix through these two, and it costs what its non-zeros do."""
        return self

    @property
    def are_nonzero(self) -> Flags:
        return np.asarray((self.nearest != 0) | (self.error != 0))

    def row(self, index: int) -> tuple[Indices, Floats | Fractions]:
        """Returns the columns in which a row of the matrix is not zero, and its exact numbers there."""
        (columns, entries), stored = self.pattern.row(index), self.stored
        values = (stored.fractions if stored.error[entries].any() else stored.nearest)[entries]
        return columns[values != 0], values[values != 0]

    @property
    def exact_content(self) -> Any:
        """The exact numbers, as floats if they all are floats."""
        return self.fractions if self.error.any() else self.nearest

    def are_all(self, number: float) -> bool:
        return bool((self.nearest == number).all() and not self.error.any())

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out flint's matrices, which do not pickle."""
        return {name: vars(self)[name] for name in ("nearest", "error", "fractions") if name in vars(self)}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nearest.shape


def _are_float32(values: Floats) -> bool:
    with np.errstate(over="ignore", under="ignore"):
        return np.array_equal(values, values.astype(np.float32))


def _nearest_and_error(value: Fraction) -> tuple[float, float]:
    nearest = value.numerator / value.denominator
    return nearest, 0.0 if nearest.as_integer_ratio() == value.as_integer_ratio() else math.ulp(nearest)


def to_fractions(values: ArrayLike | list[Any]) -> Fractions:
    """Converts each number exactly, and keeps the shape."""
    given = np.asarray(values)
    fractions = np.empty(given.size, object)
    fractions[:] = [value if type(value) is Fraction else Fraction(value) for value in given.ravel().tolist()]
    return fractions.reshape(given.shape)


def to_matrix(values: Floats | Fractions) -> fmpq_mat:
    return fmpq_mat(values.shape[0], values.shape[1], [*map(to_number, values.ravel().tolist())])


def to_number(value: Fraction | float) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def to_fraction(ball: arb) -> Fraction:
    """Returns the ball's midpoint."""
    mantissa, exponent = map(int, ball.mid().man_exp())
    return Fraction(mantissa << max(exponent, 0), 1 << max(-exponent, 0))


def from_fmpq(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def from_matrix(matrix: fmpq_mat) -> Fractions:
    entries = np.array([from_fmpq(value) for value in matrix.entries()], object)
    return entries.reshape(matrix.nrows(), matrix.ncols())


def float_below(value: Fraction) -> float:
    """Returns the largest float64 that does not exceed the value."""
    return _quotient_below(*value.as_integer_ratio())


def float_above(value: Fraction) -> float:
    return -_quotient_below(-value.numerator, value.denominator) + 0.0


def _quotient_below(numerator: int, denominator: int) -> float:
    try:
        nearest = numerator / denominator
    except OverflowError:
        return sys.float_info.max if numerator > 0 else -math.inf
    top, bottom = nearest.as_integer_ratio()
    return nearest if top * denominator <= numerator * bottom else math.nextafter(nearest, -math.inf)

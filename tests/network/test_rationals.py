"""Conversions between floats and exact numbers, against Python's fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals, from_fmpq, to_number
from verifier.core.network.sparse_rationals import matrix_of


@given(st.lists(st.fractions() | st.floats(-1e300, 1e300).map(Fraction), min_size=1))
def test_the_error_covers_the_nearest_float_and_is_zero_only_for_floats(values):
    numbers = Rationals(values)
    for value, nearest, error in zip(values, numbers.nearest, numbers.error, strict=True):
        assert nearest == float(value)
        assert abs(Fraction(nearest) - value) <= Fraction(error)
        assert (error == 0) == (Fraction(nearest) == value)


@pytest.mark.parametrize("width", [16, 32, 64])
@given(data=st.data())
def test_one_denominator_keeps_every_weight(width, data):
    weights = data.draw(st.lists(st.floats(width=width, allow_nan=False, allow_infinity=False), min_size=1))
    integers, denominator = Rationals([weights]).over_one_denominator
    assert [Fraction(int(integer), int(denominator)) for integer in integers.entries()] == [
        *map(Fraction, weights)
    ]


@pytest.mark.parametrize("bits", [61, 62, 63, 64])
def test_weights_at_the_edge_of_a_machine_word(bits):
    largest = float(np.nextafter(np.float32(2.0 ** (bits - 24)), 0))
    integers, denominator = Rationals([[0.5, largest, -largest]]).over_one_denominator
    assert [Fraction(int(integer), int(denominator)) for integer in integers.entries()] == [
        0.5,
        largest,
        -largest,
    ]


@given(st.floats(-(2.0**127), 2.0**127, width=32), st.integers(-1, 1))
def test_rounding_beside_a_tie_goes_to_the_nearer_number(low, side):
    high = float(np.nextafter(np.float32(low), np.float32(np.inf)))
    tie = (Fraction(low) + Fraction(high)) / 2
    expected = [low, float(np.float32(float(tie))), high][side + 1]
    assert NumberType.FLOAT32.round(tie + side * Fraction(1, 2**400)) == expected


@pytest.mark.parametrize("share", [1.0, 0.1])
@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 1), (np.float32, 120), (np.float64, 300)])
def test_a_large_exact_product_equals_the_sum_of_its_terms(share, dtype, spread):
    random, shape = np.random.default_rng(spread), (int(40 / share), 256)
    weights = random.normal(size=shape) * 2.0 ** random.integers(-spread, spread, shape)
    weights = (weights * (random.random(shape) < share)).astype(dtype)
    weights[0], weights[1] = 0, -np.abs(weights).max()
    x = [
        Fraction(int(n) << int(k), 3 << 70) for n, k in random.integers((-(2**40), 0), (2**40, 200), (256, 2))
    ]
    x[:4] = [Fraction(n, 3 << 70) for n in (0, -1, 2**255 - 1, -(2**255))]
    found = matrix_of(weights).times_exactly([*map(to_number, x)])
    for row, total in zip(weights[:12].tolist(), found, strict=False):
        assert from_fmpq(total) == sum(Fraction(weight) * value for weight, value in zip(row, x, strict=True))

"""Holds every row of the table to ball arithmetic, so that a new activation is tested by being there."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from flint import arb, fmpq

from verifier.core.network import activations, build, ir
from verifier.core.network.activations import (
    OUTPUT_ACTIVATIONS,
    POLE,
    RELATIVE,
    SMOOTH,
    WAVE,
    Activation,
    runtime_error,
)
from verifier.core.network.derivative import Derivatives, Expression
from verifier.core.network.exact import enclose
from verifier.core.network.layers import ROUNDOFF
from verifier.core.network.output_thresholds import threshold_below
from verifier.core.network.rationals import high_precision, to_number
from verifier.runtime.errors import UnsupportedModelError

STEP = Fraction(1, 2**50)
SLACK = 1e-20
"""More than a central difference with this step is off."""
EVERY = pytest.mark.parametrize("activation", Activation, ids=lambda activation: activation.label)
EVERY_SMOOTH = pytest.mark.parametrize("activation", SMOOTH, ids=lambda activation: activation.label)


@pytest.fixture(autouse=True)
def _in_high_precision():
    with high_precision:
        yield


def points_of(activation):
    """A fine grid that avoids whole numbers, where there may be a kink, and points far out and close in."""
    powers = 10.0 ** np.arange(-6, 9) * (1 + 2.0**-30)
    points = np.unique([*(np.arange(-600, 600) + 0.5) / 64, *powers, *-powers])
    return points[points < 600] if activation is Activation.EXP else points


def derivatives_at(activation, x):
    """The value and three derivatives, by central differences in ball arithmetic."""
    h = arb(to_number(STEP))
    a, b, c, d, e = (activation.traits.ball(arb(x) + k * h) for k in range(-2, 3))
    return c, (d - b) / (2 * h), (d - 2 * c + b) / h**2, (e - 2 * d + 2 * b - a) / (2 * h**3)


@cache
def samples(activation):
    return [(x, *derivatives_at(activation, x)) for x in points_of(activation).tolist()]


def test_the_codes_are_those_that_have_been_released():
    names = "identity relu step tanh sigmoid erf elu softplus swish gelu gelu_tanh square"
    assert [Activation(code).label for code in range(12)] == names.split()


@EVERY
def test_floats_and_fractions_agree_with_balls(activation):
    traits, points = activation.traits, points_of(activation)
    errors = runtime_error(activation, ROUNDOFF, np.abs(points))
    if traits.growth == RELATIVE:
        errors = 16 * ROUNDOFF * np.abs(traits.value(points)) + 2.0**-1022
    rows = zip(samples(activation), traits.value(points), traits.slope(points), errors, strict=True)
    for (x, value, slope, *_), float_value, float_slope, error in rows:
        assert abs(value - float_value) <= error
        assert abs(slope - float_slope) < 1e-13 * (1 + abs(float_slope))
        if (rational := traits.rational(to_number(x))) is not None:
            assert isinstance(rational, fmpq)
            assert value.overlaps(arb(rational))


@EVERY
def test_the_bounds_hold(activation):
    traits = activation.traits
    for x, value, slope, second, third in samples(activation):
        size = np.array(abs(x))
        assert traits.range[0] <= value + SLACK
        assert value - SLACK <= traits.range[1]
        assert abs(value) - SLACK <= float(traits.value_bound(size)) * (1 + 2 * ROUNDOFF)
        assert abs(slope) - SLACK <= float(traits.slope_bound(size))
        assert abs(second) - SLACK <= traits.max_second_derivative
        assert abs(third) - SLACK <= traits.max_third_derivative
    assert traits.is_increasing == all(slope > -SLACK for _, _, slope, _, _ in samples(activation))


@EVERY
def test_a_finite_bound_on_a_derivative_means_that_the_one_before_does_not_jump_at_zero(activation):
    traits, gap = activation.traits, 2.0**-30
    if traits.least_argument == -math.inf:
        left, right = derivatives_at(activation, -gap), derivatives_at(activation, gap)
        bounds = traits.slope_bound(gap), traits.max_second_derivative, traits.max_third_derivative
        for before, after, bound in zip(left, right, bounds, strict=False):
            assert abs(after - before) - SLACK <= 2 * gap * bound
        assert not traits.is_smooth or abs(right[1] - left[1]) < 1e-6


@EVERY_SMOOTH
def test_it_is_convex_and_concave_where_the_row_says(activation):
    traits = activation.traits
    left, right = traits.convex_part
    ends = [end + side * 2e-15 for end in (left, right) if math.isfinite(end) for side in (-1, 1)]
    near_ends = [(x, *derivatives_at(activation, x)) for x in ends if traits.shape != POLE]
    for x, value, _, second, _ in [*samples(activation), *near_ends]:
        if traits.shape == WAVE:
            assert abs(second + value) < SLACK
        else:
            assert second > -SLACK if left < x < right else second < SLACK


@EVERY_SMOOTH
def test_it_turns_only_where_the_row_says(activation):
    traits = activation.traits
    if traits.shape != WAVE:
        for (x, _, before, *_), (y, _, after, *_) in itertools.pairwise(samples(activation)):
            assert not before * after < -SLACK or any(x < turn < y for turn in traits.turning_points)
    for turn in traits.turning_points:
        assert derivatives_at(activation, turn - 4e-15)[1] * derivatives_at(activation, turn + 4e-15)[1] < 0


@EVERY
def test_the_image_of_an_interval_holds_every_value_in_it(activation):
    random = np.random.default_rng(0)
    ends = np.sort(
        random.normal(size=(2, 60)) * 10 ** random.uniform(-3, 1.5, 60) + random.normal(size=60), 0
    )
    for low, high, least, most in zip(*ends, *activation.traits.image(*ends), strict=True):
        for x in np.linspace(low, high, 9):
            value = activation.traits.ball(arb(x))
            assert not value < least
            assert not value > most


@EVERY_SMOOTH
def test_the_slope_in_the_ir_is_the_derivative(activation):
    if activation.traits.slope_expression is None:
        pytest.skip("its slopes are refused")
    x = ir.Input(size=1)
    value = build.smooth(x, activation)
    node = activation.traits.slope_expression(Expression(x), Expression(value)).node
    for point, _, slope, _, _ in samples(activation)[::7]:
        if activation.traits.is_defined(point, point):
            assert abs(slope - enclose([node], [Fraction(point)])[0][0]) < 1e-15 * abs(slope) + SLACK


@pytest.mark.parametrize("activation", OUTPUT_ACTIVATIONS, ids=lambda activation: activation.label)
@pytest.mark.parametrize("gain", [Fraction(3, 7), Fraction(-5)])
def test_a_threshold_is_just_below_the_true_one(activation, gain):
    (low, high), sign = activation.traits.range, 1 if gain > 0 else -1
    assert threshold_below(activation, gain, -gain * low) is (gain > 0)
    assert threshold_below(activation, gain, -gain * high) is (gain < 0)
    for share in (Fraction(1, 10**9), Fraction(1, 3), Fraction(1, 2), Fraction(99, 100)):
        offset = -gain * (low + share * (high - low))
        threshold = threshold_below(activation, gain, offset)
        at, above = (
            to_number(gain) * activation.traits.ball(arb(to_number(sign * t))) + to_number(offset)
            for t in (threshold, threshold + Fraction(1, 2**200))
        )
        assert not at > 0
        assert above > 0


def test_a_smooth_node_refuses_a_piecewise_linear_activation():
    with pytest.raises(ValueError, match="does not fit"):
        build.smooth(ir.Input(size=1), Activation.RELU)


def test_expressions_follow_their_operators():
    x = Expression(ir.Input(size=2))
    node = (abs(x) * 3 + -x * x.minimum(1.0) + 0.5).node
    assert enclose([node], [Fraction(-2), Fraction(4)]) == [[fmpq(5, 2), fmpq(17, 2)]]


def test_what_a_row_does_not_provide_is_refused(monkeypatch):
    partial = replace(Activation.ERF.traits, slope_expression=None)
    monkeypatch.setitem(activations._TABLE, Activation.ERF, partial)
    x = ir.Input(size=1)
    y = build.smooth(x, Activation.ERF)
    with pytest.raises(UnsupportedModelError, match="slopes through erf"):
        Derivatives(x, np.ones((1, 1))).tangent(y, build.constant(1.0))

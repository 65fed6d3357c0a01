"""The compiled ranges and relaxations of single neurons, against ball arithmetic and exact fractions."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

from verifier.core.network.activations import LEAST_DIVISOR, LEAST_LOGARITHM, RELATIVE, SMOOTH, Activation
from verifier.jit.decorators import kernel
from verifier.jit.simd import largest, splat
from verifier.prover.bounds.product import mixed_planes, product_intercepts, product_range
from verifier.prover.bounds.relaxation import ceiling_lines
from verifier.prover.bounds.smooth import smooth_range, smooth_relaxation
from verifier.prover.bounds.workspace import Relaxation, _record_type

LANDMARKS = [
    LEAST_LOGARITHM,
    *(sign * x for x in (0.0, 1.0, LEAST_DIVISOR, math.pi / 2, math.pi) for sign in (1, -1)),
]


@kernel
def relax(kind, low, high):
    return (
        (smooth_relaxation(kind, 0.0, low, high), smooth_range(kind, 0.0, low, high)),
        ceiling_lines(low, high),
    )


@kernel
def relax_product(low, high, planes, alpha):
    """Returns the slope, the partner's slope and the intercept of the plane above and of the one below."""
    above, below = product_intercepts(
        planes.partner_slope, planes.radius, planes.upper_slope, planes.partner_radius
    )
    planes.upper_intercept, planes.lower_intercept = above, below
    upper, lower = (
        mixed_planes(planes, splat(1.0), splat(alpha)),
        mixed_planes(planes, splat(-1.0), splat(alpha)),
    )
    return (
        (largest(upper[0]), largest(upper[1]), largest(upper[2])),
        (largest(lower[0]), largest(lower[1]), largest(lower[2])),
        product_range(low[0], high[0], low[1], high[1]),
    )


def random_range(random, largest=2.0):
    """Often it begins or ends at a kink, a pole or an inflection point, or very near to one."""
    start = random.normal() * 10 ** random.uniform(-3, largest - 0.5)
    if random.random() < 0.4:
        start = random.choice(LANDMARKS) + (random.random() < 0.5) * random.normal() * 10 ** random.uniform(
            -40, -3
        )
    width = (random.random() > 0.05) * 10 ** random.uniform(-14 if random.random() < 0.3 else -1, largest)
    return sorted([float(start), float(start + random.choice([-1, 1]) * width)])


seeds = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.mark.parametrize("activation", SMOOTH)
@settings(max_examples=6)
@given(seeds)
def test_lines_and_ranges_enclose_each_smooth_activation(activation, random):
    traits = activation.traits
    for _ in range(12):
        low, high = random_range(
            random, 2.0 if activation is Activation.EXP else random.choice([1, 1, 3, 12])
        )
        (upper, above, lower, below), (least, most) = relax(int(activation), low, high)[0]
        # Balls are slow, so they judge the points that floats find closest, and the landmarks.
        grid = np.linspace(low, high, 501)
        values = traits.value(grid)
        closest = [
            grid[np.argmax(sign * (values - s * grid))]
            for sign, s in ((1, upper), (-1, lower), (1, 0), (-1, 0))
        ]
        with ctx.workprec(400):
            for z in map(arb, {low, high, *closest, *np.clip(LANDMARKS, low, high)}):
                value = traits.ball(z)
                assert arb(lower) * z + below <= value <= arb(upper) * z + above, (low, high)
                assert not any((value < least, value > most)), (low, high)  # A ball may hold the limit.


@pytest.mark.parametrize("activation", SMOOTH)
def test_lines_and_ranges_touch_each_smooth_activation(activation):
    random, traits = np.random.default_rng(0), activation.traits
    for _ in range(100):
        low, high = np.sort(random.normal(size=2) * random.uniform(0.1, 4))
        (upper, above, lower, below), (least, most) = relax(int(activation), low, high)[0]
        z = np.append(np.linspace(low, high, 1001), np.clip(LANDMARKS, low, high))
        values = traits.value(z)
        leeway = (0.02 if traits.growth == RELATIVE else 0.005) * np.ptp(values) + 1e-9 * (
            1 + abs(values).max()
        )
        gaps = upper * z + above - values, values - lower * z - below, most - values, values - least
        assert np.min(gaps, axis=1).max() <= leeway, (low, high)


@given(seeds)
def test_lines_enclose_a_ceiling(random):
    low, high = random_range(random, random.choice([0.3, 1, 17]))
    upper, above, lower, below = map(Fraction, relax(int(Activation.TANH), low, high)[1])
    jumps = [math.ceil(low) + step for step in (-1, 0, Fraction(1, 10**30))] + [
        math.floor(high) + Fraction(1, 10**30)
    ]
    for z in [Fraction(low), Fraction(high), *(z for z in jumps if low <= z <= high)]:
        assert lower * z + below <= math.ceil(z) <= upper * z + above
    assert (upper - lower) * Fraction(low + high) / 2 + above - below <= 1.01 + abs(low + high) * 1e-12


@given(seeds, st.sampled_from([0.0, 0.5, 1.0]) | st.floats(0, 1))
def test_planes_and_ranges_enclose_a_product(random, alpha):
    low, high = np.array([random_range(random, random.choice([1, 20])) for _ in range(2)]).T.copy()
    centres = (low + high) / 2
    planes = np.zeros(1, _record_type(Relaxation))[0]
    planes["partner_slope"], planes["upper_slope"] = centres
    planes["radius"], planes["partner_radius"] = np.maximum(high - centres, centres - low)
    *both, (least, most) = relax_product(low, high, planes, alpha)
    gaps = []
    for z, partner in product(*(map(Fraction, ends) for ends in zip(low, high, strict=True))):
        above, below = (Fraction(a) * z + Fraction(b) * partner + Fraction(c) for a, b, c in both)
        assert below <= z * partner <= above
        assert least <= z * partner <= most
        gaps.append((above - z * partner, z * partner - below))
    assert np.min(gaps, axis=0).max() <= 1e-8 * max(-least, most) + 1e-140

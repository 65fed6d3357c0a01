"""Both checkers' lines along each smooth activation, held to ball arithmetic and to each other."""

import numpy as np
import pytest
from flint import arb, ctx

from tests.certificate.proofs import entry_point
from verifier.core.certificate.compiled.formulas import piece_from
from verifier.core.certificate.compiled.smooth import intercept
from verifier.core.certificate.reference.smooth import smooth_lines
from verifier.core.network.activations import (
    LEAST_DIVISOR,
    LEAST_LOGARITHM,
    ONE_CONVEX_PART,
    RELATIVE,
    SMOOTH,
    Activation,
)
from verifier.core.network.rationals import to_number

each_activation = pytest.mark.parametrize("activation", SMOOTH, ids=lambda activation: activation.label)
KINKS = [0.0, 1.0, -1.0, LEAST_DIVISOR, -LEAST_DIVISOR, LEAST_LOGARITHM]


@entry_point
def line_through(kind, roundoff, sign, slope, low, high):
    return intercept(kind, roundoff, sign, slope, low, high), piece_from(kind, low)


def ranges_and_slopes(activation, random):
    """Narrow and wide ranges, some of which end at a kink or span one, with tangents among the slopes."""
    for _ in range(60):
        low = random.normal() * 10 ** random.uniform(-2, 2 if activation is Activation.EXP else 2.5)
        width = 10 ** random.uniform(-9, 1.5)
        if random.random() < 0.4:
            width = 10 ** random.uniform(-14, 1)
            low = random.choice(KINKS) - width * random.choice([0, 1, random.random()])
        tangent = activation.traits.slope(np.array(low + width * random.random() ** 8))
        yield float(low), float(low + width), float(random.choice([0, 1, tangent, random.uniform(-1.2, 1.2)]))


@each_activation
def test_a_line_of_any_slope_clears_the_activation_but_only_just(activation):
    with ctx.workprec(300):
        for low, high, slope in ranges_and_slopes(activation, np.random.default_rng(0)):
            places = [*np.linspace(low, high, 40).tolist(), *(x for x in KINKS if low < x < high)]
            values = [activation.traits.ball(arb(x)) for x in places]
            gaps = [value - arb(slope) * x for value, x in zip(values, places, strict=True)]
            size = max(-low, high)
            scale = max(abs(float(value)) for value in values) + abs(slope) * size
            scale += 1e-130 if activation.traits.growth == RELATIVE else 1 + size
            lines = smooth_lines(activation, 0.0, *map(to_number, (low, high, slope, slope)))
            for sign, line in zip((1, -1), lines, strict=True):
                compiled = line_through(int(activation), 0.0, float(sign), slope, low, high)[0]
                assert not any(sign * (line.intercept - gap) < 0 for gap in gaps)
                # The prover's padding has to cover this difference.
                assert 0 <= sign * (to_number(compiled) - line.intercept) < to_number(2.0**-44 * scale)
                if high - low < 1e-3 * min(abs(low), abs(high)) and len(places) == 40:
                    clearance = min(float(sign * (compiled - gap)) for gap in gaps)
                    assert clearance < 1e-5 * scale


@pytest.mark.parametrize("activation", [Activation.SIN, Activation.COS], ids=["sin", "cos"])
@pytest.mark.parametrize("size", [1e3, 1e11, 1e13, 1e40])
def test_a_wave_of_many_periods_is_cleared_at_once(activation, size):
    for slope in (0.0, 1 / size, -1 / size):
        above, below = smooth_lines(activation, 0.0, *map(to_number, (-size, size, slope, slope)))
        for sign, line in ((1.0, above), (-1.0, below)):
            compiled = line_through(int(activation), 0.0, sign, slope, -size, size)[0]
            assert sign * float(line.intercept) == pytest.approx(1 + abs(slope) * size, abs=7 / size + 1e-5)
            assert sign * compiled >= sign * float(line.intercept) - 1e-5


@each_activation
def test_both_checkers_allow_for_the_same_runtime_error(activation):
    def widening(intercept_for):
        return float(intercept_for(2.0**-11) - intercept_for(0.0))

    ends_and_slopes = [*map(to_number, (-3.0, 2.0, 0.5, 0.5))]
    compiled = widening(lambda roundoff: line_through(int(activation), roundoff, 1.0, 0.5, -3.0, 2.0)[0])
    assert (compiled > 0) == (activation.traits.growth != RELATIVE)
    assert widening(lambda roundoff: smooth_lines(activation, roundoff, *ends_and_slopes)[0].intercept) == (
        pytest.approx(compiled)
    )


@each_activation
def test_the_activations_bend_where_the_checkers_say(activation):
    """The reference checker takes each inflection point to lie between the neighbours of its float."""
    left, right = activation.traits.convex_part
    ends = [np.nextafter(end, side) for end in (left, right) if 0 < abs(end) < np.inf for side in (-9, 9)]
    with ctx.workprec(1200):
        step = arb(2) ** -200
        for x in map(float, [*np.linspace(-9, 9, 100), *ends]):
            before, here, after = (activation.traits.ball(arb(x) + k * step) for k in (-1, 0, 1))
            bend = before + after - 2 * here
            curvature, end = line_through(int(activation), 0.0, 1.0, 0.0, x, x)[1]
            assert end > x
            if x not in KINKS and not abs(bend) < arb(2) ** -900:
                assert curvature * bend > 0
                assert activation.traits.shape != ONE_CONVEX_PART or (left < x < right) == (bend > 0)

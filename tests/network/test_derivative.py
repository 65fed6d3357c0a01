import numpy as np
import pytest

from tests.queries import applied
from verifier.core.network import build, ir
from verifier.core.network.activations import SMOOTH
from verifier.core.network.derivative import Derivatives, first_jump
from verifier.core.network.evaluate import evaluate
from verifier.network.jacobians import Jacobians

OPERATIONS = {
    **{a.label: lambda z, a=a: applied(a, z) for a in SMOOTH if a.traits.slope_expression},
    "relu": build.relu,
    "clip": lambda z: build.clip(z, -0.5, 0.7),
    "leaky": lambda z: build.leaky(z, [0.1, -1.0, 2.0]),
    "maximum": lambda z: build.maximum(z, build.gather([z], [1, 2, 0])),
    "product": lambda z: build.product(z, build.gather([z], [1, 2, 0])),
    "softmax": build.softmax,
    "log_softmax": lambda z: build.softmax(z, log=True),
    "cast": build.cast,
    "repeats": lambda z: build.gather([z, build.relu(z)], [1, 1, 3]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_derivatives_match_central_differences(name):
    random = np.random.default_rng(0)
    x, points, direction = ir.Input(size=2), random.uniform(-2, 2, (200, 2)), np.array([0.6, -0.8])
    y = x
    for width in (2, 3):
        y = OPERATIONS[name](build.affine(y, random.normal(size=(3, width)), random.normal(size=3)))
    [slope] = evaluate([Derivatives(x, points).tangent(y, build.constant(direction))], points)
    [ahead], [behind] = (evaluate([y], points + step * direction) for step in (1e-6, -1e-6))
    assert np.abs(slope).max() > 0.01
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-6)
    entries = random.integers(3, size=(200, 2))
    in_reverse = Jacobians(y, x).linearised(points)[1](entries) @ direction
    np.testing.assert_allclose(in_reverse, np.take_along_axis(slope, entries, 1), rtol=1e-6, atol=1e-9)


def test_reverse_mode_follows_the_chosen_branch():
    x = ir.Input(size=2)
    y = build.select(
        build.entry(x, 0), build.scale(build.entry(x, 1), 3.0), build.add(build.entry(x, 0), build.argmax(x))
    )
    slopes = Jacobians(y, x).linearised(np.array([[1.0, 2.0], [-1.0, 2.0]]))[1](np.zeros((2, 1), int))
    assert slopes.tolist() == [[[0, 3]], [[1, 0]]]


def test_only_the_entries_behind_a_jump_are_discontinuous():
    x = ir.Input(size=2)
    choice = build.argmax(x)
    y = build.linear(build.concat([choice, build.relu(x)]), [[0, 1, 1], [1, 0, 1]])
    assert [first_jump(y, 0), first_jump(y, 1)] == [None, choice]

import math
from fractions import Fraction

import pytest
import z3

from tests.dynamics import backed, decided, largest, real, relu_network, text, within, write
from tests.onnx_models import random_layers
from tests.queries import is_satisfiable

DROOP = [([[1], [1]], [0, -0.5]), ([[-2, -1]], [0])]
"""Its slope is 0 below 0, then -2, and -3 above 0.5."""
HIDDEN_IDENTITY = [([[1], [-1]], [0, 0]), ([[1, -1]], [0])]
"""relu(x) - relu(-x)"""
DOUBLE = [([[2]], [0])]
PLANE = {"a": [-1, 1], "b": [-1, 1]}


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ({"then": "-3 <= slope(u, x) <= 0"}, "holds"),
        ({"then": "abs(slope(u, x)) <= 3"}, "holds"),
        ({"then": "-3 < slope(u, x)"}, "violated"),
        ({"then": "slope(u, x) >= -3 + 1e-30"}, "violated"),
        ({"then": "slope(u, x) < 0"}, "violated"),
        ({"when": "x >= 0", "then": "slope(u, x) <= -2"}, "holds"),
        ({"when": "x >= -1e-30", "then": "slope(u, x) <= -2"}, "violated"),
        ({"when": "x <= 0.5", "then": "slope(u, x) >= -2"}, "holds"),
        ({"when": "x <= 0.5 + 1e-30", "then": "slope(u, x) >= -2"}, "violated"),
        ({"when": "x == 0.25", "then": "slope(u, x) == -2"}, "holds"),
        ({"when": "x == 0.5", "then": "slope(u, x) == 7"}, "vacuous"),
        ({"when": "x > 1", "then": "slope(u, x) == 7"}, "vacuous"),
        ({"when": "u <= -1", "then": "slope(u, x) == -3"}, "holds"),
        ({"when": "slope(u, x) < -2", "then": "x > 0.5"}, "holds"),
        ({"when": "slope(u, x) < -1", "then": "x > 0.5"}, "violated"),
        ({"when": "slope(u, x) > 0", "then": "x > 0.5"}, "vacuous"),
        ({"then": "slope(u, x) <= 0 and u >= -2"}, "violated"),
    ],
)
def test_a_droop_on_both_sides_of_its_limits(tmp_path, claim, verdict):
    assert decided(tmp_path, DROOP, claim).verdict == verdict


def test_a_counterexample_gives_the_slope(tmp_path):
    result = decided(tmp_path, DROOP, {"then": "slope(u, x) >= -2.5"})
    assert result.counterexample.inputs["x"] > 0.5
    assert result.to_json()["counterexample"]["slopes"] == {"slope(u, x)": -3}
    assert result.margin == -0.5


def test_a_kink_is_no_counterexample(tmp_path):
    assert decided(tmp_path, HIDDEN_IDENTITY, {"then": "slope(u, x) == 1"}).verdict == "holds"


def test_a_unit_that_is_zero_on_a_whole_region_does_not_hide_it(tmp_path):
    layers = [([[1]], [0]), ([[1]], [0]), ([[1]], [0])]
    result = decided(tmp_path, layers, {"then": "slope(u, x) >= 0.5"})
    assert result.verdict == "violated"
    assert result.counterexample.inputs["x"] < 0


def test_a_domain_that_runs_along_a_kink_has_slopes_along_it(tmp_path):
    layers = [([[1, 0], [0, 1]], [0, 2]), ([[5, 3]], [0])]
    for claim, verdict in [
        ("slope(u, b) == 3", "holds"),
        ("slope(u, b) < 3", "violated"),
        ("slope(u, a) < 9", "vacuous"),
    ]:
        assert decided(tmp_path, layers, {"then": claim}, inputs={"a": 0, "b": [-1, 1]}).verdict == verdict


def test_the_rest_of_a_claim_is_about_the_deployed_model(tmp_path):
    claim = {"then": "slope(u, x) == 1 and u <= 0.1"}
    keys = {"inputs": {"x": [-1, 0.1]}}
    assert decided(tmp_path, [([[1]], [0])], claim, **keys).verdict == "violated"
    assert decided(tmp_path, [([[1]], [0])], claim, arithmetic="real", **keys).verdict == "holds"


@pytest.mark.parametrize(
    "claim",
    [
        {"when": "slope(u, x) > 0", "then": "u <= {}"},
        {"then": "slope(u, x) <= 0 or u <= {}"},
        {"then": "u <= {} * slope(u, x)"},
    ],
)
def test_so_is_a_limit_that_hangs_on_a_slope(tmp_path, claim):
    """float32(0.1) is above 0.1."""
    for limit, arithmetic, verdict in [
        (0.1, "deployed", "violated"),
        (0.1, "real", "holds"),
        (0.1001, "deployed", "holds"),
    ]:
        own = {**claim, "then": claim["then"].format(limit)}
        path = write(
            tmp_path, HIDDEN_IDENTITY, properties=[own], inputs={"x": [-1, 0.1]}, arithmetic=arithmetic
        )
        assert backed(path).verdict == verdict


def sech2(z):
    return 1 / math.cosh(z) ** 2


@pytest.mark.parametrize(
    ("output", "when", "least", "most"),
    [
        ({"squash": "tanh"}, "x >= 0.25", 2 * sech2(2), 2 * sech2(0.5)),
        ({"squash": "tanh", "scale": -3}, "x <= -0.1", -6 * sech2(0.2), -6 * sech2(2)),
        ({"squash": "sigmoid", "offset": 1}, "x >= 0.5", sech2(1) / 2, sech2(0.5) / 2),
        ({"squash": "tanh", "clip": [0.5, 2]}, "x <= 1", 0, 1.5),
    ],
)
def test_slopes_through_a_squashing(tmp_path, output, when, least, most):
    for room, verdict in ((1e-6, "holds"), (-1e-6, "violated")):
        for then in (f"slope(u, x) >= {least - room}", f"slope(u, x) <= {most + room}"):
            result = decided(tmp_path, DOUBLE, {"when": when, "then": then}, outputs={"u": output})
            assert result.verdict == verdict, then


@pytest.mark.parametrize(
    ("layers", "then", "verdict"),
    [
        (DOUBLE, "0 <= slope(u, x) <= 2", "holds"),
        (DOUBLE, "slope(u, x) > 0", "violated"),
        (DROOP, "slope(u, x) <= 0", "holds"),
        (HIDDEN_IDENTITY, "0 < slope(u, x) <= 1", "holds"),
    ],
)
def test_limits_met_exactly_behind_a_tanh_and_a_clip(tmp_path, layers, then, verdict):
    outputs = {"u": {"squash": "tanh", "clip": 0.9}}
    assert decided(tmp_path, layers, {"then": then}, outputs=outputs).verdict == verdict


@pytest.mark.parametrize(
    ("activation", "steepest"),
    [
        ("Tanh", 2),
        ("Sigmoid", 0.5),
        ("Elu", 2),
        ("Erf", 4 / math.sqrt(math.pi)),
        ("Softplus", 2 / (1 + math.exp(-2))),
    ],
)
def test_slopes_through_smooth_layers(tmp_path, activation, steepest):
    layers = [*DOUBLE, ([[-1]], [0])]
    for share, verdict in ((1.001, "holds"), (0.999, "violated")):
        claim = {"then": f"{-share * steepest} <= slope(u, x) <= 0"}
        assert decided(tmp_path, layers, claim, activation=activation).verdict == verdict


@pytest.mark.parametrize("seed", range(10))
def test_random_networks_agree_with_z3_at_the_exact_limit(tmp_path, seed):
    layers = random_layers([2, 4, 3, 1], seed)
    if seed % 3 == 0:
        layers = [(weights, 0 * bias) for weights, bias in layers]
    a, b = z3.Reals("a b")
    _, [slope], rules = relu_network(layers, [a, b], [1, 0])
    # Inside a region no first-layer rule is zero, and a later one only if all of that layer is off.
    off = z3.And([rule < 0 for rule in rules[:4]])
    inside = [*(rule != 0 for rule in rules[:4]), *(z3.Or(rule != 0, off) for rule in rules[4:])]
    domain = [within(a, -1, 1), within(b, -1, 1), a - b <= real(0.5), *inside]
    for sign in (1, -1):
        most = largest(sign * slope, *domain)
        assert is_satisfiable(*domain, sign * slope == z3.RealVal(most))
        for limit, verdict in ((most, "holds"), (most - Fraction(1, 10**25), "violated")):
            claim = {"then": f"{sign}*slope(u, a) <= {text(limit)}"}
            assert decided(tmp_path, layers, claim, inputs=PLANE, assume="a - b <= 0.5").verdict == verdict


def test_a_clipped_input_in_front_of_smooth_layers(tmp_path):
    """No box around the clip's edge is ever small enough, so the search has to split on the edge itself."""
    inputs = {"a": {"range": [-1, 1], "normalize": {"std": 0.5, "clip": 1.5}}, "b": [-1, 1], "c": [-1, 1]}
    keys = {"inputs": inputs, "outputs": ["u", "v"], "activation": "Elu"}
    assert (
        decided(tmp_path, random_layers([3, 5, 4, 2], 3), {"then": "slope(u, a) <= 0.18"}, **keys).verdict
        == "holds"
    )

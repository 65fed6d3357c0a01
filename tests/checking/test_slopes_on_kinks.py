"""A slope counts wherever it exists, whichever neurons are on their kinks there."""

import itertools
import json
import random
from dataclasses import replace
from fractions import Fraction

import pytest

import verifier
from tests.dynamics import backed, decided, write
from tests.onnx_models import node, save_graph
from verifier.core.encodings.plan import Refinement
from verifier.core.encodings.slope.queries import SlopeQueries
from verifier.core.spec.kinds import Slopes
from verifier.prover.decide import decide
from verifier.runtime.budget import Budget

PLANE = {"a": [-1, 1], "b": [-1, 1]}
DEAD_BAND = [([[1, 0], [0, 1]], [0, 2]), ([[-1, 1], [-1, -1]], [-2, 2]), ([[100, -100]], [0])]
"""100*b, with a dead band of relu(a) around b = 0."""
CONE = [([[-2, 1], [-2, -1]], [0, 0]), ([[100, -100]], [0])]
"""Zero where 2*a >= abs(b), but 100*b where a = 0."""
IDENTITY = [([[0, 1], [0, -1]], [0, 0]), ([[1, -1]], [0])]
"""relu(b) - relu(-b)"""
UNUSED = [([[0, 1], [0, 1], [0, 1]], [0, 0, 2]), ([[1, -1, 3]], [0])]
"""3*b, and two kinks at b = 0 that cancel."""
SILENCED = [([[0, 1], [0, 1]], [0, 2]), ([[1, 0], [0, 1]], [-5, 0]), ([[1, 3]], [0])]
"""3*b, and a kink at b = 0 that feeds a neuron that is off."""
BENT = [([[1, 0], [0, 1]], [0, 2]), ([[5, 3]], [0])]
"""5*relu(a) + 3*b"""
CORNER = [([[1, -1], [1, 0], [-1, 0]], [0, 0, 0]), ([[-1, 1, -1], [1, -1, 1]], [0, 0]), ([[1, 0]], [0])]
"""relu(min(a, b)), whose two slopes add up to 1 where it is positive. At (0, 0) both are 0."""
SADDLE = [([[1, 1], [1, -1], *[[0, 1]] * 24], [0, 0, *range(5, 29)]), ([[1, -1, -1, *[0] * 23]], [5])]
"""(abs(a + b) - abs(a - b)) / 2, among too many neurons for the search where kinks meet. Both slopes are 0
at (0, 0), but one is 1 or -1 wherever there is a gradient."""
BAND = [([[1, 0], [-1, 0]], [-0.5, -0.5]), ([[1, -1]], [0])]
"""A dead band up to abs(a) = 0.5."""
RAMP = [([[1, 1]], [0]), ([[1]], [0])]
"""relu(a + b)"""
VALLEY = [([[0, 1], [0, -1]], [0, 0]), ([[1, 1]], [0])]
"""abs(b)"""
ORIGIN, STEEP = "a == 0 and b == 0", "abs(slope(u, a)) >= 0.5 or abs(slope(u, b)) >= 0.5"


def squashed(low, high, **steps):
    return {"outputs": {"u": {"squash": "tanh", "clip": [low, high], **steps}}}


CASES = [
    (DEAD_BAND, {"when": "b == 0", "then": "slope(u, b) <= 1"}, {}, "violated"),
    (DEAD_BAND, {"when": "b == 0", "then": "slope(u, b) <= 100"}, {}, "holds"),
    (DEAD_BAND, {"when": "abs(b) <= 0", "then": "slope(u, b) <= 1"}, {}, "violated"),
    (DEAD_BAND, {"when": "u == 0", "then": "slope(u, b) <= 1"}, {}, "violated"),
    (DEAD_BAND, {"when": "b == 0 or a > abs(b)", "then": "slope(u, b) <= 1"}, {}, "violated"),
    (DEAD_BAND, {"then": "slope(u, b) <= 1 or u != 0"}, {"arithmetic": "real"}, "violated"),
    (DEAD_BAND, {"when": "slope(u, b) > 1", "then": "b != 0"}, {}, "violated"),
    (DEAD_BAND, {"then": "slope(u, b) <= 1"}, {"assume": "b == 0"}, "violated"),
    (DEAD_BAND, {"then": "slope(u, b) <= 1"}, {"inputs": {"a": [-1, 1], "b": 0}}, "violated"),
    (DEAD_BAND, {"then": "slope(u, b) <= 1"}, {"inputs": {"a": {"values": [0, 1]}, "b": 0}}, "violated"),
    (CONE, {"when": "a >= abs(b)", "then": "slope(u, b) <= 1"}, {}, "violated"),
    (CONE, {"then": "slope(u, b) <= 1"}, {"assume": "a >= abs(b)"}, "violated"),
    (
        CONE,
        {"when": "a >= abs(b) and abs(slope(u, b)) >= 100", "then": "u > 1"},
        {"outputs": {"u": {"squash": "tanh"}}},
        "violated",
    ),
    (CONE, {"when": "a > abs(b)", "then": "slope(u, b) == 0"}, {}, "holds"),
    (IDENTITY, {"when": "b == 0", "then": "slope(u, b) == 1"}, {}, "holds"),
    (IDENTITY, {"when": "b == 0", "then": "slope(u, b) < 1"}, {}, "violated"),
    (
        IDENTITY,
        {"when": "b == 0", "then": "slope(u, b) < 1"},
        {"outputs": {"u": {"squash": "tanh"}}},
        "violated",
    ),
    (
        IDENTITY,
        {"when": "b == 0", "then": "slope(u, b) > 0"},
        {"outputs": {"u": {"squash": "sigmoid"}}},
        "holds",
    ),
    (
        IDENTITY,
        {"when": "b == 0", "then": "slope(u, b) < 1"},
        {"outputs": {"u": {"clip": [0, 1]}}},
        "vacuous",
    ),
    (
        IDENTITY,
        {"when": "b <= 0.5", "then": "slope(u, b) > 0"},
        {"outputs": {"u": {"clip": [-2, 0.5]}}},
        "holds",
    ),
    (
        IDENTITY,
        {"when": "u < 0.5", "then": "slope(u, b) > 0"},
        {"outputs": {"u": {"clip": [-2, 0.5]}}},
        "holds",
    ),
    (UNUSED, {"when": "b == 0", "then": "slope(u, b) == 3"}, {}, "holds"),
    (SILENCED, {"when": "b == 0", "then": "slope(u, b) == 3"}, {}, "holds"),
    (SILENCED, {"when": "b == 0", "then": "slope(u, b) < 3"}, {}, "violated"),
    (BENT, {"when": "a == 0", "then": "slope(u, a) < 9 and slope(u, b) < 3"}, {}, "violated"),
    (BENT, {"when": "a == 0", "then": "max(slope(u, a), slope(u, b)) < 3"}, {}, "violated"),
    (BENT, {"when": "a == 0", "then": "slope(u, a) < 9 and slope(u, b) == 3"}, {}, "vacuous"),
    (BENT, {"when": "a >= b and a >= -b", "then": "slope(u, a) == 5"}, {}, "holds"),
    (BENT, {"when": "a <= b and a <= -b", "then": "slope(u, a) == 0"}, {}, "holds"),
    (CORNER, {"when": "a >= 0 and b >= 0", "then": "slope(u, a) + slope(u, b) == 1"}, {}, "violated"),
    (CORNER, {"when": "a > 0 and b > 0", "then": "slope(u, a) + slope(u, b) == 1"}, {}, "holds"),
    (SADDLE, {"when": ORIGIN, "then": STEEP}, {}, "violated"),
    (SADDLE, {"then": "abs(slope(u, a)) + abs(slope(u, b)) >= 0.5"}, {}, "violated"),
    (SADDLE, {"when": "abs(slope(u, b)) <= 0.1", "then": "abs(slope(u, a)) >= 0.5"}, {}, "violated"),
    (SADDLE, {"when": "slope(u, a) == 0 and slope(u, b) == 0", "then": "abs(u) <= 1"}, {}, "holds"),
    (SADDLE, {"when": "a > 0", "then": STEEP}, {}, "holds"),
    (SADDLE, {"then": "abs(slope(u, a)) + abs(slope(u, b)) <= 1"}, {}, "holds"),
    (BENT, {"when": "a >= 0", "then": "slope(u, a) + slope(u, b) == 8"}, {}, "holds"),
    (BAND, {"when": "abs(a) >= 0.5", "then": "slope(u, a) >= 0.1"}, squashed(-0.9, 0.9), "holds"),
    (BAND, {"when": "abs(a) >= 0.5", "then": "slope(u, a) >= 0.1"}, squashed(-0.4, 0.9), "violated"),
    (BAND, {"when": "0.5 <= a <= 0.9", "then": "slope(u, a) >= 0.1"}, squashed(-0.4, 0.4), "holds"),
    (BAND, {"when": "a >= 0.5", "then": "slope(u, a) <= -1"}, squashed(0, 4, scale=-2, offset=2), "holds"),
    (BAND, {"when": "a == 0.5", "then": "slope(u, a) >= 0.1"}, squashed(-0.9, 0.9), "vacuous"),
    (BAND, {"when": "a == 0.5", "then": "slope(u, a) >= 0.1"}, squashed(0.1, 0.9), "violated"),
    (RAMP, {"when": "0 <= a + b <= 1", "then": "slope(u, a) > 0"}, squashed(-0.9, 0.9), "holds"),
    (RAMP, {"when": "a + b <= 0", "then": "slope(u, a) <= 0"}, squashed(-0.9, 0.9), "holds"),
    (VALLEY, {"when": "b == 0", "then": "slope(u, b) != 0"}, squashed(-1, 0), "violated"),
    (VALLEY, {"when": "b == 0", "then": "slope(u, b) != 0"}, squashed(0, 1), "vacuous"),
    (VALLEY, {"when": "b == 0", "then": "slope(u, b) != 0"}, squashed(0, 1, scale=-2), "violated"),
    (VALLEY, {"when": "b == 0", "then": "slope(u, b) != 0"}, squashed(-1, 0, scale=-2), "vacuous"),
]


@pytest.mark.parametrize(("layers", "claim", "keys", "verdict"), CASES)
def test_the_verdict_and_its_audit(tmp_path, layers, claim, keys, verdict):
    path = write(tmp_path, layers, properties=[claim], **{"inputs": PLANE, **keys})
    assert backed(path).verdict == verdict


def slope_queries(folder, layers, claim, **keys):
    spec = verifier.load_spec(write(folder, layers, properties=[claim], **{"inputs": PLANE, **keys}))
    return SlopeQueries(spec, spec.properties[0])


def by_any_certificate(part):
    """The verdict on the query that the recheck builds for a proof that leaves out all kinks."""
    query = part.query_for(Refinement(clauses=[*range(len(part.clauses))], knots=[], uses_lines=True))
    return decide(query, Budget.start(60, 1), explain=False).verdict


def test_no_certificate_may_leave_out_the_points_where_kinks_meet(tmp_path):
    [part] = slope_queries(tmp_path, SADDLE, {"when": ORIGIN, "then": STEEP}).parts
    assert by_any_certificate(part) == "violated"


@pytest.mark.parametrize(
    "keys",
    [{"inputs": {"a": [0, 1], "b": [0, 1]}}, {"assume": ["a >= 0", "b >= 0"]}, {"inputs": {"a": 0, "b": 0}}],
)
@pytest.mark.parametrize("when", [[], "a >= 0 and b >= 0"])
def test_the_generalised_gradient_at_a_corner_includes_the_gradients_outside(tmp_path, keys, when):
    """relu(-a) + relu(-b) is flat in the domain, but has the slope 1 as a rises and b falls from (0, 0)."""
    layers = [([[-1, 0], [0, -1]], [0, 0]), ([[1, 1]], [0])]
    for limit, verdict in ((0.5, "violated"), (1, "holds")):
        claim = {"when": when, "then": f"slope(u, a) - slope(u, b) <= {limit}"}
        [part] = slope_queries(tmp_path, layers, claim, **keys).parts
        assert by_any_certificate(part) == verdict


@pytest.mark.parametrize(
    ("then", "is_convex"),
    [
        ("A - 2*B >= 1", True),
        ("abs(A + B) <= 1 or u > 0", True),
        ("abs(A) + abs(B - a) <= 1 - abs(b)", True),
        ("(A + B)**2 + max(abs(A), B, 0) <= 1", True),
        ("min(A, B) + min(A, -abs(B)) >= 1", True),
        ("abs(A + B) >= 1", False),
        ("A + B != 1", False),
        ("A <= 1 or B <= 1", False),
        ("abs(A) - abs(B) <= 1", False),
        ("A**2 + B**2 >= 1", False),
        ("abs(abs(A) - 1) + abs(B) <= 1", False),
        ("(abs(A) - 1)**2 + B**2 <= 1", False),
        ("max(-abs(A), B) + abs(B) <= 1", False),
        ("min(A, B) + abs(B) <= 1", False),
        ("interp(A, [0, 1], [0, 1]) + B <= 1", False),
        ("A + slope(v, b) <= 1", False),
    ],
)
def test_which_claims_are_convex(tmp_path, then, is_convex):
    layers = [([[1, 1], [1, -1]], [0, 0]), ([[1, -2], [-2, 1]], [0, 0]), ([[1, -1], [1, 2]], [0, 0])]
    claim = then.replace("A", "slope(u, a)").replace("B", "slope(u, b)")
    parts = slope_queries(tmp_path, layers, claim, outputs=["u", "v"]).parts
    assert all(part.on_kinks.widening_proves for part in parts) == is_convex


@pytest.mark.parametrize(
    ("claim", "steps", "verdict"),
    [
        ({"when": "b == 0", "then": "slope(u, b) >= 0"}, {}, "holds"),
        ({"then": "slope(u, a) + slope(u, b) <= 0"}, {"squash": "tanh", "scale": -2, "clip": 1}, "holds"),
        ({"when": "slope(u, b) < 0", "then": "u <= 0"}, {}, "vacuous"),
        ({"then": "slope(u, b) > 0"}, {}, "violated"),
        ({"then": "slope(u, b) <= 0"}, {}, "violated"),
        ({"then": "slope(u, b) >= a"}, {}, "violated"),
        ({"then": "slope(u, b) >= 0"}, {"scale": -1}, "violated"),
    ],
)
def test_a_monotone_network_without_biases(tmp_path, claim, steps, verdict):
    chance, sizes = random.Random(0), (3, 12, 12, 1)
    layers = [
        ([[chance.random() for _ in range(reads)] for _ in range(size)], [0] * size)
        for reads, size in itertools.pairwise(sizes)
    ]
    path = write(tmp_path, layers, inputs={**PLANE, "c": [-1, 1]}, outputs={"u": steps}, properties=[claim])
    assert backed(path).verdict == verdict


def test_a_counterexample_on_a_kink_gives_the_slopes_that_exist(tmp_path):
    claim = {"when": "a == 0 and b == 0", "then": "slope(u, a) <= 1000 and slope(u, b) <= 1"}
    result = decided(
        tmp_path, [([[1, 0], [0, 1], [0, -1]], [0, 0, 0]), ([[1, 7, -7]], [0])], claim, inputs=PLANE
    )
    assert (result.counterexample.slopes, result.margin) == ({"slope(u, b)": 7}, -6)


def test_a_narrowed_spec(tmp_path):
    spec = verifier.load_spec(write(tmp_path, DEAD_BAND, inputs=PLANE, properties=["slope(u, b) <= 1"]))
    assert verifier.check(spec.fix({"b": 0}), jobs=1).properties[0].verdict == "violated"

    skipping = (replace(spec.properties[0], kind=Slopes(skips_kinks=True)),)
    assert (
        verifier.check(replace(spec, properties=skipping).fix({"b": 0}), jobs=1).properties[0].verdict
        == "holds"
    )


def value(layers, point, relu):
    for depth, (weights, bias) in enumerate(layers, 1):
        point = [
            sum(w * x for w, x in zip(row, point, strict=True)) + b
            for row, b in zip(weights, bias, strict=True)
        ]
        point = [*map(relu, point)] if depth < len(layers) else point
    return point[0]


def quotients(layers, a, b, step, relu):
    """The difference quotients along b, on both sides. No rule of differentiation goes into them."""
    below, here, above = (value(layers, [a, b + move], relu) for move in (-step, 0, step))
    return (here - below) / step, (above - here) / step


CONDITIONS = [
    "b == 0",
    "a == b",
    "a == -b and a <= 0",
    "a >= b and a >= -b",
    "b >= 0",
    "a == 0 and b == 0",
    "b == 1",
]
CONDITIONS += ["u == 0", "a + b >= 2", "u >= 0 and b <= 0"]
STEP = Fraction(1, 10**6)
"""Less than the distance from any point of the grid to a kink that it is not on."""
GRID = [Fraction(i, 12) for i in range(-12, 13)]


@pytest.mark.parametrize("seed", range(20))
def test_small_whole_weights_agree_with_difference_quotients(tmp_path, seed):
    chance, layers, when = random.Random(seed), [], CONDITIONS[seed % len(CONDITIONS)]
    for reads, size in ((2, 2), (4, 1), (2, 1)):
        rows = [[chance.choice([-2, -1, -1, 0, 1, 1]) for _ in range(reads)] for _ in range(size)]
        bias = [chance.choice([0, 0, 0, 1]) for _ in rows]
        # Each neuron has a mirror image, so that kinks meet, and often cancel.
        layers.append((rows + [[-w for w in row] for row in rows], bias + [-b for b in bias]))
    first, second, last = layers
    mirrored = [[a, b, -a, chance.choice([-b, -b, b])] for a, b, _, _ in second[0]]
    layers = [first, (mirrored, second[1]), ([[1, chance.choice([-1, -1, 2])]], last[1][:1])]

    def relu(x):
        return max(x, 0)

    slopes = set()
    for a, b in itertools.product(GRID, GRID):
        if eval(when, {"a": a, "b": b, "u": value(layers, [a, b], relu)}):
            left, right = quotients(layers, a, b, STEP, relu)
            slopes |= {left} & {right}

    def verdict(then):
        result = backed(write(tmp_path, layers, inputs=PLANE, properties=[{"when": when, "then": then}]))
        if found := result.counterexample:
            left, right = quotients(layers, *found.exact_inputs.values(), Fraction(1, 10**200), relu)
            assert left == right == found.slopes["slope(u, b)"]
        return result.verdict

    assert verdict(" or ".join(f"slope(u, b) == {slope}" for slope in slopes or [0])) == (
        "holds" if slopes else "vacuous"
    )
    for slope in slopes:
        assert verdict(f"slope(u, b) != {slope}") == "violated"


def median_spec(tmp_path, claim):
    """The median of a, b and c, as their sum less the largest and the smallest, beside many idle neurons."""
    nodes = [node("ReduceSum", "x", "all"), node("ReduceMax", "x", "most"), node("ReduceMin", "x", "least")]
    nodes += [node("Sub", "all most", "rest"), node("Sub", "rest least", "median")]
    nodes += [node("Gemm", "x w far", "z"), node("Relu", "z", "idle"), node("Gemm", "idle v median")]
    stored = {"w": [[1.0] * 24] * 3, "far": [-99.0] * 24, "v": [[1.0]] * 24}
    save_graph(tmp_path / "median.onnx", nodes, {"x": [1, 3]}, stored)
    spec = {"model": "median.onnx", "inputs": {"a, b, c": [1, 2]}, "outputs": ["u"], "properties": [claim]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    return tmp_path / "spec.yaml"


SUM = "slope(u, a) + slope(u, b) + slope(u, c)"


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ({"when": "a == b and b == c", "then": f"{SUM} >= 0.9"}, "violated"),
        ({"when": "a == b and b == c and c == 1.5", "then": f"{SUM} <= 0.1"}, "holds"),
        ({"when": f"{SUM} < 0.5", "then": "u >= 5"}, "violated"),
    ],
)
def test_three_slopes_count_as_they_are_where_the_when_picks_meeting_kinks(tmp_path, claim, verdict):
    """Where the three inputs are equal, each slope is 0. Everywhere else that they exist, their sum is 1."""
    assert verifier.check(median_spec(tmp_path, claim), timeout=60).verdict == verdict

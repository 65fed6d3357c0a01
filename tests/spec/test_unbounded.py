"""Unbounded ranges, where the policy, the spec's `normalize` or an assumption clips them."""

import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import verifier
from tests.dynamics import IDENTITY, backed, write
from tests.onnx_models import node, save_graph
from verifier import BadInputError
from verifier.core.network import build, ir
from verifier.core.network.exact import evaluate_exactly
from verifier.core.query.saturation import NotClippedError, saturating_box
from verifier.spec.trace import read_trace
from verifier.testing import Tester

ALL = ["-.inf", ".inf"]
CLIPPED = {"x": {"range": ALL, "normalize": {"mean": 230, "std": 5, "clip": 10}}}


def clipped_sum(folder, weights, limit=1.0, name="policy.onnx"):
    """Saves y = clip(weights . x, -limit, limit)."""
    nodes = [node("MatMul", "x w", "z", name="mix"), node("Clip", "z low high")]
    constants = {"w": [[float(weight)] for weight in weights], "low": -limit, "high": limit}
    return save_graph(folder / name, nodes, {"x": [1, len(weights)]}, constants)


def verdicts(folder, layers, *properties, **keys):
    path = write(folder, layers, properties=properties, **keys)
    return [result.verdict.value for result in verifier.check(path, timeout=60, jobs=1).properties]


STEPS = [
    lambda z, h, k: build.clip(z, k - 2, k + 1),
    lambda z, h, k: build.clip(z, k - 2, k + 1),
    lambda z, h, k: build.relu(z),
    lambda z, h, k: build.minimum(z, k),
    lambda z, h, k: build.leaky(z, [-1, Fraction(1, 8)]),
    lambda z, h, k: build.scale(z, [k, Fraction(-1, 16)]),
    lambda z, h, k: build.affine(z, [[1, k], [0, -2]], [k, 40]),
    lambda z, h, k: build.select(build.add(h, k), k, z),
    lambda z, h, k: build.select(z, h, k),
    lambda z, h, k: build.gather([z, h], [3, 0]),
    lambda z, h, k: build.maximum(z, h),
    lambda z, h, k: build.subtract(z, h),
]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(-3, 3)), max_size=4),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_nothing_changes_beyond_the_box_that_is_found(steps, is_infinite):
    nodes = [x := ir.Input(size=2)]
    for step, k in [*steps, (STEPS[0], 0)]:
        nodes.append(step(nodes[-1], nodes[len(nodes) // 2 - 1], k))
    box = np.where(np.reshape(is_infinite, (2, 2)), np.inf, 2.0) * [[-1], [1]]
    try:
        low, high = saturating_box(x, tuple(box), nodes[-1:], [])
    except NotClippedError:
        reject()
    random = np.random.default_rng(0)
    for point in (random.normal(size=(12, 2)) * 10.0 ** random.integers(0, 7, (12, 2))).clip(*box):
        far, near = (
            evaluate_exactly(nodes[-1:], [*map(Fraction, p)]) for p in (point, point.clip(low, high))
        )
        assert far == near


@pytest.mark.parametrize(
    "ends", [ALL, ["-inf", "inf"], ["\N{MINUS SIGN}∞", "+∞"], [-3.4028235e38, 3.4028235e38]]
)
def test_the_specs_own_clip(tmp_path, ends):
    inputs = {"x": {**CLIPPED["x"], "range": ends}}
    assert verdicts(tmp_path, IDENTITY, "abs(u) <= 10.01", "u <= 9.99", inputs=inputs) == [
        "holds",
        "violated",
    ]
    domain = verifier.load_spec(tmp_path / "spec.yaml").domain
    assert 170 < domain.lower[0] < 180 < 280 < domain.upper[0] < 290


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ({"when": "x >= 1e9", "then": "u <= 9"}, "violated"),
        ({"when": "x >= 1e9", "then": "u >= 9"}, "holds"),
        ({"then": "x <= 1e15 or u <= 0"}, "violated"),
        ({"then": "1000*u >= x"}, "violated"),
        ({"when": "x >= 280", "then": "slope(u, x) >= 0.1"}, "violated"),
        ({"perturb": {"x": [-50, -40]}, "when": "x >= 281", "then": "delta(u) <= -1"}, "violated"),
    ],
    ids=json.dumps,
)
def test_conditions_still_see_all_values(tmp_path, claim, verdict):
    assert verdicts(tmp_path, IDENTITY, claim, inputs=CLIPPED) == [verdict]


def test_a_clip_behind_a_sum_has_a_certificate_and_survives_overflow(tmp_path):
    clipped_sum(tmp_path, [4, 2])
    path = write(tmp_path, None, inputs={"a": ALL, "b": [-50, 50]}, properties=["abs(u) <= 1"])
    assert backed(path).verdict == "holds"
    spec = verifier.load_spec(path)
    assert spec.domain.upper[0] > 25.25
    assert spec.model.runtime.run(np.array([[3e38, -50], [-1e300, 50]])).tolist() == [[1], [-1]]


def test_an_assumption_bounds_an_input(tmp_path):
    keys = {"inputs": {"x": ALL}, "assume": ["abs(x) <= 5"]}
    assert verdicts(tmp_path, IDENTITY, "u <= 5.1", "u <= 4.9", **keys) == ["holds", "violated"]


@pytest.mark.parametrize(
    ("weights", "inputs"),
    [([2, -2], {"a, b": ALL}), ([2, 2], {"a": [0, "inf"], "b": ["-inf", 0]}), ([0, 1], {"a": ALL, "b": 0})],
)
def test_a_sum_that_may_be_nan_is_refused(tmp_path, weights, inputs):
    clipped_sum(tmp_path, weights)
    with pytest.raises(BadInputError, match=r"range of [ab] is unbounded.* MatMul node 'mix'"):
        verifier.load_spec(write(tmp_path, None, inputs=inputs))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"inputs": {"x": ALL}}, "nothing clips it"),
        ({"inputs": {"x": ".inf"}}, "not finite"),
        ({"inputs": CLIPPED, "properties": ["sin(x) <= u"]}, "nothing clips it"),
        ({"inputs": CLIPPED, "properties": ["slope(u, x) <= x"]}, "nothing clips it"),
        ({"inputs": CLIPPED, "plant": {"next": {"x": "u"}}, "properties": [{"invariant": "u < 11"}]}, "next"),
        ({"plant": {"states": {"s": ALL}, "next": {"s": "u"}}}, "not finite"),
    ],
)
def test_refusals(tmp_path, keys, cause):
    with pytest.raises(BadInputError, match=cause):
        verifier.load_spec(write(tmp_path, IDENTITY, **keys))


def test_a_difference_is_bounded_as_far_as_either_policy_changes(tmp_path):
    clipped_sum(tmp_path, [1])
    old, spec = clipped_sum(tmp_path, [1], 100.0, "old.onnx"), write(tmp_path, None, inputs={"x": ALL})
    assert verifier.diff(spec, old, timeout=60, jobs=1).outputs["u"].max.reached == 99


def test_far_values_are_in_the_domain(tmp_path):
    spec = verifier.load_spec(write(tmp_path, IDENTITY, inputs=CLIPPED, properties=["u >= 0"]))
    (tmp_path / "log.csv").write_text("x\n231\n1e6\n")
    assert read_trace(tmp_path / "log.csv", spec).points.tolist() == [[231], [spec.domain.upper[0]]]
    assert verifier.check(spec.fix({"x": 1e6}), timeout=60, jobs=1).verdict == "holds"
    with pytest.raises(BadInputError, match="a tree does not clip"):
        verifier.distill(spec, nodes=3)


def test_the_error_of_one_input_moves_the_kinks_of_another(tmp_path):
    clipped_sum(tmp_path, [1, 1])
    prop = {"perturb": {"z": [-60, -50]}, "then": "u + delta(u) <= 0"}  # It is 1 at x = 100.
    assert verdicts(tmp_path, None, prop, inputs={"x": ALL, "z": [0, 1]}) == ["violated"]


def test_a_function_is_tested_at_a_state_beyond_the_finite_end(tmp_path):
    path = write(tmp_path, IDENTITY, inputs=CLIPPED, properties=[{"then": "u <= 10"}])
    with pytest.raises(AssertionError, match="breaks"):
        Tester(path, lambda x: (x - 230) / 5).assert_meets_spec({"x": 1e6})


def test_a_point_beyond_the_finite_end_is_explained(tmp_path):
    law = verifier.explain(write(tmp_path, IDENTITY, inputs=CLIPPED), {"x": 1e6}).outputs["u"]
    assert (law.value, law.gains) == (10, {"x": 0})


@pytest.mark.parametrize("end", ["np.inf", str(np.finfo(np.float64).max), str(np.finfo(np.float32).max)])
def test_no_limit_as_gymnasium_writes_it(tmp_path, end):
    inputs = {"x": CLIPPED["x"] | {"range": [f"-{end}", end]}}
    assert verifier.load_spec(write(tmp_path, IDENTITY, inputs=inputs)).domain.upper[0] < 300


def test_an_unbounded_range_has_no_share_to_limit(tmp_path):
    keys = {"inputs": CLIPPED, "outputs": {"u": {"argmax": [0, 1]}}}
    path = write(tmp_path, [([[1], [-1]], [0, 0])], **keys)
    with pytest.raises(BadInputError, match="range of x is unbounded"):
        verifier.diff(path, tmp_path / "policy.onnx", max_share=0.1)


def test_a_cosine_distance_is_scaled_by_the_stated_range(tmp_path):
    def load(end):
        inputs = {"x": CLIPPED["x"] | {"range": [0, end]}}
        path = write(tmp_path, IDENTITY, inputs=inputs, properties=[{"max_cosine_distance": 0.9}])
        return verifier.load_spec(path)

    assert load("3.4e38").domain.upper == (34 * 10**37,)
    with pytest.raises(BadInputError, match="that of x is unbounded"):
        load(".inf")


def test_no_looser_limit_on_an_unbounded_input_is_claimed(tmp_path):
    save_graph(tmp_path / "policy.onnx", [node("Relu", "x")], {"x": [1, 1]}, dtype=np.float16)
    inputs = {"x": {"range": [299.5, "inf"], "normalize": {"mean": 299.5, "clip": 0.25}}}
    path = write(tmp_path, None, inputs=inputs, properties=["x <= 300 and u <= 1", "u <= 0.2499"])
    on_input, on_output = verifier.check(path, timeout=60, jobs=1).properties
    assert (on_input.verdict, on_input.holds_instead) == ("violated", None)
    assert on_output.holds_instead


READS_X = [([[0.125, 0]], [0])]
BESIDE_A_STATE = {"x": {"range": [0, ".inf"], "normalize": {"mean": 0, "std": 1, "clip": 1}}, "s": [-1, 1]}


def test_the_change_of_an_unbounded_input_in_a_loop_is_refused(tmp_path):
    claim = {"from": "s == 0", "steps": 3, "always": "abs(delta(x)) <= 50"}
    with pytest.raises(BadInputError, match="the range of x is unbounded"):
        verdicts(tmp_path, READS_X, claim, inputs=BESIDE_A_STATE, plant={"next": {"s": "u"}})


def test_an_unbounded_input_takes_an_observed_one_out_of_its_range(tmp_path):
    inputs = BESIDE_A_STATE | {"s": {"range": [-50, 50], "normalize": {"mean": 0, "std": 1, "clip": 1}}}
    keys = {"inputs": inputs, "plant": {"observe": {"s": "2*x"}}}
    assert verdicts(tmp_path, READS_X, {"then": "u <= 1"}, **keys) == ["violated"]


def test_a_state_between_samples_moves_the_kinks_of_an_unbounded_input(tmp_path):
    """s rises to 3 and comes back. For a large x, the area under it is 2."""
    plant = {"period": 1, "rates": {"t": 1, "s": "12 - 24*t", "area": "min(x, s)"}}
    keys = {"inputs": BESIDE_A_STATE | {"t": [0, 2], "area": [-9, 9]}, "plant": plant}
    claim = {"from": "s == 0 and t == 0 and area == 0", "steps": 1, "always": "area <= 1.9"}
    assert verdicts(tmp_path, [([[1, 0, 0, 0]], [0])], claim, **keys) == ["violated"]

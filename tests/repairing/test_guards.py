"""Guarded files, judged in onnxruntime: they meet the limits, and leave the rest of the policy alone."""

import numpy as np
import onnx
import onnxruntime
import pytest

import verifier
from tests.dynamics import backed
from tests.onnx_models import node, random_layers, save_graph
from tests.repairing.policies import POINTS, A, B, attempt, claims, repaired, run, write

pytestmark = pytest.mark.usefixtures("without_training")
LINE = np.column_stack([np.linspace(-1, 1, 4001), np.zeros(4001)]).astype(np.float32)


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Elu"])
def test_limits_are_met_and_all_else_keeps_every_bit(tmp_path, activation):
    properties = claims(("a >= 0.5", "u < -0.6"), ("a <= -0.5 and (b >= 0.5 or b <= -0.5)", "u >= 0.7"))
    result, before, after = repaired(write(tmp_path, properties, [2, 16, 16, 1], activation, "Tanh"))
    assert after[A >= 0.5].max() < -0.6
    assert after[(A <= -0.5) & (abs(B) >= 0.5)].min() >= 0.7
    away = (A < 0.45) & ((A > -0.45) | (abs(B) < 0.45))
    assert np.array_equal(after[away], before[away])
    assert [(guard.property_name, guard.outputs, guard.kind) for guard in result.guards] == [
        ("p0", ("u",), "limit"),
        ("p1", ("u",), "limit"),
    ]


def test_a_ramp_keeps_the_policy_continuous_and_has_the_width_asked_for(tmp_path):
    _, before, after = repaired(write(tmp_path, claims(("a >= 0.5", "u <= -0.5"))), LINE, ramp=0.1)
    # The output's range, 2.5, within a tenth of the input's.
    assert np.abs(np.diff(after[:, 0])).max() / 0.0005 == pytest.approx(2.5 / 0.2, rel=0.01)
    assert np.array_equal(after[LINE[:, 0] < 0.4], before[LINE[:, 0] < 0.4])


@pytest.mark.parametrize(
    ("section", "physical"),
    [
        (
            {"squash": "tanh", "scale": -2, "offset": 1, "clip": [-0.5, 3]},
            lambda y: np.clip(1 - 2 * np.tanh(y), -0.5, 3),
        ),
        ({"squash": "sigmoid", "scale": 2}, lambda y: 2 / (1 + np.exp(-y))),
        ({"scale": -0.5, "offset": 1}, lambda y: 1 - y / 2),
    ],
)
def test_a_band_around_a_curve_allows_for_the_specs_processing(tmp_path, section, physical):
    inputs = {"a": {"range": [8, 12], "normalize": {"mean": 10, "std": 2}}, "b": [-1, 1]}
    properties = claims(
        "abs(u - interp(a, [9, 9.5, 10.5, 11], [1.2, 1, 1, 0.7])) <= 0.1", ("b > 0.9", "u < 1.25")
    )
    _, before, after = repaired(write(tmp_path, properties, inputs=inputs, outputs={"u": section}))
    curve = np.interp(10 + 2 * A, [9, 9.5, 10.5, 11], [1.2, 1, 1, 0.7])
    old, new = (physical(y[:, 0].astype(float)) for y in (before, after))
    assert np.abs(new - curve).max() <= 0.1
    assert np.abs(new - np.clip(old, curve - 0.1, curve + 0.1))[B < 0.85].max() < 0.015


@pytest.mark.parametrize(("when", "applies"), [("a >= 0.9", A >= 0.9), ("a + b >= 1.5", A + B >= 1.5)])
def test_a_condition_beyond_the_clip_of_the_normalisation_is_guarded_at_the_clip(tmp_path, when, applies):
    inputs = {"a": {"range": [-1, 1], "normalize": {"clip": 0.25}}, "b": [-1, 1]}
    fed = np.column_stack([np.clip(A, -0.25, 0.25), B]).astype(np.float32)
    _, before, after = repaired(write(tmp_path, claims((when, "u <= -1")), inputs=inputs), fed)
    assert after[applies].max() <= -1
    assert np.array_equal(after[A < 0.2], before[A < 0.2])


@pytest.mark.parametrize(
    ("then", "is_met"),
    [
        ("u <= (-0.5 if a > 0 and b > 0 else 0.5)", lambda u: u <= np.where((A > 0) & (B > 0), -0.5, 0.5)),
        ("u**2 + b**2 <= 1.1", lambda u: u**2 + B**2 <= 1.1),
        ("a < 0.5 or u == 0", lambda u: (A < 0.5) | (u == 0)),
        ("u <= max(sin(b), a*b + 0.1)", lambda u: u <= np.maximum(np.sin(B), A * B + 0.1)),
    ],
)
def test_other_forms_of_a_limit(tmp_path, then, is_met):
    _, before, after = repaired(write(tmp_path, claims(then)))
    assert not is_met(before[:, 0].astype(float)).all()
    assert is_met(after[:, 0].astype(float)).all()


def test_of_two_outputs_the_one_that_is_free_gives_way(tmp_path):
    layers = [(np.eye(2), [0, 0])]
    _, before, after = repaired(write(tmp_path, claims("p + q <= 0", "q >= 0.5"), layers, outputs=["p", "q"]))
    assert after.astype(float).sum(axis=1).max() <= 0
    assert after[:, 1] == pytest.approx(np.maximum(before[:, 1], 0.5), abs=1e-3)


def test_two_outputs_are_kept_in_a_circle(tmp_path):
    layers = [(5 * np.eye(2), [0, 0])]
    _, before, after = repaired(write(tmp_path, claims("p**2 + q**2 <= 16"), layers, outputs=["p", "q"]))
    old, new = (np.hypot(*y.astype(float).T) for y in (before, after))
    assert np.array_equal(after[old < 3.96], before[old < 3.96])
    assert 3.96 < new[old > 4].min() <= new.max() <= 4


def test_a_guard_stays_within_what_the_policy_could_give(tmp_path):
    _, _, after = repaired(write(tmp_path, claims(("a >= 0", "u <= -1")), [([[30, 0]], [0])], final="Tanh"))
    assert set(after[A >= 0, 0]) == {-1}


def test_no_ramp_has_a_slope_that_the_spec_forbids(tmp_path):
    properties = claims(("-0.2 <= a <= 0.2", "abs(u) <= 0.05"), "slope(u, a) >= 0")
    _, _, after = repaired(write(tmp_path, properties, final="Tanh"), LINE)
    assert np.diff(after[:, 0]).min() >= 0


def test_ramps_get_gentler_for_a_limit_on_the_gain_and_steeper_for_a_narrow_gap(tmp_path):
    result, _, after = repaired(write(tmp_path, claims(("a >= 0.5", "u >= 1.3"), "slope(u, a) <= 10")), LINE)
    assert result.ramp > 0.1
    assert np.diff(after[:, 0]).max() / 0.0005 <= 10
    result, _, _ = repaired(write(tmp_path, claims(("a >= 0.002", "u <= -0.5"), ("a <= -0.002", "u >= 0.5"))))
    assert result.ramp < 0.01
    assert result.notes == ()


def test_a_condition_on_states_is_read_from_what_the_policy_observes(tmp_path):
    plant = {"states": {"t": [18, 22], "goal": [19, 21]}, "observe": {"a": "(t - goal)/3", "b": "goal - 20"}}
    keys = {"inputs": {"a": {}, "b": {}}, "plant": plant}
    _, _, after = repaired(write(tmp_path, claims(("t >= 21", "u <= 0")), **keys))
    assert after[3 * A + B >= 1].max() <= 0
    keys["plant"] = {**plant, "observe": {"a": "(t - goal)/3", "b": "0.5"}}
    result = attempt(write(tmp_path, claims(("t >= 21", "u <= 0")), **keys))
    assert "No guard can enforce 'p0': the policy does not read" in result.notes[0]


@pytest.mark.parametrize("saved", [{"dtype": np.float16}, {"dtype": np.float64}, {"opset": 7}])
def test_other_number_types_and_old_opsets(tmp_path, saved):
    path = write(tmp_path, claims(("a >= 0.5", "u <= 0.1")), saved=saved)
    _, _, after = repaired(path, POINTS.astype(saved.get("dtype", np.float32)))
    assert after[A >= 0.5].astype(float).max() <= 0.1


def switch(folder, kind):
    nodes = [node("MatMul", "x w", "z"), node("Greater", "z zero", "on"), node("Cast", "on", to=kind)]
    save_graph(folder / "policy.onnx", nodes, {"x": ["n", 2]}, {"w": [[1.0], [0.0]], "zero": 0.0})
    return write(folder, claims(("b >= 0.5", "u < 1"), ("b <= -0.5", "u == 1")), None)


def test_a_switch_stays_a_switch(tmp_path):
    assert "export it as a float" in attempt(switch(tmp_path, onnx.TensorProto.INT64)).notes[0]
    _, _, after = repaired(switch(tmp_path, onnx.TensorProto.FLOAT))
    assert (after[:, 0] != ((B <= -0.5) | ((A > 0) & (B < 0.5)))).sum() <= 2
    assert set(after[:, 0]) == {0, 1}


@pytest.mark.parametrize(
    ("then", "section", "is_on"),
    [
        ("u <= b + 1.2", {}, (A > 0) & (B >= -0.2)),
        ("u >= b - 0.1", {}, (A > 0) | (B > 0.1)),
        ("u > -1.5*b - 2.6", {"scale": -3, "offset": 1.5}, (A > 0) & (B > -11 / 15)),
        ("u < b + 2.2", {"scale": -3, "offset": 1.5}, (A > 0) | (B <= -0.7)),
    ],
)
def test_a_switch_follows_a_limit_that_varies(tmp_path, then, section, is_on):
    switch(tmp_path, onnx.TensorProto.FLOAT)
    _, _, after = repaired(write(tmp_path, claims(then), None, outputs={"u": section}))
    assert set(after[:, 0]) == {0, 1}
    assert (after[:, 0] != is_on).sum() <= 2


BANS = claims(("a >= 0.5", "u != 1 and u != 2"), ("a < 0 and (b > 0.5 or b < -0.5)", "u == 2"))


@pytest.mark.parametrize("head", ["scores", "argmax", "softmax"])
def test_a_mask_takes_the_best_action_that_is_allowed(tmp_path, head):
    (w0, b0), (w1, b1) = random_layers([2, 8, 4], seed=3)
    nodes = [
        node("Gemm", "x w0 b0", "z", transB=1),
        node("Tanh", "z", "h"),
        node("Gemm", "h w1 b1", "s", transB=1),
    ]
    nodes += {
        "scores": [node("Identity", "s")],
        "argmax": [node("ArgMax", "s", axis=1, keepdims=0)],
        "softmax": [node("Softmax", "s", "p"), node("ArgMax", "p", axis=-1)],
    }[head]
    weights = {"w0": w0, "b0": b0, "w1": 50 * w1, "b1": b1}
    save_graph(tmp_path / "policy.onnx", nodes, {"x": ["n", 2]}, {k: v.tolist() for k, v in weights.items()})
    outputs = {"u": {"argmax": [0, 1, 2, 3]} if head == "scores" else {}}
    result, _, after = repaired(write(tmp_path, BANS, None, outputs=outputs))
    scores = np.tanh(POINTS @ w0.T + b0) @ (50 * w1).T + b1
    own = scores.argmax(axis=1)
    scores[np.ix_(A >= 0.5, [1, 2])] = scores[np.ix_((A < 0) & (abs(B) > 0.5), [0, 1, 3])] = -np.inf
    actions = after.argmax(axis=1) if head == "scores" else after[:, 0]
    assert (actions != scores.argmax(axis=1)).sum() <= 2  # A ban begins a little early.
    assert result.change.outputs["u"].share == pytest.approx((actions != own).mean(), abs=0.03)


def test_the_file_keeps_its_inputs_and_outputs_and_other_outputs_read_the_guarded_action(tmp_path):
    nodes = [
        node("Concat", "first second", "x", axis=1),
        node("MatMul", "x w", "rows"),
        node("Squeeze", "rows axes", "action"),
        node("Neg", "action", "opposite"),
    ]
    inputs, constants = (
        {"first": ["n", 1], "unread": [3], "second": ["n", 1]},
        {"w": [[1.0], [1.0]], "axes": [1]},
    )
    save_graph(tmp_path / "policy.onnx", nodes, inputs, constants, outputs=("opposite", "action"))
    keys = {
        "inputs": {"a": [-1, 1], "z0..z2": 0, "b": [-1, 1]},
        "model": {"file": "policy.onnx", "output": "action"},
    }
    result = attempt(write(tmp_path, claims(("b >= 0.5", "u <= 0")), None, **keys))
    old, new = onnx.load(tmp_path / "policy.onnx"), onnx.load(result.saved_to)
    onnx.checker.check_model(new, full_check=True)
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    feeds = {"first": POINTS[:, :1], "unread": np.zeros(3, np.float32), "second": POINTS[:, 1:]}
    opposite, action = onnxruntime.InferenceSession(result.saved_to).run(None, feeds)
    assert action[B >= 0.5].max() <= 0
    assert np.array_equal(opposite, -action)


def test_the_proof_needs_no_bound_on_the_network_and_has_a_certificate(tmp_path):
    inputs = {"x0..x29": [-3, 3]}
    then = "abs(u - interp(x1, [-1, 0, 1], [0.1, 0, -0.3])) <= sqrt(0.1 - x2**2/100)"
    path = write(tmp_path, claims(("max(x3..x29) >= 2", then)), [30, 64, 64, 1], "Tanh", inputs=inputs)
    attempt(path).saved_to.replace(tmp_path / "policy.onnx")
    assert backed(path).plan.argument == "guards"


def test_a_repaired_policy_can_be_repaired_for_a_further_property(tmp_path):
    attempt(write(tmp_path, claims(("a >= 0.5", "u <= 0")))).saved_to.replace(tmp_path / "policy.onnx")
    path = write(tmp_path, claims(("a >= 0.5", "u <= 0"), ("a <= -0.5", "u >= 0")), None)
    after = run(attempt(path).saved_to)
    assert after[A >= 0.5].max() <= 0 <= after[A <= -0.5].min()
    assert verifier.check(path, model=tmp_path / "new.onnx", jobs=1)

"""`bounds` against an input. The oracles are the formula of the test policy, and onnxruntime."""

import json
from fractions import Fraction
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest

import verifier
from tests.dynamics import write
from tests.onnx_models import node, random_layers, save_dense, save_graph
from verifier.cli import main


def envelopes(spec, against, **options):
    result = verifier.bounds(spec, against=against, jobs=1, **options)
    for envelope in result.envelopes.values():
        assert all(first.end == second.start for first, second in pairwise(envelope.pieces))
    return result.envelopes


def onnx_outputs(path, points):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: points.astype(np.float32)})[0]


def test_the_lines_hold_the_true_edges_tightly(write_spec):
    [q] = envelopes(write_spec(), "a", of=["q"]).values()
    assert q.closed
    for a in (Fraction(k, 20) for k in range(-20, 21)):
        low, high = q.at(a)
        assert 0 <= max(a, 0) - 2 - low <= 0.07
        assert 0 <= high - max(a, 0) <= 0.07
    assert q.at(1.01) is None
    assert all(y == pytest.approx(max(a, 0), abs=1e-5) for a, y in q.reached_max)


def test_assumptions_narrow_the_envelope_and_leave_a_part_without_states(write_spec):
    q = envelopes(write_spec("assume: [abs(a) >= 0.5, b <= 1 + abs(a)/2, a <= 0.8]"), "a")["q"]
    assert (q.pieces[0].start, q.pieces[-1].end) == (-1, 0.8)
    assert q.at(0) is None
    assert q.at(-0.75) == pytest.approx((-0.75, 0), abs=0.05)
    assert q.at(0.5)[0] <= 0 < 0.5 <= q.at(0.5)[1]


def test_the_lines_keep_a_limit_that_is_nearer_than_the_gap(write_spec):
    properties = "properties: [{when: 0.13 <= a <= 0.57, then: q <= a + 0.01}]"
    q = envelopes(write_spec(properties), "a", gap=0.05)["q"]
    assert {0.13, 0.57} <= {piece.start for piece in q.pieces}
    assert all(a <= q.at(a)[1] <= a + 0.01 for a in (0.13, 0.3, 0.57))


def test_a_spike_that_no_search_meets_is_inside(tmp_path):
    """It is 0.0002 wide in both inputs, and the network is flat around it."""
    ramps = [[1, 0], [-1, 0], [0, 1], [0, -1]], [-0.3712, 0.3712, -0.618, 0.618]
    save_dense(tmp_path / "policy.onnx", [ramps, ([[-1e4] * 4], [1]), ([[1]], [0])])
    (spec := tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs: {a: [0, 1], b: [0, 1]}\n")
    [[peak]] = onnx_outputs(tmp_path / "policy.onnx", np.array([[0.3712, 0.618]]))
    assert 0.99 < peak <= envelopes(spec, "a")["y0"].at(0.3712)[1]


@pytest.mark.parametrize(
    ("activation", "output"), [("Relu", "{}"), ("Tanh", "{}"), ("Relu", "{argmax: [5, 0.1, -2]}")]
)
def test_the_runtimes_outputs_lie_inside(tmp_path, activation, output):
    is_discrete = "argmax" in output
    model = save_dense(
        tmp_path / "policy.onnx", random_layers([3, 8, 3 if is_discrete else 1], 5), activation
    )
    (spec := tmp_path / "spec.yaml").write_text(
        f"model: policy.onnx\ninputs: {{a: [-6, 6], b: [0, 1], c: [0, 1]}}\noutputs: {{u: {output}}}\n"
    )
    u = envelopes(spec, "a")["u"]
    points = np.random.default_rng(0).uniform([-6, -1, -1], [6, 2, 2], (400, 3)).clip([-6, 0, 0], [6, 1, 1])
    values = onnx_outputs(model, points)
    values = np.array([5, 0.1, -2])[values.argmax(axis=1)] if is_discrete else values[:, 0]
    low, high = np.array([u.at(a) for a in points[:, 0].tolist()]).T
    assert ((low <= values) & (values <= high)).all()
    assert (high - low).mean() < 0.6 * np.ptp(values)
    assert not is_discrete or {y for piece in u.pieces for y in (*piece.min, *piece.max)} <= {5, 0.1, -2}


def test_against_a_computed_reading(write_spec):
    head = "model: policy.onnx\ninputs: {a: {unit: V}, b: [0, 2]}\noutputs: {p: {}, q: {}}\n"
    plant = "plant: {states: {s: [0, 1], t: [0, 2]}, observe: {a: s - t/2}}"
    p = envelopes(write_spec(plant, head), "a")["p"]
    assert p.unit == "V"
    assert -1.05 < p.pieces[0].start <= -1
    for a in (-0.9, -0.2, 0.7):
        assert abs(a) - 0.03 < p.at(a)[0] <= abs(a) <= p.at(a)[1] < abs(a) + 0.03


def test_beyond_the_clip_of_an_unbounded_input_nothing_changes(write_spec):
    head = "model: policy.onnx\ninputs: {a: {range: [-.inf, .inf], normalize: {clip: 1}}, b: [0, 2]}\n"
    p = envelopes(write_spec(head=head), "a")["y0"]
    assert p.is_unbounded
    assert 0.95 < p.at(-1e9)[0] <= 1 <= p.at(-1e9)[1] < 1.05


def test_without_time_the_result_is_sound_and_says_that_it_is_incomplete(write_spec):
    result = verifier.bounds(write_spec(), against="a", timeout=0)
    assert not result.complete
    for envelope in result.envelopes.values():
        assert envelope.pieces or envelope.unproved_because
        assert envelope.at(1)[1] >= 1


def test_a_clip_gives_no_envelope_to_an_undefined_value(tmp_path):
    nodes = [node("Log", "x", "z"), node("Clip", "z low high")]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 1]}, {"low": -1.0, "high": 1.0})
    (spec := tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs: {a: [-1, 1]}\n")
    envelope = envelopes(spec, "a")["y0"]
    assert "logarithm" in envelope.unproved_because
    assert envelope.at(0.5) == (-np.inf, np.inf)


def test_the_command_prints_plots_and_replaces_only_its_own_plot(write_spec, tmp_path, capsys):
    spec, plot = write_spec("properties: [{when: a >= 0.5, then: p >= 0.25}]"), tmp_path / "q.svg"
    (log := tmp_path / "log.csv").write_text("a,b,p\n0.5,1,0.5\n-1,0,1\n")
    arguments = ["bounds", str(spec), "--against", "a", "--jobs", "1", "-o", str(plot), "--trace", str(log)]
    assert main(arguments) == 0
    assert "p (MW) against a" in capsys.readouterr().out
    assert all(f'id="{gid}"' in plot.read_text("utf-8") for gid in ("band", "limit", "property", "operation"))
    assert not any(text in plot.read_text("utf-8") for text in ("curve to follow", "band where"))
    assert main([*arguments, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["plot"] == str(plot)
    assert printed["envelopes"]["q"]["pieces"][0].keys() == {"start", "end", "min", "max", "closed"}
    plot.write_text("mine")
    assert main(arguments) == 2
    assert plot.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--against aa", "unknown input 'aa'"),
        ("--against b", "b is discrete"),
        ("--against a --of z", "unknown output 'z'"),
        ("--of y0", "name its input with --against"),
        ("-o q.png", "needs --against"),
        ("--against a --trace log.csv", "needs -o"),
        ("--against a -o q.txt", "must end in .svg or .png"),
    ],
)
def test_bad_arguments_are_named(write_spec, capsys, arguments, message):
    spec = write_spec(head="model: policy.onnx\ninputs: {a: [-1, 1], b: {values: [0, 2]}}\n")
    assert main(["bounds", str(spec), *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_key_names_a_curve_to_follow_and_a_band_that_breaks_a_limit(write_spec, tmp_path):
    result = verifier.bounds(write_spec("properties: [abs(p - a) <= 0.5]"), against="a", of=["p"], jobs=1)
    drawn = verifier.plot_envelopes(result, tmp_path / "p.svg").read_text("utf-8")
    assert "curve to follow" in drawn
    assert "band where it is not allowed" in drawn


@pytest.mark.parametrize(("allowed", "is_hatched"), [("a != 8", False), ("a != 9", True)])
def test_a_band_is_hatched_only_where_a_property_fails(tmp_path, allowed, is_hatched):
    scores = [([[0, 1], [0, 0], [0, -1]], [0, -1, 0])]  # The middle action never wins.
    keys = {"inputs": {"x": [-1, 1], "z": [-1, 1]}, "outputs": {"a": {"argmax": [7, 8, 9]}}}
    result = verifier.bounds(write(tmp_path, scores, properties=[allowed], **keys), against="x", jobs=1)
    drawn = verifier.plot_envelopes(result, tmp_path / "a.svg").read_text("utf-8")
    assert ("<pattern" in drawn, "not found to occur" in drawn) == (is_hatched, not is_hatched)

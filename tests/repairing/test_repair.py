"""What `repair` decides, writes and reports."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import verifier
from tests.onnx_models import save_dense
from tests.repairing.policies import BOX, POINTS, attempt, claims, repaired, run, write
from verifier.checking.check import check_property
from verifier.cli import main
from verifier.repairing.conflicts import ConflictSearch
from verifier.repairing.sampling import domain_states
from verifier.runtime.budget import Budget

pytestmark = pytest.mark.usefixtures("without_training")
HALF = claims("u <= 0")
FALLS = {"name": "falls", "then": "slope(u, a) <= 0"}
"""No guard mends this for the usual policy."""


def trains(monkeypatch, tmp_path, *models):
    """Makes training yield these layers, and returns the verdicts that it is sent."""
    sent = []

    def candidates(task, budget):
        for layers in models:
            sent.append((yield save_dense(tmp_path / "trained.onnx", layers).read_bytes()))

    monkeypatch.setattr("verifier.repairing.training.loop.candidates", candidates)
    return sent


def test_the_change_on_the_domain_is_that_of_the_clip(tmp_path):
    result = attempt(write(tmp_path, HALF, [([[1, 0]], [0])]))
    change = result.change.outputs["u"]
    assert (change.share, change.rms, change.largest) == pytest.approx((0.5, 6**-0.5, 1), abs=0.01)
    assert change.within == {"a": pytest.approx((0, 1), abs=0.01)}
    assert change.largest_at["a"] == pytest.approx(change.before) == pytest.approx(1, abs=0.01)


def test_on_a_trace_a_ramp_gets_as_steep_as_its_rows_need(tmp_path):
    (trace := tmp_path / "log.csv").write_text("a,b\n-1,0\n0.498,0\n0.2,1\n")
    result = attempt(write(tmp_path, claims(("a >= 0.5", "u <= -1"))), trace=trace)
    assert (result.change.measured_on, result.change.states) == ("trace", 3)
    assert result.change.outputs["u"].largest == 0
    assert result.ramp < 0.001


def test_samples_meet_assumptions_that_are_rarely_met_together(tmp_path):
    inputs = {**BOX, "c": [-1, 1], "d": [-1, 1], "e": [-1, 1]}
    keys = {"inputs": inputs, "assume": ["abs(a - b) <= 0.001", "0.98 <= c**2 + d**2 <= 1"]}
    a, b, c, d, e = domain_states(verifier.load_spec(write(tmp_path, HALF, [5, 1], **keys)), 0).T
    assert np.abs(a - b).max() <= 0.001 + 1e-9
    assert np.all(np.abs(c**2 + d**2 - 0.99) <= 0.01 + 1e-9)
    assert np.std([a, c, e], axis=1) == pytest.approx([3**-0.5, 0.7, 3**-0.5], abs=0.05)


def test_the_same_seed_gives_the_same_file_and_the_original_stays(tmp_path):
    path = write(tmp_path, claims(("a >= 0.5", "u <= -1"), "u >= -2"), [2, 8, 1])
    original, first = (tmp_path / "policy.onnx").read_bytes(), attempt(path).saved_to.read_bytes()
    assert attempt(path, jobs=2).saved_to.read_bytes() == first
    assert (tmp_path / "policy.onnx").read_bytes() == original


def test_a_property_that_leaves_the_file_meanwhile_is_not_left_out(tmp_path):
    spec = verifier.load_spec(write(tmp_path, ["u <= 0", "u >= -0.5"]))
    write(tmp_path, ["u <= 0", "u >= -0.4"])
    result = verifier.repair(spec, tmp_path / "new.onnx", jobs=1)
    assert (result.repaired, result.saved_to) == (False, None)
    assert "'u >= -0.5' has changed" in result.notes[0]


def test_a_policy_that_passes_is_written_as_it_is(tmp_path):
    result, before, after = repaired(write(tmp_path, claims("u <= 1.2501")))
    assert (result.guards, result.trained) == ((), False)
    assert np.array_equal(before, after)


def test_nothing_is_written_unless_it_passes_or_that_is_asked_for(tmp_path):
    path, new = write(tmp_path, [*HALF, FALLS]), tmp_path / "new.onnx"
    result = attempt(path)
    assert (bool(result), result.left, result.exit_code, new.exists()) == (False, ("falls",), 1, False)
    with pytest.raises(verifier.BadInputError, match="no policy has passed"):
        result.save(new)
    assert attempt(path, partial=True).exit_code == 1
    assert run(new).max() <= 0
    passed = attempt(write(tmp_path, HALF)).saved_to.read_bytes()
    assert attempt(write(tmp_path, [*HALF, FALLS]), partial=True).saved_to.name == "new.partial.onnx"
    assert new.read_bytes() == passed


def test_when_time_runs_out_it_says_what_is_left(tmp_path, capsys):
    path, new = write(tmp_path, HALF), tmp_path / "new.onnx"
    assert main(["repair", str(path), "-o", str(new), "--timeout", "0"]) == 3
    text = capsys.readouterr().out
    assert "Left: p0" in text
    assert "not repaired (time ran out)" in text
    assert not new.exists()


def test_only_check_lets_a_trained_policy_pass(tmp_path, monkeypatch):
    sent = trains(monkeypatch, tmp_path, [([[0.5, 0]], [0])], [([[-1, 0]], [0])], [([[-9, 0]], [0])])
    result, _, after = repaired(write(tmp_path, [FALLS, {"name": "low", "then": "u <= 0.6"}]))
    assert [each.verdict for each in sent] == ["violated"]
    assert result.trained
    assert [guard.property_name for guard in result.guards] == ["low"]
    assert after.min() == pytest.approx(-1, abs=0.01)


def test_hidden_layers_go_straight_to_training(tmp_path, monkeypatch):
    trains(monkeypatch, tmp_path, [([[0, 1]], [-2])])
    result = attempt(write(tmp_path, HALF), hidden=[4])
    assert (result.repaired, result.trained, result.guards) == (True, True, ())


@pytest.mark.parametrize(
    ("properties", "keys", "names", "is_there"),
    [
        (
            claims("u <= 0.9", ("a >= 0.5", "u < 0"), ("b <= 0.1", "u >= 0"), ("a < 0", "u > 0.2")),
            {},
            ("p1", "p2"),
            lambda a, b: a >= 0.5 and b <= 0.1,
        ),
        (claims("u >= 3*a", "u <= 2 - b"), {}, ("p0", "p1"), lambda a, b: 3 * a > 2 - b),
        (
            claims("u <= 0.5", ("b > 0", "u > 1")),
            {"outputs": {"u": {"squash": "tanh"}}},
            ("p1",),
            lambda a, b: b > 0,
        ),
        (claims("u**2 <= 1", "u <= 9", ("a > 0.9", "u >= 1.1")), {}, ("p0", "p2"), lambda a, b: a > 0.9),
        (
            claims(("a > 0", "u != 0"), ("b > 0", "u != 1"), ("a + b < 1", "u != 2"), ("a < -0.9", "u != 1")),
            {"layers": [2, 3], "outputs": {"u": {"argmax": [0, 1, 2]}}},
            ("p0", "p1", "p2"),
            lambda a, b: a > 0 and b > 0 and a + b < 1,
        ),
    ],
)
def test_a_conflict_has_the_fewest_properties_and_a_state(tmp_path, properties, keys, names, is_there):
    result = attempt(write(tmp_path, properties, **keys))
    assert result.conflict.properties == names
    assert is_there(**result.conflict.exact_state)
    assert (result.exit_code, result.saved_to) == (1, None)


@pytest.mark.parametrize(
    "properties",
    [claims("u >= 2e7*a"), claims("sqrt(abs(u)) >= 1e5*a"), claims(("u <= 1e9", "u >= 1 and u <= 0"))],
)
def test_properties_that_only_huge_outputs_meet_are_no_conflict(tmp_path, properties):
    spec = verifier.load_spec(write(tmp_path, properties))
    search = ConflictSearch(spec, POINTS.astype(float), Budget(jobs=1))
    assert search.search([(Fraction(1), Fraction(1))]) is None


def test_limits_that_would_cross_only_outside_the_assumptions_are_no_conflict(tmp_path):
    properties = claims(("a >= 0.6", "u <= 0"), ("b >= 0.6", "u >= 0.5"))
    assert attempt(write(tmp_path, properties, assume="a + b <= 1")).repaired


def test_conditions_that_touch_are_no_conflict_but_need_a_gap(tmp_path):
    result = attempt(write(tmp_path, claims(("a >= 0.3", "u <= -0.5"), ("a < 0.3", "u >= 0.5"))))
    assert (result.repaired, result.conflict) == (False, None)
    assert "need a gap" in result.notes[0]


def test_a_vacuous_property_ends_it_at_once(tmp_path):
    result = attempt(write(tmp_path, claims(("a > 2", "u <= 0"))))
    assert (result.exit_code, result.check) == (3, None)
    assert "applies to no state" in result.notes[0]


def test_a_narrowed_spec_stays_narrowed(tmp_path):
    spec = verifier.load_spec(write(tmp_path, claims("u >= 3*a", "u <= 1"))).narrow({"a": (-1, 0)})
    assert verifier.repair(spec, jobs=1).repaired


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "policy.onnx", "--force"], "this file is an input"),
        (["-o", "other.onnx"], "is not a repaired policy from verifier"),
        (["-o", "new.txt"], "must end in .onnx"),
        (["-o", "new.onnx", "--plot", "new.pdf"], "must end in .svg or .png"),
        (["-o", "new.onnx", "--hidden", "32x32"], "whole numbers with commas"),
        (["-o", "new.onnx", "--hidden", "0"], "widths of 1 or more"),
        (["-o", "new.onnx", "--ramp", "0"], "above 0"),
    ],
)
def test_bad_options_are_refused_before_the_work(tmp_path, monkeypatch, capsys, options, message):
    write(tmp_path, HALF)
    (tmp_path / "other.onnx").write_bytes((tmp_path / "policy.onnx").read_bytes())
    monkeypatch.chdir(tmp_path)
    assert main(["repair", "spec.yaml", *options]) == 2
    assert message in capsys.readouterr().err


def test_several_policies_are_refused(tmp_path):
    path = write(tmp_path, HALF)
    policies = [{"model": "policy.onnx", "inputs": BOX, "outputs": [name]} for name in "uv"]
    path.write_text(json.dumps({"policies": policies, "properties": HALF}))
    with pytest.raises(verifier.BadInputError, match="this spec has several"):
        attempt(path)


def test_the_command_reports_in_text_json_and_a_picture(tmp_path, capsys):
    path = write(tmp_path, [{"name": "known <fault>", "then": "u <= 0", "expect": "violated"}], name="<b>")
    command = ["repair", str(path), "-o", str(tmp_path / "new.onnx"), "--jobs", "1"]
    assert main([*command, "--plot", str(tmp_path / "change.svg")]) == 0
    text = capsys.readouterr().out
    assert "violated  holds  known <fault>  limit on u" in text
    assert "remove `expect: violated` from 'known <fault>'" in text
    assert "&lt;b&gt;: the change on 20,000 states" in (tmp_path / "change.svg").read_text()
    assert main([*command, "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert (data["repaired"], data["before"], data["left"]) == (True, {"known <fault>": "violated"}, [])
    assert data["saved_to"] == data["check"]["model"] == str(tmp_path / "new.onnx")
    write(tmp_path, claims("u <= 0", ("a == 1", "u >= 1")))
    assert main(command) == 1
    assert "At a = 1, b = " in capsys.readouterr().out


def test_a_time_out_names_the_property_that_took_longest(tmp_path, monkeypatch):
    def slow(spec, prop, budget):
        return replace(check_property(spec, prop, budget), seconds=7.0 if prop.name == "p1" else 1.0)

    monkeypatch.setattr("verifier.repairing.candidates.check_property", slow)
    result = attempt(write(tmp_path, claims("u <= 0", "u >= -0.5", "u <= 9")), timeout=0)
    assert result.notes == (
        "The property that took the most time is 'p1': 7.0 s for proofs and 0.0 s for training.",
    )

"""What the audit and the other commands make of a spec whose inputs are not the model's."""

from fractions import Fraction

import numpy as np
import pytest
import z3

import verifier
from tests.audit.folders import page_text
from tests.dynamics import write
from tests.onnx_models import save_dense
from verifier.core.audit.record import Skipped
from verifier.core.network.tree import Leaf, Port, Split, SplitTest, Tree
from verifier.core.network.tree_files import tree_to_text
from verifier.report.details import plain_details
from verifier.testing import Tester

DIFFERENCE = [([[1, -2]], [0])]
OBSERVED = {"states": {"s": [0, 2]}, "observe": {"e": "s - 1"}}


def observing(folder, claims, e=(-1, 1), plant=OBSERVED, **keys):
    """The spec's inputs are v and s. The model reads e and v, and gives e - 2*v."""
    return write(folder, DIFFERENCE, inputs={"e": e, "v": [-1, 1]}, plant=plant, properties=claims, **keys)


def test_the_audit_states_the_whole_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "verifier.audit.sections.attempted", lambda *_: Skipped(skipped_because="not asked for")
    )
    plant = OBSERVED | {"rates": {"v": "push + w"}, "period": 0.1, "delay": {"u": 2, "v": 1}}
    plant["disturbances"] = {"w": [0, 0.01]}
    claim = {"from": "v == 0", "steps": 3, "hold": True, "always": "abs(v) <= 0.5"}
    e = {"range": [-1, 1], "normalize": {"mean": 0, "std": 2}}
    path = observing(tmp_path, [claim], e, plant, define={"push": "u/2"})
    assert verifier.write_audit(path, tmp_path / "audit", jobs=1)
    text = page_text(tmp_path / "audit")
    for phrase in (
        "which reads e, v and sets u",
        "e, v -1 to 1",
        "e divided by 2",
        "e = s - 1",
        "push means u/2",
        "rate of v = push + w",
        "One step lasts 0.1",
        "required at every instant",
        "Ranges between two samples",
        "the plant receives u 2 steps late; the policy reads v 1 step late",
        "any one value for a whole run: s, w.",
    ):
        assert phrase in text
    result = verifier.recheck(tmp_path / "audit", jobs=1)
    assert result
    assert "Reachable sets have no separate checker" in result.notes[0]


@pytest.mark.parametrize(("e", "answer"), [((-1, 1), z3.unsat), ((-1, 0.5), z3.sat)])
def test_an_input_out_of_its_range_is_a_violation_in_smtlib_too(tmp_path, e, answer):
    spec, solver = verifier.load_spec(observing(tmp_path, ["u <= 4"], e)), z3.Solver()
    solver.from_string(verifier.smtlib(spec).text)
    assert solver.check() == answer
    [result] = verifier.check(spec).properties
    assert (result.verdict == "violated") == (answer == z3.sat)
    assert ("out of range  e, as `observe`" in plain_details(spec, result)) == (answer == z3.sat)


def test_diff_keeps_a_state_that_only_a_property_names(tmp_path):
    path = write(tmp_path, [([[1]], [0])], plant={"states": {"s": [2, 3]}}, properties=["u <= s"])
    old = save_dense(tmp_path / "old.onnx", [([[1]], [0.5])])
    assert verifier.diff(path, old, jobs=1).outputs["u"].max.reached == pytest.approx(-0.5, abs=1e-5)


def test_no_tree_is_distilled_over_states(tmp_path):
    with pytest.raises(verifier.BadInputError, match="a tree must read the model's own inputs: e, v"):
        verifier.distill(observing(tmp_path, []), 3)


def save_tree(folder):
    """Its action 0.1 is no float32, so it is checked as exported too. It has as many inputs as the spec."""
    actions = Fraction(0), Fraction(1, 10)
    root = Split(SplitTest(((0, 1.0),), 0.0), *(Leaf((action,)) for action in actions))
    tree = Tree((Port("e", ""), Port("v", "")), (Port("u", "", actions),), root)
    (folder / "tree.json").write_text(tree_to_text(tree), "utf-8")
    return folder / "tree.json"


def test_a_tree_reads_the_observed_inputs(tmp_path):
    claims = [{"when": "s <= 0.9", "then": "u == 0"}, {"when": "s >= 1.1", "then": "u >= 0.09"}]
    assert verifier.check(observing(tmp_path, claims), model=save_tree(tmp_path)).verdict == "holds"


def test_many_properties_of_such_a_tree_are_checked_as_exported_too(tmp_path, monkeypatch):
    monkeypatch.setattr("verifier.checking.families._FEWEST_PROPERTIES", 8)
    monkeypatch.setattr("verifier.checking.families._SECONDS_PER_MEMBER", 10)
    claims = [{"when": f"s >= 1.{k}", "then": "u <= 0.1"} for k in range(1, 9)]
    result = verifier.check(observing(tmp_path, claims), model=save_tree(tmp_path), jobs=1)
    assert float(np.float32(0.1)) > Fraction(1, 10)
    assert {each.verdict for each in result.properties} == {"violated"}


def test_a_function_under_test_gets_the_models_inputs(tmp_path):
    seen = []
    tester = Tester(observing(tmp_path, ["u <= 4"]), lambda x: seen.append(x) or [x[0] - 2 * x[1]])
    tester.assert_matches_model({"v": 0.25, "s": 0.5})
    assert np.array_equal(seen, [[-0.5, 0.25]])

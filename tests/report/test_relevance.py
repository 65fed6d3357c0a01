"""Which quantities are said to play no part in a counterexample."""

import pytest

import verifier
from tests.audit.folders import page_text
from tests.dynamics import write
from verifier.report.details import details
from verifier.report.relevance import irrelevant_names
from verifier.report.value_rows import names_left_out

LAYERS = [([[1]], [0])]
"""u = x, and the policy reads a as x."""
POINT, REST = {"then": "u <= 0.5"}, {"at_rest": "u <= 0.5"}
RUN = {"always": "u <= 0.5", "steps": 2}


def spec_file(folder, claim, equations=None, **keys):
    plant = {
        "states": {name: [-1, 1] for name in "abc"},
        "disturbances": {"d": [0, 1]},
        "observe": {"x": "a"},
        "next": equations or {"a": "u"},
    }
    return write(folder, LAYERS, plant=plant, properties=[claim], **keys)


@pytest.mark.parametrize(
    ("claim", "equations", "assume", "expected"),
    [
        (POINT, {"a": "b"}, [], "bc"),
        (POINT | {"when": "abs(b) >= 0.5"}, None, [], "c"),
        (POINT, None, ["b <= c"], "bc"),
        (POINT, None, ["a <= b"], "c"),
        (POINT, None, ["b <= c", "a*b <= 0.5"], ""),
        (POINT, None, ["u*c <= 0.5"], "b"),
        (RUN, None, [], "bcd"),
        (RUN, {"a": "b", "b": "d"}, [], "c"),
        (RUN, {"a": "b"}, ["b <= c"], "d"),
        (RUN, {"a": "u", "b": "a*c"}, [], "bcd"),
        (REST, {"a": "u", "b": "a*c"}, [], "d"),
        (REST, {"a": "u", "b": "c*d"}, [], "bcd"),
    ],
)
def test_only_what_nothing_relevant_is_tied_to_plays_no_part(tmp_path, claim, equations, assume, expected):
    spec = verifier.load_spec(spec_file(tmp_path, claim, equations, **({"assume": assume} if assume else {})))
    assert irrelevant_names(spec, spec.properties[0]) == [*expected]


def test_a_state_that_the_policy_does_not_see_plays_a_part_if_the_property_reads_it(tmp_path):
    plant = {"states": {"b": [-1, 1], "c": [-1, 1]}, "next": {"x": "u", "b": "b/2", "c": "c/2"}}
    claim = {"always": "x + c <= 0.5", "steps": 2}
    spec = verifier.load_spec(write(tmp_path, LAYERS, plant=plant, properties=[claim]))
    assert irrelevant_names(spec, spec.properties[0]) == ["b"]


def test_nothing_is_left_out_of_a_run_that_leaves_the_domain(tmp_path):
    claim = {"from": "a == 0", "always": "u <= 0.5", "steps": 4}
    result = verifier.check(spec_file(tmp_path, claim, {"a": "u", "b": "b + 1"}), jobs=1, timeout=60)
    rows = [*details(result.spec, result.properties[0])]
    assert "b out of range" in dict(rows)["trajectory"]
    assert not names_left_out(rows)


def test_an_audit_leaves_them_out_and_is_confirmed(tmp_path):
    audit = verifier.write_audit(spec_file(tmp_path, POINT), tmp_path / "audit", jobs=1, timeout=60)
    rows, text = audit.report.properties[0].details, page_text(tmp_path / "audit")
    assert (dict(rows)["at"].count("="), names_left_out(rows)) == (1, ["b", "c"])
    assert "b, c. They play no part in this failure." in text
    assert "b = " not in text
    assert verifier.recheck(tmp_path / "audit", jobs=1).exit_code == 0

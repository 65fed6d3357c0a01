"""Specs with `near`, around p = |a| and q = relu(a) - 2*relu(b - 1), whose answers are worked out by hand."""

import json
from fractions import Fraction

import pytest
import z3
from hypothesis import given, settings

import verifier
from tests.audit.folders import page_text, rejected, unhurried
from tests.onnx_models import save_dense
from verifier import Verdict, testing
from verifier.audit import sections
from verifier.audit.auditing import write_audit
from verifier.audit.rechecking import recheck
from verifier.core.audit.record import Skipped
from verifier.core.encodings.tree.leaves import with_tree
from verifier.core.network.tree import Leaf, Port, Split, SplitTest, Tree, to_float32
from verifier.report.details import plain_details
from verifier.runtime.errors import BadInputError

LOG = "a,b\n0.5,0.2\n0.6,0.3\n-0.8,1.5\n0.5,1.9\n"
NEAR = "near: {trace: log.csv, within: {a: 0.1, b: 0.2}}\n"


@pytest.fixture
def write_near(write_spec, tmp_path):
    def write(*properties, near=NEAR, log=LOG, **more):
        (tmp_path / "log.csv").write_text(log)
        return write_spec(
            near + "properties:\n" * bool(properties) + "".join(f"- {p}\n" for p in properties), **more
        )

    return write


HOLDING = [
    "then: 0.39 <= p <= 0.91",
    "{when: b <= 1.2, then: q >= 0.39}",
    "then: a <= 0.7",
    "{when: b <= 0.5, then: 'slope(p, a) >= 0.9'}",
    "{when: b <= 0.5, perturb: {a: 0.3}, then: delta(p) - delta(a) <= 0.001}",
    "{when: b <= 0.5, fault: {b: [0, 1.1]}, then: q >= 0.19}",
    "{when: b <= 0.5, fault: {a: [0.3, 1], b: [0, 1.1]}, at_most: 1, then: q >= 0.19}",
    "then: 1/a <= 2.6",
]
VIOLATED = {
    "then: p >= 0.41": (2, 5),
    "then: q >= -0.1": (4, 5),
    "then: 'slope(p, a) >= 0.9'": (4,),
    "{when: b <= 0.5, perturb: {a: 0.45}, then: delta(p) - delta(a) <= 0.002}": (2,),
    "{when: b <= 0.5, fault: {b: [0, 1.1]}, then: q >= 0.25}": (2,),
}
VACUOUS = [
    "{when: a > 0.7, then: p < 0}",
    "{when: abs(a) < 0.4, then: p < 0}",
    "{when: a + b <= 0.3, then: p < 0}",
]


def test_every_kind_is_decided_on_the_neighbourhoods_alone_and_is_rechecked(
    write_near, tmp_path, monkeypatch
):
    monkeypatch.setattr(sections, "attempted", lambda *_: Skipped(skipped_because="not asked for"))
    spec = write_near(*HOLDING, *VIOLATED, *VACUOUS)
    expected = [Verdict.HOLDS] * len(HOLDING) + [Verdict.VIOLATED] * len(VIOLATED) + [Verdict.VACUOUS] * 3
    with unhurried():
        report = write_audit(spec, tmp_path / "audit", jobs=1).report
    assert [finding.verdict for finding in report.properties] == expected
    assert not report.uncovered
    assert (report.scope.near.rows, [file.path for file in report.identity.data]) == (4, ["data/1-log.csv"])
    assert "Only states near the 4 rows of log.csv" in page_text(tmp_path / "audit")
    assert {item.status for item in recheck(tmp_path / "audit", jobs=1).properties} == {"confirmed"}
    (tmp_path / "audit/data/1-log.csv").write_text(LOG + "0,0\n")
    assert rejected(tmp_path / "audit")


def test_without_near_the_same_properties_do_not_hold(write_near):
    assert not any(verifier.check(write_near(*HOLDING, near=""), jobs=1, diagnose=False).properties)


def test_the_rows_that_fail_are_named(write_near):
    results = verifier.check(write_near(*VIOLATED), jobs=1).properties
    assert [result.near.failing_lines for result in results] == [*VIOLATED.values()]
    assert [result.near.proved_rows for result in results] == [4 - len(lines) for lines in VIOLATED.values()]


def test_the_largest_distance_is_bracketed(write_near):
    checked = verifier.check(write_near("then: p >= 0.4375", "then: q >= 0"), jobs=1)
    edge, at_row = checked.properties
    assert 0.6 <= edge.near.proved_factor < 0.625 <= edge.near.failing_factor <= 0.7
    assert (at_row.near.proved_factor, at_row.near.failing_factor) == (None, 0)
    text = plain_details(checked.spec, edge)
    assert "2 rows: lines 2, 5" in text
    assert "2 of 4 rows, 50%" in text
    assert f"all rows with {edge.near.proved_factor} times `within`" in text
    data = json.loads(json.dumps(checked.to_json()))
    assert data["near"]["within"] == {"a": 0.1, "b": 0.2}
    assert data["properties"][0]["near"]["proved_share"] == 0.5


def test_a_stored_counterexample_counts_only_near_a_row(write_near):
    assert not verifier.check(write_near("{name: it, then: p >= 0.39}", near=""), record=True, jobs=1)
    assert verifier.check(write_near("{name: it, then: p >= 0.39}"), jobs=1)


def test_bounds_and_smtlib_cover_just_the_neighbourhoods(write_near):
    spec = write_near(*HOLDING[:2], "then: p >= 0.41")
    found = verifier.bounds(spec, jobs=1).outputs
    ends = [end for name in "pq" for end in (found[name].min, found[name].max)]
    assert [end.reached for end in ends] == pytest.approx([0.4, 0.9, -1.6, 0.7], abs=1e-5)
    assert [end.proved for end in ends] == pytest.approx([0.4, 0.9, -1.6, 0.7], abs=0.025)
    for real in (False, True):
        solvers = z3.Solver(), z3.Solver()
        for solver, number in zip(solvers, "13", strict=True):
            solver.from_string(verifier.smtlib(spec, property=number, real=real).text)
        assert [solver.check() for solver in solvers] == [z3.unsat, z3.sat]


def test_diff_ignores_a_change_elsewhere(write_near, tmp_path):
    """The old q is 0.2*relu(b - 1) higher, and b is at most 1.7 without the last row."""
    hidden = [[1, 0], [-1, 0], [0, 1]], [0, 0, -1]
    old = save_dense(tmp_path / "old.onnx", [hidden, ([[1, 1, 0], [1, 0, -1.8]], [0, 0])])
    low = verifier.diff(write_near(log=LOG.removesuffix("0.5,1.9\n")), old, jobs=1).outputs["q"].min
    assert -0.142 <= low.proved <= low.reached == pytest.approx(-0.14, abs=1e-5)


def test_diff_keeps_to_the_values_of_a_discrete_input(write_near, tmp_path):
    hidden = [[1, 0], [-1, 0], [0, 1]], [0, 0, -1]
    old = save_dense(tmp_path / "old.onnx", [hidden, ([[1, 1, 0], [1, 0, -1.8]], [0, 0])])
    head = "model: policy.onnx\ninputs: {a: [-1, 1], b: {values: [0, 1.5, 2]}}\noutputs: [p, q]\n"
    low = verifier.diff(write_near(log="a,b\n0.5,0.1\n0.6,1.6\n", head=head), old, jobs=1).outputs["q"].min
    assert low.closed
    assert -0.102 <= low.proved <= low.reached == pytest.approx(-0.1, abs=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_distance_of_zero_around_zero_meets_an_assumption(write_near):
    near = "near: {trace: log.csv, within: {a: 0, b: 0}}\nassume: a + b <= 2\n"
    assert verifier.check(write_near("then: p <= 0.1", near=near, log="a,b\n0,0\n"), jobs=1)


@pytest.mark.parametrize(("row", "goes_left"), [("0.1", True), ("0.100000005", True), ("0.100000006", False)])
def test_a_tree_reads_a_row_as_its_float32(write_near, row, goes_left):
    near = "near: {trace: log.csv, within: {a: 0}}\n"
    spec = verifier.load_spec(write_near("then: p <= 0.5", "then: p >= 0.5", near=near, log=f"a\n{row}\n"))
    test = SplitTest(((0, 1.0),), to_float32(0.1))
    root = Split(test, *(Leaf((Fraction(value),) * 2) for value in (0, 1)))
    tree = Tree((Port("a"), Port("b")), (Port("p"), Port("q")), root)
    expected = [Verdict.HOLDS, Verdict.VIOLATED][:: 1 if goes_left else -1]
    assert [each.verdict for each in verifier.check(with_tree(spec, tree), jobs=1).properties] == expected


@pytest.mark.parametrize(
    ("head", "output"),
    [
        (
            "model: policy.onnx\ninputs: {e: [-2, 2], b: [0, 2]}\noutputs: [p, q]\n"
            "plant: {states: {a: [-1, 1]}, observe: {e: 2*a}}\n",
            "p/2",
        ),
        (
            "policies:\n- {model: policy.onnx, inputs: {c: [-1, 1], b: [0, 2]}, outputs: [r, s]}\n"
            "- {model: policy.onnx, inputs: {a: [-1, 1], b: {}}, outputs: [p, q]}\n",
            "p",
        ),
    ],
)
def test_a_state_or_a_second_policy_s_input_may_be_named(write_near, head, output):
    spec = write_near(f"then: {output} <= 0.901", f"then: {output} <= 0.899", head=head)
    holds, fails = verifier.check(spec, jobs=1).properties
    assert (holds.verdict, fails.near.failing_lines) == (Verdict.HOLDS, (4,))


def test_a_share_of_differing_actions_is_the_mean_over_the_rows(write_near, tmp_path):
    """They differ for 0.45 < a < 0.55: on half of two neighbourhoods, and a quarter of a third."""
    for name, threshold in (("new", 0.45), ("old", 0.55)):
        save_dense(tmp_path / f"{name}.onnx", [([[0, 0], [1, 0]], [threshold, 0])])
    head = "model: new.onnx\ninputs: {a: [-1, 1], b: [0, 2]}\noutputs: {u: {argmax: [0, 1]}}\n"
    share = verifier.diff(write_near(head=head), tmp_path / "old.onnx", jobs=1).disagreement.share
    assert share.low <= 1.25 / 4 <= share.high <= share.low + 0.01


def test_a_tree_is_distilled_and_checked_near_the_rows(write_near):
    spec = write_near("then: 0.3 <= p <= 1", "{when: abs(a) < 0.4, then: p < 0}", "then: p >= 0.7")
    result = verifier.distill(spec, 3, samples=400, gap=0.2, jobs=1)
    assert [each.verdict for each in result.properties] == [Verdict.HOLDS, Verdict.VACUOUS, Verdict.VIOLATED]
    assert result.comparison.deviations["p"].proved < 0.25


@pytest.mark.parametrize("strategy", [testing.points, testing.corners])
def test_strategies_draw_states_near_a_row(write_near, strategy):
    rows = [[*map(float, line.split(","))] for line in LOG.split()[1:]]

    @settings(max_examples=25)
    @given(strategy(write_near()))
    def is_near(state):
        assert any(abs(state["a"] - a) <= 0.1 + 1e-12 and abs(state["b"] - b) <= 0.2 + 1e-12 for a, b in rows)

    is_near()


def test_an_input_that_is_not_named_is_free_and_a_named_one_needs_no_limits(write_near):
    head = "model: policy.onnx\ninputs: {a: [-inf, inf], b: [0, 2]}\noutputs: [p, q]\n"
    near = "near: {trace: log.csv, within: {a: 0.1}}\n"
    spec = write_near("then: p <= 7.11", "then: q >= 4.95", near=near, log="a\n7\n", head=head)
    assert [each.verdict for each in verifier.check(spec, jobs=1).properties] == [
        Verdict.HOLDS,
        Verdict.VIOLATED,
    ]


def test_rows_outside_the_ranges_are_warned_of(write_near):
    [warning] = verifier.load_spec(write_near(log=LOG + "1.1,0\n1.2,0\n")).warnings
    assert "nothing is claimed for 1 of the 6 rows of log.csv" in warning
    assert warning.endswith("line 7")
    assert verifier.check(write_near("then: p <= 2", log="a,b\n9,9\n")).verdict is Verdict.VACUOUS


@pytest.mark.parametrize(
    ("near", "rest", "message"),
    [
        ("{trace: gone.csv, within: {a: 1}}", "", "there is no file"),
        ("{trace: log.csv}", "", "'within' is missing"),
        ("{trace: log.csv, within: 0.1}", "", "give each input its own distance"),
        ("{trace: log.csv, within: {a: -1}}", "", "a distance of 0 or more"),
        ("{trace: log.csv, within: {aa: 1}}", "", "unknown input 'aa'"),
        ("{trace: log.csv, within: {a: 1, 'a, b': 2}}", "", "a has two distances"),
        (NEAR[6:-1], "properties: [{max_cosine_distance: 1}]", "graph of all regions"),
        (NEAR[6:-1], "plant: {next: {a: p/2}}\nproperties: [{invariant: a <= 1}]", "a trajectory may leave"),
        (NEAR[6:-1], "plant: {next: {a: p/2}}\nproperties: [{at_rest: a <= 1}]", "steady states"),
    ],
)
def test_what_cannot_be_meant_is_refused_with_its_line(write_near, near, rest, message):
    with pytest.raises(BadInputError, match=message) as raised:
        verifier.load_spec(write_near(near=f"near: {near}\n{rest}\n"))
    assert raised.value.line >= 8

"""A log's outputs against the policy's. The logs are written with numpy, from the law in closed form."""

import numpy as np
import pytest

import verifier
from tests.dynamics import write
from verifier.audit.trace_summary import PolicyOnTrace, is_summary_of, trace_summary
from verifier.spec.logged_outputs import LoggedOutputs, read_with_outputs

LAYERS = [([[30, 20]], [-10]), ([[-1]], [4])]
POINTS = np.random.default_rng(0).uniform(-1, 1, (400, 2))


def law(points):
    return 4 - np.maximum(points @ [30, 20] - 10, 0)


def logged(folder, outputs, style="%.3f", points=POINTS, then="u <= 4"):
    inputs = {"x": [-1, 1], "z": [-1, 1]}
    spec = verifier.load_spec(write(folder, LAYERS, inputs=inputs, properties=[{"then": then}]))
    np.savetxt(
        folder / "log.csv", np.column_stack([points, outputs]), style, ",", header="x,z,u", comments=""
    )
    return spec, read_with_outputs(folder / "log.csv", spec)


def compared(*arguments, **keys):
    return LoggedOutputs(*logged(*arguments, **keys)).comparisons[0]


@pytest.mark.parametrize("style", ["%.1f", "%.3f", "%.3g", "%.4e", "%.17g", ["%.2f", "%.2f", "%.6f"]])
def test_the_digits_of_a_log_explain_its_differences(tmp_path, style):
    found = compared(tmp_path, law(POINTS), style)
    assert (found.rows, found.differing_rows, found.lag) == (400, 0, 0)


def test_a_log_that_went_through_float32_is_still_seen_to_be_rounded(tmp_path):
    points, outputs = (each.round(3).astype(np.float32) for each in (POINTS, law(POINTS)))
    assert compared(tmp_path, outputs, "%.17g", points).differing_rows == 0


def test_a_step_that_the_spec_lacks_is_found_in_just_the_rows_that_it_changes(tmp_path):
    found = compared(tmp_path, np.maximum(law(POINTS), -20), "%.5f")
    assert found.differing_rows == (law(POINTS) < -20).sum() > 0
    assert (found.line, found.logged) == (law(POINTS).argmin() + 2, -20)
    assert found.model == pytest.approx(law(POINTS).min(), abs=1e-3)


def test_an_output_that_never_moves_is_not_taken_for_one_without_decimals(tmp_path):
    points = np.column_stack([np.linspace(0.335, 0.345, 20), np.zeros(20)])  # The policy gives 3.65 to 3.95.
    assert compared(tmp_path, np.full(20, 4), "%.5f", points).differing_rows == 20


@pytest.mark.parametrize("lag", [1, -1])
def test_outputs_that_are_logged_a_row_off_are_noticed_and_aligned(tmp_path, lag):
    log = LoggedOutputs(*logged(tmp_path, np.roll(law(POINTS), lag)))
    assert (log.comparisons[0].lag, log.comparisons[0].rows, log.comparisons[0].differing_rows) == (
        lag,
        399,
        0,
    )
    np.testing.assert_allclose(log.aligned[1:-1, 0], law(POINTS)[1:-1], atol=1e-3)
    assert log.warnings == [
        f"u is logged one row {'after' if lag > 0 else 'before'} the inputs that it comes from"
    ]


def test_a_choice_may_differ_only_where_rounding_can_cross_the_tie(tmp_path):
    outputs = {"u": {"argmax": [0, 1]}}
    path = write(tmp_path, [([[1, 0], [0, 1]], [0, 0])], inputs={"x": [-1, 1], "z": [-1, 1]}, outputs=outputs)
    actions = POINTS.argmax(axis=1)
    assert (actions != POINTS.round(1).argmax(axis=1)).any()
    wrong = np.abs(POINTS @ [1, -1]).argmax()
    actions[wrong] ^= 1
    np.savetxt(
        tmp_path / "log.csv", np.column_stack([POINTS, actions]), "%.1f", ",", header="x,z,u", comments=""
    )
    spec = verifier.load_spec(path)
    found = LoggedOutputs(spec, read_with_outputs(tmp_path / "log.csv", spec)).comparisons[0]
    assert (found.differing_rows, found.line) == (1, wrong + 2)


def test_the_rows_that_fail_are_counted_for_the_policy_and_for_the_log(tmp_path):
    spec, trace = logged(tmp_path, np.maximum(law(POINTS), -20), "%.5f", then="u > -20")
    near, lines = PolicyOnTrace(spec, trace).nearness(spec, [1, 1]), np.flatnonzero(law(POINTS) <= -20) + 2
    assert (near.failing_rows, near.first_failing_line) == (len(lines), lines[0])
    # A logged -20.00000 may have been above the limit.
    assert (near.logged_failing_rows, near.first_logged_failing_line) == (0, None)
    spec, trace = logged(tmp_path, np.where(np.arange(400) == 7, -21, 0), then="u > -20")
    near = PolicyOnTrace(spec, trace).nearness(spec, [1, 1])
    assert (near.logged_failing_rows, near.first_logged_failing_line) == (1, 9)


def test_graph_warns_of_a_log_that_another_policy_made(tmp_path):
    spec, trace = logged(tmp_path, law(POINTS) + 1)
    result = verifier.graph(spec, trace=trace.path, jobs=1)
    assert any("u differs from the policy's in 400 of 400 rows" in text for text in result.warnings)
    assert result.to_json()["trace"]["outputs"][0]["differing_rows"] == 400


def test_a_log_whose_outputs_cannot_be_read_still_gives_its_inputs(tmp_path):
    spec, _ = logged(tmp_path, law(POINTS))
    (tmp_path / "twice.csv").write_text("x,z,u,u\n0,0,1,2\n")
    trace = read_with_outputs(tmp_path / "twice.csv", spec)
    assert (len(trace), trace.outputs) == (1, None)
    assert "its outputs are not compared" in trace.warnings[0]


def test_a_recheck_allows_for_the_last_bits_of_another_machine_and_no_more(tmp_path):
    spec, trace = logged(tmp_path, law(POINTS) + 1)
    summary = trace_summary(spec, trace)
    [output] = summary.outputs

    def is_accepted(**changes):
        return is_summary_of(
            summary.model_copy(update={"outputs": [output.model_copy(update=changes)]}), spec, trace
        )

    assert is_accepted(model=output.model * (1 + 1e-14))
    assert not is_accepted(model=output.model + 1e-3)
    assert not is_accepted(differing_rows=0)


def test_the_summary_says_how_much_of_the_domain_and_of_a_property_the_log_covers(tmp_path):
    claims = [{"when": "x >= 0.5", "then": "u <= 4"}, {"when": "slope(u, x) <= 0", "then": "u <= 4"}]
    spec = verifier.load_spec(write(tmp_path, LAYERS, inputs={"x": [-1, 1], "z": [0, 10]}, properties=claims))
    (tmp_path / "log.csv").write_text("x,z\n0.5,1\n-0.25,2\n0.75,9\n3,0\n")
    trace = read_with_outputs(tmp_path / "log.csv", spec)
    summary, near = trace_summary(spec, trace), PolicyOnTrace(spec, trace).nearness(spec, [0.25, 8])
    assert (summary.spans, summary.rows_under) == ({"x": (-0.25, 0.75), "z": (1, 9)}, [2, None])
    assert (near.line, near.input, near.difference) == (4, "x", 0.5)

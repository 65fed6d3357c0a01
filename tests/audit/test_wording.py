"""What the report says of overload, of a grid's names and of the log's times."""

import pytest

from tests.audit.folders import SPEC, save_model
from tests.dynamics import write
from tests.grid.test_bus_ranges import LOOP, save
from verifier.audit.content import operation, overload, summary
from verifier.audit.content.document import document_of
from verifier.audit.content.grid_terms import in_words
from verifier.audit.scope import scope_of
from verifier.audit.trace_summary import trace_summary
from verifier.core.audit.record import Skipped
from verifier.core.query.query import Verdict
from verifier.spec.load import load_spec
from verifier.spec.trace import read_trace

LOADINGS = """\
define:
  trunk: max(loading_line_0, loading_line_1)
  low: min(vm_1..vm_3)
properties:
  - {at_rest: 130 >= trunk and loading_line_2 <= 100}
  - {at_rest: loading_line_0 + loading_line_1 <= 180 and sun <= 200, fault: {vm_3: [0.9, 1.1]}}
  - {at_rest: loading_line_2 <= 140, expect: violated, fault: {vm_3: 1}}
"""


@pytest.fixture(scope="module")
def on_grid(tmp_path_factory):
    return scope_of(load_spec(save(tmp_path_factory.mktemp("grid"), LOOP + LOADINGS)))


def passing(original, scope, details=()):
    """Gives the scope's properties the verdict `holds`, and the last one these rows."""
    skipped = Skipped(skipped_because="not asked for")
    findings = [original.report.properties[0]] * len(scope.claims)
    findings[-1] = findings[-1].model_copy(update={"details": [*details]})
    parts = {"scope": scope, "properties": findings, "verdict": Verdict.HOLDS, "trace": None, "warnings": []}
    return original.report.model_copy(
        update=parts | {"envelopes": None, "regions": skipped, "surrogate": skipped}
    )


def test_only_limits_on_a_loading_or_the_highest_count(on_grid):
    assert [claim.loadings for claim in on_grid.claims] == [
        [("trunk", 130), ("loading_line_2", 100)],
        [],
        [("loading_line_2", 140)],
    ]


def test_an_allowed_overload_is_in_the_banner_the_warnings_and_the_sign_off(original, on_grid):
    _, banner, panels, _, warnings = summary.section(report := passing(original, on_grid))
    assert (banner["style"], "allows overload, up to 130%." in banner["text"]) == ("open", True)
    warning = warnings["rows"][0][0]["text"]
    assert warning.startswith("No. 1 allows overload: highest loading (lines 0-1, 1-2) up to 130%. “Holds”")
    assert "No operating log was given" in str(panels)
    [box] = (block for block in document_of(report).blocks if block["kind"] == "signatures")
    assert warning in box["text"]


@pytest.mark.parametrize(("loading", "is_named"), [("100.00", False), ("100.25", True)])
def test_an_overload_in_a_failing_case_is_named(original, on_grid, loading, is_named):
    scope = on_grid.model_copy(update={"claims": on_grid.claims[1:]})
    report = passing(original, scope, [("loadings", f"loading_line_2 = {loading} %, the highest")])
    expected = "In the failing case of no. 2, the loading (line 2-3) is 100.25% of the rating."
    assert overload.warning(report) == (expected if is_named else None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("low ≥ 0.94 pu", "lowest voltage (buses 1 to 3) ≥ 0.94 pu"),
        ("max(loading_line_0..loading_line_2)", "highest loading (lines 0-1, 1-2, 2-3)"),
        ("max(vm_1, sun) + lower", "max(vm_1, sun) + lower"),
    ],
)
def test_a_grids_names_in_words(on_grid, text, words):
    assert in_words(on_grid, text) == words


def test_a_failed_sensor_is_stuck_or_reads_a_range(on_grid):
    stated = [dict(claim.statement)["Failed sensors"] for claim in on_grid.claims[1:]]
    assert stated == ["vm_3 reading anything from 0.9 to 1.1 pu", "vm_3 stuck at 1 pu"]


@pytest.mark.parametrize("has_stamps", [True, False])
def test_the_logs_period_interval_and_gap(original, tmp_path, has_stamps):
    """Its newest row comes first, and x is 0 to 0.05 or 0.96 to 1."""
    save_model(tmp_path / "policy.onnx")
    spec = load_spec(write(tmp_path, None, inputs=SPEC["inputs"], properties=[{"then": "u <= 1"}]))
    times = [f"13.02.2024 {8 + k // 4}:{15 * (k % 4):02}" if has_stamps else k for k in range(11)]
    rows = [f"{time},{(k if k < 6 else k + 90) / 100},0\n" for k, time in enumerate(times)]
    (tmp_path / "log.csv").write_text("time,x,w\n" + "".join(reversed(rows)))
    trace = trace_summary(spec, read_trace(tmp_path / "log.csv", spec, outputs=True))
    text = str([*operation.section(original.report, trace)])
    period = "It runs from 13.02.2024 8:00 to 13.02.2024 10:30, typically with a row every 15 min."
    assert (period if has_stamps else "It has no time stamps.") in text
    assert "but nothing between 0.05 and 0.96" in text


def test_failures_on_the_log_are_counted_among_the_rows_that_apply(original):
    """Of the four covered rows, only x = 0.99 gives u below -0.9. A slope is not counted."""
    said = ["".join(operation.in_brief(original.report, position)) for position in (0, 9, 10)]
    assert said[1].endswith("would break it in 1 of the 4 rows to which it applies.")
    assert (said[0], said[2]) == ("", "Failures on the log are not counted.")

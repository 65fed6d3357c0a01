"""What a property forbids for an output along an input, against limits that are known in closed form."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import verifier
from tests.dynamics import write
from verifier.report.limits import limits_along
from verifier.report.limits_figure import draw_limits
from verifier.report.operation import Operation, draw_operation
from verifier.spec.trace import read_trace

INF = np.inf


def spec_with(folder, *properties):
    """The policy is u = -x, and it ignores z."""
    inputs = {"x": {"range": [-1, 1]}, "z": {"range": [-1, 1]}}
    path = write(folder, [([[-1, 0]], [0])], inputs=inputs, properties=[*properties])
    return verifier.load_spec(path)


def along_x(spec):
    return limits_along(spec, 0, (spec.input, 0), (-1, 1), (-1, 1))


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("u <= 0.25", lambda x: [0.25, INF]),
        ("u >= -300", lambda x: [-INF, -300]),
        ("abs(u + x) <= 0.001", lambda x: [-INF, -x - 0.001, -x + 0.001, INF]),
        ("u <= interp(x, [-0.5, 0.5], [1, 0])", lambda x: [np.interp(x, [-0.5, 0.5], [1, 0]), INF]),
        ("u**2 + x**2 <= 4", lambda x: [-INF, -np.sqrt(4 - x**2), np.sqrt(4 - x**2), INF]),
        ("u <= 0.3 or u >= 0.31", lambda x: [0.3, 0.31]),
        ("u <= 0.5 and u <= z", lambda x: [0.5, INF]),
    ],
)
def test_the_forbidden_values_are_those_of_the_formula(tmp_path, then, expected):
    [limits] = along_x(spec_with(tmp_path, {"then": then}))
    found = limits.forbidden.reshape(len(limits.x), -1)
    np.testing.assert_allclose(found, [expected(x) for x in limits.x], rtol=1e-6, atol=1e-8)


def test_a_limit_is_drawn_only_where_it_applies_to_every_state(tmp_path):
    narrow = {"when": "0.1001 <= x <= 0.1002", "then": "u <= 1.5"}
    spec = spec_with(tmp_path, narrow, {"when": "z >= 0", "then": "u <= 0"}, {"then": "slope(u, x) <= 0"})
    axes = Figure().add_subplot(ylim=(-1, 1))
    draw_limits(axes, along_x(spec))
    [line] = next(each for each in axes.collections if each.get_gid() == "limit").get_segments()
    np.testing.assert_allclose(line, [[0.1001, 1.5], [0.1002, 1.5]], atol=1e-8)
    assert axes.get_ylim()[1] > 1.5


@pytest.mark.parametrize(
    ("outputs", "text", "outlier"),
    [
        (True, "setpoints in the log (not this policy's)", 7),
        (False, "policy run on the log's inputs", -0.5),
    ],
)
def test_the_dots_say_whose_outputs_they_are_and_keep_an_outlier(tmp_path, outputs, text, outlier):
    spec, log = spec_with(tmp_path, {"then": "u <= 1"}), tmp_path / "log.csv"
    log.write_text("x,z,u\n" + "0.1,0,-0.1\n" * 2000 + "0.5,0,7\n" + "0.1,0,-0.1\n" * 2000 + "3,0,0\n")
    axes = Figure().add_subplot()
    draw_operation(
        axes, Operation(spec, read_trace(log, spec, outputs=outputs)), (spec.input, 0), (spec.output, 0)
    )
    [dots] = axes.lines
    assert dots.get_label() == text
    assert dots.get_xydata().tolist() == [[0.1, -0.1], [0.5, outlier]]


def test_a_limit_is_found_along_a_reading_that_is_computed(tmp_path):
    plant = {"states": {"a": [-1, 1], "b": [-1, 1]}, "observe": {"x": "a*b - a + 1"}}
    claims = [{"then": "u <= 2*x"}, {"then": "u <= a"}]
    path = write(tmp_path, [([[-1]], [0])], inputs={"x": {}}, plant=plant, properties=claims)
    spec = verifier.load_spec(path)
    [limits] = limits_along(spec, 0, (spec.model_input, 0), (0, 2), (-2, 0))
    np.testing.assert_allclose(limits.edges, 2 * limits.x, atol=1e-7)


def test_no_limit_is_drawn_along_a_sum_if_it_also_depends_on_one_of_its_terms(tmp_path):
    """The condition on `a` alone matters only far from zero."""
    plant = {"states": {"a": [15, 30], "b": [0, 40]}, "observe": {"x": "a - b/2"}}
    whens = "x >= 2 and a <= 20", "x >= 2 and max(a, 18) <= 20", "x >= 2 and x <= 20"
    claims = [{"name": when, "when": when, "then": "u >= -20"} for when in whens]
    path = write(tmp_path, [([[-1]], [0])], inputs={"x": {}}, plant=plant, properties=claims)
    spec = verifier.load_spec(path)
    assert [each.name for each in limits_along(spec, 0, (spec.model_input, 0), (-5, 30), (-30, 5))] == [
        whens[2]
    ]


def test_a_row_that_breaks_a_nonlinear_assumption_is_neither_drawn_nor_compared(tmp_path):
    spec = verifier.load_spec(write(tmp_path, [([[-1]], [0])], assume=["x*x >= 0.04"]))
    (tmp_path / "log.csv").write_text("x,u\n0.5,-0.5\n0.1,3\n-0.5,0.5\n")
    operation = Operation(spec, read_trace(tmp_path / "log.csv", spec, outputs=True))
    assert (operation.values((spec.output, 0)).tolist(), operation.differing) == ([-0.5, 0.5], set())

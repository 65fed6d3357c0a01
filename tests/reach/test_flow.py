"""Plants whose solutions are known in closed form, with kinks, switches and poles."""

import math

import numpy as np
import pytest

from tests.dynamics import backed, write
from tests.reach.loops import reach_queries
from verifier import Verdict
from verifier.core.reach.query import Propagator
from verifier.core.reach.workspace import MOST_FORKS, PROVED

ZERO = [([[0]], [0])]


def spec_with(folder, plant, start, condition="x + u <= 99", steps=1, layers=ZERO, **keys):
    claim = {"name": "it", "from": start, "steps": steps, "always": condition}
    return write(folder, layers, inputs={"x": [-9, 9]}, plant=plant, properties=[claim], **keys)


def propagated(path, steps=1):
    query = reach_queries(path).directly(steps)
    propagator = Propagator(query)
    return propagator.run(query.start.box), propagator.work.boxes


@pytest.mark.parametrize(
    ("rate", "first", "last", "width"),
    [
        ("-x", 1, math.exp(-1), 1e-4),
        ("-40*(x - 1)", 0, 1 - math.exp(-40), 1e-4),
        ("x**2", 0.75, 3, 1e-3),
        ("1 + x**2", 0, math.tan(1), 1e-3),
        ("exp(-x)", 0, math.log(2), 1e-4),
        ("sqrt(x)", 0.01, 0.36, 1e-3),
        ("1 + abs(x)", -0.5, math.e / 1.5 - 1, 0.01),
        ("min(1, 4 - 4*x)", 0.1, 1 - math.exp(-1.4) / 4, 0.01),
        ("1 if x < 0.3 else 3", 0, 2.4, 0.3),
        ("ceil(x)", 0.4, 1.8, 0.2),
        ("-sign(x)", 0.3, 0, 1.5),
        ("1 if x < 0.5 else -3", 0, 0.5, 2.5),
    ],
)
def test_the_solution_is_enclosed_closely(tmp_path, rate, first, last, width):
    """The last two slide along their switch, as Filippov's solutions do."""
    status, boxes = propagated(spec_with(tmp_path, {"period": 1, "rates": {"x": rate}}, f"x == {first}"))
    low, high = boxes[1, 0]
    assert status == PROVED
    assert low <= last <= high <= low + width


@pytest.mark.parametrize(
    ("rate", "first", "limit"),
    [
        pytest.param("sqrt(abs(x))", 0, 0.24, id="t**2/4 is a solution as well as 0"),
        pytest.param("x**2", 1.01, 99, id="it escapes to infinity"),
        pytest.param("-1/x", 1, 99, id="it runs into a pole"),
        pytest.param("exp(exp(exp(x)))", 2, 99, id="its rate overflows"),
    ],
)
def test_nothing_is_proved_past_a_singularity(tmp_path, rate, first, limit):
    plant = {"period": 1, "rates": {"x": rate}}
    assert propagated(spec_with(tmp_path, plant, f"x == {first}", f"x <= {limit}"))[0] != PROVED


@pytest.mark.parametrize("measure", ["x", "x**3", "x + u"])
@pytest.mark.parametrize(("limit", "verdict"), [(0.9999, Verdict.VIOLATED), (1.01, Verdict.HOLDS)])
def test_a_limit_is_needed_between_the_samples(tmp_path, measure, limit, verdict):
    """x is sin(2 pi t), which is 0 at each sample."""
    plant = {"period": 1, "states": {"v": [-9, 9]}, "rates": {"x": "2*pi*v", "v": "-2*pi*x"}}
    result = backed(spec_with(tmp_path, plant, "x == 0 and v == 1", f"{measure} <= {limit}", steps=2))
    assert result.verdict is verdict
    assert verdict is Verdict.HOLDS or "between steps 0 and 1" in result.trajectory.summary


def test_a_rising_conjunct_is_followed_in_a_wide_condition(tmp_path):
    """So many functions make the conditions' last layer dense. The first conjunct is met exactly at first."""
    condition = ["x >= 0", " + ".join(f"exp({k}*x/99)" for k in range(1, 21)) + " <= 99"]
    for rate, is_proved in ((0.3, True), (-0.001, False)):
        path = spec_with(tmp_path, {"period": 1, "rates": {"x": rate}}, "0 <= x <= 0.1", condition)
        assert reach_queries(path).system.checks.program.is_dense[-1]
        assert (propagated(path)[0] == PROVED) == is_proved


def test_more_switches_than_forks_are_all_followed(tmp_path):
    names = [f"d{k}" for k in range(MOST_FORKS + 2)]
    total = " + ".join(f"({0.5**k} if {name} > 0 else 0)" for k, name in enumerate(names))
    plant = {"disturbances": {name: [-1, 1] for name in names}, "next": {"x": total}}
    status, boxes = propagated(spec_with(tmp_path, plant, "x == 0"))
    assert status == PROVED
    assert boxes[1, 0, 0] <= 0
    assert boxes[1, 0, 1] >= 2 - 0.5 ** (MOST_FORKS + 1)


def test_a_start_does_not_depend_on_the_piece_before_it(tmp_path):
    plant = {"period": 0.5, "rates": {"x": "abs(x)*sin(3*x) + u + d"}, "disturbances": {"d": [0, 0.01]}}
    keys = {"layers": [([[1], [-1]], [0, 0])], "outputs": {"u": {"argmax": [-0.3, 0.3]}}}
    query = reach_queries(spec_with(tmp_path, plant, "abs(x) <= 8", steps=9, **keys)).directly(9)
    used, box = Propagator(query), np.array([[0.1], [0.2]])
    for earlier in ([[-8.0], [8.0]], [[np.nan], [np.inf]], [[3.0], [3.5]]):
        with np.errstate(all="ignore"):
            used.run(np.array(earlier))
        fresh = Propagator(query)
        assert used.run(box) == fresh.run(box) == PROVED
        assert np.array_equal(used.work.boxes, fresh.work.boxes)
        assert np.array_equal(used.work.influence, fresh.work.influence)

"""Claims that are only just false are not proved, and their true neighbours are."""

import pytest

from tests.dynamics import write
from tests.reach.loops import reach_queries
from verifier.core.reach.query import Propagator
from verifier.core.reach.workspace import PROVED

DRAWN = {"disturbances": {"d": [-0.1, 0.3]}}
CLOCK = {"period": 1, "states": {"t": [0, 9]}}
CASES = {
    "a conjunct that rises for most disturbances": (
        {"period": 1, "rates": {"x": "d + LIMIT"}, **DRAWN},
        {"from": "0 <= x <= 0.05", "steps": 1, "always": "x >= 0"},
        (0.09, 0.11),
    ),
    "a conjunct that rises, but is false when it is first due": (
        {"period": 1, "rates": {"x": 1}},
        {"from": "x == 0", "steps": 3, "after": 2, "always": "x >= LIMIT"},
        (2.001, 1.999),
    ),
    "a state that curves away from its tangent in time": (
        {"rates": {"x": "2*t", "t": 1}, **CLOCK},
        {"from": "x == 0 and t == 0", "steps": 1, "always": "x <= LIMIT or t > 0.4999"},
        (0.2498, 0.252),
    ),
    "a state that is far outside its range between two samples": (
        {"rates": {"x": "LIMIT*(4 - 8*t)", "t": 1}, **CLOCK},
        {"from": "x == 0 and t == 0", "steps": 1, "always": "x <= 40"},
        (41, 20),
    ),
    "a state that leaves its range": (
        {"next": {"x": "x + d"}, **DRAWN},
        {"from": "x == LIMIT", "steps": 2, "always": "x + u >= 0"},
        (8.401, 8.399),
    ),
    "a goal that most runs reach": (
        {"next": {"x": "x + 1 + d"}, **DRAWN},
        {"from": "x == 0", "within": 2, "reach": "x >= LIMIT"},
        (1.801, 1.799),
    ),
    "a switch on the clock that scales a disturbance": (
        {"rates": {"x": "d*ceil(t + 0.7)", "t": 1}, **CLOCK, **DRAWN},
        {"from": "x == 0 and t == 0.001", "steps": 1, "after": 1, "always": "x <= LIMIT"},
        (0.5102, 0.53),
    ),
    "a kink that only the remainder reaches": (
        {"rates": {"x": "5*t**4 + 9*max(x - 0.5, 0)", "t": 1}, **CLOCK},
        {"from": "x == 0 and t == 0", "steps": 1, "after": 1, "always": "x <= LIMIT"},
        (1.3977, 1.6),
    ),
    "an error too small for a generator, in a value that jumps": (
        {"period": 1, "states": {"z": [-9, 9]}, "rates": {"x": 0}, "next": {"z": "x + 0.0001*abs(x)"}},
        {"from": "abs(x) <= 1 and z == 0", "steps": 1, "always": "z <= LIMIT"},
        (1.00009, 1.00011),
    ),
    "such errors beside many generators": (
        {"next": {"x": "x + d + 0.0001*abs(d)"}, "disturbances": {"d": [-0.1, 0.1]}},
        {"from": "x == 0", "steps": 40, "always": "x <= LIMIT"},
        (4.00039, 4.00041),
    ),
}


def is_proved(folder, plant, claim, limit):
    path = write(folder, [([[0]], [0])], inputs={"x": [-9, 9]}, plant=plant, properties=[claim])
    path.write_text(path.read_text("utf-8").replace("LIMIT", str(limit)), "utf-8")
    query = reach_queries(path).directly(claim.get("steps") or claim["within"])
    return Propagator(query).run(query.start.box) == PROVED


@pytest.mark.parametrize("name", CASES)
def test_only_the_true_limit_is_proved(tmp_path, name):
    plant, claim, (false, true) = CASES[name]
    assert not is_proved(tmp_path, plant, claim, false)
    assert is_proved(tmp_path, plant, claim, true)


def test_the_error_of_a_flow_is_blamed_on_the_coordinate_that_causes_it(tmp_path):
    plant = {"period": 0.1, "states": {"y": [-9, 9]}, "rates": {"x": "sin(3*y)", "y": 0}}
    claim = {"from": "abs(x) <= 1 and abs(y) <= 1", "steps": 2, "always": "x <= 5"}
    path = write(tmp_path, [([[0]], [0])], inputs={"x": [-9, 9]}, plant=plant, properties=[claim])
    query = reach_queries(path).directly(2)
    propagator = Propagator(query)
    assert propagator.run(query.start.box) == PROVED
    of_x, of_y = propagator.work.influence
    assert of_y > 10 * of_x

"""Verdicts at the edges of what is known of a power flow: under heavy loads, and within its error."""

from fractions import Fraction

import pytest

import verifier
from tests.grids import feeder
from tests.onnx_models import save_dense
from tests.spec.test_grid import far_voltage
from verifier.core.encodings.obligations import encoding_for
from verifier.core.encodings.steady_state.existence import contains_counterexample
from verifier.strategies.steady_state import search

SPEC = """\
model: droop.onnx
arithmetic: {arithmetic}
inputs: {{vm_1: {{}}}}
outputs: {{q: {{}}}}
plant:
  grid: {{file: grid.json, loads: [0, {most}]}}
  states: {{s: [-1, 1]}}
  {plant}
properties:
  - {{{prop}}}
"""


@pytest.fixture
def check(tmp_path):
    """The line can carry 21.3 times the load."""
    save_dense(tmp_path / "droop.onnx", [([[-1]], [0])])
    feeder(2, length_km=8.0).save(tmp_path / "grid.json")

    def check(prop, most=40, plant="next: {s: 0.5*s}", arithmetic="deployed", timeout=20):
        text = SPEC.format(prop=prop, most=most, plant=plant, arithmetic=arithmetic)
        (tmp_path / "spec.yaml").write_text(text, "utf-8")
        return verifier.check(tmp_path / "spec.yaml", jobs=1, timeout=timeout).properties[0]

    return check


@pytest.mark.parametrize(
    "prop",
    [
        "then: q <= 0",
        "then: vm_1 >= 0",
        "then: 0*vm_1 <= 1",
        "then: p_slack - p_slack <= 1",
        "then: vm_1**0 > 0.5",
        "then: vm_1 > 1 or vm_1 <= 1",
        "then: (vm_1 if load_0 < 30 else 1) > 0.1",
        "when: vm_1 < 0.1, then: s < 0.5",
        "fault: {vm_1: 1}, then: q <= 0",
        "at_rest: 0*vm_1 <= 1",
        "invariant: 0*vm_1 <= 1",
    ],
)
def test_heavy_loads_give_an_unknown_that_says_for_which(check, prop):
    result = check(prop)
    assert result.verdict.value == "unknown"
    assert "up to 46% of the largest loads and injections (load_0 up to 18.4)" in result.reason


def test_a_plant_needs_a_voltage_that_cancels(check):
    result = check("at_rest: s <= 0.5", plant="next: {s: 0.5*s + 0*vm_1}")
    assert (result.verdict.value, "up to 46%" in result.reason) == ("unknown", True)


@pytest.mark.parametrize(
    "prop", ["when: load_0 < 10, then: vm_1 > 0.8", "then: (vm_1 if load_0 < 10 else 1) > 0.8"]
)
def test_what_needs_only_lighter_loads_holds(check, prop):
    assert check(prop).verdict.value == "holds"


@pytest.mark.parametrize("arithmetic", ["real", "deployed"])
def test_a_limit_that_only_the_unrolled_network_keeps_is_violated(check, arithmetic):
    """That network understates the losses at the largest load, so its voltage is too high there."""
    lowest = far_voltage(-1, -0.3)
    assert check(f"then: vm_1 >= {lowest + 1e-7}", 1, arithmetic=arithmetic).verdict.value == "violated"
    assert check(f"then: vm_1 >= {lowest - 2e-4}", 1, arithmetic=arithmetic).verdict.value == "holds"


FOLLOWER = "next: {s: 0.5*(s + vm_1 - 1)}"
"""It rests at `s = vm_1 - 1`."""


def test_a_steady_state_that_barely_breaks_a_limit_is_confirmed(check):
    result = check(f"at_rest: s >= {far_voltage(-1, -0.3) - 1 + 1e-7}", 1, FOLLOWER)
    assert result.verdict.value == "violated"
    assert result.margin == pytest.approx(-1e-7, abs=1e-9)


@pytest.mark.parametrize(("shift", "is_inside"), [(0, True), (1.01, False), (-1.01, False)])
@pytest.mark.parametrize("radius", [2.0**-16, 2.0**-6])
def test_a_witness_box_must_hold_the_true_steady_state(check, tmp_path, radius, shift, is_inside):
    """The load is what varies, so the box spans a range of the power flow."""
    check("at_rest: s >= 0", 2, FOLLOWER, timeout=0)
    spec = verifier.load_spec(tmp_path / "spec.yaml")
    centre = Fraction(far_voltage(-1, -0.3) - 1), Fraction(1 + shift * radius)
    query = encoding_for(spec, spec.properties[0]).query
    assert contains_counterexample(query, centre, (Fraction(0), Fraction(radius))) == is_inside


@pytest.mark.parametrize("key", ["then", "at_rest"])
def test_a_limit_that_is_barely_kept_names_the_error(check, key):
    result = check(f"{key}: vm_1 >= {far_voltage(-1, -0.3) - 1e-8}", 1, FOLLOWER)
    assert result.verdict.value == "unknown"
    assert "within the power flow's error (up to " in result.reason


def test_newton_starts_from_the_best_point_of_the_prover(check, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_LOOK_BY_TIGHTENING", 1)
    monkeypatch.setattr(search.SolutionSearch, "candidates", lambda *_: [])
    monkeypatch.setattr(search.SolutionSearch, "witness_from", lambda *_: None)
    result = check(f"at_rest: s >= {far_voltage(-1, -0.3) - 1 + 1e-3}", 1, FOLLOWER)
    assert result.margin == pytest.approx(-1e-3, abs=1e-8)

"""The pictures of closed loops, against solutions that are known in closed form. The policy is u = -x."""

import math
from dataclasses import replace

import numpy as np
import pytest

import verifier
from tests.dynamics import write
from tests.grids import feeder
from verifier.audit import sections
from verifier.audit.plots import property_figure
from verifier.core.audit.record import Skipped
from verifier.report.closed_loop.figure import loops_figure
from verifier.report.closed_loop.scene import Source, scenes_of
from verifier.runtime.budget import Budget

NEGATION = [([[-1]], [0])]
INTEGRATOR = {"period": 0.25, "rates": {"x": "u"}}
"""Each period takes x to 0.75 x, along a straight line."""
START = "0.5 <= x <= 0.8"


def checked(folder, plant, claim, **keys):
    return verifier.check(
        write(folder, NEGATION, plant=plant, properties=[claim], **keys), jobs=1, timeout=60
    )


def scene_of(result, outcome=None):
    outcome = result.properties[0] if outcome is None else outcome
    [scene] = scenes_of(result.spec, result.spec.properties[0], outcome, 12, Budget())
    return scene


def panels_of(result):
    return {axes.get_title("left"): axes for axes in loops_figure(result, Budget()).axes}


def lines(axes, kind):
    return [line.get_xydata() for line in axes.lines if line.get_gid() == kind]


def assert_runs_lie_in_band(scene):
    assert len(scene.runs) > 1
    assert scene.band
    for run in scene.runs:
        for each in (each for each in scene.quantities if each.name in scene.band):
            band = scene.band[each.name]
            values = each.at(run.named[run.is_sample])[: len(band)]
            assert np.all(band[: len(values), 0] - 1e-9 <= values)
            assert np.all(values <= band[: len(values), 1] + 1e-9)


def key_of(result):
    [part] = loops_figure(result, Budget()).subfigs
    return [text.get_text() for text in part.legends[0].texts]


def test_a_proof_shows_its_sets_its_runs_and_the_limits_where_they_are_due(tmp_path):
    claim = {"from": START, "steps": 8, "after": 4, "always": "abs(x) <= 0.3"}
    result = checked(tmp_path, INTEGRATOR, claim, inputs={"x": {"range": [-1, 1], "unit": "m"}})
    panels = panels_of(result)
    assert [*panels] == ["x (m)", "u"]
    axes = panels["x (m)"]
    assert axes.get_xlabel() == "time"
    [band] = (each for each in axes.collections if each.get_gid() == "band")
    bars = [path.get_extents() for path in band.get_paths()]
    assert [bar.intervalx.mean() for bar in bars] == pytest.approx(0.25 * np.arange(9))
    exact = np.outer(0.75 ** np.arange(9), [0.5, 0.8])
    assert np.array([bar.intervaly for bar in bars]) == pytest.approx(exact, abs=1e-5)
    assert np.array(lines(axes, "limit")).tolist() == [[[1, -0.3], [2, -0.3]], [[1, 0.3], [2, 0.3]]]
    assert not lines(panels["u"], "limit")
    for times, values in (run.T for run in lines(axes, "run")):
        samples = values[0] * 0.75 ** np.arange(9)
        assert values == pytest.approx(np.interp(times, 0.25 * np.arange(9), samples))
    scene = scene_of(result)
    assert scene.source is Source.PROOF
    assert_runs_lie_in_band(scene)
    # An audit repeats the search if its proof is not the one that the check found.
    again = scene_of(result, replace(result.properties[0], reachable=None))
    assert (again.caption, again.band["x"].tolist()) == (scene.caption, scene.band["x"].tolist())
    assert key_of(result) == ["proved for every run", "limit", "simulated run"]


def test_a_fault_between_two_samples_is_on_the_line(tmp_path):
    plant = {"period": 3, "states": {"v": [-2, 2]}, "rates": {"x": "v", "v": "-x"}}
    claim = {"from": "x == 0 and v == 0.9", "steps": 1, "always": "x <= 0.8"}
    axes = panels_of(checked(tmp_path, plant, claim))["x"]
    [path], [[(time, value)]] = lines(axes, "trajectory"), lines(axes, "fault")
    assert path[:, 1] == pytest.approx(0.9 * np.sin(path[:, 0]), abs=1e-6)
    assert (path[-1, 0], path[:, 1].max()) == pytest.approx((3, 0.9), abs=1e-3)
    assert 0.8 < value == pytest.approx(0.9 * math.sin(time), abs=1e-4)


def test_a_counterexample_follows_delays_held_values_and_changes(tmp_path):
    plant = {"period": 0.25, "disturbances": {"w": [0.1, 0.2]}, "rates": {"x": "u + w"}, "delay": {"u": 1}}
    claim = {"from": "x == 0.8", "steps": 6, "after": 3, "hold": True, "always": "abs(delta(u)) <= 0.01"}
    result = checked(tmp_path, plant, claim)
    panels = panels_of(result)
    assert [*panels] == ["delta(u)", "x", "u", "w"]
    [w] = {*lines(panels["w"], "trajectory")[0][:, 1]}
    x = [0.8, 0.8]
    for _ in range(3):
        x.append(x[-1] + 0.25 * (w - x[-2]))
    [path] = lines(panels["x"], "trajectory")
    assert path[:, 1] == pytest.approx(np.interp(path[:, 0], 0.25 * np.arange(4), x[1:]), abs=1e-5)
    assert lines(panels["delta(u)"], "fault")[0][0] == pytest.approx([0.75, x[-2] - x[-1]], abs=1e-5)
    scene = scene_of(result)
    assert "no part of a proof" in scene.caption
    assert key_of(result)[0] == "rough outline, no proof"
    assert_runs_lie_in_band(scene)


def test_an_observed_input_has_its_limit_and_the_band_ends_with_the_domain(tmp_path):
    plant = {"states": {"a": [-5, 5]}, "observe": {"x": "2*a + 0.1"}, "next": {"a": "a + 0.05"}}
    result = checked(tmp_path, plant, {"from": "0 <= a <= 0.12", "steps": 20, "always": "x <= 0.8"})
    panels = panels_of(result)
    [observed], [state] = (lines(panels[name], "trajectory") for name in "xa")
    assert observed[:, 1] == pytest.approx(2 * state[:, 1] + 0.1)
    assert lines(panels["x"], "limit")[0][:, 1] == pytest.approx(0.8)
    # From a = 0.12, x passes 1 at step 7. The other starts go on, but a band of them alone would mislead.
    scene = scene_of(result)
    assert scene.band_steps == 6 < max(run.steps[-1] for run in scene.runs)
    assert "ends at step 6" in scene.caption


def test_a_limit_on_two_states_has_its_quantity_and_its_plane(tmp_path):
    plant = INTEGRATOR | {
        "states": {"y": [-1, 3], "k": [1, 1]},
        "rates": {"x": "u", "y": "k"},
        "next": {"k": "k"},
    }
    result = checked(tmp_path, plant, {"from": f"{START} and y == 0", "steps": 4, "always": "x + y <= 1.5"})
    panels = panels_of(result)
    assert {*panels} == {"in the plane", "x + y", "x", "y", "u"}
    runs = [lines(panels[title], "run") for title in ("in the plane", "x + y")]
    assert runs[0]
    for plane, total in zip(*runs, strict=True):
        assert total[:, 1] == pytest.approx(plane.sum(axis=1))
    assert lines(panels["x + y"], "limit")[0][:, 1] == pytest.approx(1.5)
    border = panels["in the plane"].collections[-1].get_paths()[0].vertices
    assert border.sum(axis=1) == pytest.approx(1.5)
    exact = np.outer(0.75 ** np.arange(5), [0.5, 0.8]) + 0.25 * np.arange(5)[:, None]
    assert scene_of(result).band["x + y"] == pytest.approx(exact, abs=1e-5)


def test_a_nonlinear_quantity_and_a_margin_have_bands(tmp_path):
    claim = {"from": START, "steps": 4, "always": "x*x <= 0.7 and u <= x"}
    scene, exact = scene_of(checked(tmp_path, INTEGRATOR, claim)), np.outer(0.75 ** np.arange(5), [0.5, 0.8])
    assert scene.band["x*x"] == pytest.approx(exact**2, abs=1e-5)
    assert scene.band["margin of u <= x"] == pytest.approx(2 * exact, abs=1e-5)


def test_a_voltage_that_the_condition_names_has_its_own_panel(tmp_path):
    feeder(2, length_km=8.0).save(tmp_path / "grid.json")
    plant = {"grid": {"file": "grid.json", "loads": [0.5, 1]}, "next": {"x": "x + 0.25*u"}}
    result = checked(tmp_path, plant, {"from": START, "steps": 1, "always": "vm_1 >= 0.99"})
    voltage = scene_of(result).quantities[0]
    assert (voltage.name, voltage.limits, voltage.is_at_fault) == ("vm_1", (0.99, math.inf), True)


def test_what_fails_comes_first_and_alone_is_marked(tmp_path):
    plant = {"states": {"y": [0, 9]}, "next": {"x": "x + 0.25*u", "y": "y + 1"}}
    claim = {"from": f"{START} and y == 0", "steps": 4, "always": "x <= 0.9 and y < 2"}
    figure = loops_figure(checked(tmp_path, plant, claim), Budget())
    assert [axes.get_title("left") for axes in figure.axes] == ["y", "x", "u", "in the plane"]
    assert [[text.get_text() for text in axes.texts] for axes in figure.axes] == [
        ["on the limit,\nwhich is not allowed"],
        [],
        [],
        [],
    ]


def test_a_slight_miss_has_a_close_up_with_its_size(tmp_path):
    plant = {"period": 15, "time_unit": "min", "next": {"x": "x + 0.25"}}
    claim = {"from": "x == 0", "steps": 3, "always": "x <= 0.749"}
    axes = panels_of(checked(tmp_path, plant, claim, inputs={"x": {"range": [-1, 1], "unit": "m"}}))[
        "close-up"
    ]
    assert lines(axes, "miss")[0].tolist() == [[3, 0.75], [3, 0.749]]
    assert axes.get_ylim() == pytest.approx((0.747, 0.752))
    assert (axes.texts[0].get_text(), axes.get_xlabel()) == ("0.001 m\ntoo high", "step (15 min each)")


def test_runs_and_band_end_at_the_goal(tmp_path):
    scene = scene_of(checked(tmp_path, INTEGRATOR, {"from": START, "within": 10, "reach": "x <= 0.3"}))
    for run in scene.runs:
        *before, last = run.named[run.is_sample, 0]
        assert last <= 0.3 < min(before)
    assert scene.band_steps == 4  # 0.8 * 0.75**4 is the first below 0.3.
    assert "until it reaches the goal" in scene.caption
    assert_runs_lie_in_band(scene)


def test_the_proved_band_of_an_invariant_goes_on_beyond_the_arrival_at_its_target(tmp_path):
    result = checked(tmp_path, INTEGRATOR, {"from": START, "after": 4, "invariant": "abs(x) <= 0.3"})
    scene = scene_of(result)
    assert (scene.source, scene.band_steps) == (Source.PROOF, scene.steps)
    assert f"The first {scene.steps} steps" in scene.caption
    low, high = scene.band["x"].T
    decay = 0.75 ** np.arange(scene.steps + 1)
    assert np.all((low <= 0.5 * decay) & (0.8 * decay <= high))
    assert (low[0], high[0]) == pytest.approx((0.5, 0.8))
    assert_runs_lie_in_band(scene)


def test_a_loose_enclosure_is_not_drawn_across_limits_that_are_proved(tmp_path):
    plant = {"disturbances": {"w": [-1, 1]}, "next": {"x": "max(-0.5, min(0.5, 40*w - u))"}}
    scene = scene_of(checked(tmp_path, plant, {"invariant": "abs(x) <= 0.51"}))
    assert scene.band_steps == scene.steps
    assert np.abs(scene.band["x"]).max() <= 0.511
    assert_runs_lie_in_band(scene)


def test_without_time_only_what_the_result_has_is_drawn(tmp_path):
    spent = Budget(deadline=-math.inf)
    result = checked(tmp_path, INTEGRATOR, {"from": START, "steps": 4, "always": "x >= 0"})
    figure, caption = property_figure(result.spec, result.properties[0], None, spent)
    assert "Blue band" in caption
    assert not lines(figure.axes[0], "run")
    assert property_figure(result.spec, replace(result.properties[0], reachable=None), None, spent) is None
    result = checked(tmp_path, INTEGRATOR, {"from": START, "steps": 4, "always": "x >= 0.3"})
    figure, caption = property_figure(result.spec, result.properties[0], None, spent)
    assert lines(figure.axes[0], "trajectory")
    assert not lines(figure.axes[0], "run")
    assert "band:" not in caption
    assert "cut short" in verifier.plot_trajectories(result, tmp_path / "a.svg", timeout=0).read_text("utf-8")


def test_an_audit_has_the_same_picture_on_any_number_of_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "attempted", lambda *_: Skipped(skipped_because="not asked for"))
    claims = [{"from": START, "steps": 4, "always": "x >= 0"}, "u <= 2", {"at_rest": "x >= 0.5"}]
    spec = write(tmp_path, NEGATION, plant=INTEGRATOR, properties=claims)
    pictures = []
    for jobs in (1, 2):
        loop, pointwise, _ = verifier.write_audit(spec, tmp_path / f"{jobs}", jobs=jobs).report.properties
        assert (loop.picture.file, pointwise.picture) == ("figures/reachable-sets-1.png", None)
        assert "every possible run is proved to lie in it" in loop.picture.caption
        pictures.append((tmp_path / f"{jobs}" / loop.picture.file).read_bytes())
    assert pictures[0] == pictures[1]
    assert verifier.recheck(tmp_path / "1", jobs=1).exit_code == 0


def test_a_goal_is_missed_where_the_run_comes_nearest(tmp_path):
    claim = {"from": "x == 0.5", "within": 3, "reach": "x <= -0.6"}
    axes = panels_of(checked(tmp_path, {"next": {"x": "0.5*u"}}, claim))["x"]
    assert lines(axes, "miss")[0].tolist() == [[1, -0.25], [1, -0.6]]

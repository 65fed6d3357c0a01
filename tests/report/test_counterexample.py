"""The picture of a counterexample: the limit's coordinates, and a fault that is some pixels large."""

import numpy as np
import pytest

import verifier
from tests.dynamics import write
from tests.grids import feeder
from verifier.audit.plots import property_figure
from verifier.report.feeder_figure import BusProfile, feeder_figure
from verifier.report.miss_figure import overshoot
from verifier.runtime.budget import Budget

INPUTS = {"x": {"range": [-1, 1], "unit": "pu"}, "z": [-1, 1]}
OUTPUTS = {"u": {"unit": "MW"}, "v": {"unit": "MW"}}
LINEAR = [([[-1, 0], [0.5, 0]], [0, 0])]
"""u = -x and v = x/2."""


def drawn(folder, claim, layers=LINEAR, **keys):
    """The panels after the layout, and the counterexample."""
    keys = {"inputs": INPUTS, "outputs": OUTPUTS} | keys
    result = verifier.check(write(folder, layers, properties=[claim], **keys), jobs=1, timeout=60)
    figure, _ = property_figure(result.spec, result.properties[0], None, Budget())
    figure.draw_without_rendering()
    return figure.axes, result.properties[0].counterexample


def line(axes, kind):
    [found] = (each.get_xydata() for each in axes.lines if each.get_gid() == kind)
    return found


def limits(axes):
    return [path for each in axes.collections if each.get_gid() == "limit" for path in each.get_segments()]


def is_shaded(axes, point):
    shades = (each for each in axes.collections if each.get_gid() == "forbidden")
    return any(path.contains_point(point) for each in shades for path in each.get_paths())


def pixels(axes, points):
    """The extent of some points, which must be in view."""
    shown = axes.transData.transform(points)
    assert all(axes.bbox.padded(0.5).contains(*point) for point in shown)
    return np.ptp(shown, axis=0)


def assert_miss_is_seen(axes, text):
    assert np.hypot(*pixels(axes, line(axes, "miss"))) > 8
    [label] = axes.texts
    assert label.get_text() == text
    assert axes.bbox.count_contains(label.get_window_extent().corners()) == 4


def test_a_limit_is_drawn_where_it_applies_for_the_output_that_misses_it(tmp_path):
    [axes], found = drawn(tmp_path, {"when": "x >= 0.5", "then": "u <= 5 and v <= 0.1"})
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x (pu)", "v (MW)")
    [limit], (x, v) = limits(axes), line(axes, "policy").T
    assert limit[[0, -1]] == pytest.approx(np.array([[0.5, 0.1], [1, 0.1]]), abs=1e-3)
    assert (x[0], x[-1], *v) == pytest.approx((-1, 1, *x / 2), abs=1e-6)
    assert [is_shaded(axes, point) for point in ((0.7, 0.2), (0.7, 0), (0.4, 0.2))] == [True, False, False]
    assert_miss_is_seen(axes, f"{found.outputs['v'] - 0.1:.3g} MW\ntoo high")


def test_a_band_follows_its_curve_and_tied_inputs_move_along(tmp_path):
    claim = {"then": "abs(u - interp(x, [-0.5, 0.5], [0.5, -0.5])) <= 0.1"}
    [axes], _ = drawn(tmp_path, claim, assume=["abs(x - z) <= 0.01"])
    for (x, y), side in zip((each.T for each in limits(axes)), (-0.1, 0.1), strict=True):
        assert y == pytest.approx(np.clip(-x, -0.5, 0.5) + side)
    curve = line(axes, "policy")
    assert np.isfinite(curve).all()
    assert np.ptp(curve[:, 0]) > 1.95


def test_a_slight_miss_has_a_close_up(tmp_path):
    (_, close), _ = drawn(tmp_path, {"then": "u <= 0.99999"})
    assert limits(close)[0][:, 1] == pytest.approx(0.99999, abs=1e-12)
    assert_miss_is_seen(close, "1e-5 MW\ntoo high")


def test_a_circle_is_drawn_in_the_plane_of_its_outputs(tmp_path):
    [axes], found = drawn(tmp_path, {"then": "u**2 + v**2 <= 0.25"})
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("u (MW)", "v (MW)")
    assert np.hypot(*np.vstack(limits(axes)).T) == pytest.approx(0.5, abs=1e-3)
    assert axes.texts[0].get_text() == f"missed by\n{np.hypot(*found.outputs.values()) - 0.5:.3g} MW"
    case, edge = line(axes, "miss")
    assert (*case, np.hypot(*edge)) == pytest.approx((*found.outputs.values(), 0.5), abs=1e-2)


def test_a_limit_on_several_values_plots_their_expression(tmp_path):
    [axes], _ = drawn(tmp_path, {"perturb": {"x": 0.1}, "then": "u + delta(u) <= 0.5"})
    assert axes.get_ylabel() == "u + delta(u) (MW)"
    assert limits(axes)[0][:, 1] == pytest.approx(0.5)


def test_a_gain_that_fails_on_a_hundred_thousandth_of_the_range_is_seen(tmp_path):
    ramp = [([[1, 0], [1, 0]], [-0.25, -0.25 - 2**-16]), ([[-64, 64], [0, 0]], [0, 0])]
    (_, close), _ = drawn(tmp_path, {"then": "-10 <= slope(u, x) <= 1"}, ramp)
    assert close.get_ylabel() == "gain of u on x (MW/pu)"
    assert sorted(each[0, 1] for each in limits(close)) == pytest.approx([-10, 1])
    steep = line(close, "policy")[line(close, "policy")[:, 1] < -10]
    assert steep[[0, -1], 0] == pytest.approx([0.25, 0.25 + 2**-16], abs=1e-6)
    assert pixels(close, steep)[0] > 20
    assert_miss_is_seen(close, "54 MW/pu\ntoo steep")


@pytest.mark.parametrize(
    ("gain", "limit", "fault"),
    [
        (5, 3, "too steep"),
        (-1, -3, "too flat"),
        (0, 2, "too flat"),
        (2, 0, "the wrong way"),
        (1, -1, "the wrong way"),
    ],
)
def test_a_gain_is_not_called_high_or_low(gain, limit, fault):
    assert overshoot(gain, limit, "MW/pu", is_gain=True) == f"2 MW/pu\n{fault}"


@pytest.mark.parametrize(
    ("keys", "others"),
    [
        ({}, "Held as in the failing case: z = 0.5."),
        ({"assume": ["abs(x - z) <= 0.01"]}, "assumptions require: z."),
    ],
)
def test_the_caption_names_what_is_varied_and_what_the_rest_does(tmp_path, keys, others):
    inputs = INPUTS | {"z": [-1, 1] if keys else [0.5, 0.5]}
    path = write(tmp_path, LINEAR, properties=["u**2 + v**2 <= 0.25"], inputs=inputs, outputs=OUTPUTS, **keys)
    result = verifier.check(path, jobs=1, timeout=60)
    _, caption = property_figure(result.spec, result.properties[0], None, Budget())
    assert caption.startswith("The setpoints u and v, as x goes from -1 to " + ("0.99" if keys else "1 pu."))
    assert others in caption


def test_a_sensor_error_shows_both_readings_and_the_allowed_change(tmp_path):
    claim = {"perturb": {"z": 0.5, "x": [0, 0.1]}, "then": "abs(delta(u)) <= 0.02"}
    (change, readings), found = drawn(tmp_path, claim)
    true, wrong = found.inputs["x"], found.perturbed.inputs["x"]
    assert line(change, "policy")[:, 1] == pytest.approx(true - wrong, abs=1e-6)
    assert readings.get_xlabel() == "x as the policy reads it (pu)"
    assert [*line(readings, "other side")[0], *line(readings, "fault")[0]] == pytest.approx(
        [true, -true, wrong, -wrong], abs=1e-6
    )
    assert [each[0, 1] + true for each in limits(readings)] == pytest.approx([-0.02, 0.02], abs=1e-6)
    assert_miss_is_seen(readings, f"{wrong - true - 0.02:.3g} MW\ntoo low")


def test_a_stuck_sensor_is_shown_beside_a_sound_one(tmp_path):
    (whole, readings), found = drawn(tmp_path, {"fault": {"x": -0.5}, "when": "x >= 0.25", "then": "u <= 0"})
    assert line(whole, "policy")[:, 1] == pytest.approx(0.5)
    assert line(whole, "sound").sum(axis=1) == pytest.approx(0, abs=1e-6)
    assert line(readings, "miss") == pytest.approx(np.array([[-0.5, 0.5], [-0.5, 0]]))
    assert line(readings, "other side")[0, 0] == found.inputs["x"]


def test_an_action_that_is_not_allowed_is_shaded(tmp_path):
    [axes], _ = drawn(tmp_path, {"when": "x >= -0.5", "then": "a != 7"}, outputs={"a": {"argmax": [7, 9]}})
    assert [is_shaded(axes, point) for point in ((0, 7), (0, 9), (-0.6, 7))] == [True, False, False]
    assert (line(axes, "fault")[0, 1], *axes.get_yticks()) == (7, 7, 9)


def test_a_jump_is_drawn_against_the_size_that_it_may_have(tmp_path):
    [axes], _ = drawn(tmp_path, {"max_jump": {"a": 0.5}}, outputs={"a": {"argmax": [7, 9]}})
    assert line(axes, "other side")[0] == pytest.approx([0, 7])
    assert [each[0, 1] for each in limits(axes)] == [6.5, 7.5]
    assert_miss_is_seen(axes, "jumps 1.5\ntoo far")


def test_a_kink_is_drawn_with_its_sharpness_against_the_limit(tmp_path):
    kinked = [([[1, 0]], [0]), ([[1], [0]], [0, 0])]
    (bend, gauge), found = drawn(tmp_path, {"max_cosine_distance": 0.1}, kinked)
    assert bend.get_title("left") == "Gain from 0 to 1 MW/pu"
    assert line(gauge, "miss")[:, 1] == pytest.approx([found.facet["cosine_distance"], 0.1])


@pytest.mark.parametrize("key", ["then", "at_rest"])
def test_a_voltage_beyond_its_limit_is_shown_along_the_feeder(tmp_path, key):
    feeder(3, length_km=8.0).save(tmp_path / "grid.json")
    plant = {"grid": {"file": "grid.json", "loads": [0.5, 1]}, "next": {"x": "x + 0.25*u"}}
    (_, profile), found = drawn(tmp_path, {key: "min(vm_1..vm_2) >= 0.999"}, plant=plant)
    assert line(profile, "voltages")[1:3, 1] == pytest.approx([found.grid["vm_1"], found.grid["vm_2"]])
    assert line(profile, "miss") == pytest.approx(np.array([[2, found.grid["vm_2"]], [2, 0.999]]))
    marked = np.isfinite(line(profile, "outside")[:, 1])
    assert marked.tolist() == [
        False,
        *(found.grid[f"vm_{bus}"] < 0.999 for bus in (1, 2)),
        *[False] * (len(marked) - 3),
    ]
    assert_miss_is_seen(profile, f"worst of 2:\n{0.999 - found.grid['vm_2']:.3g} pu\ntoo low")


def test_a_steady_state_is_shown_against_its_limit(tmp_path):
    (axes, *_), _ = drawn(tmp_path, {"at_rest": "2*x >= 0.5"}, plant={"next": {"x": "x + 0.25*u"}})
    assert line(axes, "miss")[:, 1] == pytest.approx([0, 0.5], abs=1e-4)


def test_a_discrete_input_is_the_axis_if_there_is_no_other(tmp_path):
    inputs = {"x": {"values": [0, 1, 3]}, "z": {"values": [0, 1]}}
    [axes], _ = drawn(tmp_path, {"when": "x == 1", "then": "u >= 0"}, inputs=inputs)
    assert ({*line(axes, "policy")[:, 1]}, [*axes.get_xticks()]) == ({0, -1, -3}, [0, 1, 3])
    assert [is_shaded(axes, (x, -1)) for x in (0.1, 1, 2.9)] == [False, True, False]


def test_the_circle_is_in_view_although_the_outputs_hardly_move(tmp_path):
    [axes], _ = drawn(tmp_path, {"then": "u**2 + v**2 <= 4"}, [([[1e-4, 0], [0, 0]], [2, 2])])
    assert np.hypot(*np.vstack(limits(axes)).T) == pytest.approx(2, abs=1e-3)
    assert np.hypot(*pixels(axes, line(axes, "miss"))) > 50


def test_a_voltage_just_beyond_its_limit_has_a_close_up(tmp_path):
    feeder(3).save(tmp_path / "grid.json")
    spec = verifier.load_spec(write(tmp_path, [([[-1]], [0])], plant={"grid": {"file": "grid.json"}}))
    profiles = dict.fromkeys(range(3), BusProfile((None, None), (None, None), (0.95, 1.05)))
    figure = feeder_figure(spec.grid, profiles, True, {0: 1, 1: 1.0501, 2: 1.04})
    figure.draw_without_rendering()
    [close] = figure.axes[1].child_axes
    assert pixels(close, line(close, "miss"))[1] > 20
    assert figure.bbox.count_contains(close.get_tightbbox().corners()) == 4

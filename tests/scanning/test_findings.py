"""`graph` and `explain` on large and smooth policies, with answers that can be worked out by hand."""

import json
import math

import networkx
import numpy as np
import onnxruntime
import pytest

import verifier
from tests.audit.folders import page_text
from tests.onnx_models import node, random_layers, save_dense, save_graph
from verifier import BadInputError
from verifier.audit import sections
from verifier.cli import main
from verifier.core.audit.record import Skipped
from verifier.outputs.file_kinds import FileKind, Recognised, recognise

SQUARE = {"a": [-1, 1], "b": [-1, 1]}
WIDE = {"x0..x19": [-1, 1]}


@pytest.fixture
def spec_of(tmp_path):
    def write(layers, inputs=SQUARE, activation="Relu", final=None, **more):
        if layers:
            save_dense(tmp_path / "model.onnx", layers, activation, np.float64, final)
        (tmp_path / "policy.yaml").write_text(json.dumps({"model": "model.onnx", "inputs": inputs, **more}))
        return tmp_path / "policy.yaml"

    return write


@pytest.fixture
def log_of(tmp_path):
    def write(points, names=None):
        header = names or ",".join(f"x{i}" for i in range(len(points[0])))
        np.savetxt(tmp_path / "log.csv", points, delimiter=",", header=header, comments="")
        return tmp_path / "log.csv"

    return write


def waves(inputs, rows=400):
    random = np.random.default_rng(0)
    return 0.9 * np.sin(
        np.arange(rows)[:, None] * random.uniform(0.02, 0.1, inputs) + random.uniform(0, 6, inputs)
    )


def planted(*kinks):
    """A faint random network of 20 inputs, and neurons given as an input, its zero and a gain."""
    (weights, bias), (gains, _) = random_layers([20, 60, 1])
    inputs, zeros, sizes = map(np.array, zip(*kinks, strict=True))
    hidden = np.vstack([weights, np.eye(20)[inputs]]), np.append(bias, -zeros)
    return [hidden, ([np.append(gains / 1000, sizes)], [0])]


@pytest.mark.parametrize("traced", [True, False])
def test_planted_kinks_rank_first_and_a_sliver_does_not(spec_of, log_of, traced):
    sliver = (5, 0.5, 50), (5, 0.5 + 2**-30, -50)
    path, points = spec_of(planted((3, -0.25, 1), (3, -0.26, 0.5), (7, -0.5, -0.3), *sliver), WIDE), waves(20)
    result = verifier.graph(path, trace=log_of(points) if traced else None, top=2)
    first, second = result.abrupt
    assert (first.main_input, first.neurons, second.main_input, second.neurons) == (
        "x3",
        (60, 61),
        "x7",
        (62,),
    )
    assert first.extent["x3"] == pytest.approx((-0.26, -0.25))
    assert (second.point["x7"], *second.gains["x7"]) == pytest.approx((-0.5, 0, -0.3), abs=0.01)
    assert (result.complete, result.to_json()["scanned"]) == (False, "trace" if traced else "random lines")
    if traced:
        steps = np.flatnonzero(np.diff(points[:, 7] > -0.5))
        assert (second.crossings, second.first_line) == (len(steps), steps[0] + 3)
        assert second.line - 3 in steps


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_jumps_between_actions_are_where_the_runtime_changes_its_action(spec_of, log_of, activation):
    path, points = (
        spec_of([random_layers([20, 40])[0], (np.eye(3, 40), [0, 0, 0])], WIDE, activation, "ArgMax"),
        waves(20),
    )
    result = verifier.graph(path, trace=log_of(points))
    session = onnxruntime.InferenceSession(path.with_name("model.onnx"))
    actions = session.run(None, {"x": np.linspace(points[:-1], points[1:], 100, axis=1).reshape(-1, 20)})[
        0
    ].ravel()
    changes = np.sort([actions[:-1], actions[1:]], axis=0)[:, np.diff(actions) != 0]
    pairs, counts = np.unique(changes, axis=1, return_counts=True)
    assert len(counts) > 1
    found = {tuple(sorted(change.values)): change.crossings for change in result.abrupt}
    assert found == dict(zip(map(tuple, pairs.T.tolist()), counts.tolist(), strict=True))
    for change in result.abrupt:
        move = 1e-6 * np.array([name == change.main_input for name in change.point])
        sides = np.array([*change.point.values()]) + np.array([-move, move])
        assert (change.kind, change.values) == ("jump", tuple(session.run(None, {"x": sides})[0].ravel()))


@pytest.mark.parametrize("traced", [True, False])
def test_the_steepest_gain_and_the_two_bends_of_a_tanh(spec_of, log_of, traced):
    """y = 3 tanh(5 a - 1) + tanh(b / 100). The second derivative of tanh is extreme at atanh(1 / sqrt(3))."""
    layers = [([[5, 0], [0, 0.01]], [-1, 0]), ([[3, 1]], [0])]
    path = spec_of(
        layers, {"a": {"range": [-1, 1], "unit": "K"}, "b": [-1, 1]}, "Tanh", outputs={"y": {"unit": "kW"}}
    )
    result = verifier.graph(path, trace=log_of(waves(2), "a,b") if traced else None)
    steepest = result.steepest[0]
    assert (steepest.input, steepest.gain) == ("a", pytest.approx(15, rel=1e-3))
    assert (steepest.point["a"], steepest.score) == pytest.approx((0.2, 5), rel=0.03)
    shoulder, (one, other) = math.atanh(3**-0.5) / 5, result.abrupt[:2]
    assert sorted([one.point["a"], other.point["a"]]) == pytest.approx(
        [0.2 - shoulder, 0.2 + shoulder], abs=0.02
    )
    assert one.gains["a"] == pytest.approx([15 / math.cosh(5 * a - 1) ** 2 for a in one.extent["a"]])
    assert (one.kind, one.regions, one.score) == ("bend", None, pytest.approx(5 * 0.77 * 5 * 0.02, rel=0.03))
    assert all(change.score < 0.7 * one.score for change in result.abrupt[2:])


def test_a_jump_of_a_smooth_output_and_none_where_a_choice_is_continuous(spec_of, tmp_path):
    choice = [node("Tanh", "x", "t"), node("Greater", "x c", "g"), node("Where", "g t other")]
    for other, jumps in ((0.0, [math.tanh(0.5)]), (math.tanh(0.5), [])):
        save_graph(tmp_path / "model.onnx", choice, {"x": [1, 1]}, {"c": 0.5, "other": other})
        found = verifier.graph(spec_of(None, {"a": [-1, 1]})).abrupt
        assert [change.jump for change in found if change.kind == "jump"] == pytest.approx(jumps)
        assert found[0].point["a"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_units_and_offsets_do_not_change_the_findings(spec_of, log_of, activation):
    layers, inputs = random_layers([6, 24, 24, 2], 1), {f"x{i}": [-1, 1] for i in range(6)}
    plain = verifier.graph(spec_of(layers, inputs, activation), trace=log_of(waves(6)), around_trace=True)
    inputs["x0"] = {"range": [200, 400], "normalize": {"mean": 300, "std": 100}}
    path, points = spec_of(layers, inputs, activation, outputs={"y0": {"scale": 1000}, "y1": {}}), waves(6)
    points[:, 0] = 300 + 100 * points[:, 0]
    other = verifier.graph(path, trace=log_of(points), around_trace=True)
    assert len(plain.abrupt) == 10
    assert [(c.line, c.main_input) for c in other.abrupt] == [(c.line, c.main_input) for c in plain.abrupt]
    assert [c.score for c in other.abrupt] == pytest.approx([c.score for c in plain.abrupt], rel=1e-4)


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_findings_keep_to_equalities_and_discrete_values(spec_of, activation):
    inputs = {"x0..x6": [-1, 1], "mode": {"values": [0, 1]}}
    path = spec_of(random_layers([8, 150, 1]), inputs, activation, assume=["x0 == 2*x1", "x2 <= x3"])
    found = verifier.graph(path, fix={"x6": 0.5}, jobs=1)
    assert len(found.abrupt) == 10
    for point in (change.point for change in [*found.abrupt, *found.steepest]):
        assert (point["x0"], point["x6"]) == pytest.approx((2 * point["x1"], 0.5))
        assert (point["mode"] in (0, 1), point["x2"] <= point["x3"]) == (True, True)


def test_many_assumptions_do_not_hide_that_the_graph_is_too_large(spec_of):
    assume = [f"-0.1 <= x{i + 1} - x{i} <= 0.1" for i in range(39)]
    result = verifier.graph(
        spec_of(random_layers([40, 300, 1]), {"x0..x39": [-9, 9]}, assume=assume), timeout=0
    )
    assert result.stopped_by.startswith("the whole graph is far too large")


def test_the_trace_of_near_is_the_default(spec_of, log_of):
    log = log_of(waves(20, 50))
    plain = verifier.graph(spec_of(planted((3, 0.25, 2)), WIDE), trace=log).to_json()
    path = spec_of(None, WIDE, near={"trace": log.name, "within": {"x0..x19": 0.01}})
    found = verifier.graph(path).to_json()
    assert (found["abrupt"], found["trace"]) == (plain["abrupt"], plain["trace"])
    other = log.with_name("other.csv")
    other.write_text(log.read_text() + ",".join(["0"] * 20) + "\n")
    assert verifier.graph(path, trace=other).to_json()["trace"]["rows_outside"] == 1


def test_files_have_every_region_met_and_edge_crossed(spec_of, log_of, tmp_path):
    path, log = spec_of(random_layers([20, 200, 1]), WIDE), log_of(waves(20, 100))
    result = verifier.graph(path, trace=log, output=tmp_path / "graph.graphml")
    read, stored = (
        networkx.read_graphml(result.saved_to),
        json.loads(result.save(tmp_path / "g.json").read_text()),
    )
    assert not result.has_whole_graph
    assert (
        (len(read), len(read.edges))
        == (len(stored["nodes"]), len(stored["links"]))
        == (result.regions, result.edges)
    )
    assert sum(visits for _, visits in read.nodes(data="visits")) == 100
    assert sum(link["crossings"] for link in stored["links"]) == stored["trace"]["crossings"]
    assert networkx.is_connected(read)


@pytest.mark.parametrize(("activation", "name"), [("Relu", "x.html"), ("Tanh", "x.svg")])
def test_the_text_and_pictures(spec_of, log_of, tmp_path, capsys, activation, name):
    path = spec_of(random_layers([20, 200, 2]), WIDE, activation, name="<b>{x}")
    words = ["graph", str(path), "--trace", str(log_of(waves(20, 60))), "-o", str(tmp_path / name)]
    assert main(words) == 3
    said = capsys.readouterr().out
    assert ("found, not proved" in said, "steepest gains" in said) == (True, activation == "Tanh")
    assert max(map(len, said.splitlines())) < 160
    assert "<b>" not in (tmp_path / name).read_text()
    assert recognise(tmp_path / name) == Recognised(FileKind.REGION_PICTURE, complete=False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "g.json"], "--json"),
        (["-o", "g.png", "--view", "tree"], "overview and map"),
        (["--around", "a=0,b=0"], "--fix"),
    ],
)
def test_what_needs_regions_is_refused_for_a_smooth_policy(spec_of, monkeypatch, capsys, words, message):
    monkeypatch.chdir((path := spec_of(random_layers([2, 4, 1]), activation="Tanh")).parent)
    assert main(["graph", str(path), *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("options", [["--timeout", "0"], ["--fix", "a=0,b=0"], ["--top", "0"]])
def test_a_smooth_policy_with_nothing_to_list(spec_of, capsys, options):
    path = spec_of(random_layers([2, 4, 1]), activation="Tanh")
    assert main(["graph", str(path), "--json", *options]) == 3
    found = json.loads(capsys.readouterr().out)
    assert (found["abrupt"], found["steepest"], bool(found["cut_short_by"])) == (
        [],
        [],
        "--timeout" in options,
    )


def test_explain_gives_a_smooth_policys_tangent_and_how_far_it_holds(spec_of):
    found = verifier.explain(
        spec_of([([[2, 0]] * 2, [0, 0]), ([[0.5, 0.5]], [0])], activation="Tanh"), {"a": 0, "b": 0}
    )
    assert (found.smooth, found.complete, found.outputs["y0"].gains) == (True, True, {"a": 2, "b": 0})
    assert sorted(np.sign(each.distance) for each in found.departures) == [-1, 1]
    for each in found.departures:
        assert abs(math.tanh(2 * each.at) - 2 * each.at) == pytest.approx(0.01 * 2 * math.tanh(2), rel=1e-3)
        assert (each.input, each.distance, each.gain) == (
            "a",
            pytest.approx(each.at / 2),
            pytest.approx(2 / math.cosh(2 * each.at) ** 2),
        )


def test_explain_finds_the_nearest_other_action_within_the_assumptions(spec_of):
    layers = [(np.eye(2), [0, 0]), ([[0, 0], [1, 1]], [math.tanh(0.5), 0])]
    found = verifier.explain(spec_of(layers, SQUARE, "Tanh", "ArgMax", assume="b <= 0.4"), {"a": 0, "b": 0})
    assert [(each.input, each.at, each.value) for each in found.departures] == [
        ("a", pytest.approx(0.5, abs=1e-5), 1)
    ]


@pytest.mark.parametrize(
    ("sizes", "activation"), [([30, 60, 9], "Relu"), ([150, 600, 9], "Relu"), ([30, 60, 9], "Tanh")]
)
def test_explain_fits_a_screen(spec_of, log_of, capsys, monkeypatch, sizes, activation):
    monkeypatch.setenv("COLUMNS", "120")
    path, points = (
        spec_of(random_layers(sizes), {f"x0..x{sizes[0] - 1}": [-1, 1]}, activation),
        waves(sizes[0], 3),
    )
    code = main(["explain", str(path), "--trace", str(log_of(points)), "--line", "3", "x1=0.5"])
    lines = capsys.readouterr().out.splitlines()
    assert (code, len(lines) <= 40, max(map(len, lines)) <= 120) == (3 * (sizes[0] > 100), True, True)
    assert lines[2].startswith(f"x0={points[1, 0]:.12g}, x1=0.5,")
    assert "--json" in lines[-1]


def test_a_line_without_a_row_is_refused(spec_of, log_of):
    path, log = spec_of(random_layers([2, 4, 1])), log_of(waves(2, 3), "a,b")
    with pytest.raises(BadInputError, match="the nearest is on line 4"):
        verifier.explain(path, trace=log, line=9)
    with pytest.raises(BadInputError, match="--line"):
        verifier.explain(path, trace=log)


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_an_audit_has_the_findings_and_is_confirmed(spec_of, log_of, tmp_path, monkeypatch, activation):
    for section in ("ranges", "surrogate"):
        monkeypatch.setattr(sections, section, lambda *_: Skipped(skipped_because="not asked for"))
    path = spec_of(planted((3, 0.25, 2)), WIDE, activation, properties=[{"then": "y0 <= 100"}])
    result = verifier.write_audit(path, tmp_path / "audit", trace=log_of(waves(20)), jobs=1)
    regions, text = result.report.regions, page_text(result.folder)
    assert (regions.scan.smooth, regions.trace_rows, regions.abrupt[0].main_input) == (
        activation == "Tanh",
        400,
        "x3",
    )
    assert "there may be sharper ones" in text
    assert ("Steepest gains" in text, bool(regions.main)) == (activation == "Tanh", activation == "Relu")
    assert verifier.recheck(result.folder)

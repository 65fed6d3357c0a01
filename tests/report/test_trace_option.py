"""`verifier graph --trace`. The policy has kinks at a = 0 and b = 1, and so four regions."""

import json

import networkx
import numpy as np
import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from verifier.cli import main

LOG = """\
time;B;A
10:00;0,5;-0,5
10:01;1,2;0,5
10:02;1,2;Bad
10:03;0,5;-0,5
10:04;0,5;1,5
"""


@pytest.fixture
def run(write_spec, tmp_path, capsys):
    def run(*words, log=LOG):
        (tmp_path / "log.csv").write_text(log)
        code = main(["graph", str(write_spec()), "--trace", str(tmp_path / "log.csv"), *map(str, words)])
        return code, *capsys.readouterr()

    return run


def test_visits_crossings_and_rows_outside(run):
    code, out, _ = run("--json")
    result = json.loads(out)
    trace = result["trace"]
    assert (code, trace["rows"], trace["steps"], trace["unreadable"]) == (0, 4, 2, 1)
    assert (trace["regions_visited"], trace["regions_stepped_over"], trace["crossings"]) == (2, 1, 3)
    assert trace["outside"] == [{"input": "a", "rows": 1, "first_line": 6, "lowest": 1.5, "highest": 1.5}]
    crossed = {
        change["main_input"]: (change["crossings"], change["first_line"]) for change in result["abrupt"]
    }
    assert crossed == {"a": (2, 3), "b": (1, 3)}
    assert len(result["warnings"]) == 2


def test_the_text_tells_the_same(run):
    _, out, _ = run()
    for text in [
        "crossed 2 times, first by line 3",
        "line 4, a: 'Bad'",
        "a is 1.5 in 1 row, first on line 6",
    ]:
        assert text in out


def test_the_traces_box_narrows_the_domain(run):
    result = json.loads(run("--trace-box", "--json", log="a,b\n0.25,0.5\n0.5,1.5\n")[1])
    assert (result["regions"], result["restricted_to"]) == (2, ["0.25 <= a <= 0.5", "0.5 <= b <= 1.5"])


def test_an_ambiguous_number_is_refused_until_the_mark_is_named(run):
    code, _, error = run(log="a;b\n0;1,025\n")
    assert (code, "--decimal" in error) == (2, True)
    assert json.loads(run("--decimal", ",", "--json", log="a;b\n0;1,025\n")[1])["trace"]["rows_outside"] == 0


def test_the_graphs_file_has_the_counts(run, tmp_path):
    run("-o", tmp_path / "graph.graphml")
    graph = networkx.read_graphml(tmp_path / "graph.graphml")
    assert sorted(visits for _, visits in graph.nodes(data="visits")) == [0, 0, 1, 2]
    assert sorted(crossings for *_, crossings in graph.edges(data="crossings")) == [0, 0, 1, 2]


@pytest.mark.parametrize("name", ["log.json", "log.html"])
def test_the_trace_is_never_overwritten(write_spec, tmp_path, name):
    (tmp_path / name).write_text(LOG)
    assert (
        main(["graph", str(write_spec()), "--trace", str(tmp_path / name), "-o", str(tmp_path / name)]) == 2
    )
    assert (tmp_path / name).read_text() == LOG


@pytest.mark.parametrize("option", ["--trace-box", "--around-trace"])
def test_options_that_need_a_trace(write_spec, capsys, option):
    assert main(["graph", str(write_spec()), option]) == 2
    assert "needs a trace" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [{"around_trace": True}, {"max_regions": 400}], ids=["asked", "too large"]
)
def test_a_trace_without_the_whole_graph_has_all_its_crossings(tmp_path, options):
    save_dense(tmp_path / "policy.onnx", random_layers([4, 12, 12, 1], seed=0))
    (tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs:\n  x0..x3: [-1, 1]\n")
    points = np.random.default_rng(0).uniform(-1, 1, (12, 4))
    np.savetxt(tmp_path / "log.csv", points, delimiter=",", header="x0,x1,x2,x3")
    whole, part = (
        verifier.graph(tmp_path / "spec.yaml", trace=tmp_path / "log.csv", **chosen)
        for chosen in [{}, options]
    )
    assert part.regions < 400 < whole.regions
    for key in ["regions_visited", "regions_stepped_over", "edges_crossed", "crossings"]:
        assert part.to_json()["trace"][key] == whole.to_json()["trace"][key] > 5
    assert part.graph.locate(points).tolist() == part.operation.traffic.regions.tolist()
    stored = json.loads(part.save(tmp_path / "graph.json").read_text())
    assert sum(link["crossings"] for link in stored["links"]) == stored["trace"]["crossings"]
    assert all(node["volume"] > 0 for node in stored["nodes"])
    assert 'id="plot"' in verifier.draw(part, tmp_path / "page.html").read_text()


def test_a_row_that_breaks_a_non_convex_assumption_is_outside(write_spec, tmp_path):
    (log := tmp_path / "log.csv").write_text("a,b\n0.5,0\n0.5,0.45\n0.3,0.2\n0,0\n2,0\n")
    result = verifier.graph(write_spec("assume: [abs(a - b) >= 0.1]"), trace=log)
    trace = result.to_json()["trace"]
    assert trace["rows_outside"] == 3
    assert [(own["input"], own["rows"], own["first_line"]) for own in trace["outside"]] == [
        (None, 2, 3),
        ("a", 1, 6),
    ]
    assert any("3 of 5 rows are outside" in text for text in result.warnings)

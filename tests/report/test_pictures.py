"""SVG and PNG. The policy is p = |a| and q = relu(a) - 2*relu(b - 1)."""

from dataclasses import replace
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest

import verifier
from tests.dynamics import write
from tests.onnx_models import random_layers, save_dense
from tests.spec_files import HEAD
from verifier.cli import main
from verifier.report import figures
from verifier.report.map_figure import OFF_CUT
from verifier.report.pictures import VIEW_NAMES, scene_of
from verifier.report.style import ABRUPT
from verifier.report.tree_figure import outline

AWKWARD = r"$\frac{$ <b>&amp;"


def texts(path):
    return [text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_the_map_has_the_output_and_the_kinks_in_their_places(write_spec):
    axes = figures.map_figure(scene_of(verifier.graph(write_spec()), show="q")).axes[0]
    image = np.asarray(axes.images[0].get_array())
    a, b = np.meshgrid(np.linspace(-1, 1, len(image)), np.linspace(0, 2, len(image)))
    assert np.abs(image - (np.maximum(a, 0) - 2 * np.maximum(b - 1, 0))).max() < 0.01
    ridges = [line.get_xydata() for line in axes.lines if line.get_color() == ABRUPT]
    boxes = sorted([*np.nanmin(ridge, axis=0), *np.nanmax(ridge, axis=0)] for ridge in ridges)
    assert np.array(boxes) == pytest.approx(np.array([[-1, 1, 1, 1], [0, 0, 0, 2]]))


def test_vertices_grow_with_volume(write_spec):
    result = verifier.graph(write_spec(head=HEAD.replace("[-1, 1]", "[-1, 3]")))
    discs = figures.graph_figure(scene_of(result)).axes[0].collections[0]
    is_right = discs.get_offsets()[:, 0] > 0
    assert discs.get_sizes()[is_right].min() > 2 * discs.get_sizes()[~is_right].max()


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_users_text_stays_text_in_each_view(write_spec, tmp_path, view):
    head = f"name: '{AWKWARD}'\n" + HEAD.replace("MW", f"'{AWKWARD}'").replace(
        "[0, 2]", '{range: [0, 2], unit: "$x$"}'
    )
    (tmp_path / "log.csv").write_text("a,b,reward\n-0.5,0.5,0\n0.5,1.5,\n2,1,9\n")
    result = verifier.graph(write_spec(head=head), trace=tmp_path / "log.csv")
    verifier.draw(result, tmp_path / "out.svg", view=view, show="p")
    found = texts(tmp_path / "out.svg")
    assert AWKWARD in found
    assert view == "tree" or "b ($x$)" in found
    assert ("reward" in found) == (view not in {"graph", "tree"})


DOMAINS = {
    "one input": (HEAD.replace("[0, 2]", "[2, 2]"), "Control curve: 2 regions"),
    "a discrete input": (HEAD.replace("[0, 2]", "{values: [0, 2]}"), "Control curve: 2 of 4 regions"),
    "an equality": (HEAD + "assume: [a + b == 1.5]\n", "Control curve: 3 regions"),
    "an assumption": (HEAD + "assume: [b <= a + 0.5]\n", "Region map: 3 regions"),
    "one flat region": (
        HEAD.replace("[-1, 1]", "[-1, 0]").replace("[0, 2]", "[0, 1]"),
        "Region map: 1 region",
    ),
    "actions": (HEAD.partition("  p:")[0] + "  mode: {argmax: [0, 5]}\n", "jump"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("domain", DOMAINS)
def test_each_kind_of_domain(write_spec, tmp_path, domain):
    head, expected = DOMAINS[domain]
    if domain == "actions":
        save_dense(tmp_path / "policy.onnx", [(np.eye(2), [0, 0]), (np.eye(2), [0, 0])])
    verifier.draw(verifier.graph(write_spec(head=head)), tmp_path / "out.svg")
    assert expected in texts(tmp_path / "out.svg")


def test_more_inputs_are_cut_along_those_that_matter(tmp_path):
    layers = random_layers([4, 6, 1], seed=0)
    layers[0][0][:, [0, 2]] *= 0.01
    save_dense(tmp_path / "policy.onnx", layers)
    (tmp_path / "spec.yaml").write_text("model: policy.onnx\ninputs:\n  x0..x3: [-1, 1]\n")
    result = verifier.graph(tmp_path / "spec.yaml")
    assert scene_of(result).section.axes == (1, 3)
    assert scene_of(result, axes=["x2", "x0"]).section.axes == (2, 0)
    assert len(scene_of(result).section.borders(result.graph.pairs[result.findings[0].edges]))
    verifier.draw(result, tmp_path / "out.svg")
    assert any(text.startswith("Cut through abrupt change 1: x0 = ") for text in texts(tmp_path / "out.svg"))


def test_inputs_that_are_tied_to_an_axis_follow_it(tmp_path):
    save_dense(tmp_path / "policy.onnx", random_layers([3, 6, 1], seed=0))
    spec = "model: policy.onnx\ninputs:\n  x0..x2: [-1, 1]\nassume:\n  - abs(x2 - x0) <= 0.01\n"
    (tmp_path / "spec.yaml").write_text(spec)
    section = scene_of(verifier.graph(tmp_path / "spec.yaml"), axes=["x0", "x1"]).section
    assert section.slopes[2] == pytest.approx([1, 0], abs=0.01)
    assert section.areas.sum() > 0.9


def test_the_outline_gives_rules_and_laws_and_folds_what_does_not_fit(write_spec):
    result = verifier.find_regions(write_spec())
    whole, folded = outline(result.spec, result.tree), outline(result.spec, result.tree, rows=3)
    assert whole[0].text == "1 a \N{LESS-THAN OR EQUAL TO} 0 ?"
    assert whole[-1].text == "region 3:  p = 1 a;  q = 1 a \N{MINUS SIGN} 2 b + 2"
    assert [row.text for row in folded[1:]] == ["2 regions, folded"] * 2


def test_the_commands_write_pictures(write_spec, tmp_path):
    spec = str(write_spec())
    assert main(["graph", spec, "-o", str(tmp_path / "map.PNG"), "--view", "map", "--axes", "b,a"]) == 0
    assert matplotlib.image.imread(tmp_path / "map.PNG").std() > 0.05
    for name in ["one.svg", "two.svg"]:
        assert main(["regions", spec, "-o", str(tmp_path / name)]) == 0
    assert any("4 regions, 7 nodes" in text for text in texts(tmp_path / "one.svg"))
    assert (tmp_path / "one.svg").read_bytes() == (tmp_path / "two.svg").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("graph -o out.png --view mop", "did you mean 'map'"),
        ("graph -o out.html --view map", "every view"),
        ("graph -o out.png --axes a,c", "unknown input 'c'"),
        ("graph -o out.png --axes a,a", "different inputs"),
        ("graph -o out.png --axes a --fix a=0", "cannot be an axis"),
        ("graph -o out.png --show r", "unknown output 'r'"),
        ("graph -o out.png --fix a=0 --fix b=0", "needs an input with a range"),
        ("graph -o out.json --view map", "for pictures"),
        ("graph -o out.gif", ".svg, .png, .html"),
        ("regions -o out.gif", ".svg, .png"),
    ],
)
def test_bad_options_write_nothing(write_spec, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert main([*words.split(), str(write_spec())]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


def tied_scene(folder, neurons):
    """Three inputs that lie close together, and a cut on which the third is 0.1 above the second."""
    random = np.random.default_rng(0)
    layers = [
        (random.normal(size=(neurons, 3)), random.normal(size=neurons) / 4),
        (np.ones((1, neurons)), [0]),
    ]
    inputs = {name: [-1, 1] for name in "abc"}
    path = write(folder, layers, inputs=inputs, assume=["abs(a - b) <= 0.5", "abs(c - b) <= 0.2"])
    scene = scene_of(verifier.graph(path, jobs=1), axes=["a", "b"])
    return replace(scene, marks=[replace(scene.marks[0], point=np.array([0, 0, 0.15]))])


def test_a_map_tells_what_the_assumptions_exclude_from_what_only_its_cut_lacks(tmp_path):
    axes = figures.map_figure(tied_scene(tmp_path, 3)).axes[0]
    values, grey = (np.ma.getmaskarray(image.get_array()) for image in axes.images)
    assert {OFF_CUT, "excluded by the assumptions"} <= {text.get_text() for text in axes.get_legend().texts}
    # No state has a = -1 and b = 1. The state a = b = c = 1 is in the domain, but the cut has a larger c.
    assert [(not values[-1, a], not grey[-1, a]) for a in (0, -1)] == [(False, False), (False, True)]
    assert not (~values & ~grey).any()


def test_a_large_graph_in_three_dimensions_is_drawn_on_its_cut_and_says_so(tmp_path):
    scene = tied_scene(tmp_path, 16)
    axes, on_cut = figures.graph_figure(scene).axes[0], len(scene.section.polygons.regions)
    discs = axes.collections[0].get_offsets()
    assert len(discs) == on_cut < scene.tree.regions
    assert f"Only the {on_cut} regions on the cut" in axes.get_title("left")
    assert len({*scene.section.regions_at((np.asarray(discs) + 1) / 2)} - {-1}) == on_cut

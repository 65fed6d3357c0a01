"""The interactive page in real browsers. Loading one is slow, so each test takes it through several steps."""

import re

import numpy as np
import onnxruntime
import pypdfium2
import pytest
from selenium.webdriver import Keys

import verifier
from tests.onnx_models import node, random_layers, save_dense, save_graph
from tests.report.pages import Page, value_of, values_in
from verifier.outputs.file_kinds import FileKind, recognise
from verifier.report import page
from verifier.report.pictures import scene_of
from verifier.runtime.errors import BadInputError

AWKWARD = "</script><b>&lt;%{x}$title<a href=x>"
SPEC = f"""\
name: '{AWKWARD}'
model: policy.onnx
inputs:
  v1: {{range: [0.9, 1.1], normalize: {{mean: 1, std: 0.05}}, unit: '{AWKWARD}'}}
  v2..v4: {{range: [0.9, 1.1], normalize: {{mean: 1, std: 0.05}}}}
  tap: {{values: [0, 1]}}
outputs:
  p: {{}}
  q: {{squash: tanh, scale: 2}}
assume:
  - abs(v1 - v2) <= 0.04
  - abs(v3 - v2) <= 0.01
  - abs(v4 - v2) <= 0.01
"""
NAMES = ["v1", "v2", "v3", "v4", "tap"]
LOG = "v1,v2,v3,v4,tap,reward\n1.02,1.05,1.053,1.05,0,1\n0.95,0.95,0.95,0.95,1,\n9,1,1,1,0,2\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    save_dense(folder / "policy.onnx", random_layers([5, 8, 6, 2], seed=0))
    (folder / "spec.yaml").write_text(SPEC)
    (folder / "log.csv").write_text(LOG)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return verifier.graph(folder / "spec.yaml", trace=folder / "log.csv")


def run(model, row):
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: np.float32([row])})[0][0]


def expected(folder, point):
    """Gives onnxruntime's outputs, to the five digits that the page shows."""
    p, q = run(folder / "policy.onnx", [*((point[name] - 1) / 0.05 for name in NAMES[:4]), point["tap"]])
    return pytest.approx([p, 2 * np.tanh(q)], rel=1e-4, abs=2e-5)


def outputs_in(text):
    return [values_in(text.partition("The policy gives")[2])[name] for name in "pq"]


def test_the_file_allows_no_network_and_is_recognised(result, tmp_path):
    path = verifier.draw(result, tmp_path / "page.html")
    text = path.read_text("utf-8")
    policy = re.search(r'Content-Security-Policy"\s+content="([^"]*)"', text)[1]
    assert re.fullmatch(
        r"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src( 'sha256-\S+'){2}", policy
    )
    assert text.count("</script") == 3
    assert recognise(path).kind is FileKind.REGION_PICTURE


def test_a_page_too_large_for_a_browser_is_refused(result, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 1000)
    with pytest.raises(BadInputError, match="write PNG or SVG"):
        page.page(scene_of(result))


def test_the_state_is_what_its_fields_show(result, folder, tmp_path, browser):
    shown = Page(browser, result, tmp_path)
    shown.choose("output", "q")
    shown.choose("input-4", "0")
    shown.choose("up", f"v1 ({AWKWARD})")
    shown.choose("across", "v2")
    assert shown.text("h1") == AWKWARD
    assert shown.text(".ytitle") == f"v1 ({AWKWARD})"

    # An input that is set stays at its value all over the map.
    for position in range(4):
        shown.type(position, 1)
    state = dict.fromkeys(NAMES, 1) | {"tap": 0}
    assert shown.fields() == [1, 1, 1, 1]
    assert outputs_in(shown.text("#status")) == expected(folder, state)
    tip = shown.tip_at(shown.place_of(1.005, 0.98))
    assert outputs_in(tip) == expected(folder, state | values_in(tip.splitlines()[0]))
    assert "It breaks abs(v2 - v3) <= 0.01" in shown.tip_at(shown.place_of(1.011, 1))

    # Tied inputs move with their axis, in the picture and in their fields.
    shown.press("#ties")
    assert "v3, v4 move with the axes" in shown.text("#caption")
    browser.find("#slider-1").send_keys(Keys.ARROW_RIGHT * 3)
    shown.settle()
    assert shown.fields() == [1, 1.003, 1.003, 1.003]
    tip = shown.tip_at(shown.place_of(1.08, 1.07))
    point = state | values_in(tip)
    assert point["v2"] == point["v3"] == point["v4"] == pytest.approx(1.08, abs=1e-3)
    assert outputs_in(tip) == expected(folder, point)
    colours = shown.plotted("data.find(({type}) => type === 'heatmap')")
    for row, column in [(20, 30), (100, 200), (150, 300)]:
        v2, v1 = colours["x0"] + column * colours["dx"], colours["y0"] + row * colours["dy"]
        point = state | {"v1": v1, "v2": v2, "v3": v2, "v4": v2}
        assert colours["z"][row][column] == pytest.approx(expected(folder, point).expected[1], abs=1e-4)

    tip = shown.tip_at(shown.place_of(1.05, 1.02))
    assert tip.startswith(
        "Line 2 of the trace, reward 1\nv2 = 1.05, v1 = 1.02\nOff the cut: v3 = 1.053 (cut: 1.05)\n"
    )
    assert outputs_in(tip) == expected(folder, dict(zip(NAMES, [1.02, 1.05, 1.053, 1.05, 0], strict=True)))

    shown.show("Curve")
    curve = shown.plotted("data.find(({line}) => line?.width === 2.5)")
    assert [curve["x"][0], curve["x"][-1]] == pytest.approx([0.903, 1.1], abs=1e-6)
    for v2, q in [*zip(curve["x"], curve["y"], strict=True)][::60]:
        point = state | {"v1": v2 - 0.003, "v2": v2, "v3": v2, "v4": v2}
        assert q == pytest.approx(expected(folder, point).expected[1], abs=1e-4)
    assert {"up", "boxes"} <= shown.disabled()

    # The limits themselves are in the domain.
    shown.type(2, 1.013)
    assert shown.text("#status").startswith("The policy gives")
    shown.type(2, 1.02)
    assert (
        shown.text("#status") == "Outside the domain.\nIt breaks abs(v2 - v3) <= 0.01, as v2 - v3 = -0.017."
    )
    shown.type(0, 1.2)
    assert "v1 = 1.2 is outside its range, 0.9 to 1.1." in shown.text("#status")


def test_abrupt_changes_the_tree_and_the_graph(result, folder, tmp_path, browser):
    shown = Page(browser, result, tmp_path)
    assert {"reset", "zoom-out"} <= shown.disabled()
    for rank, change in enumerate(result.findings[:2], 1):
        shown.press(f"#marks li:nth-child({rank}) button")
        sides = dict(re.findall(r"Region (\d+)\n\w = (.*)", shown.text("#sides")))
        assert sorted(map(int, sides)) == sorted(change.regions)
        point = dict(zip(NAMES, [*shown.fields(), change.point[4]], strict=True))
        # Both laws hold on the kink, and each region is under its label.
        value = expected(folder, point).expected[change.output]
        assert [value_of(law, point) for law in sides.values()] == pytest.approx([value] * 2, abs=5e-3)
        labels = shown.plotted("layout.annotations.filter(({text}) => text.startsWith('Region'))")
        places = {label["text"].split(">")[1]: shown.place_of(label["x"], label["y"]) for label in labels}
        assert places.keys() == sides.keys()
        assert np.hypot(*np.subtract(*places.values())) > 60
        for region, place in places.items():
            assert f"Region {region}:" in shown.tip_at(place)

    before = shown.ranges()
    browser.scroll(shown.at(0.5, 0.5), -120)
    zoomed = shown.wait_for_other_ranges(before)
    assert (np.diff(zoomed) < np.diff(before)).all()
    browser.drag(shown.at(0.5, 0.5), shown.at(0.6, 0.5))
    assert shown.ranges()[0] == pytest.approx(
        zoomed[0] - 0.1 * np.diff(zoomed[0]), abs=0.01 * np.ptp(zoomed[0])
    )
    browser.click(shown.at(0.5, 0.5), times=2)
    shown.settle()
    assert "reset" in shown.disabled()

    # Every rule in view is true of a region below it, also of the last, which is on each rule's far side.
    shown.show("Tree")
    assert {"output", "across", "up", "boundaries", "abrupt", "boxes", "trace", "value-0"} <= shown.disabled()
    for _ in range(40):
        browser.click(shown.place_of(shown.ranges()[0] @ [0.002, 0.998], 3.5))
        if (width := np.ptp(shown.ranges()[0])) <= 1:
            break
        browser.wait("Date.now() - document.getElementById('plot')._mouseDownTime > 350")
    assert width == 1
    *rules, leaf = shown.plotted("data[0].text")
    region, rule = re.fullmatch(r"region (\d+): (.*)", leaf).groups()
    centre = dict(zip(NAMES, scene_of(result).drawn_graph.centres[int(region)], strict=True))
    assert len(rules) >= 2
    for text in [*rules, rule]:
        assert value_of(text.split("and ")[-1].replace("&gt;", ">").replace("&lt;", "<"), centre)

    shown.show("Graph")
    assert shown.text("#caption").startswith("Showing")
    discs = shown.plotted("data[0]")
    assert re.match(r"Region \d+: ", shown.tip_at(shown.place_of(discs["x"][0], discs["y"][0])))


def test_on_a_phone_and_on_paper(result, folder, tmp_path, browser):
    shown = Page(browser, result, tmp_path, 390, 800)
    assert browser.run("return document.documentElement.scrollWidth") <= 390
    before = shown.ranges()
    browser.touch((shown.at(0.4, 0.5), shown.at(0.1, 0.5)), (shown.at(0.6, 0.5), shown.at(0.9, 0.5)))
    zoomed = shown.ranges()
    assert np.diff(zoomed) == pytest.approx(np.diff(before) / 4, rel=0.1)
    browser.touch((shown.at(0.5, 0.5), shown.at(0.3, 0.5)))
    assert shown.ranges()[0, 0] > zoomed[0, 0]
    browser.touch([shown.at(0.5, 0.5)] * 2)
    assert re.search("The policy gives|Outside the domain", shown.text("#tip"))
    assert 0 <= browser.box("#tip")["left"] < browser.box("#tip")["right"] <= 390

    if browser.name == "firefox":
        shown.show("Surface")
        assert "no WebGL" in shown.text("#caption")
        assert browser.find_all(".contourlevel path")

    shown.press("#marks button")
    first, *_ = pages = [*pypdfium2.PdfDocument(browser.pdf(margin=2.54))]
    texts = [each.get_textpage() for each in pages]
    printed = " ".join(" ".join(text.get_text_range() for text in texts).split())
    assert printed.count("kink in") == len(result.findings)
    assert all(f"Region {region}" in printed for region in result.findings[0].regions)
    assert "Reset" not in printed
    assert (
        max(text.get_rect(i)[2] for text in texts for i in range(text.count_rects())) < first.get_width() - 71
    )
    red, green, blue = np.moveaxis(np.int16(first.render(0.5).to_pil().convert("RGB")), -1, 0)
    assert np.mean(np.ptp([red, green, blue], axis=0) > 20) > 0.05


def test_the_surface_keeps_its_axes(result, folder, tmp_path, chromium):
    shown, browser = Page(chromium, result, tmp_path, 500, 560), chromium
    shown.show("Surface")
    assert "reset" in shown.disabled()
    camera, before = "layout.scene.camera.eye", shown.ranges()
    eye = shown.plotted(camera)
    browser.scroll(shown.at(0.5, 0.5), -120)
    zoomed = shown.ranges()
    assert np.diff(zoomed) == pytest.approx(np.diff(before) / 1.2)
    browser.drag(shown.at(0.5, 0.5), shown.at(0.52, 0.5), button=2)
    assert np.diff(shown.ranges()) == pytest.approx(np.diff(zoomed))
    assert not np.allclose(shown.ranges(), zoomed)
    assert shown.plotted(camera) == pytest.approx(eye)
    browser.drag(shown.at(0.5, 0.5), shown.at(0.6, 0.5))
    assert shown.plotted(camera) != pytest.approx(eye)


def test_an_action_of_one_free_input(tmp_path, chromium):
    """The other inputs are fixed, or follow from an equality."""
    constants = {"w": np.float32([[1, 0, -1], [0.5, 0, 0.5], [0, 1, 0]]), "b": np.float32([0, 0.1, -0.2])}
    nodes = [node("Gemm", "x w b", "scores"), node("ArgMax", "scores", axis=1, keepdims=0)]
    save_graph(tmp_path / "policy.onnx", nodes, {"x": [1, 3]}, constants)
    spec = "model: policy.onnx\ninputs: {a: [-1, 1], b: [-2, 2], c: [0, 1]}\noutputs: {action: {}}\n"
    (tmp_path / "spec.yaml").write_text(spec + "assume: [b == a + 0.25]")
    shown = Page(chromium, verifier.graph(tmp_path / "spec.yaml", fix={"c": 0.2}), tmp_path)
    assert shown.text("#views").split() == ["Curve", "Graph", "Tree"]
    assert len(shown.disabled() & {"value-0", "value-1", "value-2"}) == 2
    actions = set()
    for share in (0.05, 0.35, 0.95):
        point = values_in(shown.tip_at(shown.at(share, 0.3)))
        assert point["b"] == pytest.approx(point["a"] + 0.25)
        assert point["action"] == run(tmp_path / "policy.onnx", [point["a"], point["b"], 0.2])
        actions.add(point["action"])
    assert actions == {0, 1, 2}
    shown.type(int("value-0" in shown.disabled()), 7)
    assert shown.text("#status").startswith("Outside the part of the domain on this page.")

"""The HTML page, in a real browser where there is one."""

import html
import json
import re

import numpy as np
import pytest

import verifier
from tests.onnx_models import random_layers, save_dense
from verifier.report import page
from verifier.report.pictures import scene_of
from verifier.runtime.errors import BadInputError

AWKWARD = "</script><img src=x> $title"
SPEC = f"""\
name: '{AWKWARD}'
model: policy.onnx
inputs:
  f: {{range: [-0.5, 2], unit: '{AWKWARD}'}}
  tap: {{values: [0, 1]}}
  v: [-2, 1]
  w: [-1, 3]
outputs:
  p: {{}}
  q: {{squash: tanh, scale: 2}}
assume: [f + v <= 2.5]
"""
PROBE = """<script>
const canvasBox = canvas.getBoundingClientRect(), found = { tips: [], samples: [] };
for (const tab of tabs) {
  tab.click();
  canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -100, clientX: 300, clientY: 300 }));
  draw();
  const targets = { Graph: graphView.spots?.[0], Tree: [200, 15] };
  const [x, y] = targets[tab.textContent] ?? [box.left + box.width / 2, 250];
  const place = { clientX: canvasBox.x + x, clientY: canvasBox.y + y };
  canvas.dispatchEvent(new PointerEvent("pointermove", place));
  found.tips.push(tip.textContent);
}
markButtons[0].click();
found.marked = mapView.abrupt.some(([, , rank]) => rank === 1);
for (const list of [0, 1]) {
  const select = document.querySelectorAll("select")[list];
  select.selectedIndex = 1;
  select.dispatchEvent(new Event("change"));
}
const slider = document.querySelector("input[type=range]");
slider.value = 0.4;
slider.dispatchEvent(new Event("input"));
for (let i = 0; i < 300; i++) {
  const [x, y] = [Math.abs(Math.sin(i + 1)), Math.abs(Math.sin(7 * i + 2))], region = regionAt(x, y);
  const point = pointAt(x, y).map((share, k) => inputs[k].low + inputs[k].span * share);
  found.samples.push([region, region < 0 ? 0 : valueAt(region, x, y), ...point]);
}
add(document.body, "output", { textContent: JSON.stringify(found) });
</script>"""


@pytest.fixture
def result(tmp_path):
    save_dense(tmp_path / "policy.onnx", random_layers([4, 8, 6, 2], seed=0))
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "log.csv").write_text("f,tap,v,w,reward\n0,0,0,0,1\n1,0,-1,2,\n9,1,0,0,2\n")
    return verifier.graph(tmp_path / "spec.yaml", trace=tmp_path / "log.csv")


def test_the_page_refers_to_nothing_outside_and_escapes_users_text(result):
    text = page.page(scene_of(result))
    assert "default-src 'none'" in text
    assert not re.search(r"https?:|<img", text)
    assert text.count("</script>") == 2


def test_the_page_runs_under_its_own_security_policy(result, tmp_path, browser):
    verifier.draw(result, tmp_path / "page.html")
    document = browser.open(tmp_path / "page.html").driver.page_source
    assert f"{result.regions:,} regions and {result.edges:,} edges" in document
    assert f"<option>f ({html.escape(AWKWARD)})</option>" in document


def test_the_page_finds_the_trees_regions_and_values(result, tmp_path, browser):
    text = re.sub(r"<meta\s+http-equiv[^>]*>", "", page.page(scene_of(result)))
    (tmp_path / "page.html").write_text(text.replace("</body>", PROBE), "utf-8")
    found = json.loads(
        browser.open(tmp_path / "page.html", 1200, 800).find("output").get_property("textContent")
    )
    assert [bool(re.search("[Rr]egion", tip)) for tip in found["tips"]] == [True] * 4
    assert found["marked"]
    samples, tree = np.array(found["samples"]), result.graph.tree
    assert set(samples[:, 3]) == {1}
    assert len(set(samples[:, 0])) > 5
    assert samples[:, 0].tolist() == tree.locate(samples[:, 2:]).tolist()
    assert samples[:, 1] == pytest.approx(np.nan_to_num(tree.evaluate(samples[:, 2:])[:, 1]), abs=1e-4)


def test_a_page_too_large_for_a_browser_is_refused(result, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 1000)
    with pytest.raises(BadInputError, match="write PNG or SVG"):
        page.page(scene_of(result))

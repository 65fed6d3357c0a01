"""Times the interactive page in Chromium: loading it, showing each view, and going to an abrupt change.

    python -m benchmarks.page

Times are CPU seconds of the page's main thread. The surface, which the graphics card draws, is left out.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import verifier
from tests.browser import Browser
from tests.onnx_models import random_layers, save_dense
from tests.report.pages import Page

STEPS = {
    "zoom": "#zoom-in",
    **{view.lower(): f"#views [name={view}]" for view in ("Curve", "Graph", "Tree")},
    "abrupt change": "#marks button",
}


def cases(folder: Path) -> Iterator[tuple[str, verifier.GraphResult]]:
    yield "MountainCar", verifier.graph("specs/mountaincar.yaml", trace="models/mountaincar_trace.csv")
    yield "voltage, plain", verifier.graph("specs/voltage.yaml", model="models/voltage/plain.onnx")
    save_dense(folder / "policy.onnx", random_layers([2, 320, 320, 320, 1], seed=1))
    (folder / "spec.yaml").write_text("model: policy.onnx\ninputs: {a: [-1, 1], b: [-1, 1]}")
    yield "random, 2 inputs", verifier.graph(folder / "spec.yaml")


def seconds_used(browser: Browser) -> float:
    metrics = browser.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def main(folder: Path) -> None:
    for name, result in cases(folder):
        with closing(Browser("chromium")) as browser:
            browser.driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
            page = Page(browser, result, folder)
            times = {"load": seconds_used(browser)}
            for step, selector in STEPS.items():
                page.press(selector)
                times[step] = seconds_used(browser) - sum(times.values())
        megabytes = (folder / "page.html").stat().st_size / 1e6
        figures = ", ".join(f"{step} {seconds:.2f}" for step, seconds in times.items())
        print(f"{name}, {result.regions:,} regions, {megabytes:.1f} MB: {figures}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

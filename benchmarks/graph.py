"""Times the neighbourhood graph against counting the regions alone, and the geometry against start-up.

VERIFIER_CORPUS=DIRECTORY python benchmarks/graph.py [--seed N] [NETWORK ...]

The corpus has the yardstick. Times are CPU seconds on one core, the best of several runs. The exit code is 1
if a ratio misses its limit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import verifier
from verifier.regions.geometry.shapes import Geometry

NETWORKS = [
    "d2_64x64",
    "d2_256x256",
    "d3_32x32",
    "d3_16x16x16",
    "d4_16x16",
    "d4_32x32",
    "d5_16x16",
    "d6_16x16",
]
GEOMETRY_NETWORK = "d3_26x26"
MOST_RATIO = 10
REPEATS = 3


def best_time(job: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(REPEATS):
        started, result = time.process_time(), job()
        times.append(time.process_time() - started)
    return min(times), result


def spec_of(layers: Any, folder: Path) -> verifier.Spec:
    import_module("nets").save_onnx(layers, folder / "model.onnx")
    inputs = {f"x{i}": [-1, 1] for i in range(layers[0][0].shape[1])}
    (folder / "spec.yaml").write_text(json.dumps({"model": "model.onnx", "inputs": inputs}))
    return verifier.load_spec(folder / "spec.yaml")


def all_geometry(geometry: Geometry) -> None:
    for compute in (geometry.polytopes, geometry.chebyshev, geometry.bounding_boxes, geometry.inner_boxes):
        compute()
    geometry.volumes()
    geometry.gains()


def start_up_time(spec: verifier.Spec) -> float:
    """Of a whole run that finds one region."""
    command, times = [sys.executable, "-m", "verifier", "regions", str(spec.path), "--max-regions", "1"], []
    for _ in range(REPEATS):
        before = os.times()
        subprocess.run(command, capture_output=True, check=False)
        after = os.times()
        times.append(
            after.children_user + after.children_system - before.children_user - before.children_system
        )
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if "VERIFIER_CORPUS" not in os.environ:
        parser.error("set VERIFIER_CORPUS")
    sys.path.insert(0, str(Path(os.environ["VERIFIER_CORPUS"], "yardsticks")))
    random_layers, timed_count = (
        import_module("nets").random_layers,
        import_module("count_regions").timed_count,
    )
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        print(f"{'network':14}{'regions':>10}{'edges':>11}{'yardstick':>11}{'graph':>9}{'ratio':>7}")
        for name in options.networks:
            layers = random_layers(name, options.seed)
            ones = np.ones(layers[0][0].shape[1])
            yardstick, _ = best_time(partial(timed_count, layers, -ones, ones))
            seconds, result = best_time(partial(verifier.graph, spec_of(layers, Path(folder)), jobs=1))
            missed |= seconds > MOST_RATIO * yardstick or not result.complete
            counts = f"{name:14}{result.regions:>10,}{result.edges:>11,}"
            print(f"{counts}{yardstick:>11.4f}{seconds:>9.3f}{seconds / yardstick:>7.1f}", flush=True)

        spec = spec_of(random_layers(GEOMETRY_NETWORK, options.seed), Path(folder))
        graph = verifier.graph(spec, jobs=1).graph
        seconds, start_up = best_time(partial(all_geometry, graph.geometry))[0], start_up_time(spec)
        print(f"\nAll geometry of {graph.regions:,} regions in 3 inputs: {seconds:.2f} s")
        print(f"Start-up: {start_up:.2f} s")
    return int(missed or seconds > 1.5 * start_up)


if __name__ == "__main__":
    sys.exit(main())

"""Measures large enumerations: peak memory of the whole process, and how close the forecast of size comes.

    VERIFIER_CORPUS=DIR python -m benchmarks.large_trees [--sections memory estimates] [--folder DIR]

`d6_34x34` has 6 inputs in [-1, 1] and two hidden layers of 34. With a leading `z` it has no biases. The
memory section runs `verifier regions` for 20 million regions, and writes files of up to 8 GB, which it
deletes. The exit status is 1 if a run misses its count or its limit, or if most estimates of a shape are off
by over a factor of two.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path

from benchmarks.timing import import_yardstick

REGIONS, MOST_MEGABYTES = 20_000_000, 2000
RUNS = [
    ("d6_34x34", [], None),
    ("d6_34x34", ["-o", "tree.json"], None),
    ("d6_34x34", ["--compress"], None),
    ("d3_512x384", [], None),
    ("d3_512x384", [], 400),
    ("d3_512x384", ["-o", "tree.txt"], 400),
]
"""The network, options, and VERIFIER_MEMORY_MB. The wide one's patterns take 112 bytes a region."""
SHAPES = [
    "d2_512x512x512:3",
    "d3_200x150:3",
    "d3_48x48x48x48x48:3",
    "d4_80x80:3",
    "d5_36x36:3",
    "d6_16x16x16x16:3",
    "d7_40:3",
    "d10_14x12:3",
    "d20_12x12:3",
    "zd5_48x48:3",
]
SEEDS = 7


def nets():
    return import_yardstick("nets", tempfile.gettempdir())


def layers_of(case):
    name, _, seed = case.partition(":")
    layers = nets().random_layers(name.removeprefix("z"), int(seed or 0))
    return [(weights, bias * (not name.startswith("z"))) for weights, bias in layers]


def measure_memory(case, options, megabytes, parent):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder, layers = Path(name), layers_of(case)
        nets().save_onnx(layers, folder / "policy.onnx")
        inputs = {f"x{i}": [-1, 1] for i in range(layers[0][0].shape[1])}
        (folder / "spec.yaml").write_text(json.dumps({"model": "policy.onnx", "inputs": inputs}))
        command = [
            sys.executable,
            "-m",
            "verifier",
            "regions",
            "spec.yaml",
            "--json",
            *options,
            "--max-regions",
        ]
        subprocess.run([*command, "100"], cwd=folder, capture_output=True)  # It compiles.
        settings = os.environ | ({"VERIFIER_MEMORY_MB": str(megabytes)} if megabytes else {})
        began, pipes = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, str(REGIONS)], cwd=folder, env=settings, **pipes) as process:
            result = json.load(process.stdout)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        seconds, written = time.perf_counter() - began, sum(f.stat().st_size for f in folder.glob("tree.*"))
    is_met = result["regions"] == REGIONS and peak <= (megabytes or MOST_MEGABYTES)
    label = " ".join([case, *options, *([f"within {megabytes} MB"] if megabytes else [])])
    figures = (
        f"{result['regions']:11,} {result['seconds']:9.1f} {seconds:8.1f} {peak:8.0f} {written / 1e9:8.1f}"
    )
    print(f"{label:42} {figures}{'' if is_met else '  MISSED'}", flush=True)
    return is_met


def measure_estimates(case):
    from verifier.core.network import build, ir
    from verifier.core.query.domain import Domain
    from verifier.regions.backends import find_backend
    from verifier.regions.estimate import estimates
    from verifier.regions.subtrees import TreeJob
    from verifier.regions.tree import build_tree
    from verifier.runtime.budget import Budget

    layers = layers_of(case)
    x = value = ir.Input(size=layers[0][0].shape[1])
    for weights, bias in layers[:-1]:
        value = build.relu(build.affine(value, weights, bias))
    network = ir.Network(x, build.affine(value, *layers[-1]))
    domain = Domain((Fraction(-1),) * x.size, (Fraction(1),) * x.size)
    build_tree(network, domain, Budget(), max_regions=1)
    began = time.process_time()
    tree = build_tree(network, domain, Budget.start())
    counted, job = time.process_time(), TreeJob(tree.policy.layers, domain, find_backend("lp"))
    ratios = sorted([*estimates(job, Budget(seed=seed))][-1] / tree.regions for seed in range(SEEDS))
    cost = (time.process_time() - counted) / SEEDS / (counted - began)
    is_met = tree.complete and sum(0.5 <= ratio <= 2 for ratio in ratios) > SEEDS / 2
    figures = f"{tree.regions:11,} {ratios[0]:7.2f} {ratios[SEEDS // 2]:7.2f} {ratios[-1]:7.2f} {cost:7.1%}"
    print(f"{case:24} {figures}{'' if is_met else '  MISSED'}", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sections = ["memory", "estimates"]
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--folder", type=Path, help="where the files are written")
    options, met = parser.parse_args(), []
    if "VERIFIER_CORPUS" not in os.environ:
        parser.error("set VERIFIER_CORPUS")
    if "memory" in options.sections:
        print(f"{'run':42}     regions  building    total  peak MB  file GB  (times are in seconds)")
        met += [measure_memory(*run, options.folder) for run in RUNS]
    if "estimates" in options.sections:
        print(
            f"{'network':24}     regions   least  median    most    cost  (estimate / count, {SEEDS} seeds)"
        )
        met += [measure_estimates(case) for case in SHAPES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

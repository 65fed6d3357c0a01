"""Times `graph` along a trace and `explain` on large and smooth policies, with reading the log.

python -m benchmarks.scans
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import verifier
from benchmarks.timing import best_time, seconds_text
from tests.onnx_models import random_layers, save_dense

POLICIES = [
    ("Relu", [37, 256, 256, 5], 1440),
    ("Relu", [37, 256, 256, 5], 14_400),
    ("Tanh", [17, 64, 64, 6], 14_400),
    ("Elu", [45, 512, 256, 128, 12], 1440),
]


def main():
    for activation, sizes, rows in POLICIES:
        names, random = [f"x{i}" for i in range(sizes[0])], np.random.default_rng(0)
        phases = np.arange(rows)[:, None] * random.uniform(0.01, 0.05, sizes[0]) + random.uniform(
            0, 6, sizes[0]
        )
        with tempfile.TemporaryDirectory() as folder:
            spec, log = Path(folder, "spec.yaml"), Path(folder, "log.csv")
            save_dense(Path(folder, "policy.onnx"), random_layers(sizes), activation)
            spec.write_text(json.dumps({"model": "policy.onnx", "inputs": {name: [-3, 3] for name in names}}))
            np.savetxt(log, np.sin(phases), "%.6f", ",", header=",".join(names), comments="")
            result, scanning = best_time(partial(verifier.graph, spec, trace=log, jobs=1), runs=2)
            explaining = best_time(partial(verifier.explain, spec, trace=log, line=2, jobs=1), runs=2)[1]
        print(
            f"{activation} {'-'.join(map(str, sizes))}, {rows:,} rows, {result.edges:,} edges: "
            f"graph {seconds_text(scanning)}, explain {seconds_text(explaining)} of CPU"
        )


if __name__ == "__main__":
    main()

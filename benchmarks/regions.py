"""Times the exact tree on one core beside the yardstick, which only counts regions, and beside affinitree.

    VERIFIER_CORPUS=DIR python benchmarks/regions.py [--peers DIR] [NAME[:SEED] ...]

`d4_32x32` has 4 inputs in [-1, 1] and two hidden layers of 32. With a leading `z` it has no biases, and is
compared per region with the yardstick on the same shape with biases. Our time runs from the network to the
stored tree. Each time is the best of several in CPU seconds, without imports and compilation. The exit status
is 1 if a count differs from the yardstick's or a target is missed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import venv
from fractions import Fraction
from pathlib import Path

PUBLISHED = ["d2_64x64", "d2_256x256", "d3_32x32", "d4_16x16", "d4_32x32", "d6_16x16", "d10_8x8"]
OTHERS = [
    *(f"{name}:1" for name in PUBLISHED),
    "d1_512x512x512:2",
    "d2_400x300:2",
    "d2_32x32x32x32x32x32x32x32:2",
    "d3_128:2",
    "d3_64x64:2",
    "d3_16x16x16x16x16x16:2",
    "d5_12x12x12:2",
    "d8_18:2",
    "d20_8x8:2",
    "zd2_256x256:2",
    "zd3_64x64:2",
    "zd4_32x32:2",
    "zd4_12x12x12:2",
    "zd6_12x12:2",
    "zd10_8x8:2",
]
MOST_RATIO, MOST_ZERO_BIAS_RATIO, MOST_BYTES = 1.5, 10, 200
PEER_SECONDS = 40

# Runs in the peer's environment.
AFFINITREE_DRIVER = """
import json, sys, time
import numpy as np
from affinitree import AffFunc, AffTree, Architecture, Polytope, builder
layers = [(np.array(weights), np.array(bias)) for weights, bias in json.load(sys.stdin)]
size = layers[0][0].shape[1]
network = Architecture(size)
for index, layer in enumerate(layers):
    if index:
        network.relu()
    network.linear(AffFunc.from_mats(*layer))
box = AffTree.from_poly(Polytope.hyperrectangle(size, [(-1.0, 1.0)] * size), AffFunc.identity(size), None)
start = time.process_time()
tree = builder.from_layers(network, box, None)
print("\\n", tree.num_terminals(), time.process_time() - start)
"""


def build(layers, jobs=1):
    # Imported late, so that numpy sees the limit of one thread.
    from verifier.budget import Budget
    from verifier.network import build, ir
    from verifier.query.domain import Domain
    from verifier.regions.tree import build_tree

    x = value = ir.Input(size=layers[0][0].shape[1])
    for weights, bias in layers[:-1]:
        value = build.relu(build.affine(value, weights, bias))
    network = ir.Network(x, build.affine(value, *layers[-1]))
    return build_tree(network, Domain((Fraction(-1),) * x.size, (Fraction(1),) * x.size), Budget(jobs=jobs))


def best_time(work, clock=time.process_time):
    """The last result and the shortest time, of at least three runs and a third of a second."""
    times = []
    while len(times) < 3 or sum(times) < 0.3:
        start = clock()
        result = work()
        times.append(clock() - start)
    return result, min(times)


def bytes_used(layers):
    """What the tree keeps, and the most that was allocated on the way, the network's own weights included."""
    tracemalloc.start()
    tree = build(layers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return tree.splits.nbytes + tree.patterns.nbytes, peak


def run_affinitree(peers, layers):
    python = peers / "affinitree" / "bin" / "python"
    if not python.exists():
        venv.create(python.parent.parent, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "affinitree~=0.23.0", "numpy"], check=True)
    weights = json.dumps([(weights.tolist(), bias.tolist()) for weights, bias in layers])
    try:
        done = subprocess.run(
            [python, "-c", AFFINITREE_DRIVER],
            input=weights,
            capture_output=True,
            text=True,
            check=True,
            timeout=PEER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return None, math.inf
    regions, seconds = done.stdout.split()[-2:]
    return int(regions), float(seconds)


def measure(case, options):
    """Prints one row, and says whether it meets the targets."""
    import numpy as np
    from count_regions import timed_count
    from nets import random_layers

    name, _, seed = case.partition(":")
    biased, zero_bias = random_layers(name.removeprefix("z"), int(seed or 0)), name.startswith("z")
    layers = [(weights, 0 * bias) for weights, bias in biased] if zero_bias else biased
    ones = np.ones(layers[0][0].shape[1])
    (counted, _), yardstick = best_time(lambda: timed_count(biased, -ones, ones))
    tree, ours = best_time(lambda: build(layers))
    ratio = (ours / tree.regions) / (yardstick / counted)
    kept, peak = (size / tree.regions for size in bytes_used(layers))
    row = f"{case:30} {tree.regions:9} {ours:8.4f} {yardstick:9.4f} {ratio:6.2f} {kept:6.0f} {peak:7.0f}"
    if options.jobs > 1:
        alone, together = (
            best_time(lambda jobs=jobs: build(layers, jobs), time.perf_counter)[1]
            for jobs in (1, options.jobs)
        )
        row += f"  {options.jobs} jobs: {alone / together:.2f}x"
    if options.peers and case in PUBLISHED:
        regions, seconds = run_affinitree(options.peers, layers)
        row += f"  affinitree: over {PEER_SECONDS} s"
        if regions is not None:
            row = row.partition("over")[0] + f"{regions} regions, {seconds:.2f} s, {seconds / ours:.0f}x ours"
    faults = [
        *(["wrong count"] if not zero_bias and counted != tree.regions else []),
        *(["slow"] if ratio > (MOST_ZERO_BIAS_RATIO if zero_bias else MOST_RATIO) else []),
        *(["large"] if kept > MOST_BYTES else []),
    ]
    print(row, *(f" {fault.upper()}" for fault in faults), flush=True)
    return not faults


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=PUBLISHED + OTHERS)
    parser.add_argument("--peers", type=Path, help="keeps affinitree's environment here, and runs it")
    parser.add_argument("--jobs", type=int, default=1, help="also gives the speed-up on this many cores")
    options = parser.parse_args()
    if "VERIFIER_CORPUS" not in os.environ:
        parser.error("set VERIFIER_CORPUS")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numba
    import numpy as np

    build([(np.ones((1, 1)), [0.0])] * 2)
    sys.path.append(str(Path(os.environ["VERIFIER_CORPUS"], "yardsticks")))
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as numba.config.CACHE_DIR:
        print(f"{'network':30}   regions  seconds yardstick  ratio  bytes    peak  (bytes are per region)")
        met = [measure(case, options) for case in options.cases]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Decides the voltage band at rest on pandapower's networks of growing size, each with twenty inverters.

    VERIFIER_CORPUS=DIR python -m benchmarks.grids [NAME ...] [--inverters 20] [--jobs 1] [--timeout 300]

The inverters have the same local policy from the reference data, and are spread over the buses with loads.
Every load has its own factor from 0.2 to 1. The band lies 0.003 pu beyond the worst steady states that
a search finds. The times are on the wall clock, without imports and compilation. It needs the extra `grid`.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandapower
from pandapower import networks

import verifier
from verifier.core.encodings.obligations import encoding_for
from verifier.runtime.budget import Budget
from verifier.strategies.strategy import strategy_for

NETWORKS = {
    "case33bw": (networks.case33bw, 0.2),
    "kerber_dorfnetz": (networks.create_kerber_dorfnetz, 0.02),
    "mv_oberrhein": (networks.mv_oberrhein, 1.5),
    "kerber_vorstadtnetz": (networks.create_kerber_vorstadtnetz_kabel_1, 0.03),
    "kerber_extrem_vorstadtnetz": (networks.kb_extrem_vorstadtnetz_trafo_2, 0.01),
}
"""Each with the rating of an inverter in MW."""
ROOM = 0.003


def write_spec(folder, net, rating, inverters, band):
    corpus = Path(os.environ["VERIFIER_CORPUS"]).resolve()
    loaded = np.unique(net.load.bus)
    buses = loaded[np.linspace(0, len(loaded) - 1, inverters).round().astype(int)].tolist()
    voltages, reactive = ", ".join(f"vm_{bus}" for bus in net.bus.index), 0.5 * rating
    spec = {
        "policies": [
            {
                "model": str(corpus / "grids" / "local_17.onnx"),
                "inputs": {
                    f"vm_{bus}": {"normalize": {"mean": 1.0064, "std": 0.0375, "clip": 10}},
                    f"pv{bus}": {"normalize": {"mean": rating / 2, "std": rating / 3, "clip": 10}},
                },
                "outputs": {f"q{bus}": {"scale": reactive}},
            }
            for bus in buses
        ],
        "plant": {
            "grid": {
                "file": "grid.json",
                "loads": [0.2, 1],
                "inject": {bus: {"p": f"pv{bus}", "q": f"now{bus}"} for bus in buses},
            },
            "states": {f"pv{bus}": [0, rating] for bus in buses}
            | {f"now{bus}": [-1.01 * reactive, 1.01 * reactive] for bus in buses},
            "next": {f"now{bus}": f"now{bus} + 0.3*(q{bus} - now{bus})" for bus in buses},
        },
        "properties": [
            {"at_rest": f"min({voltages}) >= {band[0]:.5f}"},
            {"at_rest": f"max({voltages}) <= {band[1]:.5f}"},
        ],
    }
    pandapower.to_json(net, folder / "grid.json")
    (folder / "spec.yaml").write_text(json.dumps(spec, indent=1))
    return folder / "spec.yaml"


def worst_found(path):
    """Returns the lowest and the highest voltage at rest, from the margins of the band from 0 to 2."""
    spec = verifier.load_spec(path)
    strategies = (strategy_for(encoding_for(spec, prop)) for prop in spec.properties)
    low, high = (strategy.least_margin(None, None, Budget()) for strategy in strategies)
    return low, 2 - high


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*NETWORKS])
    parser.add_argument("--inverters", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the specs")
    options = parser.parse_args()
    print(f"{'network':28} buses loads {'found':>15} {'verdicts':>12}   load  check")
    for name in options.names:
        make, rating = NETWORKS[name]
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.keep or Path(scratch)) / name).mkdir(exist_ok=True, parents=True)
            net = make()
            low, high = worst_found(write_spec(folder, net, rating, options.inverters, (0, 2)))
            path = write_spec(folder, net, rating, options.inverters, (low - ROOM, high + ROOM))
            started = time.perf_counter()
            spec, loaded = verifier.load_spec(path), time.perf_counter()
            result = verifier.check(spec, jobs=options.jobs, timeout=options.timeout)
            seconds = f"{loaded - started:6.1f} {time.perf_counter() - loaded:6.1f}"
        verdicts = ",".join(each.verdict for each in result.properties)
        print(f"{name:28} {len(net.bus):5} {len(net.load):5} {low:7.4f} {high:7.4f} {verdicts:>12} {seconds}")


if __name__ == "__main__":
    main()

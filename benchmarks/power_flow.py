"""Encloses the power flow of pandapower's own networks, and of a long feeder to show the cost of setting up.

    python -m benchmarks.power_flow [--buses 1500]

Each load and static generator has a factor from 0 to 1. The last column is the largest factor for which a
solution is proved to exist. Times are CPU time.
"""

import argparse
import os
import resource
import tempfile
import time
import warnings
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandapower
from pandapower import networks

from tests.grids import feeder
from verifier.core.grid.feed import Source
from verifier.core.grid.pandapower import read_grid
from verifier.core.grid.solver import solver_for
from verifier.core.network import ir
from verifier.core.network.lowering import lower_to_layers


def closed(net):
    net.line.in_service = net.switch.closed = True
    return net


def sunny_oberrhein():
    net = networks.mv_oberrhein()
    net.sgen.scaling = 0.8
    return net


NETWORKS = {
    "case33bw": networks.case33bw,
    "case33bw, meshed": lambda: closed(networks.case33bw()),
    "CIGRE MV": lambda: networks.create_cigre_network_mv("pv_wind"),
    "CIGRE MV, meshed": lambda: closed(networks.create_cigre_network_mv("pv_wind")),
    "CIGRE LV": networks.create_cigre_network_lv,
    "Kerber Vorstadtnetz": networks.create_kerber_vorstadtnetz_kabel_1,
    "Oberrhein": sunny_oberrhein,
    "Oberrhein, meshed": lambda: closed(sunny_oberrhein()),
}


def solver_up_to(grid, factor):
    sources = [Source(each.name, each.node, each.power) for each in grid.loads + grid.sgens]
    slacks = [slack.magnitude for slack in grid.slacks]
    return solver_for(grid, sources, tuple(np.append(slacks, [end] * len(sources)) for end in (0.0, factor)))


def row(name, grid):
    solver = solver_up_to(grid, 1.0)
    (network, error), at = solver.unrolled, solver.flow.unknowns
    layers = lower_to_layers(network.output, network.input, solver.box[1]).hidden
    voltages = error[at.squares] / (2 * np.sqrt(solver.enclosure.unknowns[0][at.squares]))
    return (
        f"| {name} | {grid.node_count} | {sum(len(layer.activations) for layer in layers):,} "
        f"| {voltages.max():.1e} | {1000 * error[at.active].max():.1f} "
        f"| {solver_up_to(grid, 10.0).box[1][-1]:.1f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buses", type=int, default=1500)
    buses = parser.parse_args().buses
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "grid.json"
        print_costs(read_grid(feeder(buses, 4 / buses, 1 / buses, 15 / buses).save(path)))
        for name, make in NETWORKS.items():
            pandapower.to_json(make(), str(path))
            print(row(name, read_grid(path)))


def print_costs(grid):
    began, solver = time.process_time(), solver_up_to(grid, 1.0)
    feed = ir.Input(size=len(solver.box[0]))
    print(f"{grid.node_count} buses are enclosed after {cost_since(began)}")
    lower_to_layers(ir.PowerFlow(size=solver.size, args=(feed,), solver=solver), feed, solver.box[1])
    print(f"and lowered after {cost_since(began)}")


def cost_since(began):
    return (
        f"{time.process_time() - began:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
    )


if __name__ == "__main__":
    main()

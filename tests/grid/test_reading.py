"""The grid that is read from a file, against the one that pandapower solves."""

import numpy as np
import pytest
from hypothesis import given, settings

from tests.grids import grid_files, solved
from verifier.core.grid.pandapower import read_grid


def flow_of(grid):
    """Solves a `Grid` by Gauss's iteration on its impedance matrix, and gives the quantities by name."""
    start, end, ratio, impedance, start_shunt, end_shunt = grid.branches
    rows, size = np.arange(len(start)), grid.node_count
    at_start, at_end = np.zeros((2, len(start), size), complex)
    at_start[rows, start] = (1 / impedance + start_shunt) / abs(ratio) ** 2
    at_start[rows, end] = -1 / impedance / ratio.conj()
    at_end[rows, start], at_end[rows, end] = -1 / impedance / ratio, 1 / impedance + end_shunt
    admittance, power, voltage = np.diag(grid.shunts), np.zeros(size, complex), np.zeros(size, complex)
    np.add.at(admittance, start, at_start)
    np.add.at(admittance, end, at_end)
    for element in (*grid.loads, *grid.sgens, *grid.fixed):
        power[element.node] += element.power
    slacks = [slack.node for slack in grid.slacks]
    voltage[slacks] = [slack.magnitude * np.exp(1j * slack.angle) for slack in grid.slacks]
    free = np.setdiff1d(np.arange(size), slacks)
    inverse = np.linalg.inv(admittance[np.ix_(free, free)])
    voltage[free] = unloaded = -inverse @ admittance[free] @ voltage
    for _ in range(60):
        voltage[free] = unloaded + inverse @ (power[free] / voltage[free]).conj()
    currents = abs(at_start @ voltage), abs(at_end @ voltage)
    return (
        {f"v_{bus}": voltage[node] for bus, node in grid.buses.items()}
        | {
            name: max(first * currents[0][branch], second * currents[1][branch])
            for name, (branch, first, second) in grid.ratings.items()
        }
        | {"slack": (voltage * (admittance @ voltage).conj() - power)[slacks].sum()}
    )


def assert_same_flow(path, net=None):
    grid, net = read_grid(path), net or solved(path)
    found, buses = flow_of(grid), net.res_bus.dropna(subset="vm_pu")
    voltages = buses.vm_pu * np.exp(1j * np.radians(buses.va_degree))
    assert set(grid.buses) == set(buses.index)
    assert [found[f"v_{bus}"] for bus in buses.index] == pytest.approx(list(voltages), abs=1e-8)
    assert found["slack"] == pytest.approx(complex(*net.res_ext_grid[["p_mw", "q_mvar"]].sum()), abs=1e-6)
    for table in ("line", "trafo", "trafo3w"):
        for number, loading in net[f"res_{table}"].loading_percent.items():
            name = f"loading_{table}_{number}"
            names = [f"{name}_{side}" for side in ("hv", "mv", "lv")] if table == "trafo3w" else [name]
            assert all((name in found) != (name in grid.missing) for name in names)
            if not np.isnan(loading):
                assert max(found.get(name, 0) for name in names) == pytest.approx(loading, abs=1e-5), name
    return grid


@settings(max_examples=8)
@given(grid_files())
def test_random_grids(tmp_path_factory, file):
    assert_same_flow(file.save(tmp_path_factory.mktemp("grid") / "grid.json"))

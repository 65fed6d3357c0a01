"""The enclosure of the power flow's slopes, against differences of a solver for the nodal equations."""

import numpy as np
from hypothesis import given, settings

from tests.grids import feeder, grid_files
from verifier.core.grid.feed import Source
from verifier.core.grid.pandapower import read_grid
from verifier.core.grid.sensitivity import sensitivities
from verifier.core.grid.solver import solver_for


def nodal_solution(grid, sources, feed):
    """The squared voltages, and the active and reactive power into each series element."""
    start, end, ratio, impedance, start_shunt, end_shunt = grid.branches
    near, far = np.eye(grid.node_count)[start] / ratio[:, None], np.eye(grid.node_count)[end]
    parts = (near - far, 1 / impedance), (near, start_shunt), (far, end_shunt)
    admittance = np.diag(grid.shunts) + sum(rows.conj().T * each @ rows for rows, each in parts)
    [slack], powers = grid.slacks, np.zeros(grid.node_count, complex)
    np.add.at(powers, [source.node for source in sources], feed[1:] * [source.power for source in sources])
    admittance[slack.node], currents = np.eye(grid.node_count)[slack.node], 0 * powers
    for _ in range(40):
        currents[slack.node] = feed[0] * np.exp(1j * slack.angle)
        voltages = np.linalg.solve(admittance, currents)
        currents = (powers / voltages).conj()
    flows = near @ voltages * ((near - far) @ voltages / impedance).conj()
    return np.concatenate([np.abs(voltages) ** 2, flows.real, flows.imag])


def enclosed_and_seen(path, spread):
    """The bounds, [2, unknowns, feed], and mean slopes between feeds that differ in one entry."""
    grid, random = read_grid(path), np.random.default_rng(0)
    sources = [Source("load", load.node, load.power) for load in grid.loads[-3:]]
    sources.append(Source("inverter", grid.loads[-1].node, 1j))
    middle = np.array([1.0, *[0.7] * (len(sources) - 1), 0.0])
    radius = spread * np.array([0.03, *[1.0] * len(sources)])
    solver = solver_for(grid, sources, box := (middle - radius, middle + radius))
    bounds = np.array(sensitivities(solver.flow, box, solver.enclose(box), range(len(middle))))
    seen = []
    for corner in [np.ones(len(middle)), -np.ones(len(middle)), *random.choice([-1, 1], (2, len(middle)))]:
        feed, moves = middle + corner * radius, -corner * radius * random.choice([0.05, 2], len(middle))
        ends = np.array([nodal_solution(grid, sources, feed + move) for move in np.diag(moves)])
        seen.append((ends - nodal_solution(grid, sources, feed)).T / moves)
    return bounds[:, : len(seen[0])], np.array(seen)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(grid_files())
def test_mean_slopes_lie_within_the_bounds(tmp_path_factory, file):
    path = file.save(tmp_path_factory.mktemp("grid") / "grid.json")
    for spread in (1, 0.01):
        (low, high), seen = enclosed_and_seen(path, spread)
        assert (low - 1e-6 <= seen).all()
        assert (seen <= high + 1e-6).all()


def test_the_bounds_on_a_voltage_are_tight(tmp_path):
    (low, high), seen = enclosed_and_seen(feeder(4, length_km=4).save(tmp_path / "grid.json"), 1)
    assert high[3, -1] - low[3, -1] < 0.15 * seen[:, 3, -1].min()

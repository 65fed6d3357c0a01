"""Solves a `Grid` by Newton's method on the nodal equations, which the enclosure does not use."""

import numpy as np


def newton_quantities(grid, sources, feeds):
    """Maps [points, feed] to [points, quantities], in the order of `names_of`. It starts at 1 pu."""
    start, end, ratio, impedance, start_shunt, end_shunt = grid.branches
    nodes, slacks = np.eye(grid.node_count), [slack.node for slack in grid.slacks]
    near, far = nodes[start] / ratio[:, None], nodes[end]
    series = (near - far) / impedance[:, None]
    at_start = (series + start_shunt[:, None] * near) / ratio.conj()[:, None]
    at_end = end_shunt[:, None] * far - series
    admittance = np.diag(grid.shunts) + nodes[start].T @ at_start + far.T @ at_end
    powers = (
        feeds[:, len(slacks) :] * [each.power for each in sources] @ nodes[[each.node for each in sources]]
    )

    free = np.setdiff1d(np.arange(grid.node_count), slacks)
    inner, voltages = admittance[np.ix_(free, free)], np.zeros((len(feeds), grid.node_count), complex)
    voltages[:, slacks] = feeds[:, : len(slacks)] * np.exp(
        1j * np.array([each.angle for each in grid.slacks])
    )
    voltages[:, free] = np.exp(1j * np.angle(np.linalg.solve(inner, -admittance[free] @ voltages.T).T))
    for _ in range(30):
        own = voltages[:, free]
        mismatch = (powers[:, free] / own).conj() - voltages @ admittance[free].T
        slope = (powers[:, free] / own**2).conj()[:, :, None] * np.eye(len(free))
        plus, minus = inner + slope, inner - slope
        jacobian = np.block([[plus.real, -minus.imag], [plus.imag, minus.real]])
        step = np.linalg.solve(jacobian, np.hstack([mismatch.real, mismatch.imag])[..., None])[..., 0]
        voltages[:, free] += step[:, : len(free)] + 1j * step[:, len(free) :]
        if np.abs(step).max(initial=0) < 1e-10:
            break
    else:
        raise AssertionError("Newton's method did not converge")

    currents = np.abs(voltages @ at_start.T), np.abs(voltages @ at_end.T)
    loadings = [np.maximum(a * currents[0][:, k], b * currents[1][:, k]) for k, a, b in grid.ratings.values()]
    supply = (voltages * (voltages @ admittance.T).conj() - powers)[:, slacks].sum(axis=1)
    return np.column_stack([np.abs(voltages[:, [*grid.buses.values()]]), *loadings, supply.real, supply.imag])

"""Feeder 1 of the CIGRE medium-voltage grid, with a large PV inverter at bus 5. Needs only numpy."""

from dataclasses import dataclass

import numpy as np

BUSES = list(range(2, 12))
NAMES = [f"vm_{bus}" for bus in BUSES]
OWN = BUSES.index(5)
RATING = 4.0  # MVA, and the PV plant's peak in MW
# The policy's output o becomes clip(SCALE * tanh(o) + OFFSET, LOWEST, HIGHEST): p in MW, then q in Mvar.
SCALE, OFFSET = np.array([2.0, 2.0]), np.array([2.0, 0.0])
LOWEST, HIGHEST = np.array([0.0, -1.76]), np.array([4.0, 1.76])
RESPONSE = 0.5  # The share of the way to its setpoints that the inverter covers in a minute.
CONVERGED = 1e-9  # pu, far below anything that the spec can tell apart


def setpoints(raw):
    return np.clip(SCALE * np.tanh(raw) + OFFSET, LOWEST, HIGHEST)


def deliverable(wanted, available):
    """The P-Q characteristic: q comes first, and p gives way to the rating and to the sunshine."""
    p, q = wanted[..., 0], wanted[..., 1]
    return np.stack([np.minimum(p, np.minimum(available, np.sqrt(RATING**2 - q**2))), q], axis=-1)


def respond(power, wanted, available):
    """The inverter's p and q a minute later. A cloud cuts p at once."""
    return deliverable(power + RESPONSE * (deliverable(wanted, available) - power), available)


@dataclass(frozen=True)
class Grid:
    """Buses 1 to 11 as the feeder's own injections see them."""

    no_load: np.ndarray
    """Complex voltages in pu."""
    impedance: np.ndarray
    """In pu on a base of 1 MVA."""

    def voltages(self, injections, inverter):
        """The AC power flow for [..., 11] complex MVA and the inverter's [..., 2]; magnitudes at BUSES."""
        power = injections.copy()
        power[..., OWN + 1] += inverter[..., 0] + 1j * inverter[..., 1]
        voltage = self.no_load
        for _ in range(100):
            previous, voltage = voltage, self.no_load + np.conj(power / voltage) @ self.impedance.T
            if np.abs(voltage - previous).max() < CONVERGED:
                return np.abs(voltage[..., 1:])
        raise RuntimeError("the power flow did not converge")


def simulate(grid, policy, injections, sunshine):
    """Runs a policy from voltages to setpoints along [minutes, runs]. Returns both, and the power."""
    power, rows = np.stack([RATING * sunshine[0], 0 * sunshine[0]], axis=-1), []
    wanted = power
    for others, share in zip(injections, sunshine, strict=True):
        power = respond(power, wanted, RATING * share)
        voltages = grid.voltages(others, power)
        wanted = policy(voltages)
        rows.append((voltages, wanted, power))
    return tuple(np.array(column) for column in zip(*rows, strict=True))

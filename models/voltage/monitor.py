"""The study's specs written out again in numpy, to hold simulations against them without the verifier."""

import numpy as np

from models.voltage.grid import OWN

SPREAD = np.array([0.04, 0.01, 0.01, 0, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01])
"""How far the assumptions let each bus be from bus 5."""
SENSOR_ERROR = 0.002
SECANT = 0.001  # pu, wide enough for float32's noise not to show in a slope


def volt_var_curve(voltage):
    return np.interp(voltage, [0.92, 0.98, 1.02, 1.08], [1.76, 0, 0, -1.76])


def premises(voltages):
    """Each quantity that voltage.yaml takes as bounded, with its values and limits."""
    differences = voltages - voltages[:, [OWN]]
    return {
        "voltages": (voltages, 0.9, 1.1),
        "vm_2 - vm_5": (differences[:, 0], -SPREAD[0], SPREAD[0]),
        "other buses - vm_5": (differences[:, 1:], -SPREAD[1], SPREAD[1]),
    }


def daylight(hours):
    """The most sunshine that voltage_grid.yaml's daily curves allow."""
    return np.interp(hours, [4, 10, 15, 21], [0, 1, 1, 0])


def breaches(policy, voltages, random):
    """For each property of voltage.yaml, the rows that break it. Gains and sensor errors are sampled."""
    setpoints, own = policy(voltages), voltages[:, OWN]
    p, q = setpoints.T
    slope_p, slope_q = (policy(voltages + SECANT * (np.arange(10) == OWN)) - setpoints).T / SECANT
    moved = np.abs(policy(voltages + SENSOR_ERROR * random.choice([-1, 1], voltages.shape)) - setpoints)
    return [
        (own >= 0.98) & (own <= 1.02) & ((p < 3.6) | (np.abs(q) > 0.4)),
        (own <= 0.98) & (p < 3.2),
        (own >= 1.08) & (p > 2),
        p**2 + q**2 > 16,
        (own >= 1.03) & (q >= 0),
        (own <= 0.97) & (q <= 0),
        np.abs(q - volt_var_curve(own)) > 0.4,
        (slope_q < -60) | (slope_q > 0),
        (own >= 1.02) & ((slope_p < -120) | (slope_p > 0)),
        (moved > [0.4, 0.2]).any(axis=1),
    ]

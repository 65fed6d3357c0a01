"""A house with floor heating and an air-source heat pump, as three heat capacities.

The figures describe BOPTEST's `bestest_hydronic_heat_pump`, but this is not BOPTEST: the capacities,
conductances and the heat pump's two polynomials are a fit to its reference runs.
"""

import numpy as np
from scipy.linalg import expm

LEVELS = np.array([0, 0.25, 0.5, 0.75, 1])
FLOOR_AREA = 192.0  # m²
COST_WEIGHT = 100.0  # K·h per €/m², the paper's omega
CAPACITIES = np.array([13.12e6, 34.12e6, 166.3e6])  # J/K: zone, floor, inner mass
TO_FLOOR, TO_MASS, TO_OUTSIDE = 5550.0, 1011.0, 291.7  # W/K, from the zone
SOLAR_APERTURE = 14.55  # m²
OCCUPANT_GAINS = 365.0  # W
# Watts, as coefficients of 1, the modulation, the outside temperature in °C, and the product of those two.
HEAT = np.array([1471.2, 8780.7, -11.2, 476.0])
COMPRESSOR = np.array([1062.1, 2022.8, 2.3, 26.6])
FAN_AND_PUMP = 530.7  # W
DAY_PRICE, NIGHT_PRICE = 0.2666, 0.2383  # €/kWh
START = np.array([21.0, 22.0, 21.0])  # °C
PARTS = 4  # Discomfort is sampled this often in an hour.


def transition(seconds):
    """The exact step for constant inputs: temperatures, then watts into zone and floor, to temperatures."""
    flows = np.array(
        [
            [-TO_FLOOR - TO_MASS - TO_OUTSIDE, TO_FLOOR, TO_MASS, 1, 0],
            [TO_FLOOR, -TO_FLOOR, 0, 0, 1],
            [TO_MASS, 0, -TO_MASS, 0, 0],
        ]
    )
    return expm(np.vstack([flows / CAPACITIES[:, None], np.zeros((2, 5))]) * seconds)[:3]


WITHIN_HOUR = np.array([transition(3600 * part / PARTS) for part in range(1, PARTS + 1)])


def is_weekend(hour):
    """Hours count from 1 January, a Tuesday."""
    return hour // 24 % 7 in (4, 5)


def is_occupied(hour):
    return is_weekend(hour) or not 7 <= hour % 24 < 20


def comfort_band(hour):
    return (21.0, 24.0) if is_occupied(hour) else (15.0, 30.0)


def observe(hour, temperatures, outside):
    return np.array([hour % 24, temperatures[0], outside, comfort_band(hour)[0]], np.float32)


def advance(hour, temperatures, modulation, outside, irradiance):
    """One hour. Returns the new temperatures, the discomfort in K·h and the cost in €/m²."""
    terms = np.array([1, modulation, outside, modulation * outside]) * (modulation > 0)
    gains = TO_OUTSIDE * outside + SOLAR_APERTURE * irradiance + OCCUPANT_GAINS * is_occupied(hour)
    path = WITHIN_HOUR @ np.array([*temperatures, gains, HEAT @ terms])
    lower, upper = comfort_band(hour)
    discomfort = sum(max(lower - zone, zone - upper, 0) for zone in path[:, 0].tolist()) / PARTS
    price = DAY_PRICE if 7 <= hour % 24 < 23 else NIGHT_PRICE
    cost = price * (COMPRESSOR @ terms + FAN_AND_PUMP * terms[0]) / 1000 / FLOOR_AREA
    return path[-1], discomfort, cost


def reward(discomfort, cost):
    return -(discomfort + COST_WEIGHT * cost)


def simulate(policy, first_hour, outside, irradiance):
    """Runs a policy from observation to modulation. Returns a record for each hour of weather."""
    temperatures, records = START, []
    for hour, weather in enumerate(zip(outside, irradiance, strict=True), first_hour):
        state = observe(hour, temperatures, weather[0])
        modulation = float(policy(state))
        temperatures, discomfort, cost = advance(hour, temperatures, modulation, *weather)
        records.append((hour, *state, weather[1], modulation, discomfort, cost, reward(discomfort, cost)))
    names = "step,hour,zone,outside,lower_bound,irradiance,modulation,discomfort,cost,reward"
    return np.rec.fromrecords(records, names=names)

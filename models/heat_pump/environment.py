"""The heat pump task of the asymmetric-tree paper, as a Gymnasium environment with hourly steps."""

import gymnasium
import numpy as np

from models.heat_pump import building
from models.weather import SAND_POINT, typical_year

TRAINING_DAYS = range(59)  # January and February
TEST_DAYS = range(59, 73)
LOWEST = np.array([0, 10, -15, 15], np.float32)
HIGHEST = np.array([23, 30, 20, 21], np.float32)


class HeatPump(gymnasium.Env):
    """Observes the hour of the day and the zone, outside and lower comfort temperatures.

    An episode covers `days`, or else a random week of the training months from a random temperature.
    """

    observation_space = gymnasium.spaces.Box(LOWEST, HIGHEST)
    action_space = gymnasium.spaces.Discrete(len(building.LEVELS))

    def __init__(self, days=None):
        weather = typical_year(SAND_POINT)
        self.outside, self.irradiance = weather.temp_air.to_numpy(), weather.ghi.to_numpy()
        self.days = days

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.days:
            self.hour, self.end = 24 * self.days.start, 24 * self.days.stop
            self.temperatures = building.START
        else:
            self.hour = int(self.np_random.integers(24 * (len(TRAINING_DAYS) - 7) + 1))
            self.end = self.hour + 24 * 7
            zone = self.np_random.uniform(18, 25)
            self.temperatures = np.array([zone, zone + 1, self.np_random.uniform(20.5, 22)])
        return self._observe(), {}

    def step(self, action):
        weather = self.outside[self.hour], self.irradiance[self.hour]
        self.temperatures, discomfort, cost = building.advance(
            self.hour, self.temperatures, building.LEVELS[action], *weather
        )
        self.hour += 1
        return self._observe(), building.reward(discomfort, cost), False, self.hour == self.end, {}

    def _observe(self):
        return building.observe(self.hour, self.temperatures, self.outside[self.hour])

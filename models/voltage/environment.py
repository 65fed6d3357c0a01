"""Voltage control on the CIGRE feeder, as a Gymnasium environment with one AC power flow a minute."""

import gymnasium
import numpy as np

from models.voltage import grid

EPISODE = 20  # minutes
BAND = 0.05  # pu; a deviation of this size at every bus costs 1
CURTAILMENT_COST = 0.3  # per MW
REACTIVE_COST = 0.4  # per Mvar², for the losses


class VoltageControl(gymnasium.Env):
    """Observes the voltages of buses 2 to 11. The action is the policy's two outputs after their tanh."""

    observation_space = gymnasium.spaces.Box(0.8, 1.2, (len(grid.BUSES),))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, year):
        self.year = year

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minute = int(self.np_random.integers(len(self.year.sunshine) - EPISODE))
        self.end = self.minute + EPISODE
        self.power = np.array([self._available(), 0.0])
        return self._observe(), {}

    def step(self, action):
        wanted = np.clip(grid.SCALE * action + grid.OFFSET, grid.LOWEST, grid.HIGHEST)
        self.minute += 1
        self.power = grid.respond(self.power, wanted, self._available())
        voltages, curtailed = self._observe(), max(self._available() - wanted[0], 0)
        cost = np.mean(((voltages - 1) / BAND) ** 2)
        cost += CURTAILMENT_COST * curtailed + REACTIVE_COST * self.power[1] ** 2
        return voltages, -float(cost), False, self.minute == self.end, {}

    def _available(self):
        return grid.RATING * self.year.sunshine[self.minute]

    def _observe(self):
        return np.float32(self.year.grid.voltages(self.year.injections[self.minute], self.power))

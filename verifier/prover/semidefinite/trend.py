"""Judges from the solver's rounds so far when a bound is worth working out, and when to give up."""

import math

# Tuning: no verdict's soundness depends on these.
_FIRST_ESTIMATE, _FEWEST_ROUNDS, _MOST_ROUNDS = 6, 10, 400
_SPACING = 1.2
"""The number of rounds grows by this factor between two estimates."""
_MOST_IDLE_ESTIMATES = 5
"""The solver gives up after so many in a row that are no better than an earlier one."""
_FURTHER_FALL = 2.0
"""The Lagrangian is taken to fall by at most this many times its change in the later half of the rounds, or
else by its largest distance from the objective in that half. It often rests while the two cross."""


class Trend:
    """The Lagrangian of each round so far, and the estimates of the bound that were made from it."""

    def __init__(self) -> None:
        self._lagrangians, self._distances = list[float](), list[float]()
        self._due, self._best_estimate, self._idle_estimates = float(_FIRST_ESTIMATE), math.inf, 0
        self.loss = 0.0
        """How far the checker's last bound was above its estimate."""

    def add_round(self, lagrangian: float, objective: float) -> None:
        self._lagrangians.append(lagrangian)
        self._distances.append(abs(objective - lagrangian))

    def is_estimate_due(self, wanted: float) -> bool:
        return len(self._lagrangians) >= self._due and self._lagrangians[-1] + self.loss < wanted

    def add_estimate(self, estimate: float) -> None:
        self._due = _SPACING * len(self._lagrangians) + 1
        self._idle_estimates = 0 if estimate < self._best_estimate else self._idle_estimates + 1
        self._best_estimate = min(self._best_estimate, estimate)

    def may_reach(self, wanted: float) -> bool:
        """Tells whether further rounds may yet take the bound below this."""
        rounds, last = len(self._lagrangians), self._lagrangians[-1]
        if rounds >= _MOST_ROUNDS or self._idle_estimates >= _MOST_IDLE_ESTIMATES:
            return False
        further_fall = max(
            _FURTHER_FALL * abs(self._lagrangians[rounds // 2] - last), *self._distances[rounds // 2 :]
        )
        return rounds < _FEWEST_ROUNDS or last + self.loss - further_fall < wanted

"""Forecasts from a search's progress how much longer it needs."""

import math
from bisect import bisect_right
from itertools import pairwise


class Pace:
    """Records the highest share of the search that was reported, against the seconds spent on it."""

    def __init__(self) -> None:
        self._seconds, self._shares = [0.0], [0.0]

    @property
    def share(self) -> float:
        return self._shares[-1]

    def record(self, seconds: float, share: float) -> None:
        if self.share < share < 1:
            self._seconds.append(seconds)
            self._shares.append(share)

    def seconds_needed(self, seconds: float) -> float:
        """Extrapolates the last half of this much time, unless the search has never stood still for so long.

        A depth-first search closes its easy branches first, so the average pace would promise too much.
        """
        gain = self.share - self._shares[bisect_right(self._seconds, seconds / 2) - 1]
        longest_pause = max((b - a for a, b in pairwise(self._seconds)), default=0.0)
        is_stalled = seconds - self._seconds[-1] > max(longest_pause, seconds / 8)
        return math.inf if is_stalled or gain <= 0 else (1 - self.share) / gain * seconds / 2

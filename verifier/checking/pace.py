"""Forecasts from a search's progress how much longer it needs."""

import math
from bisect import bisect_right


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
        """Extrapolates the slower of the last two quarters of this much time.

        A depth-first search closes its easy branches first, so the average pace would promise too much.
        """
        half, most = (self._shares[bisect_right(self._seconds, seconds * part) - 1] for part in (0.5, 0.75))
        gain = min(most - half, self.share - most)
        return (1 - self.share) / gain * seconds / 4 if gain > 0 else math.inf

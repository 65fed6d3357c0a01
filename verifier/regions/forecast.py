"""Forecasts the size and time of a large tree while it grows, and logs the forecast."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

from verifier.regions.estimate import estimates
from verifier.regions.subtrees import TreeJob
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.serialising import Serialisable

# Tuning: no verdict's soundness depends on these.
_SMALL_SECONDS = 0.5
"""A job that ends within this time gets no forecast."""
_SMALL_SOLVER_SECONDS = 10.0
"""The same for a solver, whose forecast may first have to compile the kernel."""
_LARGE_SECONDS = 5.0
"""A forecast of more is announced."""
_MOST_SECONDS = 5.0
"""Estimating ends after this time."""
_MOST_SHARE = 0.2
"""Once it has a result, it also ends after this share of the job's time."""
_TURN_SECONDS = 0.01
"""Estimating and resting take turns, so that the job's results do not pile up meanwhile."""

_COUNTS = (1e12, "trillion"), (1e9, "billion"), (1e6, "million")
_SIZES = (1e15, "PB"), (1e12, "TB"), (1e9, "GB"), (1e6, "MB")
_TIMES = (31_557_600, "years"), (86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")
_ADVICE = (
    "Narrow or fix some inputs, or keep fewer regions with --max-regions. `check` and `bounds` need no tree."
)


@dataclass(frozen=True)
class Forecast(Serialisable):
    """What the whole tree takes, whatever limits the job has."""

    regions: float
    bytes: float
    """Of memory or disk, with working copies, the index and the file to be written."""
    seconds: float
    reachable: float
    """The regions at which a limit of time, storage or number will stop the job."""

    json_keys = "fits"

    @property
    def fits(self) -> bool:
        return self.regions <= self.reachable

    @property
    def is_worth_saying(self) -> bool:
        share = min(self.reachable / self.regions, 1)
        return share < 0.5 or share * self.seconds >= _LARGE_SECONDS

    def share_done(self, leaves: int) -> float:
        """Estimates the progress. The forecast may be low, so past a half this slows down, short of 1."""
        share = leaves / self.regions
        return share if share < 0.5 else 1 - 0.5 * math.exp(1 - 2 * share)

    def json_extras(self) -> dict[str, object]:
        return {name: _rounded(getattr(self, name)) for name in ("regions", "bytes", "seconds")}

    @property
    def text(self) -> str:
        whole = (
            f"The whole tree has about {count_text(self.regions)} regions. It takes about "
            f"{_scaled(self.seconds, _TIMES, 2)} and {_scaled(self.bytes, _SIZES)} of memory or disk."
        )
        if self.fits:
            return whole
        seconds = _scaled(self.seconds * self.reachable / self.regions, _TIMES, 2)
        reachable = count_text(self.reachable)
        return f"{whole} This run will stop near {reachable} regions, in {seconds}. {_ADVICE}"


class Forecaster:
    """Makes a new forecast whenever the job is four times as old, until it has announced one."""

    def __init__(
        self, job: TreeJob, budget: Budget, leaf_bytes: int, resumed: int, is_compiled: bool
    ) -> None:
        self._job, self._budget, self._leaf_bytes, self._resumed = job, budget, leaf_bytes, resumed
        self._began = clock.now()
        self._due = self._began + (_SMALL_SECONDS if is_compiled else _SMALL_SOLVER_SECONDS)
        self._estimates: Iterator[float | None] | None = None
        self._pace, self._ends = 0.0, 0.0
        self.forecast: Forecast | None = None

    @property
    def is_due(self) -> bool:
        return clock.now() >= self._due

    def take_turn(self, leaves: int, limit: float) -> None:
        """Estimates for one turn. The tree has so many leaves by now, and may reach `limit`."""
        if leaves == self._resumed:
            return
        began, age = clock.now(), clock.now() - self._began
        if self._estimates is None:
            self._pace = age / (leaves - self._resumed)
        limit = min(limit, leaves + self._budget.seconds_left / self._pace)
        if self._estimates is None:
            self._ends = began + _MOST_SHARE * (limit - leaves) * self._pace
            self._estimates = estimates(self._job, self._budget.at_most(_MOST_SECONDS), leaves)
        for estimate in self._estimates:
            if estimate:
                regions = max(estimate, leaves)
                self.forecast = Forecast(regions, regions * self._leaf_bytes, regions * self._pace, limit)
                if clock.now() >= self._ends:
                    break
            if clock.now() >= began + _TURN_SECONDS:
                self._due = clock.now() + _TURN_SECONDS
                return
        self._estimates, self._due = None, self._began + 4 * age
        if self.forecast and self.forecast.is_worth_saying:
            logging.getLogger("verifier").warning("%s", self.forecast.text)
            self._due = math.inf


def _rounded(figure: float) -> float:
    return float(f"{figure:.2g}")


def _plain(figure: float) -> str:
    return f"{figure:.0e}".replace("+0", "").replace("+", "") if figure >= 1e6 else f"{_rounded(figure):,g}"


def count_text(count: float) -> str:
    return _scaled(count, _COUNTS) if 1e6 <= _rounded(count) < 1e15 else _plain(count)


def _scaled(figure: float, units: tuple[tuple[float, str], ...], least: int = 1) -> str:
    size, name = next((unit for unit in units if _rounded(figure) >= least * unit[0]), units[-1])
    return f"{_plain(figure / size)} {name}"

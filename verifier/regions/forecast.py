"""What a large tree will take, in numbers and in words."""

from dataclasses import dataclass

_COUNTS = (1e12, "trillion"), (1e9, "billion"), (1e6, "million")
_SIZES = (1e15, "PB"), (1e12, "TB"), (1e9, "GB"), (1e6, "MB")
_TIMES = (31_557_600, "years"), (86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")
_ADVICE = (
    "Narrow or fix some inputs, or keep fewer regions with --max-regions. `check` and `bounds` need no tree."
)


@dataclass(frozen=True)
class Forecast:
    """For the whole tree, whatever limits the job has."""

    regions: float
    bytes: float
    """Of memory or disk, with working copies, the index and the file to be written."""
    seconds: float
    reachable: float
    """The regions at which a limit of time, room or number will stop the job."""

    @property
    def fits(self) -> bool:
        return self.regions <= self.reachable

    def to_json(self) -> dict[str, float | bool]:
        figures = {"regions": self.regions, "bytes": self.bytes, "seconds": self.seconds}
        return {name: _rounded(figure) for name, figure in figures.items()} | {"fits": self.fits}

    @property
    def text(self) -> str:
        whole = (
            f"The whole tree has about {count_text(self.regions)} regions. It takes about "
            f"{_scaled(self.seconds, _TIMES, 2)} and {_scaled(self.bytes, _SIZES)} of memory or disk."
        )
        if self.fits:
            return whole
        seconds = _scaled(self.seconds * self.reachable / self.regions, _TIMES, 2)
        return (
            f"{whole} This run will stop near {count_text(self.reachable)} regions, in {seconds}. {_ADVICE}"
        )


def _rounded(figure: float) -> float:
    return float(f"{figure:.2g}")


def _plain(figure: float) -> str:
    return f"{figure:.0e}".replace("+0", "").replace("+", "") if figure >= 1e6 else f"{_rounded(figure):,g}"


def count_text(count: float) -> str:
    return _scaled(count, _COUNTS) if 1e6 <= _rounded(count) < 1e15 else _plain(count)


def _scaled(figure: float, units: tuple[tuple[float, str], ...], least: int = 1) -> str:
    size, name = next((unit for unit in units if _rounded(figure) >= least * unit[0]), units[-1])
    return f"{_plain(figure / size)} {name}"

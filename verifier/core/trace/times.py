"""Reads time stamps as seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import polars as pl

from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

_SAMPLE = 200
DATE = (
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}\b|[0-9]{1,2}[- ][A-Za-z]{3}[- ][0-9]{2,4}\b"
    r"|[A-Z][a-z]{2,8} [0-9]{1,2}, [0-9]{4}\b"
)
STAMP = rf"^({DATE})|[0-9]:[0-9]{{2}}"
_DAY = 86_400
_PARTS = r"""(?ix)^
    (?<date>.*?) [T\s,_]*
    (?: (?<h>[0-9]{1,2}) : (?<m>[0-9]{2}) (?: : (?<s>[0-9]{2} (?:[.,:][0-9]+)?) )?
        \s* (?<half>[AP]M)? \s* (?: Z | UTC | [A-Z]{2,3}[TZ] )?
        \s* (?: (?<sign>[+-]) (?<zone_h>[0-9]{2}) :? (?<zone_m>[0-9]{2})? )?
    )?$"""
_COMPACT = r"^((?:19|20)[0-9]{2}[01][0-9][0-3][0-9])[T_ ]?([0-2][0-9])([0-5][0-9])([0-5][0-9])?(Z?)$"
_DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *(
        pattern.replace("%Y", year)
        for pattern in (
            *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
            *("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
        )
        for year in ("%Y", "%y")
    ),
    "%d.%m.",
]


def are_stamps(text: pl.Series) -> bool:
    """Tells whether most cells of a sample have a date or a time of day."""
    sample = text.gather_every(len(text) // _SAMPLE + 1)
    return bool(2 * sample.str.contains(STAMP).sum() > (sample != "").sum())


def with_colons(text: pl.Series) -> pl.Series:
    """Rewrites `20260301120000`, which would pass for a number that jumps at every minute."""
    if not text.head(1).str.contains(_COMPACT).any():
        return text
    return text.str.replace(_COMPACT, "$1 $2:$3:$4").str.strip_suffix(":")


def read_stamps(text: pl.Series, title: str, date_format: str | None) -> Floats:
    """Returns seconds since 1970, with NaN for a cell that is no time stamp.

    A stamp without an offset is taken as UTC. Times of day without a date run on past midnight.
    """
    if date_format and "%M" in date_format:
        distinct = text.unique()
        return text.replace_strict(
            distinct, _parse(distinct, date_format), return_dtype=pl.Float64
        ).to_numpy()
    for iso in () if date_format else ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f"):
        if not text.head(1).str.to_datetime(iso, strict=False).has_nulls():
            stamps = text.str.to_datetime(iso, strict=False, cache=False)
            if not stamps.has_nulls():
                return (stamps.dt.epoch("us") / 1e6).to_numpy()
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    clock = parts.select(_seconds_of_day()).to_series().to_numpy()
    dates = parts["date"].fill_null("")
    if (is_undated := (dates == "").to_numpy() & ~np.isnan(clock)).mean() > 0.5:
        seconds = np.full(len(text), np.nan)
        seconds[is_undated] = np.unwrap(clock[is_undated], period=_DAY)
        return seconds
    if (days := dates.str.extract("^([0-9]+) days?$")).null_count() < len(days) / 2:  # A timedelta.
        return (days.cast(pl.Float64) * _DAY + pl.Series(clock)).to_numpy()
    seconds = _midnights(dates, title, [date_format] if date_format else _DATE_FORMATS)
    return np.where(np.isnan(clock), seconds, seconds + clock)


def _seconds_of_day() -> pl.Expr:
    """Computes the time since midnight in UTC from the groups of `_PARTS`."""

    def number(group: str) -> pl.Expr:
        return pl.col(group).str.replace("[,:]", ".").cast(pl.Float64)

    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half == "AM").then(number("h") % 12).when(half == "PM").then(number("h") % 12 + 12)
    local = 3600 * hour.otherwise(number("h")) + 60 * number("m") + number("s").fill_null(0)
    offset = 3600 * number("zone_h").fill_null(0) + 60 * number("zone_m").fill_null(0)
    return pl.when(pl.col("sign") == "-").then(local + offset).otherwise(local - offset)


def _midnights(dates: pl.Series, title: str, formats: list[str]) -> Floats:
    """Reads the dates in the format that fits most. If several do, they must agree on every interval."""
    distinct = dates.unique(maintain_order=True)
    sample = distinct.gather_every(len(distinct) // 20 + 1)
    fitting = [each for each in formats if not np.isnan(_parse(sample, each)).all()] or formats[:1]
    readings = {each: _parse(distinct, each) for each in fitting}
    best = min(readings, key=lambda each: np.isnan(readings[each]).sum())
    known = ~np.isnan(readings[best])
    for other, reading in readings.items():
        if not np.isnan(reading[known]).any() and np.any(np.diff(reading[known] - readings[best][known])):
            raise BadInputError(
                f"the dates in {title!r}, such as {distinct.filter(known)[-1]!r}, could be {best} or "
                f'{other}; say which in the spec, as in `trace: {{date_format: "{best}"}}`'
            )
    return dates.replace_strict(distinct, readings[best], return_dtype=pl.Float64).to_numpy()


def _parse(dates: pl.Series, pattern: str) -> Floats:
    if "%y" not in pattern.lower():
        dates, pattern = "2000 " + dates, f"%Y {pattern}"  # A leap year has every date.
    seconds = np.full(len(dates), np.nan)
    for i, text in enumerate(dates):
        with suppress(ValueError, re.error):
            date = datetime.strptime(text or "", pattern)
            seconds[i] = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return seconds

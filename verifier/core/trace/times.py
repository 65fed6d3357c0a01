"""Reads the time and the step of each row."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells, last_known
from verifier.core.trace.numbers import read_either
from verifier.core.trace.table import Table, doubt, setting
from verifier.core.trace.titles import DATE, name_and_unit
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError
from verifier.runtime.overrun import stop_if_overrun

_STAMP = re.compile(rf"^({DATE})|[0-9]:[0-9]{{2}}")
_EXAMPLE = "%d/%m/%Y %H:%M"
_DAY = 86_400
_EPOCHS = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_DATE_AND_HOUR = re.compile(r"(?i)(.{0,40}?)[T\s,_]{0,9}(?:([0-9]{1,2}):)?")
_AFTER_HOUR = re.compile(
    r"""(?ix) ([0-9]{2}) (?: : ([0-9]{2}) (?: [.,:] ([0-9]+) )? )? \s? ([AP]M)?
    \s? (?: Z | UTC | [A-Z]{2,3}[TZ] )? \s? (?: ([+-]) ([0-9]{2}) :? ([0-9]{2})? )?"""
)
_COMPACT = re.compile(r"((?:19|20)[0-9]{2}[01][0-9][0-3][0-9])[T_ ]?([0-2][0-9])([0-5][0-9])([0-5][0-9])?Z?")
"""`20260301120000` would pass for a number that jumps at every minute."""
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


def with_clocks(table: Table, layout: TraceSection) -> Table:
    """Reads the time and the step, with NaN for a cell that is none."""
    roles, clocks, period = dict(table.roles), {}, None
    if not roles["time"] and layout.time is None:
        roles["time"] = _stamped_columns(table)
    for role in ("time", "step"):
        roles[role] = [title for title in roles[role] if any(map(str.strip, table.others[title]))]
        if roles[role]:
            roles[role], cells = _clock_cells({title: table.others[title] for title in roles[role]})
            date_format = layout.date_format if role == "time" else None
            clocks[role] = _read_clock(cells, " and ".join(roles[role]), date_format)
            if role == "time" and _has_stamps(cells, date_format) and not np.isnan(clocks[role]).all():
                period = cells[int(np.nanargmin(clocks[role]))], cells[int(np.nanargmax(clocks[role]))]
    return replace(table, roles=roles, clocks=clocks, period=period)


def _has_stamps(cells: Cells, date_format: str | None) -> bool:
    """Tells whether a clock has time stamps, and not plain numbers in a unit of their own."""
    middle = cells.sample[len(cells.sample) // 2]
    return bool(date_format or _COMPACT.fullmatch(middle) or _are_stamps(cells.sample))


def distrusting_untimed(table: Table) -> Table:
    """Makes a row unreadable if its time or step is, and refuses a log in which most are."""
    for role, clock in table.clocks.items():
        wrong, title = np.isnan(clock), table.roles[role][-1]
        if wrong.mean() > 0.5:
            text = " ".join(table.others[each][wrong.argmax().item()] for each in table.roles[role])
            remedy = (
                f"give its form, as in {setting('date_format', _EXAMPLE)}" if role == "time" else "mend it"
            )
            raise doubt(title, f"has {text[:40]!r}, which is no {role}", remedy, table.lines[wrong.argmax()])
        table = table.distrusting(wrong, title, table.others[title])
    return table


def _are_stamps(sample: Sequence[str]) -> bool:
    """Tells whether most cells that are not empty have a date or a time of day."""
    return 2 * sum(bool(_STAMP.search(cell)) for cell in sample) > sum(map(bool, sample))


def _stamped_columns(table: Table) -> list[str]:
    """Finds the time by its stamps: historians give it any title, and pandas none. It must be unambiguous."""
    samples = {title: tuple(table.others[title].sample) for title in table.unplaced}
    full = {title: cells for title, cells in samples.items() if 2 * cells.count("") < len(cells)}
    stamped = {title: cells for title, cells in full.items() if len({*cells}) > 1 and _are_stamps(cells)}
    if len({*stamped.values()}) > 1:
        raise BadInputError(
            f"the columns {abridge(map(repr, stamped), 4)} have different time stamps. If each row is one "
            f"moment, name its time in the spec, as in {setting('time', next(iter(stamped)))}; if not, "
            "export the readings on one time axis, or in long format"
        )
    return [*stamped][:1]


def _clock_cells(columns: dict[str, Cells]) -> tuple[list[str], Cells]:
    """Joins a date and a time of day. Of other columns with one role, the first that is no date counts."""
    for title, cells in columns.items():
        twin = re.sub(r" \(column [0-9]+\)$", "", title)
        if twin != title and twin in columns and any(map(str.__ne__, columns[twin], cells)):
            problem = f"there are several columns {twin!r}, and they differ, so a row is not one moment"
            raise BadInputError(f"{problem}; export the readings on one time axis, or in long format")
    samples = {title: cells.sample for title, cells in columns.items()}
    hours = [t for t, s in samples.items() if _are_stamps(s) and any(re.match("[0-9]{1,2}:", c) for c in s)]
    timed = [t for t, s in samples.items() if any(re.search(":.*[1-9]|[1-9].?:", cell) for cell in s)]
    dates = [title for title in columns if title not in hours + timed and _are_stamps(samples[title])]
    if dates and hours:
        codes, days = columns[dates[0]].coded
        days = [re.sub("[ T]00:00:00$", "", day) + " " for day in days]
        filled = map(days.__getitem__, codes[last_known(columns[dates[0]].where(bool))].tolist())
        return [dates[0], hours[0]], Cells.of(map(str.__add__, filled, columns[hours[0]]))
    title = min(columns, key=dates.__contains__)
    return [title], columns[title]


def _read_clock(cells: Cells, title: str, date_format: str | None) -> Floats:
    """Reads plain numbers, or time stamps as seconds since 1970. One without an offset is taken as UTC."""
    if date_format and "%M" in date_format:
        codes, stamps = cells.coded
        return _parse(stamps, date_format)[codes]
    if not date_format and _COMPACT.fullmatch(cells.sample[len(cells.sample) // 2]):
        cells = Cells.of(_COMPACT.sub(r"\1 \2:\3:\4", cell).removesuffix(":") for cell in cells)
    if not date_format and not _are_stamps(cells.sample):
        return read_either(cells, name_and_unit(title)[1] or "s")
    with suppress(ValueError):
        if not date_format:
            moments = map(datetime.fromisoformat, cells)
            return np.fromiter(((t - _EPOCHS[bool(t.tzinfo)]).total_seconds() for t in moments), float)
    return _read_stamps(cells, title, [date_format] if date_format else _DATE_FORMATS)


def _read_stamps(cells: Cells, title: str, formats: list[str]) -> Floats:
    """Cuts each stamp at its first colon, since either part has few distinct texts, and reads those."""
    starts, start_texts = Cells.of(cell[: cell.find(":") + 1 or None] for cell in cells).coded
    ends, end_texts = Cells.of(cell.partition(":")[2] for cell in cells).coded
    parts = [match.groups() if match else ("?", None) for match in map(_DATE_AND_HOUR.fullmatch, start_texts)]
    hour = np.array([float(hour or "nan") for _, hour in parts])[starts]
    rest, half = np.array([*map(_after_hour, end_texts)])[ends].T
    clock = 3600 * np.where(np.isnan(half), hour, hour % 12 + half) + rest
    dates = Cells.of(date for date, _ in parts)
    if (is_undated := ~dates.where(bool)[starts] & ~np.isnan(clock)).mean() > 0.5:
        clock[is_undated] = np.unwrap(clock[is_undated], period=_DAY)  # They run on past midnight.
        return np.where(is_undated, clock, np.nan)
    codes, texts = dates.coded
    elapsed = [re.fullmatch("([0-9]+) days?", text) for text in texts]  # As pandas writes a timedelta.
    days = np.array([_DAY * float(match[1]) if match else np.nan for match in elapsed])
    midnights = days if any(elapsed) else _midnights(texts, title, formats)
    return midnights[codes][starts] + np.where(np.isnan(hour), 0, clock)


def _after_hour(text: str) -> tuple[float, float]:
    """Returns the seconds that follow the hour, less the offset from UTC, and 0 for AM or 12 for PM."""
    stop_if_overrun()
    if not (match := _AFTER_HOUR.fullmatch(text)):
        return math.nan, math.nan
    minute, second, fraction, half, sign, zone_hours, zone_minutes = match.groups("0")
    offset = (3600 * int(zone_hours) + 60 * int(zone_minutes)) * (-1 if sign == "-" else 1)
    seconds = 60 * int(minute) + float(f"{second}.{fraction}") - offset
    return seconds, {"AM": 0, "PM": 12}.get(half.upper(), math.nan)


def _midnights(dates: list[str], title: str, formats: list[str]) -> Floats:
    """Reads the dates in the format that fits most. If several do, they must agree on every interval."""
    sample = dates[:: len(dates) // 20 + 1]
    fitting = [each for each in formats if not np.isnan(_parse(sample, each)).all()] or formats[:1]
    readings = {each: _parse(dates, each) for each in fitting}
    best = min(readings, key=lambda each: np.isnan(readings[each]).sum())
    known = np.flatnonzero(~np.isnan(readings[best]))
    for other, reading in readings.items():
        if not np.isnan(reading[known]).any() and np.any(np.diff(reading[known] - readings[best][known])):
            raise BadInputError(
                f"the dates in {title!r}, such as {dates[known[-1]]!r}, could be {best} or "
                f'{other}; say which in the spec, as in `trace: {{date_format: "{best}"}}`'
            )
    return readings[best]


def _parse(dates: list[str], pattern: str) -> Floats:
    if "%y" not in pattern.lower():
        dates, pattern = [f"2000 {text}" for text in dates], f"%Y {pattern}"  # A leap year has every date.
    seconds = np.full(len(dates), np.nan)
    for i, text in enumerate(dates):
        stop_if_overrun()
        with suppress(ValueError, re.error):
            date = datetime.strptime(text, pattern)
            seconds[i] = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return seconds

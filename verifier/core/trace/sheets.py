"""Finds the observations in a CSV file or a worksheet, among headers, units and remarks."""

import math
import re
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice, takewhile

import numpy as np

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import CHUNK_ROWS, Cells, Chunk, float_text, joined
from verifier.core.trace.files import HEADER_ROWS, Row, Sheet
from verifier.core.trace.numbers import GAPS, read_number
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, listed_lines, other_titles, setting
from verifier.core.trace.titles import VALUE, Titles, cleaned, name_and_unit, simplified
from verifier.core.trace.units import UNIT_LABEL, unit_rows
from verifier.runtime import memory
from verifier.runtime.errors import BadInputError
from verifier.runtime.overrun import stop_if_overrun

_NUMBER = re.compile(r"[-+ ]?[0-9][-+0-9.,eE ]*")
_COMMENT = re.compile("#(?![A-Z]{3}|N/A)")
"""A spreadsheet's errors, such as `#DIV/0!`, are no comments."""
_SPILLS = 2**30
"""The width of a row that has something beyond the last title."""
_ROW_BYTES = 200
_COMPARED_CELLS = 50


class _Block:
    """A header, with the rows up to the next one that differs."""

    def __init__(self, header: Row, quantities: Sequence[Quantity], layout: TraceSection) -> None:
        self.titles = Titles(header[1], layout)
        self.placed = self.titles.place(quantities, "column", header[0])
        self.quantities = {c: quantities[i] for i, c in self.placed.items()}
        self.others = other_titles(self.titles, self.placed, layout)
        self.width = len(self.titles.cells)
        required = [c for c, quantity in self.quantities.items() if quantity.needs_column]
        self.known = required or self.titles.with_role("value") or [*range(self.width)]
        """The columns that tell an observation from other rows."""
        self.units: list[str] = []
        self.chunks, self.sizes = list[list[str]](), list[int]()
        self.lines, self.widths = array("q"), array("q")

    def is_observation(self, row: Row) -> bool:
        """Tells whether a row has a number or a time stamp, and is no header."""
        cells, last = row[1], self.known[-1]
        if last < len(cells) and _NUMBER.fullmatch(cells[last]):
            return True
        if any(map(VALUE.search, cells)):
            return self.titles.cells[last] not in cells
        units = {c: self.quantities.get(c, Quantity("")).unit for c in self.known}
        return last < len(cells) and all(
            any(math.isfinite(read_number(cells[c], mark, unit)) for mark in ".,")
            for c, unit in units.items()
        )

    def add(self, observations: Sequence[Row]) -> None:
        (lines, rows), width = zip(*observations, strict=True), self.width
        if (widths := [*map(len, rows)]).count(width) < len(rows):
            widths = [_SPILLS if "".join(cells[width:]).strip() else len(cells) or 1 for cells in rows]
            rows = tuple((cells + [""] * width)[:width] for cells in rows)
        self.chunks.append([*map(joined, zip(*rows, strict=True))])
        self.sizes.append(len(rows))
        self.lines.extend(lines)
        self.widths.extend(widths)

    def columns(self, is_csv: bool, may_be_cut: bool) -> dict[int | str, Cells]:
        """Returns the readings by their quantity's number, and the other columns by title."""
        cells = [Cells([chunks[c] for chunks in self.chunks], self.sizes) for c in range(self.width)]
        for reason, flags in (self._shifted(cells) | _commented(cells[0])).items() if is_csv else ():
            for c in self.quantities or self.titles.with_role("value"):
                cells[c] = cells[c].overwritten(flags, reason)
        if may_be_cut and self.width - 1 in self.known:
            cells[-1] = _distrusting_cut_end(cells[-1])
        others = {title: cells[c] for c, title in self.others.items()}
        return {i: cells[c] for i, c in self.placed.items()} | others

    def _shifted(self, cells: list[Cells]) -> dict[str, np.ndarray]:
        """Flags the rows with too few or too many cells, where a value may stand under the wrong title."""
        widths, titles = np.array(self.widths), self.titles
        usual = int(np.median(widths))
        named = max(
            (c for c, title in enumerate(titles.cells) if title and c not in titles.ignored), default=0
        )
        long = (widths > max(self.width, usual)) | (widths == _SPILLS)
        short = widths < max(named + 1, min(self.width, usual))
        # Where rows end with a separator, a short one has as many cells as the titles.
        suspects = np.flatnonzero((widths < usual) & (widths == named + 1))
        short[suspects] |= np.array([not cell for cell in cells[named].at(suspects)], bool)
        remedies = {
            "more": "name every column, and with decimal commas separate the cells by semicolons",
            "fewer": "if it is the last columns that are left out, say so in the spec with "
            + setting("ignore", titles.cells[named]),
        }
        for (word, remedy), flags in zip(remedies.items(), (long, short), strict=True):
            if flags.mean() > 0.5:
                problem = f"this row has {word} cells than the header's {self.width}; {remedy}"
                raise BadInputError(problem, line=self.lines[flags.argmax()])
        return {"more cells than the header": long, "fewer cells than the header": short}


def _commented(first: Cells) -> dict[str, np.ndarray]:
    """Flags the rows that are commented out. If most begin with `#`, that is part of a label."""
    if not any("#" in chunk for chunk in first.chunks):
        return {}
    flags = first.where(_COMMENT.match)
    return {"commented out": flags} if flags.mean() < 0.5 else {}


def _distrusting_cut_end(cells: Cells) -> Cells:
    """Makes the last cell unreadable if it is shorter than those above, as when 1.25 was cut to 1."""
    if (last := len(cells) - 1) < _COMPARED_CELLS:
        return cells
    *above, length = map(len, cells.at(range(last - _COMPARED_CELLS, last + 1)))
    if not 0 < length < min(filter(None, above), default=0):
        return cells
    return cells.overwritten(np.arange(len(cells)) == last, f"{cells[last]}, cut short")


class _Reader:
    """Goes through the rows. Those without a number wait until the next observation shows what they are."""

    def __init__(self, log: Sheet, quantities: Sequence[Quantity], layout: TraceSection) -> None:
        self._log, self._quantities, self._layout = log, quantities, layout
        self.blocks = [_Block(log.header, quantities, layout)]
        self.headers, self.left_out, self._observations = list[int](), list[int](), list[Row]()

    def read(self, progress: Callable[[float], None]) -> None:
        above = takewhile(self._log.header.__ne__, self._log.rows)
        # A row with a number, such as `Interval,60,s`, gives no units by column. It counts as a sentence.
        waiting = [(line, [" ".join(c)] if any(map(VALUE.search, c)) else c) for line, c in above]
        waiting.append(self._log.header)
        while rows := [*islice(self._log.rows, CHUNK_ROWS)]:
            for row in rows:
                if not self.blocks[-1].is_observation(row):
                    waiting.append(row)
                    continue
                if waiting:
                    self._settle(waiting, is_end=False)
                    waiting = []
                self._observations.append(row)
            if len(waiting) > 2 * HEADER_ROWS and any(waiting[-1][1]):  # Empty rows may be the end.
                self._settle(waiting, is_end=False)
                waiting = []
            self._store()
            memory.require(_ROW_BYTES * len(waiting), "the trace")
            stop_if_overrun()
            progress(self._log.share())
        self._settle(waiting, is_end=True)
        self._store()

    def _store(self) -> None:
        if self._observations:
            self.blocks[-1].add(self._observations)
            self._observations.clear()

    def _settle(self, rows: list[Row], is_end: bool) -> None:
        """Sorts the rows between observations into headers, remarks, and moments without readings."""
        headers = self._headers_among(rows, is_end)
        for line, cells in headers:
            self.headers.append(line)
            if [*map(cleaned, cells)] != self.blocks[-1].titles.cells:
                self._store()
                self.blocks.append(_Block((line, cells), self._quantities, self._layout))
        block, header, titled = self.blocks[-1], self.headers[-1], dict(headers)
        remarks = {line: [*map(cleaned, cells)] for line, cells in rows if line not in titled}
        remarks = {line: cells for line, cells in remarks.items() if any(cells)}
        stated = unit_rows(remarks, block.quantities, block.titles.cells, header, bool(headers))
        block.units = block.units or (remarks[stated[0]] if stated else [])
        # In a log without a time, a row of bare separators is a moment without readings.
        has_only_readings = len(block.placed) == block.width and bool(self._log.separator)
        for line, cells in rows:
            words = {cells[c].strip() if c < len(cells) else "" for c in block.known}
            if line in stated:
                self.left_out.append(line)
            elif line in remarks and line > header:
                is_state = all(words) and (len(words) == 1 or not headers)  # Such as `Shutdown`.
                if is_state or self._are_faults(words) or not (headers or is_end):
                    self._observations.append((line, cells))
                else:
                    self.left_out.append(line)
            elif line > header and has_only_readings and not is_end and (len(cells) or 1) >= block.width:
                self._observations.append((line, cells))

    def _headers_among(self, rows: list[Row], is_end: bool) -> list[Row]:
        first = self.blocks[0]
        names = {_stem(first.titles.cells[c]) for c in first.known} - {""}
        named = [(row, names & {*map(_stem, row[1])}) for row in rows if row[0] >= self._log.header[0]]
        if (found := [row for row, shared in named if shared == names]) or is_end:
            return found
        # Between observations, a header with only some of the names is found too, and is then refused.
        if found := [row for row, shared in named if shared]:
            return found[-1:]
        for line, cells in rows:  # Below a row with another word for each column may be other quantities.
            words = [cell.strip() for cell in cells if cell.strip()]
            is_varied = len({*words}) == len(words) >= max(2, first.width - 1)
            if is_varied and not self._are_faults({*words}) and not any(map(UNIT_LABEL.match, words)):
                raise BadInputError(
                    "this row looks like a header with other titles; split the file here, or if its words "
                    f"stand for missing readings, say so in the spec with {setting('missing', words[-1])}",
                    line=line,
                )
        return []

    def _are_faults(self, cells: set[str]) -> bool:
        """Tells whether any of these cells is a way to say that there is no reading."""
        gaps = {*GAPS, *map(str.lower, self._layout.missing)}
        return any(word in gaps or re.match("bad|#|-?inf$", word) for word in map(str.lower, cells - {""}))


@lru_cache(1024)
def _stem(title: str) -> str:
    return simplified(name_and_unit(cleaned(title))[0])


def sheet_table(
    log: Sheet, quantities: Sequence[Quantity], layout: TraceSection, progress: Callable[[float], None]
) -> Table:
    """Finds the quantities under each header. Without any, all columns are among the `others`."""
    reader = _Reader(log, quantities, layout)
    reader.read(progress)
    if not (blocks := [block for block in reader.blocks if block.lines]):
        raise BadInputError("there are no rows below the header", line=reader.headers[0])

    parts = [
        block.columns(bool(log.separator), log.ends_within_line and block is blocks[-1]) for block in blocks
    ]
    sizes, columns = [size for block in blocks for size in block.sizes], dict[int | str, Cells]()
    for key in dict.fromkeys(key for part in parts for key in part):
        default = quantities[key].default if isinstance(key, int) else None
        absent, chunks = ["" if default is None else float_text(default)], list[Chunk]()
        for block, part in zip(blocks, parts, strict=True):
            chunks += part[key].chunks if key in part else [joined(absent * size) for size in block.sizes]
        columns[key] = Cells(chunks, sizes)
    lines, first = np.concatenate([block.lines for block in blocks]), blocks[0]
    return Table(
        {i: cells for i, cells in columns.items() if isinstance(i, int)},
        {title: cells for title, cells in columns.items() if isinstance(title, str)},
        lines,
        np.searchsorted(reader.headers, lines),
        (log.format, f"header on {listed_lines(reader.headers)}"),
        log.separator,
        units={first.others[c]: unit for c, unit in enumerate(first.units) if c in first.others},
        left_out=reader.left_out,
    )

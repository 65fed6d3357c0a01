"""Finds the observations in a CSV file or a worksheet, among headers, units and remarks."""

import math
import re
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter

import numpy as np

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace import units
from verifier.core.trace.cells import JOINT, Cells, joined
from verifier.core.trace.files import HEADER_ROWS, Batch, Sheet, cell_text
from verifier.core.trace.numbers import GAPS, read_number
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, listed_lines, other_titles, setting
from verifier.core.trace.titles import VALUE, Titles, cleaned, name_and_unit, simplified
from verifier.runtime import memory
from verifier.runtime.errors import BadInputError
from verifier.runtime.overrun import stop_if_overrun

_WORD = re.compile(rf"{JOINT}(?![-+ ]?[0-9][-+0-9.,eE ]*{JOINT})(?!\Z)")
"""A cell of a chunk that is not plainly a number."""
_WAITING_BYTES = 100
_SPILLS = 2**30
"""The width of a row that has something beyond the last title."""

_Row = tuple[int, list[str]]
"""With its line."""


class _Block:
    """A header, with the rows up to the next one that differs."""

    def __init__(self, header: _Row, quantities: Sequence[Quantity], layout: TraceSection) -> None:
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

    def add(self, lines: Sequence[int], rows: list[list[str]]) -> None:
        width, widths = self.width, [*map(len, rows)]
        if widths.count(width) < len(rows):
            widths = [_SPILLS if "".join(cells[width:]).strip() else len(cells) or 1 for cells in rows]
            rows = [(cells + [""] * width)[:width] for cells in rows]
        self.chunks.append([*map(joined, zip(*rows, strict=True))])
        self.sizes.append(len(rows))
        self.lines.extend(lines)
        self.widths.extend(widths)

    def columns(self, is_csv: bool) -> dict[int | str, Cells]:
        """Returns the readings by their quantity's number, and the other columns by title."""
        cells = [Cells([chunks[c] for chunks in self.chunks], self.sizes) for c in range(self.width)]
        for reason, flags in self._shifted(cells).items() if is_csv else ():
            for c in self.quantities or self.titles.with_role("value"):
                cells[c] = cells[c].overwritten(flags, reason)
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


class _Reader:
    """Goes through the rows. Those without a number wait until the next observation shows what they are."""

    def __init__(self, log: Sheet, quantities: Sequence[Quantity], layout: TraceSection) -> None:
        self._log, self._quantities, self._layout = log, quantities, layout
        self.blocks, self.headers, self.left_out = list[_Block](), list[int](), list[int]()
        self._waiting, self._observations = list[_Row](), list[_Row]()
        self._above = log.position

    def add(self, batch: Batch) -> None:
        if self.blocks and not self._waiting and {*map(len, batch.rows)} == {self.blocks[-1].width}:
            probes = JOINT + joined([*map(itemgetter(self.blocks[-1].known[-1]), batch.rows)]) + JOINT
            suspects = (batch.rows[probes.count(JOINT, 0, word.start())] for word in _WORD.finditer(probes))
            if all(map(self._is_observation, suspects)):
                self.blocks[-1].add(batch.lines, batch.rows)
                return
        for row in zip(batch.lines, batch.rows, strict=True):
            if not self.blocks and not self._above:
                self.blocks.append(_Block(row, self._quantities, self._layout))
            elif not self.blocks:
                self._above -= 1
            elif self._is_observation(row[1]):
                if self._waiting:
                    self.settle(is_end=False)
                self._observations.append(row)
                continue
            self._waiting.append(row)
        memory.require(_WAITING_BYTES * len(self._waiting), "the trace")
        if len(self._waiting) > 2 * HEADER_ROWS and any(self._waiting[-1][1]):  # Empty rows may be the end.
            self.settle(is_end=False)
        self._store()

    def _store(self) -> None:
        if self._observations:
            lines, rows = zip(*self._observations, strict=True)
            self.blocks[-1].add(lines, [*rows])
            self._observations = []

    def _is_observation(self, cells: list[str]) -> bool:
        block = self.blocks[-1]
        known = [cells[c] for c in block.known if c < len(cells)]
        if known and VALUE.search(known[-1]):
            return True
        if not known or any(map(VALUE.search, cells)):
            return any(map(VALUE.search, cells)) and block.titles.cells[block.known[-1]] not in cells
        stated = (block.quantities.get(c, Quantity("")).unit for c in block.known)
        return all(
            any(math.isfinite(read_number(cell, mark, unit)) for mark in ".,")
            for cell, unit in zip(known, stated, strict=False)
        )

    def settle(self, is_end: bool) -> None:
        """Sorts the waiting rows into headers, remarks, and moments without readings."""
        rows, self._waiting, first = self._waiting, [], self.blocks[0]
        names = {_stem(first.titles.cells[c]) for c in first.known} - {""}
        stems = [{*map(_stem, cells)} for _, cells in rows]
        start = 0 if self.headers else self._log.position
        found = [k for k in range(start, len(rows)) if names <= stems[k]]
        if not found and not is_end:
            # Between observations, a header with only some of the names is found too, and is then refused.
            found = [k for k, words in enumerate(stems) if names & words][-1:]
            for row in () if found else rows:
                self._refuse_other_titles(row)
        for k in found:
            self.headers.append(rows[k][0])
            if [*map(cleaned, rows[k][1])] != self.blocks[-1].titles.cells:
                self._store()
                self.blocks.append(_Block(rows[k], self._quantities, self._layout))
        block, header = self.blocks[-1], self.headers[-1]
        remarks = {line: [*map(cleaned, cells)] for k, (line, cells) in enumerate(rows) if k not in found}
        remarks = {line: cells for line, cells in remarks.items() if any(cells)}
        stated = units.unit_rows(remarks, block.quantities, block.titles.cells, header, bool(found))
        block.units = block.units or (remarks[stated[0]] if stated else [])
        # In a log without a time, a row of bare separators is a moment without readings.
        has_only_readings = len(block.placed) == block.width and self._log.separator
        for line, cells in rows[found[-1] + 1 :] if found else rows:
            words = {cells[c].strip() if c < len(cells) else "" for c in block.known}
            if line not in remarks:
                is_moment = has_only_readings and not is_end and max(len(cells), 1) >= block.width
            else:
                is_state = all(words) and (len(words) == 1 or not found)  # Such as `Shutdown`.
                is_moment = is_state or self._are_faults(words) or not (found or is_end)
            if is_moment and line not in stated:
                self._observations.append((line, cells))
            elif line in remarks:
                self.left_out.append(line)
        self.left_out += [line for line in stated if line < header]
        if is_end:
            self._store()

    def _are_faults(self, cells: set[str]) -> bool:
        """Tells whether any of these cells is a way to say that there is no reading."""
        gaps = {*GAPS, *map(str.lower, self._layout.missing)}
        return any(word in gaps or re.match("bad|#|-?inf$", word) for word in map(str.lower, cells - {""}))

    def _refuse_other_titles(self, row: _Row) -> None:
        """Refuses a row with another word for each column, since the rows below may hold other quantities."""
        words = [cell.strip() for cell in row[1] if cell.strip()]
        is_varied = len({*words}) == len(words) >= max(2, self.blocks[0].width - 1)
        if is_varied and not self._are_faults({*words}) and not any(map(units.UNIT_LABEL.match, words)):
            raise BadInputError(
                "this row looks like a header with other titles; split the file here, or if its words stand "
                f"for missing readings, say so in the spec with {setting('missing', words[-1])}",
                line=row[0],
            )


@lru_cache(1024)
def _stem(title: str) -> str:
    return simplified(name_and_unit(cleaned(title))[0])


def sheet_table(
    log: Sheet, quantities: Sequence[Quantity], layout: TraceSection, progress: Callable[[float], None]
) -> Table:
    """Finds the quantities under each header. Without any, all columns are among the `others`."""
    reader = _Reader(log, quantities, layout)
    for batch in log.batches:
        stop_if_overrun()
        reader.add(batch)
        progress(batch.share)
    reader.settle(is_end=True)
    if not (blocks := [block for block in reader.blocks if block.lines]):
        raise BadInputError("there are no rows below the header", line=reader.headers[0])

    parts = [block.columns(bool(log.separator)) for block in blocks]
    readings, others = dict[int, Cells](), dict[str, Cells]()
    sizes = [size for block in blocks for size in block.sizes]
    for key in dict.fromkeys(key for part in parts for key in part):
        default = quantities[key].default if isinstance(key, int) else None
        absent = "" if default is None else cell_text(default)
        chunks = [
            part[key].chunks[k] if key in part else joined([absent] * size)
            for block, part in zip(blocks, parts, strict=True)
            for k, size in enumerate(block.sizes)
        ]
        if isinstance(key, int):
            readings[key] = Cells(chunks, sizes)
        else:
            others[key] = Cells(chunks, sizes)
    lines, first = np.concatenate([block.lines for block in blocks]), blocks[0]
    return Table(
        readings,
        others,
        lines,
        np.searchsorted(reader.headers, lines),
        (log.format, f"header on {listed_lines(reader.headers)}"),
        log.separator,
        units={first.others[c]: unit for c, unit in enumerate(first.units) if c in first.others},
        left_out=reader.left_out,
    )

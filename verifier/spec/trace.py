"""Reads logged observations from CSV, by column name."""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.runtime import memory
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.spec.trace_header import Header, find_header
from verifier.spec.trace_numbers import TextColumn, read_numbers

MAX_BYTES = 2**30
"""About ten million rows of ten numbers. Reading takes a few times the file's size in memory."""
_CHUNK_BYTES = 2**24
_MEMORY_PER_BYTE = 6

_MARKED_ENCODINGS = ["utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8"]
"""Those that a byte-order mark can name. The mark of UTF-32 LE begins with that of UTF-16 LE."""

_GAPS = ["", "-", "--", "---", "?", "#n/a", "n/a", "na", "nan", "none", "null"]
_SUMMARY = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean|min(imum)?|max(imum)?|count):?$"
_EXAMPLES = 5


@dataclass(frozen=True)
class Unreadable:
    line: int
    column: str
    text: str


@dataclass(frozen=True, eq=False)
class Trace(Serialisable):
    """The rows that give a number for every input, in the file's order."""

    path: Path
    points: Floats
    """[rows, inputs], in the spec's order and units."""
    lines: Indices
    """The line on which each row starts, counting from 1."""
    follows: Flags
    """The row is one step after the row before it. False at an episode's start and after a skipped row."""
    reward: Floats | None = None
    """NaN where a row has none."""
    episodes: int = 1
    skipped_rows: int = 0
    gaps: int = 0
    """Cells of inputs that are empty or marked as missing."""
    unreadable: int = 0
    """Cells of inputs that hold something other than a finite number."""
    unreadable_examples: tuple[Unreadable, ...] = ()

    json_keys = "steps episodes skipped_rows gaps unreadable unreadable_examples"

    def __len__(self) -> int:
        return len(self.points)

    @property
    def steps(self) -> int:
        return int(self.follows.sum())

    @property
    def warnings(self) -> list[str]:
        if not self.skipped_rows:
            return []
        text = (
            f"{self.path}: skipped {self.skipped_rows:,} of {len(self) + self.skipped_rows:,} rows "
            f"(gaps: {self.gaps:,}, unreadable cells: {self.unreadable:,})"
        )
        for cell in self.unreadable_examples[:1]:
            text += f"; line {cell.line} has {cell.text!r} for {cell.column}"
        return [text]

    def json_extras(self) -> dict[str, object]:
        return {"file": self.path, "rows": len(self)}


def read_trace(path: PathLike, spec: Spec, decimal: str | None = None) -> Trace:
    """Reads the spec's inputs from a log. `decimal`, "." or ",", is for when the numbers do not tell."""
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise BadInputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    try:
        content = _content(path)
        header = find_header(content, spec)
        return _trace(path, spec, header, *_rows(content, header), decimal)
    except BadInputError as error:
        raise BadInputError(error.problem, path, error.line) from None


def _content(path: Path) -> bytes:
    """Returns the file in UTF-8, with every line ending in a line feed."""
    try:
        with path.open("rb") as file:
            # One read of the largest size would reserve that much, however short the file.
            chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
            data = b"".join(islice(chunks, MAX_BYTES // _CHUNK_BYTES + 1))
    except OSError as error:
        raise BadInputError(f"cannot read this trace: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise BadInputError(
            f"a trace may have at most {MAX_BYTES // 2**30} GiB; export fewer rows or columns"
        )
    # Polars ends the process if it cannot allocate.
    memory.require(_MEMORY_PER_BYTE * len(data), "the trace")
    text = _decode(data)
    if "\0" in text[:1000].partition("\n")[0]:
        raise BadInputError("this is not a text file; unpack it, or export the table as CSV in UTF-8")
    content = text.encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _decode(data: bytes) -> str:
    """Decodes by the byte-order mark, or else as the first of UTF-8, Windows-1252 and Latin-1 that fits."""
    marked = next((name for name in _MARKED_ENCODINGS if data.startswith("\ufeff".encode(name))), "utf-8")
    data = data.removeprefix("\ufeff".encode(marked))
    for encoding in (marked, "utf-8", "windows-1252"):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode("latin-1")


def _rows(content: bytes, header: Header) -> tuple[pl.DataFrame, Indices]:
    """Returns the text of the cells that matter, and each row's line. A last column catches surplus cells."""
    body = np.frombuffer(content, np.uint8, offset=header.end)
    breaks, quotes = np.flatnonzero(body == ord("\n")), np.flatnonzero(body == ord('"'))
    closing = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
    lines = header.next_line + np.append(0, closing + 1)
    stray = 'a quotation mark is not closed; put a cell that holds one in quotes, and write the mark as ""'
    if len(quotes) % 2:
        raise BadInputError(stray, line=int(lines[-1]))
    wanted = sorted({0, *header.columns, header.width})
    names = header.separator.join(map(str, range(header.width + 1))).encode()
    try:
        table = pl.read_csv(
            io.BytesIO(b"".join([names, b"\n", body.data])),
            separator=header.separator,
            columns=wanted,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        raise BadInputError(stray) from None
    if len(table) != len(closing):
        raise BadInputError(stray)
    table = table.select(pl.all().str.strip_chars().fill_null(""))
    lines, kept = lines[:-1], np.ones(len(table), bool)

    # Where a log has no time stamp, a row of bare separators is a moment without readings, not an empty row.
    filler = b" \n" if len(header.columns) == header.width else b' \n"' + header.separator.encode()
    starts = header.end + np.append(0, breaks[closing] + 1)
    for row in np.flatnonzero(table.select(pl.all_horizontal(pl.all() == "")).to_series().to_numpy()):
        kept[row] = header.width == 1 or bool(content[starts[row] : starts[row + 1]].strip(filler))
    kept[np.flatnonzero(np.diff(starts) > 1).max(initial=-1) + 1 :] = False
    if 0 not in header.columns:
        kept &= ~table["0"].str.contains(_SUMMARY).to_numpy()
    return table.filter(kept), lines[kept]


def _trace(
    path: Path, spec: Spec, header: Header, table: pl.DataFrame, lines: Indices, decimal: str | None
) -> Trace:
    if not len(table):
        raise BadInputError("there are no rows below the header", line=header.next_line - 1)
    cells = {
        column: TextColumn(spec.inputs[i].name, spec.inputs[i].unit, table[str(column)])
        for i, column in header.inputs.items()
    }
    if header.reward is not None:
        cells[header.reward] = TextColumn("reward", "", table[str(header.reward)])
    numbers = dict(zip(cells, read_numbers([*cells.values()], lines, header.separator, decimal), strict=True))

    # A surplus cell shifts the others, so none of that row can be trusted.
    shifted = (table[str(header.width)] != "").to_numpy()
    points = np.tile([float(low) for low in spec.domain.lower], (len(table), 1))
    gaps, unreadable, examples = 0, 0, list[Unreadable]()
    for i, column in header.inputs.items():
        points[:, i] = np.where(shifted, np.nan, numbers[column])
        missing, (name, _, text) = np.flatnonzero(np.isnan(points[:, i])), cells[column]
        wrong = missing[shifted[missing] | ~text.gather(missing).str.to_lowercase().is_in(_GAPS).to_numpy()]
        gaps, unreadable = gaps + len(missing) - len(wrong), unreadable + len(wrong)
        for row in wrong[:_EXAMPLES].tolist():
            found = "more cells than the header" if shifted[row] else text[row][:40]
            examples.append(Unreadable(int(lines[row]), name, found))
    for i, stated in spec.unbounded.items():
        # Beyond the finite end that stands for an unbounded one, every value is like that end.
        ends = zip((spec.domain.lower[i], spec.domain.upper[i]), stated, strict=True)
        low, high = (None if end == written else float(end) for end, written in ends)
        points[:, i] = np.clip(points[:, i], low, high)
    examples.sort(key=lambda cell: cell.line)
    complete = ~np.isnan(points).any(axis=1)
    if shifted.mean() > 0.5:
        raise BadInputError(
            f"this row has more cells than the header's {header.width}; name every column, and with decimal "
            "commas separate the cells by semicolons",
            line=int(lines[shifted][0]),
        )
    if not complete.any():
        cause = "".join(f"; line {cell.line} has {cell.text!r} for {cell.column}" for cell in examples[:1])
        raise BadInputError(f"no row has a number for every input{cause}")

    starts = _episode_starts(header, table)
    return Trace(
        path,
        points[complete],
        lines[complete],
        (np.append(False, complete[:-1]) & ~starts)[complete],
        None if header.reward is None else numbers[header.reward][complete],
        episodes=1 + int(np.count_nonzero(np.diff(np.cumsum(starts)[complete]))),
        skipped_rows=int((~complete).sum()),
        gaps=gaps,
        unreadable=unreadable,
        unreadable_examples=tuple(examples[:_EXAMPLES]),
    )


def _episode_starts(header: Header, table: pl.DataFrame) -> Flags:
    starts = np.zeros(len(table), bool)
    if header.episode is not None:
        label = pl.col(str(header.episode)).replace("", None).forward_fill()
        starts |= table.select((label != label.shift()).fill_null(False)).to_series().to_numpy()
    for column in header.endings:
        ended = table[str(column)].str.contains(r"(?i)^(1([.,]0*)?|t|true|wahr|vrai|y|yes)$")
        starts[1:] |= ended.to_numpy()[:-1]
    return starts

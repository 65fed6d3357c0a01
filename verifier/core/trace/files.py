"""Opens a log as rows of cells: CSV, xlsx or Parquet, any of them in gzip. The content tells which."""

import codecs
import csv
import gzip
import io
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge, suggest
from verifier.core.trace.titles import Rating
from verifier.runtime import memory
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError
from verifier.runtime.quiet import ignoring

MAX_BYTES = 2**30
"""Once unpacked. That is about ten million rows of ten numbers. A cell of a table counts as 8 bytes."""
HEADER_ROWS = 200
"""The header is looked for among this many rows."""

_CHUNK_BYTES = 2**22
_SHEET_ROWS = 2**20
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_JOINT = "\x1f"
"""Joins the cells of a row on their way into polars, which takes lists of strings slowly."""
_STRAY_QUOTE = 'a quotation mark is not closed; put a cell that holds one in quotes, and write the mark as ""'

Rate = Callable[[Sequence[str]], Rating]


class Sheet(NamedTuple):
    """The rows of a CSV file or a worksheet."""

    format: str
    rows: pl.Series
    """A list of strings for each."""
    lines: Indices
    header: int
    """Its position among the rows."""
    separator: str
    """Empty for a worksheet."""


def open_log(path: Path, rate: Rate, sheet: str | None, is_strict: bool = True) -> Sheet | pl.DataFrame:
    """Reads the file, and finds the header unless it is Parquet. If strict, it refuses stray quotes."""
    try:
        content, packing = _content(path)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"cannot read this trace: {getattr(error, 'strerror', '') or error}") from None
    if content.startswith(b"PAR1") and b"\0" in content:
        return _parquet(content)
    if content.startswith(b"PK\3\4"):
        found = _workbook(content, rate, sheet)
    else:
        lines = _lines(content)
        del content
        found = _csv(lines, rate, is_strict)
    return found._replace(format=packing + found.format)


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        limit = f"{MAX_BYTES // 2**30} GiB"
        raise BadInputError(f"a trace may have at most {limit} once unpacked; export fewer rows or columns")


def _content(path: Path) -> tuple[bytes, str]:
    with path.open("rb") as file:
        if stat.S_ISREG((status := path.stat()).st_mode):
            _require_size(status.st_size)
            memory.require(status.st_size, "the trace")
            content = file.read()
        else:  # A pipe has no size to ask for.
            chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
            content = b"".join(islice(chunks, MAX_BYTES // _CHUNK_BYTES + 1))
            _require_size(len(content))
    if not content.startswith(b"\x1f\x8b"):
        return content, ""
    with gzip.GzipFile(fileobj=io.BytesIO(content)) as unpacked:
        size = unpacked.seek(MAX_BYTES + 1)  # This measures without keeping anything.
    _require_size(size)
    memory.require(2 * size, "the trace")
    return gzip.decompress(content), "gzipped "


def _lines(content: bytes) -> pl.Series:
    """Decodes the text by its byte-order mark, or else as UTF-8, or failing that as Windows-1252."""
    # Polars ends the process if it cannot allocate. The factors here and below are measured.
    memory.require(3 * len(content) + 48 * content.count(b"\n"), "the trace")
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return _decoded(content, "utf-32", "replace")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return _decoded(content, "utf-16", "replace")
    try:
        return _decoded(content, "utf-8-sig", "strict")
    except UnicodeDecodeError:
        return _decoded(content.removeprefix(codecs.BOM_UTF8), "windows-1252", "replace")


def _decoded(content: bytes, encoding: str, errors: str) -> pl.Series:
    text = io.TextIOWrapper(io.BytesIO(content), encoding, errors)
    chunks = iter(lambda: text.read(_CHUNK_BYTES) + text.readline(), "")
    parts: list[pl.Series] = [pl.Series([chunk.removesuffix("\n")]).str.split("\n")[0] for chunk in chunks]
    return pl.concat(parts or [pl.Series([""])], rechunk=False)


def _best_header(rows: Iterator[Sequence[str]], rate: Rate) -> tuple[Rating, int]:
    """Returns the rating and position of the first row that names all, or else of the one that names most."""
    best = Rating(), 0
    for position, cells in enumerate(islice(rows, HEADER_ROWS)):
        if (rating := rate(cells)).names_all:
            return rating, position
        if rating > best[0]:
            best = rating, position
    return best


def _csv(lines: pl.Series, rate: Rate, is_strict: bool) -> Sheet:
    if "\0" in lines[0][:1000]:
        raise BadInputError("this is not a text file; save the table as CSV in UTF-8, as xlsx or as Parquet")
    top = lines.head(10 * HEADER_ROWS)
    present = [each for each in _SEPARATORS if each == "," or top.str.contains(each, literal=True).any()]
    headers = {each: _best_header((cells for _, cells in _records(top, each)), rate) for each in present}
    separator = max(headers, key=lambda each: headers[each][0])
    memory.require(56 * int(lines.str.count_matches(separator, literal=True).sum()), "the trace")
    name, header = f"CSV with {_SEPARATORS[separator]}", headers[separator][1]
    if not lines.str.contains('"', literal=True).any():
        return Sheet(name, lines.str.split(separator), np.arange(1, len(lines) + 1), header, separator)
    # Polars' reader cannot tell a short row from empty cells, and takes the mark in `2" pipe` for a quote.
    starts, joined = [], []
    for line, cells in _records(lines.str.replace_all(_JOINT, " "), separator, is_strict):
        starts.append(line)
        joined.append(_JOINT.join(cells))
    return Sheet(name, pl.Series(joined).str.split(_JOINT), np.array(starts), header, separator)


def _records(lines: pl.Series, separator: str, is_strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its first line. If strict, it refuses a quoted cell that has swallowed rows."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    line, width = 1, 0
    try:
        for cells in reader:
            if is_strict and reader.line_num > line:
                is_open = reader.line_num == len(lines) and cells[-1].endswith("\n")
                if is_open or _are_rows(lines[line - 1 : reader.line_num], separator, width):
                    raise csv.Error
            yield line, cells
            line, width = reader.line_num + 1, len(cells) or width
    except csv.Error:
        if is_strict:
            raise BadInputError(_STRAY_QUOTE, line=line) from None


def _are_rows(lines: pl.Series, separator: str, width: int) -> bool:
    """Tells whether the lines of one row would each be a row of this width, but for the quotation marks."""
    first, *others = (line.count(separator) + 1 for line in lines)
    return first >= width > 1 and 2 * others.count(width) >= len(others)


def _workbook(content: bytes, rate: Rate, name: str | None) -> Sheet:
    # Unlike the readers on calamine, openpyxl does not allocate the whole rectangle around a stray cell.
    import openpyxl

    try:
        _require_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        with ignoring(UserWarning):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets if name in (None, sheet.title)}
            if not sheets:
                raise BadInputError(f"there is no sheet {name!r}; {suggest(name or '', book.sheetnames)}")
            headers = {title: _best_header(_sheet_rows(sheet), rate) for title, sheet in sheets.items()}
            if len(fitting := [title for title, (rating, _) in headers.items() if rating.names_all]) > 1:
                problem = f"the sheets {abridge(map(repr, fitting))} all have the columns"
                raise BadInputError(f"{problem}; name one in the spec, as in `trace: {{sheet: NAME}}`")
            title = max(headers, key=lambda title: headers[title][0])
            rows = pl.Series([_JOINT.join(cells) for cells in _sheet_rows(sheets[title])] or [""])
    except (BadInputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        problem = f"this archive is no xlsx workbook that can be read ({error})"
        raise BadInputError(f"{problem}; unpack it, or save the table again") from None
    lines = np.arange(1, len(rows) + 1)
    return Sheet(f"the sheet {title!r}", rows.str.split(_JOINT), lines, headers[title][1], "")


def _sheet_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers state too small a range.
    cells = 0
    for row in islice(sheet.iter_rows(values_only=True), _SHEET_ROWS):
        cells += len(row)
        _require_size(8 * cells)
        yield ["" if cell is None else _cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    """Writes a cell. A float gets no decimal mark, so it reads the same beside text with either."""
    if not isinstance(cell, float):
        return str(cell).replace(_JOINT, " ")
    digits, _, exponent = repr(cell).removesuffix(".0").partition("e")
    whole, _, fraction = digits.partition(".")
    power = int(exponent or 0) - len(fraction)
    return f"{whole}{fraction}e{power}" if power else whole + fraction


def _parquet(content: bytes) -> pl.DataFrame:
    try:
        table = pl.scan_parquet(io.BytesIO(content))
        size = 8 * table.select(pl.len()).collect().item() * len(table.collect_schema())
        _require_size(size)
        memory.require(4 * size, "the trace")
        return table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise BadInputError(f"this Parquet file cannot be read: {str(error).splitlines()[0]}") from None

"""Opens a log as rows of cells: CSV, xlsx or Parquet, any of them in gzip. The content tells which."""

import codecs
import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from verifier.core.spec.names import abridge, suggest
from verifier.core.trace.cells import float_text
from verifier.core.trace.titles import Rating
from verifier.runtime import memory
from verifier.runtime.errors import BadInputError
from verifier.runtime.overrun import stop_if_overrun
from verifier.runtime.quiet import ignoring

MAX_BYTES = 2**30
"""Once unpacked. That is about ten million rows of ten numbers. A cell of a table counts as 8 bytes."""
HEADER_ROWS = 200
"""The header is looked for among this many rows."""

_PIECE_BYTES = 2**22
_SHEET_ROWS = 2**20
_CELL_CHARACTERS = 2**24
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_STRAY_QUOTE = 'a quotation mark is not closed; put a cell that holds one in quotes, and write the mark as ""'

Rate = Callable[[Sequence[str]], Rating]
Row = tuple[int, list[str]]
"""The line on which it starts, and its cells."""


class Sheet(NamedTuple):
    """A CSV file or a worksheet. It is read as `rows` is gone through."""

    format: str
    separator: str
    """Empty for a worksheet."""
    header: Row
    rows: Iterator[Row]
    share: Callable[[], float] = lambda: 0
    """Tells how much of the file has been read, if that is known."""
    ends_within_line: bool = False
    """The file has no final line end."""


def open_log(path: Path, rate: Rate, sheet: str | None, is_strict: bool = True) -> Sheet | bytes:
    """Finds the header, or returns the content of a Parquet file. If strict, it refuses stray quotes."""
    try:
        with path.open("rb") as file:
            require_size(path.stat().st_size)
            content, packing = b"".join(_pieces(file)), ""
        if content.startswith(b"\x1f\x8b"):
            for _ in _pieces(gzip.GzipFile(fileobj=io.BytesIO(content))):
                pass  # A file that is too large is refused before any of it is kept.
            content, packing = b"".join(_pieces(gzip.GzipFile(fileobj=io.BytesIO(content)))), "gzipped "
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"cannot read this trace: {getattr(error, 'strerror', '') or error}") from None
    if content.startswith(b"PAR1") and b"\0" in content:
        return content
    found = (
        _workbook(content, rate, sheet) if content.startswith(b"PK\3\4") else _csv(content, rate, is_strict)
    )
    return found._replace(format=packing + found.format)


def require_size(size: int) -> None:
    if size > MAX_BYTES:
        limit = f"{MAX_BYTES // 2**30} GiB"
        raise BadInputError(f"a trace may have at most {limit} once unpacked; export fewer rows or columns")


def _pieces(file: io.BufferedIOBase) -> Iterator[bytes]:
    size = 0
    while piece := file.read(_PIECE_BYTES):
        size += len(piece)
        require_size(size)
        memory.require(size, "the trace")
        stop_if_overrun()
        yield piece


def _best_header(rows: Iterator[Row], rate: Rate) -> tuple[Rating, Row]:
    """Returns the first row that names all, or else the one that names most, with its rating."""
    best: tuple[Rating, Row] = Rating(), (1, [])
    for row in islice(rows, HEADER_ROWS):
        if (rating := rate(row[1])).names_all:
            return rating, row
        if rating > best[0]:
            best = rating, row
    return best


def _text(content: bytes) -> TextIO:
    """Decodes the text by its byte-order mark, or else as UTF-8, or failing that as Windows-1252."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        content, encoding = content.removeprefix(codecs.BOM_UTF8), "windows-1252"
        with suppress(UnicodeDecodeError):
            decoder = codecs.getincrementaldecoder("utf-8")()  # It lets a file end within a character.
            for piece in _pieces(io.BytesIO(content)):
                decoder.decode(piece)
            encoding = "utf-8"
    return io.TextIOWrapper(io.BytesIO(content), encoding, "replace")


def _csv(content: bytes, rate: Rate, is_strict: bool) -> Sheet:
    memory.require(2 * len(content) + 64 * content.count(b"\n"), "the trace")
    csv.field_size_limit(max(csv.field_size_limit(), _CELL_CHARACTERS))
    text = _text(content)
    top = [*islice(text, 10 * HEADER_ROWS)]
    if top and "\0" in top[0][:1000]:
        raise BadInputError("this is not a text file; save the table as CSV in UTF-8, as xlsx or as Parquet")
    present = [each for each in _SEPARATORS if each == "," or any(each in line for line in top)]
    headers = {each: _best_header(_csv_rows(top, each, False), rate) for each in present}
    separator = max(headers, key=lambda each: (headers[each][0], len(headers[each][1][1])))
    name, rows = f"CSV with {_SEPARATORS[separator]}", _csv_rows(chain(top, text), separator, is_strict)
    is_open = not content[-4:].rstrip(b"\0").endswith((b"\n", b"\r"))
    return Sheet(
        name, separator, headers[separator][1], rows, lambda: text.buffer.tell() / len(content), is_open
    )


def _csv_rows(text: Iterable[str], separator: str, is_strict: bool) -> Iterator[Row]:
    """Splits the text. If strict, it refuses a quoted cell that has swallowed rows."""
    # The added line makes an empty last row, unless a quotation is still open.
    reader = csv.reader(chain(text, ["\n"]), delimiter=separator, skipinitialspace=True)
    line, next_line, above = 1, 1, list[str]()
    try:
        for cells in reader:
            line, next_line = next_line, reader.line_num + 1
            if next_line > line + 1 and is_strict and _are_rows(separator.join(cells), separator, len(above)):
                break
            yield line, cells
            above = cells or above
    except csv.Error:  # A cell is longer than any that a log has.
        line, cells = next_line, [""]
    if is_strict and cells:
        raise BadInputError(_STRAY_QUOTE, line=line)


def _are_rows(text: str, separator: str, width: int) -> bool:
    """Tells whether the lines of one row would each be a row of this width, but for the quotation marks."""
    first, *others = (line.count(separator) + 1 for line in text.split("\n"))
    return first >= width > 1 and 2 * others.count(width) >= len(others)


@contextmanager
def _reading_workbook() -> Iterator[None]:
    try:
        with ignoring(UserWarning):
            yield
    except (BadInputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        problem = f"this archive is no xlsx workbook that can be read ({error})"
        raise BadInputError(f"{problem}; unpack it, or save the table again") from None


def _workbook(content: bytes, rate: Rate, name: str | None) -> Sheet:
    # Unlike the readers on calamine, openpyxl does not allocate the whole rectangle around a stray cell.
    import openpyxl

    with _reading_workbook():
        require_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets if name in (None, sheet.title)}
    if not sheets:
        problem = name and f"there is no sheet {name!r}; {suggest(name, book.sheetnames)}"
        raise BadInputError(problem or "this workbook has no sheet with cells")
    headers = {title: _best_header(_sheet_rows(sheet), rate) for title, sheet in sheets.items()}
    if len(fitting := [title for title, (rating, _) in headers.items() if rating.names_all]) > 1:
        problem = f"the sheets {abridge(map(repr, fitting))} all have the columns"
        raise BadInputError(f"{problem}; name one in the spec, as in `trace: {{sheet: NAME}}`")
    title = max(headers, key=lambda title: headers[title][0])
    return Sheet(f"the sheet {title!r}", "", headers[title][1], _sheet_rows(sheets[title]))


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers state too small a range.
    rest, cells = enumerate(islice(sheet.iter_rows(), _SHEET_ROWS), 1), 0
    while True:
        with _reading_workbook():
            rows = [(line, [*map(_cell_text, row)]) for line, row in islice(rest, HEADER_ROWS)]
        if not rows:
            return
        cells += sum(len(row) for _, row in rows)
        require_size(8 * cells)
        yield from rows


def _cell_text(cell: Any) -> str:
    """Writes a worksheet's cell. A percentage is written as it shows, since 50% is stored as 0.5."""
    value = cell.value.total_seconds() if isinstance(cell.value, timedelta) else cell.value
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    is_percentage = "%" in cell.number_format and "%" in re.sub(r'"[^"]*"|[\\_].', "", cell.number_format)
    return float_text(float(100 * Decimal(repr(value)))) + "%" if is_percentage else float_text(value)

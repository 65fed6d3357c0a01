"""Parses a file of `pandapower.to_json` into plain tables.

pandapower's own loader imports the modules that a file names, calls their classes, and opens a table that is
given as a path. Here those names are only compared with text, and cells stay JSON values.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from flint import fmpq

from verifier.runtime import memory
from verifier.runtime.errors import BadInputError

MAX_BYTES = 256 * memory.MEBIBYTE
MAX_ROWS = 100_000
"""Of one table that the power flow reads."""
LARGEST, SMALLEST = 1e30, 1e-30
"""The sizes of a number other than 0. Products of a few neither overflow nor underflow."""
_BYTES_PER_BYTE = 6
"""The memory that parsing takes."""
_SAVE_AGAIN = "save the grid with `pandapower.to_json`"
_OTHER_FORMATS = {
    b"\x80": "a pickle, which can run code when it is opened",
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"SQLite format": "an SQLite database",
    b"gAAAAA": "encrypted",
    b"version https://git-lfs": "a Git LFS pointer",
}

Cells = dict[str, Any]
Table = dict[int, Cells]
"""The rows by their index."""


class Row(NamedTuple):
    """An element of the grid. Each method reads one cell, and refuses a value of the wrong kind."""

    table: str
    number: int
    cells: Cells

    def __str__(self) -> str:
        return f"{self.table} {self.number}" + (f" ({shown(self.name)})" if self.name else "")

    @property
    def name(self) -> str:
        name = self.cells.get("name")
        return str(name) if isinstance(name, str | int | float) else ""

    def refusal(self, problem: str) -> BadInputError:
        return BadInputError(f"{self}: {problem}")

    def has(self, column: str) -> bool:
        return self.cells.get(column) is not None

    def exact(self, column: str, default: int | None = None) -> fmpq:
        """Reads the float64 that pandas would, as a fraction."""
        if default is not None and not self.has(column):
            return fmpq(default)
        if not is_number(value := self.cells.get(column)):
            raise self._wrong(column, f"a number (0, or of a size from {SMALLEST} to {LARGEST})")
        return fmpq(*float(value).as_integer_ratio())

    def positive(self, column: str) -> fmpq:
        if (value := self.exact(column)) <= 0:
            raise self._wrong(column, "above 0")
        return value

    def whole(self, column: str, least: int = 0) -> int:
        if (value := self.exact(column)).q != 1 or value < least:
            raise self._wrong(column, f"a whole number from {least} up")
        return int(self.cells[column])

    def flag(self, column: str, default: bool | None = None) -> bool:
        if default is not None and not self.has(column):
            return default
        if (value := self.cells.get(column)) not in (True, False):
            raise self._wrong(column, "true or false")
        return bool(value)

    def _wrong(self, column: str, expected: str) -> BadInputError:
        found = f"it is {shown(self.cells[column])}" if self.has(column) else "it has no value"
        return self.refusal(f"{column} must be {expected}, but {found}")


@dataclass(frozen=True, eq=False)
class Net:
    """The plain data of a file that the power flow depends on."""

    tables: Mapping[str, Table]
    f_hz: float
    options: Mapping[str, Any]
    """Those of `runpp` that change its results."""

    def rows(self, table: str) -> Iterator[Row]:
        return (Row(table, number, cells) for number, cells in self.tables[table].items())


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and (value == 0 or SMALLEST <= abs(value) <= LARGEST)


def shown(value: object) -> str:
    """Quotes a value of the file for a message: briefly, and with control characters escaped."""
    text = "a nested value" if isinstance(value, list | dict) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def read_entries(path: Path) -> dict[str, Any]:
    """Reads the net's entries by name. Its tables are still encoded: see `decode_table`."""
    try:
        if path.exists() and not path.is_file():
            raise BadInputError("this is not a regular file")
        if (size := path.stat().st_size) > MAX_BYTES:
            limit = f"a grid file may have at most {MAX_BYTES // memory.MEBIBYTE} MiB"
            raise BadInputError(f"{limit}; save it without its profiles and results")
        memory.require(_BYTES_PER_BYTE * size, "reading the grid")
        content = path.read_bytes()
    except OSError as error:
        raise BadInputError(f"cannot read the grid: {error.strerror}") from None
    for start, kind in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise BadInputError(f"this file is {kind}; {_SAVE_AGAIN}")
    entries = _parse(content, "the file")
    if isinstance(entries, dict) and entries.get("_class") == "pandapowerNet":
        entries = entries.get("_object")
        entries = _parse(entries, "the net") if isinstance(entries, str) else entries
    if not isinstance(entries, dict) or "bus" not in entries:
        raise BadInputError(f"this is not a pandapower grid, as it has no table of buses; {_SAVE_AGAIN}")
    return {name: scalar(entry) for name, entry in entries.items()}


def scalar(entry: Any) -> Any:
    """Unwraps one of numpy's numbers. Anything else stays as it is."""
    if isinstance(entry, dict) and entry.get("_module") == "numpy" and is_number(entry.get("_object")):
        return entry["_object"]
    return entry


def is_table(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("_class") == "DataFrame"


def decode_table(name: str, entry: Any) -> Table:
    """Decodes what `DataFrame.to_json` wrote."""
    damaged = BadInputError(f"the table {shown(name)} is not as pandapower writes it; {_SAVE_AGAIN}")
    if not is_table(entry) or not isinstance(entry.get("_object"), str):
        raise damaged
    frame = _parse(entry["_object"], f"the table {shown(name)}")
    try:
        if entry.get("orient") == "split":
            columns, index, data = frame["columns"], frame["index"], frame["data"]
        else:
            columns, keys = list(frame), list(next(iter(frame.values()), ()))
            if any(len(cells) != len(keys) for cells in frame.values()):
                raise damaged
            index, data = [int(key) for key in keys], [[frame[c][key] for c in columns] for key in keys]
        if len(index) > MAX_ROWS:
            raise BadInputError(f"the table {shown(name)} has more than {MAX_ROWS:,} rows")
        if not all(isinstance(part, list) for part in (columns, index, data, *data)):
            raise damaged
        table = {n: dict(zip(columns, cells, strict=True)) for n, cells in zip(index, data, strict=True)}
        if len(set(columns)) < len(columns) or not all(isinstance(column, str) for column in columns):
            raise damaged
        _check_types(name, table, entry.get("dtype") or {})
    except BadInputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise damaged from None
    if len(table) < len(index) or not all(type(number) is int and 0 <= number < 2**63 for number in table):
        raise BadInputError(f"the index of the table {shown(name)} must be distinct whole numbers from 0 up")
    return table


def _check_types(name: str, table: Table, types: Mapping[str, str]) -> None:
    """Refuses a fraction in a column of integers. pandas would cut it off, and so solve another grid."""
    whole = {column for column, kind in types.items() if re.fullmatch(r"u?int\d+|bool", kind)}
    for number, cells in table.items():
        for column, value in cells.items():
            if column in whole and isinstance(value, float) and not value.is_integer():
                problem = f"{shown(column)} is {value}, but its column has the type {types[column]}"
                raise Row(name, number, cells).refusal(problem)


def _parse(text: str | bytes, what: str) -> Any:
    """Parses JSON. NaN becomes None, which is how pandas writes it."""
    try:
        return json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))
    except RecursionError:
        raise BadInputError(f"{what} is nested too deeply; {_SAVE_AGAIN}") from None
    except ValueError as error:
        raise BadInputError(f"{what} is cut off or is not JSON ({error}); {_SAVE_AGAIN}") from None

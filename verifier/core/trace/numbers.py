"""Turns a trace's cells into numbers, with a decimal point or a decimal comma."""

from typing import NamedTuple

import numpy as np
import polars as pl

from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.errors import BadInputError

GAPS = ["", "-", "--", "---", "?", "#n/a", "n/a", "na", "nan", "none", "null"]
"""What a cell says, in lower case, if it has no reading."""

_WRAPPED = r"^(?:[a-z_.0-9]*\(\[*|\[+)\s*([^\s,()\[\]]+)\s*\]*(?:(?:,\s*[a-z_]+=.*)?\))?$"
"""One value as Python prints an array of it: `[ true]`, `tensor(1., device='cuda:0')`, `np.float32(0.5)`."""
_PLAINLY_DECIMAL = r"^-?(0[.,][0-9]+|[0-9]+[.,]([0-9]{1,2}|[0-9]{4,}))$"


class TextColumn(NamedTuple):
    name: str
    unit: str
    text: pl.Series


def read_numbers(
    columns: list[TextColumn], lines: Indices, separator: str, decimal: str | None
) -> list[Floats]:
    """Converts each column to numbers, with NaN where a cell is no finite number.

    `1.234` and `1,234` each have two readings. They take the decimal mark of the column's other cells, or
    else that of the other columns.
    """
    if decimal is not None:
        return [read_with(cells, decimal) for cells in columns]
    readings = [_readings(cells) for cells in columns]
    marks = [_marks(point, comma) for point, comma in readings]
    numbers = []
    for cells, (point, comma), column_marks in zip(columns, readings, marks, strict=True):
        evident = column_marks or set().union(*marks)
        if not evident and separator == "," and not cells.text.str.contains(",", literal=True).any():
            evident = {"."}
        if len(evident) != 1 and len(ambiguous := np.flatnonzero(np.abs(point - comma) > 0)):
            row = int(ambiguous[0])
            raise BadInputError(
                f"{cells.name} = {cells.text[row]} is ambiguous: it could be {point[row]:g} or "
                f"{comma[row]:g}; name the decimal mark with --decimal . or --decimal , or in the "
                'spec, as in `trace: {decimal: ","}`',
                line=int(lines[row]),
            )
        first, second = (comma, point) if evident == {","} else (point, comma)
        numbers.append(np.where(np.isnan(first), second, first))
    return numbers


def unwrapped(text: pl.Series) -> pl.Series:
    """Returns the cells in lower case, with a single value taken out of its brackets."""
    return (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace(_WRAPPED, "$1")
        .str.replace(r"^np\.(true|false)_$", "$1")
    )


def _floats(text: pl.Series) -> Floats:
    values = text.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def _marks(point: Floats, comma: Floats) -> set[str]:
    """Returns the decimal marks that some cell cannot be read without."""
    no_point, no_comma = np.isnan(point), np.isnan(comma)
    return {mark for mark, only in [(".", no_comma & ~no_point), (",", no_point & ~no_comma)] if only.any()}


def _readings(cells: TextColumn) -> tuple[Floats, Floats]:
    """Reads the column with a decimal point, and with a decimal comma."""
    used = [mark for mark in ".," if cells.text.str.contains(mark, literal=True).any()]
    if not used:
        values = read_with(cells, ".")
        return values, values
    if len(used) == 1 and cells.text.head(1000).str.contains(_PLAINLY_DECIMAL).any():
        # The column's only mark cannot be one that groups thousands, so the other reading is not needed.
        values, nothing = read_with(cells, used[0]), np.full(len(cells.text), np.nan)
        return (values, nothing) if used == ["."] else (nothing, values)
    return read_with(cells, "."), read_with(cells, ",")


def _bare(text: pl.Series, mark: str) -> Floats:
    if mark == ".":
        return _floats(text)
    values = _floats(text.str.replace(",", ".", literal=True))
    return np.where(text.str.contains(".", literal=True).fill_null(False).to_numpy(), np.nan, values)


def read_with(cells: TextColumn, mark: str) -> Floats:
    """Converts a column to numbers with this decimal mark."""
    if cells.text.dtype != pl.String:
        return _floats(cells.text)
    values = _bare(cells.text, mark)
    rows = np.flatnonzero(np.isnan(values) & (cells.text != "").fill_null(False).to_numpy())
    text = cells.text.gather(rows).str.strip_suffix(cells.unit).str.strip_chars().str.strip_prefix("'")
    text = text.str.replace_all("[\N{MINUS SIGN}\N{EN DASH}]", "-")
    text = unwrapped(text.str.replace(r"^\(([0-9.,]+)\)$|^([0-9.,]+)-$", "-${1}${2}"))
    text = text.replace({"true": "1", "false": "0"})
    group = rf"[{',' if mark == '.' else '.'}\s'\u2019]"
    grouped = text.str.contains(rf"^[+-]?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{mark}][0-9]*)?$")
    values[rows] = _bare(text.str.replace_all(group, "").zip_with(grouped, text), mark)
    return values

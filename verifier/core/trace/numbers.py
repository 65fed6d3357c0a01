"""Turns a trace's cells into numbers, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from verifier.core.trace.cells import JOINT, Cells, Chunk
from verifier.core.trace.quantity import Quantity
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.errors import BadInputError
from verifier.runtime.overrun import stop_if_overrun

GAPS = {"", "-", "--", "---", "?", "#n/a", "n/a", "na", "nan", "none", "null"}
"""What a cell says, in lower case, if it has no reading."""

_LONGEST = 400
"""The most characters of a number that is not bare. The patterns take long on far more."""
_WRAPPED = re.compile(
    r"(?:(?:[a-z]+\.)?(?:tensor|(?:device)?array|bool_?|(?:float|u?int)[0-9]*)\(\[*|\[+)"
    r"\s*([^\s,()\[\]]+)\s*\]*(?:(?:,\s*[a-z_]+=.*)?\))?"
)
"""One value as Python prints an array of it: `[ true]`, `tensor(1., device='cuda:0')`, `np.float32(0.5)`."""
_PLAINLY_DECIMAL = re.compile(r"-?(0[.,][0-9]+|[0-9]+[.,]([0-9]{1,2}|[0-9]{4,}))")
_GROUP = {".": r"[, '\u2019]", ",": r"[. '\u2019]"}


def read_numbers(
    columns: Sequence[tuple[Quantity, Cells]],
    lines: Indices,
    separator: str,
    decimal: str | None,
    is_strict: bool = True,
) -> list[Floats]:
    """Converts each column to numbers, with NaN where a cell is no finite number.

    `1.234` and `1,234` each have two readings. They take the decimal mark of the column's other cells, or
    else that of the other columns. If strict, a mark that is the decimal one elsewhere in the file is never
    taken to group thousands, since one garbled cell would then multiply its whole column.
    """
    if decimal is not None:
        return [read_with(cells, decimal, quantity.unit) for quantity, cells in columns]
    texts = [[chunk for chunk in cells.chunks if isinstance(chunk, str)] for _, cells in columns]
    used = [{mark for mark in ".," if any(mark in chunk for chunk in chunks)} for chunks in texts]
    is_point = separator == "," and not any("," in marks for marks in used)
    readings = [_readings(*column, marks, is_point) for column, marks in zip(columns, used, strict=True)]
    shown = [_marks(point, comma) for point, comma in readings]
    numbers, anywhere = [], set[str]().union(*shown)
    for k, (point, comma) in enumerate(readings):
        evident = shown[k] or anywhere
        if is_strict:
            evident = evident | (used[k] & (anywhere | {"."} if is_point else anywhere))
        if not evident and separator == "," and "," not in used[k]:
            evident = {"."}
        if len(evident) != 1 and len(ambiguous := np.flatnonzero(np.abs(point - comma) > 0)):
            row, (quantity, cells) = int(ambiguous[0]), columns[k]
            raise BadInputError(
                f"{quantity.name} = {cells[row]} is ambiguous: it could be {point[row]:g} or "
                f"{comma[row]:g}; name the decimal mark with --decimal . or --decimal , or in the "
                'spec, as in `trace: {decimal: ","}`',
                line=int(lines[row]),
            )
        first, second = (comma, point) if evident == {","} else (point, comma)
        numbers.append(np.where(np.isnan(first), second, first) if np.isnan(first).any() else first)
    return numbers


def _marks(point: Floats, comma: Floats) -> set[str]:
    """Returns the decimal marks that some cell cannot be read without."""
    no_point, no_comma = np.isnan(point), np.isnan(comma)
    return {mark for mark, only in [(".", no_comma & ~no_point), (",", no_point & ~no_comma)] if only.any()}


def _readings(quantity: Quantity, cells: Cells, used: set[str], is_point: bool) -> tuple[Floats, Floats]:
    """Reads the column with a decimal point, and with a decimal comma, unless only one can be right."""
    point = comma = read_with(cells, "," if used == {","} else ".", quantity.unit)
    if not used:
        return point, comma
    is_plain = len(used) == 1 and any(map(_PLAINLY_DECIMAL.fullmatch, cells.at(range(min(len(cells), 1000)))))
    if is_plain or (is_point and not np.isnan(point).any()):
        other = np.broadcast_to(np.nan, point.shape)
    else:
        other = read_with(cells, "." if used == {","} else ",", quantity.unit)
    return (other, comma) if used == {","} else (point, other)


def read_with(cells: Cells, mark: str, unit: str = "") -> Floats:
    """Converts a column to numbers with this decimal mark. A cell may end in the unit."""
    values = np.concatenate([np.zeros(0), *(_chunk_numbers(chunk, mark, unit) for chunk in cells.chunks)])
    values[np.isinf(values)] = np.nan
    return values


def _chunk_numbers(chunk: Chunk, mark: str, unit: str) -> Floats:
    stop_if_overrun()
    if not isinstance(chunk, str):
        return chunk
    with suppress(ValueError):
        return np.array(_with_point(chunk, mark).split(JOINT), float)
    return np.array([read_number(cell, mark, unit) for cell in chunk.split(JOINT)])


def _with_point(text: str, mark: str) -> str:
    """Prepares bare numbers for `float`. It raises if that would take what is none, such as `1_0`."""
    if "_" in text or not text.isascii() or (mark == "," and "." in text):
        raise ValueError
    return text.replace(mark, ".")


def read_number(cell: str, mark: str, unit: str = "") -> float:
    try:
        return float(_with_point(cell, mark))
    except ValueError:
        return _dressed_number(cell.strip(), mark, unit) if len(cell) < _LONGEST else math.nan


@lru_cache(1024)
def _dressed_number(text: str, mark: str, unit: str) -> float:
    """Reads a number with its unit, another sign, brackets or thousands separators, or a truth value."""
    text = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text.removesuffix(unit).strip().removeprefix("'"))
    if any(each.isdigit() and not each.isdecimal() for each in text):  # `10³` would be normalised to 103.
        return math.nan
    text = unwrapped(re.sub(r"^\(([0-9.,]+)\)$|^([0-9.,]+)-$", r"-\1\2", text))
    if re.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}({_GROUP[mark]}[0-9]{{3}})+([{mark}][0-9]*)?", text):
        text = re.sub(_GROUP[mark], "", text)
    with suppress(ValueError):
        return float(_with_point({"true": "1", "false": "0"}.get(text, text), mark))
    return math.nan


def unwrapped(text: str) -> str:
    """Returns a cell in lower case, with a single value taken out of its brackets."""
    text = unicodedata.normalize("NFKC", text).lower()
    inner = _WRAPPED.fullmatch(text[:_LONGEST])
    return {"np.true_": "true", "np.false_": "false"}.get(text := inner[1] if inner else text, text)


def truth(cell: str) -> bool | None:
    """Reads a flag, or returns None if the cell is neither true nor false."""
    word = unwrapped(cell)
    if re.fullmatch(r"1([.,]0*)?|t|true|wahr|vrai|y|yes", word):
        return True
    return False if re.fullmatch(r"0([.,]0*)?|f|false|falsch|faux|n|no", word) else None


def read_either(cells: Cells, unit: str = "") -> Floats:
    """Converts a column on which no reading rests, with the decimal mark that fits more of a sample."""
    counts = {mark: sum(math.isnan(read_number(cell, mark, unit)) for cell in cells.sample) for mark in ".,"}
    return read_with(cells, min(counts, key=counts.__getitem__), unit)

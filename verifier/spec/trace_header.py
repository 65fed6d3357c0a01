"""Finds a trace's header: the first row that names every input."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from verifier.core.spec.names import abridge, canonical, suggest
from verifier.core.spec.spec import Spec, Variable
from verifier.runtime.errors import BadInputError

HEADER_LINES = 200
"""The header is looked for among this many lines."""

_SEPARATORS = ",;\t|"
_ENDINGS = ("done", "terminated", "truncated", "terminal")
_WITH_UNIT = re.compile(r"(.+?)(?:[(\[]([^(\[]*)[)\]]|\s(?:in|/)\s(\S+))", re.DOTALL | re.IGNORECASE)
_LONGEST_TITLE = 200


@dataclass(frozen=True)
class Header:
    """Where a trace's rows start, and what its columns hold. Columns count from 0."""

    separator: str
    width: int
    end: int
    """The byte at which the rows start."""
    next_line: int
    inputs: dict[int, int]
    """Each input's column. An input that the spec fixes needs none."""
    reward: int | None
    episode: int | None
    endings: tuple[int, ...]
    """Columns that mark an episode's last row."""

    @property
    def columns(self) -> set[int]:
        return {c for c in (*self.inputs.values(), self.reward, self.episode, *self.endings) if c is not None}


class _Titles:
    """One row's cells, indexed by each spelling under which they may name something."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.cells = [cell.strip().lstrip("#").strip()[:_LONGEST_TITLE] for cell in cells]
        self._columns: dict[tuple[int, str], dict[int, str]] = {}
        for column, title in enumerate(self.cells):
            parts = _WITH_UNIT.fullmatch(title)
            name, unit = (parts[1].strip(), parts[2] or parts[3] or "") if parts else (title, "")
            for spelling in _spellings(name):
                self._columns.setdefault(spelling, {})[column] = unit
            self._columns.setdefault((2, _simplified(title)), {})[column] = ""

    def find(self, name: str) -> dict[int, str]:
        """Returns the columns that match most closely, each with its unit."""
        spellings = (*_spellings(name), (2, _simplified(name)))
        return next((self._columns[key] for key in spellings if key in self._columns), {})


def _spellings(name: str) -> tuple[tuple[int, str], ...]:
    return (0, canonical(name)), (1, _simplified(name))


def _simplified(name: str) -> str:
    return re.sub(r"[\W_]+", "_", canonical(name).casefold()).strip("_")


def same_unit(first: str, second: str) -> bool:
    """Compares two spellings of a unit: `p.u.` is `pu`, and `°C` is `degC`, but `mW` is not `MW`."""
    one, other = (
        re.sub(r"deg(rees?)?(?=.)|[\s.°*·^()\[\]]", "", canonical(u).casefold()) for u in (first, second)
    )
    milli_against_mega = any(
        re.match("m[A-Z]", a) and b[:1] == "M" for a, b in [(first, second), (second, first)]
    )
    return one == other and not milli_against_mega


def _candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yields the lines used so far, a separator and a row, for each way to read each row."""
    for start in range(len(lines)):
        for separator in _SEPARATORS:
            reader = csv.reader(lines[start : start + 20], delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error:
                continue
            yield start + reader.line_num, separator, cells


def find_header(content: bytes, spec: Spec) -> Header:
    raw = list(itertools.islice(io.BytesIO(content), HEADER_LINES))
    lines, domain = [line.decode() for line in raw], spec.domain
    needed = [v.name for i, v in enumerate(spec.inputs) if domain.lower[i] < domain.upper[i]]
    needed = needed or list(spec.input_names)
    best = (-1, 0, 0), 0, ",", _Titles([])
    for used, separator, cells in _candidates(lines):
        if best[0][0] == len(needed) and used > best[1]:
            break
        titles = _Titles(cells)
        words = sum(cell[:1].isalpha() for cell in titles.cells)
        score = sum(bool(titles.find(name)) for name in needed), words, len(cells) * bool(words)
        if score > best[0]:
            best = score, used, separator, titles
    (_, words, _), used, separator, titles = best
    if missing := [name for name in needed if not titles.find(name)]:
        if not words:
            raise BadInputError(
                f"there is no header; start with a row that names the columns: {abridge(needed)}"
            )
        others = [cell for cell in titles.cells if cell and _simplified(cell) not in map(_simplified, needed)]
        hint = f"; {suggest(missing[0], others)}".replace("choose from", "the others are") if others else ""
        if spec.observation.sections and not {*missing} <= spec.observation.sections.keys():
            hint += ". The spec ranges over the plant's states, so a trace needs those too"
        raise BadInputError(f"no column is named {abridge(missing)}, as in the spec{hint}", line=used)

    found = {i: _column(titles, variable, used) for i, variable in enumerate(spec.inputs)}
    inputs = {i: column for i, column in found.items() if column is not None}
    for column in inputs.values() if len({*inputs.values()}) < len(inputs) else ():
        if len(names := [spec.input_names[i] for i in inputs if inputs[i] == column]) > 1:
            raise BadInputError(
                f"the column {titles.cells[column]!r} could be {' or '.join(names)}; give each its own, "
                "spelled as in the spec",
                line=used,
            )
    used += _has_unit_row(lines[used : used + 1], separator, spec, inputs, used + 1)

    def extra(*names: str) -> list[int]:
        return [column for name in names for column in titles.find(name) if column not in inputs.values()]

    reward, episode = extra("reward", "rewards"), extra("episode", "episode_id")
    return Header(
        separator,
        len(titles.cells),
        sum(map(len, raw[:used])),
        used + 1,
        inputs,
        next(iter(reward), None),
        next(iter(episode), None),
        tuple(extra(*_ENDINGS)),
    )


def _column(titles: _Titles, variable: Variable, line: int) -> int | None:
    columns = titles.find(variable.name)
    fitting = [column for column, unit in columns.items() if unit and same_unit(unit, variable.unit)]
    if len(fitting) == 1:
        return fitting[0]
    if len(columns) > 1:
        listed = " and ".join(str(column + 1) for column in [*columns][:2])
        raise BadInputError(f"columns {listed} are both named {variable.name}; rename one", line=line)
    for column, unit in columns.items():
        _check_unit(unit, variable, line)
        return column
    return None


def _check_unit(unit: str, variable: Variable, line: int) -> None:
    if unit.strip("- ") and variable.unit and not same_unit(unit, variable.unit):
        raise BadInputError(
            f"{variable.name} is in {unit} here but in {variable.unit} in the spec; convert the column, or "
            "spell the unit as the spec does if they are the same",
            line=line,
        )


def _has_unit_row(below: list[str], separator: str, spec: Spec, inputs: dict[int, int], line: int) -> bool:
    """Tells whether the row below the header holds units, in brackets or not, and checks them if so."""
    row = next((cells for _, used, cells in _candidates(below) if used == separator), [])
    units = {spec.inputs[i]: row[column].strip() for i, column in inputs.items() if column < len(row)}
    if any(re.match(r"[-+(\[]?[.,]?[0-9]+(?![0-9]*/)", unit) for unit in units.values()):
        return False
    if not any(unit and (unit[0] in "([" or same_unit(unit, v.unit)) for v, unit in units.items()):
        return False
    for variable, unit in units.items():
        _check_unit(unit.strip("()[]"), variable, line)
    return True

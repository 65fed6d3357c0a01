"""Decides which columns of a log are a model's inputs, and which repeat its outputs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import digits
from typing import NamedTuple

import numpy as np

from verifier.core.spec.names import abridge, as_name, as_runs, canonical, expand_names
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells
from verifier.core.trace.long_format import tags_of
from verifier.core.trace.numbers import read_either
from verifier.core.trace.reading import naming, read_table
from verifier.core.trace.titles import Titles, name_and_unit, simplified
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError

_NO_INPUT = re.compile(
    r"(^|_)(rewards?|returns?|next|info|log_?prob|advantage|loss|quality|status)(_|[0-9]|$)"
    r"|^(actions?|act|outputs?|values?|index|column|unnamed)(_?[0-9]+)?$"
)
_SAMPLE = 2000
_REPRODUCED = 0.01
"""The error up to which a column is an output, as a share of the column's standard deviation."""


class Column(NamedTuple):
    name: str
    """For the spec."""
    title: str
    unit: str
    is_counter: bool = False


class LoggedOutput(NamedTuple):
    """A column that one of the model's outputs reproduces."""

    column: Column
    steps: str
    """What leads from the output to the column, as keys of the spec."""


def numeric_columns(path: Path, layout: TraceSection, budget: Budget) -> list[Column]:
    """Lists the columns or tags that hold numbers and have no role, in the log's order."""
    with naming(path):
        table = read_table(path, [], layout, budget=budget)
    if table.roles["tag"]:
        (codes, tags), values = tags_of(table), table.others[table.roles["value"][0]]
        samples: dict[str, list[str]] = defaultdict(list)
        for code, value in zip(codes.tolist(), values, strict=True):
            if len(samples[tags[code]]) < _SAMPLE:
                samples[tags[code]].append(value)
        titles = Titles(samples, layout)
        taken = {titles.cells[c] for role in ("episode", "first", "done") for c in titles.with_role(role)}
    else:
        samples = {title: cells.sample for title, cells in table.others.items()}
        taken = {title for each in table.roles.values() for title in each}
    names = {title: name for name, title in layout.columns.items()}
    found = list[Column]()
    for title, sample in samples.items():
        stem, unit = name_and_unit(title)
        unit = unit or table.units.get(title, "").strip("()[]- ")
        numbers = read_either(Cells.of(sample), unit)
        if title not in taken and np.isnan(numbers).mean() < 0.5 and not title.startswith("(column "):
            name = _unique(names.get(title, as_name(stem)), (each.name for each in found))
            found.append(Column(name, title, unit, _is_counter(numbers)))
    return found


def _unique(name: str, others: Iterable[str]) -> str:
    taken = {*map(canonical, others)}
    while canonical(name) in taken:
        name += "_"
    return name


def _is_counter(numbers: Floats) -> bool:
    """Tells a running number, such as the minute of the year, from an hour of the day, which comes again."""
    rises = np.diff(numbers)
    is_steady = len(rises) > 2 and rises[0] > 0 and np.isclose(rises, rises[0]).mean() > 0.8
    return bool(is_steady and 2 * len(np.unique(numbers)) > len(numbers))


def named_columns(text: str | Sequence[str], columns: Sequence[Column], layout: TraceSection) -> list[Column]:
    """Reads a list such as `vm_2..vm_11, sun=PV 1`: names, runs, titles, or a name with its title."""
    titles, found = Titles([column.title for column in columns], layout), list[Column]()
    for part in map(str.strip, text.split(",") if isinstance(text, str) else text):
        key, has_title, title = map(str.strip, part.partition("="))
        for name in expand_names(key) if has_title or ".." in key else [key]:
            wanted = (
                TraceSection(columns={name: title}).title_of(name) if has_title else layout.title_of(name)
            )
            match = [columns[c] for c in titles.find(wanted)] or [c for c in columns if c.title == wanted]
            column = match[0] if len(match) == 1 else Column(name, wanted, "")
            name = name if name.isidentifier() else name_and_unit(name)[0]
            if canonical(as_name(name)) in (canonical(each.name) for each in found):
                raise BadInputError(f"{name} is named twice")
            found.append(column._replace(name=as_name(name)))
    return found


def inputs_by_name(columns: Sequence[Column], graph_names: Sequence[str]) -> list[Column]:
    """Returns the columns that are named like the graph's inputs, or none if that leaves any doubt."""
    names, wanted = [simplified(column.name) for column in columns], [*map(simplified, graph_names)]
    # With `obs_0` to `obs_4` logged, the model's four may be any of them.
    stems = {name.rstrip(digits) for name in wanted if name[-1:].isdigit()}
    has_more = any(name.rstrip(digits) in stems and name not in wanted for name in names)
    if has_more or any(names.count(name) != 1 for name in wanted):
        return []
    return [columns[names.index(name)] for name in wanted]


def guessed_inputs(columns: Sequence[Column], count: int) -> list[Column]:
    """Picks a numbered run of the right length, or else the first columns that may be inputs."""
    if len(columns) < count:
        listed = abridge(as_runs(column.name for column in columns)) or "none"
        problem = (
            f"the model has {count} inputs, but the log has {len(columns)} columns of numbers ({listed})"
        )
        raise BadInputError(f"{problem}; name the inputs' columns in the model's order with --inputs NAMES")
    likely = [c for c in columns if not c.is_counter and not _NO_INPUT.search(simplified(c.name))]
    likely = likely if len(likely) >= count else [*columns]
    runs = defaultdict[str, dict[int, Column]](dict)
    for column in likely:
        if numbered := re.fullmatch(r"(.*?)([0-9]{1,9})", column.name):
            runs[numbered[1]][int(numbered[2])] = column
    if len(whole := [run for run in runs.values() if len(run) == count > 1]) == 1:
        # By number, as an export that sorts its titles puts obs_10 before obs_2.
        return [column for _, column in sorted(whole[0].items())]
    return likely[:count]


def logged_output(output: Floats, logged: Floats, columns: Sequence[Column]) -> LoggedOutput | None:
    """Finds the column that is this output, after at most a tanh, a scale, an offset and a clip."""
    best, allowed = None, _REPRODUCED
    for column, cells in zip(columns, logged.T, strict=True):
        known = cells[~np.isnan(cells)]
        inner = (cells > known.min(initial=np.inf)) & (cells < known.max(initial=-np.inf))
        if len(np.unique(cells[inner])) < 10:
            continue
        for squash, values in (("", output), ("squash: tanh", np.tanh(output))):
            basis = np.column_stack([values[inner], np.ones(inner.sum())])
            scale, offset = np.linalg.lstsq(basis, cells[inner])[0]
            error = np.std(basis @ [scale, offset] - cells[inner]) / np.std(cells[inner])
            if error < allowed:
                steps = _steps(scale, offset, scale * values + offset, known)
                best = LoggedOutput(column, ", ".join(filter(None, [squash, *steps])))
                allowed = error / 2  # A later or less plain reading must be clearly better.
    return best


def _steps(scale: float, offset: float, unclipped: Floats, logged: Floats) -> list[str]:
    noise, low, high = 0.002 * np.ptp(logged), logged.min(), logged.max()
    steps = []
    if f"{scale:.3g}" != "1":
        steps.append(f"scale: {scale:.3g}")
    if abs(offset) > noise:
        steps.append(f"offset: {offset:.3g}")
    if unclipped.min() < low - 5 * noise or unclipped.max() > high + 5 * noise:
        steps.append(f"clip: [{low:.6g}, {high:.6g}]")
    return steps

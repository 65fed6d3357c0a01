"""Reads the states that a controller observed from a log, and which of them are one step apart."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge, canonical
from verifier.core.spec.spec import Spec
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.flags import check_flags
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.reading import naming, read_rows
from verifier.core.trace.rows import Rows, Unreadable
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError, OutOfTimeError
from verifier.runtime.overrun import OverrunError, stopping_overruns
from verifier.runtime.serialising import Serialisable
from verifier.spec.trace_steps import Timeline, timeline_of

_REWARDS = "reward", "rewards"
_GRACE_SECONDS = 1.0
"""Reading may go on for so long past the deadline, or past its own start. That is enough for most logs."""


@dataclass(frozen=True, eq=False)
class Trace(Serialisable):
    """The rows that give a number for every input, in the order of time, one environment after the other."""

    path: Path
    points: Floats
    """[rows, inputs], in the spec's order and units."""
    lines: Indices
    """The line on which each row starts, counting from 1."""
    follows: Flags
    """The row is one step after the row before it. False at an episode's start, and after a gap."""
    reward: Floats | None = None
    """NaN where a row has none."""
    episodes: int = 1
    skipped_rows: int = 0
    gaps: int = 0
    """Cells of inputs that are empty or marked as missing."""
    unreadable: int = 0
    """Cells of inputs that hold something other than a finite number, or are of bad quality."""
    unreadable_examples: tuple[Unreadable, ...] = ()
    outputs: Floats | None = None
    """[rows, outputs] as logged, if they were asked for. NaN where one is not logged."""
    description: str = ""
    """How the file was read, in one line."""
    warnings: tuple[str, ...] = ()
    period: tuple[str, str] | None = None
    """The earliest and the latest time stamp, as written."""
    interval: float | None = None
    """With time stamps: the median of the seconds that a step takes."""

    json_keys = "steps episodes skipped_rows gaps unreadable unreadable_examples"

    def __len__(self) -> int:
        return len(self.points)

    @property
    def steps(self) -> int:
        return int(self.follows.sum())

    def json_extras(self) -> dict[str, object]:
        return {"file": self.path, "rows": len(self)}


def read_trace(
    path: PathLike,
    spec: Spec,
    decimal: str | None = None,
    *,
    outputs: bool = False,
    steps: bool = True,
    budget: Budget | None = None,
) -> Trace:
    """Reads the spec's inputs from a log. `decimal`, "." or ",", is for when the numbers do not tell.

    With `outputs` it reads the logged outputs too. Without `steps` the rows are mere points: they keep the
    file's order, and none follows another. Soon after the deadline of a `budget` it raises `OutOfTimeError`.
    """
    wanted, budget = input_quantities(spec), budget or Budget()
    if outputs:
        wanted += [Quantity(each.name, each.unit, required=False) for each in spec.outputs]
    declared = {*map(canonical, spec.input_names + spec.output_names)}
    rewards = [Quantity(name, required=False) for name in _REWARDS if name not in declared]
    try:
        with stopping_overruns(budget, _GRACE_SECONDS + max(clock.now() - budget.deadline, 0)):
            rows = read_rows(
                Path(path), wanted + rewards, spec.trace_layout, decimal, spec.output_names, budget
            )
            timeline, warnings = in_order(rows, spec.trace_layout, steps)
    except OverrunError:
        raise OutOfTimeError(f"{path}: the time ran out while reading; raise --timeout") from None
    except BadInputError as error:
        if not (spec.observation.sections and " is named " in error.problem):
            raise
        note = "The spec ranges over the plant's states, so a trace needs those too"
        raise BadInputError(f"{error.problem.rstrip('.')}. {note}", error.file, error.line) from None
    description = description_of(rows, timeline)
    if not (spec.near and spec.near.path.resolve() == rows.path.resolve()):
        logging.getLogger("verifier").info("%s", description)
    elif timeline.remarks:  # Loading the spec has said how the rows were read.
        logging.getLogger("verifier").info("%s: %s", rows.path, "; ".join(timeline.remarks))
    values = rows.values[timeline.order]
    return Trace(
        rows.path,
        as_points(values, spec),
        rows.lines[timeline.order],
        timeline.follows,
        next((values[:, i] for i in range(len(wanted), values.shape[1]) if rows.found[i]), None),
        timeline.episodes,
        rows.skipped,
        rows.gaps,
        rows.unreadable,
        rows.unreadable_examples,
        values[:, len(spec.inputs) : len(wanted)] if outputs else None,
        description,
        warnings,
        rows.table.period,
        _interval(rows, timeline),
    )


def _interval(rows: Rows, timeline: Timeline) -> float | None:
    if rows.table.period is None:
        return None
    seconds = np.diff(rows.table.clocks["time"][rows.kept][timeline.order])[timeline.follows[1:]]
    # Stamps that repeat are coarser than a step, and do not give its length.
    return float(f"{np.median(seconds):.4g}") if len(seconds) and (seconds > 0).all() else None


def input_quantities(spec: Spec) -> list[Quantity]:
    """Lists the inputs. One that the spec fixes needs no column, unless all are fixed."""
    ranges = zip(spec.inputs, spec.domain.lower, spec.domain.upper, strict=True)
    found = [Quantity(v.name, v.unit, default=float(low) if low == high else None) for v, low, high in ranges]
    if any(each.needs_column for each in found):
        return found
    return [Quantity(each.name, each.unit) for each in found]


def as_points(values: Floats, spec: Spec) -> Floats:
    """Returns the inputs' columns. A value beyond the finite end that stands for no end becomes that end."""
    points = np.ascontiguousarray(values[:, : len(spec.inputs)])
    for i, stated in spec.unbounded.items():
        ends = zip((spec.domain.lower[i], spec.domain.upper[i]), stated, strict=True)
        low, high = (None if end == written else float(end) for end, written in ends)
        points[:, i] = np.clip(points[:, i], low, high)
    return points


def in_order(rows: Rows, layout: TraceSection, steps: bool = True) -> tuple[Timeline, tuple[str, ...]]:
    """Returns the rows' order, and all warnings. Without `steps` the rows stay as they are."""
    with naming(rows.path):
        if steps:
            timeline = timeline_of(rows, layout)
        else:
            count = len(rows.lines)
            timeline = Timeline(np.arange(count), np.zeros(count, bool), 1, [], rows.table.unread)
        doubts = check_flags(rows, layout, timeline.order, timeline.follows if steps else None)
    return timeline, (*rows.warnings, *doubts)


def description_of(rows: Rows, timeline: Timeline) -> str:
    unread = [f"not read: {abridge(map(repr, timeline.unread), 6)}"] if timeline.unread else []
    return "; ".join([rows.description, *timeline.remarks, *unread])

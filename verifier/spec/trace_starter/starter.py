"""Reads a log for a model that has no spec yet."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from verifier.core.network.evaluate import evaluate
from verifier.core.onnx.model import Model
from verifier.core.spec.names import abridge, as_runs, canonical
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.spec.variables import Normalization
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.reading import read_rows
from verifier.core.trace.rows import Rows
from verifier.core.trace.titles import Titles
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Progress
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.spec.starter_names import input_names, numbered
from verifier.spec.trace import description_of, in_order
from verifier.spec.trace_starter import columns as choosing
from verifier.spec.trace_starter.columns import Column, LoggedOutput
from verifier.spec.trace_starter.fitting import Enclosure, enclose, held_out_shares

_COMPARED_ROWS, _COMPARED_COLUMNS = 1000, 100
_FAR = 20
"""A value this many times farther out than the middle nine tenths are wide is probably no reading."""

Names = str | Sequence[str] | None
Layout = str | Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class FromTrace(Serialisable):
    """What `init` took from a log."""

    file: Path
    rows: int
    inputs: Sequence[Column]
    outputs: Sequence[LoggedOutput]
    enclosure: Enclosure
    held_out: Sequence[float]
    """For each fifth of the log: the share of it that the same method covers when fitted to the rest."""
    moves: Floats
    """[inputs]: how far each typically moves in one step."""
    layout: Mapping[str, Any]
    """The spec's `trace` section."""
    unconfirmed: Sequence[str]
    notes: Sequence[str]

    json_keys = "file rows inputs outputs assumptions covered held_out unconfirmed notes"

    @property
    def assumptions(self) -> int:
        return len(self.enclosure.relations)

    @property
    def covered(self) -> float | None:
        """The share of all held-out rows that was covered. None for a very short log."""
        return float(np.mean(self.held_out)) if self.held_out else None

    @property
    def coverage_in_words(self) -> str:
        if self.covered is None:
            return "the log is too short to hold rows out"
        mean, last, worst = (
            f"{np.floor(1000 * s + 1e-9) / 10:g}%"
            for s in (self.covered, self.held_out[-1], min(self.held_out))
        )
        return f"{mean} of held-out rows ({last} of the last fifth, {worst} of the worst)"

    def json_extras(self) -> dict[str, object]:
        outputs = [each.column.name for each in self.outputs]
        return {"inputs": [column.name for column in self.inputs], "outputs": outputs}


def from_trace(
    path: Path,
    model: Model,
    statistics: Sequence[Normalization],
    inputs: Names,
    outputs: Names,
    assumptions: int | None,
    layout: Layout,
    progress: Progress | None,
) -> FromTrace:
    """Chooses the columns, encloses their rows, and looks for the model's outputs among the other columns."""
    if assumptions is not None and assumptions < 0:
        raise BadInputError(f"the number of assumptions must be zero or more, not {assumptions}")
    (settings, section), budget = _read_layout(layout), Budget.start(progress=progress)
    try:
        columns = choosing.numeric_columns(path, section, budget)
        named = _named(outputs, "outputs", model.network.output.size, columns, section)
        free = [column for column in columns if column.title not in {each.title for each in named}]
        chosen = _named(inputs, "inputs", model.network.input.size, columns, section)
        graph_names = [name for names in input_names(model.inputs, []) for name in names]
        chosen = chosen or choosing.inputs_by_name(free, graph_names)
        is_guess = not chosen
        chosen = chosen or choosing.guessed_inputs(free, len(graph_names))
        names, titles = {canonical(each.name) for each in chosen}, {each.title for each in chosen}
        if twice := [each.name for each in named if canonical(each.name) in names]:
            raise BadInputError(f"{abridge(twice)} cannot be both an input and an output")
        spare = [c for c in free if c.title not in titles and canonical(c.name) not in names]
        others = named or spare[:_COMPARED_COLUMNS]
        wanted = [Quantity(each.name, each.unit, required=each in chosen) for each in (*chosen, *others)]
        section = section.model_copy(update={"columns": _titles([*chosen, *others], columns)})
        rows = read_rows(path, wanted, section, budget=budget)
        timeline, warnings = in_order(rows, section)
    except BadInputError as error:
        remedy = ". `init` takes that as --layout, without `trace:`" if "`trace: {" in error.problem else ""
        raise BadInputError(error.problem + remedy, path, error.line) from None
    logging.getLogger("verifier").info("%s", description_of(rows, timeline))
    for warning in warnings:
        logging.getLogger("verifier").warning("%s", warning)

    points, logged = np.hsplit(rows.values[timeline.order], [len(chosen)])
    kinds = [each.dtype.kind for each in model.inputs for _ in range(each.size)]
    integers = {i for i, kind in enumerate(kinds) if kind != "f"}
    every = len(points) // _COMPARED_ROWS + 1
    found = _find_outputs(
        model, _normalised(points[::every], statistics), logged[::every], others, bool(named)
    )
    declared = _declared_outputs(found, named, names)
    unconfirmed = [
        f"{each.column.name} is the model's output after {each.steps}, as the log suggests"
        for each in found
        if each and each.steps
    ]
    if is_guess:  # A reproduced output does not settle it: two inputs that move together can be swapped.
        listed = abridge(as_runs(column.name for column in chosen))
        unconfirmed.insert(
            0, f"the model reads the columns {listed}, in this order (`init --inputs` sets them)"
        )
    budget.progress("fitting the ranges and assumptions", 0.0)
    enclosure = enclose(points, integers, assumptions)
    steps = np.abs(np.diff(points, axis=0))[timeline.follows[1:]]
    if titled := _titles([*chosen, *(each.column for each in declared)], columns):
        settings["columns"] = titled
    return FromTrace(
        path,
        len(points),
        chosen,
        declared,
        enclosure,
        held_out_shares(points, integers, assumptions, budget),
        steps.mean(axis=0) if len(steps) else np.zeros(len(chosen)),
        settings,
        unconfirmed,
        [*_notes_on_inputs(rows, chosen), _note_on_outputs(found, bool(statistics))],
    )


def _read_layout(layout: Layout) -> tuple[dict[str, Any], TraceSection]:
    """Reads the keys of a `trace` section, as YAML text with or without its braces, or as a mapping."""
    text = layout.strip() if isinstance(layout, str) else json.dumps(dict(layout or {}))
    try:
        settings = YAML(typ="base", pure=True).load(text if text.startswith("{") else f"{{{text}}}")
        return settings, TraceSection.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
    except YAMLError:
        problem = f"expected keys and values, as in {TraceSection.example}"
    raise BadInputError(f"--layout: {problem}")


def _named(text: Names, key: str, count: int, columns: list[Column], layout: TraceSection) -> list[Column]:
    named = [] if text is None else choosing.named_columns(text, columns, layout)
    if text is not None and len(named) != count:
        raise BadInputError(f"--{key} has {len(named)} name(s), but the model has {count} {key}")
    return named


def _titles(columns: Sequence[Column], logged: Sequence[Column]) -> dict[str, str]:
    """Returns the titles that the reader would not find by the names, among all that are logged."""
    titles = Titles([each.title for each in logged], TraceSection())

    def is_found(column: Column) -> bool:
        found = [logged[c].title for c in titles.find(column.name)]
        return found == [column.title] or (not found and column.name == column.title)

    return {canonical(each.name): each.title for each in columns if not is_found(each)}


def _normalised(points: Floats, statistics: Sequence[Normalization]) -> Floats:
    fed = points.copy()
    for column, each in zip(fed.T, statistics, strict=False):
        low, high = map(float, each.clip or (-np.inf, np.inf))
        column[:] = np.clip((column - float(each.mean)) / float(each.std), low, high)
    return fed


def _find_outputs(
    model: Model, fed: Floats, logged: Floats, columns: Sequence[Column], are_named: bool
) -> list[LoggedOutput | None]:
    with np.errstate(all="ignore"):
        [outputs] = evaluate([model.network.output], fed)
    found = list[LoggedOutput | None]()
    for j, output in enumerate(outputs.T):
        taken = [each.column for each in found if each]
        places = [j] if are_named else [c for c, column in enumerate(columns) if column not in taken]
        is_finite = np.isfinite(output).all()
        found.append(
            choosing.logged_output(output, logged[:, places], [columns[c] for c in places])
            if is_finite
            else None
        )
    return found


def _declared_outputs(
    found: Sequence[LoggedOutput | None], named: Sequence[Column], taken: set[str]
) -> list[LoggedOutput]:
    stem, taken = "y", taken | {each.column.name for each in found if each}
    while taken.intersection(numbered(stem, len(found))):
        stem += "_out"
    plain = named or [Column(name, name, "") for name in numbered(stem, len(found))]
    return [each or LoggedOutput(column, "") for each, column in zip(found, plain, strict=True)]


def _notes_on_inputs(rows: Rows, inputs: Sequence[Column]) -> list[str]:
    notes, constant = [], []
    for column, values in zip(inputs, rows.values.T, strict=False):
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
        farthest = int(np.abs(values - middle).argmax())
        if values[farthest] == middle:
            constant.append(column.name)
        elif abs(values[farthest] - middle) > _FAR * (high - low) > 0:
            notes.append(
                f"{column.name} is {values[farthest]:g} on line {rows.lines[farthest]}, far from its other "
                f"values. If that is no reading, add --layout 'missing: {values[farthest]:g}'."
            )
    if constant:
        notes.append(f"Constant in the log, and so fixed in the spec: {abridge(as_runs(constant))}.")
    return notes


def _note_on_outputs(found: Sequence[LoggedOutput | None], is_normalised: bool) -> str:
    if reproduced := [each.column.name for each in found if each]:
        return (
            f"The model reproduces the logged {abridge(reproduced)} to within 1%, which bears out its inputs."
        )
    remedy = "" if is_normalised else " If the model was trained on normalised inputs, add --normalize FILE."
    return f"No column repeats the model's output, so the log cannot confirm the order of the inputs.{remedy}"

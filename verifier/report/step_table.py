"""A trajectory's values as a table of text. An audit stores this text, so it is part of that format."""

from collections.abc import Iterator, Mapping, Sequence

from verifier.core.spec.faults import READING
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Spec
from verifier.report.phrases import LINE_WIDTH
from verifier.spec.units import Units

_MOST_STEPS = 24


def step_table(
    steps: Sequence[Mapping[str, float]],
    ends_between: bool = False,
    most: int = _MOST_STEPS,
    digits: int = 9,
    spec: Spec | None = None,
) -> Iterator[tuple[str, str]]:
    """Yields the table as rows without a label. Of many steps, only the first and the last are shown.

    With a spec, each name has its unit, and each step its time if the spec gives that.
    """
    last = len(steps) - 1
    shown = [step for step in range(last + 1) if min(step, last - step) < most // 2]
    variables = Units.of(spec).variables.values() if spec else ()
    units = {name: each.unit for each in variables for name in (each.name, READING.format(each.name))}
    length = spec.step if spec and spec.step and spec.step.unit and last else None
    names = (f"{name}, {units[name]}" if units.get(name) else name for name in steps[0])
    columns = [["step", *([f"time, {length.unit}"] if length else []), *names]]
    for step in shown:
        values, before = steps[step], "before " * (ends_between and step == last)
        titles = [f"{before}{step}", *([before + write_number(step * length.length)] if length else [])]
        columns.append(
            [
                *titles,
                *(f"{values[name]:.{digits}g}" if values.get(name) is not None else "" for name in steps[0]),
            ]
        )
    yield "", "\n\n".join(_blocks(columns))
    if len(shown) <= last:
        yield "", "The steps in between are in the JSON."


def _blocks(columns: Sequence[Sequence[str]]) -> Iterator[str]:
    """Sets the steps side by side, and starts a new block where they would not fit."""
    names, *steps = ([cell.ljust(max(map(len, column)) + 2) for cell in column] for column in columns)
    each = max((LINE_WIDTH - len(names[0])) // max(len(step[0]) for step in steps), 1)
    for first in range(0, len(steps), each):
        rows = zip(names, *steps[first : first + each], strict=True)
        yield "\n".join("".join(row).rstrip() for row in rows)

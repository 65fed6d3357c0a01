"""A trajectory's values as a table of text. An audit stores this text, so it is part of that format."""

from collections.abc import Iterator, Mapping, Sequence

_MOST_STEPS = 24
_MOST_WIDTH = 64
"""Of a block of steps, which leaves room for the labels on an 80-column terminal."""


def step_table(
    steps: Sequence[Mapping[str, float]], ends_between: bool = False, most: int = _MOST_STEPS, digits: int = 9
) -> Iterator[tuple[str, str]]:
    """Yields the table as rows without a label. Of many steps, only the first and the last are shown."""
    last = len(steps) - 1
    shown = [step for step in range(last + 1) if min(step, last - step) < most // 2]
    columns = [["step", *steps[0]]]
    for step in shown:
        values, title = steps[step], f"before {step}" if ends_between and step == last else str(step)
        columns.append(
            [title, *(f"{values[name]:.{digits}g}" if name in values else "" for name in steps[0])]
        )
    yield "", "\n\n".join(_blocks(columns))
    if len(shown) <= last:
        yield "", "The steps in between are in the JSON."


def _blocks(columns: Sequence[Sequence[str]]) -> Iterator[str]:
    """Sets the steps side by side, and starts a new block where they would not fit."""
    names, *steps = ([cell.ljust(max(map(len, column)) + 2) for cell in column] for column in columns)
    each = max((_MOST_WIDTH - len(names[0])) // max(len(step[0]) for step in steps), 1)
    for first in range(0, len(steps), each):
        rows = zip(names, *steps[first : first + each], strict=True)
        yield "\n".join("".join(row).rstrip() for row in rows)

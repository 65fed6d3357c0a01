"""Works out the panels for a limit on two outputs together, such as a rating circle."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.report.counterexample.case import Line
from verifier.report.counterexample.panel import CLOSE_UP, ROOM, Panel, widened
from verifier.report.counterexample.subject import Subject
from verifier.report.miss_figure import LEAST_MISS
from verifier.report.phrases import amount
from verifier.report.style import printable
from verifier.runtime.arrays import Floats

# Tuning
_PLACES, _SAMPLES = 321, 128
_ANGLES, _RADII, _REFINEMENTS = (
    np.linspace(0, 2 * np.pi, 48, endpoint=False),
    np.geomspace(1e-11, 1e3, 141),
    3,
)
_MARGIN = 0.12


def in_plane(subject: Subject, line: Line) -> Iterator[Panel]:
    """Yields the plane, with about all values that the outputs take, and a close-up of a slight miss."""
    case, columns, limit = subject.case, subject.limited, subject.limit
    points = line.at(np.union1d(line.places(_PLACES), np.outer([-1, 1], _RADII[_RADII < 1])))
    curve, at = case.rows_at(points)[:, columns], case.row[columns]

    def margins(pairs: Floats) -> Floats:
        rows = np.tile(case.row, (len(pairs), 1))
        rows[:, columns] = pairs
        return subject.requirement.margins(rows)

    seen = np.vstack([at, curve, case.rows_at(case.covered.sample(_SAMPLES))[:, columns]])
    scales = np.diff([widened(values, 0) for values in seen.T]).ravel()
    step = _step_to_limit(margins, at, scales)
    allowed = at if step is None else at + step * scales
    x_view, y_view = (widened(values, _MARGIN) for values in np.vstack([seen, allowed]).T)
    whole = Panel(
        case.variables[columns[0]],
        case.variables[columns[1]],
        curve,
        (at[0], at[1]),
        None if step is None else (allowed[0], allowed[1]),
        _miss_text(limit),
        margins,
        is_covered=case.covered.contains(points),
        x_view=x_view,
        y_view=y_view,
    )
    has_dots = subject.reads_only(*columns) and not case.found.faults
    yield replace(whole, logged=(case.entry_of(columns[0]), case.entry_of(columns[1])) if has_dots else None)
    if step is not None and limit.margin and (distance := np.hypot(*step)) < LEAST_MISS:
        low, high = (at + sign * (1 + ROOM) * distance * scales for sign in (-1, 1))
        yield replace(whole, title=CLOSE_UP, x_view=(low[0], high[0]), y_view=(low[1], high[1]))


def _miss_text(limit: LimitMargin) -> str:
    """Words the miss. One of a squared quantity, as on a circle, is given for its root."""
    size, unit = -limit.margin, limit.unit
    if unit.endswith("²") and unit[:-1].isalpha() and min(limit.value or 0, limit.bound or 0) > 0:
        size, unit = abs(math.sqrt(limit.value or 0) - math.sqrt(limit.bound or 0)), unit[:-1]
    return f"missed by\n{printable(amount(size, unit))}" if size else "not allowed"


def _step_to_limit(margins: Callable[[Floats], Floats], at: Floats, scales: Floats) -> Floats | None:
    """Searches rays from a point for the shortest step that meets the limit, in units of `scales`."""
    rays, radii = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), _RADII
    for _ in range(_REFINEMENTS):
        steps = (radii[:, None, None] * rays).reshape(-1, 2)
        if not (holds := margins(at + steps * scales) >= 0).any():
            return None
        ring = int(holds.argmax()) // len(rays)
        radii = np.linspace(radii[max(ring - 1, 0)], radii[ring], 16)
    return np.asarray(steps[holds.argmax()])

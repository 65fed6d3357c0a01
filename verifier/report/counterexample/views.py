"""Chooses the panels for a missed limit, and works out those along a line of states or readings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from verifier.core.spec.kinds import Slope
from verifier.core.spec.names import abridge, as_runs
from verifier.core.spec.spec import Variable
from verifier.report.counterexample.case import Line
from verifier.report.counterexample.panel import CLOSE_UP, ROOM, Panel, widened
from verifier.report.counterexample.plane import in_plane
from verifier.report.counterexample.subject import Subject
from verifier.report.limits import Limits, Span, nearest_allowed
from verifier.report.miss_figure import LEAST_MISS, is_on_limit, overshoot
from verifier.report.phrases import amount
from verifier.report.style import printable
from verifier.runtime.arrays import Floats

# Tuning
_PLACES = 321
_MOST_EDGES, _EDGE_PLACES = 8, 16
"""Where `when` begins or ends to apply, the line gets more places."""
_NEAR_PLACES = np.geomspace(1e-11, 1, 111)
_LEAST_WIDTH = 0.04
"""A fault that takes up less of a panel's width gets a close-up."""
_MOST_NAMED, _DIGITS = 6, 5


def views_of(subject: Subject) -> tuple[list[Panel], str] | None:
    """Returns the panels and their caption."""
    if (across := subject.across()) is None:
        return None
    line = subject.case.line_along(across)
    panels = [*(in_plane(subject, line) if subject.is_in_plane else _along_line(subject, line, across))]
    if len(panels) > 1:
        panels[0] = replace(panels[0], title="Across the range", miss="")
    return panels, " ".join(_caption(subject, line, across, panels))


def _caption(subject: Subject, line: Line, across: int, panels: list[Panel]) -> Iterator[str]:
    case, varied = subject.case, subject.case.variables[across]
    low, high = np.sort(case.rows_at(line.ends)[:, across]).tolist()
    span = f"from {amount(low, '', _DIGITS - 1)} to {amount(high, printable(varied.unit), _DIGITS - 1)}"
    span = span if np.isfinite(high - low) else "through its range"
    yield f"{_what_is_plotted(subject)}, as {varied.name} goes {span}."
    yield from _other_inputs(subject, line, across)
    if case.found.faults:
        yield "The failed sensors keep their wrong readings."
    if any(panel.other_side for panel in panels):
        together = ", all together" if (case.true_readings != case.wrong_readings).sum() > 1 else ""
        yield f"Beside it, the readings in the failing state go from true to wrong{together}."
    yield "The orange dot is the failing case; other states may fail by more."


def _other_inputs(subject: Subject, line: Line, across: int) -> Iterator[str]:
    """Says which inputs move with the varied quantity, and at which values the rest stand."""
    case, is_moved = subject.case, (line.ends != line.middle).any(axis=0)
    others = [
        i for i, each in enumerate(case.spec.inputs) if i != across and each.name not in case.irrelevant
    ]
    if moved := [case.variables[i].name for i in others if is_moved[i]]:
        why = (
            "Changed from the failing case so as to move it"
            if across >= len(is_moved)
            else "Moving with it, as the assumptions require"
        )
        yield f"{why}: {abridge(as_runs(moved), _MOST_NAMED)}."
    still = [(case.variables[i], float(line.middle[i])) for i in others if not is_moved[i]]
    if len(still) > _MOST_NAMED:
        yield f"The other {len(still):,} inputs stay as in the failing case."
    elif still:
        values = (f"{each.name} = {amount(x, printable(each.unit), _DIGITS)}" for each, x in still)
        yield f"Held as in the failing case: {', '.join(values)}."


def _what_is_plotted(subject: Subject) -> str:
    if subject.is_in_plane:
        return "The setpoints " + " and ".join(subject.case.variables[each].name for each in subject.limited)
    if subject.column is None or subject.output is None:
        return "The limited quantity"
    if isinstance(subject.symbol, Slope):
        return "The policy's gain (change of setpoint per change of measurement)"
    setpoint = f"setpoint {subject.case.spec.output_names[subject.output]}"
    return (
        f"How far the failing case's sensor errors move the {setpoint}"
        if subject.symbol
        else f"The {setpoint}"
    )


def _along_line(subject: Subject, line: Line, across: int) -> Iterator[Panel]:
    case, (first, last) = subject.case, _failing_stretch(subject, line)
    room = ROOM * (last - first)
    close = line.places(_PLACES // 2, (first - room, last + room))
    places = np.union1d(line.places(_PLACES), close)
    applies = subject.requirement.scores(case.rows_at(line.at(places)))[0] >= 0
    edges = np.flatnonzero(applies[1:] != applies[:-1])[:_MOST_EDGES]
    places = np.union1d(places, np.linspace(places[edges], places[edges + 1], _EDGE_PLACES))
    whole = _line_panel(subject, line, across, places)
    logged = case.entry_of(across), case.entry_of(subject.limited[0])
    has_dots = (
        subject.reads_only(across, subject.limited[0]) and subject.column is not None and not subject.symbol
    )
    yield replace(whole, logged=logged if has_dots and not case.found.faults else None)

    is_low = _is_low(whole)
    if between := _between_readings(subject, whole):
        yield between
    is_near = (close.min() <= places) & (places <= close.max())
    x = whole.curve[:, 0]
    is_narrow = np.ptp(x[(first <= places) & (places <= last)]) < _LEAST_WIDTH * np.ptp(x)
    if (is_low and _is_low(between) if between else is_low or is_narrow) and np.ptp(x[is_near]):
        assert isinstance(whole.limits, Limits)
        assert whole.is_covered is not None
        near = replace(
            whole,
            title=CLOSE_UP,
            curve=whole.curve[is_near],
            is_covered=whole.is_covered[is_near],
            sound_curve=None,
            limits=replace(whole.limits, x=x[is_near], forbidden=whole.limits.forbidden[is_near]),
            x_view=widened(x[is_near], 0.03),
        )
        if near.allowed and not is_on_limit(near.case[1], near.allowed[1]):
            ends = np.array([near.case[1], near.allowed[1]])
            shown = ends if _is_low(near) else np.append(ends, near.curve[:, 1])
            near = replace(near, y_view=widened(shown, ROOM if _is_low(near) else 0.2))
        yield near


def _line_panel(subject: Subject, line: Line, across: int, places: Floats) -> Panel:
    case, points = subject.case, line.at(places)
    rows = case.rows_at(points)
    rows[is_case := places == 0] = case.row
    x, y = (points if across < points.shape[1] else rows)[:, across], subject.values(rows)
    ends, at = subject.forbidden(rows), (case.row[across], float(y[is_case][0]))
    edge = None if subject.variable.values else nearest_allowed(ends[is_case][0], at[1])
    sound, states = None, rows[:, : points.shape[1]]
    if case.found.faults and subject.column is not None and (output := subject.output) is not None:
        sound = np.column_stack([x, case.sound_outputs_at(states)[:, output]])
    name = "with the faulty readings" if case.found.faults else "policy"
    return Panel(
        case.variables[across],
        subject.variable,
        np.column_stack([x, y]),
        at,
        None if edge is None else (at[0], edge),
        overshoot(at[1], edge, subject.variable.unit, subject.is_gain),
        Limits("", x, ends, is_discrete=bool(subject.variable.values)),
        curve_name=name,
        is_covered=case.covered.contains(states) | is_case,
        sound_curve=sound,
    )


def _failing_stretch(subject: Subject, line: Line) -> Span:
    """Finds the nearest places on each side of the counterexample at which the limit is met."""
    places = np.concatenate([-_NEAR_PLACES, _NEAR_PLACES])
    holds = subject.requirement.margins(subject.case.rows_at(line.at(places))).reshape(2, -1) >= 0
    holds[:, -1] = True
    before, after = _NEAR_PLACES[holds.argmax(axis=1)].tolist()
    return max(-before, line.span[0]), min(after, line.span[1])


def _is_low(panel: Panel) -> bool:
    """Tells whether the miss is too small a share of the panel's height to be seen."""
    if panel.allowed is None or is_on_limit(panel.case[1], panel.allowed[1]):
        return False
    low, high = widened(np.append(panel.curve[:, 1], panel.allowed[1]), 0)
    return abs(panel.case[1] - panel.allowed[1]) < LEAST_MISS * (high - low)


def _between_readings(subject: Subject, whole: Panel) -> Panel | None:
    """Shows the setpoint from the true readings to the wrong ones, in the failing state."""
    case, output = subject.case, subject.output
    true, wrong = case.true_readings, case.wrong_readings
    if output is None or subject.column is None or (main := case.main_reading(output)) is None:
        return None
    shares = np.concatenate([np.linspace(-0.25, 0, 25), np.linspace(0, 1, 100), np.linspace(1, 1.25, 25)])
    readings = true + shares[:, None] * (wrong - true)
    y = case.outputs_for(readings)[:, output]
    before = float(y[shares == 0][0])
    x, reading, variable = readings[:, main], case.readings[main], case.spec.outputs[output]
    shift = before if subject.symbol else 0.0
    ends = subject.forbidden(case.row[None]) + shift
    return Panel(
        Variable(f"{reading.name} as the policy reads it", reading.unit),
        variable,
        np.column_stack([x, y]),
        (wrong[main], whole.case[1] + shift),
        whole.allowed and (wrong[main], whole.allowed[1] + shift),
        whole.miss,
        Limits("", x[[0, -1]], np.repeat(ends, 2, axis=0), is_discrete=bool(subject.variable.values)),
        title="In the failing state",
        curve_name=whole.curve_name,
        other_side=((true[main], before), "true reading"),
    )

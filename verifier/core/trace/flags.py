"""Finds the columns without a role that may mark bad readings or episodes, by what they hold."""

import numpy as np

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.numbers import truth
from verifier.core.trace.rows import Rows
from verifier.core.trace.table import setting
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

_RAISED_SHARE, _MOST_CODES = 0.25, 8
"""A flag differs from its usual value in at most this share of the rows, and has at most so many values."""
_JUMP, _COMPARED_STEPS = 3, 20_000
"""A jump is this many times as long as the moves of nine in ten other steps."""


def check_flags(
    rows: Rows, layout: TraceSection, order: Indices | None = None, follows: Flags | None = None
) -> list[str]:
    """Refuses a flag without a role if the readings jump where it is raised, and warns of the others.

    They jump into a bad reading and out of it, and on one side of an episode's mark. `order` sorts the rows,
    and `follows` flags the steps. Without them the rows are mere points, so episodes do not matter.
    """
    order, warnings = np.arange(len(rows.lines)) if order is None else order, []
    is_step = np.ones(len(order) - 1, bool) if follows is None else follows[1:]
    for title in rows.table.unplaced:
        cells = rows.table.others[title]
        if len({*cells.sample}) > _MOST_CODES or len(texts := cells.coded[1]) > _MOST_CODES:
            continue
        codes = cells.coded[0][rows.kept][order]
        is_raised = codes != (usual := np.bincount(codes).argmax())
        changes, before, after = is_step & (np.diff(codes) != 0), is_raised[:-1], is_raised[1:]
        if is_raised.mean() > _RAISED_SHARE or not changes.any():
            continue
        edges = [
            edge for edge in (changes & ~before, changes & ~after, changes & before & after) if edge.any()
        ]
        sides = [jumping(rows, order, edge, is_step & ~changes).any() for edge in edges]
        line, mark = int(rows.lines[order[is_raised.argmax()]]), "first" if is_raised[0] else "done"
        remedy = (
            f"in the spec, write {setting('quality', title, good=texts[usual])} if it marks bad readings, "
            f"{setting(mark, title)} if it marks episodes, or else {setting('ignore', title)}"
        )
        may_be_bad, may_end = layout.quality is None, follows is not None and layout.done is None
        if (may_be_bad and all(sides[:2])) or (may_end and any(sides)):
            raise BadInputError(
                f"the column {title!r} flags this row, and the readings jump; {remedy}", line=line
            )
        # Longer words are notes, or modes of operation.
        is_flag = all(len(text) < 4 or truth(text) is not None for text in texts)
        if may_be_bad and is_flag and len(edges) > 1:
            count = f"{np.count_nonzero(is_raised):,} of the rows that were read, the first on line {line}"
            warnings.append(f"{rows.path}: the column {title!r} flags {count}; {remedy}")
    return warnings


def jumping(rows: Rows, order: Indices, steps: Flags, others: Flags) -> Flags:
    """Tells of each required quantity that moves whether it jumps in most of these steps, unlike in others.

    Where nothing moves, nothing speaks against a jump either.
    """

    def moves(flags: Flags) -> Floats:
        starts = np.flatnonzero(flags)[:: np.count_nonzero(flags) // _COMPARED_STEPS + 1]
        return np.abs(rows.values[order[starts + 1]] - rows.values[order[starts]])[:, rows.required]

    if not others.any():
        return np.zeros(1, bool)
    own, usual = np.median(moves(steps), axis=0), np.quantile(moves(others), 0.9, axis=0)
    is_moving = own + usual > 0
    return (own > _JUMP * usual)[is_moving] if is_moving.any() else np.ones(1, bool)

"""Proves envelopes: for `bounds` until they are as tight as was asked, for an audit with a fixed effort."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from verifier.checking.envelopes.draft import Draft, NoEnvelopeError, draft
from verifier.checking.envelopes.edges import SIGNS
from verifier.checking.envelopes.fitting import LAST_WITHIN_LIMITS, LEVELS
from verifier.checking.envelopes.pieces import PieceProver, PieceState, Subject, Tightening
from verifier.checking.envelopes.results import Envelope, EnvelopePiece, Points
from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.envelopes import EnvelopeQueries
from verifier.core.spec.spec import Spec
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError, SolverError
from verifier.runtime.processes import ProcessPool

# Tuning: no verdict's soundness depends on these.
_LEAST_GAP, _MOST_GAP = 0.001, 0.25
_WORK, _BOXES = 4e6, (60, 400)
"""A first try gets this work over the policy's weights as its subproblems, within these limits."""
_BOXES_PER_ROW, _MOST_ROWS = 0.2, 2000
"""Near a trace it gets more."""
_EXTENT_TRIES, _GROWTH = 8, 4
_DRAFT_SHARE = 0.5
_MOST_EXCESS = 0.25
"""Of the output's range. An audit leaves out lines that are farther from the values reached, on average."""
_TOO_LOOSE = "what could be proved with the effort allowed is too loose to say anything"
_DIGITS = 7
"""Of a value reached."""


@dataclass(frozen=True)
class Found:
    """A draft, and what has become of its pieces."""

    draft: Draft
    pieces: Sequence[PieceState]

    @property
    def reached(self) -> tuple[Points, Points]:
        """The x and y of the lowest and of the highest states found, in the order of x."""
        sides = [side.tolist() for side in self.draft.reached]
        for state in self.pieces:
            stretch = state.stretch
            for x, y in state.found:
                at = stretch.reached[:, np.abs(stretch.x - x).argmin()] * SIGNS
                sides[int(np.abs(at - y).argmin())].append([x, y])
        low, high = (sorted({(_shortened(x), _shortened(y)) for x, y in side}) for side in sides)
        return low, high


def _shortened(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}") + 0.0


def tightened_envelopes(spec: Spec, against: str, gap: float, budget: Budget) -> dict[str, Envelope]:
    """Proves each output's envelope, in rounds of growing effort. An unproved piece has infinite lines."""
    queries = EnvelopeQueries(spec, spec.output_names[0], against)
    if (across := queries.across).values:
        raise BadInputError(f"{across.name} is discrete; choose an input with a range")
    boxes, gap = _first_boxes(spec), float(np.clip(gap, _LEAST_GAP, _MOST_GAP))
    new_prover = partial(PieceProver, spec, budget.seed, certifies=False)
    with ProcessPool(new_prover(), budget, new_prover) as pool:
        drafts, drafting = dict[str, Draft | str](), budget.share(_DRAFT_SHARE)
        for k, name in enumerate(spec.output_names):
            share = drafting.share(1 / (len(spec.outputs) - k))
            try:
                drafts[name] = draft(pool, Subject(name, against), gap, _EXTENT_TRIES * boxes, share)
            except (NoEnvelopeError, RejectedError, SolverError) as error:
                drafts[name] = str(error)
        usable = [each for each in drafts.values() if isinstance(each, Draft)]
        states = [
            state
            for each in usable
            for state in _probed(pool.context, each, boxes, range(len(LEVELS)), budget)
        ]
        while (open_ := [k for k, state in enumerate(states) if _is_open(state)]) and not budget.spent:
            tasks = [Tightening(states[k], boxes) for k in open_]
            if len(tasks) > pool.size:
                done = pool.map("envelopes", _on_one_core, budget, tasks)
            else:
                budget.progress("envelopes", 1 - len(tasks) / len(states))
                done = [pool.context.tighten(replace(budget, progress=Budget.progress), t) for t in tasks]
            for k, state in zip(open_, done, strict=True):
                states[k] = state
            boxes *= _GROWTH
    return {
        name: _as_result(queries, Found(each, [state for state in states if state.subject == each.subject]))
        if isinstance(each, Draft)
        else Envelope(across.name, across.unit, [], [], [], each)
        for name, each in drafts.items()
    }


def _as_result(queries: EnvelopeQueries, found: Found) -> Envelope:
    pieces, anything = [], ((-math.inf, -math.inf), (math.inf, math.inf))
    for state in found.pieces:
        low, high = (state.proved.lines or (None, None)) if state.proved else anything
        start, end = state.stretch.x[:2].tolist()
        pieces.append(EnvelopePiece(start, end, low, high, state.proved is not None and state.level == 0))
    reason = next((state.reason for state in found.pieces if not state.proved and state.reason), "")
    across = queries.across
    return Envelope(across.name, across.unit, pieces, *found.reached, reason, queries.is_unbounded)


def certified_envelope(spec: Spec, subject: Subject, gap: float, budget: Budget) -> Found:
    """Certifies every piece on one core, with a fixed effort. Raises `NoEnvelopeError` if it cannot."""
    budget, boxes = budget.single_core(), _first_boxes(spec)
    prover = PieceProver(spec, budget.seed, certifies=True)
    drafted = draft(ProcessPool(prover, budget), subject, gap, _EXTENT_TRIES * boxes, budget)
    middle = drafted.pieces[position := len(drafted.pieces) // 2]
    of_use = sum(level.share_of_room is not None and level.gaps * gap <= _MOST_EXCESS for level in LEVELS)
    states = _probed(prover, drafted, boxes, range(len(LEVELS) if middle.scale.actions else of_use), budget)
    for k in sorted(range(len(states)), key=lambda k: k != position):
        if k != position or not (states[k].proved or states[k].needs_effort):
            states[k] = prover.tighten(budget, Tightening(states[k], boxes))
        if budget.spent or states[k].proved is None:
            raise NoEnvelopeError(budget.reason_as_clause if budget.spent else states[k].reason or _TOO_LOOSE)
    if _mean_excess(states) > _MOST_EXCESS:
        raise NoEnvelopeError(_TOO_LOOSE)
    return Found(drafted, states)


def _first_boxes(spec: Spec) -> float:
    rows = min(spec.domain.near.count, _MOST_ROWS) * _BOXES_PER_ROW if spec.domain.near else 0
    return float(np.clip(_WORK / max(spec.parameter_count, 1), *_BOXES)) + rows


def _probed(
    prover: PieceProver, drafted: Draft, boxes: float, levels: range, budget: Budget
) -> list[PieceState]:
    """Proves the middle piece. The others begin at its level, which spares them tries that would fail."""
    middle, quiet = len(drafted.pieces) // 2, replace(budget, progress=Budget.progress)
    probe = prover.tighten(quiet, Tightening(drafted.pieces[middle], boxes, levels))
    level = min(probe.level if probe.proved else levels[-1], LAST_WITHIN_LIMITS)
    return [probe if k == middle else replace(state, level=level) for k, state in enumerate(drafted.pieces)]


def _on_one_core(prover: PieceProver, budget: Budget, task: Tightening) -> PieceState:
    return prover.tighten(budget.single_core(), task)


def _is_open(state: PieceState) -> bool:
    return state.needs_effort and (state.proved is None or state.level > 0)


def _mean_excess(states: Sequence[PieceState]) -> float:
    """Returns the lines' mean distance from the values reached, as a share of the output's range.

    Where a line keeps a limit of the spec, it says what matters however far it is, and counts as tight.
    """
    excesses, widths = [], []
    for state in states:
        stretch, piece = state.stretch, state.proved
        if piece and piece.lines:
            signed = np.array(piece.lines) * np.array(SIGNS)[:, None]
            lines = np.array([np.interp(stretch.x, stretch.x[:2], line) for line in signed])
            keeps_limit = np.isfinite(stretch.limits) & (
                lines <= stretch.limits + 2 * float(state.scale.step)
            )
            excesses.append(np.where(keeps_limit, 0, lines - stretch.reached).mean())
            widths.append(piece.end - piece.start)
    return float(np.average(excesses, weights=widths)) / states[0].scale.height

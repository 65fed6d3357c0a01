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


def tightened_envelopes(
    spec: Spec, outputs: Sequence[str], against: str, gap: float, budget: Budget
) -> dict[str, Envelope]:
    """Proves these outputs' envelopes as tightly as time allows. An unproved piece has infinite lines."""
    new_prover = partial(PieceProver, spec, budget.seed, certifies=False)
    prover, subjects = new_prover(), [Subject(name, against) for name in outputs]
    queries, *_ = map(prover.queries, subjects)
    if (across := queries.across).values:
        raise BadInputError(f"{across.name} is discrete; choose an input with a range")
    boxes, gap = _first_boxes(spec), float(np.clip(gap, _LEAST_GAP, _MOST_GAP))
    drafts, results, drafting = list[Draft](), dict[str, Envelope](), budget.share(_DRAFT_SHARE)
    with ProcessPool(prover, budget, new_prover) as pool:
        for k, subject in enumerate(subjects):
            share = drafting.share(1 / (len(subjects) - k))
            try:
                drafts.append(draft(pool, subject, gap, _EXTENT_TRIES * boxes, share))
            except (NoEnvelopeError, RejectedError, SolverError) as error:
                results[subject.output] = Envelope(across.name, across.unit, [], [], [], str(error))
        states = _in_rounds(pool, drafts, boxes, budget)
    for each in drafts:
        own = [state for state in states if state.subject == each.subject]
        results[each.subject.output] = _as_result(queries, Found(each, own))
    return results


def _in_rounds(
    pool: ProcessPool[PieceProver], drafts: Sequence[Draft], boxes: float, budget: Budget
) -> list[PieceState]:
    """Proves the middle pieces, then all at their levels, then the loose ones with ever more effort."""

    def run(tasks: list[Tightening]) -> list[PieceState]:
        if len(tasks) >= pool.size:
            return pool.map("envelopes", _on_one_core, budget, tasks)
        budget.progress("envelopes", 0.0)  # Too few for the processes, so each search takes all threads.
        return [pool.context.tighten(replace(budget, progress=Budget.progress), task) for task in tasks]

    probes = run([Tightening(_middle(each), boxes) for each in drafts])
    states = [
        state for each, probe in zip(drafts, probes, strict=True) for state in _after_probe(each, probe)
    ]
    is_first = True
    while (open_ := [k for k, state in enumerate(states) if _is_open(state)]) and not budget.spent:
        tasks = [Tightening(states[k], boxes, range(states[k].level * is_first, len(LEVELS))) for k in open_]
        for k, state in zip(open_, run(tasks), strict=True):
            states[k] = replace(state, needs_effort=state.needs_effort or is_first)
        boxes, is_first = boxes if is_first else boxes * _GROWTH, False
    return states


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
    middle = _middle(drafted)
    of_use = sum(level.share_of_room is not None and level.gaps * gap <= _MOST_EXCESS for level in LEVELS)
    probe = prover.tighten(budget, Tightening(middle, boxes, range(of_use)))
    if probe.proved is None and probe.needs_effort and not middle.scale.actions:
        raise NoEnvelopeError(budget.reason_as_clause if budget.spent else _TOO_LOOSE)
    states = []
    for state in _after_probe(drafted, probe):
        states.append(state if state.proved else prover.tighten(budget, Tightening(state, boxes)))
        if budget.spent or states[-1].proved is None:
            raise NoEnvelopeError(
                budget.reason_as_clause if budget.spent else states[-1].reason or _TOO_LOOSE
            )
    if _mean_excess(states) > _MOST_EXCESS:
        raise NoEnvelopeError(_TOO_LOOSE)
    return Found(drafted, states)


def _first_boxes(spec: Spec) -> float:
    rows = min(spec.domain.near.count, _MOST_ROWS) * _BOXES_PER_ROW if spec.domain.near else 0
    return float(np.clip(_WORK / max(spec.parameter_count, 1), *_BOXES)) + rows


def _middle(drafted: Draft) -> PieceState:
    return drafted.pieces[len(drafted.pieces) // 2]


def _after_probe(drafted: Draft, probe: PieceState) -> list[PieceState]:
    """Starts the other pieces at the level of the middle one, which spares them tries that would fail."""
    level = min(probe.level if probe.proved or not probe.needs_effort else len(LEVELS), LAST_WITHIN_LIMITS)
    return [probe if state is _middle(drafted) else replace(state, level=level) for state in drafted.pieces]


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

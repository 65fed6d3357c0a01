"""Brackets each bus's voltage: a search reaches the ends, and queries on many buses prove limits beyond them.

The limits begin loose and are tightened, so what is proved stands whenever the work stops. A limit counts
only once its certificate has passed the checker. Effort is counted in subproblems, so it is repeatable.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.certificate.statement import fingerprint, statement_of
from verifier.core.encodings.bus_voltages import SIGNS, BusVoltages, has_steady_states
from verifier.core.encodings.obligations import check_obligation
from verifier.core.query.query import Query
from verifier.core.spec.spec import Spec
from verifier.prover.branching.search import SearchOutcome
from verifier.prover.proof_log.search import RecordingSearch, TooLongError
from verifier.prover.undefined_points import check_definedness
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.errors import ContradictionError, SolverError
from verifier.strategies.steady_state.extremes import Extremes

GAP = 0.003
"""In pu. An end is closed if its proved limit is this near to the voltage reached."""
DECIMALS = 4
"""Of a limit."""

# Tuning: no verdict's soundness depends on these. Gaps are in pu.
_FIRST_GAP, _LOOSE_GAP, _MIDDLE_GAP, _TIGHT_GAP = 0.1, 0.03, 0.015, 0.001
_WIDTH_SHARE = 0.4
"""A bus near the supply has a narrow range, and a gap of this share of it is easy to prove."""
_SLACK_GAP = 1.01e-4
"""An external grid's voltage is given, so it needs only room to be rounded."""
_TOLERANCE = 3e-5
"""A voltage must rise by more than this before its limit is aimed at again."""
_NEWTON_ERROR = 1e-6
"""A state that Newton's method has found may lie this far beyond a true limit."""
_WORK, _BOXES = 8e5, (20, 600)
"""A quick try gets this work over the inputs and the buses as its subproblems, within these limits."""
_LOOSE_TRIES, _EXTREME_TRIES = 4, 10
"""The effort for a loose limit and for the grid's extreme, in quick tries."""
_GROUP_TRIES = 2
"""The same for all groups of buses together."""
_TIGHT_BOXES = 100
"""The tight gap is tried only if a quick try has so many subproblems."""
_GROUP = 8
_FIRST_SLICE, _MOST_RESTARTS, _DEFINEDNESS_BOXES = 40, 8, 3000


@dataclass(frozen=True)
class Proof:
    """A certificate for limits on the voltages of some buses, all at one end of their ranges."""

    end: int
    limits: Mapping[int, float]
    """By the bus's index."""
    certificate: bytes


class BusRanges:
    """Arrays are [end, bus], and hold each voltage times its end's sign, so all limits are upper ones."""

    def __init__(self, spec: Spec, budget: Budget, keeps_proofs: bool = False) -> None:
        """Searches the steady states. If the plant has none, or none is found, it takes the whole domain."""
        assert spec.grid is not None
        assert spec.plant is not None
        grid, count = spec.grid.grid, len(spec.grid.grid.buses)
        for at_rest in dict.fromkeys([has_steady_states(spec), False]):
            self.voltages = voltages = BusVoltages(spec, at_rest)
            is_updated = np.isin(np.arange(voltages.states.domain.size), spec.plant.updated) & at_rest
            self._extremes = Extremes(voltages.states, voltages.node, count, is_updated)
            self._extremes.search(budget)
            if np.isfinite(self.reached).all() or budget.spent:
                break
        self.proved, self.proofs = np.full((2, count), np.inf), list[Proof]()
        self._keeps_proofs, self._all = keeps_proofs, np.arange(count)
        self._is_slack = np.isin([*grid.buses.values()], [slack.node for slack in grid.slacks])
        self.unproved_because = self._obstacle(budget)

    @property
    def reached(self) -> Floats:
        return self._extremes.best.reshape(2, -1)

    @property
    def is_closed(self) -> Flags:
        return np.asarray(self.proved <= self.reached + GAP)

    def _obstacle(self, budget: Budget) -> str:
        """Says what rules out any proof."""
        query = self.voltages.query(0, {self.voltages.buses[0]: 0.0})
        checker = WitnessChecker.for_query(query)
        with suppress(SolverError, MemoryError):
            if reason := check_definedness(query.input, checker, budget, _DEFINEDNESS_BOXES).reason:
                return reason
        is_found = np.isfinite(self.reached).all() or budget.spent
        return "" if is_found else "no state was found that meets the assumptions"

    def assume(self, limits: Iterable[tuple[int, int, Fraction]]) -> None:
        """Takes in limits (end, bus, limit) that are proved elsewhere."""
        for end, bus, limit in limits:
            position, scale = self.voltages.buses.index(bus), 10**DECIMALS
            rounded = math.ceil(SIGNS[end] * limit * scale) / scale
            self.proved[end, position] = min(self.proved[end, position], rounded)

    def prove_cheaply(self, budget: Budget, extreme_tries: int = _EXTREME_TRIES) -> None:
        """Proves what a fixed effort can: loose limits, the grid's extremes, and then each bus's.

        If `close` follows, one quick try at the extremes is enough, since a failed one is work lost.
        """
        for gap, tries in ((_FIRST_GAP, _LOOSE_TRIES), (GAP, 1), (_LOOSE_GAP, _LOOSE_TRIES)):
            for end in (1, 0):
                self._prove(end, self._all, gap, tries, budget)
        is_easy = [row.all() and self._boxes(len(row)) >= _TIGHT_BOXES for row in self.is_closed]
        for end in (1, 0):
            # A property may have brought the extreme near already, and the rest would cost as much again.
            if self.proved[end].max() > self.reached[end].max() + 2 * GAP:
                self._prove(end, self._all, GAP, extreme_tries, budget, beyond_all=True)
        for end in (1, 0):
            gap, tries = (_TIGHT_GAP, 2) if is_easy[end] else (_MIDDLE_GAP, _LOOSE_TRIES)
            self._prove(end, self._all, gap, tries, budget)
            widths = np.nan_to_num(self.reached.sum(axis=0), neginf=0)
            self._prove(end, self._all, np.clip(_WIDTH_SHARE * widths, GAP, _MIDDLE_GAP), 1, budget)
        for_groups = budget.within(Effort(_GROUP_TRIES * self._boxes(_GROUP)))
        for end, group in self._groups():
            self._prove(end, group, GAP, 1, for_groups)

    def close(self, budget: Budget) -> None:
        """Proves the ends that are not closed yet, the grid's extremes first, with no limit on effort."""
        for end in (1, 0):
            self._prove(end, self._all, GAP, math.inf, budget, beyond_all=True)
        for end, group in self._groups():
            self._prove(end, group, GAP, math.inf, budget)

    def _groups(self) -> Iterator[tuple[int, Indices]]:
        """Divides the open ends into groups of like voltage, the nearest to the grid's extreme first."""
        groups = []
        for end, reached in enumerate(self.reached):
            order = np.argsort(-reached, kind="stable")
            order = order[~self.is_closed[end, order]]
            groups += [(first, end, order[first : first + _GROUP]) for first in range(0, len(order), _GROUP)]
        return ((end, group) for _, end, group in sorted(groups, key=lambda each: each[:2]))

    def _boxes(self, buses: int) -> float:
        return float(np.clip(_WORK / (self.voltages.states.domain.size * buses), *_BOXES))

    def _prove(
        self,
        end: int,
        group: Indices,
        gap: Floats | float,
        tries: float,
        budget: Budget,
        beyond_all: bool = False,
    ) -> None:
        """Tries to prove these buses within the gap of their own ends, or of the whole grid's."""
        for _ in range(_MOST_RESTARTS):
            if budget.spent or self.unproved_because or not np.isfinite(self.reached).all():
                break
            gaps = np.where(self._is_slack & (not beyond_all), _SLACK_GAP, gap)
            aims = (self.reached[end].max() if beyond_all else self.reached[end]) + gaps
            aims = np.floor(aims * 10**DECIMALS) / 10**DECIMALS
            if not len(group := group[aims[group] < self.proved[end, group]]):
                break
            limits = {self.voltages.buses[i]: SIGNS[end] * float(aims[i]) for i in group.tolist()}
            # A limit is aimed at again once the search has come half of the way to it.
            too_near = np.full(self.proved.shape, np.inf)
            too_near[end, group] = np.maximum(aims - gaps / 2, self.reached[end] + _TOLERANCE)[group]
            query, boxes = self.voltages.query(end, limits), tries * self._boxes(len(group))
            if certificate := self._certificate(query, boxes, too_near, budget):
                self.proved[end, group] = aims[group]
                self._keep(Proof(end, limits, certificate))
                budget.progress("bus voltages", float(self.is_closed.mean()))
            if certificate or not (self.reached > too_near).any():
                break

    def _certificate(self, query: Query, boxes: float, too_near: Floats, budget: Budget) -> bytes | None:
        """Proves the query in slices. After each, Newton's method starts from the prover's best point."""
        statement, slice_end = statement_of(query), float(_FIRST_SLICE)
        if statement is None:
            return None  # A state was found, so exact rewriting cannot settle it.
        with suppress(SolverError, MemoryError, TooLongError, UnfinishedError):
            search = RecordingSearch(statement, lambda _: None, budget.seed, by_tightening=True)
            while True:
                outcome = search.run(budget, max_boxes=min(slice_end, boxes))
                if (point := search.best_point) is not None:
                    self._extremes.try_from(point, budget)
                if outcome is SearchOutcome.EMPTY:
                    certificate = replace(search.certificate(), query=fingerprint(query)).to_bytes(budget)
                    return certificate if self._is_accepted(query, certificate, budget) else None
                has_ended = outcome is not SearchOutcome.UNFINISHED or search.boxes >= boxes
                if has_ended or budget.spent or (self.reached > too_near).any():
                    break
                slice_end *= 2
        return None

    def _is_accepted(self, query: Query, certificate: bytes, budget: Budget) -> bool:
        try:
            check_obligation(query, certificate, budget)
        except RejectedError as error:  # Such as an operation of the policy that may overflow.
            self.unproved_because = str(error)
        return not self.unproved_because

    def _keep(self, new: Proof) -> None:
        """Keeps the proofs that give some bus its tightest limit."""
        tightest = [dict(zip(self.voltages.buses, row.tolist(), strict=True)) for row in self.proved]
        self.proofs = [
            proof
            for proof in (*self.proofs, *[new] * self._keeps_proofs)
            if any(SIGNS[proof.end] * x == tightest[proof.end][bus] for bus, x in proof.limits.items())
        ]

    def ends(self) -> Iterator[tuple[int, Floats, Floats, Floats]]:
        """Yields each bus's index, and for both of its ends what is proved, what is reached, and where."""
        if (self.reached > self.proved + _NEWTON_ERROR).any():
            bus = self.voltages.buses[int((self.reached - self.proved).max(axis=0).argmax())]
            raise ContradictionError(f"a range of vm_{bus} was proved, but a state beyond it was found")
        points = self._extremes.points.reshape(*self.proved.shape, -1).swapaxes(0, 1)
        # The search may have gone where the power flow has no solution.
        reached = np.where(bool(self.unproved_because), -np.inf, self.reached)
        return zip(self.voltages.buses, self.proved.T * SIGNS, reached.T * SIGNS, points, strict=True)

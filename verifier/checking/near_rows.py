"""Finds near which rows of a trace a property fails, and up to which distance it holds near all of them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction
from typing import Any

import numpy as np

from verifier.checking.property_check import PropertyCheck
from verifier.checking.store import StoreEntry, replay
from verifier.core.encodings.encoding import Encoding
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.perturbation.encoding import PerturbationEncoding
from verifier.core.encodings.plan import Plan, Refinement, Witness
from verifier.core.encodings.slope.encoding import SlopeEncoding
from verifier.core.network.magnitudes import first_overflow
from verifier.core.query.formula import negate, nodes_of
from verifier.core.query.neighbourhoods import Neighbourhoods, as_written
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Property, Spec
from verifier.prover.answers import Point
from verifier.prover.decide import decide
from verifier.prover.near.survey import survey
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.problem import Problem, proof_problem
from verifier.prover.witnesses import WitnessChecker
from verifier.query.near import nearest_rows, row_boxes
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import ContradictionError, SolverError, UnsupportedModelError
from verifier.runtime.overrun import OverrunError, stopping_overruns
from verifier.strategies.decisions import PASSES
from verifier.strategies.near_rows import NearRows
from verifier.strategies.results import PropertyResult

# Tuning: no verdict's soundness depends on these.
_SECONDS_EACH, _SECONDS_IN_ALL = 15.0, 45.0
"""Unless `_TIME_OUT_SHARE` of a time-out is more."""
_TIME_OUT_SHARE, _ROWS_SHARE, _FACTOR_SHARE = 0.2, 0.6, 0.4
_BOXES = 1, 16, 256, 4096, 65_536
"""For each row that is still open, round by round."""
_FACTOR_TRIES, _FACTOR_DIGITS = 10, 2
_REPLAY_SECONDS = 2.0
"""A counterexample that was found is worth overrunning the time for."""
_FAILURES = SolverError, MemoryError, UnsupportedModelError, OverrunError

CheckProperty = Callable[[Spec, Property, Budget], PropertyResult]


def with_rows(
    spec: Spec,
    results: Mapping[str, PropertyResult],
    checks: Sequence[PropertyCheck],
    check_property: CheckProperty,
    budget: Budget,
) -> dict[str, PropertyResult]:
    """Fills in `near` for each property that does not pass. `checks` tell what their searches have proved."""
    failed = [prop for prop in spec.properties if results[prop.name].verdict not in PASSES]
    by_name, completed = {check.prop.name: check for check in checks}, dict(results)
    allowed = 0.0 if budget.deadline == math.inf else _TIME_OUT_SHARE * budget.seconds_left
    budget = budget.at_most(max(min(_SECONDS_EACH * len(failed), _SECONDS_IN_ALL), allowed))
    for turn, prop in enumerate(failed):
        rows, result = _RowSurvey(spec, prop), results[prop.name]
        if result.verdict is Verdict.UNKNOWN and prop.name in by_name:
            rows.take_proved(by_name[prop.name].open_subproblems())
        completed[prop.name] = rows.added_to(result, check_property, budget.share(1 / (len(failed) - turn)))
    return completed


def _encodings(spec: Spec, prop: Property, near: Neighbourhoods) -> list[Encoding[Any]]:
    obligations = Obligations(replace(spec, domain=replace(spec.domain, near=near)), prop)
    return [each.whole for each in (obligations.encoding, obligations.as_written) if each]


def _sufficient_queries(encodings: Sequence[Encoding[Any]]) -> Iterator[Query]:
    """Yields the obligations of the plan that needs no search. They imply the property, as any plan's do."""
    for encoding in encodings:
        plan = Plan(argument="direct")
        if isinstance(encoding, SlopeEncoding):
            plain = Refinement(clauses=[], knots=[], uses_lines=True)
            plan = Plan(argument="slopes", lines=[plain] * len(encoding.queries.parts))
        elif isinstance(encoding, PerturbationEncoding):
            plan = Plan(argument="perturbation", shares=[None] * len(encoding.queries.parts))
        encoding.check_argument(plan)
        for _, make in encoding.obligations(plan):
            query = make()
            assert isinstance(query, Query)
            yield query


class _RowSurvey:
    """The findings on one property. Its neighbourhoods have each row's position in place of its line."""

    def __init__(self, spec: Spec, prop: Property) -> None:
        assert spec.domain.near is not None
        inside = spec.domain.near.meeting(spec.domain.lower, spec.domain.upper)
        self._spec, self._prop, self._lines = spec, prop, inside.lines
        self._near = replace(inside, lines=np.arange(inside.count))
        self._is_proved, self._fails = np.zeros((2, inside.count), bool)
        self._checkers: list[WitnessChecker] = []
        self._witness: Point | None = None
        self._failing_factor: Fraction | None = None
        self._proved_factor: Fraction | None = None

    def take_proved(self, left_open: Sequence[OpenSubproblems] | None) -> None:
        """Counts as proved the rows that a search has closed before its time ran out."""
        if left_open and all(part.lines is not None for part in left_open):
            self._is_proved |= ~np.isin(self._lines, np.concatenate([np.asarray(x.lines) for x in left_open]))

    def added_to(
        self, result: PropertyResult, check_property: CheckProperty, budget: Budget
    ) -> PropertyResult:
        if self._near.count == 0:
            return result
        if found := result.counterexample:
            self._add_witness(tuple(found.exact_inputs.values()))
        with suppress(*_FAILURES), stopping_overruns(budget):
            self._survey(budget.share(_ROWS_SHARE))
        if self._witness and result.verdict is not Verdict.VIOLATED:
            result = self._violation(result, self._witness, check_property, budget.extended(_REPLAY_SECONDS))
        with suppress(*_FAILURES), stopping_overruns(budget):
            self._bisect(budget)
        rows = self._report(result)
        return replace(
            result, near=rows, proved_share=None if result.proved_share is None else rows.proved_share
        )

    def _survey(self, budget: Budget) -> None:
        """Goes over the open rows with more and more subproblems for each, so that hard ones come last."""
        if budget.spent:
            return
        encodings = _encodings(self._spec, self._prop, self._near)
        self._checkers = [*map(WitnessChecker.for_query, encodings[0].violation_queries(Witness.at([])))]
        parts, can_prove = list[tuple[Problem, Flags]](), True
        for query in _sufficient_queries(encodings):
            nodes, domain = nodes_of(query.then, query.when), query.domain
            can_prove &= not (query.deployed and first_overflow(nodes, domain.outer_box))
            if problem := proof_problem(query.input, domain, negate(query.then), query.when, query.deployed):
                assert problem.domain.near is not None
                parts.append(
                    (problem, np.isin(self._near.lines, problem.domain.near.lines) & ~self._is_proved)
                )
                self._try_rows_themselves(problem, budget)
            if budget.spent:
                return
        try:
            for turn, boxes in enumerate(_BOXES):
                for problem, is_open in parts:
                    for closed, candidates in survey(
                        problem, np.flatnonzero(is_open & ~self._fails), boxes, turn == 1, budget
                    ):
                        for rows in closed:
                            is_open[rows] = False
                        for row, point in candidates:
                            if not self._fails[row] and not budget.spent:
                                self._try_at_row(row, point)
                        budget.progress(f"{self._prop.name}: rows", float((self._fails | ~is_open).mean()))
        finally:
            self._is_proved |= can_prove & ~np.any([is_open for _, is_open in parts], axis=0)
        if len(both := np.flatnonzero(self._is_proved & self._fails)):
            raise ContradictionError(
                f"a property was proved near line {self._lines[both[0]]}, but fails there"
            )

    def _try_rows_themselves(self, problem: Problem, budget: Budget) -> None:
        """Checks the row that seems to fail most clearly as it was logged. That rules out any factor."""
        near = problem.domain.near
        assert near is not None
        low, high = row_boxes(problem.domain, np.arange(near.count))
        points = low / 2 + high / 2
        points[:, [*near.positions]] = near.centres
        scores = np.nan_to_num(problem.scores(points).min(axis=0), nan=-1.0)
        if scores.max() >= 0 and not budget.spent:
            at_rows = self._near.scaled(Fraction(0))
            for checker in self._checkers:
                checker = replace(checker, domain=replace(checker.domain, near=at_rows))
                if point := checker.confirm(points[scores.argmax()].tolist()):
                    self._add_witness(point)

    def _try_at_row(self, row: int, target: Floats) -> None:
        """Checks a candidate. If that rounds it out of the row's neighbourhood, it is kept inside."""
        self._try_candidate(target.tolist())
        for checker in self._checkers:
            part = None if self._fails[row] else checker.domain.near_row(row)
            if part and (point := replace(checker, domain=part).confirm(target.tolist())):
                self._add_witness(point)

    def _try_candidate(self, target: Sequence[float | Fraction]) -> None:
        if point := next(filter(None, (checker.confirm(target) for checker in self._checkers)), None):
            self._add_witness(point)

    def _add_witness(self, point: Point) -> None:
        """Takes a checked counterexample, whose first inputs are the spec's."""
        near, self._witness = self._near, self._witness or point
        self._fails[near.rows_around(point)] = True
        row = self._nearest_row(point)
        gaps = (abs(point[i] - as_written(x)) for i, x in zip(near.positions, near.centres[row], strict=True))
        factor = max(
            (gap / radius for gap, radius in zip(gaps, near.above, strict=True) if radius), default=0
        )
        if self._failing_factor is None or factor < self._failing_factor:
            self._failing_factor = Fraction(factor)

    def _nearest_row(self, point: Sequence[Fraction]) -> int:
        """Returns the nearest of the rows whose neighbourhood holds the point."""
        around = self._near.rows_around(point)
        return int(around[nearest_rows(self._near.only(around), np.array([point], np.float64))[0, 0]])

    def _violation(
        self, result: PropertyResult, point: Point, check_property: CheckProperty, budget: Budget
    ) -> PropertyResult:
        """Has the property decided at a counterexample that the search for a verdict had not reached."""
        entry = StoreEntry(self._prop.name, dict(zip(self._spec.input_names, point, strict=False)))
        alone = replace(self._spec, properties=(self._prop,))
        broken = replay(alone, [entry], check_property, budget).get(self._prop.name)
        return replace(broken, from_store=False, seconds=result.seconds) if broken else result

    def _bisect(self, budget: Budget) -> None:
        """Searches for the largest factor. Rows that are proved as they are need not be looked at again."""
        rest, high = self._near.only(np.flatnonzero(~self._is_proved)), Fraction(1)
        if rest.count == 0:
            self._proved_factor = high
        for turn in range(_FACTOR_TRIES if rest.count else 0):
            low, failing = self._proved_factor, self._failing_factor
            high = high if failing is None else min(high, failing)
            middle = (low + high) / 2 if low is not None else high / 2 / 4**turn if turn < 3 else Fraction(0)
            factor = Fraction(write_number(middle, _FACTOR_DIGITS, ROUND_FLOOR))
            if budget.spent or factor >= high or factor == low:
                return
            budget.progress(f"{self._prop.name}: distance", turn / _FACTOR_TRIES)
            if self._is_proved_on(rest.scaled(factor), budget.share(_FACTOR_SHARE)):
                self._proved_factor = factor
            else:
                high = factor

    def _is_proved_on(self, near: Neighbourhoods, budget: Budget) -> bool:
        quiet = replace(budget, progress=Budget.progress, checkpoint=None)
        for query in _sufficient_queries(_encodings(self._spec, self._prop, near)):
            decision = decide(query, quiet, explain=False)
            if decision.verdict is Verdict.VIOLATED and decision.point:
                self._try_candidate(decision.point)
            if decision.verdict is not Verdict.HOLDS:
                return False
        return True

    def _report(self, result: PropertyResult) -> NearRows:
        def lines(flags: Flags) -> tuple[int, ...]:
            return tuple(sorted(self._lines[flags].tolist()))

        found, proved, failing = result.counterexample, self._proved_factor, self._failing_factor
        row = None if found is None else self._nearest_row([*found.exact_inputs.values()])
        return NearRows(
            rows=self._near.count,
            proved_rows=int(self._is_proved.sum()),
            failing_lines=lines(self._fails),
            undecided_lines=lines(~self._fails & ~self._is_proved),
            counterexample_line=None if row is None else int(self._lines[row]),
            proved_factor=None if proved is None else float(proved),
            failing_factor=None
            if failing is None
            else float(write_number(failing, _FACTOR_DIGITS, ROUND_CEILING)),
        )

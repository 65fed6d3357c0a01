"""Looks for a point at which a divisor, a root or a logarithm is undefined, so that a verdict can name it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.network.ir import Input
from verifier.core.query.definedness import UndefinedCase, undefined_cases
from verifier.core.query.formula import TRUE, Formula, any_of
from verifier.prover.answers import Point
from verifier.prover.branching.search import SearchOutcome, new_search
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.errors import SolverError


class Definedness(NamedTuple):
    is_proved: bool
    reason: str = ""
    """What is undefined at `point`, or within rounding of it. Empty if the search did not get that far."""
    point: Point | None = None


def check_definedness(
    input: Input, checker: WitnessChecker, budget: Budget, max_boxes: float = math.inf
) -> Definedness:
    """Decides whether the checker's formulas have values wherever its condition may hold."""
    cases, condition = undefined_cases(checker.domain, checker.goal, checker.condition, checker.deployed)
    if not cases:
        return Definedness(True)
    try:
        return _search(input, checker, cases, condition, budget, max_boxes)
    except SolverError:
        # The condition may read the undefined value, as a steady state does, and be too large to bound.
        found = _search(input, checker, cases, TRUE, budget, max_boxes)
        if not found.reason:
            raise
        return found


def _search(
    input: Input,
    checker: WitnessChecker,
    cases: Sequence[UndefinedCase],
    condition: Formula,
    budget: Budget,
    max_boxes: float,
) -> Definedness:
    undefined = replace(checker, goal=any_of(case.where for case in cases), condition=condition)
    search = new_search(input, undefined, budget.seed)
    outcome = search.run(budget, max_boxes=max_boxes) if search else SearchOutcome.EMPTY
    if search is None or outcome is SearchOutcome.EMPTY:
        return Definedness(True)
    near = search.point or search.stuck_at
    if near is None:
        return Definedness(False)
    point = np.array([near], np.float64)
    with np.errstate(all="ignore"):
        scores = [replace(undefined, goal=case.where).replayed_scores(point) for case in cases]
    closest = cases[int(np.nan_to_num(scores, nan=-np.inf)[:, 1, 0].argmax())]
    return Definedness(False, closest.reason, search.point or tuple(map(Fraction, point[0].tolist())))

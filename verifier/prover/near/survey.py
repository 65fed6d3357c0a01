"""Tries each row of a trace by itself, to find where a query is proved and where it seems to fail."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from verifier.prover.branching.worker import SearchJob, SearchWorker
from verifier.prover.near.clusters import Cluster, Hierarchy
from verifier.prover.near.population import NearPopulation
from verifier.prover.near.worker import Roots
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order

# Tuning: no verdict's soundness depends on this.
_ROWS_PER_PART = 64
"""Clusters up to this size go to the threads."""


class Findings(NamedTuple):
    """Rows are given by their `lines`."""

    closed: list[Indices]
    """No point near these satisfies the circuit."""
    candidates: list[tuple[int, Floats]]
    """A row, and a point near it that seems to."""


def survey(problem: Problem, rows: Indices, boxes: int, ascends: bool, budget: Budget) -> Iterator[Findings]:
    """Gives each of these rows up to so many subproblems, and with `ascends` first an ascent."""
    near = problem.domain.near
    assert near is not None
    near = near.only(np.flatnonzero(np.isin(near.lines, rows)))
    if near.count == 0:
        return
    problem = replace(problem, domain=replace(problem.domain, near=near))
    hierarchy, parts = Hierarchy(problem), list[Cluster]()
    worker, roots, waiting = _worker_for(problem, budget), Roots(problem), [hierarchy.root]
    while waiting and not budget.spent:
        cluster = waiting.pop()
        if len(cluster.rows) <= _ROWS_PER_PART or not (halves := hierarchy.halves(cluster)):
            parts.append(cluster)
        elif worker.try_task(roots.around(cluster.rows), min(hierarchy.boxes_for(cluster), boxes)).is_closed:
            yield Findings([near.lines[cluster.rows]], [])
        else:
            waiting += reversed(halves)
    yield from in_order(partial(_survey_part, problem, hierarchy, boxes, ascends, budget), parts, budget)


def _worker_for(problem: Problem, budget: Budget) -> SearchWorker:
    return SearchWorker(SearchJob(problem, "lp", turn_limit=1, worker_type=SearchWorker), budget)


def _survey_part(
    problem: Problem, hierarchy: Hierarchy, boxes: int, ascends: bool, budget: Budget, part: Cluster
) -> Findings:
    """Surveys the rows of one cluster, on the calling thread."""
    assert problem.domain.near is not None
    found, waiting, lines = Findings([], []), [part], problem.domain.near.lines
    if budget.spent:
        return found
    worker, roots = _worker_for(problem, budget), Roots(problem)
    population = NearPopulation(problem, budget.seed, maximises_goal=False)
    while waiting and not budget.spent:
        cluster = waiting.pop()
        halves, row = hierarchy.halves(cluster), int(cluster.rows[0])
        if ascends and not halves and (point := population.satisfying_near(row)) is not None:
            found.candidates.append((int(lines[row]), point))
            continue
        most = min(hierarchy.boxes_for(cluster), boxes) if halves else boxes
        is_closed, candidate = worker.try_task(roots.around(cluster.rows), most)
        if is_closed:
            found.closed.append(lines[cluster.rows])
        elif halves:
            waiting += reversed(halves)
        elif candidate is not None:
            found.candidates.append((int(lines[row]), candidate))
    return found

"""Estimates how large a graph can be built and written in the time that is left.

Measuring the regions for a file takes many times as long as finding them, and a file is never cut short.
"""

from collections.abc import Callable

from verifier.adjacency.export import FORMATS, GraphExport
from verifier.adjacency.graph import Graph
from verifier.core.spec.spec import Spec
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock

# Tuning: no verdict's soundness depends on these.
_FIRST_TRIAL, _GROWTH = 2, 4
_TRIAL_SHARE = 0.03
"""Of the time. A trial that takes this much is long enough to go by."""
_PLANNED_SHARE = 0.6
"""A larger graph has more edges for each region."""


def affordable_regions(
    spec: Spec, build: Callable[[int], Graph], ending: str, most: int, budget: Budget
) -> int:
    """Times ever larger graphs, written to nowhere. `build` takes a limit on the regions, up to `most`."""
    count, enough = _FIRST_TRIAL, _TRIAL_SHARE * budget.seconds_left
    while count < most:
        started, graph = clock.now(), build(count)
        export = GraphExport(graph, spec.input_names, spec.output_names, {}, {}, {}, Budget(jobs=budget.jobs))
        for _ in FORMATS[ending](export):
            pass
        if graph.complete:
            break
        # The first trial also pays for all that is done once.
        if (seconds := clock.now() - started) > enough * (_GROWTH if count == _FIRST_TRIAL else 1):
            return min(max(int(count * _PLANNED_SHARE * budget.seconds_left / seconds), 1), most)
        count *= _GROWTH
    return most

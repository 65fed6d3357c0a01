"""Builds a spec's neighbourhood graph, ranks its abrupt changes, and writes it to a file."""

import logging
import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from numpy.typing import ArrayLike

from verifier.adjacency.construction import MOST_REGIONS, graph_of
from verifier.adjacency.export_pace import affordable_regions
from verifier.adjacency.graph import Graph
from verifier.adjacency.outward import DEFAULT_REGIONS, start_if_too_large
from verifier.adjacency.touching import with_touching
from verifier.analysis.graph_result import WIDER_DOMAIN, GraphResult, graph_output, ranked
from verifier.analysis.near import near_trace, without_near
from verifier.analysis.scan import NO_GRAPH, ScanResult, scan
from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.core.query.formula import TRUE
from verifier.core.spec.load import PathLike
from verifier.core.spec.numbers import Number, write_number
from verifier.core.spec.spec import Spec
from verifier.outputs.replacing import require_distinct
from verifier.regions.traffic.following import within_trace_box
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.scanning.sampled_policy import is_smooth
from verifier.spec.load import as_spec

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

_log = logging.getLogger("verifier")

# Tuning: no verdict's soundness depends on these.
_TRACE_SECONDS = 1.0
"""A trace is followed for this long even if the graph has used up the time, and any lines after Ctrl-C."""
_GRAPH_SHARE = 0.75
"""Of a time-out. The rest is for ranking the graph's edges, or for following the trace without a graph."""
_TREE_SHARE = 0.2
"""Of the graph's time."""


def graph(
    spec: Spec | PathLike,
    *,
    output: PathLike | None = None,
    force: bool = False,
    top: int = 10,
    fix: Mapping[str, Number] | None = None,
    narrow: Mapping[str, tuple[Number, Number]] | None = None,
    around: ArrayLike | None = None,
    trace: PathLike | None = None,
    decimal: str | None = None,
    trace_box: bool = False,
    around_trace: bool = False,
    touching: bool = False,
    max_regions: int | None = None,
    model: PathLike | None = None,
    backend: str = "lp",
    **keywords: Unpack[OptionKeywords],
) -> GraphResult | ScanResult:
    """Builds the graph over the spec's ranges and linear assumptions, and finds its `top` abrupt changes.

    `fix` and `narrow` make the domain smaller. With `around`, `[points, inputs]`, the graph is grown outward
    from those points. With `touching`, regions that meet in as little as a corner have an edge too.

    `trace` is a CSV file to follow through the graph, and `decimal` its decimal mark if that is ambiguous.
    `trace_box` narrows the domain to the box around the trace, and `around_trace` follows it without a graph.
    The default is the trace of the spec's `near`, which does not narrow the graph.

    A `ScanResult` has the changes along the trace, or else along random lines. It is what a smooth policy
    gets, and one whose graph is too large.
    """
    options = Options(**keywords)
    whole = as_spec(spec, model)
    stated = whole.narrow(narrow or {}).fix(fix or {})
    loaded = without_near(stated)
    if top < 0:
        raise BadInputError(f"the number of findings must be zero or more, not {top}")
    if around_trace and around is not None:
        raise BadInputError("grow the graph either around a point or around the trace, not both")
    if max_regions is not None and max_regions < 1:
        raise BadInputError(f"the largest number of regions must be 1 or more, not {max_regions}")
    trace, smooth = None if trace is None else Path(trace), is_smooth(loaded)
    if smooth and around is not None:
        raise BadInputError(
            f"{NO_GRAPH} to grow. Narrow the domain with --fix NAME=LOW:HIGH, or use `explain`"
        )
    if smooth and output is not None:
        raise BadInputError(f"{NO_GRAPH} to write. Use --json, or draw .png, .svg or .html", Path(output))
    if output is not None:
        require_distinct([("a checkpoint", options.checkpoint), ("the result", output)])
        graph_output(Path(output), loaded, trace, force).check()
    budget, started = options.start(), clock.now()
    if trace is None:
        log = near_trace(loaded, budget)
    else:
        from verifier.spec.logged_outputs import read_with_outputs

        log = read_with_outputs(trace, loaded, decimal, budget)
    if log is None and (trace_box or around_trace):
        option = "--trace-box" if trace_box else "--around-trace"
        raise BadInputError(f"{option} needs a trace; add --trace CSV")
    loaded = within_trace_box(loaded, log) if log and trace_box else loaded
    if loaded.assumption != TRUE:
        _log.warning("%s: %s", loaded.path, WIDER_DOMAIN)
    with options.running(subjects_of(loaded), budget) as budget:
        ending = None if output is None else Path(output).suffix.lower()
        found = (
            ""
            if smooth or around_trace
            else _graph(loaded, log, budget, backend, max_regions, around, ending)
        )
        if touching and not isinstance(found, str):
            built = with_touching(found[0], budget.share(_GRAPH_SHARE))
            found = built, found[1] or (None if built.complete else budget.reason_as_clause)
    if log is not None or budget.stop.is_set():
        least = clock.now() + _TRACE_SECONDS
        deadline = least if budget.stop.is_set() else max(budget.deadline, least)
        budget = replace(budget, deadline=deadline, stop=threading.Event(), cluster=None, checkpoint=None)
    result: GraphResult | ScanResult
    with budget.ending_on_interrupt():
        if isinstance(found, str):
            result = scan(loaded, log, budget, top, found, max_regions, stated)
            if touching:
                _log.warning("--touching has no effect, as lines cross only facets")
        else:
            result = ranked(loaded, *found, top, log, stated, budget)
    for warning in result.operation.warnings if result.operation else ():
        _log.warning("%s", warning)
    result = replace(result, seconds=clock.now() - started, restrictions=_restrictions(whole, loaded))
    if output is None:
        return result
    saved_to = result.save(output, force=force, jobs=options.jobs, progress=options.progress)
    return replace(result, saved_to=saved_to)


def _graph(
    spec: Spec,
    trace: "Trace | None",
    budget: Budget,
    backend: str,
    most: int | None,
    around: ArrayLike | None,
    ending: str | None,
) -> tuple[Graph, str | None] | str:
    """Builds the graph, with the reason if it is incomplete. If a scan would show more, says only why.

    `ending` is that of the file that it is for.
    """
    budget.progress("regions", 0.0)
    share, limit = budget.share(_GRAPH_SHARE), max(most or 0, MOST_REGIONS)
    if around is not None or (trace is None and most is not None):
        return _part_of_graph(spec, budget, backend, most, around, ending)
    if start_if_too_large(spec.policy, spec.domain, limit) is not None:
        return "the whole graph is far too large"
    # A part of the tree is some corner of the domain, which says little about the rest.
    built, stopped_by = graph_of(spec, share, backend, most, None, _TREE_SHARE, whole_only=True)
    can_scan = trace is not None or budget.stop.is_set() or not budget.spent
    return (
        f"{stopped_by} before the graph was whole" if can_scan and not built.complete else (built, stopped_by)
    )


def _part_of_graph(
    spec: Spec, budget: Budget, backend: str, most: int | None, around: ArrayLike | None, ending: str | None
) -> tuple[Graph, str | None]:
    """Builds up to `most` regions, or those around some points, but no more than there is time to write."""

    def trial(count: int) -> Graph:
        quiet = replace(budget, progress=Budget.progress, cluster=None, checkpoint=None)
        return graph_of(spec, quiet, backend, count, around, announces=False)[0]

    wanted = affordable = most or DEFAULT_REGIONS
    if ending is not None and budget.deadline < math.inf:
        affordable = affordable_regions(spec, trial, ending, wanted, budget)
    limit = affordable if affordable < wanted else most
    built, stopped_by = graph_of(spec, budget.share(_GRAPH_SHARE), backend, limit, around, _TREE_SHARE)
    is_cut = stopped_by and affordable < wanted and built.regions >= affordable
    return built, "there was no time to write more regions" if is_cut else stopped_by


def _restrictions(whole: Spec, part: Spec) -> tuple[str, ...]:
    ranges = zip(whole.domain.lower, whole.domain.upper, part.domain.lower, part.domain.upper, strict=True)
    return tuple(
        f"{name} = {write_number(low)}"
        if low == high
        else f"{write_number(low)} <= {name} <= {write_number(high)}"
        for name, (*before, low, high) in zip(whole.input_names, ranges, strict=True)
        if before != [low, high]
    )

"""Computes what an audit says of its trace. A recheck derives it again."""

import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.audit.logged_output import LoggedOutput
from verifier.core.audit.record import Nearness, TraceSummary
from verifier.core.encodings.replay import RUNTIME_SPREAD
from verifier.core.encodings.tree.leaves import with_policy
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import Formula, all_of, negate, nodes_of
from verifier.core.spec.spec import Property, Spec, Symbol
from verifier.query.membership import satisfies, violations
from verifier.query.scores import columns_read, scores_of
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.caching import cached_property

if TYPE_CHECKING:
    from verifier.report.operation import Operation
    from verifier.spec.trace import Trace

_ROWS_AT_ONCE = 16_384
_OTHER_RUNTIMES = 1 / 4, 4
"""Their typical rounding error may be so many times that of this one."""
_FLOAT64_NOISE = 1e-12
_LEAST_GAP = 0.2
"""As a share of an input's span in the trace."""


class PolicyOnTrace:
    """Evaluates the policy and the properties on a trace's rows."""

    def __init__(self, spec: Spec, trace: "Trace") -> None:
        from verifier.spec.logged_outputs import LoggedOutputs  # Only a log needs the readers' libraries.

        self._spec, self._trace, self._log = spec, trace, LoggedOutputs(spec, trace)

    @cached_property
    def _inside(self) -> Floats:
        """[rows, inputs + outputs]: the rows that lie in the domain, with the outputs of the runtime."""
        points = self._trace.points[self._log.inside]
        return np.hstack([points, evaluate([self._spec.output], points, replay=True)[0]])

    @cached_property
    def operation(self) -> "Operation":
        from verifier.report.operation import Operation  # A recheck does not load matplotlib.

        return Operation(self._spec, self._trace, self._log)

    def nearness(self, spec: Spec, point: Sequence[float]) -> Nearness:
        """Finds the row nearest to a counterexample to the spec's one property, and counts failing rows."""
        (low, high), points = spec.domain.outer_box, self._trace.points
        gaps = np.zeros(len(points))
        for column, x, width in zip(points.T, point, high - low, strict=True):
            if width > 0:
                np.maximum(gaps, np.abs(column - x) / width, out=gaps)
        row, is_pointwise = int(gaps.argmin()), spec.properties[0].is_pointwise
        failing, first = self._counted(_breaks(spec, self._inside) if is_pointwise else None)
        logged, first_logged = self._counted(self._breaks_as_logged(spec) if is_pointwise else None)
        differences = np.abs(points[row] - point)
        furthest = int((differences / np.where(high > low, high - low, np.inf)).argmax())
        return Nearness(
            line=int(self._trace.lines[row]),
            distance=float(gaps[row]),
            input=spec.input_names[furthest],
            difference=float(differences[furthest]),
            failing_rows=failing,
            first_failing_line=first,
            logged_failing_rows=logged,
            first_logged_failing_line=first_logged,
        )

    def may_fail_in(self, spec: Spec, count: int | None, first: int | None) -> bool:
        """Tells whether another runtime may give so many failing rows, and `first` as the first line."""
        rows, size = self._inside, spec.input.size
        errors = np.zeros_like(rows)
        errors[:, size:] = np.abs(rows[:, size:] - self._log.model[self._log.inside])
        flags = np.array([_breaks(spec, rows + sign * RUNTIME_SPREAD * errors) for sign in (-1, 0, 1)])
        surely, maybe = (self._trace.lines[self._log.inside][each] for each in (flags.all(0), flags.any(0)))
        is_first = first is None or (first in maybe and not (surely < first).any())
        return count in range(len(surely), len(maybe) + 1) and is_first

    def _counted(self, fails: Flags | None) -> tuple[int | None, int | None]:
        """Counts the flagged ones among the rows in the domain, and gives the first line with one."""
        if fails is None:
            return None, None
        lines = self._trace.lines[self._log.inside][fails]
        return len(lines), int(lines.min()) if len(lines) else None

    def _breaks_as_logged(self, spec: Spec) -> Flags | None:
        """Flags the rows whose own outputs break the property by more than the rounding of the log.

        It returns None if the log lacks an output that the property reads.
        """
        log, size = self._log, spec.input.size
        violation = _violation(spec)
        read = np.array(columns_read(violation, size + spec.output.size), int)
        rows = np.hstack([self._trace.points, log.aligned])[log.inside]
        fails = np.asarray(np.isfinite(rows[:, read]).all(axis=1))
        if not log.comparisons or not fails.any():
            return None
        rows = np.nan_to_num(rows)
        # These moves span a set that contains every combination of roundings.
        for column, factor in [(0, 0), *product(read.tolist(), (len(read), -len(read)))]:
            moved = rows[fails]
            moved[:, column] += factor * log.rounding(column, moved[:, column])
            fails[fails] = _is_true(violation, moved)
        return fails


def trace_summary(spec: Spec, trace: "Trace", runtime_spread: float = RUNTIME_SPREAD) -> TraceSummary:
    """Counts the trace's rows and those that break a range or any assumption, and compares its outputs."""
    from verifier.spec.logged_outputs import LoggedOutputs

    wrong = violations(spec.domain, trace.points)
    counts = zip(spec.input_names, wrong.sum(axis=0).tolist(), strict=False)
    log = LoggedOutputs(exported := as_exported(spec), trace, runtime_spread)
    points = trace.points[log.inside]
    columns = [*zip(spec.input_names, points.T, strict=True)] if len(points) else []
    return TraceSummary(
        rows=len(trace),
        skipped_rows=trace.skipped_rows,
        rows_outside=int((wrong.any(axis=1) | ~satisfies(spec.assumption, trace.points)).sum()),
        outside={name: count for name, count in counts if count},
        spans={name: (float(column.min()), float(column.max())) for name, column in columns},
        gaps={name: gap for name, column in columns if (gap := _widest_gap(column))},
        period=trace.period,
        interval=trace.interval,
        rows_under=[_rows_under(prop, points) for prop in exported.properties],
        outputs=[*log.comparisons.values()],
    )


def _widest_gap(column: Floats) -> tuple[float, float] | None:
    values = np.unique(column)
    if len(values) <= 2 / _LEAST_GAP:  # So few values, as of a discrete input, always leave wide gaps.
        return None
    k = int(np.diff(values).argmax())
    is_wide = values[k + 1] - values[k] >= _LEAST_GAP * (values[-1] - values[0])
    return (float(values[k]), float(values[k + 1])) if is_wide else None


def _rows_under(prop: Property, points: Floats) -> int | None:
    if prop.kind.needs_plant or any(isinstance(node, Symbol) for node in ir.ancestry(nodes_of(prop.when))):
        return None
    return int(_is_true(prop.when, points).sum())


def is_summary_of(shown: TraceSummary, spec: Spec, trace: "Trace") -> bool:
    """Tells whether some runtime gives this summary. One that rounds more lets fewer rows differ."""
    derived = trace_summary(spec, trace)
    if shown == derived:
        return True
    if shown.model_copy(update={"outputs": derived.outputs}) != derived:
        return False
    if [each.name for each in shown.outputs] != [each.name for each in derived.outputs]:
        return False
    others = (trace_summary(spec, trace, RUNTIME_SPREAD * factor).outputs for factor in _OTHER_RUNTIMES)
    return all(_is_among(*each) for each in zip(shown.outputs, derived.outputs, *others, strict=True))


def _is_among(shown: LoggedOutput, *derived: LoggedOutput) -> bool:
    counts = [each.differing_rows for each in derived]
    return min(counts) <= shown.differing_rows <= max(counts) and any(
        (shown.rows, shown.lag, shown.line, shown.logged) == (each.rows, each.lag, each.line, each.logged)
        and math.isclose(shown.model, each.model, abs_tol=_FLOAT64_NOISE)
        for each in derived
    )


def _violation(spec: Spec) -> Formula:
    """States that a row of inputs and outputs breaks the spec's first property."""
    pair = ir.Input(size=spec.input.size + spec.output.size)
    free = with_policy(spec, build.gather([pair], np.arange(spec.input.size, pair.size)), pair)
    prop = free.properties[0]  # It has no query, since the domain does not bound the outputs.
    return all_of([free.assumption, prop.when, negate(prop.then)])


def _breaks(spec: Spec, rows: Floats) -> Flags:
    return _is_true(_violation(spec), rows)


def _is_true(formula: Formula, rows: Floats) -> Flags:
    parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
    return np.concatenate([scores_of([formula], part)[0] >= 0 for part in parts])

"""Computes what an audit says of its trace. A recheck derives it again."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.audit.record import Nearness, TraceSummary
from verifier.core.encodings.replay import RUNTIME_SPREAD, robustness
from verifier.core.encodings.tree.leaves import with_policy
from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import Atom, all_of, negate, nodes_of
from verifier.core.spec.spec import Spec
from verifier.query.membership import in_domain, satisfies, violations
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.caching import cached_property

if TYPE_CHECKING:
    from verifier.report.operation import Operation
    from verifier.spec.trace import Trace

_DRAWN_ROWS, _ROWS_AT_ONCE = 1500, 16_384
_STRICT = 1e-300


class PolicyOnTrace:
    """Evaluates the policy on a trace's rows, to compare counterexamples with them."""

    def __init__(self, spec: Spec, trace: "Trace") -> None:
        self._spec, self._trace = spec, trace

    @cached_property
    def _inside(self) -> Floats:
        """[rows, inputs + outputs]: the rows that lie in the domain, with the policy's outputs."""
        points = self._trace.points
        return with_outputs(self._spec, points[in_domain(self._spec.domain, points)])

    @cached_property
    def operation(self) -> "Operation":
        from verifier.report.operation import Operation  # A recheck does not load matplotlib.

        return Operation(self._spec, self._trace)

    @property
    def drawn_rows(self) -> Floats:
        return self._inside[:: len(self._inside) // _DRAWN_ROWS + 1]

    def nearness(self, spec: Spec, point: Sequence[float]) -> Nearness:
        """Finds the row nearest to a counterexample to the spec's one property, and counts failing rows."""
        (low, high), points = spec.domain.outer_box, self._trace.points
        gaps = np.zeros(len(points))
        for column, x, width in zip(points.T, point, high - low, strict=True):
            if width > 0:
                np.maximum(gaps, np.abs(column - x) / width, out=gaps)
        row, failing = int(gaps.argmin()), None
        if spec.properties[0].is_pointwise:
            failing = int(breaks(spec, self._inside).sum())
        return Nearness(line=int(self._trace.lines[row]), distance=float(gaps[row]), failing_rows=failing)

    def failing_rows_in_any_runtime(self, spec: Spec) -> range:
        """Returns the counts that another runtime may give, where rounding decides whether a row fails."""
        rows, size = self._inside, spec.input.size
        errors = np.zeros_like(rows)
        errors[:, size:] = np.abs(rows[:, size:] - evaluate([spec.output], rows[:, :size])[0])
        flags = np.array([breaks(spec, rows + sign * RUNTIME_SPREAD * errors) for sign in (-1, 0, 1)])
        return range(flags.all(axis=0).sum(), flags.any(axis=0).sum() + 1)


def trace_summary(spec: Spec, trace: "Trace") -> TraceSummary:
    """Counts the trace's rows, and those that break a range or any assumption, linear or not."""
    wrong = violations(spec.domain, trace.points)
    counts = zip(spec.input_names, wrong.sum(axis=0).tolist(), strict=False)
    return TraceSummary(
        rows=len(trace),
        skipped_rows=trace.skipped_rows,
        rows_outside=int((wrong.any(axis=1) | ~satisfies(spec.assumption, trace.points)).sum()),
        outside={name: count for name, count in counts if count},
    )


def with_outputs(spec: Spec, points: Floats) -> Floats:
    """Returns [points, inputs + outputs], with the outputs that the model's runtime gives."""
    return np.hstack([points, evaluate([spec.output], points, replay=True)[0]])


def breaks(spec: Spec, rows: Floats) -> Flags:
    """Flags the rows [rows, inputs + outputs] that break the spec's first property, in floating point."""
    pair = ir.Input(size=rows.shape[1])
    free = with_policy(spec, build.gather([pair], np.arange(spec.input.size, pair.size)), pair)
    prop = free.properties[0]  # It has no query, since the domain does not bound the outputs.
    formula = all_of([free.assumption, prop.when, negate(prop.then)])
    nodes, flags = nodes_of(formula), np.zeros(len(rows), bool)
    values: dict[ir.Node, Floats] = {}

    def value_of(atom: Atom) -> Floats:
        terms = (float(weight) * values[node][:, i] for (node, i), weight in atom.terms)
        return np.asarray(sum(terms, float(atom.offset)) - _STRICT * atom.strict)

    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        with np.errstate(all="ignore"):
            values.update(zip(nodes, evaluate(nodes, rows[part]), strict=True))
            flags[part] = robustness(formula, value_of) >= 0
    return flags

"""Compares the outputs in a log with those of the policy on the logged inputs. No verdict rests on this.

A difference that rounding does not explain means that another policy made the log, or that the spec lacks a
step between the model and the actuator.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verifier.core.audit.logged_output import LoggedOutput
from verifier.core.encodings.replay import RUNTIME_SPREAD
from verifier.core.network.derivative import first_jump
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec, Variable
from verifier.query.membership import LOG_TOLERANCE, in_domain, satisfies
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.spec.trace import Trace, read_trace

# Tuning: but a recheck derives the same figures, so these are part of an audit's format.
_DECIMALS, _SIGNIFICANT_DECIMALS = range(13), range(2, 7)
"""Those that a log may be written with: plainly, or in scientific notation. More are as exact as float32."""
_LEAST_DISTINCT = 5
"""Fewer values, such as those of a saturated output, may be round without having been rounded."""
_SAMPLED_ROWS = 2000
_MOST_WORK, _LEAST_WEIGHTS, _LEAST_PROBED = 2e9, 20_000, 64
"""Evaluations times weights, for the rows of one comparison around which the policy is evaluated."""
_LAG_GAIN = 4
"""A lag is assumed only if it makes the mean difference so many times smaller."""


def read_with_outputs(
    path: PathLike, spec: Spec, decimal: str | None = None, budget: Budget | None = None
) -> Trace:
    """Reads a log with its outputs. If only these cannot be read, it comes without them, and warns."""
    try:
        return read_trace(path, spec, decimal, outputs=True, budget=budget)
    except BadInputError as error:
        trace = read_trace(path, spec, decimal, budget=budget)
        warning = f"{trace.path}: its outputs are not compared with the policy's: {error.problem}"
        return replace(trace, warnings=(*trace.warnings, warning))


class Digits(NamedTuple):
    """The last digit with which a column is written: plainly, and as a share of a number's first digit."""

    absolute: float
    relative: float

    @staticmethod
    def of(column: Floats, variable: Variable) -> "Digits":
        """Finds the fewest decimals, and the fewest significant digits, that give a sample of the numbers."""
        sample = column[np.isfinite(column) & (column != 0)]
        sample = sample[:: len(sample) // _SAMPLED_ROWS + 1]
        if variable.values or not len(sample):
            return Digits(0.0, 0.0)
        decimals = _DECIMALS if len(np.unique(sample)) >= _LEAST_DISTINCT else ()
        return Digits(
            _last_digit(sample, decimals), _last_digit(sample / _first_digits(sample), _SIGNIFICANT_DECIMALS)
        )

    def rounding(self, values: Floats) -> Floats:
        """Bounds how far each number is from the one that was logged."""
        last = np.maximum(self.absolute, self.relative * _first_digits(values))
        return np.asarray(last / 2 + LOG_TOLERANCE * np.abs(values))


@np.errstate(divide="ignore")
def _first_digits(values: Floats) -> Floats:
    return np.asarray(10 ** np.floor(np.log10(np.abs(values))))


def _last_digit(sample: Floats, decimals: Iterable[int]) -> float:
    # A number that went through float32 is still a multiple of its last digit, to that precision.
    fitting = (d for d in decimals if np.allclose(sample, sample.round(d), LOG_TOLERANCE / 2, atol=0))
    return 10.0 ** -next(fitting, np.inf)


class LoggedOutputs:
    """A trace's outputs beside the policy's."""

    def __init__(self, spec: Spec, trace: Trace, runtime_spread: float = RUNTIME_SPREAD) -> None:
        """The deployed runtime may be off by `runtime_spread` times the typical error of this one."""
        self._spec, self._trace, self._spread = spec, trace, runtime_spread
        shape = len(trace), spec.output.size
        self._logged = np.full(shape, np.nan) if trace.outputs is None else trace.outputs
        self._reach = np.full(shape, np.nan)

    @cached_property
    def inside(self) -> Flags:
        """[rows]: it lies in the ranges, and meets all assumptions."""
        points = self._trace.points
        return in_domain(self._spec.domain, points) & satisfies(self._spec.assumption, points)

    @cached_property
    def model(self) -> Floats:
        """[rows, outputs], without rounding. NaN outside the domain, where a fallback may be in control."""
        values = np.full(self._logged.shape, np.nan)
        [values[self.inside]] = evaluate([self._spec.output], self._trace.points[self.inside])
        return values

    @cached_property
    def _digits(self) -> list[Digits]:
        """For the inputs, then the outputs."""
        columns = *self._trace.points.T, *self._logged.T
        return [*map(Digits.of, columns, (*self._spec.inputs, *self._spec.outputs))]

    def rounding(self, column: int, values: Floats) -> Floats:
        """Bounds the rounding of logged values of an input or output. A discrete or fixed input has none."""
        domain = self._spec.domain
        is_exact = column < domain.size and (
            column in domain.discrete or domain.lower[column] == domain.upper[column]
        )
        return np.zeros(len(values)) if is_exact else self._digits[column].rounding(values)

    @cached_property
    def comparisons(self) -> dict[int, LoggedOutput]:
        """By position, for the outputs that the log has."""
        found = {}
        for output in np.flatnonzero(np.isfinite(self._logged[self.inside]).any(axis=0)).tolist():
            comparison = self._compare(output, 0)
            if comparison and comparison.differing_rows and (lag := self._likely_lag(output)):
                comparison = self._compare(output, lag)
            if comparison:
                found[output] = comparison
        return found

    @cached_property
    def aligned(self) -> Floats:
        """[rows, outputs]: the logged outputs, each in the row of the inputs that it comes from."""
        lags = {output: each.lag for output, each in self.comparisons.items()}
        return np.column_stack([self._shifted(i, lags.get(i, 0)) for i in range(self._logged.shape[1])])

    @property
    def warnings(self) -> list[str]:
        texts = []
        for output, each in self.comparisons.items():
            if each.lag:
                order = "after" if each.lag > 0 else "before"
                texts.append(f"{each.name} is logged one row {order} the inputs that it comes from")
            if each.differing_rows:
                unit = f" {self._spec.outputs[output].unit}".rstrip()
                texts.append(
                    f"{each.name} differs from the policy's in {each.differing_rows:,} of {each.rows:,} rows "
                    f"(line {each.line} has {each.logged:.6g}{unit}, and the policy gives {each.model:.6g}); "
                    "another policy made the log, or the spec lacks a step"
                )
        return texts

    def _shifted(self, output: int, lag: int) -> Floats:
        """Moves a logged output up by `lag` rows, but not across a gap or an episode's end."""
        follows = self._trace.follows
        is_next = {0: np.ones_like(follows), 1: np.roll(follows, -1), -1: follows}[lag]
        return np.where(is_next, np.roll(self._logged[:, output], -lag), np.nan)

    def _likely_lag(self, output: int) -> int:
        lags = 0, 1, -1
        gaps = np.abs([self._shifted(output, lag) - self.model[:, output] for lag in lags])
        sums = gaps[:, np.isfinite(gaps).all(axis=0)].sum(axis=1)
        return lags[sums.argmin()] if _LAG_GAIN * sums.min() < sums[0] else 0

    def _compare(self, output: int, lag: int) -> LoggedOutput | None:
        logged, model = self._shifted(output, lag), self.model[:, output]
        rows = np.flatnonzero(np.isfinite(logged) & np.isfinite(model))
        if not len(rows):
            return None
        gaps = np.abs(logged - model)
        excess = gaps - self.rounding(self._spec.input.size + output, logged) - self._runtime_error[output]
        suspects = rows[excess[rows] > 0]
        suspects = suspects[np.argsort(-excess[suspects], kind="stable")]
        differing = np.sort(suspects[excess[suspects] > self._reach_at(suspects)[:, output]])
        named = differing if len(differing) else rows
        row = named[gaps[named].astype(np.float32).argmax()]  # The last bits depend on the machine.
        return LoggedOutput(
            name=self._spec.output_names[output],
            rows=len(rows),
            differing_rows=len(differing),
            lag=lag,
            line=int(self._trace.lines[row + lag]),
            logged=float(logged[row]),
            model=float(model[row]),
        )

    @cached_property
    def _runtime_error(self) -> Floats:
        """[outputs]. The upper quartile leaves out the few rows in which rounding crosses a jump."""
        rows = np.flatnonzero(self.inside)
        rows = rows[:: len(rows) // _LEAST_PROBED + 1]
        [replayed] = evaluate([self._spec.output], self._trace.points[rows], replay=True)
        return np.asarray(
            self._spread * np.quantile(np.nan_to_num(np.abs(replayed - self.model[rows])), 0.75, axis=0)
        )

    def _reach_at(self, rows: Indices) -> Floats:
        """Returns [rows, outputs]: how far the rounding of a row's inputs can move the outputs.

        If the rows are too many, it examines the first ones and some of the rest. The others get the largest
        reach of these, so a long log may have more differing rows than are counted.
        """
        work = 4 * self._spec.input.size * max(self._spec.parameter_count, _LEAST_WEIGHTS)
        half = max(int(_MOST_WORK / work), _LEAST_PROBED) // 2
        probed = np.append(rows[:half], rows[half :: len(rows[half + 1 :]) // half + 1])
        if len(new := probed[np.isnan(self._reach[probed, 0])]):
            self._reach[new] = self._probe(new)
        return np.where(
            np.isnan(self._reach[rows]), self._reach[probed].max(axis=0, initial=0), self._reach[rows]
        )

    def _probe(self, rows: Indices) -> Floats:
        """Moves each input alone, by its rounding and by n times that, for n inputs.

        The first gives the reach of a linear law. The second spans a set that contains every combination of
        roundings, so it meets any kink or jump among these. Its mean bounds a convex law (Jensen).
        """
        spec, points, model = self._spec, self._trace.points[rows], self.model[rows]
        size = spec.input.size
        changes = np.zeros((2, size, *model.shape))
        for i in range(size):
            moved = np.tile(points, (4, 1, 1))
            moved[..., i] += np.outer([1, -1, size, -size], self.rounding(i, points[:, i]))
            values = evaluate([spec.output], moved.reshape(-1, size))[0].reshape(2, 2, *model.shape)
            changes[:, i] = np.nan_to_num(np.abs(values - model)).max(axis=1)
        may_jump = [first_jump(spec.output, i) is not None for i in range(spec.output.size)]
        wide = np.where(may_jump, changes[1].max(axis=0), changes[1].mean(axis=0))
        [replayed] = evaluate([spec.output], points, replay=True)
        return np.asarray(np.maximum(changes[0].sum(axis=0), wide) + np.nan_to_num(np.abs(replayed - model)))

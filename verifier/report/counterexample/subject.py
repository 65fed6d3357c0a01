"""Works out what a counterexample's missed limit is about, and what to plot that against."""

from dataclasses import dataclass

import numpy as np

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.formula import Formula
from verifier.core.spec.kinds import Delta, Slope
from verifier.core.spec.spec import Symbol, Variable
from verifier.query.scores import scores_of
from verifier.report.counterexample.case import FailingCase
from verifier.report.limits import forbidden
from verifier.report.requirement import Requirement
from verifier.runtime.arrays import Floats
from verifier.spec.named_values import names_read, values_of


@dataclass(frozen=True)
class Subject:
    """A missed limit, with the other limits on the same values, such as the other end of a band."""

    case: FailingCase
    limit: LimitMargin
    requirement: Requirement
    limited: list[int]
    """The columns that it limits: outputs, slopes or changes, or else quantities of a grid."""

    @staticmethod
    def of(case: FailingCase, limit: LimitMargin) -> "Subject | None":
        """Returns None if the limit is not among those of `then`, or says nothing of the policy."""
        whole = case.requirement
        if not whole.parts:
            return None
        named = {name for side in _sides(limit) for name in names_read(case.spec, side)}
        wanted = {column for column, name in enumerate(case.names) if name in named}
        reads = {part: {*whole.columns_of(part)} for part in whole.parts}
        scores = dict(zip(reads, scores_of([*reads], case.row[None]), strict=True))
        # Rounding may leave the missed part just short of failing here.
        missed = min(
            reads, key=lambda part: (scores[part][0] > 0, -len(reads[part] & wanted), scores[part][0])
        )
        limited = _limited(case, missed) or _limited(case, whole.when)
        if not limited or (wanted and not wanted & reads[missed]):
            return None
        alike = [part for part in reads if reads[part] <= reads[missed]]
        alike = [part for part in alike if part is missed or reads[part] & {*limited}]
        return Subject(case, limit, whole.with_parts(alike), limited)

    @property
    def column(self) -> int | None:
        """The limited column, if there is only one."""
        return self.limited[0] if len(self.limited) == 1 else None

    @property
    def is_in_plane(self) -> bool:
        """It limits two continuous outputs together, as a rating circle does."""
        are_outputs = len(self.limited) == 2 and self.symbol is None and self.output is not None
        return are_outputs and not any(self.case.variables[column].values for column in self.limited)

    @property
    def is_gain(self) -> bool:
        return self.column is not None and isinstance(self.symbol, Slope)

    @property
    def variable(self) -> Variable:
        own = Variable(self.limit.quantity, self.limit.unit)
        return own if self.column is None else self.case.variables[self.column]

    @property
    def symbol(self) -> Symbol | None:
        """The slope or the change that is limited, if any."""
        own = (
            each for each in self.requirement.symbols if self.requirement.column((each, 0)) in self.limited
        )
        return next(own, None)

    @property
    def output(self) -> int | None:
        """The position of the output that is limited, or whose slope or change is."""
        spec, symbol = self.case.spec, self.symbol
        if isinstance(symbol, Slope):
            return symbol.output
        position = (symbol.position if isinstance(symbol, Delta) else self.limited[0]) - spec.input.size
        return position if 0 <= position < spec.output.size else None

    def across(self) -> int | None:
        """Picks the column to plot against: one that the property names, or the input that matters most."""
        case, requirement, size = self.case, self.requirement, self.case.spec.input.size
        if not case.free:
            return None
        moved = self.limited if self.output is None else [size + self.output]
        changes = case.influences()
        # An input ranks by how far it moves the subject, and a grid's quantity by how far it moves.
        ranks = {column: (1, changes[:, column].sum()) for column in case.grid_columns}
        ranks |= {column: (0, change[moved].sum()) for column, change in zip(case.free, changes, strict=True)}
        columns = {each.name: column for column, each in enumerate(case.variables)}
        read = [columns.get(each.name, -1) for each in case.readings]
        own = [self.symbol.input] if isinstance(self.symbol, Slope) else []
        if self.output is not None and (main := case.main_reading(self.output)) is not None:
            own = [read[main]]
        in_then, in_when = map(requirement.columns_of, (requirement.then, requirement.when))
        named = (in_then, own, in_when) if self.symbol else (in_then, in_when, own)
        groups = *named, [column for column in read if column in case.grid_columns], case.free
        usable = (
            [column for column in group if column in ranks and column not in self.limited] for group in groups
        )
        return max(next(filter(None, usable)), key=ranks.__getitem__)

    def reads_only(self, *columns: int) -> bool:
        return {*self.requirement.columns_of(self.requirement.when, self.requirement.then)} <= {*columns}

    def values(self, rows: Floats) -> Floats:
        return self._side(0, rows) if self.column is None else rows[:, self.column]

    def forbidden(self, rows: Floats) -> Floats:
        """Returns [row, interval, low and high] of the `values` that would fail."""
        if self.column is not None:
            reach = self.case.row[self.column] + np.array([-1, 1]) * self.limit.margin
            seen = np.append(rows[:, self.column], reach)
            span = seen[np.isfinite(seen)].min(), seen[np.isfinite(seen)].max()
            return forbidden(self.requirement, rows, self.column, span, self.variable.values)
        value, bound, far = self._side(0, rows), self._side(1, rows), np.full(len(rows), np.inf)
        is_upper = self.limit.relation[0] == "<" or (self.limit.relation == "==" and self._is_above)
        applies, holds = (score >= 0 for score in self.requirement.scores(rows))
        is_excused = holds & (value > bound if is_upper else value < bound)  # By another side of an `or`.
        ends = np.column_stack([bound, far] if is_upper else [-far, bound])
        return np.where((applies & ~is_excused)[:, None], ends, np.nan)[:, None]

    @property
    def _is_above(self) -> bool:
        return (self.limit.value or 0) > (self.limit.bound or 0)

    def _side(self, side: int, rows: Floats) -> Floats:
        named = dict(zip(self.case.names, rows.T, strict=True))
        return np.resize(values_of(self.case.spec, [_sides(self.limit)[side]], named)[0], len(rows))


def _sides(limit: LimitMargin) -> tuple[str, str]:
    return limit.quantity, limit.text.removeprefix(f"{limit.quantity} {limit.relation} ")


def _limited(case: FailingCase, formula: Formula) -> list[int]:
    read = case.requirement.columns_of(formula)
    return [each for each in read if each in case.policy_columns] or [
        each for each in read if each in case.grid_columns
    ]

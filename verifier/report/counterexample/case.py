"""Evaluates all that a property reads, at its counterexample and along a line of states through it."""

from dataclasses import dataclass

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import Entry
from verifier.core.spec.kinds import Delta, ReadingError, Slope
from verifier.core.spec.names import canonical
from verifier.core.spec.spec import Property, Spec, Symbol, Variable
from verifier.network.jacobians import Jacobians
from verifier.query.feasible_set import FeasibleSet
from verifier.query.membership import nearest_value
from verifier.query.near import nearest_rows
from verifier.report.relevance import irrelevant_names
from verifier.report.requirement import Requirement
from verifier.runtime.arrays import Floats
from verifier.spec.units import unit_of
from verifier.strategies.results import Counterexample

# Tuning
_STEP = 1e-3
"""Of an input's range, for finite differences."""
_NEGLIGIBLE = 0.02
"""An input stays as it is if it moves a quantity by less than this share of what the strongest one does."""


@dataclass(frozen=True)
class Line:
    """Two segments that meet at the counterexample, whose place is 0. The whole line has the length 1."""

    middle: Floats
    ends: Floats
    """[2, inputs]"""
    span: tuple[float, float]
    """The places of the ends."""

    def at(self, places: Floats) -> Floats:
        """Returns [places, inputs]. A place beyond an end gives that end."""
        sides = (places > 0).astype(int)
        shares = np.abs(places.clip(*self.span)) / np.maximum(np.abs(self.span), np.finfo(float).tiny)[sides]
        return np.asarray(self.middle + shares[:, None] * (self.ends[sides] - self.middle))

    def places(self, count: int, span: tuple[float, float] = (-1, 1)) -> Floats:
        """Spreads places over the part of the line within `span`, and adds the counterexample's."""
        first, last = np.clip(span, *self.span)
        return np.union1d(np.linspace(first, last, count), [0])


class FailingCase:
    """A counterexample, whose sensor errors and faults go along to any other state."""

    def __init__(self, spec: Spec, prop: Property, found: Counterexample) -> None:
        self.spec, self.found, self.requirement = spec, found, Requirement(spec, prop)
        self.point, self.irrelevant = np.array([*found.inputs.values()]), {*irrelevant_names(spec, prop)}
        near, self._domain = spec.domain.near, spec.domain
        if near:
            self._domain = (
                spec.domain.near_row(int(nearest_rows(near, self.point[None])[0, 0])) or spec.domain
            )
        self.covered = FeasibleSet(spec.input, self._domain, spec.assumption, np.random.default_rng(0))
        low, high = self._domain.outer_box
        varying = np.flatnonzero(low < high).tolist()
        self.free = [i for i in varying if i not in self._domain.discrete] or varying
        """The inputs that a line may move: the continuous ones, or if there are none the discrete ones."""

        observed = spec.observation.sections
        self.readings = [Variable(name, unit_of(spec, name)) for name in observed] or [*spec.inputs]
        [self._policy] = ir.substitute([spec.output], {spec.model_input: ir.Input(size=len(self.readings))})
        self._second = np.array([*found.perturbed.inputs.values()]) if found.perturbed else self.point
        self.true_readings, second = evaluate([spec.model_input], np.array([self.point, self._second]))[0]
        errors = self._by_reading(found.perturbed.errors if found.perturbed else None)
        self._errors = second - self.true_readings + np.nan_to_num(errors)
        self._faults = self._by_reading(found.faults)

        grid = zip(spec.grid.names, spec.grid.units, strict=True) if spec.grid else ()
        self.variables = [*spec.inputs, *spec.outputs, *(Variable(*each) for each in grid)]
        """For each column of the requirement's table."""
        self.names = [canonical(each.name) for each in self.variables]
        """The same, as an expression writes them."""
        self.grid_columns = range(spec.input.size + spec.output.size, len(self.variables))
        self.policy_columns = [*range(spec.input.size, self.grid_columns.start)]
        """The outputs, their slopes and their changes."""
        for symbol in self.requirement.symbols:
            self._add_column(symbol)
        self.row = self._own_row()

    @property
    def wrong_readings(self) -> Floats:
        """What the policy reads at the counterexample, with the errors or the faults."""
        return self._with_faults(self.true_readings + self._errors)

    def outputs_for(self, readings: Floats) -> Floats:
        return evaluate([self._policy], readings, replay=self.spec.deployed)[0]

    def sound_outputs_at(self, points: Floats) -> Floats:
        """Returns the outputs if no sensor has failed."""
        return evaluate([self.spec.output], points, replay=self.spec.deployed)[0]

    def rows_at(self, points: Floats) -> Floats:
        """Returns the requirement's table for these states. A discrete input takes its nearest value."""
        spec, symbols, points = self.spec, self.requirement.symbols, points.copy()
        for i, options in self._domain.discrete.items():
            points[:, i] = np.array(options, float)[nearest_value(self._domain, i, points[:, i])]
        readings, *grid = evaluate([spec.model_input, *([spec.grid.quantities] if spec.grid else [])], points)
        outputs = self.outputs_for(self._with_faults(readings))
        columns = [points, outputs, *grid]
        if self.found.perturbed:
            moved = np.broadcast_to(self._second - self.point, points.shape)
            changes = np.hstack([moved, self.outputs_for(readings + self._errors) - outputs])
        if sloped := sorted({symbol.output for symbol in symbols if isinstance(symbol, Slope)}):
            slopes_of = Jacobians(spec.output, spec.input).linearised(points)[1]
            slopes = slopes_of(np.tile(sloped, (len(points), 1)))
        for symbol in symbols:
            if isinstance(symbol, Slope):
                columns.append(slopes[:, sloped.index(symbol.output), symbol.input])
            elif isinstance(symbol, Delta):
                columns.append(changes[:, symbol.position])
            elif isinstance(symbol, ReadingError):
                columns.append(np.full(len(points), self._errors[self._reading(symbol.name)]))
        return np.column_stack(columns)

    def entry_of(self, column: int) -> Entry:
        starts = ((node, self.requirement.column((node, 0))) for node in reversed(self.requirement.nodes))
        return next((node, column - start) for node, start in starts if start <= column)

    def main_reading(self, output: int) -> int | None:
        """Returns the reading whose error or fault alone moves the output most, if any has one."""
        true, wrong = self.true_readings, self.wrong_readings
        if not len(changed := np.flatnonzero(true != wrong)):
            return None
        alone = np.where(np.eye(len(true), dtype=bool)[changed], wrong, true)
        before, *after = self.outputs_for(np.vstack([true, alone]))[:, output]
        return int(changed[np.abs(np.subtract(after, before)).argmax()])

    def influences(self) -> Floats:
        """Gives [free input, column]: how far a column moves as that input alone goes through its range."""
        low, high = self._domain.outer_box
        points = np.tile(self.point, (len(self.free), 5, 1))
        for moved, i in zip(points, self.free, strict=True):
            moved[1:, i] = np.linspace(low[i], high[i], 4)
        rows = self.rows_at(points.reshape(-1, len(self.point))).reshape(*points.shape[:2], -1)
        return np.asarray(np.nan_to_num(np.ptp(rows, axis=1)))

    def line_along(self, column: int) -> Line:
        """Finds covered states along which an input or a grid's quantity goes through its range.

        The inputs that assumptions tie to it move along, since an input alone can leave the domain at once.
        """
        low, high = self._domain.outer_box
        pushes = (np.arange(len(low)) == column).astype(float)
        if column >= len(low):
            points = self.point + _STEP * (high - low) * np.eye(len(low))[self.free]
            pushes[self.free] = np.nan_to_num(self.rows_at(points)[:, column] - self.row[column])
        is_pushed = np.abs(pushes) > _NEGLIGIBLE * np.abs(pushes).max()
        targets = np.where(is_pushed, np.where(np.outer([-1, 1], pushes) > 0, high, low), self.point)
        ends = self.covered.projected_keeping(targets, is_pushed)
        lengths = np.nan_to_num(np.abs(self.rows_at(ends)[:, column] - self.row[column]))
        before, after = (lengths / (lengths.sum() or 1)).tolist()
        return Line(self.point, ends, (-before, after))

    def _own_row(self) -> Floats:
        """Returns the counterexample's row, with the values that its verdict rests on."""
        [row], found, column = self.rows_at(self.point[None]), self.found, self.requirement.column
        first = column((self.spec.output, 0))
        row[first : first + len(found.outputs)] = [*found.outputs.values()]
        for symbol in (each for each in self.requirement.symbols if each.label in found.slopes):
            row[column((symbol, 0))] = found.slopes[symbol.label]
        return np.asarray(row)

    def _with_faults(self, readings: Floats) -> Floats:
        return np.where(np.isnan(self._faults), readings, self._faults)

    def _reading(self, name: str) -> int:
        return [canonical(each.name) for each in self.readings].index(canonical(name))

    def _by_reading(self, values: dict[str, float] | None) -> Floats:
        placed = np.full(len(self.readings), np.nan)
        for name, value in (values or {}).items():
            placed[self._reading(name)] = value
        return placed

    def _add_column(self, symbol: Symbol) -> None:
        spec = self.spec
        if isinstance(symbol, Slope):
            output, input = spec.output_names[symbol.output], spec.input_names[symbol.input]
            text, name, is_of_policy = f"gain of {output} on {input}", f"slope({output}, {input})", True
        elif isinstance(symbol, Delta):
            changing = (*spec.input_names, *spec.output_names)[symbol.position]
            text, name = f"change of {changing}", f"delta({changing})"
            is_of_policy = symbol.position >= spec.input.size
        else:
            assert isinstance(symbol, ReadingError)
            text, name, is_of_policy = f"error in {symbol.name}", f"delta({symbol.name})", False
        self.policy_columns += [len(self.names)] * is_of_policy
        self.names.append(canonical(name))
        self.variables.append(Variable(text, unit_of(spec, name)))

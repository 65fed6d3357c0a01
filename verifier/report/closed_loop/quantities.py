"""Chooses what the picture of a closed-loop property plots, and finds the limits on each quantity."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.closed_loop.trajectories import Ending, Trajectory
from verifier.core.network import build, ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.composing import product_domain, substituted
from verifier.core.query.formula import Atom, Entry, Formula, all_of, atoms, conjuncts, nodes_of
from verifier.core.query.rewriting import Rewriter, rewrite_exactly
from verifier.core.spec.kinds import Delta
from verifier.core.spec.spec import Variable
from verifier.query.scores import columns_read, scores_of
from verifier.runtime.arrays import Floats
from verifier.spec.limit_margins import by_comparison
from verifier.spec.limits import Limit, limits_of

_MOST_MARGINS = 3
"""With more, all share one panel. So do more values than this under one `max` or `min`."""
_MOST_READ = 6
"""A limit on more values, as on a grid's voltage, does not bring their panels forward."""
_LEADING_OUTPUTS = 3
"""So many outputs get a panel before the states that the condition does not name."""


@dataclass(frozen=True)
class Quantity:
    """What one panel plots: a named value, one that the plant computes, or the margin of a condition."""

    variable: Variable
    formula: Formula
    """Over the named values. Its robustness is the quantity."""
    column: int | None = None
    """Its place among the named values, if it is one."""
    is_held: bool = False
    """It keeps its value from one step to the next, as an output does."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    ends: tuple[float, ...] = ()
    """Of its range."""
    is_margin: bool = False
    is_cause: bool = False
    """It is plotted only to explain a trajectory, as a disturbance is, so it has no runs and no band."""
    is_at_fault: bool = False
    """It is what the trajectory's last point breaks."""

    @property
    def name(self) -> str:
        return self.variable.name

    def within(self, low: float, high: float) -> "Quantity":
        """Returns it with these limits besides its own."""
        return replace(self, limits=(max(self.limits[0], low), min(self.limits[1], high)))

    def at(self, named: Floats) -> Floats:
        return scores_of([self.formula], named)[0]


class Quantities:
    """The named values are the inputs, the outputs, the states, the disturbances, and each `delta`."""

    def __init__(self, encoding: ClosedLoopEncoding) -> None:
        spec, prop, rows, loop = encoding.spec, encoding.prop, encoding.rows, encoding.loop
        self._spec, self._rows, self._loop, self._text = spec, rows, loop, encoding.prop.then_text
        deltas = [node for node in ir.ancestry(nodes_of(encoding.prop.then)) if isinstance(node, Delta)]
        self.variables = [*spec.inputs, *spec.outputs, *loop.shown[len(spec.inputs) :]]
        changing = [self.variables[delta.position] for delta in deltas]
        self.variables += loop.plant.disturbances
        self.variables += [Variable(f"delta({each.name})", each.unit) for each in changing]
        self._named = ir.Input(size=len(self.variables))
        unobserved = len(loop.shown) - len(spec.inputs)
        sizes = len(spec.inputs), len(spec.outputs), unobserved, loop.disturbances.size
        columns = np.split(np.arange(self._named.size), np.cumsum(sizes))
        inputs, self.outputs, states, self.disturbances, self.deltas = (each.tolist() for each in columns)
        self.states: list[int] = [*inputs, *states]
        """The column of each value in the loop's state, apart from its history."""

        action, *changes = rows.restated_nodes([loop.action, *loop.changes])
        self.from_rows = build.concat(
            [
                build.gather([rows.state], inputs),
                action,
                build.gather([rows.state], len(inputs) + np.arange(unobserved)),
                build.gather([rows.input], rows.states + np.arange(loop.disturbances.size)),
                *changes,
            ]
        )
        """The named values, as a function of the loop's rows."""
        symbols = [spec.input, spec.output, loop.plant.unobserved, *deltas]
        places = inputs, self.outputs, states[: symbols[2].size], *([column] for column in self.deltas)
        swaps = {node: build.gather([self._named], at) for node, at in zip(symbols, places, strict=True)}
        self._words = {*re.findall(r"\w+", self._text)}
        observed = {
            Variable(name, section.unit): (_value_of((spec.model_input, i)), section.range or ())
            for i, (name, section) in enumerate(spec.observation.sections.items())
            if name not in spec.input_names
        }
        if grid := spec.grid:
            taken = {variable.name for variable in observed}
            observed |= {
                Variable(name, grid.units[i]): (_value_of((grid.quantities, i)), ())
                for i, name in enumerate(grid.names)
                if name in self._words - taken
            }
        self.condition, *values = substituted(
            [encoding.prop.then, *(each for each, _ in observed.values())], swaps
        )
        """Over the named values."""
        comparisons, limits = [*atoms(self.condition)], by_comparison(prop, limits_of(spec, prop))
        self._written = dict(zip(comparisons, limits, strict=True)) if len(limits) == len(comparisons) else {}
        self._candidates = [self._named_value(column) for column in range(self._named.size)]
        for (variable, (_, ends)), value in zip(observed.items(), values, strict=True):
            assert isinstance(value, Atom)
            weights, offset = Rewriter(deployed=True).expand(value.terms)
            value = Atom(tuple(weights.items()), offset, strict=False)
            self._candidates.append(Quantity(variable, value, ends=tuple(map(float, ends))))

    def named(self, rows: Floats) -> Floats:
        """Returns the named values, [..., column], at the loop's rows."""
        with np.errstate(all="ignore"):
            [values] = evaluate([self.from_rows], rows.reshape(-1, rows.shape[-1]))
        return values.reshape(*rows.shape[:-1], self._named.size)

    def over_rows(self, shown: Sequence[Quantity]) -> list[Formula]:
        """Restates the quantities' formulas over the loop's rows."""
        return substituted([each.formula for each in shown], {self._named: self.from_rows})

    def chosen(self, most: int, path: Trajectory | None, fault: Floats | None) -> tuple[list[Quantity], int]:
        """Returns the quantities to plot, those at fault or in the condition first, and the number left out.

        A trajectory, whose last named values are `fault`, adds the disturbances, free values and parameters.
        """
        loop, (limited, margins) = self._loop, self._limits()
        candidates = [*(limited.get(k, each) for k, each in enumerate(self._candidates)), *margins]
        faults = _at_fault(candidates, path, fault) if path and fault is not None else []
        first = [*faults, *range(len(self._candidates), len(candidates)), *limited]
        free = {self.states[i] for i in loop.free}
        named = {*first}
        read = (self._read_by(each.formula) for each in margins)
        first += [k for columns in read if len(columns) <= _MOST_READ for k in columns if k not in free]
        states = [self.states[i] for i in loop.plant.updated if i not in {*loop.history, *loop.held}]
        outputs = self.outputs[: len(self.outputs) - len(self._spec.carried)]
        effects, causes = [*first, *states, *outputs], [*self.disturbances, *self.states] * bool(path)
        varying = (k for k in [*effects, *causes] if len({*candidates[k].ends}) != 1)
        wanted, leading = [*dict.fromkeys([*faults, *varying])], outputs[:_LEADING_OUTPUTS]
        urgent = (faults, leading, named, first) if path else (named, leading, first)
        kept = sorted(wanted, key=lambda k: [k not in group for group in urgent])[:most]
        chosen = (
            replace(candidates[k], is_cause=k not in effects, is_at_fault=k in faults)
            for k in wanted
            if k in kept
        )
        return [*chosen], len(wanted) - len(kept)

    @property
    def plane(self) -> tuple[Quantity, Quantity] | None:
        """The two states that the condition reads, if it reads nothing else."""
        limited, _ = self._limits()
        read = [limited.get(column, self._candidates[column]) for column in self._read_by(self.condition)]
        return (read[0], read[1]) if len(read) == 2 and not any(each.is_held for each in read) else None

    def _named_value(self, column: int) -> Quantity:
        loop, ranged = self._loop, [*self.states, *[-1] * len(self._loop.history), *self.disturbances]
        box, ends = product_domain([loop.domain, loop.disturbances]), tuple[float, ...]()
        if column in ranged:
            ends = float(box.lower[ranged.index(column)]), float(box.upper[ranged.index(column)])
        moving = (
            loop.plant.updated[: loop.plant.rates] if self._rows.is_continuous else range(len(self.states))
        )
        is_held = column not in (self.states[i] for i in moving)
        return Quantity(self.variables[column], _value_of((self._named, column)), column, is_held, ends=ends)

    def _read_by(self, formula: Formula) -> list[int]:
        return columns_read(formula, self._named.size)

    def _limits(self) -> tuple[dict[int, Quantity], list[Quantity]]:
        """Divides the condition into limits on one candidate, by its number, and quantities for the rest."""
        limited: dict[int, Quantity] = {}
        written: dict[str, Quantity] = {}
        others: dict[tuple[int, ...], list[Formula]] = {}
        for part in conjuncts(self.condition):
            limits = [*map(self._as_limit, conjuncts(rewrite_exactly(part, True, through_argmax=False)))]
            if all(limits) and len({each[0] for each in limits if each}) <= _MOST_MARGINS:
                for k, low, high in filter(None, limits):
                    limited[k] = limited.get(k, self._candidates[k]).within(low, high)
            elif isinstance(part, Atom) and part in self._written:
                each = self._as_written(part, self._written[part])
                written[each.name] = written.get(each.name, each).within(*each.limits)
            else:
                others.setdefault(tuple(self._read_by(part)), []).append(part)
        groups = [all_of(parts) for parts in others.values()]
        groups = [all_of(groups)] if len(groups) > _MOST_MARGINS else groups
        return limited, [*written.values(), *map(self._margin, groups)]

    def _as_written(self, atom: Atom, limit: Limit) -> Quantity:
        """Returns the quantity that a comparison limits to a number, or else the comparison's margin."""
        if limit.constant is None or limit.is_equality:
            return replace(self._margin(atom), variable=Variable(f"margin of {limit.text}", limit.unit))
        sign = -1 if limit.is_upper else 1
        terms = tuple((entry, sign * weight) for entry, weight in atom.terms)
        value = Atom(terms, sign * atom.offset + Fraction(limit.constant), strict=False)
        limits = (-math.inf, limit.constant) if limit.is_upper else (limit.constant, math.inf)
        variable = Variable(limit.quantity, limit.unit)
        return replace(self._margin(atom), variable=variable, formula=value, limits=limits, is_margin=False)

    def _as_limit(self, formula: Formula) -> tuple[int, float, float] | None:
        """Returns the candidate and its lowest and highest value, if the formula says just that."""
        if not isinstance(formula, Atom):
            return None
        weights, offset = dict(formula.terms), formula.offset
        # An observed input may be a multiple of a state. The limit goes on the one that the user named.
        for k, candidate in sorted(
            enumerate(self._candidates), key=lambda each: each[1].name not in self._words
        ):
            own = candidate.formula
            if isinstance(own, Atom) and weights.keys() == dict(own.terms).keys():
                factor, *others = {weights[entry] / weight for entry, weight in own.terms}
                if not others:
                    limit = float(own.offset - offset / factor)
                    return (k, limit, math.inf) if factor > 0 else (k, -math.inf, limit)
        return None

    def _margin(self, formula: Formula) -> Quantity:
        read = self._read_by(formula)
        names = ", ".join(self.variables[column].name for column in read)
        name = f"margin of {self._text}" if formula == self.condition else f"margin of the limit on {names}"
        is_held = all(self._candidates[column].is_held for column in read)
        return Quantity(Variable(name), formula, is_held=is_held, limits=(0.0, math.inf), is_margin=True)


def _at_fault(candidates: Sequence[Quantity], path: Trajectory, fault: Floats) -> list[int]:
    """Finds those that are out of range, or else beyond a limit, or else on one, which may be strict."""
    if path.ending is Ending.LEAVES_DOMAIN:
        return [k for k, each in enumerate(candidates) if each.name in path.outside]
    values = np.array([each.at(fault)[0] for each in candidates])
    low, high = np.transpose([each.limits for each in candidates])
    beyond = (values < low) | (values > high)
    return np.flatnonzero(beyond if beyond.any() else (values == low) | (values == high)).tolist()


def _value_of(entry: Entry) -> Atom:
    return Atom(((entry, Fraction(1)),), Fraction(0), strict=False)

"""Finds the values that a property forbids for one quantity, along a line of states.

The property is evaluated and not taken apart, so constants, curves, bands, circles and `or` need no code of
their own. This is floating point, and no verdict rests on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.core.query.formula import Entry, Formula, LinearSum, atoms
from verifier.core.query.rewriting import Rewriter, rewrite_exactly
from verifier.core.spec.spec import Spec
from verifier.query.scores import scores_of
from verifier.report.requirement import Requirement
from verifier.runtime.arrays import Floats

# Tuning
_STATES = 301
_TRIALS = np.concatenate(
    [-np.geomspace(1e4, 0.6, 6), np.linspace(-0.25, 1.25, 31), np.geomspace(1.6, 1e4, 6)]
)
"""The values that are tried first, as shares of the span. Those far outside it find distant limits."""
_NARROWINGS, _HALVINGS = 8, 48
_SIZES = np.geomspace(1e-3, 1e7, 256)

Span = tuple[float, float]


@dataclass(frozen=True)
class Limits:
    """What one property forbids for the quantity that is drawn upwards."""

    name: str
    x: Floats
    """[states], along the axis across."""
    forbidden: Floats
    """[states, interval, low and high], in rising order. An end may be infinite. NaN fills a row up."""
    is_discrete: bool = False
    """The ends lie halfway between the quantity's values, and are no limits themselves."""

    @property
    def edges(self) -> Floats:
        """All values at which a limit lies."""
        return np.asarray(self.forbidden[np.isfinite(self.forbidden)])


def limits_along(spec: Spec, output: int, across: Entry, x_span: Span, y_span: Span) -> list[Limits]:
    """Finds the limits that the pointwise properties put on an output, along an input or a computed reading.

    A conjunct counts if it and the `when` read nothing but these two, so a limit applies whatever the other
    inputs are. `y_span` is roughly the output's range; limits outside it are found too.
    """
    # The spec writes a computed reading out as a sum wherever a property names it.
    terms, offset = LinearSum.of([(across, Fraction(1))])
    if not (spec.grid and across[0] is spec.grid.quantities):
        terms, offset = Rewriter(deployed=False).expand(terms.items())
    weights, found = np.array([*terms.values()], float), []
    for prop in (prop for prop in spec.properties if prop.is_pointwise and terms):
        whole = Requirement(spec, prop, *(node for node, _ in terms))
        x_columns, y_column = [*map(whole.column, terms)], whole.column((spec.output, output))
        parts = [
            part
            for part in whole.parts
            if {*whole.columns_of(whole.when, part)} - {*x_columns} == {y_column}
            and _reads_only_the_sum(whole.with_parts([part]), x_columns, weights)
        ]
        if parts:
            pivot = (np.linspace(*x_span, _STATES) - float(offset)) / weights[0]
            pivot = _with_thresholds(whole, x_columns[0], pivot)[:: int(np.sign(weights[0]))]
            rows = np.zeros((len(pivot), whole.table.size))
            rows[:, x_columns[0]] = pivot
            ends = forbidden(whole.with_parts(parts), rows, y_column, y_span, spec.outputs[output].values)
            x = weights[0] * pivot + float(offset)
            found.append(Limits(prop.name, x, ends, is_discrete=bool(spec.outputs[output].values)))
    return found


def _reads_only_the_sum(requirement: Requirement, columns: list[int], weights: Floats) -> bool:
    """Tests on random rows whether nothing changes when these columns move and their weighted sum stays.

    Each comparison is tested by itself and on rows of all sizes, since one may decide only far from zero.
    """
    rows = np.random.default_rng(0).normal(size=(len(_SIZES), requirement.table.size)) * _SIZES[:, None]
    moved = rows.copy()
    moved[:, columns] = 0
    moved[:, columns[0]] = rows[:, columns] @ weights / weights[0]
    compared: list[Formula] = [*atoms(requirement.when), *atoms(requirement.then)]
    return np.allclose(scores_of(compared, rows), scores_of(compared, moved), equal_nan=True)


def _with_thresholds(requirement: Requirement, column: int, values: Floats) -> Floats:
    """Adds to a column's values one on each side of each number that the property compares it with."""
    formulas = (rewrite_exactly(each, deployed=False) for each in (requirement.when, requirement.then))
    thresholds = [
        float(-atom.offset / atom.terms[0][1])
        for formula in formulas
        for atom in atoms(formula)
        if [entry for entry, _ in atom.terms] == [(requirement.table, column)]
    ]
    beside = np.add.outer(thresholds, np.array([-1e-9, 1e-9]) * np.ptp(values)).ravel()
    return np.union1d(values, beside[(values.min() < beside) & (beside < values.max())])


def forbidden(
    requirement: Requirement,
    rows: Floats,
    column: int,
    span: Span,
    values: Sequence[Fraction] | None = None,
) -> Floats:
    """Finds the values of a column that would break the requirement, with the rest of each row as it is.

    Returns [row, interval, low and high]. With discrete `values`, an end lies halfway between two.
    """

    def margins(at: Floats, trials: Floats) -> Floats:
        table = np.repeat(at, trials.shape[1], axis=0)
        table[:, column] = trials.ravel()
        return np.nan_to_num(requirement.margins(table), nan=-np.inf).reshape(trials.shape)

    width = span[1] - span[0] or abs(span[0]) or 1.0
    trials = np.tile(np.array(values, float) if values else span[0] + width * _TRIALS, (len(rows), 1))
    scores = margins(rows, trials)
    # A band between two trials shows as a peak of the margin, and a narrow ban as a dip.
    for sign in () if values else (1, -1):
        best = (sign * scores).argmax(axis=1).clip(1, trials.shape[1] - 2)
        around = np.take_along_axis(trials, best[:, None] + [-1, 1], axis=1)
        for _ in range(_NARROWINGS):
            finer = np.linspace(around[:, 0], around[:, 1], 7, axis=1)
            best = (sign * margins(rows, finer[:, 1:-1])).argmax(axis=1)
            around = np.take_along_axis(finer, best[:, None] + [0, 2], axis=1)
        peak = around.mean(axis=1, keepdims=True)
        trials, scores = np.hstack([trials, peak]), np.hstack([scores, margins(rows, peak)])
        order = trials.argsort(axis=1)
        trials, scores = (np.take_along_axis(each, order, axis=1) for each in (trials, scores))

    # Beyond the trials all counts as allowed, so each row's changes come in pairs.
    fails = np.pad(scores < 0, ((0, 0), (1, 1)))
    trials = np.pad(trials, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    row, before = np.nonzero(fails[:, :-1] != fails[:, 1:])
    low, high = trials[row, before], trials[row, before + 1]
    inner = np.flatnonzero(np.isfinite(high - low))
    at, fails_below = rows[row[inner]], fails[row, before][inner]
    for _ in range(0 if values or not len(inner) else _HALVINGS):
        middle = (low[inner] + high[inner]) / 2
        is_below = (margins(at, middle[:, None])[:, 0] < 0) == fails_below
        low[inner[is_below]], high[inner[~is_below]] = middle[is_below], middle[~is_below]
    ends = np.full((len(rows), np.bincount(row, minlength=1).max()), np.nan)
    ends[row, np.arange(len(row)) - np.searchsorted(row, row)] = (low + high) / 2
    return ends.reshape(len(rows), ends.shape[1] // 2, 2)


def nearest_allowed(forbidden: Floats, value: float) -> float | None:
    """Returns the limit nearest to a value, among [interval, low and high]. None if there is none."""
    edges = forbidden[np.isfinite(forbidden)]
    return float(edges[np.abs(edges - value).argmin()]) if len(edges) else None

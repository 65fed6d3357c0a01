"""Scores a formula in floating point: how far each conjunct is from false, and which atom decides that.

This is the robustness of Fainekos and Pappas (2009), the minimum over `and` and the maximum over `or`. The
deciding atom gives its gradient. No verdict rests on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.query.formula import And, Atom, Formula, Or, atoms, conjuncts
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_TIE = 1e-12
"""A comparison that holds so narrowly lies on a clip or in a flat part, where it can have no margin."""
_SPREAD_QUANTILES = 0.16, 0.84
"""One standard deviation to each side of a normal distribution's mean."""
_LEAST_SPREAD = 1e-9
"""A smaller spread, relative to the values' size, is rounding."""
_LARGEST = 1e100


def spreads(values: Floats) -> Floats:
    """Returns a typical deviation of each column, or else its size. Outliers and overflow do not count."""
    finite = np.nan_to_num(values, posinf=0.0, neginf=0.0).clip(-_LARGEST, _LARGEST)
    low, high = np.quantile(finite, _SPREAD_QUANTILES, axis=0)
    options = np.array([(high - low) / 2, finite.std(axis=0), np.abs(high), np.ones_like(high)])
    is_usable = options > _LEAST_SPREAD * np.abs(high)
    return np.asarray(options[is_usable.argmax(axis=0), np.arange(len(high))])


class _Gate(NamedTuple):
    is_and: bool
    columns: Indices
    """Of its atoms."""
    gates: Sequence["_Gate"]

    def deciders(self, values: Floats) -> Indices:
        """Returns [point, part]: the column of the atom that decides each part, the plain atoms first."""
        plain = np.broadcast_to(self.columns, (len(values), len(self.columns)))
        return np.column_stack([plain, *(gate.decider(values) for gate in self.gates)])

    def decider(self, values: Floats) -> Indices:
        options, rows = self.deciders(values), np.arange(len(values))
        scores = values[rows[:, None], options]
        return np.asarray(options[rows, scores.argmin(axis=1) if self.is_and else scores.argmax(axis=1)])


class Robustness:
    """Combines the values of a formula's `atoms`, [point, atom], into a score for each conjunct."""

    def __init__(self, formula: Formula) -> None:
        self.atoms = [*dict.fromkeys(atoms(formula))]
        self._columns = {atom: column for column, atom in enumerate(self.atoms)}
        self._is_strict = np.array([atom.strict for atom in self.atoms])
        parts = tuple(dict.fromkeys(conjuncts(formula)))
        self._root, self.part_count = self._gate(And(parts)), len(parts)

    def _gate(self, formula: And | Or) -> _Gate:
        columns = np.array(
            [self._columns[part] for part in formula.parts if isinstance(part, Atom)], np.int64
        )
        gates = [self._gate(part) for part in formula.parts if not isinstance(part, Atom)]
        return _Gate(isinstance(formula, And), columns, gates)

    def scores(self, values: Floats) -> tuple[Floats, Indices]:
        """Returns [point, conjunct] of scores and of deciding atoms. A tie or NaN scores infinity."""
        is_tie = (np.abs(values) < _TIE) & ~self._is_strict
        values = np.where(is_tie | ~np.isfinite(values), np.inf, values)
        deciders = self._root.deciders(values)
        return np.take_along_axis(values, deciders, 1), deciders

    def to_atoms(self, deciders: Indices, gradient: Floats) -> Floats:
        """Turns a gradient with respect to the scores into one with respect to the atoms."""
        count, size = len(deciders), len(self.atoms)
        flat = deciders + size * np.arange(count)[:, None]
        return np.bincount(flat.ravel(), gradient.ravel(), count * size).reshape(count, size).astype(float)

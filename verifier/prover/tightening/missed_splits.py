"""Finds the splits of neurons that a point of the polytope does not obey.

Such a split enters the polytope as a row above the pre-activation. That row is as loose as the relaxations
were at the time, so the polytope may keep points that are not in the branch.
"""

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import CEIL, RELU, STEP
from verifier.jit.simd import LANES
from verifier.prover.tightening.branch import SPLIT, Branch
from verifier.prover.tightening.tuning import TunedRows
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
ERROR_ROOM = 1.1
"""A miss counts only if it is this many times what rounding and the power flow's error explain."""
_LEAST_MISS = 1e-9
_BEYOND = 2.0**-40
"""A neuron is split again this far beyond its bound, relative to the bound's size."""
_LEAST_CUT_SHARE = 0.1
"""A cut is renewed if its row sees this share of the miss."""


class MissedSplits:
    """Up to `LANES` split neurons, at which `sign * z` is lower at the point than the branch allows."""

    def __init__(self, branch: Branch, preactivations: Floats) -> None:
        self._branch, checker, facts = branch, branch.checker, branch.checker.facts
        kinds, are_low = checker.arrays.activation, preactivations < facts.low
        bounds, signs = np.where(are_low, facts.low, facts.high), np.where(are_low, 1.0, -1.0)
        misses = signs * (bounds - preactivations)
        # Splits are at whole numbers, and other bounds are padded.
        are_split = ((kinds == RELU) | (kinds == STEP) | (kinds == CEIL)) & (bounds == np.rint(bounds))
        neurons = np.flatnonzero(are_split & (misses > _LEAST_MISS))[:LANES]
        self.coefficients = np.zeros((len(kinds), 0))
        """[variable, neuron]: of the values in each one's row."""
        if len(neurons):
            batch = TunedRows(checker, neurons, signs[neurons])
            batch.rows()
            lanes = np.flatnonzero(misses[neurons] > ERROR_ROOM * batch.errors)
            neurons, self.coefficients = neurons[lanes], batch.lines.coefficients[:, lanes]
        self.neurons, self._bounds = neurons, bounds[neurons]
        self._signs, self._misses = signs[neurons], misses[neurons]

    def cut_off(self, point: Floats) -> bool:
        """Renews the cuts that would now exclude the point, and tells whether there were any.

        The neuron is split again just beyond its bound, which leaves one side empty.
        """
        checker, signs = self._branch.checker, self._signs
        rows = checker.rows(self.neurons)[np.arange(len(signs)), (signs < 0).astype(int)]
        depths = signs * self._bounds - rows @ np.append(point, 1)
        renewed = np.flatnonzero(depths > _LEAST_CUT_SHARE * self._misses)
        beyond = self._bounds - signs * _BEYOND * (1 + np.abs(self._bounds))
        for k, cut in zip(renewed, self._branch.new_cuts([SPLIT] * len(renewed)), strict=False):
            checker.take([codes.SPLIT_AT, self.neurons[k], signs[k] < 0, cut, codes.CLOSE], beyond[[k]], 2)
        return bool(len(renewed))

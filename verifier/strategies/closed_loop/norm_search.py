"""Searches for a quadratic norm that an uncertain linear step shrinks as much as possible.

The least rate is a generalised eigenvalue problem over the norm's matrix and the multipliers. This is the
method of centres for it (Boyd and El Ghaoui, 1993). Each centre keeps clear of every constraint, so its norm
is well conditioned and survives rounding. No proof rests on any of this.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from verifier.core.encodings.closed_loop.contraction.norm import UncertainStep
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_MOST_CENTRES, _MOST_NEWTON_STEPS = 60, 12
_WEIGHT = 16.0
"""Of the rate's constraint in the barrier. More makes for fewer centres, each of which takes longer."""
_KEPT_GAP = 0.25
"""The share of the gap between a centre's level and its least one that the next level keeps."""
_LEAST_GAP = 1e-3
"""The search ends once a centre lowers the level by less than this."""
_DIGITS, _LARGEST = 7, 1e49
"""Of the numbers in a plan."""
_NEAR_CENTRE = 0.5
"""A Newton decrement."""


class CandidateNorm(NamedTuple):
    """A norm, its rate and the multipliers that show it.

    All are short decimals, which another machine's rounding seldom changes.
    """

    triangle: list[list[float]]
    rate: float
    multipliers: list[float]


def shrinking_norms(step: UncertainStep) -> Iterator[CandidateNorm | None]:
    """Yields norms with ever lower rates below 1, and None for each centre before those."""
    problem = _Problem(step)
    x = problem.start
    level = 2 * problem.least_level(x, np.inf) + 1
    for _ in range(_MOST_CENTRES):
        try:
            x = problem.centre(x, level)
            gap = level - problem.least_level(x, level)
        except np.linalg.LinAlgError:  # The centres have come too close to the boundary.
            return
        level -= (1 - _KEPT_GAP) * gap
        yield problem.candidate(x, level) if level < 1 - 10.0 ** (1 - _DIGITS) else None
        if gap < _LEAST_GAP * min(abs(1 - level) * 10, 1) or (level > 1 and gap < (level - 1) / 20):
            return


class _Problem:
    """The matrix inequality at a level, which is the rate's square, in variables of unit size.

    The unknowns x are the multipliers, after the weights of the norm's matrix as a sum of `outer(u, u)`,
    where each u has one or two ones. So each matrix here is `rows.T @ diag(coefficients @ x) @ rows`. A level
    above 1 also shrinks the remainders, so that any x meets the inequality at some level.
    """

    def __init__(self, step: UncertainStep) -> None:
        self._size, self._scales = len(step.following), step.scales.astype(float)
        size, scales, count = self._size, self._scales, len(self._scales)
        following = step.following.astype(float) * scales / scales[:size, None]
        arguments = step.arguments.astype(float) * scales
        gains = step.gains.astype(float) / scales[size:, None] ** 2
        first, second = np.tril_indices(size)
        self._basis = np.maximum(np.eye(size)[first], np.eye(size)[second])
        self._own = linalg.block_diag(self._basis, np.eye(count - size))
        """The rows of the matrix that holds the norm's and the multipliers, one for each unknown."""
        self._others = np.vstack([self._basis @ following, arguments])
        self._gains = sparse.block_diag([sparse.eye_array(len(first)), sparse.csr_array(gains.T)], "csr")
        self._is_multiplier = np.arange(len(self._own)) >= len(first)
        self.start = np.concatenate([first == second, np.ones(count - size)])

    def _factors(self, level: float) -> Floats:
        return np.where(self._is_multiplier, max(level, 1), level)

    def _slack(self, x: Floats, level: float) -> Floats:
        return _sum_of_squares(self._own, x * self._factors(level)) - self._used(x)

    def _used(self, x: Floats) -> Floats:
        return _sum_of_squares(self._others, self._gains @ x)

    def least_level(self, x: Floats, feasible: float) -> float:
        """Returns the least level at which x meets the inequality, given one at which it does."""
        level = float(linalg.eigvalsh(self._used(x), _sum_of_squares(self._own, x))[-1])
        if level >= 1:
            return min(level, feasible)
        low, high = 0.0, level
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (low, middle) if _is_definite(self._slack(x, middle)) else (middle, high)
        return high

    def centre(self, x: Floats, level: float) -> Floats:
        """Minimises the barrier plus a trace, which fixes the scale, by Newton's method."""
        rows, traces = np.vstack([self._own, self._others]), (self._own**2).sum(axis=1)
        coefficients = sparse.vstack([sparse.diags_array(self._factors(level)), -self._gains], "csr").T
        for _ in range(_MOST_NEWTON_STEPS):
            matrices = self._slack(x, level), _sum_of_squares(self._own, x)
            slack, own = _products(rows, matrices[0]), _products(self._own, matrices[1])
            gradient = traces - _WEIGHT * (coefficients @ np.diag(slack)) - np.diag(own)
            hessian = _WEIGHT * (coefficients @ (coefficients @ slack**2).T) + own**2
            move = -linalg.cho_solve(linalg.cho_factor(hessian), gradient)
            # Along the move, each matrix is a multiple of the identity plus a diagonal, in the right basis.
            moves = self._slack(move, level), _sum_of_squares(self._own, move)
            slopes = [linalg.eigvalsh(change, matrix) for change, matrix in zip(moves, matrices, strict=True)]
            lengths = np.geomspace(1e-3, 1, 40) * min(4, 0.99 / max(-np.min(slopes), 1e-9))
            logs = np.log1p(np.multiply.outer(lengths, slopes)).sum(axis=2)
            x = x + move * lengths[np.argmin(lengths * (traces @ move) - logs @ [_WEIGHT, 1])]
            if -gradient @ move < _NEAR_CENTRE**2:
                break
        return x

    def candidate(self, x: Floats, level: float) -> CandidateNorm | None:
        """Returns the norm and the multipliers in the loop's own units, if a plan can hold them."""
        states, remainders = np.split(self._scales, [self._size])
        matrix = _sum_of_squares(self._basis, x[~self._is_multiplier]) / np.outer(states, states)
        multipliers = x[self._is_multiplier] / remainders**2
        if max(matrix.max(), multipliers.max(initial=0)) > _LARGEST:
            return None
        triangle = [[*map(_short, row[: i + 1])] for i, row in enumerate(matrix)]
        return CandidateNorm(triangle, _short(level**0.5), [*map(_short, multipliers)])


def _short(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _sum_of_squares(rows: Floats, weights: Floats) -> Floats:
    return (rows.T * weights) @ rows


def _products(rows: Floats, matrix: Floats) -> Floats:
    """Computes `rows @ inv(matrix) @ rows.T`."""
    half: Floats = linalg.solve_triangular(np.linalg.cholesky(matrix), rows.T, lower=True)
    return half.T @ half


def _is_definite(matrix: Floats) -> bool:
    return not linalg.lapack.dpotrf(matrix)[1]

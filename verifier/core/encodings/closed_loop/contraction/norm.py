"""Checks in ball arithmetic that one step shrinks every change in a quadratic norm.

This is the S-procedure for a linear system with bounded uncertain gains (Boyd, El Ghaoui, Feron and
Balakrishnan, Linear Matrix Inequalities in System and Control Theory, 1994). Floating point only suggests a
change of basis, so no rounding can make a check pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, arb_mat

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.closed_loop.contraction.changes import Changes, size_of
from verifier.core.network.rationals import float_above, high_precision, to_fraction, to_number
from verifier.core.query.formula import Entry, LinearSum
from verifier.runtime.arrays import Fractions

_LEAST_BOUND, _LARGEST_BOUND = 1e-100, 1e100
"""A smaller bound on a change is raised, and a larger one is rejected."""


@dataclass(frozen=True)
class UncertainStep:
    """A linear map from one change of the states to the next, whose slopes are known only within bounds.

    With v for the states' changes followed by the remainders, the next change is `following @ v`, and the
    remainders' squares are at most `gains @ (arguments @ v)**2`. All four arrays hold fractions.
    """

    following: Fractions
    arguments: Fractions
    gains: Fractions
    scales: Fractions
    """A typical size of each variable, which is positive."""

    @staticmethod
    def of(
        changes: Changes, following: Sequence[LinearSum], widths: Mapping[Entry, Fraction]
    ) -> "UncertainStep":
        """Takes the variables of the sums but the states, in `widths`, and the remainders to be zero.

        By the Cauchy-Schwarz inequality, `sum(r * abs(z))**2 <= sum(r * s) * sum(r / s * z**2)` for any
        positive s. It is tight where each z has the size s.
        """
        sizes = {entry: size for entry, size in changes.sizes(widths).items() if size}
        columns = {entry: column for column, entry in enumerate(sizes)}
        remainders = [changes.remainders[entry] for entry in sizes if entry not in widths]

        def row_of(change: LinearSum) -> tuple[tuple[int, Fraction], ...]:
            return tuple((columns[entry], w) for entry, w in change.weights.items() if entry in columns)

        def matrix(rows: Sequence[Sequence[tuple[int, Fraction]]], width: int) -> Fractions:
            result = np.full((len(rows), width), Fraction(0), object)
            for number, row in enumerate(rows):
                for column, weight in row:
                    result[number, column] += weight
            return result

        arguments: dict[tuple[tuple[int, Fraction], ...], int] = {}
        gains = []
        for radii in remainders:
            terms = [(row_of(z), radius, size) for z, radius in radii if (size := size_of(z, sizes))]
            total = sum(radius * size for _, radius, size in terms)
            gains.append([(arguments.setdefault(z, len(arguments)), total * r / s) for z, r, s in terms])
        return UncertainStep(
            matrix([*map(row_of, following)], len(sizes)),
            matrix([*arguments], len(sizes)),
            matrix(gains, len(arguments)),
            np.array([*sizes.values()], object),
        )


class Norm:
    """The norm `sqrt(d @ P @ d)`, for a positive definite P."""

    def __init__(self, triangle: Sequence[Sequence[float]], size: int) -> None:
        """Takes the rows of P up to its diagonal."""
        if [*map(len, triangle)] != [*range(1, size + 1)]:
            raise RejectedError(f"the norm is not a triangle of {size} row(s)")
        self._size = size
        self._matrix = arb_mat([[triangle[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)])
        with high_precision:
            if not is_positive_definite(self._matrix):
                raise RejectedError("the norm's matrix is not positive definite")

    def shrinks(self, step: UncertainStep, rate: float, multipliers: Sequence[float]) -> bool:
        """Tells whether the multipliers show that the step leaves at most `rate` of the norm of any change.

        The matrix below is that of `rate**2 * norm(d)**2 - norm(next d)**2`, less each multiplier times what
        its remainder's square lacks of its bound. None of those is negative.
        """
        size, count = self._size, len(step.scales)
        if len(multipliers) != count - size or min(multipliers, default=0) < 0:
            raise RejectedError(f"the proof does not have {count - size} multiplier(s)")
        with high_precision:
            following, arguments = _balls(step.following), _balls(step.arguments)
            weights = arb_mat(1, len(multipliers), multipliers) * _balls(step.gains)
            diagonal = arb_mat(len(step.arguments), len(step.arguments))
            for k, weight in enumerate(weights.entries()):
                diagonal[k, k] = weight
            matrix = -following.transpose() * self._matrix * following
            matrix -= arguments.transpose() * diagonal * arguments
            for i, j in np.ndindex(size, size):
                matrix[i, j] += arb(rate) * rate * self._matrix[i, j]
            for i, multiplier in enumerate(multipliers, size):
                matrix[i, i] += multiplier
            return is_positive_definite(matrix)

    def bounds_after(
        self, steps: int, rate: float, first: Sequence[Fraction], added: Sequence[Fraction]
    ) -> list[Fraction]:
        """Bounds each entry of a change that lay within `first` so many steps ago, or more.

        Each step shrinks the norm by the rate, which is below 1, and then adds a vector within `added`.
        """
        with high_precision:
            radius = arb(rate) ** steps * self._of_box(first) + self._of_box(added) / (1 - arb(rate))
            inverse = self._matrix.inv(nonstop=True)
            bounds = [(radius * inverse[i, i].sqrt()).upper() for i in range(self._size)]
            if not all(bound.is_finite() and bound < _LARGEST_BOUND for bound in bounds):
                raise RejectedError("the changes have no bound in this norm")
            # A high power of the rate would take too many digits.
            raised = (bound.max(arb(_LEAST_BOUND)).upper() for bound in bounds)
            return [Fraction(float_above(to_fraction(bound))) for bound in raised]

    def _of_box(self, sizes: Sequence[Fraction]) -> arb:
        ends = [arb(to_number(size)) for size in sizes]
        squares = (abs(self._matrix[i, j]) * ends[i] * ends[j] for i, j in np.ndindex(len(ends), len(ends)))
        return sum(squares, arb(0)).upper().sqrt()


def _balls(values: Fractions) -> arb_mat:
    rows, columns = values.shape
    return arb_mat(rows, columns, [to_number(value) if value else 0 for value in values.ravel().tolist()])


def is_positive_definite(matrix: arb_mat) -> bool:
    """Tells whether every symmetric matrix within the balls surely is.

    M is positive definite if `X @ M @ X.T` is, for any X. The inverse of an approximate Cholesky factor
    brings that close to the identity, where Gershgorin's theorem shows it.
    """
    size = matrix.nrows()
    with np.errstate(all="ignore"):
        middle = np.array([float(entry.mid()) for entry in matrix.entries()]).reshape(size, size)
        scales = np.diag(middle) ** -0.5
        try:
            basis = np.linalg.inv(np.linalg.cholesky(middle * scales * scales[:, None])) * scales
        except np.linalg.LinAlgError:
            return False
    if not np.isfinite(basis).all():
        return False
    change = arb_mat(basis.tolist())
    rows = (change * matrix * change.transpose()).tolist()
    return all(row[i] > sum(map(abs, row[:i] + row[i + 1 :]), arb(0)) for i, row in enumerate(rows))

"""Solves the relaxation roughly: an augmented Lagrangian on a low-rank factor (Burer and Monteiro 2003).

The moments are `V @ V.T`, so the matrix is positive semidefinite by construction. Each *round* minimises
over V by L-BFGS, then updates the multipliers. Only those are wanted, and float32 is enough to find them.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from verifier.jit.simd import padded
from verifier.prover.semidefinite.cones import DIMENSION, new_cones, subtract_projections
from verifier.prover.semidefinite.program import CONSTANT, ROOT_2, SemidefiniteProgram
from verifier.runtime.arrays import Floats

# Tuning: no verdict's soundness depends on these.
_LEAST_RANK = 16
"""V has so many columns, and one more for every two inputs. With too few, the multipliers' form stays far
from concave."""
_START_SIZE = 0.1
_FIRST_STEPS, _MOST_STEPS = 12, 48
"""Short rounds move the multipliers sooner, and long ones leave them nearer to a concave form."""
_MEMORY, _FIRST_LENGTH, _DAMPING = 6, 0.001, 0.002
"""Of L-BFGS: the moves that it remembers, its first step's length, and the damping of its preconditioner."""
_LEAST_CURVATURE = 1e-12
"""A move along which the gradient changes less is not remembered."""
_BACKTRACKS, _BACKTRACKING = 8, 0.3
"""The line search shortens a move up to so many times, by this factor."""
_ARMIJO, _VALUE_ROUNDING = 1e-4, 1e-6
"""A move must gain this share of what the gradient promises, less float32's rounding of the value."""
_AVERAGING = 10
"""The mean multipliers weigh round t by about t to this power."""
_PER_EVALUATION, _PER_PAIR, _PER_WEIGHT = 200, 2.5e-3, 1e-3
"""Rough microseconds."""


class LowRankSolver:
    """Improves the multipliers of one program, round by round."""

    def __init__(self, program: SemidefiniteProgram) -> None:
        self._program, self._count, inequalities = program, len(program.scales), program.inequalities.shape[0]
        self._rows = program.rows.astype(np.float32)
        self._inequalities = program.inequalities.astype(np.float32)
        self._transposed, self._first = self._inequalities.T.tocsr(), program.first_inequalities
        self._objective = program.objective.astype(np.float32)
        self._cones = new_cones(program.curve_moments, program.curve_counts)
        self._moment_penalty = program.settings.moment_penalty
        self._pair_penalty = program.settings.pair_penalty / (self._first * inequalities) ** 0.5
        # Multipliers over their penalties: those of this round, and those that V would give the next.
        self._of_pairs, self._next_pairs = np.zeros((2, self._first, inequalities), np.float32)
        self._of_moments, self._next_moments = np.zeros((2, self._count, DIMENSION))
        rank = min(padded(_LEAST_RANK + program.free_inputs // 2), program.settings.most_rank)
        self._forms = np.zeros((self._inequalities.shape[1], rank), np.float32)
        self._forms[0, 0] = CONSTANT
        start = np.random.default_rng(0).standard_normal((self._count, rank))
        self._v = (_START_SIZE * program.radii[:, None] * start).astype(np.float32)
        self._history = deque[tuple[Floats, Floats, float]](maxlen=_MEMORY)
        self._microseconds = _PER_EVALUATION + _PER_PAIR * self._of_pairs.size + _PER_WEIGHT * self._rows.size
        self.rounds = 0
        self.mean_pairs = np.zeros_like(self._of_pairs)
        """With `mean_moments`, the multipliers averaged over recent rounds."""
        self.mean_moments = np.zeros_like(self._of_moments)
        self.lagrangian = np.inf
        """In the atom's units. It is what the last multipliers would prove if their form were concave."""

    @property
    def mean_atom(self) -> float:
        """The objective. It differs from the Lagrangian while the constraints are not met."""
        return float(self._program.atom_offset + self._program.unit * (self._objective @ self._v[:, 0]))

    @property
    def mean_residuals(self) -> Floats:
        return np.asarray(self._v[:, 0] / self._program.scales)

    def _evaluate(self, v: Floats) -> tuple[float, Floats]:
        """Returns the augmented Lagrangian, to be minimised, and its gradient. Sets the next multipliers."""
        count, first, forms, pairs = self._count, self._first, self._forms, self._next_pairs
        forms[1 : 1 + count], forms[1 + count :] = v, self._rows @ v
        inequalities, x = self._inequalities @ forms, forms[1 + count : 1 + 2 * count]
        np.matmul(inequalities[:first], inequalities.T, out=pairs)
        np.maximum(np.subtract(self._of_pairs, pairs, out=pairs), 0, out=pairs)
        by_inequality = pairs.T @ inequalities[:first]
        by_inequality[:first] += pairs @ inequalities
        by_form = (self._transposed @ by_inequality) * -self._pair_penalty
        moments = self._of_moments.copy()
        moments[:, 0] += CONSTANT**2
        moments[:, 1:3] += ROOT_2 * CONSTANT * np.column_stack([x[:, 0], v[:, 0]])
        moments[:, 3:] += np.column_stack([np.vecdot(x, x), ROOT_2 * np.vecdot(x, v), np.vecdot(v, v)])
        subtract_projections(self._cones, moments, self._next_moments)
        _, of_x, of_e, xx, xe, ee = (self._moment_penalty * self._next_moments.T[:, :, None]).astype(
            np.float32
        )
        by_v, by_x = by_form[1 : 1 + count], by_form[1 + count : 1 + 2 * count]
        by_x += 2 * xx * x + ROOT_2 * xe * v
        by_v += 2 * ee * v + ROOT_2 * xe * x
        by_x[:, :1] += ROOT_2 * CONSTANT * of_x
        by_v[:, 0] += ROOT_2 * CONSTANT * of_e[:, 0] - self._objective
        squares = self._pair_penalty * np.vecdot(pairs, pairs).sum(dtype=np.float64)
        squares += self._moment_penalty * np.sum(self._next_moments**2)
        return float(squares / 2 - self._objective @ v[:, 0]), by_v + self._rows.T @ by_form[1 + count :]

    def _preconditioner(self) -> Floats:
        """Inverts the penalties' curvature between the columns of V, as in scaled gradient descent (Tong
        et al. 2021). Without it the short columns converge last, and they decide if the form is concave.
        """
        is_active, inequalities = self._next_pairs > 0, self._inequalities @ self._forms
        counts = is_active.sum(axis=0, dtype=np.float32)
        counts[: self._first] += is_active.sum(axis=1, dtype=np.float32)
        curvature = self._pair_penalty * inequalities.T @ (inequalities * counts[:, None])
        curvature += self._moment_penalty * self._forms.T @ self._forms
        curvature[0, 0] += self._moment_penalty * self._count * CONSTANT**2
        return np.linalg.inv(curvature / np.trace(curvature) + _DAMPING * np.eye(len(curvature))).astype(
            np.float32
        )

    def _direction(self, gradient: Floats, preconditioner: Floats) -> Floats:
        """Applies the two-loop recursion of L-BFGS (Nocedal 1980)."""
        direction, shares, length = -gradient, [], _FIRST_LENGTH
        for move, change, curvature in reversed(self._history):
            shares.append(float(np.vdot(move, direction)) / curvature)
            direction -= shares[-1] * change
        if self._history:
            _, change, curvature = self._history[-1]
            length = curvature / np.vdot(change, change @ preconditioner)
        direction = direction @ (length * preconditioner)
        for (move, change, curvature), share in zip(self._history, reversed(shares), strict=True):
            direction += (share - float(np.vdot(change, direction)) / curvature) * move
        return direction

    def run_round(self) -> Iterator[float]:
        """Yields the rough microseconds that each step has taken."""
        value, gradient = self._evaluate(self._v)
        preconditioner = self._preconditioner()
        for _ in range(min(_FIRST_STEPS + self.rounds // 2, _MOST_STEPS)):
            move = self._direction(gradient, preconditioner)
            for _ in range(_BACKTRACKS):
                new_value, new_gradient = self._evaluate(v := self._v + move)
                yield self._microseconds
                if new_value <= value + _ARMIJO * np.vdot(move, gradient) + _VALUE_ROUNDING * abs(value):
                    break
                move = _BACKTRACKING * move
            move, change = v - self._v, new_gradient - gradient
            self._v, value, gradient = v, new_value, new_gradient
            if (curvature := float(np.vdot(move, change))) > _LEAST_CURVATURE:
                self._history.append((move, change, curvature))
        self._update_multipliers(value)

    def _update_multipliers(self, value: float) -> None:
        pairs, moments = self._next_pairs, self._next_moments
        # By complementarity, the constraints add `next * (this - next)` to the objective, times the penalty.
        rest = self._pair_penalty * np.vecdot(pairs, self._of_pairs - pairs / 2).sum(dtype=np.float64)
        rest += self._moment_penalty * np.sum(moments * (self._of_moments - moments / 2))
        self.lagrangian = self._program.atom_offset + self._program.unit * (rest - value)
        self._of_pairs[:], self._of_moments[:], self.rounds = pairs, moments, self.rounds + 1
        weight = (_AVERAGING + 1) / (_AVERAGING + self.rounds)
        self.mean_pairs += weight * (self._pair_penalty * pairs - self.mean_pairs)
        self.mean_moments += weight * (-self._moment_penalty * moments - self.mean_moments)

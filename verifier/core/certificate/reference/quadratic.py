"""Bounds the sum of a *Quadratic* proof step, which is a quadratic form in the free variables' residuals.

This is the dual of the semidefinite relaxation of a network (Raghunathan et al. 2018), with products of
linear inequalities (Sherali and Adams 1990). The matrices are in ball arithmetic, and all else is exact.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import numpy as np
from flint import arb, arb_mat, fmpq

from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.reference.branch import IDENTITIES, ONE, ZERO, Branch, TooLargeError, round_up
from verifier.core.certificate.reference.operands import Quadratic
from verifier.core.certificate.reference.smooth import smooth_lines
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.rationals import high_precision, to_fraction, to_number
from verifier.runtime import memory

Key = tuple[str, int]
Sum = dict[Key, fmpq]
"""Multiples of the constant, of nominal pre-activations `("x", i)` and of residuals `("e", i)`."""
_CONSTANT = ("1", 0)
_BYTES_PER_ENTRY = 600
"""Room is asked for first, since flint ends the process if it cannot allocate."""

# Tuning: no verdict's soundness depends on these.
_MOST_PIECES, _MOST_HALVINGS = 4096, 26


class _Residuals:
    """Writes each value as `slope * x + offset + e`, which defines its residual e.

    A neuron's or an atom's x is its `W v + b`, but with every residual that is not free left out of v. So it
    is affine in the free residuals, and `nominal_error` bounds its distance from z. An input's x is its
    offset plus its residual, if that is free. A product neuron is a plane in its x and its partner's value,
    plus a remainder, and from then on that remainder stands for it as an input would.
    """

    def __init__(self, branch: Branch, step: Quadratic) -> None:
        self.branch, self.step, statement = branch, step, branch.statement
        if not {*statement.activations} <= {*IDENTITIES, Activation.RELU, Activation.PRODUCT, *SMOOTH}:
            raise RejectedError("a quadratic step is taken on a network with a jump")
        self.low, self.high, self.affine_parts = dict(branch.low), dict(branch.high), [*step.affine_parts]
        self.nominal_error = dict.fromkeys(range(statement.inputs), ZERO)
        self.size: dict[int, fmpq] = {}
        for i in range(statement.atoms.stop):
            statement.keep_to_budget()
            if i >= statement.inputs:
                read = statement.preactivations[i].entries
                left_out = (abs(w) * self.size[j] for j, w, _ in read if j not in step.quadratics)
                self.nominal_error[i] = round_up(sum(left_out, branch.error[i]))
            if i in step.partner_slopes:
                self._bound_remainder(i)
            if i < statement.atoms.start:
                corners = self.corners(i, ZERO, self.low[i], self.high[i])
                self.size[i] = round_up(max(abs(e) for _, e in corners))

    def _bound_remainder(self, i: int) -> None:
        """Gives a product the bounds of its remainder, whose extremes are at the factors' corners."""
        branch, j = self.branch, self.branch.statement.partners[i]
        (slope, offset), along = self.step.affine_parts[i], self.step.partner_slopes[i]
        distance = abs(slope) * self.nominal_error[i] + (
            ZERO if j in self.step.quadratics else abs(along) * self.size[j]
        )
        factors = product((branch.low[i], branch.high[i]), (branch.low[j], branch.high[j]))
        corners = [z * y - slope * z - along * y for z, y in factors]
        self.low[i], self.high[i] = min(corners) - distance, max(corners) + distance
        self.nominal_error[i], self.affine_parts[i] = ZERO, (ZERO, offset)

    def corners(self, i: int, tilt: fmpq, start: fmpq, end: fmpq) -> list[tuple[fmpq, fmpq]]:
        """Returns points whose convex hull holds each (x, e) for which z is from start to end."""
        statement, (slope, offset) = self.branch.statement, self.affine_parts[i]
        activation, s = statement.activations[i], slope + tilt
        if activation in SMOOTH:
            upper, lower = smooth_lines(activation, statement.roundoffs[i], start, end, s, s)
            gaps = [lower.intercept, upper.intercept]
        else:
            points = start, min(max(start, ZERO), end), end
            gaps = [(max(z, ZERO) if activation is Activation.RELU else z) - s * z for z in points]
        errors = -self.nominal_error[i], self.nominal_error[i]
        choices = product((start, end), (min(gaps), max(gaps)), errors)
        return [(z + error, s * z + gap - slope * (z + error) - offset) for z, gap, error in choices]

    def require_non_negative(self, i: int) -> None:
        """Shows that a variable's quadratic is zero or more, by halving its range."""
        low, high = self.low[i], self.high[i]
        is_kinked = self.branch.statement.activations[i] is Activation.RELU and low < 0 < high
        pieces = [(low, ZERO, 0), (ZERO, high, 0)] if is_kinked else [(low, high, 0)]
        for _ in range(_MOST_PIECES):
            self.branch.statement.keep_to_budget()
            start, end, halvings = pieces.pop()
            if not self._is_non_negative(i, start, end):
                if halvings == _MOST_HALVINGS:
                    break
                pieces += [(start, (start + end) / 2, halvings + 1), ((start + end) / 2, end, halvings + 1)]
            if not pieces:
                return
        raise RejectedError("a neuron's quadratic may be negative")

    def _is_non_negative(self, i: int, start: fmpq, end: fmpq) -> bool:
        """Tests a piece, with corners along a tangent.

        A quadratic is `B(p, p)` for a symmetric B that is affine in each point. In the hull of the corners
        it is therefore a weighted mean of B at their pairs.
        """
        activation = (
            Activation.IDENTITY if i in self.step.partner_slopes else self.branch.statement.activations[i]
        )
        with np.errstate(all="ignore"):
            traits = activation.traits
            tangent = float(traits.slope(np.array(float(arb((start + end) / 2)))))
        tilt = to_number(tangent if np.isfinite(tangent) else 0.0) - self.affine_parts[i][0]
        corners = self.corners(i, tilt, start, end)
        one, of_x, of_e, xx, xe, ee = self.step.quadratics[i]
        return all(
            one + (of_x * (x + y) + of_e * (e + f) + xe * (x * f + e * y)) / 2 + xx * x * y + ee * e * f >= 0
            for (x, e), (y, f) in combinations_with_replacement(corners, 2)
        )

    def inequalities(self) -> Iterator[Sum]:
        """Yields sums that are zero or more, in the order in which the pairs name them."""
        yield {_CONSTANT: ONE}
        for i in self.step.atoms:
            yield {("x", i): ONE, _CONSTANT: self.nominal_error[i]}
        for *weights, constant in self.branch.cuts[: self.step.cut_count]:
            left_out = (abs(w) * self.size[j] for j, w in enumerate(weights) if j not in self.step.quadratics)
            yield {("x", j): w for j, w in enumerate(weights) if w} | {_CONSTANT: sum(left_out, constant)}
        for i, sign, tilt, intercept in self.step.lines:
            self.branch.statement.keep_to_budget()
            corners = self.corners(i, tilt, self.low[i], self.high[i])
            if any(sign * (tilt * x + intercept - e) < 0 for x, e in corners):
                raise RejectedError("a line does not bound its residual")
            yield {_CONSTANT: sign * intercept, ("x", i): sign * tilt, ("e", i): fmpq(-sign)}

    def rows(self) -> dict[Key, list[arb]]:
        """Writes the constant, each x and each free residual in terms of a 1 and the free residuals."""
        statement, keys = self.branch.statement, [_CONSTANT, *(("e", i) for i in self.step.quadratics)]
        zero, one = arb(0), arb(1)
        rows = {key: [one if key == other else zero for other in keys] for key in keys}
        values: list[list[arb]] = []
        for variables in (range(statement.inputs), *statement.layers):
            statement.keep_to_budget()
            if values:
                weights = [statement.preactivations[i] for i in variables]
                read = {j: k for k, j in enumerate({j for w in weights for j, _, _ in w.entries}, 1)}
                matrix = arb_mat(len(variables), len(read) + 1)
                for k, (entries, bias, _) in enumerate(weights):
                    for column, weight in [(0, bias), *((read[j], w) for j, w, _ in entries)]:
                        matrix[k, column] = weight
                nominal = (matrix * arb_mat([rows[_CONSTANT], *(values[j] for j in read)])).tolist()
                rows.update(zip([("x", i) for i in variables], nominal, strict=True))
            for i in variables if variables != statement.atoms else ():
                slope, offset = map(arb, self.step.affine_parts[i])
                x, e = (rows.get((name, i), [zero] * len(keys)) for name in "xe")
                values.append(
                    [slope * x[0] + offset, *(slope * a + b for a, b in zip(x[1:], e[1:], strict=True))]
                )
                rows.setdefault(("x", i), values[i])
                if i in self.step.partner_slopes:
                    along, partner = arb(self.step.partner_slopes[i]), values[statement.partners[i]]
                    values[i] = [a + along * b for a, b in zip(values[i], partner, strict=True)]
                    rows["x", i] = [offset, *e[1:]]
        return rows


def highest_sum(branch: Branch, step: Quadratic) -> fmpq:
    """Checks that no term is negative where the assumed atoms are true, and bounds their sum from above."""
    residuals, terms = _Residuals(branch, step), defaultdict[tuple[Key, Key], fmpq](fmpq)
    for i, coefficients in step.quadratics.items():
        residuals.require_non_negative(i)
        monomials = combinations_with_replacement([_CONSTANT, ("x", i), ("e", i)], 2)
        for monomial, coefficient in zip(monomials, coefficients, strict=True):
            terms[monomial] += coefficient
    inequalities = [*residuals.inequalities()]
    for first, second, multiple in step.paired:
        branch.statement.keep_to_budget()
        if multiple < 0:
            raise RejectedError("a pair of inequalities has a negative multiple")
        for (a, of_a), (b, of_b) in product(inequalities[first].items(), inequalities[second].items()):
            terms[a, b] += multiple * of_a * of_b
    keys = {key: k for k, key in enumerate(sorted({_CONSTANT, *(key for pair in terms for key in pair)}))}
    memory.require(_BYTES_PER_ENTRY * len(keys) * max(len(keys), len(branch.low)), "exact arithmetic")
    with high_precision:
        rows, matrix = residuals.rows(), arb_mat(len(keys), len(keys))
        for (a, b), coefficient in terms.items():
            matrix[keys[a], keys[b]] = coefficient
        in_residuals = arb_mat([rows[key] for key in keys])
        form = in_residuals.transpose() * matrix * in_residuals
        sizes = [arb(size) for size in (ONE, *(residuals.size[i] for i in step.quadratics))]
        return _maximum((form + form.transpose()) / 2, sizes)


def _maximum(form: arb_mat, sizes: list[arb]) -> fmpq:
    """Bounds `u' form u`, where u begins with a 1 and `abs(u) <= sizes`.

    Adding squares can only raise it. Those of a Cholesky factor cancel nearly all but the constant, and what
    is left is bounded entry by entry. So the factor may be found in floats.
    """
    nearly = np.array([float(entry) for entry in form.entries()]).reshape(len(sizes), -1)
    if not np.isfinite(nearly).all():
        raise TooLargeError
    try:
        lower = np.linalg.cholesky(-nearly[1:, 1:])
        root = arb_mat(np.vstack([np.linalg.solve(lower, -nearly[0, 1:]), lower]).tolist())
    except np.linalg.LinAlgError:
        raise RejectedError("a quadratic form is not concave") from None
    constant, *rest = (form + root * root.transpose()).entries()
    weights = [a * b for a, b in product(sizes, repeat=2)][1:]
    most = sum((abs(entry) * weight for entry, weight in zip(rest, weights, strict=True)), constant)
    if not most.is_finite():
        raise TooLargeError
    return to_number(to_fraction(most.upper()))

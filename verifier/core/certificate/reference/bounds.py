"""Back-substitution through the neurons' relaxations, and bounds on the rows that it gives."""

from collections.abc import Mapping
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from flint import arb, fmpq

from verifier.core.certificate.reference.branch import ZERO, Branch, Line, Row, maximum, plus_multiple
from verifier.core.certificate.reference.operands import BoundHints
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import to_number
from verifier.runtime.arrays import Floats

_NOT_ZERO = 1e-300


class BackSubstituted(NamedTuple):
    """An upper bound that is affine in the values of the variables that were not replaced."""

    coefficients: dict[int, fmpq]
    """By variable, or else 0. A neuron that was replaced has the one that its value had just then."""
    constant: fmpq

    def row(self, inputs: int) -> Row:
        """Gives the bound as a row. Every neuron must have been replaced."""
        return [*(self.coefficients.get(j, ZERO) for j in range(inputs)), self.constant]


def back_substitute(
    branch: Branch,
    of_preactivations: Mapping[int, fmpq],
    of_values: Mapping[int, fmpq] | None = None,
    constant: fmpq = ZERO,
    first: int = 0,
) -> BackSubstituted:
    """Bounds a weighted sum of pre-activations and values, by replacing the neurons from `first` on.

    From the last neuron back, a value gives way to its upper line if its coefficient is positive, and else
    to its lower line. Then its z gives way to `W v + b`, and e to its worst case. Neither lowers the sum.
    This is the method of CROWN (Zhang et al. 2018) and DeepPoly (Singh et al. 2019).
    """
    statement = branch.statement
    coefficients = dict.fromkeys(of_preactivations, ZERO) | dict(of_values or {})
    waiting = sorted(-i for i in coefficients)  # A heap, with the last variable on top.
    while waiting and (i := -heappop(waiting)) >= max(first, statement.inputs):
        statement.keep_to_budget()
        of_value, (entries, bias, _) = coefficients[i], statement.preactivations[i]
        line = branch.line(i, is_upper=of_value > 0) if of_value else Line(ZERO, ZERO)
        of_z = of_value * line.slope + of_preactivations.get(i, ZERO)
        constant += of_value * line.intercept + of_z * bias + abs(of_z) * branch.error[i]
        terms = [(j, of_z * weight) for j, weight, _ in entries] if of_z else []
        if line.partner_slope:
            terms.append((statement.partners[i], of_value * line.partner_slope))
        for j, term in terms:
            if j in coefficients:
                coefficients[j] += term
            else:
                coefficients[j] = term
                heappush(waiting, -j)
    return BackSubstituted(coefficients, constant)


def upper_bound(branch: Branch, bound: BackSubstituted, hints: BoundHints) -> fmpq:
    """Returns a number that is at least the bounded sum at every counterexample in the branch.

    Cuts are zero or more there, so adding positive multiples of them cannot lower the row.
    """
    row = bound.row(branch.statement.inputs)
    for cut, multiple, j in hints.terms:
        branch.statement.keep_to_budget()
        if j is not None and branch.cuts[cut][j]:
            multiple = -row[j] / branch.cuts[cut][j]
        if multiple > 0:
            row = plus_multiple(row, multiple, branch.cuts[cut])
    rows = [row, _multivariate_row(branch, row, bound.coefficients)] if hints.is_multivariate else [row]
    return min(maximum(candidate, branch.box) for candidate in rows)


def _multivariate_row(branch: Branch, row: Row, coefficients: Mapping[int, fmpq]) -> Row:
    """Relaxes the first layer's ReLUs by planes in the inputs (after Tjandraatmadja et al. 2020).

    Where a ReLU's value had a coefficient c > 0, the row holds `c * t`, with t the upper line's intercept,
    as a bound on `c * (relu(z) - s z) = c * max((1 - s) z, -s z)`. For any g at all, `g x` plus the maximum
    of `max((1 - s) z, -s z) - g x` on the box bounds that too, and so can take the place of t.
    """
    statement, tilted = branch.statement, list(row)
    relus = [
        i
        for i, c in coefficients.items()
        if i in statement.first_layer
        and statement.activations[i] is Activation.RELU
        and c > 0
        and 0 < branch.line(i).slope < 1
    ]
    for i, tilt in zip(relus, _choose_tilts(branch, row, coefficients, relus), strict=True):
        (entries, bias, _), line = statement.preactivations[i], branch.line(i)
        read, z = [j for j, _, _ in entries], [*(weight for _, weight, _ in entries), bias]
        g, box = [*map(to_number, tilt[read].tolist())], [(branch.low[j], branch.high[j]) for j in read]
        minus_g = [*(-entry for entry in g), ZERO]
        most = max(
            maximum(plus_multiple(minus_g, factor, z), box) + abs(factor) * branch.error[i]
            for factor in (1 - line.slope, -line.slope)
        )
        for j, entry in zip([*read, -1], [*g, most - line.intercept], strict=True):
            tilted[j] += coefficients[i] * entry
    return tilted


def _choose_tilts(branch: Branch, row: Row, coefficients: Mapping[int, fmpq], relus: list[int]) -> Floats:
    """Chooses each ReLU's g as the format defines it: [ReLUs, inputs]. Any g is sound, so floats do."""

    def floats(numbers: Row) -> Floats:
        return np.array([float(arb(number)) for number in numbers])

    weights = np.zeros((len(relus), branch.statement.inputs))
    for k, i in enumerate(relus):
        entries = branch.statement.preactivations[i].entries
        weights[k, [j for j, _, _ in entries]] = floats([weight for _, weight, _ in entries])
    a, c = floats(row[:-1]), floats([coefficients[i] for i in relus])
    s = floats([branch.line(i).slope for i in relus])
    with np.errstate(all="ignore"):
        shares = np.fmin(1, abs(a) / ((c * np.minimum(s, 1 - s)) @ abs(weights)))
        sizes, is_along = shares * abs(weights), weights * np.sign(a) > 0
        spans = sizes * np.sign(weights * a) * branch.radii
        along, across = (np.maximum(side * spans, 0).sum(axis=1) + _NOT_ZERO for side in (1, -1))
        amounts = np.minimum(s * along, (1 - s) * across)[:, None]
        tilts = -np.sign(a) * sizes * amounts / np.where(is_along, along[:, None], across[:, None])
    return np.where(np.isfinite(tilts), tilts, 0.0)

"""Bounds an atom by a facet of its convex hull, where its policy reads only two or three values.

With many such policies, splitting could only tighten one relaxation at a time. The checker's rule `CELLS`
tightens each on its own. This module finds the atoms that it suits, and chooses a plane from samples.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from verifier.core.certificate.codes import MAX_CELL_NEURONS
from verifier.core.certificate.compiled.facts import (
    CEIL,
    FACTOR,
    IDENTITY,
    PRODUCT,
    RELU,
    STEP,
    StatementArrays,
)
from verifier.core.network.layers import Layers
from verifier.jit.decorators import inline, kernel
from verifier.jit.simd import LANES, aligned_zeros, larger, load, multiply_add, splat, store
from verifier.prover.bounds.smooth import value_and_slope
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.simplex import Polytope
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
_MOST_PIVOTS, _MOST_READ, _FEWEST_NEURONS = 3, 6, 8
"""Of a subnetwork: the values that its neurons read, those that it reads in all, and its neurons."""
_FEWEST_SUBNETWORKS = 4
"""With fewer, splitting is quicker, since it can follow their kinks."""
_CELLS = 24
"""A plane gets at least so many, and fewer than twice as many."""
_INWARDS = 0.02
"""The plane is made lowest at a point that is moved this share of the way to the middle."""
_LEAST_GAP = 0.01
"""What the cells' own relaxations are taken to add, as a share of how much the atom varies."""


class Subnetwork(NamedTuple):
    """The neurons between an atom and the few earlier values that it depends on."""

    read: Indices
    are_pivots: Flags
    """[read]: those that the neurons read. The atom alone reads the others."""
    neurons: Indices


class Plane(NamedTuple):
    """An upper bound on an atom that is affine in the values that its subnetwork reads."""

    subnetwork: Subnetwork
    pieces: Indices
    slopes: Floats
    """[read]"""
    constant: float
    """Nearly the one that the checker will find."""
    gaps: Floats
    """[read]: each pivot's part in the distance from the plane to the atom, at the point."""

    def operands(self, checker: Checker) -> tuple[Indices, Floats]:
        """Returns the words and numbers that stand between the atom and the tuning."""
        (read, _, neurons), inputs, facts = self.subnetwork, checker.arrays.inputs, checker.facts
        skips = np.diff(read, prepend=-1) - 1, np.diff(neurons, prepend=neurons[0] - 1) - 1
        words = [neurons[0] - inputs, len(read)], skips[0], self.pieces - 1, [len(neurons)], skips[1]
        return np.concatenate(words), np.column_stack(
            [self.slopes, facts.low[read], facts.high[read]]
        ).ravel()


def find_subnetworks(layers: Layers) -> dict[int, Subnetwork]:
    """Follows each atom back, and keeps the earliest place at which it depends on only a few values."""
    output, found = layers.output, {}
    direct, through = np.zeros((2, output.size, output.start), bool)
    direct[:, output.first_read :] = (
        output.transposed_times(output.entries.abs_coefficients, np.eye(output.size)) > 0
    )
    for layer in reversed(layers.hidden):
        part = slice(layer.start, layer.start + layer.size)
        are_read = (direct | through)[:, part]
        reached = layer.transposed_times(layer.entries.abs_coefficients, are_read.astype(float)) > 0
        through[:, layer.first_read : layer.start] |= reached
        for k in np.flatnonzero(layer.partners >= 0):
            through[:, layer.partners[k]] |= are_read[:, k]
        cone = direct | through
        fits = (through[:, : layer.start].sum(axis=1) <= _MOST_PIVOTS) & are_read.any(axis=1)
        for atom in np.flatnonzero(fits & (cone[:, : layer.start].sum(axis=1) <= _MOST_READ)).tolist():
            read, neurons = np.split(
                ancestors := np.flatnonzero(cone[atom]), [ancestors.searchsorted(layer.start)]
            )
            if _FEWEST_NEURONS <= len(neurons) <= MAX_CELL_NEURONS // (2 * _CELLS):
                found[atom] = Subnetwork(read, through[atom, read], neurons)
    return found if len({neurons[0] for _, _, neurons in found.values()}) >= _FEWEST_SUBNETWORKS else {}


def lowest_plane(checker: Checker, atom: int, subnetwork: Subnetwork, values: Floats) -> Plane:
    """Finds the plane above samples of the atom that is lowest where the variables have these values."""
    arrays, facts, (read, are_pivots, neurons) = checker.arrays, checker.facts, subnetwork
    low, widths, count = facts.low[read], (facts.high - facts.low)[read], len(read)
    variables = np.concatenate([read, neurons, [arrays.first_atom + atom]])

    def sampled(shares: Floats) -> Floats:
        results = np.empty((len(shares), len(variables)))
        _evaluate(arrays, variables, low + shares * widths, aligned_zeros(len(facts.low), LANES), results)
        return results

    ends = sampled(np.vstack([0.5 + np.eye(count) / 2, 0.5 - np.eye(count) / 2]))
    changes, pieces = ends[:count] - ends[count:], np.ones(count, np.int64)
    movements = np.abs(changes[:, count:-1]).sum(axis=1) * are_pivots
    while pieces.prod() < _CELLS and movements.any():
        pieces[(movements / pieces).argmax()] += 1
    axes = (
        np.linspace(0, 1, number + 1) if is_pivot else [0.0]
        for number, is_pivot in zip(pieces, are_pivots, strict=True)
    )
    samples = sampled(np.array([*product(*axes)]))
    points, heights = samples[:, :count], samples[:, -1]

    least, spans = points.min(axis=0), np.ptp(points, axis=0)
    spans[spans == 0], scale = 1, np.ptp(heights) + NOT_ZERO
    aim = 0.5 + (1 - _INWARDS) * (((values[read] - least) / spans).clip(0, 1) - 0.5)
    cuts = np.column_stack(
        [(points - least) / spans, np.ones(len(points)), (heights.min() - heights) / scale]
    )
    limits = np.append(pieces * are_pivots, pieces.sum() + 1.0)
    *slopes, constant = Polytope(-limits, limits, cuts).maximise(-np.append(aim, [1, 0])[None]).points[0]
    plane = scale * np.array(slopes) / spans
    own = np.divide(changes[:, -1], np.diag(changes), out=np.zeros(count), where=np.diag(changes) != 0)
    plane = np.where(are_pivots, plane, own)
    constant = float((heights - points @ plane).max())

    gap = max(plane @ values[read] + constant - values[variables[-1]], 0) + _LEAST_GAP * scale / _CELLS
    grid = heights.reshape(pieces + are_pivots)
    bends = np.array([np.abs(np.diff(grid, 2, axis)).sum() * pieces[axis] for axis in range(count)])
    shares_of_gap = bends / (bends.sum() + NOT_ZERO) + 0.1 * movements / (movements.sum() + NOT_ZERO)
    return Plane(subnetwork, pieces, plane, constant, gap * shares_of_gap / (shares_of_gap.sum() + NOT_ZERO))


@inline
def _activate(arrays: StatementArrays, values: Floats, i: int) -> None:
    kind = arrays.activation[i]
    if kind == RELU:
        store(values, LANES * i, larger(load(values, LANES * i), splat(0.0)))
    for lane in range(0 if kind in (RELU, IDENTITY, FACTOR) else LANES):
        z = values[i, lane]
        if kind == PRODUCT:
            values[i, lane] = z * values[arrays.partner[i], lane]
        elif kind in (STEP, CEIL):
            values[i, lane] = np.ceil(z) if kind == CEIL else 1.0 if z > 0 else 0.0
        else:
            values[i, lane] = value_and_slope(kind, z)[0]


@kernel
def _evaluate(
    arrays: StatementArrays, variables: Indices, points: Floats, values: Floats, results: Floats
) -> None:
    """Computes the variables' values. The points give the pre-activations of the first ones."""
    for first in range(0, len(points), LANES):
        count = min(len(points) - first, LANES)
        for k, i in enumerate(variables):
            if k < points.shape[1]:
                for lane in range(count):
                    values[i, lane] = points[first + lane, k]
            else:
                z = splat(arrays.bias[i])
                for entry in range(arrays.row_start[i], arrays.row_start[i + 1]):
                    z = multiply_add(
                        splat(arrays.weights[entry]), load(values, LANES * int(arrays.columns[entry])), z
                    )
                store(values, LANES * i, z)
            _activate(arrays, values, i)
            for lane in range(count):
                results[first + lane, k] = values[i, lane]

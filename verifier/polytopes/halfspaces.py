"""Kernels that turn activation patterns into half-spaces, each with a bound on its error.

A half-space is a row: an affine function of the chart's d coordinates that is zero or more inside. Its
gradient has length 1 when each input's range has length 1. A polytope's rows are stored transposed, as
`[lines, columns]` with one row in each column, so that eight of them are evaluated at once.
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import (
    LANES,
    aligned_zeros,
    load,
    lowest_bit,
    mask_above,
    multiply_add,
    padded,
    splat,
    store,
    where_above,
)
from verifier.regions.kernels.packed_network import SIZE, START, PackedLayers
from verifier.regions.kernels.preactivations import compute_preactivations
from verifier.regions.kernels.workspace import (
    CONSTANT,
    FORM_ERROR,
    NORM,
    SCALE,
    CellWorkspace,
    is_on,
    set_bit,
)
from verifier.regions.patterns import LEAF, Nodes, Patterns
from verifier.runtime.arrays import Flags, Floats, Indices

ERROR, OFFSET, GRADIENT = range(3)
"""The lines of a row or a law. On the unit box, its value in floats is within `ERROR` of the true one."""

_PARALLEL_TOLERANCE = 2.0**-30
"""Soundness: scaled pre-activations are within 2**-34 of the true ones, so the projections of two multiples
of one pre-activation have a smaller cross product than this. A missed pair could hide a facet."""


class HalfSpaces(NamedTuple):
    """The H-representations of several regions, and their affine laws."""

    rows: Floats
    """[polytopes, lines, columns]. The domain's half-spaces come first."""
    counts: Indices
    neurons: Indices
    """[polytopes, columns]: the hidden neuron behind each row, or -1."""
    may_coincide: Flags
    """[polytopes, columns]: another neuron may have the same hyperplane."""
    has_zero_neuron: Flags
    """[polytopes]: some neuron's pre-activation is exactly zero all over it."""
    laws: Floats
    """[polytopes, outputs, lines], not scaled."""

    @classmethod
    def empty(cls, lines: int, most_rows: int, laws: Floats) -> "HalfSpaces":
        shape = len(laws), max(padded(most_rows), LANES)
        return cls(
            rows=aligned_zeros(len(laws), lines, shape[1]),
            counts=np.zeros(len(laws), np.int64),
            neurons=np.full(shape, -1),
            may_coincide=np.zeros(shape, bool),
            has_zero_neuron=np.zeros(len(laws), bool),
            laws=laws,
        )


@kernel
def mark_paths(splits: Nodes, bits: Indices, stack: Indices, path: Patterns, masks: Patterns) -> None:
    """Sets, in each leaf's mask, the bits of the neurons that are split on above it."""
    depth = leaf = 0
    for neuron in splits:
        if neuron >= 0:
            set_bit(path, bits[neuron], True)
            stack[depth] = 2 * neuron  # The lowest bit is set once the first child is done.
            depth += 1
            continue
        if neuron == LEAF:
            for byte in range(len(path)):
                masks[leaf, byte] = path[byte]
            leaf += 1
        while depth and stack[depth - 1] & 1:
            depth -= 1
            set_bit(path, bits[stack[depth] >> 1], False)
        if depth:
            stack[depth - 1] += 1


@kernel
def fill_halfspaces(
    packed: PackedLayers,
    workspace: CellWorkspace,
    neuron_at: Indices,
    domain_rows: int,
    widths: Floats,
    patterns: Patterns,
    masks: Patterns,
    projections: Floats,
    out: HalfSpaces,
) -> None:
    """Writes each pattern's rows and laws to `out`, computing only the layers after the first changed bit.

    `masks` has the bits of the neurons that may bound each region. `projections` is [2, positions] of NaN.
    """
    d, table, forms = len(widths), packed.table, workspace.forms
    first, outputs = table[0, START], table[-1, START]
    for polytope in range(len(patterns)):
        changed = -1 if polytope == 0 else outputs
        for byte in range(patterns.shape[1]):
            if workspace.pattern[(first >> 3) + byte] != patterns[polytope, byte]:
                workspace.pattern[(first >> 3) + byte] = patterns[polytope, byte]
                changed = min(changed, first + 8 * byte)
        for layer in range(len(table)):
            start, size = table[layer, START], table[layer, SIZE]
            if changed < start:
                compute_preactivations(packed, workspace, layer, d)
                workspace.marks[layer] = _project(forms, projections, start, size, d)
            out.has_zero_neuron[polytope] |= layer < len(table) - 1 and workspace.marks[layer] != 0

        rows, count = out.rows[polytope], domain_rows
        for row in range(domain_rows):
            _put_row(forms, len(packed.kinds) + row, 1.0, widths, rows, row)
        for byte in range(masks.shape[1]):
            mask = int(masks[polytope, byte])
            while mask:
                position = first + 8 * byte + lowest_bit(mask)
                mask &= mask - 1
                if not is_stable(forms, position, d):
                    sign = 1.0 if is_on(workspace.pattern, position) else -1.0
                    _put_row(forms, position, sign, widths, rows, count)
                    out.neurons[polytope, count] = neuron_at[position]
                    out.may_coincide[polytope, count] = _may_coincide(projections, position, first, outputs)
                    count += 1
        out.counts[polytope] = count
        for output in range(out.laws.shape[1]):
            out.laws[polytope, output, ERROR] = evaluation_error(forms, outputs + output, d)
            for line in range(d + 1):
                out.laws[polytope, output, OFFSET + line] = forms[CONSTANT + line, outputs + output]


@kernel
def keep_rows(old: HalfSpaces, kept: Flags, new: HalfSpaces) -> None:
    """Copies the half-spaces that are marked in `kept`, [polytope, half-space], to the front of `new`."""
    for polytope in range(len(kept)):
        count = 0
        for column in range(kept.shape[1]):
            if kept[polytope, column]:
                for line in range(old.rows.shape[1]):
                    new.rows[polytope, line, count] = old.rows[polytope, line, column]
                new.neurons[polytope, count] = old.neurons[polytope, column]
                new.may_coincide[polytope, count] = old.may_coincide[polytope, column]
                count += 1
        new.counts[polytope], new.has_zero_neuron[polytope] = count, old.has_zero_neuron[polytope]


@inline
def evaluation_error(forms: Floats, position: int, d: int) -> float:
    """Bounds a pre-activation's error on the unit box, with the rounding of scaling and evaluating it."""
    rounding = 2 * (d + 4) * ROUNDOFF * forms[NORM, position]
    return float(ROUND_UP * (forms[FORM_ERROR, position] + rounding))


@inline
def is_stable(forms: Floats, position: int, d: int) -> bool:
    """Tells whether a pre-activation is exactly zero, or surely nowhere zero on the unit box."""
    error, constant = evaluation_error(forms, position, d), forms[CONSTANT, position]
    return bool(error == 0 or 2 * abs(constant) > forms[NORM, position] + error)


@routine
def _put_row(forms: Floats, position: int, sign: float, widths: Floats, rows: Floats, column: int) -> None:
    d, square = len(widths), 0.0
    for j in range(d):
        square += (forms[CONSTANT + 1 + j, position] * widths[j]) ** 2
    error = evaluation_error(forms, position, d)
    scale = 1 / max(math.sqrt(square), error)
    rows[ERROR, column] = error * scale
    for line in range(d + 1):
        rows[OFFSET + line, column] = sign * scale * forms[CONSTANT + line, position]


@routine
def _project(forms: Floats, projections: Floats, start: int, size: int, d: int) -> bool:
    """Projects scaled pre-activations on two arbitrary directions. Tells if one is zero, and so gets NaN."""
    stride, zero, zeros = forms.shape[1], splat(0.0), 0
    for at in range(start, start + size, LANES):
        a = b = zero
        for line in range(d + 1):
            entry = load(forms, (CONSTANT + line) * stride + at)
            a = multiply_add(a, splat(0.8414709848), entry)
            b = multiply_add(b, splat(-0.7390851332), entry)
        scale = load(forms, SCALE * stride + at)
        store(projections, at, where_above(scale, zero, a * scale, splat(np.nan)))
        store(projections, stride + at, b * scale)
        zeros |= ~mask_above(scale, zero) & ((1 << min(start + size - at, LANES)) - 1)
    return zeros != 0


@inline
def _may_coincide(projections: Floats, position: int, first: int, end: int) -> bool:
    """Tells whether another neuron's projections are parallel to this one's, or these are not usable."""
    a, b, stride = splat(projections[0, position]), splat(projections[1, position]), projections.shape[1]
    projection, projections[0, position], found = projections[0, position], np.nan, 0
    for at in range(first, end, LANES):
        cross_product = a * load(projections, stride + at) - b * load(projections, at)
        found |= mask_above(splat(_PARALLEL_TOLERANCE), abs(cross_product))
    projections[0, position] = projection
    return found != 0 or not abs(projection) <= 2

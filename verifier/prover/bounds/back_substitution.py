"""Back-substitution of eight linear bounds at a time.

The method is that of CROWN (Zhang et al. 2018) and DeepPoly (Singh et al. 2019). Our own addition is one
error term per neuron, which covers the model's rounding and ours together.
"""

from typing import cast

import numpy as np

from verifier.core.network.activations import Activation
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, Lanes, broadcast, load, multiply_add, splat, store, where_above
from verifier.prover.bounds.cone import begin_cone, reach, reach_layers
from verifier.prover.bounds.layer_products import accumulate, add_sparse_row, is_zero, list_rows
from verifier.prover.bounds.net import BackSubstitution, Net
from verifier.prover.bounds.product import mixed_planes
from verifier.prover.bounds.workspace import FLOOR, Relaxation, RowBatch, Workspace
from verifier.runtime.arrays import Floats, Indices

IDENTITY, RELU, STEP = int(Activation.IDENTITY), int(Activation.RELU), int(Activation.STEP)
CEIL, FACTOR, PRODUCT = int(Activation.CEIL), int(Activation.FACTOR), int(Activation.PRODUCT)
INPUT_LAYER, FIRST_LAYER = cast(int, np.int64(0)), cast(int, np.int64(1))
YES, NO = cast(bool, np.True_), cast(bool, np.False_)
"""Numpy scalars, because numba compiles a routine once more for each plain constant that it is given."""
_LARGEST_ROW = 1e150
"""Soundness: a row that is larger, or NaN, gives way to this constant, which is above any value."""


@routine
def _substitute_sparse(net: Net, back: BackSubstitution, neurons: Indices) -> None:
    """Replaces the pre-activations of a sparse layer by the values that they read, which join the cone."""
    for i in neurons:
        if not is_zero(back.lanes, i):
            for j in net.columns[net.entry_starts[i] : net.entry_starts[i + 1]]:
                reach(net, back, j)
            add_sparse_row(net, back.lanes, i)


@routine
def _substitute_products(net: Net, back: BackSubstitution, neurons: Indices, is_tuned: bool) -> Lanes:
    """Replaces the values of a layer's products by planes, and returns what their intercepts add."""
    lanes, offset = back.lanes, splat(0.0)
    for i in neurons:
        partner = net.partner[i]
        if partner >= 0:
            factor, alpha = load(lanes, LANES * i), load(back.alphas, LANES * i) if is_tuned else splat(0.5)
            slope, along, intercept = mixed_planes(back.relaxations[i], factor, alpha)
            reach(net, back, partner)
            store(back.coefficients, LANES * i, factor)
            store(lanes, LANES * partner, multiply_add(factor, along, load(lanes, LANES * partner)))
            store(lanes, LANES * i, factor * slope)
            offset = multiply_add(factor, intercept, offset)
    return offset


@routine
def substitute(
    net: Net,
    back: BackSubstitution,
    error: Floats,
    top: int,
    targets: Indices,
    bottom: int,
    keep_all: bool,
    is_tuned: bool,
) -> tuple[Lanes, Lanes]:
    """Substitutes back in eight sums, until they read nothing from layer `bottom` on. Each can only grow.

    `back.lanes` has their coefficients: of the pre-activations of `targets`, which lie in layer `top`, and of
    the values in the cone before it. Returns what is added to their constants: by biases and intercepts, and
    by `error`. The cone's `back.coefficients` are kept for the first layer, and with `keep_all` for all.

    Each rounding here changes a term by a share `ROUNDOFF` of `|coefficient| * |weight| * |value|`, of
    `|coefficient| * |bias|`, or of `|coefficient| * |intercept|`. `error` and the intercepts allow for that.
    """
    lanes, live, starts = back.lanes, back.live, back.live_starts
    offset = error_part = zero = splat(0.0)
    for layer in range(top, bottom - 1, -1):
        neurons = targets if layer == top else back.cone[starts[layer] : back.cone_ends[layer]]
        if net.has_products and layer != top:
            offset = offset + _substitute_products(net, back, neurons, is_tuned)
        for i in neurons:
            factor = load(lanes, LANES * i)
            if layer != top and not (net.has_products and net.partner[i] >= 0):
                lines: Relaxation = back.relaxations[i]
                above, below = splat(lines.upper_intercept), splat(lines.lower_intercept)
                if keep_all or layer == 1:
                    store(back.coefficients, LANES * i, factor)
                offset = multiply_add(factor, where_above(factor, zero, above, below), offset)
                lower_slope = load(back.alphas, LANES * i) if is_tuned else splat(lines.lower_slope)
                factor = factor * where_above(factor, zero, splat(lines.upper_slope), lower_slope)
                if is_tuned:
                    factor = factor + load(back.betas, LANES * i)
                store(lanes, LANES * i, factor)
            offset = multiply_add(factor, broadcast(net.bias, i), offset)
            error_part = multiply_add(abs(factor), broadcast(error, i), error_part)
        if net.is_sparse[layer]:
            _substitute_sparse(net, back, neurons)
        elif len(neurons):
            reach_layers(back, net.first_read[layer], layer)
            read = live[starts[net.first_read[layer]] : starts[layer]]
            list_rows(net, back, neurons)
            accumulate(net.weights, lanes, read, read, neurons, back.rows)
    return offset, error_part


@inline
def finish_rows(lanes: Floats, batch: RowBatch, offset: Lanes, error_part: Lanes) -> None:
    """Makes the batch's rows of sums that read only the inputs."""
    inputs, zero, limit = len(batch.rows) - 1, splat(0.0), splat(_LARGEST_ROW)
    offset = offset + error_part + splat(FLOOR)
    size = abs(offset)
    for j in range(inputs):
        size = size + abs(load(lanes, LANES * j))
    for j in range(inputs):
        store(batch.rows, LANES * j, where_above(limit, size, load(lanes, LANES * j), zero))
    store(batch.rows, LANES * inputs, where_above(limit, size, offset, limit))
    store(batch.error_parts, 0, error_part)


@inline
def substitute_to_inputs(
    net: Net, work: Workspace, error: Floats, top: int, targets: Indices, keep_all: bool, is_tuned: bool
) -> None:
    """Fills the batch with rows above eight sums of the targets' pre-activations; see `substitute`."""
    begin_cone(work.back, top)
    reach_layers(work.back, FIRST_LAYER, top if is_tuned else 0)  # Any neuron may have a split multiplier.
    offset, error_part = substitute(net, work.back, error, top, targets, FIRST_LAYER, keep_all, is_tuned)
    finish_rows(work.back.lanes, work.batch, offset, error_part)

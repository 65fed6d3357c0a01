"""Back-substitution of eight linear bounds at a time.

The method is that of CROWN (Zhang et al. 2018) and DeepPoly (Singh et al. 2019). Our own addition is one
error term per neuron, which covers the model's rounding and ours together.
"""

from typing import cast

import numpy as np

from verifier.core.network.activations import Activation
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, Lanes, broadcast, load, multiply_add, splat, store, where_above
from verifier.prover.bounds.net import BackSubstitution, Net
from verifier.prover.bounds.workspace import FLOOR, Relaxation, RowBatch, Workspace
from verifier.runtime.arrays import Floats, Indices

IDENTITY, RELU, STEP = int(Activation.IDENTITY), int(Activation.RELU), int(Activation.STEP)
CEIL, FACTOR, PRODUCT = int(Activation.CEIL), int(Activation.FACTOR), int(Activation.PRODUCT)
FIRST_LAYER, YES, NO = cast(int, np.int64(1)), cast(bool, np.True_), cast(bool, np.False_)
"""Numpy scalars, because numba compiles a routine once more for each plain constant that it is given."""
_LARGEST_ROW = 1e150
"""Soundness: a row that is larger, or NaN, gives way to this constant, which is above any value."""


@routine
def accumulate(
    weights: Floats, lanes: Floats, targets: Indices, target_at: Indices, sources: Indices, source_at: Indices
) -> None:
    """Adds `weights[target_at[t] + source_at[s]] * lanes[s]` to `lanes[t]`, for all targets and sources.

    Eight targets share each load of a source. A short last block repeats its last target.
    """
    last = len(targets) - 1
    for t0 in range(0, last + 1, 8):
        t1, t2, t3, t4 = min(t0 + 1, last), min(t0 + 2, last), min(t0 + 3, last), min(t0 + 4, last)
        t5, t6, t7 = min(t0 + 5, last), min(t0 + 6, last), min(t0 + 7, last)
        at = (
            *(target_at[t0], target_at[t1], target_at[t2], target_at[t3]),
            *(target_at[t4], target_at[t5], target_at[t6], target_at[t7]),
        )
        a, b = load(lanes, LANES * targets[t0]), load(lanes, LANES * targets[t1])
        c, d = load(lanes, LANES * targets[t2]), load(lanes, LANES * targets[t3])
        e, f = load(lanes, LANES * targets[t4]), load(lanes, LANES * targets[t5])
        g, h = load(lanes, LANES * targets[t6]), load(lanes, LANES * targets[t7])
        for s in range(len(sources)):
            x, base = load(lanes, LANES * sources[s]), source_at[s]
            a = multiply_add(broadcast(weights, base + at[0]), x, a)
            b = multiply_add(broadcast(weights, base + at[1]), x, b)
            c = multiply_add(broadcast(weights, base + at[2]), x, c)
            d = multiply_add(broadcast(weights, base + at[3]), x, d)
            e = multiply_add(broadcast(weights, base + at[4]), x, e)
            f = multiply_add(broadcast(weights, base + at[5]), x, f)
            g = multiply_add(broadcast(weights, base + at[6]), x, g)
            h = multiply_add(broadcast(weights, base + at[7]), x, h)
        store(lanes, LANES * targets[t0], a)
        store(lanes, LANES * targets[t1], b)
        store(lanes, LANES * targets[t2], c)
        store(lanes, LANES * targets[t3], d)
        store(lanes, LANES * targets[t4], e)
        store(lanes, LANES * targets[t5], f)
        store(lanes, LANES * targets[t6], g)
        store(lanes, LANES * targets[t7], h)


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
    the live values before it. Returns what is added to their constants: by biases and intercepts, and by
    `error`. The first layer's `back.coefficients` are kept, and with `keep_all` every layer's.

    Each rounding here changes a term by a share `ROUNDOFF` of `|coefficient| * |weight| * |value|`, of
    `|coefficient| * |bias|`, or of `|coefficient| * |intercept|`. `error` and the intercepts allow for that.
    """
    lanes, live, starts = back.lanes, back.live, back.live_starts
    offset = error_part = zero = splat(0.0)
    for k in range(len(targets)):
        back.target_rows[k] = net.row_at[targets[k]]
    for layer in range(top, bottom - 1, -1):
        neurons = targets if layer == top else live[starts[layer] : starts[layer + 1]]
        for i in neurons:
            factor = load(lanes, LANES * i)
            if layer != top:
                lines: Relaxation = back.relaxations[i]
                above, below = splat(lines.upper_intercept), splat(lines.lower_intercept)
                if keep_all or layer == 1:
                    store(back.coefficients, LANES * i, factor)
                offset = multiply_add(factor, where_above(factor, zero, above, below), offset)
                if net.partner[i] >= 0:
                    at, upper, lower = (
                        LANES * net.partner[i],
                        lines.upper_partner_slope,
                        lines.lower_partner_slope,
                    )
                    along = where_above(factor, zero, splat(upper), splat(lower))
                    store(lanes, at, multiply_add(factor, along, load(lanes, at)))
                lower_slope = load(back.alphas, LANES * i) if is_tuned else splat(lines.lower_slope)
                factor = factor * where_above(factor, zero, splat(lines.upper_slope), lower_slope)
                if is_tuned:
                    factor = factor + load(back.betas, LANES * i)
                store(lanes, LANES * i, factor)
            offset = multiply_add(factor, broadcast(net.bias, i), offset)
            error_part = multiply_add(abs(factor), broadcast(error, i), error_part)
        read = live[starts[net.first_read[layer]] : starts[layer]]
        rows = back.target_rows if layer == top else back.live_rows[starts[layer] :]
        accumulate(net.weights, lanes, read, read, neurons, rows)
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
    for i in work.back.live[: work.back.live_starts[top]]:
        store(work.back.lanes, LANES * i, splat(0.0))
    offset, error_part = substitute(net, work.back, error, top, targets, FIRST_LAYER, keep_all, is_tuned)
    finish_rows(work.back.lanes, work.batch, offset, error_part)

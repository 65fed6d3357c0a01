"""Multiplies eight vectors at a time by a layer's weights, or by their transpose.

`lanes` is [variable, LANES]. A dense layer costs its neurons times the variables that it reads, and a sparse
one its entries.
"""

from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, broadcast, load, mask_above, multiply_add, splat, store
from verifier.prover.bounds.net import BackSubstitution, Net
from verifier.runtime.arrays import Floats, Indices

SMALLEST_POSITIVE = 5e-324


@routine
def accumulate(
    weights: Floats, lanes: Floats, targets: Indices, target_at: Indices, sources: Indices, source_at: Indices
) -> None:
    """Adds `weights[target_at[t] + source_at[s]] * lanes[s]` to `lanes[t]`, for all targets and sources.

    Six targets share each load of a source: with AVX2, more would not fit into the registers. A short last
    block repeats its last target.
    """
    last = len(targets) - 1
    for t0 in range(0, last + 1, 6):
        t1, t2, t3 = min(t0 + 1, last), min(t0 + 2, last), min(t0 + 3, last)
        t4, t5 = min(t0 + 4, last), min(t0 + 5, last)
        at = target_at[t0], target_at[t1], target_at[t2], target_at[t3], target_at[t4], target_at[t5]
        a, b = load(lanes, LANES * targets[t0]), load(lanes, LANES * targets[t1])
        c, d = load(lanes, LANES * targets[t2]), load(lanes, LANES * targets[t3])
        e, f = load(lanes, LANES * targets[t4]), load(lanes, LANES * targets[t5])
        for s in range(len(sources)):
            x, base = load(lanes, LANES * sources[s]), source_at[s]
            a = multiply_add(broadcast(weights, base + at[0]), x, a)
            b = multiply_add(broadcast(weights, base + at[1]), x, b)
            c = multiply_add(broadcast(weights, base + at[2]), x, c)
            d = multiply_add(broadcast(weights, base + at[3]), x, d)
            e = multiply_add(broadcast(weights, base + at[4]), x, e)
            f = multiply_add(broadcast(weights, base + at[5]), x, f)
        store(lanes, LANES * targets[t0], a)
        store(lanes, LANES * targets[t1], b)
        store(lanes, LANES * targets[t2], c)
        store(lanes, LANES * targets[t3], d)
        store(lanes, LANES * targets[t4], e)
        store(lanes, LANES * targets[t5], f)


@routine
def _forward(net: Net, layer: int, lanes: Floats, neurons: Indices, rows: Indices, read: Indices) -> None:
    """Computes these neurons, whose `row_at` are `rows`. A dense layer leaves out all but `read`."""
    for i in neurons:
        value = broadcast(net.bias, i)
        for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
            weight = broadcast(net.weights, net.row_at[i] + k)
            value = multiply_add(weight, load(lanes, LANES * net.columns[k]), value)
        store(lanes, LANES * i, value)
    if not net.is_sparse[layer]:
        accumulate(net.weights, lanes, neurons, rows, read, read)


@inline
def forward_layer(net: Net, layer: int, lanes: Floats) -> None:
    """Sets each neuron of the layer to its pre-activation, from the values of the earlier variables."""
    start, end = net.starts[layer], net.starts[layer + 1]
    read = net.every[net.starts[net.first_read[layer]] : start]
    _forward(net, layer, lanes, net.every[start:end], net.row_at[start:end], read)


@inline
def forward_live(net: Net, layer: int, back: BackSubstitution) -> None:
    """Does the same in `back.lanes` for the live neurons. The earlier layers must have had their turn."""
    starts = back.live_starts
    for i in range(net.starts[layer], net.starts[layer + 1] if len(net.columns) else 0):
        store(back.lanes, LANES * i, splat(0.0))  # A sparse layer also reads the neurons that are not live.
    neurons = back.live[starts[layer] : starts[layer + 1]]
    read = back.live[starts[net.first_read[layer]] : starts[layer]]
    list_rows(net, back, neurons)
    _forward(net, layer, back.lanes, neurons, back.rows, read)


@inline
def list_rows(net: Net, back: BackSubstitution, neurons: Indices) -> None:
    """Lists the neurons' `row_at`, in `back.rows`."""
    for k in range(len(neurons)):
        back.rows[k] = net.row_at[neurons[k]]


@inline
def add_sparse_row(net: Net, lanes: Floats, i: int) -> None:
    """Adds a sparse neuron's weights, times its own lanes, to the lanes of the variables that it reads."""
    row, factor = net.row_at[i], load(lanes, LANES * i)
    for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
        at = LANES * net.columns[k]
        store(lanes, at, multiply_add(broadcast(net.weights, row + k), factor, load(lanes, at)))


@inline
def is_zero(lanes: Floats, i: int) -> bool:
    """Tells whether each of the variable's lanes is zero. A NaN is not."""
    return mask_above(splat(SMALLEST_POSITIVE), abs(load(lanes, LANES * i))) == (1 << LANES) - 1


@routine
def backward_layer(net: Net, layer: int, lanes: Floats) -> None:
    """Adds the transposed weights, times the lanes of the layer's neurons, to the earlier variables."""
    start, end = net.starts[layer], net.starts[layer + 1]
    if net.is_sparse[layer]:
        for i in range(start, end):
            if not is_zero(lanes, i):
                add_sparse_row(net, lanes, i)
    else:
        read = net.every[net.starts[net.first_read[layer]] : start]
        accumulate(net.weights, lanes, read, read, net.every[start:end], net.row_at[start:end])

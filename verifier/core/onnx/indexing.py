"""Converts the operators that place entries by index: OneHot, embeddings, gathers, scatters and Pad."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from verifier.core.network import build, ir
from verifier.core.network.weights import sparse_linear
from verifier.core.onnx import conditions, integers, limits, tensors
from verifier.core.onnx.affine import flat_indices
from verifier.core.onnx.call import Converter, NodeCall, require_one_type
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.tensors import Array, Symbolic, Tensor, Value, flat, known, move
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_COMBINATIONS = {b"add": "Add", b"mul": "Mul", b"max": "Max", b"min": "Min"}


def _indicators(call: NodeCall, chosen: Tensor, depth: int) -> ir.Node:
    """Returns [indices, depth]: 1 at each index, which counts from the end if negative, and 0 elsewhere.

    Each is a difference of steps that lie halfway between integers, so no bound has to decide a tie.
    """
    if chosen.dtype.kind not in "iu":
        raise UnsupportedModelError("indices that depend on the input must be integers. Cast them to int64")
    count, width = chosen.size, 2 * depth + 1
    limits.require_at_most(count * width, limits.MAX_WIDTH, "entries in one layer")
    repeated = build.gather([flat(chosen)], np.repeat(np.arange(count), width))
    steps = build.select(
        build.add(repeated, np.tile(depth + 0.5 - np.arange(width), count)), 1.0, 0.0, call.label
    )
    rows = np.arange(count * depth)[:, None]
    negative, positive = (
        sparse_linear(
            steps, count * depth, rows, rows // depth * width + rows % depth + [start, start + 1], [1.0, -1.0]
        )
        for start in (0, depth)
    )
    return build.add(negative, positive)


def _of_valid_indices(call: NodeCall, chosen: Tensor, depth: int) -> ir.Node:
    """Returns the indicators, and requires each index to have one."""
    indicators = _indicators(call, chosen, depth)
    call.require(
        integers.margin_within(flat(chosen), -depth, depth - 1), f"an index is beyond its {depth} rows"
    )
    return indicators


def _is_chosen(call: NodeCall, chosen: Tensor, depth: int) -> Symbolic:
    """Returns the indicators as a Boolean tensor with one more axis."""
    node = build.select(build.add(_of_valid_indices(call, chosen, depth), -0.5), 1.0, 0.0, call.label)
    return tensors.shaped(node, (*chosen.shape, depth), np.dtype(bool))


def _choose(call: NodeCall, options: Tensor, chosen: Tensor) -> Tensor:
    """Takes from the last axis of `options` by indices that depend on the input. The other axes broadcast."""
    depth = options.shape[-1]
    kept = conditions.where(call, _is_chosen(call, chosen, depth), options, np.zeros((), options.dtype))
    columns = np.arange(kept.size)
    node = sparse_linear(flat(kept), kept.size // depth, columns // depth, columns, 1.0, label=call.label)
    return tensors.shaped(node, kept.shape[:-1], options.dtype)


def look_up(call: NodeCall, data: Tensor, chosen: Symbolic, axis: int) -> Tensor:
    """Converts `data.take(chosen, axis)` for integers that depend on the input, as in an embedding."""
    if (table := known(data)) is None:
        options = move(
            data, lambda a: np.expand_dims(np.moveaxis(a, axis, -1), tuple(range(axis, axis + chosen.ndim)))
        )
        return _choose(
            call, options, move(chosen, lambda a: a.reshape(a.shape + (1,) * (data.ndim - axis - 1)))
        )
    depth, count = table.shape[axis], chosen.size
    indicators = _of_valid_indices(call, chosen, depth)
    entries = np.moveaxis(table, axis, -1).reshape(-1, depth)
    call.counter.add(limits.entries((count, table.size)))
    rows = np.arange(count * len(entries)).reshape(count, -1, 1)
    columns = np.arange(count * depth).reshape(count, 1, depth)
    node = sparse_linear(indicators, rows.size, rows, columns, tensors.exact(entries), label=call.label)
    shape = chosen.shape + table.shape[:axis] + table.shape[axis + 1 :]
    is_integer = table.dtype.kind in "iu"
    result = (
        integers.varying(call, node, shape, table.dtype)
        if is_integer
        else tensors.shaped(node, shape, table.dtype)
    )
    return move(result, lambda a: np.moveaxis(a, range(chosen.ndim), range(axis, axis + chosen.ndim)))


def _one_hot(call: NodeCall) -> Value:
    chosen, depth, (off, on) = call.tensor(), int(call.constant(1).item()), call.constant(2)
    if depth < 1:
        raise BadInputError("its depth must be positive")
    limits.entries((*chosen.shape, depth))
    if (indices := known(chosen)) is not None:
        if np.any(indices != np.trunc(indices)) or (call.opset < 11 and np.any(indices < 0)):
            raise UnsupportedModelError(
                "runtimes disagree on fractional indices, and before opset 11 on negative ones"
            )
        is_hot = (indices[..., None] == np.arange(depth)) | (indices[..., None] == np.arange(-depth, 0))
        result: Tensor = np.where(is_hot, on, off)
    else:
        node = _indicators(call, chosen, depth)
        if call.opset < 11:
            call.require(
                build.add(flat(chosen), 0.5), "an index is negative, which runtimes treat differently"
            )
        if (off, on) != (0, 1):
            node = build.select(build.add(node, -0.5), tensors.exact(on), tensors.exact(off), call.label)
        result = tensors.shaped(node, (*chosen.shape, depth), on.dtype)
    return move(result, lambda entries: np.moveaxis(entries, -1, call.axis(result.ndim)))


def _element_indices(call: NodeCall) -> tuple[Array, ...]:
    """Returns the numpy index of the entries that GatherElements reads and ScatterElements writes."""
    index = call.indices(1)
    if index.ndim != call.tensor().ndim:
        raise BadInputError("its data and indices differ in rank")
    indices: list[Array] = list(np.indices(index.shape, sparse=True))
    indices[call.axis(index.ndim)] = index
    return tuple(indices)


def _gather_elements(call: NodeCall) -> Value:
    x, chosen = call.tensor(), call.tensor(1)
    if known(chosen) is not None:
        return move(x, lambda entries: entries[_element_indices(call)])
    axis = call.axis(x.ndim)
    used = tuple(slice(None if i == axis else n) for i, n in zip(range(x.ndim), chosen.shape, strict=True))
    return _choose(call, move(x, lambda entries: entries[used][..., None].swapaxes(axis, -1)), chosen)


def _index_tuples(call: NodeCall) -> tuple[Array, ...]:
    """Returns the last axis of the indices as a numpy index."""
    x, index = call.tensor(), call.indices(1)
    limits.entries(index.shape[:-1] + x.shape[index.shape[-1] :])
    return tuple(np.moveaxis(index, -1, 0))


def _gather_nd(call: NodeCall) -> Value:
    if call.attributes.get("batch_dims"):
        raise UnsupportedModelError("it is supported without 'batch_dims'")
    return move(call.tensor(), lambda entries: entries[_index_tuples(call)])


def _scatter(call: NodeCall, targets: Indices) -> Value:
    """Writes the updates to these flat positions of the data."""
    x, updates = call.tensor(), call.tensor(2)
    require_one_type(x, updates)
    if updates.shape != targets.shape:
        raise BadInputError(f"its updates have the shape {list(updates.shape)}, not {list(targets.shape)}")
    if len(np.unique(targets)) < targets.size:
        raise UnsupportedModelError("it is supported for indices that are all different")
    if not targets.size:
        return x
    if (reduction := call.attributes.get("reduction", b"none")) != b"none":
        updates = Steps(call)(
            _COMBINATIONS[reduction], move(x, lambda entries: entries.ravel()[targets]), updates
        )
    sources = np.full(x.size, -1)
    sources[targets.ravel()] = np.arange(targets.size)
    sources = sources.reshape(x.shape)
    return conditions.where(call, np.asarray(sources >= 0), move(updates, lambda a: a.ravel()[sources]), x)


def _scatter_elements(call: NodeCall) -> Value:
    x, chosen, axis = call.tensor(), call.tensor(1), call.axis(call.tensor().ndim)
    if known(chosen) is None:
        # The usual way to write a one-hot vector.
        shape = tensors.reduced_shape(x.shape, [axis], True)
        if (
            not chosen.shape == call.tensor(2).shape == shape
            or call.attributes.get("reduction", b"none") != b"none"
        ):
            raise UnsupportedModelError(
                "with indices that depend on the input, it must replace one entry of each row"
            )
        require_one_type(x, call.tensor(2))
        is_target = move(_is_chosen(call, chosen, x.shape[axis]), lambda a: a.swapaxes(axis, -1)[..., 0])
        return conditions.where(call, is_target, call.tensor(2), x)
    return _scatter(call, flat_indices(call.tensor())[_element_indices(call)])


def _pad(call: NodeCall) -> Value:
    x, amounts, mode = call.tensor(), call.integers("pads", 1) or [], call.attributes["mode"].decode()
    axes = normalize_axis_tuple(call.integers("axes", 3) or list(range(x.ndim)), x.ndim)
    given = dict(zip(axes, np.reshape(amounts, (2, -1)).T.tolist(), strict=True))
    pads = [given.get(axis, [0, 0]) for axis in range(x.ndim)]
    is_short = all(max(pad) < length for pad, length in zip(pads, x.shape, strict=True))
    if min(amounts) < 0 or not (mode in ("constant", "edge") or (mode in ("reflect", "wrap") and is_short)):
        raise UnsupportedModelError(
            "it is supported for pads that add entries, and that reflect or wrap at most once"
        )
    limits.entries(length + sum(pad) for length, pad in zip(x.shape, pads, strict=True))
    if mode != "constant":
        return move(x, lambda entries: np.pad(entries, pads, mode))
    value = call.tensor(2) if call.has(2) else np.array(call.attributes.get("value", 0), x.dtype)
    require_one_type(x, value)
    is_inside = np.pad(np.ones(x.shape, bool), pads)
    padded = move(x, lambda entries: np.pad(entries, pads, "edge"))
    return conditions.where(call, is_inside, padded, move(value, lambda entries: entries.reshape(())))


CONVERTERS: dict[str, Converter] = {
    "OneHot": _one_hot,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": lambda call: _scatter(call, np.asarray(flat_indices(call.tensor())[_index_tuples(call)])),
    "ScatterElements": _scatter_elements,
    "Scatter": _scatter_elements,
    "Pad": _pad,
}

"""Converts activations, piecewise linear and smooth, and the maxima and minima that they are made of."""

from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from verifier.core.network import build
from verifier.core.network.activations import Activation
from verifier.core.network.build import Origin
from verifier.core.network.ir import Node
from verifier.core.onnx import arithmetic, tensors
from verifier.core.onnx.call import Converter, NodeCall, entrywise, require_one_type
from verifier.core.onnx.tensors import Symbolic, Tensor, Value, flat, known
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_FLOAT32_LARGEST = float(np.finfo(np.float32).max)


def extreme(call: NodeCall, largest: bool, x: Tensor, y: Tensor) -> Tensor:
    """Converts Max or Min. An entry whose constant limit is infinite passes through unchanged."""
    x, y = tensors.broadcast(x, y)
    operation = np.maximum if largest else np.minimum
    if not isinstance(x, Symbolic):
        if not isinstance(y, Symbolic):
            return np.asarray(operation(x, y))
        x, y = y, x
    if x.dtype.kind != "f" and (result := arithmetic.on_integers(call, operation, x, y)) is not None:
        return result
    pick = partial(build.maximum if largest else build.minimum, **call.origin(x.dtype))
    left, right = known(x), known(y)
    folded = None if left is None or right is None else np.asarray(operation(left, right))
    if isinstance(y, Symbolic) or (limited := y.ravel() != (-np.inf if largest else np.inf)).all():
        return tensors.shaped(pick(x.flat, flat(y)), x.shape, x.dtype, folded)
    if not limited.any():
        return x
    part = pick(build.gather([x.flat], np.flatnonzero(limited)), y.ravel()[limited])
    index = np.where(limited, x.size + np.cumsum(limited) - 1, np.arange(x.size))
    return tensors.shaped(build.gather([x.flat, part], index), x.shape, x.dtype, folded)


def _clip(call: NodeCall) -> Value:
    x = call.tensor() if call.opset >= 11 else replace(call.floats(), folded=None)
    for position, name, sign in ((1, "min", -1), (2, "max", 1)):
        if call.has(position):
            limit = tensors.move(call.tensor(position), lambda entries: entries.reshape(()))
            require_one_type(x, limit)
            x = extreme(call, name == "min", x, limit)
        elif (stored := call.attributes.get(name)) not in (None, sign * _FLOAT32_LARGEST):
            x = extreme(call, name == "min", x, np.array(stored))
    if call.opset < 11 and x.dtype == np.float16:
        # The limits are float32 attributes, so a clipped entry has yet to be rounded.
        return tensors.shaped(build.cast(flat(x), **call.origin(x.dtype)), x.shape, x.dtype)
    return x


def _absolute(call: NodeCall) -> Value | list[Value]:
    x = call.tensor()
    if not isinstance(x, Symbolic):
        return np.asarray(np.abs(x))
    return entrywise(lambda call, x, origin: build.absolute(x, **origin))(call)


def _prelu(call: NodeCall, x: Node, origin: Origin) -> Node:
    shape, slopes = call.tensor().shape, call.constant(1)
    if call.opset < 7 and slopes.ndim == 1:
        slopes = slopes.reshape(-1, *(1,) * (len(shape) - 2))
    return build.leaky(x, np.broadcast_to(slopes, shape).ravel(), **origin)


def _hard_sigmoid(x: Node, alpha: float, beta: float, origin: Origin) -> Node:
    return build.clip(build.add(build.scale(x, alpha, **origin), beta, **origin), 0.0, 1.0, **origin)


def _hard_swish(call: NodeCall, x: Node, origin: Origin) -> Node:
    # ONNX defines it through a HardSigmoid, whose slope is a float32 attribute.
    return build.product(x, _hard_sigmoid(x, float(np.float32(1 / 6)), 0.5, origin), **origin)


def _elu(call: NodeCall, x: Node, origin: Origin) -> Node:
    alpha = call.attributes["alpha"]
    if alpha == 1:
        return build.smooth(x, Activation.ELU, **origin)
    below = build.minimum(x, 0.0, **origin)
    if call.operator == "Celu":
        if not 0 < alpha < np.inf:
            raise UnsupportedModelError("alpha must be positive")
        call.counter.add_objects(x.size)
        below = build.scale(below, 1 / Fraction(alpha), **origin)
    negative_part = build.scale(build.smooth(below, Activation.ELU, **origin), alpha, **origin)
    return build.add(build.relu(x, **origin), negative_part, **origin)


def _gelu(call: NodeCall, x: Node, origin: Origin) -> Node:
    activation = {b"none": Activation.GELU, b"tanh": Activation.GELU_TANH}.get(call.attributes["approximate"])
    if activation is None:
        raise BadInputError("'approximate' must be 'none' or 'tanh'")
    if activation is Activation.GELU_TANH and call.tensor().dtype == np.float64:
        raise UnsupportedModelError(
            "onnxruntime does not compute this approximation to float64 accuracy. Export in float32"
        )
    return build.smooth(x, activation, **origin)


def _swish(call: NodeCall, x: Node, origin: Origin) -> Node:
    if call.attributes["alpha"] == 1:
        return build.smooth(x, Activation.SWISH, **origin)
    gate = build.smooth(build.scale(x, call.attributes["alpha"], **origin), Activation.SIGMOID, **origin)
    return build.product(x, gate, **origin)


def _mish(call: NodeCall, x: Node, origin: Origin) -> Node:
    gate = build.smooth(build.smooth(x, Activation.SOFTPLUS, **origin), Activation.TANH, **origin)
    return build.product(x, gate, **origin)


def _smooth(activation: Activation) -> Converter:
    return entrywise(lambda call, x, origin: build.smooth(x, activation, **origin))


CONVERTERS: dict[str, Converter] = {
    "Relu": entrywise(lambda call, x, origin: build.relu(x, **origin)),
    "LeakyRelu": entrywise(lambda call, x, origin: build.leaky(x, call.attributes["alpha"], **origin)),
    "PRelu": entrywise(_prelu),
    "Abs": _absolute,
    "Clip": _clip,
    "Max": lambda call: reduce(partial(extreme, call, True), call.alike()),
    "Min": lambda call: reduce(partial(extreme, call, False), call.alike()),
    "HardSigmoid": entrywise(
        lambda call, x, origin: _hard_sigmoid(x, call.attributes["alpha"], call.attributes["beta"], origin)
    ),
    "HardSwish": entrywise(_hard_swish),
    "Tanh": _smooth(Activation.TANH),
    "Sigmoid": _smooth(Activation.SIGMOID),
    "Erf": _smooth(Activation.ERF),
    "Softplus": _smooth(Activation.SOFTPLUS),
    "Softsign": _smooth(Activation.SOFTSIGN),
    "Elu": entrywise(_elu),
    "Celu": entrywise(_elu),
    "Selu": entrywise(
        lambda call, x, origin: build.scale(_elu(call, x, origin), call.attributes["gamma"], **origin)
    ),
    "Gelu": entrywise(_gelu),
    "Swish": entrywise(_swish),
    "Mish": entrywise(_mish),
}
"""A new activation needs a row here, and nothing else in this package."""

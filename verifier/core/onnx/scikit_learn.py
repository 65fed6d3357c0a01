"""Converts the operators of scikit-learn's linear models and of the steps in front of them."""

import math

import numpy as np

from verifier.core.network import build
from verifier.core.network.activations import LEAST_DIVISOR
from verifier.core.onnx import argmax, casts, layer_norm, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.tensors import Opaque, Symbolic, Tensor, Value, flat, move
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_FLOAT32 = np.dtype(np.float32)
_ROOT_OF_UNDERFLOW = 2.0**-62
"""Soundness: twice the root of the least normal float32."""


def _features(call: NodeCall) -> Symbolic:
    x = call.floats()
    if x.ndim not in (1, 2):
        raise UnsupportedModelError("it is supported for a vector or a batch of vectors")
    return x


def _scaler(call: NodeCall) -> Value:
    x = _features(call)
    offset, factors = (
        np.broadcast_to(call.attributes[name], x.shape).ravel() for name in ("offset", "scale")
    )
    origin = call.origin(x.dtype)
    node = build.scale(build.add(x.flat, -offset, **origin), factors, **origin)
    return casts.cast(call, tensors.shaped(node, x.shape, x.dtype), _FLOAT32)


def _imputer(call: NodeCall) -> Value:
    """Converts to nothing if NaN is what it replaces, since no point of a domain is NaN."""
    x, missing, step = _features(call), call.attributes["replaced_value_float"], Steps(call)
    if math.isnan(missing):
        return x
    values = tensors.expand(np.array(call.attributes["imputed_value_floats"], x.dtype), x.shape)
    return step("Where", step("Equal", x, missing), values, x)


def _binarizer(call: NodeCall) -> Value:
    x, step = _features(call), Steps(call)
    return step(
        "Where", step("Greater", x, call.attributes["threshold"]), np.ones((), x.dtype), np.zeros((), x.dtype)
    )


def _normalizer(call: NodeCall) -> Value:
    order = {b"L1": 1, b"L2": 2}.get(call.attributes["norm"])
    if order is None:
        raise UnsupportedModelError("it is supported for the L1 and L2 norms")
    x = casts.cast(call, _features(call), _FLOAT32)
    result = layer_norm.by_norm(call, x, -1, order)
    if order == 1:
        return result
    # onnxruntime takes the root of `x**2 / sum(x**2)`, in which the square and the quotient may underflow.
    loss = _ROOT_OF_UNDERFLOW / LEAST_DIVISOR
    return tensors.shaped(build.inexact(flat(result), flat(result), 0.0, loss), x.shape, x.dtype)


def _scores(call: NodeCall, count: int) -> Tensor:
    x, step = casts.cast(call, _features(call), _FLOAT32), Steps(call)
    weights = np.array(call.attributes["coefficients"], _FLOAT32).reshape(count, x.shape[-1])
    intercepts = np.array(call.attributes.get("intercepts", [0] * count), _FLOAT32).reshape(count)
    return step("Add", step("MatMul", move(x, np.atleast_2d), weights.T), intercepts)


def _regressor(call: NodeCall) -> Value:
    if call.attributes["post_transform"] != b"NONE":
        raise UnsupportedModelError("it is supported without a 'post_transform'")
    if call.attributes["targets"] < 1:
        raise BadInputError("it has no targets")
    return _scores(call, call.attributes["targets"])


def _classifier(call: NodeCall) -> list[Value]:
    names = call.attributes.get("classlabels_strings")
    labels = names or call.attributes["classlabels_ints"]
    if len(labels) < 2 or len(call.attributes.get("intercepts", ())) != len(labels):
        raise UnsupportedModelError(
            "it is supported with a row of coefficients and an intercept for each class"
        )
    scores = tensors.symbolic(_scores(call, len(labels)))
    label: Value = _unsupported(call, "its labels are text. Fit the classifier on integer labels")
    if not names:
        values = tensors.exact(np.array(labels, np.int64))
        winners = [build.argmax(row, values, label=call.label) for row in argmax.groups(call, scores, [1])]
        label = tensors.shaped(build.concat(winners), scores.shape[:1], np.dtype(np.int64))
    match call.attributes["post_transform"]:
        case b"NONE":
            return [label, scores]
        case b"LOGISTIC":
            return [label, Steps(call)("Sigmoid", scores)]
        case b"SOFTMAX":
            return [label, argmax.softmax(call, scores, [1], log=False)]
    return [label, _unsupported(call, "its 'post_transform' is not supported")]


def _unsupported(call: NodeCall, problem: str) -> Opaque:
    return Opaque(UnsupportedModelError(f"{call.label}: {problem}"))


CONVERTERS: dict[str, Converter] = {
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.Imputer": _imputer,
    "ai.onnx.ml.Binarizer": _binarizer,
    "ai.onnx.ml.Normalizer": _normalizer,
    "ai.onnx.ml.LinearRegressor": _regressor,
    "ai.onnx.ml.LinearClassifier": _classifier,
}

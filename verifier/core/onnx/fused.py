"""Converts the operators of onnxruntime's own, which a file holds if it was saved after optimisation."""

import numpy as np

from verifier.core.onnx import layer_norm
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.tensors import Opaque, Tensor, Value, move
from verifier.runtime.errors import UnsupportedModelError

_OF_GEMM = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""The activations that it may have, with their parameters."""
_OF_CONV = {name: _OF_GEMM[name] for name in ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid")}


def _activation(call: NodeCall, known: dict[str, tuple[str, ...]]) -> tuple[str, tuple[str, ...]]:
    name = call.attributes.get("activation", b"").decode()
    if name not in known:
        raise UnsupportedModelError(f"the activation {name!r} is not supported here")
    return name, known[name]


def _given(call: NodeCall, count: int) -> list[Tensor]:
    return [call.tensor(position) for position in range(count) if position < 2 or call.has(position)]


def _gemm(call: NodeCall) -> Value:
    step, (name, parameters) = Steps(call), _activation(call, _OF_GEMM)
    values = {key: call.attributes[f"activation_{key}"] for key in parameters}
    return step(name, step("Gemm", *_given(call, 3), **call.attributes), **values)


def _conv(call: NodeCall) -> Value:
    step, values = Steps(call), call.attributes.get("activation_params", [])
    result = step.sum(step("Conv", *_given(call, 3), **call.attributes), call.optional(3))
    if "activation" not in call.attributes:
        return result
    name, parameters = _activation(call, _OF_CONV | {"Clip": ("min", "max")})
    named = dict(zip(parameters, values, strict=True))
    return step(name, result, *values) if name == "Clip" else step(name, result, **named)


def _matrix_product(call: NodeCall) -> Value:
    if call.attributes["transBatchA"] or call.attributes["transBatchB"]:
        raise UnsupportedModelError("a transposition of the batch's axes is not supported")
    factors, step = call.alike(), Steps(call)
    for position, flag in enumerate(("transA", "transB")):
        if call.attributes[flag]:
            if min(x.ndim for x in factors) < 2:
                raise UnsupportedModelError("onnxruntime may ignore a transposition next to a vector")
            factors[position] = move(factors[position], np.matrix_transpose)
    return step("Mul", step("MatMul", *factors), call.attributes["alpha"])


def _gelu(call: NodeCall) -> Value:
    step, approximate = Steps(call), b"tanh" if call.operator == "FastGelu" else b"none"
    return step("Gelu", step.sum(call.floats(), call.optional(1)), approximate=approximate)


def _skip_normalization(call: NodeCall) -> list[Value]:
    centres = call.operator == "SkipLayerNormalization"
    total = Steps(call).sum(call.floats(), call.tensor(1), call.optional(4 if centres else 3))
    result = layer_norm.normalised(
        call, total, -1, call.tensor(2), call.optional(3) if centres else None, centres
    )
    statistic = Opaque(UnsupportedModelError(f"{call.label}: its statistics are not supported as outputs"))
    return [result, statistic, statistic, total]


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedConv": _conv,
    "com.microsoft.FusedMatMul": _matrix_product,
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.BiasGelu": _gelu,
    "com.microsoft.FastGelu": _gelu,
    "com.microsoft.QuickGelu": lambda call: Steps(call)("Swish", call.floats(), **call.attributes),
    "com.microsoft.SkipLayerNormalization": _skip_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_normalization,
}

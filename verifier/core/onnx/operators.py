"""The table of supported operators, and each node's attributes as its opset defines them."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from verifier.core.onnx import activations, affine, arithmetic
from verifier.core.onnx.call import SUPPORTED, Converter
from verifier.core.onnx.signatures import signature_of
from verifier.runtime.errors import BadInputError, UnsupportedModelError

OLDEST_OPSET = 6
NEWEST_OPSET = 29
"""Soundness: a later opset may give an operator a new meaning: read its changes before raising this."""

_RANDOM = (
    "it is random, so no bound can hold. Export the deterministic action (deterministic=True, or the mean), "
    "or choose the output that holds it"
)
_KINDS = {
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli": _RANDOM,
    "Scan Loop": "loops are not supported. Export one step, with the state as an input",
    "DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulInteger ConvInteger "
    "MatMulIntegerToFloat MatMulNBits": (
        "the model is quantised dynamically, with scales that depend on the input. Quantise the float32 "
        "model with quantize_static"
    ),
    "QGemm QLinearMatMul QLinearConv QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax "
    "QLinearConcat QLinearWhere QLinearAveragePool QLinearGlobalAveragePool": (
        "the model is quantised in the QOperator format, or was saved after optimisation. Give the file that "
        "quantize_static writes with quant_format=QuantFormat.QDQ"
    ),
    "IsNaN IsInf": "it is not supported. No point of a domain is NaN, so export without nan_to_num",
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor": "tree ensembles are not supported",
    "ReorderInput ReorderOutput": (
        "onnxruntime has optimised this file for one processor. Give the original file, "
        "or one that was saved with ORT_ENABLE_EXTENDED"
    ),
}
EXPLANATIONS = {name: reason for names, reason in _KINDS.items() for name in names.split()}
"""Why whole kinds of model are refused."""

_FLAGS = frozenset(
    """allowzero broadcast ceil_mode count_include_pad fmod is_test keepdims noop_with_empty_axes
    select_last_index spatial training_mode transA transB""".split()  # noqa: SIM905
)
"""These must be 0 or 1, because onnxruntime tests some of them for 1 and others for not 0."""


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _tables() -> Iterator[Mapping[str, Converter]]:
    """Yields the tables of converters, the commonest first, so that a dense policy imports only those."""
    yield from (module.CONVERTERS for module in (affine, arithmetic, activations))
    from verifier.core.onnx import casts, movement

    yield from (movement.CONVERTERS, casts.CONVERTERS)
    from verifier.core.onnx import elementary, reductions

    yield from (elementary.CONVERTERS, reductions.CONVERTERS)
    from verifier.core.onnx import argmax, conditions, convolution

    yield from (module.CONVERTERS for module in (argmax, conditions, convolution))
    from verifier.core.onnx import fused, indexing, layer_norm, normalisation, pools, recurrent, scikit_learn

    rare = fused, indexing, layer_norm, normalisation, pools, recurrent, scikit_learn
    yield from (module.CONVERTERS for module in rare)
    from verifier.core.onnx import quantisers

    yield quantisers.CONVERTERS


def supported_operators() -> list[str]:
    return [*(name for table in _tables() for name in table), "If"]


def converter_of(node: onnx.NodeProto) -> Converter:
    """Returns the converter of a node's operator, or raises an error that says why there is none."""
    domain = domain_of(node.domain)
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    for table in _tables():
        if name in table:
            return table[name]
    if not domain and not onnx.defs.has(name):
        remedy = '. Keras writes it for "gelu": use gelu(x, approximate=True)' if name == "Erfc" else ""
        raise BadInputError(f"the file is not valid ONNX: {name} is no operator{remedy}")
    raise UnsupportedModelError(EXPLANATIONS.get(node.op_type, f"{name} is not supported. {SUPPORTED}"))


def attributes_of(node: onnx.NodeProto, opset: int) -> dict[str, Any]:
    """Returns the node's attributes over its opset's defaults. Refuses anything that might be misread."""
    signature = signature_of(node.op_type, opset, domain_of(node.domain))
    if len(node.input) not in signature.inputs or len(node.output) not in signature.outputs:
        raise BadInputError(f"it has the wrong number of inputs or outputs for opset {opset}")
    given = {}
    for attribute in node.attribute:
        name = attribute.name
        if int(signature.types.get(name, -1)) != attribute.type or attribute.ref_attr_name or name in given:
            raise BadInputError(f"the attribute {name!r} is repeated, or not as opset {opset} defines it")
        given[name] = onnx.helper.get_attribute_value(attribute)
        if name in _FLAGS and given[name] not in (0, 1):
            raise BadInputError(f"the attribute {name!r} must be 0 or 1")
    if missing := signature.required - given.keys():
        raise BadInputError(f"the attribute {min(missing)!r} is missing")
    return signature.defaults | given

"""The table of supported operators, and each node's attributes as its opset defines them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx

from verifier.core.onnx import activations, affine, arithmetic
from verifier.core.onnx.call import SUPPORTED, Converter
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
    "QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearMatMul QLinearConv MatMulInteger "
    "ConvInteger QGemm DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits": (
        "quantised models are not supported"
    ),
    "LayerNormalization RMSNormalization GroupNormalization InstanceNormalization LpNormalization": (
        f"normalising by statistics of the input itself is not supported. {SUPPORTED}"
    ),
}
EXPLANATIONS = {name: reason for names, reason in _KINDS.items() for name in names.split()}
"""Why whole kinds of model are refused."""

_FLAGS = frozenset(
    """allowzero broadcast fmod is_test keepdims noop_with_empty_axes select_last_index spatial training_mode
    transA transB""".split()  # noqa: SIM905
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
    from verifier.core.onnx import argmax, conditions, convolution, normalisation

    yield from (module.CONVERTERS for module in (argmax, conditions, convolution, normalisation))
    from verifier.core.onnx import recurrent

    yield recurrent.CONVERTERS


def supported_operators() -> list[str]:
    return [name for table in _tables() for name in table]


def converter_of(node: onnx.NodeProto) -> Converter:
    domain = domain_of(node.domain)
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    for table in _tables():
        if name in table:
            return table[name]
    raise UnsupportedModelError(EXPLANATIONS.get(node.op_type, f"{name} is not supported. {SUPPORTED}"))


@dataclass(frozen=True)
class _Signature:
    inputs: range
    outputs: range
    types: dict[str, Any]
    required: frozenset[str]
    defaults: dict[str, Any]


@cache
def _signature(operator: str, opset: int, domain: str) -> _Signature:
    try:
        schema = onnx.defs.get_schema(operator, opset, domain)
    except (onnx.defs.SchemaError, TypeError) as error:
        raise BadInputError(f"opset {opset} has no such operator") from error
    declared = schema.attributes
    stored = {name: attribute.default_value for name, attribute in declared.items()}
    return _Signature(
        inputs=range(schema.min_input, schema.max_input + 1),
        outputs=range(schema.min_output, schema.max_output + 1),
        types={name: attribute.type for name, attribute in declared.items()},
        required=frozenset(name for name, attribute in declared.items() if attribute.required),
        defaults={name: onnx.helper.get_attribute_value(item) for name, item in stored.items() if item.type},
    )


def attributes_of(node: onnx.NodeProto, opset: int) -> dict[str, Any]:
    """Returns the node's attributes over its opset's defaults. Refuses anything that might be misread."""
    signature = _signature(node.op_type, opset, domain_of(node.domain))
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

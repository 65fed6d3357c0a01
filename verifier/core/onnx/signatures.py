"""The inputs, outputs and attributes that each operator may have: by ONNX's schemas, or by onnxruntime's."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx

from verifier.runtime.errors import BadInputError

_FLOAT, _FLOATS, _INTS, _TEXT = map(
    onnx.AttributeProto.AttributeType.Value, ("FLOAT", "FLOATS", "INTS", "STRING")
)


@dataclass(frozen=True)
class Signature:
    """How many inputs and outputs an operator may have, and its attributes' types and defaults."""

    inputs: range
    outputs: range
    types: dict[str, Any]
    required: frozenset[str]
    defaults: dict[str, Any]


def _own(inputs: range, outputs: int, defaults: dict[str, Any], **others: Any) -> Signature:
    """Makes a signature. `others` gives the types of the attributes that have no default."""
    stored = [onnx.helper.make_attribute(name, value) for name, value in defaults.items()]
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in stored}
    types = {attribute.name: attribute.type for attribute in stored} | others
    return Signature(inputs, range(1, outputs + 1), types, frozenset(), values)


def _of_onnxruntime() -> dict[tuple[str, str], Signature]:
    product, layer = {"alpha": 1.0, "transA": 0, "transB": 0}, {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
    parameters = {f"activation_{name}": _FLOAT for name in ("alpha", "beta", "gamma")}
    windows = dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), _INTS)
    conv = {"auto_pad": "NOTSET", "group": 1}
    fused = {
        "FusedGemm": _own(range(2, 4), 1, product | {"beta": 1.0}, activation=_TEXT, **parameters),
        "FusedConv": _own(range(2, 5), 1, conv, activation=_TEXT, activation_params=_FLOATS, **windows),
        "FusedMatMul": _own(range(2, 3), 1, product | {"transBatchA": 0, "transBatchB": 0}),
        "Gelu": _own(range(1, 2), 1, {}),
        "BiasGelu": _own(range(2, 3), 1, {}),
        "FastGelu": _own(range(1, 3), 1, {}),
        "QuickGelu": _own(range(1, 2), 1, {"alpha": 1.702}),
        "SkipLayerNormalization": _own(range(3, 6), 4, {"epsilon": 1e-12}),
        "SkipSimplifiedLayerNormalization": _own(range(3, 5), 4, {"epsilon": 1e-12}),
    }
    return {("com.microsoft", name): signature for name, signature in fused.items()} | {
        ("", "LayerNormalization"): _own(range(2, 4), 3, layer),  # It has this in opsets before 17 too.
        ("", "SimplifiedLayerNormalization"): _own(range(2, 3), 2, layer),
    }


@cache
def signature_of(operator: str, opset: int, domain: str) -> Signature:
    """Looks an operator up in ONNX's schemas for this opset, and else among onnxruntime's own."""
    try:
        schema = onnx.defs.get_schema(operator, opset, domain)
    except (onnx.defs.SchemaError, TypeError) as error:
        signature = _of_onnxruntime().get((domain, operator))
        if signature is None or (domain and opset != 1):
            raise BadInputError(f"opset {opset} has no such operator") from error
        return signature
    declared = schema.attributes
    stored = {name: attribute.default_value for name, attribute in declared.items()}
    return Signature(
        inputs=range(schema.min_input, schema.max_input + 1),
        outputs=range(schema.min_output, schema.max_output + 1),
        types={name: attribute.type for name, attribute in declared.items()},
        required=frozenset(name for name, attribute in declared.items() if attribute.required),
        defaults={name: onnx.helper.get_attribute_value(item) for name, item in stored.items() if item.type},
    )

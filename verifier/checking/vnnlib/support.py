"""What `verify` can do, in the terms of the VNN-LIB 2.0 standard."""

from collections.abc import Callable

_ELEMENT_TYPES = ["real", "float16", "float32", "float64"]
_UNCLAIMED = {"Mod", "RMSNormalization", "Scatter", "SimplifiedLayerNormalization", "Swish"}
"""The loader reads these in special cases alone, or they are not in the newest opset that is claimed."""
_LACKING = {
    "float16": {"Celu", "DequantizeLinear", "QuantizeLinear"},
    "float64": {
        *("AveragePool", "Celu", "Conv", "Elu", "Erf", "GRU", "Gelu", "GlobalAveragePool", "GlobalMaxPool"),
        *(
            "HardSigmoid",
            "HardSwish",
            "LSTM",
            "Mean",
            "Mish",
            "OneHot",
            "RNN",
            "Selu",
            "Softplus",
            "Softsign",
        ),
        *("DequantizeLinear", "QuantizeLinear", "Tan", "ThresholdedRelu"),
    },
}
"""The operators that onnxruntime does not run in each type, or that we refuse in it."""

NEWEST_OPSET = 21
"""The newest that every onnxruntime release we allow can run."""


def _opsets() -> list[str]:
    from verifier.core.onnx.operators import OLDEST_OPSET

    return [str(OLDEST_OPSET), str(NEWEST_OPSET)]


def _operators() -> list[str]:
    from verifier.core.onnx.operators import supported_operators

    names = sorted(name for name in set(supported_operators()) - _UNCLAIMED if "." not in name)
    return [
        " ".join([name, *(kind for kind in _ELEMENT_TYPES if name not in _LACKING.get(kind, ()))])
        for name in names
    ]


CAPABILITIES: dict[str, Callable[[], list[str]]] = {
    "--onnx-opset-versions": _opsets,
    "--onnx-element-types": lambda: _ELEMENT_TYPES,
    "--onnx-operators": _operators,
    "--vnnlib-versions": lambda: ["2.0", "2.0"],
    "--hidden-node-theories": lambda: ["NH", "H"],
    "--multiple-input-output-theories": lambda: ["SIO", "MIO"],
    "--multiple-network-theories": lambda: ["SNET", "MENET", "MINET", "MNET"],
    "--multiple-node-comparison-theories": lambda: ["SNC", "MNC"],
    "--arithmetic-complexity-theories": lambda: ["BND", "OUTC", "LIN", "POLY"],
    "--optimised-disjunctive-reasoning": lambda: ["true"],
    "--serialise-assignments": lambda: ["false"],
    "--unsat-proofs": lambda: ["false"],
}
"""The lines that answer each question."""

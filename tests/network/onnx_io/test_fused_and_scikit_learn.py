"""onnxruntime's own operators and those of scikit-learn, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.network.onnx_io.enclosure import assert_read_as_run, enclosed_radii
from tests.network.onnx_io.graphs import weights
from tests.onnx_models import make_model, node

CONSTANTS = {"w": weights(4, 4), "g": weights(4), "b": weights(4), "k": weights(2, 2, 1), "c": weights(2)}
MATRIX, STACK = (1, 4), (1, 2, 4)
ROWS = {"coefficients": weights(12), "intercepts": weights(3)}


def fused(operator, inputs, outputs="y", **attributes):
    return node(operator, inputs, outputs, domain="com.microsoft", **attributes)


def learnt(operator, outputs="y", **attributes):
    return node(operator, "x", outputs, domain="ai.onnx.ml", **attributes)


CASES = [
    (fused("FusedGemm", "x w b", activation="Tanh", transB=1, alpha=0.5), MATRIX),
    (fused("FusedGemm", "x w", activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.1), MATRIX),
    (fused("FusedMatMul", "x w", alpha=0.3, transB=1), STACK),
    (fused("FusedConv", "x k c", activation="Clip", activation_params=[-0.5, 0.25]), STACK),
    (fused("FusedConv", "x k _ x", activation="LeakyRelu", activation_params=[0.25]), STACK),
    (fused("Gelu", "x"), MATRIX),
    (fused("BiasGelu", "x b"), MATRIX),
    (fused("FastGelu", "x b"), MATRIX),
    (fused("QuickGelu", "x"), MATRIX),
    (fused("SkipLayerNormalization", "x x g b g", epsilon=1e-3), STACK),
    (fused("SkipSimplifiedLayerNormalization", "x x g b"), STACK),
    (node("SimplifiedLayerNormalization", "x g"), STACK),
    (node("LayerNormalization", "x g b"), STACK),
    (learnt("Imputer", imputed_value_floats=[7.0], replaced_value_float=np.nan), MATRIX),
    (learnt("Imputer", imputed_value_floats=weights(4), replaced_value_float=9.0), MATRIX),
    (learnt("Binarizer", threshold=0.25), MATRIX),
    (learnt("Normalizer", norm="L1"), MATRIX),
    (learnt("Normalizer", norm="L2"), MATRIX),
    (learnt("LinearRegressor", targets=3, **ROWS), MATRIX),
    (learnt("LinearClassifier", "y p", classlabels_ints=[5, -1, 2], **ROWS), MATRIX),
    *(
        (
            learnt("LinearClassifier", "label y", classlabels_ints=[0, 1, 2], post_transform=name, **ROWS),
            MATRIX,
        )
        for name in ("NONE", "LOGISTIC", "SOFTMAX")
    ),
]


@pytest.mark.parametrize(("only", "shape"), CASES, ids=[case.op_type for case, _ in CASES])
def test_the_operator_is_read_as_it_runs(only, shape):
    model = make_model([only], {"x": shape}, CONSTANTS, opset=13)
    if not model.graph.output[0].type.tensor_type.elem_type:
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, None))
    assert_read_as_run(model)


def test_the_normalizer_loses_an_entry_whose_square_underflows():
    model = make_model([node("Normalizer", "x", domain="ai.onnx.ml", norm="L2")], {"x": [1, 2]})
    assert enclosed_radii(model, np.array([[1e-25, 1], [1e-23, 1e-11]])).max() < 1e-5

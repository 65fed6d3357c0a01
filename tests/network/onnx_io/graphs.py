"""Small graphs that between them use every kind of operator. Each reads `x` and gives `y`."""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper

from tests.onnx_models import make_model, node

_RNG = np.random.default_rng(0)


def weights(*shape):
    """Lists, so that they take the model's type."""
    return _RNG.normal(size=shape).tolist()


@dataclass
class Graph:
    nodes: list
    constants: dict = field(default_factory=dict)
    shape: tuple = ("batch", 4)
    since: int = 6
    until: int = 99

    def model(self, opset=None, dtype=np.float32):
        opset = opset or max(self.since, min(self.until, 17))
        return make_model(self.nodes, {"x": self.shape}, self.constants, dtype=dtype, opset=opset)


def single(operator, since=6, until=99, shape=("batch", 4), **attributes):
    return Graph([node(operator, "x", **attributes)], {}, shape, since, until)


def with_constants(operator, *constants, since=7, until=99, shape=("batch", 4), **attributes):
    stored = {f"c{i}": value for i, value in enumerate(constants)}
    return Graph([node(operator, " ".join(["x", *stored]), **attributes)], stored, shape, since, until)


def of_positive(last, **constants):
    """`last` reads `p`, which is at least one half."""
    return Graph(
        [node("Abs", "x", "a"), node("Add", "a half", "p"), last], {"half": 0.5, **constants}, since=7
    )


def choice(condition, first, second):
    """An If whose branches apply these operators to `x`, and give their results the same name."""
    result = [helper.make_empty_tensor_value_info("r")]
    yes, no = (helper.make_graph([node(name, "x", "r")], name, [], result) for name in (first, second))
    return node("If", condition, then_branch=yes, else_branch=no)


CUBE, IMAGE = ("batch", 2, 3), ("batch", 4, 5, 4)
WINNER = node("ArgMax", "x", "best", axis=1, keepdims=0)

GRAPHS = {
    **{
        name: single(name)
        for name in ("Relu", "LeakyRelu", "Abs", "Neg", "Tanh", "Sigmoid", "Elu", "Selu", "Softplus")
    },
    **{name: single(name, 7) for name in ("Exp", "Sin", "Cos", "Tan", "Softsign", "Floor", "Ceil")},
    **{name: of_positive(node(name, "p")) for name in ("Log", "Sqrt", "Reciprocal")},
    **{
        f"Reduce{name}": single(f"Reduce{name}", until=17, shape=("batch", 2, 5), axes=[2], keepdims=0)
        for name in ("L1", "L2", "SumSquare", "Prod", "LogSumExp")
    },
    "ReduceLogSum": of_positive(node("ReduceLogSum", "p")),
    "Round": single("Round", 11),
    "Sign": single("Sign", 9),
    "quotient": of_positive(node("Div", "x p")),
    "quotient of a constant": of_positive(node("Div", "c p"), c=weights(4)),
    "a power for each entry": of_positive(node("Pow", "p c"), c=[-1.5, 0.3, 0.0, -1.5]),
    "whole powers": with_constants("Pow", [5.0, 4.0, 3.0, 1.0]),
    "a varying exponent": of_positive(node("Pow", "p x")),
    "spelled-out length": Graph(
        [node("Mul", "x x", "s"), node("ReduceSum", "s", "t"), node("Sqrt", "t")], since=7
    ),
    "attention": Graph(
        [node("Div", "x c", "q"), node("Transpose", "x", "k", perm=[0, 2, 1]), node("MatMul", "q k")],
        {"c": 3.0},
        CUBE,
        since=7,
    ),
    "MatMul by a varying vector": Graph([node("Relu", "x", "r"), node("MatMul", "r x")], shape=(4,)),
    "computed weights": Graph([node("Exp", "w", "e"), node("MatMul", "x e")], {"w": weights(4, 2)}),
    "HardSigmoid": single("HardSigmoid"),
    "Elu with alpha": single("Elu", alpha=0.3),
    "Celu": single("Celu", 12, alpha=0.7),
    "Erf": single("Erf", 9),
    "HardSwish": single("HardSwish", 14),
    "Mish": single("Mish", 18),
    "Gelu": single("Gelu", 20),
    "Gelu by tanh": single("Gelu", 20, approximate="tanh"),
    "ThresholdedRelu": single("ThresholdedRelu", 10),
    "Dropout": single("Dropout", 7),
    "Dropout in test mode": single("Dropout", until=6, is_test=1),
    "Softmax by default": single("Softmax", shape=CUBE),
    "LogSoftmax on a middle axis": single("LogSoftmax", shape=CUBE, axis=1),
    "ArgMax by default": single("ArgMax"),
    "ArgMin": single("ArgMin", shape=CUBE, axis=2),
    "Clip by attribute": single("Clip", until=10, max=0.4),
    "Clip by input": Graph([node("Clip", "x _ high")], {"high": 0.4}, since=11),
    "Clip with crossed limits": with_constants("Clip", 0.5, -0.5, since=11),
    "Max with infinite entries": with_constants("Max", [0.1, -np.inf, 0.3, -np.inf], since=8),
    "mean over the batch": Graph([node("ReduceMean", "x", "m"), node("Sub", "x m")], since=7),
    "ReduceMax": single("ReduceMax", until=17, shape=CUBE, axes=[2], keepdims=0),
    "ReduceSum by input": with_constants("ReduceSum", [1], since=13, shape=CUBE),
    "Gemm": with_constants("Gemm", weights(3, 4), weights(3), alpha=0.3, beta=-2.0, transB=1),
    "Gemm of opset 6": with_constants("Gemm", weights(4, 3), weights(3), since=6, until=6, broadcast=1),
    "Gemm with weights first": Graph(
        [node("Gemm", "w x", transA=1, transB=1)], {"w": weights(4, 3)}, (2, 4), since=11
    ),
    "MatMul of stacks": with_constants("MatMul", weights(2, 3, 2), shape=(1, 2, 3), since=6),
    "MatMul by a vector": with_constants("MatMul", weights(3), shape=CUBE, since=6),
    "Add along an axis": with_constants(
        "Add", weights(2), since=6, until=6, shape=(1, 2, 2), broadcast=1, axis=1
    ),
    "Div": with_constants("Div", [3.0, -7.0, 0.1, 1.0]),
    "Mean": with_constants("Mean", weights(4), weights(1), since=8),
    "PRelu": with_constants("PRelu", weights(2, 1), shape=CUBE),
    "PRelu of opset 6": with_constants("PRelu", weights(2), since=6, until=6, shape=CUBE),
    "cube": with_constants("Pow", 3.0),
    "BatchNormalization": with_constants(
        "BatchNormalization", weights(2), weights(2), weights(2), [0.3, 2.0], shape=CUBE
    ),
    "Conv": with_constants(
        "Conv",
        weights(6, 2, 2, 3),
        weights(6),
        since=6,
        shape=IMAGE,
        group=2,
        strides=[2, 1],
        dilations=[2, 1],
        pads=[1, 0, 2, 1],
    ),
    "Conv padded to size": with_constants(
        "Conv", weights(2, 4, 2, 3), since=6, shape=IMAGE, auto_pad="SAME_LOWER", strides=[1, 2]
    ),
    "Slice by attribute": single("Slice", until=9, starts=[1], ends=[99], axes=[1]),
    "Slice backwards": with_constants("Slice", [-9], [-99], [1], [-1], since=10),
    "Split and Concat": Graph(
        [node("Split", "x", "a b", axis=1, split=[1, 3]), node("Concat", "b a", axis=1)], until=12
    ),
    "Transpose": single("Transpose", shape=CUBE),
    "swish": Graph([node("Sigmoid", "x", "s"), node("Mul", "s x")]),
    "product": Graph([node("Tanh", "x", "t"), node("Mul", "t x")]),
    "log-probabilities": Graph(
        [node("ReduceLogSumExp", "x", "t", axes=[1]), node("Sub", "x t")], since=7, until=17
    ),
    "action table": Graph([WINNER, node("Gather", "table best")], {"table": weights(4, 2)}),
    "arithmetic on the winner": Graph(
        [WINNER, node("Sub", "best two", "c"), node("Div", "c two", "d"), node("Mod", "d three")],
        {"two": 2, "three": 3},
        since=10,
    ),
    "decision tree": Graph(
        [
            node("LessOrEqual", "x limit", "low"),
            node("Greater", "x zero", "positive"),
            node("Not", "positive", "negative"),
            node("Or", "low negative", "either"),
            node("Where", "low x limit", "leaf"),
            node("Where", "either leaf zero"),
        ],
        {"limit": [0.5, -0.5, 1.0, 0.0], "zero": 0.0},
        since=12,
    ),
    "shape of an unsupported branch": Graph(
        [
            node("Atan", "x", "e"),
            node("Add", "e x", "f"),
            node("Shape", "f", "s"),
            node("Expand", "c s", "b"),
            node("Add", "x b"),
        ],
        {"c": weights(4)},
        since=8,
    ),
    "normalisation by constants": Graph(
        [node("Add", "variance small", "v"), node("Sqrt", "v", "deviation"), node("Div", "x deviation")],
        {"variance": [3.0, 0.0, 8.0, 15.0], "small": 1.0},
        since=7,
    ),
    "LayerNormalization": with_constants("LayerNormalization", weights(4), weights(4), since=17),
    "LayerNormalization of two axes": with_constants(
        "LayerNormalization", weights(2, 3), since=17, shape=CUBE, axis=1
    ),
    "RMSNormalization": with_constants("RMSNormalization", weights(3), since=23, shape=CUBE),
    "InstanceNormalization": with_constants("InstanceNormalization", weights(4), weights(4), shape=IMAGE),
    "GroupNormalization": with_constants(
        "GroupNormalization", weights(4), weights(4), since=21, shape=IMAGE, num_groups=2
    ),
    "LpNormalization": single("LpNormalization", shape=IMAGE, axis=1),
    "LpNormalization by sizes": single("LpNormalization", p=1),
    "AveragePool": single(
        "AveragePool", 7, shape=IMAGE, kernel_shape=[2, 3], pads=[1, 0, 1, 2], strides=[2, 1]
    ),
    "AveragePool that counts padding": single(
        "AveragePool", 7, 18, shape=IMAGE, kernel_shape=[3, 2], auto_pad="SAME_UPPER", count_include_pad=1
    ),
    "AveragePool with overhang": single(
        "AveragePool", 10, shape=IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1
    ),
    "MaxPool": single("MaxPool", 10, shape=IMAGE, kernel_shape=[2, 3], pads=[1, 1, 0, 1], dilations=[2, 1]),
    "GlobalAveragePool": single("GlobalAveragePool", shape=IMAGE),
    "GlobalMaxPool": single("GlobalMaxPool", shape=CUBE),
    "Pad by attribute": single("Pad", until=10, pads=[0, 1, 0, 2], value=0.5),
    "Pad by reflection": with_constants("Pad", [0, 0, 2, 0, 1, 1], since=11, shape=CUBE, mode="reflect"),
    "GatherND": with_constants("GatherND", [[0, 1], [0, -2]], since=11, shape=(1, 2, 3)),
    "ScatterND": with_constants("ScatterND", [[0, 1]], weights(1, 3), since=11, shape=(1, 2, 3)),
    "ScatterElements": with_constants(
        "ScatterElements", [[3, -4]], weights(1, 2), since=11, shape=(1, 4), axis=1
    ),
    "Scatter": with_constants("Scatter", [[2]], weights(1, 1), since=9, until=10, shape=(1, 4), axis=1),
    "one-hot winner": Graph(
        [WINNER, node("OneHot", "best depth values", axis=0)], {"depth": 3, "values": [-1.0, 2.5]}, since=9
    ),
    "embedding": Graph(
        [node("Cast", "x", "n", to=TensorProto.INT64), node("Gather", "table n", axis=1)],
        {"table": weights(2, 3, 2)},
        ("batch", 2),
    ),
    "the row of the winner": Graph(
        [node("ArgMax", "x", "n", axis=2), node("Gather", "x n", axis=2)], shape=CUBE
    ),
    "the score of the winner": Graph(
        [node("ArgMin", "x", "n", axis=1), node("GatherElements", "x n", axis=1)], shape=CUBE, since=11
    ),
    "the winner replaced": Graph(
        [node("ArgMax", "x", "n", axis=1), node("ScatterElements", "x n c", axis=1)],
        {"c": weights(1, 1, 3)},
        (1, 2, 3),
        since=11,
    ),
    "If on a shape": Graph(
        [node("Size", "x", "n"), node("Equal", "n four", "c"), choice("c", "Tanh", "Atan")],
        {"four": 4},
        (1, 4),
        since=7,
    ),
    "If on the input": Graph(
        [node("ReduceSum", "x", "s"), node("Greater", "s zero", "c"), choice("c", "Tanh", "Neg")],
        {"zero": 0.0},
        since=9,
    ),
}

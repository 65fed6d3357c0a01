"""Valid models that a plain reading of ONNX and onnxruntime give different functions.

Each takes a batch of one number, and differs only behind `bump`, which is zero on all but 0.02% of [0, 1].
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.onnx_models import make_model, node

PEAK = 0.703125
BUMP = [
    node("Gemm", "x steep shift", "t0"),
    node("Abs", "t0", "t1"),
    node("Sub", "one t1", "t2"),
    node("Relu", "t2", "bump"),
]
BUMP_CONSTANTS = {"steep": [[8192.0]], "shift": [-8192 * PEAK], "one": 1.0}
SQUARE = [node("Mul", "bump spread", "square")]
"""A matrix that is not symmetric."""
SPREAD = {"spread": [[1.0, 2.0], [3.0, 5.0]]}


def behind_bump(nodes, constants=None, functions=(), **options):
    constants = BUMP_CONSTANTS | (constants or {})
    model = make_model([*BUMP, node("Identity", "bump")], {"x": ["batch", 1]}, constants, **options)
    del model.graph.node[-1]
    model.graph.node.extend(nodes)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.ir_version = 10
    return model


def function(name, body, domain="local", opset=17, defaults=None):
    """From `a` to `b`. Its attributes have these defaults, or none where the default is None."""
    defaults = defaults or {}
    return helper.make_function(
        domain,
        name,
        ["a"],
        ["b"],
        body,
        [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)],
        attributes=[key for key, value in defaults.items() if value is None],
        attribute_protos=[helper.make_attribute(*item) for item in defaults.items() if item[1] is not None],
    )


def referring(onnx_node, **references):
    """The node, with attributes that refer to those of its function."""
    for name, target in references.items():
        onnx_node.attribute.append(
            onnx.AttributeProto(name=name, ref_attr_name=target, type=onnx.AttributeProto.FLOAT)
        )
    return onnx_node


def declaring(model, name, shape):
    model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return model


def with_defaults(model, *names):
    """Lists these weights as inputs too, which keeps onnxruntime from folding them."""
    for tensor in model.graph.initializer:
        if tensor.name in names:
            model.graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    return model


LEAKY = function("Leaky", [referring(node("LeakyRelu", "a", "b"), alpha="slope")], defaults={"slope": 0.5})
TIMES_ROWS = [node("Cast", "rows", "factor", to=TensorProto.FLOAT), node("Mul", "bump factor")]
ZERO = helper.make_tensor("zero", TensorProto.FLOAT, [], [0.0])


def batch_normalization(x, scale, size=1):
    nodes = [node("BatchNormalization", f"{x} gamma zeros zeros ones", "normal", epsilon=0.0)]
    return nodes, {"gamma": scale, "zeros": [0.0] * size, "ones": [1.0] * size}


def _transposed_normalisation():
    nodes, constants = batch_normalization("turned", [1.0, 10.0], 2)
    product = [*SQUARE, node("MatMul", "square spread", "m"), node("Transpose", "m", "turned", perm=[1, 0])]
    return behind_bump([*product, *nodes, node("Neg", "normal")], SPREAD | constants)


def _underflowing_normalisation():
    nodes, constants = batch_normalization("c", [1e-25])
    front = [node("Unsqueeze", "bump last", "u"), node("Mul", "u huge", "h"), node("Conv", "h w", "c")]
    back = [node("Relu", "normal", "r"), node("Mul", "r large")]
    stored = {"last": [2], "huge": 1e30, "w": [[[1e-25]]], "large": 1e20}
    return behind_bump([*front, *nodes, *back], constants | stored)


def _with_computed_factor(before, factor, matrix, after, fused=1.0):
    """We fold no Relu of a constant, and onnxruntime does. The matrix is `w`, or the other operand `r`."""
    nodes = [
        node("Mul", "bump before", "s"),
        node("Relu", "s", "r"),
        node("Relu", "stored", "factor"),
        node("Mul", "r factor", "h"),
        node("MatMul", f"h {matrix}", "m"),
        node("Mul", "m fused", "n"),
        node("Relu", "n", "p"),
        node("Mul", "p after"),
    ]
    return behind_bump(
        nodes, {"before": before, "stored": factor, "w": [[before]], "fused": fused, "after": after}
    )


READ_AS_IT_RUNS = {
    "default attribute": behind_bump(
        [node("Neg", "bump", "n"), node("Leaky", "n", domain="local")], functions=[LEAKY]
    ),
    "default behind an absent attribute": behind_bump(
        [node("Neg", "bump", "n"), node("Outer", "n", domain="local")],
        functions=[
            LEAKY,
            function(
                "Outer", [referring(node("Leaky", "a", "b", domain="local"), slope="s")], defaults={"s": None}
            ),
        ],
    ),
    "float64 factor that is 1 as a float32": behind_bump(
        [node("Mul", "bump near", "m"), node("Neg", "m")], {"near": 0.99999998}, dtype=np.float64
    ),
    "float64 divisor that is 1 as a float32": behind_bump(
        [node("Div", "bump near", "m"), node("Neg", "m")], {"near": 1.00000002}, dtype=np.float64
    ),
    "float64 term that is 0 as a float32": behind_bump(
        [node("Add", "bump tiny", "m"), node("Mul", "m huge")],
        {"tiny": 1e-50, "huge": 1e30},
        dtype=np.float64,
    ),
    "computed float64 factor that is 1 as a float32": behind_bump(
        [node("Relu", "k", "c"), node("Mul", "bump c", "m"), node("Neg", "m")],
        {"k": 0.99999998},
        dtype=np.float64,
    ),
    "folded weight that underflows": _underflowing_normalisation(),
    "product that underflows before its scaling": behind_bump(
        [
            node("Mul", "bump small", "s"),
            node("Relu", "s", "r"),
            node("Mul", "r huge", "h"),
            node("MatMul", "h w", "m"),
            node("Relu", "m", "p"),
            node("Mul", "p huge"),
        ],
        {"small": 1e-25, "huge": 1e25, "w": [[1e-25]]},
    ),
    "product that underflows before a computed scaling": _with_computed_factor(1e-25, 1e25, "w", 1e25),
    "bilinear product that underflows before a computed scaling": _with_computed_factor(
        1e-25, 1e25, "r", 1e25
    ),
}
"""The envelope must hold what onnxruntime gives."""

MAY_OVERFLOW = {
    "bilinear product that overflows before a factor of zero": _with_computed_factor(1e20, 0.0, "r", 1.0),
    "scalings around a bilinear product that underflow": _with_computed_factor(1e18, 1e-18, "r", 1e12, 1e-30),
    "scalings around a bilinear product that overflow": _with_computed_factor(1e-15, 1e10, "r", 1.0, 1e30),
    "bilinear product that overflows before a computed scaling": _with_computed_factor(1e20, 1e-20, "r", 1.0),
    "product that overflows before its scaling": behind_bump(
        [
            node("Mul", "bump huge", "h"),
            node("Relu", "h", "r"),
            node("Mul", "r small", "s"),
            node("MatMul", "s w", "m"),
            node("Relu", "m"),
        ],
        {"huge": 1e30, "small": 1e-30, "w": [[1e10]]},
    ),
    "normalisation whose factor overflows": behind_bump(
        [
            node("Mul", "bump small", "m"),
            node("Relu", "m", "r"),
            node("BatchNormalization", "r gamma zero zero variance", epsilon=0.0),
        ],
        {"small": 1e-25, "gamma": [1e30], "zero": [0.0], "variance": [1e-30]},
    ),
    "product that overflows before a computed scaling": behind_bump(
        [
            node("Mul", "bump large", "a"),
            node("Relu", "a", "r"),
            node("Relu", "small", "computed"),
            node("Mul", "r computed", "m"),
            node("MatMul", "m w"),
        ],
        {"large": 1e6, "small": 1e-6, "w": [[1e33]]},
    ),
    "scalings whose product underflows": behind_bump(
        [
            node("Mul", "bump huge", "h"),
            node("Add", "h one", "r"),
            node("Mul", "r small", "s"),
            node("MatMul", "s w", "m"),
            node("Mul", "m small", "n"),
            node("Relu", "n", "p"),
            node("Mul", "p huge"),
        ],
        {"huge": 1e25, "small": 1e-25, "w": [[1.0]]},
    ),
}
"""No property of these may hold as deployed."""

REFUSED = {
    "normalisation of a sum over two axes": (
        behind_bump(
            [
                node("Mul", "bump cube", "c"),
                node("Add", "c c", "s"),
                node("LayerNormalization", "s gain", axis=1),
            ],
            {"cube": [[[1.0, 2.0], [3.0, 5.0]]], "gain": [1.0, 1.0]},
        ),
        "last axis alone",
    ),
    "function named like an operator": (
        behind_bump(
            [node("Neg", "bump")],
            functions=[function("Neg", [node("Constant", "", "z", value=ZERO), node("Mul", "a z", "b")], "")],
        ),
        "local function 'Neg'",
    ),
    "stale length": (
        declaring(
            behind_bump(
                [node("Shape", "bump", "s"), node("Gather", "s first", "rows"), *TIMES_ROWS], {"first": 0}
            ),
            "bump",
            [64, 1],
        ),
        "'bump' is declared as .64, 1.",
    ),
    "stale length further up": (
        declaring(behind_bump([node("Shape", "bump", "rows", end=1), *TIMES_ROWS]), "t0", [64, 1]),
        "'t0' is declared as .64, 1.",
    ),
    "stale length before an Expand": (
        declaring(
            behind_bump([node("Expand", "bump target", "e"), node("ReduceSum", "e")], {"target": [3, 1]}),
            "bump",
            [3, 1],
        ),
        "the Expand node",
    ),
    "negative padding": (
        behind_bump(
            [
                node("Mul", "bump row", "r"),
                node("Conv", "r w", auto_pad="SAME_UPPER", strides=[4]),
            ],
            {"row": [[[1.0, 2.0, 3.0, 4.0]]], "w": [[[1.0]]]},
        ),
        "negative padding",
    ),
    "transposed matrix times a vector": (
        behind_bump(
            [*SQUARE, node("Transpose", "square", "t", perm=[1, 0]), node("MatMul", "t v")],
            SPREAD | {"v": [1.0, 0.0]},
        ),
        "ignores the transposition",
    ),
    "transposed default weights times a vector": (
        with_defaults(
            behind_bump(
                [
                    node("Mul", "bump v", "m"),
                    node("Reshape", "m flat", "f"),
                    node("Transpose", "spread", "t", perm=[1, 0]),
                    node("MatMul", "t f"),
                ],
                SPREAD | {"v": [1.0, 0.0], "flat": [2]},
            ),
            "spread",
        ),
        "ignores the transposition",
    ),
    "scaled default weights": (
        with_defaults(
            behind_bump(
                [
                    node("Mul", "bump huge", "h"),
                    node("Relu", "h", "r"),
                    node("Mul", "w small", "s"),
                    node("MatMul", "r s"),
                ],
                {"huge": 1e20, "small": 1e-30, "w": [[1e30]]},
            ),
            "w",
        ),
        "also graph inputs",
    ),
    "Softplus that overflows": (
        behind_bump(
            [node("Mul", "bump k", "m"), node("Softplus", "m")], {"k": 800.0}, dtype=np.float64, opset=18
        ),
        "as log.exp.x. . 1.",
    ),
    "Relu as a limit": (
        behind_bump(
            [
                node("Neg", "bump", "n"),
                node("Reshape", "x flat", "f"),
                node("Relu", "f", "high"),
                node("Clip", "n low high"),
            ],
            {"flat": np.zeros(0, np.int64), "low": -2.0},
        ),
        "Relu that gives a limit",
    ),
    "Gather by a falling Range": (
        behind_bump(
            [
                node("Mul", "bump v", "m"),
                node("Shape", "x", "s"),
                node("Gather", "s zero", "rows"),
                node("Range", "rows back back", "places"),
                node("Gather", "m places", "g", axis=1),
                node("ReduceSum", "g"),
            ],
            {"v": [1.0, 2.0], "zero": 0, "back": -1},
        ),
        "Gather by a Range",
    ),
    "integer reciprocal": (
        behind_bump(
            [
                node("Concat", "half bump", "scores", axis=1),
                node("ArgMax", "scores", "best", axis=1),
                node("Mul", "best two", "twice"),
                node("Div", "unit two", "reciprocal"),
                node("Mul", "twice reciprocal", "m"),
                node("Cast", "m", to=TensorProto.FLOAT),
            ],
            {"half": [[0.5]], "unit": 1, "two": 2},
        ),
        "as y / c",
    ),
    "flag of 2": (
        behind_bump(
            [
                node("Mul", "bump cube", "m"),
                node("ReduceSum", "m second", "s", keepdims=2),
                node("Mul", "s m"),
            ],
            {"cube": [[[1.0, 2.0], [3.0, 5.0]]], "second": [2]},
        ),
        "must be 0 or 1",
    ),
    "Split with a twin of other sizes": (
        behind_bump(
            [
                node("Mul", "bump row", "r"),
                node("Split", "r", "a b", axis=1),
                node("Split", "r", "c d e f", axis=1),
                node("ReduceSum", "b", "p"),
                node("ReduceSum", "d", "q"),
                node("Sub", "p q"),
            ],
            {"row": [[1.0, 2.0, 4.0, 8.0]]},
        ),
        "another number of parts",
    ),
    "Relu as a limit, behind a computed 1": (
        behind_bump(
            [
                node("ReduceSum", "x", "s", keepdims=0),
                node("Relu", "s", "r"),
                node("Relu", "one", "computed"),
                node("Mul", "r computed", "high"),
                node("Neg", "bump", "n"),
                node("Clip", "n low high"),
            ],
            {"low": -2.0},
        ),
        "Relu that gives a limit",
    ),
    "transposed float16 sum times a vector": (
        behind_bump(
            [
                node("Add", "w w", "sum"),
                node("Cast", "sum", "wide", to=TensorProto.FLOAT),
                node("Transpose", "wide", "t"),
                node("Mul", "bump v", "m"),
                node("Reshape", "m flat", "f"),
                node("MatMul", "t f"),
            ],
            {"w": np.float16([[0, 1], [0, 0]]), "v": [1.0, 2.0], "flat": [2]},
        ),
        "ignores the transposition",
    ),
    "dropped cast of a constant": (
        behind_bump(
            [
                node("Shape", "x", "s", end=1),
                node("Expand", "w s", "e"),
                node("Cast", "e", "h", to=TensorProto.FLOAT16),
                node("Neg", "h", "n"),
                node("Cast", "n", "k", to=TensorProto.FLOAT),
                node("Mul", "bump k"),
            ],
            {"w": [1.0004]},
        ),
        "may or may not round",
    ),
    "integer sum that saturates": (
        behind_bump([node("ReduceSum", "w", "rows"), *TIMES_ROWS], {"w": np.int32([2**31 - 1, 3])}),
        "integers are so large",
    ),
    "integer power in floating point": (
        behind_bump(
            [node("Pow", "w two", "t"), node("Sub", "square t", "rows"), *TIMES_ROWS],
            {"w": [94906267], "two": [2], "square": [94906267**2]},
        ),
        "integers are so large",
    ),
}
"""With the cause that the refusal must name."""

IDENTITY_TRANSPOSES = {
    "identity Transpose before a Gemm": behind_bump(
        [*SQUARE, node("Transpose", "square", "t", perm=[0, 1]), node("Gemm", "t spread")], SPREAD
    ),
    "identity Transpose after a MatMul and an Add": behind_bump(
        [
            *SQUARE,
            node("MatMul", "square spread", "m"),
            node("Add", "m spread", "a"),
            node("Identity", "a", "i"),
            node("Transpose", "i", perm=[0, 1]),
        ],
        SPREAD,
    ),
}


def _overloads():
    bodies = [function("F", [node(operator, "a", "b")]) for operator in ("Neg", "Relu")]
    for number, body in enumerate(bodies):
        body.overload = str(number)
    return behind_bump([node("F", "bump", domain="local", overload="0")], functions=bodies)


def _without_opset():
    scores = function("Scores", [node("Softmax", "a", "b")], opset=11)
    model = behind_bump([node("Scores", "bump", domain="local")], functions=[scores])
    del model.opset_import[0]
    return model


def _in_a_branch(nodes, inner, constants=None, declared=()):
    """With `inner`, which gives `t`, in a side branch that is always taken."""
    result = helper.make_tensor_value_info("t", TensorProto.FLOAT, None)
    branch = helper.make_graph(inner, "branch", [], [result], value_info=declared)
    side = node("If", "yes", "side", then_branch=branch, else_branch=branch)
    return behind_bump([*nodes, side], {"yes": np.array(True), **(constants or {})})


ROWS_OF_N = [node("Shape", "n", "rows", end=1), *TIMES_ROWS]
HALVES = [node("Mul", "bump row", "r"), node("Split", "r", "a y", axis=1)], {"row": [[1.0, 2.0, 4.0, 8.0]]}

REFUSED_ON_SOME_RUNTIMES = {
    "spelled-out normalisation with epsilon first": (
        behind_bump(
            [
                node("Mul", "bump row", "r"),
                node("Pow", "r two", "s"),
                node("ReduceMean", "s", "m", axes=[-1]),
                node("Add", "epsilon m", "e"),
                node("Sqrt", "e", "root"),
                node("Div", "r root", "q"),
                node("Mul", "q row"),
            ],
            {"row": [1.0, 2.0], "two": 2.0, "epsilon": 0.5},
        ),
        "its own normalisation",
    ),
    "zeros padded before a MaxPool": (
        behind_bump(
            [
                node("Mul", "bump row", "r"),
                node("Pad", "r pads", "p"),
                node("MaxPool", "p", kernel_shape=[2]),
            ],
            {"row": [[[-1.0, -2.0]]], "pads": [0, 0, 1, 0, 0, 0]},
        ),
        "merge the Pad",
    ),
    "padding that an empty Pad hides from a pool": (
        behind_bump(
            [
                node("Mul", "bump row", "r"),
                node("Pad", "r pads", "p"),
                node("Pad", "p none", "q"),
                node("MaxPool", "q", kernel_shape=[2]),
            ],
            {"row": [[[-1.0, -2.0]]], "pads": [0, 0, 1, 0, 0, 0], "none": [0] * 6},
        ),
        "merge the Pad",
    ),
    "padding of shuffled axes between transpositions": (
        behind_bump(
            [
                node("Mul", "bump cube", "r"),
                node("Transpose", "r", "t", perm=[1, 0, 2]),
                node("Pad", "t pads _ axes", "p"),
                node("Transpose", "p", perm=[1, 0, 2]),
            ],
            {"cube": [[[1.0, 2.0], [3.0, 4.0]]] * 2, "pads": [0, 1, 0, 0, 1, 0], "axes": [0, 2, 1]},
            opset=18,
        ),
        "order of its axes",
    ),
    "uneven padding that an average counts": (
        behind_bump(
            [
                node("Mul", "bump image", "r"),
                node("AveragePool", "r", kernel_shape=[2, 2], pads=[0, 0, 1, 1], count_include_pad=1),
            ],
            {"image": [[[[1.0]]]]},
            opset=19,
        ),
        "miscount",
    ),
    "function named Constant": (
        behind_bump(
            [node("Constant", "bump", domain="local")],
            functions=[function("Constant", [node("Neg", "a", "b")])],
        ),
        "for a constant",
    ),
    "function with an opset that the model lacks": (_without_opset(), "the model has none"),
    "Split with fewer outputs than it says": (
        behind_bump([HALVES[0][0], node("Split", "r", "a y", axis=1, num_outputs=4)], HALVES[1], opset=18),
        "'num_outputs' says otherwise",
    ),
    "Split with a twin in a branch": (
        _in_a_branch(HALVES[0], [node("Split", "r", "t u v w", axis=1)], HALVES[1]),
        "another number of parts",
    ),
    "stale length of a twin in a branch": (
        _in_a_branch(
            [node("Neg", "x", "n"), *ROWS_OF_N],
            [node("Neg", "x", "twin"), node("Abs", "twin", "t")],
            declared=[helper.make_tensor_value_info("twin", TensorProto.FLOAT, [64, 1])],
        ),
        "merged with 'twin'",
    ),
    "stale length of a twin that ONNX infers otherwise": (
        declaring(
            behind_bump(
                [
                    node("Reshape", "x target", "n"),
                    node("Identity", "target", "same"),
                    node("Reshape", "x same", "twin"),
                    *ROWS_OF_N,
                ],
                {"target": [-1, 1]},
            ),
            "twin",
            [64, 1],
        ),
        "merged with 'twin'",
    ),
    "normalisation across a transposed product": (_transposed_normalisation(), "another axis the channels"),
    "overloads of one function": (_overloads(), "may mix them up"),
    "scaling that adds axes": (
        behind_bump([node("MatMul", "bump steep", "m"), node("Mul", "m k")], {"k": [[[2.0]]]}),
        "adds axes",
    ),
    "reciprocal that adds axes": (
        behind_bump([node("Div", "k two", "r"), node("Mul", "r bump")], {"k": [[[1.0]]], "two": 2.0}),
        "axes of the 1",
    ),
    "Squeeze of no axes": (
        behind_bump(
            [
                node("Squeeze", "bump none", "s"),
                node("Shape", "s", "t"),
                node("Size", "t", "rows"),
                *TIMES_ROWS,
            ],
            {"none": np.zeros(0, np.int64)},
        ),
        "empty axes",
    ),
    "stale length of a twin": (
        declaring(
            behind_bump(
                [
                    node("Neg", "x", "n"),
                    node("Neg", "x", "twin"),
                    node("Shape", "n", "rows", end=1),
                    *TIMES_ROWS,
                ]
            ),
            "twin",
            [64, 1],
        ),
        "merged with 'twin'",
    ),
}
"""Whether these differ depends on the runtime's version, or on the order in which it optimises."""

"""Random valid graphs, rich in the patterns that onnxruntime's optimiser looks for."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.onnx_models import make_model, node

SCALARS = [0.0, 1.0, 1.0, -1.0, 0.5, 2.0, 1 + 1e-9, 1e-60, 1.702, math.sqrt(2), 0.044715, 1e4, 1e-4]
UNARY = ["Relu", "Relu", "Relu", "Abs", "Neg", "Identity", "Dropout", "LeakyRelu", "HardSigmoid"]
UNARY += ["Tanh", "Sigmoid", "Elu", "Selu", "Softplus", "Erf"]
UNARY += ["Sin", "Cos", "Tan", "Exp", "Softsign", "Floor", "Ceil", "Round", "Sign"]
CODES = {np.float16: TensorProto.FLOAT16, np.float32: TensorProto.FLOAT, np.float64: TensorProto.DOUBLE}


class RandomGraph:
    """Each `add_` method reads the latest tensor `x`, whose shape is `shape`, and gives the next one."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick([np.float32] * 6 + [np.float16, np.float64])
        self.opset = self.pick([13, 14, 17, 18, 20, 21])
        self.side = self.pick([2, 3, 4])
        self.nodes, self.constants, self.earlier = [], {}, []
        self.x, self.shape = "x", tuple(self.length() for _ in range(self.pick([1, 2, 2, 2, 3, 3, 4])))

    def model(self):
        declared = ["batch" if i == 0 and n == 1 and self.often() else n for i, n in enumerate(self.shape)]
        additions = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        additions = [self.pick(additions) for _ in range(4)] + [self.add_matmul, self.add_transpose]
        for _ in range(self.rng.integers(2, 8)):
            self.earlier.append((self.x, self.shape))
            self.pick(additions)()
        self.nodes.append(node(self.pick(["Identity", "Neg"]), self.x))
        model = make_model(self.nodes, {"x": declared}, self.constants, dtype=self.dtype, opset=self.opset)
        if self.rng.random() < 0.15:
            for tensor in model.graph.initializer:
                if tensor.data_type == CODES[self.dtype]:
                    model.graph.input.append(
                        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                    )
        return model

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def often(self):
        return bool(self.rng.random() < 0.5)

    def length(self):
        """Mostly one length, so that a mix-up of axes still fits."""
        return self.pick([self.side] * 4 + [1, 1, 2])

    def axis(self):
        return int(self.rng.integers(-len(self.shape), len(self.shape)))

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def weights(self, *shape):
        return self.constant(self.rng.normal(size=shape).tolist())

    def scalar(self, value=None):
        value = self.pick(SCALARS) if value is None else value
        return self.constant(np.full((1,) * self.pick([0, 0, 1]), value).tolist())

    def broadcastable(self):
        shape = [self.pick([1, n]) for n in self.shape][self.rng.integers(len(self.shape) + 1) :]
        return self.weights(*shape)

    def other(self):
        """A tensor of the present shape that depends on the input."""
        return self.pick([name for name, shape in self.earlier if shape == self.shape] or [self.x])

    def make(self, operator, *inputs, **attributes):
        self.nodes.append(node(operator, " ".join(inputs), name := f"t{len(self.nodes)}", **attributes))
        return name

    def apply(self, operator, *inputs, shape=None, **attributes):
        self.x, self.shape = (
            self.make(operator, *inputs, **attributes),
            tuple(self.shape if shape is None else shape),
        )

    def either_way(self, operator, operand):
        self.apply(operator, *self.pick([(self.x, operand), (operand, self.x)]))

    def add_activation(self):
        self.apply(self.pick(UNARY), self.x)

    def add_scalar(self):
        if (operator := self.pick(["Mul", "Mul", "Add", "Sub", "Div"])) == "Div":
            self.apply("Div", self.x, self.scalar())
        else:
            self.either_way(operator, self.scalar())

    def add_constant(self):
        self.either_way(self.pick(["Mul", "Add", "Add", "Sub", "Sum", "Max", "Min"]), self.broadcastable())

    def add_reciprocal(self):
        self.either_way("Mul", self.make("Div", self.scalar(1.0), self.broadcastable()))

    def add_join(self):
        self.either_way(self.pick(["Add", "Sum", "Sub", "Mul", "Max", "Mean"]), self.other())

    def add_matmul(self):
        rows, columns = self.shape[-min(2, len(self.shape))], self.shape[-1]
        shape = self.pick([(columns,), *[(columns, self.length())] * 3])
        is_first = self.rng.random() < 0.25
        shape = (*shape[1:], rows) if is_first else shape
        weights = self.weights(*shape) if self.often() else self.make("Transpose", self.weights(*shape[::-1]))
        if self.rng.random() < 0.2:
            weights = self.make("Mul", weights, self.constant(self.pick(SCALARS)))
        factors = [(self.x, self.shape), (weights, shape)][:: -1 if is_first else 1]
        if result := np.matmul(*(np.zeros(shape) for _, shape in factors)).shape:
            self.apply("MatMul", *(name for name, _ in factors), shape=result)

    def add_gemm(self):
        if len(self.shape) != 2:
            return self.add_flatten()
        flips, width = {"transA": int(self.often()), "transB": int(self.often())}, self.length()
        rows, inner = self.shape[:: -1 if flips["transA"] else 1]
        weights = self.weights(*(inner, width)[:: -1 if flips["transB"] else 1])
        bias = [self.weights(*self.pick([(), (width,), (rows, 1), (rows, width)]))] * self.often()
        scales = {"alpha": self.pick([1.0, 0.0, -2.0]), "beta": self.pick([1.0, 0.0, 0.5])}
        self.apply("Gemm", self.x, weights, *bias, shape=(rows, width), **flips, **scales)

    def add_conv(self):
        if len(self.shape) < 3:
            return self.add_unsqueeze()
        (batch, channels, *lengths), group = self.shape, self.pick([1, self.shape[1]])
        filters = group * self.pick([1, self.side])
        kernel, strides, dilations = (
            [self.pick(options) for _ in lengths] for options in ([1, 2, 3], [1, 1, 2, 4], [1, 1, 2])
        )
        if self.often():
            padding = {"auto_pad": self.pick(["SAME_UPPER", "SAME_LOWER"])}
            lengths = [-(-n // stride) for n, stride in zip(lengths, strides, strict=True)]
        else:
            spans = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
            before = [self.pick([0, 1, 3]) for _ in lengths]
            padding = {"pads": before + spans}
            lengths = [(n + b - 1) // s + 1 for n, b, s in zip(lengths, before, strides, strict=True)]
        stored = [self.weights(filters, channels // group, *kernel), self.weights(filters)][
            : self.pick([1, 2])
        ]
        shape = batch, filters, *lengths
        self.apply(
            "Conv", self.x, *stored, shape=shape, group=group, strides=strides, dilations=dilations, **padding
        )

    def add_normalise(self):
        if len(self.shape) > 1:
            variances = self.constant((10 ** self.rng.uniform(-6, 1, self.shape[1])).tolist())
            stored = [self.weights(self.shape[1]) for _ in range(3)]
            self.apply("BatchNormalization", self.x, *stored, variances, epsilon=self.pick([1e-5, 1e-3]))

    def add_transpose(self):
        order = self.rng.permutation(len(self.shape)).tolist()
        self.apply("Transpose", self.x, shape=[self.shape[i] for i in order], perm=order)

    def add_reshape(self):
        shape = self.rng.permutation(self.shape).tolist()
        shape = self.pick(
            [shape, [1, *shape][-4:] if len(shape) < 4 else shape, [math.prod(shape[:-1]), shape[-1]]]
        )
        written = [-1 if i == 0 and self.often() else n for i, n in enumerate(shape)]
        self.apply("Reshape", self.x, self.constant(written), shape=shape)

    def add_flatten(self):
        axis = self.axis()
        self.apply("Flatten", self.x, shape=map(math.prod, (self.shape[:axis], self.shape[axis:])), axis=axis)

    def add_unsqueeze(self):
        if len(self.shape) < 4:
            shape = np.expand_dims(np.zeros(self.shape), axis := self.axis()).shape
            self.apply("Unsqueeze", self.x, self.constant([axis]), shape=shape)

    def add_squeeze(self):
        if 1 in self.shape[1:]:
            shape = np.zeros(self.shape).squeeze(axis := self.shape.index(1, 1)).shape
            self.apply("Squeeze", self.x, self.constant([axis]), shape=shape)

    def add_repeat(self):
        counts = [self.pick([1, 1, 2]) for _ in self.shape]
        if self.often():
            self.apply("Tile", self.x, self.constant(counts), shape=np.multiply(self.shape, counts).tolist())
        else:
            target = [self.pick([1, self.side]) if n == 1 else self.pick([1, n]) for n in self.shape]
            self.apply("Expand", self.x, self.constant(target), shape=np.broadcast_shapes(self.shape, target))

    def along(self, axis, length):
        return [length if i == axis % len(self.shape) else n for i, n in enumerate(self.shape)]

    def add_slice(self):
        axis, stride = self.axis(), self.pick([1, 1, 2, -1])
        start, end = self.pick([0, 0, 1, -1]), self.pick([2**63 - 1, 2**31 - 1, -1, 2, -99])
        if length := len(range(self.shape[axis])[start:end:stride]):
            stored = (self.constant([number]) for number in (start, end, axis, stride))
            self.apply("Slice", self.x, *stored, shape=self.along(axis, length))

    def add_gather(self):
        axis, length = (axis := self.axis()), self.shape[axis]
        if self.often():
            places = self.rng.permutation(length) - length * self.often()
            parts = [self.make("Gather", self.x, self.constant([int(i)]), axis=axis) for i in places]
            return self.apply("Concat", *parts, axis=axis)
        count = self.make("Gather", self.make("Shape", self.x), self.constant(axis))
        last = self.make("Sub", count, self.constant(1))
        ends = self.pick([(0, count, 1), (last, -1, -1), (-1, last, 1)])
        places = self.make("Range", *(end if isinstance(end, str) else self.constant(end) for end in ends))
        self.apply("Gather", self.x, places, axis=axis)

    def add_concat(self):
        axis = self.axis()
        self.apply("Concat", self.x, self.other(), shape=self.along(axis, 2 * self.shape[axis]), axis=axis)

    def reduced(self, operator, x, axes, keepdims=1):
        if operator == "ReduceSum" or self.opset >= 18:
            return self.make(operator, x, self.constant(axes), keepdims=keepdims)
        return self.make(operator, x, axes=axes, keepdims=keepdims)

    def add_reduce(self):
        name = self.pick(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "Prod", "LogSumExp"])
        axis = self.axis()
        keeps = self.often() or len(self.shape) == 1
        self.x = self.reduced(f"Reduce{name}", self.x, [axis], int(keeps))
        self.shape = np.zeros(self.shape).sum(axis, keepdims=keeps).shape

    def add_partial(self):
        positive = self.make("Add", self.make("Abs", self.other()), self.scalar(self.pick([0.0, 0.5])))
        exponent = self.constant(self.pick([0.5, -0.5, -1.0, 1.7, 4.0]))
        operator, *args = self.pick([("Log",), ("Sqrt",), ("Reciprocal",), ("Pow", exponent)])
        self.apply(self.pick(["Mul", "Div", "Add"]), self.x, self.make(operator, positive, *args))

    def add_layer_norm(self):
        axis, epsilon = self.pick([-1, self.axis()]), self.pick([1e-5, 1e-2])
        if self.opset >= 17:
            stored = [self.weights(*self.shape[self.pick([axis, -1]) :]) for _ in range(self.pick([1, 2]))]
            x = self.make("Add", self.x, self.other()) if self.often() else self.x
            self.apply("LayerNormalization", x, *stored, axis=axis, epsilon=epsilon)

    def add_spelled_out_norm(self):
        """With any of its parts perhaps a little different."""

        def usually(usual, *others):
            return self.pick(others) if self.rng.random() < 0.1 else usual

        def make(operator, a, b):
            return self.make(operator, *usually((a, b), (b, a)))

        def mean(x):
            return self.reduced("ReduceMean", x, usually(axes, [self.axis()]))

        def gain():
            return usually(self.weights(*self.shape[axes[0] :]), self.broadcastable(), self.other())

        axes = list(range(-min(self.pick([1, 1, 2]), len(self.shape)), 0))
        x = make("Sub", self.x, mean(usually(self.x, self.other()))) if self.rng.random() < 0.7 else self.x
        squares = self.make("Pow", x, self.constant(usually(2.0, 4.0)))
        root = self.make("Sqrt", make("Add", mean(squares), self.scalar(self.pick([1e-5, 0.1]))))
        self.x = make("Mul", make("Div", usually(x, self.other()), root), gain())
        if self.often():
            self.x = make("Add", self.x, gain())

    def add_normalised_layers(self):
        """Of one row, so that the division is deferred."""
        if self.opset >= 17 and math.prod(self.shape) > 1:
            self.apply("Reshape", self.x, self.constant([1, -1]), shape=(1, math.prod(self.shape)))
            for _ in range(self.pick([1, 2, 4])):
                self.add_layer_norm()
                self.earlier.append((self.x, self.shape))
                self.apply(self.pick(["Relu", "LeakyRelu", "Identity"]), self.x)
                self.apply("MatMul", self.x, self.weights(self.shape[1], self.shape[1]))
                self.pick([self.add_constant, self.add_scalar, self.add_join])()

    def add_pad(self):
        pads = [
            self.pick([0, 1]) if i > 1 or len(self.shape) < 3 else 0 for i in [*range(len(self.shape))] * 2
        ]
        shape = np.add(self.shape, np.reshape(pads, (2, -1)).sum(axis=0)).tolist()
        value = [self.constant(self.pick([0.0, 0.5]))] * self.often()
        mode = self.pick(["constant", "constant", "edge"])
        self.apply("Pad", self.x, self.constant(pads), *value, shape=shape, mode=mode)
        if self.often():
            self.pick([self.add_pool, self.add_conv])()

    def add_pool(self):
        if len(self.shape) < 3:
            return self.add_unsqueeze()
        lengths, operator = self.shape[2:], self.pick(["MaxPool", "AveragePool"])
        if self.rng.random() < 0.2:
            return self.apply(f"Global{operator}", self.x, shape=self.shape[:2] + (1,) * len(lengths))
        kernel, strides = ([self.pick([1, 2, min(n, 3)]) for n in lengths] for _ in range(2))
        options = {"count_include_pad": int(self.often())} if operator == "AveragePool" else {}
        if self.rng.random() < 0.3:
            options["auto_pad"] = self.pick(["SAME_UPPER", "SAME_LOWER"])
            lengths = -(-np.array(lengths) // strides)
        else:
            pads = [self.pick([0, k - 1]) for k in kernel] + [
                self.pick([k > n, k - 1]) + 0 for k, n in zip(kernel, lengths, strict=True)
            ]
            options |= {"pads": pads, "ceil_mode": int(self.often())}
            room = np.reshape(pads, (2, -1)).sum(axis=0) + lengths - kernel
            lengths = (-(-room // strides) if options["ceil_mode"] else room // strides) + 1
        shape = *self.shape[:2], *lengths.tolist()
        self.apply(operator, self.x, shape=shape, kernel_shape=kernel, strides=strides, **options)

    def add_scatter(self):
        axis = self.axis()
        index = self.rng.random(self.shape).argsort(axis) - self.shape[axis] * self.often()
        options = {"reduction": self.pick(["none", "add", "mul"])} if self.opset >= 16 else {}
        self.apply("ScatterElements", self.x, self.constant(index), self.other(), axis=axis, **options)

    def add_look_up(self):
        if len(self.shape) < 4:
            whole = self.make("Cast", self.x, to=self.pick([TensorProto.INT32, TensorProto.INT64]))
            whole, shape = self.make("Cast", whole, to=TensorProto.INT64), (*self.shape, self.side)
            if self.often():
                return self.apply("Gather", self.weights(9, self.side), whole, shape=shape)
            self.apply("OneHot", whole, self.constant(self.side), self.constant([0.0, 1.0]), shape=shape)

    def add_if(self):
        result = [helper.make_empty_tensor_value_info("r")]
        bodies = ([node(self.pick(UNARY), x, "r")] for x in (self.x, self.other()))
        yes, no = (helper.make_graph(body, "branch", [], result) for body in bodies)
        test = self.make("Equal", self.make("Size", self.x), self.constant(self.side))
        self.apply("If", test, then_branch=yes, else_branch=no)

    def add_softmax(self):
        if self.shape[axis := self.axis()] > 1:
            self.apply(self.pick(["Softmax", "LogSoftmax"]), self.x, axis=axis)

    def add_argmax(self):
        axis, last = self.axis(), int(self.often())
        operator, shape = self.pick(["ArgMax", "ArgMin"]), self.along(axis, 1)
        self.apply(operator, self.x, shape=shape, axis=axis, select_last_index=last)
        for _ in range(self.pick([0, 1])):
            self.either_way(
                "Mul", self.pick([self.constant(200), self.make("Div", self.constant(1), self.constant(2))])
            )
            self.apply("Cast", self.x, to=self.pick([TensorProto.INT8, TensorProto.UINT8, TensorProto.BOOL]))
        self.apply("Cast", self.x, to=CODES[self.dtype])

    def add_clip(self):
        varying = self.make("Relu", self.other()) if math.prod(self.shape) == 1 == len(self.shape) else "_"
        low, high = (self.pick(["_", varying, self.constant(self.pick([-1.0, 0.0, 0.3]))]) for _ in range(2))
        self.apply("Clip", self.x, low, high)

    def add_cast(self):
        for code in (*(self.pick(list(CODES.values())) for _ in range(self.pick([1, 2]))), CODES[self.dtype]):
            self.apply("Cast", self.x, to=code)

    def add_where(self):
        test = self.make(self.pick(["Greater", "LessOrEqual"]), self.other(), self.broadcastable())
        test = self.make("Not", test) if self.often() else test
        self.apply("Where", test, *self.pick([(self.x, self.other()), (self.broadcastable(), self.x)]))

    def add_swish(self):
        inner = self.make("Mul", self.x, self.scalar()) if self.often() else self.x
        self.x, gate = self.pick([self.x, self.other()]), self.make("Sigmoid", inner)
        self.either_way("Mul", gate)

    def add_gelu(self):
        """Written out, with any of its three uses of x perhaps another tensor."""

        def x():
            return self.pick([self.x, self.x, self.other()])

        def combined(operator, a, b):
            return self.make(operator, *self.pick([(a, b), (a, b), (b, a)]))

        if self.often():
            smooth = self.make("Erf", self.make("Div", x(), self.constant(math.sqrt(2))))
        else:
            cube = self.make("Pow", x(), self.constant(3.0))
            inner = combined("Add", x(), combined("Mul", cube, self.constant(0.044715)))
            smooth = self.make("Tanh", combined("Mul", inner, self.constant(math.sqrt(2 / math.pi))))
        first, second, third = combined("Add", smooth, self.constant(1.0)), x(), self.constant(0.5)
        first, second, third = self.pick(
            [(first, second, third), (second, third, first), (first, third, second)]
        )
        self.x = combined("Mul", combined("Mul", first, second), third)

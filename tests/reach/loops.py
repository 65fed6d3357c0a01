"""Random closed loops, and their runs as Python's own arithmetic, scipy and onnxruntime compute them."""

import math
from functools import cache

import numpy as np
import onnxruntime
from scipy.integrate import solve_ivp

import verifier
from tests.dynamics import write
from tests.onnx_models import node, random_layers, save_dense, save_graph
from verifier.core.encodings.obligations import encoding_for

POLICIES = "Relu", "Tanh", "Sigmoid", "Elu", "Softplus", "LeakyRelu", "Softsign", "skip", "argmax", "tree"
SMOOTH = (
    "{a}*{b}", "({a})**2", "({a})**3", "sin(2*{a})", "cos({a} - {b})", "tanh(3*{a})", "exp(0.5*{a})",
    "{a}/(1.5 + cos({b}))", "1/(sin({a}) - 2)", "sqrt(0.5 + ({a})**2)", "log(2 + sin({a}))",
    "tan(0.5*sin({a}))", "softsign(2*{a})", "pi*({a} - {b})/4",
)  # fmt: skip
KINKED = "abs({a})", "max({a}, {b})", "min({a}, 0.1)", "interp({a}, [-0.2, 0, 0.3], [1, -0.5, 0.5])"
JUMPING = (
    "(0.5 if {test} > 0.13 else -0.3)", "({a} if {test} < 0.21 else {b})", "sign({test} - 0.17)",
    "floor(3*{test} + 0.1)/3", "ceil(9*{test} + 0.1)/9", "round(2*{test} + 0.1)/2",
)  # fmt: skip
_FUNCTIONS = {name: getattr(math, name) for name in "sqrt exp log sin cos tan tanh pi floor ceil".split()}  # noqa: SIM905
_FUNCTIONS |= {"softsign": lambda x: x / (1 + abs(x)), "sign": np.sign, "interp": np.interp}
_compiled = cache(lambda text: compile(text, "<plant>", "eval"))
LARGEST_STATE = 8
INSTANTS = 32
"""In each period, at which a run is recorded."""


def value_of(text, values):
    return float(eval(_compiled(text), _FUNCTIONS, values))


def reach_queries(path):
    spec = verifier.load_spec(path)
    return encoding_for(spec, spec.properties[0]).reach


def _save_policy(path, kind, inputs, dtype, rng):
    seed, width = rng.randrange(2**32), rng.choice([3, 17, 24])
    layers = random_layers([inputs, *[width] * rng.choice([1, 2, 3]), 3 if kind == "argmax" else 1], seed)
    if kind == "argmax":
        layers[-1] = layers[-1][0], _tying_biases(layers)
    if kind == "skip":
        (w0, b0), (w1, b1), (w2, _) = random_layers([inputs, width, width, 1], seed)
        nodes = [node("Gemm", "x w0 b0", "z0"), node("Relu", "z0", "h0"), node("Gemm", "h0 w1 b1", "z1")]
        nodes += [node("Tanh", "z1", "h1"), node("Mul", "h1 z0", "gated"), node("Add", "gated h0", "sum")]
        nodes += [node("Relu", "sum", "h2"), node("MatMul", "h2 w2")]
        weights = {"w0": w0.T, "b0": b0, "w1": w1.T, "b1": b1, "w2": w2.T}
        save_graph(
            path, nodes, {"x": [1, inputs]}, {k: v.astype(dtype) for k, v in weights.items()}, dtype=dtype
        )
    elif kind == "tree":
        nodes, weights = [], {"zero": [0.0]}
        for k, name in reversed([*enumerate(["y", *(f"n{k}" for k in range(1, 15))])]):
            weights[f"w{k}"] = [[rng.gauss(0, 1)] for _ in range(inputs)]
            weights[f"b{k}"] = [rng.gauss(0, 0.1 if k < 7 else 0.5)]
            nodes.append(node("Gemm", f"x w{k} b{k}", f"z{k}" if k < 7 else name))
            if k < 7:
                nodes.append(node("Greater", f"z{k} zero", f"t{k}"))
                nodes.append(node("Where", f"t{k} n{2 * k + 1} n{2 * k + 2}", name))
        save_graph(path, nodes, {"x": [1, inputs]}, weights, dtype=dtype)
    else:
        final = None if kind == "argmax" else rng.choice([None, "Tanh"])
        save_dense(path, layers, "Relu" if kind == "argmax" else kind, dtype, final)


def _tying_biases(layers):
    """Those of the last layer with which all scores are equal at the origin."""
    values = np.zeros(layers[0][0].shape[1])
    for weights, bias in layers[:-1]:
        values = np.maximum(weights @ values + bias, 0)
    return -layers[-1][0] @ values


class RandomLoop:
    """The policy reads the states x0, x1 and so on. A `clock` and a value `z` that jumps may join them.

    A rate only ever switches on the clock or on a held value, so that each run is a classical solution.
    """

    def __init__(self, folder, rng, has_rates, policy=None, states=None, radius=None, is_certain=False):
        self.folder, self._rng, self.has_rates = folder, rng, has_rates
        self.inputs = [f"x{i}" for i in range(states or rng.choice([1, 2, 2, 3, 4]))]
        self.policy, self.dtype = policy or rng.choice(POLICIES), rng.choice([np.float32] * 3 + [np.float16])
        self.dtype = np.float64 if is_certain and self.policy in ("Relu", "Tanh", "Sigmoid") else self.dtype
        _save_policy(folder / "policy.onnx", self.policy, len(self.inputs), self.dtype, rng)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(folder / "policy.onnx", options)
        size = rng.choice([1e-3, 0.03])
        draws = {"d": [-size, size], "e": {"values": [0, size]}}
        self.draws = {} if is_certain else {name: draws[name] for name in rng.sample("de", rng.randrange(3))}
        self.period = rng.choice([0.1, 0.25, 0.7]) if has_rates else None
        self.rates, self.next = {}, {}
        names = [*self.inputs, "u", *self.draws]
        if has_rates:
            self.next = {"z": f"0.5*z + 0.3*{self._term(names, names)}"} if rng.random() < 0.3 else {}
            names, tests = [*names, *self.next], ["clock", "clock", "u", *self.draws, *self.next]
            self.rates = {x: f"{self._change(x, names, tests)}" for x in self.inputs} | {"clock": "1"}
        else:
            self.next = {x: f"{x} + 0.2*({self._change(x, names, names)})" for x in self.inputs}
        self.states = [*self.rates, *self.next]
        radius = rng.choice([1e-5, 1e-3, 0.02, 0.1]) if radius is None else radius
        centres = {x: rng.uniform(-0.2, 0.2) * rng.choice([1, radius]) for x in self.states}
        self.start = {x: (round(c - radius, 7), round(c + radius, 7)) for x, c in centres.items()}

    def _term(self, names, tests, depth=2):
        rng = self._rng
        if not depth or rng.random() < 0.2:
            return rng.choice([*names, *self.inputs])
        a, b = (self._term(names, tests, depth - 1) for _ in range(2))
        shape = rng.choice(rng.choice([SMOOTH] * 4 + [KINKED, JUMPING]))
        return f"({shape.format(a=a, b=b, test=rng.choice(tests))})"

    def _change(self, x, names, tests):
        rng = self._rng
        terms = [rng.choice(self.inputs), rng.choice(names), "u", self._term(names, tests)]
        return " + ".join([f"-{x}", *(f"{rng.uniform(-0.9, 0.9):.2f}*{term}" for term in terms)])

    def write(self, steps, **claim):
        """Returns the path of a spec with this claim about the runs from the start."""
        whole = [-LARGEST_STATE, LARGEST_STATE]
        plant = {"rates": self.rates, "period": self.period, "next": self.next, "disturbances": self.draws}
        plant["states"] = {x: whole for x in self.states if x not in self.inputs}
        start = [f"{low:.7f} <= {x} <= {high:.7f}" for x, (low, high) in self.start.items()]
        return write(
            self.folder,
            None,
            inputs=dict.fromkeys(self.inputs, whole),
            outputs={"u": {"argmax": [-1, 0.25, 1]} if self.policy == "argmax" else {}},
            plant={key: value for key, value in plant.items() if value},
            properties=[{"name": "it", "from": start, "steps": steps, **claim}],
        )

    def _action(self, values):
        [[outputs]] = self._session.run(None, {"x": np.array([[values[x] for x in self.inputs]], self.dtype)})
        return [-1, 0.25, 1][outputs.argmax()] if self.policy == "argmax" else float(outputs[0])

    def run(self, start, steps):
        """Returns the values at each sample, and those at instants within each period, with its end."""
        values, samples, periods = dict(start), [], []
        for step in range(steps + 1):
            for name, options in self.draws.items():
                values[name] = self._rng.choice(options["values"] if name == "e" else options)
            values["u"] = self._action(values)
            samples.append(dict(values))
            if step == steps or max(abs(values[x]) for x in self.states) > LARGEST_STATE:
                return samples, periods
            following = {x: value_of(text, values) for x, text in self.next.items()}
            if self.has_rates:
                periods.append(self._flow(values))
                values = dict(periods[-1][-1])
            values |= following

    def _flow(self, held):
        def named(state):
            return held | dict(zip(self.rates, state.tolist(), strict=True))

        def rates(_, state):
            values = named(state)
            return [value_of(text, values) for text in self.rates.values()]

        times, first = np.linspace(0, self.period, INSTANTS + 1), [held[x] for x in self.rates]
        solution = solve_ivp(
            rates, times[[0, -1]], first, "DOP853", times, rtol=1e-12, atol=1e-12, max_step=self.period / 4
        )
        assert solution.success
        return [*map(named, solution.y.T)]

"""Converts LSTM, GRU and RNN by unrolling them. Most policies take one step, from a state that is an input.

Where ONNX leaves the meaning of `clip`, `input_forget` or an activation's parameters open, it is that of
onnxruntime's CPU kernels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from verifier.core.network import build
from verifier.core.onnx import limits, tensors
from verifier.core.onnx.call import Converter, NodeCall, require_one_type
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.tensors import Array, Shape, Tensor, Value
from verifier.runtime.errors import BadInputError, UnsupportedModelError

MAX_STEPS = 256
"""The length of a sequence, times the rows of its batch."""

_Activation = Callable[[Tensor], Tensor]
_State = tuple[Tensor, ...]
"""The hidden state, and for an LSTM then the cell state. Each is [batch, hidden]."""

_PARAMETERS: dict[str, dict[str, float | None]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "LeakyRelu": {"alpha": float(np.float32(0.01))},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": float(np.float32(0.2)), "beta": 0.5},
    "ThresholdedRelu": {"alpha": None},
    "Affine": {"alpha": None, "beta": None},
    "ScaledTanh": {"alpha": None, "beta": None},
}
"""Each activation's parameters, with the defaults on which ONNX and onnxruntime agree.

Softplus is left out, because onnxruntime computes it here as `log(1 + exp(x))`, which overflows.
"""
_OF_RNN = "Relu", "Tanh", "Sigmoid"
"""onnxruntime's RNN has no others."""
_IS_REVERSED = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """The weights and activations of one direction. Each array has the gates on its first axis."""

    step: Steps
    input_weights: Array
    hidden_weights: Array
    input_bias: Sequence[Array | None]
    hidden_bias: Sequence[Array | None]
    peepholes: Sequence[Array | None]
    activations: Sequence[_Activation]

    def from_input(self, gate: int, x: Tensor) -> Tensor:
        return self.step.sum(self.step("MatMul", x, self.input_weights[gate].T), self.input_bias[gate])

    def from_hidden(self, gate: int, hidden: Tensor) -> Tensor:
        return self.step.sum(self.step("MatMul", hidden, self.hidden_weights[gate].T), self.hidden_bias[gate])

    def activated(self, activation: int, *terms: Tensor | None) -> Tensor:
        """Sums the terms of a gate, applies `clip`, and then the activation with this number."""
        total = self.step.sum(*(term for term in terms if term is not None))
        if (limit := self.step.call.attributes.get("clip")) is not None:
            total = self.step("Clip", total, -limit, limit)
        return self.activations[activation](total)

    def gate(
        self, gate: int, activation: int, x: Tensor, hidden: Tensor, cell: Tensor | None = None
    ) -> Tensor:
        weights = None if cell is None else self.peepholes[gate]
        peephole = None if cell is None or weights is None else self.step("Mul", cell, weights)
        return self.activated(activation, self.from_input(gate, x), self.from_hidden(gate, hidden), peephole)

    def complement(self, gate: Tensor) -> Tensor:
        return self.step("Sub", np.ones((), gate.dtype), gate)


def _rnn_step(cell: _Cell, x: Tensor, state: _State) -> _State:
    return (cell.gate(0, 0, x, *state),)


def _gru_step(cell: _Cell, x: Tensor, state: _State) -> _State:
    (hidden,), step = state, cell.step
    update, reset = (cell.gate(gate, 0, x, hidden) for gate in (0, 1))
    if step.call.attributes["linear_before_reset"]:
        recurrent = step("Mul", reset, cell.from_hidden(2, hidden))
    else:
        recurrent = cell.from_hidden(2, step("Mul", reset, hidden))
    candidate = cell.activated(1, cell.from_input(2, x), recurrent)
    return (step("Add", step("Mul", cell.complement(update), candidate), step("Mul", update, hidden)),)


def _lstm_step(cell: _Cell, x: Tensor, state: _State) -> _State:
    """Takes one step. The gates are stored in the order input, output, forget, candidate."""
    (hidden, memory), step = state, cell.step
    admit = cell.gate(0, 0, x, hidden, memory)
    forget = (
        cell.complement(admit) if step.call.attributes["input_forget"] else cell.gate(2, 0, x, hidden, memory)
    )
    memory = step("Add", step("Mul", forget, memory), step("Mul", admit, cell.gate(3, 1, x, hidden)))
    return step("Mul", cell.gate(1, 0, x, hidden, memory), cell.activations[2](memory)), memory


class _Kind(NamedTuple):
    gates: int
    states: int
    default_activations: list[bytes]
    advance: Callable[[_Cell, Tensor, _State], _State]


def _activations(step: Steps, names: Sequence[bytes]) -> Iterator[_Activation]:
    """Yields the named activations. Each takes the next alpha and beta, if it has such parameters."""
    call = step.call
    given = {key: iter(call.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    supported = {name.lower().encode(): name for name in (_OF_RNN if call.operator == "RNN" else _PARAMETERS)}
    for stored in names:
        if (name := supported.get(stored.lower())) is None:
            raise UnsupportedModelError(
                f"'activations' has {stored.decode(errors='replace')!r}. "
                f"Supported are {', '.join(supported.values())}"
            )
        parameters = {key: next(given[key], default) for key, default in _PARAMETERS[name].items()}
        for key, value in parameters.items():
            if value is None:
                raise UnsupportedModelError(f"'activation_{key}' has no value for {name}")
        compound: dict[str, Callable[..., Tensor]] = {"Affine": step.affine, "ScaledTanh": step.scaled_tanh}
        yield partial(compound.get(name, partial(step, name)), **parameters)


def _require_shape(name: str, x: Tensor, shape: Shape) -> None:
    if x.shape != shape:
        raise BadInputError(f"its input {name} has the shape {list(x.shape)}, but needs {list(shape)}")


def _cells(kind: _Kind, call: NodeCall, directions: int, width: int) -> list[_Cell]:
    """Returns the cell of each direction."""
    x, step = call.tensor(), Steps(call)

    def stored(name: str, position: int, blocks: int, *columns: int) -> Array:
        """Returns [directions, blocks, width, *columns], or None for each block of an omitted input."""
        if not columns and not call.has(position):
            return np.full((directions, blocks), None)
        values = call.constant(position)
        require_one_type(x, values)
        _require_shape(name, values, (directions, blocks * width, *columns))
        return values.reshape(directions, blocks, width, *columns)

    count = len(kind.default_activations)
    names = call.attributes.get("activations") or kind.default_activations * directions
    if call.operator == "RNN" and len(names) == 2:
        names = names[:directions]  # ONNX's default has two, even for one direction.
    if len(names) != count * directions:
        raise BadInputError(f"'activations' must have {count * directions} names")
    activations = list(_activations(step, names))
    inputs, hidden = stored("W", 1, kind.gates, x.shape[2]), stored("R", 2, kind.gates, width)
    biases, peepholes = stored("B", 3, 2 * kind.gates), stored("P", 7, 3)
    return [
        _Cell(
            step,
            input_weights=inputs[i],
            hidden_weights=hidden[i],
            input_bias=list(biases[i, : kind.gates]),
            hidden_bias=list(biases[i, kind.gates :]),
            peepholes=list(peepholes[i]),
            activations=activations[i * count : (i + 1) * count],
        )
        for i in range(directions)
    ]


def _require_supported(call: NodeCall) -> None:
    x, attributes = call.floats(), call.attributes
    if attributes.get("layout"):
        raise UnsupportedModelError("onnxruntime cannot run it with 'layout' 1. Put the sequence axis first")
    if attributes["direction"] not in _IS_REVERSED:
        raise BadInputError("'direction' must be 'forward', 'reverse' or 'bidirectional'")
    if not attributes.get("clip", 1) > 0:
        raise BadInputError("'clip' must be positive")
    if attributes.get("hidden_size", 0) < 1:
        raise BadInputError("'hidden_size' must be given, and positive")
    if x.ndim != 3:
        raise BadInputError(f"its input X must be [sequence, batch, features], not {list(x.shape)}")
    limits.require_at_most(x.shape[0] * x.shape[1], MAX_STEPS, "recurrent steps")
    if call.has(4) and call.constant(4).tolist() != [x.shape[0]] * x.shape[1]:
        raise UnsupportedModelError("its input sequence_lens must give each sequence its full length")


def _stacked(parts: Sequence[Tensor], *leading: int) -> Tensor:
    node = build.concat([tensors.flat(part) for part in parts])
    return tensors.shaped(node, (*leading, *parts[0].shape), parts[0].dtype)


def _unroll(kind: _Kind, call: NodeCall) -> list[Value]:
    """Returns the hidden state after each step, and then the last states."""
    _require_supported(call)
    x, is_reversed = call.floats(), _IS_REVERSED[call.attributes["direction"]]
    (length, batch, _), directions, width = x.shape, len(is_reversed), call.attributes["hidden_size"]
    cells, initial = _cells(kind, call, directions, width), []
    for position, name in enumerate(["initial_h", "initial_c"][: kind.states], 5):
        initial.append(
            call.tensor(position) if call.has(position) else np.zeros((directions, batch, width), x.dtype)
        )
        _require_shape(name, initial[-1], (directions, batch, width))
    require_one_type(x, *initial)

    def row(values: Tensor, index: int) -> Tensor:
        return tensors.move(values, lambda entries: entries[index])

    hidden, last = {}, []
    for direction, cell in enumerate(cells):
        state = tuple(row(values, direction) for values in initial)
        for time in range(length)[:: -1 if is_reversed[direction] else 1]:
            state = kind.advance(cell, row(x, time), state)
            hidden[time, direction] = state[0]
        last.append(state)
    sequence = _stacked([hidden[key] for key in sorted(hidden)], length, directions)
    return [sequence, *(_stacked(states, directions) for states in zip(*last, strict=True))]


CONVERTERS: dict[str, Converter] = {
    "LSTM": partial(_unroll, _Kind(4, 2, [b"Sigmoid", b"Tanh", b"Tanh"], _lstm_step)),
    "GRU": partial(_unroll, _Kind(3, 1, [b"Sigmoid", b"Tanh"], _gru_step)),
    "RNN": partial(_unroll, _Kind(1, 1, [b"Tanh"], _rnn_step)),
}

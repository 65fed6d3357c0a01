"""Writes a monitor as ONNX. Every comparison is false for NaN, and none is negated."""

from functools import partial, reduce

import numpy as np

from verifier.core.network import ir
from verifier.core.onnx.session import Session
from verifier.core.query.circuit import values_of
from verifier.core.query.formula import And, Atom, Formula, conjuncts
from verifier.monitoring.monitor import Monitor
from verifier.network.onnx_io.writing import GraphWriter, Source, declared, element_type, serialised
from verifier.runtime.errors import UnsupportedModelError

INPUT, OUTPUT, PRODUCER = "state", "inside", "verifier monitor"


def to_onnx(monitor: Monitor) -> bytes:
    """Writes a graph from `state`, float32 [batch, inputs], to `inside`, bool [batch]."""
    graph, size = _Graph(monitor), len(monitor.inputs)
    graph.writer.operation("Identity", graph.inside(), output=OUTPUT)
    inputs, outputs = [declared(INPUT, np.float32, ["batch", size])], [declared(OUTPUT, np.bool_, ["batch"])]
    content = serialised(graph.writer, inputs, outputs, PRODUCER)
    try:
        Session(content)
    except Exception as error:  # onnxruntime's errors have no narrower common base.
        raise UnsupportedModelError(f"onnxruntime cannot run this monitor in float64: {error}") from error
    return content


class _Graph:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self.writer = monitor, GraphWriter(np.float64, "step_")
        self._source = Source(INPUT, np.dtype(np.float32), (1, len(monitor.inputs)))

    def inside(self) -> str:
        monitor, apply = self._monitor, self.writer.operation
        tests = [self._reduced("ReduceMin", self._between(INPUT, *monitor.box))]
        for i, values in monitor.values.items():
            equal = apply("Equal", self._columns([i]), self.writer.constant(values, np.float32))
            tests.append(self._reduced("ReduceMax", equal))
        tests += map(self._test, conjuncts(monitor.formula))
        if monitor.near_boxes is not None:
            in_box = self._between(self._columns([[*monitor.near_inputs]]), *monitor.near_boxes)
            tests.append(self._reduced("ReduceMax", self._reduced("ReduceMin", in_box)))
        return reduce(partial(apply, "And"), tests)

    def _columns(self, index: list[int] | list[list[int]]) -> str:
        return self.writer.operation("Gather", INPUT, self.writer.constant(index, np.int64), axis=1)

    def _between(self, tensor: str, low: np.ndarray, high: np.ndarray) -> str:
        apply, constant = self.writer.operation, partial(self.writer.constant, dtype=np.float32)
        above = apply("GreaterOrEqual", tensor, constant(low))
        below = apply("LessOrEqual", tensor, constant(high))
        return apply("And", above, below)

    def _reduced(self, operator: str, flags: str) -> str:
        """Joins Booleans along the last axis: ReduceMin for `and`, and ReduceMax for `or`."""
        apply = self.writer.operation
        joined = apply(operator, apply("Cast", flags, to=element_type(np.int32)), axes=[-1], keepdims=0)
        return apply("Cast", joined, to=element_type(np.bool_))

    def _test(self, formula: Formula) -> str:
        writer, is_and = self.writer, isinstance(formula, And)
        if isinstance(formula, Atom):
            value = writer.write(ir.Network(self._monitor.x, values_of([formula])), [self._source])
            test = writer.operation(
                "Greater" if formula.strict else "GreaterOrEqual", value, writer.constant(0)
            )
            return self._reduced("ReduceMin", test)
        tests = [*map(self._test, formula.parts)] or [writer.constant(is_and, np.bool_)]
        return reduce(partial(writer.operation, "And" if is_and else "Or"), tests)

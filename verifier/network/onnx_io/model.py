"""Loads an ONNX file with the guard. Code outside the core gets its models here."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from verifier.core.network import build, ir
from verifier.core.onnx.graph import ParsedGraph
from verifier.core.onnx.model import Model, inlined, read_graph, read_model
from verifier.core.onnx.runtime import OnnxRuntime
from verifier.network.guard import GuardedRuntime
from verifier.network.onnx_io import bypassing
from verifier.runtime.errors import BadInputError, RuntimeMismatchError


def load_model(path: Path, output: str | Sequence[str] | None = None, fed: Collection[str] = ()) -> Model:
    """Reads a model whose every replay is held to the rounding envelope."""
    model, graph = read_model(Path(path), output, fed)
    runtime, parsed = model.runtime, graph.network
    bypass = bypassing.plan_bypass(graph, model.output_names)
    further_test = None if bypass is None else partial(_compare_bypassed, runtime, bypass)
    guarded = GuardedRuntime(
        runtime, parsed, model.path, runtime.is_isolated, further_test, graph.requirements
    )
    call = build.model_call(parsed.output, parsed.input, guarded, graph.requirements)
    return replace(model, network=ir.Network(parsed.input, call))


def graph_for_editing(model: Model, proto: onnx.ModelProto) -> ParsedGraph:
    """Reads a loaded model's tensors by name, from its file without local functions. Nothing can run them."""
    return read_graph(model.path, proto, b"", model.output_names, is_isolated=False)[0]


def _compare_bypassed(original: OnnxRuntime, bypass: bypassing.Bypass) -> None:
    """Raises if onnxruntime runs the graph's affine operators otherwise than we read them."""
    mark = hashlib.sha256(original.content).hexdigest()[:32]  # No file can hold its own digest.
    copy = bypassing.bypassed_copy(inlined(onnx.load_from_string(original.content)), bypass, mark)
    path = original.path
    try:
        graph, runtime = read_graph(path, copy, copy.SerializeToString(), [mark], original.is_isolated)
        points = bypassing.random_inputs(runtime.inputs)
        GuardedRuntime(runtime, graph.network, path, requirements=graph.requirements).run(points)
    except RuntimeMismatchError as error:
        problem = f"with its activations bypassed for a test, {error.problem}"
        raise RuntimeMismatchError(problem, path) from None
    except (BadInputError, MemoryError):
        pass  # The copy is too large or does not run. That says nothing about the file itself.

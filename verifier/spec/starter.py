"""Describes a model and writes a spec to start from."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from verifier.core.network import ir
from verifier.core.network.number_types import NumberType
from verifier.core.onnx.model import AmbiguousOutputError, Model
from verifier.core.onnx.runtime import GraphInput
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.core.spec.processing import discrete_values
from verifier.network.onnx_io.model import load_model
from verifier.network.onnx_io.tensors import Tensor, graph_outputs, tensor_of
from verifier.outputs.replacing import Output, files_of_model
from verifier.runtime.budget import Progress
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable
from verifier.spec.starter_names import input_names, numbered
from verifier.spec.starter_yaml import location, model_entry, quoted, statistics_entry

if TYPE_CHECKING:
    from verifier.spec.trace_starter.starter import FromTrace, Layout, Names

MOST_LISTED = 12
"""More inputs or outputs than this are declared as one run of names."""

_WITH_WEIGHTS = ("Conv", "Fused", "Gemm", "GRU", "Linear", "LSTM", "MatMul", "RNN")
"""How the names of the operators that hold a matrix begin."""
_NONLINEAR_NODES: dict[type[ir.Node], str] = {
    ir.Max: "ReLU, max or lower clip",
    ir.Min: "min or upper clip",
    ir.Leaky: "leaky ReLU or abs",
    ir.Softmax: "softmax",
    ir.Product: "product",
    ir.ToInteger: "rounding",
    ir.Select: "select",
    ir.ArgMax: "argmax",
}


@dataclass(frozen=True)
class Starter(Serialisable):
    """What `init` wrote, and what it found in the model."""

    spec: Path
    """The file that was written."""
    model: Path
    producer: str
    opset: int
    parameters: int
    graph_inputs: tuple[Tensor, ...]
    graph_outputs: tuple[Tensor, ...]
    output_name: str
    inputs: int
    outputs: int
    input_types: tuple[str, ...]
    dense_layers: tuple[int, ...]
    """The width of each."""
    nonlinear_steps: dict[str, int]
    """How many neurons of each kind."""
    actions: tuple[float, ...] | None
    """The values of the output, if the model picks one of several actions itself."""
    trace: "FromTrace | None" = None
    """What was taken from a log."""


class _Parts(NamedTuple):
    """The text that depends on whether there is a log."""

    inputs: str
    outputs: str
    domain: str
    first_input: str
    threshold: str
    first_output: str


def init(
    model: PathLike,
    to: PathLike | None = None,
    *,
    output: str | None = None,
    force: bool = False,
    trace: PathLike | None = None,
    inputs: "Names" = None,
    outputs: "Names" = None,
    normalize: PathLike | None = None,
    assumptions: int | None = None,
    layout: "Layout" = None,
    progress: Progress | None = None,
) -> Starter:
    """Writes the spec to `to`, by default MODEL.yaml in the working directory.

    `output` names the tensor that holds the action, if there are several. Only `force` replaces a file.

    With a `trace`, the names, ranges and at most so many `assumptions` come from that log. `inputs` and
    `outputs` name its columns in the model's order, `layout` has the keys of the spec's `trace` section, and
    `normalize` is a file of statistics.
    """
    if trace is None and any(each is not None for each in (inputs, outputs, normalize, assumptions, layout)):
        raise BadInputError("inputs, outputs, normalize, assumptions and layout need a trace")
    path = Path(model)
    loaded = load_action(path, output)
    network = loaded.network
    nodes = ir.ancestry([network.output], ir.value_args)
    nonlinear: Counter[str] = Counter()
    for node in nodes:
        if kind := node.activation.label if isinstance(node, ir.Smooth) else _NONLINEAR_NODES.get(type(node)):
            nonlinear[kind] += node.size
    actions = discrete_values((network.output, 0)) if network.output.size == 1 else None
    starter = Starter(
        spec=Path(f"{Path(path.name.removesuffix('.gz')).stem}.yaml" if to is None else to),
        model=path,
        producer=loaded.producer,
        opset=loaded.opset,
        parameters=loaded.parameter_count,
        graph_inputs=tuple(map(tensor_of, loaded.inputs)),
        graph_outputs=graph_outputs(path),
        output_name=loaded.output_name,
        inputs=network.input.size,
        outputs=network.output.size,
        input_types=tuple(dict.fromkeys(each.dtype.name for each in loaded.inputs)),
        dense_layers=tuple(node.size for node in nodes if _is_dense_layer(node)),
        nonlinear_steps=dict(nonlinear),
        actions=None if actions is None else tuple(map(float, actions)),
    )
    read = [*files_of_model(path), *(Path(each) for each in (trace, normalize) if each is not None)]
    target = Output(starter.spec, None, inputs=read, force=force)
    if trace is None:
        parts = _placeholders(starter, loaded.inputs)
    else:
        from verifier.spec.trace_starter.starter import from_trace

        target.check()
        entry, statistics, guesses = (
            statistics_entry(Path(normalize), starter.inputs, starter.spec) if normalize else ("", [], [])
        )
        found = from_trace(Path(trace), loaded, statistics, inputs, outputs, assumptions, layout, progress)
        found = replace(found, unconfirmed=[*found.unconfirmed, *guesses])
        starter, parts = replace(starter, trace=found), _from_log(found, entry, starter.spec)
    target.write(_text(starter, parts, name_output=output is not None).encode())
    return starter


def load_action(path: Path, output: str | None) -> Model:
    """Loads the model, or asks which of its outputs is the action."""
    try:
        return load_model(path, output)
    except AmbiguousOutputError as error:
        listing = ", ".join(str(tensor) for tensor in graph_outputs(path) if tensor.name in error.outputs)
        problem = f"the model has several outputs, {listing}"
        raise BadInputError(f"{problem}; name the action with --model-output NAME", path) from None


def _is_dense_layer(node: ir.Node) -> bool:
    """Tells a product with the file's weights from a sum inside a normalisation, a pool or a look-up."""
    is_rounded_product = isinstance(node, ir.Linear) and node.number_type is not NumberType.EXACT
    return is_rounded_product and node.label.startswith(_WITH_WEIGHTS)


def _declarations(names: Sequence[str], value: str) -> str:
    keys = names if len(names) <= MOST_LISTED else [f"{names[0]}..{names[-1]}"]
    return "\n".join(f"  {key}: {value}" for key in keys)


def _input_lines(graph_input: GraphInput, names: Sequence[str]) -> str:
    value = "{range: [-1, 1], placeholder: true}"
    if graph_input.dtype.kind != "f":
        value = "{values: [0, 1], placeholder: true}"
    remark = "" if graph_input.is_read else ", which the action does not read"
    comment = " ".join(f"{tensor_of(graph_input)}{remark}".split())  # An axis may have any name.
    return f"  # {comment}\n{_declarations(names, value if graph_input.is_read else '0')}"


def _state_hint(starter: Starter) -> str:
    """Suggests pairs of later inputs and other outputs that have one shape, in their order."""
    pairs, left = {}, [tensor for tensor in starter.graph_outputs if tensor.name != starter.output_name]
    for source in starter.graph_inputs[1:]:
        if target := next((tensor for tensor in left if _lengths(tensor) == _lengths(source)), None):
            pairs[source.name] = left.pop(left.index(target)).name
    hint = f"\n# If it is recurrent, check these pairs and add them to `model`. state: {json.dumps(pairs)}"
    return hint if pairs else ""


def _lengths(tensor: Tensor) -> list[int]:
    return [length for length in tensor.shape if isinstance(length, int) and length > 1]


def _placeholders(starter: Starter, inputs: Sequence[GraphInput]) -> _Parts:
    outputs = numbered("y", starter.outputs)
    names = input_names(inputs, outputs)
    declared, first = "\n".join(map(_input_lines, inputs, names)), names[0][0]
    text = f"""\
# In the model's order, in physical units. The model does not say what its inputs can be, so
# THE RANGES BELOW ARE PLACEHOLDERS. Name each input, put in its range, and remove `placeholder`:
#   vm: {{range: [0.9, 1.1], unit: pu, normalize: {{mean: 1.0, std: 0.05, clip: 10}}}}
#   tap: {{values: [-1, 0, 1]}}
inputs:
{declared}"""
    domain = f"# What is known of every state, beyond the ranges.\n# assume:\n#   - abs({first}) <= 0.9"
    return _Parts(text, _declarations(outputs, "{}"), domain, first, "0.5", outputs[0])


def _from_log(found: "FromTrace", normalize: str, spec: Path) -> _Parts:
    from verifier.spec.trace_starter import text

    return _Parts(
        text.inputs_text(found, normalize),
        text.outputs_text(found),
        text.domain_text(found, quoted(location(found.file, spec))),
        found.inputs[0].name,
        text.middle_of(found.enclosure.extents[0]),
        found.outputs[0].column.name,
    )


def _text(starter: Starter, parts: _Parts, name_output: bool) -> str:
    model = model_entry(starter.model, starter.spec, starter.output_name if name_output else None)
    if starter.actions:
        actions = [write_number(action) for action in starter.actions]
        hint = f"The model picks one of the actions {abridge(actions)}. Rename the output as you like."
        then = f"{parts.first_output} != {actions[0]}"
    else:
        hint = (
            "In the model's order. Add the steps that the exported file leaves out, for example:\n"
            "#   q: {unit: Mvar, squash: tanh, scale: 0.44, offset: 0, clip: [-0.4, 0.4]}"
        )
        if starter.outputs > 1:
            scores = abridge(map(str, range(starter.outputs)))
            hint += (
                f"\n# If the numbers are the scores of actions, declare one output: {{argmax: [{scores}]}}"
            )
        then = f"-1 <= {parts.first_output} <= 0"
    return f"""\
name: {quoted(starter.spec.stem)}
model: {model}  # relative to this file{_state_hint(starter)}
arithmetic: deployed  # accounts for the model's rounding; `real` ignores it

{parts.inputs}

# {hint}
outputs:
{parts.outputs}

{parts.domain}

# What `verifier check` is to prove.
# properties:
#   - name: backs off when {parts.first_input} is high
#     when: {parts.first_input} >= {parts.threshold}
#     then: {then}
"""

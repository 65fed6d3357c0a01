"""Pairs a recurrent policy's state inputs with its state outputs, so that a closed loop carries the state."""

from collections.abc import Mapping, Sequence

from verifier.core.onnx.model import Model
from verifier.core.spec.names import suggest
from verifier.core.spec.variables import InputSection
from verifier.runtime.errors import BadInputError


def next_names(model: Model, pairs: Mapping[str, str], inputs: Mapping[str, InputSection]) -> dict[str, str]:
    """Names the output that holds each state input's next value, in the order of the model's outputs.

    `model` gives the action, and then the tensors that are the values of `pairs`.
    """
    remaining = iter(inputs)
    names = {each.name: [next(remaining) for _ in range(each.size)] for each in model.inputs}
    carried: list[str] = []
    for (source, target), size in zip(pairs.items(), model.output_sizes[1:], strict=True):
        if source not in names:
            raise BadInputError(f"the graph has no input {source!r}; {suggest(source, [*names])}")
        if size != len(names[source]):
            problem = f"the state {source!r} has {len(names[source])} number(s)"
            raise BadInputError(f"{problem}, but its next value {target!r} has {size}")
        carried += names[source]
    _require_unprocessed(carried, inputs)
    return {name: f"{name}_next" for name in carried}


def _require_unprocessed(names: Sequence[str], inputs: Mapping[str, InputSection]) -> None:
    for name in names:
        if inputs[name].normalize:
            raise BadInputError(f"{name} is fed back as the model gives it, so it takes no `normalize`")

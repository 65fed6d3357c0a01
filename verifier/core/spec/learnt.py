"""Reads `plant.model`: the learnt parts of a plant, whose outputs are names like those of `define`.

The plant's arithmetic is exact, so each model is read as the real-valued function of its stored weights. Its
runtime takes no part in a proof or a replay.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from verifier.core.network import build, ir
from verifier.core.onnx.files import weights_of
from verifier.core.onnx.model import AmbiguousOutputError, Model
from verifier.core.spec.definitions import ModelOutput
from verifier.core.spec.document import Document, Place
from verifier.core.spec.named_files import DataFiles
from verifier.core.spec.names import abridge, expand_names
from verifier.core.spec.schema import PlantModelSection
from verifier.core.spec.syntax import Expression, parse
from verifier.runtime.errors import BadInputError

ModelLoader = Callable[[Path, str | Sequence[str] | None], Model]


class PlantModel(NamedTuple):
    model: Model
    place: Place
    inputs: dict[str, tuple[Expression, Place]]
    """What the model is fed, each under a name that no expression can use."""
    outputs: dict[str, ModelOutput]


def read_plant_models(
    document: Document, sections: Sequence[PlantModelSection], data: DataFiles, load_model: ModelLoader
) -> Iterator[PlantModel]:
    for k, section in enumerate(sections):
        place: Place = (
            ("plant", "model", k) if ("plant", "model", k) in document.lines else ("plant", "model")
        )
        with document.at(*place, "file"):
            model = _load(section, data, load_model)
        title = "the plant's model" + f" {k + 1}" * (len(sections) > 1)
        fed = enumerate(_inputs(document, (*place, "inputs"), section.inputs), 1)
        inputs = {f"input {number} of {title}": each for number, each in fed}
        with document.at(*place, "inputs"):
            _require_count("takes", model.network.input.size, [each.text for each, _ in inputs.values()])
        with document.at(*place, "outputs"):
            names = [name for key in section.outputs for name in expand_names(key)]
            _require_count("gives", model.network.output.size, names)
            if twice := [name for i, name in enumerate(names) if name in names[:i]]:
                raise BadInputError(f"two outputs are named {twice[0]!r}; rename one")
        network = ir.Network(model.network.input, build.real_valued(model.network.output))
        outputs = {name: ModelOutput(network, tuple(inputs), i) for i, name in enumerate(names)}
        yield PlantModel(model, place, inputs, outputs)


def _load(section: PlantModelSection, data: DataFiles, load_model: ModelLoader) -> Model:
    path = data.find_model(section.file)
    try:
        model = load_model(path, section.output)
    except AmbiguousOutputError as error:
        remedy = "name one under `output`, or list several"
        raise BadInputError(f"the plant's model has the outputs {abridge(error.outputs)}; {remedy}") from None
    data.add_weights(section.file, weights_of(path))
    call = model.network.output
    for need in call.requirements if isinstance(call, ir.ModelCall) else ():
        raise BadInputError(f"the plant's model must run on any real inputs, but {need.reason}")
    return model


def _inputs(document: Document, place: Place, texts: Sequence[str]) -> Iterator[tuple[Expression, Place]]:
    """Parses each entry. A numbered run stands for all of its names."""
    for position, text in enumerate(texts):
        with document.at(*place, position):
            expression = parse(text)
            for each in [*map(parse, expression.run(expression.tree))] or [expression]:
                yield each, (*place, position)


def _require_count(verb: str, count: int, listed: Sequence[str]) -> None:
    if len(listed) != count:
        problem = f"the plant's model {verb} {count} number(s), but the spec lists {len(listed)}"
        raise BadInputError(f"{problem} ({abridge(listed)}); list every one in the model's order")

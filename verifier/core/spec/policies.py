"""Reads a spec's policies: each one's model, inputs and outputs. Inputs with one name are one quantity."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from verifier.core.network import build, ir
from verifier.core.onnx import files
from verifier.core.onnx.model import Model, TreeModel
from verifier.core.onnx.tree_marks import may_be_tree
from verifier.core.query.query import Arithmetic
from verifier.core.query.ties import without_needless_rounding
from verifier.core.spec import processing
from verifier.core.spec.declarations import Lines, add_name, declare
from verifier.core.spec.document import Document, Place
from verifier.core.spec.integers import whole_numbers
from verifier.core.spec.learnt import ModelLoader
from verifier.core.spec.named_files import DataFiles, beside, existing, plain_name
from verifier.core.spec.names import abridge, canonical
from verifier.core.spec.recurrent import next_names
from verifier.core.spec.schema import PolicySection, SpecFile
from verifier.core.spec.spec import Policy, Variable
from verifier.core.spec.variables import InputSection, OutputSection
from verifier.runtime.errors import BadInputError


class ReadPolicy(NamedTuple):
    """A policy as written, and how it is run."""

    written: Policy
    place: Place
    inputs: dict[str, InputSection]
    """Without the processing that the model includes."""
    outputs: dict[str, OutputSection]
    """Likewise. A recurrent policy's next state comes last."""
    carried: dict[str, str]
    """For a recurrent policy: the output that holds each state input's next value."""
    skips_processing: bool


class Policies(NamedTuple):
    each: list[ReadPolicy]
    readings: dict[str, InputSection]
    """The distinct inputs, in order of first use, with only the numbers that every model's type can hold."""
    as_written: dict[str, InputSection]
    """Those before they were fitted to the models. Only a single policy's have their `normalize`."""
    carried: dict[str, str]
    files: Mapping[str, Path]
    """The models besides the first policy's, with their weights, by the name that each has in an audit."""


class Composed(NamedTuple):
    output: ir.Node
    """Each policy's actions in physical units, and then the next states of the recurrent ones."""
    variables: tuple[Variable, ...]
    feeds: list[ir.Node]
    """What each policy's model receives."""


def read_policies(
    document: Document,
    written: SpecFile,
    model: Path | None,
    load_model: ModelLoader,
    data: DataFiles,
    lines: Lines,
) -> Policies:
    """Reads each file once. `model` replaces the one that the first policy names, wherever that is named."""
    reader = _Reader(document, written, model, load_model, data)
    each, readings, spellings = list[ReadPolicy](), dict[str, InputSection](), dict[str, str]()
    sections = written.all_policies
    for place, section in sections.items():
        own_lines = Lines()
        each.append(policy := reader.read(place, section, own_lines))
        if len(sections) > 1 and isinstance(policy.written.model, TreeModel):
            problem = "a distilled tree cannot be one of several policies; check it in a spec of its own"
            raise BadInputError(problem, document.path, document.line(*place, "model"))
        for name, stated in policy.written.inputs.items():
            with document.at_line(line := own_lines[canonical(name)]):
                if first := spellings.get(canonical(name)):
                    known = readings[first]
                    readings[first] = _joined(name, known, stated, lines[canonical(name)])
                    if (stated.range or stated.values) and not (known.range or known.values):
                        lines[canonical(name)] = line
                else:
                    add_name(name, line, lines)
                    spellings[canonical(name)], readings[name] = name, stated
        for name in policy.outputs:
            with document.at_line(line := own_lines.get(canonical(name), document.line("outputs"))):
                add_name(name, line, lines)
    if len(each) > 1:
        readings = {
            name: section.model_copy(update={"normalize": None}) for name, section in readings.items()
        }
    typed = dict(readings if len(each) > 1 else each[0].inputs)
    for policy in each:
        sources = (source for source in policy.written.model.inputs for _ in range(source.size))
        for (name, own), source in zip(policy.inputs.items(), sources, strict=True):
            if not own.normalize:
                with document.at_line(lines[canonical(name)]):
                    first = spellings[canonical(name)]
                    typed[first] = whole_numbers(name, typed[first], source)
    carried = {name: output for policy in each for name, output in policy.carried.items()}
    return Policies(each, typed, readings, carried, reader.others.found)


def compose(policies: Policies, physical: ir.Node, values: Mapping[int, tuple[Fraction, ...]]) -> Composed:
    """Runs the policies on `physical`, the readings. `values` has those of the spec's discrete inputs."""
    positions = {canonical(name): i for i, name in enumerate(policies.readings)}
    feeds, results, variables = list[ir.Node](), list[ir.Node](), list[Variable]()
    for policy in policies.each:
        own = build.gather([physical], [positions[canonical(name)] for name in policy.inputs])
        feeds.append(feed := processing.preprocess(own, [*policy.inputs.values()]))
        network = policy.written.model.network
        # The model's own nodes are used if they can be, because the comparison with onnxruntime lowers those.
        raw = network.output if feed is network.input else network(feed)
        y = processing.postprocess(without_needless_rounding(raw, values), [*policy.outputs.values()])
        results.append(y)
        variables += (
            Variable(
                name, section.unit, processing.discrete_values((y, i)), section.description, section.extent
            )
            for i, (name, section) in enumerate(policy.outputs.items())
        )
    next_states = {*policies.carried.values()}
    order = np.argsort([variable.name in next_states for variable in variables], kind="stable")
    return Composed(build.gather(results, order), tuple(variables[i] for i in order), feeds)


def _joined(name: str, first: InputSection, second: InputSection, line: int) -> InputSection:
    """Joins what two policies say of one input. Either may leave out its range or its unit."""
    extents = [each.range or frozenset(each.values or ()) for each in (first, second)]
    for noun, (one, other) in (("range", extents), ("unit", (first.unit, second.unit))):
        if one and other and one != other:
            problem = f"{name} has another {noun} in the policy that reads it on line {line}"
            raise BadInputError(f"{problem}; inputs with one name are one quantity, so give it once")
    texts = {"unit": first.unit or second.unit, "description": first.description or second.description}
    return (first if extents[0] else second).model_copy(update=texts)


class _Reader:
    def __init__(
        self, document: Document, written: SpecFile, model: Path | None, load: ModelLoader, data: DataFiles
    ) -> None:
        self._document, self._data, self._replacement = document, data, model
        self._deployed = written.arithmetic is Arithmetic.DEPLOYED
        self._first_file = written.model_files[0]
        self._load_model, self._may_be_tree, self._path_of = (
            cache(load),
            cache(_may_be_tree),
            cache(self._find),
        )
        self.others = DataFiles(data.spec, data.copies, "policies/")

    def _find(self, file: str) -> Path:
        if file == self._first_file:
            return self._replacement or existing(beside(self._document.path, file), "model file")
        path = self.others.find_model(file)
        if path.suffix.lower() != ".json":
            self.others.add_weights(file, files.weights_of(path))
        return path

    def read(self, place: Place, section: PolicySection, lines: Lines) -> ReadPolicy:
        document, named = self._document, section.model
        inputs = declare(document, (*place, "inputs"), section.inputs, lines)
        outputs = declare(document, (*place, "outputs"), section.outputs, lines)
        with document.at(*place, "model", "file"):
            path = self._path_of(plain_name(named.file))
        if any(each.normalize and each.normalize.file is not None for each in inputs.values()):
            from verifier.core.spec.statistics import with_statistics

            with document.at(*place, "inputs"):
                inputs = with_statistics(inputs, self._data)
        as_written, skips_processing = inputs, False
        if named.state:
            model = self._load_model(path, (named.output or "", *named.state.values()))
        elif self._may_be_tree(path):
            from verifier.core.spec import trees

            model, stated = trees.read_tree_policy(path, named.output, self._deployed, self._load_model)
            skips_processing = trees.has_processing(inputs, outputs)
            with document.at(*place, "model"):
                inputs, outputs = trees.without_processing(stated, model, inputs, outputs)
        else:
            model = self._load_model(path, named.output)
        outputs = outputs or _default_outputs(document, model, lines)
        _check_counts(document, place, model, inputs, outputs)
        with document.at(*place, "model", "state"):
            carried = next_names(model, named.state, inputs) if named.state else {}
        written = Policy(model, named.file, as_written, outputs)
        next_state = dict.fromkeys(carried.values(), OutputSection())
        outputs = outputs | declare(document, (*place, "model", "state"), next_state, lines)
        return ReadPolicy(written, place, inputs, outputs, carried, skips_processing)


def _may_be_tree(path: Path) -> bool:
    with files.errors_in(path):
        return path.suffix.lower() == ".json" or may_be_tree(files.parse_file(path)[0])


def _action_size(model: Model) -> int:
    return model.network.output.size - sum(model.output_sizes[1:])


def _default_outputs(document: Document, model: Model, lines: Lines) -> dict[str, OutputSection]:
    names = [f"y{i}" for i in range(_action_size(model))]
    for name in names:
        if name in lines:
            problem = f"{name!r} is also the default name of an output; name the outputs under `outputs`"
            raise BadInputError(problem, document.path, lines[name])
    return dict.fromkeys(names, OutputSection())


def _check_counts(
    document: Document,
    place: Place,
    model: Model,
    inputs: Mapping[str, InputSection],
    outputs: Mapping[str, OutputSection],
) -> None:
    takes, gives = model.network.input.size, _action_size(model)
    if len(inputs) != takes:
        problem = f"the model takes {takes} input(s), but the spec declares {len(inputs)} ({abridge(inputs)})"
        remedy = "list every one in the model's order, and give a constant one as a single number"
        raise BadInputError(f"{problem}; {remedy}", document.path, document.line(*place, "inputs"))
    if (used := sum(map(processing.width, outputs.values()))) != gives:
        problem = f"the model gives {gives} number(s), but the spec's outputs take {used}"
        remedy = "name every one in the model's order; `argmax: [...]` takes one score for each entry"
        if gives == 1 and processing.discrete_values((model.network.output, 0)):
            remedy = "the model picks the action itself, so declare one output without `argmax`"
        raise BadInputError(f"{problem}; {remedy}", document.path, document.line(*place, "outputs"))

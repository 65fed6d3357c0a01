"""Builds a `Spec` from a validated YAML file. `verifier.spec.load` calls this, and then runs the guard."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from verifier.core.network import ir
from verifier.core.network.derivative import dependencies
from verifier.core.onnx import files
from verifier.core.onnx.model import Model
from verifier.core.onnx.tree_marks import may_be_tree
from verifier.core.query.definedness import reads_partial
from verifier.core.query.domain import Domain
from verifier.core.query.formula import all_of, conjuncts
from verifier.core.query.query import Arithmetic
from verifier.core.query.restrict import restrict
from verifier.core.query.ties import without_needless_rounding
from verifier.core.spec import processing
from verifier.core.spec.conditions import ConditionReader
from verifier.core.spec.definitions import CycleError, Definitions, ModelOutput
from verifier.core.spec.document import Document, Place
from verifier.core.spec.expressions import Scope, translate_definition
from verifier.core.spec.integers import whole_numbers
from verifier.core.spec.kinds import read_properties
from verifier.core.spec.learnt import ModelLoader, PlantModel, read_plant_models
from verifier.core.spec.named_files import DataFiles, beside, existing
from verifier.core.spec.names import MAX_NAMES, abridge, canonical, expand_names
from verifier.core.spec.observation import in_range, names_a_state, observed_inputs, read_feed
from verifier.core.spec.recurrent import next_names
from verifier.core.spec.schema import PlantSection, SpecFile
from verifier.core.spec.spec import Observation, Spec, Symbol, Variable
from verifier.core.spec.syntax import Expression, parse
from verifier.core.spec.terms import NonlinearTerms
from verifier.core.spec.unbounded import with_finite_domain
from verifier.core.spec.variables import NO_EXTENT, ExtentSection, InputSection, OutputSection
from verifier.runtime.errors import BadInputError

PathLike = str | os.PathLike[str]
Section = TypeVar("Section")


class ParsedSpec(NamedTuple):
    spec: Spec
    """Its warnings are only those about its conditions."""
    model_input: ir.Node
    """What the model receives: the spec's inputs once normalised."""
    skips_processing: bool
    """The model is a tree in physical units, so pre- and post-processing that the spec gives is left out."""
    plant_models: Sequence[tuple[PlantModel, ir.Network]]
    """Each with what it is fed, from the inputs, states, disturbances and outputs."""


class _Policy(NamedTuple):
    """A model, with the sections of its own inputs and outputs."""

    model: Model
    inputs: dict[str, InputSection]
    outputs: dict[str, OutputSection]
    as_written: dict[str, InputSection]
    """The inputs before they were fitted to the model."""
    carried: dict[str, str]
    """For a recurrent policy: the output that holds each state input's next value."""
    skips_processing: bool


def read_spec(
    document: Document,
    written: SpecFile,
    model: PathLike | None,
    load_model: ModelLoader,
    copies: Path | None = None,
    skips_properties: bool = False,
) -> ParsedSpec:
    """Composes the policy and reads the properties. `model` replaces the file that the spec names.

    `load_model` reads outputs of an ONNX network. It must give `read_model`'s network, and may guard it.
    `copies` is the folder in which an audit keeps the other files that the spec names.
    With `skips_properties` the spec has none, but the same inputs as with them.
    """
    lines, data = dict[str, int](), DataFiles(document.path, copies)
    policy = _read_policy(document, written, model, load_model, data, lines)
    section, loaded, outputs = written.plant or PlantSection(), policy.model, policy.outputs
    lines = {canonical(name): document.line("outputs") for name in outputs} | lines
    # An input with the name of a state is that state.
    shared = {canonical(name) for key in section.states for name in _names_of(key)} & {
        *map(canonical, policy.inputs)
    }
    lines = {name: line for name, line in lines.items() if name not in shared}
    states = _declare(document, ("plant", "states"), section.states, lines)
    disturbances = _declare(document, ("plant", "disturbances"), section.disturbances, lines)
    expressions = observed_inputs(document, written, policy.inputs)
    observed = [name for name in policy.inputs if name in expressions or canonical(name) in shared]
    learnt = [*read_plant_models(document, section.model, data, load_model)]
    definitions = _definitions(document, written.define or {}, expressions, learnt, lines)
    inputs = {name: each for name, each in policy.inputs.items() if name not in observed}
    if observed or names_a_state(written, {*map(canonical, states)}, definitions):
        inputs |= {name: InputSection.model_construct(**dict(state)) for name, state in states.items()}
        states = {}
    for name in (name for name, each in inputs.items() if not (each.range or each.values)):
        raise BadInputError(f"inputs.{name}: {NO_EXTENT}", document.path, lines[canonical(name)])

    input_variables, terms = _variables(inputs), NonlinearTerms()
    x = loaded.network.input
    physical: ir.Node = x
    if [*inputs] != [*policy.inputs]:
        x, unread = ir.Input(size=len(inputs)), dict.fromkeys(lines, "cannot be observed")
        seen = replace(_scope({x: input_variables}, definitions), terms=terms, elsewhere=unread)
        physical = read_feed(document, [*policy.inputs], seen)
    feed = processing.preprocess(physical, [*policy.inputs.values()])
    # The model's own nodes are used if they can be, because the comparison with onnxruntime lowers those.
    raw = loaded.network.output if feed is loaded.network.input else loaded.network(feed)
    values = {i: variable.values for i, variable in enumerate(input_variables) if variable.values}
    y = processing.postprocess(without_needless_rounding(raw, values), [*outputs.values()])
    output_variables = tuple(
        Variable(name, each.unit, processing.discrete_values((y, i)))
        for i, (name, each) in enumerate(outputs.items())
    )
    variables, plant = (input_variables, output_variables), None
    if written.plant or policy.carried:
        from verifier.core.spec.plant import read_plant

        ranges = _box([*states.values(), *disturbances.values()])
        own = _variables(states), _variables(disturbances)
        plant = read_plant(document, section, policy.carried, variables, *own, ranges, definitions)
    scope = replace(_scope({x: input_variables, y: output_variables}, definitions), terms=terms)
    reader = ConditionReader(document, scope, variables, y, plant)
    if x is not loaded.network.input:
        reader.unperturbed = _not_read_alone(physical, x, [*policy.inputs], [*inputs])
    assumed = reader.read(written.assume or [], ("assume",)).formula
    properties = () if skips_properties else read_properties(reader, written.properties or [])
    partial = [*filter(reads_partial, conjuncts(assumed))]
    total = all_of(part for part in conjuncts(assumed) if not reads_partial(part))
    domain, assumption = restrict(_box([*inputs.values()]), total)
    read = enumerate(policy.inputs.items())
    limits = {name: in_range((physical, i), each, domain) for i, (name, each) in read if name in observed}
    is_direct = x is loaded.network.input
    spec = Spec(
        name=written.name or document.path.stem,
        path=document.path,
        model=loaded,
        arithmetic=written.arithmetic,
        inputs=input_variables,
        outputs=output_variables,
        policy=ir.Network(x, y),
        domain=domain,
        assumption=all_of([assumption, *partial]),
        properties=properties,
        input_sections=tuple(
            _as_read(each, policy.as_written.get(name, each), name in observed)
            for name, each in inputs.items()
        ),
        data_files=data.found,
        carried=tuple(map([*inputs].index, policy.carried)),
        observation=Observation(limits=limits)
        if is_direct
        else Observation(policy.as_written, physical, limits),
        warnings=tuple(reader.warnings),
        plant=plant,
    )
    spec = with_finite_domain(spec, [lines[canonical(name)] for name in inputs])
    present = (*input_variables, *_variables(states | disturbances), *output_variables)
    fed = [(each, _fed_to(each, present, document, definitions)) for each in learnt]
    return ParsedSpec(spec, feed, policy.skips_processing, fed)


def _fed_to(
    model: PlantModel, present: Sequence[Variable], document: Document, definitions: Definitions
) -> ir.Network:
    x, texts = ir.Input(size=len(present)), [expression.text for expression, _ in model.inputs.values()]
    return ir.Network(x, read_feed(document, texts, _scope({x: present}, definitions)))


def _as_read(declared: InputSection, written: InputSection, is_state: bool) -> InputSection:
    """Returns an input's section as written. One that is a state has the state's range."""
    return declared.model_copy(update={"normalize": written.normalize}) if is_state else written


def _names_of(key: str) -> list[str]:
    """Expands a key. A fault in it is reported where it is declared."""
    try:
        return expand_names(key)
    except BadInputError:
        return []


def _not_read_alone(
    physical: ir.Node, x: ir.Input, readings: Sequence[str], inputs: Sequence[str]
) -> set[int]:
    """Lists the spec's inputs that the model does not read, or that also go into one of its other inputs."""
    others = [i for i, name in enumerate(readings) if name not in inputs]
    shared = dependencies(physical, others).get(x, np.zeros(x.size, bool))
    return {i for i, name in enumerate(inputs) if name not in readings or shared[i]}


def _read_policy(
    document: Document,
    written: SpecFile,
    model: PathLike | None,
    load_model: ModelLoader,
    data: DataFiles,
    lines: dict[str, int],
) -> _Policy:
    inputs = _declare(document, ("inputs",), written.inputs, lines)
    outputs = _declare(document, ("outputs",), written.outputs or {}, lines)
    state, skips_processing = written.model.state, False
    with document.at("model", "file"):
        model_path = Path(model or existing(beside(document.path, written.model.file), "model file"))
    if any(section.normalize and section.normalize.file is not None for section in inputs.values()):
        from verifier.core.spec.statistics import with_statistics

        with document.at("inputs"):
            inputs = with_statistics(inputs, data)
    as_written = inputs
    if state:
        loaded = load_model(model_path, [written.model.output or "", *state.values()])
    elif _may_be_tree(model_path):
        from verifier.core.spec import trees

        deployed = written.arithmetic is Arithmetic.DEPLOYED
        loaded, stated = trees.read_tree_policy(model_path, written.model.output, deployed, load_model)
        skips_processing = trees.has_processing(inputs, outputs)
        with document.at("model"):
            inputs, outputs = trees.without_processing(stated, loaded, inputs, outputs)
    else:
        loaded = load_model(model_path, written.model.output)
    outputs = outputs or _default_outputs(document, loaded, lines)
    _check_counts(document, loaded, inputs, outputs)
    inputs = _as_typed(document, loaded, inputs, lines)
    with document.at("model", "state"):
        carried = next_names(loaded, state, inputs) if state else {}
    outputs |= _declare(document, ("model", "state"), dict.fromkeys(carried.values(), OutputSection()), lines)
    return _Policy(loaded, inputs, outputs, as_written, carried, skips_processing)


def _may_be_tree(path: Path) -> bool:
    with files.errors_in(path):
        return path.suffix.lower() == ".json" or may_be_tree(files.parse_file(path)[0])


def _declare(
    document: Document, group: Place, sections: Mapping[str, Section], lines: dict[str, int]
) -> dict[str, Section]:
    """Returns one section for each name. `lines` collects where every name of the spec was declared."""
    declared: dict[str, Section] = {}
    for key, section in sections.items():
        with document.at(*group, key):
            for name in expand_names(key):
                if canonical(name) in lines:
                    first = lines[canonical(name)]
                    raise BadInputError(f"the name {name!r} is already declared on line {first}; rename one")
                lines[canonical(name)] = document.line(*group, key)
                declared[name] = section
            if len(lines) > MAX_NAMES:
                raise BadInputError(f"a spec may declare at most {MAX_NAMES:,} names")
    return declared


def _variables(sections: Mapping[str, ExtentSection]) -> tuple[Variable, ...]:
    return tuple(
        Variable(name, section.unit, tuple(sorted(set(section.values))) if section.values else None)
        for name, section in sections.items()
    )


def _as_typed(
    document: Document, model: Model, inputs: Mapping[str, InputSection], lines: Mapping[str, int]
) -> dict[str, InputSection]:
    typed, sources = {}, (source for source in model.inputs for _ in range(source.size))
    for (name, section), source in zip(inputs.items(), sources, strict=True):
        try:
            typed[name] = whole_numbers(name, section, source)
        except BadInputError as error:
            raise BadInputError(error.problem, document.path, lines[canonical(name)]) from None
    return typed


def _definitions(
    document: Document,
    texts: Mapping[str, str],
    observed: Mapping[str, str],
    learnt: Sequence[PlantModel],
    lines: dict[str, int],
) -> Definitions:
    """Gathers all names for computed values. Each is translated on trial, so that a fault gets its line."""
    anything = Symbol(size=len(lines))
    names = {name: (anything, i) for i, name in enumerate(lines)}
    expressions, places = dict[str, Expression | ModelOutput](), dict[str, Place]()
    for name, text in observed.items():
        with document.at(*places.setdefault(canonical(name), ("plant", "observe", name))):
            expressions[canonical(name)] = parse(text)
            del names[canonical(name)]
    for model in learnt:
        for name, fed in model.inputs.items():
            expressions[name], places[name] = fed
        for name, output in _declare(document, (*model.place, "outputs"), model.outputs, lines).items():
            expressions[canonical(name)], places[canonical(name)] = output, (*model.place, "inputs")
    for key, text in texts.items():
        with document.at("define", key):
            name, *others = _declare(document, ("define",), {key: text}, lines)
            if others:
                raise BadInputError("a definition has one name")
            expressions[canonical(name)], places[canonical(name)] = parse(text), ("define", key)
    with document.at("define"):
        try:
            definitions = Definitions(expressions)
        except CycleError as error:
            raise BadInputError(error.problem, document.path, document.line(*places[error.name])) from None
    functions = dict.fromkeys(("slope", "delta"), lambda names: (Symbol(size=1), 0))
    trial = Scope(names, functions=functions, definitions=definitions)
    for name in expressions:
        for needed in definitions.in_order(name, trial.translations.by_name):
            with document.at(*places[needed]):
                translate_definition(needed, trial)
    return definitions


def _action_size(model: Model) -> int:
    return model.network.output.size - sum(model.output_sizes[1:])


def _default_outputs(document: Document, model: Model, lines: Mapping[str, int]) -> dict[str, OutputSection]:
    names = [f"y{i}" for i in range(_action_size(model))]
    for name in names:
        if name in lines:
            problem = f"{name!r} is also the default name of an output; name the outputs under `outputs`"
            raise BadInputError(problem, document.path, lines[name])
    return dict.fromkeys(names, OutputSection())


def _check_counts(
    document: Document, model: Model, inputs: Mapping[str, InputSection], outputs: Mapping[str, OutputSection]
) -> None:
    takes, gives = model.network.input.size, _action_size(model)
    if len(inputs) != takes:
        problem = f"the model takes {takes} input(s), but the spec declares {len(inputs)} ({abridge(inputs)})"
        remedy = "list every one in the model's order, and give a constant one as a single number"
        raise BadInputError(f"{problem}; {remedy}", document.path, document.line("inputs"))
    if (used := sum(map(processing.width, outputs.values()))) != gives:
        problem = f"the model gives {gives} number(s), but the spec's outputs take {used}"
        remedy = "name every one in the model's order; `argmax: [...]` takes one score for each entry"
        if gives == 1 and processing.discrete_values((model.network.output, 0)):
            remedy = "the model picks the action itself, so declare one output without `argmax`"
        raise BadInputError(f"{problem}; {remedy}", document.path, document.line("outputs"))


def _scope(variables: Mapping[ir.Node, Sequence[Variable]], definitions: Definitions) -> Scope:
    entries = {(node, i): variable for node, group in variables.items() for i, variable in enumerate(group)}
    return Scope(
        {canonical(variable.name): entry for entry, variable in entries.items()},
        {entry: variable.values for entry, variable in entries.items() if variable.values},
        definitions=definitions,
    )


def _box(inputs: Sequence[ExtentSection]) -> Domain:
    extents: list[Sequence[Fraction]] = [section.range or section.values or () for section in inputs]
    options = {i: tuple(sorted(set(section.values or ()))) for i, section in enumerate(inputs)}
    discrete = {i: values for i, values in options.items() if len(values) > 1}
    return Domain(tuple(map(min, extents)), tuple(map(max, extents)), discrete=discrete)

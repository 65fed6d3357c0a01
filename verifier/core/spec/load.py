"""Builds a `Spec` from a validated YAML file. `verifier.spec.load` calls this, and then runs the guard."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.query.definedness import reads_partial
from verifier.core.query.formula import all_of, conjuncts
from verifier.core.query.restrict import restrict
from verifier.core.query.ties import without_needless_rounding
from verifier.core.spec.conditions import ConditionReader
from verifier.core.spec.declarations import Lines, box_of, declare, scope_over, variables_of
from verifier.core.spec.definitions import CycleError, Definitions, ModelOutput
from verifier.core.spec.document import Document, Place
from verifier.core.spec.expressions import translate_definition
from verifier.core.spec.learnt import ModelLoader, PlantModel, read_plant_models
from verifier.core.spec.named_files import DataFiles
from verifier.core.spec.names import canonical, expand_names, suggest
from verifier.core.spec.observation import in_range, names_a_state, observed_inputs, read_feed
from verifier.core.spec.policies import Policies, ReadPolicy, compose, read_policies
from verifier.core.spec.properties import read_properties
from verifier.core.spec.schema import PlantSection, SpecFile
from verifier.core.spec.scope import Scope
from verifier.core.spec.spec import Observation, PlantGrid, Spec, StepLength, Symbol, Variable
from verifier.core.spec.syntax import Expression, parse
from verifier.core.spec.terms import NonlinearTerms
from verifier.core.spec.unbounded import with_finite_domain
from verifier.core.spec.variables import NO_EXTENT, ExtentSection, InputSection
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.core.spec.grid_plant import GridReader

PathLike = str | os.PathLike[str]


class ParsedSpec(NamedTuple):
    spec: Spec
    """Its warnings are only those about its conditions."""
    policies: Sequence[tuple[ReadPolicy, ir.Node]]
    """Each with what its model receives: the inputs once normalised."""
    plant_models: Sequence[tuple[PlantModel, ir.Network]]
    """Each with what it is fed, from the inputs, states, disturbances and outputs."""


class _Names(NamedTuple):
    """What the plant and the definitions make of a spec's names."""

    inputs: dict[str, InputSection]
    """Those that span the domain."""
    observed: set[str]
    """The policies' inputs that are a quantity of the plant, or computed from them."""
    states: dict[str, ExtentSection]
    """Those that have not joined the inputs."""
    disturbances: dict[str, ExtentSection]
    definitions: Definitions
    learnt: list[PlantModel]
    grid: "GridReader | None"


class _Scopes(NamedTuple):
    """Makes the scopes of one spec."""

    definitions: Definitions
    grid: PlantGrid | None
    missing: Mapping[str, str]

    def over(self, variables: Mapping[ir.Node, Sequence[Variable]]) -> Scope:
        """Returns the scope of these nodes' entries. The first node begins with the spec's inputs."""
        partial: tuple[ir.Node, ...] = ()
        if grid := self.grid:
            inputs = build.gather([next(iter(variables))], np.arange(grid.feed.input.size))
            is_same = inputs is grid.feed.input
            node = grid.quantities if is_same else ir.Network(grid.feed.input, grid.quantities)(inputs)
            variables, partial = {**variables, node: [*map(Variable, grid.names)]}, (node,)
        return replace(scope_over(variables, self.definitions), elsewhere=self.missing, partial=partial)

    def on(self, node: ir.Node, variables: Sequence[Variable]) -> Scope:
        return self.over({node: variables})


def read_spec(
    document: Document,
    written: SpecFile,
    model: PathLike | None,
    load_model: ModelLoader,
    copies: Path | None = None,
    skips_properties: bool = False,
) -> ParsedSpec:
    """Composes the policies and reads the properties. `model` replaces the first policy's file.

    `load_model` reads outputs of an ONNX network. It must give `read_model`'s network, and may guard it.
    `copies` is the folder in which an audit keeps the other files that the spec names.
    With `skips_properties` the spec has none, but the same inputs as with them.
    """
    lines, data = Lines(), DataFiles(document.path, copies)
    policies = read_policies(document, written, Path(model) if model else None, load_model, data, lines)
    names = _read_names(document, written, policies, load_model, data, lines)
    inputs, readings, first = names.inputs, policies.readings, policies.each[0].written.model
    input_variables, terms, box = variables_of(inputs), NonlinearTerms(), box_of([*inputs.values()])

    is_direct = [*inputs] == [*readings]
    x = first.network.input if is_direct and len(policies.each) == 1 else ir.Input(size=len(inputs))
    scopes = _Scopes(names.definitions, None, names.grid.missing if names.grid else {})
    if names.grid:
        unread = dict.fromkeys(lines, "cannot be injected; declare it under `states`, without a `next`")
        scope = replace(scopes.on(x, input_variables), terms=terms, elsewhere={**scopes.missing, **unread})
        output_names = {canonical(name) for policy in policies.each for name in policy.outputs}
        scopes = scopes._replace(grid=names.grid.connect(x, input_variables, box, scope, output_names))
    values = {i: variable.values for i, variable in enumerate(input_variables) if variable.values}
    physical: ir.Node = x
    if not is_direct:
        unread = {**scopes.missing, **dict.fromkeys(lines, "cannot be observed")}
        seen = replace(scopes.on(x, input_variables), terms=terms, elsewhere=unread)
        # Simplified here, so that `compose` has no cause to copy it and every policy reads this very node.
        physical = without_needless_rounding(read_feed(document, [*readings], seen), values)
    y, output_variables, feeds = compose(policies, physical, values)

    variables, plant = (input_variables, output_variables), None
    own = variables_of(names.states), variables_of(names.disturbances)
    if written.plant or policies.carried:
        from verifier.core.spec.plant import read_plant

        section = written.plant or PlantSection()
        ranges = box_of([*names.states.values(), *names.disturbances.values()])
        plant = read_plant(document, section, policies.carried, variables, *own, ranges, scopes.on)
    scope = replace(scopes.over({x: input_variables, y: output_variables}), terms=terms)
    reader = ConditionReader(document, scope, variables, y, plant)
    if not is_direct:
        reader.unperturbed = _not_read_alone(physical, x, [*readings], [*inputs])
    assumptions = reader.read(written.assume or [], ("assume",))
    reader.readings, reader.assumes_outputs = [*readings], bool(assumptions.outputs)
    properties = () if skips_properties else read_properties(reader, written.properties or [])
    assumed = assumptions.formula
    partial = [*filter(reads_partial, conjuncts(assumed))]
    domain, assumption = restrict(box, all_of(part for part in conjuncts(assumed) if not reads_partial(part)))
    read = enumerate(readings.items())
    limits = {
        name: in_range((physical, i), each, domain) for i, (name, each) in read if name in names.observed
    }
    spec = Spec(
        name=written.name or document.path.stem,
        path=document.path,
        model=first,
        arithmetic=written.arithmetic,
        inputs=input_variables,
        outputs=output_variables,
        policy=ir.Network(x, y),
        domain=domain,
        assumption=all_of([assumption, *partial]),
        properties=properties,
        input_sections=tuple(
            _as_read(each, policies.as_written.get(name, each), name in names.observed)
            for name, each in inputs.items()
        ),
        data_files=data.found,
        carried=tuple([*map(canonical, inputs)].index(canonical(name)) for name in policies.carried),
        observation=Observation(limits=limits)
        if is_direct
        else Observation(policies.as_written, physical, limits),
        warnings=(*(names.grid.warnings if names.grid else ()), *reader.warnings),
        plant=plant,
        grid=scopes.grid,
        policies=tuple(each.written for each in policies.each) if len(policies.each) > 1 else (),
        policy_files=policies.files,
        trace_layout=written.trace,
        description=written.description,
        step=_step_length(written.plant),
        definitions=names.definitions,
    )
    with document.at("trace", "columns"):
        written.trace.check_names(spec.input_names + spec.output_names)
    if written.near:
        from verifier.core.spec.near import with_near

        spec = with_near(spec, document, written.near, data)
    spec = with_finite_domain(spec, [lines[canonical(name)] for name in inputs])
    present = (*input_variables, *own[0], *own[1], *output_variables)
    fed = [(each, _fed_to(each, present, document, scopes)) for each in names.learnt]
    return ParsedSpec(spec, [*zip(policies.each, feeds, strict=True)], fed)


def _read_names(
    document: Document,
    written: SpecFile,
    policies: Policies,
    load_model: ModelLoader,
    data: DataFiles,
    lines: Lines,
) -> _Names:
    section, readings, grid = written.plant or PlantSection(), policies.readings, None
    if section.grid:
        from verifier.core.spec.grid_plant import GridReader

        grid = GridReader(document, section.grid, data)
    # An input with the name of a state, or of one of the grid's quantities, is that quantity.
    of_plant = [*(name for key in section.states for name in _names_of(key)), *(grid.names if grid else ())]
    shared = {*map(canonical, of_plant)} & {*map(canonical, readings)}
    for name in shared:
        del lines[name]
    states = declare(document, ("plant", "states"), section.states, lines)
    disturbances = declare(document, ("plant", "disturbances"), section.disturbances, lines)
    expressions = observed_inputs(document, written, readings, shared)
    observed = {name for name in readings if name in expressions or canonical(name) in shared}
    computed = {name: (text, ("plant", "observe", name)) for name, text in expressions.items()}
    if grid:
        grid.declare(lines)
        states |= grid.states
        computed |= {name: (text, ("plant", "grid", name)) for name, text in grid.constants.items()}
    learnt = [*read_plant_models(document, section.model, data, load_model)]
    missing = grid.missing if grid else {}
    definitions = _definitions(document, written.define or {}, computed, learnt, lines, missing)
    inputs = {name: each for name, each in readings.items() if name not in observed}
    if grid or observed or names_a_state(written, {*map(canonical, states)}, definitions):
        inputs |= {name: InputSection.model_construct(**dict(state)) for name, state in states.items()}
        states = {}
    for name in sorted({*map(canonical, policies.carried)} - {*map(canonical, inputs)}):
        problem = f"{name} is the policy's state, so the model gives it and the plant cannot compute it"
        raise BadInputError(problem, document.path, lines[name])
    for name in (name for name, each in inputs.items() if not (each.range or each.values)):
        of_grid = f", or use a name of the grid; {suggest(name, grid.quantities)}" if grid else ""
        raise BadInputError(f"inputs.{name}: {NO_EXTENT}{of_grid}", document.path, lines[canonical(name)])
    if not inputs:
        problem = "nothing varies in this spec; give a range to a state, an input or the grid's `loads`"
        raise BadInputError(problem, document.path, document.line("plant"))
    return _Names(inputs, observed, states, disturbances, definitions, learnt, grid)


def _step_length(plant: PlantSection | None) -> StepLength | None:
    return StepLength(plant.period, plant.time_unit) if plant and plant.period else None


def _fed_to(
    model: PlantModel, present: Sequence[Variable], document: Document, scopes: _Scopes
) -> ir.Network:
    x, texts = ir.Input(size=len(present)), [expression.text for expression, _ in model.inputs.values()]
    return ir.Network(x, read_feed(document, texts, scopes.on(x, present)))


def _as_read(declared: InputSection, written: InputSection, is_state: bool) -> InputSection:
    """Returns an input's section as written. One that is a state has the state's range."""
    own = {"normalize": written.normalize, "description": declared.description or written.description}
    return declared.model_copy(update=own) if is_state else written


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


def _definitions(
    document: Document,
    texts: Mapping[str, str],
    computed: Mapping[str, tuple[str, Place]],
    learnt: Sequence[PlantModel],
    lines: Lines,
    missing: Mapping[str, str],
) -> Definitions:
    """Gathers all names for computed values. Each is translated on trial, so that a fault gets its line."""
    anything = Symbol(size=len(lines))
    names = {name: (anything, i) for i, name in enumerate(lines)}
    expressions, places = dict[str, Expression | ModelOutput](), dict[str, Place]()
    for name, (text, place) in computed.items():
        with document.at(*places.setdefault(canonical(name), place)):
            expressions[canonical(name)] = parse(text)
            del names[canonical(name)]
    for model in learnt:
        for name, fed in model.inputs.items():
            expressions[name], places[name] = fed
        for name, output in declare(document, (*model.place, "outputs"), model.outputs, lines).items():
            expressions[canonical(name)], places[canonical(name)] = output, (*model.place, "inputs")
    for key, text in texts.items():
        with document.at("define", key):
            name, *others = declare(document, ("define",), {key: text}, lines)
            if others:
                raise BadInputError("a definition has one name")
            expressions[canonical(name)], places[canonical(name)] = parse(text), ("define", key)
    with document.at("define"):
        try:
            definitions = Definitions(expressions)
        except CycleError as error:
            raise BadInputError(error.problem, document.path, document.line(*places[error.name])) from None
    functions = dict.fromkeys(("slope", "delta"), lambda names: (Symbol(size=1), 0))
    trial = Scope(names, functions=functions, elsewhere=missing, definitions=definitions)
    for name in expressions:
        for needed in definitions.in_order(name, trial.translations.by_name):
            with document.at(*places[needed]):
                translate_definition(needed, trial)
    return definitions

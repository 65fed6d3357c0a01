"""Words what a spec says, for the report. A recheck derives the same text, so it is part of the format."""

import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

from verifier.audit.statements import statement_of
from verifier.audit.wording import counted
from verifier.core.audit.files import DATA
from verifier.core.audit.record import Claim, GridScope, NearScope, PlantScope, PolicyScope, Quantity, Scope
from verifier.core.onnx.model import Model, TreeModel
from verifier.core.query.domain import Domain
from verifier.core.query.query import Arithmetic
from verifier.core.spec.document import read_document
from verifier.core.spec.names import expand_names
from verifier.core.spec.numbers import write_number
from verifier.core.spec.schema import GridSection, PlantSection, SpecFile, validate
from verifier.core.spec.spec import PlantGrid, Policy, Property, Spec, Variable
from verifier.core.spec.variables import InputSection, OutputSection
from verifier.report.phrases import durations, time_of
from verifier.spec.limits import limits_of, units_of_limits
from verifier.spec.units import unit_of, unit_of_rate

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

_NETWORK_RUNTIME = (
    "The verdicts are for onnxruntime on a CPU, computing in the file's own number types, one state at a "
    "time. They do not cover a runtime that computes in less, such as onnxruntime's CUDA provider, which "
    "uses TF32 by default, or an accelerator with float16 or int8."
)
_TREE_RUNTIME = (
    "The verdicts are for the tree as verifier exports it, with float32 inputs and outputs, on a CPU: in "
    "onnxruntime, C or Structured Text. They do not cover a runtime that computes in less than the export's "
    "own number types, such as onnxruntime's CUDA provider, which uses TF32 by default."
)
_NO_RUNTIME = (
    "The verdicts are for exact arithmetic, and cover no runtime. Values marked “as deployed” are from "
    "onnxruntime on a CPU, in the file's own number types."
)


def scope_of(spec: Spec, is_format1: bool = False) -> Scope:
    """Words the spec. Format 1 derived no units for the properties."""
    written, model = validate(read_document(spec.path)), spec.model
    sections = written.all_policies.values()
    outputs = [
        each for section in sections for key, each in section.outputs.items() for _ in expand_names(key)
    ]
    is_tree = isinstance(model, TreeModel)
    processing = [""] * len(spec.outputs) if is_tree else [*map(_postprocessing, outputs)]
    processing += [""] * (len(spec.outputs) - len(processing))
    runtime = _TREE_RUNTIME if is_tree else _NETWORK_RUNTIME
    readings = spec.observation.sections
    return Scope(
        name=spec.name,
        description=spec.description,
        model="a decision tree in physical units" if is_tree else _network(model),
        model_in_spec=next(iter(sections)).model.file,
        arithmetic=spec.arithmetic,
        runtime=_NO_RUNTIME if spec.arithmetic is Arithmetic.REAL else runtime,
        inputs=[
            _input(name, section, is_processed=not (is_tree or readings))
            for name, section in zip(spec.input_names, spec.input_sections, strict=True)
        ],
        readings=[_input(name, section, is_processed=not is_tree) for name, section in readings.items()],
        observe=_equations(written.plant.observe if written.plant else {}, unit_of=partial(unit_of, spec)),
        outputs=[
            Quantity(
                name=output.name,
                unit=output.unit,
                values=_listed(output.values or ()),
                processing=text,
                description=output.description,
            )
            for output, text in zip(spec.outputs, processing, strict=True)
        ],
        policies=[*map(_policy, spec.policies)],
        definitions=_equations(written.define or {}, unit_of=partial(unit_of, spec)),
        assumptions=[str(assumption) for assumption in written.assume or []],
        ranges_from_data=written.inputs_from_data,
        assumptions_from_data=written.assumptions_from_data,
        near=_near(spec),
        plant=_plant(spec, written),
        claims=[
            _claim(spec, prop) if is_format1 else _claim_with_units(spec, prop, written.define or {})
            for prop in spec.properties
        ],
        unconfirmed=written.unconfirmed or [],
    )


def warnings_of(spec: Spec, trace: "Trace | None") -> list[str]:
    """Returns the warnings, with each file named without its folder, so that an audit can be moved."""
    texts = [*spec.warnings, *(trace.warnings if trace else [])]
    for path in (spec.path, *(model.path for model in spec.models), *([trace.path] if trace else [])):
        texts = [text.replace(str(path), path.name) for text in texts]
    return texts


def _network(model: Model) -> str:
    types = ", ".join(dict.fromkeys(entry.dtype.name for entry in model.inputs))
    size = f"{model.parameter_count:,} parameters"
    return f"ONNX opset {model.opset}, {size}, {types} inputs, output {model.output_name}"


def _policy(policy: Policy) -> PolicyScope:
    return PolicyScope(
        file=policy.model.path.name,
        model=_network(policy.model),
        inputs=[_input(name, section, is_processed=True) for name, section in policy.inputs.items()],
        outputs=[*policy.outputs],
    )


def _between(low: Fraction, high: Fraction) -> str:
    return " to ".join(dict.fromkeys(map(write_number, (low, high))))


def _listed(values: Sequence[Fraction]) -> str:
    return ", ".join(map(write_number, values))


def _equations(
    texts: Mapping[str, str], prefix: str = "", unit_of: Callable[[str], str] = lambda _: ""
) -> list[str]:
    units = {name: f", in {unit}" for name in texts if (unit := unit_of(name))}
    return [f"{prefix}{name} = {text}{units.get(name, '')}" for name, text in texts.items()]


def _input(name: str, section: InputSection, is_processed: bool) -> Quantity:
    values = _between(*section.range) if section.range else _listed(section.values or ())
    processing = _preprocessing(section) if is_processed else ""
    return Quantity(
        name=name, unit=section.unit, values=values, processing=processing, description=section.description
    )


def _preprocessing(section: InputSection) -> str:
    scaling = section.normalize
    if scaling is None:
        return ""
    operations = [f"minus {write_number(scaling.mean)}"] * bool(scaling.mean)
    operations += [f"divided by {write_number(scaling.std)}"] * (scaling.std != 1)
    return ", ".join(operations + ([f"clipped to {_between(*scaling.clip)}"] if scaling.clip else []))


def _postprocessing(section: OutputSection) -> str:
    operations = ["the action with the highest score"] * bool(section.argmax) + (
        [section.squash] if section.squash else []
    )
    operations += [f"times {write_number(section.scale)}"] * (section.scale != 1)
    operations += [f"plus {write_number(section.offset)}"] * bool(section.offset)
    return ", ".join(operations + ([f"clipped to {_between(*section.clip)}"] if section.clip else []))


def _near(spec: Spec) -> NearScope | None:
    near, domain = spec.domain.near, spec.domain
    if spec.near is None or near is None:
        return None
    [copy] = (name for name, path in spec.data_files.items() if path == spec.near.path)
    within = {i: write_number(distance) for i, distance in zip(near.positions, near.above, strict=True)}
    return NearScope(
        trace=spec.near.name,
        stored_as=f"{DATA}/{copy}",
        rows=near.count,
        within=[
            Quantity(name=spec.inputs[i].name, unit=spec.inputs[i].unit, values=x) for i, x in within.items()
        ],
        free=[
            x.name for i, x in enumerate(spec.inputs) if i not in within and domain.lower[i] < domain.upper[i]
        ],
    )


def _plant(spec: Spec, written: SpecFile) -> PlantScope | None:
    plant = spec.plant
    if plant is None:
        return None
    carried = zip(spec.carried, spec.output_names[-len(spec.carried) :], strict=False)
    section, names = written.plant or PlantSection(), (*spec.input_names, *spec.output_names)
    updates = section.next | {spec.input_names[i]: name for i, name in carried}
    quantities = [_quantity(v, plant.ranges, i) for i, v in enumerate((*plant.states, *plant.disturbances))]
    return PlantScope(
        states=quantities[: len(plant.states)],
        disturbances=quantities[len(plant.states) :],
        next=_equations(updates, "next "),
        free=[v.name for i, v in enumerate((*spec.inputs, *plant.states)) if i not in plant.updated],
        rates=_equations(section.rates, "rate of ", partial(unit_of_rate, spec)),
        period=write_number(spec.step.length) if spec.step else None,
        time_unit=spec.step.unit if spec.step else "",
        models=[f"{', '.join(m.outputs)} = {m.file}({', '.join(m.inputs)})" for m in section.model],
        delays=[
            f"{'the policy reads' if i < len(spec.inputs) else 'the plant receives'} {names[i]} "
            f"{counted(steps, 'step')} late" + (f" ({time})" if (time := time_of(spec, steps)) else "")
            for i, steps in plant.delays.items()
        ],
        grid=_grid(spec, spec.grid, section.grid) if spec.grid and section.grid else None,
    )


def _grid(spec: Spec, plant: PlantGrid, section: GridSection) -> GridScope:
    from verifier.audit.equipment import equipment_of
    from verifier.audit.voltage_band import band_of  # It loads the encoding of `at_rest`.

    grid = plant.grid
    others = {"external grid": grid.slacks, "load": grid.loads, "static generator": grid.sgens}
    parts = [
        counted(len(grid.buses), "energised bus", "energised buses"),
        counted(len(grid.branches.start), "branch", "branches"),
        *(counted(len(members), noun) for noun, members in others.items() if members),
    ]
    return GridScope(
        file=section.file,
        contents=f"{', '.join(parts[:-1])} and {parts[-1]}",
        band=band_of(spec),
        equipment=equipment_of(grid),
        factors=[
            Quantity(name=name, unit="pu" * (i < len(grid.slacks)), values=_between(*ends))
            for i, (name, ends) in enumerate(plant.factors.items())
        ],
        injections=[
            f"at bus {bus}: P = {each.p or 0} MW, Q = {each.q or 0} Mvar"
            for bus, each in section.inject.items()
        ],
    )


def _quantity(variable: Variable, ranges: Domain, i: int) -> Quantity:
    values = _listed(variable.values) if variable.values else _between(ranges.lower[i], ranges.upper[i])
    return Quantity(name=variable.name, unit=variable.unit, values=values, description=variable.description)


def _claim(spec: Spec, prop: Property) -> Claim:
    errors: dict[str, list[str]] = {}
    for i, ends in prop.kind.sensor_errors().items():
        errors.setdefault(f"{_between(*ends)} {spec.inputs[i].unit}".rstrip(), []).append(spec.input_names[i])
    for name, ends in prop.kind.computed_errors().items():
        errors.setdefault(f"{_between(*ends)} {unit_of(spec, name)}".rstrip(), []).append(name)
    return Claim(
        name=prop.name,
        line=prop.line,
        text=prop.text,
        kind=prop.kind.label,
        errors=[f"{size} on {', '.join(names)}" for size, names in errors.items()],
        expects_violation=prop.expects_violation,
        held=_held(spec) if prop.kind.holds_free_values() else [],
    )


def _claim_with_units(spec: Spec, prop: Property, definitions: Mapping[str, str]) -> Claim:
    limits = limits_of(spec, prop)
    added = {
        "description": prop.description,
        "requirement": prop.requirement,
        "statement": statement_of(spec, prop, definitions),
        "units": units_of_limits(spec, limits),
        "duration": durations(spec, prop),
        "loadings": [
            (each.quantity, each.constant)
            for each in (limits if spec.grid else ())
            if each.is_upper and each.constant is not None and _is_loading(each.quantity, definitions)
        ],
    }
    return _claim(spec, prop).model_copy(update=added)


def _is_loading(quantity: str, definitions: Mapping[str, str]) -> bool:
    """Tells whether an expression is a branch's loading or the highest of several, through any names."""
    waiting, seen = [quantity], {"max"}
    while waiting:
        for token in {*re.findall(r"\w+|[^\s(),.]", waiting.pop())} - seen:
            seen.add(token)
            if token in definitions:
                waiting.append(definitions[token])
            elif not token.startswith("loading_"):
                return False
    return True


def _held(spec: Spec) -> list[str]:
    from verifier.core.encodings.closed_loop.history import varying_freely  # Only a closed loop needs it.

    assert spec.plant is not None
    variables = (*spec.inputs, *spec.plant.states, *spec.plant.disturbances)
    return [variables[i].name for i in varying_freely(spec, spec.plant)]

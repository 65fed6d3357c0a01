"""The sections of a spec. The JSON Schema for editors is made from these classes and their docstrings."""

import re
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from verifier.core.query.query import Arithmetic
from verifier.core.spec.document import Document, Place
from verifier.core.spec.named_files import plain_name
from verifier.core.spec.names import expand_names
from verifier.core.spec.properties import PropertySection
from verifier.core.spec.sections import (
    BadKeyError,
    Number,
    Pair,
    Prose,
    Range,
    Section,
    Steps,
    describe_keys,
    read_interval,
    require_positive,
    shorthand,
    text_as,
)
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.spec.variables import ExtentSection, InputSection, OutputSection
from verifier.runtime.errors import BadInputError

_FARTHEST = 10**30


class ModelSection(Section):
    example = "{file: policy.onnx, output: mean}"

    file: str
    """The ONNX file, relative to the spec."""
    output: str | None = None
    """The graph output that holds the action, if there are several. It may be an inner tensor."""
    state: dict[str, str] = Field(default={})
    """For a recurrent policy: each graph input that holds state, with the tensor that is its next value."""

    @model_validator(mode="after")
    def _check_action_is_named(self) -> Self:
        if self.state and self.output is None:
            raise BadKeyError("state", "with `state`, name the action under `output`")
        return self


def _input(value: object) -> object:
    """Expands a bare range, or one number for a fixed input."""
    if isinstance(value, dict) or value is None:
        return value or {}
    return {"range": [value, value] if isinstance(value, str) else value or []}


def _outputs(value: object) -> object:
    """Expands a list of names."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return {", ".join(value): {}}
    return value


_Input = Annotated[InputSection, shorthand(_input, InputSection | Pair | float | str | None)]
_Output = Annotated[OutputSection, shorthand(lambda v: {} if v is None else v, OutputSection | None)]
_Property = Annotated[PropertySection, shorthand(text_as("then"), PropertySection | str)]


_Extent = Annotated[ExtentSection, shorthand(_input, ExtentSection | Pair | float | str)]
_Value = Annotated[str, shorthand(lambda value: value, str | float)]


MAX_DELAY = 100


def _short_delay(steps: int) -> int:
    if steps > MAX_DELAY:
        raise ValueError(f"a delay may be at most {MAX_DELAY} steps")
    return steps


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


_Values = Annotated[list[_Value], shorthand(_listed, list[str | float] | str)]
_Names = Annotated[list[str], Field(min_length=1), shorthand(_listed, list[str] | str)]


class PlantModelSection(Section):
    example = "{file: plant.onnx, inputs: [x, u], outputs: [dx]}"

    file: str
    """The ONNX file, relative to the spec."""
    inputs: _Values
    """What it is fed, in the model's order: names, runs of names or expressions."""
    outputs: _Names
    """New names for the numbers that it gives, in the model's order. Any expression may use them."""
    output: _Names | None = None
    """The graph outputs that hold those numbers, if the graph has several."""


_PlantModels = Annotated[
    list[PlantModelSection], shorthand(_listed, list[PlantModelSection] | PlantModelSection)
]


def _factor(value: object) -> object:
    return [value, value] if isinstance(value, str) else value


def _factors(value: object) -> Range | dict[str, Range]:
    if not isinstance(value, dict):
        return read_interval(_factor(value))
    ranges = {}
    for key, ends in value.items():
        try:
            ranges[key] = read_interval(_factor(ends))
        except ValueError as error:
            raise BadKeyError(key, f"{key}: {error}") from None
    return ranges


def _voltages(value: object) -> Range:
    low, high = read_interval(_factor(value))
    if not 0 < low <= high < 2:
        raise ValueError("a voltage is in pu here, as in [0.99, 1.03]")
    return low, high


_Factors = Annotated[
    Range | dict[str, Range],
    PlainValidator(_factors, json_schema_input_type=Pair | float | str | dict[str, Pair | float | str]),
]


class InjectionSection(Section):
    """What is put into the grid at a bus: expressions of the states, the inputs and constants."""

    example = "{p: pv, q: now}"

    p: _Value | None = None
    """In MW. Generation is positive."""
    q: _Value | None = None
    """In Mvar. A positive value raises the voltage."""


class GridSection(Section):
    """An AC grid. It gives vm_N, loading_line_N, loading_trafo_N, p_slack and q_slack."""

    example = "{file: grid.json, loads: [0.2, 1]}"

    file: str
    """pandapower's JSON file, relative to the spec."""
    slack: Annotated[Range, PlainValidator(_voltages, json_schema_input_type=Pair | float | str)] | None = (
        None
    )
    """The range of each external grid's voltage, in pu. The default is the file's."""
    loads: _Factors | None = None
    """The range of each load's own factor on the file's P and Q: one for all, or by name or index."""
    sgens: _Factors | None = None
    """The same for the static generators."""
    inject: dict[str, InjectionSection] = Field(default={})
    """By the index of the bus."""


class PlantSection(Section):
    """A model of what the policy controls."""

    example = "{next: {vm: 0.5 + 0.5*vm + 0.02*q}}"

    states: dict[str, _Extent] = Field(default={})
    """Those that the policy does not observe, with their ranges."""
    disturbances: dict[str, _Extent] = Field(default={})
    """Each takes any value in its range, afresh at every step."""
    model: _PlantModels = Field(default=[])
    """A learnt model, or a list of them. Each is read as a real-valued function, without rounding."""
    grid: GridSection | None = None
    observe: dict[str, _Value] = Field(default={})
    """What the policy reads for each of these inputs, as an expression of the states and its other inputs."""
    next: Annotated[dict[str, _Value], Field(min_length=1)] = Field(default={})
    """The value of inputs and states one step on. One that is not listed is free at every step."""
    rates: Annotated[dict[str, _Value], Field(min_length=1)] = Field(default={})
    """Derivatives in time, in place of `next`. All else is held for one `period`, which is a step."""
    period: Annotated[Number, AfterValidator(require_positive)] | None = None
    """The time from one action to the next, which is a step. With `next` it only labels the reports."""
    time_unit: Prose = ""
    """The unit of `period`, and of time in the `rates`, such as s or min. Nothing is converted."""
    delay: dict[str, Annotated[Steps, AfterValidator(_short_delay)]] = Field(default={})
    """For inputs and outputs: how many steps late the policy reads each, or the plant receives it."""

    @model_validator(mode="before")
    @classmethod
    def _check_period_is_plain(cls, data: object) -> object:
        period = data.get("period") if isinstance(data, dict) else None
        if isinstance(period, str) and (typed := re.fullmatch(r"([0-9.]+) ?([^\W\d]{1,12})", period)):
            remedy = f"write `period: {typed[1]}` and `time_unit: {typed[2]}`"
            raise BadKeyError("period", f"`period` is a plain number; {remedy}, in which any `rates` are too")
        return data

    @model_validator(mode="after")
    def _check_time(self) -> Self:
        if self.period is None and (self.rates or self.time_unit):
            key = "rates" if self.rates else "time_unit"
            raise BadKeyError(key, f"`{key}` and `period`, the time from one action to the next, go together")
        if self.period is not None and not (self.rates or self.time_unit):
            raise BadKeyError("period", "`period` needs `rates`, or with `next` a `time_unit` such as min")
        return self


_Model = Annotated[ModelSection, shorthand(text_as("file"), ModelSection | str)]
_Outputs = Annotated[dict[str, _Output], shorthand(_outputs, dict[str, _Output] | list[str])]


class PolicySection(Section):
    example = "{model: policy.onnx, inputs: {vm: [0.9, 1.1]}, outputs: [q]}"

    model: _Model
    """The ONNX file, relative to the spec. Several policies may name the same one."""
    inputs: dict[str, _Input]
    """In the model's order. One that another policy reads too is the same quantity."""
    outputs: Annotated[_Outputs, Field(min_length=1)]
    """In the model's order."""


def _distance(value: Fraction) -> Fraction:
    if not 0 <= value <= _FARTHEST:
        raise ValueError("expected a distance of 0 or more; leave an input out to let it take any value")
    return value


def _by_input(within: object) -> object:
    if not isinstance(within, dict):
        raise ValueError("give each input its own distance, in its unit, as in `{vm: 0.002, 'p, q': 0.05}`")
    return within


class NearSection(Section):
    """Limits the domain to the states that are close to some row of a log."""

    example = "{trace: operation.csv, within: {vm: 0.002}}"

    trace: str
    """The log, relative to the spec."""
    within: Annotated[
        dict[str, Annotated[Number, AfterValidator(_distance)]],
        Field(min_length=1),
        BeforeValidator(_by_input),
    ]
    """How far each input may be from the row's value, in its units. One that is not named is free."""


class FromData(str):
    """An assumption that was taken from data. It binds like any other, and reports say where it is from."""


class _MarkedAssumption(Section):
    example = "from_data: abs(vm_2 - vm_3) <= 0.01"

    from_data: str
    """A condition that a log met, and that nothing else guarantees. Reports say so."""


def _assumption(value: object) -> str:
    if isinstance(value, dict) and [*value] == ["from_data"] and isinstance(value["from_data"], str):
        return FromData(value["from_data"])
    if not isinstance(value, str):
        raise ValueError(_PROBLEMS["string_type"])
    return value


_Assumption = Annotated[str, PlainValidator(_assumption, json_schema_input_type=str | _MarkedAssumption)]
_Assumptions = Annotated[
    list[_Assumption], shorthand(lambda v: [v] if isinstance(v, str) else v, list[_Assumption] | str)
]


def _describe_file(schema: dict[str, Any], section: type[Section]) -> None:
    describe_keys(schema, section)
    schema["oneOf"] = [{"required": ["model", "inputs"]}, {"required": ["policies"]}]


class SpecFile(Section):
    """A control policy, the states that it can meet, and what it must do in them."""

    model_config = ConfigDict(title="verifier spec", json_schema_extra=_describe_file)
    example = "model: policy.onnx"

    name: str = ""
    description: Prose = ""
    """What the policy is for, for the readers of a report."""
    model: _Model | None = None
    """The ONNX file, relative to the spec."""
    arithmetic: Arithmetic = Arithmetic.DEPLOYED
    """`deployed` accounts for the model's floating-point rounding; `real` ignores it."""
    inputs: dict[str, _Input] | None = None
    """In the model's order. A key may declare several: `p, q` or `vm_2..vm_33`."""
    outputs: _Outputs | None = None
    """In the model's order. Without this key they are named y0, y1, ..."""
    policies: Annotated[list[PolicySection], Field(min_length=1)] | None = None
    """Several that act at once, in place of `model`, `inputs` and `outputs`."""
    define: dict[str, _Value] | None = None
    """Names for numbers and conditions, which any expression may use. They may come in any order."""
    assume: _Assumptions | None = None
    """Conditions that every state meets."""
    near: NearSection | None = None
    plant: PlantSection | None = None
    """For closed-loop properties."""
    properties: list[_Property] | None = None
    trace: TraceSection = Field(default_factory=TraceSection.model_construct)
    unconfirmed: list[str] | None = None
    """What `verifier init` had to guess. Every command warns of each entry until it is deleted."""

    @model_validator(mode="after")
    def _check_policies(self) -> Self:
        for key in ("model", "inputs", "outputs"):
            if self.policies and key in self.model_fields_set:
                raise BadKeyError(
                    key, f"with `policies`, each entry has its own `{key}`; move this one there"
                )
            if not self.policies and key != "outputs" and key not in self.model_fields_set:
                raise ValueError(f"the key {key!r} is missing")
        return self

    @property
    def all_policies(self) -> dict[Place, PolicySection]:
        """By their place in the file, however they are written."""
        if self.policies:
            return {("policies", k): section for k, section in enumerate(self.policies)}
        return {
            (): PolicySection.model_construct(
                model=self.model, inputs=self.inputs, outputs=self.outputs or {}
            )
        }

    @property
    def inputs_from_data(self) -> list[str]:
        keys = (key for each in self.all_policies.values() for key, v in each.inputs.items() if v.from_data)
        return [*dict.fromkeys(name for key in keys for name in expand_names(key))]

    @property
    def assumptions_from_data(self) -> list[str]:
        return [str(each) for each in self.assume or () if isinstance(each, FromData)]

    @property
    def model_files(self) -> list[str]:
        """The distinct files that the policies name."""
        return [*dict.fromkeys(plain_name(section.model.file) for section in self.all_policies.values())]


_PROBLEMS = {
    "dict_type": "expected `name: value` entries, one on each line and without dashes",
    "list_type": "expected a list: `[a, b]`, or one entry on each line after `- `",
    "string_type": "expected text; put it in quotes if it contains ': ' or starts with a bracket",
    "too_short": "the list is too short",
}


def validate(document: Document) -> SpecFile:
    """Checks the keys and the form of their values, and reports the fault on the earliest line."""
    try:
        return SpecFile.model_validate(document.data)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: document.line(*error["loc"]))
    place, cause = error["loc"], error.get("ctx", {}).get("error")
    problem = str(cause or _PROBLEMS.get(error["type"], error["msg"].replace("Input should be", "expected")))
    if place[:2] == ("plant", "model") and place[:3] not in document.lines:
        place = place[:2] + place[3:]  # One model stands for a list of one.
    line = document.line(*place, *([cause.key] if isinstance(cause, BadKeyError) else []))
    if error["type"] == "missing":
        place, problem = place[:-1], f"the key {place[-1]!r} is missing"
    where = ".".join(part for part in place if isinstance(part, str))
    raise BadInputError(f"{where}: {problem}" if where else problem, document.path, line)

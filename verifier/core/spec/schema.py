"""The sections of a spec. The JSON Schema for editors is made from these classes and their docstrings."""

from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from verifier.core.query.query import Arithmetic
from verifier.core.spec.document import Document
from verifier.core.spec.kinds import PropertySection
from verifier.core.spec.sections import (
    BadKeyError,
    Conditions,
    Number,
    Pair,
    Section,
    Steps,
    require_positive,
    shorthand,
    text_as,
)
from verifier.core.spec.variables import ExtentSection, InputSection, OutputSection
from verifier.runtime.errors import BadInputError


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


class PlantSection(Section):
    """A model of what the policy controls."""

    example = "{next: {vm: 0.5 + 0.5*vm + 0.02*q}}"

    states: dict[str, _Extent] = Field(default={})
    """Those that the policy does not observe, with their ranges."""
    disturbances: dict[str, _Extent] = Field(default={})
    """Each takes any value in its range, afresh at every step."""
    model: _PlantModels = Field(default=[])
    """A learnt model, or a list of them. Each is read as a real-valued function, without rounding."""
    observe: dict[str, _Value] = Field(default={})
    """What the policy reads for each of these inputs, as an expression of the states and its other inputs."""
    next: Annotated[dict[str, _Value], Field(min_length=1)] = Field(default={})
    """The value of inputs and states one step on. One that is not listed is free at every step."""
    rates: Annotated[dict[str, _Value], Field(min_length=1)] = Field(default={})
    """Derivatives in time, in place of `next`. All else is held for one `period`, which is a step."""
    period: Annotated[Number, AfterValidator(require_positive)] | None = None
    """The time from one action to the next, in the unit of the rates."""
    delay: dict[str, Annotated[Steps, AfterValidator(_short_delay)]] = Field(default={})
    """For inputs and outputs: how many steps late the policy reads each, or the plant receives it."""

    @model_validator(mode="after")
    def _check_time(self) -> Self:
        if bool(self.rates) != (self.period is not None):
            key = "rates" if self.rates else "period"
            raise BadKeyError(key, "`rates` and `period`, the time from one action to the next, go together")
        return self


class SpecFile(Section):
    """A control policy, the states that it can meet, and what it must do in them."""

    model_config = ConfigDict(title="verifier spec")
    example = "model: policy.onnx"

    name: str = ""
    model: Annotated[ModelSection, shorthand(text_as("file"), ModelSection | str)]
    """The ONNX file, relative to the spec."""
    arithmetic: Arithmetic = Arithmetic.DEPLOYED
    """`deployed` accounts for the model's floating-point rounding; `real` ignores it."""
    inputs: dict[str, _Input]
    """In the model's order. A key may declare several: `p, q` or `vm_2..vm_33`."""
    outputs: Annotated[dict[str, _Output], shorthand(_outputs, dict[str, _Output] | list[str])] | None = None
    """In the model's order. Without this key they are named y0, y1, ..."""
    define: dict[str, _Value] | None = None
    """Names for numbers and conditions, which any expression may use. They may come in any order."""
    assume: Conditions | None = None
    """Conditions that every state meets."""
    plant: PlantSection | None = None
    """For closed-loop properties."""
    properties: list[_Property] | None = None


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

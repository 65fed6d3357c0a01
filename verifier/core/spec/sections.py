"""The base class of a spec's sections, and the types of their values."""

import ast
import inspect
import itertools
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

from verifier.core.spec.names import suggest
from verifier.core.spec.numbers import DECIMAL_COMMA, UNBOUNDED, read_end, read_number, write_number

MAX_STEPS = 10_000
_MAY_BE_EMPTY = ("name", "description", "unit", "outputs", "define", "assume", "properties")

Range = tuple[Fraction, Fraction]


class BadKeyError(ValueError):
    """A fault that is reported on the line of one key of a section."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def _number(value: object, read: Callable[[str], Fraction] = read_number) -> Fraction:
    if not isinstance(value, str):
        raise ValueError("expected one number")
    return read(value)


Number = Annotated[Fraction, PlainValidator(_number, json_schema_input_type=float | str)]


def read_interval(value: object, read: Callable[[str], Fraction] = read_number) -> Range:
    if not isinstance(value, list) or len(value) != 2:
        remedy = f"; {DECIMAL_COMMA}" if isinstance(value, list) and len(value) > 2 else ""
        raise ValueError(f"expected two numbers, [lowest, highest]{remedy}")
    low, high = (_number(end, read) for end in value)
    if low > high:
        raise ValueError(f"the range is reversed; write [{write_number(high)}, {write_number(low)}]")
    return low, high


def _open_interval(value: object) -> Range:
    low, high = read_interval(value, read_end)
    if low == high and abs(low) == UNBOUNDED:
        raise ValueError(f"{write_number(low)} is not finite; a range needs at least one finite number in it")
    return low, high


def _interval_or_radius(value: object) -> Range:
    if isinstance(value, list):
        return read_interval(value)
    radius = require_positive(_number(value))
    return -radius, radius


def require_positive(value: Fraction) -> Fraction:
    if value <= 0:
        raise ValueError("must be greater than 0")
    return value


def _steps(value: object) -> int:
    number = _number(value)
    if number.denominator != 1 or not 0 <= number <= MAX_STEPS:
        raise ValueError(f"expected a whole number of steps, from 0 to {MAX_STEPS:,}")
    return int(number)


def shorthand(expand: Callable[[Any], Any], accepted: Any) -> BeforeValidator:
    """Expands a short form before validation. `accepted` is the type that the JSON Schema allows."""
    return BeforeValidator(expand, json_schema_input_type=accepted)


def text_as(key: str) -> Callable[[object], object]:
    """Returns the shorthand in which bare text is the value of this key."""
    return lambda value: {key: value} if isinstance(value, str) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _comma_separated(value: object) -> object:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return value


Prose = Annotated[str, AfterValidator(_on_one_line)]
Identifiers = Annotated[Prose, shorthand(_comma_separated, str | float | list[str | float])]
Pair = tuple[float | str, float | str]
Interval = Annotated[Range, PlainValidator(read_interval, json_schema_input_type=Pair)]
OpenInterval = Annotated[Range, PlainValidator(_open_interval, json_schema_input_type=Pair)]
Limits = Annotated[Range, PlainValidator(_interval_or_radius, json_schema_input_type=Pair | float | str)]
Conditions = Annotated[list[str], shorthand(_listed, list[str] | str)]
Requirements = Annotated[Conditions, Field(min_length=1)]
Steps = Annotated[int, PlainValidator(_steps, json_schema_input_type=int)]


def describe_keys(schema: dict[str, Any], section: type[BaseModel]) -> None:
    """Gives each key the docstring below it. Pydantic's option would read the source at every start."""
    for owner in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        [definition] = ast.parse(inspect.getsource(owner)).body
        for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    key = section.model_fields[name].alias or name
                    schema["properties"][key]["description"] = inspect.cleandoc(text)


class Section(BaseModel):
    # A mapping with fixed keys. Docstrings here would become descriptions in the JSON Schema.
    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=describe_keys, defer_build=True)

    example: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError(f"expected keys and values, as in `{cls.example}`")
        known = cls._keys()
        for key, value in data.items():
            if key not in known:
                raise BadKeyError(key, f"unknown key {key!r}; {cls._remedy(key, value)}")
            if value is None and key not in _MAY_BE_EMPTY:
                raise BadKeyError(key, f"{key!r} has no value; give it one or remove it")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _remedy(cls, key: str, value: object) -> str:
        """Guesses which slip gave an unknown key."""
        if value is None and key[:1].isdigit() and ")" not in key:
            return DECIMAL_COMMA
        if value is None and ":" in key:
            return "put a space after the colon"
        if value is None and not key.isidentifier():
            return "inside { }, put an expression that contains commas in quotes"
        return suggest(key, cls._keys())

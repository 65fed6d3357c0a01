"""Reads a property's `fault` and `at_most`: the sensors that may fail, and what they then read."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Annotated

from pydantic import PlainValidator

from verifier.core.network.number_types import NumberType
from verifier.core.spec.conditions import ConditionReader
from verifier.core.spec.document import Place
from verifier.core.spec.names import abridge, expand_names
from verifier.core.spec.numbers import read_number, write_number
from verifier.core.spec.sections import Pair, Range, read_interval
from verifier.core.spec.spec import Fault, Property, Variable
from verifier.runtime.errors import BadInputError

READING, FLAG, ERROR = "{} as read", "{} has failed", "{} error"
"""Name the inputs that `core/encodings/sensors.py` adds. They have a space, so no spec can declare them."""


def _reading(value: object) -> Range:
    ends = read_interval(value if isinstance(value, list) else [value, value])
    if max(map(abs, ends)) > NumberType.FLOAT32.largest:
        raise ValueError("a reading must be a number that float32 can hold")
    return ends


def _count(value: object) -> int:
    if not (isinstance(value, str) and value.isdecimal() and (count := int(read_number(value)))):
        raise ValueError("expected a whole number of sensors, 1 or more")
    return count


Reading = Annotated[Range, PlainValidator(_reading, json_schema_input_type=Pair | float | str)]
SensorCount = Annotated[int, PlainValidator(_count, json_schema_input_type=int)]


def with_fault(
    reader: ConditionReader,
    prop: Property,
    written: Mapping[str, Range],
    at_most: int | None,
    place: Place,
) -> Property:
    """Adds the fault to a property, and to its default name. `place` is that of the key `fault`."""
    if reader.assumes_outputs:
        problem = "`fault` does not go with an assumption that names an output, which would rule faults out"
        raise reader.error(f"{problem}; move that condition to `when` or `from`", place)
    ranges: dict[str, Range] = {}
    for key, ends in written.items():
        with reader.document.at(*place, key):
            for sensor in map(reader.reading, expand_names(key)):
                if sensor.name in ranges:
                    raise BadInputError(f"{sensor.name} has two faults; keep one range")
                _check_values(sensor, *ends)
                ranges[sensor.name] = ends
    limit = "" if at_most is None else f"at most {at_most} of "
    parts = (
        f"{key} reading {' to '.join(map(write_number, sorted({*ends})))}" for key, ends in written.items()
    )
    fault = Fault(
        ranges, min(at_most or len(ranges), len(ranges)), f", with faults: {limit}{'; '.join(parts)}"
    )
    return replace(prop, name=prop.name + fault.text, fault=fault)


def _check_values(sensor: Variable, low: Fraction, high: Fraction) -> None:
    """Refuses readings that a discrete input does not have: the policy is simplified for its values."""
    values = sensor.values
    if values and not (values[0] <= low <= high <= values[-1] and any(low <= x <= high for x in values)):
        listed = abridge(map(write_number, values))
        raise BadInputError(f"{sensor.name} is discrete, so it can only read its values, which are {listed}")

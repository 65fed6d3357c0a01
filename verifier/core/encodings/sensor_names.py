"""Shows a counterexample with the inputs that `sensors.py` adds in the spec's own terms."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, TypeVar

from verifier.core.encodings.replay import Json, Replay, ReplayedValue
from verifier.core.spec.faults import ERROR, FLAG, READING
from verifier.core.spec.spec import Property

Value = TypeVar("Value")


class SensorNames:
    """Takes the added inputs out of the values of one counterexample, or gives them by their sensors."""

    def __init__(self, prop: Property, first: Mapping[str, Any]) -> None:
        """`first` has the inputs at the first step. A sensor with a reading and no flag has failed."""
        faulty, self._perturbed = [*prop.fault.ranges] if prop.fault else [], [*prop.kind.computed_errors()]
        self._failed = [
            name for name in faulty if first.get(FLAG.format(name), READING.format(name) in first)
        ]
        self.flags = {FLAG.format(name): Fraction(name in self._failed) for name in faulty}
        self._added = {role.format(name) for role in (READING, FLAG) for name in faulty}
        self._added |= {*map(ERROR.format, self._perturbed)}

    def own(self, values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in values.items() if name not in self._added}

    def faults(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Returns what each failed sensor reads. A step outside the domain has no readings."""
        return {name: values[key] for name in self._failed if (key := READING.format(name)) in values}

    def errors(self, values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: values[ERROR.format(name)] for name in self._perturbed}


def with_named_sensors(prop: Property, replay: Replay) -> Replay:
    """Restates a counterexample to the wider spec as one to this property."""
    names = SensorNames(prop, replay.values["inputs"])

    def point(values: Json) -> Json:
        return values | {key: names.own(values[key]) for key in ("inputs", "exact_inputs")}

    def step(values: dict[str, dict[str, ReplayedValue]]) -> Json:
        own = {key: names.own(values[key]) for key in ("state", "exact")}
        return values | own | {"faults": names.faults(values["state"])}

    shown = point(replay.values)
    if prop.fault:
        shown["faults"] = names.faults(replay.values["inputs"])
    if other := shown["perturbed"]:
        shown["perturbed"] = point(other) | {"errors": names.errors(other["inputs"])}
    if path := shown["trajectory"]:
        shown["trajectory"] = path | {"steps": [*map(step, path["steps"])]}
    return Replay(shown, replay.margin_value)

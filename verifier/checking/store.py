"""A file of past counterexamples, which are tried on each new model before any search."""

import json
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from verifier.core.certificate.witness import is_counterexample
from verifier.core.query.formula import all_of, between
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import canonical
from verifier.core.spec.numbers import MAX_DIGITS, read_number, write_number
from verifier.core.spec.spec import Property, Spec
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output, default_store
from verifier.prover.answers import Point
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.strategies.results import PropertyResult

FORMAT, VERSION = "verifier counterexamples", 2
"""Version 2 adds `faults`. A store without any is written as version 1."""
MAX_BYTES = 5_000_000
_ADDING = threading.Lock()
"""Two threads that read a store at once would each write it without the other's entries."""

# Tuning: no verdict's soundness depends on these.
_REPLAY_SECONDS = 2.0
"""For one stored start, from which errors or disturbances are searched again."""
_REPLAY_SHARE = 0.5
"""Of a time limit; the rest is kept for the search."""
_NEIGHBOURHOOD = Fraction(1, 10**6)
"""Of each range. A slope needs a set with volume, and a stored point only comes close to a facet."""


@dataclass(frozen=True)
class StoreEntry:
    """One stored counterexample."""

    property_name: str
    """The name of the property that the point once broke."""
    inputs: dict[str, Fraction]
    faults: dict[str, Fraction] = field(default_factory=dict)
    """What each failed sensor read."""

    def to_json(self) -> dict[str, Any]:
        inputs, faults = ({name: _text(x) for name, x in each.items()} for each in (self.inputs, self.faults))
        return {"property": self.property_name, "inputs": inputs} | ({"faults": faults} if faults else {})

    @classmethod
    def from_json(cls, data: object) -> "StoreEntry":
        match data:
            case {"property": str(prop_name), "inputs": dict(inputs), **rest}:
                if not isinstance(faults := rest.get("faults", {}), dict):
                    raise BadInputError('expected "faults": {NAME: NUMBER, ...}')
                return cls(prop_name, _numbers(inputs), _numbers(faults))
        raise BadInputError('expected {"property": NAME, "inputs": {NAME: NUMBER, ...}}')

    def point_in(self, spec: Spec) -> Point | None:
        """Returns the inputs in the spec's order, or None if its domain no longer has the point."""
        values = {canonical(name): value for name, value in self.inputs.items()}
        point = tuple(values[name] for name in map(canonical, spec.input_names) if name in values)
        return point if len(point) == len(spec.inputs) and spec.stated_domain.contains(point) else None


def _text(value: Fraction) -> str:
    decimal = write_number(value, MAX_DIGITS // 2)
    return decimal if Fraction(decimal) == value else str(value)


def _numbers(texts: dict[str, object]) -> dict[str, Fraction]:
    return {name: _number(text) for name, text in texts.items()}


def _number(text: object) -> Fraction:
    above, slash, below = str(text).partition("/")
    if slash and not read_number(below):
        raise BadInputError(f"{text!r} divides by zero")
    return read_number(above) / read_number(below if slash else 1)


def open_store(spec: Spec, given: PathLike | None, will_write: bool) -> tuple[Path, list[StoreEntry]]:
    """Returns the store's path and entries. One that was named must exist, unless it is about to be made."""
    path = default_store(spec.path) if given is None else Path(given)
    if will_write:
        _output(path, spec).check()
    return path, read_store(path) if path.exists() or (given is not None and not will_write) else []


def _output(path: Path, spec: Spec | None = None) -> Output:
    """Makes the store's output. It is forced, as `read_store` has refused whatever is not a store."""
    return Output(path, FileKind.STORE, spec, force=True)


def read_store(path: Path) -> list[StoreEntry]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise BadInputError(f"a counterexample store may have at most {MAX_BYTES:,} bytes", path)
        data = json.loads(content, parse_float=str, parse_int=str) if content.strip() else None
    except OSError as error:
        raise BadInputError(f"cannot read the counterexample store: {error.strerror}", path) from None
    except json.JSONDecodeError as error:
        cause = "it has an unresolved merge conflict" if b"<<<<<<<" in content else error.msg
        raise BadInputError(f"not a valid counterexample store: {cause}", path, error.lineno) from None
    except (UnicodeError, RecursionError):
        raise BadInputError("this is not a counterexample store", path) from None
    if data is None and not content.strip():
        return []
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise BadInputError("this is not a counterexample store", path)
    if data.get("version") not in ("1", str(VERSION)):
        raise BadInputError(
            f"the store has version {data.get('version')}, and up to {VERSION} is supported", path
        )
    if not isinstance(data.get("counterexamples"), list):
        raise BadInputError("the store needs a list of `counterexamples`", path)
    entries: list[StoreEntry] = []
    try:
        for item in data["counterexamples"]:
            entries.append(StoreEntry.from_json(item))
    except BadInputError as error:
        raise BadInputError(f"counterexample {len(entries) + 1}: {error.problem}", path) from None
    return entries


def entries_of(results: Iterable[PropertyResult]) -> list[StoreEntry]:
    """Returns the violations that did not come from a store."""
    found = ((result.name, result.counterexample) for result in results if not result.from_store)
    return [StoreEntry(name, point.exact_inputs, point.exact_faults or {}) for name, point in found if point]


def add_to_store(path: Path, found: Sequence[StoreEntry]) -> int:
    """Adds entries, a line for each, and returns how many were new. Nothing is ever removed."""
    with _ADDING:
        entries = read_store(path) if path.exists() else []
        known = len(entries)
        entries.extend(entry for entry in found if entry not in entries)
        if len(entries) > known or not path.exists():
            lines = (json.dumps(entry.to_json(), ensure_ascii=False) for entry in entries)
            version = VERSION if any(entry.faults for entry in entries) else 1
            text = f'{{"format": "{FORMAT}", "version": {version}, "counterexamples": ['
            content = (text + ",".join(f"\n  {line}" for line in lines) + "\n]}\n").encode()
            if len(content) > MAX_BYTES:
                problem = f"with the new counterexamples the store would exceed {MAX_BYTES:,} bytes"
                raise BadInputError(f"{problem}, so it was left as it is; remove some entries", path)
            _output(path).write(content)
        return len(entries) - known


def replay(
    spec: Spec,
    entries: Sequence[StoreEntry],
    check_property: Callable[[Spec, Property, Budget], PropertyResult],
    budget: Budget,
) -> dict[str, PropertyResult]:
    """Returns, by name, the properties that a stored point still breaks. The newest are tried first."""
    names, broken = {prop.name for prop in spec.properties}, {}
    budget = budget.share(_REPLAY_SHARE)
    placed = [(entry, point) for entry in reversed(entries) if (point := entry.point_in(spec))]
    for prop in spec.properties:
        # A point whose property has been renamed still serves, where trying it is cheap.
        started = clock.now()
        for entry, point in placed:
            if entry.property_name != prop.name and (entry.property_name in names or not prop.is_pointwise):
                continue
            if budget.spent:
                break
            if not prop.is_pointwise or is_counterexample(spec.query(prop), point):
                restricted = _restricted_to(spec, _with_failed(prop, entry.faults), point)
                result = check_property(spec, restricted, budget.at_most(_REPLAY_SECONDS))
                if result.verdict is Verdict.VIOLATED:
                    broken[prop.name] = _about_whole(result, prop, clock.now() - started)
                    break
    return broken


def _with_failed(prop: Property, stored: Collection[str]) -> Property:
    """Returns the property with just these sensors failed, if it allows that. They may read anything anew."""
    if (fault := prop.fault) is None:
        return prop
    ranges = {name: ends for name, ends in fault.ranges.items() if name in stored}
    if not 0 < len(ranges) <= fault.at_most:
        return prop
    return replace(prop, fault=replace(fault, ranges=ranges, at_most=len(ranges), all_have_failed=True))


def _restricted_to(spec: Spec, prop: Property, point: Point) -> Property:
    """Returns the property at or around one point, or from that start."""
    domain, share = spec.domain, _NEIGHBOURHOOD * prop.kind.needs_neighbourhood
    radii = [(high - low) * share for low, high in zip(domain.lower, domain.upper, strict=True)]
    here = (between((spec.input, i), x - radii[i], x + radii[i]) for i, x in enumerate(point))
    return prop.kind.restricted(prop, all_of(here))


def _about_whole(result: PropertyResult, prop: Property, seconds: float) -> PropertyResult:
    """Drops all that was shown for the one point only."""
    return PropertyResult(
        name=prop.name,
        line=prop.line,
        text=prop.text,
        verdict=result.verdict,
        method=result.method,
        seconds=seconds,
        margin=result.margin,
        counterexample=result.counterexample,
        reason=result.reason,
        from_store=True,
    )

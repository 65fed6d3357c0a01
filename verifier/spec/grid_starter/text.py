"""Writes out the spec: the wiring, the plant, and the questions that an operator asks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from verifier.core.grid.grid import Grid
from verifier.core.spec.names import as_runs
from verifier.core.spec.numbers import write_number
from verifier.spec.grid_starter.inverters import Inverter, supplied_buses
from verifier.spec.grid_starter.wiring import Wiring, limits
from verifier.spec.starter_yaml import quoted

LOADS = (0.2, 1)
RESPONSE = 0.3
"""The share of the way to its setpoint that an inverter covers in a step."""
BAND = (0.95, 1.05)
"""In pu, for a bus without a plausible one in the file."""
_BAND_IN_A_FAULT = (0.9, 1.1)
_SETTLING_STEPS, _SETTLED_SHARE = 30, 0.01
_UNITS = {"p": "MW", "q": "Mvar"}


def spec_text(
    name: str,
    grid: Grid,
    file: str,
    inverters: Sequence[Inverter],
    wirings: Sequence[Wiring],
    guesses: Sequence[str],
) -> str:
    """`file` is the grid's, relative to the spec."""
    setpoints = [output for wiring in wirings for output in wiring.outputs]
    sections = [
        [f"name: {quoted(name)}"],
        [
            "# GUESSES. Correct the spec where one is wrong, and then delete this list. Until then every",
            "# command warns, and an audit is only a draft.",
            "unconfirmed:",
            *(f"  - {quoted(guess)}" for guess in guesses),
        ],
        _policy(wirings[0]) if len(wirings) == 1 else _policies(wirings),
        ["plant:", *_grid(grid, file, inverters, setpoints), *_dynamics(inverters, setpoints)],
        ["properties:", *_at_rest(grid), *_signs(setpoints), *_settling(setpoints), *_fault(grid, wirings)],
    ]
    return "\n\n".join(map("\n".join, sections)) + "\n"


def _number(value: float) -> str:
    return write_number(value, 15)


def _range(ends: tuple[float, float]) -> str:
    return f"[{_number(ends[0])}, {_number(ends[1])}]"


def _extreme(function: str, names: Iterable[str]) -> str:
    listed = [*names]
    return f"{function}({', '.join(as_runs(listed))})" if len(listed) > 1 else listed[0]


def _policies(wirings: Sequence[Wiring]) -> Iterator[str]:
    yield "policies:"
    for wiring in wirings:
        yield from (f"  {' ' if i else '-'} {line}" for i, line in enumerate(_policy(wiring)))


def _policy(wiring: Wiring) -> Iterator[str]:
    def entries(name: str) -> str:
        own = ["range: [-1, 1], placeholder: true"] * (name in wiring.unknown)
        return ", ".join(own + [f"normalize: {wiring.normalize}"] * bool(wiring.normalize))

    yield f"model: {wiring.model}"
    yield "inputs:"
    for value, names in groupby(wiring.inputs, entries):
        yield from (f"  {run}: {{{value}}}" for run in as_runs(names))
    yield "outputs:"
    for word, inverter in wiring.outputs:
        low, high = limits(word, inverter)
        steps = f"scale: {_number((high - low) / 2)}, " + f"offset: {_number(high / 2)}, " * (not low)
        steps = f"{steps * (not wiring.is_physical)}clip: {_range((low, high))}"
        yield f"  {word}_{inverter.bus}: {{unit: {_UNITS[word]}, {steps}}}"


def _grid(
    grid: Grid, file: str, inverters: Sequence[Inverter], setpoints: Sequence[tuple[str, Inverter]]
) -> Iterator[str]:
    yield "  grid:"
    yield f"    file: {quoted(file)}"
    if grid.loads:
        yield f"    loads: {_range(LOADS)}  # each load's own factor on the file's P and Q"
    if replaced := {number: inverter.bus for inverter in inverters for number in inverter.replaces}:
        yield "    sgens:"
        for number in (sgen.number for sgen in grid.sgens):
            factor = f"0  # is the inverter at bus {replaced[number]}" if number in replaced else "[0, 1]"
            yield f"      sgen_{number}: {factor}"
    elif grid.sgens:
        yield "    sgens: [0, 1]  # the file's generators, besides the inverters"
    yield "    inject:"
    for inverter in inverters:
        active = "p_now" if ("p", inverter) in setpoints else "sun"
        reactive = f", q: q_now_{inverter.bus}" * (("q", inverter) in setpoints)
        yield f"      {inverter.bus}: {{p: {active}_{inverter.bus}{reactive}}}"


def _dynamics(inverters: Sequence[Inverter], setpoints: Sequence[tuple[str, Inverter]]) -> Iterator[str]:
    yield "  states:  # what the sun offers, and what is fed in now"
    for inverter in inverters:
        yield f"    sun_{inverter.bus}: {{range: {_range((0, inverter.mw))}, unit: MW}}"
    for word, inverter in setpoints:
        ends = _range(limits(word, inverter))
        yield f"    {word}_now_{inverter.bus}: {{range: {ends}, unit: {_UNITS[word]}}}"
    yield "  next:"
    for word, bus in ((word, inverter.bus) for word, inverter in setpoints):
        now, wanted = f"{word}_now_{bus}", f"min(p_{bus}, sun_{bus})" if word == "p" else f"q_{bus}"
        yield f"    {now}: {now} + {RESPONSE}*({wanted} - {now})"


def _property(name: str, **keys: str | list[str]) -> Iterator[str]:
    yield f"  - name: {name}"
    for key, value in keys.items():
        if len(values := [value] if isinstance(value, str) else value) == 1:
            yield f"    {key}: {values[0]}"
        else:
            yield from (f"    {key}:", *(f"      - {each}" for each in values))


def _at_rest(grid: Grid) -> Iterator[str]:
    """Asks for each bus's band, and for the ratings of the lines and the transformers."""
    floors, ceilings = defaultdict(list), defaultdict(list)
    for bus in supplied_buses(grid):
        band = grid.details[bus].band
        low, high = band if band and 0.8 <= band[0] < 1 < band[1] <= 1.2 else BAND
        floors[_number(low)].append(f"vm_{bus}")
        ceilings[_number(high)].append(f"vm_{bus}")
    above = [f"{_extreme('min', names)} >= {low}" for low, names in floors.items()]
    below = [f"{_extreme('max', names)} <= {high}" for high, names in ceilings.items()]
    yield from _property("no undervoltage at rest", at_rest=above)
    yield from _property("no overvoltage at rest", at_rest=below)
    for noun, stem in (("line", "loading_line"), ("transformer", "loading_trafo")):
        if names := [name for name in grid.ratings if name.startswith(stem)]:
            yield from _property(
                f"no {noun} is overloaded at rest", at_rest=f"{_extreme('max', names)} <= 100"
            )


def _signs(setpoints: Sequence[tuple[str, Inverter]]) -> Iterator[str]:
    """Asks once for all inverters, since one whose voltage never gets there would be `vacuous` alone."""
    if buses := [inverter.bus for word, inverter in setpoints if word == "q"]:
        yield from _when_own(
            "absorbs at overvoltage", f">= {BAND[1]}", {bus: f"q_{bus} < 0" for bus in buses}
        )
        yield from _when_own(
            "injects at undervoltage", f"<= {BAND[0]}", {bus: f"q_{bus} > 0" for bus in buses}
        )
    else:
        lowered = {each.bus: f"p_{each.bus} <= {_number(0.9 * each.mw)}" for _, each in setpoints}
        yield from _when_own("curtails at overvoltage", f">= {BAND[1]}", lowered)


def _when_own(name: str, comparison: str, demands: dict[int, str]) -> Iterator[str]:
    when = f"{_extreme('max' if '>' in comparison else 'min', (f'vm_{bus}' for bus in demands))} {comparison}"
    then = [f"{demand} or not vm_{bus} {comparison}" for bus, demand in demands.items()]
    return _property(name, when=when, then=then if len(then) > 1 else [*demands.values()])


def _settling(setpoints: Sequence[tuple[str, Inverter]]) -> Iterator[str]:
    changes = [
        f"abs(delta({word}_now_{each.bus})) <= {write_number(_SETTLED_SHARE * limits(word, each)[1], 3)}"
        for word, each in setpoints
    ]
    name = f"settles within {_SETTLING_STEPS} steps"
    return _property(name, hold="true", after=str(_SETTLING_STEPS), invariant=changes)


def _fault(grid: Grid, wirings: Sequence[Wiring]) -> Iterator[str]:
    sensors = dict.fromkeys(name for wiring in wirings for name in wiring.inputs if name.startswith("vm_"))
    if sensors:
        voltages, (low, high) = [f"vm_{bus}" for bus in supplied_buses(grid)], _BAND_IN_A_FAULT
        yield from _property(
            "survives a failed voltage sensor",
            fault=f"{{{', '.join(f'{run}: {_range((low, high))}' for run in as_runs(sensors))}}}",
            at_most="1",
            at_rest=f"{low} <= {_extreme('min', voltages)} and {_extreme('max', voltages)} <= {high}",
        )

"""Places and rates the inverters: as the user says, or else as the grid's file suggests."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from verifier.core.grid.grid import Grid
from verifier.core.grid.pandapower_json import is_number
from verifier.core.grid.quantities import Source, quantity_network
from verifier.core.grid.solver import solver_for
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import write_number
from verifier.runtime.errors import BadInputError

REACTIVE_SHARE = 0.44
"""Of the rating, as in category B of IEEE 1547-2018."""
_RISE = 0.05
"""In pu: by how much an inverter that nothing else rates raises its own voltage."""
_LEAST_SHARE = 0.25
"""Of the stated ratings, for which the power flow must be proved to have a solution."""
_PROBE = 1e-3
"""In MW."""
_NUMBER = r"[0-9]{1,6}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_OPTION = re.compile(rf"([0-9]{{1,18}})(?::({_NUMBER})(?::({_NUMBER}))?)?")


@dataclass(frozen=True, order=True)
class Inverter:
    bus: int
    mw: float
    """Its peak active power."""
    mvar: float
    """The most that it supplies or absorbs."""
    replaces: tuple[int, ...] = ()
    """The static generators that stand for it in the file."""


def stated(grid: Grid, options: Sequence[str], guesses: list[str]) -> list[Inverter]:
    """Reads `BUS[:MW[:MVAR]]`. Without MW, the inverter is the static generators at that bus."""
    in_file, inverters, unlimited = _in_file(grid), dict[int, Inverter](), list[Inverter]()
    for option in options:
        if not (match := _OPTION.fullmatch(option)) or any(
            part and not float(part) for part in match.groups()[1:]
        ):
            form = "BUS:MW:MVAR, as in 17:0.6:0.3, with the bus's index and ratings above 0"
            raise BadInputError(f"--inverter {option}: expected {form}")
        bus = int(match[1])
        if bus not in grid.buses:
            why = grid.missing.get(f"vm_{bus}") or f"the file's indices are {abridge(map(str, grid.buses))}"
            raise BadInputError(f"--inverter {option}: the grid has no energised bus {bus}: {why}")
        if bus in inverters:
            raise BadInputError(f"--inverter {option}: bus {bus} has an inverter already; give it once")
        if bus not in supplied_buses(grid):
            raise BadInputError(f"--inverter {option}: an external grid fixes the voltage of bus {bus}")
        if not match[2] and bus not in in_file:
            problem = f"no static generator at bus {bus} gives its rating"
            raise BadInputError(f"--inverter {option}: {problem}; write {bus}:MW:MVAR")
        inverter = _rated(bus, float(match[2])) if match[2] else in_file[bus]
        inverters[bus] = replace(inverter, mvar=float(match[3])) if match[3] else inverter
        unlimited += [inverter] * (not match[3])
    _require_plausible(grid, [*inverters.values()])
    guesses += _reactive_guess(unlimited)
    return [*inverters.values()]


def _require_plausible(grid: Grid, inverters: Sequence[Inverter]) -> None:
    """Refuses ratings far beyond what the grid can carry, as those in kW are."""
    sources = [Source("", grid.buses[each.bus], complex(each.mw, each.mvar)) for each in inverters]
    feed = np.array([*(slack.magnitude for slack in grid.slacks), *[1.0] * len(sources)])
    if (share := solver_for(grid, sources, (feed, feed)).box[1][-1]) < _LEAST_SHARE:
        problem = f"the power flow is only proved to have a solution up to {100 * share:.2g}% of the ratings"
        raise BadInputError(f"--inverter: {problem}; give them in MW and Mvar")


def suggested(grid: Grid, count: int | None, guesses: list[str]) -> list[Inverter]:
    """Takes the largest static generators, or all if there is no count, or else the weakest bus."""
    if largest := sorted(_in_file(grid).values(), key=lambda inverter: -inverter.mw)[:count]:
        inverters = sorted(largest)
        buses = abridge(str(inverter.bus) for inverter in inverters)
        guess = f"the inverters are the file's static generators at bus {buses}, in that order"
    else:
        inverters = [_at_weakest_bus(grid)]
        guess = f"an inverter of {inverters[0].mw:g} MW is at bus {inverters[0].bus}, whose voltage is lowest"
    if len(inverters) < (count or 1):
        problem = f"there seem to be {count} inverters, but {len(largest)} bus(es) have static generators"
        raise BadInputError(f"{problem}; give --inverter BUS:MW:MVAR for each, in their order")
    guesses += [guess, *_reactive_guess(inverters)]
    return inverters


def supplied_buses(grid: Grid) -> list[int]:
    """Lists the buses whose voltage no external grid fixes."""
    slacks = {slack.node for slack in grid.slacks}
    return sorted(bus for bus, node in grid.buses.items() if node not in slacks)


def _rated(bus: int, mw: float, replaces: tuple[int, ...] = ()) -> Inverter:
    return Inverter(bus, float(write_number(mw, 15)), float(write_number(REACTIVE_SHARE * mw, 6)), replaces)


def _reactive_guess(inverters: Sequence[Inverter]) -> list[str]:
    buses = abridge(str(inverter.bus) for inverter in inverters)
    return [f"the reactive power at bus {buses} is at most {REACTIVE_SHARE} of the rating"] * bool(buses)


def _in_file(grid: Grid) -> dict[int, Inverter]:
    """Joins the static generators of each bus. One's rating is the larger of its `p_mw` and `sn_mva`."""
    assert grid.net is not None
    ratings, supplied = defaultdict[int, dict[int, float]](dict), {*supplied_buses(grid)}
    for sgen in grid.sgens:
        cells = grid.net.tables["sgen"][sgen.number]
        rating = max(
            size for size in (sgen.power.real, cells["p_mw"], cells.get("sn_mva")) if is_number(size)
        )
        if rating > 0 and cells["bus"] in supplied:
            ratings[int(cells["bus"])][sgen.number] = rating
    return {bus: _rated(bus, sum(each.values()), (*each,)) for bus, each in ratings.items()}


def _at_weakest_bus(grid: Grid) -> Inverter:
    """Rates an inverter by the sensitivity of the bus that has the lowest voltage under the file's loads."""
    loads = [Source(load.name, load.node, load.power) for load in grid.loads]
    voltages = _voltages(grid, loads)
    bus = min(supplied_buses(grid), key=voltages.__getitem__)
    rise = _voltages(grid, [Source("probe", grid.buses[bus], _PROBE)])[bus] - _voltages(grid, [])[bus]
    if not rise > 0:
        raise BadInputError("nothing in the grid suggests an inverter; give --inverter BUS:MW:MVAR")
    return _rated(bus, float(write_number(_RISE * _PROBE / rise, 1)))


def _voltages(grid: Grid, sources: Sequence[Source]) -> dict[int, float]:
    feed = np.array([*(slack.magnitude for slack in grid.slacks), *[1.0] * len(sources)])
    [values] = evaluate([quantity_network(grid, sources, (feed, feed)).output], feed[None])
    return dict(zip(grid.buses, values[0].tolist(), strict=False))

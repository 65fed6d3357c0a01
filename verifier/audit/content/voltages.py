"""Words the section on the buses' voltages."""

import math
from collections.abc import Iterator, Mapping, Sequence

from verifier.audit import blocks
from verifier.audit.blocks import Block, Cell
from verifier.audit.content import behaviour
from verifier.audit.wording import counted
from verifier.core.audit.record import Band, BusRange, Report, Skipped, Voltages
from verifier.core.spec.names import abridge

Ends = tuple[float | None, float | None]

_MOST_ROWS, _NEAREST_ROWS = 40, 20
"""Of more buses than the first, only so many are listed."""
_BANDS = {
    "spec": "The limits are the tightest that the properties without a condition put on each steady voltage.",
    "file": "The spec puts no limit on a steady voltage, so the limits are those of the grid's file. No "
    "verdict is about them.",
}


def summary(report: Report) -> Iterator[Block]:
    """Yields the first page's sentence on the voltages, if every bus has a proved range."""
    voltages = report.voltages
    if isinstance(voltages, Voltages) and all(None not in each.proved for each in voltages.buses):
        ends = [end for each in voltages.buses for end in each.proved if end is not None]
        where = "In every steady state with exact readings" if voltages.at_rest else "In every covered state"
        yield blocks.paragraph(
            f"{where}, the voltages of all {counted(len(voltages.buses), 'bus', 'buses')} are proved to lie "
            f"between {_exact(min(ends))} and {_exact(max(ends))} pu."
        )


def section(report: Report) -> Iterator[Block]:
    if (voltages := report.voltages) is None:
        return
    if isinstance(voltages, Skipped):
        yield blocks.heading("Bus voltages (not rechecked)")
        yield behaviour.skipped(voltages)
        return
    band = report.scope.plant.grid.band if report.scope.plant and report.scope.plant.grid else None
    limits = {bus: (low, high) for bus, low, high in band.limits} if band else {}
    yield blocks.heading("Bus voltages")
    yield blocks.paragraph(" ".join(_introduction(voltages, band, limits)))
    yield blocks.figure(voltages.picture)
    buses = voltages.buses
    if len(buses) > _MOST_ROWS:
        nearest = sorted(buses, key=lambda each: _rank(each, limits))[:_NEAREST_ROWS]
        buses = [each for each in buses if each in nearest]
    columns = [("Bus", 10), ("Proved to stay within (pu)", 28), ("Lowest and highest found (pu)", 24)]
    columns += [("Limits (pu)", 22), ("Proved to spare (pu)", 16)] * bool(band)
    yield blocks.table(columns, (_row(each, limits)[: len(columns)] for each in buses))
    if len(buses) < len(voltages.buses):
        which = "nearest to their limits" if band else "furthest from 1 pu"
        yield blocks.note(f"These are the {len(buses)} buses {which}. All are in report.json.")
    yield blocks.note(
        "A proved range may be a little wider than the true one, which includes the values found. Where the "
        "two are far apart, a longer proof may narrow it (the command “verifier bounds”)."
    )


def _introduction(voltages: Voltages, band: Band | None, limits: Mapping[int, Ends]) -> Iterator[str]:
    if voltages.at_rest:
        yield (
            "These ranges hold in every steady state of the policy and the grid, for all covered loads and "
            "states, with exact readings. They do not cover the way there, or show that the grid settles."
        )
    else:
        yield "These ranges hold for every covered state, whatever the policy does."
    if band is None:
        yield "Neither the spec nor the grid's file limits the voltages."
        return
    yield _BANDS[band.source]
    unproved = [each for each in voltages.buses if _room(each.proved, limits.get(each.bus)) < 0]
    outside = [each for each in unproved if _is_found_outside(each, limits.get(each.bus))]
    undecided = [each for each in unproved if each not in outside]
    for text, buses in (("Found outside them", outside), ("Not decided", undecided)):
        if numbers := [str(each.bus) for each in buses]:
            yield f"{text}: {counted(len(buses), 'bus', 'buses')} ({abridge(numbers)})."
    if not unproved:
        yield "Each bus that has limits is proved to keep them."


def _room(ends: Ends, band: Ends | None) -> float:
    """Returns the least distance inwards from the band's limits. An end that is missing has none."""
    pairs = zip((1, -1), ends, band or (None, None), strict=True)
    rooms = (-math.inf if x is None else sign * (x - limit) for sign, x, limit in pairs if limit is not None)
    return min(rooms, default=math.inf)


def _rank(bus: BusRange, limits: Mapping[int, Ends]) -> tuple[float, float]:
    return _room(bus.proved, limits.get(bus.bus)), _room(bus.proved, (1, 1))


def _exact(limit: float) -> str:
    """Writes four decimals, or all if there are more, so that no limit is rounded."""
    return f"{limit:.4f}" if round(limit, 4) == limit else str(limit)


def _found(voltage: float, band: Ends | None) -> str:
    """Writes four decimals, or more if those would be a limit that the voltage is not on."""
    is_rounded_onto_limit = round(voltage, 4) in (band or ()) and voltage not in (band or ())
    return f"{voltage:.{6 if is_rounded_onto_limit else 4}f}"


def _is_found_outside(bus: BusRange, band: Ends | None) -> bool:
    return None not in bus.reached and _room(bus.reached, band) < 0


def _row(bus: BusRange, limits: Mapping[int, Ends]) -> Sequence[Cell]:
    band = limits.get(bus.bus)
    room: Cell = ""
    if _is_found_outside(bus, band):
        room = "found outside", "bad"
    elif (proved := _room(bus.proved, band)) < 0:
        room = "not proved", "open"
    elif band:
        room = f"{math.floor(round(proved * 1e4, 6)) / 1e4:.4f}"
    return [
        str(bus.bus),
        " to ".join("no limit proved" if end is None else _exact(end) for end in bus.proved),
        " and ".join("none found" if end is None else _found(end, band) for end in bus.reached),
        " to ".join("no limit" if end is None else f"{end:g}" for end in band or ()),
        room,
    ]

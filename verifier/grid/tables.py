"""Builds pandapower's tables for one feed, from the plain data of the grid's file.

Only numbers, flags and text are copied. So nothing that pandapower's loader would run is carried over.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from verifier.core.grid.pandapower_json import Cells, Net, Table, is_number
from verifier.core.spec.spec import PlantGrid

_COLUMN = re.compile(r"(?!geo$)[A-Za-z][\w -]*")
"""The loader decodes `geo`, and takes a mapping with the keys `_module` and `_class` for an object."""
_INTEGERS = re.compile(r"bus|(from|to|hv|mv|lv)_bus|element|parallel")
_TEXT = re.compile(r"name|(.*_)?(type|side)")
_NO_DEPENDENCE: dict[str, Cells] = {
    "load": {f"const_{kind}_{part}_percent": 0.0 for kind in "zi" for part in "pq"},
    "shunt": {"step_dependency_table": False, "id_characteristic_table": None},
    "trafo": {"tap_dependency_table": False},
    "trafo3w": {"tap_dependency_table": False},
}
"""As the reader found it for all that is in service. The characteristics themselves are not copied."""
_NEEDED: dict[str, Cells] = {
    "ext_grid": {"slack_weight": 1.0, "va_degree": 0.0},
    "line": {"max_i_ka": None},
    "sgen": {"type": None},
    "shunt": {"vn_kv": None},
    "switch": {"in_ka": None},
    "trafo3w": dict.fromkeys(("tap_side", "tap_changer_type")),
}
"""Columns that pandapower reads, and that the reader can do without."""


class Frame(NamedTuple):
    """A table in the form that pandas calls `split`, with each column's type."""

    columns: list[str]
    numbers: list[int]
    data: list[list[Any]]
    types: dict[str, str]


def net_of(plant: PlantGrid) -> Net:
    assert plant.grid.net is not None
    return plant.grid.net


def frames_at(plant: PlantGrid, feed: Sequence[float]) -> dict[str, Frame]:
    """Sets the slack voltages, multiplies each `scaling` by its factor, and adds the injections as sgens."""
    grid, values = plant.grid, iter(feed)
    tables = {
        name: {number: _plain(name, cells) for number, cells in table.items()}
        for name, table in net_of(plant).tables.items()
    }
    voltages = {slack.node: next(values) for slack in grid.slacks}
    for cells in tables["ext_grid"].values():
        if cells["in_service"] and cells["bus"] in grid.buses:
            cells["vm_pu"] = voltages[grid.buses[cells["bus"]]]
    for name, elements in (("load", grid.loads), ("sgen", grid.sgens)):
        for element in elements:
            tables[name][element.number]["scaling"] *= next(values)
    first = len(grid.loads) + len(grid.sgens) + len(grid.fixed)
    powers = dict.fromkeys(plant.injected_at, 0j)
    factors = feed[len(grid.slacks) + first :]
    for bus, source, factor in zip(plant.injected_at, plant.sources[first:], factors, strict=True):
        powers[bus] += source.power * factor
    for number, (bus, power) in enumerate(powers.items(), max(tables["sgen"], default=-1) + 1):
        cells = {"name": f"injection at bus {bus}", "bus": bus, "p_mw": power.real, "q_mvar": power.imag}
        tables["sgen"][number] = _plain("sgen", cells | {"scaling": 1.0, "in_service": True})
    for bus, details in grid.details.items():
        if details.position:
            tables["bus"][bus]["geo"] = json.dumps({"coordinates": details.position, "type": "Point"})
    return {name: _frame(table) for name, table in tables.items() if table}


def _plain(table: str, cells: Cells) -> Cells:
    kept: Cells = {
        column: value if isinstance(value, str | bool) or is_number(value) else None
        for column, value in cells.items()
        if _COLUMN.fullmatch(column) and column not in ("const_z_percent", "const_i_percent")
    }
    flags = {
        column: bool(kept[column])
        for column in ("in_service", "closed", "tap_at_star_point")
        if column in kept
    }
    return _NEEDED.get(table, {}) | kept | flags | _NO_DEPENDENCE.get(table, {})


def _frame(table: Table) -> Frame:
    columns = list(dict.fromkeys(column for cells in table.values() for column in cells))
    data = [[cells.get(column) for column in columns] for cells in table.values()]
    types = {column: _type_of(column, [row[i] for row in data]) for i, column in enumerate(columns)}
    return Frame(columns, list(table), data, types)


def _type_of(column: str, values: Sequence[Any]) -> str:
    kinds = set(map(type, values))
    if kinds == {bool}:
        return "bool"
    if kinds & {str, bool} or _TEXT.fullmatch(column):
        return "object"
    return "int64" if _INTEGERS.fullmatch(column) and None not in values else "float64"
